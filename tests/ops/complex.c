/* A row's inputs are real and imaginary parts, and its result has them along a last axis. */
#include "support/harness.h"

#include <complex.h>
#include <string.h>

typedef struct function {
    bx_tensor *(*run)(bx_tensor *a, bx_tensor *b);
    double complex (*reference)(double complex a, double complex b);
} function;

static bx_tensor *run_on_parts(bx_tensor *const *in, const void *data) {
    bx_tensor *z = ((const function *)data)->run(bx_complex(in[0], in[1]), bx_complex(in[2], in[3]));
    return bx_cast(bx_stack(BX_LIST(bx_real(z), bx_imag(z)), -1), bx_dtype_of(in[0]));
}

static host_array reference_on_parts(const host_array *in, const void *data) {
    host_array result = host_zeros(BX_SHAPE(in[0].shape.dims[0], in[0].shape.dims[1], 2));
    for (int64_t i = 0; i < in[0].count; i++) {
        int64_t j = i % in[2].count;
        double complex z =
            ((const function *)data)->reference(in[0].at[i] + I * in[1].at[i], in[2].at[j] + I * in[3].at[j]);
        result.at[2 * i] = creal(z);
        result.at[2 * i + 1] = cimag(z);
    }
    return result;
}

// clang-format off
#define FUNCTIONS(F) \
    F(joined,    "complex",        a,                                       a) \
    F(polar,     "polar",          bx_polar(bx_real(a), bx_imag(b)),        creal(a) * cexp(I * cimag(b))) \
    F(real,      "real",           bx_real(a),                              creal(a)) \
    F(imag,      "imag",           bx_imag(a),                              cimag(a)) \
    F(conjugate, "conj",           bx_conj(a),                              conj(a)) \
    F(angle,     "angle",          bx_angle(a),                             carg(a)) \
    F(sum,       "add/complex",    bx_add(bx_sub(a, b), bx_add(a, bx_real(b))), 2 * a - b + creal(b)) \
    F(product,   "mul/complex",    bx_mul(bx_mul(a, b), bx_imag(b)),        a * b * cimag(b)) \
    F(quotient,  "div/complex",    bx_div(bx_neg(a), bx_add_scalar(b, 3)),  -a / (b + 3)) \
    F(modulus,   "abs/complex",    bx_abs(a),                               cabs(a)) \
    F(root,      "sqrt/complex",   bx_sqrt(a),                              csqrt(a)) \
    F(power,     "pow/complex",    bx_pow(a, b),                            cpow(a, b)) \
    F(tangent,   "tanh/complex",   bx_tanh(bx_sin(bx_mul_scalar(a, 0.5))),  ctanh(csin(a / 2))) \
    F(chosen,    "where/complex",  bx_where(bx_less(bx_real(a), bx_scalar(0)), b, bx_scalar(2)), creal(a) < 0 ? b : 2)
// clang-format on

#define DEFINE(name, row, expression, value)                                                                 \
    static bx_tensor *run_##name(__attribute__((unused)) bx_tensor *a,                                       \
                                 __attribute__((unused)) bx_tensor *b) {                                     \
        return expression;                                                                                   \
    }                                                                                                        \
    static double complex value_of_##name(__attribute__((unused)) double complex a,                          \
                                          __attribute__((unused)) double complex b) {                        \
        return value;                                                                                        \
    }
FUNCTIONS(DEFINE)

static bx_tensor *run_matmul(bx_tensor *const *in, const void *data) {
    (void)data;
    bx_tensor *z = bx_sum(bx_matmul(bx_complex(in[0], in[1]), bx_complex(in[2], in[3])), BX_OVER(1));
    return bx_cast(bx_stack(BX_LIST(bx_real(z), bx_imag(z)), -1), bx_dtype_of(in[0]));
}

static host_array matmul_reference(const host_array *in, const void *data) {
    (void)data;
    int64_t inner = in[2].shape.dims[0], columns = in[2].shape.dims[1];
    host_array result = host_zeros(BX_SHAPE(in[0].shape.dims[0], 2));
    for (int64_t i = 0; i < in[0].count; i++)
        for (int64_t j = i % inner * columns, end = j + columns; j < end; j++) {
            double complex term = (in[0].at[i] + I * in[1].at[i]) * (in[2].at[j] + I * in[3].at[j]);
            result.at[i / inner * 2] += creal(term);
            result.at[i / inner * 2 + 1] += cimag(term);
        }
    return result;
}

#define ROW(name, row, expression, value)                                                                    \
    {row, run_on_parts, reference_on_parts, .data = &(const function){run_##name, value_of_##name},          \
     .inputs = {INPUT(ANY, 4), {DIMS(ANY, 4), 0.25, 1.5}, INPUT(4), {DIMS(4), -1, 1}}},

static const op_row rows[] = {
    FUNCTIONS(ROW){"matmul/complex", run_matmul, matmul_reference,
                   .inputs = {INPUT(ANY, 4), INPUT(ANY, 4), INPUT(4, 2), INPUT(4, 2)}},
};
REGISTER_OP_ROWS(rows)

static bx_tensor *sample(bx_device device, bx_shape shape) {
    return bx_complex(sample_tensor(device, shape, 1), sample_tensor(device, shape, 2));
}

static bx_tensor *parts(bx_tensor *z) {
    return bx_stack(BX_LIST(bx_real(z), bx_imag(z)), -1);
}

DEVICE_TEST(complex_numbers_are_stored_as_in_c) {
    float complex given[] = {1 + 2 * I, 3 - 4 * I}, found[2];
    bx_tensor *z = bx_from_host(given, BX_SHAPE(2), BX_OPTS(tensor, .dtype = BX_CF32, .device = device));
    assert_ok(bx_to_host(bx_flip(bx_square(z), BX_AXES(0)), found, sizeof found));
    assert_true(found[0] == -7 - 24 * I && found[1] == -3 + 4 * I);
    assert_elements(parts(bx_full(BX_SHAPE(2), 3, BX_LIKE(z))), 3, 0, 3, 0);
    assert_elements(parts(bx_pad(z, BX_SHAPE(1), BX_SHAPE(0), BX_OPTS(pad, .value = 7))), 7, 0, 1, 2, 3, -4);
    assert_elements(parts(bx_concat(BX_LIST(z, VECTOR(device, 5)), 0)), 1, 2, 3, -4, 5, 0);
    assert_elements(parts(bx_take(z, TYPED_TENSOR(BX_I64, device, BX_SHAPE(1), 1), 0)), 3, -4);
    assert_elements(parts(bx_einsum("i,i->", BX_LIST(z, bx_conj(z)))), 30, 0);
    assert_elements(parts(bx_eye(1, 2, BX_LIKE(z))), 1, 0, 0, 0);
    assert_int_equal(bx_dtype_of(bx_add(z, bx_cast(bx_real(z), BX_F64))), BX_CF64);
    assert_int_equal(bx_dtype_of(bx_mul(bx_cast(bx_real(z), BX_F16), bx_sum(z, NULL))), BX_CF32);
}

DEVICE_TEST(complex_functions_keep_their_range_and_their_cuts) {
    bx_tensor *z = bx_complex(VECTOR(device, 3e30, 3e-30, 0), VECTOR(device, 4e30, 4e-30, 0));
    assert_elements(bx_div(bx_abs(z), VECTOR(device, 1e30, 1e-30, 1)), 5, 5, 0);
    assert_elements(parts(bx_slice(bx_div(z, z), 0, 0, 2, 1)), 1, 0, 1, 0);
    assert_elements(parts(bx_sqrt(bx_complex(VECTOR(device, -4, -4, 0), VECTOR(device, 0, -0.0, 0)))), 0, 2,
                    0, -2, 0, 0);
    assert_elements(parts(bx_tanh(bx_complex(VECTOR(device, 500), bx_scalar(1)))), 1, 0);
}

DEVICE_TEST(what_needs_an_order_refuses_complex_numbers) {
    bx_tensor *z = sample(device, BX_SHAPE(1, 2, 3));
    bx_tensor *(*const refusing[])(bx_tensor *) = {bx_relu, bx_floor, bx_sigmoid, bx_erf};
    for (size_t i = 0; i < sizeof refusing / sizeof *refusing; i++)
        assert_refused(refusing[i](z), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_cast(z, BX_F32), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_max(z, NULL), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_sort(z, 0, NULL), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_softmax(z, 0), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_less(z, z), BX_ERROR_DTYPE, "bx_real");
    assert_refused(bx_reshape(z, BX_SHAPE(1, 1, 1, 1, 1, 1, 2, 3)), BX_ERROR_SHAPE, "7 axes");
    assert_true(isnan(bx_item(bx_sum(z, NULL))));
    assert_error(bx_last_status(), BX_ERROR_DTYPE, "bx_real");
    assert_error(bx_grads_check(bx_backward(bx_record(BX_LIST(z)), bx_sum(z, NULL))), BX_ERROR_DTYPE,
                 "loss is complex");
    assert_error(bx_write_csv(test_temporary_path("z.csv"), bx_select(z, 0, 0), NULL, NULL), BX_ERROR_DTYPE,
                 "bx_real");
}

static void descend(bx_list inputs, bx_tensor **outputs, void *variable) {
    bx_tape *tape = bx_record(BX_LIST(variable));
    bx_tensor *loss = bx_sum(bx_square(bx_abs(bx_sub(variable, inputs.items[0]))), NULL);
    outputs[0] = bx_grad(bx_backward(tape, loss), variable);
    bx_assign(variable, bx_sub(variable, bx_mul_scalar(outputs[0], 0.25)));
}

DEVICE_TEST(a_compiled_step_descends_on_a_complex_variable) {
    bx_tensor *target = bx_transpose(sample(device, BX_SHAPE(3, 2)), 0, 1), *gradient;
    bx_tensor *z = bx_variable(bx_zeros(BX_SHAPE(2, 3), BX_LIKE(target)));
    bx_compiled *step = bx_compile(descend, z, 1, NULL);
    for (int i = 0; i < 2; i++) assert_ok(bx_call(step, BX_LIST(target), &gradient));
    assert_matches(parts(gradient), parts(bx_neg(target)));
    assert_matches(parts(z), parts(bx_mul_scalar(target, 0.75)));
    bx_compiled_free(step);
    bx_free(z);
}

static void mixed(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_prod(bx_cumsum(bx_exp(bx_mul(inputs.items[0], bx_conj(inputs.items[0]))), 0), BX_OVER(1));
}

DEVICE_TEST(the_gradient_check_takes_complex_inputs) {
    assert_ok(bx_check_gradients(mixed, NULL, BX_LIST(bx_cast(sample(device, BX_SHAPE(2, 3)), BX_CF64)), 1,
                                 BX_OPTS(check_gradients, .order = 2)));
}

DEVICE_TEST(complex_numbers_go_through_files_and_dlpack) {
    for (bx_dtype dtype = BX_CF32; dtype <= BX_CF64; dtype++) {
        bx_tensor *z = bx_transpose(bx_cast(sample(device, BX_SHAPE(2, 3)), dtype), 0, 1);
        const char *path = test_temporary_path("z.npy");
        assert_ok(bx_write_npy(path, z, NULL));
        bx_tensor *copies[] = {bx_read_npy(path, NULL), bx_from_dlpack(bx_to_dlpack(z, NULL), NULL)};
        for (int i = 0; i < 2; i++) {
            assert_int_equal(bx_dtype_of(copies[i]), dtype);
            assert_identical(parts(copies[i]), parts(z));
        }
    }
}
