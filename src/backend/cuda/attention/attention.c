#include "backend/cuda/attention/attention.h"

#include "backend/cuda/kernels.h"
#include "base/memory.h"

enum {
    WIDEST_HEAD = 256, /* wider totals do not fit a thread's registers */
    LONGEST_SEQUENCE = 1 << 30,
};

bool bxi_cuda_attention_fits(const bxi_product *product) {
    static const bxi_role operands[] = {BXI_ROLE_LEFT, BXI_ROLE_RIGHT, BXI_ROLE_VALUE};
    if (product->kernel != BXI_KERNEL_ATTENTION && product->kernel != BXI_KERNEL_ATTENTION_GRAD) return false;
    bool fits = product->arrays[BXI_ROLE_LEFT].dtype != BX_F64;
    for (size_t i = 0; i < BXI_COUNT(operands); i++) {
        const bxi_array *array = &product->arrays[operands[i]];
        fits &= bxi_array_numel(array) > 0 && bxi_rows_of(array) <= LONGEST_SEQUENCE &&
                bxi_columns_of(array) <= WIDEST_HEAD;
    }
    return fits;
}

bool bxi_cuda_attention_is_wide(const bxi_product *attention) {
    return bxi_columns_of(&attention->arrays[BXI_ROLE_LEFT]) > WIDEST_HEAD / 2 ||
           bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE]) > WIDEST_HEAD / 2;
}

static bool is_packed(const bxi_array *array) {
    int rank = array->shape.rank, pack = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(array->dtype);
    int64_t strides[BX_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        strides[axis] = array->shape.dims[axis] == 1 ? 0 : array->strides[axis];
    return bxi_columns_of(array) % pack == 0 && bxi_cuda_packs(array, strides, rank, rank - 1, pack);
}

bool bxi_cuda_attention_is_packed(const bxi_product *attention) {
    static const bxi_role tiled[] = {BXI_ROLE_LEFT,     BXI_ROLE_RIGHT,       BXI_ROLE_VALUE,
                                     BXI_ROLE_RESULT,   BXI_ROLE_RESULT_GRAD, BXI_ROLE_QUERY_GRAD,
                                     BXI_ROLE_KEY_GRAD, BXI_ROLE_VALUE_GRAD};
    for (size_t i = 0; i < BXI_COUNT(tiled); i++)
        if (bxi_product_array(attention, tiled[i]) && !is_packed(&attention->arrays[tiled[i]])) return false;
    return true;
}

bx_status bxi_cuda_clear_unseen_bias_grad(bxi_launcher *launcher, const bxi_product *attention) {
    const bxi_array *gradient = bxi_product_array(attention, BXI_ROLE_BIAS_GRAD);
    return gradient && attention->attention.causal ? bxi_cuda_copy(launcher, gradient, NULL) : BX_OK;
}

static bxi_cuda_matrices matrices_of(const bxi_array *array) {
    bxi_cuda_matrices result = {.data = bxi_array_data(array)};
    int rank = array->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        long long *stride = axis == rank - 1   ? &result.column_stride
                            : axis == rank - 2 ? &result.row_stride
                                               : &result.batch_strides[axis];
        *stride = array->shape.dims[axis] == 1 ? 0 : array->strides[axis];
    }
    return result;
}

bxi_cuda_attention_arguments bxi_cuda_attention_arguments_of(const bxi_product *attention) {
    const bxi_array *arrays = attention->arrays, *query = &arrays[BXI_ROLE_LEFT];
    bxi_cuda_attention_arguments arguments = {
        .query = matrices_of(query),
        .key = matrices_of(&arrays[BXI_ROLE_RIGHT]),
        .value = matrices_of(&arrays[BXI_ROLE_VALUE]),
        .bias = matrices_of(&arrays[BXI_ROLE_BIAS]),
        .mask = matrices_of(&arrays[BXI_ROLE_MASK]),
        .seeds = matrices_of(&arrays[BXI_ROLE_SEEDS]),
        .y = matrices_of(&arrays[BXI_ROLE_RESULT]),
        .peak = matrices_of(&arrays[BXI_ROLE_PEAK]),
        .log_sum = matrices_of(&arrays[BXI_ROLE_LOG_SUM]),
        .dy = matrices_of(&arrays[BXI_ROLE_RESULT_GRAD]),
        .dquery = matrices_of(&arrays[BXI_ROLE_QUERY_GRAD]),
        .dkey = matrices_of(&arrays[BXI_ROLE_KEY_GRAD]),
        .dvalue = matrices_of(&arrays[BXI_ROLE_VALUE_GRAD]),
        .dbias = matrices_of(&arrays[BXI_ROLE_BIAS_GRAD]),
        .parts.count = bxi_cuda_axis_of(1),
        .keep_below = (int)attention->attention.keep_below,
        .queries = (int)bxi_rows_of(query),
        .keys = (int)bxi_rows_of(&arrays[BXI_ROLE_RIGHT]),
        .scale = (float)attention->attention.scale,
        .keep_scale = (float)attention->attention.keep_scale,
    };
    for (int axis = 0; axis < query->shape.rank - 2; axis++)
        arguments.batch[axis] = bxi_cuda_axis_of(query->shape.dims[axis]);
    return arguments;
}
