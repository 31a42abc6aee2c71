#include "faults/rig.h"

#include <stdlib.h>
#include <string.h>

void rig_clear(rig *self) {
    bx_compiled_free(self->compiled);
    bx_loader_free(self->loader);
    bx_dataset_free(self->dataset);
    bx_plateau_free(self->plateau);
    bx_optimizer_free(self->optimizer);
    bx_module_free(self->model);
    bx_dict_free(self->dict);
    bx_free(self->variable);
    *self = (rig){self->device, self->path};
}

/* A bias before a batch norm has only rounding for a gradient, which Adam would magnify. */
bx_module *small_classifier(void) {
    return bx_nn_chain(BX_MODULES(bx_nn_conv(2, 8, BX_SHAPE(3, 3), NULL, BX_OPTS(nn_layer, .no_bias = true)),
                                  bx_nn_batch_norm(8, NULL), bx_nn_activation(bx_relu),
                                  bx_nn_dropout(0.25, NULL), bx_nn_flatten(), bx_nn_dense(32, 3, NULL)));
}

void rig_for_inference(rig *self) {
    self->model = small_classifier();
    assert_ok(bx_module_to_device(self->model, self->device));
    assert_ok(bx_module_init(self->model, 1));
    self->images = sample_tensor(self->device, BX_SHAPE(4, 2, 4, 4), 2);
    self->labels = host_upload(HOST_VALUES(0, 1, 2, 1), BX_I64, self->device);
}

void rig_for_training(rig *self) {
    rig_for_inference(self);
    assert_ok(bx_module_set_mode(self->model, BX_MODE_TRAIN));
    self->optimizer = bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(self->model),
                                       BX_OPTS(optimizer, .lr = 0.01, .epsilon = BX_SOME(1e-3)));
    require(self->optimizer);
}

void training_step(bx_list inputs, bx_tensor **outputs, void *context) {
    rig *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = bx_cross_entropy(bx_forward(self->model, inputs.items[0]), inputs.items[1], NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

bool is_thorough(void) {
    const char *setting = getenv("BORAX_TEST_THOROUGH");
    return setting && *setting && strcmp(setting, "0") != 0;
}
