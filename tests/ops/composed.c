/* Ops that are made of many others: a failure in any part, and the number of kernels that they take. */
#include "support/tensors.h"

#include "base/memory.h"

/* `x` is f32 [2, 2, 2, 2], and `zeros` is i64 of that shape. */
typedef bx_tensor *(*composed_op)(bx_tensor *x, bx_tensor *zeros);

static bx_tensor *scatter_mean(bx_tensor *x, bx_tensor *zeros) {
    return bx_scatter(x, zeros, x, 1, BX_OPTS(scatter, BX_SCATTER_MEAN, .exclude_base = true));
}

static bx_tensor *grid_sample(bx_tensor *x, bx_tensor *zeros) {
    (void)zeros;
    return bx_grid_sample(x, x, BX_OPTS(grid_sample, BX_INTERPOLATION_CUBIC));
}

static bx_tensor *einsum(bx_tensor *x, bx_tensor *zeros) {
    return bx_einsum("aabc,...cd,defg->gb...", BX_LIST(x, x, zeros));
}

static bx_tensor *attention(bx_tensor *x, bx_tensor *zeros) {
    (void)zeros;
    return bx_attention(x, x, x, BX_OPTS(attention, .bias = x, .causal = true));
}

static bx_tensor *ctc(bx_tensor *x, bx_tensor *zeros) {
    return bx_ctc(bx_flatten(x, 2, 3), bx_flatten(zeros, 1, 3),
                  BX_OPTS(ctc, .blank = -1, .zero_infinity = true));
}

static bx_status differentiate(composed_op op, bx_tensor *x, bx_tensor *zeros, long allocations) {
    bx_scope scope = bx_scope_begin();
    bx_tape *tape = bx_record(BX_LIST(x));
    bxi_fail_allocation_after(allocations);
    bx_backward(tape, bx_sum(op(x, zeros), NULL));
    bxi_fail_allocation_after(-1);
    return bx_scope_end(scope);
}

TEST(composed_ops_report_a_failed_allocation_anywhere) {
    const composed_op ops[] = {scatter_mean, grid_sample, einsum, attention, ctc};
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 2, 2, 2), 1),
              *zeros = bx_zeros(bx_shape_of(x), BX_OPTS(tensor, BX_I64));
    for (size_t i = 0; i < sizeof ops / sizeof ops[0]; i++) {
        assert_ok(differentiate(ops[i], x, zeros, -1));
        long allocations = 0;
        for (bx_status status; (status = differentiate(ops[i], x, zeros, allocations));
             allocations += 1 + allocations / 100)
            assert_error(status, BX_ERROR_MEMORY, "memory");
        assert_true(allocations > 50);
    }
}

static uint64_t launches_of(composed_op op, bx_tensor *x, bx_tensor *zeros) {
    uint64_t before = bx_launch_count();
    assert_ok(bx_status_of(op(x, zeros)));
    return bx_launch_count() - before;
}

DEVICE_TEST(composed_ops_take_few_kernels) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 2, 2, 2), 1),
              *zeros = bx_zeros(bx_shape_of(x), BX_OPTS(tensor, BX_I64, device));
    assert_in_range(launches_of(grid_sample, x, zeros), 1, 7);
    assert_in_range(launches_of(attention, x, zeros), 1, 3);
    uint64_t two_frames = launches_of(ctc, x, zeros);
    assert_int_equal(launches_of(ctc, bx_concat(BX_LIST(x, x), 0), zeros) - two_frames,
                     device.kind == BX_DEVICE_CPU ? 2 * 2 : 0);
}
