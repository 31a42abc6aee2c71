/*
 * BXI_KERNEL_FFT transforms the last axes of one array into a row-major one. Complex numbers are pairs along
 * a further axis of 2. Bins of a real signal number n / 2 + 1 along the last transformed axis.
 */
#ifndef BORAX_CORE_FFT_H
#define BORAX_CORE_FFT_H

#include "core/kernel.h"

enum {
    BXI_MOST_FFT_AXES = 3
};

typedef enum bxi_fft_kind {
    BXI_FFT_FORWARD,
    BXI_FFT_INVERSE,
    BXI_FFT_FROM_REAL,
    BXI_FFT_TO_REAL, /* the real part of the inverse, where each bin that has a mirror counts twice */
} bxi_fft_kind;

typedef struct bxi_fft_attrs {
    int32_t kind, rank;
    int64_t lengths[BXI_MOST_FFT_AXES]; /* of the signal */
    double scale;                       /* multiplies the plain sums */
} bxi_fft_attrs;

static inline int64_t bxi_fft_points(const bxi_fft_attrs *attrs) {
    int64_t points = 1;
    for (int axis = 0; axis < attrs->rank; axis++) points *= attrs->lengths[axis];
    return points;
}

/* The number of separate transforms. */
static inline int64_t bxi_fft_batch(const bxi_launch *launch) {
    const bxi_fft_attrs *attrs = launch->attrs;
    const bxi_array *signal = attrs->kind == BXI_FFT_TO_REAL ? launch->out : launch->in;
    return bxi_array_numel(signal) / bxi_fft_points(attrs) / (attrs->kind <= BXI_FFT_INVERSE ? 2 : 1);
}

#endif
