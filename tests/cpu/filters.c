/* Pooling and resizing, against loops over every pair of an output and an input. */
#include "cpu/arrays.h"

#include <math.h>

/* Along each spatial axis, weights[axis][output * inputs + input]. */
typedef struct filter_case {
    bx_shape x, y;
    double *weights[BXI_MAX_SPATIAL];
} filter_case;

static filter_case draw_images(void) {
    static const int64_t channel_counts[] = {1, 2, 3, 16, 21, 70, 270};
    int rank = draw(0, 1) ? 4 : (int)draw(3, 5);
    filter_case images = {.x = {rank, {draw(1, 2), DRAW_FROM(channel_counts)}}};
    int64_t longest = rank == 3                            ? 600 / (1 + images.x.dims[1] / 8)
                      : rank == 4 && images.x.dims[1] < 70 ? 12
                                                           : 4;
    images.y = images.x;
    for (int axis = 2; axis < rank; axis++) {
        images.x.dims[axis] = draw(1, longest);
        images.y.dims[axis] = draw(1, longest);
    }
    return images;
}

static int64_t pixels_of(const bx_shape *shape) {
    return bxi_shape_numel(shape) / (shape->dims[0] * shape->dims[1]);
}

static double weight_between(const filter_case *filter, int64_t output, int64_t input) {
    double weight = 1;
    for (int axis = filter->x.rank - 1; axis >= 2; axis--) {
        int64_t inputs = filter->x.dims[axis], outputs = filter->y.dims[axis];
        weight *= filter->weights[axis - 2][output % outputs * inputs + input % inputs];
        output /= outputs;
        input /= inputs;
    }
    return weight;
}

static void check_kernel(bxi_kernel kernel, const void *attrs, const bxi_array *in, int in_count,
                         bx_dtype dtype, const bx_shape *shape, const double *expected, double tolerance) {
    bxi_array out = dense_array(dtype, shape);
    run_despite_failures(bxi_launch_kernel,
                         &(bxi_launch){kernel, .attrs = attrs, .in = in, .out = &out, in_count, 1});
    expect_elements(&out, expected, tolerance);
}

/* The kernel after `forward` is its transpose. */
static void check_linear(const filter_case *filter, bxi_kernel forward, const void *attrs, bx_dtype dtype) {
    bxi_array x = random_array(dtype, &filter->x, 0, 3), dy = random_array(dtype, &filter->y, 0, 3);
    /* An infinity or NaN reaches only the cells that give it some weight. */
    for (int i = 0; i < 2 && bxi_is_float(dtype) && draw(0, 1); i++) {
        set_element(&x, draw(0, bxi_array_numel(&x) - 1), i ? NAN : INFINITY);
        set_element(&dy, draw(0, bxi_array_numel(&dy) - 1), i ? NAN : INFINITY);
    }
    double *xs = elements_of(&x), *dys = elements_of(&dy);
    double *y = zeroed_values(bxi_array_numel(&dy)), *dx = zeroed_values(bxi_array_numel(&x));
    int64_t inputs = pixels_of(&filter->x), outputs = pixels_of(&filter->y);
    for (int64_t output = 0; output < outputs; output++)
        for (int64_t input = 0; input < inputs; input++) {
            double weight = weight_between(filter, output, input);
            for (int64_t plane = 0; weight != 0 && plane < x.shape.dims[0] * x.shape.dims[1]; plane++) {
                y[plane * outputs + output] += weight * xs[plane * inputs + input];
                dx[plane * inputs + input] += weight * dys[plane * outputs + output];
            }
        }
    check_kernel(forward, attrs, &x, 1, dtype, &filter->y, y, rounding_of(dtype));
    if (bxi_is_float(dtype))
        check_kernel(forward + 1, attrs, &dy, 1, dtype, &filter->x, dx, rounding_of(dtype));
}

static void draw_window(filter_case *filter, bxi_pool_attrs *attrs, int axis) {
    bxi_window *window = &attrs->window;
    int64_t size = attrs->size[axis] = draw(1, 4), inputs = filter->x.dims[axis + 2];
    int64_t stride = window->stride[axis] = draw(1, 4),
            dilation = window->dilation[axis] = draw(0, 1) ? 1 : draw(2, 4);
    int64_t reach = (size - 1) * dilation + 1, low = window->pad_lo[axis] = draw(0, 3);
    int64_t high = window->pad_hi[axis] = draw(0, 2) + (reach > inputs + low ? reach - inputs - low : 0);
    int64_t outputs = filter->y.dims[axis + 2] = (inputs + low + high - reach) / stride + draw(1, 2);
    double *weights = filter->weights[axis] = zeroed_values(outputs * inputs);
    for (int64_t output = 0; output < outputs; output++) {
        int64_t start = output * stride - low, counts[] = {[BXI_COUNT_NOTHING] = 1};
        for (int64_t at = start; at < start + reach; at += dilation) {
            counts[BXI_COUNT_PADDING] += at < inputs + high;
            counts[BXI_COUNT_INPUT] += at >= 0 && at < inputs;
        }
        for (int64_t at = start; at < start + reach && at < inputs; at += dilation)
            if (at >= 0) weights[output * inputs + at] = 1 / (double)counts[attrs->divisor];
    }
}

static void weigh_adaptively(filter_case *filter, int axis) {
    int64_t inputs = filter->x.dims[axis + 2], outputs = filter->y.dims[axis + 2];
    double *weights = filter->weights[axis] = zeroed_values(outputs * inputs);
    for (int64_t output = 0; output < outputs; output++) {
        int64_t first = output * inputs / outputs, end = ((output + 1) * inputs + outputs - 1) / outputs;
        for (int64_t at = first; at < end; at++) weights[output * inputs + at] = 1 / (double)(end - first);
    }
}

static filter_case draw_pool(bxi_pool_attrs *attrs) {
    filter_case filter = draw_images();
    *attrs = (bxi_pool_attrs){.adaptive = !draw(0, 3)};
    if (!attrs->adaptive) attrs->divisor = (int32_t)draw(BXI_COUNT_PADDING, BXI_COUNT_NOTHING);
    for (int axis = 0; axis < filter.x.rank - 2; axis++)
        if (attrs->adaptive)
            weigh_adaptively(&filter, axis);
        else
            draw_window(&filter, attrs, axis);
    return filter;
}

static void mean_pool_trial(void) {
    bxi_pool_attrs attrs;
    filter_case filter = draw_pool(&attrs);
    check_linear(&filter, BXI_KERNEL_MEAN_POOL, &attrs, draw_float_dtype());
}

TEST(mean_pooling_and_its_gradient_match_plain_loops) {
    run_trials(mean_pool_trial, 40);
}

static void max_pool_trial(void) {
    static const double lowest[BXI_DTYPE_COUNT] = {[BX_I64] = -0x1p63, [BX_I32] = -0x1p31, [BX_I8] = -128};
    bxi_pool_attrs attrs;
    filter_case filter = draw_pool(&attrs);
    bx_dtype dtype = (bx_dtype)draw(BX_F64, BX_U8);
    bxi_array x = random_array(dtype, &filter.x, dtype == BX_U8 ? 0 : -5, 3);
    for (int64_t i = 0; bxi_is_float(dtype) && i < bxi_array_numel(&x); i += draw(1, 20))
        set_element(&x, i, draw(0, 1) ? NAN : -INFINITY);
    bxi_array given[] = {random_array(dtype, &filter.y, 0, 1),
                         random_array(draw(0, 1) ? BX_I64 : BX_I32, &filter.y, 0, 0)};
    int64_t inputs = pixels_of(&filter.x), outputs = pixels_of(&filter.y), count = bxi_shape_numel(&filter.y);
    double *xs = elements_of(&x), *dx = zeroed_values(bxi_array_numel(&x));
    double *y = zeroed_values(count), *positions = zeroed_values(count);
    for (int64_t i = 0; i < count; i++) {
        y[i] = bxi_is_float(dtype) ? -INFINITY : lowest[dtype];
        positions[i] = -1;
    }
    for (int64_t pair = 0; pair < outputs * inputs; pair++) {
        if (weight_between(&filter, pair / inputs, pair % inputs) == 0) continue;
        for (int64_t i = pair / inputs; i < count; i += outputs) {
            double value = xs[i / outputs * inputs + pair % inputs];
            if (positions[i] >= 0 && (isnan(y[i]) || value <= y[i])) continue;
            y[i] = value;
            positions[i] = (double)(pair % inputs);
        }
    }
    for (int64_t i = 0; i < count; i++) {
        set_element(&given[1], i, positions[i]);
        if (positions[i] >= 0) dx[i / outputs * inputs + (int64_t)positions[i]] += element_at(&given[0], i);
    }
    check_kernel(BXI_KERNEL_MAX_POOL, &attrs, &x, 1, dtype, &filter.y, y, 0);
    check_kernel(BXI_KERNEL_MAX_POOL_INDEX, &attrs, &x, 1, BX_I64, &filter.y, positions, 0);
    check_kernel(BXI_KERNEL_MAX_POOL_GRAD, &attrs, given, 2, dtype, &filter.x, dx, 0);
}

TEST(max_pooling_its_positions_and_its_gradient_match_plain_loops) {
    run_trials(max_pool_trial, 40);
}

static bxi_array line_of(int64_t length) {
    return dense_array(BX_F64, &(bx_shape){3, {1, 1, length}});
}

/* Resizes the identity along one axis, to learn that axis's weights. The next test pins those down. */
static double *weights_along(bxi_resize_attrs attrs, int axis, int64_t inputs, int64_t outputs) {
    attrs.step[0] = attrs.step[axis];
    bxi_array impulse = line_of(inputs), response = line_of(outputs);
    double *weights = zeroed_values(inputs * outputs), *in = bxi_array_data(&impulse),
           *out = bxi_array_data(&response);
    for (int64_t input = 0; input < inputs; input++) {
        for (int64_t i = 0; i < inputs; i++) in[i] = i == input;
        assert_ok(launch_on_cpu(BXI_KERNEL_RESIZE, &attrs, &impulse, 1, &response, 1));
        for (int64_t output = 0; output < outputs; output++) weights[output * inputs + input] = out[output];
    }
    return weights;
}

static double step_between(int64_t inputs, int64_t outputs, bool aligned) {
    return aligned && outputs == 1 ? 0 : (double)(inputs - aligned) / (double)(outputs - aligned);
}

static void resize_trial(void) {
    filter_case filter = draw_images();
    bxi_resize_attrs attrs = {.filter = (int32_t)draw(BXI_FILTER_NEAREST_FLOOR, BXI_FILTER_CUBIC)};
    bool smooth = attrs.filter >= BXI_FILTER_LINEAR;
    attrs.align_corners = (int16_t)(smooth && draw(0, 1));
    attrs.antialias = (int16_t)(smooth && draw(0, 1));
    for (int axis = 0; axis < filter.x.rank - 2; axis++) {
        int64_t inputs = filter.x.dims[axis + 2], outputs = filter.y.dims[axis + 2];
        attrs.step[axis] = step_between(inputs, outputs, attrs.align_corners);
        filter.weights[axis] = weights_along(attrs, axis, inputs, outputs);
    }
    check_linear(&filter, BXI_KERNEL_RESIZE, &attrs, smooth ? draw_float_dtype() : draw_dtype());
}

TEST(resizing_is_separable_and_its_gradient_is_the_transpose) {
    run_trials(resize_trial, 40);
}

static void resize_line_trial(void) {
    /* From PyTorch's interpolate. */
    static const double values[] = {3, 0, 28, 5, -7, 1};
    static const struct {
        bxi_resize_attrs attrs;
        int64_t outputs;
        double expected[9];
    } cases[] = {
        {{.filter = BXI_FILTER_NEAREST_FLOOR}, 4, {3, 0, 5, -7}},
        {{.filter = BXI_FILTER_NEAREST_CENTRE}, 4, {3, 28, 5, 1}},
        {{.filter = BXI_FILTER_NEAREST_CENTRE}, 9, {3, 0, 0, 28, 5, 5, -7, 1, 1}},
        {{.filter = BXI_FILTER_LINEAR}, 9, {3, 1.5, 4.6666667, 23.333333, 16.5, 3, -5, -3, 1}},
        {{.filter = BXI_FILTER_LINEAR, .align_corners = 1}, 4, {3, 18.666667, 1, 1}},
        {{.filter = BXI_FILTER_LINEAR, .antialias = 1}, 4, {1.875, 16.111111, 3.5555556, -2}},
        {{.filter = BXI_FILTER_LINEAR, .align_corners = 1, .antialias = 1},
         4,
         {1.7142857, 16.666667, -1.5, -0.6}},
        {{.filter = BXI_FILTER_CUBIC},
         7,
         {3.1385751, -2.2073615, 20.8207, 20.25, -2.1269133, -6.6687318, 1.3695335}},
        {{.filter = BXI_FILTER_CUBIC, .align_corners = 1}, 4, {3, 21.574074, -1.7777778, 1}},
        {{.filter = BXI_FILTER_CUBIC, .antialias = 1}, 2, {9.1315789, 2.4078947}},
        {{.filter = BXI_FILTER_CUBIC, .antialias = 1},
         7,
         {3.0965347, -1.2763558, 20.492711, 19, -0.91745627, -6.3320208, 1.2574257}},
    };
    bxi_array x = line_of(BXI_COUNT(values));
    memcpy(bxi_array_data(&x), values, sizeof values);
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        bxi_resize_attrs attrs = cases[i].attrs;
        attrs.step[0] = step_between(BXI_COUNT(values), cases[i].outputs, attrs.align_corners);
        check_kernel(BXI_KERNEL_RESIZE, &attrs, &x, 1, BX_F64, &(bx_shape){3, {1, 1, cases[i].outputs}},
                     cases[i].expected, 1e-6);
    }
}

TEST(resizing_a_line_gives_known_values) {
    run_trials(resize_line_trial, 1);
}
