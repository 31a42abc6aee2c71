/* Attention and rotary position embeddings. */
#include "onnx/operator.h"

#include <math.h>

enum {
    QUERY,
    KEY,
    VALUE,
    MASK,
    PAST_KEY,
    PAST_VALUE,
    KEY_COUNTS
};

/* [batch, steps, heads * features] becomes [batch, heads, steps, features]. */
static bx_tensor *split_heads(const bxi_onnx_call *op, bx_tensor *x, const char *attribute) {
    if (bx_rank(x) != 3) return x;
    int64_t heads = bxi_attribute_size(op, attribute);
    return bx_transpose(bx_reshape(x, BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), heads, bx_dim(x, 2) / heads)), 1,
                        2);
}

static bx_tensor *merge_heads(bx_tensor *x, const bx_tensor *original) {
    return bx_rank(original) == 3 ? bx_flatten(bx_transpose(x, 1, 2), 2, 3) : x;
}

static bx_tensor *with_past(const bxi_onnx_call *op, size_t input, size_t past) {
    bx_tensor *x = split_heads(op, op->in[input], "kv_num_heads");
    return op->in[past] ? bx_concat(BX_LIST(op->in[past], x), 2) : x;
}

/* Each head of keys or values serves a run of query heads. */
static bx_tensor *repeat_heads(bx_tensor *x, int64_t heads) {
    int64_t own = bx_dim(x, 1);
    if (own <= 1 || own == heads) return x;
    return bx_flatten(bx_tile(bx_unsqueeze(x, 2), BX_SHAPE(heads / own, 1, 1)), 1, 2);
}

static void restrict_mask(bx_attention_opts *options, bx_tensor *allowed) {
    options->mask = options->mask ? bx_logical_and(options->mask, allowed) : allowed;
}

/* A mask that is too short hides the remaining keys. */
static void add_given_mask(bx_attention_opts *options, bx_tensor *mask, int64_t keys) {
    bool is_bool = bx_dtype_of(mask) == BX_BOOL;
    if (bx_dim(mask, -1) < keys)
        mask = bx_pad(mask, BX_SHAPE(0), BX_SHAPE(keys - bx_dim(mask, -1)),
                      BX_OPTS(pad, .value = is_bool ? 0 : -INFINITY));
    *(is_bool ? &options->mask : &options->bias) = mask;
}

/* With a cache, the queries stand at the end of the keys that count. */
static void add_positional_masks(const bxi_onnx_call *op, bx_attention_opts *options, int64_t queries,
                                 int64_t keys) {
    int64_t before = bxi_attribute_int(op, "left_window_size", -1),
            after = bxi_attribute_int(op, "right_window_size", -1);
    bool is_causal = bxi_attribute_int(op, "is_causal", 0);
    options->causal = is_causal && !op->in[PAST_KEY] && !op->in[KEY_COUNTS];
    if (is_causal) after = options->causal ? -1 : 0;
    if (before < 0 && after < 0 && !op->in[KEY_COUNTS]) return;

    bx_tensor *key_positions = bxi_onnx_positions(op, keys);
    bx_tensor *offset = bx_integer(op->in[PAST_KEY] ? bx_dim(op->in[PAST_KEY], 2) : 0);
    if (op->in[KEY_COUNTS]) {
        bx_tensor *counts = bxi_onnx_along(op->in[KEY_COUNTS], 0, 4);
        restrict_mask(options, bx_less(key_positions, counts));
        offset = bx_sub(counts, bx_integer(queries));
    }
    bx_tensor *ahead =
        bx_sub(key_positions, bx_add(bx_unsqueeze(bxi_onnx_positions(op, queries), 1), offset));
    if (before >= 0) restrict_mask(options, bx_greater_equal(ahead, bx_integer(-before)));
    if (after >= 0) restrict_mask(options, bx_less_equal(ahead, bx_integer(after)));
}

/* The weights step by step, for a cap on the scores or for the output that shows one of the steps. */
static bx_tensor *staged_weights(const bxi_onnx_call *op, bx_tensor *query, bx_tensor *key,
                                 bx_attention_opts options) {
    double cap = bxi_attribute_real(op, "softcap", 0);
    bx_tensor *stages[4];
    /* Scaled first, since the bare product could overflow a half type. */
    stages[0] = bx_matmul(bx_mul_scalar(query, options.scale.value), bx_transpose(key, -1, -2));
    stages[1] = cap > 0 ? bx_mul_scalar(bx_tanh(bx_mul_scalar(stages[0], 1 / cap)), cap) : stages[0];
    stages[2] = options.bias ? bx_add(stages[1], options.bias) : stages[1];
    if (options.causal) {
        bx_shape square = BX_SHAPE(bx_dim(query, -2), bx_dim(key, -2));
        restrict_mask(&options, bx_tril(bx_ones(square, BX_OPTS(tensor, BX_BOOL, op->device)), 0));
    }
    if (options.mask) stages[2] = bx_where(options.mask, stages[2], bx_scalar(-INFINITY));
    stages[3] = bx_softmax(stages[2], -1);
    int64_t shown = bxi_attribute_int(op, "qk_matmul_output_mode", 0);
    if (shown < 0 || shown > 3)
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "there is no output mode %" PRId64, shown);
    op->out[3] = stages[shown];
    return stages[3];
}

static bx_tensor *attention(const bxi_onnx_call *op) {
    bx_tensor *query = split_heads(op, op->in[QUERY], "q_num_heads");
    op->out[1] = with_past(op, KEY, PAST_KEY);
    op->out[2] = with_past(op, VALUE, PAST_VALUE);
    bx_tensor *key = repeat_heads(op->out[1], bx_dim(query, 1)),
              *value = repeat_heads(op->out[2], bx_dim(query, 1));
    bx_attention_opts options = {sizeof options, .scale = BX_SOME(bxi_attribute_real(
                                                     op, "scale", 1 / sqrt((double)bx_dim(query, 3))))};
    if (op->in[MASK]) add_given_mask(&options, op->in[MASK], bx_dim(key, 2));
    add_positional_masks(op, &options, bx_dim(query, 2), bx_dim(key, 2));
    bool is_staged = op->out_count > 3 || bxi_attribute_real(op, "softcap", 0) > 0;
    bx_tensor *y = is_staged ? bx_matmul(staged_weights(op, query, key, options), value)
                             : bx_attention(query, key, value, &options);
    return merge_heads(y, op->in[QUERY]);
}

/* A table by position, or one already [batch, steps, pairs], with an axis for the heads. */
static bx_tensor *angles(const bxi_onnx_call *op, size_t input) {
    return bx_unsqueeze(op->in[3] ? bx_take(op->in[input], op->in[3], 0) : op->in[input], 1);
}

static bx_tensor *rotary_embedding(const bxi_onnx_call *op) {
    bx_tensor *x = split_heads(op, op->in[0], "num_heads"), *cosine = angles(op, 1), *sine = angles(op, 2);
    int64_t turned = bxi_attribute_int(op, "rotary_embedding_dim", 0);
    if (turned <= 0) turned = bx_dim(x, 3);
    bool is_interleaved = bxi_attribute_int(op, "interleaved", 0);
    bx_tensor *a = is_interleaved ? bx_slice(x, 3, 0, turned, 2) : bx_slice(x, 3, 0, turned / 2, 1);
    bx_tensor *b = is_interleaved ? bx_slice(x, 3, 1, turned, 2) : bx_slice(x, 3, turned / 2, turned, 1);
    bx_list pair =
        BX_LIST(bx_sub(bx_mul(a, cosine), bx_mul(b, sine)), bx_add(bx_mul(a, sine), bx_mul(b, cosine)));
    bx_tensor *y = bx_flatten(bx_stack(pair, is_interleaved ? 4 : 3), 3, 4);
    if (turned < bx_dim(x, 3)) y = bx_concat(BX_LIST(y, bx_slice(x, 3, turned, BX_END, 1)), 3);
    return merge_heads(y, op->in[0]);
}

const bxi_onnx_operator bxi_onnx_attention[] = {
    {"Attention", attention, 3, 7,
     "is_causal kv_num_heads q_num_heads qk_matmul_output_mode scale softcap softmax_precision "
     "left_window_size right_window_size",
     4, .fixed_inputs = BXI_INPUT(MASK)},
    {"RotaryEmbedding", rotary_embedding, 3, 4, "interleaved num_heads rotary_embedding_dim",
     .fixed_inputs = BXI_INPUTS_FROM(1)},
    {0},
};
