/* Inputs on which other libraries have gone wrong, and the rules of promotion. */
#include "support/tensors.h"

#include <math.h>

static bx_tensor *counting(bx_device device, bx_shape shape) {
    int64_t count = host_zeros(shape).count;
    return bx_reshape(bx_arange(1, (double)count + 1, 1, BX_OPTS(tensor, .device = device)), shape);
}

/* ---- Convolution ---- */

DEVICE_TEST(uneven_padding) {
    bx_tensor *x = counting(device, BX_SHAPE(1, 1, 3, 3));
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_conv(x, bx_ones(BX_SHAPE(1, 1, 2, 2), BX_LIKE(x)), NULL,
                           BX_OPTS(conv, .pad_lo = {1, 0}, .pad_hi = {0, 1}));
    assert_elements(y, 3, 5, 3, 12, 16, 9, 24, 28, 15);
    assert_elements(bx_grad(bx_backward(tape, bx_sum(y, NULL)), x), 2, 4, 4, 2, 4, 4, 1, 2, 2);
}

static size_t peak_of_conv(bx_tensor *x, bx_tensor *w, const bx_conv_opts *opts) {
    bx_memory_info stats = {sizeof stats};
    bx_memory_reset_peak(bx_device_of(x));
    bx_free(bx_conv(x, w, NULL, opts));
    bx_memory_describe(bx_device_of(x), &stats);
    return stats.peak_bytes - stats.live_bytes;
}

DEVICE_TEST(uneven_padding_makes_no_padded_copy) {
    bx_tensor *x = bx_to_layout(sample_tensor(device, BX_SHAPE(4, 64, 64, 64), 1), BX_LAYOUT_CHANNELS_LAST);
    bx_tensor *w = bx_to_layout(sample_tensor(device, BX_SHAPE(16, 64, 3, 3), 2), BX_LAYOUT_CHANNELS_LAST);
    size_t even = peak_of_conv(x, w, BX_OPTS(conv, .stride = {2, 2}, .pad = {1, 1}));
    require(peak_of_conv(x, w, BX_OPTS(conv, .stride = {2, 2}, .pad_lo = {1, 1})) <
            even + (size_t)bx_numel(x) * 2);
}

DEVICE_TEST(same_padding_with_a_stride) {
    bx_tensor *x = counting(device, BX_SHAPE(1, 1, 4)), *w = bx_ones(BX_SHAPE(1, 1, 3), BX_LIKE(x));
    assert_elements(bx_conv(x, w, NULL, BX_OPTS(conv, .stride = {2}, .same = BX_SAME_UPPER)), 6, 7);
    assert_elements(bx_conv(x, w, NULL, BX_OPTS(conv, .stride = {2}, .same = BX_SAME_LOWER)), 3, 9);
}

DEVICE_TEST(flipped_and_strided_weights) {
    bx_tensor *x = counting(device, BX_SHAPE(1, 1, 2, 2)),
              *w = TENSOR(device, BX_SHAPE(1, 1, 2, 2), 1, 10, 100, 1000);
    assert_elements(bx_conv(x, w, NULL, NULL), 4321);
    assert_elements(bx_conv(x, w, NULL, BX_OPTS(conv, .flip = true)), 1234);
    w = bx_slice(TENSOR(device, BX_SHAPE(1, 1, 4), 9, 1, 9, 10), 2, 1, BX_END, 2);
    assert_elements(bx_conv(counting(device, BX_SHAPE(1, 1, 3)), w, NULL, NULL), 21, 32);
}

DEVICE_TEST(an_empty_batch_gives_zero_weight_gradients) {
    bx_tensor *w = sample_tensor(device, BX_SHAPE(4, 3, 3, 3), 1);
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_tensor *y = bx_conv(sample_tensor(device, BX_SHAPE(0, 3, 5, 5), 2), w, NULL, NULL);
    assert_kind(y, BX_F32, device, BX_SHAPE(0, 4, 3, 3));
    assert_identical(bx_grad(bx_backward(tape, bx_sum(y, NULL)), w), bx_zeros(bx_shape_of(w), NULL));
}

DEVICE_TEST(f32_is_never_silently_tf32) {
    bx_tensor *x = bx_full(BX_SHAPE(128, 128), 1.000244140625, BX_OPTS(tensor, .device = device));
    bx_tensor *identity = bx_eye(128, 128, BX_LIKE(x)), *image = bx_reshape(x, BX_SHAPE(1, 128, 8, 16));
    assert_identical(bx_matmul(x, identity), x);
    for (bx_layout layout = BX_LAYOUT_ROW_MAJOR; layout <= BX_LAYOUT_CHANNELS_LAST; layout++)
        assert_identical(
            bx_conv(bx_to_layout(image, layout), bx_reshape(identity, BX_SHAPE(128, 128, 1, 1)), NULL, NULL),
            image);
}

/* ---- Norms ---- */

DEVICE_TEST(an_empty_batch_gives_norms_zero_gradients_and_no_statistics) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(0, 2, 2), 1), *w = VECTOR(device, 2, 3),
              *b = VECTOR(device, 4, 5);
    bx_tensor *mean = bx_variable(b), *variance = bx_variable(w);
    bx_norm_opts training = {sizeof training, .training = true};
    bx_tape *tape = bx_record(BX_LIST(x, w, b));
    bx_tensor *y = bx_batch_norm(x, w, b, mean, variance, &training);
    y = bx_instance_norm(y, w, b, mean, variance, &training);
    y = bx_rms_norm(bx_layer_norm(bx_group_norm(y, w, b, 1, NULL), w, b, NULL), w, NULL);
    assert_kind(y, BX_F32, device, BX_SHAPE(0, 2, 2));
    bx_grads *grads = bx_backward(tape, bx_sum(y, NULL));
    assert_elements(bx_concat(BX_LIST(bx_grad(grads, w), bx_grad(grads, b), mean, variance), 0), 0, 0, 0, 0,
                    4, 5, 2, 3);
    bx_free(mean);
    bx_free(variance);
}

DEVICE_TEST(batch_statistics) {
    bx_tensor *mean = bx_variable(VECTOR(device, 0)), *variance = bx_variable(VECTOR(device, 1));
    bx_norm_opts training = {sizeof training, .training = true};
    assert_refused(bx_batch_norm(TENSOR(device, BX_SHAPE(1, 1), 5), NULL, NULL, mean, variance, &training),
                   BX_ERROR_SHAPE, "batch_norm", "more than one value");
    assert_elements(
        bx_batch_norm(TENSOR(device, BX_SHAPE(2, 1), 0, 4), NULL, NULL, mean, variance, &training), -1, 1);
    assert_elements(mean, 0.2);
    assert_elements(variance, 1.7);

    bx_assign(mean, bx_scalar(1));
    bx_assign(variance, bx_scalar(4));
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 1), 3, 7);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_batch_norm(x, NULL, NULL, mean, variance, NULL);
    assert_elements(y, 1, 3);
    assert_elements(bx_grad(bx_backward(tape, bx_sum(y, NULL)), x), 0.5, 0.5);
    assert_elements(bx_concat(BX_LIST(mean, variance), 0), 1, 4);
    bx_free(mean);
    bx_free(variance);
}

DEVICE_TEST(norms_survive_overflow_and_cancellation) {
    bx_tensor *inputs[] = {TYPED_TENSOR(BX_F16, device, BX_SHAPE(2, 1), -300, 300),
                           TENSOR(device, BX_SHAPE(2, 1), 10000, 10001),
                           TYPED_TENSOR(BX_F16, device, BX_SHAPE(2, 1), 60000, 60032)};
    for (int i = 0; i < 3; i++) {
        bx_tensor *by_batch = bx_batch_norm(inputs[i], NULL, NULL, NULL, NULL, NULL);
        bx_tensor *by_layer = bx_layer_norm(bx_flatten(inputs[i], 0, 1), NULL, NULL, NULL);
        check_matches(__FILE__, __LINE__, "batch norm", bx_flatten(by_batch, 0, 1), HOST_VALUES(-1, 1), 5e-4);
        check_matches(__FILE__, __LINE__, "layer norm", by_layer, HOST_VALUES(-1, 1), 5e-4);
    }
}

DEVICE_TEST(long_rows_survive_cancellation) {
    bx_tensor *bits = bx_mod(counting(device, BX_SHAPE(2, 1, 1000)), bx_scalar(2));
    bx_tensor *x = bx_add_scalar(bits, 1e6);
    host_array signs = host_read(bx_add_scalar(bx_mul_scalar(bits, 2), -1));
    bx_tensor *results[] = {bx_batch_norm(x, NULL, NULL, NULL, NULL, NULL),
                            bx_layer_norm(x, NULL, NULL, NULL), bx_group_norm(x, NULL, NULL, 1, NULL)};
    for (int i = 0; i < 3; i++) check_matches(__FILE__, __LINE__, "a norm", results[i], signs, 5e-4);
    assert_elements(bx_std(x, BX_OPTS(reduce, .correction = BX_SOME(0))), 0.5);
    assert_elements(bx_var(VECTOR(device, 1e7, 1e7 + 1), NULL), 0.5);
}

/* ---- Numbers ---- */

DEVICE_TEST(nan_and_infinity) {
    bx_tensor *x = VECTOR(device, 1, NAN, 3);
    assert_elements(bx_relu(x), 1, NAN, 3);
    assert_elements(bx_maximum(bx_scalar(2), x), 2, NAN, 3);
    assert_elements(bx_min(x, NULL), NAN);
    assert_elements(bx_argmax(x, NULL), 1);
    assert_elements(bx_logsumexp(VECTOR(device, -INFINITY, -INFINITY), NULL), -INFINITY);
    assert_elements(bx_sigmoid(VECTOR(device, -INFINITY, -200, 200, INFINITY)), 0, 0, 1, 1);
    assert_elements(bx_logcosh(VECTOR(device, 1000)), 1000 - M_LN2);
    assert_elements(bx_cast(VECTOR(device, NAN, -1e9, 1e9, -2.7), BX_I8), 0, -128, 127, -2);
    assert_elements(bx_floor_div(TYPED_TENSOR(BX_F64, device, BX_SHAPE(2), 1, -1), bx_scalar(0.1)), 9, -10);
    assert_elements(bx_mod(TYPED_TENSOR(BX_I32, device, BX_SHAPE(2), 7, -7), bx_integer(0)), 0, 0);
}

DEVICE_TEST(half_types_accumulate_in_f32) {
    bx_tensor *ones =
        bx_to_layout(bx_ones(BX_SHAPE(100000), BX_OPTS(tensor, BX_F16, device)), BX_LAYOUT_ROW_MAJOR);
    assert_identical(bx_mean(ones, NULL), bx_scalar(1));
    assert_identical(bx_sum(bx_cast(bx_slice(ones, 0, 0, 4096, 1), BX_BF16), NULL), bx_scalar(4096));
}

DEVICE_TEST(promotion_follows_pytorch) {
    static const bx_dtype cases[][3] = {{BX_F16, BX_BF16, BX_F32},
                                        {BX_I64, BX_F16, BX_F16},
                                        {BX_I8, BX_U8, BX_I32},
                                        {BX_BOOL, BX_U8, BX_U8},
                                        {BX_F32, BX_F64, BX_F64}};
    bx_shape one = BX_SHAPE(1);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        assert_kind(
            bx_add(TYPED_TENSOR(cases[i][0], device, one, 1), TYPED_TENSOR(cases[i][1], device, one, 1)),
            cases[i][2], device, one);
    bx_tensor *half = TYPED_TENSOR(BX_F16, device, one, 0.1), *bytes = TYPED_TENSOR(BX_U8, device, one, 200);
    bx_tensor *wide_scalar = TYPED_TENSOR(BX_F64, device, BX_RANK0, 2);
    assert_kind(bx_mul(half, wide_scalar), BX_F16, device, one);
    assert_kind(bx_mul(bytes, wide_scalar), BX_F64, device, one);
    assert_kind(bx_mul(half, bx_sqrt(bx_scalar(2))), BX_F16, device, one);
    assert_kind(bx_mul(bytes, bx_scalar(2)), BX_F32, device, one);
    assert_kind(bx_sum(bytes, NULL), BX_I64, device, BX_RANK0);
    assert_elements(bx_add(bytes, bx_integer(100)), 44);
    assert_elements(bx_less(bytes, bx_integer(300)), 1);
    assert_elements(bx_equal(half, bx_scalar(0.1)), 1);
    require(bx_item(bx_mul(wide_scalar, bx_div(bx_scalar(1), bx_scalar(3)))) == 2.0 / 3);
}

DEVICE_TEST(ranges) {
    bx_tensor_opts opts = {sizeof opts, .device = device};
    assert_elements(bx_arange(1, 0, -0.25, &opts), 1, 0.75, 0.5, 0.25);
    assert_kind(bx_arange(3, 1, 1, &opts), BX_F32, device, BX_SHAPE(0));
    assert_elements(bx_linspace(-1, 1, 5, &opts), -1, -0.5, 0, 0.5, 1);
    assert_elements(bx_linspace(4, 9, 1, &opts), 4);
    assert_elements(bx_eye(2, 3, &opts), 1, 0, 0, 0, 1, 0);
    opts.dtype = BX_I64;
    assert_elements(bx_sub(bx_arange(0x1p53, 0x1p53 + 4, 1, &opts), bx_integer(1LL << 53)), 0, 1, 2, 3);
    opts.dtype = BX_F64;
    require(bx_item(bx_select(bx_linspace(0.1, 0.7, 50, &opts), 0, -1)) == 0.7);
}
