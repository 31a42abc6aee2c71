/*
 * Tensor maps, with which a Hopper kernel copies tiles between an array and shared memory. A map holds its
 * array's address. The kernel takes it inside a parameter that is IN_PLACE.
 */
#ifndef BORAX_CUDA_JIT_TENSOR_MAP_H
#define BORAX_CUDA_JIT_TENSOR_MAP_H

#include "backend/cuda/jit/launcher.h"

enum {
    BXI_CUDA_MAP_RANK = 5
};

/* Axes are in the array's order, slowest first. Instructions give coordinates fastest first. */
typedef struct bxi_cuda_tiles {
    int sizes[BXI_CUDA_MAP_RANK]; /* at most 256 each; the last fills whole packs, and fits in the swizzle */
    int swizzle_bytes;            /* 0, 32, 64 or 128 */
    bool rounds_to_tf32;          /* f32 as it is loaded, since the tensor cores would truncate it */
} bxi_cuda_tiles;

/* What one load brings of channels-last images for one tap of a window: some pixels by some channels. */
typedef struct bxi_cuda_patches {
    int pixels, channels, swizzle_bytes;
    bool rounds_to_tf32;
    int stride[BXI_MAX_SPATIAL];
    int lower[BXI_MAX_SPATIAL]; /* where the first window starts */
    int upper[BXI_MAX_SPATIAL]; /* where the last window may start, counted from the last cell */
} bxi_cuda_patches;

/* Whether a map can describe the array: its last axis is contiguous, and every line of that is aligned. */
bool bxi_cuda_can_map(const bxi_array *array);

/* Loads from outside the array give zeros. A dry run leaves the map as it is. */
bx_status bxi_cuda_map_tiles(const bxi_launcher *launcher, bxi_cuda_tensor_map *map, const bxi_array *array,
                             const bxi_cuda_tiles *tiles);

/* `images` is [batch, spatial..., channels]. */
bx_status bxi_cuda_map_patches(const bxi_launcher *launcher, bxi_cuda_tensor_map *map,
                               const bxi_array *images, const bxi_cuda_patches *patches);

#endif
