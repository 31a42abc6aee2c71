#include "cpu/cases.h"

#include <string.h>

conv_shapes draw_square_conv(square_conv conv) {
    int64_t images = draw(1, 3), size = conv.size, most_padding = conv.is_unpadded ? 0 : size;
    conv_shapes shapes = {.attrs = {.window = {.stride = {conv.stride, conv.stride}, .dilation = {1, 1}},
                                    .groups = conv.groups},
                          .x = BX_SHAPE(images, conv.groups * conv.channels, 0, 0),
                          .w = BX_SHAPE(conv.groups * conv.filters, conv.channels, size, size),
                          .y = BX_SHAPE(images, conv.groups * conv.filters, 0, 0)};
    bxi_window *window = &shapes.attrs.window;
    for (int axis = 0; axis < 2; axis++) {
        window->pad_lo[axis] = draw(0, most_padding);
        window->pad_hi[axis] = draw(0, most_padding);
        int64_t padding = window->pad_lo[axis] + window->pad_hi[axis];
        shapes.x.dims[axis + 2] = (size > padding ? size - padding : 1) + draw(0, conv.longest);
        shapes.y.dims[axis + 2] = (shapes.x.dims[axis + 2] + padding - size) / conv.stride + 1;
    }
    return shapes;
}

conv_shapes draw_any_conv(void) {
    static const int64_t widths[] = {1, 1, 3, 8, 16, 35}, group_counts[] = {1, 1, 1, 2, 3, 16};
    int rank = draw(0, 1) ? 4 : (int)draw(3, 5);
    int64_t groups = DRAW_FROM(group_counts), images = draw(1, 3);
    int64_t channels = groups > 3 ? 1 : DRAW_FROM(widths),
            filters = groups > 3 ? draw(1, 2) : DRAW_FROM(widths);
    conv_shapes conv = {.attrs.groups = groups,
                        .x = {rank, {images, groups * channels}},
                        .w = {rank, {groups * filters, channels}},
                        .y = {rank, {images, groups * filters}}};
    bxi_window *window = &conv.attrs.window;
    for (int axis = 0; axis < rank - 2; axis++) {
        int64_t size = conv.w.dims[axis + 2] = draw(1, rank == 5 ? 3 : 4);
        window->stride[axis] = draw(0, 1) ? 1 : draw(1, 3);
        window->dilation[axis] = draw(0, 2) ? 1 : draw(1, 3);
        int64_t reach = (size - 1) * window->dilation[axis] + 1,
                most_padding = draw(0, 9) ? reach - 1 : reach + 1;
        int64_t padding =
            (window->pad_lo[axis] = draw(0, most_padding)) + (window->pad_hi[axis] = draw(0, most_padding));
        int64_t least = reach > padding ? reach - padding : 1;
        conv.x.dims[axis + 2] = least + draw(0, rank == 3 ? 90 : rank == 4 ? 10 : 3);
        conv.y.dims[axis + 2] = (conv.x.dims[axis + 2] + padding - reach) / window->stride[axis] + 1;
    }
    return conv;
}

conv_shapes draw_winograd_conv(void) {
    static const int64_t widths[] = {1, 5, 16, 24, 67, 150};
    square_conv conv = {.groups = 1, .channels = DRAW_FROM(widths), .size = 3, .stride = 1};
    conv.filters = DRAW_FROM(widths);
    conv.longest = conv.channels * conv.filters > 2000 ? 5 : 30;
    return draw_square_conv(conv);
}

/* Its panels are multiplied in several slices. */
conv_shapes draw_deep_conv(void) {
    int64_t size = draw(1, 2), many = draw(260, 1100), few = draw(60, 80);
    bool widens = draw(0, 1);
    return draw_square_conv((square_conv){.groups = 1,
                                          .channels = widens ? few : many,
                                          .filters = widens ? many : few,
                                          .size = size,
                                          .stride = size,
                                          .longest = 6,
                                          .is_unpadded = draw(0, 1)});
}

conv_shapes draw_pointwise_conv(void) {
    static const int64_t widths[] = {3, 16, 40, 330};
    square_conv conv = {
        .groups = draw(0, 3) ? 1 : 2, .size = 1, .stride = 1, .longest = 12, .is_unpadded = true};
    conv.channels = DRAW_FROM(widths);
    conv.filters = conv.channels > 100 ? draw(8, 20) : DRAW_FROM(widths);
    return draw_square_conv(conv);
}

conv_shapes draw_depthwise_conv(void) {
    square_conv conv = {.groups = draw(2, 40), .channels = 1, .filters = 1, .longest = 19};
    conv.size = 2 * draw(1, 4) - 1;
    conv.stride = draw(1, 2);
    conv_shapes shapes = draw_square_conv(conv);
    if (draw(0, 5)) return shapes;
    /* A row too long for one block. */
    int64_t outputs = 17000 / conv.groups;
    shapes.x.rank = shapes.w.rank = shapes.y.rank = 3;
    shapes.x.dims[2] += outputs * conv.stride;
    shapes.y.dims[2] += outputs;
    return shapes;
}

conv_shapes draw_one_window_conv(void) {
    int64_t channels = draw(1, 300), filters = draw(1, 300), height = draw(1, 2), width = draw(1, 2);
    return (conv_shapes){.attrs = {.window = {.stride = {1, 1}, .dilation = {1, 1}}, .groups = 1},
                         .x = BX_SHAPE(1, channels, height, width),
                         .w = BX_SHAPE(filters, channels, height, width),
                         .y = BX_SHAPE(1, filters, 1, 1)};
}

product_case conv_case(conv_shapes shapes, bxi_kernel kernel, bx_dtype dtype) {
    bool writes_x = kernel == BXI_KERNEL_CONV_DATA_GRAD, writes_w = kernel == BXI_KERNEL_CONV_WEIGHT_GRAD;
    product_case conv = {
        .kernel = kernel, .attrs = shapes.attrs, .in_count = kernel == BXI_KERNEL_CONV ? (int)draw(2, 3) : 2};
    conv.in[0] = random_array(dtype, writes_x ? &shapes.y : &shapes.x, -2, 2);
    conv.in[1] = random_array(dtype, writes_w ? &shapes.y : &shapes.w, -2, 2);
    conv.in[2] = random_array(dtype, &BX_SHAPE(shapes.w.dims[0]), -3, 3);
    conv.out = dense_array(dtype, writes_x ? &shapes.x : writes_w ? &shapes.w : &shapes.y);
    return conv;
}

static bxi_array draw_matrices(bx_dtype dtype, bx_shape shape, int64_t rows, int64_t columns) {
    shape.dims[shape.rank - 2] = rows;
    shape.dims[shape.rank - 1] = columns;
    bx_shape held = shape;
    for (int axis = 0; axis < shape.rank - 2; axis++)
        if (!draw(0, 2)) held.dims[axis] = 1;
    bxi_array array = random_array(dtype, &held, -3, 3);
    bxi_array_broadcast(&array, &shape);
    return array;
}

product_case draw_matmul(void) {
    static const int64_t sizes[] = {1, 1, 3, 16, 33, 70, 260};
    int64_t m = DRAW_FROM(sizes), n = DRAW_FROM(sizes), k = m * n > 10000 ? draw(1, 9) : DRAW_FROM(sizes);
    bx_shape shape = {.rank = (int)draw(2, 4)};
    for (int axis = 0; axis < shape.rank - 2; axis++) shape.dims[axis] = draw(1, 3 - axis);
    shape.dims[shape.rank - 2] = m;
    shape.dims[shape.rank - 1] = n;
    bx_dtype dtype = draw_float_dtype();
    product_case matmul = {.kernel = BXI_KERNEL_MATMUL, .in_count = (int)draw(2, 3)};
    matmul.in[0] = draw_matrices(dtype, shape, m, k);
    matmul.in[1] = draw_matrices(dtype, shape, k, n);
    matmul.in[2] = random_array(dtype, &BX_SHAPE(n), -3, 3);
    matmul.out = bxi_array_dense(dtype, BX_CPU, &shape, BX_LAYOUT_ROW_MAJOR);
    matmul.out.storage = dense_array(dtype, &shape).storage;
    return matmul;
}

product_case draw_product(void) {
    static conv_shapes (*const families[])(void) = {draw_any_conv,       draw_any_conv,
                                                    draw_winograd_conv,  draw_pointwise_conv,
                                                    draw_depthwise_conv, draw_one_window_conv};
    static const bxi_kernel kernels[] = {BXI_KERNEL_MATMUL, BXI_KERNEL_CONV, BXI_KERNEL_CONV,
                                         BXI_KERNEL_CONV_DATA_GRAD, BXI_KERNEL_CONV_WEIGHT_GRAD};
    bxi_kernel kernel = DRAW_FROM(kernels);
    if (kernel == BXI_KERNEL_MATMUL) return draw_matmul();
    conv_shapes shapes = draw(0, 29) ? DRAW_FROM(families)() : draw_deep_conv();
    return conv_case(shapes, kernel, draw(0, 1) ? BX_F32 : draw_float_dtype());
}

bxi_launch launch_of(const product_case *product) {
    return (bxi_launch){.kernel = product->kernel,
                        .attrs = &product->attrs,
                        .in = product->in,
                        .in_count = product->in_count,
                        .out = &product->out,
                        .out_count = 1};
}

/* ---- Plain loops ---- */

static int64_t cells_of(const bx_shape *shape) {
    return bxi_shape_numel(shape) / (shape->dims[0] * shape->dims[1]);
}

/* The position within an image that a pixel of y reads through a tap, or -1. */
static int64_t read_position(const conv_shapes *conv, int64_t pixel, int64_t tap) {
    const bxi_window *window = &conv->attrs.window;
    int64_t out[BX_MAX_RANK] = {0}, offset[BX_MAX_RANK] = {0}, in[BX_MAX_RANK] = {0};
    unravel(&conv->y, pixel, out);
    unravel(&conv->w, tap, offset);
    for (int axis = 2; axis < conv->x.rank; axis++) {
        in[axis] = out[axis] * window->stride[axis - 2] - window->pad_lo[axis - 2] +
                   offset[axis] * window->dilation[axis - 2];
        if (in[axis] < 0 || in[axis] >= conv->x.dims[axis]) return -1;
    }
    return ravel(&conv->x, in);
}

/* `values` are those of the two factors and of the result, by role. */
static void convolve_plainly(const bxi_product *product, double *const *values) {
    conv_shapes conv = {.attrs = product->conv,
                        .x = bxi_conv_x(product)->shape,
                        .w = bxi_conv_w(product)->shape,
                        .y = bxi_conv_y(product)->shape};
    int64_t pixels = cells_of(&conv.y), taps = cells_of(&conv.w), cells = cells_of(&conv.x);
    int64_t filters = conv.w.dims[0], channels = conv.w.dims[1];
    for (int64_t pair = 0; pair < pixels * taps; pair++) {
        int64_t position = read_position(&conv, pair / taps, pair % taps);
        for (int64_t plane = 0; position >= 0 && plane < conv.y.dims[0] * filters; plane++) {
            int64_t filter = plane % filters, group = filter / (filters / conv.attrs.groups);
            double *x = values[bxi_role_of_x(product)] +
                        (plane / filters * conv.x.dims[1] + group * channels) * cells + position;
            double *w = values[bxi_role_of_w(product)] + filter * channels * taps + pair % taps;
            double *y = values[bxi_role_of_y(product)] + plane * pixels + pair / taps;
            for (int64_t channel = 0; channel < channels; channel++) {
                if (product->kernel == BXI_KERNEL_CONV) *y += x[channel * cells] * w[channel * taps];
                if (product->kernel == BXI_KERNEL_CONV_DATA_GRAD)
                    x[channel * cells] += *y * w[channel * taps];
                if (product->kernel == BXI_KERNEL_CONV_WEIGHT_GRAD)
                    w[channel * taps] += x[channel * cells] * *y;
            }
        }
    }
}

double *plain_result(const product_case *given) {
    const bx_shape *shape = &given->out.shape;
    int64_t count = bxi_shape_numel(shape), m = shape->dims[shape->rank - 2],
            n = shape->dims[shape->rank - 1];
    double *a = elements_of(&given->in[0]), *b = elements_of(&given->in[1]), *c = zeroed_values(count);
    bool is_matmul = given->kernel == BXI_KERNEL_MATMUL;
    for (int64_t i = 0; i < count && given->in_count > 2; i++)
        c[i] = element_at(&given->in[2], is_matmul ? i % n : i / cells_of(shape) % shape->dims[1]);
    bxi_launch launch = launch_of(given);
    bxi_product product;
    bxi_product_init(&product, &launch);
    if (!is_matmul)
        convolve_plainly(&product,
                         (double *[]){[BXI_ROLE_LEFT] = a, [BXI_ROLE_RIGHT] = b, [BXI_ROLE_RESULT] = c});
    for (int64_t i = 0, k = bxi_product_terms(&product); i < count && is_matmul; i++)
        for (int64_t j = 0; j < k; j++) c[i] += a[i / n * k + j] * b[(i / (m * n) * k + j) * n + i % n];
    return c;
}

/* ---- Candidates ---- */

typedef struct offers {
    bxi_cpu_problem problem;
    bxi_cpu_candidate candidates[BXI_MOST_CPU_CANDIDATES];
    int count;
} offers;

static offers *offers_for(const bxi_launch *launch) {
    static offers found;
    bxi_cpu_problem_init(&found.problem, launch);
    found.count = bxi_cpu_candidates(&found.problem.product, found.candidates);
    require(found.count <= BXI_MOST_CPU_CANDIDATES);
    return &found;
}

int count_candidates(const bxi_launch *launch) {
    return offers_for(launch)->count;
}

const char *name_of_candidate(const bxi_launch *launch, int number) {
    const offers *found = offers_for(launch);
    if (number != THE_CHEAPEST) return found->candidates[number].name;
    const bxi_cpu_candidate *best = found->candidates;
    for (int i = 1; i < found->count; i++)
        if (found->candidates[i].cost < best->cost) best = &found->candidates[i];
    return best->name;
}

bool candidate_rounds(const bxi_launch *launch, int number) {
    return !strcmp(name_of_candidate(launch, number), "winograd 4x4");
}

static int tried_number;
static bxi_outcome last_outcome;
static const char *finished[BXI_KERNEL_COUNT][2 * BXI_MOST_CPU_CANDIDATES];

static bx_status run_tried_candidate(const bxi_launch *launch) {
    offers *found = offers_for(launch);
    return bxi_cpu_run_candidate(&found->problem, &found->candidates[tried_number], &last_outcome);
}

/* The name's place among those that have finished, or the first free one. */
static const char **place_of(bxi_kernel kernel, const char *name) {
    const char **place = finished[kernel];
    while (*place && strcmp(*place, name) != 0) place++;
    return place;
}

bool run_candidate(const bxi_launch *launch, int number) {
    const char *name = name_of_candidate(launch, number);
    describe_trial(number == THE_CHEAPEST ? "the backend's choice" : name);
    tried_number = number;
    last_outcome = BXI_DONE;
    run_despite_failures(number == THE_CHEAPEST ? bxi_launch_kernel : run_tried_candidate, launch);
    if (number != THE_CHEAPEST && last_outcome == BXI_DONE) *place_of(launch->kernel, name) = name;
    return last_outcome == BXI_DONE;
}

void require_candidate_ran(bxi_kernel kernel, const char *name) {
    if (!*place_of(kernel, name)) test_fail("no trial of kernel %d ran '%s'", (int)kernel, name);
}
