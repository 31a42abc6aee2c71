#include "data/draws.h"
#include "data_loading/images.h"

#include <math.h>
#include <stdatomic.h>

static bx_tensor *next_field(bx_loader *loader, int field) {
    bx_tensor *fields[BX_MAX_FIELDS];
    bx_loader_next(loader, fields);
    return fields[field];
}

/* Takes over the set. */
static bx_loader *load(bx_dataset *dataset, const bx_loader_opts *opts) {
    bx_loader *loader = bx_loader_new(dataset, opts);
    bx_dataset_free(dataset);
    return loader;
}

static bx_dataset *counting(int count) {
    return bx_dataset_from_tensors(BX_LIST(bx_arange(0, count, 1, NULL)), NULL);
}

DEVICE_TEST(batches_run_on_from_epoch_to_epoch) {
    for (int workers = BX_NO_WORKERS; workers < 4; workers += 2) {
        bx_loader *loader =
            load(counting(5), BX_OPTS(loader, .batch = 3, .device = device, .workers = workers));
        assert_int_equal(bx_loader_batch_count(loader), 2);
        bx_tensor *first = next_field(loader, 0);
        assert_elements(next_field(loader, 0), 3, 4);
        assert_elements(next_field(loader, 0), 0, 1, 2);
        bx_loader_free(loader);
        assert_kind(first, BX_F32, device, BX_SHAPE(3));
        assert_elements(first, 0, 1, 2);
    }
    bx_loader *loader = load(counting(5), BX_OPTS(loader, .batch = 3, .drop_last = true));
    assert_int_equal(bx_loader_batch_count(loader), 1);
    bx_loader_free(loader);
}

DEVICE_TEST(each_epoch_is_a_new_order_that_seeking_finds_again) {
    bx_loader *loader =
        load(counting(100), BX_OPTS(loader, 100, .shuffle = true, .device = device, .workers = 2));
    bx_tensor *first = next_field(loader, 0), *second = next_field(loader, 0);
    assert_identical(bx_sort(second, 0, NULL), bx_arange(0, 100, 1, NULL));
    assert_in_range(bx_item(bx_sum(bx_equal(first, second), NULL)), 0, 8);
    assert_int_equal(bx_loader_position(loader), 2);
    assert_ok(bx_loader_seek(loader, 1));
    assert_identical(next_field(loader, 0), second);
    bx_loader_free(loader);
}

TEST(shuffles_favour_no_order) {
    enum {
        TRIALS = 24000
    };
    int orders[4][4][4] = {0};
    for (uint64_t trial = 0; trial < TRIALS; trial++) {
        uint64_t seed = bxi_derive_seed(0, trial);
        orders[bxi_shuffled(seed, 4, 0)][bxi_shuffled(seed, 4, 1)][bxi_shuffled(seed, 4, 2)]++;
    }
    for (int i = 0; i < 64; i++) {
        int a = i / 16, b = i / 4 % 4, c = i % 4;
        if (a != b && b != c && a != c) assert_in_range(orders[a][b][c], 860, 1140);
    }
}

TEST(beta_draws_have_the_right_variance) {
    uint64_t state = 1;
    for (int i = 0; i < 3; i++) {
        double alpha = 0.2 * pow(5, i), variance = 0;
        for (int draw = 0; draw < 20000; draw++)
            variance += pow(bxi_draw_beta(&state, alpha) - 0.5, 2) / 20000;
        assert_true(fabs(variance * (8 * alpha + 4) - 1) < 0.03);
    }
}

DEVICE_TEST(shards_share_each_batch_and_may_be_empty) {
    bx_loader *loaders[2];
    for (int i = 0; i < 2; i++)
        loaders[i] =
            load(counting(6), BX_OPTS(loader, 5, .device = device, .workers = 2, .shard = i, .shards = 2));
    assert_elements(next_field(loaders[0], 0), 0, 1, 2);
    assert_elements(next_field(loaders[1], 0), 3, 4);
    assert_elements(next_field(loaders[0], 0), 5);
    assert_kind(next_field(loaders[1], 0), BX_F32, device, BX_SHAPE(0));
    assert_elements(next_field(loaders[1], 0), 3, 4);
    bx_loader_free(loaders[0]);
    bx_loader_free(loaders[1]);
}

static void make_sample(const bx_sample *sample, bx_tensor **fields) {
    ++*(atomic_int *)sample->context;
    if (sample->index == 2) bx_raise(BX_ERROR_FILE, "the third sample is lost");
    fields[0] = bx_full(BX_SHAPE(sample->index == 5 ? 2 : 1), (double)sample->index, NULL);
}

static void negate_calls(void *calls) {
    *(atomic_int *)calls = -*(atomic_int *)calls;
}

DEVICE_TEST(a_huge_set_streams_and_survives_bad_samples) {
    for (int workers = BX_NO_WORKERS; workers < 4; workers += 4) {
        atomic_int calls = 0;
        bx_dataset *huge =
            bx_dataset_from_callback(INT64_MAX / 4, 1, make_sample,
                                     BX_OPTS(dataset_callback, .context = &calls, .release = negate_calls));
        bx_loader *loader =
            load(huge, BX_OPTS(loader, 2, .device = device, .workers = workers, .prefetch = 2));
        assert_elements(next_field(loader, 0), 0, 1);
        assert_refused(next_field(loader, 0), BX_ERROR_FILE, "the third sample is lost");
        assert_refused(next_field(loader, 0), BX_ERROR_SHAPE, "[1] in sample 0", "[2] in sample 5");
        assert_elements(next_field(loader, 0), 6, 7);
        bx_loader_free(loader);
        assert_in_range(-calls, 8, 13);
    }
}

TEST(loaders_refuse_bad_options) {
    const bx_preprocess_opts *tiny = BX_OPTS(preprocess, 4);
    assert_none(load(NULL, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_none(load(counting(0), NULL), BX_ERROR_ARGUMENT, "empty");
    assert_none(load(counting(3), BX_OPTS(loader, .drop_last = true)), BX_ERROR_ARGUMENT, "3 samples", "32");
    assert_none(load(counting(3), BX_OPTS(loader, .shard = 2, .shards = 2)), BX_ERROR_ARGUMENT, "shard 2");
    assert_none(load(counting(3), BX_OPTS(loader, .augment = BX_OPTS(augment, .flip = 1))), BX_ERROR_ARGUMENT,
                "`preprocess`");
    assert_none(load(counting(3), BX_OPTS(loader, .preprocess = tiny, .augment = BX_OPTS(augment, .hue = 1))),
                BX_ERROR_ARGUMENT, "hue");
    assert_none(
        load(counting(3), BX_OPTS(loader, .preprocess = tiny, .augment = BX_OPTS(augment, .mixup = 1))),
        BX_ERROR_ARGUMENT, "labelled");
    bx_loader *loader = load(counting(3), BX_OPTS(loader, .preprocess = tiny));
    assert_refused(next_field(loader, 0), BX_ERROR_SHAPE, "f32 []", "u8");
    bx_loader_free(loader);
}

/* ---- Images ---- */

static bx_tensor *noise(int64_t height, int64_t width, int64_t channels) {
    return host_upload(host_random(BX_SHAPE(height, width, channels), 0, 256, 1), BX_U8, BX_CPU);
}

static bx_dataset *copies(bx_tensor *image, int64_t count) {
    return bx_dataset_from_tensors(BX_LIST(bx_tile(image, BX_SHAPE(count, 1, 1, 1))), NULL);
}

/* Unscaled, so that values are bytes over 255. */
#define AS_IT_IS(height, width) BX_OPTS(preprocess, height, width, .crop_pct = 1, .std = {1, 1, 1})

static bx_tensor *augmented(bx_tensor *image, int64_t count, const bx_augment_opts *augment) {
    bx_loader *loader =
        load(copies(image, count), BX_OPTS(loader, count, .augment = augment,
                                           .preprocess = AS_IT_IS(bx_dim(image, 0), bx_dim(image, 1))));
    bx_tensor *batch = next_field(loader, 0);
    bx_loader_free(loader);
    return bx_round(bx_mul_scalar(bx_permute(batch, BX_AXES(0, 2, 3, 1)), 255));
}

DEVICE_TEST(batches_are_what_preprocessing_gives) {
    for (int i = 0; i < 4; i++) {
        bx_tensor *image = noise(20, 30, i % 2 ? 3 : 1);
        const bx_preprocess_opts *preprocess = BX_OPTS(preprocess, 8, 12, .channels = i / 2 ? 3 : 1);
        bx_loader *loader =
            load(copies(image, 2), BX_OPTS(loader, .device = device, .preprocess = preprocess));
        assert_matches(bx_select(next_field(loader, 0), 0, 1), bx_preprocess(image, preprocess));
        bx_loader_free(loader);
    }
}

DEVICE_TEST(crops_differ_by_sample_and_epoch_but_not_by_worker) {
    const bx_augment_opts *augment =
        BX_OPTS(augment, .crop_area = 0.08, .flip = 0.5, .brightness = 0.2, .hue = 0.1);
    bx_tensor *runs[2];
    for (int i = 0; i < 2; i++) {
        bx_loader *loader =
            load(copies(noise(40, 60, 3), 8), BX_OPTS(loader, .device = device, .workers = i ? 4 : 1,
                                                      .preprocess = AS_IT_IS(8, 8), .augment = augment));
        bx_tensor *first = next_field(loader, 0);
        runs[i] = bx_flatten(bx_concat(BX_LIST(first, next_field(loader, 0)), 0), 1, -1);
        bx_loader_free(loader);
    }
    assert_identical(runs[0], runs[1]);
    bx_tensor *same = bx_all(bx_equal(bx_unsqueeze(runs[0], 1), runs[0]), BX_OVER(2));
    assert_elements(bx_sum(same, NULL), 16);
}

TEST(thin_and_grey_images_can_be_cropped) {
    bx_tensor *line = bx_full(BX_SHAPE(1, 300, 1), 51, BX_OPTS(tensor, BX_U8));
    bx_loader *loader = load(copies(line, 4),
                             BX_OPTS(loader, .preprocess = AS_IT_IS(4, 6), .augment = BX_OPTS(augment, 0.9)));
    assert_matches(next_field(loader, 0), bx_full(BX_SHAPE(4, 3, 4, 6), 0.2, NULL));
    bx_loader_free(loader);
}

TEST(flips_mirror_whole_pixels) {
    bx_tensor *image = noise(3, 5, 3);
    assert_identical(bx_squeeze(augmented(image, 1, BX_OPTS(augment, .flip = 1)), 0),
                     bx_flip(image, BX_AXES(1)));
    assert_identical(bx_squeeze(augmented(image, 1, BX_OPTS(augment, .flip_vertical = 1)), 0),
                     bx_flip(image, BX_AXES(0)));
}

static double spread_of(bx_tensor *x) {
    return bx_item(bx_max(x, NULL)) - bx_item(bx_min(x, NULL));
}

TEST(each_colour_change_keeps_what_it_should) {
    bx_tensor *image = TYPED_TENSOR(BX_U8, device, BX_SHAPE(1, 2, 3), 100, 100, 100, 140, 100, 80);
    bx_tensor *luma = VECTOR(device, 0.299, 0.587, 0.114);
    bx_tensor *greys =
        bx_select(bx_select(augmented(image, 200, BX_OPTS(augment, .brightness = 0.5)), 2, 0), 2, 0);
    assert_in_range(spread_of(greys), 95, 100);

    bx_tensor *lights = bx_matmul(augmented(image, 200, BX_OPTS(augment, .contrast = 1)), luma);
    assert_true(spread_of(bx_mean(lights, BX_OVER(2))) <= 1 && spread_of(lights) > 15);

    bx_tensor *turned = augmented(image, 200, BX_OPTS(augment, .saturation = 0.2, .hue = 0.5));
    assert_true(spread_of(bx_select(turned, 2, 0)) == 0 &&
                spread_of(bx_select(bx_matmul(turned, luma), 2, 1)) <= 1.2);
    assert_true(spread_of(bx_select(turned, 3, 2)) > 60);
}

DEVICE_TEST(mixed_labels_match_the_mixed_pixels) {
    /* A black image of class 0 and a white one of class 1, so that a mixture's mean is its share of class 1.
     */
    bx_tensor *images =
        bx_broadcast(TYPED_TENSOR(BX_U8, BX_CPU, BX_SHAPE(2, 1, 1, 1), 0, 255), BX_SHAPE(2, 12, 16, 3));
    bx_loader *loader =
        load(bx_dataset_from_tensors(BX_LIST(images, host_upload(HOST_VALUES(0, 1), BX_I64, BX_CPU)), NULL),
             BX_OPTS(loader, .device = device, .preprocess = AS_IT_IS(12, 16),
                     .augment = BX_OPTS(augment, .mixup = 1, .cutmix = 1)));
    int cut = 0;
    for (int i = 0; i < 20; i++) {
        bx_tensor *batch[2];
        assert_ok(bx_loader_next(loader, batch));
        assert_matches(bx_mean(batch[0], BX_OVER(1, 2, 3)), bx_select(batch[1], 1, 1));
        assert_elements(bx_sum(batch[1], BX_OVER(1)), 1, 1);
        cut += spread_of(bx_select(batch[0], 0, 0)) == 1;
    }
    assert_in_range(cut, 4, 16);
    bx_loader_free(loader);
}
