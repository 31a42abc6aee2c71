#include "nn/modules.h"

#include <math.h>
#include <pthread.h>

static bx_tensor *gradient_of_sum(bx_tape *tape, bx_tensor *y, bx_tensor *x) {
    return bx_grad(bx_backward(tape, bx_sum(y, NULL)), x);
}

/* The gradient of the sum of an expression in `x`. */
#define GRADIENT(input, expression)                                                                          \
    __extension__({                                                                                          \
        bx_tensor *x = (input);                                                                              \
        bx_tape *tape_ = bx_record(BX_LIST(x));                                                              \
        gradient_of_sum(tape_, (expression), x);                                                             \
    })

DEVICE_TEST(ties_share_the_gradient) {
    assert_elements(GRADIENT(VECTOR(device, 3, 1, 3), bx_max(x, NULL)), 0.5, 0, 0.5);
    assert_elements(GRADIENT(VECTOR(device, 1, 1, 1, 1), bx_min(x, NULL)), 0.25, 0.25, 0.25, 0.25);
    assert_elements(GRADIENT(VECTOR(device, 2, -1), bx_maximum(x, x)), 1, 1);
    assert_elements(
        GRADIENT(TENSOR(device, BX_SHAPE(1, 1, 4), 2, 2, 1, 1), bx_max_pool(x, BX_SHAPE(2), NULL)), 1, 0, 1,
        0);
}

DEVICE_TEST(singular_points_follow_pytorch) {
    assert_elements(GRADIENT(VECTOR(device, 0, 0), bx_vector_norm(x, NULL)), 0, 0);
    assert_elements(GRADIENT(VECTOR(device, 0, 4), bx_vector_norm(x, BX_OPTS(reduce, .order = BX_SOME(0.5)))),
                    0, 1);
    assert_elements(GRADIENT(VECTOR(device, 2, 2), bx_std(x, NULL)), 0, 0);
    assert_elements(GRADIENT(VECTOR(device, 0, -2), bx_abs(x)), 0, -1);
    assert_elements(GRADIENT(VECTOR(device, 0, 1), bx_relu(x)), 0, 1);
    assert_elements(GRADIENT(VECTOR(device, 0, 4), bx_sqrt(x)), INFINITY, 0.25);
    assert_elements(GRADIENT(VECTOR(device, 0, 2), bx_pow(x, bx_scalar(0))), 0, 0);
    assert_elements(GRADIENT(VECTOR(device, 0, 2), bx_pow(bx_scalar(0), x)), 0, 0);
    assert_elements(GRADIENT(VECTOR(device, 0, 1, 2), bx_clamp(x, bx_scalar(0), bx_scalar(1))), 1, 1, 0);
    assert_elements(GRADIENT(VECTOR(device, 2, 0, 3), bx_prod(x, NULL)), 0, 6, 0);
    assert_elements(GRADIENT(VECTOR(device, 0, 0, 3), bx_prod(x, NULL)), 0, 0, 0);
    for (int p = 1; p <= 2; p++)
        assert_elements(
            GRADIENT(TENSOR(device, BX_SHAPE(1, 1, 4), 0, 0, 0, -2), bx_lp_pool(x, BX_SHAPE(2), p, NULL)), 0,
            0, p == 1, p == 1 ? 1 : -1);
    assert_elements(GRADIENT(VECTOR(device, 0), bx_atan2(x, x)), 0);
    assert_elements(GRADIENT(VECTOR(device, -200, 200), bx_softplus(x)), 0, 1);
    assert_elements(GRADIENT(VECTOR(device, -200, 200), bx_silu(x)), 0, 1);
    assert_elements(GRADIENT(VECTOR(device, 1000, 1000), bx_logsumexp(x, NULL)), 0.5, 0.5);
}

DEVICE_TEST(a_masked_row_gives_zeros_and_no_gradient) {
    bx_tensor *scores = TENSOR(device, BX_SHAPE(2, 3), 0, 0, -INFINITY, -INFINITY, -INFINITY, -INFINITY);
    assert_elements(bx_softmax(scores, -1), 0.5, 0.5, 0, 0, 0, 0);
    assert_elements(GRADIENT(scores, bx_mul(bx_softmax(x, -1), VECTOR(device, 1, 0, 0))), 0.25, -0.25, 0, 0,
                    0, 0);
}

DEVICE_TEST(broadcasts_are_summed) {
    bx_tensor *a = TENSOR(device, BX_SHAPE(2, 1), 1, 2), *b = VECTOR(device, 10, 20, 30);
    bx_tape *tape = bx_record(BX_LIST(a, b));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_mul(a, b), NULL));
    assert_kind(bx_grad(grads, a), BX_F32, device, BX_SHAPE(2, 1));
    assert_elements(bx_grad(grads, a), 60, 60);
    assert_elements(bx_grad(grads, b), 3, 3, 3);
}

DEVICE_TEST(gradients_return_across_devices_and_dtypes) {
    bx_tensor *back = GRADIENT(VECTOR(device, 1, 2), bx_square(bx_to_device(x, BX_CPU)));
    assert_kind(back, BX_F32, device, BX_SHAPE(2));
    assert_elements(back, 2, 4);
    back = GRADIENT(VECTOR(device, 1, 2), bx_mean(bx_mul_scalar(bx_cast(x, BX_F64), 3), NULL));
    assert_kind(back, BX_F32, device, BX_SHAPE(2));
    assert_elements(back, 1.5, 1.5);
}

DEVICE_TEST(f64_data_gives_f32_weights_f32_gradients) {
    bx_tensor *data64 = TYPED_TENSOR(BX_F64, device, BX_SHAPE(2, 2), 1, 2, 3, 4);
    bx_tensor *gradient = GRADIENT(VECTOR(device, 0, 0), bx_matmul(data64, x));
    assert_kind(gradient, BX_F32, device, BX_SHAPE(2));
    assert_elements(gradient, 4, 6);
}

GPU_TEST(host_data_with_gpu_weights_names_both_devices) {
    bx_tensor *on_host = TYPED_TENSOR(BX_F64, BX_CPU, BX_SHAPE(2, 2), 1, 2, 3, 4);
    assert_refused(GRADIENT(VECTOR(device, 0, 0), bx_matmul(on_host, x)), BX_ERROR_DEVICE, "matmul", "cpu",
                   "cuda:0");
}

typedef struct chain {
    bx_device device;
    double gradient;
} chain;

static void *add_a_million_times(void *context) {
    chain *self = context;
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_zeros(BX_RANK0, BX_OPTS(tensor, .device = self->device)), *one = bx_scalar(1);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_snapshot(x);
    for (int i = 0; i < 1000000; i++) {
        bx_tensor *next = bx_add(y, one);
        bx_free(y);
        y = next;
    }
    self->gradient = bx_item(y) == 1e6 ? bx_item(bx_grad(bx_backward(tape, y), x)) : NAN;
    bx_scope_end(scope);
    return NULL;
}

DEVICE_TEST(a_deep_graph_needs_no_deep_stack) {
    pthread_attr_t attributes;
    pthread_t thread;
    chain result = {device, NAN};
    size_t before = live_bytes(device);
    require(!pthread_attr_init(&attributes) && !pthread_attr_setstacksize(&attributes, (size_t)256 << 10));
    require(!pthread_create(&thread, &attributes, add_a_million_times, &result) &&
            !pthread_join(thread, NULL));
    pthread_attr_destroy(&attributes);
    require(result.gradient == 1 && live_bytes(device) <= before);
}

DEVICE_TEST(variables_are_read_as_snapshots) {
    bx_tensor *w = bx_variable(VECTOR(device, 3)), *old = bx_snapshot(w);
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_tensor *first = bx_square(w);
    bx_assign(w, bx_add_scalar(w, 2));
    /* 2 * 3 + 2 * 5: each read counts with the value it saw, and neither the assignment nor `old` passes any
     * on. */
    assert_elements(gradient_of_sum(tape, bx_add(bx_add(first, bx_square(w)), old), w), 16);
    bx_free(w);
}

TEST(frozen_unused_and_unknown_inputs) {
    bx_tensor *frozen = bx_variable(VECTOR(BX_CPU, 1)), *used = VECTOR(BX_CPU, 2),
              *unused = VECTOR(BX_CPU, 3, 4);
    assert_ok(bx_set_frozen(frozen, true));
    bx_tape *tape = bx_record(BX_LIST(frozen, used, unused, used));
    bx_grads *grads = bx_backward(tape, bx_mul(frozen, used));
    assert_int_equal(bx_grads_inputs(grads).count, 2);
    assert_elements(bx_grad(grads, unused), 0, 0);
    assert_refused(bx_grad(grads, frozen), BX_ERROR_ARGUMENT, "frozen");
    assert_refused(bx_grad(grads, VECTOR(BX_CPU, 2)), BX_ERROR_ARGUMENT, "bx_record");
    bx_free(frozen);
}

TEST(a_kept_tape_serves_several_pullbacks) {
    bx_tensor *x = VECTOR(BX_CPU, 1, 2);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_square(x);
    bx_grads *first =
        bx_pullback(tape, BX_LIST(y), BX_LIST(VECTOR(BX_CPU, 1, 0)), BX_OPTS(pullback, .keep_tape = true));
    assert_elements(bx_grad(first, x), 2, 0);
    assert_elements(bx_grad(bx_pullback(tape, BX_LIST(y), BX_LIST(VECTOR(BX_CPU, 0, 1)), NULL), x), 0, 4);
    assert_error(bx_grads_check(bx_backward(tape, bx_sum(y, NULL))), BX_ERROR_ARGUMENT, "closed");
}

TEST(misuse_is_named) {
    assert_refused(GRADIENT(bx_cast(VECTOR(BX_CPU, 1), BX_I32), x), BX_ERROR_DTYPE, "record", "i32");
    assert_refused(GRADIENT(bx_scalar(1), x), BX_ERROR_ARGUMENT, "C number");
    bx_tensor *x = VECTOR(BX_CPU, 1, 2);
    assert_error(bx_grads_check(bx_backward(bx_record(BX_LIST(x)), x)), BX_ERROR_SHAPE, "backward", "[2]");
    bx_grads *grads = bx_pullback(bx_record(BX_LIST(x)), BX_LIST(x), BX_LIST(VECTOR(BX_CPU, 1)), NULL);
    assert_error(bx_grads_check(grads), BX_ERROR_SHAPE, "upstream", "[1]", "[2]");
    assert_error(bx_grads_check(bx_grads_new(BX_LIST(x), BX_LIST(bx_cast(x, BX_F64)))), BX_ERROR_DTYPE,
                 "f64");
}

DEVICE_TEST(a_tape_keeps_only_what_its_rules_read) {
    enum {
        BYTES = 1 << 18
    };
    bx_tensor *x = sample_tensor(device, BX_SHAPE(BYTES / 4), 1);
    size_t before = live_bytes(device);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_scope scope = bx_scope_begin();
    bx_tensor *y = x;
    for (int i = 0; i < 4; i++) y = bx_relu(bx_add_scalar(bx_neg(y), 0.5));
    bx_tensor *loss = bx_scope_return(scope, bx_sum(y, NULL));
    assert_int_equal((live_bytes(device) - before) / BYTES, 4);
    bx_backward(tape, loss);
    assert_int_equal((live_bytes(device) - before) / BYTES, 1);
}

DEVICE_TEST(mixed_precision_is_taped_with_its_casts) {
    bx_tensor *w = sample_tensor(device, BX_SHAPE(4, 4), 1);
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_precision outer = bx_set_precision(BX_PRECISION_BF16);
    bx_tensor *y = bx_matmul(w, w);
    assert_kind(y, BX_BF16, device, BX_SHAPE(4, 4));
    assert_kind(bx_relu(y), BX_BF16, device, BX_SHAPE(4, 4));
    assert_kind(bx_softmax(y, 1), BX_F32, device, BX_SHAPE(4, 4));
    assert_kind(bx_matmul(bx_cast(w, BX_F64), w), BX_F64, device, BX_SHAPE(4, 4));
    bx_tensor *gradient = gradient_of_sum(tape, y, w);
    bx_set_precision(outer);
    assert_kind(gradient, BX_F32, device, BX_SHAPE(4, 4));
    assert_matches(bx_cast(gradient, BX_BF16), GRADIENT(w, bx_matmul(x, x)));
}

TEST(an_op_that_changes_nothing_still_gives_a_tensor_of_its_own) {
    bx_tensor *x = TENSOR(BX_CPU, BX_SHAPE(1, 2, 1), 1, 2), *generator = bx_generator(1, BX_CPU);
    bx_list earlier = BX_LIST(bx_roll(x, 1, 2), bx_global_max_pool(x), bx_adaptive_mean_pool(x, BX_SHAPE(1)),
                              bx_dropout(x, generator, 0, NULL), bx_einsum("ijk->ijk", BX_LIST(x)));
    for (size_t i = 0; i < earlier.count; i++) {
        bx_tape *tape = bx_record(BX_LIST(x));
        assert_refused(bx_grad(bx_backward(tape, bx_sum(bx_mul(x, earlier.items[i]), NULL)), x),
                       BX_ERROR_TRANSFORM, "before bx_record");
    }
    bx_free(generator);
}
