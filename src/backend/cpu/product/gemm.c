#include "backend/cpu/product/gemm.h"
#include "backend/cpu/openblas.h"
#include "parts.h"

#if BORAX_HAVE_OPENBLAS

#include <cblas.h>
#include <limits.h>
#include <omp.h>
#include <pthread.h>

static struct {
    __typeof__(cblas_sgemm) *sgemm;
    __typeof__(cblas_dgemm) *dgemm;
    bool is_open;
} blas;

static void open_blas(void) {
    static const bxi_import imports[] = {{"cblas_sgemm", &blas.sgemm}, {"cblas_dgemm", &blas.dgemm}};
    blas.is_open = bxi_openblas_import(imports, BXI_COUNT(imports));
    if (!blas.is_open)
        bxi_log(BX_LOG_WARNING, "cannot open %s, so some products are slower", BORAX_OPENBLAS_SONAME);
}

static bool has_blas(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, open_blas);
    return blas.is_open;
}

typedef struct blas_matrix {
    enum CBLAS_TRANSPOSE transposed;
    int leading;
} blas_matrix;

static bool has_blas_rows(bxi_tile tile, int64_t rows, int64_t columns, int *leading) {
    int64_t stride = rows > 1 ? tile.row : columns;
    *leading = (int)stride;
    return (tile.column == 1 || columns == 1) && stride >= columns && stride <= INT_MAX;
}

static bool describe(bxi_tile tile, int64_t rows, int64_t columns, blas_matrix *matrix) {
    matrix->transposed = CblasNoTrans;
    if (has_blas_rows(tile, rows, columns, &matrix->leading)) return true;
    matrix->transposed = CblasTrans;
    return has_blas_rows(bxi_tile_transposed(tile), columns, rows, &matrix->leading);
}

/* A vector times a matrix, both contiguous along the sum, only has to read memory and needs no library. */
static bool is_dot_products(const bxi_gemm_problem *product) {
    return (product->m == 1 || product->n == 1) && product->a.column == 1 && product->b.row == 1;
}

static bool multiply_on_blas(bx_dtype dtype, const bxi_gemm_problem *product) {
    blas_matrix a, b;
    int c_leading;
    if ((double)product->m * (double)product->n * (double)product->k <= BXI_TINY_PRODUCT ||
        !describe(product->a, product->m, product->k, &a) ||
        !describe(product->b, product->k, product->n, &b) ||
        !has_blas_rows(product->c, product->m, product->n, &c_leading) || !has_blas())
        return false;
    /* Callers share out the work themselves, in blocks that do not depend on the thread count. */
    int threads = omp_get_max_threads(), m = (int)product->m, n = (int)product->n, k = (int)product->k;
    omp_set_num_threads(1);
    if (dtype == BX_F64)
        blas.dgemm(CblasRowMajor, a.transposed, b.transposed, m, n, k, 1, product->a.data, a.leading,
                   product->b.data, b.leading, product->accumulate, product->c.data, c_leading);
    else
        blas.sgemm(CblasRowMajor, a.transposed, b.transposed, m, n, k, 1, product->a.data, a.leading,
                   product->b.data, b.leading, product->accumulate, product->c.data, c_leading);
    omp_set_num_threads(threads);
    return true;
}

#endif

void bxi_gemm(bx_dtype dtype, const bxi_gemm_problem *product) {
#if BORAX_HAVE_OPENBLAS
    if (product->k <= INT_MAX && !is_dot_products(product) && multiply_on_blas(dtype, product)) return;
#endif
    bxi_cpu_primitives()->multiply[dtype](product);
}

bool bxi_suits_libraries(const bxi_array *array) {
    int rank = array->shape.rank;
    if (rank == 1) return bxi_array_has_layout(array, BX_LAYOUT_ROW_MAJOR);
    for (int axis = 0; axis < rank; axis++)
        if (array->strides[axis] < 0) return false;
    int64_t rows = array->shape.dims[rank - 2], columns = array->shape.dims[rank - 1];
    int64_t down = array->strides[rank - 2], across = array->strides[rank - 1];
    if (rows == 1 || columns == 1) return (rows == 1 || down == 1) && (columns == 1 || across == 1);
    return (across == 1 && down >= columns) || (down == 1 && across >= rows);
}
