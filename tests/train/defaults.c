/* The trainer's defaults, on the tasks that careless ones get wrong. */
#include "cli/program.h"
#include "data_loading/images.h"
#include "nn/modules.h"

#include <math.h>
#include <unistd.h>

#define RUN test_temporary_path("run")
#define ON(device) "--device", bx_device_name(device), "--threads", "1"

/* Dim noise, with a bright mark in the columns from `left` on. */
static void put_marked(const char *folder, int count, int64_t height, int64_t width, int64_t left) {
    for (int i = 0; i < count; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s/%d.png", folder, i);
        const char *path = put_image(name, height, width, 60, (uint64_t)(1000 * left + i + 1000));
        bx_tensor *columns = bx_reshape(bx_arange(0, (double)width, 1, NULL), BX_SHAPE(width, 1));
        bx_tensor *mark = bx_logical_and(bx_greater_equal(columns, bx_integer(left)),
                                         bx_less(columns, bx_integer(left + 4)));
        if (left >= 0)
            assert_ok(bx_write_image(path, bx_where(mark, bx_integer(255), bx_read_image(path, NULL)), NULL));
    }
}

/* A linear model of colour images of 12 x 12, which starts with the usual crop. */
static bx_train_result train_linear(bx_device device, const char *data, bx_train_opts opts,
                                    bx_preprocess_opts *kept) {
    bx_module *model =
        ready(bx_nn_chain(BX_MODULES(bx_nn_flatten(), bx_nn_dense(3 * 12 * 12, 2, NULL))), device);
    bx_dataset *training, *validation;
    bx_train_result result = {sizeof result};
    opts.config = bx_config_new("linear", 2);
    opts.result = &result, opts.overwrite = !opts.resume;
    assert_ok(bx_config_set_preprocess(opts.config, BX_OPTS(preprocess, .height = 12)));
    assert_ok(bx_dataset_open(test_temporary_path(data), &training, &validation, NULL));
    assert_ok(bx_train(model, training, validation, RUN, &opts));
    bx_dataset_free(training), bx_dataset_free(validation), bx_config_free(opts.config);
    bx_config *written = bx_read_config(test_temporary_path("run/config.json"), NULL);
    kept->size = sizeof *kept;
    assert_ok(bx_config_preprocess(written, kept));
    bx_config_free(written);
    return result;
}

DEVICE_TEST(left_is_told_from_right_unless_photos_are_asked_for) {
    put_marked("set/left", 40, 16, 16, 3), put_marked("set/right", 40, 16, 16, 9);
    bx_preprocess_opts kept;
    assert_true(train_linear(device, "set", *BX_OPTS(train, .epochs = 3), &kept).loss < 0.05);
    bx_train_opts photos = *BX_OPTS(train, .epochs = 3, .augmentation = BX_AUGMENTATION_PHOTOS);
    assert_true(train_linear(device, "set", photos, &kept).loss > 0.3);
    /* A resumed run keeps its own recipe. */
    assert_true(train_linear(device, "set", *BX_OPTS(train, .epochs = 5, .resume = true), &kept).loss > 0.3);
    assert_true(kept.crop_mode == BX_CROP_CENTER && kept.crop_pct == 0.875);
}

DEVICE_TEST(a_mark_at_the_end_of_a_long_part_is_seen) {
    put_marked("set/faulty", 30, 16, 48, 43), put_marked("set/good", 30, 16, 48, -1);
    bx_preprocess_opts kept;
    assert_true(train_linear(device, "set", *BX_OPTS(train, .epochs = 4), &kept).top1 == 1);
    assert_true(kept.crop_mode == BX_CROP_SQUASH && kept.crop_pct == 1);
    train_linear(device, "set", *BX_OPTS(train, .epochs = 1, .keep_preprocessing = true), &kept);
    assert_int_equal(kept.crop_mode, BX_CROP_CENTER);
}

DEVICE_TEST(twelve_bits_reach_the_model) {
    /* In 8 bits all of these are the same grey. */
    for (int i = 0; i < 40; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "set/%s/%d.png", i % 2 ? "high" : "low", i);
        double least = 2048 + 120 * (i % 2);
        host_array values = host_random(BX_SHAPE(16, 16), least, least + 100, (uint64_t)i);
        assert_ok(bx_write_image(put_text(name, ""), host_upload(values, BX_I32, BX_CPU),
                                 BX_OPTS(encode_image, .depth = 16)));
    }
    assert_prints(
        BORAX("train", "--model", "lenet", "--size", "12", "--data", "set", "--out", "cli", ON(device)),
        "epoch");
    assert_prints(BORAX("eval", "--model", "cli", "--data", "set", ON(device)), "100.00% right");
    assert_prints(BORAX("classify", "--model", "cli", "--top", "1", "set/low/0.png", ON(device)), "%  low");
    assert_prints(BORAX("classify", "--model", "cli", "--top", "1", "set/high/1.png", ON(device)), "%  high");

    bx_preprocess_opts kept;
    const bx_augment_opts *all =
        BX_OPTS(augment, .crop_area = 0.5, .flip = 0.5, .shrink = 0.2, .contrast = 0.1);
    assert_true(train_linear(device, "set", *BX_OPTS(train, .epochs = 3, .augment = all), &kept).top1 == 1);
    assert_true(kept.depth == 16 && fabs(65535 * kept.mean[0] - 2158) < 20);
}

/* ---- Rare classes ---- */

/* One sample in 21 is of class 1. It lies in the top third of the others' range, where they outnumber it. */
static void make_part(const bx_sample *sample, bx_tensor **fields) {
    bool is_rare = sample->index % 21 == 0;
    double place = fmod((double)sample->index * 0.6180339887, 1);
    fields[0] = bx_full(BX_SHAPE(1), is_rare ? 1 + 2 * place : 6 * place - 3, NULL);
    fields[1] = bx_full(BX_RANK0, is_rare, BX_OPTS(tensor, BX_I64));
}

DEVICE_TEST(a_rare_class_is_found_and_has_figures_of_its_own) {
    bx_dataset *parts = bx_dataset_from_callback(630, 2, make_part, BX_OPTS(dataset_callback, .classes = 2));
    for (int is_equal = 0; is_equal < 2; is_equal++) {
        bx_module *model = ready(bx_nn_dense(1, 2, NULL), device);
        assert_ok(bx_train(model, parts, NULL, RUN,
                           BX_OPTS(train, .epochs = 6, .batch = 63, .lr = 0.3, .overwrite = true,
                                   .equal_weights = is_equal)));
        bx_score score = {sizeof score};
        bx_class_score classes[2];
        assert_ok(bx_evaluate(model, parts, &score, BX_OPTS(evaluate, .classes = classes)));
        assert_true(classes[0].samples == 600 && classes[1].samples == 30);
        assert_int_equal(classes[0].predicted + classes[1].predicted, 630);
        assert_in_range(classes[1].right, is_equal ? 0 : 26, is_equal ? 3 : 30);
        double mean_recall = ((double)classes[0].right / 600 + (double)classes[1].right / 30) / 2;
        assert_true(fabs(score.balanced_accuracy - mean_recall) < 1e-12);
    }
    bx_dataset_free(parts);
}

/* ---- The best epoch ---- */

static bx_dataset *signs(bool is_inverted) {
    bx_tensor *x = bx_add_scalar(bx_arange(-16, 16, 1, NULL), 0.5);
    bx_tensor *labels = bx_greater(is_inverted ? bx_neg(x) : x, bx_scalar(0));
    return bx_dataset_from_tensors(BX_LIST(bx_unsqueeze(x, 1), bx_cast(labels, BX_I64)), NULL);
}

static bool stop_after(const bx_progress *progress, void *calls) {
    (void)progress;
    return --*(int *)calls != 0;
}

/* Validation's labels are the opposite of training's, so every epoch is worse than the one before. */
static bx_status train_astray(bx_module *model, int stop, bx_train_opts opts) {
    bx_dataset *training = signs(false), *validation = signs(true);
    opts.epochs = 3, opts.batch = 16, opts.lr = 0.1, opts.progress = stop_after, opts.context = &stop;
    bx_status status = bx_train(model, training, validation, RUN, &opts);
    bx_dataset_free(training), bx_dataset_free(validation);
    return status;
}

DEVICE_TEST(the_best_epoch_is_kept_wherever_the_run_stops) {
    bx_set_deterministic(true);
    bx_train_result best = {sizeof best}, last = {sizeof last};
    bx_module *expected = ready(bx_nn_dense(1, 2, NULL), device),
              *saved = ready(bx_nn_dense(1, 2, NULL), device);
    assert_ok(train_astray(ready(bx_nn_dense(1, 2, NULL), device), 0,
                           *BX_OPTS(train, .result = &last, .keep_last = true)));
    assert_ok(train_astray(expected, 0, *BX_OPTS(train, .result = &best, .overwrite = true)));
    assert_true(best.is_best && best.kept_epoch == 1 && !last.is_best && last.kept_epoch == 3 &&
                best.loss < last.loss);
    assert_non_null(strstr(file_contents(test_temporary_path("run/report.html"), NULL), "which is epoch 1."));

    /* An epoch reports two steps, a scored batch and its end. The best one is then scored again. */
    const int stops[] = {3, 4, 5, 8, 11, 13};
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++) {
        assert_error(train_astray(ready(bx_nn_dense(1, 2, NULL), device), stops[i],
                                  *BX_OPTS(train, .overwrite = true)),
                     BX_ERROR_CANCELED, "checkpoint");
        bx_module *model = ready(bx_nn_dense(1, 2, NULL), device);
        assert_ok(train_astray(model, 0, *BX_OPTS(train, .resume = true)));
        assert_ok(bx_module_load(saved, test_temporary_path("run/model.safetensors"), NULL));
        assert_identical(bx_module_variable(model, "weight"), bx_module_variable(expected, "weight"));
        assert_identical(bx_module_variable(saved, "weight"), bx_module_variable(expected, "weight"));
    }
}

DEVICE_TEST(a_nan_weight_is_an_error_even_where_no_sample_reaches_it) {
    bx_module *model = ready(bx_nn_dense(1, 2, NULL), device);
    bx_module_register(model, "spare", bx_full(BX_SHAPE(1), NAN, BX_OPTS(tensor, .device = device)),
                       BX_ROLE_BUFFER);
    bx_dataset *set = signs(false);
    bx_score score = {sizeof score};
    assert_error(bx_evaluate(model, set, &score, NULL), BX_ERROR_ARGUMENT, "spare", "NaN");
    bx_dataset_free(set);

    put_class("set/0", 2, 60);
    bx_module *lenet = scoped(bx_model_new("lenet", NULL));
    assert_ok(bx_assign(bx_module_variable(lenet, "conv1.bias"), bx_scalar(NAN)));
    assert_ok(bx_model_save(lenet, test_temporary_path("broken"), NULL));
    assert_fails(BORAX("eval", "--model", "broken", "--data", "set", "--json", ON(device)), 1, "conv1.bias");
}

TEST(a_model_and_a_set_that_disagree_are_refused) {
    put_class("set/dark", 4, 60), put_class("set/light", 4, 190), put_class("some/light", 1, 191);
    bx_dataset *set = bx_dataset_from_folder(test_temporary_path("set"), NULL);
    bx_module *wide = scoped(bx_model_new("lenet", NULL)),
              *model = scoped(bx_model_new("lenet", BX_OPTS(model, .classes = 2)));
    assert_error(bx_train(wide, set, NULL, RUN, BX_OPTS(train, bx_model_config(wide))), BX_ERROR_SHAPE,
                 "10 outputs for 2 classes");
    bx_config *config = bx_model_config(model);
    assert_ok(bx_train(model, set, NULL, RUN, BX_OPTS(train, config, .epochs = 1, .eager = true)));

    bx_dataset *some = bx_dataset_from_folder(test_temporary_path("some"), NULL);
    bx_score score = {sizeof score};
    bx_preprocess_opts input = {sizeof input};
    assert_ok(bx_config_preprocess(config, &input));
    assert_error(bx_evaluate(model, some, &score, BX_OPTS(evaluate, &input)), BX_ERROR_ARGUMENT,
                 "\"light\" is class 0 of the set but 1");
    input.width = 29;
    assert_ok(bx_config_set_preprocess(config, &input));
    assert_error(bx_train(model, set, NULL, RUN, BX_OPTS(train, config, .resume = true)), BX_ERROR_ARGUMENT,
                 "width 28", "with 29");
    bx_dataset_free(set), bx_dataset_free(some);
}
