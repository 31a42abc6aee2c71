#include "backend/cpu/parallel.h"
#include "backend/cpu/product/conv.h"
#include "backend/cpu/product/sparse.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vendor/gemm.h"
#include "backend/cpu/vendor/onednn.h"
#include "base/error.h"
#include "core/epilogue.h"

enum {
    BLOCK_SIZE = 256,
    VECTOR_BLOCK_SIZE = 32,
    MOST_INPUTS = 4,
    LEAST_PACKED_ROWS = 32, /* fewer do not repay packing b, should it change before its next use */
    LEAST_PACKED_COLUMNS = 8,
};

/* The matrix with this row-major number among the batch, from a given row and column on. */
static bxi_tile matrix_of(const bxi_array *array, int64_t number, int64_t row, int64_t column) {
    int rank = array->shape.rank;
    bxi_tile matrix = {NULL, array->strides[rank - 2], array->strides[rank - 1]};
    int64_t offset = row * matrix.row + column * matrix.column;
    for (int axis = rank - 3; axis >= 0; axis--) {
        if (!number) break;
        offset += number % array->shape.dims[axis] * array->strides[axis];
        number /= array->shape.dims[axis];
    }
    matrix.data = bxi_advance(bxi_array_data(array), offset, array->dtype);
    return matrix;
}

static int64_t from_end(const bxi_array *array, int position) {
    return array->shape.dims[array->shape.rank - position];
}

/* A vector's products are short work, and need finer shares to keep threads busy. */
static int64_t block_size_of(const bxi_launch *launch) {
    bool dots = from_end(launch->out, 2) == 1 && launch->in[1].strides[launch->in[1].shape.rank - 2] == 1;
    return dots ? VECTOR_BLOCK_SIZE : BLOCK_SIZE;
}

static void multiply_blocks(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const bxi_launch *launch = context;
    int64_t m = from_end(launch->out, 2), n = from_end(launch->out, 1), size = block_size_of(launch);
    int64_t down = bxi_divide_up(m, size), across = bxi_divide_up(n, size);
    for (int64_t task = begin; task < end; task++) {
        int64_t left = task % across * size, top = task / across % down * size;
        int64_t number = task / across / down;
        bxi_gemm(launch->out->dtype, &(bxi_gemm_problem){.m = bxi_smaller(size, m - top),
                                                         .n = bxi_smaller(size, n - left),
                                                         .k = from_end(&launch->in[0], 1),
                                                         .a = matrix_of(&launch->in[0], number, top, 0),
                                                         .b = matrix_of(&launch->in[1], number, 0, left),
                                                         .c = matrix_of(launch->out, number, top, left),
                                                         .accumulate = launch->in_count > 2});
    }
}

static bx_status multiply_in_blocks(const bxi_launch *launch) {
    if (launch->in_count > 2) BXI_TRY(bxi_array_copy(launch->out, &launch->in[2]));
    int64_t m = from_end(launch->out, 2), n = from_end(launch->out, 1), size = block_size_of(launch);
    int64_t tasks = bxi_array_numel(launch->out) / (m * n) * bxi_divide_up(m, size) * bxi_divide_up(n, size);
    bxi_parallel(bxi_threads_for(tasks, bxi_matmul_multiplications(launch)), tasks, multiply_blocks, launch);
    return BX_OK;
}

bx_status bxi_matmul_by_gemm(const bxi_launch *launch) {
    return bxi_run_staged(launch, (bxi_staging){.widen = true, .takes = bxi_any_strides}, multiply_in_blocks);
}

/* Whether the array is made of matrices as libraries know them: by rows or by columns, with a leading size.
 */
static bool suits_libraries(const bxi_array *array) {
    int rank = array->shape.rank;
    if (rank == 1) return bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR);
    for (int axis = 0; axis < rank; axis++)
        if (array->strides[axis] < 0) return false;
    int64_t rows = from_end(array, 2), columns = from_end(array, 1);
    int64_t down = array->strides[rank - 2], across = array->strides[rank - 1];
    if (rows == 1 || columns == 1) return (rows == 1 || down == 1) && (columns == 1 || across == 1);
    return (across == 1 && down >= columns) || (down == 1 && across >= rows);
}

static bx_status multiply_on_libraries(const bxi_launch *launch) {
    bool done = false;
    BXI_TRY(bxi_onednn_run(launch, &done));
    if (done) return BX_OK;
    if (!bxi_is_half(launch->out->dtype)) return multiply_in_blocks(launch);
    return bxi_run_staged(launch, (bxi_staging){.widen = true, .takes = suits_libraries},
                          multiply_on_libraries);
}

static bx_status multiply_unfused(const bxi_launch *launch) {
    bxi_gemm_problem first = {from_end(launch->out, 2), from_end(launch->out, 1),
                              .a = matrix_of(&launch->in[0], 0, 0, 0),
                              .b = matrix_of(&launch->in[1], 0, 0, 0)};
    if (bxi_matmul_multiplications(launch) <= BXI_TINY_PRODUCT) return bxi_matmul_by_gemm(launch);
    if (bxi_is_dot_products(&first)) {
        bool done = false;
        BXI_TRY(bxi_multiply_sparse_vector(launch, &done));
        return done ? BX_OK : bxi_matmul_by_gemm(launch);
    }
    return bxi_run_staged(launch, (bxi_staging){.takes = suits_libraries}, multiply_on_libraries);
}

/* [rows, columns] as one image, whose pixels are the rows. */
static bxi_array as_image(const bxi_array *matrix) {
    bxi_array image = *matrix;
    image.shape = (bx_shape){3, {1, matrix->shape.dims[1], matrix->shape.dims[0]}};
    image.strides[0] = bxi_array_numel(matrix);
    image.strides[2] = matrix->strides[0];
    return image;
}

/* A linear layer is a pointwise convolution, which keeps its weights packed and fuses its epilogue. */
static bx_status multiply_as_convolution(const bxi_launch *launch) {
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    bxi_conv_attrs attrs = {{{1}, {1}}, 1, {parts.activation, parts.residual != NULL}};
    bxi_array in[MOST_INPUTS] = {as_image(&launch->in[0]), launch->in[1]}, out = as_image(launch->out);
    bxi_array_permute(&in[1], (const int[]){1, 0});
    in[1].shape.dims[in[1].shape.rank++] = 1;
    if (parts.bias) in[2] = *parts.bias;
    if (parts.residual) in[launch->in_count - 1] = as_image(parts.residual);
    return bxi_convolve_by(&(bxi_launch){BXI_KERNEL_CONV, launch->device, &attrs, sizeof attrs, NULL, in,
                                         &out, launch->in_count, 1},
                           BXI_CONV_DIRECT);
}

static bx_status multiply(const bxi_launch *launch) {
    const bxi_array *out = launch->out;
    if (out->dtype == BX_F32 && out->shape.rank == 2 && out->shape.dims[0] >= LEAST_PACKED_ROWS &&
        out->shape.dims[1] >= LEAST_PACKED_COLUMNS && bxi_matmul_multiplications(launch) > BXI_TINY_PRODUCT &&
        bxi_array_has_layout(&launch->in[0], BX_LAYOUT_ROW_MAJOR))
        return multiply_as_convolution(launch);
    return bxi_run_then_epilogue(launch, multiply_unfused);
}

static bool is_shared_by_batch(const bxi_array *array) {
    for (int axis = 0; axis < array->shape.rank - 2; axis++)
        if (array->shape.dims[axis] > 1 && array->strides[axis]) return false;
    return true;
}

/* Makes `array` one matrix, through `copy` if its strides do not allow that. */
static bx_status stack_rows(bxi_array *array, int64_t rows, bxi_array *copy) {
    bx_shape shape = {2, {rows, from_end(array, 1)}};
    if (bxi_array_reshape(array, &shape)) return BX_OK;
    BXI_TRY(bxi_array_conform(copy, array, array->dtype, BX_LAYOUT_ROW_MAJOR));
    *array = *copy;
    bxi_array_reshape(array, &shape);
    return BX_OK;
}

/* With one b for the whole batch, the batch is just more rows. */
static bx_status multiply_stacked(const bxi_launch *launch) {
    bxi_array in[MOST_INPUTS], out = *launch->out, copies[2] = {0};
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    int64_t k = from_end(&launch->in[1], 2), n = from_end(&out, 1), m = bxi_array_numel(&out) / n;
    bxi_array_reshape(&out, &(bx_shape){2, {m, n}});
    in[1].shape = (bx_shape){2, {k, n}};
    memcpy(in[1].strides, &launch->in[1].strides[launch->in[1].shape.rank - 2], 2 * sizeof *in->strides);

    bxi_launch stacked = *launch;
    stacked.in = in;
    stacked.out = &out;
    bx_status status = stack_rows(&in[0], m, &copies[0]);
    if (status == BX_OK && bxi_epilogue_of(launch).residual)
        status = stack_rows(&in[launch->in_count - 1], m, &copies[1]);
    if (status == BX_OK) status = multiply(&stacked);
    bxi_array_release(&copies[0]);
    bxi_array_release(&copies[1]);
    return status;
}

bx_status bxi_cpu_matmul(const bxi_launch *launch) {
    bool stacks = launch->out->shape.rank > 2 && is_shared_by_batch(&launch->in[1]);
    return stacks ? multiply_stacked(launch) : multiply(launch);
}
