/*
 * RoIAlign: He et al., "Mask R-CNN", section 3. A bin's samples lie on a grid, so the cells that they read,
 * and their weights, are found for each axis alone. The bin is then a weighted sum of rows of a table [cells,
 * C].
 */
#include "ops/boxes.h"
#include "ops/onnx/emit.h"

#include <borax/index.h>
#include <borax/reduce.h>

#include <math.h>

enum {
    MOST_SAMPLES = 1 << 12,
    /* Boxes are taken a few at a time, so that the gathered rows hold about this many elements. */
    GATHERED_ELEMENTS = 1 << 24,
    TAP_AXIS = 3
};

typedef struct alignment {
    bx_roi_align_opts options;
    bool takes_maximum;
    bx_shape image, size; /* both are height, width */
    int64_t samples[2];   /* the most that any box has, along each axis */
    bx_tensor *table;
} alignment;

/* Along one axis. Each is [K, 1, 1, 1]. */
typedef struct extent {
    bx_tensor *start, *bin, *samples;
} extent;

static extent extent_along(const alignment *self, bx_tensor *boxes, int axis) {
    bx_tensor *edges = bx_mul_scalar(bx_reshape(boxes, BX_SHAPE(bx_dim(boxes, 0), BXI_BOX_EDGES, 1, 1, 1)),
                                     self->options.scale.value);
    if (self->options.aligned) edges = bx_add_scalar(edges, -0.5);
    bx_tensor *start = bx_select(edges, 1, axis ? BXI_LEFT : BXI_TOP);
    bx_tensor *length = bx_sub(bx_select(edges, 1, axis ? BXI_RIGHT : BXI_BOTTOM), start);
    if (!self->options.aligned) length = bx_clamp(length, bx_scalar(1), NULL);
    bx_tensor *bin = bx_div(length, bx_scalar((double)self->size.dims[axis]));
    return (extent){start, bin,
                    self->options.samples
                        ? bx_full(bx_shape_of(bin), (double)self->options.samples, BX_LIKE(bin))
                        : bx_ceil(bin)};
}

/* Each is [K, bins, 2 * samples]: the two cells around each sample. */
typedef struct taps {
    bx_tensor *cells, *weights, *is_used;
} taps;

static bx_tensor *ramp(const bx_tensor *like, int axis, int64_t count) {
    return bx_cast(bxi_positions(bx_device_of(like), 4, axis, count), bx_dtype_of(like));
}

static taps taps_along(const alignment *self, bx_tensor *boxes, int axis) {
    extent box = extent_along(self, boxes, axis);
    double cells = (double)self->image.dims[axis];
    bx_tensor *sample = ramp(boxes, 2, self->samples[axis]), *is_second = ramp(boxes, 3, 2);
    bx_tensor *count = bx_clamp(box.samples, bx_scalar(1), NULL), *last = bx_scalar(cells - 1);
    bx_tensor *at = bx_add(bx_add(box.start, bx_mul(ramp(boxes, 1, self->size.dims[axis]), box.bin)),
                           bx_div(bx_mul(bx_add_scalar(sample, 0.5), box.bin), count));
    /* A sample within a cell of the image takes the nearest edge's value, and one further out is zero. */
    bx_tensor *is_outside = bx_logical_or(bx_less(at, bx_scalar(-1)), bx_greater(at, bx_scalar(cells)));
    bx_tensor *is_spare = bx_greater_equal(sample, box.samples);
    at = bx_clamp(at, bx_scalar(0), last);
    bx_tensor *first = bx_floor(at), *past = bx_sub(at, first);
    bx_tensor *weights = bx_where(bx_cast(is_second, BX_BOOL), past, bx_sub(bx_scalar(1), past));
    weights = bx_where(bx_logical_or(is_outside, is_spare), bx_scalar(0),
                       self->takes_maximum ? weights : bx_div(weights, count));
    return (taps){bx_flatten(bx_cast(bx_minimum(bx_add(first, is_second), last), BX_I64), 2, 3),
                  bx_flatten(weights, 2, 3),
                  bx_flatten(bx_broadcast(bx_less(sample, count), bx_shape_of(weights)), 2, 3)};
}

/* [K, height, a] with [K, width, b] gives [K, height, width, a * b]. */
static bx_tensor *cross(bx_tensor *(*combine)(bx_tensor *, bx_tensor *), bx_tensor *down, bx_tensor *across) {
    return bx_flatten(
        combine(bx_unsqueeze(bx_unsqueeze(down, 2), 4), bx_unsqueeze(bx_unsqueeze(across, 1), 3)), 3, 4);
}

static void weighted_sum_body(const bxi_call *call) {
    call->out[0] = bxi_sum_over(bx_mul(call->in[0], call->in[1]), 1U << TAP_AXIS);
}

/* Gives [K, height, width, C]. `first_rows` is where each box's image starts in the table. */
static bx_tensor *align_some(const alignment *self, bx_tensor *boxes, bx_tensor *first_rows) {
    bx_scope scope = bx_scope_begin();
    taps down = taps_along(self, boxes, 0), across = taps_along(self, boxes, 1);
    bx_tensor *line_starts = bx_add(bx_mul(down.cells, bx_integer(self->image.dims[1])), first_rows);
    bx_tensor *rows = bx_take(self->table, cross(bx_add, line_starts, across.cells), 0);
    bx_tensor *weights = bx_unsqueeze(cross(bx_mul, down.weights, across.weights), -1);
    if (!self->takes_maximum)
        return bx_scope_return(
            scope, bx_squeeze(bxi_fuse_one(weighted_sum_body, NULL, 0, BX_LIST(rows, weights)), TAP_AXIS));
    bx_tensor *is_used = bx_unsqueeze(cross(bx_logical_and, down.is_used, across.is_used), -1);
    return bx_scope_return(
        scope, bx_max(bx_where(is_used, bx_mul(rows, weights), bx_scalar(-INFINITY)), BX_OVER(TAP_AXIS)));
}

static bx_status count_samples(alignment *self, bx_tensor *boxes, int axis) {
    double most = (double)self->options.samples;
    if (most == 0 && bx_dim(boxes, 0)) most = bx_item(bx_max(extent_along(self, boxes, axis).samples, NULL));
    BXI_TRY(bx_scope_status());
    if (!(most <= MOST_SAMPLES))
        return bxi_fail(BX_ERROR_ARGUMENT, "a bin needs %g samples along a side, and the limit is %d", most,
                        MOST_SAMPLES);
    self->samples[axis] = most > 1 ? (int64_t)most : 1;
    return BX_OK;
}

static bx_tensor *align_all(alignment *self, bx_tensor *x, bx_tensor *boxes, bx_tensor *images) {
    boxes = bx_dtype_of(x) == BX_F64 ? bxi_as_dtype(boxes, BX_F64) : bxi_widen(bxi_as_float(boxes));
    if (count_samples(self, boxes, 0) || count_samples(self, boxes, 1)) return NULL;
    int64_t count = bx_dim(boxes, 0), plane = bxi_shape_numel(&self->image);
    self->table = bx_flatten(bx_move_axis(x, 1, -1), 0, 2);
    /* Taking each image's number from a ramp checks its range. */
    bx_tensor *numbers = bx_take(bxi_positions(bx_device_of(x), 1, 0, bx_dim(x, 0)), images, 0);
    bx_tensor *first_rows = bx_reshape(bx_mul(numbers, bx_integer(plane)), BX_SHAPE(count, 1, 1));

    double per_box = 4.0 * (double)(self->samples[0] * self->samples[1]) *
                     (double)bxi_shape_numel(&self->size) * fmax((double)bx_dim(x, 1), 1);
    /* An exported graph cannot have a part for every so many boxes, if their number may vary. */
    int64_t at_once = bxi_is_exporting() ? count : (int64_t)fmax(GATHERED_ELEMENTS / per_box, 1);
    int64_t parts = count ? (count - 1) / at_once + 1 : 1;
    bx_tensor **results = bxi_scope_tensors((size_t)parts);
    for (int64_t i = 0; i < parts && results && !bxi_failed(); i++)
        results[i] = align_some(self, bx_slice(boxes, 0, i * at_once, (i + 1) * at_once, 1),
                                bx_slice(first_rows, 0, i * at_once, (i + 1) * at_once, 1));
    if (bxi_failed()) return NULL;
    return bx_move_axis(bx_cast(bx_concat((bx_list){(size_t)parts, results}, 0), bx_dtype_of(x)), -1, 1);
}

static bx_tensor *align(alignment self, bx_tensor *x, bx_tensor *boxes, bx_tensor *images,
                        const bx_roi_align_opts *opts) {
    bx_scope scope = bxi_enter("roi_align", BX_LIST(x, boxes, images));
    if (bxi_failed() || BXI_READ_OPTIONS(self.options, opts) || bxi_check_float(x, "the input") ||
        bxi_check_boxes(boxes) || bxi_check_same_device(BX_LIST(x, boxes)) ||
        bxi_check_per_box(images, boxes, "images") || bxi_check_indices(images, "images") ||
        bxi_shape_check(&self.size))
        return bx_scope_return(scope, NULL);
    if (bx_rank(x) != 4 || bx_dim(x, 2) == 0 || bx_dim(x, 3) == 0)
        return bxi_reject(scope, BX_ERROR_SHAPE, "the input must be images [N, C, H, W] with cells, not %s",
                          BXI_SHAPE_TEXT(x->array->shape));
    if (self.size.rank != 2 || bxi_shape_numel(&self.size) == 0)
        return bxi_reject(scope, BX_ERROR_SHAPE, "the size must be a height and a width of 1 or more, not %s",
                          BXI_SHAPE_TEXT(self.size));
    if (self.options.samples < 0)
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "there cannot be %" PRId64 " samples",
                          self.options.samples);
    if (!self.options.scale.is_set) self.options.scale = BX_SOME(1);
    self.image = BX_SHAPE(bx_dim(x, 2), bx_dim(x, 3));
    return bx_scope_return(scope, align_all(&self, x, boxes, images));
}

bx_tensor *bx_roi_align(bx_tensor *x, bx_tensor *boxes, bx_tensor *images, bx_shape size,
                        const bx_roi_align_opts *opts) {
    return align((alignment){.size = size}, x, boxes, images, opts);
}

bx_tensor *bxi_roi_align_max(bx_tensor *x, bx_tensor *boxes, bx_tensor *images, bx_shape size,
                             const bx_roi_align_opts *opts) {
    return align((alignment){.takes_maximum = true, .size = size}, x, boxes, images, opts);
}
