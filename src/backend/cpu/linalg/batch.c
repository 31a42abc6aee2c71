/* Shares a batch of matrices among threads, or gives them all to LAPACK for each of a few large ones. */
#include "backend/cpu/allocator.h"
#include "backend/cpu/linalg/matrix_job.h"
#include "backend/cpu/staging.h"
#include "base/threads.h"

#include <omp.h>

enum {
    SMALLEST_SHARED_ORDER = 192 /* below it, one matrix gains little from several threads */
};

typedef struct finding {
    int64_t index;
    bxi_flaw flaw;
} finding;

/* Each thread's part of the memory starts with what it found. */
typedef struct batch {
    bxi_matrix_job job;
    const bxi_matrix_functions *functions;
    char *memory;
    size_t integers, copy, work, part_bytes; /* offsets in a part, and its size */
} batch;

static finding *finding_of(const batch *self, int thread) {
    return (finding *)(self->memory + (size_t)thread * self->part_bytes);
}

static void run_range(const void *context, int thread, int64_t begin, int64_t end) {
    const batch *self = context;
    finding *found = finding_of(self, thread);
    char *part = (char *)found;
    bxi_matrix_memory memory = {
        .integers = (int *)(part + self->integers), .copy = part + self->copy, .work = part + self->work};
    for (int64_t index = begin; index < end && !found->flaw; index++)
        *found = (finding){.index = index, .flaw = self->functions->run(&self->job, index, memory)};
}

static bx_status allocate(batch *self, int threads, size_t element) {
    const bxi_matrix_job *job = &self->job;
    bool copies = job->kernel != BXI_KERNEL_CHOLESKY && job->kernel != BXI_KERNEL_LU;
    size_t copied = (size_t)job->n * (job->kernel == BXI_KERNEL_QR ? 1 : (size_t)job->m) * copies;
    self->integers = BXI_CACHE_LINE;
    self->copy = self->integers + bxi_whole_lines((size_t)job->integer_count * sizeof(int));
    self->work = self->copy + bxi_whole_lines(copied * element);
    self->part_bytes = self->work + bxi_whole_lines((size_t)job->work_size * element);
    self->memory = bxi_cpu_allocate((size_t)threads * self->part_bytes);
    if (!self->memory) return BX_ERROR_MEMORY;
    for (int thread = 0; thread < threads; thread++) *finding_of(self, thread) = (finding){0};
    return BX_OK;
}

static bx_status run_batch(batch *self, bx_dtype dtype) {
    const bxi_matrix_job *job = &self->job;
    if (!self->functions->measure(&self->job))
        return bxi_fail(BX_ERROR_UNSUPPORTED, "a matrix of %d by %d needs more memory than LAPACK can count",
                        job->m, job->n);
    int64_t count = job->in[BXI_MATRIX_A].shape.dims[0];
    double columns = job->n + (double)job->in[BXI_MATRIX_B].shape.dims[2],
           each = (double)job->m * job->n * columns;
    bool is_large = each >= (double)SMALLEST_SHARED_ORDER * SMALLEST_SHARED_ORDER * SMALLEST_SHARED_ORDER;
    bool shares_each = is_large && 2 * count <= bxi_thread_count();
    int threads = shares_each ? 1 : bxi_threads_for(count, (each + 256) * (double)count);
    BXI_TRY(allocate(self, threads, bx_dtype_size(dtype)));

    /* Within a parallel region OpenBLAS keeps to one thread, and outside one it takes this many. */
    int before = omp_get_max_threads();
    omp_set_num_threads(shares_each ? bxi_thread_count() : 1);
    bxi_parallel(threads, count, run_range, self);
    omp_set_num_threads(before);

    finding first = {0};
    for (int thread = 0; thread < threads && !first.flaw; thread++) first = *finding_of(self, thread);
    bxi_cpu_free(self->memory);
    return first.flaw ? bxi_refuse_matrix(first.flaw, first.index, count, "") : BX_OK;
}

bx_status bxi_cpu_linalg(const bxi_launch *launch) {
    bx_dtype dtype = launch->in->dtype;
    bx_shape stack = bxi_stack_of(launch->in);
    batch self = {.job = {.lapack = bxi_lapack_for(dtype),
                          .kernel = launch->kernel,
                          .attrs = *(const bxi_linalg_attrs *)launch->attrs,
                          .m = (int)stack.dims[1],
                          .n = (int)stack.dims[2]},
                  .functions = dtype == BX_F64 ? &bxi_f64_matrices : &bxi_f32_matrices};
    if (!self.job.lapack) return BX_ERROR_UNSUPPORTED;
    for (int i = 0; i < launch->out_count; i++) self.job.out[i] = bxi_array_data(&launch->out[i]);

    bxi_array copies[BXI_MOST_MATRIX_INPUTS] = {0};
    bx_status status = BX_OK;
    for (int i = 0; i < launch->in_count && status == BX_OK; i++) {
        bxi_array *array = &self.job.in[i];
        *array = launch->in[i];
        stack = bxi_stack_of(array);
        if (bxi_array_reshape(array, &stack)) continue;
        status = bxi_cpu_conform(&copies[i], array, array->dtype, BX_LAYOUT_ROW_MAJOR);
        *array = copies[i];
        bxi_array_reshape(array, &stack);
    }
    if (status == BX_OK) status = run_batch(&self, dtype);
    for (int i = 0; i < launch->in_count; i++) bxi_array_release(&copies[i]);
    return status;
}
