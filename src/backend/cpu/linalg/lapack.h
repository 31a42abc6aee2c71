/* LAPACK and BLAS, from OpenBLAS. One declaration serves both precisions, so numbers are passed as void. */
#ifndef BORAX_BACKEND_CPU_LINALG_LAPACK_H
#define BORAX_BACKEND_CPU_LINALG_LAPACK_H

#include <borax/tensor.h>

/* Fortran takes everything by address, and after it all the length of each string. */
typedef struct bxi_lapack {
    void (*potrf)(const char *triangle, const int *n, void *a, const int *lda, int *info, size_t);
    void (*trsm)(const char *side, const char *triangle, const char *transpose, const char *diagonal,
                 const int *m, const int *n, const void *alpha, const void *a, const int *lda, void *b,
                 const int *ldb, size_t, size_t, size_t, size_t);
    void (*getrf)(const int *m, const int *n, void *a, const int *lda, int *pivots, int *info);
    void (*geqrf)(const int *m, const int *n, void *a, const int *lda, void *tau, void *work,
                  const int *work_size, int *info);
    void (*orgqr)(const int *m, const int *n, const int *k, void *a, const int *lda, const void *tau,
                  void *work, const int *work_size, int *info);
    void (*gesdd)(const char *job, const int *m, const int *n, void *a, const int *lda, void *s, void *u,
                  const int *ldu, void *vt, const int *ldvt, void *work, const int *work_size, int *integers,
                  int *info, size_t);
    void (*syevd)(const char *job, const char *triangle, const int *n, void *a, const int *lda, void *w,
                  void *work, const int *work_size, int *integers, const int *integer_count, int *info,
                  size_t, size_t);
} bxi_lapack;

/* For f32 or f64. NULL, with an error raised, without OpenBLAS. */
const bxi_lapack *bxi_lapack_for(bx_dtype dtype);

#endif
