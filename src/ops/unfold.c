/* Sliding windows as columns: a gather from the padded input, and its transpose. */
#include "ops/axis.h"
#include "ops/window.h"

#include <borax/index.h>
#include <borax/pad.h>

typedef struct windows {
    bx_shape size, count; /* of a window, and of the windows along each axis */
    bx_shape low, high, padded;
    bxi_window steps;
} windows;

static bx_status plan_windows(windows *plan, const bx_shape *input, const bx_shape *window,
                              const bx_unfold_opts *opts) {
    bx_unfold_opts options;
    int rank = input->rank;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    BXI_TRY(bxi_shape_check(input));
    BXI_TRY(bxi_shape_check(window));
    if (rank < 1 || rank > BX_MAX_SPATIAL_RANK || window->rank != rank)
        return bxi_fail(BX_ERROR_SHAPE, "window %s and spatial sizes %s must have the same one to three axes",
                        BXI_SHAPE_TEXT(*window), BXI_SHAPE_TEXT(*input));
    *plan = (windows){*window, *input, *input, *input, *input};
    bxi_window_options steps = {options.stride, options.dilation, options.pad, options.pad_lo,
                                options.pad_hi};
    BXI_TRY(bxi_window_resolve(&plan->steps, &steps, rank, input->dims, window->dims));
    BXI_TRY(bxi_window_count(&plan->steps, rank, input->dims, window->dims, false, plan->count.dims));
    for (int i = 0; i < rank; i++) {
        plan->low.dims[i] = plan->steps.pad_lo[i];
        plan->high.dims[i] = plan->steps.pad_hi[i];
        plan->padded.dims[i] += plan->low.dims[i] + plan->high.dims[i];
    }
    return bxi_shape_check(&plan->padded);
}

/* [window's cells, windows]: row-major positions in the padded input. */
static bx_tensor *cell_positions(const windows *plan, bx_device device) {
    int rank = plan->size.rank;
    bx_tensor *position = NULL;
    for (int i = 0; i < rank; i++) {
        bx_tensor *within = bx_mul(bxi_positions(device, 2 * rank, i, plan->size.dims[i]),
                                   bx_integer(plan->steps.dilation[i]));
        bx_tensor *start = bx_mul(bxi_positions(device, 2 * rank, rank + i, plan->count.dims[i]),
                                  bx_integer(plan->steps.stride[i]));
        if (position) position = bx_mul(position, bx_integer(plan->padded.dims[i]));
        position = bxi_add_terms(position, bx_add(start, within));
    }
    return bx_reshape(position, BX_SHAPE(bxi_shape_numel(&plan->size), bxi_shape_numel(&plan->count)));
}

bx_tensor *bx_unfold(bx_tensor *x, bx_shape window, const bx_unfold_opts *opts) {
    bx_scope scope = bxi_enter("unfold", BX_LIST(x));
    if (bxi_failed() || bxi_check_spatial(&x->array->shape)) return bx_scope_return(scope, NULL);
    bx_shape spatial = x->array->shape;
    bxi_shape_remove(&spatial, 0);
    bxi_shape_remove(&spatial, 0);
    windows plan;
    if (plan_windows(&plan, &spatial, &window, opts)) return bx_scope_return(scope, NULL);
    bx_tensor *cells =
        bx_flatten(bx_pad(bx_to_layout(x, BX_LAYOUT_ROW_MAJOR), plan.low, plan.high, NULL), 2, -1);
    return bx_scope_return(scope,
                           bx_flatten(bx_take(cells, cell_positions(&plan, x->array->device), 2), 1, 2));
}

bx_tensor *bx_fold(bx_tensor *columns, bx_shape size, bx_shape window, const bx_unfold_opts *opts) {
    windows plan;
    bx_scope scope = bxi_enter("fold", BX_LIST(columns));
    if (bxi_failed() || plan_windows(&plan, &size, &window, opts)) return bx_scope_return(scope, NULL);
    const bx_shape *given = &columns->array->shape;
    int64_t cells = bxi_shape_numel(&window), count = bxi_shape_numel(&plan.count);
    if (given->rank != 3 || given->dims[1] % cells != 0 || given->dims[2] != count)
        return bxi_reject(scope, BX_ERROR_SHAPE,
                          "the columns must be [N, C * %" PRId64 ", %" PRId64 "], not %s", cells, count,
                          BXI_SHAPE_TEXT(*given));

    int64_t samples = given->dims[0], channels = given->dims[1] / cells;
    bx_tensor *updates = bx_flatten(bx_reshape(columns, BX_SHAPE(samples, channels, cells, count)), 2, 3);
    bx_tensor *positions = bx_flatten(cell_positions(&plan, columns->array->device), 0, 1);
    bx_tensor *zeros = bx_zeros(BX_SHAPE(samples, channels, bxi_shape_numel(&plan.padded)), BX_LIKE(columns));
    bx_tensor *sums = bx_scatter(zeros, bx_broadcast(positions, bx_shape_of(updates)), updates, 2,
                                 BX_OPTS(scatter, .mode = BX_SCATTER_ADD));

    bx_shape padded = {2 + size.rank, {samples, channels}};
    for (int i = 0; i < size.rank; i++) {
        padded.dims[2 + i] = plan.padded.dims[i];
        plan.low.dims[i] *= -1;
        plan.high.dims[i] *= -1;
    }
    return bx_scope_return(scope, bx_pad(bx_reshape(sums, padded), plan.low, plan.high, NULL));
}
