/*
 * One value's gradient while the backward pass adds it up. The gradients of its slices wait, and are joined
 * many at a time: padding each with zeros would make a loop over its steps cost the square of their number.
 */
#ifndef BORAX_TRANSFORM_GRADIENT_SUM_H
#define BORAX_TRANSFORM_GRADIENT_SUM_H

#include "core/tensor.h"

/* Zeroed, it is empty. */
typedef struct bxi_gradient_sum {
    bxi_value *whole;
    struct bxi_waiting_slices *slices;
} bxi_gradient_sum;

void bxi_gradient_sum_add(bxi_gradient_sum *sum, bx_tensor *term);

/* Adds the gradient of the positions from `start` on, along an axis of a value. */
void bxi_gradient_sum_add_slice(bxi_gradient_sum *sum, const bxi_array *whole, int axis, int64_t start,
                                bx_tensor *term);

static inline bool bxi_gradient_sum_is_empty(const bxi_gradient_sum *sum) {
    return !sum->whole && !sum->slices;
}

/* Adds the slices that are waiting. */
void bxi_gradient_sum_settle(bxi_gradient_sum *sum);

/* Gives the total, or NULL if there is none, and leaves the sum empty. */
bx_tensor *bxi_gradient_sum_take(bxi_gradient_sum *sum);

void bxi_gradient_sum_clear(bxi_gradient_sum *sum);

#endif
