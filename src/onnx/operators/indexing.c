/* Reading and writing elements by position. */
#include "onnx/operator.h"

/* One known index is a view, which spares a kernel. */
static bx_tensor *gather(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int axis = bxi_attribute_axis(op, 0, bx_rank(x));
    bxi_onnx_value index = op->run->values[op->node->inputs[1]];
    if (index.is_known && bx_rank(index.tensor) == 0)
        return bx_select(x, axis, bxi_host_int(index.tensor, 0));
    return bx_take(x, op->in[1], axis);
}

/* Along the other axes, the indices may cover only the start of the data. */
static bx_tensor *covered_part(bx_tensor *x, const bx_tensor *indices, int axis) {
    for (int i = 0; i < bx_rank(x); i++)
        if (i != axis && bx_dim(indices, i) < bx_dim(x, i)) x = bx_slice(x, i, 0, bx_dim(indices, i), 1);
    return x;
}

static bx_tensor *gather_elements(const bxi_onnx_call *op) {
    int axis = bxi_attribute_axis(op, 0, bx_rank(op->in[0]));
    return bx_gather(covered_part(op->in[0], op->in[1], axis), op->in[1], axis);
}

static bx_scatter_opts scatter_options(const bxi_onnx_call *op) {
    static const bx_scatter_mode modes[] = {BX_SCATTER_SET, BX_SCATTER_ADD, BX_SCATTER_MUL,
                                            BX_SCATTER_MAX, BX_SCATTER_MIN, BX_SCATTER_MEAN};
    return *BX_OPTS(scatter,
                    .mode = modes[bxi_attribute_choice(op, "reduction", "none add mul max min mean")]);
}

/* Narrows the data to the indices an axis at a time, from `first`, and puts each result back. */
static bx_tensor *scatter_from(const bxi_onnx_call *op, bx_tensor *x, int axis, int first) {
    bx_scatter_opts options = scatter_options(op);
    for (int i = first; i < bx_rank(x); i++) {
        int64_t size = bx_dim(op->in[1], i);
        if (i == axis || size >= bx_dim(x, i)) continue;
        return bx_slice_update(x, scatter_from(op, bx_slice(x, i, 0, size, 1), axis, i + 1), i, 0, size, 1);
    }
    return bx_scatter(x, op->in[1], op->in[2], axis, &options);
}

static bx_tensor *scatter_elements(const bxi_onnx_call *op) {
    return scatter_from(op, op->in[0], bxi_attribute_axis(op, 0, bx_rank(op->in[0])), 0);
}

/*
 * Turns tuples of indices into row numbers of `x`, whose first `*depth` axes count as one. Taking each index
 * from a ramp wraps the negative ones and checks the range.
 */
static bx_tensor *row_numbers(const bxi_onnx_call *op, int64_t batch_axes, int *depth) {
    bx_tensor *x = op->in[0], *tuples = op->in[1];
    int64_t length = bx_dim(tuples, -1);
    if (batch_axes < 0 || batch_axes >= bx_rank(tuples) || batch_axes + length > bx_rank(x))
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "indices %s with %" PRId64 " batch axes do not fit data %s",
                               BXI_SHAPE_TEXT(tuples->array->shape), batch_axes,
                               BXI_SHAPE_TEXT(x->array->shape));
    bx_shape shape = bx_shape_of(tuples);
    shape.rank--;
    bx_tensor *rows = bx_zeros(shape, BX_OPTS(tensor, BX_I64, op->device));
    *depth = (int)(batch_axes + length);
    for (int axis = 0; axis < *depth; axis++) {
        bx_tensor *ramp = bxi_onnx_positions(op, bx_dim(x, axis));
        bx_tensor *index = axis < batch_axes ? bxi_onnx_along(ramp, axis, shape.rank)
                                             : bx_take(ramp, bx_select(tuples, -1, axis - batch_axes), 0);
        rows = bx_add(bx_mul(rows, bx_integer(bx_dim(x, axis))), index);
    }
    return rows;
}

static bx_tensor *gather_nd(const bxi_onnx_call *op) {
    int depth = 0;
    bx_tensor *x = op->in[0], *rows = row_numbers(op, bxi_attribute_int(op, "batch_dims", 0), &depth);
    return rows ? bx_take(depth ? bx_flatten(x, 0, depth - 1) : bx_unsqueeze(x, 0), rows, 0) : NULL;
}

static bx_tensor *scatter_nd(const bxi_onnx_call *op) {
    int depth = 0;
    bx_tensor *x = op->in[0], *rows = row_numbers(op, 0, &depth);
    if (!rows) return NULL;
    int64_t width = bxi_onnx_span(x, depth, bx_rank(x));
    bx_shape updated = BX_SHAPE(bx_numel(rows), width);
    bx_scatter_opts options = scatter_options(op);
    bx_tensor *table = bx_scatter(bx_reshape(x, BX_SHAPE(bxi_onnx_span(x, 0, depth), width)),
                                  bx_broadcast(bx_reshape(rows, BX_SHAPE(updated.dims[0], 1)), updated),
                                  bx_reshape(op->in[2], updated), 0, &options);
    return bx_reshape(table, bx_shape_of(x));
}

static bx_tensor *compress(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    if (!bxi_attribute(op, "axis")) x = bx_reshape(x, BX_SHAPE(bx_numel(x)));
    return bx_take(x, bx_squeeze(bx_nonzero(bx_flatten(op->in[1], 0, -1)), 1),
                   bxi_attribute_axis(op, 0, bx_rank(x)));
}

static bx_tensor *non_zero(const bxi_onnx_call *op) {
    return bx_transpose(bx_nonzero(op->in[0]), 0, 1);
}

static bx_tensor *unique(const bxi_onnx_call *op) {
    bool has_axis = bxi_attribute(op, "axis") != NULL;
    int axis = has_axis ? bxi_attribute_axis(op, 0, bx_rank(op->in[0])) : 0;
    bx_tensor *values, *first, *inverse, *counts;
    bx_unique(op->in[0], &values, &first, &inverse, &counts,
              BX_OPTS(unique, .slices = has_axis, .axis = axis));
    if (!bxi_attribute_int(op, "sorted", 1)) {
        bx_tensor *order = bx_argsort(first, 0, NULL);
        values = bx_take(values, order, axis);
        first = bx_take(first, order, 0);
        inverse = bx_take(bx_argsort(order, 0, NULL), inverse, 0);
        counts = bx_take(counts, order, 0);
    }
    op->out[1] = first;
    op->out[2] = bx_flatten(inverse, 0, -1);
    op->out[3] = counts;
    return values;
}

static bx_tensor *tensor_scatter(const bxi_onnx_call *op) {
    bx_tensor *cache = op->in[0], *update = op->in[1], *offsets = op->in[2] ? op->in[2] : bx_integer(0);
    int rank = bx_rank(cache), axis = bxi_attribute_axis(op, -2, rank);
    if (bxi_attribute_choice(op, "mode", "linear circular") == 0 || !op->in[2])
        return bx_update_at(cache, update, offsets, axis);
    bx_tensor *places = bx_add(bxi_onnx_along(offsets, 0, rank),
                               bxi_onnx_along(bxi_onnx_positions(op, bx_dim(update, axis)), axis, rank));
    return bx_scatter(cache,
                      bx_broadcast(bx_mod(places, bx_integer(bx_dim(cache, axis))), bx_shape_of(update)),
                      update, axis, NULL);
}

static bx_tensor *reverse_sequence(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int rank = bx_rank(x), time = bxi_onnx_axis(bxi_attribute_int(op, "time_axis", 0), rank);
    bx_tensor *lengths =
        bxi_onnx_along(op->in[1], bxi_onnx_axis(bxi_attribute_int(op, "batch_axis", 1), rank), rank);
    bx_tensor *steps = bxi_onnx_along(bxi_onnx_positions(op, bx_dim(x, time)), time, rank);
    bx_tensor *mirrored = bx_sub(bx_sub(lengths, steps), bx_integer(1));
    return bx_gather(x, bx_broadcast(bx_where(bx_less(steps, lengths), mirrored, steps), bx_shape_of(x)),
                     time);
}

const bxi_onnx_operator bxi_onnx_indexing[] = {
    {"Compress", compress, 2, .attributes = "axis"},
    {"Gather", gather, 2, .attributes = "axis"},
    {"GatherElements", gather_elements, 2, .attributes = "axis"},
    {"GatherND", gather_nd, 2, .attributes = "batch_dims"},
    {"NonZero", non_zero, 1},
    {"ReverseSequence", reverse_sequence, 2, .attributes = "batch_axis time_axis"},
    {"Scatter", scatter_elements, 3, .attributes = "axis"},
    {"ScatterElements", scatter_elements, 3, .attributes = "axis reduction"},
    {"ScatterND", scatter_nd, 3, .attributes = "reduction"},
    {"TensorScatter", tensor_scatter, 2, 3, "axis mode"},
    {"Unique", unique, 1, .attributes = "axis sorted", .most_outputs = 4},
    {0},
};
