/*
 * The weights get a second copy, transposed so that each element of the vector meets one long row. The dot
 * products of vector_products.h sum the terms of each lane in turn, and then the lanes; so does this.
 */
#include "backend/cpu/product/sparse.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/product/derived.h"
#include "backend/cpu/vector/packed_primitives.h"
#include "backend/cpu/vector/primitives.h"
#include "base/error.h"

#include <math.h>
#include <stdatomic.h>

enum {
    LEAST_WEIGHTS = 1 << 21, /* fewer stay in the caches, and do not repay a second copy */
    LEAST_COLUMNS = 512,     /* the processor would fetch shorter rows even when they are skipped */
    STRIP_COLUMNS = 4096,
    SLAB_ROWS = 64,
    LINE = 16,
    MOST_LANES = 16,
    QUARTER = 4, /* lanes */
};

#define LEAST_SHARE_OF_ZEROS 0.2

typedef struct sparse_job {
    const bxi_launch *launch;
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
    const bxi_array *w = &job->launch->in[1];
    for (int64_t top = begin * SLAB_ROWS; top < bxi_smaller(end * SLAB_ROWS, job->depth); top += SLAB_ROWS) {
        int64_t rows = bxi_smaller(SLAB_ROWS, job->depth - top);
        float *slab = job->transposed + top * job->pitch;
        if (job->columns < job->pitch) memset(slab, 0, (size_t)(rows * job->pitch) * sizeof(float));
        bxi_tile tiles[] = {{slab, job->pitch, 1}, {(float *)bxi_array_data(w) + top, 1, w->strides[1]}};
        bxi_cpu_primitives()->moves[sizeof(float)](tiles, rows, job->columns);
        int unbounded = 0;
        for (int64_t i = 0; i < rows * job->pitch; i++) unbounded |= !isfinite(slab[i]);
        if (unbounded) atomic_store(job->is_finite, false);
    }
}

/* Gives NULL at the weights' first use. If any is not finite, there is no data: zero times that is NaN. */
static bx_status find_transposed(sparse_job job, bxi_derived **found) {
    const bxi_array *w = &job.launch->in[1];
    bxi_derived_key key = bxi_derived_key_of(w, BXI_WEIGHTS_BY_ROW, 0, 0, 0);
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
            &(bxi_sparse_product){.vector = bxi_array_data(job->launch->in),
                                  .matrix = job->transposed + left,
                                  .pitch = job->pitch,
                                  .rows = job->rows + job->lane_starts[lane],
                                  .count = job->lane_starts[lane + 1] - job->lane_starts[lane],
                                  .columns = bxi_smaller(STRIP_COLUMNS, job->pitch - left),
                                  .sums = job->sums + lane * job->pitch + left});
    }
}

static void add_lanes(const sparse_job *job) {
    float *sums = job->sums, *out = bxi_array_data(job->launch->out);
    int64_t pitch = job->pitch;
    for (int64_t lane = QUARTER; lane < job->lanes; lane++)
        for (int64_t j = 0; j < job->columns; j++) sums[lane % QUARTER * pitch + j] += sums[lane * pitch + j];
    for (int64_t j = 0; j < job->columns; j++) {
        float total = sums[j] + sums[pitch + j] + sums[2 * pitch + j] + sums[3 * pitch + j];
        out[j] = job->launch->in_count > 2 ? out[j] + total : total;
    }
}

static bx_status multiply(sparse_job *job) {
    const bxi_launch *launch = job->launch;
    if (launch->in_count > 2) BXI_TRY(bxi_array_copy(launch->out, &launch->in[2]));
    size_t sum_bytes = (size_t)(job->lanes * job->pitch) * sizeof(float);
    job->sums = bxi_cpu_allocate(sum_bytes + (size_t)job->depth * sizeof *job->rows);
    if (!job->sums) return BX_ERROR_MEMORY;
    job->rows = (int64_t *)(job->sums + job->lanes * job->pitch);
    const float *x = bxi_array_data(launch->in);
    for (int64_t lane = 0, count = 0; lane < job->lanes; lane++) {
        for (int64_t k = lane; k < job->depth; k += job->lanes) {
            job->rows[count] = k;
            count += x[k] != 0;
        }
        job->lane_starts[lane + 1] = count;
    }
    int64_t tasks = job->lanes * bxi_divide_up(job->pitch, STRIP_COLUMNS);
    bxi_parallel_evenly(bxi_threads_for(tasks, (double)(job->depth * job->columns)), tasks, sum_lanes, job);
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

bx_status bxi_multiply_sparse_vector(const bxi_launch *launch, bool *done) {
    const bxi_array *x = launch->in, *w = &launch->in[1];
    *done = false;
    if (w->dtype != BX_F32 || w->shape.rank != 2 || !w->storage->long_lived || x->shape.dims[0] != 1 ||
        bxi_array_numel(w) < LEAST_WEIGHTS || w->shape.dims[1] < LEAST_COLUMNS || !is_sparse(x))
        return BX_OK;
    sparse_job job = {launch, w->shape.dims[0], w->shape.dims[1],
                      bxi_divide_up(w->shape.dims[1], LINE) * LINE, bxi_cpu_packed_primitives()->lanes};
    bxi_derived *transposed = NULL;
    BXI_TRY(find_transposed(job, &transposed));
    job.transposed = transposed ? transposed->data : NULL;
    *done = job.transposed != NULL;
    bx_status status = *done ? multiply(&job) : BX_OK;
    bxi_release(transposed);
    return status;
}
