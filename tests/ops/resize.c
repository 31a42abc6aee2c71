/* Resizing, pixel shuffles, grid sampling and rotation. */
#include "support/harness.h"

/* A filter's value at a distance from its centre. */
static double filter_at(bx_interpolation mode, double a, double distance) {
    double d = fabs(distance);
    if (mode != BX_INTERPOLATION_CUBIC) return fmax(1 - d, 0);
    if (d < 1) return (a + 2) * d * d * d - (a + 3) * d * d + 1;
    return d < 2 ? a * d * d * d - 5 * a * d * d + 8 * a * d - 4 * a : 0;
}

static int64_t clamped(int64_t cell, int64_t size) {
    return cell < 0 ? 0 : cell >= size ? size - 1 : cell;
}

/* ---- Resize ---- */

static bx_tensor *run_resize(bx_tensor *const *in, const void *data) {
    return bx_resize(in[0], data);
}

/* [out, in]: how much each input cell of an axis counts in each output cell. */
static host_array resize_matrix(const bx_resize_opts *opts, int axis, int64_t in) {
    int64_t out = opts->to.rank ? opts->to.dims[axis] : (int64_t)((double)in * opts->scale[axis]);
    double step = opts->to.rank ? (double)in / (double)out : 1 / opts->scale[axis];
    if (opts->align_corners) step = (double)(in - 1) / fmax((double)(out - 1), 1);
    host_array matrix = host_zeros(BX_SHAPE(out, in));
    for (int64_t o = 0; o < out; o++) {
        double *row = &matrix.at[o * in],
               centre = opts->align_corners ? (double)o * step : ((double)o + 0.5) * step - 0.5;
        if (opts->mode < BX_INTERPOLATION_LINEAR) {
            row[clamped(
                (int64_t)(opts->mode == BX_INTERPOLATION_NEAREST_CENTER ? centre + 0.5 : (double)o * step),
                in)] = 1;
        } else if (opts->antialias) {
            double total = 0;
            for (int64_t i = 0; i < in; i++)
                total += row[i] = filter_at(opts->mode, -0.5, ((double)i - centre) / fmax(step, 1));
            for (int64_t i = 0; i < in; i++) row[i] /= total;
        } else {
            for (int64_t i = -2; i < in + 2; i++)
                row[clamped(i, in)] += filter_at(opts->mode, -0.75, (double)i - centre);
        }
    }
    return matrix;
}

static host_array resized(const host_array *in, const void *data) {
    host_array x = *in;
    for (int axis = 2; axis < x.shape.rank; axis++) {
        int64_t size = x.shape.dims[axis];
        host_array matrix = resize_matrix(data, axis - 2, size);
        bx_shape shape = x.shape;
        shape.dims[axis] = matrix.shape.dims[0];
        host_array y = host_zeros(shape);
        for (int64_t i = 0, index[BX_MAX_RANK]; i < y.count; i++) {
            host_unravel(&shape, i, index);
            const double *row = &matrix.at[index[axis] * size];
            for (index[axis] = 0; index[axis] < size; index[axis]++)
                y.at[i] += row[index[axis]] * x.at[host_position(&x.shape, index)];
        }
        x = y;
    }
    return x;
}

/* ---- Pixel shuffles, by a factor of two ---- */

static bx_tensor *run_shuffle(bx_tensor *const *in, const void *data) {
    return (*(const bool *)data ? bx_pixel_unshuffle : bx_pixel_shuffle)(in[0], 2);
}

static host_array shuffled(const host_array *in, const void *data) {
    bool undoes = *(const bool *)data;
    bx_shape shape = in->shape;
    for (int axis = 2; axis < shape.rank; axis++) {
        shape.dims[undoes ? axis : 1] /= 2;
        shape.dims[undoes ? 1 : axis] *= 2;
    }
    host_array result = host_zeros(shape);
    for (int64_t fine = 0, index[BX_MAX_RANK]; fine < result.count; fine++) {
        host_unravel(undoes ? &in->shape : &shape, fine, index);
        for (int axis = 2; axis < shape.rank; axis++) {
            index[1] = index[1] * 2 + index[axis] % 2;
            index[axis] /= 2;
        }
        int64_t coarse = host_position(undoes ? &shape : &in->shape, index);
        result.at[undoes ? coarse : fine] = in->at[undoes ? fine : coarse];
    }
    return result;
}

/* ---- Sampling ---- */

static double brought_inside(const bx_grid_sample_opts *opts, double at, int64_t size) {
    double low = opts->align_corners ? 0 : -0.5, high = (double)(size - 1) - low;
    if (opts->outside == BX_OUTSIDE_ZEROS) return at;
    while (opts->outside == BX_OUTSIDE_REFLECTION && high > low && (at < low || at > high))
        at = 2 * (at < low ? low : high) - at;
    return fmin(fmax(at, 0), (double)(size - 1));
}

/* How much a cell counts in a sample at some place along its axis. */
static double sample_weight(const bx_grid_sample_opts *opts, double at, int64_t cell, int64_t size) {
    if (opts->mode == BX_INTERPOLATION_NEAREST) return rint(brought_inside(opts, at, size)) == (double)cell;
    if (opts->mode != BX_INTERPOLATION_CUBIC)
        return filter_at(BX_INTERPOLATION_LINEAR, 0, brought_inside(opts, at, size) - (double)cell);
    double weight = 0;
    for (int tap = -1; tap <= 2; tap++)
        if (brought_inside(opts, floor(at) + tap, size) == (double)cell)
            weight += filter_at(BX_INTERPOLATION_CUBIC, -0.75, floor(at) + tap - at);
    return weight;
}

/* `plane` is a sample and a channel; `point` has a place per spatial axis, in cells. */
static double sample_at(const bx_grid_sample_opts *opts, const host_array *x, int64_t plane,
                        const double *point) {
    int64_t cells = x->count / x->shape.dims[0] / x->shape.dims[1], index[BX_MAX_RANK];
    double sum = 0;
    for (int64_t i = plane * cells; i < (plane + 1) * cells; i++) {
        host_unravel(&x->shape, i, index);
        double term = x->at[i];
        for (int axis = 2; axis < x->shape.rank; axis++)
            term *= sample_weight(opts, point[axis - 2], index[axis], x->shape.dims[axis]);
        sum += term;
    }
    return sum;
}

static bx_tensor *run_grid_sample(bx_tensor *const *in, const void *data) {
    return bx_grid_sample(in[0], in[1], data);
}

static host_array grid_sampled(const host_array *in, const void *data) {
    const bx_grid_sample_opts *opts = data;
    bx_shape shape = in->shape;
    int spatial = shape.rank - 2;
    int64_t points = 1;
    for (int axis = 0; axis < spatial; axis++) points *= shape.dims[2 + axis] = in[1].shape.dims[1 + axis];
    host_array result = host_zeros(shape);
    for (int64_t i = 0; i < result.count; i++) {
        const double *given = &in[1].at[(i / points / shape.dims[1] * points + i % points) * spatial];
        double point[BX_MAX_RANK] = {0};
        for (int axis = 0; axis < spatial; axis++) {
            double share = (given[spatial - 1 - axis] + 1) / 2, size = (double)in->shape.dims[2 + axis];
            point[axis] = opts->align_corners ? share * (size - 1) : share * size - 0.5;
        }
        result.at[i] = sample_at(opts, in, i / points, point);
    }
    return result;
}

static bx_tensor *run_rotate(bx_tensor *const *in, const void *data) {
    const bx_grid_sample_opts *opts = data;
    return bx_rotate(in[0], in[1], BX_OPTS(rotate, opts->mode, opts->outside));
}

static host_array rotated(const host_array *in, const void *data) {
    host_array result = host_zeros(in->shape);
    double middle_row = (double)(in->shape.dims[2] - 1) / 2,
           middle_column = (double)(in->shape.dims[3] - 1) / 2;
    for (int64_t i = 0, index[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&in->shape, i, index);
        double up = middle_row - (double)index[2], right = (double)index[3] - middle_column;
        double radius = hypot(up, right), angle = atan2(up, right) - in[1].at[index[0] % in[1].count];
        double point[BX_MAX_RANK] = {middle_row - radius * sin(angle), middle_column + radius * cos(angle)};
        result.at[i] = sample_at(data, in, index[0] * in->shape.dims[1] + index[1], point);
    }
    return result;
}

// clang-format off
#define RESIZE(...) run_resize, resized, .data = BX_OPTS(resize, __VA_ARGS__)
#define SAMPLE(...) run_grid_sample, grid_sampled, .data = BX_OPTS(grid_sample, __VA_ARGS__)
#define IMAGE .inputs = {INPUT(ANY, 2, 5, 4)}
#define PLANE .inputs = {INPUT(ANY, 2, 4, 5), {DIMS(ANY, 3, 2, 2), -1.7, 1.7}}
#define VOLUME .inputs = {INPUT(ANY, 2, 3, 1, 4), {DIMS(ANY, 2, 1, 3, 3), -1.4, 1.4}}
#define ANY_DTYPE .traits = (OP_INTEGERS | OP_BOOLS)

static const op_row rows[] = {
    {"resize", RESIZE(.scale = {2, 3}), IMAGE, ANY_DTYPE},
    {"resize/nearest_centre", RESIZE(.to = DIMS(3, 7), .mode = BX_INTERPOLATION_NEAREST_CENTER), IMAGE, ANY_DTYPE},
    {"resize/bilinear", RESIZE(.to = DIMS(8, 3), .mode = BX_INTERPOLATION_LINEAR), IMAGE, .traits = OP_INTEGERS},
    {"resize/bilinear_by_scale", RESIZE(.scale = {1.7, 0.6}, .mode = BX_INTERPOLATION_LINEAR), IMAGE},
    {"resize/bilinear_aligned", RESIZE(.to = DIMS(1, 9), .mode = BX_INTERPOLATION_LINEAR, .align_corners = true), IMAGE},
    {"resize/bilinear_antialiased", RESIZE(.to = DIMS(2, 6), .mode = BX_INTERPOLATION_LINEAR, .antialias = true), IMAGE},
    {"resize/bicubic", RESIZE(.to = DIMS(7, 3), .mode = BX_INTERPOLATION_CUBIC), IMAGE},
    {"resize/bicubic_aligned", RESIZE(.scale = {1.5, 2}, .mode = BX_INTERPOLATION_CUBIC, .align_corners = true), IMAGE},
    {"resize/bicubic_antialiased", RESIZE(.to = DIMS(2, 3), .mode = BX_INTERPOLATION_CUBIC, .antialias = true), IMAGE},
    {"resize/linear", RESIZE(.to = DIMS(11), .mode = BX_INTERPOLATION_LINEAR), .inputs = {INPUT(2, ANY, 4)}},
    {"resize/trilinear", RESIZE(.to = DIMS(3, 2, 5), .mode = BX_INTERPOLATION_LINEAR), .inputs = {INPUT(ANY, 2, 2, 3, 4)}},
    {"pixel_shuffle", run_shuffle, shuffled, .data = &(bool){false}, .inputs = {INPUT(2, 8, ANY, 2)}, ANY_DTYPE},
    {"pixel_shuffle/3d", run_shuffle, shuffled, .data = &(bool){false}, .inputs = {INPUT(ANY, 8, 2, 1, 3)}},
    {"pixel_unshuffle", run_shuffle, shuffled, .data = &(bool){true}, .inputs = {INPUT(ANY, 2, 4, 6)}, ANY_DTYPE},
    {"pixel_unshuffle/1d", run_shuffle, shuffled, .data = &(bool){true}, .inputs = {INPUT(2, ANY, 6)}},
    {"grid_sample", SAMPLE(BX_INTERPOLATION_DEFAULT), PLANE},
    {"grid_sample/border_aligned", SAMPLE(BX_INTERPOLATION_LINEAR, BX_OUTSIDE_BORDER, true), PLANE},
    {"grid_sample/reflection", SAMPLE(BX_INTERPOLATION_LINEAR, BX_OUTSIDE_REFLECTION), PLANE},
    {"grid_sample/nearest", SAMPLE(BX_INTERPOLATION_NEAREST), PLANE},
    {"grid_sample/cubic", SAMPLE(BX_INTERPOLATION_CUBIC), PLANE},
    {"grid_sample/cubic_reflection_aligned", SAMPLE(BX_INTERPOLATION_CUBIC, BX_OUTSIDE_REFLECTION, true), PLANE},
    {"grid_sample/channels_in_rows", SAMPLE(BX_INTERPOLATION_LINEAR), .inputs = {INPUT(ANY, 4, 3, 2), {DIMS(ANY, 3, 3, 2), -1.4, 1.4}}},
    {"grid_sample/3d", SAMPLE(BX_INTERPOLATION_LINEAR), VOLUME},
    {"grid_sample/3d_reflection_aligned", SAMPLE(BX_INTERPOLATION_LINEAR, BX_OUTSIDE_REFLECTION, true), VOLUME},
    {"rotate", run_rotate, rotated, .data = BX_OPTS(grid_sample, BX_INTERPOLATION_LINEAR), .inputs = {INPUT(ANY, 2, 4, 5), INPUT(ANY)}},
    {"rotate/one_angle", run_rotate, rotated, .data = BX_OPTS(grid_sample, BX_INTERPOLATION_CUBIC, BX_OUTSIDE_BORDER), .inputs = {INPUT(ANY, 1, 3, 4), {{0}, -3, 3}}},
};
// clang-format on
REGISTER_OP_ROWS(rows)

static bx_tensor *resize_gradient(bx_tensor *x, const bx_resize_opts *opts, bx_tensor *upstream) {
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_resize(x, opts);
    return bx_grad(bx_pullback(tape, BX_LIST(y), BX_LIST(upstream), NULL), x);
}

DEVICE_TEST(bilinear_resizing_follows_both_corner_rules) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 1, 1, 2), 0, 12),
              *upstream = TENSOR(device, BX_SHAPE(1, 1, 1, 4), 1, 2, 3, 4);
    bx_resize_opts *opts = BX_OPTS(resize, .to = BX_SHAPE(1, 4), .mode = BX_INTERPOLATION_LINEAR);
    assert_elements(bx_resize(x, opts), 0, 3, 9, 12);
    assert_elements(resize_gradient(x, opts, upstream), 3.25, 6.75);
    opts->align_corners = true;
    assert_elements(bx_resize(x, opts), 0, 4, 8, 12);
    assert_elements(resize_gradient(x, opts, upstream), 10.0 / 3, 20.0 / 3);
}

DEVICE_TEST(antialiasing_sees_cells_that_plain_filtering_skips) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 1, 1, 8), 0, 0, 0, 28, 0, 0, 0, 0);
    assert_elements(bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(1, 2), .mode = BX_INTERPOLATION_LINEAR,
                                         .antialias = true)),
                    5, 3);
    assert_elements(bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(1, 2), .mode = BX_INTERPOLATION_LINEAR)), 0,
                    0);
}

DEVICE_TEST(nearest_resizing_takes_the_floor_or_the_centre) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 1, 6), 10, 20, 30, 40, 50, 60);
    assert_elements(bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(2))), 10, 40);
    assert_elements(bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(2), .mode = BX_INTERPOLATION_NEAREST_CENTER)),
                    20, 50);
}

DEVICE_TEST(the_gradient_of_upsampling_counts_every_cell_once) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 2, 2, 2), 1),
              *ones = bx_ones(BX_SHAPE(1, 2, 4, 6), BX_LIKE(x));
    assert_elements(
        resize_gradient(x, BX_OPTS(resize, .scale = {2, 3}, .mode = BX_INTERPOLATION_LINEAR), ones), 6, 6, 6,
        6, 6, 6, 6, 6);
}

DEVICE_TEST(the_gradient_of_resizing_repeats_bit_for_bit) {
    const bx_resize_opts *opts = BX_OPTS(resize, .to = BX_SHAPE(257, 257), .mode = BX_INTERPOLATION_LINEAR);
    for (bx_layout layout = BX_LAYOUT_ROW_MAJOR; layout <= BX_LAYOUT_CHANNELS_LAST; layout++) {
        bx_tensor *x = bx_to_layout(sample_tensor(device, BX_SHAPE(1, 2, 2, 2), 1), layout);
        bx_tensor *upstream = bx_to_layout(sample_tensor(device, BX_SHAPE(1, 2, 257, 257), 2), layout);
        bx_tape *tape = bx_record(BX_LIST(x));
        bx_tensor *y = bx_resize(x, opts), *first = NULL;
        bx_tape_stop(tape);
        for (int pass = 0; pass < 100; pass++) {
            bx_tensor *gradient = bx_grad(
                bx_pullback(tape, BX_LIST(y), BX_LIST(upstream), BX_OPTS(pullback, .keep_tape = true)), x);
            if (!first) first = gradient;
            assert_identical(gradient, first);
        }
    }
}

GPU_TEST(resizing_gives_over_two_billion_elements) {
    bx_tensor *channels = bx_arange(0, 513, 1, BX_OPTS(tensor, BX_F16, device));
    bx_tensor *x =
        bx_to_layout(bx_broadcast(bx_reshape(channels, BX_SHAPE(1, 513, 1, 1)), BX_SHAPE(1, 513, 1024, 1024)),
                     BX_LAYOUT_ROW_MAJOR);
    bx_tensor *y = bx_resize(x, BX_OPTS(resize, .scale = {2, 2}));
    assert_identical(bx_select(bx_select(bx_select(y, 3, -1), 2, -1), 0, 0), channels);
}

DEVICE_TEST(a_quarter_turn_is_anticlockwise) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 1, 2, 2), 1, 2, 3, 4);
    assert_elements(bx_rotate(x, bx_scalar(M_PI / 2), NULL), 2, 4, 1, 3);
    assert_elements(bx_rotate(x, bx_scalar(M_PI), BX_OPTS(rotate, BX_INTERPOLATION_NEAREST)), 4, 3, 2, 1);
}

DEVICE_TEST(points_far_outside_read_no_cell) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 1, 1, 2), NAN, INFINITY);
    bx_tensor *grid = TENSOR(device, BX_SHAPE(1, 1, 3, 2), -1e30, 0, 1e30, 0, 0, 5);
    assert_elements(bx_grid_sample(x, grid, NULL), 0, 0, 0);
    assert_elements(bx_grid_sample(x, bx_full(BX_SHAPE(1, 1, 1, 2), NAN, BX_LIKE(x)), NULL), NAN);
}

DEVICE_TEST(resampling_refuses_bad_arguments) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3, 4, 5), 1),
              *grid = sample_tensor(device, BX_SHAPE(2, 1, 1, 2), 2);
    assert_refused(bx_resize(x, NULL), BX_ERROR_ARGUMENT, "resize", "[2, 3, 4, 5]", "2 sizes");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {2})), BX_ERROR_ARGUMENT, "resize", "0 and 1");
    assert_refused(bx_resize(x, BX_OPTS(resize, BX_SHAPE(2, 2), {2, 2})), BX_ERROR_ARGUMENT, "resize",
                   "2 and 2");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {2, NAN})), BX_ERROR_ARGUMENT, "resize", "nan");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {0.1, 1})), BX_ERROR_SHAPE, "resize",
                   "4 cells to 0");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {1e12, 1e12})), BX_ERROR_SHAPE, "resize",
                   "too many");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {2, 2}, .antialias = true)), BX_ERROR_ARGUMENT,
                   "resize", "antialias");
    assert_refused(bx_resize(x, BX_OPTS(resize, .scale = {2, 2}, .mode = 8)), BX_ERROR_ARGUMENT, "resize",
                   "8");
    assert_refused(bx_resize(bx_flatten(x, 1, 3), NULL), BX_ERROR_SHAPE, "resize", "[2, 60]");
    assert_refused(bx_pixel_shuffle(x, 3), BX_ERROR_SHAPE, "pixel_shuffle", "[2, 3, 4, 5]", "3^2");
    assert_refused(bx_pixel_unshuffle(x, 2), BX_ERROR_SHAPE, "pixel_unshuffle", "[2, 3, 4, 5]", "2");
    assert_refused(bx_pixel_unshuffle(x, 0), BX_ERROR_ARGUMENT, "pixel_unshuffle", "0");
    assert_refused(bx_grid_sample(x, x, NULL), BX_ERROR_SHAPE, "grid_sample", "[2, 3, 4, 5]");
    assert_refused(bx_grid_sample(x, bx_cast(grid, BX_I32), NULL), BX_ERROR_DTYPE, "grid_sample", "grid",
                   "i32");
    assert_refused(bx_grid_sample(x, grid, BX_OPTS(grid_sample, .outside = 5)), BX_ERROR_ARGUMENT,
                   "grid_sample", "5");
    assert_refused(bx_grid_sample(bx_slice(x, 2, 0, 0, 1), grid, NULL), BX_ERROR_SHAPE, "grid_sample",
                   "no cells");
    assert_refused(bx_rotate(x, VECTOR(device, 1, 2, 3), NULL), BX_ERROR_SHAPE, "rotate", "[2, 3, 4, 5]",
                   "[3]");
    assert_refused(bx_rotate(bx_cast(x, BX_U8), bx_scalar(1), NULL), BX_ERROR_DTYPE, "rotate", "u8");
}
