/* Rules that many ops share, and the helpers that rules and public functions are written with. */
#ifndef BORAX_OPS_RULES_H
#define BORAX_OPS_RULES_H

#include "base/options.h"
#include "core/fuse.h"
#include "core/op.h"

#include <borax/tensor.h>

/* Dispatches the call's op again on other inputs, with its own attributes if `attrs` is NULL. */
void bxi_reapply(const bxi_call *call, const void *attrs, bx_tensor *const *in, bx_tensor **out);

/* For an op that is linear in all its float inputs together. */
void bxi_jvp_linear(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);

/* For an op with one input, which treats every element alike whatever the rank. */
void bxi_vmap_unchanged(const bxi_call *call, const bool *batched, int64_t size);

#endif
