/* Random fusions of the kinds that networks have, some of which NVIDIA's libraries can take. */
#ifndef BORAX_TESTS_CUDA_FUSIONS_H
#define BORAX_TESTS_CUDA_FUSIONS_H

#include "core/fusion.h"
#include "cuda/mirror.h"

/* It points into itself. */
typedef struct fused_product {
    bxi_launch launch;
    bxi_fusion fusion;
    bxi_array in[2 * BXI_LOOP_MAX_INPUTS], out[BXI_LOOP_MAX_OUTPUTS];
    double rounding; /* the error that the fusion may add to exact sums */
} fused_product;

/* Gives a launch of two factors a bias and a fusion, each of them only sometimes. */
void draw_fusion(fused_product *fused, const bxi_launch *bare);

/* Gives it what follows a product in a batch norm's forward pass, and in a residual block's backward pass. */
void add_norm_statistics(fused_product *fused, const bxi_launch *bare);
void add_norm_gradient(fused_product *fused, const bxi_launch *bare);

/* `added` has the two factors of an addend, if the joins have one. The product has no prologue. */
void add_joins(fused_product *fused, const bxi_joins *joins, const bxi_array *added);

/* Has a norm and a relu compute the left factor, which is dense, and sometimes store it. It has no prologue
 * yet. */
void add_prologue(fused_product *fused);

/* For a product of bytes: scales, a residual and a relu, stored in the left factor's dtype. */
void add_requantisation(fused_product *fused, const bxi_launch *bare);

/* Gives it a relu and nothing else. */
void add_relu(fused_product *fused, const bxi_launch *bare);

#endif
