/* Inference and training for any model of the zoo. */
#include "kinds.h"

#include <math.h>

/* Every layer, whatever the harm. The CPU calibrates, since it has no kernels to compile for that. */
static void quantise(subject *self) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *some = bx_cast(bx_to_device(bx_slice(self->inputs[0], 0, 0, 2, 1), BX_CPU), BX_F32);
    bx_module_to_device(self->model, BX_CPU);
    bx_module_to_dtype(self->model, BX_F32);
    bx_module_quantize(self->model, BX_LIST(some), NULL,
                       BX_OPTS(quantize, .dtype = self->what->levels, .tolerance = INFINITY));
    bx_module_to_dtype(self->model, self->what->dtype);
    bx_module_to_device(self->model, self->device);
    if (bx_scope_end(scope) != BX_OK) bx_raise(bx_last_status(), bx_last_error());
}

static void set_up_inference(subject *self) {
    const workload *what = self->what;
    self->model = bx_model_new(what->model, BX_OPTS(model, .device = self->device, .dropout = BX_SOME(0)));
    replace_zero_parameters(self);
    if (what->dtype) bx_module_to_dtype(self->model, what->dtype);
    if (self->is_reference) bx_module_to_dtype(self->model, BX_F32);
    bx_shape shape = bx_model_input_shape(self->model);
    shape.dims[0] = sized(self, what->shape.dims[0], 2);
    add_floats(self, shape, BX_LAYOUT_CHANNELS_LAST);
    if (what->levels && !self->is_reference) quantise(self);
}

static void run_inference(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = bx_forward(((subject *)context)->model, inputs.items[0]);
}

static void set_up_training(subject *self) {
    set_up_inference(self);
    if (bx_scope_status() != BX_OK) return;
    int64_t classes = bx_dim(bx_module_variable(bx_model_classifier(self->model), "weight"), 0);
    add_integers(self, BX_SHAPE(bx_dim(self->inputs[0], 0)), classes);
}

const workload_kind zoo_inference = {set_up_inference, .run = run_inference};
const workload_kind zoo_training = {set_up_training, .loss = classification_loss, .rule = &sgd_with_momentum};
