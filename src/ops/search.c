/* Ops that look values up in sorted order: searches, distinct values and weighted draws. */
#include "ops/axis.h"
#include "ops/results.h"

#include <borax/index.h>
#include <borax/random.h>
#include <borax/reduce.h>
#include <borax/sort.h>

/* ---- Searching ---- */

static bx_status infer_search(const bxi_call *call, bxi_array *out) {
    const bxi_array *values = call->in[1]->array;
    *out = bxi_array_dense(BX_I64, values->device, &values->shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

static const bxi_op op_search = {
    .name = "search_sorted",
    .attrs_size = sizeof(bxi_axis_attrs),
    .flags = BXI_OP_NO_GRADIENT,
    .infer = infer_search,
    .kernel = BXI_KERNEL_SEARCH,
    .vmap = bxi_vmap_along_axis,
};

bx_tensor *bx_search_sorted(bx_tensor *sorted, bx_tensor *values, const bx_search_sorted_opts *opts) {
    bx_scope scope = bxi_enter("search_sorted", BX_LIST(sorted, values));
    bx_search_sorted_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    int last = bx_rank(sorted) - 1;
    bx_shape shape = bx_shape_of(values), lines = last > 0 ? shape : BX_SHAPE(0);
    if (last >= 0) lines.dims[last] = bx_dim(sorted, last);
    if (!bxi_shape_equal(&lines, &sorted->array->shape))
        return bxi_reject(
            scope, BX_ERROR_SHAPE,
            "sorted lines of shape %s are neither one vector, nor one for each line of values %s",
            BXI_SHAPE_TEXT(sorted->array->shape), BXI_SHAPE_TEXT(shape));
    /* A bx_integer may be beyond the range of the lines' own dtype. */
    bx_dtype dtype = bxi_promote(BX_LIST(sorted, values));
    bx_dtype wide = bxi_is_differentiable(dtype) ? bxi_compute_dtype(dtype) : BX_I64;
    values = bxi_as_dtype(bxi_convert(values, bxi_is_number(values) && bxi_is_float(dtype) ? dtype : wide,
                                      bx_device_of(sorted)),
                          wide);
    bxi_axis_attrs attrs = {.axis = last, .descending = options.after_equals};
    bx_tensor *places = bxi_apply(
        &op_search, &attrs, BX_LIST(bxi_as_dtype(sorted, wide), last ? values : bx_flatten(values, 0, -1)));
    return bx_scope_return(scope, bxi_as_shape(places, &shape));
}

/* ---- Distinct values ---- */

enum {
    VALUES,
    FIRST,
    INVERSE,
    COUNTS,
    UNIQUE_RESULTS
};

/* Sorts are stable, so sorting rows by each column, from the last, orders them as words are. */
static bx_tensor *order_of_rows(bx_tensor *rows) {
    bx_tensor *order = bxi_iota(bx_device_of(rows), &BX_SHAPE(bx_dim(rows, 0)));
    for (int64_t column = bx_dim(rows, 1) - 1; column >= 0 && !bxi_failed(); column--) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *keys = bx_gather(bx_select(rows, 1, column), order, 0);
        bx_tensor *next = bx_scope_return(scope, bx_gather(order, bx_argsort(keys, 0, NULL), 0));
        bx_free(order);
        order = next;
    }
    return order;
}

static void find_distinct(bx_tensor *x, int axis, bx_tensor **results) {
    int64_t count = bx_dim(x, axis);
    bx_tensor *rows = bx_move_axis(bx_stop_gradient(x), axis, 0);
    rows = bx_reshape(rows, BX_SHAPE(count, count ? bx_numel(x) / count : 0));
    bx_tensor *order = order_of_rows(rows), *sorted = bx_take(rows, order, 0);
    bx_tensor *is_first = bx_logical_not(bxi_iota(bx_device_of(x), &BX_SHAPE(count)));
    bx_tensor *is_new =
        bx_logical_or(is_first, bx_any(bx_not_equal(sorted, bx_roll(sorted, 0, 1)), BX_OVER(1)));
    bx_tensor *starts = bx_squeeze(bx_nonzero(is_new), 1);
    bx_tensor *ends = bx_slice(
        bx_concat(BX_LIST(starts, bx_full(BX_SHAPE(1), (double)count, BX_LIKE(starts))), 0), 0, 1, BX_END, 1);
    results[FIRST] = bx_gather(order, starts, 0);
    results[VALUES] = bx_take(x, results[FIRST], axis);
    results[INVERSE] = bx_scatter(order, order, bx_sub(bx_cumsum(is_new, 0), bx_integer(1)), 0, NULL);
    results[COUNTS] = bx_sub(ends, starts);
}

bx_status bx_unique(bx_tensor *x, bx_tensor **values, bx_tensor **first, bx_tensor **inverse,
                    bx_tensor **counts, const bx_unique_opts *opts) {
    bx_scope scope = bxi_enter("unique", BX_LIST(x));
    bx_unique_opts options;
    bx_tensor *results[UNIQUE_RESULTS] = {NULL};
    if (!bxi_failed() && !BXI_READ_OPTIONS(options, opts)) {
        if (!options.slices) {
            find_distinct(bx_flatten(x, 0, -1), 0, results);
            results[INVERSE] = bx_reshape(results[INVERSE], bx_shape_of(x));
        } else if (bxi_axis_resolve(&options.axis, bx_rank(x)) == BX_OK) {
            find_distinct(x, options.axis, results);
        }
    }
    return bxi_return_to_places(scope, results, (bx_tensor * *[]){values, first, inverse, counts},
                                UNIQUE_RESULTS);
}

/* ---- Weighted draws ---- */

static bx_tensor *fractions(bx_tensor *generator, bx_shape shape) {
    return bx_uniform(generator, shape, 0, 1, BX_OPTS(tensor, .dtype = BX_F64));
}

/* A draw's class is the count of running totals that it reaches, so one of no weight is never drawn. */
static bx_tensor *draw_with_replacement(bx_tensor *generator, bx_tensor *weights, int64_t count) {
    bx_tensor *totals = bx_cumsum(weights, -1);
    bx_shape shape = bx_shape_of(weights);
    shape.dims[shape.rank - 1] = count;
    bx_tensor *draws = bx_mul(fractions(generator, shape), bx_slice(totals, -1, -1, BX_END, 1));
    return bx_search_sorted(totals, draws, BX_OPTS(search_sorted, .after_equals = true));
}

/* Each class waits a time that is exponential at the rate of its weight, and the first to come are drawn. */
static bx_tensor *draw_without_replacement(bx_tensor *generator, bx_tensor *weights, int64_t count) {
    bx_tensor *waits = bx_neg(bx_log(fractions(generator, bx_shape_of(weights)))), *classes;
    bx_top_k(bx_div(weights, waits), -1, count, NULL, &classes, NULL);
    return classes;
}

bx_tensor *bx_multinomial(bx_tensor *generator, bx_tensor *weights, int64_t count,
                          const bx_multinomial_opts *opts) {
    bx_scope scope = bxi_enter("multinomial", BX_LIST(generator, weights));
    bx_multinomial_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_same_device(BX_LIST(generator, weights)))
        return bx_scope_return(scope, NULL);
    int64_t needed = options.without_replacement && count > 1 ? count : 1;
    if (count < 0 || bx_rank(weights) == 0 || bx_dim(weights, -1) < needed)
        return bxi_reject(scope, BX_ERROR_SHAPE,
                          "%" PRId64 " classes cannot be drawn from weights of shape %s", count,
                          BXI_SHAPE_TEXT(weights->array->shape));
    weights = bx_cast(bx_stop_gradient(weights), BX_F64);
    bx_tensor *is_weight = bx_logical_and(bx_isfinite(weights), bx_greater_equal(weights, bx_scalar(0)));
    bx_tensor *has_enough =
        bx_greater_equal(bx_sum(bx_greater(weights, bx_scalar(0)), BX_OVER_KEEP(-1)), bx_integer(needed));
    bx_tensor *is_valid = bx_logical_and(bx_all(is_weight, BX_OVER_KEEP(-1)), has_enough);
    bx_tensor *classes = (options.without_replacement ? draw_without_replacement
                                                      : draw_with_replacement)(generator, weights, count);
    return bx_scope_return(
        scope, bxi_indices_if(is_valid, classes, bx_dim(weights, -1),
                              "weights must be finite and not negative, and enough of each row positive"));
}
