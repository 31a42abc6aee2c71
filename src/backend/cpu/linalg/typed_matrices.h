/* Each kernel of core/linalg.h on one matrix, for elements of type T. Matrices here are stored by columns. */
#include "backend/cpu/linalg/matrix_job.h"

#include <limits.h>
#include <tgmath.h>

#define AT(a, rows, i, j) (a)[(i) + (int64_t)(j) * (rows)]

typedef struct strided {
    const T *data;
    int64_t row, column;
} strided;

static strided input(const bxi_matrix_job *job, int which, int64_t index) {
    const bxi_array *array = &job->in[which];
    return (strided){.data = (const T *)array->storage->data + array->offset + index * array->strides[0],
                     .row = array->strides[1],
                     .column = array->strides[2]};
}

static T *output(const bxi_matrix_job *job, int which, int64_t index, int64_t elements) {
    return job->out[which] ? (T *)job->out[which] + index * elements : NULL;
}

/* In strips of rows, so that a transposed source stays in the cache. */
static void copy(T *target, strided source, int rows, int columns) {
    const int strip = source.row == 1 || rows <= 16 ? rows : 16;
    for (int top = 0; top < rows; top += strip)
        for (int j = 0, bottom = rows - top < strip ? rows : top + strip; j < columns; j++)
            for (int i = top; i < bottom; i++)
                AT(target, rows, i, j) = source.data[i * source.row + j * source.column];
}

/* Subtracts a multiple of one column from another, from row `first` on. */
static inline void eliminate(T *restrict target, const T *restrict source, T factor, int first, int rows) {
    for (int i = first; i < rows; i++) target[i] -= factor * source[i];
}

/* ---- Cholesky ---- */

static void tiny_cholesky(T *a, int n) {
    for (int k = 0; k < n; k++) {
        T *column = &AT(a, n, 0, k), root = sqrt(column[k]), scale = 1 / root;
        column[k] = root;
        for (int i = k + 1; i < n; i++) column[i] *= scale;
        for (int j = k + 1; j < n; j++) eliminate(&AT(a, n, 0, j), column, column[j], j, n);
    }
}

static bxi_flaw cholesky(const bxi_matrix_job *job, const int n, int64_t index) {
    int info = 0;
    T *l = output(job, 0, index, (int64_t)n * n);
    copy(l, input(job, BXI_MATRIX_A, index), n, n);
    if (n <= BXI_LARGEST_TINY_MATRIX)
        tiny_cholesky(l, n);
    else
        job->lapack->potrf("L", &job->n, l, &job->n, &info, 1);
    for (int j = 0; j < n; j++) {
        if (!(AT(l, n, j, j) > 0)) return BXI_FLAW_INDEFINITE;
        for (int i = 0; i < j; i++) AT(l, n, i, j) = 0;
    }
    return info ? BXI_FLAW_INDEFINITE : BXI_NO_FLAW;
}

/* ---- Solves ---- */

static void tiny_substitute(strided a, T *x, int n, int columns, bool upper, bool is_unit) {
    for (int step = 0; step < n; step++) {
        int k = upper ? n - 1 - step : step, first = upper ? 0 : k + 1, end = upper ? k : n;
        const T *column = a.data + k * a.column;
        for (int j = 0; j < columns; j++) {
            T *own = &AT(x, n, 0, j), known = is_unit ? own[k] : own[k] / column[k * a.row];
            own[k] = known;
            for (int i = first; i < end; i++) own[i] -= known * column[i * a.row];
        }
    }
}

/* Overwrites x with the solution. */
static void substitute(const bxi_matrix_job *job, const int n, strided a, T *x, bool upper, bool is_unit,
                       T *spare) {
    int columns = (int)job->in[BXI_MATRIX_B].shape.dims[2];
    if (n <= BXI_LARGEST_TINY_MATRIX && columns <= BXI_LARGEST_TINY_MATRIX) {
        tiny_substitute(a, x, n, columns, upper, is_unit);
        return;
    }
    bool by_rows = a.column == 1 && a.row >= n && a.row <= INT_MAX;
    if (!by_rows && !(a.row == 1 && a.column >= n && a.column <= INT_MAX)) {
        copy(spare, a, n, n);
        a = (strided){.data = spare, .row = 1, .column = n};
    }
    int leading = (int)(by_rows ? a.row : a.column);
    job->lapack->trsm("L", upper != by_rows ? "U" : "L", by_rows ? "T" : "N", is_unit ? "U" : "N", &job->n,
                      &columns, &(T){1}, a.data, &leading, x, &job->n, 1, 1, 1, 1);
}

static bxi_flaw triangular_solve(const bxi_matrix_job *job, const int n, int64_t index,
                                 bxi_matrix_memory memory) {
    int columns = (int)job->in[BXI_MATRIX_B].shape.dims[2];
    strided a = input(job, BXI_MATRIX_A, index);
    for (int k = 0; k < n && !job->attrs.unit_diagonal; k++)
        if (a.data[k * (a.row + a.column)] == 0) return BXI_FLAW_SINGULAR;
    T *x = output(job, 0, index, (int64_t)n * columns);
    copy(x, input(job, BXI_MATRIX_B, index), n, columns);
    substitute(job, n, a, x, job->attrs.upper, job->attrs.unit_diagonal, memory.copy);
    return BXI_NO_FLAW;
}

/* Row i comes from row order[i] or, in reverse, goes there. */
static void reorder_rows(T *x, int n, int columns, const bxi_array *orders, int64_t index, bool in_reverse,
                         T *spare) {
    const int32_t *order =
        (const int32_t *)orders->storage->data + orders->offset + index * orders->strides[0];
    for (int j = 0; j < columns; j++) {
        T *own = &AT(x, n, 0, j);
        for (int i = 0; i < n; i++) spare[i] = own[i];
        for (int i = 0; i < n; i++) {
            int other = order[i * orders->strides[1]];
            own[in_reverse ? other : i] = spare[in_reverse ? i : other];
        }
    }
}

static bxi_flaw lu_solve(const bxi_matrix_job *job, const int n, int64_t index, bxi_matrix_memory memory) {
    int columns = (int)job->in[BXI_MATRIX_B].shape.dims[2];
    bool transposed = job->attrs.transposed;
    strided lu = input(job, BXI_MATRIX_FACTORS, index);
    if (transposed) lu = (strided){.data = lu.data, .row = lu.column, .column = lu.row};
    T *x = output(job, 0, index, (int64_t)n * columns);
    copy(x, input(job, BXI_MATRIX_B, index), n, columns);
    if (!transposed) reorder_rows(x, n, columns, &job->in[BXI_MATRIX_ORDER], index, false, memory.copy);
    substitute(job, n, lu, x, false, !transposed, memory.copy);
    substitute(job, n, lu, x, true, transposed, memory.copy);
    if (transposed) reorder_rows(x, n, columns, &job->in[BXI_MATRIX_ORDER], index, true, memory.copy);
    return BXI_NO_FLAW;
}

/* ---- LU ---- */

/* Its pivots count from one, as LAPACK's do. */
static void tiny_lu(T *a, int n, int *pivots) {
    for (int k = 0; k < n; k++) {
        T *column = &AT(a, n, 0, k);
        int best = k;
        for (int i = k + 1; i < n; i++) best = fabs(column[i]) > fabs(column[best]) ? i : best;
        pivots[k] = best + 1;
        for (int j = 0; j < n; j++) {
            T moved = AT(a, n, k, j);
            AT(a, n, k, j) = AT(a, n, best, j);
            AT(a, n, best, j) = moved;
        }
        for (int i = k + 1; i < n && column[k] != 0; i++) column[i] /= column[k];
        for (int j = k + 1; j < n; j++) eliminate(&AT(a, n, 0, j), column, AT(a, n, k, j), k + 1, n);
    }
}

static bool has_noise_for_pivot(const T *lu, int n) {
    const T share = (T)bxi_noise_share(BXI_KERNEL_LU, DTYPE, n);
    for (int k = 0; k < n; k++) {
        /* No element of l is above 1, so this bound clears most pivots without walking along a row. */
        T pivot = fabs(AT(lu, n, k, k)), bound = 0, cancelled = 0;
#pragma omp simd reduction(+ : bound)
        for (int j = 0; j < k; j++) bound += fabs(AT(lu, n, j, k));
        if (!(pivot <= share * bound)) continue;
        for (int j = 0; j < k; j++) cancelled += fabs(AT(lu, n, k, j) * AT(lu, n, j, k));
        if (pivot <= share * cancelled) return true;
    }
    return false;
}

static bxi_flaw lu(const bxi_matrix_job *job, const int n, int64_t index, bxi_matrix_memory memory) {
    int info = 0, *pivots = memory.integers;
    T *factors = output(job, BXI_LU_FACTORS, index, (int64_t)n * n), sign = 1;
    copy(factors, input(job, BXI_MATRIX_A, index), n, n);
    if (n <= BXI_LARGEST_TINY_MATRIX)
        tiny_lu(factors, n, pivots);
    else
        job->lapack->getrf(&job->n, &job->n, factors, &job->n, pivots, &info);
    int32_t *order = (int32_t *)job->out[BXI_LU_ORDER] + index * n;
    for (int i = 0; i < n; i++) order[i] = i;
    for (int i = 0; i < n; i++) {
        int other = pivots[i] - 1, moved = order[i];
        if (other <= i || other >= n) continue; /* a NaN can lead OpenBLAS's search astray */
        order[i] = order[other];
        order[other] = moved;
        sign = -sign;
    }
    *output(job, BXI_LU_SIGN, index, 1) = sign;
    return job->attrs.refuses_singular && has_noise_for_pivot(factors, n) ? BXI_FLAW_SINGULAR : BXI_NO_FLAW;
}

/* ---- QR ---- */

static bool ends_in_noise(const T *column, int last, T share) {
    T length = 0;
    for (int i = 0; i <= last; i++) length = hypot(length, column[i]);
    return fabs(column[last]) <= share * length;
}

static bxi_flaw qr(const bxi_matrix_job *job, int64_t index, bxi_matrix_memory memory) {
    int m = job->m, n = job->n, info = 0;
    T *q = output(job, BXI_QR_Q, index, (int64_t)m * n), *r = output(job, BXI_QR_R, index, (int64_t)n * n),
      *tau = memory.copy;
    copy(q, input(job, BXI_MATRIX_A, index), m, n);
    job->lapack->geqrf(&m, &n, q, &m, tau, memory.work, &job->work_size, &info);
    for (int j = 0; j < n; j++) {
        for (int i = 0; i < n; i++) AT(r, n, i, j) = i <= j ? AT(q, m, i, j) : 0;
        if (job->attrs.refuses_singular &&
            ends_in_noise(&AT(r, n, 0, j), j, (T)bxi_noise_share(BXI_KERNEL_QR, DTYPE, m)))
            return BXI_FLAW_DEPENDENT;
    }
    job->lapack->orgqr(&m, &n, &n, q, &m, tau, memory.work, &job->work_size, &info);
    return BXI_NO_FLAW;
}

/* ---- Spectra ---- */

/* LAPACK would print a complaint, or never return. */
static bool is_finite(const T *a, int m, int n, bool only_lower) {
    T zero = 0;
    for (int j = 0; j < n; j++) {
#pragma omp simd reduction(+ : zero)
        for (int i = only_lower ? j : 0; i < m; i++) zero += AT(a, m, i, j) * 0;
    }
    return zero == 0;
}

/* `u` may be NULL. */
static void settle_signs(T *v, int n, T *u, int m) {
    for (int j = 0; j < n; j++) {
        T *own = &AT(v, n, 0, j), largest = 0;
        for (int i = 0; i < n; i++) largest = fabs(own[i]) > largest ? fabs(own[i]) : largest;
        int leading = 0;
        while (fabs(own[leading]) < (T)BXI_LEADING_SHARE * largest) leading++;
        if (own[leading] > 0) continue;
        for (int i = 0; i < n; i++) own[i] = -own[i];
        for (int i = 0; u && i < m; i++) AT(u, m, i, j) = -AT(u, m, i, j);
    }
}

static bxi_flaw eigh(const bxi_matrix_job *job, int64_t index, bxi_matrix_memory memory) {
    int n = job->n, info = 0;
    T *v = output(job, BXI_SPECTRUM_V, index, (int64_t)n * n), *a = v ? v : memory.copy;
    copy(a, input(job, BXI_MATRIX_A, index), n, n);
    if (!is_finite(a, n, n, true)) return BXI_FLAW_NOT_FINITE;
    job->lapack->syevd(v ? "V" : "N", "L", &n, a, &n, output(job, BXI_SPECTRUM_VALUES, index, n), memory.work,
                       &job->work_size, memory.integers, &job->integer_count, &info, 1, 1);
    if (v && !info) settle_signs(v, n, NULL, 0);
    return info ? BXI_FLAW_UNCONVERGED : BXI_NO_FLAW;
}

static bxi_flaw svd(const bxi_matrix_job *job, int64_t index, bxi_matrix_memory memory) {
    int m = job->m, n = job->n, info = 0;
    T *v = output(job, BXI_SPECTRUM_V, index, (int64_t)n * n),
      *u = output(job, BXI_SPECTRUM_U, index, (int64_t)m * n);
    T *a = memory.copy;
    copy(a, input(job, BXI_MATRIX_A, index), m, n);
    if (!is_finite(a, m, n, false)) return BXI_FLAW_NOT_FINITE;
    job->lapack->gesdd(v ? "S" : "N", &m, &n, a, &m, output(job, BXI_SPECTRUM_VALUES, index, n), u, &m, v, &n,
                       memory.work, &job->work_size, memory.integers, &info, 1);
    if (info) return BXI_FLAW_UNCONVERGED;
    if (!v) return BXI_NO_FLAW;
    memcpy(a, v, (size_t)n * (size_t)n * sizeof *v);
    copy(v, (strided){.data = a, .row = n, .column = 1}, n, n);
    settle_signs(v, n, u, m);
    return BXI_NO_FLAW;
}

/* ---- The job ---- */

static bool measure(bxi_matrix_job *job) {
    const int m = job->m, n = job->n, ask = -1;
    const bool has_vectors = job->out[BXI_SPECTRUM_V] != NULL;
    T wanted[2] = {0}, unused = 0;
    int info = 0;
    job->integer_count = job->kernel == BXI_KERNEL_SVD ? 8 * n : n;
    if (job->kernel >= BXI_KERNEL_SVD && has_vectors && 5.0 * n * n + m > INT_MAX) return false;
    if (job->kernel == BXI_KERNEL_QR) {
        job->lapack->geqrf(&m, &n, &unused, &m, &unused, &wanted[0], &ask, &info);
        job->lapack->orgqr(&m, &n, &n, &unused, &m, &unused, &wanted[1], &ask, &info);
    } else if (job->kernel == BXI_KERNEL_SVD) {
        job->lapack->gesdd(has_vectors ? "S" : "N", &m, &n, &unused, &m, &unused, &unused, &m, &unused, &n,
                           wanted, &ask, &(int){0}, &info, 1);
    } else if (job->kernel == BXI_KERNEL_EIGH) {
        job->lapack->syevd(has_vectors ? "V" : "N", "L", &n, &unused, &n, &unused, wanted, &ask,
                           &job->integer_count, &ask, &info, 1, 1);
    }
    /* The size comes as a T, which may have rounded it down. With more, syevd applies its reflections in
     * blocks. */
    double size = (double)fmax(wanted[0], wanted[1]) * (1 + FLT_EPSILON);
    if (job->kernel == BXI_KERNEL_EIGH) size += 64.0 * (n + 65);
    job->work_size = (int)fmin(size + 1, INT_MAX);
    return size >= 0 && size < INT_MAX;
}

static bxi_flaw eliminate_or_solve(const bxi_matrix_job *job, const int n, int64_t index,
                                   bxi_matrix_memory memory) {
    switch (job->kernel) {
    case BXI_KERNEL_CHOLESKY: return cholesky(job, n, index);
    case BXI_KERNEL_TRIANGULAR_SOLVE: return triangular_solve(job, n, index, memory);
    case BXI_KERNEL_LU: return lu(job, n, index, memory);
    default: return lu_solve(job, n, index, memory);
    }
}

/* Flattened, so that the loops of the commonest orders are unrolled. */
__attribute__((flatten)) static bxi_flaw run(const bxi_matrix_job *job, int64_t index,
                                             bxi_matrix_memory memory) {
    if (job->kernel == BXI_KERNEL_QR) return qr(job, index, memory);
    if (job->kernel == BXI_KERNEL_SVD) return svd(job, index, memory);
    if (job->kernel == BXI_KERNEL_EIGH) return eigh(job, index, memory);
    switch (job->n) {
    case 2: return eliminate_or_solve(job, 2, index, memory);
    case 3: return eliminate_or_solve(job, 3, index, memory);
    case 4: return eliminate_or_solve(job, 4, index, memory);
    default: return eliminate_or_solve(job, job->n, index, memory);
    }
}

const bxi_matrix_functions FUNCTIONS = {.measure = measure, .run = run};
