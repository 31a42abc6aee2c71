/* Operators that describe a tensor's shape, or rearrange its elements. */
#include "onnx/operator.h"

#include <math.h>

/* Python's rule for a bound of a slice. */
static int64_t clamp_bound(int64_t bound, int64_t size, int64_t least, int64_t most) {
    if (bound < 0) bound += size;
    return bound < least ? least : bound > most ? most : bound;
}

static bx_tensor *shape(const bxi_onnx_call *op) {
    bx_shape sizes = bx_shape_of(op->in[0]);
    int64_t start = clamp_bound(bxi_attribute_int(op, "start", 0), sizes.rank, 0, sizes.rank);
    int64_t end = clamp_bound(bxi_attribute_int(op, "end", sizes.rank), sizes.rank, start, sizes.rank);
    return bxi_onnx_upload(op, sizes.dims + start, BX_SHAPE(end - start), BX_I64);
}

static bx_tensor *size(const bxi_onnx_call *op) {
    int64_t count = bx_numel(op->in[0]);
    return bxi_onnx_upload(op, &count, BX_RANK0, BX_I64);
}

static bx_tensor *reshape(const bxi_onnx_call *op) {
    bx_shape sizes = bxi_onnx_shape(bxi_host_ints(op->in[1]));
    for (int i = 0; i < sizes.rank && !bxi_attribute_int(op, "allowzero", 0); i++)
        if (sizes.dims[i] == 0) sizes.dims[i] = bx_dim(op->in[0], i);
    return bx_reshape(op->in[0], sizes);
}

static bx_tensor *flatten(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int rank = bx_rank(x),
        axis = bxi_attribute_int(op, "axis", 1) == rank ? rank : bxi_attribute_axis(op, 1, rank);
    return bx_reshape(x, BX_SHAPE(bxi_onnx_span(x, 0, axis), bxi_onnx_span(x, axis, rank)));
}

static bxi_axis_mask mask_of(bx_axes axes) {
    bxi_axis_mask mask = 0;
    for (int i = 0; i < axes.count; i++) mask |= 1U << axes.at[i];
    return mask;
}

static bx_tensor *squeeze(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bxi_axis_mask mask = mask_of(bxi_onnx_axes(bxi_attribute_or_input(op, "axes", 1), bx_rank(x)));
    for (int axis = bx_rank(x) - 1; axis >= 0; axis--)
        if (mask ? bxi_has_axis(mask, axis) : bx_dim(x, axis) == 1) x = bx_squeeze(x, axis);
    return x;
}

static bx_tensor *unsqueeze(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bxi_ints axes = bxi_attribute_or_input(op, "axes", 1);
    size_t rank = (size_t)bx_rank(x) + axes.count;
    if (rank > BX_MAX_RANK)
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "the result has %zu axes, and Borax allows %d", rank,
                               BX_MAX_RANK);
    bxi_axis_mask mask = mask_of(bxi_onnx_axes(axes, (int)rank));
    for (int axis = 0; axis < (int)rank; axis++)
        if (bxi_has_axis(mask, axis)) x = bx_unsqueeze(x, axis);
    return x;
}

static bx_tensor *transpose(const bxi_onnx_call *op) {
    int rank = bx_rank(op->in[0]);
    bx_axes order = bxi_onnx_axes(bxi_attribute_ints(op, "perm"), rank);
    if (order.count == 0)
        while (rank > 0) order.at[order.count++] = --rank;
    return bx_permute(op->in[0], order);
}

static bx_tensor *concat(const bxi_onnx_call *op) {
    return bx_concat((bx_list){op->in_count, op->in}, bxi_attribute_axis(op, 1, bx_rank(op->in[0])));
}

/* Without sizes the parts are equal, but from opset 18 the last may be smaller. */
static bx_tensor *split(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int axis = bxi_attribute_axis(op, 0, bx_rank(x));
    bxi_ints sizes = bxi_attribute_or_input(op, "split", 1);
    if (sizes.count && sizes.count != op->out_count)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it has %zu sizes for %zu outputs", sizes.count,
                               op->out_count);
    if (sizes.count || op->opset < 18) {
        bx_split(x, axis, sizes.count ? sizes.at : NULL, op->out, op->out_count);
        return op->out[0];
    }
    int64_t parts =
        bxi_attribute(op, "num_outputs") ? bxi_attribute_size(op, "num_outputs") : (int64_t)op->out_count;
    int64_t each = (bx_dim(x, axis) + parts - 1) / parts;
    if ((int64_t)op->out_count > parts)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it has %" PRId64 " parts for %zu outputs", parts,
                               op->out_count);
    for (int64_t i = 0; i < (int64_t)op->out_count; i++)
        op->out[i] = bx_slice(x, axis, i * each, (i + 1) * each, 1);
    return op->out[0];
}

static bx_tensor *slice_axis(bx_tensor *x, int axis, int64_t start, int64_t end, int64_t step) {
    int64_t size = bx_dim(x, axis);
    if (size == 0) return x;
    step = step > size ? size : step < -size ? -size : step;
    if (step >= 0)
        return bx_slice(x, axis, clamp_bound(start, size, 0, size), clamp_bound(end, size, 0, size), step);
    /* Exporters write the largest integer for "to the end" in either direction. */
    end = end == INT64_MAX || end == INT32_MAX ? -1 : clamp_bound(end, size, -1, size - 1);
    return bx_slice(x, axis, clamp_bound(start, size, 0, size - 1), end < 0 ? BX_END : end, step);
}

static bx_tensor *slice(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bxi_ints starts = bxi_attribute_or_input(op, "starts", 1), ends = bxi_attribute_or_input(op, "ends", 2);
    bxi_ints axes = bxi_attribute_or_input(op, "axes", 3), steps = bxi_host_ints(op->in[4]);
    size_t count = starts.count;
    if (ends.count != count || (axes.count && axes.count != count) || (steps.count && steps.count != count))
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it has %zu starts, %zu ends, %zu axes and %zu steps", count,
                               ends.count, axes.count, steps.count);
    for (size_t i = 0; i < count && !bxi_failed(); i++)
        x = slice_axis(x, bxi_onnx_axis(axes.count ? axes.at[i] : (int64_t)i, bx_rank(x)), starts.at[i],
                       ends.at[i], steps.count ? steps.at[i] : 1);
    return x;
}

static bx_tensor *expand(const bxi_onnx_call *op) {
    bx_shape wanted = bxi_onnx_shape(bxi_host_ints(op->in[1])), own = bx_shape_of(op->in[0]), both = wanted;
    if (bxi_shape_broadcast(&both, &own)) return bx_broadcast(op->in[0], both);
    return bxi_onnx_refuse(BX_ERROR_SHAPE, "shapes %s and %s do not broadcast", BXI_SHAPE_TEXT(own),
                           BXI_SHAPE_TEXT(wanted));
}

static bx_tensor *tile(const bxi_onnx_call *op) {
    return bx_tile(op->in[0], bxi_onnx_shape(bxi_host_ints(op->in[1])));
}

/* bx_pad takes a double, which cannot hold every i64. Adding wraps, so it undoes the subtraction exactly. */
static bx_tensor *pad_with_integer(bx_tensor *x, bx_shape low, bx_shape high, int64_t value) {
    return bx_add(bx_pad(bx_sub(x, bx_integer(value)), low, high, NULL), bx_integer(value));
}

static bx_tensor *pad(const bxi_onnx_call *op) {
    static const bx_pad_mode modes[] = {BX_PAD_CONSTANT, BX_PAD_REFLECT, BX_PAD_EDGE, BX_PAD_CIRCULAR};
    int rank = bx_rank(op->in[0]);
    bxi_ints amounts = bxi_attribute_or_input(op, "pads", 1);
    bx_axes axes = op->in[3] ? bxi_onnx_axes(bxi_host_ints(op->in[3]), rank) : bxi_onnx_axes_from(0, rank);
    if (amounts.count != 2 * (size_t)axes.count)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it has %zu amounts for %d axes", amounts.count, axes.count);
    bx_shape low = {rank}, high = {rank};
    for (int i = 0; i < axes.count; i++) {
        low.dims[axes.at[i]] = amounts.at[i];
        high.dims[axes.at[i]] = amounts.at[axes.count + i];
    }
    bx_pad_mode mode = modes[bxi_attribute_choice(op, "mode", "constant reflect edge wrap")];
    double value = mode == BX_PAD_CONSTANT ? bxi_host_real(op->in[2], bxi_attribute_real(op, "value", 0)) : 0;
    /* One side may crop into the constants that the other adds. */
    for (int i = 0; i < rank && mode == BX_PAD_CONSTANT; i++) {
        int64_t size = bx_dim(op->in[0], i), *cut = &low.dims[i], *added = &high.dims[i];
        if (*cut > *added) cut = &high.dims[i], added = &low.dims[i];
        if (*cut >= -size || *added <= 0) continue;
        *added += *cut + size;
        *cut = -size;
    }
    if (bx_dtype_of(op->in[0]) == BX_I64 && op->in[2] && fabs(value) >= 0x1p53)
        return pad_with_integer(op->in[0], low, high, bxi_host_int(op->in[2], 0));
    return bx_pad(op->in[0], low, high, BX_OPTS(pad, .mode = mode, .value = value));
}

static bx_tensor *center_crop_pad(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    int rank = bx_rank(x);
    bx_shape sizes = bxi_onnx_shape(bxi_host_ints(op->in[1])), low = {rank}, high = {rank};
    bx_axes axes = bxi_attribute(op, "axes") ? bxi_onnx_axes(bxi_attribute_ints(op, "axes"), rank)
                                             : bxi_onnx_axes_from(0, rank);
    if (bxi_shape_check(&sizes)) return NULL;
    if (sizes.rank != axes.count)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "it has %d sizes for %d axes", sizes.rank, axes.count);
    for (int i = 0; i < axes.count; i++) {
        int64_t growth = sizes.dims[i] - bx_dim(x, axes.at[i]);
        low.dims[axes.at[i]] = growth / 2;
        high.dims[axes.at[i]] = growth - growth / 2;
    }
    return bx_pad(x, low, high, NULL);
}

/* Pixel shuffles keep a block's cells next to each other among the channels. ONNX's default spreads them. */
static bx_tensor *swap_channel_factors(bx_tensor *x, int64_t outer) {
    bx_shape sizes = bx_shape_of(x);
    if (bx_numel(x) == 0) return x;
    bx_tensor *factors = bx_reshape(x, BX_SHAPE(sizes.dims[0], outer, -1, sizes.dims[2], sizes.dims[3]));
    return bx_reshape(bx_transpose(factors, 1, 2), sizes);
}

static bx_tensor *depth_to_space(const bxi_onnx_call *op) {
    int64_t block = bxi_attribute_size(op, "blocksize");
    bool is_spread = bxi_attribute_choice(op, "mode", "DCR CRD") == 0;
    return bx_pixel_shuffle(is_spread ? swap_channel_factors(op->in[0], block * block) : op->in[0], block);
}

static bx_tensor *space_to_depth(const bxi_onnx_call *op) {
    bx_tensor *y = bx_pixel_unshuffle(op->in[0], bxi_attribute_size(op, "blocksize"));
    return bxi_attribute_choice(op, "mode", "DCR CRD") == 0 ? swap_channel_factors(y, bx_dim(op->in[0], 1))
                                                            : y;
}

static bx_tensor *triangle(const bxi_onnx_call *op) {
    return (bxi_attribute_int(op, "upper", 1) ? bx_triu : bx_tril)(op->in[0], bxi_host_int(op->in[1], 0));
}

#define SETTINGS .host_inputs = BXI_INPUTS_FROM(1)

const bxi_onnx_operator bxi_onnx_shapes[] = {
    {"CenterCropPad", center_crop_pad, 2, .attributes = "axes", SETTINGS},
    {"Concat", concat, 1, BXI_VARIADIC, "axis"},
    {"DepthToSpace", depth_to_space, 1, .attributes = "blocksize mode"},
    {"Expand", expand, 2, SETTINGS},
    {"Flatten", flatten, 1, .attributes = "axis"},
    {"Pad", pad, 1, 4, "mode pads value", .since = 2, SETTINGS},
    {"Reshape", reshape, 2, .attributes = "allowzero", .since = 5, SETTINGS},
    {"Shape", shape, 1, .attributes = "start end", .shape_inputs = BXI_INPUT(0)},
    {"Size", size, 1, .shape_inputs = BXI_INPUT(0)},
    {"Slice", slice, 1, 5, "starts ends axes", SETTINGS},
    {"SpaceToDepth", space_to_depth, 1, .attributes = "blocksize mode"},
    {"Split", split, 1, 2, "axis split num_outputs", BXI_VARIADIC, .since = 2, SETTINGS},
    {"Squeeze", squeeze, 1, 2, "axes", SETTINGS},
    {"Tile", tile, 2, .since = 6, SETTINGS},
    {"Transpose", transpose, 1, .attributes = "perm"},
    {"Trilu", triangle, 1, 2, "upper", SETTINGS},
    {"Unsqueeze", unsqueeze, 1, 2, "axes", SETTINGS},
    {0},
};
