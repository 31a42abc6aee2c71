/* Each workload mirrors the one of its name in peers.py. */
#include "bench.h"

#include <stdlib.h>
#include <string.h>

/* The reference gets the very numbers that a half-precision run does. */
static bx_tensor *random_input(subject *self, bx_shape shape, bx_layout layout) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_normal(self->generator, shape, 0, 1, BX_OPTS(tensor, .dtype = self->what->dtype));
    return bx_scope_return(scope, bx_to_layout(self->is_reference ? bx_cast(x, BX_F32) : x, layout));
}

static void add_input(subject *self, bx_tensor *x) {
    self->inputs[self->input_count++] = x;
}

/* ---- Models ---- */

/* Fresh models start some scales and heads at zero, which would hide errors in the layers before them. */
static void disturb_parameters(subject *self) {
    bx_list parameters = bx_module_parameters(self->model);
    for (size_t i = 0; i < parameters.count; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *parameter = parameters.items[i];
        if (!bx_item(bx_any(parameter, NULL)))
            bx_assign(parameter,
                      bx_normal(self->generator, bx_shape_of(parameter), 0, 0.05, BX_LIKE(parameter)));
        bx_free(bx_scope_return(scope, parameter));
    }
}

static void set_up_inference(subject *self) {
    const workload *what = self->what;
    self->model = bx_model_new(what->model, BX_OPTS(model, .device = self->device, .dropout = BX_SOME(0)));
    disturb_parameters(self);
    if (what->dtype) bx_module_to_dtype(self->model, what->dtype);
    if (self->is_reference) bx_module_to_dtype(self->model, BX_F32);
    bx_shape shape = bx_model_input_shape(self->model);
    shape.dims[0] = what->shape.dims[0];
    add_input(self, random_input(self, shape, BX_LAYOUT_CHANNELS_LAST));
}

static void run_inference(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = bx_forward(((subject *)context)->model, inputs.items[0]);
}

static void set_up_training(subject *self) {
    set_up_inference(self);
    bx_module_set_mode(self->model, BX_MODE_TRAIN);
    add_input(self, bx_random_integers(self->generator, BX_SHAPE(self->what->shape.dims[0]), 0, 1000, NULL));
    self->optimizer = bx_optimizer_new(BX_RULE_SGD, bx_module_parameters(self->model),
                                       BX_OPTS(optimizer, .lr = 0.01, .momentum = 0.9));
}

/* Gives the loss and the head's gradient. */
static void run_training(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = bx_cross_entropy(bx_forward(self->model, inputs.items[0]), inputs.items[1], NULL);
    bx_grads *grads = bx_backward(tape, outputs[0]);
    outputs[1] = bx_grad(grads, bx_module_variable(bx_model_classifier(self->model), "weight"));
    bx_optimizer_step(self->optimizer, grads);
}

/* ---- Single ops ---- */

static void set_up_one_input(subject *self) {
    add_input(self, random_input(self, self->what->shape, self->what->layout));
}

static void run_upsample(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_resize(inputs.items[0], BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_LINEAR,
                                                    .align_corners = true));
}

/* The forward pass is taped once, so that only the backward one is timed. */
static void set_up_upsample_gradient(subject *self) {
    self->taped_input = random_input(self, self->what->shape, self->what->layout);
    self->tape = bx_record(BX_LIST(self->taped_input));
    run_upsample(BX_LIST(self->taped_input), &self->taped_output, NULL);
    bx_tape_stop(self->tape);
    add_input(self, random_input(self, bx_shape_of(self->taped_output), self->what->layout));
}

static void run_upsample_gradient(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_grads *grads =
        bx_pullback(self->tape, BX_LIST(self->taped_output), inputs, BX_OPTS(pullback, .keep_tape = true));
    outputs[0] = bx_grad(grads, self->taped_input);
}

static void set_up_conv(subject *self) {
    set_up_one_input(self);
    self->variables[0] = bx_variable(random_input(self, BX_SHAPE(128, 64, 3, 3), BX_LAYOUT_CHANNELS_LAST));
}

static void run_conv(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    int64_t low = !self->what->is_asymmetric;
    outputs[0] = bx_conv(inputs.items[0], self->variables[0], NULL,
                         BX_OPTS(conv, .stride = {2, 2}, .pad_lo = {low, low}, .pad_hi = {1, 1}));
}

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

static void set_up_housing(subject *self) {
    set_up_one_input(self);
    add_input(self, random_input(self, BX_SHAPE(506, 1), BX_LAYOUT_ROW_MAJOR));
    self->variables[0] =
        bx_variable(bx_mul_scalar(random_input(self, BX_SHAPE(13, 1), BX_LAYOUT_ROW_MAJOR), 0.1));
    self->variables[1] = bx_variable(bx_zeros(BX_SHAPE(1), BX_OPTS(tensor, .device = self->device)));
}

static void run_housing(bx_list inputs, bx_tensor **outputs, void *context) {
    const subject *self = context;
    bx_tensor *w = self->variables[0], *b = self->variables[1];
    bx_tape *tape = bx_record(BX_LIST(w, b));
    outputs[0] = bx_mean(bx_square(bx_sub(inputs.items[1], bx_add(bx_matmul(inputs.items[0], w), b))), NULL);
    bx_grads *grads = bx_backward(tape, outputs[0]);
    outputs[1] = bx_grad(grads, w);
    bx_assign(w, bx_sub(w, bx_mul_scalar(outputs[1], 0.1)));
    bx_assign(b, bx_sub(b, bx_mul_scalar(bx_grad(grads, b), 0.1)));
}

/* ---- The table ---- */

static const workload_kind inference = {set_up_inference, run_inference, 1};
static const workload_kind training = {set_up_training, run_training, 2, true};
static const workload_kind upsample = {set_up_one_input, run_upsample, 1};
static const workload_kind upsample_gradient = {set_up_upsample_gradient, run_upsample_gradient, 1, true};
static const workload_kind conv = {set_up_conv, run_conv, 1};
static const workload_kind mapslices = {set_up_one_input, run_mapslices, 1};
static const workload_kind housing = {set_up_housing, run_housing, 2, true};

// clang-format off
#define BATCH(size) {1, {size}}
#define IMAGES(batch, size) {4, {batch, 64, size, size}}

const workload workloads[] = {
    {"vgg19-b1-tf32",          &inference, BATCH(1), .precision = BX_PRECISION_TF32, .model = "vgg19"},
    {"vgg19-b64-bf16",         &inference, BATCH(64), BX_BF16, .model = "vgg19"},
    {"resnet50-b1-bf16",       &inference, BATCH(1), BX_BF16, .model = "resnet50"},
    {"resnet50-b256-bf16",     &inference, BATCH(256), BX_BF16, .model = "resnet50"},
    {"resnet50-train-b256",    &training, BATCH(256), .precision = BX_PRECISION_BF16, .model = "resnet50"},
    {"vit-b16-train-b128",     &training, BATCH(128), .precision = BX_PRECISION_BF16, .model = "vit_base_patch16_224"},
    {"upsample-fwd-nchw",      &upsample, IMAGES(32, 128)},
    {"upsample-fwd-nhwc",      &upsample, IMAGES(32, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"upsample-bwd-nchw",      &upsample_gradient, IMAGES(32, 128)},
    {"upsample-bwd-nhwc",      &upsample_gradient, IMAGES(32, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"conv-asym",              &conv, IMAGES(64, 112), BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST, .is_asymmetric = true},
    {"conv-sym",               &conv, IMAGES(64, 112), BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST},
    {"mapslices-grad",         &mapslices, {3, {4096, 64, 64}}},
    {"housing-step",           &housing, {2, {506, 13}}},
    {"cpu-vgg19-b1",           &inference, BATCH(1), .model = "vgg19"},
    {"cpu-resnet50-b1",        &inference, BATCH(1), .model = "resnet50"},
    {"cpu-resnet50-b16",       &inference, BATCH(16), .model = "resnet50"},
    {"cpu-mobilenetv3-b1",     &inference, BATCH(1), .model = "mobilenetv3_large_100"},
    {"cpu-resnet18-train-b16", &training, BATCH(16), .model = "resnet18"},
    {"cpu-upsample-fwd",       &upsample, IMAGES(8, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"cpu-upsample-bwd",       &upsample_gradient, IMAGES(8, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"cpu-housing-step",       &housing, {2, {506, 13}}, .is_always_eager = true},
};
// clang-format on

const size_t workload_count = sizeof workloads / sizeof workloads[0];

static bool skip_word(const char **text, const char *word) {
    bool is_there = !strncmp(*text, word, strlen(word));
    if (is_there) *text += strlen(word);
    return is_there;
}

bool parse_model_workload(const char *name, workload *result, char *model, size_t capacity) {
    const char *rest = name;
    bool is_for_cpu = skip_word(&rest, "cpu-");
    size_t length = strcspn(rest, "-");
    if (length >= capacity) return false;
    (void)snprintf(model, capacity, "%.*s", (int)length, rest);
    rest += length;
    bool trains = skip_word(&rest, "-train");
    if (!skip_word(&rest, "-b")) return false;
    char *end;
    *result =
        (workload){name, trains ? &training : &inference, BATCH(strtol(rest, &end, 10)), .model = model};
    if (trains && !is_for_cpu) result->precision = BX_PRECISION_BF16;
    if (!strcmp(end, "-tf32")) result->precision = BX_PRECISION_TF32;
    if (!trains)
        result->dtype = !strcmp(end, "-bf16") ? BX_BF16 : !strcmp(end, "-f16") ? BX_F16 : BX_DTYPE_DEFAULT;
    return result->shape.dims[0] > 0 && (!*end || result->dtype || result->precision == BX_PRECISION_TF32);
}

void subject_set_up(subject *self) {
    self->generator = bx_generator(0, self->device);
    self->what->kind->set_up(self);
}

void subject_free(subject *self) {
    bx_optimizer_free(self->optimizer);
    bx_module_free(self->model);
    bx_free(self->generator);
    for (size_t i = 0; i < MOST_TENSORS; i++) bx_free(self->variables[i]);
}
