/* Attention to the filled part of a key-value cache. */
#ifndef BORAX_OPS_DECODE_H
#define BORAX_OPS_DECODE_H

#include "ops/rules.h"

#include <borax/attention.h>

/* How many keys each query sees, by `key_lengths`, `causal` and `query_offsets`: i64 [batch..., queries, 1].
 */
bx_tensor *bxi_count_seen_keys(const bxi_array *scores, const bx_attention_opts *options);

/* Those counts as a mask. */
bx_tensor *bxi_mask_of_seen_keys(bx_tensor *counts, int64_t keys);

/* Keys or values, with zeros where no query looks. A weight of zero would not hide a NaN there. */
bx_tensor *bxi_clear_unseen(bx_tensor *x, bx_tensor *counts);

/* Takes query, key and value with one batch. NULL, raising nothing, if the kernel does not suit them. */
bx_tensor *bxi_decode(bx_tensor *const *operands, bx_tensor *counts, double scale);

#endif
