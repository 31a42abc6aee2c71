/* Ops on the bits of integers. */
#include "ops/elementwise.h"

#include <borax/special.h>

static bx_tensor *apply_to_bits(const bxi_elementwise *row, bx_tensor *a, bx_tensor *b) {
    bx_scope scope = bxi_enter(row->op.name, BX_LIST(a, b));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bx_dtype dtype = bxi_promote(BX_LIST(a, b));
    if (bxi_is_differentiable(dtype))
        return bxi_reject(scope, BX_ERROR_DTYPE, "it takes integers, not %s", bx_dtype_name(dtype));
    return bx_scope_return(scope, bxi_elementwise_apply(row, BX_LIST(a, b), 0, 0));
}

#define BITWISE(function, opcode)                                                                            \
    bx_tensor *function(bx_tensor *a, bx_tensor *b) {                                                        \
        static const bxi_elementwise row = {BXI_INSTRUCTION(BXI_OP_NAME(function), opcode)};                 \
        return apply_to_bits(&row, a, b);                                                                    \
    }

BITWISE(bx_bitwise_and, BXI_AND)
BITWISE(bx_bitwise_or, BXI_OR)
BITWISE(bx_bitwise_xor, BXI_XOR)

bx_tensor *bx_bitwise_not(bx_tensor *x) {
    bx_scope scope = bxi_enter("bitwise_not", BX_LIST(x));
    if (bx_dtype_of(x) == BX_BOOL) return bx_scope_return(scope, bx_logical_not(x));
    return bx_scope_return(scope, bx_bitwise_xor(x, bx_integer(bx_dtype_of(x) == BX_U8 ? UINT8_MAX : -1)));
}

/* The instructions take their count modulo the width. */
static bx_tensor *shifted(const bxi_operands *v, const bxi_elementwise *instruction,
                          bx_tensor *when_all_are_out) {
    bx_tensor *width = bx_integer(8 * (int64_t)bx_dtype_size(bx_dtype_of(v->a)));
    bx_tensor *is_within = bx_logical_and(bx_greater_equal(v->b, bx_integer(0)), bx_less(v->b, width));
    return bx_where(is_within, bxi_elementwise_apply(instruction, BX_LIST(v->a, v->b), 0, 0),
                    when_all_are_out);
}

static const bxi_elementwise left = {BXI_INSTRUCTION("shift_left", BXI_SHIFT_LEFT)};
static const bxi_elementwise right = {BXI_INSTRUCTION("shift_right", BXI_SHIFT_RIGHT)};

BXI_DEFINE_FORMULA(shifted_left, shifted(v, &left, bx_integer(0)))
BXI_DEFINE_FORMULA(shifted_right, shifted(v, &right, bx_minimum(bx_sign(v->a), bx_integer(0))))

bx_tensor *bx_shift_left(bx_tensor *x, bx_tensor *count) {
    static const bxi_elementwise row = {BXI_FORMULA("shift_left"), BXI_TAKES_NUMBERS, shifted_left};
    return apply_to_bits(&row, x, count);
}

bx_tensor *bx_shift_right(bx_tensor *x, bx_tensor *count) {
    static const bxi_elementwise row = {BXI_FORMULA("shift_right"), BXI_TAKES_NUMBERS, shifted_right};
    return apply_to_bits(&row, x, count);
}
