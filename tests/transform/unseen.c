/* A gradient is an error if the loss depends on an input through ops that the tape did not see. */
#include "nn/modules.h"

#include <pthread.h>
#include <stdatomic.h>

#define assert_incomplete(grads, ...)                                                                        \
    assert_error(bx_grads_check(grads), BX_ERROR_TRANSFORM, "incomplete", "bx_stop_gradient", __VA_ARGS__)

static bx_tensor *total(bx_tensor *x) {
    return bx_sum(x, NULL);
}

DEVICE_TEST(recording_after_the_forward_pass_is_refused) {
    bx_tensor *plain = VECTOR(device, 2), *variable = bx_variable(plain);
    bx_tensor *inputs[] = {variable, plain, bx_full(BX_SHAPE(1), 2, BX_LIKE(plain)), bx_exp(plain)};
    for (size_t i = 0; i < sizeof inputs / sizeof(bx_tensor *); i++) {
        bx_tensor *w = inputs[i], *early = bx_square(w);
        assert_incomplete(bx_backward(bx_record(BX_LIST(w)), early), "before bx_record");
        bx_tape *tape = bx_record(BX_LIST(w));
        assert_incomplete(bx_backward(tape, total(bx_tanh(early))), "before bx_record");
        tape = bx_record(BX_LIST(w));
        assert_incomplete(bx_backward(tape, bx_add(early, bx_square(w))), "before bx_record");
    }
    bx_free(variable);
}

DEVICE_TEST(a_late_tape_notices_any_layer_eager_or_compiled) {
    bx_module *model = ready(
        bx_nn_chain(BX_MODULES(bx_nn_dense(2, 2, NULL), bx_nn_dense(2, 2, NULL), bx_nn_dense(2, 1, NULL))),
        device);
    bx_module *other = ready(bx_nn_dense(1, 1, NULL), device);
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(3, 2), 1), *early[3] = {bx_forward(model, x)};
    assert_ok(bx_call(compiled, BX_LIST(x), &early[1]));
    assert_ok(bx_checkpoint(bx_module_function, model, BX_LIST(x), &early[2], 1, NULL));
    for (int i = 0; i < 3; i++) {
        bx_tape *tape = bx_record(BX_LIST(bx_module_variable(model, "1.bias")));
        assert_incomplete(bx_backward(tape, total(early[i])), "before bx_record");
        tape = bx_record(BX_LIST(x));
        assert_incomplete(bx_backward(tape, total(early[i])), "before bx_record");
        /* To another model they are data, as a forger's results are to a critic. */
        tape = bx_record(bx_module_parameters(other));
        assert_ok(bx_grads_check(bx_backward(tape, total(bx_forward(other, early[i])))));
    }
    bx_compiled_free(compiled);
}

static void record_late(bx_list inputs, bx_tensor **outputs, void *w) {
    bx_tensor *loss = total(bx_mul(w, inputs.items[0]));
    outputs[0] = bx_grad(bx_backward(bx_record(BX_LIST(w)), loss), w);
}

DEVICE_TEST(recording_late_is_refused_inside_transforms) {
    bx_tensor *w = bx_variable(VECTOR(device, 2)), *result;
    bx_compiled *compiled = bx_compile(record_late, w, 1, NULL);
    assert_error(bx_call(compiled, BX_LIST(VECTOR(device, 1)), &result), BX_ERROR_TRANSFORM,
                 "before bx_record");
    assert_error(bx_vmap(record_late, w, BX_LIST(VECTOR(device, 1, 2)), &result, 1, NULL), BX_ERROR_TRANSFORM,
                 "before bx_record");
    bx_compiled_free(compiled);
    bx_free(w);
}

static bx_tensor *slope_beside(bx_tensor *constant, bx_tensor *w) {
    bx_tape *tape = bx_record(BX_LIST(w));
    return bx_grad(bx_backward(tape, bx_mul(constant, w)), w);
}

DEVICE_TEST(values_that_are_meant_as_constants_are_allowed) {
    bx_tensor *w = bx_variable(VECTOR(device, 3)), *early = bx_square(w);
    assert_elements(slope_beside(bx_stop_gradient(early), w), 9);
    assert_elements(slope_beside(bx_snapshot(w), w), 3);
    assert_elements(slope_beside(bx_cast(bx_greater(early, w), BX_F32), w), 1);
    bx_tape *tape = bx_record(BX_LIST(w));
    assert_elements(slope_beside(bx_grad(bx_backward(tape, bx_square(w)), w), w), 6);

    tape = bx_record(BX_LIST(w));
    assert_elements(bx_grad(bx_backward(tape, bx_mse_loss(w, early, NULL)), w), -12);
    tape = bx_record(BX_LIST(w));
    bx_tensor *loss = bx_square(w), *metric = bx_sub(loss, early);
    assert_elements(bx_grad(bx_backward(tape, loss), w), 6);
    assert_elements(metric, 0);

    /* As a recurrent state is, when it is carried past a step. */
    assert_ok(bx_assign(w, bx_scalar(4)));
    assert_elements(slope_beside(early, w), 9);
    bx_free(w);
}

DEVICE_TEST(ops_after_the_tape_stopped_or_in_its_own_pullback_are_refused) {
    bx_tensor *w = VECTOR(device, 3);
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_tensor *loss = bx_square(w);
    bx_tape_stop(tape);
    assert_incomplete(bx_backward(tape, bx_mul_scalar(loss, 2)), "after bx_tape_stop");

    tape = bx_record(BX_LIST(w));
    loss = bx_square(w);
    bx_grads *first =
        bx_pullback(tape, BX_LIST(loss), BX_LIST(bx_scalar(1)), BX_OPTS(pullback, .keep_tape = true));
    assert_incomplete(bx_backward(tape, bx_add(loss, bx_square(bx_grad(first, w)))), "its own pullback");
}

TEST(a_loss_from_long_before_recording_is_refused) {
    bx_tensor *w = bx_variable(VECTOR(device, 2)), *early = bx_square(w), *other = VECTOR(device, 1);
    for (int i = 0; i < 70000; i++) bx_free(bx_reshape(other, BX_RANK0));
    assert_incomplete(bx_backward(bx_record(BX_LIST(w)), early), "before bx_record");
    bx_free(w);
}

static void *square_elsewhere(void *x) {
    bx_tensor *result = bx_mul(x, x);
    bx_synchronize(bx_device_of(x));
    return result;
}

static bx_tensor *square_on_another_thread(bx_tensor *x) {
    pthread_t thread;
    void *result = NULL;
    require(pthread_create(&thread, NULL, square_elsewhere, x) == 0 && pthread_join(thread, &result) == 0);
    bx_tensor *scoped_result = bx_snapshot(result);
    bx_free(result);
    return scoped_result;
}

DEVICE_TEST(a_term_from_another_thread_is_refused) {
    bx_tensor *w = bx_variable(VECTOR(device, 3));
    bx_tape *tape = bx_record(BX_LIST(w));
    assert_incomplete(bx_backward(tape, bx_add(bx_mul(w, w), square_on_another_thread(w))), "another thread");
    tape = bx_record(BX_LIST(w));
    assert_incomplete(bx_backward(tape, square_on_another_thread(bx_exp(w))), "another thread");

    tape = bx_record(BX_LIST(w));
    assert_elements(square_on_another_thread(w), 9);
    bx_tensor *batch = square_on_another_thread(VECTOR(device, 2));
    assert_elements(bx_grad(bx_backward(tape, bx_mul(batch, w)), w), 4);
    bx_free(w);
}

typedef struct server {
    bx_tensor *w;
    atomic_bool is_done;
} server;

static void *serve(void *context) {
    server *self = context;
    while (!self->is_done) bx_free(square_elsewhere(self->w));
    return NULL;
}

DEVICE_TEST(inference_on_another_thread_does_not_disturb_a_tape) {
    server self = {.w = bx_variable(VECTOR(device, 3))};
    pthread_t thread;
    require(pthread_create(&thread, NULL, serve, &self) == 0);
    int right = 0;
    for (int i = 0; i < 300; i++) {
        bx_scope scope = bx_scope_begin();
        right += bx_item(slope_beside(bx_square(VECTOR(device, 2)), self.w)) == 4;
        bx_scope_end(scope);
    }
    self.is_done = true;
    require(pthread_join(thread, NULL) == 0);
    assert_int_equal(right, 300);
    bx_free(self.w);
}

static void times_captured(const bx_op_call *call, bx_tensor **outputs) {
    outputs[0] = bx_mul(call->inputs.items[0], call->context);
}

static void pass_upstream(const bx_op_call *call, bx_list upstream, bx_tensor **grads) {
    (void)call;
    grads[0] = upstream.items[0];
}

DEVICE_TEST(a_custom_op_cannot_hide_a_dependence) {
    bx_tensor *w = bx_variable(VECTOR(device, 3)), *x = VECTOR(device, 2), *y;
    bx_op *op =
        bx_op_new("scaled", BX_OPTS(op, .forward = times_captured, .vjp = pass_upstream, .context = w));
    assert_ok(bx_op_apply(op, NULL, BX_LIST(x), &y));
    assert_incomplete(bx_backward(bx_record(BX_LIST(x)), y), "before bx_record");
    bx_tape *tape = bx_record(BX_LIST(w));
    assert_ok(bx_op_apply(op, NULL, BX_LIST(x), &y));
    assert_error(bx_grads_check(bx_backward(tape, y)), BX_ERROR_TRANSFORM, "'scaled'", "make it an input");
    bx_op_free(op);
    bx_free(w);
}
