/* Attention: its checks, and the choice between a backend's fused kernels and the composed definition. */
#include "ops/attention.h"
#include "ops/axis.h"
#include "ops/decode.h"
#include "ops/random.h"

#include <borax/attention.h>
#include <borax/matmul.h>
#include <borax/random.h>

#include <math.h>

enum {
    FUSED_OUTPUTS = 3, /* the result, and the two parts of the log-sum-exp */
    MAX_GRAD_INPUTS = BXI_ATTENTION_MAX_INPUTS + 1 + FUSED_OUTPUTS
};

/* In the order of `model`, so that heads which were split off a row of features join again without a copy. */
static bxi_array rows_like(const bxi_array *model, const bx_shape *shape) {
    bxi_array array = bxi_array_dense_like(model->dtype, shape, model);
    return array.strides[shape->rank - 1] == 1
               ? array
               : bxi_array_dense(model->dtype, model->device, shape, BX_LAYOUT_ROW_MAJOR);
}

static bx_status infer_fused(const bxi_call *call, bxi_array *out) {
    const bxi_array *query = call->in[BXI_QUERY]->array;
    bx_shape shape = query->shape;
    shape.dims[shape.rank - 1] = bx_dim(call->in[BXI_VALUE], -1);
    out[0] = rows_like(query, &shape);
    shape.dims[shape.rank - 1] = 1;
    out[1] = out[2] = bxi_array_dense(BX_F32, query->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static bx_status infer_fused_grad(const bxi_call *call, bxi_array *out) {
    for (int i = 0; i < call->out_count; i++) {
        const bxi_array *input = call->in[i]->array;
        out[i] = i < BXI_ATTENTION_EXTRAS
                     ? rows_like(input, &input->shape)
                     : bxi_array_dense(input->dtype, input->device, &input->shape, BX_LAYOUT_ROW_MAJOR);
    }
    return BX_OK;
}

static const bxi_op op_composed_grad = {
    .name = "attention_grad",
    .attrs_size = sizeof(bxi_attention_attrs),
    .compose = bxi_compose_attention_grad,
    .vmap = bxi_vmap_unchanged,
};

/* Its definition recomputes what the forward pass saved, so higher derivatives do not pass through that. */
static const bxi_op op_fused_grad = {
    .name = "attention_grad",
    .attrs_size = sizeof(bxi_attention_attrs),
    .infer = infer_fused_grad,
    .kernel = BXI_KERNEL_ATTENTION_GRAD,
    .compose = bxi_compose_attention_grad,
    .vmap = bxi_vmap_unchanged,
};

static bool has_kernel(bxi_kernel kernel, const bxi_attention_attrs *attrs, bx_list inputs) {
    bxi_array in[MAX_GRAD_INPUTS] = {0};
    for (size_t i = 0; i < inputs.count; i++) in[i] = *inputs.items[i]->array;
    return bxi_launch_is_supported(&(bxi_launch){
        .kernel = kernel,
        .device = in[BXI_QUERY].device,
        .attrs = attrs,
        .attrs_size = sizeof *attrs,
        .in = in,
        .in_count = (int)inputs.count,
    });
}

static void attention_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                          bx_tensor **grad_in) {
    const bxi_attention_attrs *attrs = call->attrs;
    if (!grad_out[0]) return;
    bool wants_bias = attrs->has_bias && needed[BXI_ATTENTION_EXTRAS];
    bx_tensor *bias = wants_bias ? call->in[BXI_ATTENTION_EXTRAS] : NULL;
    bx_tensor *in[MAX_GRAD_INPUTS], *out[BXI_ATTENTION_EXTRAS + 1];
    size_t count = 0;
    for (int i = 0; i < call->in_count; i++) in[count++] = call->in[i];
    in[count++] = grad_out[0];
    /* The kernels store every score's gradient, which a bias without rows would not be worth. */
    bool is_fused = call->out_count == FUSED_OUTPUTS && (!bias || bx_dim(bias, -2) > 1) &&
                    has_kernel(BXI_KERNEL_ATTENTION_GRAD, attrs, (bx_list){count, in});
    for (int i = 0; is_fused && i < FUSED_OUTPUTS; i++) in[count++] = call->out[i];
    if (is_fused && bias) {
        bx_shape scores = bx_shape_of(call->in[BXI_QUERY]);
        scores.dims[scores.rank - 1] = bx_dim(call->in[BXI_KEY], -2);
        in[BXI_ATTENTION_EXTRAS] = bxi_broadcast_to(bias, &scores);
    }
    int gradients = BXI_ATTENTION_EXTRAS + wants_bias;
    bxi_dispatch(is_fused ? &op_fused_grad : &op_composed_grad, attrs, NULL, (bx_list){count, in}, out,
                 gradients);
    if (bias && !bxi_failed())
        out[BXI_ATTENTION_EXTRAS] = bxi_sum_to(out[BXI_ATTENTION_EXTRAS], &bias->array->shape);
    for (int i = 0; i < gradients; i++)
        if (needed[i]) grad_in[i] = out[i];
}

/* An op only so that mixed precision stays out of its definition. */
static const bxi_op op_weights = {
    .name = "attention_weights",
    .attrs_size = sizeof(bxi_attention_attrs),
    .compose = bxi_compose_attention_weights,
};

/* Its definition takes blocks of queries, whose size depends on the batch. */
static bool attention_to_onnx(const bxi_call *call) {
    bx_tensor *weights = bxi_apply(&op_weights, call->attrs, bxi_inputs_of(call));
    call->out[0] = bx_matmul(weights, call->in[BXI_VALUE]);
    return true;
}

static const bxi_op op_composed = {
    .name = "attention",
    .attrs_size = sizeof(bxi_attention_attrs),
    .flags = BXI_OP_READS_ALL,
    .compose = bxi_compose_attention,
    .vjp = attention_vjp,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = attention_to_onnx,
};

static const bxi_op op_fused = {
    .name = "attention",
    .attrs_size = sizeof(bxi_attention_attrs),
    .flags = BXI_OP_READS_ALL,
    .infer = infer_fused,
    .kernel = BXI_KERNEL_ATTENTION,
    .compose = bxi_compose_attention,
    .vjp = attention_vjp,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = attention_to_onnx,
};

typedef struct request {
    bxi_attention_attrs attrs;
    bx_tensor *in[BXI_ATTENTION_MAX_INPUTS];
    size_t count;
    bx_shape scores;
    bx_tensor *decoded; /* the result, if the kernel for caches gave it */
    bool has_groups;    /* the heads' axis has been split in two */
} request;

static bx_status check_operands(bx_tensor *const *operands, bx_shape *scores) {
    static const char *const names[] = {"query", "key", "value"};
    *scores = BX_SHAPE(1, 1);
    for (int i = 0; i < BXI_ATTENTION_EXTRAS; i++) {
        const bxi_array *array = operands[i]->array;
        bx_shape batch = array->shape;
        BXI_TRY(bxi_check_float(operands[i], names[i]));
        if (batch.rank < 2)
            return bxi_fail(BX_ERROR_SHAPE, "%s must be [batch..., length, features], not %s", names[i],
                            BXI_SHAPE_TEXT(batch));
        batch.dims[batch.rank - 2] = batch.dims[batch.rank - 1] = 1;
        int shared = i == BXI_KEY ? -1 : -2;
        if (!bxi_shape_broadcast(scores, &batch) ||
            (i > 0 && bx_dim(operands[i], shared) != bx_dim(operands[i - 1], shared)))
            return bxi_fail(
                BX_ERROR_SHAPE,
                "%s %s does not fit %s %s: they need the same %s, and all batch axes must broadcast",
                names[i], BXI_SHAPE_TEXT(array->shape), names[i ? i - 1 : 0],
                BXI_SHAPE_TEXT(operands[i ? i - 1 : 0]->array->shape), i == BXI_KEY ? "features" : "length");
    }
    scores->dims[scores->rank - 2] = bx_dim(operands[BXI_QUERY], -2);
    scores->dims[scores->rank - 1] = bx_dim(operands[BXI_KEY], -2);
    return bxi_shape_check(scores);
}

static bx_shape with_matrix(bx_shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    return shape;
}

/* Adds the bias or the mask, at the scores' rank but not their size. */
static bx_status add_extra(request *self, bx_tensor *extra, bool is_mask) {
    const char *name = is_mask ? "mask" : "bias";
    BXI_TRY(bxi_check_input(extra));
    BXI_TRY(bxi_check_same_device(BX_LIST(self->in[BXI_QUERY], extra)));
    bx_dtype dtype = extra->array->dtype, data = bx_dtype_of(self->in[BXI_QUERY]);
    if (is_mask ? dtype != BX_BOOL : !bxi_is_float(dtype))
        return bxi_fail(BX_ERROR_DTYPE, "the %s must be %s, not %s", name, is_mask ? "bool" : "floats",
                        bx_dtype_name(dtype));
    bx_shape shape = extra->array->shape, common = self->scores;
    if (!bxi_shape_broadcast(&common, &shape) || !bxi_shape_equal(&common, &self->scores))
        return bxi_fail(BX_ERROR_SHAPE, "a %s of shape %s does not broadcast to the scores' %s", name,
                        BXI_SHAPE_TEXT(shape), BXI_SHAPE_TEXT(self->scores));
    while (shape.rank < common.rank) BXI_TRY(bxi_shape_insert(&shape, 0, 1));
    *(is_mask ? &self->attrs.has_mask : &self->attrs.has_bias) = 1;
    if (!is_mask && dtype != data) dtype = bxi_compute_dtype(data);
    self->in[self->count++] = bx_reshape(bxi_convert(extra, dtype, bx_device_of(self->in[BXI_QUERY])), shape);
    return BX_OK;
}

static bx_status add_dropout(request *self, double probability, bx_tensor *generator) {
    if (!(probability >= 0 && probability <= 1))
        return bxi_fail(BX_ERROR_ARGUMENT, "the dropout probability %g is outside the range 0 to 1",
                        probability);
    if (probability == 0) return BX_OK;
    if (!generator) return bxi_fail(BX_ERROR_ARGUMENT, "dropout of %g needs a generator", probability);
    BXI_TRY(bxi_check_input(generator));
    BXI_TRY(bxi_check_same_device(BX_LIST(self->in[BXI_QUERY], generator)));
    self->attrs.has_seeds = 1;
    self->attrs.keep_below = bxi_keep_below(probability);
    self->attrs.keep_scale = probability < 1 ? 1 / (1 - probability) : 0;
    self->in[self->count++] =
        bx_random_integers(generator, with_matrix(self->scores, 1, 1), 0, INT64_MAX, NULL);
    return BX_OK;
}

/* Lengths and offsets that tensors hold go to the kernel for caches, or else become part of the mask. */
static bx_status limit_keys(request *self, bx_attention_opts *options, bool may_decode) {
    bx_tensor **in = self->in;
    BXI_TRY(bxi_check_optional(options->key_lengths));
    BXI_TRY(bxi_check_optional(options->query_offsets));
    if (options->query_offsets && !options->causal)
        return bxi_fail(BX_ERROR_ARGUMENT, "query offsets mean nothing unless the attention is causal");
    bx_tensor *counts = bxi_count_seen_keys(
        &(bxi_array){.shape = self->scores, .device = bx_device_of(in[BXI_QUERY])}, options);
    BXI_TRY(bx_scope_status());
    self->attrs.causal = false;
    if (may_decode && !options->mask && !options->bias && options->dropout == 0)
        self->decoded = bxi_decode(in, counts, self->attrs.scale);
    if (self->decoded) return bx_scope_status();
    for (int i = BXI_KEY; i <= BXI_VALUE; i++) in[i] = bxi_clear_unseen(in[i], counts);
    bx_tensor *seen = bxi_mask_of_seen_keys(counts, bx_dim(in[BXI_KEY], -2));
    if (options->mask && bx_dtype_of(options->mask) != BX_BOOL) return BX_OK; /* add_extra refuses it */
    options->mask = options->mask ? bx_logical_and(seen, options->mask) : seen;
    return bx_scope_status();
}

/* Views the heads of a query, a bias or a mask as groups, and gives any other a group of one. */
static bx_tensor *in_groups(bx_tensor *x, int64_t heads, int64_t groups) {
    if (!x || bx_rank(x) < 3) return x;
    return bx_dim(x, -3) == heads ? bxi_split_axis(x, bx_rank(x) - 3, groups) : bx_unsqueeze(x, -3);
}

/* Makes grouped heads a matter of broadcasting. */
static bx_status group_heads(request *self, bx_attention_opts *options) {
    int64_t heads[BXI_ATTENTION_EXTRAS];
    for (int i = 0; i < BXI_ATTENTION_EXTRAS; i++)
        heads[i] = bx_rank(self->in[i]) < 3 ? 1 : bx_dim(self->in[i], -3);
    int64_t all = heads[BXI_QUERY], groups = heads[BXI_KEY];
    if (groups != heads[BXI_VALUE] || (groups != all && (groups == 0 || all % groups)))
        return bxi_fail(BX_ERROR_SHAPE,
                        "the query's %" PRId64 " heads cannot be shared out evenly among the key's %" PRId64
                        " and the value's %" PRId64,
                        all, groups, heads[BXI_VALUE]);
    if (groups == all || groups == 1) return BX_OK;
    bx_tensor **extras[] = {&options->bias, &options->mask};
    for (size_t i = 0; i < BXI_COUNT(extras); i++) {
        bx_tensor *extra = *extras[i];
        BXI_TRY(bxi_check_optional(extra));
        if (extra && bx_rank(extra) >= 3 && bx_dim(extra, -3) != all && bx_dim(extra, -3) != 1)
            return bxi_fail(BX_ERROR_SHAPE,
                            "a %s of shape %s does not broadcast to the query's %" PRId64 " heads",
                            i ? "mask" : "bias", BXI_SHAPE_TEXT(extra->array->shape), all);
        *extras[i] = in_groups(extra, all, groups);
    }
    bx_tensor **per_head[] = {&options->key_lengths, &options->query_offsets};
    for (size_t i = 0; i < BXI_COUNT(per_head); i++) {
        bx_tensor *x = *per_head[i];
        BXI_TRY(bxi_check_optional(x));
        if (x && bx_rank(x) == bx_rank(self->in[BXI_QUERY]) - 2 && bx_dim(x, -1) == all)
            *per_head[i] = bxi_split_axis(x, bx_rank(x) - 1, groups);
    }
    for (int i = 0; i < BXI_ATTENTION_EXTRAS; i++) self->in[i] = in_groups(self->in[i], all, groups);
    self->has_groups = true;
    return bx_scope_status();
}

static bx_tensor *join_groups(const request *self, bx_tensor *x) {
    return self->has_groups ? bx_flatten(x, -4, -3) : x;
}

static bx_status prepare(request *self, bool may_decode, bx_list operands, const bx_attention_opts *opts) {
    bx_attention_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));

    *self = (request){.attrs = {.causal = options.causal}};
    for (size_t i = 0; i < operands.count; i++) self->in[self->count++] = operands.items[i];
    if (options.grouped_heads) BXI_TRY(group_heads(self, &options));
    BXI_TRY(check_operands(self->in, &self->scores));
    int64_t features = bx_dim(operands.items[BXI_QUERY], -1);
    self->attrs.scale = bxi_value_or(options.scale, features ? 1 / sqrt((double)features) : 1);
    if (!isfinite(self->attrs.scale))
        return bxi_fail(BX_ERROR_ARGUMENT, "the scale is %g", self->attrs.scale);

    BXI_TRY(bxi_convert_factors(self->in, self->count));
    for (size_t i = 0; i < self->count; i++) {
        bx_shape shape = with_matrix(self->scores, bx_dim(self->in[i], -2), bx_dim(self->in[i], -1));
        self->in[i] = bxi_broadcast_to(self->in[i], &shape);
    }
    BXI_TRY(bx_scope_status());
    if (options.key_lengths || options.query_offsets) BXI_TRY(limit_keys(self, &options, may_decode));
    if (options.bias) BXI_TRY(add_extra(self, options.bias, false));
    if (options.mask) BXI_TRY(add_extra(self, options.mask, true));
    BXI_TRY(add_dropout(self, options.dropout, options.generator));
    return bx_scope_status();
}

static bool has_fused_kernel(const request *self) {
    return has_kernel(BXI_KERNEL_ATTENTION, &self->attrs, (bx_list){self->count, self->in});
}

bool bxi_has_attention_kernel(bx_tensor *query, bx_tensor *key, bx_tensor *value) {
    return has_fused_kernel(
        &(request){.attrs.scale = 1, .in = {query, key, value}, .count = BXI_ATTENTION_EXTRAS});
}

bx_tensor *bx_attention(bx_tensor *query, bx_tensor *key, bx_tensor *value, const bx_attention_opts *opts) {
    request self;
    bx_list operands = BX_LIST(query, key, value);
    bx_scope scope = bxi_enter("attention", operands);
    if (bxi_failed() || prepare(&self, true, operands, opts)) return bx_scope_return(scope, NULL);
    if (self.decoded) return bx_scope_return(scope, join_groups(&self, self.decoded));
    bool is_fused = has_fused_kernel(&self);
    bx_tensor *out[FUSED_OUTPUTS];
    bxi_dispatch(is_fused ? &op_fused : &op_composed, &self.attrs, NULL, (bx_list){self.count, self.in}, out,
                 is_fused ? FUSED_OUTPUTS : 1);
    return bx_scope_return(scope, join_groups(&self, out[0]));
}

bx_tensor *bx_attention_weights(bx_tensor *query, bx_tensor *key, const bx_attention_opts *opts) {
    request self;
    bx_list operands = BX_LIST(query, key, key);
    bx_scope scope = bxi_enter("attention_weights", operands);
    if (bxi_failed() || prepare(&self, false, operands, opts)) return bx_scope_return(scope, NULL);
    return bx_scope_return(
        scope, join_groups(&self, bxi_apply(&op_weights, &self.attrs, (bx_list){self.count, self.in})));
}
