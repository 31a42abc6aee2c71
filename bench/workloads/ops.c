/* Single ops, and their gradients. */
#include "kinds.h"

/* Under --small, a batch has two members, and a lone axis a few thousand. */
static bx_shape input_shape(const subject *self) {
    bx_shape shape = self->what->shape;
    shape.dims[0] = sized(self, shape.dims[0], shape.rank > 1 ? 2 : 5000);
    return shape;
}

static void set_up_one_input(subject *self) {
    add_floats(self, input_shape(self), self->what->layout);
}

/* ---- Resampling ---- */

static void run_upsample(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_resize(inputs.items[0], BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_LINEAR,
                                                    .align_corners = true));
}

/* The forward pass is taped once, so that only the backward one is timed. */
static void set_up_upsample_gradient(subject *self) {
    self->taped_input = random_floats(self, input_shape(self), self->what->layout);
    self->tape = bx_record(BX_LIST(self->taped_input));
    run_upsample(BX_LIST(self->taped_input), &self->taped_output, NULL);
    bx_tape_stop(self->tape);
    add_floats(self, bx_shape_of(self->taped_output), self->what->layout);
}

static void run_upsample_gradient(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_grads *grads =
        bx_pullback(self->tape, BX_LIST(self->taped_output), inputs, BX_OPTS(pullback, .keep_tape = true));
    outputs[0] = bx_grad(grads, self->taped_input);
}

static void set_up_warp(subject *self) {
    int64_t batch = sized(self, 16, 2), side = sized(self, 128, 16);
    add_floats(self, BX_SHAPE(batch, 32, side, side), BX_LAYOUT_ROW_MAJOR);
    add_input(self, bx_uniform(self->generator, BX_SHAPE(batch, side, side, 2), -1, 1, NULL));
}

static void run_warp(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_tape *tape = bx_record(inputs);
    bx_tensor *warped = bx_grid_sample(inputs.items[0], inputs.items[1], NULL);
    bx_grads *grads = bx_backward(tape, bx_sum(bx_square(warped), NULL));
    for (size_t i = 0; i < inputs.count; i++) outputs[i] = bx_grad(grads, inputs.items[i]);
}

const workload_kind upsample_forward = {set_up_one_input, .run = run_upsample};
const workload_kind upsample_gradient = {set_up_upsample_gradient, .run = run_upsample_gradient,
                                         .changes_state = true};
const workload_kind warp_gradient = {set_up_warp, .run = run_warp, .output_count = 2,
                                     .is_checked_on_cpu = true};

/* ---- Convolution ---- */

static void set_up_conv(subject *self) {
    set_up_one_input(self);
    self->model = bx_module_new("Filters", NULL);
    bx_tensor *weight = random_floats(self, BX_SHAPE(128, 64, 3, 3), BX_LAYOUT_CHANNELS_LAST);
    bx_module_register(self->model, "weight", weight, BX_ROLE_PARAMETER);
}

static void run_conv(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    int64_t low = !self->what->is_asymmetric;
    outputs[0] = bx_conv(inputs.items[0], bx_module_variable(self->model, "weight"), NULL,
                         BX_OPTS(conv, .stride = {2, 2}, .pad_lo = {low, low}, .pad_hi = {1, 1}));
}

const workload_kind strided_conv = {set_up_conv, .run = run_conv};

/* ---- A function of each slice ---- */

static bx_tensor *standardise_and_squash(bx_tensor *slice, void *context) {
    (void)context;
    bx_tensor *centred = bx_sub(slice, bx_mean(slice, NULL));
    return bx_tanh(bx_mul(centred, bx_rsqrt(bx_add_scalar(bx_mean(bx_mul(centred, centred), NULL), 1e-5))));
}

static bx_tensor *sum_over_slices(bx_tensor *x, void *context) {
    return bx_sum(bx_mapslices(standardise_and_squash, context, x, BX_AXES(1, 2), NULL), NULL);
}

static void run_mapslices(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = bx_gradient(sum_over_slices, context, inputs.items[0]);
}

const workload_kind mapslices_gradient = {set_up_one_input, .run = run_mapslices};

/* ---- Attention ---- */

static bx_shape heads_shape(const subject *self) {
    return BX_SHAPE(sized(self, 4, 1), sized(self, 16, 2), sized(self, 4096, 48), 128);
}

static void set_up_attention(subject *self) {
    for (int i = 0; i < 3; i++) add_floats(self, heads_shape(self), BX_LAYOUT_ROW_MAJOR);
}

static void run_attention(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] =
        bx_attention(inputs.items[0], inputs.items[1], inputs.items[2], BX_OPTS(attention, .causal = true));
}

/* The last input is the result's gradient. */
static void set_up_attention_gradient(subject *self) {
    set_up_attention(self);
    add_floats(self, heads_shape(self), BX_LAYOUT_ROW_MAJOR);
}

static void run_attention_gradient(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_vjp(run_attention, context, (bx_list){3, inputs.items}, BX_LIST(inputs.items[3]), NULL, outputs);
}

const workload_kind attention_forward = {set_up_attention, .run = run_attention};
const workload_kind attention_gradient = {set_up_attention_gradient, .run = run_attention_gradient,
                                          .output_count = 3};

/* ---- Along an axis ---- */

static void run_argsort(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_argsort(inputs.items[0], 0, NULL);
}

static void run_top_k(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    bx_top_k(inputs.items[0], -1, 50, &outputs[0], &outputs[1], NULL);
}

static void run_cumsum(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_cumsum(inputs.items[0], 0);
}

const workload_kind stable_argsort = {set_up_one_input, .run = run_argsort, .is_checked_on_cpu = true,
                                      .is_exact = true};
const workload_kind top_fifty = {set_up_one_input, .run = run_top_k, .output_count = 2,
                                 .is_checked_on_cpu = true, .is_exact = true};
const workload_kind running_sum = {set_up_one_input, .run = run_cumsum, .is_checked_on_cpu = true};
