/* Running out of memory while building, moving, running, training and compiling a model. */
#include "faults/sweep.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/runtime/stream.h"
#endif

#define HALF_WAY "may have changed"

static void build(rig *self) {
    bx_module_free(self->model);
    self->model = small_classifier();
    if (bx_module_to_device(self->model, self->device) == BX_OK) bx_module_init(self->model, 1);
}

DEVICE_TEST(building_a_model) {
    sweep(device, &(scenario){.work = build});
}

static void move_to_f64(rig *self) {
    bx_module_to_dtype(self->model, BX_F64);
}

DEVICE_TEST(converting_a_model) {
    sweep(device, &(scenario){.set_up = rig_for_inference, .work = move_to_f64});
}

static void start_on_the_cpu(rig *self) {
    self->model = small_classifier();
    assert_ok(bx_module_init(self->model, 1));
}

static void move_to_the_device(rig *self) {
    bx_module_to_device(self->model, self->device);
}

static void move_to_the_cpu(rig *self) {
    bx_module_to_device(self->model, BX_CPU);
}

GPU_TEST(moving_a_model_there) {
    sweep(device, &(scenario){.set_up = start_on_the_cpu, .work = move_to_the_device});
}

GPU_TEST(moving_a_model_back) {
    sweep(device, &(scenario){.set_up = rig_for_inference, .work = move_to_the_cpu});
}

/* ---- Eager ---- */

static void infer(rig *self) {
    self->results[0] = bx_to_device(bx_forward(self->model, self->images), BX_CPU);
}

DEVICE_TEST(inference) {
    sweep(device, &(scenario){.set_up = rig_for_inference, .work = infer});
}

static void start_transformer(rig *self) {
    self->model = bx_nn_transformer_block(8, 2, 8, NULL);
    assert_ok(bx_module_to_device(self->model, self->device));
    assert_ok(bx_module_init(self->model, 1));
    self->images = sample_tensor(self->device, BX_SHAPE(2, 3, 8), 2);
}

DEVICE_TEST(inference_with_attention) {
    sweep(device, &(scenario){.set_up = start_transformer, .work = infer});
}

static void start_recurrent(rig *self) {
    self->model = bx_nn_gru(8, 4, BX_OPTS(nn_recurrent, .bidirectional = true));
    assert_ok(bx_module_to_device(self->model, self->device));
    assert_ok(bx_module_init(self->model, 1));
    self->images = sample_tensor(self->device, BX_SHAPE(3, 2, 8), 2);
}

static bx_tensor *first_step_times_last(bx_tensor *x, void *model) {
    bx_tensor *steps = bx_forward(model, x);
    return bx_sum(bx_mul(bx_select(steps, 0, 0), bx_select(steps, 0, -1)), NULL);
}

static void differentiate_steps(rig *self) {
    self->results[0] = bx_to_device(bx_gradient(first_step_times_last, self->model, self->images), BX_CPU);
}

DEVICE_TEST(a_recurrent_layers_gradient) {
    sweep(device, &(scenario){.set_up = start_recurrent, .work = differentiate_steps});
}

static void step(rig *self) {
    training_step(BX_LIST(self->images, self->labels), self->results, self);
}

DEVICE_TEST(a_first_training_step) {
    sweep(device, &(scenario){.set_up = rig_for_training, .work = step, .runs_forward = true});
}

static void take_a_first_step(rig *self) {
    rig_for_training(self);
    step(self);
}

DEVICE_TEST(a_later_training_step) {
    sweep(device, &(scenario){.set_up = take_a_first_step, .work = step, .runs_forward = true});
}

static void near_a_plateau(rig *self) {
    rig_for_training(self);
    assert_ok(
        bx_optimizer_add_group(self->optimizer, BX_LIST(bx_module_parameters(self->model).items[0]), NULL));
    self->plateau = bx_plateau_new(BX_OPTS(plateau, .patience = BX_SOME(0), .optimizer = self->optimizer));
    require(!bx_plateau_reached(self->plateau, 1));
}

static void reach_the_plateau(rig *self) {
    require(bx_plateau_reached(self->plateau, 1));
}

DEVICE_TEST(lowering_rates_on_a_plateau) {
    sweep(device, &(scenario){.set_up = near_a_plateau, .work = reach_the_plateau});
}

/* ---- Compiled ---- */

static void call_inference(rig *self) {
    if (!self->compiled) self->compiled = bx_compile(bx_module_function, self->model, 1, NULL);
    if (self->compiled) bx_call(self->compiled, BX_LIST(self->images), self->results);
}

DEVICE_TEST(compiling_inference) {
    sweep(device, &(scenario){.set_up = rig_for_inference, .work = call_inference});
}

/* New weights make the replay fold and pack them again. */
static void compile_inference(rig *self) {
    rig_for_inference(self);
    call_inference(self);
    bx_tensor *weight = bx_module_parameters(self->model).items[0];
    assert_ok(bx_assign(weight, bx_neg(weight)));
}

DEVICE_TEST(replaying_inference) {
    sweep(device, &(scenario){.set_up = compile_inference, .work = call_inference});
}

static void call_step(rig *self) {
    if (!self->compiled) self->compiled = bx_compile(training_step, self, 1, NULL);
    if (self->compiled) bx_call(self->compiled, BX_LIST(self->images, self->labels), self->results);
}

DEVICE_TEST(compiling_a_training_step) {
    sweep(device, &(scenario){.set_up = rig_for_training, .work = call_step, .admission = HALF_WAY});
}

static void compile_step(rig *self) {
    rig_for_training(self);
    call_step(self);
}

DEVICE_TEST(replaying_a_training_step) {
    sweep(device, &(scenario){.set_up = compile_step, .work = call_step, .admission = HALF_WAY});
}

/* Each loss is held, so each call writes to a new address, and a GPU takes to copying it out of its graph. */
static void call_step_often(rig *self) {
    rig_for_training(self);
    for (int i = 0; i < 6; i++) call_step(self);
}

GPU_TEST(replaying_a_training_step_through_copies) {
    bx_set_deterministic(true);
    sweep(device, &(scenario){.set_up = call_step_often, .work = call_step, .admission = HALF_WAY});
}

/* ---- The libraries' kernels, planned afresh ---- */

static void forget_plans(bx_device device) {
#if BORAX_HAVE_CUDA
    bxi_stream *stream = device.kind == BX_DEVICE_CUDA ? bxi_stream_peek(device.index) : NULL;
    if (!stream) return;
    bxi_cache_clear(&stream->functions);
    bxi_cache_clear(&stream->choices);
#else
    (void)device;
#endif
}

static void start_wide_model(rig *self) {
    self->model = bx_nn_chain(BX_MODULES(bx_nn_conv(16, 32, BX_SHAPE(3, 3), NULL, NULL), bx_nn_flatten(),
                                         bx_nn_dense(2048, 16, NULL)));
    assert_ok(bx_module_to_device(self->model, self->device));
    assert_ok(bx_module_init(self->model, 1));
    self->images = sample_tensor(self->device, BX_SHAPE(16, 16, 10, 10), 2);
    forget_plans(self->device);
}

static void differentiate(rig *self) {
    bx_tensor *weight = bx_module_variable(self->model, "0.weight");
    bx_tape *tape = bx_record(BX_LIST(self->images, weight));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_forward(self->model, self->images), NULL));
    self->results[0] = bx_grad(grads, self->images);
    self->results[1] = bx_grad(grads, weight);
}

DEVICE_TEST(planning_large_products) {
    sweep(device, &(scenario){.set_up = start_wide_model, .work = differentiate});
}

GPU_TEST(tuning_large_products) {
    sweep(device, &(scenario){.set_up = start_wide_model, .work = call_inference});
}
