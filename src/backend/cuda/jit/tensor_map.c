#include "backend/cuda/jit/tensor_map.h"

enum {
    LAST_DRIVER_WITH_SMALL_ARRAY_FAULT = 13010,
    SMALL_ARRAY_BYTES = 128 << 10,
    FAULTY_BIT = 21,
};

/* An array as the driver wants it: fastest axis first, and strides in bytes for all but that axis. */
typedef struct extents {
    cuuint64_t sizes[BXI_CUDA_MAP_RANK], strides[BXI_CUDA_MAP_RANK];
    cuuint32_t steps[BXI_CUDA_MAP_RANK];
} extents;

bool bxi_cuda_can_map(const bxi_array *array) {
    int rank = array->shape.rank;
    for (int axis = 0; axis < rank; axis++)
        if (array->strides[axis] < 0 || array->shape.dims[axis] > INT32_MAX) return false;
    int width = BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(array->dtype);
    return rank > 0 && rank <= BXI_CUDA_MAP_RANK &&
           bxi_cuda_packs(array, array->strides, rank, rank - 1, width);
}

static extents extents_of(const bxi_array *array) {
    extents result = {0};
    for (int i = 0, axis = array->shape.rank - 1; axis >= 0; i++, axis--) {
        result.sizes[i] = (cuuint64_t)array->shape.dims[axis];
        result.steps[i] = 1;
        if (i > 0) result.strides[i - 1] = (cuuint64_t)array->strides[axis] * bx_dtype_size(array->dtype);
    }
    return result;
}

/* Elements that are only moved need no more than their size. */
static CUtensorMapDataType type_of(const bxi_array *array, bool rounds_to_tf32) {
    if (rounds_to_tf32) return CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
    switch (bx_dtype_size(array->dtype)) {
    case sizeof(uint8_t): return CU_TENSOR_MAP_DATA_TYPE_UINT8;
    case sizeof(uint16_t): return CU_TENSOR_MAP_DATA_TYPE_UINT16;
    case sizeof(uint32_t): return CU_TENSOR_MAP_DATA_TYPE_UINT32;
    default: return CU_TENSOR_MAP_DATA_TYPE_UINT64;
    }
}

static CUtensorMapSwizzle swizzle_of(int bytes) {
    switch (bytes) {
    case 32: return CU_TENSOR_MAP_SWIZZLE_32B;
    case 64: return CU_TENSOR_MAP_SWIZZLE_64B;
    case 128: return CU_TENSOR_MAP_SWIZZLE_128B;
    default: return CU_TENSOR_MAP_SWIZZLE_NONE;
    }
}

/* These drivers set a bit for small arrays that NVIDIA's own CUTLASS clears again. */
static void mend_small_array(bxi_cuda_tensor_map *map, const bxi_array *array) {
    int64_t span = 1;
    for (int axis = 0; axis < array->shape.rank; axis++)
        span += (array->shape.dims[axis] - 1) * array->strides[axis];
    if (bxi_driver_version() <= LAST_DRIVER_WITH_SMALL_ARRAY_FAULT &&
        span * (int64_t)bx_dtype_size(array->dtype) < SMALL_ARRAY_BYTES)
        map->words[1] &= ~(1ULL << FAULTY_BIT);
}

bx_status bxi_cuda_map_tiles(const bxi_launcher *launcher, bxi_cuda_tensor_map *map, const bxi_array *array,
                             const bxi_cuda_tiles *tiles) {
    _Static_assert(sizeof *map == sizeof(CUtensorMap), "kernels see the driver's map");
    if (launcher->dry_run) return BX_OK;
    int rank = array->shape.rank;
    extents whole = extents_of(array);
    cuuint32_t box[BXI_CUDA_MAP_RANK];
    for (int i = 0; i < rank; i++) box[i] = (cuuint32_t)tiles->sizes[rank - 1 - i];
    BXI_TRY(BXI_DRIVER(cuTensorMapEncodeTiled, (CUtensorMap *)map, type_of(array, tiles->rounds_to_tf32),
                       (cuuint32_t)rank, bxi_array_data(array), whole.sizes, whole.strides, box, whole.steps,
                       CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(tiles->swizzle_bytes),
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    mend_small_array(map, array);
    return BX_OK;
}

bx_status bxi_cuda_map_patches(const bxi_launcher *launcher, bxi_cuda_tensor_map *map,
                               const bxi_array *images, const bxi_cuda_patches *patches) {
    if (launcher->dry_run) return BX_OK;
    int spatial = images->shape.rank - 2, lower[BXI_MAX_SPATIAL], upper[BXI_MAX_SPATIAL];
    extents whole = extents_of(images);
    /* The corners go fastest first too, whatever the driver's header says. */
    for (int i = 0, axis = spatial - 1; axis >= 0; i++, axis--) {
        lower[i] = patches->lower[axis];
        upper[i] = patches->upper[axis];
        whole.steps[1 + i] = (cuuint32_t)patches->stride[axis];
    }
    BXI_TRY(BXI_DRIVER(cuTensorMapEncodeIm2col, (CUtensorMap *)map, type_of(images, patches->rounds_to_tf32),
                       (cuuint32_t)images->shape.rank, bxi_array_data(images), whole.sizes, whole.strides,
                       lower, upper, (cuuint32_t)patches->channels, (cuuint32_t)patches->pixels, whole.steps,
                       CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle_of(patches->swizzle_bytes),
                       CU_TENSOR_MAP_L2_PROMOTION_L2_128B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    mend_small_array(map, images);
    return BX_OK;
}
