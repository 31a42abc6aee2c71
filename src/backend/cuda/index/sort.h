/* The sort that argsort, top-k and scatter share. */
#ifndef BORAX_CUDA_INDEX_SORT_H
#define BORAX_CUDA_INDEX_SORT_H

#include "backend/cuda/index/walk.h"

#include "backend/cuda/index/sort_shared.h"

typedef struct bxi_cuda_sorting {
    bxi_cuda_sort_kind kind;
    const bxi_array *elements;
    const bxi_array *result;  /* if its lines are shorter, it takes the first of each */
    const bxi_array *labels;  /* optional: the i64 to give instead of each position */
    const bxi_array *targets; /* only for a scatter: the positions that the sorted indices stand for */
    bxi_axis_attrs attrs;
} bxi_cuda_sorting;

bx_status bxi_cuda_sort(bxi_launcher *launcher, const bxi_cuda_sorting *sorting);

/* The bits of that dtype's keys to invert, for a sort in that direction. */
static inline uint64_t bxi_cuda_key_flip(bx_dtype dtype, bool descending) {
    return descending ? UINT64_MAX >> (64 - 8 * bx_dtype_size(dtype)) : 0;
}

#endif
