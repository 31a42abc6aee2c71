/* Some rows of a matrix, each times one element of a vector, added up in order. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SPARSE_H
#define BORAX_BACKEND_CPU_VECTOR_SPARSE_H

#include "backend/cpu/vector/finish.h"

enum {
    STREAMS = 8 /* rows read side by side, to keep the memory busy */
};

SPECIALISED void add_rows(const bxi_sparse_product *product, int64_t first, const int count) {
    const F32_vector *rows[STREAMS];
    float factors[STREAMS];
    UNROLLED(i, count) {
        rows[i] = (const F32_vector *)(product->matrix + product->rows[first + i] * product->pitch);
        factors[i] = product->vector[product->rows[first + i]];
    }
    F32_vector *sums = (F32_vector *)product->sums;
    for (int64_t j = 0, vectors = product->columns / LANES; j < vectors; j++) {
        F32_vector sum = sums[j];
        UNROLLED(i, count) sum += rows[i][j] * factors[i];
        sums[j] = sum;
    }
}

static void multiply_sparse(const bxi_sparse_product *product) {
    memset(product->sums, 0, (size_t)product->columns * sizeof(float));
    int64_t done = 0;
    for (; done + STREAMS <= product->count; done += STREAMS) add_rows(product, done, STREAMS);
    for (; done < product->count; done++) add_rows(product, done, 1);
}

#endif
