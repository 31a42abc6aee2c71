/* Convolutions and pooling. */
#include "onnx/operator.h"

#include <string.h>

enum {
    EXPLICIT,
    VALID,
    SAME_UPPER,
    SAME_LOWER
};

/* Fills an entry per spatial axis from part `part` of a list that has `parts` such runs, or is absent. */
static void read_per_axis(const bxi_onnx_call *op, const char *name, int rank, int part, int parts,
                          int64_t least, int64_t *values) {
    bxi_ints list = bxi_attribute_ints(op, name);
    if (list.count && list.count != (size_t)rank * (size_t)parts) {
        bxi_raise(BX_ERROR_SHAPE, "'%s' has %zu entries for %d spatial axes", name, list.count, rank);
        list.count = 0;
    }
    for (int i = 0; i < rank; i++) {
        values[i] = list.count ? list.at[part * rank + i] : least;
        if (values[i] >= least && values[i] <= INT32_MAX) continue;
        bxi_raise(BX_ERROR_ARGUMENT, "'%s' cannot hold %" PRId64, name, values[i]);
        values[i] = least;
    }
}

static int spatial_rank(int rank) {
    if (rank >= 1 && rank <= BX_MAX_SPATIAL_RANK) return rank;
    bxi_raise(BX_ERROR_UNSUPPORTED, "Borax does not support %d spatial axes, only 1 to %d", rank,
              BX_MAX_SPATIAL_RANK);
    return 0;
}

static int padding_rule(const bxi_onnx_call *op) {
    return bxi_attribute_choice(op, "auto_pad", "NOTSET VALID SAME_UPPER SAME_LOWER");
}

/* What every sliding window has. */
static bx_conv_opts read_window(const bxi_onnx_call *op, int rank) {
    bx_conv_opts options = {sizeof options};
    read_per_axis(op, "strides", rank, 0, 1, 1, options.stride);
    read_per_axis(op, "dilations", rank, 0, 1, 1, options.dilation);
    int rule = padding_rule(op);
    options.same = rule == SAME_UPPER ? BX_SAME_UPPER : rule == SAME_LOWER ? BX_SAME_LOWER : BX_SAME_OFF;
    if (rule != EXPLICIT) return options;
    read_per_axis(op, "pads", rank, 0, 2, 0, options.pad_lo);
    read_per_axis(op, "pads", rank, 1, 2, 0, options.pad_hi);
    return options;
}

/* Between the options structs, which name these members alike. */
#define COPY_WINDOW(to, from)                                                                                \
    do {                                                                                                     \
        memcpy((to).stride, (from).stride, sizeof(to).stride);                                               \
        memcpy((to).dilation, (from).dilation, sizeof(to).dilation);                                         \
        memcpy((to).pad_lo, (from).pad_lo, sizeof(to).pad_lo);                                               \
        memcpy((to).pad_hi, (from).pad_hi, sizeof(to).pad_hi);                                               \
    } while (0)

/* ---- Convolutions ---- */

static bx_conv_opts read_convolution(const bxi_onnx_call *op, int rank) {
    bx_conv_opts options = read_window(op, rank);
    options.groups = bxi_attribute(op, "group") ? bxi_attribute_size(op, "group") : 1;
    return options;
}

bx_conv_opts bxi_onnx_conv_options(const bxi_onnx_call *op, const bx_tensor *weight) {
    return read_convolution(op, spatial_rank(bx_rank(weight) - 2));
}

static bx_tensor *conv(const bxi_onnx_call *op) {
    bx_conv_opts options = bxi_onnx_conv_options(op, op->in[1]);
    return bx_conv(op->in[0], op->in[1], op->in[2], &options);
}

/* A wanted size sets the padding. One beyond the full result adds cells at the high end. */
static void pad_to_size(bx_conv_opts *options, int i, int64_t in, int64_t window, int64_t out, int rule) {
    int64_t excess = options->stride[i] * (in - 1) + options->dilation[i] * (window - 1) + 1 +
                     options->output_pad[i] - out;
    if (excess < 0) {
        options->output_pad[i] -= excess;
        excess = 0;
    }
    options->pad_lo[i] = rule == SAME_UPPER ? excess / 2 : excess - excess / 2;
    options->pad_hi[i] = excess - options->pad_lo[i];
}

static bx_tensor *conv_transpose(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *weight = op->in[1];
    int rank = spatial_rank(bx_rank(weight) - 2), rule = padding_rule(op);
    bx_conv_opts options = read_convolution(op, rank);
    read_per_axis(op, "output_padding", rank, 0, 1, 0, options.output_pad);
    bool is_sized = bxi_attribute(op, "output_shape");
    int64_t sizes[BX_MAX_SPATIAL_RANK] = {0};
    read_per_axis(op, "output_shape", rank, 0, 1, 1, sizes);
    for (int i = 0; i < rank && (is_sized || options.same); i++) {
        int64_t in = bx_dim(x, 2 + i), window = bx_dim(weight, 2 + i);
        if (in > INT32_MAX || window > INT32_MAX)
            return bxi_onnx_refuse(BX_ERROR_SHAPE, "axis %d is too long", 2 + i);
        pad_to_size(&options, i, in, window, is_sized ? sizes[i] : in * options.stride[i], rule);
    }
    options.same = BX_SAME_OFF;
    return bx_conv_transpose(x, weight, op->in[2], &options);
}

static bx_tensor *columns_to_image(const bxi_onnx_call *op) {
    bx_shape size = bxi_onnx_shape(bxi_host_ints(op->in[1]));
    bx_conv_opts window = read_window(op, spatial_rank(size.rank));
    bx_unfold_opts options = {sizeof options};
    COPY_WINDOW(options, window);
    return bx_fold(op->in[0], size, bxi_onnx_shape(bxi_host_ints(op->in[2])), &options);
}

/* ---- Pooling ---- */

static bx_pool_opts read_pool(const bxi_onnx_call *op, bx_shape *window) {
    *window = (bx_shape){spatial_rank(bx_rank(op->in[0]) - 2)};
    if (!bxi_attribute(op, "kernel_shape")) bxi_raise(BX_ERROR_FORMAT, "it has no kernel_shape");
    read_per_axis(op, "kernel_shape", window->rank, 0, 1, 1, window->dims);
    bx_conv_opts sliding = read_window(op, window->rank);
    bx_pool_opts options = {sizeof options, .same = sliding.same};
    options.ceil_mode = !sliding.same && bxi_attribute_int(op, "ceil_mode", 0);
    COPY_WINDOW(options, sliding);
    return options;
}

static bx_tensor *average_pool(const bxi_onnx_call *op) {
    bx_shape window;
    bx_pool_opts options = read_pool(op, &window);
    options.exclude_padding = !bxi_attribute_int(op, "count_include_pad", 0);
    /* Undilated windows follow PyTorch, which exports them. */
    for (int i = 0; i < window.rank && options.ceil_mode && !options.exclude_padding; i++)
        if (options.dilation[i] > 1)
            return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED,
                                   "ONNX's tests and runtimes disagree on how many cells a dilated window "
                                   "counts with ceil_mode and count_include_pad");
    return bx_mean_pool(op->in[0], window, &options);
}

static bx_tensor *lp_pool(const bxi_onnx_call *op) {
    bx_shape window;
    bx_pool_opts options = read_pool(op, &window);
    return bx_lp_pool(bx_abs(op->in[0]), window, (double)bxi_attribute_int(op, "p", 2), &options);
}

/* ONNX counts positions through the whole tensor, and within an image may count them column by column. */
static bx_tensor *whole_positions(const bxi_onnx_call *op, bx_tensor *positions) {
    bx_tensor *x = op->in[0];
    if (bxi_attribute_int(op, "storage_order", 0)) {
        bx_tensor *rest = positions;
        positions = bx_integer(0);
        for (int axis = bx_rank(x) - 1; axis >= 2; axis--) {
            bx_tensor *size = bx_integer(bx_dim(x, axis));
            positions = bx_add(bx_mul(positions, size), bx_mod(rest, size));
            rest = bx_floor_div(rest, size);
        }
    }
    bx_shape planes = bx_shape_of(x);
    for (int axis = 2; axis < planes.rank; axis++) planes.dims[axis] = 1;
    bx_tensor *plane = bx_reshape(bxi_onnx_positions(op, bxi_shape_numel(&planes)), planes);
    return bx_add(positions, bx_mul(plane, bx_integer(bxi_onnx_span(x, 2, planes.rank))));
}

static bx_tensor *max_pool(const bxi_onnx_call *op) {
    bx_shape window;
    bx_pool_opts options = read_pool(op, &window);
    if (op->out_count > 1) op->out[1] = whole_positions(op, bx_max_pool_indices(op->in[0], window, &options));
    return bx_max_pool(op->in[0], window, &options);
}

static bx_tensor *max_unpool(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0];
    bx_shape window, shape = bx_shape_of(x);
    bx_pool_opts options = read_pool(op, &window);
    for (int i = 0; i < window.rank; i++) {
        if (shape.dims[2 + i] > INT32_MAX)
            return bxi_onnx_refuse(BX_ERROR_SHAPE, "axis %d is too long", 2 + i);
        shape.dims[2 + i] = (shape.dims[2 + i] - 1) * options.stride[i] + window.dims[i] - options.pad_lo[i] -
                            options.pad_hi[i];
    }
    bx_shape wanted = op->in[2] ? bxi_onnx_shape(bxi_host_ints(op->in[2])) : shape,
             flat = BX_SHAPE(bx_numel(x));
    if (bxi_shape_check(&wanted)) return NULL;
    if (op->opset < 22 && !bxi_shape_equal(&wanted, &shape))
        return bxi_onnx_refuse(
            BX_ERROR_UNSUPPORTED,
            "before opset 22, ONNX's tests and runtimes disagree on whether positions count through %s or %s",
            BXI_SHAPE_TEXT(shape), BXI_SHAPE_TEXT(wanted));
    bx_tensor *zeros = bx_zeros(BX_SHAPE(bxi_shape_numel(&wanted)), BX_LIKE(x));
    return bx_reshape(bx_scatter(zeros, bx_reshape(op->in[1], flat), bx_reshape(x, flat), 0, NULL), wanted);
}

static bx_tensor *global_lp_pool(const bxi_onnx_call *op) {
    return bx_vector_norm(op->in[0],
                          BX_OPTS(reduce, bxi_onnx_axes_from(2, 2 + spatial_rank(bx_rank(op->in[0]) - 2)),
                                  true, .order = BX_SOME((double)bxi_attribute_int(op, "p", 2))));
}

#define WINDOW "auto_pad dilations kernel_shape pads strides"

const bxi_onnx_operator bxi_onnx_windows[] = {
    {"AveragePool", average_pool, 1, .attributes = WINDOW " ceil_mode count_include_pad"},
    {"Col2Im", columns_to_image, 3, .attributes = "dilations pads strides",
     .host_inputs = BXI_INPUTS_FROM(1)},
    {"Conv", conv, 2, 3, WINDOW " group", .filter_inputs = BXI_INPUT(1)},
    {"ConvTranspose", conv_transpose, 2, 3, WINDOW " group output_padding output_shape",
     .filter_inputs = BXI_INPUT(1)},
    {"GlobalAveragePool", bxi_onnx_unary, 1, .unary = bx_global_mean_pool},
    {"GlobalLpPool", global_lp_pool, 1, .attributes = "p", .since = 2},
    {"GlobalMaxPool", bxi_onnx_unary, 1, .unary = bx_global_max_pool},
    {"LpPool", lp_pool, 1, .attributes = WINDOW " ceil_mode p", .since = 2},
    {"MaxPool", max_pool, 1, .attributes = WINDOW " ceil_mode storage_order", .most_outputs = 2},
    {"MaxUnpool", max_unpool, 2, 3, "kernel_shape pads strides", .host_inputs = BXI_INPUT(2)},
    {0},
};
