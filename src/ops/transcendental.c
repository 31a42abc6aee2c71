/* Functions of real numbers: a row gives the instruction, the precision class, and the derivative. */
#include "ops/elementwise.h"

#include <math.h>

#define FUNCTION(function, opcode, precision_class, operand, derivative)                                     \
    BXI_DEFINE_FORMULA(function##_partial, derivative)                                                       \
    bx_tensor *function(bx_tensor *x) {                                                                      \
        static const bxi_elementwise row = {BXI_INSTRUCTION(BXI_OP_NAME(function), opcode,                   \
                                                            .precision = BXI_PRECISION_##precision_class,    \
                                                            .reads = {BXI_READS_##operand}),                 \
                                            BXI_TAKES_REALS, .partials = {function##_partial}};              \
        return bxi_elementwise_apply(&row, BX_LIST(x), 0, 0);                                                \
    }

static bx_tensor *square_plus(bx_tensor *x, double offset) {
    return bx_add_scalar(bx_mul(x, x), offset);
}

static bx_tensor *one_minus_square(bx_tensor *x) {
    return bx_sub(bx_scalar(1), bx_mul(x, x));
}

static bx_tensor *gaussian(bx_tensor *x) {
    return bx_exp(bx_neg(bx_mul(x, x)));
}

// clang-format off
FUNCTION(bx_sqrt,  BXI_SQRT,  KEEP, Y, bx_div(v->g, bx_add(v->y, v->y)))
FUNCTION(bx_rsqrt, BXI_RSQRT, F32,  Y, bx_mul(bx_mul_scalar(v->g, -0.5), bx_mul(v->y, bx_mul(v->y, v->y))))
FUNCTION(bx_exp,   BXI_EXP,   F32,  Y, bx_mul(v->g, v->y))
FUNCTION(bx_expm1, BXI_EXPM1, F32,  A, bx_mul(v->g, bx_exp(v->a)))
FUNCTION(bx_log,   BXI_LOG,   F32,  A, bx_div(v->g, v->a))
FUNCTION(bx_log1p, BXI_LOG1P, F32,  A, bx_div(v->g, bx_add_scalar(v->a, 1)))
FUNCTION(bx_erf,   BXI_ERF,   KEEP, A, bx_mul(v->g, bx_mul_scalar(gaussian(v->a), M_2_SQRTPI)))
FUNCTION(bx_sin,   BXI_SIN,   KEEP, A, bx_mul(v->g, bx_cos(v->a)))
FUNCTION(bx_cos,   BXI_COS,   KEEP, A, bx_neg(bx_mul(v->g, bx_sin(v->a))))
FUNCTION(bx_tan,   BXI_TAN,   F32,  Y, bx_mul(v->g, square_plus(v->y, 1)))
FUNCTION(bx_asin,  BXI_ASIN,  F32,  A, bx_mul(v->g, bx_rsqrt(one_minus_square(v->a))))
FUNCTION(bx_acos,  BXI_ACOS,  F32,  A, bx_neg(bx_mul(v->g, bx_rsqrt(one_minus_square(v->a)))))
FUNCTION(bx_atan,  BXI_ATAN,  KEEP, A, bx_div(v->g, square_plus(v->a, 1)))
FUNCTION(bx_sinh,  BXI_SINH,  F32,  A, bx_mul(v->g, bx_cosh(v->a)))
FUNCTION(bx_cosh,  BXI_COSH,  F32,  A, bx_mul(v->g, bx_sinh(v->a)))
FUNCTION(bx_tanh,  BXI_TANH,  KEEP, Y, bx_mul(v->g, one_minus_square(v->y)))
FUNCTION(bx_asinh, BXI_ASINH, KEEP, A, bx_mul(v->g, bx_rsqrt(square_plus(v->a, 1))))
FUNCTION(bx_acosh, BXI_ACOSH, KEEP, A, bx_mul(v->g, bx_rsqrt(square_plus(v->a, -1))))
FUNCTION(bx_atanh, BXI_ATANH, KEEP, A, bx_div(v->g, one_minus_square(v->a)))
// clang-format on

/* Zero at the origin, where the angle has no derivative. */
static bx_tensor *over_squared_radius(const bxi_operands *v, bx_tensor *numerator) {
    bx_tensor *squared = bx_add(bx_mul(v->a, v->a), bx_mul(v->b, v->b));
    return bxi_only_where(bx_not_equal(squared, bx_scalar(0)), bx_div(bx_mul(v->g, numerator), squared));
}

BXI_DEFINE_FORMULA(atan2_y_partial, over_squared_radius(v, v->b))
BXI_DEFINE_FORMULA(atan2_x_partial, over_squared_radius(v, bx_neg(v->a)))

bx_tensor *bx_atan2(bx_tensor *y, bx_tensor *x) {
    static const bxi_elementwise row = {
        BXI_INSTRUCTION("atan2", BXI_ATAN2, .reads = {BXI_READS_AB, BXI_READS_AB}), BXI_TAKES_REALS,
        .partials = {atan2_y_partial, atan2_x_partial}};
    return bxi_elementwise_apply(&row, BX_LIST(y, x), 0, 0);
}
