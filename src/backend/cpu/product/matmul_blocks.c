/* A matmul as blocks of its result. Each is one thread's product, on OpenBLAS or Borax's own loop. */
#include "backend/cpu/product/matrices.h"
#include "backend/cpu/product/sink.h"
#include "base/error.h"

enum {
    BLOCK_SIZE = 256,
    /* A vector's products are short work, and need finer blocks to keep threads busy. */
    LEAST_DOTS = 32,
    DOT_TERMS = 8192, /* in one such block, if its dots are short */
};

/* Against oneDNN, which packs its operands once for all blocks. */
#define SLOWDOWN 2.0

typedef struct matmul_job {
    const bxi_array *a, *b, *bias;
    int64_t m, n, k, size, down, across;
    bxi_workspace workspace;
    bxi_sink sink;
} matmul_job;

/* The matrix with this row-major number among the batch, from a given row and column on. */
static bxi_tile matrix_of(const bxi_array *array, int64_t number, int64_t row, int64_t column) {
    int rank = array->shape.rank;
    bxi_tile matrix = {.row = array->strides[rank - 2], .column = array->strides[rank - 1]};
    int64_t offset = row * matrix.row + column * matrix.column;
    for (int axis = rank - 3; axis >= 0 && number; axis--) {
        offset += number % array->shape.dims[axis] * array->strides[axis];
        number /= array->shape.dims[axis];
    }
    matrix.data = bxi_advance(bxi_array_data(array), offset, array->dtype);
    return matrix;
}

static void fill_with_bias(const bxi_array *bias, const bxi_gemm_problem *part, int64_t left) {
    bxi_tile row = {.data = bxi_advance(bxi_array_data(bias), left * bias->strides[0], bias->dtype),
                    .column = bias->strides[0]};
    bxi_tile target = part->c;
    /* One column is filled faster as a row. */
    if (part->n == 1)
        bxi_move_tile(bxi_tile_transposed(target), bxi_tile_transposed(row), 1, part->m, bias->dtype);
    else
        bxi_move_tile(target, row, part->m, part->n, bias->dtype);
}

static void multiply_blocks(const void *context, int thread, int64_t begin, int64_t end) {
    const matmul_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t left = task % job->across * job->size, top = task / job->across % job->down * job->size;
        int64_t number = task / job->across / job->down, first_row = number * job->m + top;
        int64_t rows = bxi_smaller(job->size, job->m - top), columns = bxi_smaller(job->size, job->n - left);
        bxi_block block = {.rows = {first_row, first_row + rows}, .columns = {left, left + columns}};
        bxi_gemm_problem part = {.m = rows,
                                 .n = columns,
                                 .k = job->k,
                                 .a = matrix_of(job->a, number, top, 0),
                                 .b = matrix_of(job->b, number, 0, left),
                                 .c = bxi_sink_place(&job->sink, thread, block, 0),
                                 .accumulate = job->bias != NULL};
        if (job->bias) fill_with_bias(job->bias, &part, left);
        if (job->a->dtype == BX_BF16)
            bxi_cpu_primitives()->dot_bf16(&part);
        else
            bxi_gemm(job->sink.dtype, &part);
        bxi_sink_finish(&job->sink, thread, block, part.c);
    }
}

static int64_t block_size_of(const matmul_job *job) {
    if (job->m > 1 || job->b->strides[job->b->shape.rank - 2] != 1) return BLOCK_SIZE;
    return bxi_divide_up(DOT_TERMS, job->k * LEAST_DOTS) * LEAST_DOTS;
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate, (void)outcome;
    const bxi_product *product = &problem->product;
    matmul_job job;
    job.a = &product->arrays[BXI_ROLE_LEFT];
    job.b = &product->arrays[BXI_ROLE_RIGHT];
    job.bias = bxi_product_array(product, BXI_ROLE_BIAS);
    job.m = bxi_matrix_rows(job.a);
    job.n = bxi_matrix_columns(job.b);
    job.k = bxi_matrix_columns(job.a);
    job.size = block_size_of(&job);
    job.down = bxi_divide_up(job.m, job.size);
    job.across = bxi_divide_up(job.n, job.size);
    job.workspace = (bxi_workspace){0};
    bxi_sink_needs needs = {.most_rows = bxi_smaller(job.size, job.m), .most_columns = job.size};
    bxi_sink_init(&job.sink, problem, needs, &job.workspace);

    int64_t elements = bxi_array_numel(&product->arrays[BXI_ROLE_RESULT]);
    int64_t tasks = elements / (job.m * job.n) * job.down * job.across;
    int threads = bxi_threads_for(tasks, (double)elements * (double)job.k);
    if (job.sink.has_loop) BXI_TRY(bxi_workspace_allocate(&job.workspace, 0, threads));
    bxi_parallel(threads, tasks, multiply_blocks, &job);
    bxi_workspace_free(&job.workspace);
    return BX_OK;
}

static int offer(const bxi_product *product, bxi_cpu_candidate *candidates) {
    static const bxi_form as_it_lies = {.widens = true, .takes = bxi_any_strides};
    static const bxi_form for_library = {.widens = true, .takes = bxi_suits_libraries};
    double multiplications = bxi_product_multiplications(product);
    bool needs_no_library = multiplications <= BXI_TINY_PRODUCT || bxi_matmul_is_dot_products(product);
    const bxi_form *form = needs_no_library ? &as_it_lies : &for_library;
    *candidates = (bxi_cpu_candidate){
        .name = "blocks",
        .cost = needs_no_library ? multiplications : SLOWDOWN * multiplications,
        .share = bxi_sink_share(product),
        .forms = {[BXI_ROLE_LEFT] = form, [BXI_ROLE_RIGHT] = form, [BXI_ROLE_BIAS] = &as_it_lies}};
    if (product->arrays[BXI_ROLE_LEFT].dtype != BX_BF16 || !bxi_matmul_is_dot_products(product)) return 1;
    /* Reading the matrix takes all the time, and unconverted it is half as large. */
    candidates[1] = (bxi_cpu_candidate){.name = "bf16 dots",
                                        .cost = multiplications / 2,
                                        .share = candidates->share,
                                        .forms = {[BXI_ROLE_BIAS] = &as_it_lies}};
    return 2;
}

const bxi_cpu_method bxi_cpu_matmul_blocks = {.name = "blocks", .offer = offer, .run = run};
