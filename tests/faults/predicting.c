/* Predictors and their pictures, when memory runs out. */
#include "faults/sweep.h"
#include "tasks/scenes.h"

static void predict(rig *self, bx_task task) {
    bx_predictor *predictor =
        bx_predictor_load(self->path, BX_OPTS(predictor, .task = task, .device = self->device));
    bx_tensor *image = bx_full(BX_SHAPE(30, 40, 3), 100, BX_OPTS(tensor, BX_U8));
    if (predictor) self->results[0] = bx_predict(predictor, image, NULL);
    if (predictor && task == BX_TASK_SEGMENT)
        self->results[1] = bx_predictor_draw(predictor, image, self->results[0]);
    bx_predictor_free(predictor);
}

static void segment_and_draw(rig *self) {
    predict(self, BX_TASK_SEGMENT);
}

static void embed(rig *self) {
    predict(self, BX_TASK_EMBED);
}

static void detect(rig *self) {
    predict(self, BX_TASK_DETECT);
}

static void build_detector(rig *self) {
    bx_module *model = bx_model_new(self->path, BX_OPTS(model, .uninitialized = true));
    if (bx_module_check(model) == BX_OK)
        self->results[0] = bx_full(BX_RANK0, (double)bx_module_parameter_count(model), NULL);
    bx_module_free(model);
}

static const char *put_model(const char *name) {
    assert_ok(bx_model_save(scoped(bx_model_new(name, BX_OPTS(model, .height = 28, .width = 28))),
                            test_temporary_path(name), NULL));
    return test_temporary_path(name);
}

TEST(segmenting_and_drawing) {
    sweep(device, &(scenario){put_model("unet_lenet"), .work = segment_and_draw});
}

TEST(detecting_objects) {
    sweep(device, &(scenario){put_model("fcos_lenet"), .work = detect});
}

TEST(building_a_detector_of_transformers) {
    sweep(device, &(scenario){test_source_path("tests/data/boxes/rt_detr"), .work = build_detector});
    sweep(device, &(scenario){test_source_path("tests/data/boxes/detr"), .work = build_detector});
}

TEST(embedding_an_image) {
    sweep(device, &(scenario){put_model("lenet"), .work = embed});
}
