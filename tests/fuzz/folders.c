/* The files of a run's folder, which only have a meaning beside a model or its data. */
#include "fuzz/fuzz.h"

#include "base/file.h"
#include "base/object.h"
#include "base/scope.h"

#include <borax/borax.h>

#include <ftw.h>
#include <stdlib.h>

static char root[BX_MAX_PATH / 2];

static void insist(bool holds) {
    if (holds) return;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    abort();
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void remove_root(void) {
    (void)nftw(root, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
}

typedef struct path {
    char text[BX_MAX_PATH];
} path;

/* In a folder that lasts as long as the process. */
static path scratch(const char *name) {
    if (!*root) {
        const char *parent = getenv("TMPDIR");
        (void)snprintf(root, sizeof root, "%s/borax-fuzz-XXXXXX", parent ? parent : "/tmp");
        insist(mkdtemp(root) && atexit(remove_root) == 0);
    }
    path result;
    (void)snprintf(result.text, sizeof result.text, "%s/%s", root, name);
    return result;
}

/* The library's own writer would wait for the disk. */
static path put(const char *name, const void *data, size_t size) {
    path place = scratch(name);
    (void)remove(place.text);
    FILE *file = fopen(place.text, "wb");
    insist(file && fwrite(data, 1, size, file) == size && fclose(file) == 0);
    return place;
}

/* ---- config.json ---- */

void use_config(const uint8_t *data, size_t size) {
    (void)put("config.json", data, size);
    bx_module *model = bx_model_new(root, BX_OPTS(model, .uninitialized = true));
    bx_preprocess_opts input = {sizeof input};
    if (!bxi_failed() && bx_config_preprocess(bx_model_config(model), &input) == BX_OK) {
        bx_module_trace(model,
                        BX_LIST(bx_zeros(BX_SHAPE(1, input.channels, input.height, input.width), NULL)), NULL,
                        NULL);
        if (input.height * input.width <= 1 << 10)
            bx_preprocess(bx_zeros(BX_SHAPE(5, 7, 3), BX_OPTS(tensor, BX_U8)), &input);
    }
    bx_module_free(model);
}

/* ---- split.json ---- */

static bx_dataset *open_images(const char *split) {
    static const char *const names[] = {"images/a/1.png", "images/a/\"2\".png", "images/b/\xff.png"};
    static bool exist;
    if (!exist) {
        insist(!bxi_make_folders(scratch("images/a").text) && !bxi_make_folders(scratch("images/b").text));
        for (size_t i = 0; i < BXI_COUNT(names); i++) (void)put(names[i], "", 0);
        exist = true;
    }
    return bx_dataset_from_folder(scratch("images").text,
                                  BX_OPTS(dataset_images, .split = split, .skip_check = true));
}

void use_split(const uint8_t *data, size_t size) {
    bx_dataset_free(open_images(put("split.json", data, size).text));
}

void seed_split(const char *file) {
    bx_dataset *images = open_images(NULL);
    insist(bx_dataset_save_split(images, file) == BX_OK);
    bx_dataset_free(images);
}

/* ---- A table of images ---- */

void use_image_table(const uint8_t *data, size_t size) {
    static bool exist;
    for (char name[] = "a.png"; !exist && *name <= 'd'; ++*name) (void)put(name, "", 0);
    exist = true;
    bx_dataset *images = NULL;
    bx_dataset_open(put("table.csv", data, size).text, NULL, &images,
                    BX_OPTS(dataset_images, .skip_check = true));
    bx_dataset_free(images);
}

/* ---- The names and colours of a mask's classes ---- */

void use_label_map(const uint8_t *data, size_t size) {
    static const char black_and_red[] = "P6 2 1 255\n\0\0\0\xc8\0\0";
    static bool exist;
    if (!exist) {
        insist(!bxi_make_folders(scratch("images").text) && !bxi_make_folders(scratch("masks").text));
        (void)put("images/a.ppm", black_and_red, sizeof black_and_red - 1);
        (void)put("masks/a.ppm", black_and_red, sizeof black_and_red - 1);
        exist = true;
    }
    (void)put("labelmap.txt", data, size);
    bx_dataset *images = NULL;
    bx_dataset_open(root, NULL, &images, NULL);
    bx_dataset_free(images);
}

/* ---- checkpoint.safetensors ---- */

static bool take_two_steps(const bx_progress *progress, void *steps) {
    return progress->stage != BX_STAGE_TRAINING || ++*(int *)steps % 2 != 0;
}

static void train(void) {
    int steps = 0;
    bx_dataset *samples = bx_dataset_from_tensors(
        BX_LIST(bx_ones(BX_SHAPE(2, 1), NULL), bx_arange(0, 2, 1, BX_OPTS(tensor, BX_I64))), NULL);
    bx_module *model = bx_nn_dense(1, 2, NULL);
    bx_module_init(model, 0);
    bx_train(model, samples, NULL, root,
             BX_OPTS(train, .eager = true, .workers = BX_NO_WORKERS, .resume = true,
                     .progress = take_two_steps, .context = &steps));
    bx_module_free(model);
    bx_dataset_free(samples);
}

void use_checkpoint(const uint8_t *data, size_t size) {
    (void)put("checkpoint.safetensors", data, size);
    train();
}

void seed_checkpoint(const char *file) {
    path checkpoint = scratch("checkpoint.safetensors");
    bx_scope attempt = bxi_attempt_begin();
    train();
    (void)bxi_attempt_end(attempt, NULL, 0);
    char *data = NULL;
    size_t size = 0;
    insist(!bxi_file_read(checkpoint.text, SIZE_MAX / 2, &data, &size) && !bxi_file_write(file, data, size));
    free(data);
}
