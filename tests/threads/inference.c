/* Threads share models. Each model meets the crowd unused, so that its caches and plans are made under
 * contention. */
#include "nn/modules.h"
#include "threads/crowd.h"

enum {
    SHAPES = 3,
    ROUNDS = 3,
    WAVES = 12
};

typedef struct service {
    bx_module *model;
    bx_compiled *compiled;
    bx_device device;
    bx_precision precision;
    int wave;
    bx_tensor *inputs[SHAPES], *expected[SHAPES];
} service;

static bx_module *conv(int64_t in, int64_t out, int64_t side, int64_t groups) {
    return bx_nn_conv(in, out, BX_SHAPE(side, side),
                      BX_OPTS(conv, .pad = {side / 2, side / 2}, .groups = groups), NULL);
}

/* Dense, depthwise, grouped and pointwise convolutions take different kernels. */
static bx_module *image_net(void) {
    return bx_nn_chain(BX_MODULES(conv(3, 32, 3, 1), bx_nn_batch_norm(32, NULL), bx_nn_activation(bx_relu),
                                  bx_nn_skip(conv(32, 32, 3, 1), NULL), bx_nn_max_pool(BX_SHAPE(2, 2), NULL),
                                  conv(32, 32, 3, 32), conv(32, 32, 3, 8), bx_nn_group_norm(32, 4, NULL),
                                  conv(32, 64, 1, 1), bx_nn_dropout(0.1, NULL), bx_nn_global_mean_pool(),
                                  bx_nn_flatten(), bx_nn_dense(64, 5, NULL)));
}

static bx_module *token_net(void) {
    return bx_nn_chain(BX_MODULES(bx_nn_transformer_block(32, 2, 64, NULL), bx_nn_dense(32, 5, NULL)));
}

static void forward(bx_list inputs, bx_tensor **outputs, void *model) {
    outputs[0] = bx_forward(model, inputs.items[0]);
}

/* Takes two models with the same weights. The batch, which is the first axis, varies. */
static service open_service(bx_module *model, bx_module *twin, bx_shape shape, bx_device device) {
    /* There are more shapes than plans, so plans are dropped while other threads run them. */
    service self = {model, bx_compile(forward, model, 1, BX_OPTS(compile, .max_plans = SHAPES - 1)), device};
    for (int i = 0; i < SHAPES; i++) {
        shape.dims[0] = i + 1;
        self.inputs[i] = sample_tensor(device, shape, (uint64_t)i);
        self.expected[i] = bx_forward(twin, self.inputs[i]);
    }
    return self;
}

static service open_image_service(bx_device device) {
    return open_service(ready(image_net(), device), ready(image_net(), device), BX_SHAPE(1, 3, 12, 12),
                        device);
}

static void answer(const service *self, int which, bool is_compiled) {
    bx_tensor *x = self->inputs[which % SHAPES], *y;
    bx_set_precision(self->precision);
    if (is_compiled)
        bx_call(self->compiled, BX_LIST(x), &y);
    else
        y = bx_forward(self->model, x);
    raise_unless_near(y, self->expected[which % SHAPES], self->precision == BX_PRECISION_FULL ? 1e-4 : 5e-2);
}

/* Half of the threads have a team of their own. */
static void serve(int index, void *context) {
    bx_set_threads(1 + index % 2);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        bx_scope scope = bx_scope_begin();
        answer(context, index / 2 + round / 2, round % 2);
        bx_scope_end(scope);
    }
}

static void serve_and_close(service self, crowd_member *member) {
    run_crowd(member, &self);
    bx_compiled_free(self.compiled);
}

DEVICE_TEST(convolutions_run_eager_and_compiled_at_once) {
    serve_and_close(open_image_service(device), serve);
}

DEVICE_TEST(attention_runs_eager_and_compiled_at_once) {
    serve_and_close(
        open_service(ready(token_net(), device), ready(token_net(), device), BX_SHAPE(1, 24, 32), device),
        serve);
}

DEVICE_TEST(mixed_precision_shares_its_lowered_weights) {
    service self = open_image_service(device);
    self.precision = BX_PRECISION_BF16;
    serve_and_close(self, serve);
}

static bx_module *imported(bx_device device) {
    return scoped(
        bx_onnx_load(test_source_path("tests/data/onnx/classifier.onnx"), BX_OPTS(onnx, .device = device)));
}

DEVICE_TEST(an_imported_model_is_shared) {
    test_needs("ONNX");
    serve_and_close(open_service(imported(device), imported(device), BX_SHAPE(1, 3, 8, 8), device), serve);
}

static void answer_once(int index, void *context) {
    const service *self = context;
    bx_set_threads(1);
    answer(self, self->wave / 4, (index + self->wave) % 2);
}

DEVICE_TEST(short_threads_follow_new_weights) {
    service self = open_image_service(device);
    for (; self.wave < WAVES; self.wave++) {
        bx_list weights = bx_module_parameters(self.model);
        /* The values stay, but what was packed or folded from them is stale. */
        for (size_t i = 0; i < weights.count && self.wave % 3 == 2; i++)
            assert_ok(bx_assign(weights.items[i], bx_mul_scalar(weights.items[i], 1)));
        run_crowd(answer_once, &self);
    }
    bx_compiled_free(self.compiled);
}

static void serve_or_inspect(int index, void *context) {
    const service *self = context;
    if (index > 0) serve(index, context);
    for (int i = 0; index == 0 && i < 50; i++) {
        bx_memory_info stats = {sizeof stats};
        bx_memory_describe(self->device, &stats);
        bx_memory_trim(self->device);
        bx_memory_reset_peak(self->device);
        bx_sum(bx_module_parameters(self->model).items[0], NULL);
    }
}

DEVICE_TEST(memory_is_trimmed_while_others_run) {
    serve_and_close(open_image_service(device), serve_or_inspect);
}

static bx_tensor *saliency(bx_module *model, bx_tensor *x) {
    bx_tape *tape = bx_record(BX_LIST(x));
    return bx_grad(bx_backward(tape, bx_sum(bx_square(bx_forward(model, x)), NULL)), x);
}

static void explain(int index, void *context) {
    const service *self = context;
    for (int round = 0; round < 2; round++)
        raise_unless_near(saliency(self->model, self->inputs[index % 2]), self->expected[index % 2], 1e-3);
}

DEVICE_TEST(each_thread_tapes_the_shared_model) {
    service self = open_image_service(device);
    bx_module *twin = ready(image_net(), device);
    for (int i = 0; i < 2; i++) self.expected[i] = saliency(twin, self.inputs[i]);
    serve_and_close(self, explain);
}

/* Every value that is assigned is uniform, so a read that overlapped a write would not be. */
static void assign_or_read(int index, void *variable) {
    for (int i = 0; i < 200; i++) {
        bx_scope scope = bx_scope_begin();
        if (index == 0) bx_assign(variable, bx_add_scalar(variable, 1));
        bx_tensor *copy = bx_mul_scalar(variable, 2);
        raise_unless_near(bx_min(copy, NULL), bx_max(copy, NULL), 0);
        bx_scope_end(scope);
    }
}

DEVICE_TEST(a_variable_is_read_whole_while_it_is_assigned) {
    bx_tensor *variable = bx_variable(
        bx_to_layout(bx_ones(BX_SHAPE(256), BX_OPTS(tensor, .device = device)), BX_LAYOUT_ROW_MAJOR));
    run_crowd(assign_or_read, variable);
    assert_elements(bx_mean(variable, NULL), 201);
    bx_free(variable);
}

/* Each thread's failure names the same layer, and passes on an error tensor that all of them hold. */
static void fail_and_recover(int index, void *context) {
    const service *self = context;
    bx_tensor *y;
    bx_forward(self->model, self->inputs[2]);
    bx_call(self->compiled, BX_LIST(self->inputs[1]), &y);
    bool has_failed = bx_scope_status() != BX_OK && bx_status_of(y) == BX_ERROR_SHAPE;
    bx_clear_error();
    if (!has_failed) bx_raise(BX_ERROR_ARGUMENT, "bad inputs were accepted");
    answer(self, 0, index % 2);
}

DEVICE_TEST(errors_stay_with_their_threads) {
    service self = open_image_service(device);
    self.inputs[1] = sample_tensor(device, BX_SHAPE(1, 4, 12, 12), 1);
    self.inputs[2] = bx_add(self.inputs[0], self.inputs[1]);
    assert_refused(self.inputs[2], BX_ERROR_SHAPE, "add");
    serve_and_close(self, fail_and_recover);
}
