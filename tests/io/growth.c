/* Below the limits, ten times the file costs about ten times as much. BORAX_COST_REPORT prints the costs. */
#include "io/made.h"

#include "base/map.h"

#include <math.h>
#include <stdlib.h>

enum {
    TRIES = 3,
    /* Quadratic growth gives 100. Caches and sorting add a little to 10. */
    MOST_GROWTH = 25
};

static bxi_text file, part;

static const char *safetensors_tensors(size_t count) {
    for (size_t i = 0; i < count; i++)
        bxi_text_printf(
            &file, "%c\"layers.%zu.weight\":{\"dtype\":\"F32\",\"shape\":[2,2],\"data_offsets\":[%zu,%zu]}",
            i ? ',' : '{', i, 16 * i, 16 * i + 16);
    ADD(&file, "}");
    return save_safetensors(&file, 16 * count);
}

static const char *safetensors_keys(size_t count) {
    ADD(&file, "{\"__metadata__\":");
    for (size_t i = 0; i < count; i++) bxi_text_printf(&file, "%c\"key%zu\":\"value\"", i ? ',' : '{', i);
    ADD(&file, "}}");
    return save_safetensors(&file, 0);
}

static const char *npy_bytes(size_t count) {
    char shape[24];
    (void)snprintf(shape, sizeof shape, "%zu", count);
    return save_npy(shape, count);
}

static const char *gzipped_idx_images(size_t count) {
    ADD(&part, "\0\0\x08\3");
    add_big(&part, count, 4);
    ADD(&part, "\0\0\0\x1c\0\0\0\x1c");
    add_gzipped(&file, &part, 1);
    for (uint64_t i = 0; i < (uint64_t)100 * 28 * 28; i++)
        add_little(&part, i % 28 < 20 ? 0 : bxi_hash(&i, sizeof i, 0), 1);
    add_gzipped(&file, &part, count / 100);
    return save(&file, 0);
}

static void add_pickled_text(const char *text) {
    ADD(&part, "U");
    add_little(&part, strlen(text), 1);
    bxi_text_printf(&part, "%s\x94", text);
}

/* Names under which any multiplying hash that drops its high half collides, whatever its seed. */
static void colliding_name(size_t index, char name[256]) {
    memset(name, 'a', 240);
    name[240] = '\0';
    for (uint8_t *pair = (uint8_t *)name; index; index >>= 1, pair += 16)
        if (index & 1) pair[7] = pair[11] = pair[15] = 'a' | 0x80;
}

static const char *checkpoint(size_t count, bool names_collide) {
    archive zip = {0};
    ADD(&part, "ctorch._utils\n_rebuild_tensor_v2\n\x94U\7storage\x94"
               "ctorch\nFloatStorage\n\x94}(");
    for (size_t i = 0; i < count; i++) {
        char text[256];
        (void)snprintf(text, sizeof text, "layers.%zu.weight", i);
        if (names_collide) colliding_name(i, text);
        add_pickled_text(text);
        ADD(&part, "h\0((h\1h\2");
        (void)snprintf(text, sizeof text, "m/data/%zu", i);
        add_pickled_text(text + strlen("m/data/"));
        ADD(&part, "h\1K\4t\x94QK\0K\2K\2\x86\x94K\2K\1\x86\x94\x89}\x94t\x94R\x94");
        REPEAT(&file, "\0", 16);
        add_record(&zip, text, &file, 16, false);
    }
    ADD(&part, "u.");
    add_record(&zip, "m/data.pkl", &part, part.length, false);
    end_archive(&zip);
    return save(&zip.file, 0);
}

static const char *checkpoint_tensors(size_t count) {
    return checkpoint(count, false);
}

static const char *checkpoint_colliding_names(size_t count) {
    return checkpoint(count, true);
}

static const char *pickled_numbers(size_t count) {
    ADD(&file, OLDER_FORM "}U\4loss]");
    REPEAT(&file, "G\x3f\xe0\0\0\0\0\0\0a", count);
    ADD(&file, "sU\5model}U\1a]ss.].");
    return save(&file, 0);
}

static const char *csv(size_t rows, size_t columns) {
    for (size_t i = 0; i < columns; i++) bxi_text_printf(&file, "x%zu%c", i, i + 1 < columns ? ',' : '\n');
    REPEAT(&part, "0.125,", columns - 1);
    ADD(&part, "7\n");
    add_repeated(&file, part.data, part.length, rows);
    free(bxi_text_finish(&part));
    return save(&file, 0);
}

static const char *csv_rows(size_t count) {
    return csv(count, 10);
}

static const char *csv_columns(size_t count) {
    return csv(10, count);
}

static const char *config_labels(size_t count) {
    ADD(&file, "{\"architecture\":\"a\",\"label_names\":");
    for (size_t i = 0; i < count; i++) bxi_text_printf(&file, "%c\"class %zu\"", i ? ',' : '[', i);
    ADD(&file, "]}");
    return save(&file, 0);
}

static const char *jpeg_pixels(size_t count) {
    bx_tensor *row = ramp_of(BX_U8, BX_CPU, BX_SHAPE(1, 1000, 3));
    const char *path = test_temporary_path("made.jpg");
    assert_ok(bx_write_image(path, bx_broadcast(row, BX_SHAPE((int64_t)count / 1000, 1000, 3)), NULL));
    return path;
}

static const char *jpeg_markers(size_t count) {
    size_t size = 0;
    const char *jpeg = file_contents(FIXTURE("images/baseline.jpg"), &size);
    bxi_text_append(&file, jpeg, 2);
    REPEAT(&file, "\xff\xe1\0\6Exif", count);
    bxi_text_append(&file, jpeg + 2, size - 2);
    return save(&file, 0);
}

/* A chain, whose every link a last node reads. */
static const char *onnx_chain(size_t count, bool has_weights) {
    bxi_text last = {0};
    for (size_t i = 0; i < count; i++) {
        if (has_weights) {
            ADD(&part, "\x08\1\x10\1\x4a\4\0\0\0\0");
            add_name(&part, 8, "w", i);
            add_field(&file, 5, &part);
        }
        add_name(&part, 1, "v", i);
        add_name(&part, 1, has_weights ? "w" : "v", has_weights ? i : 0);
        add_name(&part, 2, "v", i + 1);
        ADD(&part, "\x22\3Add");
        add_field(&file, 1, &part);
        add_name(&last, 1, "v", i + 1);
    }
    add_name(&last, 2, "v", count + 1);
    ADD(&last, "\x22\3Sum");
    add_field(&file, 1, &last);
    return save_onnx(&file, count + 1);
}

static const char *onnx_nodes(size_t count) {
    return onnx_chain(count, false);
}

static const char *onnx_initialisers(size_t count) {
    return onnx_chain(count, true);
}

/* A class for each, and all in the split. */
static const char *folder_files(size_t count) {
    char name[64];
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(name, sizeof name, "images/n%08zu/1.png", i);
        (void)put_text(name, "");
        bxi_text_printf(&part, "%c\"%s\"", i ? ',' : '[', name + strlen("images/"));
    }
    char *root = realpath(test_temporary_path("images"), NULL);
    bxi_text_printf(&file, "{\"folder\":\"%s\",\"fingerprint\":\"0\",\"held_out\":", root);
    free(root);
    add_part(&file, &part);
    ADD(&file, "]}");
    require(rename(save(&file, 0), test_temporary_path("images/split.json")) == 0);
    return test_temporary_path("images");
}

typedef struct growth {
    const char *name;
    const char *(*make)(size_t count);
    file_reader reader;
    size_t usual;
    const char *part; /* that the build needs */
} growth;

#define GROWTH(make, ...)                                                                                    \
    { #make, make, __VA_ARGS__ }

static const growth cases[] = {
    GROWTH(safetensors_tensors, read_weights, 2000),  GROWTH(safetensors_keys, read_weights, 5000),
    GROWTH(checkpoint_tensors, read_weights, 2000),   GROWTH(checkpoint_colliding_names, read_weights, 1000),
    GROWTH(pickled_numbers, read_weights, 100000),    GROWTH(npy_bytes, read_npy, 10000000),
    GROWTH(gzipped_idx_images, read_idx, 6000),       GROWTH(csv_rows, read_csv_table, 10000),
    GROWTH(csv_columns, read_csv_table, 1000),        GROWTH(config_labels, read_config, 20000),
    GROWTH(jpeg_pixels, read_image, 1000000, "JPEG"), GROWTH(jpeg_markers, read_image, 5000, "JPEG"),
    GROWTH(onnx_nodes, read_onnx, 5000, "ONNX"),      GROWTH(onnx_initialisers, read_onnx, 2000, "ONNX"),
    GROWTH(folder_files, read_folder, 1000),
};

static cost least_cost(const growth *test, size_t count, int tries) {
    const char *path = test->make(count);
    cost least = {.seconds = INFINITY};
    for (int i = 0; i < tries; i++) {
        cost spent = cost_of(test->reader, path);
        if (spent.status != BX_OK) test_fail("%s", spent.message);
        if (spent.seconds < least.seconds) least = spent;
    }
    return least;
}

/* The allowances stand for costs too small to measure, such as a huge page. */
static void check_growth(bx_device device, const void *data) {
    const growth *test = data;
    (void)device;
    if (test->part) test_needs(test->part);
    cost usual = least_cost(test, test->usual, costs_are_true() ? TRIES : 1);
    if (!costs_are_true()) return;
    cost large = least_cost(test, 10 * test->usual, TRIES);
    if (getenv("BORAX_COST_REPORT"))
        printf("%-28s %9zu: %6.1f ms %5.1f MB; ten times: %6.1f ms %5.1f MB\n", test->name, test->usual,
               1e3 * usual.seconds, usual.megabytes, 1e3 * large.seconds, large.megabytes);
    if (large.seconds > MOST_GROWTH * usual.seconds + 0.02 ||
        large.megabytes > MOST_GROWTH * usual.megabytes + 10)
        test_fail("%.3f s and %.1f MB became %.3f s and %.1f MB", usual.seconds, usual.megabytes,
                  large.seconds, large.megabytes);
}

__attribute__((constructor)) static void register_cases(void) {
    for (size_t i = 0; i < BXI_COUNT(cases); i++)
        test_register(__FILE__, cases[i].name, TEST_ONCE, check_growth, &cases[i]);
}
