/* One launch of core/linalg.h, as the functions that each take one matrix of its batch see it. */
#ifndef BORAX_BACKEND_CPU_LINALG_MATRIX_JOB_H
#define BORAX_BACKEND_CPU_LINALG_MATRIX_JOB_H

#include "backend/cpu/linalg/lapack.h"
#include "backend/cpu/parallel.h"
#include "core/linalg.h"

enum {
    BXI_LARGEST_TINY_MATRIX = 16 /* up to this order, plain loops finish before a library has started */
};

typedef struct bxi_matrix_job {
    const bxi_lapack *lapack;
    bxi_kernel kernel;
    bxi_linalg_attrs attrs;
    bxi_array in[BXI_MOST_MATRIX_INPUTS]; /* as [count, rows, columns] */
    char *out[BXI_MOST_MATRIX_OUTPUTS];   /* NULL for those that are not wanted */
    int m, n;                             /* the rows and columns of `a` */
    int work_size, integer_count;         /* of each thread's memory */
} bxi_matrix_job;

/* A thread's memory: the job's count of integers, room for a copy of `a`, and LAPACK's work. */
typedef struct bxi_matrix_memory {
    int *integers;
    void *copy, *work;
} bxi_matrix_memory;

typedef struct bxi_matrix_functions {
    /* Sets work_size and integer_count. False if LAPACK could not count that far. */
    bool (*measure)(bxi_matrix_job *job);
    /* It runs on a pool thread. */
    bxi_flaw (*run)(const bxi_matrix_job *job, int64_t index, bxi_matrix_memory memory);
} bxi_matrix_functions;

extern const bxi_matrix_functions bxi_f32_matrices, bxi_f64_matrices;

#endif
