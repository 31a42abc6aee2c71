/* Each task's model as an ONNX file: exported, foreign, and tuned. */
#include "tasks/scenes.h"

#include <math.h>

static bx_tensor *predict_with(const char *source, bx_task task, bx_tensor *image) {
    bx_predictor *predictor =
        bx_predictor_load(test_temporary_path(source), BX_OPTS(predictor, .task = task));
    bx_tensor *result = predictor ? bx_predict(predictor, image, NULL) : NULL;
    bx_predictor_free(predictor);
    return result;
}

static bx_tensor *in_f32(bx_tensor *values) {
    return bx_cast(values, BX_F32);
}

TEST(a_regression_keeps_its_units_through_export_and_tuning) {
    test_needs("ONNX");
    put_values_table(12);
    bx_tensor *image = bx_read_image(test_temporary_path("photos/3.png"), NULL);
    assert_prints(BORAX("train", "--model", "lenet", "--data", "values.csv", "--out", "run", "--epochs", "1",
                        ON(device)),
                  "MAE");
    assert_prints(BORAX("export", "run", "run.onnx", ON(device)), "values");
    assert_matches(in_f32(predict_with("run.onnx", BX_TASK_REGRESS, image)),
                   predict_with("run", BX_TASK_REGRESS, image));
    assert_none(predict_with("run.onnx", BX_TASK_CLASSIFY, image), BX_ERROR_ARGUMENT, "`borax regress`");
    assert_none(predict_with("run.onnx", BX_TASK_EMBED, image), BX_ERROR_ARGUMENT, "last layer");

    /* Its last layer gives the table's units, and the run must not scale them a second time. */
    assert_prints(BORAX("train", "--model", "run.onnx", "--data", "values.csv", "--out", "tuned", "--epochs",
                        "1", ON(device)),
                  "MAE");
    bx_tensor *tuned = predict_with("tuned", BX_TASK_REGRESS, image);
    assert_true(fabs(nth_value(tuned, 0) - 6000) < 1500);
    assert_matches(in_f32(predict_with("tuned/model.onnx", BX_TASK_REGRESS, image)), tuned);
}

/* What a runtime gives that reads the graph and nothing else. */
static void assert_graph_gives_units(const char *graph, bx_tensor *image) {
    bx_predictor *predictor = bx_predictor_load(test_temporary_path("tuned"), NULL);
    bx_preprocess_opts input = {sizeof input};
    assert_ok(bx_config_preprocess(bx_predictor_config(predictor), &input));
    bx_tensor *expected = bx_predict(predictor, image, NULL);
    bx_predictor_free(predictor);
    assert_true(fabs(nth_value(expected, 0) - 6000) < 1500);
    bx_module *model = scoped(bx_model_open(test_temporary_path(graph), NULL));
    assert_matches(bx_select(bx_forward(model, bx_unsqueeze(bx_preprocess(image, &input), 0)), 0, 0),
                   expected);
}

TEST(the_graph_of_a_tuned_regression_gives_the_tables_units_by_itself) {
    test_needs("ONNX");
    put_values_table(12);
    bx_tensor *image = bx_read_image(test_temporary_path("photos/3.png"), NULL);
    assert_ok(bx_model_save(scoped(bx_model_new("lenet", NULL)), test_temporary_path("model"), NULL));
    assert_prints(BORAX("export", "model", "start.onnx", ON(device)), "logits");
#define TUNE "train", "--data", "values.csv", "--out", "tuned", ON(device)
    assert_prints(BORAX(TUNE, "--model", "start.onnx", "--epochs", "1"), "epoch 1/1");
    assert_graph_gives_units("tuned/model.onnx", image);
    assert_prints(BORAX(TUNE, "--resume", "--epochs", "2"), "epoch 2/2");
    assert_prints(BORAX("export", "tuned", "again.onnx", ON(device)), "values");
    assert_graph_gives_units("tuned", image);
    assert_graph_gives_units("tuned/model.onnx", image);
    assert_graph_gives_units("again.onnx", image);
}

TEST(a_graph_that_gives_maps_is_a_segmenter_of_whole_images) {
    test_needs("ONNX");
    bx_tensor *image = bx_read_image(put_image("a.png", 12, 20, 128, 1), NULL);
    bx_tensor *input =
        bx_unsqueeze(bx_preprocess(image, BX_OPTS(preprocess, .height = 12, .width = 20, .crop_pct = 1)), 0);
    for (int64_t maps = 1; maps <= 3; maps += 2) {
        bx_module *model = small_segmenter(device, maps);
        assert_ok(bx_onnx_export(model, BX_LIST(input), test_temporary_path("foreign.onnx"), NULL));
        bx_tensor *logits = bx_select(bx_forward(model, input), 0, 0);
        /* A lone map is the logit of the second class. */
        assert_identical(predict_with("foreign.onnx", BX_TASK_SEGMENT, image),
                         maps == 1 ? bx_greater(bx_select(logits, 0, 0), bx_scalar(0))
                                   : bx_argmax(logits, BX_OVER(0)));
    }
    assert_none(predict_with("foreign.onnx", BX_TASK_CLASSIFY, image), BX_ERROR_ARGUMENT, "`borax segment`");
}
