/* Batches that a GPU resamples and decodes, against the CPU's. */
#include "data_loading/images.h"

#include "core/backend.h"
#include "core/staged_images.h"

#include <math.h>

enum {
    SAMPLES = 128, /* enough to be staged */
    BATCH = 48
};

static bx_dataset *open_repeated(const char *folder, const bx_dataset_images_opts *opts) {
    bx_dataset *files = NULL;
    assert_ok(bx_dataset_open(test_temporary_path(folder), NULL, &files, opts));
    int64_t indices[SAMPLES];
    for (int64_t i = 0; i < SAMPLES; i++) indices[i] = i % bx_dataset_count(files);
    bx_dataset *repeated = bx_dataset_subset(files, indices, SAMPLES);
    bx_dataset_free(files);
    return repeated;
}

static void put_fixture(const char *name, const char *path) {
    size_t size = 0;
    const char *data = file_contents(path, &size);
    put_file(name, data, size);
}

/* In levels of 255, since the deviation is 1. */
static bx_tensor *take_images(bx_dataset *set, bx_loader_opts opts, int64_t position, bx_tensor **targets) {
    bx_loader *loader = bx_loader_new(set, &opts);
    bx_tensor *fields[3];
    assert_ok(bx_loader_seek(loader, position));
    assert_ok(bx_loader_next(loader, fields));
    bx_loader_free(loader);
    *targets = fields[1];
    return bx_round(bx_mul_scalar(bx_to_device(fields[0], BX_CPU), UINT8_MAX));
}

GPU_TEST(a_loader_resamples_to_the_cpus_bytes) {
    put_image("set/a/wide.png", 30, 70, 100, 1), put_image("set/a/tall.png", 90, 25, 150, 2);
    put_image("set/a/tiny.png", 1, 2, 150, 3), put_image("set/b/large.png", 200, 260, 80, 4);
    put_image("set/b/same.png", 24, 40, 80, 5), put_fixture("set/b/deep.png", FIXTURE("images/grey16.png"));
    bx_dataset *set = open_repeated("set", NULL);
    const bx_augment_opts *augments[] = {
        NULL, BX_OPTS(augment, .shrink = 0.4, .flip = 0.5),
        BX_OPTS(augment, .crop_area = 0.1, .flip_vertical = 0.5, .shrink = 0.1)};
    for (int i = 0; i < 12; i++) {
        const bx_preprocess_opts *input =
            BX_OPTS(preprocess, .height = 24, .width = 40, .interpolation = (bx_image_filter)(i / 3),
                    .crop_mode = (bx_crop_mode)(i % 4), .crop_pct = i % 5 ? 0.9 : 1, .mean = {0.2, 0.4, 0.6},
                    .std = {1, 1, 1});
        bx_loader_opts opts =
            *BX_OPTS(loader, .batch = BATCH, .shuffle = true, .workers = i % 2 ? 2 : BX_NO_WORKERS,
                     .preprocess = input, .augment = augments[i % 3]);
        bx_tensor *labels, *expected_labels, *expected = take_images(set, opts, i, &expected_labels);
        opts.device = device;
        assert_identical(take_images(set, opts, i, &labels), expected);
        assert_identical(labels, expected_labels);
    }
    bx_dataset_free(set);
}

/* Smooth, as a photo is, and different in each direction. */
static bx_tensor *landscape(int64_t height, int64_t width, int64_t channels) {
    host_array values = host_zeros(BX_SHAPE(height, width, channels));
    for (int64_t i = 0; i < values.count; i++) {
        int64_t c = i % channels, x = i / channels % width, y = i / channels / width;
        values.at[i] = 128 + 60 * sin((double)x / (9 + (double)c)) + 60 * cos((double)(y + 9 * c) / 14);
    }
    return host_upload(values, BX_U8, BX_CPU);
}

GPU_TEST(a_loader_decodes_jpegs_nearly_as_the_cpu_does_and_always_alike) {
    if (!bxi_backend_of(device)->images->decodes_jpeg(device.index)) test_skip("no nvJPEG");
    for (int orientation = 1; orientation <= 8; orientation++) {
        char name[32];
        (void)snprintf(name, sizeof name, "set/a/%d.jpg", orientation);
        put_turned(name, landscape(70 + orientation, 101, orientation == 1 ? 1 : 3), orientation);
    }
    put_fixture("set/b/cmyk.jpg", FIXTURE("images/cmyk.jpg")),
        put_fixture("set/b/scans.jpg", FIXTURE("images/progressive.jpg"));
    put_turned("set/b/tiny.jpg", landscape(3, 2, 3), 1), put_image("set/b/other.png", 30, 70, 100, 1);
    bx_dataset *set = open_repeated("set", BX_OPTS(dataset_images, .cache_bytes = BX_SOME(30000)));
    bx_loader_opts opts =
        *BX_OPTS(loader, .batch = BATCH, .shuffle = true, .workers = 3, .decoding = BX_DECODING_FASTEST,
                 .preprocess = BX_OPTS(preprocess, .height = 40, .width = 56, .std = {1, 1, 1}),
                 .augment = BX_OPTS(augment, .crop_area = 0.5, .flip = 0.5));
    bx_tensor *labels, *expected_labels, *expected = take_images(set, opts, 1, &expected_labels);
    opts.device = device;
    bx_tensor *images = take_images(set, opts, 1, &labels), *error = bx_abs(bx_sub(images, expected));
    assert_identical(labels, expected_labels);
    /* Chroma that is repeated lies half a pixel from where it would be interpolated, and these colours change
     * by up to 11 levels a pixel. */
    assert_in_range(bx_item(bx_max(error, NULL)), 1, 11);
    assert_true(bx_item(bx_mean(error, NULL)) < 2);
    opts.workers = BX_NO_WORKERS;
    assert_identical(take_images(set, opts, 1, &labels), images);

    /* A file that is damaged once it has been checked gets the CPU's error. */
    bx_dataset *uncached = open_repeated("set", BX_OPTS(dataset_images, .cache_bytes = BX_SOME(0)));
    size_t size = 0;
    const char *whole = file_contents(test_temporary_path("set/a/3.jpg"), &size);
    put_file("set/a/3.jpg", whole, size - 200);
    opts.shuffle = false;
    bx_loader *loader = bx_loader_new(uncached, &opts);
    bx_tensor *fields[2];
    assert_error(bx_loader_next(loader, fields), BX_ERROR_FORMAT, "3.jpg", "cut short");
    bx_loader_free(loader);
    bx_dataset_free(set), bx_dataset_free(uncached);
}

GPU_TEST(a_loaders_masks_follow_jpegs_that_the_gpu_decodes) {
    bx_tensor *mask = bx_cast(bx_greater(landscape(90, 120, 1), bx_scalar(128)), BX_U8);
    assert_ok(bx_write_image(put_text("set/masks/a.png", ""), mask, NULL));
    put_turned("set/images/a.jpg", bx_cast(bx_mul_scalar(mask, UINT8_MAX), BX_U8), 7);
    bx_dataset *set =
        open_repeated("set", BX_OPTS(dataset_images, .min_side = 40, .cache_bytes = BX_SOME(0)));
    bx_tensor *masks,
        *images = take_images(
            set,
            *BX_OPTS(loader, .batch = BATCH, .device = device, .decoding = BX_DECODING_FASTEST,
                     .preprocess = BX_OPTS(preprocess, .height = 40, .width = 32, .std = {1, 1, 1}),
                     .augment = BX_OPTS(augment, .crop_area = 0.5, .flip = 0.5)),
            0, &masks);
    bx_tensor *white = bx_mul_scalar(bx_cast(bx_to_device(masks, BX_CPU), BX_F32), UINT8_MAX);
    assert_true(bx_item(bx_mean(bx_abs(bx_sub(bx_select(images, 1, 0), white)), NULL)) < 12);
    bx_dataset_free(set);
}
