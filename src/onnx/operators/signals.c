/* Fourier transforms and mel filters. ONNX keeps a number's parts along a last axis, of size 1 if it is real.
 */
#include "onnx/operator.h"

#include <float.h>
#include <math.h>

static bx_tensor *from_parts(bx_tensor *x) {
    if (bx_rank(x) < 2 || bx_dim(x, -1) < 1 || bx_dim(x, -1) > 2)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "a signal of shape %s does not end in an axis of 1 or 2 parts",
                               BXI_SHAPE_TEXT(x->array->shape));
    return bx_dim(x, -1) == 1 ? bx_squeeze(x, -1) : bx_complex(bx_select(x, -1, 0), bx_select(x, -1, 1));
}

static bx_tensor *to_parts(bx_tensor *z) {
    return bx_stack(BX_LIST(bx_real(z), bx_imag(z)), -1);
}

static bx_tensor *forward(bx_tensor *x, int axis, int64_t length, bool is_one_sided) {
    const bx_fft_opts *options = BX_OPTS(fft, .lengths = {length});
    if (is_one_sided && !bxi_is_complex(bx_dtype_of(x))) return to_parts(bx_rfft(x, BX_AXES(axis), options));
    bx_tensor *bins = bx_fft(x, BX_AXES(axis), options);
    return to_parts(is_one_sided ? bx_slice(bins, axis, 0, bx_dim(bins, axis) / 2 + 1, 1) : bins);
}

static bx_tensor *dft(const bxi_onnx_call *op) {
    bx_tensor *x = from_parts(op->in[0]);
    int axis = bxi_onnx_axis(op->opset < 20 ? bxi_attribute_int(op, "axis", 1) : bxi_host_int(op->in[2], -2),
                             bx_rank(op->in[0]));
    int64_t length = bxi_host_int(op->in[1], 0);
    bool is_one_sided = bxi_attribute_int(op, "onesided", 0);
    if (!x) return NULL;
    if (!bxi_attribute_int(op, "inverse", 0)) return forward(x, axis, length, is_one_sided);
    const bx_fft_opts *options = BX_OPTS(fft, .lengths = {length});
    return is_one_sided ? bx_unsqueeze(bx_irfft(x, BX_AXES(axis), options), -1)
                        : to_parts(bx_ifft(x, BX_AXES(axis), options));
}

/* PyTorch's exporter leaves out a real signal's last axis, which ONNX Runtime accepts. */
static bx_tensor *stft(const bxi_onnx_call *op) {
    bx_tensor *x = bx_rank(op->in[0]) == 2 ? op->in[0] : from_parts(op->in[0]), *window = op->in[2];
    if (!x) return NULL;
    int64_t length = bxi_host_int(op->in[3], bx_dim(window ? window : x, -1));
    bx_tensor *frames = bx_sliding_windows(x, -1, length, bxi_host_int(op->in[1], 0));
    bx_tensor *bins =
        forward(window ? bx_mul(frames, window) : frames, -1, 0, bxi_attribute_int(op, "onesided", 1));
    /* Exporters spell a phase as atan(imaginary / real), which relies on rounding to keep clear of 0 / 0. */
    return bx_add_scalar(bins, FLT_MIN);
}

/* Unlike bx_mel_filters, it rounds each triangle's corners down to whole bins. */
static bx_tensor *mel_weight_matrix(const bxi_onnx_call *op) {
    int64_t mels = bxi_host_int(op->in[0], 0), length = bxi_host_int(op->in[1], 0);
    double low = log1p(bxi_host_real(op->in[3], 0) / 700), high = log1p(bxi_host_real(op->in[4], 0) / 700);
    if (mels < 0 || mels > INT32_MAX || length < 0)
        return bxi_onnx_refuse(BX_ERROR_ARGUMENT,
                               "%" PRId64 " filters over %" PRId64 " points are impossible", mels, length);
    bx_tensor *steps =
        bx_mul_scalar(bx_cast(bxi_onnx_positions(op, mels + 2), BX_F64), (high - low) / (double)(mels + 2));
    bx_tensor *hertz = bx_mul_scalar(bx_expm1(bx_add_scalar(steps, low)), 700);
    bx_tensor *corners =
        bx_floor_div(bx_mul_scalar(hertz, (double)length + 1), bx_scalar(bxi_host_real(op->in[2], 1)));
    bx_tensor *left = bx_slice(corners, 0, 0, mels, 1), *peak = bx_slice(corners, 0, 1, mels + 1, 1),
              *right = bx_slice(corners, 0, 2, mels + 2, 1);
    bx_tensor *bins = bx_unsqueeze(bxi_onnx_positions(op, length / 2 + 1), 1);
    bx_tensor *foot = bx_where(bx_less(bins, peak), left, right);
    bx_tensor *slope =
        bx_where(bx_equal(foot, peak), bx_scalar(0), bx_relu(bx_div(bx_sub(bins, foot), bx_sub(peak, foot))));
    return bx_cast(bx_where(bx_equal(bins, peak), bx_scalar(1), slope),
                   bxi_attribute_dtype(op, "output_datatype", BX_F32));
}

const bxi_onnx_operator bxi_onnx_signals[] = {
    {"DFT", dft, 1, 3, "axis inverse onesided", .host_inputs = BXI_INPUTS_FROM(1), .widens = true},
    {"MelWeightMatrix", mel_weight_matrix, 5, .attributes = "output_datatype",
     .host_inputs = BXI_INPUTS_FROM(0)},
    {"STFT", stft, 2, 4, "onesided", .host_inputs = BXI_INPUT(1) | BXI_INPUT(3), .fixed_inputs = BXI_INPUT(2),
     .widens = true},
    {0},
};
