/* A remembered loop serves only the calls that would have built the same one. */
#include "core/fuse.h"
#include "core/fuse_memo.h"
#include "support/tensors.h"

static _Thread_local int traces;

/* a * factor - flip(b), so that it reads its attributes, and a view that starts elsewhere than its input. */
static void compose_probe(const bxi_call *call) {
    traces++;
    call->out[0] =
        bx_sub(bx_mul_scalar(call->in[0], *(const double *)call->attrs), bx_flip(call->in[1], BX_AXES(0)));
}

static bx_tensor *probe(bx_tensor *a, bx_tensor *b, double factor) {
    static const bxi_op op = {"probe", sizeof factor, .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                              .compose = compose_probe};
    return bxi_apply(&op, &factor, BX_LIST(a, b));
}

static void forget(void) {
    bxi_memo_clear();
    traces = 0;
}

DEVICE_TEST(a_body_is_traced_once_for_any_memory_of_one_form) {
    forget();
    bx_tensor *longer = VECTOR(device, 9, 5, 7);
    assert_elements(probe(VECTOR(device, 1, 2), VECTOR(device, 3, 4), 10), 6, 17);
    assert_elements(probe(VECTOR(device, 2, 3), bx_slice(longer, 0, 1, 3, 1), 10), 13, 25);
    assert_int_equal(traces, 1);
}

DEVICE_TEST(other_attributes_strides_and_dtypes_get_their_own_loop) {
    forget();
    bx_tensor *a = VECTOR(device, 1, 2), *b = VECTOR(device, 3, 4);
    assert_elements(probe(a, b, 10), 6, 17);
    assert_elements(probe(a, b, 20), 16, 37);
    assert_elements(probe(a, bx_flip(b, BX_AXES(0)), 10), 7, 16);
    assert_elements(probe(bx_cast(a, BX_F64), bx_cast(b, BX_F64), 10), 6, 17);
    assert_elements(probe(VECTOR(device, 1, 2, 3), VECTOR(device, 4, 5, 6), 10), 4, 15, 26);
    assert_int_equal(traces, 5);
}

DEVICE_TEST(inputs_that_shared_a_register_do_not_once_they_differ) {
    forget();
    bx_tensor *all = VECTOR(device, 1, 2, 3), *low = bx_slice(all, 0, 0, 2, 1);
    assert_elements(probe(low, bx_flip(low, BX_AXES(0)), 10), 9, 18);
    assert_elements(probe(low, bx_flip(bx_slice(all, 0, 1, 3, 1), BX_AXES(0)), 10), 8, 17);
    assert_elements(probe(low, bx_flip(VECTOR(device, 5, 6), BX_AXES(0)), 10), 5, 14);
}

DEVICE_TEST(a_constant_is_not_remembered_in_place_of_another) {
    forget();
    bx_tensor *a = VECTOR(device, 1, 2);
    for (int i = 0; i < 4; i++) {
        bx_tensor *constant = bx_full(BX_SHAPE(2), i % 3, BX_OPTS(tensor, .device = device));
        assert_elements(probe(a, constant, 10), 10 - i % 3, 20 - i % 3);
    }
}

static void compose_with_copy(const bxi_call *call) {
    traces++;
    call->out[0] = bx_neg(bx_reshape(call->in[0], BX_SHAPE(4)));
}

DEVICE_TEST(a_body_that_copies_its_input_is_traced_each_time) {
    static const bxi_op op = {"copying", .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                              .compose = compose_with_copy};
    forget();
    for (int i = 0; i < 2; i++) {
        bx_tensor *x = bx_transpose(bx_reshape(VECTOR(device, i, 2, 3, 4), BX_SHAPE(2, 2)), 0, 1);
        assert_elements(bxi_apply(&op, NULL, BX_LIST(x)), -i, -3, -2, -4);
    }
    assert_int_equal(traces, 2);
}
