/* bx_train and bx_evaluate, on small models of their own. */
#include "data_loading/images.h"
#include "nn/modules.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#define RUN test_temporary_path("run")

/* Points in the plane, of class 1 where their sum is positive. */
static bx_dataset *points(int64_t count, uint64_t seed) {
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(count, 2), seed);
    return bx_dataset_from_tensors(
        BX_LIST(x, bx_cast(bx_greater(bx_sum(x, BX_OVER(1)), bx_scalar(0)), BX_I64)), NULL);
}

/* It has statistics and a generator, as well as weights. */
static bx_module *network(bx_device device) {
    return ready(bx_nn_chain(BX_MODULES(bx_nn_dense(2, 16, NULL), bx_nn_batch_norm(16, NULL),
                                        bx_nn_activation(bx_relu), bx_nn_dropout(0.1, NULL),
                                        bx_nn_dense(16, 2, NULL))),
                 device);
}

static bx_status train_on_points(bx_module *model, int64_t count, const char *folder,
                                 const bx_train_opts *opts) {
    bx_dataset *training = points(count, 1), *validation = points(100, 2);
    bx_status status = bx_train(model, training, validation, folder, opts);
    bx_dataset_free(training);
    bx_dataset_free(validation);
    return status;
}

static void assert_same_state(bx_module *model, bx_module *expected) {
    unsigned everything = BX_ROLE_PARAMETER | BX_ROLE_BUFFER | BX_ROLE_GENERATOR;
    bx_list variables = bx_module_variables(model, everything);
    for (size_t i = 0; i < variables.count; i++)
        assert_identical(variables.items[i], bx_module_variables(expected, everything).items[i]);
}

static double last_metric(const char *key) {
    const char *line = strrchr(file_contents(test_temporary_path("run/metrics.jsonl"), NULL), '{');
    require(line && strstr(line, key));
    return strtod(strstr(line, key) + strlen(key) + strlen("\": "), NULL);
}

DEVICE_TEST(training_learns_and_records_what_evaluation_finds) {
    for (bx_precision precision = BX_PRECISION_FULL; precision <= BX_PRECISION_F16; precision++) {
        bx_module *model = network(device);
        assert_ok(train_on_points(model, 256, RUN,
                                  BX_OPTS(train, .lr = 0.03, .precision = BX_SOME(precision),
                                          .overwrite = true, .keep_last = true)));
        bx_score score = {sizeof score};
        bx_dataset *validation = points(100, 2);
        assert_ok(bx_evaluate(model, validation, &score, BX_OPTS(evaluate, .batch = 7)));
        bx_dataset_free(validation);
        assert_true(score.samples == 100 && score.top1 >= 0.93 && last_metric("epoch") == 10);
        assert_true(fabs(last_metric("val_top1") - score.top1) < 1e-6 &&
                    fabs(last_metric("val_loss") - score.loss) < 1e-5);
    }
}

DEVICE_TEST(thirty_three_samples_train_at_batch_thirty_two) {
    assert_ok(train_on_points(network(device), 33, RUN, BX_OPTS(train, .epochs = 2, .batch = 32)));
    assert_ok(train_on_points(network(device), 3, RUN,
                              BX_OPTS(train, .epochs = 2, .batch = 32, .overwrite = true)));
}

static bool count_down(const bx_progress *progress, void *calls) {
    (void)progress;
    return --*(int *)calls > 0;
}

DEVICE_TEST(a_run_stopped_at_every_point_ends_with_the_same_bits) {
    bx_set_deterministic(true);
    bx_module *alone = network(device), *model = NULL;
    bx_train_opts opts = *BX_OPTS(train, .epochs = 2, .batch = 16, .seed = 7);
    assert_ok(train_on_points(alone, 48, test_temporary_path("alone"), &opts));

    /* Each epoch reports three steps, one scored batch and its end. */
    for (int stop = 1; stop < 10; stop++) {
        int calls = stop;
        bx_train_opts stopping = opts;
        stopping.overwrite = true, stopping.progress = count_down, stopping.context = &calls;
        assert_error(train_on_points(network(device), 48, RUN, &stopping), BX_ERROR_CANCELED, "checkpoint");
        model = network(device);
        assert_ok(train_on_points(model, 48, RUN, BX_OPTS(train, .resume = true)));
        assert_same_state(model, alone);
    }
    double loss = last_metric("train_loss");
    require(unlink(test_temporary_path("run/model.safetensors")) == 0);
    assert_ok(train_on_points(network(device), 48, RUN, BX_OPTS(train, .resume = true)));
    assert_ok(bx_module_load(model, test_temporary_path("run/model.safetensors"), NULL));
    assert_same_state(model, alone);
    assert_true(last_metric("train_loss") == loss);
}

DEVICE_TEST(a_checkpoint_moves_between_devices_and_precisions_and_takes_more_epochs) {
    assert_ok(train_on_points(network(BX_CPU), 48, RUN, BX_OPTS(train, .epochs = 1)));
    assert_ok(
        train_on_points(network(device), 48, RUN,
                        BX_OPTS(train, .epochs = 2, .precision = BX_SOME(BX_PRECISION_F16), .resume = true)));
    assert_ok(train_on_points(network(BX_CPU), 48, RUN, BX_OPTS(train, .epochs = 3, .resume = true)));
    assert_true(last_metric("epoch") == 3);
}

DEVICE_TEST(frozen_layers_keep_their_statistics_even_on_resuming) {
    bx_module *model = network(device), *resumed = network(device), *fresh = network(device);
    bx_module_set_frozen(model, true);
    bx_module_set_frozen(bx_module_child(model, "4"), false);
    assert_ok(train_on_points(model, 48, RUN, BX_OPTS(train, .epochs = 1, .keep_last = true)));
    assert_ok(train_on_points(resumed, 48, RUN, BX_OPTS(train, .epochs = 2, .resume = true)));
    assert_same_state(bx_module_child(resumed, "0"), bx_module_child(fresh, "0"));
    assert_same_state(bx_module_child(resumed, "1"), bx_module_child(fresh, "1"));
    assert_true(bx_item(bx_all(
        bx_not_equal(bx_module_variable(resumed, "4.bias"), bx_module_variable(model, "4.bias")), NULL)));
}

DEVICE_TEST(divergence_stops_the_run_and_keeps_a_good_checkpoint) {
    assert_error(
        train_on_points(network(device), 48, RUN, BX_OPTS(train, .lr = 1e30, .checkpoint_seconds = 1e30)),
        BX_ERROR_ARGUMENT, "not finite", "1e+30", "checkpoint of step 0");
    assert_ok(train_on_points(network(device), 48, RUN, BX_OPTS(train, .lr = 0.03, .resume = true)));
    assert_true(last_metric("val_top1") > 0.8);

    bx_module *broken = network(device);
    assert_ok(bx_assign(bx_module_variable(broken, "4.bias"), bx_scalar(NAN)));
    assert_error(train_on_points(broken, 48, RUN, BX_OPTS(train, .overwrite = true)), BX_ERROR_ARGUMENT,
                 "first step");
    assert_true(last_metric("epoch") == 10);
}

static bool train_in_the_same_folder(const bx_progress *progress, void *status) {
    (void)progress;
    bx_scope scope = bx_scope_begin();
    *(bx_status *)status = train_on_points(network(BX_CPU), 48, RUN, BX_OPTS(train, .resume = true));
    bx_scope_end(scope);
    return true;
}

TEST(an_earlier_run_is_neither_overwritten_nor_changed_midway) {
    bx_status second = BX_OK;
    assert_ok(train_on_points(
        network(device), 48, RUN,
        BX_OPTS(train, .epochs = 2, .seed = 1, .progress = train_in_the_same_folder, .context = &second)));
    assert_int_equal(second, BX_ERROR_FILE);
    bx_module *model = network(device);
    assert_error(train_on_points(model, 48, RUN, NULL), BX_ERROR_FILE, "already has");
    assert_error(train_on_points(model, 49, RUN, BX_OPTS(train, .resume = true)), BX_ERROR_ARGUMENT,
                 "other data");
    assert_error(train_on_points(model, 48, RUN, BX_OPTS(train, .batch = 4, .resume = true)),
                 BX_ERROR_ARGUMENT, "batch 8", "with 4");
    assert_error(train_on_points(model, 48, RUN, BX_OPTS(train, .seed = 2, .resume = true)),
                 BX_ERROR_ARGUMENT, "seed 1");
    assert_error(train_on_points(model, 48, RUN, BX_OPTS(train, .epochs = 1, .resume = true)),
                 BX_ERROR_ARGUMENT, "2 epochs");
    require(unlink(test_temporary_path("run/checkpoint.safetensors")) == 0);
    assert_error(train_on_points(model, 48, RUN, BX_OPTS(train, .resume = true)), BX_ERROR_FILE,
                 "no checkpoint");
    assert_error(
        train_on_points(ready(bx_nn_dense(2, 1, NULL), device), 48, test_temporary_path("narrow"), NULL),
        BX_ERROR_SHAPE, "[8, 1]", "[8, 2]");
    assert_int_equal(count_entries(test_temporary_path("narrow")), 0);
}

static bx_status resume_with(const char *key, bx_tensor *value) {
    const char *path = test_temporary_path("run/checkpoint.safetensors");
    assert_ok(train_on_points(network(BX_CPU), 48, RUN,
                              BX_OPTS(train, .epochs = 1, .eager = true, .overwrite = true)));
    bx_dict *saved = bx_read_safetensors(path, NULL);
    assert_ok(bx_dict_set(saved, key, value));
    assert_ok(bx_write_safetensors(path, saved, NULL));
    bx_dict_free(saved);
    return train_on_points(network(BX_CPU), 48, RUN,
                           BX_OPTS(train, .epochs = 2, .eager = true, .resume = true));
}

TEST(a_checkpoint_with_impossible_progress_is_refused) {
    const bx_tensor_opts *f64 = BX_OPTS(tensor, BX_F64), *i64 = BX_OPTS(tensor, BX_I64);
    assert_error(resume_with("variable.0", bx_full(BX_SHAPE(3), NAN, f64)), BX_ERROR_FORMAT, "nan samples");
    assert_error(resume_with("variable.0", bx_full(BX_SHAPE(3), 1e19, f64)), BX_ERROR_FORMAT,
                 "1e+19 samples");
    assert_error(resume_with("loader.position", bx_full(BX_RANK0, 1e9, i64)), BX_ERROR_FORMAT,
                 "step 1000000000");
    assert_error(resume_with("loader.position", bx_zeros(BX_RANK0, i64)), BX_ERROR_FORMAT, "step 0 after 1");
    assert_ok(resume_with("history", bx_full(BX_SHAPE(1, 8), 1.7e308, f64)));
}

TEST(a_checkpoint_that_does_not_fit_changes_nothing) {
    const char *path = test_temporary_path("checkpoint");
    bx_module *model = network(device), *other = ready(bx_nn_dense(2, 2, NULL), device);
    bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, bx_module_parameters(model), NULL);
    assert_ok(bx_training_save(path, BX_OPTS(training, model, sgd)));
    assert_ok(bx_optimizer_set_lr(sgd, 0, 7));
    assert_error(bx_training_load(path, BX_OPTS(training, other, sgd)), BX_ERROR_FORMAT, "weight");
    assert_true(bx_optimizer_lr(sgd, 0) == 7);

    bx_dict *saved = bx_read_safetensors(path, NULL);
    assert_ok(bx_dict_set_metadata(saved, "borax_checkpoint", "3"));
    assert_ok(bx_write_safetensors(path, saved, NULL));
    assert_error(bx_training_load(path, BX_OPTS(training, model)), BX_ERROR_UNSUPPORTED, "version 3");
    assert_ok(bx_module_save(model, path, NULL));
    assert_error(bx_training_load(path, BX_OPTS(training, model)), BX_ERROR_FORMAT,
                 "not a training checkpoint");
    bx_dict_free(saved);
    bx_optimizer_free(sgd);
}

TEST(names_stay_text_in_the_report) {
    /* The classes look alike, so there are mistakes to show. */
    put_class("set/<script>", 10, 100), put_class("set/a&b \"c\"", 10, 101);
    bx_dataset *training, *validation;
    assert_ok(bx_dataset_open(test_temporary_path("set"), &training, &validation, NULL));
    bx_module *model = ready(bx_model_new("lenet", BX_OPTS(model, .classes = 2)), device);
    assert_ok(bx_train(model, training, validation, RUN,
                       BX_OPTS(train, bx_model_config(model), .epochs = 1, .lr = 1e-9)));
    bx_dataset_free(training), bx_dataset_free(validation);

    const char *page = file_contents(test_temporary_path("run/report.html"), NULL);
    assert_null(strstr(page, "<script"));
    assert_non_null(strstr(page, "&#60;script&#62;"));
    assert_non_null(strstr(page, "a&#38;b &#34;c&#34;"));
    assert_null(strstr(page, "nan,"));
    page = file_contents(test_temporary_path("run/private/mistakes.html"), NULL);
    assert_null(strstr(page, "<script"));
    assert_non_null(strstr(page, "src=\"data:image/png;base64,iVBORw0KGgo"));
    bx_config *config = bx_read_config(test_temporary_path("run/config.json"), NULL);
    assert_string_equal(bx_config_label(config, 1), "a&b \"c\"");
    bx_config_free(config);
}
