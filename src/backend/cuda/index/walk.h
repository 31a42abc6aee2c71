/* Describing arrays to the kernels that work along one axis. */
#ifndef BORAX_CUDA_INDEX_WALK_H
#define BORAX_CUDA_INDEX_WALK_H

#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"

#include "backend/cuda/index/walk_shared.h"

/* Arrays that are walked together, each with the step that it takes along the working axis. */
typedef struct bxi_cuda_walk {
    bx_shape shape;
    int axis;
    bxi_array arrays[BXI_CUDA_POINT_ARRAYS]; /* by the numbers that the kernel gives them */
    int64_t steps[BXI_CUDA_POINT_ARRAYS];
    bool wide;
} bxi_cuda_walk;

/* A walk with a point for each line of that shape, and no arrays yet. */
bxi_cuda_walk bxi_cuda_walk_of_lines(const bx_shape *shape, int axis);

/* Adds an array in which a point lies at the start of its line. */
void bxi_cuda_add_lines(bxi_cuda_walk *walk, int number, const bxi_array *array);

/* Adds an array in which a point lies at its own position along the axis. */
void bxi_cuda_add_elements(bxi_cuda_walk *walk, int number, const bxi_array *array);

/* Orders the points as they lie in `leader`. */
void bxi_cuda_order_points(bxi_loop_nest *nest, const bxi_cuda_walk *walk, const bxi_array *leader);

/* A point is `width` elements along the nest's fastest axis. */
bxi_cuda_points bxi_cuda_describe_points(const bxi_cuda_walk *walk, const bxi_loop_nest *nest, int width);

/* Both of those, for points of one element that are ordered as in one of the walk's arrays. */
bxi_cuda_points bxi_cuda_points_of(const bxi_cuda_walk *walk, int leader);

/* Whether a point of `width` elements is one aligned access to that array, wherever it steps to. */
bool bxi_cuda_walk_packs(const bxi_cuda_walk *walk, const bxi_loop_nest *nest, int number, int width);

/* Each line in `per_line` parts, for blocks that read the array `leader`. */
bxi_cuda_parts bxi_cuda_parts_of(const bxi_cuda_points *lines, int leader, int64_t per_line);

static inline bxi_cuda_grid bxi_cuda_grid_of_parts(const bxi_cuda_parts *parts) {
    return (bxi_cuda_grid){.blocks = parts->lines.size * parts->per_line.size, .x = BXI_CUDA_BLOCK, .y = 1};
}

/* Fills an array with zeros. */
bx_status bxi_cuda_clear(bxi_launcher *launcher, const bxi_array *array);

/* As bxi_cuda_scratch, for zeros. `bytes` is a multiple of four. */
bx_status bxi_cuda_zeroed_scratch(bxi_launcher *launcher, size_t bytes, void **data);

#endif
