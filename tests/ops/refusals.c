/* Bad arguments give an error that names the op and the values. */
#include "support/tensors.h"

#include <math.h>

#define ZEROS(...) bx_zeros(BX_SHAPE(__VA_ARGS__), NULL)

TEST(elementwise) {
    bx_tensor *x = ZEROS(2, 3), *flags = bx_cast(x, BX_BOOL);
    assert_refused(bx_add(x, ZEROS(4)), BX_ERROR_SHAPE, "add", "[2, 3]", "[4]");
    assert_refused(bx_mul(ZEROS(1LL << 40, 1), ZEROS(1LL << 40)), BX_ERROR_SHAPE, "mul", "too many");
    assert_refused(bx_exp(NULL), BX_ERROR_ARGUMENT, "exp", "NULL");
    assert_refused(bx_sub(flags, flags), BX_ERROR_DTYPE, "sub", "bool");
    assert_refused(bx_where(x, x, x), BX_ERROR_DTYPE, "where", "f32");
    assert_refused(bx_add(bx_cast(x, BX_U8), bx_integer(300)), BX_ERROR_DTYPE, "add", "300", "u8");
    assert_refused(bx_cast(x, (bx_dtype)99), BX_ERROR_DTYPE, "cast", "99");
    assert_refused(bx_celu(x, 0), BX_ERROR_ARGUMENT, "celu", "alpha");
    assert_refused(bx_prelu(x, ZEROS(2)), BX_ERROR_SHAPE, "prelu", "[2]", "[2, 3]");
    assert_refused(bx_glu(x, 1), BX_ERROR_SHAPE, "glu", "odd");
    assert_refused(bx_softmax(x, 2), BX_ERROR_SHAPE, "softmax", "axis 2");
}

GPU_TEST(two_devices) {
    bx_tensor *here = ZEROS(1, 2, 2), *there = bx_to_device(here, device);
    assert_refused(bx_add(here, there), BX_ERROR_DEVICE, "add", "cpu", "cuda:0");
    assert_refused(bx_conv(there, here, NULL, NULL), BX_ERROR_DEVICE, "conv", "cpu", "cuda:0");
    assert_refused(bx_concat(BX_LIST(there, here), 0), BX_ERROR_DEVICE, "concat", "cpu", "cuda:0");
    assert_refused(bx_layer_norm(there, ZEROS(2), NULL, NULL), BX_ERROR_DEVICE, "layer_norm", "cpu",
                   "cuda:0");
}

TEST(creation) {
    assert_refused(ZEROS(2, -1), BX_ERROR_SHAPE, "zeros", "[2, -1]");
    assert_refused(ZEROS(INT64_MAX, 2), BX_ERROR_SHAPE, "too many");
    assert_refused(bx_ones((bx_shape){9}, NULL), BX_ERROR_SHAPE, "ones", "rank 9");
    assert_refused(bx_full(BX_RANK0, 300, BX_OPTS(tensor, BX_U8)), BX_ERROR_DTYPE, "full", "300");
    assert_refused(bx_arange(0, 1, 0, NULL), BX_ERROR_ARGUMENT, "arange", "steps of 0");
    assert_refused(bx_arange(0, 1e300, 1, NULL), BX_ERROR_SHAPE, "arange", "too many");
    assert_refused(bx_zeros(BX_RANK0, BX_OPTS(tensor, .device = BX_CUDA(99))), BX_ERROR_DEVICE, "zeros");
    assert_refused(bx_neg(ZEROS(1LL << 50)), BX_ERROR_MEMORY, "neg");
}

TEST(reductions) {
    bx_tensor *x = ZEROS(2, 0);
    assert_refused(bx_sum(x, BX_OVER(-3)), BX_ERROR_SHAPE, "sum", "axis -3");
    assert_refused(bx_mean(x, BX_OVER(1, -1)), BX_ERROR_SHAPE, "mean", "twice");
    assert_refused(bx_max(x, NULL), BX_ERROR_SHAPE, "max", "[2, 0]");
    assert_refused(bx_vector_norm(x, BX_OPTS(reduce, .order = BX_SOME(NAN))), BX_ERROR_ARGUMENT, "norm",
                   "nan");
}

TEST(shapes) {
    bx_tensor *x = ZEROS(2, 3), *parts[2];
    assert_refused(bx_reshape(x, BX_SHAPE(4, -1)), BX_ERROR_SHAPE, "reshape", "[2, 3]", "[4, -1]");
    assert_refused(bx_reshape(x, BX_SHAPE(-1, -1)), BX_ERROR_SHAPE, "reshape");
    assert_refused(bx_flatten(x, 1, 0), BX_ERROR_SHAPE, "flatten", "after");
    assert_refused(bx_squeeze(x, 0), BX_ERROR_SHAPE, "squeeze", "[2, 3]");
    assert_refused(bx_unsqueeze(ZEROS(1, 1, 1, 1, 1, 1, 1, 1), 0), BX_ERROR_SHAPE, "unsqueeze", "rank 9");
    assert_refused(bx_permute(x, BX_AXES(0)), BX_ERROR_SHAPE, "permute", "[2, 3]");
    assert_refused(bx_broadcast(x, BX_SHAPE(3)), BX_ERROR_SHAPE, "broadcast", "[2, 3]", "[3]");
    assert_refused(bx_slice(x, 0, 0, 1, 0), BX_ERROR_ARGUMENT, "slice", "step");
    assert_refused(bx_slice_update(x, ZEROS(3, 3), 0, 0, 1, 1), BX_ERROR_SHAPE, "slice_update", "[3, 3]");
    assert_refused(bx_select(x, 1, 3), BX_ERROR_INDEX, "select", "index 3", "[2, 3]");
    assert_refused(bx_tile(x, BX_SHAPE(1LL << 28, 1LL << 28)), BX_ERROR_SHAPE, "tile", "too many");
    assert_refused(bx_concat(BX_LIST(x, ZEROS(2, 4)), 0), BX_ERROR_SHAPE, "concat", "[2, 4]");
    assert_refused(bx_stack(BX_NO_TENSORS, 0), BX_ERROR_ARGUMENT, "stack", "0 tensors");
    assert_refused(bx_tril(ZEROS(3), 0), BX_ERROR_SHAPE, "tril", "[3]");
    assert_error(bx_split(x, 1, NULL, parts, 2), BX_ERROR_SHAPE, "split", "2 parts");
    assert_int_equal(bx_status_of(parts[1]), BX_ERROR_SHAPE);
    assert_kind(bx_slice(x, 1, INT64_MAX - 1, INT64_MIN, INT64_MIN), BX_F32, BX_CPU, BX_SHAPE(2, 1));
}

TEST(products_and_windows) {
    bx_tensor *x = ZEROS(1, 4, 5, 5), *w = ZEROS(6, 4, 3, 3);
    assert_refused(bx_matmul(ZEROS(2, 3), ZEROS(2, 3)), BX_ERROR_SHAPE, "matmul", "[2, 3]");
    assert_refused(bx_matmul(ZEROS(2, 1, 1), ZEROS(3, 1, 1)), BX_ERROR_SHAPE, "matmul", "[3, 1, 1]");
    assert_refused(bx_linear(ZEROS(2, 3), ZEROS(4, 3), ZEROS(3)), BX_ERROR_SHAPE, "linear", "bias");
    assert_refused(bx_conv(ZEROS(4, 5), w, NULL, NULL), BX_ERROR_SHAPE, "conv", "[4, 5]");
    assert_refused(bx_conv(x, w, NULL, BX_OPTS(conv, .groups = 2)), BX_ERROR_SHAPE, "[1, 4, 5, 5]",
                   "[6, 4, 3, 3]", "2 groups");
    assert_refused(bx_conv(x, w, ZEROS(4), NULL), BX_ERROR_SHAPE, "bias", "6 output");
    assert_refused(bx_conv(x, w, NULL, BX_OPTS(conv, .dilation = {3, 1})), BX_ERROR_SHAPE, "spans 7",
                   "has 5");
    assert_refused(bx_conv(x, w, NULL, BX_OPTS(conv, .pad = {-1})), BX_ERROR_ARGUMENT, "pad[0] is -1");
    assert_refused(bx_conv(x, w, NULL, BX_OPTS(conv, .stride = {1, 1, 2})), BX_ERROR_ARGUMENT, "stride[2]",
                   "2 spatial");
    assert_refused(bx_conv(x, w, NULL, BX_OPTS(conv, .pad = {1}, .same = BX_SAME_UPPER)), BX_ERROR_ARGUMENT,
                   "not both");
    assert_refused(bx_conv(bx_cast(x, BX_I32), bx_cast(w, BX_I32), NULL, NULL), BX_ERROR_DTYPE, "conv",
                   "i32");
    assert_refused(bx_conv_transpose(x, ZEROS(4, 1, 1, 1), NULL, BX_OPTS(conv, .output_pad = {1})),
                   BX_ERROR_ARGUMENT, "conv_transpose", "output_pad[0]");
    assert_refused(bx_conv_transpose(x, ZEROS(4, 1, 1, 1), NULL, BX_OPTS(conv, .pad = {3})), BX_ERROR_SHAPE,
                   "crops");
    assert_refused(bx_max_pool(x, BX_SHAPE(2), NULL), BX_ERROR_SHAPE, "max_pool", "[2]");
    assert_refused(bx_mean_pool(x, BX_SHAPE(0, 2), NULL), BX_ERROR_SHAPE, "mean_pool", "is 0");
    assert_refused(bx_lp_pool(x, BX_SHAPE(2, 2), 0, NULL), BX_ERROR_ARGUMENT, "lp_pool", "positive");
    assert_refused(bx_global_max_pool(ZEROS(1, 1, 0)), BX_ERROR_SHAPE, "global_max_pool", "empty");
    bx_tensor *one = ZEROS(1, 1, 1);
    assert_refused(bx_max_unpool(one, TYPED_TENSOR(BX_I64, BX_CPU, BX_SHAPE(1, 1, 1), 4), BX_SHAPE(4)),
                   BX_ERROR_INDEX, "max_unpool");
    assert_refused(bx_max_unpool(one, TYPED_TENSOR(BX_I64, BX_CPU, BX_SHAPE(1, 1, 1), -2), BX_SHAPE(4)),
                   BX_ERROR_INDEX, "max_unpool");
}

TEST(norms) {
    bx_tensor *x = ZEROS(2, 4, 3), *vector = ZEROS(4);
    assert_refused(bx_batch_norm(x, ZEROS(3), NULL, NULL, NULL, NULL), BX_ERROR_SHAPE, "batch_norm", "weight",
                   "[3]", "[4]");
    assert_refused(bx_batch_norm(x, NULL, NULL, vector, NULL, NULL), BX_ERROR_ARGUMENT, "both");
    assert_refused(bx_batch_norm(x, NULL, NULL, vector, vector, BX_OPTS(norm, .training = true)),
                   BX_ERROR_ARGUMENT, "variables");
    assert_refused(bx_group_norm(x, NULL, NULL, 3, NULL), BX_ERROR_SHAPE, "group_norm", "4 channels",
                   "3 groups");
    assert_refused(bx_layer_norm(x, vector, NULL, NULL), BX_ERROR_SHAPE, "layer_norm", "[4]", "[3]");
    assert_refused(bx_rms_norm(bx_cast(x, BX_I32), NULL, NULL), BX_ERROR_DTYPE, "rms_norm", "i32");
    assert_refused(bx_layer_norm(x, NULL, NULL, BX_OPTS(norm, .epsilon = BX_SOME(-1))), BX_ERROR_ARGUMENT,
                   "epsilon");
}
