/* vmap, for the transforms that are built on it. */
#ifndef BORAX_TRANSFORM_VMAP_H
#define BORAX_TRANSFORM_VMAP_H

#include <borax/transform.h>

/* bx_vmap over first axes, but with one set of random draws for all slices, as a Jacobian's columns need. */
bx_status bxi_vmap_with_shared_draws(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                                     size_t output_count);

/*
 * Has every vmap that started after the level with this serial number share its draws, until the result is
 * passed to bxi_restore_draws. What a backward pass draws again must be what its tape saw.
 */
uint64_t bxi_share_draws_after(uint64_t serial);
void bxi_restore_draws(uint64_t previous);

#endif
