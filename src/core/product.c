#include "core/product.h"

static bool is_attention(bxi_kernel kernel) {
    return kernel == BXI_KERNEL_ATTENTION || kernel == BXI_KERNEL_ATTENTION_GRAD;
}

bool bxi_kernel_takes_fusion(bxi_kernel kernel) {
    return kernel == BXI_KERNEL_MATMUL || kernel == BXI_KERNEL_CONV || kernel == BXI_KERNEL_CONV_DATA_GRAD ||
           kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
}

bool bxi_kernel_is_product(bxi_kernel kernel) {
    return bxi_kernel_takes_fusion(kernel) || is_attention(kernel);
}

static void assign_attention_roles(bxi_product *product, const bxi_launch *launch) {
    const bxi_attention_attrs *attrs = launch->attrs;
    bxi_array *arrays = product->arrays;
    const bxi_array *in = launch->in, *out = launch->out;
    product->attention = *attrs;
    product->role_count = BXI_ROLES;
    memset(arrays, 0, sizeof product->arrays);
    arrays[BXI_ROLE_LEFT] = *in++;
    arrays[BXI_ROLE_RIGHT] = *in++;
    arrays[BXI_ROLE_VALUE] = *in++;
    if (attrs->has_bias) arrays[BXI_ROLE_BIAS] = *in++;
    if (attrs->has_mask) arrays[BXI_ROLE_MASK] = *in++;
    if (attrs->has_seeds) arrays[BXI_ROLE_SEEDS] = *in++;
    if (launch->kernel == BXI_KERNEL_ATTENTION_GRAD) arrays[BXI_ROLE_RESULT_GRAD] = *in++;
    /* A launch that only asks whether it is supported has no outputs. */
    if (launch->out_count == 0) return;
    const bxi_array *forward_outputs = out;
    if (launch->kernel == BXI_KERNEL_ATTENTION_GRAD) {
        forward_outputs = in;
        arrays[BXI_ROLE_QUERY_GRAD] = out[0];
        arrays[BXI_ROLE_KEY_GRAD] = out[1];
        arrays[BXI_ROLE_VALUE_GRAD] = out[2];
        if (launch->out_count > 3) arrays[BXI_ROLE_BIAS_GRAD] = out[3];
    }
    arrays[BXI_ROLE_RESULT] = forward_outputs[0];
    arrays[BXI_ROLE_PEAK] = forward_outputs[1];
    arrays[BXI_ROLE_LOG_SUM] = forward_outputs[2];
}

/* Takes the loop's inputs off the end of the first `*in_count`. */
static bxi_stage take_stage(const bxi_fused_loop *fused, const bxi_launch *launch, int *in_count,
                            const bxi_array *out, int out_count) {
    if (fused->loop.program.length == 0) return (bxi_stage){0};
    *in_count -= fused->in_count;
    return (bxi_stage){.loop = &fused->loop,
                       .in = launch->in + *in_count,
                       .in_count = fused->in_count,
                       .out = out,
                       .out_count = out_count};
}

void bxi_product_init(bxi_product *product, const bxi_launch *launch) {
    product->kernel = launch->kernel;
    product->device = launch->device;
    product->tf32 = launch->tf32;
    product->epilogue = product->prologues[0] = product->prologues[1] = (bxi_stage){0};
    product->stores_left = false;
    product->joins = launch->fusion && bxi_has_joins(launch->fusion) ? &launch->fusion->joins : NULL;
    if (is_attention(launch->kernel)) {
        assign_attention_roles(product, launch);
        return;
    }
    int in_count = launch->in_count;
    const bxi_fusion *fusion = launch->fusion;
    if (fusion) {
        product->epilogue = take_stage(&fusion->epilogue, launch, &in_count, launch->out,
                                       launch->out_count - fusion->stores_left);
        for (int role = BXI_ROLE_RIGHT; role >= BXI_ROLE_LEFT; role--)
            product->prologues[role] =
                take_stage(&fusion->prologues[role], launch, &in_count, &launch->in[role], 1);
    }
    product->conv =
        bxi_product_is_conv(product) ? *(const bxi_conv_attrs *)launch->attrs : (bxi_conv_attrs){0};
    product->role_count = BXI_ROLE_RESULT + 1;
    if (fusion && fusion->joins.has_addend) {
        product->role_count = BXI_ROLE_ADDED_RIGHT + 1;
        product->arrays[BXI_ROLE_ADDED_RIGHT] = launch->in[--in_count];
        product->arrays[BXI_ROLE_ADDED_LEFT] = launch->in[--in_count];
    }
    product->stores_left = fusion && fusion->stores_left;
    product->arrays[BXI_ROLE_LEFT] =
        product->stores_left ? launch->out[launch->out_count - 1] : launch->in[0];
    product->arrays[BXI_ROLE_RIGHT] = launch->in[1];
    product->arrays[BXI_ROLE_BIAS] = in_count > 2 ? launch->in[2] : (bxi_array){0};
    product->arrays[BXI_ROLE_RESULT] = product->epilogue.loop ? *product->epilogue.in : *launch->out;
}

bool bxi_share_is_whole(const bxi_product *product, bxi_share share) {
    for (int role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT; role++)
        if (product->prologues[role].loop && !share.prologues[role]) return false;
    return !product->epilogue.loop || bxi_cut_ends_epilogue(&product->epilogue, share.cut);
}

int64_t bxi_product_terms(const bxi_product *product) {
    const bxi_array *left = &product->arrays[BXI_ROLE_LEFT];
    if (product->kernel == BXI_KERNEL_MATMUL) return left->shape.dims[left->shape.rank - 1];
    const bxi_array *w = bxi_conv_w(product), *y = bxi_conv_y(product);
    if (product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD) return bxi_array_numel(y) / y->shape.dims[1];
    if (product->kernel == BXI_KERNEL_CONV) return bxi_array_numel(w) / w->shape.dims[0];
    return bxi_array_numel(w) / (w->shape.dims[1] * product->conv.groups);
}

static double multiplications_of(bxi_kernel kernel, const bxi_array *left, const bxi_array *right,
                                 const bxi_array *result) {
    if (kernel == BXI_KERNEL_MATMUL)
        return (double)bxi_array_numel(result) * (double)left->shape.dims[left->shape.rank - 1];
    const bxi_array *w = kernel == BXI_KERNEL_CONV_WEIGHT_GRAD ? result : right;
    const bxi_array *y = kernel == BXI_KERNEL_CONV             ? result
                         : kernel == BXI_KERNEL_CONV_DATA_GRAD ? left
                                                               : right;
    return (double)bxi_array_numel(y) * (double)bxi_array_numel(w) / (double)w->shape.dims[0];
}

double bxi_product_multiplications(const bxi_product *product) {
    const bxi_array *arrays = product->arrays, *left = &arrays[BXI_ROLE_LEFT],
                    *right = &arrays[BXI_ROLE_RIGHT];
    if (is_attention(product->kernel)) {
        int matmuls = product->kernel == BXI_KERNEL_ATTENTION ? 2 : 5;
        return matmuls * (double)bxi_array_numel(left) * (double)right->shape.dims[right->shape.rank - 2];
    }
    const bxi_joins *joins = product->joins;
    bxi_array result = arrays[BXI_ROLE_RESULT];
    if (joins && joins->has_pooling) memcpy(result.shape.dims + 2, joins->unpooled, sizeof joins->unpooled);
    double count = multiplications_of(product->kernel, left, right, &result);
    if (!joins || !joins->has_addend) return count;
    return count + multiplications_of(product->kernel, &arrays[BXI_ROLE_ADDED_LEFT],
                                      &arrays[BXI_ROLE_ADDED_RIGHT], &result);
}
