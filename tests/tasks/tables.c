/* The tasks that learn from a table: one label, several labels, and values. */
#include "tasks/scenes.h"

#include <math.h>
#include <unistd.h>

#define TRAIN(table, folder) "train", "--model", "lenet", "--data", table, "--out", folder, ON(device)

static bx_predictor *load(const char *folder, bx_device device, bx_task task) {
    return bx_predictor_load(test_temporary_path(folder), BX_OPTS(predictor, .task = task, .device = device));
}

/* ---- Regression ---- */

DEVICE_TEST(values_are_learnt_and_given_in_the_tables_units) {
    put_values_table(60);
    outcome trained = BORAX(TRAIN("values.csv", "run"), "--epochs", "12", "--json");
    assert_prints(trained, "\"train_mae\": ", "\"val_mae\": ", "\"val_r2\": ");
    assert_non_null(strstr(trained.err, "to regress"));
    assert_non_null(strstr(trained.err, "2 values (depth, gap)"));
    assert_non_null(
        strstr(file_contents(test_temporary_path("run/config.json"), NULL), "\"task\": \"regress\""));
    assert_non_null(
        strstr(file_contents(test_temporary_path("run/private/mistakes.html"), NULL), "depth <b>"));

    const char *image = put_image("new.png", 16, 20, 150, 99);
    json_t *line = parse_line(BORAX("regress", "--model", "run", "--json", "new.png", ON(device)).out);
    double depth = number_in(json_object_get(line, "values"), "depth"),
           gap = number_in(json_object_get(line, "values"), "gap");
    json_decref(line);
    assert_true(fabs(depth - 6500) < 100 && fabs(gap - 150e-6) < 10e-6);

    bx_predictor *predictor = load("run", device, BX_TASK_DEFAULT);
    assert_int_equal(bx_predictor_task(predictor), BX_TASK_REGRESS);
    host_array values = host_read(bx_predict(predictor, bx_read_image(image, NULL), NULL));
    assert_true(fabs(values.at[0] / depth - 1) < 1e-5 && fabs(values.at[1] / gap - 1) < 1e-4);
    /* The bare model gives the same units, for `borax run` and for export. */
    bx_tensor *input = bx_unsqueeze(bx_predictor_prepare(predictor, bx_read_image(image, NULL)), 0);
    assert_true(
        fabs(nth_value(bx_forward(bx_predictor_model(predictor), bx_to_device(input, device)), 0) / depth -
             1) < 1e-5);
    bx_predictor_free(predictor);

    assert_fails(BORAX("classify", "--model", "run", "new.png", ON(device)), 1, "a regression model",
                 "`borax regress`");
    put_class("classes/a", 2, 60);
    put_class("classes/b", 2, 90);
    assert_fails(BORAX("eval", "--model", "run", "--data", "classes", ON(device)), 1, "not values");
}

/* Its outputs are its biases, whatever the image. */
static bx_module *constant_model(bx_device device, double first, double second) {
    bx_module *model = ready(
        bx_nn_chain(BX_MODULES(bx_nn_global_mean_pool(), bx_nn_flatten(), bx_nn_dense(3, 2, NULL))), device);
    SET_VARIABLE(model, "2.weight", 0, 0, 0, 0, 0, 0);
    SET_VARIABLE(model, "2.bias", first, second);
    return model;
}

static bx_score score_table(bx_module *model, const char *table, bx_targets targets, bx_metrics *classes) {
    bx_dataset *set = NULL;
    assert_ok(bx_dataset_open(table, NULL, &set, BX_OPTS(dataset_images, .targets = targets)));
    bx_score score = {sizeof score};
    bx_config *config = bx_config_new("mine", 2);
    assert_ok(bx_config_set_task(config, bx_dataset_task(set)));
    assert_ok(bx_evaluate(
        model, set, &score,
        BX_OPTS(evaluate, .batch = 3, .class_metrics = classes, .config = config,
                .preprocess = BX_OPTS(preprocess, .height = 4, .crop_pct = 1, .std = {1, 1, 1}))));
    bx_config_free(config);
    bx_dataset_free(set);
    return score;
}

#define assert_metric(metrics, name, expected)                                                               \
    assert_float_equal(bx_metrics_value(metrics, name), expected, 1e-6)

static void put_four_images(void) {
    static const char *const names[] = {"a.png", "b.png", "c.png", "d.png"};
    for (int i = 0; i < 4; i++) put_image(names[i], 8, 8, 200 - 50 * i, (uint64_t)i);
}

DEVICE_TEST(a_regressions_figures_are_right) {
    put_four_images();
    const char *table = put_text("t.csv", "file,x,y\na.png,1,10\nb.png,2,10\nc.png,3,30\nd.png,6,30\n");
    bx_metrics values[2];
    bx_score score = score_table(constant_model(device, 2, 20), table, BX_TARGETS_VALUES, values);
    assert_metric(&values[0], "mae", 1.5);
    assert_metric(&values[0], "rmse", sqrt(4.5));
    assert_metric(&values[0], "bias", -1);
    assert_metric(&values[0], "max_error", 4);
    assert_metric(&values[0], "r2", 1 - 4.5 / 3.5);
    assert_metric(&values[1], "r2", 0);
    assert_metric(&score.metrics, "mae", (1.5 + 10) / 2);
    assert_true(isnan(score.top1));
}

DEVICE_TEST(a_pretrained_regression_keeps_its_statistics) {
    bx_dataset *set = NULL;
    assert_ok(bx_dataset_open(put_values_table(8), NULL, &set, NULL));
    for (int is_pretrained = 0; is_pretrained < 2; is_pretrained++) {
        bx_module *model = ready(bx_nn_chain(BX_MODULES(bx_nn_batch_norm(3, NULL), bx_nn_global_mean_pool(),
                                                        bx_nn_flatten(), bx_nn_dense(3, 2, NULL))),
                                 device);
        bx_config *config = bx_config_new("mine", 2);
        assert_ok(bx_config_set_preprocess(config, BX_OPTS(preprocess, .height = 4)));
        assert_ok(bx_train(model, set, NULL, test_temporary_path("run"),
                           BX_OPTS(train, .config = config, .epochs = 1, .overwrite = true, .eager = true,
                                   .head = is_pretrained ? bx_module_child_at(model, 3) : NULL)));
        assert_int_equal(nth_value(bx_module_variable(model, "0.running_mean"), 0) == 0, is_pretrained);
        assert_true(nth_value(bx_module_variable(model, "0.weight"), 0) != 1);
        bx_config_free(config);
    }
    bx_dataset_free(set);
}

TEST(a_column_that_never_changes_is_refused) {
    put_four_images();
    put_text("t.csv", "file,x,y\na.png,1.5,2.5\nb.png,2,2.5\nc.png,3,2.5\nd.png,6,2.5\n");
    assert_fails(BORAX(TRAIN("t.csv", "run")), 1, "\"y\" is 2.5 for every", "--target");
    assert_prints(BORAX(TRAIN("t.csv", "run"), "--target", "x", "--epochs", "1"), "MAE");
    assert_prints(BORAX("eval", "--model", "run", "--data", "t.csv", "--all", "--json", ON(device)),
                  "\"samples\": 4", "\"mae\": ");
    assert_fails(BORAX(TRAIN("t.csv", "run"), "--resume", "--task", "classify"), 1, "regress", "classify");
}

TEST(a_damaged_scale_is_refused) {
    static const char *const scales[] = {"{\"mean\": [1], \"std\": [1, 2]}",
                                         "{\"mean\": [1, 2], \"std\": [1, 0]}",
                                         "{\"mean\": [1, \"2\"], \"std\": [1, 1]}", "7"};
    for (size_t i = 0; i < sizeof scales / sizeof *scales; i++) {
        char text[256];
        (void)snprintf(
            text, sizeof text,
            "{\"borax_format\": 2, \"task\": \"regress\", \"architecture\": \"lenet\", \"num_classes\": 2, "
            "\"pretrained_cfg\": {}, \"value_scale\": %s}",
            scales[i]);
        assert_none(bx_read_config(put_text("config.json", text), NULL), BX_ERROR_FORMAT, "value_scale");
    }
}

/* ---- Labels ---- */

DEVICE_TEST(several_labels_each_get_a_probability) {
    put_labels_table(48);
    outcome trained = BORAX(TRAIN("labels.csv", "run"), "--epochs", "6");
    assert_prints(trained, "mean AP 100.0%");
    assert_non_null(strstr(trained.err, "2 independent labels (top, bottom)"));
    assert_prints(BORAX("eval", "--model", "run", "--data", "labels.csv", "--json", ON(device)),
                  "\"map\": 1,", "\"label\": \"bottom\"", "\"ap\": 1");
    /* The fourth image has both. */
    json_t *line = parse_line(BORAX("classify", "--model", "run", "--json", "photos/3.png", ON(device)).out);
    const json_t *top = json_object_get(line, "top");
    bool has_both = number_in(json_array_get(top, 0), "probability") > 0.8 &&
                    number_in(json_array_get(top, 1), "probability") > 0.8;
    json_decref(line);
    assert_true(has_both);
    assert_fails(BORAX("regress", "--model", "run", "photos/3.png", ON(device)), 1, "`borax classify`");
}

/* scikit-learn's average_precision_score gives the same. */
DEVICE_TEST(average_precision_is_right_and_shares_ties) {
    put_four_images();
    const char *table = put_text("t.csv", "file,x,y\na.png,1,1\nb.png,0,0\nc.png,1,0\nd.png,0,0\n");
    bx_module *model = constant_model(device, -3, 1);
    SET_VARIABLE(model, "2.weight", 2, 2, 2, 0, 0, 0);
    bx_metrics labels[2];
    bx_score score = score_table(model, table, BX_TARGETS_LABELS, labels);
    assert_metric(&labels[0], "ap", (1 + 2.0 / 3) / 2);
    assert_metric(&labels[0], "recall", 0.5);
    assert_metric(&labels[1], "ap", 0.25);
    assert_metric(&labels[1], "precision", 0.25);
    assert_metric(&score.metrics, "map", (5.0 / 6 + 0.25) / 2);
    assert_metric(&score.metrics, "label_accuracy", 3.0 / 8);
    assert_metric(&score.metrics, "exact_match", 0.25);
}

TEST(a_tables_chosen_column_is_remembered) {
    put_class("dark", 6, 60);
    put_class("light", 6, 190);
    char table[1024] = "file,operator,shade\n";
    for (int i = 0; i < 12; i++)
        (void)snprintf(table + strlen(table), sizeof table - strlen(table), "%s/%d.png,%s,%s\n",
                       i % 2 ? "light" : "dark", i / 2, i < 6 ? "day" : "night", i % 2 ? "pale" : "dim");
    put_text("t.csv", table);
    assert_prints(BORAX(TRAIN("t.csv", "run"), "--target", "shade", "--epochs", "1"), "balanced accuracy");
    assert_prints(BORAX(TRAIN("t.csv", "run"), "--resume", "--epochs", "12"), "epoch 12/12");
    assert_prints(BORAX("eval", "--model", "run", "--data", "t.csv", "--all", "--json", ON(device)),
                  "\"balanced_accuracy\": 1,", "\"label\": \"pale\"");
}

/* ---- Embeddings ---- */

DEVICE_TEST(embeddings_have_a_row_for_each_readable_image) {
    assert_ok(bx_model_save(scoped(bx_model_new("lenet", NULL)), test_temporary_path("model"), NULL));
    put_four_images();
    put_text("bad.png", "not an image");
    outcome result =
        BORAX("embed", "--model", "model", "--out", "out/e.npy", "c.png", "bad.png", "a.png", ON(device));
    assert_int_equal(result.status, 1);
    assert_string_equal(result.out, "c.png\na.png\n");
    assert_non_null(strstr(result.err, "bad.png"));

    bx_module *features =
        scoped(bx_model_load(test_temporary_path("model"), BX_OPTS(model, .output = BX_MODEL_EMBEDDING)));
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(bx_model_config(features), &preprocess);
    bx_tensor *expected = bx_forward(
        features, bx_stack(BX_LIST(bx_read_preprocessed(test_temporary_path("c.png"), &preprocess),
                                   bx_read_preprocessed(test_temporary_path("a.png"), &preprocess)),
                           0));
    assert_matches(bx_read_npy(test_temporary_path("out/e.npy"), NULL), expected);
    bx_predictor *predictor = load("model", device, BX_TASK_EMBED);
    assert_matches(bx_predict(predictor, bx_read_image(test_temporary_path("a.png"), NULL), NULL),
                   bx_select(expected, 0, 1));
    bx_predictor_free(predictor);
    assert_fails(BORAX("embed", "--model", "model", "--out", "a.png", "a.png"), 2, ".npy");
}

TEST(embeddings_replace_a_file_through_its_link_and_only_when_there_are_some) {
    assert_ok(bx_model_save(scoped(bx_model_new("lenet", NULL)), test_temporary_path("model"), NULL));
    put_four_images();
    put_text("bad.png", "not an image");
    require(symlink(put_text("store/e.npy", "earlier"), test_temporary_path("e.npy")) == 0);
    assert_fails(BORAX("embed", "--model", "model", "--out", "e.npy", "bad.png", ON(device)), 1, "bad.png");
    assert_string_equal(file_contents(test_temporary_path("store/e.npy"), NULL), "earlier");
    assert_prints(
        BORAX("embed", "--model", "model", "--out", "e.npy", "--json", "a.png", "c.png", ON(device)),
        "\"row\": 0", "\"row\": 1");
    assert_int_equal(bx_dim(bx_read_npy(test_temporary_path("store/e.npy"), NULL), 0), 2);
    outcome blocked = BORAX("embed", "--model", "model", "--out", "bad.png/e.npy", "a.png", ON(device));
    assert_fails(blocked, 1, "bad.png");
    assert_string_equal(blocked.out, "");
}
