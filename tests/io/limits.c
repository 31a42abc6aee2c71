/* A file past a limit is refused within a second and 100 MB. With BORAX_COST_REPORT set, each cost is
 * printed. */
#include "io/made.h"

#include <stdlib.h>

#define MIB ((size_t)1 << 20)

static void check_refusal(int line, file_reader reader, const char *path, const char *reason) {
    cost spent = cost_of(reader, path);
    if (getenv("BORAX_COST_REPORT")) printf("%6.3f s %5.1f MB  %s\n", spent.seconds, spent.megabytes, reason);
    if (spent.status == BX_OK || !strstr(spent.message, reason))
        test_fail_at(__FILE__, line, "\"%s\" does not mention \"%s\"", spent.message, reason);
    if (costs_are_true() && (spent.seconds > 1 || spent.megabytes > 100))
        test_fail_at(__FILE__, line, "refusing took %.2f s and %.0f MB", spent.seconds, spent.megabytes);
}
#define assert_cheaply_refused(reader, path, reason) check_refusal(__LINE__, (reader), (path), (reason))

static bxi_text file, part;

/* ---- JSON ---- */

static const char *save_split(bxi_text *text, size_t zeros) {
    (void)put_text("images/a/1.png", "");
    require(rename(save(text, zeros), test_temporary_path("images/split.json")) == 0);
    return test_temporary_path("images");
}

TEST(json_nesting_and_values) {
    static const struct {
        file_reader reader;
        const char *(*save)(bxi_text *text, size_t zeros);
    } kinds[] = {{read_weights, save_safetensors}, {read_config, save}, {read_folder, save_split}};
    for (size_t i = 0; i < BXI_COUNT(kinds); i++) {
        ADD(&file, "{\"\\\"\\\\\":[");
        REPEAT(&file, "{},", MIB);
        REPEAT(&file, "[", 99);
        assert_cheaply_refused(kinds[i].reader, kinds[i].save(&file, 0), "deeper than the limit of 100");
        ADD(&file, "{\"a\":[");
        REPEAT(&file, "{},", 4 * MIB);
        assert_cheaply_refused(kinds[i].reader, kinds[i].save(&file, 0), "limit of 4194304 values");
    }
}

TEST(json_at_its_deepest_is_read_and_strings_do_not_count) {
    ADD(&file, "{\"architecture\":\"\\\"");
    REPEAT(&file, "[", 200);
    ADD(&file, "\",\"a\":");
    REPEAT(&file, "[", 99);
    REPEAT(&file, "]", 99);
    ADD(&file, "}");
    read_config(save(&file, 0));
    assert_ok(bx_scope_status());
}

TEST(json_sizes) {
    add_little(&file, 100000001, 8);
    assert_cheaply_refused(read_weights, save(&file, 200 * MIB), "limit is 100000000");
    assert_cheaply_refused(read_folder, save_split(&file, 200000001), "limit is 200000000");
    assert_cheaply_refused(read_config, save(&file, 16 * MIB + 1), "16 MiB");
    /* The whole of the longest header is scanned before its nesting shows. */
    add_little(&file, 100000000, 8);
    const char *path = save(&file, 100000000 - 101);
    FILE *end = fopen(path, "ab");
    require(end);
    for (int i = 0; i < 101; i++) (void)fputc('[', end);
    require(fclose(end) == 0);
    assert_cheaply_refused(read_weights, path, "deeper");
}

TEST(config_classes_and_sides) {
    ADD(&file, "{\"architecture\":\"a\",\"num_classes\":16777217}");
    assert_cheaply_refused(read_config, save(&file, 0), "16777216");
    ADD(&file, "{\"architecture\":\"a\",\"input_size\":[3,16385,1]}");
    assert_cheaply_refused(read_config, save(&file, 0), "16384");
}

/* ---- Arrays ---- */

TEST(safetensors_rank_and_size) {
    ADD(&file, "{\"a\":[\"U8\",[1,1,1,1,1,1,1,1,500000000],[0,500000000]]}");
    assert_cheaply_refused(read_weights, save_safetensors(&file, 500000000), "rank 9");
    ADD(&file, "{\"a\":[\"U8\",[4000000000],[0,4000000000]]}");
    assert_cheaply_refused(read_weights, save_safetensors(&file, 1), "cut short");
    ADD(&file, "{\"a\":[\"U8\",[4294967296,4294967296],[0,0]]}");
    assert_cheaply_refused(read_weights, save_safetensors(&file, 0), "does not match");
}

static void read_npy_within_64_mib(const char *path) {
    bx_memory_set_limit(BX_CPU, 64 * MIB);
    read_npy(path);
}

TEST(npy_header_rank_and_size) {
    ADD(&file, "\x93NUMPY\2\0\0\0\0\x20");
    assert_cheaply_refused(read_npy, save(&file, 600 * MIB), "limit is 10000");
    assert_cheaply_refused(read_npy, save_npy("1,1,1,1,1,1,1,1,500000000", 500000000), "rank is 9");
    assert_cheaply_refused(read_npy, save_npy("4000000000", 1), "cut short");
    assert_cheaply_refused(read_npy, save_npy("4294967296,4294967296", 0), "impossible");
    assert_cheaply_refused(read_npy_within_64_mib, save_npy("500000000", 500000000), "out of memory");
}

TEST(idx_rank_and_size) {
    ADD(&file, "\0\0\x08\x09");
    assert_cheaply_refused(read_idx, save(&file, 500 * MIB), "rank is 9");
    ADD(&file, "\0\0\x08\1\xff\xff\xff\xff");
    assert_cheaply_refused(read_idx, save(&file, 1), "cut short");
}

/* Rows of a MiB of zeros, under a header that may say otherwise. */
static const char *save_gzip_bomb(size_t stated_rows, size_t rows, size_t zeros) {
    ADD(&part, "\0\0\x08\2");
    add_big(&part, stated_rows, 4);
    add_big(&part, MIB, 4);
    add_gzipped(&file, &part, 1);
    REPEAT(&part, "\0", MIB);
    add_gzipped(&file, &part, rows);
    return save(&file, zeros);
}

TEST(gzip_bombs) {
    assert_cheaply_refused(read_idx, save_gzip_bomb(4000, 4000, 0), "100 times its size");
    assert_cheaply_refused(read_idx, save_gzip_bomb(1, 4000, 0), "more than its shape");
    assert_cheaply_refused(read_idx, save_gzip_bomb(4000, 1, 0), "cut short");
    assert_cheaply_refused(read_idx, save_gzip_bomb(4096, 1, 500 * MIB), "4 GiB");
    assert_int_equal(bx_numel(bx_read_idx(save_gzip_bomb(2, 2, 0), NULL)), 2 * MIB);
}

TEST(csv_lines) {
    REPEAT(&file, "1,2\r", 10 * MIB);
    assert_cheaply_refused(read_csv_table, save(&file, 500 * MIB), "byte 41943040 is longer than the limit");
    REPEAT(&file, "1,", 8 * MIB);
    ADD(&file, "1\n");
    assert_cheaply_refused(read_csv_table, save(&file, 0), "16 MiB");
    REPEAT(&file, " ", 16 * MIB);
    ADD(&file, "\n7\n");
    assert_holds(bx_read_csv(save(&file, 0), NULL, BX_OPTS(csv, .delimiter = ',')), BX_F64, BX_SHAPE(1, 1),
                 7);
}

/* ---- PyTorch ---- */

static const char *save_pickle(size_t zeros) {
    ADD(&file, OLDER_FORM);
    add_part(&file, &part);
    ADD(&file, ".].");
    return save(&file, zeros);
}

TEST(pickle_instructions_and_objects) {
    ADD(&part, "Nq\0");
    REPEAT(&part,
           "h\0"
           "0",
           2 * MIB);
    assert_cheaply_refused(read_weights, save_pickle(0), "4194304 instructions");
    REPEAT(&part, "N", 4 * MIB);
    assert_cheaply_refused(read_weights, save_pickle(0), "64 MiB of objects");
    REPEAT(&part, "U\1a", 4 * MIB);
    assert_cheaply_refused(read_weights, save_pickle(0), "64 MiB of objects");
    ADD(&part, "Nr\xff\xff\xff\xff");
    assert_cheaply_refused(read_weights, save_pickle(0), "64 MiB of objects");
    ADD(&part, "ccollections\nOrderedDict\nq\0NN\x86q\1"
               "0(");
    REPEAT(&part, "h\1", 10000);
    ADD(&part, "l\x85q\2");
    REPEAT(&part, "h\0h\2R", 100000);
    assert_cheaply_refused(read_weights, save_pickle(0), "64 MiB of objects");
    ADD(&part, "X\0\0\0\x20");
    assert_cheaply_refused(read_weights, save_pickle(600 * MIB), "512 MiB");
    ADD(&part, "X\xff\xff\xff\xff");
    assert_cheaply_refused(read_weights, save_pickle(0), "cut short");
}

TEST(checkpoint_nesting_values_and_names) {
    ADD(&part, ")");
    REPEAT(&part, "\x85", 900000);
    assert_cheaply_refused(read_weights, save_pickle(0), "deeper than the limit of 32");
    ADD(&part, "(");
    REPEAT(&part, "\x88", MIB);
    ADD(&part, "l");
    assert_cheaply_refused(read_weights, save_pickle(0), "262144 values");
    ADD(&part, "X\0\4\0\0");
    REPEAT(&part, "a", 1024);
    REPEAT(&part, "q\1h\1\x86", 17);
    assert_cheaply_refused(read_weights, save_pickle(0), "32 MiB");
    ADD(&part, "X\xe8\3\0\0");
    REPEAT(&part, "a", 1000);
    ADD(&part, "q\0(");
    REPEAT(&part, "h\0h\0", MIB);
    ADD(&part, "d");
    assert_cheaply_refused(read_weights, save_pickle(0), "32 MiB");
    ADD(&part, "(U\7storagectorch\nFloatStorage\nU\1aNK\2tq\0");
    REPEAT(&part, "h\0Q", MIB);
    assert_cheaply_refused(read_weights, save_pickle(0), "50000 tensors");
}

TEST(no_storage_is_read_before_every_tensor_is_checked) {
    ADD(&file, OLDER_FORM
        "(ctorch._utils\n_rebuild_tensor\nq\0((U\7storagectorch\nByteStorage\nU\1aNJ\0\0\0\x20tQq\1");
    ADD(&file, "K\0))tRh\0(h\1K\0(NNNNNNNNNt)tRl.(U\1al.");
    add_little(&file, 512 * MIB, 8);
    assert_cheaply_refused(read_weights, save(&file, 512 * MIB), "\"1\" has rank 9");
}

static const char *save_archive(const char *view, size_t view_size, size_t stated_bytes, bool is_compressed) {
    archive zip = {0};
    ADD(&part, "ctorch._utils\n_rebuild_tensor\n((U\7storagectorch\nByteStorage\nU\1aNJ");
    add_little(&part, stated_bytes, 4);
    ADD(&part, "tQK\0");
    bxi_text_append(&part, view, view_size);
    ADD(&part, "tR.");
    add_record(&zip, "m/data.pkl", &part, part.length, false);
    ADD(&part, "\0");
    add_record(&zip, "m/data/a", &part, stated_bytes, is_compressed);
    end_archive(&zip);
    return save(&zip.file, 0);
}

TEST(a_zip_that_claims_millions_of_files) {
    ADD(&file, "PK\3\4PK\6\6");
    add_little(&file, 44, 8);
    REPEAT(&file, "\0", 12);
    add_little(&file, 1 << 26, 8);
    add_little(&file, 1 << 26, 8);
    add_little(&file, 4, 8);
    add_little(&file, 0, 8);
    ADD(&file, "PK\6\7\0\0\0\0\4\0\0\0\0\0\0\0\1\0\0\0PK\5\6\0\0\0\0");
    REPEAT(&file, "\xff", 12);
    ADD(&file, "\0\0");
    assert_cheaply_refused(read_weights, save(&file, 0), "zip directory");
}

TEST(zip_bombs_and_views) {
    assert_cheaply_refused(read_weights, save_archive(BYTES("))"), 2000 * MIB, true), "compressed");
    assert_cheaply_refused(read_weights, save_archive(BYTES("))"), 2000 * MIB, false),
                           "directory is damaged");
    assert_cheaply_refused(read_weights, save_archive(BYTES("J\1\0\0\x10\x85K\0\x85"), 1, false), "2^28");
    assert_cheaply_refused(read_weights, save_archive(BYTES("(NNNNNNNNNt)"), 1, false), "rank 9");
    archive zip = {0};
    for (char name[500]; zip.directory.length < 17 * MIB; add_record(&zip, name, &part, 0, false))
        (void)snprintf(name, sizeof name, "m/%0400zu", zip.count);
    end_archive(&zip);
    assert_cheaply_refused(read_weights, save(&zip.file, 0), "16 MiB");
}

/* ---- Images ---- */

static void start_png(size_t side) {
    ADD(&file, "\x89PNG\r\n\x1a\n");
    add_big(&part, side, 4);
    add_big(&part, side, 4);
    ADD(&part, "\1\0\0\0\0");
    add_png_chunk(&file, "IHDR", &part);
}

TEST(png_bombs) {
    test_needs("PNG");
    for (size_t zeros = 0; zeros <= 500 * MIB; zeros += 500 * MIB) {
        start_png(16385);
        add_png_chunk(&file, "IDAT", &part);
        assert_cheaply_refused(read_image, save(&file, zeros), "16385 x 16385 pixels");
    }
    start_png(16384);
    add_png_chunk(&file, "IDAT", &part);
    assert_cheaply_refused(read_image, save(&file, 0), "cut short");
    start_png(1);
    assert_cheaply_refused(read_image, save(&file, 1024 * MIB), "1 GiB");
    for (const char *type = "eXIfIDATzTXtsPLT"; *type; type += 4) {
        start_png(1);
        add_big(&file, INT32_MAX, 4);
        bxi_text_append(&file, type, 4);
        assert_cheaply_refused(read_image, save(&file, 100), "cut short");
    }
}

/* The progressive fixture with another size, and its last scan repeated. */
static const char *save_jpeg(size_t side, size_t more_scans, size_t zeros) {
    size_t size = 0, last_scan = 0;
    char *jpeg = file_contents(FIXTURE("images/progressive.jpg"), &size),
         *frame = memmem(jpeg, size, "\xff\xc2", 2);
    require(frame);
    frame[5] = frame[7] = (char)(side >> 8);
    frame[6] = frame[8] = (char)side;
    for (size_t at = 0; at + 1 < size; at++)
        if (memcmp(jpeg + at, "\xff\xda", 2) == 0) last_scan = at;
    bxi_text_append(&file, jpeg, last_scan);
    add_repeated(&file, jpeg + last_scan, size - 2 - last_scan, 1 + more_scans);
    ADD(&file, "\xff\xd9");
    return save(&file, zeros);
}

TEST(jpeg_pixels_and_scans) {
    test_needs("JPEG");
    assert_cheaply_refused(read_image, save_jpeg(65000, 0, 0), "65000 x 65000 pixels");
    assert_cheaply_refused(read_image, save_jpeg(65000, 0, 500 * MIB), "65000 x 65000 pixels");
    assert_cheaply_refused(read_image, save_jpeg(16384, 0, 0), "cut short");
    assert_cheaply_refused(read_image, save_jpeg(16384, 256, 0), "256 scans");
}

TEST(pixels_of_plainer_formats) {
    for (size_t zeros = 0; zeros <= 500 * MIB; zeros += 500 * MIB) {
        ADD(&file, "P6 20000 20000 255\n");
        assert_cheaply_refused(read_image, save(&file, zeros), "20000 x 20000 pixels");
        ADD(&file, "BM\0\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\x20\x4e\0\0\x20\x4e\0\0\1\0\x18\0");
        assert_cheaply_refused(read_image, save(&file, zeros + 100), "20000 x 20000 pixels");
    }
    ADD(&file, "P6 16000 16000 255\n");
    assert_cheaply_refused(read_image, save(&file, 100), "cut short");
    test_needs("GIF");
    ADD(&file, "GIF89a\x20\x4e\x20\x4e\0\0\0,\0\0\0\0\1\0\1\0\0\2");
    assert_cheaply_refused(read_image, save(&file, 500 * MIB), "20000 x 20000 pixels");
    test_needs("TIFF");
    ADD(&file, "II*"
               "\0\x08\0\0\0\3\0\0\1\3\0\1\0\0\0\x20\x4e\0\0\1\1\3\0\1\0\0\0\x20\x4e\0\0\x11\1\4\0\1\0\0\0"
               "\x40\0\0\0");
    assert_cheaply_refused(read_image, save(&file, 500 * MIB), "20000 x 20000 pixels");
}

TEST(webp_pixels) {
    test_needs("WEBP");
    ADD(&file, "RIFF\x16\0\0\x20WEBPVP8X\x0a\0\0\0\2\0\0\0\xff\x7f\0\xff\x7f\0");
    assert_cheaply_refused(read_image, save(&file, 512 * MIB), "32768 x 32768 pixels");
}

TEST(heic_pixels) {
    test_needs("HEIF");
    size_t size = 0;
    char *heic = file_contents(FIXTURE("images/turned.heic"), &size), *extent = memmem(heic, size, "ispe", 4);
    require(extent);
    extent[10] = extent[14] = 0x50;
    extent[11] = extent[15] = 0;
    /* The crop's width, height and two offsets are fractions. These keep the whole image. */
    static const char whole[] = "clap\0\0\x50\0\0\0\0\1\0\0\x50\0\0\0\0\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0\1";
    char *crop = memmem(heic, size, "clap", 4);
    require(crop);
    memcpy(crop, whole, sizeof whole - 1);
    bxi_text_append(&file, heic, size);
    assert_cheaply_refused(read_image, save(&file, 0), "20480 x 20480 pixels");
}

TEST(a_large_image_within_the_limits_is_read) {
    size_t size = 0;
    const char *jpeg = file_contents(FIXTURE("images/turned.jpg"), &size);
    bxi_text_append(&file, jpeg, size);
    assert_kind(bx_read_image(save(&file, 33 * MIB), NULL), BX_U8, BX_CPU, BX_SHAPE(32, 16, 3));
}

/* ---- ONNX ---- */

TEST(onnx_size_fields_and_nesting) {
    test_needs("ONNX");
    assert_cheaply_refused(read_onnx, save(&file, 2048 * MIB), "2 GiB");
    REPEAT(&part, "\x0a\0", 8 * MIB);
    assert_cheaply_refused(read_onnx, save_onnx(&part, 0), "8388608 fields");
    REPEAT(&file, "\x3a\2\x0a\0", MIB);
    assert_cheaply_refused(read_onnx, save(&file, 0), "two of 'graph'");
    /* A graph's node's attribute's graph, and so on, from the inside out. */
    for (int level = 0; level < 34; level++) {
        add_field(&file, 6, &part);
        add_field(&part, 5, &file);
        add_field(&file, 1, &part);
        add_part(&part, &file);
    }
    add_field(&file, 7, &part);
    assert_cheaply_refused(read_onnx, save(&file, 500 * MIB), "deeper than the limit of 100");
}

static void run_onnx_within_64_mib(const char *path) {
    bx_memory_set_limit(BX_CPU, 64 * MIB);
    read_onnx(path);
}

/* Resize to 2^30 cells, which needs tables of 17 GB before any tensor is made. */
TEST(what_an_onnx_operator_works_out_on_the_host_keeps_to_the_memory_limit) {
    test_needs("ONNX");
    ADD(&part, "\x08\1\x10\1\x42\1s\x4a\4\0\0\x80\x4e");
    add_field(&file, 5, &part);
    ADD(&part, "\x0a\2v0\x0a\0\x0a\1s\x12\2v1\x22\6Resize");
    add_field(&file, 1, &part);
    assert_cheaply_refused(run_onnx_within_64_mib, save_onnx(&file, 1), "limit of 67108864");
}

TEST(onnx_rank_size_and_attributes) {
    test_needs("ONNX");
    REPEAT(&part, "\x08\1", 9);
    ADD(&part, "\x10\1");
    add_field(&file, 5, &part);
    assert_cheaply_refused(read_onnx, save_onnx(&file, 0), "9 axes");
    ADD(&part, "\x08\x80\x80\x80\x80\x08\x10\1");
    add_field(&file, 5, &part);
    assert_cheaply_refused(read_onnx, save_onnx(&file, 0), "needs 2147483648");
    ADD(&part, "\x0a\2v0\x12\2v1\x22\7Softmax");
    REPEAT(&part, "\x2a\6\x0a\4axis", 65);
    add_field(&file, 1, &part);
    assert_cheaply_refused(read_onnx, save_onnx(&file, 1), "65 attributes");
}
