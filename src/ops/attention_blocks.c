/* Attention from matrix products, a block of queries at a time. The gradient recomputes each block's scores.
 */
#include "core/backend.h"
#include "ops/attention.h"
#include "ops/axis.h"
#include "ops/elementwise.h"
#include "ops/random.h"

#include <borax/activation.h>
#include <borax/matmul.h>
#include <borax/reduce.h>

#include <math.h>

enum {
    FEWEST_BLOCK_ROWS = 32, /* thinner products are slow */
    MAX_OUTPUTS = 4
};

typedef struct block_attrs {
    bxi_attention_attrs of;
    int64_t first, count; /* the queries */
} block_attrs;

/* ---- What happens to the scores. A body's inputs are the extras, the scores, and perhaps one more. ---- */

static int scores_index(const block_attrs *block) {
    return bxi_attention_input_count(&block->of) - BXI_ATTENTION_EXTRAS;
}

static bx_tensor *query_numbers(const block_attrs *block, const bxi_array *scores) {
    return bx_add(bxi_positions(scores->device, 2, 0, block->count), bx_integer(block->first));
}

static bx_tensor *key_numbers(const bxi_array *scores) {
    return bxi_positions(scores->device, 2, 1, scores->shape.dims[scores->shape.rank - 1]);
}

static bx_tensor *logits_of(const bxi_call *call) {
    const block_attrs *block = call->attrs;
    const bxi_array *scores = call->in[scores_index(block)]->array;
    bx_tensor *logits = bx_mul_scalar(call->in[scores_index(block)], block->of.scale),
              *hidden = bx_scalar(-INFINITY);
    if (block->of.has_bias) logits = bx_add(logits, bxi_as_dtype(call->in[0], scores->dtype));
    if (block->of.has_mask) logits = bx_where(call->in[block->of.has_bias], logits, hidden);
    if (block->of.causal)
        logits = bx_where(bx_less_equal(key_numbers(scores), query_numbers(block, scores)), logits, hidden);
    return logits;
}

static bx_tensor *odd_draws(bx_tensor *seeds, int stream, bx_tensor *numbers) {
    return bxi_bitwise_or(bxi_quick_draw(seeds, bx_integer(stream), numbers), bx_integer(1));
}

static bx_tensor *with_dropout(const bxi_call *call, bx_tensor *weights) {
    const block_attrs *block = call->attrs;
    if (!block->of.has_seeds) return weights;
    const bxi_array *scores = call->in[scores_index(block)]->array;
    bx_tensor *seeds = call->in[scores_index(block) - 1];
    bx_tensor *draws = bx_mul(odd_draws(seeds, BXI_QUERY_DRAWS, query_numbers(block, scores)),
                              odd_draws(seeds, BXI_KEY_DRAWS, key_numbers(scores)));
    return bx_where(bx_less(draws, bx_integer(block->of.keep_below)),
                    bx_mul_scalar(weights, block->of.keep_scale), bx_scalar(0));
}

static void weights_body(const bxi_call *call) {
    call->out[0] = with_dropout(call, bx_softmax(logits_of(call), -1));
}

static void log_sum_exp_body(const bxi_call *call) {
    bx_tensor *logits = bx_stop_gradient(logits_of(call)), *peak = bx_max(logits, BX_OVER_KEEP(-1));
    bx_tensor *sees_nothing = bx_equal(peak, bx_scalar(-INFINITY));
    call->out[0] = bx_where(sees_nothing, bx_scalar(0), peak);
    bx_tensor *sum = bx_sum(bx_exp(bx_sub(logits, call->out[0])), BX_OVER_KEEP(-1));
    call->out[1] = bx_where(sees_nothing, bx_scalar(0), bx_log(sum));
}

/* Also takes the weights' gradient. Gives the weights, and the logits' gradient. */
static void gradient_body(const bxi_call *call) {
    bx_tensor *shares = bx_softmax(logits_of(call), -1),
              *upstream = with_dropout(call, call->in[call->in_count - 1]);
    call->out[0] = with_dropout(call, shares);
    call->out[1] = bx_mul(shares, bx_sub(upstream, bx_sum(bx_mul(shares, upstream), BX_OVER_KEEP(-1))));
}

/* ---- Blocks ---- */

typedef struct query_block {
    block_attrs attrs;
    const bxi_call *call;
    bx_tensor *key, *value; /* widened: half-precision scores would lose digits that exp magnifies */
} query_block;

static bx_tensor *rows_of(const query_block *block, int input) {
    bx_tensor *x = block->call->in[input];
    if (bx_dim(x, -2) == 1 || bx_dim(x, -2) == block->attrs.count) return x;
    return bx_slice(x, -2, block->attrs.first, block->attrs.first + block->attrs.count, 1);
}

static bx_tensor *transposed(bx_tensor *x) {
    return bx_transpose(x, -2, -1);
}

/* `extra` may be NULL. */
static void run_body(const query_block *block, bxi_body body, bx_tensor *scores, bx_tensor *extra,
                     bx_tensor **out, int count) {
    bx_tensor *in[BXI_ATTENTION_MAX_INPUTS];
    size_t used = 0;
    for (int i = 0; i < scores_index(&block->attrs); i++)
        in[used++] = rows_of(block, BXI_ATTENTION_EXTRAS + i);
    in[used++] = scores;
    if (extra) in[used++] = extra;
    bxi_fuse(body, &block->attrs, sizeof block->attrs, (bx_list){used, in}, out, count);
}

static bx_tensor *scores_of(const query_block *block) {
    return bx_matmul(bxi_widen(rows_of(block, BXI_QUERY)), transposed(block->key));
}

static void forward_block(const query_block *block, bx_tensor **out) {
    bx_tensor *scores = scores_of(block), *weights;
    run_body(block, weights_body, scores, NULL, &weights, 1);
    out[0] = bx_matmul(weights, block->value);
    if (block->call->out_count > 1) run_body(block, log_sum_exp_body, scores, NULL, out + 1, 2);
}

static void backward_block(const query_block *block, bx_tensor **out) {
    const bxi_attention_attrs *attrs = &block->attrs.of;
    bx_tensor *upstream = bxi_widen(rows_of(block, bxi_attention_input_count(attrs))), *parts[2];
    run_body(block, gradient_body, scores_of(block), bx_matmul(upstream, transposed(block->value)), parts, 2);
    out[BXI_QUERY] = bx_mul_scalar(bx_matmul(parts[1], block->key), attrs->scale);
    out[BXI_KEY] =
        bx_matmul(transposed(parts[1]), bx_mul_scalar(bxi_widen(rows_of(block, BXI_QUERY)), attrs->scale));
    out[BXI_VALUE] = bx_matmul(transposed(parts[0]), upstream);
    if (block->call->out_count > BXI_ATTENTION_EXTRAS)
        out[BXI_ATTENTION_EXTRAS] = bxi_sum_to(parts[1], &rows_of(block, BXI_ATTENTION_EXTRAS)->array->shape);
}

static int64_t rows_per_block(const bxi_call *call) {
    const bxi_array *key = call->in[BXI_KEY]->array;
    int64_t rows = bxi_backend_of(key->device)->traits.attention_scores;
    for (int axis = 0; axis < key->shape.rank - 1; axis++)
        rows /= key->shape.dims[axis] ? key->shape.dims[axis] : 1;
    return rows > FEWEST_BLOCK_ROWS ? rows : FEWEST_BLOCK_ROWS;
}

/* Sets call->out to the blocks' results: added up for the outputs in the set `summed`, and otherwise joined.
 */
static void run_in_blocks(const bxi_call *call, void (*run)(const query_block *block, bx_tensor **out),
                          unsigned summed) {
    int64_t queries = bx_dim(call->in[BXI_QUERY], -2), most = rows_per_block(call);
    size_t blocks = queries > most ? (size_t)((queries + most - 1) / most) : 1;
    bx_tensor **parts = bxi_scope_tensors(blocks * MAX_OUTPUTS);
    query_block block = {{*(const bxi_attention_attrs *)call->attrs},
                         call,
                         bxi_widen(call->in[BXI_KEY]),
                         bxi_widen(call->in[BXI_VALUE])};
    for (size_t b = 0; parts && b < blocks && !bxi_failed(); b++) {
        block.attrs.first += block.attrs.count;
        block.attrs.count = (queries - block.attrs.first) / (int64_t)(blocks - b);
        bx_tensor *out[MAX_OUTPUTS] = {NULL};
        bx_scope scope = bx_scope_begin();
        run(&block, out);
        for (int i = 0; b > 0 && i < call->out_count; i++)
            if ((summed >> i) & 1U) out[i] = bx_add(parts[i * blocks], out[i]);
        bxi_scope_return_all(scope, out, (size_t)call->out_count);
        for (int i = 0; i < call->out_count; i++) {
            bx_tensor **place = &parts[i * blocks + ((summed >> i) & 1U ? 0 : b)];
            bx_free(*place);
            *place = out[i];
        }
    }
    for (int i = 0; parts && i < call->out_count && !bxi_failed(); i++)
        call->out[i] = blocks == 1 || (summed >> i) & 1U
                           ? parts[i * blocks]
                           : bx_concat((bx_list){blocks, &parts[i * blocks]}, -2);
}

void bxi_compose_attention(const bxi_call *call) {
    run_in_blocks(call, forward_block, 0);
    if (!bxi_failed()) call->out[0] = bxi_as_dtype(call->out[0], bx_dtype_of(call->in[BXI_QUERY]));
}

void bxi_compose_attention_grad(const bxi_call *call) {
    bool shares_bias =
        call->out_count > BXI_ATTENTION_EXTRAS && bx_dim(call->in[BXI_ATTENTION_EXTRAS], -2) == 1;
    run_in_blocks(call, backward_block,
                  1U << BXI_KEY | 1U << BXI_VALUE | (unsigned)shares_bias << BXI_ATTENTION_EXTRAS);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++)
        call->out[i] = bxi_as_dtype(call->out[i], bx_dtype_of(call->in[i]));
}

void bxi_compose_attention_weights(const bxi_call *call) {
    block_attrs attrs = {*(const bxi_attention_attrs *)call->attrs, .count = bx_dim(call->in[BXI_QUERY], -2)};
    query_block block = {attrs, call, bxi_widen(call->in[BXI_KEY])};
    bx_tensor *weights;
    run_body(&block, weights_body, scores_of(&block), NULL, &weights, 1);
    call->out[0] = bxi_as_dtype(weights, bx_dtype_of(call->in[BXI_QUERY]));
}
