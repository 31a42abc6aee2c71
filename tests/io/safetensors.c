#include "io/files.h"

#include "core/host.h"
#include "faults/file_system.h"

#include <unistd.h>

static const char *put_safetensors(const char *header, const void *data, size_t size) {
    uint64_t length = strlen(header);
    char *file = bxi_scope_alloc(sizeof length + length + size + 1, 1);
    require(file);
    memcpy(file, &length, sizeof length);
    memcpy(stpcpy(file + sizeof length, header), data, size);
    return put_file("made.safetensors", file, sizeof length + length + size);
}

#define ENTRY(name, dtype, shape, offsets)                                                                   \
    "\"" name "\":{\"dtype\":\"" dtype "\",\"shape\":[" shape "],\"data_offsets\":[" offsets "]}"

static const char *save_one(const char *name, bx_tensor *x) {
    const char *path = test_temporary_path(name);
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_dict_set(dict, "w", x));
    assert_ok(bx_write_safetensors(path, dict, NULL));
    bx_dict_free(dict);
    return path;
}

static bx_tensor *load_one(const char *path, bool map) {
    bx_dict *dict = bx_read_safetensors(path, BX_OPTS(safetensors, .map = map));
    if (!dict) test_fail("%s", bx_last_error());
    bx_tensor *x = bx_dict_get(dict, "w");
    bx_dict_free(dict);
    return x;
}

TEST(dictionaries_keep_order_and_snapshots) {
    bx_dict *dict = bx_dict_new();
    bx_tensor *variable = bx_variable(ramp_of(BX_F32, device, BX_SHAPE(2)));
    assert_ok(bx_dict_set(dict, "z", bx_ones(BX_SHAPE(1), NULL)));
    assert_ok(bx_dict_set(dict, "a", variable));
    assert_ok(bx_dict_set(dict, "z", bx_zeros(BX_SHAPE(1), NULL)));
    assert_ok(bx_assign(variable, bx_scalar(9)));
    bx_free(variable);
    assert_int_equal(bx_dict_count(dict), 2);
    assert_string_equal(bx_dict_name(dict, 0), "z");
    assert_null(bx_dict_name(dict, 2));
    assert_holds(bx_dict_get(dict, "z"), BX_F32, BX_SHAPE(1), 0);
    assert_holds(bx_dict_get(dict, "a"), BX_F32, BX_SHAPE(2), 0, 1);
    assert_refused(bx_dict_get(dict, "b"), BX_ERROR_INDEX, "\"b\"");
    assert_error(bx_dict_set(dict, "b", bx_read_npy("absent.npy", NULL)), BX_ERROR_FILE, "absent.npy");
    assert_false(bx_dict_has(dict, "b"));
    bx_dict_free(dict);
}

TEST(reads_bf16_and_rank_zero_from_unaligned_data) {
    const char *path =
        put_safetensors(" {" ENTRY("n", "I64", "", "4,12") "," ENTRY("w", "BF16", "2", "0,4") "}\n",
                        BYTES("\x80\x3f\x20\xc0\7\0\0\0\0\0\0\0"));
    for (int map = 0; map < 2; map++) {
        bx_dict *dict = bx_read_weights(path, BX_OPTS(weights, .map = map));
        assert_string_equal(bx_dict_name(dict, 0), "w");
        assert_holds(bx_dict_get(dict, "w"), BX_BF16, BX_SHAPE(2), 1, -2.5);
        assert_holds(bx_dict_get(dict, "n"), BX_I64, BX_RANK0, 7);
        bx_dict_free(dict);
    }
}

TEST(a_header_length_that_starts_like_a_pickle_is_still_safetensors) {
    char header[0x281];
    (void)snprintf(header, sizeof header, "%-640s", "{" ENTRY("w", "U8", "1", "0,1") "}");
    bx_dict *dict = bx_read_weights(put_safetensors(header, BYTES("\5")), NULL);
    assert_holds(bx_dict_get(dict, "w"), BX_U8, BX_SHAPE(1), 5);
    bx_dict_free(dict);
}

DEVICE_TEST(every_dtype_survives_a_round_trip) {
    const char *path = test_temporary_path("all.safetensors");
    bx_dict *dict = bx_dict_new();
    for (bx_dtype dtype = BX_BOOL; dtype >= BX_F64; dtype--)
        assert_ok(bx_dict_set(dict, bx_dtype_name(dtype), ramp_of(dtype, device, BX_SHAPE(2, 1))));
    bx_tensor *strided = bx_to_layout(ramp_of(BX_F32, device, BX_SHAPE(1, 2, 3)), BX_LAYOUT_CHANNELS_LAST);
    assert_ok(bx_dict_set(dict, "\"größe\"\n", strided));
    assert_ok(bx_dict_set(dict, "empty", ramp_of(BX_F32, device, BX_SHAPE(0, 3))));
    assert_ok(bx_dict_set_metadata(dict, "note", "ünï"));
    assert_ok(bx_write_safetensors(path, dict, NULL));
    bx_dict_free(dict);

    dict = bx_read_safetensors(path, NULL);
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++)
        assert_holds(bx_dict_get(dict, bx_dtype_name(dtype)), dtype, BX_SHAPE(2, 1), 0, 1);
    assert_holds(bx_dict_get(dict, "\"größe\"\n"), BX_F32, BX_SHAPE(1, 2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(bx_dict_get(dict, "empty"), BX_F32, BX_SHAPE(0, 3), 0);
    assert_string_equal(bx_dict_metadata(dict, "note"), "ünï");
    bx_dict_free(dict);
}

TEST(a_tensor_of_several_pieces_is_read_whole) {
    bx_tensor *x = ramp_of(BX_I32, device, BX_SHAPE(2500001));
    bx_tensor *again = load_one(save_one("large.safetensors", x), false);
    assert_int_equal(memcmp(bxi_read_elements(again), bxi_read_elements(x), 2500001 * sizeof(int32_t)), 0);
}

TEST(loaded_weights_survive_their_file_being_overwritten) {
    const char *path = save_one("w.safetensors", ramp_of(BX_F32, device, BX_SHAPE(3)));
    bx_tensor *mapped = load_one(path, true);
    (void)save_one("w.safetensors", bx_ones(BX_SHAPE(3), NULL));
    bx_tensor *copied = load_one(path, false);
    (void)put_text("w.safetensors", "");
    assert_holds(mapped, BX_F32, BX_SHAPE(3), 0, 1, 2);
    assert_holds(copied, BX_F32, BX_SHAPE(3), 1, 1, 1);
}

TEST(an_interrupted_save_leaves_the_old_file) {
    const char *path = save_one("w.safetensors", ramp_of(BX_F32, device, BX_SHAPE(3)));
    bx_tensor *large = ramp_of(BX_U8, device, BX_SHAPE(400, 500));
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_dict_set(dict, "w", large));
    limit_file_size(500);
    bx_status statuses[] = {bx_write_safetensors(path, dict, NULL), bx_write_npy(path, large, NULL),
                            bx_write_csv(path, large, NULL, NULL),
                            bx_write_image(path, large, BX_OPTS(encode_image, .format = BX_IMAGE_JPEG))};
    lift_disk_faults();
    bx_dict_free(dict);
    for (size_t i = 0; i < BXI_COUNT(statuses); i++) assert_int_equal(statuses[i], BX_ERROR_FILE);
    assert_error(bx_last_status(), BX_ERROR_FILE, "w.safetensors", "too large");
    assert_holds(load_one(path, false), BX_F32, BX_SHAPE(3), 0, 1, 2);
    assert_int_equal(count_entries(test_temporary_path(".")), 1);
}

TEST(what_cannot_be_stored_is_refused_before_writing) {
    const char *path = test_temporary_path("w.safetensors");
    const char *const names[] = {"__metadata__", "\xff"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) {
        bx_dict *dict = bx_dict_new();
        assert_ok(bx_dict_set(dict, names[i], bx_ones(BX_SHAPE(1), NULL)));
        assert_error(bx_write_safetensors(path, dict, NULL), BX_ERROR_ARGUMENT, names[i]);
        bx_dict_free(dict);
    }
    assert_int_equal(count_entries(test_temporary_path(".")), 0);
}

TEST(bad_headers_are_named) {
    static const struct {
        const char *header, *message;
        bx_status status;
    } cases[] = {
        {"[]", "not a JSON object", BX_ERROR_FORMAT},
        {"{\"w\":", "not valid JSON", BX_ERROR_FORMAT},
        {"{\"w\":3}", "\"w\" lacks", BX_ERROR_FORMAT},
        {"{\"__metadata__\":{\"k\":1}}", "\"k\" is not a string", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "F32", "2", "0,4") "}", "does not match its 4 bytes", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "F32", "-1", "0,4") "}", "bad size", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "U8", "4294967296,4294967296", "0,0") "}", "does not match", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "U8", "99999999999", "0,99999999999") "}", "cut short", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "U8", "3", "1,4") "}", "gap", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "U8", "3", "0,3") "}", "1 stray bytes", BX_ERROR_FORMAT},
        {"{" ENTRY("v", "U8", "4", "0,4") "," ENTRY("w", "U8", "2", "2,4") "}", "overlaps", BX_ERROR_FORMAT},
        {"{" ENTRY("w", "F8_E5M2", "4", "0,4") "}", "F8_E5M2", BX_ERROR_UNSUPPORTED},
        {"{" ENTRY("w", "F32", "1,1,1,1,1,1,1,1,1", "0,4") "}", "rank 9", BX_ERROR_UNSUPPORTED},
    };
    for (size_t i = 0; i < BXI_COUNT(cases); i++)
        assert_none(bx_read_weights(put_safetensors(cases[i].header, BYTES("1234")), NULL), cases[i].status,
                    "made.safetensors", cases[i].message);
    char nested[5000] = "{\"w\":";
    memset(nested + 5, '[', sizeof nested - 6);
    assert_none(bx_read_weights(put_safetensors(nested, BYTES("")), NULL), BX_ERROR_FORMAT, "nests deeper");
}

TEST(files_of_other_kinds_are_named) {
    assert_none(bx_read_weights(test_temporary_path("absent"), NULL), BX_ERROR_FILE, "absent", "No such");
    assert_none(bx_read_weights(test_temporary_path("."), NULL), BX_ERROR_FILE, "a folder");
    assert_none(bx_read_weights(put_text("w", ""), NULL), BX_ERROR_FORMAT, "empty");
    assert_none(bx_read_weights(put_text("w", "version https://git-lfs"), NULL), BX_ERROR_FORMAT, "Git LFS");
    assert_none(bx_read_weights(put_text("w", "<!DOCTYPE html>"), NULL), BX_ERROR_FORMAT,
                "not a safetensors");
    assert_none(bx_read_safetensors(FIXTURE("weights/dtypes.pt"), NULL), BX_ERROR_FORMAT,
                "not a safetensors");
    assert_none(bx_read_weights(FIXTURE("weights/dtypes.safetensors"), BX_OPTS(weights, .entry = "model")),
                BX_ERROR_INDEX, "\"model\"");
}
