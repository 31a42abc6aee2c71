/* The instructions of loop programs. An elementwise instruction is one row of the table below. */
#ifndef BORAX_CORE_OPCODE_H
#define BORAX_CORE_OPCODE_H

#include <stdbool.h>

/*
 * A row gives the value for operands a, b and c as an expression that is both C and CUDA C++. T is the
 * operands' type, and maths functions are overloaded on it. Integer arithmetic wraps: U is T's unsigned form.
 * EXP_GAP is exp for a difference that has just been rounded, as in softmax: it may round `a` once more.
 * An opcode that serves both floats and integers has a row in each table.
 */
// clang-format off
#define BXI_FLOAT_ROWS(ROW) \
    ROW(NEG, 1, -a) \
    ROW(ABS, 1, fabs(a)) \
    ROW(SIGN, 1, (T)((a > 0) - (a < 0))) \
    ROW(FLOOR, 1, floor(a)) \
    ROW(CEIL, 1, ceil(a)) \
    ROW(ROUND, 1, rint(a)) \
    ROW(TRUNC, 1, trunc(a)) \
    ROW(SQRT, 1, sqrt(a)) \
    ROW(RSQRT, 1, rsqrt(a)) \
    ROW(EXP, 1, exp(a)) \
    ROW(EXP_GAP, 1, exp_of_gap(a)) \
    ROW(EXPM1, 1, expm1(a)) \
    ROW(LOG, 1, log(a)) \
    ROW(LOG1P, 1, log1p(a)) \
    ROW(SIN, 1, sin(a)) \
    ROW(COS, 1, cos(a)) \
    ROW(TAN, 1, tan(a)) \
    ROW(ASIN, 1, asin(a)) \
    ROW(ACOS, 1, acos(a)) \
    ROW(ATAN, 1, atan(a)) \
    ROW(SINH, 1, sinh(a)) \
    ROW(COSH, 1, cosh(a)) \
    ROW(TANH, 1, tanh(a)) \
    ROW(ASINH, 1, asinh(a)) \
    ROW(ACOSH, 1, acosh(a)) \
    ROW(ATANH, 1, atanh(a)) \
    ROW(ERF, 1, erf(a)) \
    ROW(ERFC, 1, erfc(a)) \
    ROW(LGAMMA, 1, lgamma(a)) \
    ROW(ADD, 2, a + b) \
    ROW(SUB, 2, a - b) \
    ROW(MUL, 2, a * b) \
    ROW(DIV, 2, a / b) \
    ROW(POW, 2, pow(a, b)) \
    ROW(FMOD, 2, fmod(a, b)) \
    ROW(ATAN2, 2, atan2(a, b)) \
    ROW(MAXIMUM, 2, ((a > b) | (a != a)) ? a : b) \
    ROW(MINIMUM, 2, ((a < b) | (a != a)) ? a : b)

/* DIV truncates. Division by zero gives zero, and so does a negative power of anything but 1 and -1. */
#define BXI_INTEGER_ROWS(ROW) \
    ROW(NEG, 1, (T)((U)0 - (U)a)) \
    ROW(ABS, 1, a < 0 ? (T)((U)0 - (U)a) : a) \
    ROW(SIGN, 1, (T)((a > 0) - (a < 0))) \
    ROW(ADD, 2, (T)((U)a + (U)b)) \
    ROW(SUB, 2, (T)((U)a - (U)b)) \
    ROW(MUL, 2, (T)((U)a * (U)b)) \
    ROW(DIV, 2, b == 0 ? (T)0 : b == -1 ? (T)((U)0 - (U)a) : a / b) \
    ROW(POW, 2, (T)integer_power(a, b)) \
    ROW(FMOD, 2, b == 0 || b == -1 ? (T)0 : a % b) \
    ROW(MAXIMUM, 2, a > b ? a : b) \
    ROW(MINIMUM, 2, a < b ? a : b) \
    ROW(AND, 2, a & b) \
    ROW(OR, 2, a | b) \
    ROW(XOR, 2, a ^ b) \
    ROW(SHIFT_LEFT, 2, (T)((U)a << (b & (T)(8 * sizeof(T) - 1)))) \
    ROW(SHIFT_RIGHT, 2, a >> (b & (T)(8 * sizeof(T) - 1)))

/* For floats and integers alike. The result is a bool. */
#define BXI_COMPARISON_ROWS(ROW) \
    ROW(EQUAL, 2, a == b) \
    ROW(NOT_EQUAL, 2, a != b) \
    ROW(LESS, 2, a < b) \
    ROW(LESS_EQUAL, 2, a <= b)

#define BXI_OPCODE_NAME(name, arity, expression) BXI_##name,

typedef enum bxi_opcode {
    BXI_NO_OPCODE = 0,

    /* Sources. Their one operand is a slot, not a register. */
    BXI_LOAD,   /* the element of input `slot` */
    BXI_INDEX,  /* input `slot` has no storage: the i64 element offset that a load from it would use */
    BXI_SCALAR, /* scalars[slot], as the compute type of the instruction's dtype */

    BXI_CAST,  /* a, rounded or wrapped to the instruction's dtype; see bx_cast. To bool: a != 0 */
    BXI_WHERE, /* a ? b : c, where a is a bool */
    /*
     * Philox4x32-10 of i64 operands: key a, and counter words (c low, c high, b low, b high). The result is
     * output words 0 (low) and 1 (high) as an i64, with the sign bit cleared.
     */
    BXI_PHILOX,
    /*
     * 32 random bits, as an i64, for a tenth of Philox's work. SplitMix64's mixer makes a key of seed a and
     * stream b, which neighbours share. Element c is then hashed with that key.
     */
    BXI_QUICK_DRAW,

    /* Over the loop's reduced axes. Max and min pass NaN on. Over nothing they give their identity. */
    BXI_REDUCE_SUM,
    BXI_REDUCE_PROD,
    BXI_REDUCE_MAX,
    BXI_REDUCE_MIN,

    BXI_FLOAT_ROWS(BXI_OPCODE_NAME)
    BXI_AND, BXI_OR, BXI_XOR, BXI_SHIFT_LEFT, BXI_SHIFT_RIGHT,
    BXI_COMPARISON_ROWS(BXI_OPCODE_NAME)
    BXI_OPCODE_COUNT
} bxi_opcode;
// clang-format on

static inline bool bxi_opcode_is_source(bxi_opcode opcode) {
    return opcode >= BXI_LOAD && opcode <= BXI_SCALAR;
}

static inline bool bxi_opcode_is_reduction(bxi_opcode opcode) {
    return opcode >= BXI_REDUCE_SUM && opcode <= BXI_REDUCE_MIN;
}

static inline bool bxi_opcode_is_comparison(bxi_opcode opcode) {
    return opcode >= BXI_EQUAL && opcode <= BXI_LESS_EQUAL;
}

/* How many registers the instruction reads. */
int bxi_opcode_arity(bxi_opcode opcode);

#endif
