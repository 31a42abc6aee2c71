#include "backend/cuda/product/conv.h"

#include "backend/cuda/kernels.h"
#include "backend/cuda/runtime/allocator.h"

enum {
    TINY_CONVOLUTION = 1 << 16, /* multiplications */
    FEWEST_CHANNELS = 8,
};

bool bxi_cuda_conv_is_tiny(const bxi_product *conv) {
    return bxi_product_multiplications(conv) <= TINY_CONVOLUTION;
}

bool bxi_cuda_conv_is_pointwise(const bxi_product *conv) {
    const bxi_window *window = &conv->conv.window;
    const bx_shape *x = &bxi_conv_x(conv)->shape, *w = &bxi_conv_w(conv)->shape;
    bool is = conv->kernel != BXI_KERNEL_CONV_WEIGHT_GRAD && conv->conv.groups == 1 &&
              w->dims[1] >= FEWEST_CHANNELS && bxi_shape_numel(x) > x->dims[0] * x->dims[1];
    for (int axis = 0; axis < w->rank - 2; axis++)
        is &= w->dims[2 + axis] == 1 && window->stride[axis] == 1 && !window->pad_lo[axis] &&
              !window->pad_hi[axis];
    return is;
}

typedef struct arranged_key {
    bx_shape shape;
    int64_t strides[BX_MAX_RANK], offset, dtype, layout, version;
} arranged_key;

/* A variable's weights are rearranged once per version. A graph must do so on every replay. */
static bx_status conform_weights(bxi_launcher *launcher, bxi_array *w, bx_layout layout) {
    bxi_storage *original = w->storage;
    if (launcher->dry_run || launcher->stream->graph || !original->long_lived)
        return bxi_cuda_conform(launcher, w, layout);
    arranged_key key;
    memset(&key, 0, sizeof key);
    for (int axis = 0; axis < w->shape.rank; axis++) {
        key.shape.dims[axis] = w->shape.dims[axis];
        key.strides[axis] = w->strides[axis];
    }
    key.offset = w->offset;
    key.dtype = w->dtype;
    key.layout = layout;
    key.version = (int64_t)original->version;

    bxi_storage *arranged = bxi_storage_get_derived(original, &key, sizeof key);
    if (!arranged) {
        BXI_TRY(bxi_cuda_conform(launcher, w, layout));
        BXI_TRY(bxi_stream_publish(launcher->stream));
        bxi_storage_put_derived(original, &key, sizeof key, w->storage);
        return BX_OK;
    }
    BXI_TRY(bxi_launcher_hold(launcher, arranged));
    *w = bxi_array_dense(w->dtype, w->device, &w->shape, layout);
    w->storage = arranged;
    return bxi_cuda_order(launcher->stream, arranged, false);
}

bx_status bxi_cuda_stage(bxi_launcher *launcher, bxi_product *conv, bxi_role role, bx_layout layout) {
    bxi_array *array = &conv->arrays[role];
    if (bxi_cuda_conforms(array, layout)) return BX_OK;
    if (role != BXI_ROLE_RESULT)
        return (role == bxi_role_of_w(conv) ? conform_weights : bxi_cuda_conform)(launcher, array, layout);
    *array = bxi_array_dense(array->dtype, array->device, &array->shape, layout);
    return bxi_cuda_scratch_array(launcher, array);
}

bx_status bxi_cuda_stage_all(bxi_launcher *launcher, bxi_product *conv, bx_layout layout) {
    BXI_TRY(bxi_cuda_stage(launcher, conv, BXI_ROLE_LEFT, layout));
    BXI_TRY(bxi_cuda_stage(launcher, conv, BXI_ROLE_RIGHT, layout));
    return bxi_cuda_stage(launcher, conv, BXI_ROLE_RESULT, layout);
}

bx_status bxi_cuda_unstage(bxi_launcher *launcher, const bxi_product *original, const bxi_product *staged) {
    const bxi_array *target = &original->arrays[BXI_ROLE_RESULT], *source = &staged->arrays[BXI_ROLE_RESULT];
    return source->storage == target->storage ? BX_OK : bxi_cuda_copy(launcher, target, source);
}
