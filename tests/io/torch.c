#include "io/made.h"

#include <stdlib.h>
#include <unistd.h>

static bx_dict *read_entry(const char *path, const char *entry) {
    return bx_read_weights(path, BX_OPTS(weights, .entry = entry));
}

TEST(every_dtype_in_every_container) {
    static const struct {
        const char *name;
        bx_dtype dtype;
    } tensors[] = {{"f64", BX_F64}, {"f32", BX_F32}, {"f16", BX_F16}, {"bf16", BX_BF16}, {"i64", BX_I64},
                   {"i32", BX_I32}, {"i16", BX_I32}, {"i8", BX_I8},   {"u8", BX_U8},     {"u16", BX_I32}};
    const char *paths[] = {FIXTURE("weights/dtypes_older.pth"), FIXTURE("weights/dtypes.pt"),
                           FIXTURE("weights/dtypes.safetensors")};
    for (size_t file = 0; file < BXI_COUNT(paths); file++) {
        bx_dict *dict = bx_read_weights(paths[file], NULL);
        if (!dict) test_fail("%s", bx_last_error());
        /* PyTorch cannot load uint16 from the older form. */
        for (size_t i = 0; i < BXI_COUNT(tensors) - (file == 0); i++)
            assert_holds(bx_dict_get(dict, tensors[i].name), tensors[i].dtype, BX_SHAPE(2, 3), 0, 1, 2, 3, 4,
                         5);
        assert_holds(bx_dict_get(dict, "bool"), BX_BOOL, BX_SHAPE(2, 3), 0, 1, 1, 1, 1, 1);
        assert_holds(bx_dict_get(dict, "scalar"), BX_I64, BX_RANK0, 7);
        assert_holds(bx_dict_get(dict, "empty"), BX_F32, BX_SHAPE(0, 3), 0);
        bx_dict_free(dict);
    }
}

TEST(views_share_their_storage) {
    test_needs("ZIP");
    bx_dict *dict = bx_read_weights(FIXTURE("weights/views.pt"), NULL);
    assert_holds(bx_dict_get(dict, "base"), BX_F32, BX_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(bx_dict_get(dict, "turned"), BX_F32, BX_SHAPE(3, 2), 0, 3, 1, 4, 2, 5);
    assert_holds(bx_dict_get(dict, "column"), BX_F32, BX_SHAPE(2), 1, 4);
    assert_holds(bx_dict_get(dict, "repeated"), BX_F32, BX_SHAPE(2, 3), 3, 4, 5, 3, 4, 5);
    bx_buffer base = {sizeof base}, column = {sizeof column};
    assert_ok(bx_export(bx_dict_get(dict, "base"), &base));
    assert_ok(bx_export(bx_dict_get(dict, "column"), &column));
    assert_ptr_equal((float *)base.data + 1, column.data);
    bx_dict_free(dict);
}

TEST(reads_what_python_2_wrote) {
    bx_dict *dict = bx_read_weights(FIXTURE("weights/python2.pth"), NULL);
    assert_holds(bx_dict_get(dict, "fc.weight"), BX_F32, BX_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(bx_dict_get(dict, "fc.bias"), BX_F32, BX_SHAPE(2), 4, 5);
    bx_dict_free(dict);
}

TEST(finds_the_state_dict_in_a_checkpoint) {
    const char *path = FIXTURE("weights/checkpoint.pt");
    bx_dict *dict = read_entry(path, "state_dict");
    assert_int_equal(bx_dict_count(dict), 2);
    assert_holds(bx_dict_get(dict, "module.weight"), BX_F32, BX_SHAPE(2, 3), 0, 1, 2, 3, 4, 5);
    assert_string_equal(bx_dict_metadata(dict, "epoch"), "12");
    assert_string_equal(bx_dict_metadata(dict, "arch"), "linear");
    assert_string_equal(bx_dict_metadata(dict, "loss"), "0.1");
    bx_dict_free(dict);

    /* The averaged weights, as timm chooses. */
    dict = bx_read_weights(path, NULL);
    assert_holds(bx_dict_get(dict, "weight"), BX_F32, BX_SHAPE(2, 3), 1, 2, 3, 4, 5, 6);
    bx_dict_free(dict);
    dict = read_entry(path, "optimizer");
    assert_holds(bx_dict_get(dict, "state.0.step"), BX_F32, BX_RANK0, 3);
    bx_dict_free(dict);
    dict = read_entry(path, "state_dict.module.bias");
    assert_holds(bx_dict_get(dict, "tensor"), BX_F32, BX_SHAPE(2), 0, 1);
    bx_dict_free(dict);
    assert_none(read_entry(path, "ema"), BX_ERROR_INDEX, "no entry \"ema\"", "state_dict_ema, state_dict");
    assert_none(read_entry(path, "epoch"), BX_ERROR_FORMAT, "no tensors");
}

TEST(objects_are_named_and_never_run) {
    assert_none(read_entry(FIXTURE("weights/calls_mkdir.pt"), NULL), BX_ERROR_UNSUPPORTED, "\"trap\"",
                "mkdir");
    assert_int_not_equal(access("made-by-a-pickle", F_OK), 0);
    assert_none(read_entry(FIXTURE("weights/checkpoint.pt"), ""), BX_ERROR_UNSUPPORTED, "argparse.Namespace");
    assert_none(read_entry(FIXTURE("weights/whole_model.pt"), NULL), BX_ERROR_UNSUPPORTED, "Linear",
                "state_dict()");
    assert_none(read_entry(FIXTURE("weights/unsupported.pt"), "a"), BX_ERROR_UNSUPPORTED, "sparse");
    bx_dict *complex_numbers = read_entry(FIXTURE("weights/unsupported.pt"), "b");
    require(complex_numbers);
    assert_int_equal(bx_dtype_of(bx_dict_get(complex_numbers, bx_dict_name(complex_numbers, 0))), BX_CF32);
    bx_dict_free(complex_numbers);
}

TEST(a_changed_byte_fails_the_checksum) {
    size_t size = 0;
    char *bytes = file_contents(FIXTURE("weights/views.pt"), &size);
    char *value = memmem(bytes, size, (const float[]){4, 5}, 2 * sizeof(float));
    require(value);
    *value ^= 1;
    assert_none(read_entry(put_file("w.pt", bytes, size), NULL), BX_ERROR_FORMAT, "checksum");
}

TEST(a_repacked_checkpoint_is_the_same) {
    bx_dict *stored = read_entry(FIXTURE("weights/views.pt"), NULL),
            *packed = read_entry(FIXTURE("weights/deflated.pt"), NULL);
    assert_true(bx_dict_count(stored) > 0 && bx_dict_count(packed) == bx_dict_count(stored));
    for (size_t i = 0; i < bx_dict_count(stored); i++)
        assert_identical(bx_dict_get(packed, bx_dict_name(stored, i)),
                         bx_dict_get(stored, bx_dict_name(stored, i)));
    bx_dict_free(stored);
    bx_dict_free(packed);
}

TEST(other_archives_are_named) {
    char tar[512] = "storages";
    memcpy(tar + 257, "ustar", sizeof "ustar");
    assert_none(read_entry(put_file("w.pth", tar, sizeof tar), NULL), BX_ERROR_UNSUPPORTED, "tar archive");

    size_t size = 0;
    char *zip = file_contents(FIXTURE("weights/views.pt"), &size);
    char *listed = memmem(zip, size, BYTES("PK\1\2"));
    require(listed);
    listed[10] = 77;
    assert_none(read_entry(put_file("w.pt", zip, size), NULL), BX_ERROR_UNSUPPORTED, "method of compression");
    listed[10] = 8;
    assert_none(read_entry(put_file("w.pt", zip, size), NULL), BX_ERROR_FORMAT, "damaged");
    listed[46 + strlen("views/")] = 'x';
    assert_none(read_entry(put_file("w.pt", zip, size), NULL), BX_ERROR_FORMAT, "torch.save did not write");
}

/* The older form around a pickle, with one storage of two floats, whose key is "0". */
static const char *put_pickle(const char *pickle, size_t size) {
    bxi_text file = {0};
    ADD(&file, OLDER_FORM);
    bxi_text_append(&file, pickle, size);
    if (memmem(pickle, size, BYTES("storage")))
        bxi_text_append(&file, BYTES("(U\1"
                                     "0l.\2\0\0\0\0\0\0\0\0\0\x80\x3f\0\0\0\x40"));
    else
        bxi_text_append(&file, BYTES("]."));
    const char *path = put_file("made.pth", file.data, file.length);
    free(file.data);
    return path;
}

#define PICKLED_VIEW(view)                                                                                   \
    "ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nFloatStorage\nU\1"                                  \
    "0NK\2tQ" view "tR"

TEST(a_view_must_lie_inside_its_storage) {
    bx_dict *dict = read_entry(put_pickle(BYTES(PICKLED_VIEW("K\1K\1\x85K\1\x85") ".")), NULL);
    assert_holds(bx_dict_get(dict, "tensor"), BX_F32, BX_SHAPE(1), 2);
    bx_dict_free(dict);
#define OUTSIDE(view)                                                                                        \
    assert_none(read_entry(put_pickle(BYTES(PICKLED_VIEW(view) ".")), NULL), BX_ERROR_FORMAT, "inside")
    OUTSIDE("K\1K\2\x85K\1\x85");
    OUTSIDE("K\2))");
    OUTSIDE("K\0K\2\x85K\2\x85");
    OUTSIDE("K\1K\2\x85J\xff\xff\xff\xff\x85");
    OUTSIDE("K\0K\5\x85\x8a\x08\0\0\0\0\0\0\0\x40\x85");
    OUTSIDE("K\0K\2\x85)");
    assert_none(read_entry(put_pickle(BYTES(PICKLED_VIEW("K\0J\0\0\0\x7f\x85K\0\x85") ".")), NULL),
                BX_ERROR_UNSUPPORTED, "expanded");
    assert_none(read_entry(put_pickle(BYTES(PICKLED_VIEW("K\0(K\1K\1K\1K\1K\1K\1K\1K\1K\1t)") ".")), NULL),
                BX_ERROR_UNSUPPORTED, "rank 9");
}

TEST(cycles_and_shared_containers_meet_a_limit) {
    assert_none(read_entry(put_pickle(BYTES("]q\0h\0a.")), NULL), BX_ERROR_UNSUPPORTED, "nest deeper");
    char doubling[200] = ")";
    for (size_t i = 0; i < 30; i++) memcpy(doubling + 1 + 5 * i, "q\1h\1\x86.", 7);
    assert_none(read_entry(put_pickle(doubling, strlen(doubling)), NULL), BX_ERROR_UNSUPPORTED, "values");
}

TEST(damaged_pickles_are_refused) {
    const char *const pickles[] = {".",      "t.",   "(\x85.",           "h\5.", "NNa.", "}(Nu.",
                                   "N\x93.", "\xff", "X\xff\xff\xff\x7f"};
    for (size_t i = 0; i < BXI_COUNT(pickles); i++)
        assert_none(read_entry(put_pickle(pickles[i], strlen(pickles[i])), NULL), BX_ERROR_FORMAT, "pickle");
    assert_none(read_entry(put_file("plain.pkl", BYTES("\x80\2}.")), NULL), BX_ERROR_FORMAT, "torch.save");
}
