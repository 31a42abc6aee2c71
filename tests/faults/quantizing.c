/* Running out of memory while quantising a model, and in its plans. */
#include "faults/sweep.h"

static void quantise(rig *self) {
    bx_module_quantize(self->model, BX_LIST(self->images), NULL, BX_OPTS(quantize, .tolerance = 1));
}

TEST(quantizing_a_model) {
    sweep(BX_CPU, &(scenario){.set_up = rig_for_inference, .work = quantise});
}

static void start_quantised(rig *self) {
    rig_for_inference(self);
    quantise(self);
    self->compiled = bx_compile(bx_module_function, self->model, 1, NULL);
}

static void call_with_two_shapes(rig *self) {
    bx_call(self->compiled, BX_LIST(self->images), &self->results[0]);
    bx_call(self->compiled, BX_LIST(bx_slice(self->images, 0, 0, 1, 1)), &self->results[1]);
}

TEST(two_plans_of_a_quantized_model) {
    sweep(BX_CPU, &(scenario){.set_up = start_quantised, .work = call_with_two_shapes});
}
