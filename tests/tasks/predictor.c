/* bx_predictor, and how a description names its task. */
#include "tasks/scenes.h"

#include <math.h>

TEST(a_description_names_or_implies_its_task) {
    bx_config *config = bx_config_new("resnet18", 3);
    assert_int_equal(bx_config_task(config), BX_TASK_CLASSIFY);
    /* Release 1.0.0 let programs keep any text of their own. */
    assert_ok(bx_config_set_text(config, "task", "segment"));
    assert_ok(bx_config_set_task(config, BX_TASK_MULTI_LABEL));
    assert_int_equal(bx_config_task(config), BX_TASK_MULTI_LABEL);
    assert_string_equal(bx_config_text(config, "task"), "segment");

    const char *path = test_temporary_path("config.json");
    for (bx_task task = BX_TASK_SEGMENT; task >= BX_TASK_CLASSIFY; task--) {
        assert_ok(bx_config_set_task(config, task));
        assert_ok(bx_write_config(path, config, NULL));
        assert_non_null(strstr(file_contents(path, NULL),
                               task >= BX_TASK_REGRESS ? "\"borax_format\": 2" : "\"borax_format\": 1"));
        bx_config *again = bx_read_config(path, NULL);
        assert_int_equal(bx_config_task(again), task);
        bx_config_free(again);
    }
    assert_error(bx_config_set_task(config, (bx_task)99), BX_ERROR_ARGUMENT, "99");
    bx_config_free(config);

    config = bx_read_config(put_text("later.json", "{\"borax_format\": 2.0, \"task\": \"pose\", "
                                                   "\"architecture\": \"lenet\", \"pretrained_cfg\": {}}"),
                            NULL);
    assert_none(bx_predictor_new(scoped(bx_model_new("lenet", NULL)), config, NULL), BX_ERROR_UNSUPPORTED,
                "\"pose\"");
    bx_config_free(config);
}

DEVICE_TEST(a_batch_gives_each_image_its_own_result) {
    bx_module *model = scoped(bx_model_new("lenet", BX_OPTS(model, .device = device)));
    bx_predictor *predictor =
        bx_predictor_new(model, NULL, BX_OPTS(predictor, .task = BX_TASK_CLASSIFY, .compile = true));
    bx_tensor *image = bx_read_image(put_image("a.png", 30, 50, 120, 1), NULL), *results[2];
    bx_tensor *good = bx_predictor_prepare(predictor, image), *bad = bx_mul_scalar(good, NAN);
    const bx_shape sizes[] = {BX_SHAPE(30, 50), BX_SHAPE(30, 50)};
    assert_ok(bx_predict_batch(predictor, bx_stack(BX_LIST(bad, good, good), 0), sizes, 2, results, NULL));
    assert_null(results[0]);
    assert_kind(results[1], BX_F64, BX_CPU, BX_SHAPE(10));
    assert_matches(
        bx_cast(results[1], BX_F32),
        bx_select(bx_softmax(bx_forward(model, bx_to_device(bx_unsqueeze(good, 0), device)), 1), 0, 0));

    assert_error(bx_predict_batch(predictor, bx_unsqueeze(good, 0), sizes, 2, results, NULL), BX_ERROR_SHAPE,
                 "2 or more");
    assert_refused(bx_predictor_draw(predictor, image, results[1]), BX_ERROR_UNSUPPORTED, "not drawn");
    assert_refused(bx_predict(predictor, bx_cast(image, BX_F32), NULL), BX_ERROR_DTYPE, "u8");
    assert_refused(bx_predict(NULL, image, NULL), BX_ERROR_ARGUMENT, "NULL");
    bx_assign(bx_module_variable(model, "fc3.bias"), bx_scalar(NAN));
    assert_refused(bx_predict(predictor, image, NULL), BX_ERROR_ARGUMENT, "not finite");
    bx_predictor_free(predictor);
    assert_none(bx_predictor_new(model, NULL, BX_OPTS(predictor, .task = BX_TASK_SEGMENT)), BX_ERROR_ARGUMENT,
                "a classifier, not a segmenter", "`borax classify`");
}
