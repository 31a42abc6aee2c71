/*
 * Sampling at given points: grid sample and rotation. Each point reads a few cells along each axis, its taps,
 * so the work is one gather and a weighted sum over [N, C, taps..., points]. A backend may have kernels for
 * linear sampling, which store no taps.
 */
#include "ops/axis.h"
#include "ops/onnx/rules.h"

#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/resize.h>

enum {
    FEWEST_CHANNELS_IN_ROWS = 4
};

typedef struct sampler {
    int64_t size[BX_MAX_SPATIAL_RANK];
    int32_t rank, taps; /* 1, 2 or 4 along each axis */
    int32_t outside, align_corners;
    int64_t derived; /* a bit for an axis along which linear weights give way to their derivatives */
} sampler;

/* As in PyTorch, a coordinate on the border gets no gradient. */
static bx_tensor *clip(bx_tensor *coordinate, double last) {
    bx_tensor *above = bx_where(bx_less_equal(coordinate, bx_scalar(0)), bx_scalar(0), coordinate);
    return bx_where(bx_less_equal(bx_scalar(last), above), bx_scalar(last), above);
}

static bx_tensor *reflect(bx_tensor *coordinate, double first, double span) {
    bx_tensor *offset = bx_sub(coordinate, bx_scalar(first));
    bx_tensor *distance = bx_where(bx_less(offset, bx_scalar(0)), bx_neg(offset), offset);
    bx_tensor *phase = bx_fmod(distance, bx_scalar(2 * span));
    bx_tensor *folded = bx_where(bx_less(phase, bx_scalar(span)), phase, bx_sub(bx_scalar(2 * span), phase));
    return bx_add_scalar(folded, first);
}

static bx_tensor *bring_inside(const sampler *how, bx_tensor *coordinate, int64_t size) {
    double last = (double)(size - 1);
    if (how->outside == BX_OUTSIDE_ZEROS) return coordinate;
    if (how->outside == BX_OUTSIDE_REFLECTION && size > 1)
        coordinate = how->align_corners ? reflect(coordinate, 0, last) : reflect(coordinate, -0.5, last + 1);
    return clip(coordinate, last);
}

/*
 * The interpolation weight of one cell. `offset` counts cells from the one at or below the sampled point, and
 * `fraction` is how far the point lies past that one.
 */
static bx_tensor *tap_weight(int taps, bx_tensor *offset, bx_tensor *fraction) {
    const double a = -0.75;
    bx_tensor *d =
        bx_where(bx_less_equal(offset, bx_scalar(0)), bx_sub(fraction, offset), bx_sub(offset, fraction));
    if (taps == 2) return bx_sub(bx_scalar(1), d);
    bx_tensor *near = bx_add_scalar(bx_mul(bx_add_scalar(bx_mul_scalar(d, a + 2), -a - 3), bx_square(d)), 1);
    bx_tensor *far = bx_mul_scalar(bx_mul(bx_add_scalar(d, -1), bx_square(bx_add_scalar(d, -2))), a);
    return bx_where(bx_less(bx_abs(bx_add_scalar(offset, -0.5)), bx_scalar(1)), near, far);
}

enum {
    POSITIONS,
    WEIGHTS,
    INSIDE,
    TAP_OUTPUTS
};

/* From a coordinate per axis, in cells and shaped [N, 1, 1..., points], to each tap's cell and weight. */
static void taps_body(const bxi_call *call) {
    const sampler *how = call->attrs;
    bx_dtype dtype = call->in[0]->array->dtype;
    bx_tensor *position = NULL, *weight = NULL, *inside = NULL;
    for (int axis = 0; axis < how->rank; axis++) {
        int64_t size = how->size[axis];
        bx_tensor *point = how->taps == 4 ? call->in[axis] : bring_inside(how, call->in[axis], size);
        bx_tensor *cell = bx_stop_gradient(how->taps == 1 ? bx_round(point) : bx_floor(point));
        bx_tensor *share = bx_ones(bx_shape_of(point), BX_LIKE(point));
        if (how->taps > 1) {
            bx_tensor *tap = bxi_positions(point->array->device, how->rank + 3, 2 + axis, how->taps);
            bx_tensor *offset = bx_add_scalar(bx_cast(tap, dtype), how->taps == 4 ? -1 : 0);
            share = tap_weight(how->taps, offset, bx_sub(point, cell));
            if (how->derived >> axis & 1) share = bx_add_scalar(bx_mul_scalar(offset, 2), -1);
            cell = how->taps == 4 ? bring_inside(how, bx_add(cell, offset), size) : bx_add(cell, offset);
        }
        bx_tensor *index = bx_cast(cell, BX_I64),
                  *clamped = bx_clamp(index, bx_integer(0), bx_integer(size - 1));
        position = position ? bx_add(bx_mul(position, bx_integer(size)), clamped) : clamped;
        weight = weight ? bx_mul(weight, share) : share;
        inside = inside ? bx_logical_and(inside, bx_equal(index, clamped)) : bx_equal(index, clamped);
    }
    call->out[POSITIONS] = position;
    call->out[WEIGHTS] = bx_broadcast(weight, bx_shape_of(position));
    call->out[INSIDE] = inside;
}

/* Values, weights and whether each tap is inside, as [N, C or 1, taps, points]. */
static void blend_body(const bxi_call *call) {
    bx_tensor *values = bx_where(call->in[2], bx_cast(call->in[0], call->in[1]->array->dtype), bx_scalar(0));
    call->out[0] = bx_cast(bx_sum(bx_mul(values, call->in[1]), BX_OVER_KEEP(2)), call->in[0]->array->dtype);
}

static bool view_unchanged(const bxi_call *call, bxi_array *array) {
    (void)call, (void)array;
    return true;
}

static void channels_last_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                              bx_tensor **grad_in) {
    (void)call, (void)needed;
    grad_in[0] = bx_to_layout(grad_out[0], BX_LAYOUT_CHANNELS_LAST);
}

/* Changes nothing but the layout of the gradient that passes back through it. */
static const bxi_op op_gradient_in_rows = {
    .name = "gradient_in_rows",
    .view = view_unchanged,
    .vjp = channels_last_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
    .to_onnx = bxi_identity_to_onnx,
};

/* ---- Sampling as ordinary ops. Coordinates are [N, points] for each spatial axis, in cells ---- */

/* Positions become [N, C, taps * points], and the others [N, 1, taps, points]. */
static bx_status find_taps(const sampler *how, bx_tensor *const *coordinates, int64_t channels,
                           bx_tensor **taps) {
    int64_t samples = bx_dim(coordinates[0], 0), points = bx_dim(coordinates[0], 1);
    bx_shape spread = {how->rank + 3, {samples, 1, 1, 1, 1, 1}};
    spread.dims[spread.rank - 1] = points;
    bx_tensor *in[BX_MAX_SPATIAL_RANK];
    for (int axis = 0; axis < how->rank; axis++) in[axis] = bx_reshape(coordinates[axis], spread);
    BXI_TRY(bxi_fuse(taps_body, how, sizeof *how, (bx_list){(size_t)how->rank, in}, taps, TAP_OUTPUTS));
    for (int i = 0; i < TAP_OUTPUTS; i++) taps[i] = bx_flatten(taps[i], 2, -2);
    taps[POSITIONS] = bx_broadcast(bx_flatten(taps[POSITIONS], 2, 3),
                                   BX_SHAPE(samples, channels, bx_dim(taps[WEIGHTS], 2) * points));
    return bx_scope_status();
}

/* With a cell's channels side by side, they are read, and their gradients added, as whole rows. */
static bool goes_in_rows(const bx_tensor *x) {
    return bx_dim(x, 1) >= FEWEST_CHANNELS_IN_ROWS;
}

static bx_tensor *blend_taps(bx_tensor *x, const sampler *how, bx_tensor *const *coordinates) {
    bx_tensor *taps[TAP_OUTPUTS];
    if (find_taps(how, coordinates, bx_dim(x, 1), taps)) return NULL;
    bx_shape shape = bx_shape_of(taps[WEIGHTS]);
    shape.dims[1] = bx_dim(x, 1);
    bx_tensor *values = bx_reshape(bx_gather(bx_flatten(x, 2, -1), taps[POSITIONS], 2), shape);
    if (goes_in_rows(x)) values = bxi_apply(&op_gradient_in_rows, NULL, BX_LIST(values));
    return bx_squeeze(bxi_fuse_one(blend_body, NULL, 0, BX_LIST(values, taps[WEIGHTS], taps[INSIDE])), 2);
}

/* ---- The kernels. Their attributes are a linear sampler with zeros outside ---- */

static bx_shape image_shape(const sampler *how, const bx_tensor *like) {
    bx_shape shape = {how->rank + 2, {bx_dim(like, 0), bx_dim(like, 1)}};
    for (int axis = 0; axis < how->rank; axis++) shape.dims[2 + axis] = how->size[axis];
    return shape;
}

static bxi_array dense_as_sampled(const bx_tensor *like, bx_shape shape) {
    return bxi_array_dense(like->array->dtype, like->array->device, &shape,
                           goes_in_rows(like) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR);
}

static bx_status infer_sample(const bxi_call *call, bxi_array *out) {
    const bx_tensor *x = call->in[0];
    *out = dense_as_sampled(x, BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), bx_dim(call->in[1], 1)));
    return BX_OK;
}

static bx_status infer_sample_grad(const bxi_call *call, bxi_array *out) {
    *out = dense_as_sampled(call->in[0], image_shape(call->attrs, call->in[0]));
    return BX_OK;
}

static bx_status infer_slopes(const bxi_call *call, bxi_array *out) {
    const bxi_array *like = call->in[2]->array;
    for (int i = 0; i < call->out_count; i++)
        out[i] = bxi_array_dense(like->dtype, like->device, &like->shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static void compose_sample(const bxi_call *call) {
    call->out[0] = blend_taps(call->in[0], call->attrs, call->in + 1);
}

static void compose_sample_grad(const bxi_call *call) {
    bx_tensor *upstream = call->in[0], *taps[TAP_OUTPUTS];
    if (find_taps(call->attrs, call->in + 1, bx_dim(upstream, 1), taps)) return;
    bx_tensor *shares =
        bx_where(taps[INSIDE], bx_mul(bx_unsqueeze(upstream, 2), taps[WEIGHTS]), bx_scalar(0));
    bx_shape shape = image_shape(call->attrs, upstream);
    bx_tensor *sums = bx_scatter(bx_flatten(bx_zeros(shape, BX_LIKE(upstream)), 2, -1), taps[POSITIONS],
                                 bx_flatten(shares, 2, 3), 2, BX_OPTS(scatter, .mode = BX_SCATTER_ADD));
    call->out[0] = bx_reshape(sums, shape);
}

static void compose_slopes(const bxi_call *call) {
    sampler how = *(const sampler *)call->attrs;
    bx_tensor *x = bx_cast(call->in[0], call->in[2]->array->dtype);
    for (int axis = 0; axis < how.rank; axis++) {
        how.derived = 1 << axis;
        call->out[axis] = bx_sum(bx_mul(blend_taps(x, &how, call->in + 2), call->in[1]), BX_OVER(1));
    }
}

#define SAMPLING .attrs_size = sizeof(sampler), .vmap = bxi_vmap_over_samples

static const bxi_op op_sample_grad = {.name = "grid_sample_grad",
                                      SAMPLING,
                                      .infer = infer_sample_grad,
                                      .kernel = BXI_KERNEL_SAMPLE_GRAD,
                                      .compose = compose_sample_grad};

static const bxi_op op_slopes = {.name = "grid_sample_slopes",
                                 SAMPLING,
                                 .infer = infer_slopes,
                                 .kernel = BXI_KERNEL_SAMPLE_SLOPES,
                                 .compose = compose_slopes};

static void sample_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    size_t rank = (size_t)call->in_count - 1;
    bx_tensor *in[2 + BX_MAX_SPATIAL_RANK] = {call->in[0], grad_out[0]},
                      *slopes[BX_MAX_SPATIAL_RANK] = {NULL};
    if (goes_in_rows(in[0])) in[1] = bx_to_layout(in[1], BX_LAYOUT_CHANNELS_LAST);
    bool needs_slopes = false;
    for (size_t axis = 0; axis < rank; axis++) {
        in[2 + axis] = call->in[1 + axis];
        needs_slopes |= needed[1 + axis];
    }
    if (needs_slopes) bxi_dispatch(&op_slopes, call->attrs, NULL, (bx_list){rank + 2, in}, slopes, (int)rank);
    for (size_t axis = 0; axis < rank; axis++)
        if (needed[1 + axis]) grad_in[1 + axis] = slopes[axis];
    if (needed[0]) grad_in[0] = bxi_apply(&op_sample_grad, call->attrs, (bx_list){rank + 1, in + 1});
}

#define COORDINATES (BXI_IN(1) | BXI_IN(2) | BXI_IN(3))

static const bxi_op op_sample = {
    .name = "grid_sample",
    SAMPLING,
    .infer = infer_sample,
    .kernel = BXI_KERNEL_SAMPLE,
    .compose = compose_sample,
    .vjp = sample_vjp,
    .reads = {COORDINATES, BXI_IN(0) | COORDINATES, BXI_IN(0) | COORDINATES, BXI_IN(0) | COORDINATES},
};

static void bring_inside_body(const bxi_call *call) {
    const sampler *how = call->attrs;
    for (int axis = 0; axis < how->rank; axis++)
        call->out[axis] = bring_inside(how, call->in[axis], how->size[axis]);
}

static bx_tensor *sample_by_kernel(bx_tensor *x, sampler how, bx_tensor *const *coordinates) {
    bx_tensor *in[1 + BX_MAX_SPATIAL_RANK] = {x};
    size_t rank = (size_t)how.rank;
    for (size_t axis = 0; axis < rank; axis++) in[1 + axis] = coordinates[axis];
    if (how.outside != BX_OUTSIDE_ZEROS)
        bxi_fuse(bring_inside_body, &how, sizeof how, (bx_list){rank, coordinates}, in + 1, how.rank);
    how.outside = BX_OUTSIDE_ZEROS;
    return bxi_apply(&op_sample, &how, (bx_list){rank + 1, in});
}

/* ---- The public functions ---- */

/* Samples x, and gives the result its shape. */
static bx_tensor *sample_cells(bx_tensor *x, const sampler *how, bx_tensor *const *coordinates,
                               bx_shape result) {
    bool has_kernel = how->taps == 2 && bxi_launch_is_supported(&(bxi_launch){.kernel = BXI_KERNEL_SAMPLE,
                                                                              .device = x->array->device});
    /* The kernel reads even a few channels faster where they share a cache line. */
    bx_tensor *cells = goes_in_rows(x) || has_kernel ? bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST) : x;
    bx_tensor *blended =
        has_kernel ? sample_by_kernel(cells, *how, coordinates) : blend_taps(cells, how, coordinates);
    if (goes_in_rows(x) && !has_kernel) blended = bxi_apply(&op_gradient_in_rows, NULL, BX_LIST(blended));
    return bx_to_layout(bx_reshape(blended, result), bxi_array_nearest_layout(x->array));
}

static bx_status plan_sampler(sampler *how, const bxi_array *x, bx_interpolation mode, bx_outside outside) {
    static const int taps[] = {[BX_INTERPOLATION_DEFAULT] = 2,
                               [BX_INTERPOLATION_NEAREST] = 1,
                               [BX_INTERPOLATION_NEAREST_CENTER] = 1,
                               [BX_INTERPOLATION_LINEAR] = 2,
                               [BX_INTERPOLATION_CUBIC] = 4};
    if ((unsigned)mode > BX_INTERPOLATION_CUBIC)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not an interpolation", mode);
    if ((unsigned)outside > BX_OUTSIDE_REFLECTION)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a rule for points outside", outside);

    if (mode == BX_INTERPOLATION_CUBIC && x->shape.rank != 4)
        return bxi_fail(BX_ERROR_ARGUMENT, "cubic sampling needs [N, C, H, W], not %s",
                        BXI_SHAPE_TEXT(x->shape));
    *how = (sampler){.rank = x->shape.rank - 2, .taps = taps[mode], .outside = (int32_t)outside};
    for (int axis = 0; axis < how->rank; axis++) {
        how->size[axis] = x->shape.dims[2 + axis];
        if (how->size[axis] == 0)
            return bxi_fail(BX_ERROR_SHAPE, "shape %s has no cells to sample", BXI_SHAPE_TEXT(x->shape));
    }
    return BX_OK;
}

static bx_status check_grid(const bxi_array *x, const bxi_array *grid) {
    int rank = x->shape.rank;
    if ((rank != 4 && rank != 5) || grid->shape.rank != rank || grid->shape.dims[0] != x->shape.dims[0] ||
        grid->shape.dims[rank - 1] != rank - 2)
        return bxi_fail(
            BX_ERROR_SHAPE,
            "input %s and grid %s must be [N, C, in...] and [N, out..., d], with d = 2 or 3 spatial axes",
            BXI_SHAPE_TEXT(x->shape), BXI_SHAPE_TEXT(grid->shape));

    return BX_OK;
}

bx_tensor *bx_grid_sample(bx_tensor *x, bx_tensor *grid, const bx_grid_sample_opts *opts) {
    bx_grid_sample_opts options;
    sampler how;
    bx_scope scope = bxi_enter("grid_sample", BX_LIST(x, grid));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_same_device(BX_LIST(x, grid)) ||
        bxi_check_float(x, "the input") || bxi_check_float(grid, "the grid") ||
        check_grid(x->array, grid->array) || plan_sampler(&how, x->array, options.mode, options.outside))
        return bx_scope_return(scope, NULL);
    how.align_corners = options.align_corners;
    bx_tensor *node = bxi_is_exporting() ? bxi_emit_grid_sample(x, grid, &options) : NULL;
    if (node) return bx_scope_return(scope, node);

    bx_dtype dtype = bxi_compute_dtype(bxi_promote_dtypes(x->array->dtype, grid->array->dtype));
    bx_tensor *points = bx_flatten(bx_cast(grid, dtype), 1, -2), *coordinates[BX_MAX_SPATIAL_RANK] = {NULL};
    bx_shape result = x->array->shape;
    for (int axis = 0; axis < how.rank; axis++) {
        double last = (double)(how.size[axis] - 1), extent = options.align_corners ? last : last + 1;
        coordinates[axis] =
            bx_add_scalar(bx_mul_scalar(bx_select(points, 2, how.rank - 1 - axis), extent / 2), last / 2);
        result.dims[2 + axis] = bx_dim(grid, 1 + axis);
    }
    return bx_scope_return(scope, bxi_failed() ? NULL : sample_cells(x, &how, coordinates, result));
}

/* From angles [N, 1, 1] to the row and the column [N, H, W] that each cell of the result shows. */
static void turn_body(const bxi_call *call) {
    const sampler *how = call->attrs;
    const bxi_array *angles = call->in[0]->array;
    bx_tensor *from_centre[2], *centre[2], *sine = bx_sin(call->in[0]), *cosine = bx_cos(call->in[0]);
    for (int axis = 0; axis < 2; axis++) {
        centre[axis] = bx_scalar((double)(how->size[axis] - 1) / 2);
        from_centre[axis] =
            bx_sub(bx_cast(bxi_positions(angles->device, 3, 1 + axis, how->size[axis]), angles->dtype),
                   centre[axis]);
    }
    call->out[0] = bx_add(bx_add(bx_mul(cosine, from_centre[0]), bx_mul(sine, from_centre[1])), centre[0]);
    call->out[1] = bx_add(bx_sub(bx_mul(cosine, from_centre[1]), bx_mul(sine, from_centre[0])), centre[1]);
}

bx_tensor *bx_rotate(bx_tensor *x, bx_tensor *radians, const bx_rotate_opts *opts) {
    bx_rotate_opts options;
    bx_scope scope = bxi_enter("rotate", BX_LIST(x, radians));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_same_device(BX_LIST(x, radians)) ||
        bxi_check_float(x, "the input"))
        return bx_scope_return(scope, NULL);
    const bxi_array *images = x->array;
    if (images->shape.rank != 4 || bx_rank(radians) > 1 ||
        (bx_numel(radians) != 1 && bx_numel(radians) != images->shape.dims[0]))
        return bxi_reject(scope, BX_ERROR_SHAPE,
                          "images %s and angles %s must be [N, C, H, W], and one angle or [N]",
                          BXI_SHAPE_TEXT(images->shape), BXI_SHAPE_TEXT(radians->array->shape));
    sampler how;
    if (plan_sampler(&how, images, options.mode, options.outside)) return bx_scope_return(scope, NULL);

    bx_tensor *angles = bxi_convert(radians, bxi_compute_dtype(images->dtype), images->device),
              *coordinates[BX_MAX_SPATIAL_RANK] = {NULL};
    angles = bx_broadcast(bx_reshape(angles, BX_SHAPE(bx_numel(angles), 1, 1)),
                          BX_SHAPE(images->shape.dims[0], 1, 1));
    bxi_fuse(turn_body, &how, sizeof how, BX_LIST(angles), coordinates, 2);
    for (int axis = 0; axis < 2; axis++) coordinates[axis] = bx_flatten(coordinates[axis], 1, 2);
    return bx_scope_return(scope, bxi_failed() ? NULL : sample_cells(x, &how, coordinates, images->shape));
}
