#include "tasks/scenes.h"

#include "base/file.h"
#include "base/text.h"

#include <stdlib.h>

static const char *finish_table(const char *name, bxi_text *table) {
    char *text = bxi_text_finish(table);
    const char *path = put_text(name, text);
    free(text);
    return path;
}

const char *put_values_table(int count) {
    bxi_text table = {0};
    bxi_text_printf(&table, "file,depth,gap\n");
    for (int i = 0; i < count; i++) {
        char name[32];
        int level = 40 + i * 170 / count;
        (void)snprintf(name, sizeof name, "photos/%d.png", i);
        put_image(name, 16, 20, level, (uint64_t)i);
        bxi_text_printf(&table, "%s,%d,%de-6\n", name, 5000 + 10 * level, level);
    }
    return finish_table("values.csv", &table);
}

static void write_png(const char *folder, const char *part, int index, bx_tensor *image) {
    char name[128];
    test_needs("PNG");
    (void)snprintf(name, sizeof name, "%s/%s", folder, part);
    assert_ok(bxi_make_folders(test_temporary_path(name)));
    (void)snprintf(name, sizeof name, "%s/%s/%d.png", folder, part, index);
    assert_ok(bx_write_image(test_temporary_path(name), image, NULL));
}

const char *put_labels_table(int count) {
    enum {
        SIDE = 16
    };
    bxi_text table = {0};
    bxi_text_printf(&table, "file,top,bottom\n");
    for (int i = 0; i < count; i++) {
        bool halves[] = {i % 2, i % 3 == 0};
        host_array image = host_random(BX_SHAPE(SIDE, SIDE), 20, 60, (uint64_t)i);
        for (int64_t at = 0; at < image.count; at++) image.at[at] += halves[2 * at >= image.count] ? 150 : 0;
        write_png(".", "photos", i, host_upload(image, BX_U8, BX_CPU));
        bxi_text_printf(&table, "photos/%d.png,%d,%d\n", i, halves[0], halves[1]);
    }
    return finish_table("labels.csv", &table);
}

const char *put_squares(const char *folder, int count, int unlabelled) {
    const int64_t height = 20, width = 28, side = 8;
    for (int i = 0; i < count; i++) {
        host_array image = host_random(BX_SHAPE(height, width, 3), 10, 50, (uint64_t)i);
        host_array mask = host_zeros(BX_SHAPE(height, width));
        for (int64_t square = 0; square < 2; square++) {
            int64_t top = (3 * (int64_t)i + 5 * square) % 11, left = 14 * square + i % 6;
            for (int64_t y = top; y < top + side; y++)
                for (int64_t x = left; x < left + side; x++) {
                    image.at[3 * (y * width + x) + square] += 180;
                    mask.at[y * width + x] = (double)(1 + square);
                }
        }
        for (int64_t x = 0; x < width; x++) mask.at[(height - 1) * width + x] = unlabelled;
        write_png(folder, "images", i, host_upload(image, BX_U8, BX_CPU));
        write_png(folder, "masks", i, host_upload(mask, BX_U8, BX_CPU));
    }
    return test_temporary_path(folder);
}

bx_module *small_segmenter(bx_device device, int64_t classes) {
    return ready(
        bx_nn_chain(BX_MODULES(bx_nn_conv(3, 8, BX_SHAPE(1, 1), NULL, NULL), bx_nn_activation(bx_tanh),
                               bx_nn_conv(8, classes, BX_SHAPE(1, 1), NULL, NULL))),
        device);
}

json_t *parse_line(const char *text) {
    json_t *line = json_loads(text, JSON_DISABLE_EOF_CHECK, NULL);
    if (!line) test_fail("not JSON: %s", text);
    return line;
}

double number_in(const json_t *object, const char *key) {
    if (!json_is_number(json_object_get(object, key))) test_fail("there is no number \"%s\"", key);
    return json_number_value(json_object_get(object, key));
}
