/* The steps before the tables of methods. Each turns a product into an equal one by changing views alone. */
#include "backend/cpu/product/matrices.h"
#include "backend/cpu/product/method.h"

enum {
    LEAST_PACKED_ROWS = 32, /* fewer do not repay packing b, should it change before its next use */
    LEAST_PACKED_COLUMNS = 8,
};

/* Makes the left factor dense in that layout. If it is not, a prologue writes it so, or copies it so. */
static void lay_out_left(bxi_cpu_problem *problem, bx_layout layout) {
    bxi_array *left = &problem->product.arrays[BXI_ROLE_LEFT];
    bxi_stage *prologue = &problem->product.prologues[BXI_ROLE_LEFT];
    if (bxi_array_has_layout(left, layout)) return;
    problem->left_link = bxi_array_dense(left->dtype, BX_CPU, &left->shape, layout);
    if (!prologue->loop) {
        bxi_assignment_init(&problem->copy, &problem->left_link, left, (bxi_number){0});
        *prologue = (bxi_stage){
            .loop = &problem->copy.loop, .in = &problem->copy.source, .in_count = 1, .out_count = 1};
    }
    prologue->out = &problem->left_link;
    *left = problem->left_link;
}

/* Whether one window covers one image, as in squeeze-and-excite or a dense layer written as a convolution. */
static bool is_one_window(const bxi_product *conv) {
    const bxi_array *x = bxi_conv_x(conv), *w = bxi_conv_w(conv);
    const bxi_window *window = &conv->conv.window;
    if (conv->conv.groups > 1 || bxi_array_numel(bxi_conv_y(conv)) != w->shape.dims[0]) return false;
    bool has_one_tap = true;
    for (int axis = 2; axis < x->shape.rank; axis++) {
        int64_t taps = w->shape.dims[axis];
        if (window->pad_lo[axis - 2] || x->shape.dims[axis] != taps ||
            (taps > 1 && window->dilation[axis - 2] > 1))
            return false;
        has_one_tap &= taps == 1;
    }
    bool has_fast_dots = w->dtype == BX_F32 || w->dtype == BX_BF16;
    return has_one_tap || (has_fast_dots && bxi_array_has_layout(w, bxi_array_nearest_layout(w)));
}

/* A matrix times a vector only has to read the weights, and is fastest unpacked. */
static void window_as_matmul(bxi_cpu_problem *problem) {
    bxi_array *arrays = problem->product.arrays;
    lay_out_left(problem, bxi_array_nearest_layout(&arrays[BXI_ROLE_RIGHT]));
    int64_t terms = bxi_array_numel(&arrays[BXI_ROLE_LEFT]);
    for (bxi_array *factor = &arrays[BXI_ROLE_LEFT]; factor <= &arrays[BXI_ROLE_RIGHT]; factor++) {
        if (terms > factor->shape.dims[1]) factor->strides[1] = 1;
        factor->shape.dims[1] = terms;
        factor->shape.rank = 2;
    }
    arrays[BXI_ROLE_RESULT].shape.rank = 2;
    bxi_array_permute(&arrays[BXI_ROLE_RIGHT], (const int[]){1, 0});
    problem->product.kernel = BXI_KERNEL_MATMUL;
}

static bool batch_shares_b(const bxi_product *matmul) {
    const bxi_array *b = &matmul->arrays[BXI_ROLE_RIGHT];
    for (int axis = 0; axis < b->shape.rank - 2; axis++)
        if (b->shape.dims[axis] > 1 && b->strides[axis]) return false;
    return b->shape.rank > 2;
}

/* With one b for the whole batch, the batch is just more rows. */
static void batch_as_rows(bxi_cpu_problem *problem) {
    bxi_array *a = &problem->product.arrays[BXI_ROLE_LEFT], *b = &problem->product.arrays[BXI_ROLE_RIGHT];
    bxi_array *c = &problem->product.arrays[BXI_ROLE_RESULT];
    int64_t k = bxi_matrix_rows(b), n = bxi_matrix_columns(b), m = bxi_array_numel(c) / n;
    if (!bxi_array_reshape(a, &BX_SHAPE(m, k))) {
        lay_out_left(problem, BX_LAYOUT_ROW_MAJOR);
        bxi_array_reshape(a, &BX_SHAPE(m, k));
    }
    memmove(b->strides, &b->strides[b->shape.rank - 2], 2 * sizeof *b->strides);
    b->shape = BX_SHAPE(k, n);
    bxi_array_reshape(c, &BX_SHAPE(m, n));
}

static bool is_linear_layer(const bxi_product *matmul) {
    const bxi_array *c = &matmul->arrays[BXI_ROLE_RESULT];
    return c->dtype == BX_F32 && c->shape.rank == 2 && c->shape.dims[0] >= LEAST_PACKED_ROWS &&
           c->shape.dims[1] >= LEAST_PACKED_COLUMNS &&
           bxi_product_multiplications(matmul) > BXI_TINY_PRODUCT &&
           bxi_array_has_layout(&matmul->arrays[BXI_ROLE_LEFT], BX_LAYOUT_ROW_MAJOR);
}

/* A row-major [rows, columns] becomes one image, whose pixels are the rows. */
static void matrix_as_image(bxi_array *matrix) {
    int64_t rows = matrix->shape.dims[0], columns = matrix->shape.dims[1];
    matrix->shape = BX_SHAPE(1, columns, rows);
    matrix->strides[0] = rows * columns;
    matrix->strides[1] = 1;
    matrix->strides[2] = columns;
}

/* As a pointwise convolution, a linear layer keeps its weights packed. */
static void linear_as_convolution(bxi_product *product) {
    bxi_array *w = &product->arrays[BXI_ROLE_RIGHT];
    matrix_as_image(&product->arrays[BXI_ROLE_LEFT]);
    matrix_as_image(&product->arrays[BXI_ROLE_RESULT]);
    bxi_array_permute(w, (const int[]){1, 0});
    w->shape.dims[w->shape.rank++] = 1;
    product->kernel = BXI_KERNEL_CONV;
    product->conv = (bxi_conv_attrs){.window = {.stride = {1}, .dilation = {1}}, .groups = 1};
}

void bxi_cpu_problem_init(bxi_cpu_problem *problem, const bxi_launch *launch) {
    bxi_product *product = &problem->product;
    bxi_product_init(product, launch);
    problem->column_axis = bxi_column_axis(product);
    if (product->kernel == BXI_KERNEL_CONV && is_one_window(product)) window_as_matmul(problem);
    if (product->kernel == BXI_KERNEL_MATMUL && batch_shares_b(product)) batch_as_rows(problem);
    if (product->kernel == BXI_KERNEL_MATMUL && is_linear_layer(product)) linear_as_convolution(product);
}
