/* Special functions and ops on bits. */
#include "support/rows.h"

#define ELEMENT(name, expression)                                                                            \
    static double name(const double *in, __attribute__((unused)) const void *data) {                         \
        return expression;                                                                                   \
    }

static double inverse_by_bisection(double y) {
    double low = -7, high = 7;
    for (int i = 0; i < 70; i++) *(erf((low + high) / 2) < y ? &low : &high) = (low + high) / 2;
    return low;
}

static double digamma_by_series(double x) {
    double sum = 0;
    for (int i = 0; i < 200; i++) sum -= 1 / (x + i);
    x += 200;
    return sum + log(x) - 1 / (2 * x) - 1 / (12 * x * x) + 1 / (120 * pow(x, 4));
}

/* The harness varies floats, so these take i32 and give it in the dtype of a last input. */
#define OF_BITS(expression) bx_add(bx_cast(expression, bx_dtype_of(in[2])), in[2])
#define BITS(i) ((int32_t)in[i])

ROW_FUNCTION(run_erfc, bx_erfc(in[0]))
ROW_FUNCTION(run_erfinv, bx_erfinv(in[0]))
ROW_FUNCTION(run_lgamma, bx_lgamma(in[0]))
ROW_FUNCTION(run_digamma, bx_digamma(in[0]))
ROW_FUNCTION(run_nan_to_num,
             bx_nan_to_num(bx_where(in[1], in[0], bx_scalar(NAN)), BX_OPTS(nan_to_num, .nan = 3)))
ROW_FUNCTION(run_and, OF_BITS(bx_bitwise_and(in[0], in[1])))
ROW_FUNCTION(run_or, OF_BITS(bx_bitwise_or(in[0], in[1])))
ROW_FUNCTION(run_xor, OF_BITS(bx_bitwise_xor(in[0], in[1])))
ROW_FUNCTION(run_not, OF_BITS(bx_bitwise_not(bx_add(in[0], in[1]))))
ROW_FUNCTION(run_left, OF_BITS(bx_shift_left(in[0], in[1])))
ROW_FUNCTION(run_right, OF_BITS(bx_shift_right(in[0], in[1])))
ELEMENT(erfc_of, erfc(in[0]))
ELEMENT(erfinv_of, inverse_by_bisection(in[0]))
ELEMENT(lgamma_of, log(fabs(tgamma(in[0]))))
ELEMENT(digamma_of, digamma_by_series(in[0]))
ELEMENT(number_of, in[1] != 0 ? in[0] : 3)
ELEMENT(and_of, (BITS(0) & BITS(1)) + in[2])
ELEMENT(or_of, (BITS(0) | BITS(1)) + in[2])
ELEMENT(xor_of, (BITS(0) ^ BITS(1)) + in[2])
ELEMENT(not_of, ~(BITS(0) + BITS(1)) + in[2])
ELEMENT(left_of, ldexp(in[0], BITS(1)) + in[2])
ELEMENT(right_of, floor(ldexp(in[0], -BITS(1))) + in[2])

#define INTEGERS .inputs = {{DIMS(ANY, 4), -20, 20, BX_I32}, {DIMS(4), 0, 4, BX_I32}, INPUT(1)}

// clang-format off
static const op_row rows[] = {
    {"erfc", run_erfc, .element = erfc_of, .inputs = {INPUT(ANY, 4)}},
    {"erfinv", run_erfinv, .element = erfinv_of, .inputs = {{DIMS(ANY, 4), -0.9, 0.9}}},
    {"lgamma", run_lgamma, .element = lgamma_of, .inputs = {{DIMS(ANY, 4), 0.4, 9}}},
    {"digamma", run_digamma, .element = digamma_of, .inputs = {{DIMS(ANY, 4), 0.4, 9}}},
    {"digamma/negative", run_digamma, .element = digamma_of, .inputs = {{DIMS(ANY, 4), -1.7, -1.3}}},
    {"nan_to_num", run_nan_to_num, .element = number_of, .inputs = {INPUT(ANY, 4), {DIMS(4), 0, 2, BX_BOOL}}},
    {"bitwise_and", run_and, .element = and_of, INTEGERS},
    {"bitwise_or", run_or, .element = or_of, INTEGERS},
    {"bitwise_xor", run_xor, .element = xor_of, INTEGERS},
    {"bitwise_not", run_not, .element = not_of, INTEGERS},
    {"shift_left", run_left, .element = left_of, INTEGERS},
    {"shift_right", run_right, .element = right_of, INTEGERS},
};
// clang-format on
REGISTER_OP_ROWS(rows)

DEVICE_TEST(special_functions_at_their_edges) {
    assert_elements(bx_erfinv(VECTOR(device, -1, 0, 1, 2)), -INFINITY, 0, INFINITY, NAN);
    assert_elements(bx_lgamma(VECTOR(device, 0, -1, 1, -0.5)), INFINITY, INFINITY, 0, 1.2655121);
    assert_elements(bx_log(bx_erfc(VECTOR(device, 8))), -66.659472);
    assert_elements(bx_nan_to_num(VECTOR(device, NAN, INFINITY, -INFINITY, 1),
                                  BX_OPTS(nan_to_num, .positive = BX_SOME(7))),
                    0, 7, -0x1.fffffep127, 1);
}

DEVICE_TEST(shifts_lose_the_bits_that_leave) {
    bx_tensor *counts = host_upload(HOST_VALUES(1, 7, 8, 100), BX_U8, device);
    assert_elements(bx_shift_left(bx_integer(131), counts), 6, 128, 0, 0);
    assert_elements(bx_shift_right(bx_integer(-100), bx_cast(counts, BX_I8)), -50, -1, -1, -1);
    assert_refused(bx_bitwise_and(VECTOR(device, 1), counts), BX_ERROR_DTYPE, "bitwise_and", "f32");
}
