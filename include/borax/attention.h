/* Scaled dot-product attention. Mixed precision lowers it. */
#ifndef BORAX_ATTENTION_H
#define BORAX_ATTENTION_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** `mask` and `bias` broadcast to the scores' shape, [batch..., queries, keys]. */
typedef struct bx_attention_opts {
    size_t size;
    bx_tensor *mask;      /**< bools: true where a query may see a key */
    bx_tensor *bias;      /**< floats added to the scaled scores; it gets a gradient */
    bool causal;          /**< query i sees keys 0 to i only; it combines with the other two */
    bx_optional scale;    /**< 1 / sqrt(features) by default */
    double dropout;       /**< the probability of dropping each weight */
    bx_tensor *generator; /**< needed for dropout */
    /** How many keys of a cache are filled: one integer, or one for each place along the first batch axes.
     * What lies beyond is ignored, and a few queries with no mask, bias or dropout do not even read it. */
    bx_tensor *key_lengths;
    bx_tensor *query_offsets; /**< shaped likewise: with `causal`, query i sees keys 0 to offset + i */
    /**
     * The last batch axis holds the heads, and the key and value may have fewer than the query. Each then
     * serves that many neighbouring heads of the query, without being copied.
     */
    bool grouped_heads;
} bx_attention_opts;

/**
 * softmax(scale * query key^T + bias) value. Floats query [batch..., queries, features], key [batch..., keys,
 * features] and value [batch..., keys, values] give [batch..., queries, values]. The batch axes, which
 * include the heads, broadcast. A query that sees no key gives zeros and no gradient.
 *
 * On a GPU of compute capability 8.0 or later it runs as fused kernels that never store the scores;
 * docs/cuda.md gives their limits. Elsewhere, long sequences run in blocks of queries, which bounds the
 * memory.
 */
BX_API bx_tensor *bx_attention(bx_tensor *query, bx_tensor *key, bx_tensor *value,
                               const bx_attention_opts *opts);

/**
 * The weights [batch..., queries, keys] that bx_attention gives the values. From the same generator state, it
 * drops the same ones.
 */
BX_API bx_tensor *bx_attention_weights(bx_tensor *query, bx_tensor *key, const bx_attention_opts *opts);

typedef struct bx_rotary_opts {
    size_t size;
    double base;            /**< pair i of n turns by position / base^(i / n); 10,000 by default */
    int64_t features;       /**< how many of the first features turn; all by default */
    bool interleaved;       /**< pair neighbours, as GPT-J does, instead of the two halves, as Llama does */
    bx_tensor *offsets;     /**< added to the positions: one integer, or lined up with the first axes */
    bx_tensor *positions;   /**< broadcast to [batch..., steps]; 0, 1, 2... by default */
    bx_tensor *frequencies; /**< [pairs], in radians for each position, instead of those of `base` */
} bx_rotary_opts;

/** Rotary position embedding of floats [batch..., steps, features]. The angles are computed in f64. */
BX_API bx_tensor *bx_rotary(bx_tensor *x, const bx_rotary_opts *opts);

BX_END_DECLS

#endif
