/* The C functions under their own names, less the prefix: borax::relu is call<bx_relu>. */
#ifndef BORAX_CPP_FUNCTIONS_HPP
#define BORAX_CPP_FUNCTIONS_HPP

#include <borax/cpp/models.hpp>

namespace borax {

#define BX_CALL(name) inline constexpr auto name = call<bx_##name>;
#define BX_MAKE(name) inline constexpr auto name = make<bx_##name>;
#define BX_LAYER(name) inline constexpr auto name = make<bx_nn_##name>;

// clang-format off
/* Making and converting tensors */
BX_CALL(scalar) BX_CALL(integer) BX_CALL(full) BX_CALL(zeros) BX_CALL(ones) BX_CALL(arange) BX_CALL(linspace)
BX_CALL(eye) BX_CALL(cast) BX_CALL(to_device) BX_CALL(to_layout) BX_CALL(stop_gradient) BX_CALL(snapshot)
BX_CALL(uniform) BX_CALL(normal) BX_CALL(random_integers) BX_CALL(bernoulli) BX_CALL(permutation)
BX_CALL(multinomial) BX_CALL(dropout) BX_CALL(initialize)

/* Elementwise */
BX_CALL(add) BX_CALL(sub) BX_CALL(mul) BX_CALL(div) BX_CALL(floor_div) BX_CALL(mod) BX_CALL(fmod) BX_CALL(pow)
BX_CALL(atan2) BX_CALL(maximum) BX_CALL(minimum) BX_CALL(clamp) BX_CALL(where) BX_CALL(add_scalar)
BX_CALL(mul_scalar) BX_CALL(neg) BX_CALL(abs) BX_CALL(sign) BX_CALL(square) BX_CALL(reciprocal) BX_CALL(floor)
BX_CALL(ceil) BX_CALL(round) BX_CALL(trunc) BX_CALL(sqrt) BX_CALL(rsqrt) BX_CALL(exp) BX_CALL(expm1)
BX_CALL(log) BX_CALL(log1p) BX_CALL(erf) BX_CALL(sin) BX_CALL(cos) BX_CALL(tan) BX_CALL(asin) BX_CALL(acos)
BX_CALL(atan) BX_CALL(sinh) BX_CALL(cosh) BX_CALL(tanh) BX_CALL(asinh) BX_CALL(acosh) BX_CALL(atanh)
BX_CALL(equal) BX_CALL(not_equal) BX_CALL(less) BX_CALL(less_equal) BX_CALL(greater) BX_CALL(greater_equal)
BX_CALL(isnan) BX_CALL(isinf) BX_CALL(isfinite) BX_CALL(logical_and) BX_CALL(logical_or) BX_CALL(logical_xor)
BX_CALL(logical_not) BX_CALL(erfc) BX_CALL(erfinv) BX_CALL(lgamma) BX_CALL(digamma) BX_CALL(nan_to_num)
BX_CALL(bitwise_and) BX_CALL(bitwise_or) BX_CALL(bitwise_xor) BX_CALL(bitwise_not) BX_CALL(shift_left)
BX_CALL(shift_right) BX_CALL(relu) BX_CALL(relu6) BX_CALL(leaky_relu) BX_CALL(prelu) BX_CALL(rrelu)
BX_CALL(trelu) BX_CALL(elu) BX_CALL(celu) BX_CALL(selu) BX_CALL(gelu) BX_CALL(gelu_tanh) BX_CALL(silu)
BX_CALL(hardswish) BX_CALL(mish) BX_CALL(lisht) BX_CALL(sigmoid) BX_CALL(hardsigmoid) BX_CALL(logsigmoid)
BX_CALL(hardtanh) BX_CALL(softplus) BX_CALL(softsign) BX_CALL(logcosh) BX_CALL(tanhshrink) BX_CALL(softshrink)
BX_CALL(glu) BX_CALL(softmax) BX_CALL(log_softmax) BX_CALL(complex) BX_CALL(polar) BX_CALL(real) BX_CALL(imag)
BX_CALL(conj) BX_CALL(angle)

/* Shapes and indices */
BX_CALL(reshape) BX_CALL(flatten) BX_CALL(squeeze) BX_CALL(unsqueeze) BX_CALL(permute) BX_CALL(transpose)
BX_CALL(move_axis) BX_CALL(broadcast) BX_CALL(slice) BX_CALL(slice_update) BX_CALL(select) BX_CALL(flip)
BX_CALL(roll) BX_CALL(tile) BX_CALL(concat) BX_CALL(stack) BX_CALL(tril) BX_CALL(triu) BX_CALL(take)
BX_CALL(gather) BX_CALL(scatter) BX_CALL(index_scatter) BX_CALL(index_add) BX_CALL(gather_nd)
BX_CALL(scatter_nd) BX_CALL(slice_at) BX_CALL(update_at) BX_CALL(one_hot) BX_CALL(masked_select)
BX_CALL(take_where) BX_CALL(nonzero) BX_CALL(repeat_interleave) BX_CALL(bincount) BX_CALL(embedding)
BX_CALL(pad) BX_CALL(unfold) BX_CALL(fold) BX_CALL(cumsum) BX_CALL(cumprod) BX_CALL(sort) BX_CALL(argsort)
BX_CALL(search_sorted)

/* Reductions and products */
BX_CALL(sum) BX_CALL(prod) BX_CALL(max) BX_CALL(min) BX_CALL(argmax) BX_CALL(argmin) BX_CALL(any) BX_CALL(all)
BX_CALL(mean) BX_CALL(var) BX_CALL(std) BX_CALL(vector_norm) BX_CALL(logsumexp) BX_CALL(median)
BX_CALL(quantile) BX_CALL(cdist) BX_CALL(matmul) BX_CALL(linear) BX_CALL(einsum) BX_CALL(solve)
BX_CALL(inverse) BX_CALL(solve_triangular) BX_CALL(cholesky_solve) BX_CALL(least_squares)
BX_CALL(pseudo_inverse) BX_CALL(det) BX_CALL(cholesky) BX_CALL(diagonal) BX_CALL(diag) BX_CALL(quantize)
BX_CALL(dequantize) BX_CALL(matmul_integer) BX_CALL(conv_integer)

/* Signals */
BX_CALL(fft) BX_CALL(ifft) BX_CALL(rfft) BX_CALL(irfft) BX_CALL(window) BX_CALL(sliding_windows) BX_CALL(stft)
BX_CALL(istft) BX_CALL(spectrogram) BX_CALL(mel_filters) BX_CALL(power_to_db) BX_CALL(db_to_power)

/* Layers as ops */
BX_CALL(conv) BX_CALL(conv_transpose) BX_CALL(max_pool) BX_CALL(max_pool_indices) BX_CALL(max_unpool)
BX_CALL(mean_pool) BX_CALL(lp_pool) BX_CALL(adaptive_max_pool) BX_CALL(adaptive_mean_pool)
BX_CALL(global_max_pool) BX_CALL(global_mean_pool) BX_CALL(resize) BX_CALL(pixel_shuffle)
BX_CALL(pixel_unshuffle) BX_CALL(grid_sample) BX_CALL(rotate) BX_CALL(batch_norm) BX_CALL(instance_norm)
BX_CALL(group_norm) BX_CALL(layer_norm) BX_CALL(rms_norm) BX_CALL(attention) BX_CALL(attention_weights)
BX_CALL(rotary) BX_CALL(ctc) BX_CALL(box_iou) BX_CALL(nms) BX_CALL(roi_align) BX_CALL(iou_loss)
BX_CALL(giou_loss) BX_CALL(diou_loss) BX_CALL(ciou_loss)

/* Losses */
BX_CALL(mae_loss) BX_CALL(mse_loss) BX_CALL(msle_loss) BX_CALL(huber_loss) BX_CALL(poisson_loss)
BX_CALL(cross_entropy) BX_CALL(focal_loss) BX_CALL(kl_loss) BX_CALL(ctc_loss) BX_CALL(binary_cross_entropy)
BX_CALL(binary_focal_loss) BX_CALL(hinge_loss) BX_CALL(squared_hinge_loss) BX_CALL(contrastive_loss)
BX_CALL(dice_loss) BX_CALL(tversky_loss)

/* Files and images */
BX_CALL(write_safetensors) BX_CALL(read_npy) BX_CALL(write_npy) BX_CALL(read_csv) BX_CALL(write_csv)
BX_CALL(read_idx) BX_CALL(read_image) BX_CALL(decode_image) BX_CALL(write_image) BX_CALL(resize_image)
BX_CALL(preprocess) BX_CALL(read_preprocessed) BX_CALL(preprocess_frames) BX_CALL(boxes_to_image)
BX_CALL(maps_to_image)

/* Models and training */
BX_CALL(draw_mask) BX_CALL(draw_boxes) BX_CALL(model_save) BX_CALL(onnx_export) BX_CALL(onnx_save)
BX_CALL(train) BX_CALL(device_best) BX_CALL(set_threads) BX_CALL(synchronize) BX_MAKE(variable)
BX_MAKE(generator) BX_MAKE(model_new) BX_MAKE(model_load) BX_MAKE(model_open) BX_MAKE(model_unet)
BX_MAKE(onnx_load) BX_MAKE(read_weights) BX_MAKE(dataset_from_tensors) BX_MAKE(dataset_from_folder)
BX_MAKE(dataset_from_csv)

namespace nn {
BX_LAYER(chain) BX_LAYER(parallel) BX_LAYER(skip) BX_LAYER(pairwise_fusion) BX_LAYER(maxout)
BX_LAYER(checkpoint) BX_LAYER(activation) BX_LAYER(identity) BX_LAYER(flatten) BX_LAYER(reshape)
BX_LAYER(dense) BX_LAYER(bilinear) BX_LAYER(scale) BX_LAYER(conv) BX_LAYER(conv_transpose) BX_LAYER(max_pool)
BX_LAYER(mean_pool) BX_LAYER(lp_pool) BX_LAYER(adaptive_max_pool) BX_LAYER(adaptive_mean_pool)
BX_LAYER(global_max_pool) BX_LAYER(global_mean_pool) BX_LAYER(upsample) BX_LAYER(pixel_shuffle)
BX_LAYER(batch_norm) BX_LAYER(instance_norm) BX_LAYER(group_norm) BX_LAYER(layer_norm) BX_LAYER(rms_norm)
BX_LAYER(weight_norm) BX_LAYER(dropout) BX_LAYER(alpha_dropout) BX_LAYER(stochastic_depth)
BX_LAYER(drop_block) BX_LAYER(embedding) BX_LAYER(embedding_bag) BX_LAYER(rnn_cell) BX_LAYER(gru_cell)
BX_LAYER(lstm_cell) BX_LAYER(rnn) BX_LAYER(gru) BX_LAYER(lstm) BX_LAYER(attention) BX_LAYER(transformer_block)
} // namespace nn
// clang-format on

#undef BX_CALL
#undef BX_MAKE
#undef BX_LAYER

/** Into `count` equal parts. */
inline Tensors split(const Tensor &x, int axis, size_t count) {
    return outputs(count, [&](bx_tensor **parts) { bx_split(x.get(), axis, nullptr, parts, count); });
}

/** Into parts of these sizes. */
inline Tensors split_sizes(const Tensor &x, int axis, const std::vector<int64_t> &sizes) {
    return outputs(sizes.size(),
                   [&](bx_tensor **parts) { bx_split(x.get(), axis, sizes.data(), parts, sizes.size()); });
}

/** The values and their indices. */
inline std::pair<Tensor, Tensor> top_k(const Tensor &x, int axis, int64_t k, bx_top_k_opts options = {}) {
    options.size = sizeof options;
    Tensors both =
        outputs(2, [&](bx_tensor **out) { bx_top_k(x.get(), axis, k, &out[0], &out[1], &options); });
    return {both[0], both[1]};
}

/** `auto [q, r] = qr(a)`, and likewise below. */
inline std::pair<Tensor, Tensor> qr(const Tensor &a, bx_factor_opts options = {}) {
    options.size = sizeof options;
    Tensors parts = outputs(2, [&](bx_tensor **out) { bx_qr(a.get(), &out[0], &out[1], &options); });
    return {parts[0], parts[1]};
}

/** u, the values, and vt. */
inline std::tuple<Tensor, Tensor, Tensor> svd(const Tensor &a, bx_factor_opts options = {}) {
    options.size = sizeof options;
    Tensors parts =
        outputs(3, [&](bx_tensor **out) { bx_svd(a.get(), &out[0], &out[1], &out[2], &options); });
    return {parts[0], parts[1], parts[2]};
}

/** The values and the vectors. */
inline std::pair<Tensor, Tensor> eigh(const Tensor &a) {
    Tensors parts = outputs(2, [&](bx_tensor **out) { bx_eigh(a.get(), &out[0], &out[1]); });
    return {parts[0], parts[1]};
}

} // namespace borax

#endif
