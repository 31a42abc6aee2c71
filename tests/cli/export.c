/* borax export, and its files as MODEL. */
#include "cli/program.h"

#include "io/files.h"
#include "nn/modules.h"

#include <stdlib.h>

/* A small zoo model in the folder "model", and "photo.png". */
static void save_model(const char *name, bx_task task) {
    test_needs("PNG");
    test_needs("ONNX");
    bx_module *model = scoped(bx_model_new(name, BX_OPTS(model, .classes = 3, .height = 32, .width = 48)));
    bx_list parameters = bx_module_parameters(model);
    for (size_t i = 0; i < parameters.count; i++) {
        bx_tensor *parameter = parameters.items[i];
        if (bx_rank(parameter) == 1 || i + 2 >= parameters.count)
            bx_assign(
                parameter,
                bx_add(parameter, bx_mul_scalar(sample_tensor(BX_CPU, bx_shape_of(parameter), i), 0.3)));
    }
    bx_config *config = bx_model_config(model);
    bx_preprocess_opts preprocess = {sizeof preprocess};
    assert_ok(bx_config_preprocess(config, &preprocess));
    preprocess.mean[1] = 0.1;
    preprocess.crop_pct = 0.7;
    assert_ok(bx_config_set_preprocess(config, &preprocess));
    assert_ok(bx_config_set_labels(config, (const char *[]){"cat", "\"dog\"\n", "émeu"}, 3));
    assert_ok(bx_config_set_task(config, task));
    assert_ok(bx_model_save(model, test_temporary_path("model"), NULL));
    bx_tensor *photo = host_upload(host_random(BX_SHAPE(40, 50, 3), 0, 256, 1), BX_U8, BX_CPU);
    assert_ok(bx_write_image(test_temporary_path("photo.png"), photo, NULL));
}

static bx_tensor *predict_with(const char *source, bx_task task) {
    bx_predictor *predictor = bx_predictor_load(test_temporary_path(source), NULL);
    require(predictor);
    assert_int_equal(bx_predictor_task(predictor), task);
    assert_false(bx_predictor_assumes_preprocessing(predictor));
    assert_string_equal(bx_config_label(bx_predictor_config(predictor), 1), "\"dog\"\n");
    bx_tensor *result = bx_predict(predictor, bx_read_image(test_temporary_path("photo.png"), NULL), NULL);
    bx_predictor_free(predictor);
    return result;
}

typedef struct task_case {
    const char *name, *model;
    bx_task task;
} task_case;

static void check_task(bx_device device, const void *data) {
    const task_case *row = data;
    (void)device;
    save_model(row->model, row->task);
    put_text("config.json", "{\"task\": \"detect\", \"borax_format\": 2}");
    assert_prints(BORAX("export", "model", "out.onnx"), "opset 20", "input input: f32 [batch, 3, 32, 48]");
    check_matches(__FILE__, __LINE__, row->name, predict_with("out.onnx", row->task),
                  host_read(predict_with("model", row->task)), 1e-4);
}

__attribute__((constructor)) static void register_tasks(void) {
    static const task_case rows[] = {
        {"a_classifier_answers_as_before", "mobilenetv3_small_100", BX_TASK_CLASSIFY},
        {"several_labels_are_given_as_before", "mobilenetv3_small_100", BX_TASK_MULTI_LABEL},
        {"a_regression_answers_as_before", "mobilenetv3_small_100", BX_TASK_REGRESS},
        {"a_segmenter_answers_as_before", "unet_mobilenetv3_small_100", BX_TASK_SEGMENT},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++)
        test_register(__FILE__, rows[i].name, TEST_ONCE, check_task, &rows[i]);
}

TEST(a_fixed_batch_is_given_on_request_and_can_be_freed_again) {
    save_model("mobilenetv3_small_100", BX_TASK_CLASSIFY);
    assert_prints(BORAX("export", "model", "one.onnx", "--batch", "1", "--opset", "17"), "opset 17",
                  "[1, 3, 32, 48]");
    assert_prints(BORAX("export", "one.onnx", "any.onnx"), "[batch, 3, 32, 48]", "logits: f32 [batch, 3]");
    assert_matches(bx_cast(predict_with("any.onnx", BX_TASK_CLASSIFY), BX_F32),
                   predict_with("model", BX_TASK_CLASSIFY));

    assert_prints(BORAX("export", "model", "four.onnx", "--batch", "4"), "[4, 3, 32, 48]");
    assert_fails(BORAX("export", "four.onnx", "out.onnx"), 1, "batch of 4", "--batch 4");
    assert_prints(BORAX("export", "four.onnx", "out.onnx", "--batch", "4"), "[4, 3, 32, 48]");
}

TEST(half_precision_halves_the_file) {
    save_model("mobilenetv3_small_100", BX_TASK_CLASSIFY);
    assert_prints(BORAX("export", "model", "half.onnx", "--precision", "f16"), "input: f32", "logits: f32");
    size_t half, full;
    file_contents(test_temporary_path("half.onnx"), &half);
    file_contents(test_temporary_path("model/model.safetensors"), &full);
    assert_in_range(half * 100 / full, 50, 53);
    check_matches(__FILE__, __LINE__, "f16", predict_with("half.onnx", BX_TASK_CLASSIFY),
                  host_read(predict_with("model", BX_TASK_CLASSIFY)), tolerance_of(BX_F16));
}

TEST(an_onnx_file_gains_its_preprocessing) {
    test_needs("ONNX");
    assert_prints(BORAX("export", FIXTURE("onnx/classifier.onnx"), "out.onnx", "--mean", "0.25", "--json"),
                  "\"opset\"");
    assert_non_null(strstr(
        bx_onnx_metadata(scoped(bx_onnx_load(test_temporary_path("out.onnx"), NULL)), "config"), "0.25"));
}

TEST(mistakes_leave_no_file) {
    assert_fails(BORAX("export", "resnet18", "out.pt"), 2, ".onnx");
    assert_fails(BORAX("export", "resnet18", "out.onnx", "--precision", "bf16"), 2, "f32, f16 or f64");
    assert_fails(BORAX("export", "resnet19", "out.onnx"), 1, "resnet19");
    assert_fails(BORAX("export", "resnet18", "out.onnx"), 1, "--weights");
    put_text("own.onnx", "kept");
    assert_fails(BORAX("export", "own.onnx", "./own.onnx"), 1, "would replace");
    assert_fails(BORAX("inspect", "out.onnx"), 1, "out.onnx");
}

static bx_tensor *detect_all(bx_predictor *detector, bx_tensor *image) {
    require(detector);
    bx_tensor *boxes = bx_predict(detector, image, BX_OPTS(predict, .threshold = BX_SOME(0)));
    bx_predictor_free(detector);
    return boxes;
}

/* DETR keeps every query's best class, where a detector that says nothing has its boxes suppressed. */
TEST(a_detector_selects_its_boxes_as_before) {
    test_needs("ONNX");
    bx_module *model = scoped(bx_model_new(FIXTURE("boxes/detr"), NULL));
    assert_ok(bx_model_save(model, test_temporary_path("model"), NULL));
    bx_tensor *image = host_upload(host_random(BX_SHAPE(50, 50, 3), 0, 256, 1), BX_U8, BX_CPU);
    assert_prints(BORAX("export", "model", "out.onnx"), "boxes: f32 [batch,", "scores: f32 [batch,");
    assert_matches(detect_all(bx_predictor_load(test_temporary_path("out.onnx"), NULL), image),
                   detect_all(bx_predictor_new(model, NULL, NULL), image));
}
