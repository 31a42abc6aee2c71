/* A matmul or a convolution as the one matrix product that product_tiles.cu computes. */
#ifndef BORAX_CUDA_HOPPER_PROBLEM_H
#define BORAX_CUDA_HOPPER_PROBLEM_H

#include "backend/cuda/product/method.h"

#include "backend/cuda/hopper/product_shared.h"

enum {
    BXI_TILE_STEP_BYTES = 128 /* of the terms that one step multiplies */
};

typedef struct bxi_tile_factor {
    bxi_array source; /* the product's array, with the axis that must be contiguous last */
    bxi_array mapped; /* [layer, row, column], or for patches [image, spatial..., channel] */
    bool needs_copy;  /* so `mapped` has no memory yet */
} bxi_tile_factor;

/* How windows cross one spatial axis of the images. */
typedef struct bxi_tile_axis {
    int64_t taps, stride, tap_step;
    int64_t lower;                     /* where the first window starts */
    int64_t first_weight, weight_step; /* which of the weights' taps each tap meets */
} bxi_tile_axis;

typedef struct bxi_tile_factors {
    bxi_tile_factor left, right;
    bxi_conv_attrs conv;
    bx_shape weights;
    int64_t channels; /* at one tap */
    bxi_tile_axis axes[BXI_MAX_SPATIAL];
} bxi_tile_factors;

/*
 * A data gradient with a stride has phases. Each is a product of its own, without a stride, for the pixels
 * that have one remainder. The members from `rows` on, and the pairs' axes, describe the current phase.
 */
typedef struct bxi_tile_problem {
    const bxi_product *product;
    bxi_factor_form left_form, right_form;
    int spatial; /* the axes of patches; zero for matrices */
    bool pools;  /* by two: its pixels are then those of the even rows, and each brings the one below it */
    int pair_count;
    bxi_tile_factors pairs[BXI_TILE_PAIRS];
    int64_t layers, columns, phases, phase_steps[BXI_MAX_SPATIAL];
    int64_t rows, remainders[BXI_MAX_SPATIAL], pixels[BXI_MAX_SPATIAL];
} bxi_tile_problem;

/* Starts at the first phase. False if the kernel cannot run the product. */
bool bxi_tile_problem_init(bxi_tile_problem *problem, const bxi_product *product);
void bxi_tile_enter_phase(bxi_tile_problem *problem, int64_t phase);

int64_t bxi_tile_chunks(const bxi_tile_factors *pair);
int64_t bxi_tile_steps(const bxi_tile_problem *problem);

/*
 * A strip is a run of pixels that serves all the taps along the last axis, each a little further on. For that
 * the rows of the result are lengthened, so that zeros part them. Gives that length, or zero without strips.
 */
int64_t bxi_tile_strip_width(const bxi_tile_problem *problem);

/* Makes the copies that the factors need. */
bx_status bxi_tile_place_factors(bxi_launcher *launcher, bxi_tile_problem *problem);

/* The sizes of the loads. `strip_width` is zero unless they bring strips. */
typedef struct bxi_tile_loads {
    int rows, width;
    int64_t strip_width;
} bxi_tile_loads;

/* Fills in the pairs, the pixels and the layers' steps, for the current phase. */
bx_status bxi_tile_describe_factors(const bxi_launcher *launcher, bxi_tile_arguments *arguments,
                                    const bxi_tile_problem *problem, bxi_tile_loads loads);

#endif
