/* Linear algebra on cuSOLVER, with the kernels of columns.cu before and after it. */
#include "backend/cuda/linalg/linalg.h"

#include "backend/cuda/vendor/cusolver.h"

enum {
    LARGEST_BATCHED_ORDER = 512 /* beyond it, one matrix at a time is as quick */
};

typedef struct work {
    bxi_cuda_linalg_job job;
    bxi_solver library;
    int m, n;
    int64_t count;
    int *info;
} work;

#define SOLVER(name, ...)                                                                                    \
    BXI_TRY(bxi_cusolver_check(self->library.solver->name(self->library.solver_handle, __VA_ARGS__)))
#define BLAS(name, ...)                                                                                      \
    BXI_TRY(bxi_cusolver_check(self->library.blas->name(self->library.blas_handle, __VA_ARGS__)))

static bx_status run_kernel(work *self, const char *name, int64_t blocks) {
    bxi_cuda_template kernel = {.name = name,
                                .sources = {bxi_cuda_linalg_shared_text, bxi_cuda_columns_text},
                                .dtype = self->job.dtype};
    return bxi_cuda_run_template(self->job.launcher, &kernel,
                                 (bxi_cuda_grid){.blocks = blocks, .x = BXI_CUDA_BLOCK, .y = 1},
                                 &self->job.arguments);
}

static bx_status run_on_columns(work *self, const char *name) {
    return run_kernel(self, name, self->count * self->n);
}

static bx_status scratch(const work *self, int64_t elements, void **data) {
    return bxi_cuda_scratch(self->job.launcher, (size_t)elements * bx_dtype_size(self->job.dtype), data);
}

static void *element_at(const work *self, const void *data, int64_t offset) {
    return data ? (char *)data + offset * (int64_t)bx_dtype_size(self->job.dtype) : NULL;
}

/* Dense matrices, stored by columns, with the values of `source`. They lie in `home`, or else in scratch. */
static bx_status copy_by_columns(const work *self, const bxi_array *source, const bxi_array *home,
                                 bxi_array *copy) {
    *copy = bxi_matrices_like(source, source->dtype, source->shape.dims[1], source->shape.dims[2]);
    if (home) {
        copy->storage = home->storage;
        copy->offset = home->offset;
    } else {
        BXI_TRY(bxi_cuda_scratch_array(self->job.launcher, copy));
    }
    return bxi_cuda_copy(self->job.launcher, copy, source);
}

static bool runs_batched(const work *self) {
    return self->count > 2 && self->count <= INT32_MAX && self->n <= LARGEST_BATCHED_ORDER;
}

/* Sets the arguments' pointers to the addresses of the matrices of `a`, and then of `b`. */
static bx_status list_matrices(work *self, const bxi_array *a, const bxi_array *b) {
    bxi_cuda_linalg_arguments *arguments = &self->job.arguments;
    arguments->a = bxi_cuda_matrices_of(a);
    arguments->b = bxi_cuda_matrices_of(b);
    BXI_TRY(
        bxi_cuda_scratch(self->job.launcher, 2 * (size_t)self->count * sizeof(void *), &arguments->pointers));
    return run_kernel(self, "list_matrices", bxi_cuda_divide_up(self->count, BXI_CUDA_BLOCK));
}

/* ---- Factorisations. Each is done in place, on a copy in its first output. ---- */

static bx_status cholesky(work *self, const bxi_array *copy) {
    int n = self->n, size = 0;
    void *a = bxi_array_data(copy), *memory = NULL;
    if (runs_batched(self)) {
        BXI_TRY(list_matrices(self, copy, copy));
        SOLVER(potrf_batched, BXI_CUBLAS_LOWER, n, self->job.arguments.pointers, n, self->info,
               (int)self->count);
    } else {
        SOLVER(potrf_size, BXI_CUBLAS_LOWER, n, a, n, &size);
        BXI_TRY(scratch(self, size, &memory));
        for (int64_t i = 0; i < self->count; i++)
            SOLVER(potrf, BXI_CUBLAS_LOWER, n, element_at(self, a, i * n * n), n, memory, size,
                   self->info + i);
    }
    return run_on_columns(self, "finish_cholesky");
}

static bx_status lu(work *self, const bxi_array *copy) {
    int n = self->n, size = 0, *pivots = NULL;
    void *a = bxi_array_data(copy), *memory = NULL;
    BXI_TRY(bxi_cuda_scratch(self->job.launcher, (size_t)(self->count * n) * sizeof *pivots, &memory));
    self->job.arguments.pivots = pivots = memory;
    if (runs_batched(self) && self->count * 64 >= n) {
        BXI_TRY(list_matrices(self, copy, copy));
        BLAS(getrf_batched, n, self->job.arguments.pointers, n, pivots, self->info, (int)self->count);
    } else {
        SOLVER(getrf_size, n, n, a, n, &size);
        BXI_TRY(scratch(self, size, &memory));
        for (int64_t i = 0; i < self->count; i++)
            SOLVER(getrf, n, n, element_at(self, a, i * n * n), n, memory, pivots + i * n, self->info + i);
    }
    return run_on_columns(self, "finish_lu");
}

static bx_status qr(work *self, const bxi_array *copy) {
    int m = self->m, n = self->n, size = 0, other_size = 0;
    void *a = bxi_array_data(copy), *tau = NULL, *memory = NULL;
    BXI_TRY(scratch(self, self->count * n, &tau));
    SOLVER(geqrf_size, m, n, a, m, &size);
    SOLVER(orgqr_size, m, n, n, a, m, tau, &other_size);
    size = (int)bxi_cuda_max(size, other_size);
    BXI_TRY(scratch(self, size, &memory));
    for (int64_t i = 0; i < self->count; i++)
        SOLVER(geqrf, m, n, element_at(self, a, i * m * n), m, element_at(self, tau, i * n), memory, size,
               self->info + i);
    BXI_TRY(run_on_columns(self, "take_r"));
    for (int64_t i = 0; i < self->count; i++)
        SOLVER(orgqr, m, n, n, element_at(self, a, i * m * n), m, element_at(self, tau, i * n), memory, size,
               self->info + i);
    return BX_OK;
}

/* ---- Spectra ---- */

static bx_status eigh(work *self, void *a) {
    void *const *out = self->job.arguments.out, *memory = NULL;
    int n = self->n, size = 0, has_vectors = out[BXI_SPECTRUM_V] != NULL;
    SOLVER(syevd_size, has_vectors, BXI_CUBLAS_LOWER, n, a, n, out[BXI_SPECTRUM_VALUES], &size);
    BXI_TRY(scratch(self, size, &memory));
    for (int64_t i = 0; i < self->count; i++)
        SOLVER(syevd, has_vectors, BXI_CUBLAS_LOWER, n, element_at(self, a, i * n * n), n,
               element_at(self, out[BXI_SPECTRUM_VALUES], i * n), memory, size, self->info + i);
    return BX_OK;
}

static bx_status svd(work *self, void *a) {
    void *const *out = self->job.arguments.out, *memory = NULL, *settings = self->library.jacobi_settings;
    void *s = out[BXI_SPECTRUM_VALUES], *u = out[BXI_SPECTRUM_U], *v = out[BXI_SPECTRUM_V];
    int m = self->m, n = self->n, size = 0, has_vectors = v != NULL;
    /* It works in these even when it is asked for no vectors. */
    if (!has_vectors) BXI_TRY(scratch(self, (int64_t)m * n, &u));
    if (!has_vectors) BXI_TRY(scratch(self, (int64_t)n * n, &v));
    SOLVER(gesvdj_size, has_vectors, true, m, n, a, m, s, u, m, v, n, &size, settings);
    BXI_TRY(scratch(self, size, &memory));
    for (int64_t i = 0; i < self->count; i++)
        SOLVER(gesvdj, has_vectors, true, m, n, element_at(self, a, i * m * n), m, element_at(self, s, i * n),
               element_at(self, u, has_vectors * i * m * n), m, element_at(self, v, has_vectors * i * n * n),
               n, memory, size, self->info + i, settings);
    return BX_OK;
}

static bx_status spectrum(work *self) {
    const bxi_launch *launch = self->job.launch;
    bool is_symmetric = launch->kernel == BXI_KERNEL_EIGH;
    bxi_array copy;
    BXI_TRY(copy_by_columns(
        self, &self->job.a,
        is_symmetric && launch->out_count > BXI_SPECTRUM_V ? &launch->out[BXI_SPECTRUM_V] : NULL, &copy));
    self->job.arguments.matrices = bxi_array_data(&copy);
    self->job.arguments.lower = is_symmetric;
    BXI_TRY(run_on_columns(self, "clear_non_finite"));
    BXI_TRY((is_symmetric ? eigh : svd)(self, bxi_array_data(&copy)));
    return run_on_columns(self, "finish_spectrum");
}

/* ---- Solves ---- */

static bool has_lines(const bxi_array *a, int along, int across) {
    return a->strides[along] == 1 && a->strides[across] >= a->shape.dims[along] &&
           a->strides[across] <= INT32_MAX;
}

/* Overwrites x with the solution, for each triangle in turn. */
static bx_status substitute(work *self, const bxi_array *x) {
    const bxi_cuda_linalg_arguments *arguments = &self->job.arguments;
    bxi_array a = self->job.a;
    int n = self->n, columns = arguments->columns, by_rows = has_lines(&a, 2, 1);
    if (!by_rows && !has_lines(&a, 1, 2)) BXI_TRY(copy_by_columns(self, &self->job.a, NULL, &a));
    int leading = (int)a.strides[by_rows ? 1 : 2];
    const double wide_one = 1;
    const float narrow_one = 1;
    const void *one = self->job.dtype == BX_F64 ? (const void *)&wide_one : (const void *)&narrow_one;
    if (runs_batched(self)) BXI_TRY(list_matrices(self, &a, x));
    for (int is_upper = 0; is_upper < 2; is_upper++) {
        int use = is_upper ? arguments->upper : arguments->lower, is_unit = use == BXI_TRIANGLE_UNIT;
        int triangle = is_upper != by_rows ? BXI_CUBLAS_UPPER : BXI_CUBLAS_LOWER;
        if (use && runs_batched(self))
            BLAS(trsm_batched, BXI_CUBLAS_LEFT, triangle, by_rows, is_unit, n, columns, one,
                 arguments->pointers, leading, (void **)arguments->pointers + self->count, n,
                 (int)self->count);
        for (int64_t i = 0; use && !runs_batched(self) && i < self->count; i++)
            BLAS(trsm, BXI_CUBLAS_LEFT, triangle, by_rows, is_unit, n, columns, one,
                 element_at(self, bxi_array_data(&a), i * a.strides[0]), leading,
                 element_at(self, bxi_array_data(x), i * n * columns), n);
    }
    return BX_OK;
}

static bx_status solve(work *self) {
    bxi_cuda_linalg_job *job = &self->job;
    const bxi_array *result = job->launch->out;
    int64_t all_columns = self->count * job->arguments.columns;
    bxi_array x = bxi_matrices_like(&job->b, job->dtype, self->n, job->arguments.columns);
    if (job->launch->kernel == BXI_KERNEL_TRIANGULAR_SOLVE) {
        if (job->arguments.lower == BXI_TRIANGLE_GENERAL || job->arguments.upper == BXI_TRIANGLE_GENERAL)
            BXI_TRY(run_kernel(self, "check_diagonal", self->count));
        BXI_TRY(copy_by_columns(self, &job->b, result, &x));
        return substitute(self, &x);
    }
    if (job->arguments.transposed) {
        BXI_TRY(copy_by_columns(self, &job->b, NULL, &x));
        BXI_TRY(substitute(self, &x));
        job->arguments.b = bxi_cuda_matrices_of(&x);
        return run_kernel(self, "reorder_rows", all_columns);
    }
    BXI_TRY(run_kernel(self, "reorder_rows", all_columns));
    x.storage = result->storage;
    x.offset = result->offset;
    return substitute(self, &x);
}

bx_status bxi_cuda_large_matrices(bxi_cuda_linalg_job *job) {
    if (job->launcher->dry_run) return BX_OK;
    work self = {.job = *job, .m = job->arguments.m, .n = job->arguments.n, .count = job->arguments.count};
    BXI_TRY(bxi_cusolver_open(job->launcher->stream, job->dtype, &self.library));
    bxi_kernel kernel = job->launch->kernel;
    if (kernel == BXI_KERNEL_TRIANGULAR_SOLVE || kernel == BXI_KERNEL_LU_SOLVE) return solve(&self);

    void *info = NULL;
    BXI_TRY(bxi_cuda_scratch(job->launcher, (size_t)self.count * sizeof *self.info, &info));
    self.job.arguments.info = self.info = info;
    if (kernel == BXI_KERNEL_SVD || kernel == BXI_KERNEL_EIGH) return spectrum(&self);
    bxi_array copy;
    BXI_TRY(copy_by_columns(&self, &job->a, job->launch->out, &copy));
    return (kernel == BXI_KERNEL_CHOLESKY ? cholesky : kernel == BXI_KERNEL_LU ? lu : qr)(&self, &copy);
}
