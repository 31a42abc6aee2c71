/* The table of methods. */
#include "backend/cuda/product/method.h"

// clang-format off
#define METHODS(ROW) \
    ROW(bxi_cuda_hopper_first_layer) \
    ROW(bxi_cuda_stem_conv) \
    ROW(bxi_cuda_depthwise_conv) \
    ROW(bxi_cuda_cudnn_conv) \
    ROW(bxi_cuda_grouped_conv) \
    ROW(bxi_cuda_cublas_matmul) \
    ROW(bxi_cuda_hopper_product) \
    ROW(bxi_cuda_plain_conv) \
    ROW(bxi_cuda_plain_matmul) \
    ROW(bxi_cuda_tiled_bytes) \
    ROW(bxi_cuda_plain_bytes) \
    ROW(bxi_cuda_hopper_gradient) \
    ROW(bxi_cuda_hopper_attention) \
    ROW(bxi_cuda_tiled_attention)
// clang-format on

#define DECLARATION(method) extern const bxi_cuda_method method;
METHODS(DECLARATION)

#define ADDRESS(method) &(method),
const bxi_cuda_method *const bxi_cuda_methods[] = {METHODS(ADDRESS) NULL};
