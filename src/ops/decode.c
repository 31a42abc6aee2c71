/* What decoding with a cache needs: attention to its filled part, and rotary embeddings. */
#include "ops/decode.h"

#include "core/decode.h"
#include "ops/axis.h"
#include "ops/elementwise.h"

#include <borax/reduce.h>

#include <math.h>

/* ---- Attention ---- */

bx_tensor *bxi_count_seen_keys(const bxi_array *scores, const bx_attention_opts *options) {
    int rank = scores->shape.rank;
    int64_t keys = scores->shape.dims[rank - 1];
    bx_tensor *counts = bx_integer(keys);
    if (options->key_lengths) {
        counts = bxi_checked_lengths(bxi_per_sample(options->key_lengths, scores, rank - 2, "key lengths"),
                                     keys, scores->device);
        if (!counts) return bxi_tensor_error();
    }
    if (!options->causal) return counts;
    bx_tensor *offsets = bxi_per_sample(options->query_offsets ? options->query_offsets : bx_integer(0),
                                        scores, rank - 2, "query offsets");
    bx_tensor *reach = bx_add(bx_add(offsets, bx_integer(1)), bxi_positions_along(scores, rank - 2));
    return bx_clamp(reach, bx_integer(0), counts);
}

bx_tensor *bxi_mask_of_seen_keys(bx_tensor *counts, int64_t keys) {
    return bx_less(bxi_iota(bx_device_of(counts), &BX_SHAPE(keys)), counts);
}

bx_tensor *bxi_clear_unseen(bx_tensor *x, bx_tensor *counts) {
    bx_tensor *most = bxi_max_over(counts, 1U << (bx_rank(counts) - 2));
    return bxi_only_where(bx_less(bxi_iota(bx_device_of(x), &BX_SHAPE(bx_dim(x, -2), 1)), most), x);
}

static bx_status infer_decode(const bxi_call *call, bxi_array *out) {
    const bxi_array *query = call->in[BXI_DECODE_QUERY]->array;
    bx_shape shape = query->shape;
    shape.dims[shape.rank - 1] = bx_dim(call->in[BXI_DECODE_VALUE], -1);
    *out = bxi_array_dense(query->dtype, query->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

/* It supplies the derivatives. */
static void compose_decode(const bxi_call *call) {
    bx_tensor *counts = call->in[BXI_DECODE_COUNTS], *key = call->in[BXI_DECODE_KEY];
    call->out[0] = bx_attention(call->in[BXI_DECODE_QUERY], bxi_clear_unseen(key, counts),
                                bxi_clear_unseen(call->in[BXI_DECODE_VALUE], counts),
                                BX_OPTS(attention, .mask = bxi_mask_of_seen_keys(counts, bx_dim(key, -2)),
                                        .scale = BX_SOME(((const bxi_decode_attrs *)call->attrs)->scale)));
}

static const bxi_op op_decode = {
    .name = "decode",
    .attrs_size = sizeof(bxi_decode_attrs),
    .infer = infer_decode,
    .kernel = BXI_KERNEL_DECODE,
    .compose = compose_decode,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bxi_decode(bx_tensor *const *operands, bx_tensor *counts, double scale) {
    bx_tensor *query = operands[BXI_DECODE_QUERY], *value = operands[BXI_DECODE_VALUE];
    if (bx_dim(query, -2) > BXI_MOST_DECODED_QUERIES || bx_dim(query, -1) == 0 ||
        bx_dim(query, -1) > BXI_MOST_DECODED_FEATURES || bx_dim(value, -1) > BXI_MOST_DECODED_FEATURES)
        return NULL;
    bx_shape shape = bx_shape_of(query);
    shape.dims[shape.rank - 1] = 1;
    return bxi_apply(&op_decode, &(bxi_decode_attrs){.scale = scale},
                     BX_LIST(query, operands[BXI_DECODE_KEY], value, bxi_broadcast_to(counts, &shape)));
}

/* ---- Rotary embeddings ---- */

/* Takes the features as pairs, the same with each pair swapped, the cosines, and the sines with their signs.
 */
static void rotate_body(const bxi_call *call) {
    bx_tensor *const *in = call->in;
    bx_tensor *turned = bx_add(bx_mul(bxi_widen(in[0]), in[2]), bx_mul(bxi_widen(in[1]), in[3]));
    call->out[0] = bxi_as_dtype(turned, bx_dtype_of(in[0]));
}

/* In f64, since an f32 angle at position 100,000 has two digits. */
static bx_tensor *angles_for(const bx_tensor *x, int64_t pairs, const bx_rotary_opts *options) {
    int rank = bx_rank(x);
    bx_tensor *positions =
        options->positions ? bx_unsqueeze(options->positions, -1) : bxi_positions_along(x->array, rank - 2);
    if (options->offsets)
        positions = bx_add(positions, bxi_per_sample(options->offsets, x->array, rank - 2, "offsets"));
    bx_tensor *frequencies = options->frequencies;
    if (!frequencies) {
        bx_tensor *numbers = bx_cast(bxi_iota(bx_device_of(x), &BX_SHAPE(pairs)), BX_F64);
        frequencies =
            bx_exp(bx_mul_scalar(numbers, -log(options->base > 0 ? options->base : 10000) / (double)pairs));
    }
    return bx_mul(bx_cast(positions, BX_F64), bx_broadcast(bx_cast(frequencies, BX_F64), BX_SHAPE(pairs)));
}

bx_tensor *bx_rotary(bx_tensor *x, const bx_rotary_opts *opts) {
    bx_scope scope = bxi_enter("rotary", BX_LIST(x));
    bx_rotary_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_float(x, "the input"))
        return bx_scope_return(scope, NULL);
    int64_t all = bx_rank(x) < 2 ? -1 : bx_dim(x, -1), features = options.features ? options.features : all;
    if (features < 0 || features > all || features % 2)
        return bxi_reject(scope, BX_ERROR_SHAPE,
                          "shape %s is not [..., steps, features] with %" PRId64 " of them to turn in pairs",
                          BXI_SHAPE_TEXT(x->array->shape), features);
    if (!(options.base >= 0))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "the base, %g, must be positive", options.base);
    if (features == 0) return bx_scope_return(scope, x);

    int member = options.interleaved ? -1 : -2;
    bx_tensor *turning = features < all ? bx_slice(x, -1, 0, features, 1) : x;
    bx_tensor *angles = bx_unsqueeze(angles_for(x, features / 2, &options), member);
    bx_tensor *paired = bxi_split_axis(turning, bx_rank(x) - 1, options.interleaved ? features / 2 : 2);
    bx_tensor *is_second =
        bx_cast(bxi_iota(bx_device_of(x), options.interleaved ? &BX_SHAPE(2) : &BX_SHAPE(2, 1)), BX_BOOL);
    bx_dtype wide = bxi_compute_dtype(bx_dtype_of(x));
    bx_tensor *sines = bx_cast(bx_sin(angles), wide);
    bx_tensor *y =
        bxi_fuse_one(rotate_body, NULL, 0,
                     BX_LIST(paired, bx_flip(paired, BX_AXES(member)), bx_cast(bx_cos(angles), wide),
                             bx_where(is_second, sines, bx_neg(sines))));
    if (!bxi_failed() && !bxi_shape_equal(&y->array->shape, &paired->array->shape))
        return bxi_reject(scope, BX_ERROR_SHAPE, "positions of shape %s do not broadcast to the steps of %s",
                          BXI_SHAPE_TEXT(options.positions->array->shape), BXI_SHAPE_TEXT(x->array->shape));
    y = bx_flatten(y, -2, -1);
    return bx_scope_return(scope,
                           features < all ? bx_concat(BX_LIST(y, bx_slice(x, -1, features, all, 1)), -1) : y);
}
