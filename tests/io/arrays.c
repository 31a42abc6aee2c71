/* npy and IDX. */
#include "io/files.h"

#include "base/text.h"

#include <stdlib.h>

static bx_tensor *read_npy(const char *type, const char *rest, const void *data, size_t size) {
    char header[200];
    uint16_t length = (uint16_t)snprintf(header, sizeof header, "{'descr': %s, %s}\n", type, rest);
    bxi_text file = {0};
    bxi_text_append(&file, BYTES("\x93NUMPY\1\0"));
    bxi_text_append(&file, &length, sizeof length);
    bxi_text_append(&file, header, length);
    bxi_text_append(&file, data, size);
    const char *path = put_file("made.npy", file.data, file.length);
    free(file.data);
    return bx_read_npy(path, NULL);
}

#define SHAPED(sizes) "'fortran_order': False, 'shape': (" sizes "), "

TEST(npy_in_fortran_order) {
    assert_holds(read_npy("'|u1'", "'fortran_order': True, 'shape': (2, 3)", BYTES("\1\4\2\5\3\6")), BX_U8,
                 BX_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    assert_holds(read_npy("'<f4'", "'fortran_order': True, 'shape': (0, 3)", BYTES("")), BX_F32,
                 BX_SHAPE(0, 3), 0);
}

TEST(npy_in_other_widths_and_byte_orders) {
    assert_holds(read_npy("'>f4'", SHAPED("1,"), BYTES("\xc0\x20\0\0")), BX_F32, BX_SHAPE(1), -2.5);
    assert_holds(read_npy("'>f2'", SHAPED(""), BYTES("\x3c\0")), BX_F16, BX_RANK0, 1);
    assert_holds(read_npy("'>i2'", SHAPED("2L,"), BYTES("\xff\xfe\1\0")), BX_I32, BX_SHAPE(2), -2, 256);
    assert_holds(read_npy("'<u2'", SHAPED("1,"), BYTES("\xff\xff")), BX_I32, BX_SHAPE(1), 65535);
    assert_holds(read_npy("'<u4'", SHAPED("1,"), BYTES("\xff\xff\xff\xff")), BX_I64, BX_SHAPE(1),
                 4294967295.0);
    assert_holds(read_npy("'|b1'", SHAPED("2,"), BYTES("\0\2")), BX_BOOL, BX_SHAPE(2), 0, 1);
}

TEST(npy_that_cannot_be_held_is_named) {
    assert_refused(read_npy("'<c32'", SHAPED(""), BYTES("")), BX_ERROR_UNSUPPORTED, "made.npy", "complex");
    assert_refused(read_npy("'|O'", SHAPED(""), BYTES("")), BX_ERROR_UNSUPPORTED, "Python objects");
    assert_refused(read_npy("'<U3'", SHAPED(""), BYTES("")), BX_ERROR_UNSUPPORTED, "strings");
    assert_refused(read_npy("[('a', '<f4')]", SHAPED(""), BYTES("")), BX_ERROR_UNSUPPORTED, "records");
    assert_refused(read_npy("'<u8'", SHAPED(""), BYTES("\0\0\0\0\0\0\0\x80")), BX_ERROR_UNSUPPORTED,
                   "uint64");
    assert_refused(read_npy("'|u1'", SHAPED("1,1,1,1,1,1,1,1,1"), BYTES("1")), BX_ERROR_UNSUPPORTED,
                   "rank is 9");
}

TEST(damaged_npy_is_refused_before_allocating) {
    assert_refused(read_npy("'<f4'", SHAPED("99999, 99999"), BYTES("1234")), BX_ERROR_FORMAT, "cut short");
    assert_refused(read_npy("'<f4'", SHAPED("99999999999999999999,"), BYTES("")), BX_ERROR_FORMAT,
                   "impossible");
    assert_refused(read_npy("'<f4'", SHAPED("-1,"), BYTES("")), BX_ERROR_FORMAT, "header is damaged");
    assert_refused(read_npy("'<f4'", "'shape': ()", BYTES("1234")), BX_ERROR_FORMAT, "header is damaged");
    assert_refused(bx_read_npy(put_file("a", BYTES("\x93NUMPY\2\0\0\0\0\x7f")), NULL), BX_ERROR_FORMAT,
                   "limit is 10000");
    assert_refused(bx_read_npy(FIXTURE("weights/views.pt"), NULL), BX_ERROR_FORMAT, ".npz");
}

DEVICE_TEST(npy_round_trip) {
    const char *path = test_temporary_path("x.npy");
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++) {
        assert_ok(bx_write_npy(path, ramp_of(dtype, device, BX_SHAPE(1, 2)), NULL));
        assert_holds(bx_read_npy(path, NULL), dtype == BX_BF16 ? BX_F32 : dtype, BX_SHAPE(1, 2), 0, 1);
    }
    assert_ok(bx_write_npy(path, bx_full(BX_SHAPE(3), 2, BX_OPTS(tensor, .device = device)), NULL));
    size_t size = 0;
    assert_non_null(strstr(file_contents(path, &size) + 10, "'shape': (3,), }"));
    assert_int_equal((size - 3 * sizeof(float)) % 64, 0);
    assert_holds(bx_read_npy(path, NULL), BX_F32, BX_SHAPE(3), 2, 2, 2);
}

TEST(idx_plain_and_gzipped) {
    assert_holds(bx_read_idx(FIXTURE("tables/bytes.idx"), NULL), BX_U8, BX_SHAPE(1, 3), 7, 8, 9);
    assert_holds(bx_read_idx(FIXTURE("tables/bytes.idx.gz"), NULL), BX_U8, BX_SHAPE(1, 3), 7, 8, 9);
    assert_holds(bx_read_idx(put_file("a", BYTES("\0\0\x0b\1\0\0\0\1\xff\xfe")), NULL), BX_I32, BX_SHAPE(1),
                 -2);
    assert_holds(bx_read_idx(put_file("a", BYTES("\0\0\x0d\0\xc0\x20\0\0")), NULL), BX_F32, BX_RANK0, -2.5);
}

TEST(damaged_idx_is_refused) {
    size_t size = 0;
    char *gzipped = file_contents(FIXTURE("tables/bytes.idx.gz"), &size);
    gzipped[size - 6] ^= 1;
    assert_refused(bx_read_idx(put_file("a", gzipped, size), NULL), BX_ERROR_FORMAT, "gzip data is damaged");
    assert_refused(bx_read_idx(put_file("a", BYTES("\0\0\x08\0\1\2")), NULL), BX_ERROR_FORMAT, "more than");
    assert_refused(bx_read_idx(put_file("a", BYTES("\0\0\x08\1\xff\xff\xff\xff")), NULL), BX_ERROR_FORMAT,
                   "cut short");
    assert_refused(
        bx_read_idx(put_file("a", BYTES("\0\0\x08\4\0\0\xfd\xff\0\0\x0d\0\0\0\0\0\x7a\0\0\0")), NULL),
        BX_ERROR_FORMAT, "[65023, 3328, 0, 2046820352] is impossible");
    assert_refused(bx_read_idx(put_text("a", "label,pixel"), NULL), BX_ERROR_FORMAT, "not an IDX");
}

TEST(npz_archives) {
    bx_dict *arrays = bx_read_weights(FIXTURE("tables/several.npz"), NULL);
    assert_int_equal(bx_dict_count(arrays), 2);
    assert_holds(bx_dict_get(arrays, "x"), BX_F32, BX_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(bx_dict_get(arrays, "conv/bias"), BX_I32, BX_SHAPE(2), 7, 65535);
    bx_dict_free(arrays);
    arrays = bx_read_weights(FIXTURE("tables/several.npz"), BX_OPTS(weights, .entry = "x"));
    assert_int_equal(bx_dict_count(arrays), 1);
    bx_dict_free(arrays);
    assert_none(bx_read_weights(FIXTURE("tables/several.npz"), BX_OPTS(weights, .entry = "y")),
                BX_ERROR_INDEX, "no array \"y\"");
    assert_refused(bx_read_npy(FIXTURE("tables/several.npz"), NULL), BX_ERROR_UNSUPPORTED,
                   "\"x\" and \"conv/bias\"");
    assert_holds(bx_read_npy(FIXTURE("tables/one.npz"), NULL), BX_F64, BX_SHAPE(2), 1.5, -2);

    size_t size = 0;
    char *bytes = file_contents(FIXTURE("tables/one.npz"), &size),
         *value = memmem(bytes, size, &(double){1.5}, sizeof(double));
    require(value);
    *value ^= 1;
    assert_refused(bx_read_npy(put_file("changed.npz", bytes, size), NULL), BX_ERROR_FORMAT, "checksum");
}
