/* vmap, for the transforms that are built on it. */
#ifndef BORAX_TRANSFORM_VMAP_H
#define BORAX_TRANSFORM_VMAP_H

#include <borax/transform.h>

/* bx_vmap over first axes, but with one set of random draws for all slices, as a Jacobian's columns need. */
bx_status bxi_vmap_with_shared_draws(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                                     size_t output_count);

/*
 * A backward pass that repeats a random draw, as a checkpoint's does, must get what the forward pass got. A
 * vmap that started after the tape would give each slice its own draws. So this has every vmap that started
 * after the level with this serial number share its draws, until the result is passed to bxi_restore_draws.
 */
uint64_t bxi_share_draws_after(uint64_t serial);
void bxi_restore_draws(uint64_t previous);

#endif
