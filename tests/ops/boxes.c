#include "support/harness.h"

/* The harness draws a whole input from one range, so a row takes the boxes' two corners apart. */
// clang-format off
#define CORNERS(count) {DIMS(count, 2), 0, 2}, {DIMS(count, 2), 2.5, 5}
// clang-format on

static bx_tensor *joined(bx_tensor *const *corners) {
    return bx_concat(BX_LIST(corners[0], corners[1]), 1);
}

static double overlap(const host_array *a, int64_t i, const host_array *b, int64_t k) {
    double shared = 1, first = 1, second = 1;
    for (int axis = 0; axis < 2; axis++) {
        double a_low = a[0].at[2 * i + axis], a_high = a[1].at[2 * i + axis];
        double b_low = b[0].at[2 * k + axis], b_high = b[1].at[2 * k + axis];
        shared *= fmax(fmin(a_high, b_high) - fmax(a_low, b_low), 0);
        first *= a_high - a_low;
        second *= b_high - b_low;
    }
    return shared / (first + second - shared);
}

static bx_tensor *run_box_iou(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_box_iou(joined(in), joined(in + 2));
}

static host_array overlaps(const host_array *in, const void *data) {
    (void)data;
    int64_t columns = in[2].shape.dims[0];
    host_array result = host_zeros(BX_SHAPE(in[0].shape.dims[0], columns));
    for (int64_t i = 0; i < result.count; i++) result.at[i] = overlap(in, i / columns, in + 2, i % columns);
    return result;
}

typedef struct box_loss {
    bx_tensor *(*function)(bx_tensor *prediction, bx_tensor *target, const bx_loss_opts *opts);
} box_loss;

static bx_tensor *run_loss(bx_tensor *const *in, const void *data) {
    return ((const box_loss *)data)
        ->function(joined(in), joined(in + 2), BX_OPTS(loss, .reduction = BX_LOSS_NONE));
}

static host_array losses(const host_array *in, const void *data) {
    const box_loss *self = data;
    host_array result = host_zeros(BX_SHAPE(in->shape.dims[0]));
    for (int64_t i = 0; i < result.count; i++) {
        double a[2], b[2], around[2], apart[2], iou = overlap(in, i, in + 2, i);
        for (int64_t axis = 0, at = 2 * i; axis < 2; axis++, at++) {
            a[axis] = in[1].at[at] - in[0].at[at];
            b[axis] = in[3].at[at] - in[2].at[at];
            around[axis] = fmax(in[1].at[at], in[3].at[at]) - fmin(in[0].at[at], in[2].at[at]);
            apart[axis] = in[0].at[at] + a[axis] / 2 - in[2].at[at] - b[axis] / 2;
        }
        double covered = (a[0] * a[1] + b[0] * b[1]) / (1 + iou), miss = 1 - iou * covered / (covered + 1e-7);
        double distance = pow(hypot(apart[0], apart[1]), 2) / (pow(hypot(around[0], around[1]), 2) + 1e-7);
        double shape = pow(2 / M_PI * (atan2(a[0], a[1]) - atan2(b[0], b[1])), 2);
        result.at[i] = miss;
        if (self->function == bx_giou_loss)
            result.at[i] += (around[0] * around[1] - covered) / (around[0] * around[1] + 1e-7);
        if (self->function == bx_diou_loss || self->function == bx_ciou_loss) result.at[i] += distance;
        if (self->function == bx_ciou_loss) result.at[i] += shape * shape / (miss + shape + 1e-7);
    }
    return result;
}

#define THRESHOLD 0.45

/* The inputs are the corners, the scores and the groups. */
static bx_tensor *run_nms(bx_tensor *const *in, const void *data) {
    (void)data;
    return bx_nms(joined(in), in[2], THRESHOLD, BX_OPTS(nms, .groups = in[3]));
}

static host_array survivors(const host_array *in, const void *data) {
    (void)data;
    int64_t count = in[2].count, kept = 0;
    host_array result = host_zeros(BX_SHAPE(count)), is_settled = host_zeros(BX_SHAPE(count));
    for (;;) {
        int64_t best = -1;
        for (int64_t i = 0; i < count; i++)
            if (is_settled.at[i] == 0 && (best < 0 || in[2].at[i] > in[2].at[best])) best = i;
        if (best < 0) return (host_array){BX_SHAPE(kept), kept, result.at};
        result.at[kept++] = (double)best;
        for (int64_t i = 0; i < count; i++)
            if (in[3].at[i] == in[3].at[best] && overlap(in, best, in, i) > THRESHOLD) is_settled.at[i] = 1;
    }
}

enum {
    ROWS = 2,
    COLUMNS = 3
};

/* The inputs are the images, the corners and each box's image. */
static bx_tensor *run_roi_align(bx_tensor *const *in, const void *data) {
    return bx_roi_align(in[0], joined(in + 1), in[3], BX_SHAPE(ROWS, COLUMNS), data);
}

/* How much a cell counts in a bin, along x if `axis` is 0 and along y if it is 1. */
static double share(const bx_roi_align_opts *opts, const host_array *in, int64_t box, int axis, int64_t bin,
                    int64_t cell) {
    double scale = opts->scale.is_set ? opts->scale.value : 1, cells = (double)in->shape.dims[3 - axis];
    double start = in[1].at[2 * box + axis] * scale, length = in[2].at[2 * box + axis] * scale - start;
    double step = (opts->aligned ? length : fmax(length, 1)) / (axis ? ROWS : COLUMNS), total = 0;
    int64_t samples = opts->samples ? opts->samples : (int64_t)ceil(step);
    for (int64_t i = 0; i < samples; i++) {
        double at = start - 0.5 * opts->aligned + step * ((double)bin + ((double)i + 0.5) / (double)samples);
        if (at >= -1 && at <= cells) total += fmax(0, 1 - fabs(fmin(fmax(at, 0), cells - 1) - (double)cell));
    }
    return total / (double)samples;
}

static host_array aligned(const host_array *in, const void *data) {
    const int64_t *dims = in->shape.dims;
    host_array result = host_zeros(BX_SHAPE(in[3].count, dims[1], ROWS, COLUMNS));
    for (int64_t i = 0; i < result.count; i++) {
        int64_t at[BX_MAX_RANK];
        host_unravel(&result.shape, i, at);
        const double *plane = in->at + ((int64_t)in[3].at[at[0]] * dims[1] + at[1]) * dims[2] * dims[3];
        for (int64_t cell = 0; cell < dims[2] * dims[3]; cell++)
            result.at[i] += plane[cell] * share(data, in, at[0], 1, at[2], cell / dims[3]) *
                            share(data, in, at[0], 0, at[3], cell % dims[3]);
    }
    return result;
}

#define ALIGN(...)                                                                                           \
    .data = &(const bx_roi_align_opts) {                                                                     \
        sizeof(bx_roi_align_opts), __VA_ARGS__                                                               \
    }

// clang-format off
static const op_row rows[] = {
    {"box_iou", run_box_iou, overlaps, .inputs = {CORNERS(ANY), CORNERS(4)}},
    {"iou_loss", run_loss, losses, .data = &(const box_loss){bx_iou_loss}, .inputs = {CORNERS(ANY), CORNERS(ANY)}},
    {"giou_loss", run_loss, losses, .data = &(const box_loss){bx_giou_loss}, .inputs = {CORNERS(ANY), CORNERS(ANY)}},
    {"diou_loss", run_loss, losses, .data = &(const box_loss){bx_diou_loss}, .inputs = {CORNERS(ANY), CORNERS(ANY)}},
    {"ciou_loss", run_loss, losses, .data = &(const box_loss){bx_ciou_loss}, .inputs = {CORNERS(ANY), CORNERS(ANY)}, .traits = OP_HOLDS_A_FACTOR},
    {"nms", run_nms, survivors, .inputs = {CORNERS(20), INPUT(20), {DIMS(20), 0, 2, BX_I32}}, .traits = OP_DATA_DEPENDENT, .result = BX_I64},
    {"roi_align", run_roi_align, aligned, ALIGN(.samples = 2), .inputs = {INPUT(2, 3, 5, 6), CORNERS(ANY), {DIMS(ANY), 0, 2, BX_I64}}},
    {"roi_align/aligned", run_roi_align, aligned, ALIGN(.scale = {true, 0.5}, .samples = 1, .aligned = true), .inputs = {INPUT(2, ANY, 3, 4), CORNERS(2), {DIMS(2), 0, 2, BX_I32}}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

DEVICE_TEST(roi_align_suits_its_samples_to_each_box) {
    host_array in[] = {host_random(BX_SHAPE(2, 2, 9, 8), -1, 1, 1), host_random(BX_SHAPE(6, 2), -4, 3, 2),
                       host_random(BX_SHAPE(6, 2), 3, 14, 3), HOST_VALUES(0, 1, 1, 0, 1, 0)};
    bx_tensor *given[4];
    for (int i = 0; i < 4; i++) given[i] = host_upload(in[i], i < 3 ? BX_F64 : BX_I64, device);
    const bx_roi_align_opts *opts = BX_OPTS(roi_align, .aligned = true);
    assert_matches(run_roi_align(given, opts), host_upload(aligned(in, opts), BX_F64, device));
}

DEVICE_TEST(nms_settles_many_boxes_and_long_chains) {
    enum {
        COUNT = 1200
    };
    host_array in[] = {host_random(BX_SHAPE(COUNT, 2), 0, 30, 1), host_random(BX_SHAPE(COUNT, 2), 3, 6, 2),
                       host_random(BX_SHAPE(COUNT), 0, 1, 3), host_zeros(BX_SHAPE(COUNT))};
    for (int64_t i = 0; i < in->count; i++) in[1].at[i] += in[0].at[i];
    bx_tensor *given[4] = {NULL};
    for (int i = 0; i < 3; i++) given[i] = host_upload(in[i], BX_F64, device);
    bx_tensor *expected = host_upload(survivors(in, NULL), BX_I64, device);
    assert_in_range(bx_numel(expected), 100, COUNT - 100);
    assert_identical(run_nms(given, NULL), expected);
    assert_identical(bx_nms(joined(given), given[2], THRESHOLD, BX_OPTS(nms, .limit = 7)),
                     bx_slice(expected, 0, 0, 7, 1));

    /* Each box overlaps only its neighbours, and the scores tie. */
    bx_tensor *lefts = bx_unsqueeze(bx_arange(0, 7, 1, BX_OPTS(tensor, .device = device)), 1);
    bx_tensor *chain = bx_add(bx_mul(lefts, VECTOR(device, 1, 0, 1, 0)), VECTOR(device, 0, 0, 2, 1));
    assert_elements(bx_nms(chain, bx_ones(BX_SHAPE(7), BX_LIKE(chain)), 0.3, NULL), 0, 2, 4, 6);
    bx_tensor *none = bx_slice(chain, 0, 0, 0, 1);
    assert_kind(bx_nms(none, bx_select(none, 1, 0), 0.5, NULL), BX_I64, device, BX_SHAPE(0));
}

/* The values are torchvision's. */
DEVICE_TEST(box_losses_pull_distant_boxes_together_and_survive_empty_ones) {
    bx_tensor *boxes = TENSOR(device, BX_SHAPE(1, 4), 0, 0, 2, 1),
              *target = TENSOR(device, BX_SHAPE(1, 4), 3, 2, 4, 5);
    bx_tape *tape = bx_record(BX_LIST(boxes));
    bx_tensor *loss = bx_ciou_loss(boxes, target, NULL);
    assert_float_equal(bx_item(loss), 1.42195121, 1e-6);
    assert_matches(bx_grad(bx_backward(tape, loss), boxes),
                   TENSOR(device, BX_SHAPE(1, 4), -0.01386455, 0.06847866, -0.03551082, -0.12410031));

    bx_tensor *point = bx_ones(BX_SHAPE(1, 4), BX_LIKE(boxes)), *none = bx_slice(boxes, 0, 0, 0, 1);
    tape = bx_record(BX_LIST(point));
    loss = bx_add(bx_ciou_loss(point, point, NULL), bx_giou_loss(point, point, NULL));
    assert_elements(loss, 2);
    assert_elements(bx_all(bx_isfinite(bx_grad(bx_backward(tape, loss), point)), NULL), 1);
    assert_elements(bx_giou_loss(none, none, NULL), 0);
    assert_refused(bx_iou_loss(VECTOR(device, 1, 2), VECTOR(device, 1, 2), NULL), BX_ERROR_SHAPE, "[..., 4]");
}

TEST(boxes_are_checked) {
    bx_tensor *boxes = TENSOR(device, BX_SHAPE(1, 4), 1, 1, 1, 1), *x = bx_ones(BX_SHAPE(1, 1, 2, 2), NULL);
    bx_tensor *second = TYPED_TENSOR(BX_I64, device, BX_SHAPE(1), 1);
    assert_elements(bx_box_iou(boxes, boxes), 0);
    assert_refused(bx_box_iou(boxes, x), BX_ERROR_SHAPE, "box_iou", "[count, 4]", "[1, 1, 2, 2]");
    assert_refused(bx_nms(boxes, VECTOR(device, 1, 2), 0.5, NULL), BX_ERROR_SHAPE, "scores", "[2]", "[1, 4]");
    assert_refused(bx_nms(boxes, VECTOR(device, 1), 50, NULL), BX_ERROR_ARGUMENT, "from 0 to 1", "50");
    assert_refused(bx_roi_align(x, boxes, second, BX_SHAPE(2, 2), NULL), BX_ERROR_INDEX, "roi_align");
    assert_refused(bx_roi_align(x, boxes, second, BX_SHAPE(2), NULL), BX_ERROR_SHAPE, "a height and a width");
    assert_refused(
        bx_roi_align(x, TENSOR(device, BX_SHAPE(1, 4), 0, 0, INFINITY, 1), second, BX_SHAPE(1, 1), NULL),
        BX_ERROR_ARGUMENT, "inf samples");
}
