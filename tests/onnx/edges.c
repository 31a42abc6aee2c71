/* Operators at the edges of their types. `scripts/parity onnx edges` compares many more with ONNX Runtime. */
#include "onnx/graphs.h"

#include <float.h>
#include <math.h>

/* The first integer that a double cannot hold. */
#define BIG ((INT64_C(1) << 53) + 1)

#define HALVES(device, ...) host_upload(HOST_VALUES(__VA_ARGS__), BX_F16, device)

DEVICE_TEST(reductions_of_nothing) {
    bx_tensor *nothing = bx_zeros(BX_SHAPE(2, 0), BX_OPTS(tensor, .device = device)), *axes = I64S(device, 1);
    assert_elements(RUN(("ReduceMean"), nothing, axes), 0, 0);
    assert_elements(RUN(("ReduceMean", .opset = 11), nothing), 0);
    assert_i64(RUN(("ReduceMean"), bx_cast(nothing, BX_I64), axes), 0, 0);
    assert_elements(RUN(("ReduceProd"), nothing, axes), 1, 1);
    assert_elements(RUN(("ReduceMax"), nothing, axes), -INFINITY, -INFINITY);
    assert_kind(RUN(("DynamicQuantizeLinear"), nothing), BX_U8, device, BX_SHAPE(2, 0));
}

DEVICE_TEST(nan_and_infinity) {
    assert_elements(RUN(("Sign"), VECTOR(device, NAN, -INFINITY, 0, 2)), NAN, -1, 0, 1);
    assert_elements(RUN(("ThresholdedRelu"), VECTOR(device, NAN, 2)), 0, 2);
    bx_tensor *masked = TENSOR(device, BX_SHAPE(2, 2), -INFINITY, -INFINITY, -INFINITY, 3);
    assert_elements(RUN(("Softmax"), masked), NAN, NAN, 0, 1);
    assert_elements(RUN(("LogSoftmax"), masked), NAN, NAN, -INFINITY, 0);
}

DEVICE_TEST(clip_defaults_to_the_finite_range) {
    bx_tensor *x = VECTOR(device, INFINITY, -INFINITY, NAN), *zero = TENSOR(device, BX_RANK0, 0);
    assert_identical(RUN(("Clip", .opset = 6), x), VECTOR(device, FLT_MAX, -FLT_MAX, NAN));
    assert_identical(RUN(("Clip", 6, {{"min", .real = BX_SOME(0)}}), x), VECTOR(device, FLT_MAX, 0, NAN));
    assert_identical(RUN(("Clip"), x, NULL, zero), VECTOR(device, 0, -FLT_MAX, NAN));
    assert_identical(RUN(("Clip"), bx_cast(x, BX_F16)), HALVES(device, 65504, -65504, NAN));
    assert_identical(RUN(("Clip", .opset = 6), bx_cast(x, BX_F64)), VECTOR(device, FLT_MAX, -FLT_MAX, NAN));
}

DEVICE_TEST(an_exponent_keeps_its_precision) {
    bx_tensor *half = HALVES(device, -1), *y = RUN(("Pow"), half, VECTOR(device, 2049, 2048));
    assert_kind(y, BX_F16, device, BX_SHAPE(2));
    assert_elements(y, -1, 1);
    assert_elements(RUN(("Pow"), half, I64S(device, 2049, BIG, BIG + 1)), -1, -1, 1);
    assert_elements(RUN(("Pow"), VECTOR(device, -1), bx_cast(I64S(device, (1 << 24) + 1), BX_I32)), -1);
    assert_i64(RUN(("Pow"), I64S(device, 3, BIG, -1, 2, 0), I64S(device, 39, 1, BIG, -1, 0)),
               4052555153018976267, BIG, -1, 0, 1);
    assert_i64(RUN(("Pow"), I64S(device, -3, 16), VECTOR(device, 39, 0.5)), -4052555153018976267, 4);
}

DEVICE_TEST(large_integers_stay_exact) {
    assert_i64(RUN(("Range"), I64(device, BIG), I64(device, BIG + 3), I64(device, 1)), BIG, BIG + 1, BIG + 2);
    assert_i64(RUN(("Range"), I64(device, INT64_MAX), I64(device, INT64_MIN), I64(device, -INT64_MAX)),
               INT64_MAX, 0, -INT64_MAX);
    assert_refused(RUN(("Range"), I64(device, 0), I64(device, 3), I64(device, 0)), BX_ERROR_ARGUMENT, "zero");
    assert_i64(RUN(("Pad"), I64S(device, INT64_MIN), I64S(device, 1, 1), I64(device, BIG)), BIG, INT64_MIN,
               BIG);
    bx_tensor *rows = bx_reshape(I64S(device, BIG, BIG, INT64_MAX, INT64_MAX, -3, 0, 3, 0), BX_SHAPE(4, 2));
    assert_i64(RUN(("ReduceMean"), rows, I64S(device, 1)), BIG, INT64_MAX, -1, 1);
    assert_i64(RUN(("Shrink", .attributes = {{"bias", .real = BX_SOME(2)}}), I64S(device, BIG, -BIG, 0)),
               BIG - 2, 2 - BIG, 0);
    bx_tensor *image = bx_reshape(I64S(device, BIG), BX_SHAPE(1, 1, 1));
    assert_i64(RUN(("Resize"), image, NULL, VECTOR(device, 1, 1, 2)), BIG, BIG);
}

DEVICE_TEST(half_types_do_not_overflow_on_the_way) {
    bx_tensor *large = HALVES(device, 60000, 60000), *column = bx_unsqueeze(large, 1);
    assert_elements(RUN(("Mean"), large, large), 60000, 60000);
    assert_elements(RUN(("Sum"), large, large, bx_neg(large)), 60000, 60000);
    assert_elements(RUN(("ReduceLogSum"), large), log(120000));
    assert_elements(RUN(("LpNormalization"), large), sqrt(0.5), sqrt(0.5));
    assert_elements(RUN(("MeanVarianceNormalization"), bx_reshape(large, BX_SHAPE(2, 1, 1, 1))), 0, 0);
    assert_elements(RUN(("Gemm", .attributes = {{"alpha", .real = BX_SOME(0.25)}}),
                        bx_ones(BX_SHAPE(1, 2), BX_LIKE(large)), column),
                    30000);
}

DEVICE_TEST(celu_takes_a_negative_alpha) {
    assert_elements(RUN(("Celu", .attributes = {{"alpha", .real = BX_SOME(-2)}}), VECTOR(device, -1, 0, 3)),
                    -2 * expm1(0.5), 0, 3);
}
