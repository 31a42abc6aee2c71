/*
 * A vector with many zeros, as relu leaves, times large weights: the weights that would meet a zero are not
 * read. They get a second copy, transposed so that each element of the vector meets one long row.
 *
 * The dot products of vector/typed_gemm.h sum the terms of each lane in turn, and then the lanes. So does
 * this, so that the two give the same bits.
 */
#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/product/bias.h"
#include "backend/cpu/product/derived.h"
#include "backend/cpu/product/method.h"
#include "backend/cpu/vector/packed_primitives.h"
#include "base/error.h"

#include <math.h>
#include <stdatomic.h>

enum {
    LEAST_WEIGHTS = 1 << 21, /* fewer stay in the caches, and do not repay a second copy */
    LEAST_COLUMNS = 512,     /* the processor would fetch shorter rows even when they are skipped */
    STRIP_COLUMNS = 4096,
    SLAB_ROWS = 64,
    MOST_LANES = 16,
    QUARTER = 4, /* lanes */
};

#define LEAST_SHARE_OF_ZEROS 0.2

typedef struct sparse_job {
    const bxi_product *matmul;
    int64_t depth, columns, pitch, lanes;
    float *transposed; /* [depth, pitch] */
    atomic_bool *is_finite;
    int64_t *rows; /* that meet no zero, lane after lane */
    int64_t lane_starts[MOST_LANES + 1];
    float *sums; /* [lanes, pitch] */
} sparse_job;

static void transpose_slabs(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const sparse_job *job = context;
    const bxi_array *w = &job->matmul->arrays[BXI_ROLE_RIGHT];
    for (int64_t top = begin * SLAB_ROWS; top < bxi_smaller(end * SLAB_ROWS, job->depth); top += SLAB_ROWS) {
        int64_t rows = bxi_smaller(SLAB_ROWS, job->depth - top);
        float *slab = job->transposed + top * job->pitch;
        if (job->columns < job->pitch) memset(slab, 0, (size_t)(rows * job->pitch) * sizeof(float));
        bxi_tile tiles[] = {{.data = slab, .row = job->pitch, .column = 1},
                            {.data = (float *)bxi_array_data(w) + top, .row = 1, .column = w->strides[1]}};
        bxi_move_tile(tiles[0], tiles[1], rows, job->columns, BX_F32);
        if (!isfinite(bxi_cpu_primitives()->largest_magnitude(slab, rows * job->pitch)))
            atomic_store(job->is_finite, false);
    }
}

/* Gives NULL at the weights' first use. If any is not finite, there is no data: zero times that is NaN. */
static bx_status find_transposed(sparse_job job, bxi_derived **found) {
    const bxi_array *w = &job.matmul->arrays[BXI_ROLE_RIGHT];
    bxi_derived_key key = bxi_derived_key_of(w, (bxi_weight_form){.order = BXI_WEIGHTS_BY_ROW});
    *found = bxi_derived_find(w, &key);
    if (*found || !bxi_derived_note_use(w, &key)) return BX_OK;
    *found = bxi_derived_create((size_t)(job.depth * job.pitch) * sizeof(float));
    if (!*found) return BX_ERROR_MEMORY;
    atomic_bool is_finite = true;
    job.is_finite = &is_finite;
    job.transposed = (*found)->data;
    int64_t slabs = bxi_divide_up(job.depth, SLAB_ROWS);
    bxi_parallel(bxi_threads_for(slabs, (double)bxi_array_numel(w)), slabs, transpose_slabs, &job);
    if (!is_finite) {
        bxi_cpu_free((*found)->data);
        (*found)->data = NULL;
    }
    bxi_derived_offer(w, &key, *found);
    return BX_OK;
}

/* A task is one lane of one strip of columns. */
static void sum_lanes(const void *context, int thread, int64_t begin, int64_t end) {
    (void)thread;
    const sparse_job *job = context;
    for (int64_t task = begin; task < end; task++) {
        int64_t lane = task % job->lanes, left = task / job->lanes * STRIP_COLUMNS;
        bxi_cpu_packed_primitives()->multiply_sparse(
            &(bxi_sparse_product){.vector = bxi_array_data(&job->matmul->arrays[BXI_ROLE_LEFT]),
                                  .matrix = job->transposed + left,
                                  .pitch = job->pitch,
                                  .rows = job->rows + job->lane_starts[lane],
                                  .count = job->lane_starts[lane + 1] - job->lane_starts[lane],
                                  .columns = bxi_smaller(STRIP_COLUMNS, job->pitch - left),
                                  .sums = job->sums + lane * job->pitch + left});
    }
}

static bool has_bias(const sparse_job *job) {
    return bxi_product_array(job->matmul, BXI_ROLE_BIAS) != NULL;
}

static void add_lanes(const sparse_job *job) {
    float *sums = job->sums, *out = bxi_array_data(&job->matmul->arrays[BXI_ROLE_RESULT]);
    int64_t pitch = job->pitch;
    for (int64_t lane = QUARTER; lane < job->lanes; lane++)
        for (int64_t j = 0; j < job->columns; j++) sums[lane % QUARTER * pitch + j] += sums[lane * pitch + j];
    for (int64_t j = 0; j < job->columns; j++) {
        float total = sums[j] + sums[pitch + j] + sums[2 * pitch + j] + sums[3 * pitch + j];
        out[j] = has_bias(job) ? out[j] + total : total;
    }
}

static bx_status multiply(sparse_job *job) {
    if (has_bias(job)) BXI_TRY(bxi_start_sums(job->matmul));
    size_t sum_bytes = (size_t)(job->lanes * job->pitch) * sizeof(float);
    job->sums = bxi_cpu_allocate(sum_bytes + (size_t)job->depth * sizeof *job->rows);
    if (!job->sums) return BX_ERROR_MEMORY;
    job->rows = (int64_t *)(job->sums + job->lanes * job->pitch);
    const float *x = bxi_array_data(&job->matmul->arrays[BXI_ROLE_LEFT]);
    for (int64_t lane = 0, count = 0; lane < job->lanes; lane++) {
        for (int64_t k = lane; k < job->depth; k += job->lanes) {
            job->rows[count] = k;
            count += x[k] != 0;
        }
        job->lane_starts[lane + 1] = count;
    }
    int64_t tasks = job->lanes * bxi_divide_up(job->pitch, STRIP_COLUMNS);
    bxi_parallel_stealing(bxi_threads_for(tasks, (double)(job->depth * job->columns)), tasks, sum_lanes, job);
    add_lanes(job);
    bxi_cpu_free(job->sums);
    return BX_OK;
}

static bool is_sparse(const bxi_array *x) {
    const float *values = bxi_array_data(x);
    int64_t zeros = 0;
    for (int64_t k = 0; k < x->shape.dims[1]; k++) zeros += values[k] == 0;
    return (double)zeros >= LEAST_SHARE_OF_ZEROS * (double)x->shape.dims[1];
}

static bx_status run(const bxi_cpu_problem *problem, const bxi_cpu_candidate *candidate,
                     bxi_outcome *outcome) {
    (void)candidate;
    const bxi_array *w = &problem->product.arrays[BXI_ROLE_RIGHT];
    *outcome = BXI_DECLINED;
    if (!is_sparse(&problem->product.arrays[BXI_ROLE_LEFT])) return BX_OK;
    sparse_job job = {.matmul = &problem->product,
                      .depth = w->shape.dims[0],
                      .columns = w->shape.dims[1],
                      .pitch = bxi_divide_up(w->shape.dims[1], BXI_LINE_FLOATS) * BXI_LINE_FLOATS,
                      .lanes = bxi_cpu_packed_primitives()->lanes};
    bxi_derived *transposed = NULL;
    BXI_TRY(find_transposed(job, &transposed));
    job.transposed = transposed ? transposed->data : NULL;
    if (job.transposed) *outcome = BXI_DONE;
    bx_status status = job.transposed ? multiply(&job) : BX_OK;
    bxi_release(transposed);
    return status;
}

static int offer(const bxi_product *matmul, bxi_cpu_candidate *candidates) {
    const bxi_array *x = &matmul->arrays[BXI_ROLE_LEFT], *w = &matmul->arrays[BXI_ROLE_RIGHT];
    if (w->dtype != BX_F32 || w->shape.rank != 2 || x->shape.dims[0] != 1 ||
        w->shape.dims[1] < LEAST_COLUMNS || bxi_array_numel(w) < LEAST_WEIGHTS ||
        !bxi_matmul_is_dot_products(matmul) || !w->storage || !w->storage->long_lived)
        return 0;
    *candidates = (bxi_cpu_candidate){
        .name = "sparse vector", .cost = (1 - LEAST_SHARE_OF_ZEROS) * bxi_product_multiplications(matmul)};
    return 1;
}

const bxi_cpu_method bxi_cpu_sparse_vector = {.name = "sparse vector", .offer = offer, .run = run};
