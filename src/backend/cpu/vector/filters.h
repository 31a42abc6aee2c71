/* Filters along one axis, in the one form that serves pooling, resizing and their transposes. */
#ifndef BORAX_BACKEND_CPU_VECTOR_FILTERS_H
#define BORAX_BACKEND_CPU_VECTOR_FILTERS_H

#include "core/dtype.h"

/* One output reads `count` cells. The k-th is first + k * step, with weights[weight + k * weight_step]. */
typedef struct bxi_span {
    int64_t first, count, weight;
} bxi_span;

typedef struct bxi_axis_filter {
    int64_t inputs, outputs;
    int64_t step, weight_step;
    bxi_span *spans; /* of each output */
    double *weights;
} bxi_axis_filter;

/* Computes `count` outputs of a filter, from output `first` on. A cell is `lanes` adjacent elements. */
typedef struct bxi_span_pass {
    const bxi_axis_filter *filter;
    int64_t first, count, lanes;
    const void *in;
    int64_t origin, in_stride; /* the cell that `in` points at, and the elements from one cell to the next */
    void *out;                 /* dense */
    bool accumulate;           /* combine with what `out` holds */
    double scale;              /* of a sum's weights */
    bxi_number lowest;         /* the maximum of nothing */
} bxi_span_pass;

/*
 * Finds, in each lane, the position of a window's first maximum or first NaN. The positions must fit in an
 * integer that is as wide as the elements.
 */
typedef struct bxi_window_argmax {
    const void *in; /* dense cells */
    int64_t lanes;
    int64_t first, counts[3], steps[3]; /* the window's positions, along three axes; it is not empty */
    int64_t *positions;
} bxi_window_argmax;

#endif
