/* Jacobians, Hessians, the gradient check, checkpointing and users' ops. */
#include "support/tensors.h"

#include <math.h>

static bx_tensor *outer_square(bx_tensor *x, void *context) {
    (void)context;
    return bx_mul(bx_unsqueeze(x, 1), x);
}

static bx_tensor *product(bx_tensor *x, void *context) {
    (void)context;
    return bx_prod(x, NULL);
}

DEVICE_TEST(jacobians_and_hessians) {
    for (int forward = 0; forward < 2; forward++) {
        bx_tensor *jacobian =
            bx_jacobian(outer_square, NULL, VECTOR(device, 2, 3), BX_OPTS(jacobian, .forward = forward));
        assert_kind(jacobian, BX_F32, device, BX_SHAPE(2, 2, 2));
        assert_elements(jacobian, 4, 0, 3, 2, 3, 2, 0, 6);
    }
    assert_elements(bx_hessian(product, NULL, VECTOR(device, 2, 3, 5)), 0, 5, 3, 5, 0, 2, 3, 2, 0);
    assert_elements(bx_hessian(product, NULL, VECTOR(device, 0, 0, 5)), 0, 5, 0, 5, 0, 0, 0, 0, 0);
}

static bx_tensor *dropped(bx_tensor *x, void *generator) {
    return bx_dropout(bx_broadcast(bx_sum(x, NULL), BX_SHAPE(16)), generator, 0.5, NULL);
}

TEST(a_jacobians_columns_share_their_draws) {
    bx_tensor *generator = bx_generator(1, BX_CPU);
    bx_tensor *jacobian =
        bx_jacobian(dropped, generator, VECTOR(BX_CPU, 1, 2), BX_OPTS(jacobian, .forward = true));
    assert_identical(bx_select(jacobian, 1, 0), bx_select(jacobian, 1, 1));
    bx_free(generator);
}

static void with_auxiliary(bx_list inputs, bx_tensor **outputs, void *captured) {
    outputs[0] = bx_argmax(inputs.items[0], NULL);
    outputs[1] = bx_mul(inputs.items[0], captured);
}

TEST(an_input_differs_from_its_captured_self) {
    bx_tensor *x = VECTOR(BX_CPU, 2, 3), *outputs[2], *results[2];
    assert_ok(bx_vjp(with_auxiliary, x, BX_LIST(x), BX_LIST(NULL, bx_scalar(1)), outputs, results));
    assert_elements(outputs[0], 1);
    assert_elements(results[0], 2, 3);
    assert_ok(bx_jvp(with_auxiliary, x, BX_LIST(x), BX_LIST(VECTOR(BX_CPU, 1, 1)), outputs, results, 2));
    assert_elements(outputs[1], 4, 9);
    assert_elements(results[1], 2, 3);
    assert_error(bx_jvp(with_auxiliary, x, BX_LIST(x), BX_LIST(VECTOR(BX_CPU, 1)), outputs, results, 2),
                 BX_ERROR_SHAPE, "tangent", "[1]", "[2]");
}

/* ---- Checkpointing ---- */

typedef struct block {
    bx_tensor *weight, *mean, *variance, *generator;
    int calls;
} block;

static void run_block(bx_list inputs, bx_tensor **outputs, void *context) {
    block *self = context;
    self->calls++;
    bx_tensor *h = bx_tanh(bx_matmul(inputs.items[0], self->weight));
    h = bx_batch_norm(h, NULL, NULL, self->mean, self->variance, BX_OPTS(norm, .training = true));
    outputs[0] = bx_dropout(bx_dropout(bx_tanh(h), self->generator, 0.3, NULL), self->generator, 0.3, NULL);
}

typedef struct trained {
    bx_tensor *results[5];
    size_t held_bytes;
} trained;

static trained train_block(bx_device device, bool checkpointed) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(256, 16), 1), *y;
    block self = {bx_variable(sample_tensor(device, BX_SHAPE(16, 16), 2)),
                  bx_variable(bx_zeros(BX_SHAPE(16), BX_LIKE(x))),
                  bx_variable(bx_ones(BX_SHAPE(16), BX_LIKE(x))), bx_generator(3, device)};
    bx_memory_info before = {sizeof before}, after = before;
    bx_memory_describe(device, &before);
    bx_tape *tape = bx_record(BX_LIST(x, self.weight));
    bx_scope scope = bx_scope_begin();
    if (checkpointed)
        bx_checkpoint(run_block, &self, BX_LIST(x), &y, 1, NULL);
    else
        run_block(BX_LIST(x), &y, &self);
    y = bx_scope_return(scope, y);
    bx_memory_describe(device, &after);
    bx_grads *grads = bx_backward(tape, bx_sum(bx_square(y), NULL));
    assert_int_equal(self.calls, 1);
    trained result = {{y, bx_grad(grads, x), bx_grad(grads, self.weight), bx_snapshot(self.variance),
                       bx_snapshot(self.generator)},
                      after.live_bytes - before.live_bytes};
    bx_tensor *variables[] = {self.weight, self.mean, self.variance, self.generator};
    for (int i = 0; i < 4; i++) bx_free(variables[i]);
    return result;
}

DEVICE_TEST(a_checkpoint_draws_and_assigns_once_and_keeps_less) {
    trained plain = train_block(device, false), checkpointed = train_block(device, true);
    for (int i = 0; i < 5; i++) assert_matches(checkpointed.results[i], plain.results[i]);
    require(checkpointed.held_bytes * 2 < plain.held_bytes);
}

static void assign_then_read(bx_list inputs, bx_tensor **outputs, void *variable) {
    bx_assign(variable, bx_mul(variable, inputs.items[0]));
    outputs[0] = bx_square(variable);
}

TEST(a_checkpoint_differentiates_a_reassigned_variable_as_eager_code_does) {
    bx_tensor *w = bx_variable(VECTOR(BX_CPU, 2)), *x = VECTOR(BX_CPU, 3), *y;
    bx_tape *tape = bx_record(BX_LIST(w, x));
    assert_ok(bx_checkpoint(assign_then_read, w, BX_LIST(x), &y, 1, NULL));
    bx_grads *grads = bx_backward(tape, y);
    assert_elements(w, 6);
    assert_elements(bx_grad(grads, w), 12);
    assert_elements(bx_grad(grads, x), 0);
    bx_free(w);
}

/* ---- Users' ops ---- */

static void round_forward(const bx_op_call *call, bx_tensor **outputs) {
    outputs[0] = bx_round(call->inputs.items[0]);
}

/* Scaled by the attribute over the input's size, which shows what shape the rule was given. */
static void scaled_through(const bx_op_call *call, bx_list seeds, bx_tensor **results) {
    results[0] =
        bx_mul_scalar(seeds.items[0], *(const double *)call->attrs / (double)bx_numel(call->inputs.items[0]));
}

static void apply_op(bx_list inputs, bx_tensor **outputs, void *op) {
    bx_op_apply(op, &(double){6}, inputs, outputs);
}

static void map_op(bx_list inputs, bx_tensor **outputs, void *op) {
    bx_vmap(apply_op, op, inputs, outputs, 1, NULL);
}

static void count_release(void *count) {
    ++*(int *)count;
}

DEVICE_TEST(a_custom_gradient_survives_vmap_and_its_ops_end) {
    int releases = 0;
    bx_op *op =
        bx_op_new("ste", BX_OPTS(op, .attrs_size = sizeof(double), .context = &releases,
                                 .release = count_release, .forward = round_forward, .vjp = scaled_through));
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 2), 0.2, 0.7, 1.6, -1.2), *y;
    assert_error(bx_jvp(apply_op, op, BX_LIST(x), BX_LIST(x), NULL, &y, 1), BX_ERROR_TRANSFORM,
                 "'ste' has no jvp rule");
    bx_tape *tape = bx_record(BX_LIST(x));
    map_op(BX_LIST(x), &y, op);
    bx_op_free(op);
    assert_elements(y, 0, 1, 2, -1);
    assert_int_equal(releases, 0);
    assert_elements(bx_grad(bx_backward(tape, bx_sum(y, NULL)), x), 3, 3, 3, 3);
    assert_int_equal(releases, 1);
}

TEST(the_gradient_check_finds_a_wrong_rule) {
    bx_op *op = bx_op_new(
        "ste", BX_OPTS(op, .attrs_size = sizeof(double), .forward = round_forward, .vjp = scaled_through));
    bx_tensor *x = TYPED_TENSOR(BX_F64, BX_CPU, BX_SHAPE(2), 0.2, 0.7);
    assert_error(bx_check_gradients(apply_op, op, BX_LIST(x), 1, BX_OPTS(check_gradients, .skip_jvp = true)),
                 BX_ERROR_TRANSFORM, "vjp gives", "input 0");
    assert_error(bx_check_gradients(apply_op, op, BX_LIST(bx_cast(x, BX_F32)), 1, NULL), BX_ERROR_DTYPE,
                 "f64");
    bx_op_free(op);
}

static void same_shape(const bx_op_call *call, bx_shape *shapes, bx_dtype *dtypes) {
    shapes[0] = bx_shape_of(call->inputs.items[0]);
    dtypes[0] = BX_F32;
}

/* Adds each element's position, so that it shows the order it was given. */
static bx_status add_positions(const bx_op_call *call, const bx_buffer *const *in,
                               const bx_buffer *const *out) {
    ++*(int *)call->context;
    const float *x = in[0]->data;
    if (isnan(x[0])) return bx_raise(BX_ERROR_ARGUMENT, "NaN is not welcome");
    for (int64_t i = 0; i < in[0]->shape.dims[0] * in[0]->shape.dims[1]; i++)
        ((float *)out[0]->data)[i] = x[i] + (float)i;
    return BX_OK;
}

static void apply_twice_on_the_cpu(bx_list inputs, bx_tensor **outputs, void *op) {
    bx_tensor *on_cpu = bx_to_device(bx_neg(inputs.items[0]), BX_CPU), *unused, *y;
    apply_op(BX_LIST(on_cpu), &unused, op);
    apply_op(BX_LIST(on_cpu), &y, op);
    outputs[0] = bx_neg(bx_to_device(y, bx_device_of(inputs.items[0])));
}

DEVICE_TEST(a_cpu_kernel_is_an_ordered_effect_in_a_plan) {
    int calls = 0;
    bx_op *op =
        bx_op_new("ramp", BX_OPTS(op, .context = &calls, .describe = same_shape, .cpu = add_positions));
    bx_compiled *compiled = bx_compile(apply_twice_on_the_cpu, op, 1, NULL);
    bx_tensor *x = bx_transpose(TENSOR(device, BX_SHAPE(2, 2), 10, 20, 30, 40), 0, 1), *y;
    for (int i = 1; i <= 3; i++) {
        assert_ok(bx_call(compiled, BX_LIST(x), &y));
        assert_elements(y, 10, 29, 18, 37);
        assert_int_equal(calls, 2 * i);
    }
    assert_error(bx_call(compiled, BX_LIST(bx_mul_scalar(x, NAN)), &y), BX_ERROR_ARGUMENT,
                 "NaN is not welcome");
    if (device.kind != BX_DEVICE_CPU)
        assert_error(bx_op_apply(op, NULL, BX_LIST(x), &y), BX_ERROR_DEVICE, "'ramp' has no kernel for cuda");
    bx_compiled_free(compiled);
    bx_op_free(op);
}

TEST(missing_rules_and_bad_definitions_are_named) {
    int calls = 0;
    bx_op *op =
        bx_op_new("ramp", BX_OPTS(op, .context = &calls, .describe = same_shape, .cpu = add_positions));
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(2, 2, 2), 1), *y, *gradient;
    map_op(BX_LIST(x), &y, op);
    assert_refused(y, BX_ERROR_TRANSFORM, "'ramp' has no vmap rule");
    assert_error(bx_vjp(apply_op, op, BX_LIST(bx_select(x, 0, 0)), BX_LIST(bx_scalar(1)), NULL, &gradient),
                 BX_ERROR_TRANSFORM, "'ramp' has no vjp rule");
    bx_op_free(op);
    assert_null(bx_op_new("half", BX_OPTS(op, .cpu = add_positions)));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "half", "describe");
    assert_error(bx_op_apply(NULL, NULL, BX_LIST(x), &y), BX_ERROR_ARGUMENT, "bx_op_new");
}
