/* Every candidate for products of bytes against plain loops. tests/cpu/products.c covers those for bf16. */
#include "backend/cpu/vector/narrow_primitives.h"
#include "cpu/cases.h"

/* Over the whole range, where a byte multiply that saturates would show. */
static bxi_array random_bytes(bx_dtype dtype, const bx_shape *shape) {
    const bxi_dtype_row *row = bxi_dtype_row_of(dtype);
    int64_t high = (int64_t)row->highest, low = draw(0, 5) ? (int64_t)row->lowest : high - 1;
    return random_array(dtype, shape, low, high);
}

static bx_dtype draw_left_dtype(void) {
    return draw(0, 2) ? BX_U8 : BX_I8;
}

static void check_every_candidate(product_case product, const double *expected) {
    bxi_launch launch = launch_of(&product);
    for (int number = THE_CHEAPEST; number < count_candidates(&launch); number++) {
        assert_ok(bxi_array_fill(&product.out, bxi_integer_number(INT32_MIN)));
        require(run_candidate(&launch, number));
        expect_elements(&product.out, expected, 0);
    }
}

/* Plain loops know only padding of zeros, so they are given an image that has been padded. */
static double *result_with_padding(product_case conv) {
    bx_shape shape = conv.in[0].shape;
    bxi_window *window = &conv.attrs.window;
    for (int axis = 2; axis < shape.rank; axis++)
        shape.dims[axis] += window->pad_lo[axis - 2] + window->pad_hi[axis - 2];
    bxi_array padded = dense_array(conv.in[0].dtype, &shape), inside = padded;
    assert_ok(bxi_array_fill(&padded, bxi_integer_number(conv.attrs.padding)));
    for (int axis = 2; axis < shape.rank; axis++) {
        bxi_array_slice(&inside, axis, window->pad_lo[axis - 2], conv.in[0].shape.dims[axis], 1);
        window->pad_lo[axis - 2] = window->pad_hi[axis - 2] = 0;
    }
    assert_ok(bxi_array_copy(&inside, &conv.in[0]));
    conv.in[0] = padded;
    return plain_result(&conv);
}

static void check_conv(conv_shapes shapes) {
    product_case conv = {.kernel = BXI_KERNEL_CONV, .attrs = shapes.attrs, .in_count = (int)draw(2, 3)};
    conv.in[0] = random_bytes(draw_left_dtype(), &shapes.x);
    conv.in[1] = random_bytes(BX_I8, &shapes.w);
    conv.in[2] = random_array(BX_I32, &BX_SHAPE(shapes.w.dims[0]), -100000, 100000);
    conv.out = dense_array(BX_I32, &shapes.y);
    conv.attrs.padding = draw(0, 1) ? 0 : (int64_t)element_at(&conv.in[0], 0);
    check_every_candidate(conv, result_with_padding(conv));
}

static void require_all_ran(bxi_kernel kernel) {
    for (const bxi_narrow_primitives *const *table = bxi_cpu_narrow_primitives(BX_I32); *table; table++)
        require_candidate_ran(kernel, (*table)->name);
}

static void conv_trial(void) {
    static conv_shapes (*const families[])(void) = {draw_any_conv, draw_any_conv, draw_winograd_conv,
                                                    draw_pointwise_conv, draw_one_window_conv};
    check_conv(draw(0, 19) ? DRAW_FROM(families)() : draw_deep_conv());
}

TEST(convolutions_of_bytes_match_plain_loops) {
    run_trials(conv_trial, 40);
    require_all_ran(BXI_KERNEL_CONV);
}

static void grouped_trial(void) {
    square_conv conv = {.groups = 2 * draw(2, 6),
                        .channels = draw(1, 6),
                        .filters = draw(1, 5),
                        .size = 3,
                        .stride = draw(1, 2),
                        .longest = 8};
    check_conv(draw(0, 3) ? draw_depthwise_conv() : draw_square_conv(conv));
}

TEST(depthwise_and_grouped_convolutions_of_bytes_match_plain_loops) {
    run_trials(grouped_trial, 24);
    require_candidate_ran(BXI_KERNEL_CONV, "depthwise bytes");
}

static void matmul_trial(void) {
    product_case matmul = draw_matmul();
    bxi_array result = matmul.out;
    matmul.in[0] = random_bytes(draw_left_dtype(), &matmul.in[0].shape);
    matmul.in[1] = random_bytes(BX_I8, &matmul.in[1].shape);
    matmul.in[2] = random_array(BX_I32, &matmul.in[2].shape, -100000, 100000);
    matmul.out = bxi_array_dense(BX_I32, BX_CPU, &result.shape, BX_LAYOUT_ROW_MAJOR);
    matmul.out.storage = dense_array(BX_I32, &result.shape).storage;
    check_every_candidate(matmul, plain_result(&matmul));
}

TEST(matmuls_of_bytes_match_plain_loops) {
    run_trials(matmul_trial, 30);
    require_all_ran(BXI_KERNEL_MATMUL);
}
