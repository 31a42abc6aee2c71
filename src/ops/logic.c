/* Comparisons, logic and bit operations. None has a derivative. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"

#include <math.h>

#define BINARY(function, opcode, domain, first, second)                                                      \
    bx_tensor *function(bx_tensor *a, bx_tensor *b) {                                                        \
        static const bxi_elementwise row = {BXI_INSTRUCTION(BXI_OP_NAME(function), opcode), domain};         \
        return bxi_elementwise_apply(&row, BX_LIST(first, second), 0, 0);                                    \
    }

#define PREDICATE(function, expression, ...)                                                                 \
    BXI_DEFINE_FORMULA(function##_value, expression)                                                         \
    bx_tensor *function(bx_tensor *x) {                                                                      \
        static const bxi_elementwise row = {BXI_FORMULA(BXI_OP_NAME(function), __VA_ARGS__), BXI_COMPARES,   \
                                            function##_value};                                               \
        return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);                                                \
    }

// clang-format off
BINARY(bx_equal,         BXI_EQUAL,      BXI_COMPARES,    a, b)
BINARY(bx_not_equal,     BXI_NOT_EQUAL,  BXI_COMPARES,    a, b)
BINARY(bx_less,          BXI_LESS,       BXI_COMPARES,    a, b)
BINARY(bx_less_equal,    BXI_LESS_EQUAL, BXI_COMPARES,    a, b)
BINARY(bx_greater,       BXI_LESS,       BXI_COMPARES,    b, a)
BINARY(bx_greater_equal, BXI_LESS_EQUAL, BXI_COMPARES,    b, a)
BINARY(bx_logical_and,   BXI_AND,        BXI_TAKES_BOOLS, a, b)
BINARY(bx_logical_or,    BXI_OR,         BXI_TAKES_BOOLS, a, b)
BINARY(bx_logical_xor,   BXI_XOR,        BXI_TAKES_BOOLS, a, b)

PREDICATE(bx_logical_not, bx_equal(v->a, bx_integer(0)), .to_onnx = bxi_not_to_onnx)
PREDICATE(bx_isnan,       bx_not_equal(v->a, v->a), .kind = BXI_KIND_IS_NAN, .to_onnx = bxi_is_nan_to_onnx)
PREDICATE(bx_isinf,       bx_equal(bx_abs(bxi_as_float(v->a)), bx_scalar(INFINITY)), .kind = BXI_KIND_IS_INF)
PREDICATE(bx_isfinite,    bx_less(bx_abs(bxi_as_float(v->a)), bx_scalar(INFINITY)), .kind = BXI_KIND_IS_FINITE)
// clang-format on

bx_tensor *bxi_bitwise_and(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("bitwise_and", BXI_AND)};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bxi_bitwise_or(bx_tensor *a, bx_tensor *b) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("bitwise_or", BXI_OR)};
    return bxi_elementwise_apply(&row, BX_LIST(a, b), 0, 0);
}

bx_tensor *bxi_shift_right(bx_tensor *a, int bits) {
    static const bxi_elementwise row = {BXI_INSTRUCTION("shift_right", BXI_SHIFT_RIGHT)};
    return bxi_elementwise_apply(&row, BX_LIST(a, bx_integer(bits)), 0, 0);
}
