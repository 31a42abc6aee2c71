/* Segmentation: training, scoring, and the files that `borax segment` writes. */
#include "tasks/scenes.h"

#include <math.h>
#include <unistd.h>

static bx_config *config_of_size(int64_t height, int64_t width) {
    bx_config *config = bx_config_new("mine", 3);
    assert_ok(bx_config_set_preprocess(config, BX_OPTS(preprocess, .height = height, .width = width,
                                                       .crop_pct = 1, .crop_mode = BX_CROP_SQUASH,
                                                       .interpolation = BX_FILTER_BILINEAR)));
    assert_ok(bx_config_set_task(config, BX_TASK_SEGMENT));
    return config;
}

static bool stop_in_second_epoch(const bx_progress *progress, void *context) {
    (void)context;
    return progress->epoch < 2;
}

static bx_status train_squares(bx_module *model, bx_config *config, const char *folder, bx_train_opts opts) {
    bx_dataset *training, *validation;
    assert_ok(bx_dataset_open(test_temporary_path("squares"), &training, &validation, NULL));
    opts.size = sizeof opts;
    opts.config = config;
    opts.epochs = 8;
    opts.batch = 4;
    opts.lr = 0.1;
    opts.precision = BX_SOME(BX_PRECISION_FULL);
    bx_status status = bx_train(model, training, validation, test_temporary_path(folder), &opts);
    bx_dataset_free(training);
    bx_dataset_free(validation);
    return status;
}

DEVICE_TEST(a_segmenter_learns_and_resumes_to_the_same_weights) {
    put_squares("squares", 16, 255);
    bx_set_deterministic(true);
    bx_config *config = config_of_size(20, 28);
    bx_module *model = small_segmenter(device, 3), *resumed = small_segmenter(device, 3);
    bx_train_result result = {sizeof result};
    assert_ok(train_squares(model, config, "run", (bx_train_opts){.result = &result}));
    assert_true(bx_metrics_value(&result.metrics, "miou") > 0.99);
    assert_non_null(strstr(file_contents(test_temporary_path("run/metrics.jsonl"), NULL), "\"val_miou\""));
    assert_non_null(strstr(file_contents(test_temporary_path("run/report.html"), NULL), "mean IoU"));

    assert_error(train_squares(resumed, config, "broken", (bx_train_opts){.progress = stop_in_second_epoch}),
                 BX_ERROR_CANCELED, "checkpoint");
    resumed = small_segmenter(device, 3);
    assert_ok(train_squares(resumed, config, "broken", (bx_train_opts){.resume = true}));
    assert_identical(bx_module_variable(resumed, "2.weight"), bx_module_variable(model, "2.weight"));

    bx_predictor *predictor = bx_predictor_new(model, config, BX_OPTS(predictor, .compile = true));
    bx_tensor *image = bx_read_image(test_temporary_path("squares/images/3.png"), NULL);
    bx_tensor *mask =
        bx_predict(predictor, bx_resize_image(image, 40, 84, BX_OPTS(resize_image, BX_FILTER_NEAREST)), NULL);
    assert_kind(mask, BX_U8, BX_CPU, BX_SHAPE(40, 84));
    /* The middles of the two squares, and a corner. */
    assert_true(nth_value(mask, 26 * 84 + 21) == 1 && nth_value(mask, 14 * 84 + 63) == 2 &&
                nth_value(mask, 0) == 0);
    bx_predictor_free(predictor);
    bx_config_free(config);
}

/* The model is untrained, so that its answers are neither right nor even. */
static void check_mean_iou(bx_dataset *set, bx_device device, int64_t height, int64_t width) {
    bx_config *config = config_of_size(height, width);
    bx_module *model = small_segmenter(device, 3);
    bx_predictor *predictor = bx_predictor_new(model, config, NULL);
    double both[3] = {0}, either[3] = {0}, expected = 0;
    for (int64_t i = 0; i < bx_dataset_count(set); i++) {
        bx_tensor *fields[2];
        assert_ok(bx_dataset_get(set, i, fields));
        host_array truth = host_read(fields[1]), found = host_read(bx_predict(predictor, fields[0], NULL));
        for (int64_t at = 0; at < truth.count; at++)
            for (int c = 0; c < 3 && truth.at[at] != BX_UNLABELED; c++) {
                both[c] += truth.at[at] == c && found.at[at] == c;
                either[c] += truth.at[at] == c || found.at[at] == c;
            }
    }
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(config, &preprocess);
    bx_score score = {sizeof score};
    bx_metrics classes[3];
    assert_ok(
        bx_evaluate(model, set, &score,
                    BX_OPTS(evaluate, .preprocess = &preprocess, .batch = 2, .class_metrics = classes)));
    for (int c = 0; c < 3; c++) {
        assert_float_equal(bx_metrics_value(&classes[c], "iou"), both[c] / either[c], 1e-6);
        expected += both[c] / either[c] / 3;
    }
    assert_true(expected > 0 && expected < 0.9);
    assert_float_equal(bx_metrics_value(&score.metrics, "miou"), expected, 1e-6);
    assert_true(bx_metrics_value(&classes[1], "pixels") == 15 * 64);
    bx_predictor_free(predictor);
    bx_config_free(config);
}

/* There are enough batches to compile, and the last is short. */
DEVICE_TEST(the_mean_iou_is_that_of_the_predicted_masks_at_full_size) {
    bx_dataset *set = NULL;
    assert_ok(bx_dataset_open(put_squares("squares", 15, 255), NULL, &set, NULL));
    check_mean_iou(set, device, 12, 16);
    check_mean_iou(set, device, 20, 28);
    bx_dataset_free(set);
}

TEST(any_backbone_gets_a_unet_that_saves_and_loads) {
    bx_dataset *set = NULL;
    assert_ok(bx_dataset_open(put_squares("squares", 3, 255), NULL, &set, NULL));
    const char *folder = test_temporary_path("backbone");
    bx_module *classifier = scoped(bx_model_new("mobilenetv3_small_075", BX_OPTS(model, .seed = 5)));
    assert_ok(bx_model_save(classifier, folder, NULL));
    bx_module *unet = scoped(bx_model_for_data(folder, set, NULL));
    assert_string_equal(bx_module_kind(unet), "unet_mobilenetv3_small_075");
    assert_identical(bx_module_variable(unet, "encoder.conv_stem.weight"),
                     bx_module_variable(classifier, "conv_stem.weight"));
    assert_int_equal(bx_module_parameter_count(scoped(bx_model_head(unet))),
                     bx_module_parameter_count(unet) -
                         bx_module_parameter_count(bx_module_child(unet, "encoder")));

    assert_ok(bx_model_save(unet, test_temporary_path("unet"), NULL));
    bx_module *loaded = scoped(bx_model_load(test_temporary_path("unet"), NULL));
    assert_int_equal(bx_config_task(bx_model_config(loaded)), BX_TASK_SEGMENT);
    bx_tensor *images = sample_tensor(BX_CPU, BX_SHAPE(1, 3, 32, 40), 1);
    assert_identical(bx_forward(loaded, images), bx_forward(unet, images));
    assert_unbuilt(
        bx_model_for_data("vit_tiny_patch16_224", set, BX_OPTS(model_for_data, .from_scratch = true)),
        BX_ERROR_UNSUPPORTED, "stages");
    bx_dataset_free(set);
}

/* ---- The commands ---- */

#define TRAIN_UNET "train", "--model", "lenet", "--data", "squares", "--out", "run", "--eager"

static bx_tensor *read_mask(const char *name) {
    return bx_read_image(test_temporary_path(name), BX_OPTS(decode_image, .pixels = BX_PIXELS_INDICES));
}

DEVICE_TEST(the_commands_train_score_and_write_masks) {
    test_needs("JPEG");
    put_squares("squares", 6, 9);
    outcome trained = BORAX(TRAIN_UNET, "--from-scratch", "--ignore", "9", "--epochs", "1", ON(device));
    assert_prints(trained, "mean IoU");
    assert_non_null(strstr(trained.err, "training unet_lenet to segment"));
    assert_non_null(strstr(trained.err, "3 classes (0, 1, 2)"));
    assert_non_null(
        strstr(file_contents(test_temporary_path("run/private/mistakes.html"), NULL), "alt=\"the answer\""));
    assert_prints(BORAX("eval", "--model", "run", "--data", "squares", "--json", ON(device)),
                  "\"miou\": ", "\"iou\": ");

    /* Boxes beside the masks must not make the model forget its --ignore. */
    put_text("squares/data.yaml", "train: images\nnames: [square]\n");
    put_text("squares/labels/2.txt", "0 0.5 0.5 0.5 0.5\n");
    assert_prints(BORAX("eval", "--model", "run", "--data", "squares", ON(device)), "mean IoU");
    assert_fails(BORAX(TRAIN_UNET, "--overwrite", "--from-scratch", ON(device)), 1, "choose with --task");
    assert_prints(BORAX(TRAIN_UNET, "--overwrite", "--from-scratch", "--task", "segment", "--ignore", "9",
                        "--epochs", "1", ON(device)),
                  "mean IoU");
    assert_fails(
        BORAX(TRAIN_UNET, "--overwrite", "--from-scratch", "--task", "detect", "--ignore", "9", ON(device)),
        1, "--ignore is for masks");

    put_image("wide.png", 33, 70, 100, 1);
    assert_prints(BORAX("segment", "--model", "run", "--out", "masks", "--draw", "drawn", "--json",
                        "wide.png", ON(device)),
                  "\"mask\": \"masks/wide.png\"", "\"picture\": \"drawn/wide.png\"");
    assert_kind(read_mask("masks/wide.png"), BX_U8, BX_CPU, BX_SHAPE(33, 70));
    assert_true(bx_item(bx_max(read_mask("masks/wide.png"), NULL)) < 3);
    assert_kind(bx_read_image(test_temporary_path("drawn/wide.png"), NULL), BX_U8, BX_CPU,
                BX_SHAPE(33, 70, 3));
    assert_fails(BORAX("embed", "--model", "run", "--out", "e.npy", "wide.png", ON(device)), 1,
                 "`borax segment`");
}

TEST(no_mask_replaces_another_or_an_image) {
    test_needs("JPEG");
    bx_module *unet = scoped(bx_model_new("unet_lenet", BX_OPTS(model, .height = 32, .width = 32)));
    assert_ok(bx_model_save(unet, test_temporary_path("unet"), NULL));
    put_image("in/a/x.png", 9, 10, 100, 1);
    put_image("in/b/x.png", 9, 11, 100, 2);
    put_image("in/b/x.jpg", 9, 12, 100, 3);
    put_image("in/b/alone.png", 9, 13, 100, 4);
    outcome result =
        BORAX("segment", "--model", "unet", "--out", "out", "in", "in/b/../b/alone.png", ON(device));
    assert_prints(result, "in/a/x.png -> out/a/x.png");
    assert_non_null(strstr(result.err, "3 images share their stems"));
    assert_int_equal(bx_dim(read_mask("out/a/x.png"), 1), 10);
    assert_int_equal(bx_dim(read_mask("out/b/x.png.png"), 1), 11);
    assert_int_equal(bx_dim(read_mask("out/b/x.jpg.png"), 1), 12);
    assert_int_equal(bx_dim(read_mask("out/alone.png"), 1), 13);

    assert_fails(BORAX("segment", "--model", "unet", "--out", "in/a", "in/a/x.png", ON(device)), 1,
                 "would replace the input");
    assert_fails(BORAX("segment", "--model", "unet", "--out", "o", "--draw", "./o", "in/a/x.png", ON(device)),
                 1, "same folder");
    assert_int_equal(bx_rank(bx_read_image(test_temporary_path("in/a/x.png"), NULL)), 3);

    assert_prints(BORAX("segment", "--model", "unet", "--out", "out", "in/b/alone.png", ON(device)), "alone");
    put_image("drawn/alone.png", 5, 6, 100, 5);
    assert_fails(BORAX("segment", "--model", "unet", "--out", "drawn", "in/b/alone.png", ON(device)), 1,
                 "drawn/alone.png", "is kept");
    assert_int_equal(bx_dim(bx_read_image(test_temporary_path("drawn/alone.png"), NULL), 1), 6);
}

TEST(bad_masks_are_named_before_training_starts) {
    put_squares("squares", 4, 255);
    assert_ok(bx_write_image(test_temporary_path("squares/masks/2.png"),
                             bx_zeros(BX_SHAPE(5, 5), BX_OPTS(tensor, BX_U8)), NULL));
    assert_fails(BORAX(TRAIN_UNET, "--from-scratch", ON(device)), 1, "masks/2.png", "5");
    put_text("squares/masks/2.png", "damaged");
    assert_fails(BORAX(TRAIN_UNET, "--from-scratch", ON(device)), 1, "masks/2.png");
    assert_int_not_equal(access(test_temporary_path("run"), F_OK), 0);
    assert_fails(BORAX(TRAIN_UNET, "--ignore", "void"), 2, "--ignore");
    assert_fails(BORAX(TRAIN_UNET, "--from-scratch", "--task", "regress", ON(device)), 1, "masks",
                 "not values");
}
