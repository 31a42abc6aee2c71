/* Resizing, and sampling at given points. */
#include "onnx/operator.h"

#include <math.h>

typedef enum filter {
    NEAREST,
    LINEAR,
    CUBIC
} filter;

/* Where an output cell lies among the input's. */
typedef enum mapping {
    HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    PYTORCH_HALF_PIXEL,
    ALIGN_CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP
} mapping;

typedef enum rounding {
    PREFER_FLOOR,
    PREFER_CEIL,
    FLOOR,
    CEIL,
    BY_DIRECTION /* before opset 11: down when enlarging, and up when shrinking */
} rounding;

typedef struct resized_axis {
    int64_t in, out;
    double scale;
    double start, end; /* of a crop, from 0 to 1 */
} resized_axis;

typedef struct resizing {
    filter filter;
    mapping mapping;
    rounding rounding;
    double cubic_a;
    bool antialias, exclude_outside;
    int rank;
    resized_axis axes[BX_MAX_RANK];
} resizing;

/* ---- Reading the node ---- */

static resizing read_settings(const bxi_onnx_call *op) {
    resizing self = {.mapping = ASYMMETRIC, .rounding = BY_DIRECTION, .rank = bx_rank(op->in[0])};
    self.filter = bxi_attribute_choice(op, "mode", "nearest linear cubic");
    for (int i = 0; i < self.rank; i++)
        self.axes[i] = (resized_axis){bx_dim(op->in[0], i), bx_dim(op->in[0], i), 1, 0, 1};
    if (op->opset < 11) return self;
    self.mapping =
        bxi_attribute_choice(op, "coordinate_transformation_mode",
                             "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                             "tf_half_pixel_for_nn tf_crop_and_resize");
    self.rounding =
        bxi_attribute_choice(op, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    self.cubic_a = bxi_attribute_real(op, "cubic_coeff_a", -0.75);
    self.antialias = self.filter != NEAREST && bxi_attribute_int(op, "antialias", 0);
    self.exclude_outside = bxi_attribute_int(op, "exclude_outside", 0);
    return self;
}

static void set_size(resized_axis *axis, double scale, double out) {
    if (scale > 0 && out >= 0 && out <= INT32_MAX && axis->in > 0) {
        axis->scale = scale;
        axis->out = (int64_t)out;
    } else if (axis->in > 0 || out != 0) {
        bxi_raise(BX_ERROR_SHAPE, "an axis of size %" PRId64 " cannot be scaled by %g", axis->in, scale);
    }
}

static void set_sizes(const bxi_onnx_call *op, resizing *self, bx_axes axes, const double *sizes) {
    int policy = bxi_attribute_choice(op, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    double common = NAN;
    for (int i = 0; i < axes.count; i++)
        common = (policy == 1 ? fmin : fmax)(common, sizes[i] / (double)self->axes[axes.at[i]].in);
    for (int i = 0; i < axes.count; i++) {
        resized_axis *axis = &self->axes[axes.at[i]];
        double in = (double)axis->in;
        set_size(axis, policy ? common : sizes[i] / in, policy ? floor(common * in + 0.5) : sizes[i]);
    }
}

static void read_axes(const bxi_onnx_call *op, resizing *self) {
    bx_axes axes = bxi_attribute(op, "axes") ? bxi_onnx_axes(bxi_attribute_ints(op, "axes"), self->rank)
                                             : bxi_onnx_axes_from(0, self->rank);
    size_t count = (size_t)axes.count;
    bxi_reals scales = bxi_attribute(op, "scales") ? bxi_attribute_reals(op, "scales")
                                                   : bxi_host_reals(op->in[op->opset < 11 ? 1 : 2]);
    bxi_reals sizes = bxi_host_reals(op->opset < 11 ? NULL : op->in[3]),
              box = bxi_host_reals(self->mapping == CROP ? op->in[1] : NULL);
    if ((sizes.count ? sizes.count : scales.count) != count || (box.count && box.count != 2 * count)) {
        bxi_raise(BX_ERROR_SHAPE, "it has %zu scales, %zu sizes and %zu bounds for %zu axes", scales.count,
                  sizes.count, box.count, count);
        return;
    }
    if (sizes.count) set_sizes(op, self, axes, sizes.at);
    for (size_t i = 0; i < count; i++) {
        resized_axis *axis = &self->axes[axes.at[i]];
        /* In f32, as ONNX's shape inference and ONNX Runtime do. */
        if (!sizes.count) set_size(axis, scales.at[i], floorf((float)axis->in * (float)scales.at[i]));
        if (!sizes.count && self->mapping == ALIGN_CORNERS && op->opset < 19 && axis->out > 1 &&
            (float)axis->in * (float)axis->scale != (float)axis->out)
            bxi_raise(BX_ERROR_UNSUPPORTED,
                      "before opset 19, ONNX's tests and runtimes disagree on align_corners when "
                      "%" PRId64 " cells are scaled by %g: export with sizes, or a newer opset",
                      axis->in, axis->scale);
        if (box.count) axis->start = box.at[i], axis->end = box.at[count + i];
    }
}

/* ---- Any resize, an axis at a time, from tables of cells and weights ---- */

static double source_of(mapping rule, const resized_axis *axis, int64_t cell) {
    double in = (double)axis->in, x = (double)cell, length = axis->scale * in,
           centred = (x + 0.5) / axis->scale - 0.5;
    switch (rule) {
    case HALF_PIXEL_SYMMETRIC: return centred + in / 2 * (1 - (double)axis->out / length);
    case PYTORCH_HALF_PIXEL: return axis->out > 1 ? centred : 0;
    case ALIGN_CORNERS: return axis->out > 1 ? x * (in - 1) / (double)(axis->out - 1) : 0;
    case ASYMMETRIC: return x / axis->scale;
    case TF_HALF_PIXEL: return centred + 0.5;
    case CROP:
        return (in - 1) *
               (axis->start + (axis->end - axis->start) * (axis->out > 1 ? x / (length - 1) : 0.5));
    default: return centred;
    }
}

/* In f32, so that a position that a rounded scale has only just moved off a boundary counts as on it. */
static double nearest_cell(rounding rule, const resized_axis *axis, float position) {
    if (rule == BY_DIRECTION) rule = axis->scale < 1 ? CEIL : FLOOR;
    if (rule == PREFER_FLOOR) return ceil(position - 0.5);
    if (rule == PREFER_CEIL) return floor(position + 0.5);
    return rule == FLOOR ? floorf(position) : ceilf(position);
}

static double filter_weight(const resizing *self, double distance) {
    double a = self->cubic_a, t = fabs(distance);
    if (self->filter != CUBIC) return fmax(0, 1 - t);
    if (t <= 1) return ((a + 2) * t - (a + 3)) * t * t + 1;
    return t < 2 ? a * (((t - 5) * t + 8) * t - 4) : 0;
}

/* An antialiasing filter is stretched by the inverse of this. */
static double filter_scale(const resizing *self, const resized_axis *axis) {
    return self->antialias && axis->scale < 1 ? axis->scale : 1;
}

static void fill_taps(const resizing *self, const resized_axis *axis, double position, int64_t taps,
                      int64_t *cells, double *weights) {
    if (self->filter == NEAREST) position = nearest_cell(self->rounding, axis, (float)position);
    int64_t before = (taps - 1) / 2;
    double first = floor(position) - (double)before, last = (double)axis->in - 1, total = 0;
    for (int64_t i = 0; i < taps; i++) {
        double cell = first + (double)i;
        bool is_excluded = self->exclude_outside && taps > 1 && (cell < 0 || cell > last);
        cells[i] = (int64_t)fmin(fmax(cell, 0), last);
        weights[i] = is_excluded ? 0 : filter_weight(self, (cell - position) * filter_scale(self, axis));
        total += weights[i];
    }
    for (int64_t i = 0; i < taps && total != 0; i++) weights[i] /= total;
}

/* Sets `*outside` where a crop leaves the input. */
static bx_tensor *resize_axis(const bxi_onnx_call *op, const resizing *self, bx_tensor *x, int index,
                              bx_tensor **outside) {
    const resized_axis *axis = &self->axes[index];
    int64_t taps = self->filter == NEAREST || axis->out == 0
                       ? 1
                       : 2 * (int64_t)ceil((self->filter == CUBIC ? 2 : 1) / filter_scale(self, axis));
    bx_shape table = BX_SHAPE(axis->out, taps);
    int64_t *cells = bxi_scope_alloc((size_t)(axis->out * taps), sizeof *cells);
    double *weights = bxi_scope_alloc((size_t)(axis->out * taps), sizeof *weights);
    bool *is_outside = bxi_scope_alloc((size_t)axis->out, sizeof *is_outside);
    if (!cells || !weights || !is_outside) return NULL;
    for (int64_t i = 0; i < axis->out; i++) {
        double position = source_of(self->mapping, axis, i);
        is_outside[i] = position < 0 || (float)position > (float)(axis->in - 1);
        fill_taps(self, axis, position, taps, cells + i * taps, weights + i * taps);
    }
    if (self->mapping == CROP) {
        bx_tensor *here =
            bxi_onnx_along(bxi_onnx_upload(op, is_outside, BX_SHAPE(axis->out), BX_BOOL), index, self->rank);
        *outside = *outside ? bx_logical_or(*outside, here) : here;
    }
    if (taps == 1) return bx_take(x, bxi_onnx_upload(op, cells, BX_SHAPE(axis->out), BX_I64), index);
    bool fits_f32 = bx_dtype_of(x) == BX_F32 || bx_dtype_size(bx_dtype_of(x)) < sizeof(float);
    bx_tensor *factors = bx_cast(bxi_onnx_upload(op, weights, table, BX_F64), fits_f32 ? BX_F32 : BX_F64);
    for (int i = index + 1; i < self->rank; i++) factors = bx_unsqueeze(factors, -1);
    return bx_sum(bx_mul(bx_take(x, bxi_onnx_upload(op, cells, table, BX_I64), index), factors),
                  BX_OVER(index + 1));
}

static bool is_unchanged(const resizing *self, const resized_axis *axis) {
    return axis->in == axis->out && axis->scale == 1 && axis->start == 0 && axis->end == 1 &&
           self->mapping != TF_HALF_PIXEL;
}

static bx_tensor *resize_by_tables(const bxi_onnx_call *op, const resizing *self) {
    bx_tensor *y = op->in[0], *outside = NULL;
    for (int i = 0; i < self->rank && !bxi_failed(); i++)
        if (!is_unchanged(self, &self->axes[i])) y = resize_axis(op, self, y, i, &outside);
    if (!outside) return y;
    return bx_where(outside, bxi_onnx_operand(y, bxi_attribute_real(op, "extrapolation_value", 0)), y);
}

/* ---- The resizes that have a kernel of their own ---- */

static bool match_kernel(const resizing *self, bx_resize_opts *options) {
    if (self->rank < 3 || self->rank > 2 + BX_MAX_SPATIAL_RANK || !is_unchanged(self, &self->axes[0]) ||
        !is_unchanged(self, &self->axes[1]) || self->antialias || self->exclude_outside)
        return false;
    for (const resized_axis *axis = self->axes + 2; axis < self->axes + self->rank; axis++) {
        if (axis->out < 2 || axis->scale != (double)axis->out / (double)axis->in) return false;
        if (self->filter == NEAREST && axis->out % axis->in != 0) return false;
        options->to.dims[options->to.rank++] = axis->out;
    }
    bool is_centred = self->mapping <= PYTORCH_HALF_PIXEL,
         is_floored = self->rounding == FLOOR || self->rounding == BY_DIRECTION;
    if (self->filter == NEAREST)
        return is_centred ? self->rounding <= PREFER_CEIL : self->mapping == ASYMMETRIC && is_floored;
    options->mode = self->filter == LINEAR ? BX_INTERPOLATION_LINEAR : BX_INTERPOLATION_CUBIC;
    options->align_corners = self->mapping == ALIGN_CORNERS;
    return (is_centred || options->align_corners) && (self->filter == LINEAR || self->cubic_a == -0.75);
}

static bx_tensor *resize(const bxi_onnx_call *op) {
    resizing self = read_settings(op);
    read_axes(op, &self);
    if (bxi_failed()) return NULL;
    bx_resize_opts options = {sizeof options};
    bx_dtype dtype = bx_dtype_of(op->in[0]);
    /* The kernel takes integers as f32. */
    bool has_kernel = dtype != BX_I64 && dtype != BX_I32 && match_kernel(&self, &options);
    bx_tensor *y = has_kernel ? bx_resize(op->in[0], &options) : resize_by_tables(op, &self);
    return bx_dtype_of(y) == dtype ? y : bx_cast(bx_dtype_is_float(dtype) ? y : bx_round(y), dtype);
}

/* ---- Grids ---- */

static bx_tensor *grid_sample(const bxi_onnx_call *op) {
    static const bx_interpolation modes[] = {BX_INTERPOLATION_LINEAR, BX_INTERPOLATION_NEAREST,
                                             BX_INTERPOLATION_CUBIC, BX_INTERPOLATION_LINEAR,
                                             BX_INTERPOLATION_CUBIC};
    static const bx_outside outsides[] = {BX_OUTSIDE_ZEROS, BX_OUTSIDE_BORDER, BX_OUTSIDE_REFLECTION};
    return bx_grid_sample(
        op->in[0], op->in[1],
        BX_OPTS(grid_sample,
                .mode = modes[bxi_attribute_choice(op, "mode", "linear nearest cubic bilinear bicubic")],
                .outside = outsides[bxi_attribute_choice(op, "padding_mode", "zeros border reflection")],
                .align_corners = bxi_attribute_int(op, "align_corners", 0) != 0));
}

/* The transform's columns are for the last axis first, and end with the shift. */
static bx_tensor *affine_grid(const bxi_onnx_call *op) {
    bx_tensor *transform = op->in[0];
    bx_shape size = bxi_onnx_shape(bxi_host_ints(op->in[1]));
    int spatial = size.rank - 2;
    if (bx_rank(transform) != 3 || bx_dim(transform, 1) != spatial || bx_dim(transform, 2) != spatial + 1)
        return bxi_onnx_refuse(BX_ERROR_SHAPE, "transforms %s do not fit the size %s",
                               BXI_SHAPE_TEXT(transform->array->shape), BXI_SHAPE_TEXT(size));
    for (int i = 0; i < spatial; i++) transform = bx_unsqueeze(transform, 1);
    bx_tensor *grid = bx_select(transform, -1, spatial);
    for (int i = 0; i < spatial; i++) {
        int64_t cells = size.dims[2 + i];
        double edge = bxi_attribute_int(op, "align_corners", 0) ? 1 : 1 - 1 / (double)cells;
        bx_tensor *steps =
            bxi_onnx_along(bx_linspace(-edge, edge, cells, BX_LIKE(transform)), 1 + i, size.rank);
        grid = bx_add(grid, bx_mul(steps, bx_select(transform, -1, spatial - 1 - i)));
    }
    return grid;
}

static int64_t entry_or(bxi_ints list, size_t index, int64_t fallback) {
    return index < list.count ? list.at[index] : fallback;
}

/* Where each tap of each window falls along one axis, from -1 to 1. Offsets are [.., kh, kw, 2, oh, ow]. */
static bx_tensor *deformed_places(const bxi_onnx_call *op, bx_tensor *offsets, int axis) {
    bx_tensor *shifts = bx_select(offsets, 3, axis);
    bx_tensor *taps = bxi_onnx_along(bxi_onnx_positions(op, bx_dim(shifts, 1 + axis)), 1 + axis, 5);
    bx_tensor *windows = bxi_onnx_along(bxi_onnx_positions(op, bx_dim(shifts, 3 + axis)), 3 + axis, 5);
    bx_tensor *regular =
        bx_add(bx_mul(taps, bx_integer(entry_or(bxi_attribute_ints(op, "dilations"), (size_t)axis, 1))),
               bx_mul(windows, bx_integer(entry_or(bxi_attribute_ints(op, "strides"), (size_t)axis, 1))));
    bx_tensor *centres = bx_add_scalar(
        bx_add(shifts, regular), 0.5 - (double)entry_or(bxi_attribute_ints(op, "pads"), (size_t)axis, 0));
    return bx_add_scalar(bx_mul_scalar(centres, 2 / (double)bx_dim(op->in[0], 2 + axis)), -1);
}

static bx_tensor *deform_conv(const bxi_onnx_call *op) {
    bx_tensor *x = op->in[0], *w = op->in[1], *offsets = op->in[2];
    if (bx_rank(x) != 4 || bx_rank(w) != 4 || bx_rank(offsets) != 4)
        return bxi_onnx_refuse(BX_ERROR_UNSUPPORTED, "only images are supported, not %s",
                               BXI_SHAPE_TEXT(x->array->shape));
    int64_t groups = bxi_attribute(op, "group") ? bxi_attribute_size(op, "group") : 1;
    int64_t parts = bxi_attribute(op, "offset_group") ? bxi_attribute_size(op, "offset_group") : 1;
    int64_t batch = bx_dim(x, 0), height = bx_dim(offsets, 2), width = bx_dim(offsets, 3);
    offsets = bx_flatten(
        bx_reshape(offsets, BX_SHAPE(batch, parts, bx_dim(w, 2), bx_dim(w, 3), 2, height, width)), 0, 1);
    bx_tensor *grid = bx_stack(BX_LIST(deformed_places(op, offsets, 1), deformed_places(op, offsets, 0)), -1);
    bx_tensor *planes =
        bx_flatten(bx_reshape(x, BX_SHAPE(batch, parts, -1, bx_dim(x, 2), bx_dim(x, 3))), 0, 1);
    bx_tensor *taps = bx_grid_sample(planes, bx_flatten(bx_flatten(grid, 3, 4), 1, 2), NULL);
    if (op->in[4])
        taps = bx_mul(taps,
                      bx_reshape(op->in[4], BX_SHAPE(bx_dim(taps, 0), 1, bx_dim(taps, 2), bx_dim(taps, 3))));
    return bx_conv(bx_reshape(taps, BX_SHAPE(batch, -1, height, width)),
                   bx_reshape(w, BX_SHAPE(bx_dim(w, 0), -1, 1, 1)), op->in[3],
                   BX_OPTS(conv, .groups = groups));
}

const bxi_onnx_operator bxi_onnx_resampling[] = {
    {"AffineGrid", affine_grid, 2, .attributes = "align_corners", .host_inputs = BXI_INPUT(1),
     .widens = true},
    {"DeformConv", deform_conv, 3, 5, "dilations group kernel_shape offset_group pads strides",
     .widens = true},
    {"GridSample", grid_sample, 2, .attributes = "align_corners mode padding_mode"},
    {"Resize", resize, 1, 4,
     "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value "
     "keep_aspect_ratio_policy mode nearest_mode",
     .host_inputs = BXI_INPUTS_FROM(1)},
    {"Upsample", resize, 1, 2, "mode scales", .since = 7, .host_inputs = BXI_INPUT(1)},
    {0},
};
