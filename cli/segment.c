/* borax segment */
#include "predicting.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    PALETTE_COLORS = 256,
    BYTES_WITH_PALETTE = 2048 /* at the start of a mask that this command wrote */
};

/* Masks that people drew have the very names that this command gives, and cannot be made again. */
static bx_status check_replaceable(const char *path, const uint8_t *colours, size_t bytes) {
    char start[BYTES_WITH_PALETTE];
    FILE *file = fopen(path, "rb");
    if (!file) return BX_OK;
    size_t length = fread(start, 1, sizeof start, file);
    (void)fclose(file);
    if (!memmem(start, length, "IHDR", strlen("IHDR")) || memmem(start, length, colours, bytes)) return BX_OK;
    char text[BX_MAX_PATH + 128];
    (void)snprintf(text, sizeof text,
                   "%s is not from `borax segment`, so it is kept: remove it, or choose another --out", path);
    return bx_raise(BX_ERROR_FILE, text);
}

/* A palette holds 256 classes. More are written as 16-bit grey. */
static bx_status write_mask(const char *path, bx_tensor *mask, int64_t classes) {
    if (bx_dtype_of(mask) != BX_U8) return bx_write_image(path, mask, BX_OPTS(encode_image, .depth = 16));
    uint8_t palette[PALETTE_COLORS * 3];
    if (bx_to_host(bx_class_colors(PALETTE_COLORS), palette, sizeof palette)) return bx_last_status();
    if (check_replaceable(path, palette + 3, sizeof palette - 3)) return bx_last_status();
    /* The first of two classes is the background, which shows best as black. */
    for (int c = 0; classes == 2 && c < 3; c++) palette[c] = 0;
    return bx_write_image(path, mask,
                          BX_OPTS(encode_image, .palette = palette, .palette_colors = PALETTE_COLORS));
}

/* The pixels of each class, for the caller to free. */
static int64_t *count_pixels(bx_tensor *mask, int64_t classes) {
    size_t count = (size_t)bx_numel(mask);
    int32_t *indices = allocate(count, sizeof *indices);
    int64_t *pixels = allocate((size_t)classes, sizeof *pixels);
    if (bx_to_host(bx_cast(mask, BX_I32), indices, count * sizeof *indices) == BX_OK)
        for (size_t i = 0; i < count; i++)
            if (indices[i] < classes) pixels[indices[i]]++;
    free(indices);
    return pixels;
}

static void print_json_mask(const prediction *job, const char *path, const int64_t *pixels, int64_t classes) {
    json_t *line = json_pack("{so so}", "file", text_value(path), "mask", text_value(job->out_file)),
           *list = json_array();
    if (job->draw) set_member(line, "picture", text_value(job->draw_file));
    for (int64_t i = 0; i < classes; i++)
        if (pixels[i])
            append_value(list, json_pack("{sI so sI}", "index", (json_int_t)i, "label",
                                         text_value(label_of(job, i)), "pixels", (json_int_t)pixels[i]));
    set_member(line, "classes", list);
    print_json(line);
}

static void print_mask(const prediction *job, const char *path, const int64_t *pixels, int64_t classes,
                       int64_t all) {
    print_name(stdout, path);
    printf(" -> ");
    print_name(stdout, job->out_file);
    for (int64_t i = 0; i < classes; i++) {
        if (!pixels[i]) continue;
        printf("\n  %5.1f%%  ", 100 * (double)pixels[i] / (double)all);
        print_name(stdout, label_of(job, i));
    }
    putchar('\n');
}

static void report(prediction *job, const char *path, bx_tensor *mask) {
    int64_t classes = bx_config_class_count(bx_predictor_config(job->predictor));
    if (classes < 2) classes = 2;
    if (write_mask(job->out_file, mask, classes)) return;
    int64_t *pixels = count_pixels(mask, classes);
    if (job->given.json)
        print_json_mask(job, path, pixels, classes);
    else
        print_mask(job, path, pixels, classes, bx_numel(mask));
    free(pixels);
}

static int segment(const command *self, int argc, char **argv) {
    prediction job = {.task = BX_TASK_SEGMENT, .report = report};
    const option options[] = {
        {"model", "MODEL", "a model's folder or an .onnx file", .text = &job.source, .required = true},
        {"out", "DIR", "where the masks go", .text = &job.out, .required = true},
        {"draw", "DIR", "also write each image there, tinted by its mask", .text = &job.draw},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    return predict_all(&job);
}

const command segment_command = {
    .name = "segment",
    .summary = "give each pixel of images a class",
    .usage = "--model MODEL --out DIR [--draw DIR] [OPTION...] IMAGE_OR_FOLDER...",
    .description =
        "Writes DIR/STEM.png for each image: class indices at the image's size, with a palette. It prints\n"
        "each class's share. Images with the same stem keep enough of their paths to "
        "differ.\n" PREDICTION_HELP,
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = segment,
};
