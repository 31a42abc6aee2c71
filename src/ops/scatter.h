/* Scatter as its kernel runs it, for backends that sort its indices first. */
#ifndef BORAX_OPS_SCATTER_H
#define BORAX_OPS_SCATTER_H

#include "ops/axis.h"

extern const bxi_op bxi_op_gather;

/* Takes a bxi_scatter_input. It has no rules, and runs below every transform that would ask for one. */
extern const bxi_op bxi_op_scatter_kernel;

bx_status bxi_infer_scatter(const bxi_call *call, bxi_array *out);

/* Runs a scatter's call. Eager code sorts an index once, and keeps the result until the index changes. */
void bxi_run_scatter(const bxi_call *call);

/* Whether the kernel can use the call's indices sorted. Setting seldom needs that, and is left to the kernel.
 */
bool bxi_scatter_sorts(const bxi_call *call);

/* Whether the kernel has a way without the sort, which is faster unless that is free. */
bool bxi_scatter_spares_sort(const bxi_call *call);

/* A view without the lines that repeat others, as those of a broadcast do. */
bx_tensor *bxi_distinct_lines(bx_tensor *indices, int axis);

typedef struct bxi_sorted_indices {
    bx_tensor *targets, *order;
} bxi_sorted_indices;

/* BXI_KERNEL_SORT_INDICES, for the distinct lines of the call's indices. */
bxi_sorted_indices bxi_sort_indices(const bxi_call *scatter, bx_tensor *distinct);

/* Where updates come from: `values`, gathered by any `sources`, and then multiplied by any `weights`. */
typedef struct bxi_updates {
    bx_tensor *values, *sources, *weights;
} bxi_updates;

/* The call's result, from indices that are sorted already. */
bx_tensor *bxi_scatter_sorted(const bxi_call *scatter, bxi_sorted_indices sorted, bxi_updates updates);

#endif
