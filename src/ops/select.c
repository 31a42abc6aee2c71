/* Selections whose size depends on the data, and indexing by tuples. */
#include "core/level.h"
#include "ops/axis.h"

#include <borax/index.h>
#include <borax/reduce.h>
#include <borax/sort.h>

/* The one number that a result's shape depends on. */
static bx_status read_size(bx_tensor *size, const char *way_out, int64_t *result) {
    BXI_TRY(bxi_check_input(size));
    BXI_TRY(bxi_check_concrete(size->value, "decide the shape of a result", way_out));
    return bx_to_host(size, result, sizeof *result);
}

/* Position j goes to the first place where the running count exceeds j. */
static bx_tensor *places_of(bx_tensor *running_counts, int64_t total) {
    if (bxi_failed() || bxi_shape_check(&BX_SHAPE(total))) return bxi_tensor_error();
    return bx_search_sorted(running_counts, bxi_iota(bx_device_of(running_counts), &BX_SHAPE(total)),
                            BX_OPTS(search_sorted, .after_equals = true));
}

bx_tensor *bxi_positions_of_true(bx_tensor *mask) {
    int64_t count = 0;
    bx_tensor *running = bx_cumsum(mask, 0);
    if (read_size(bx_sum(bx_slice(running, 0, -1, BX_END, 1), NULL),
                  "use bx_where, or select eagerly or slice by slice", &count))
        return bxi_tensor_error();
    return places_of(running, count);
}

bx_tensor *bx_nonzero(bx_tensor *x) {
    bx_scope scope = bxi_enter("nonzero", BX_LIST(x));
    bx_tensor *rest = bxi_positions_of_true(bx_flatten(bx_cast(x, BX_BOOL), 0, -1)), *indices[BX_MAX_RANK];
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    int rank = bx_rank(x);
    if (rank == 0) return bx_scope_return(scope, bx_zeros(BX_SHAPE(bx_numel(rest), 0), BX_LIKE(rest)));
    for (int axis = rank - 1; axis > 0; axis--) {
        indices[axis] = bx_mod(rest, bx_integer(bx_dim(x, axis)));
        rest = bx_floor_div(rest, bx_integer(bx_dim(x, axis)));
    }
    indices[0] = rest;
    return bx_scope_return(scope, bx_stack((bx_list){(size_t)rank, indices}, 1));
}

bx_tensor *bx_take_where(bx_tensor *x, bx_tensor *mask, int axis) {
    bx_scope scope = bxi_enter("take_where", BX_LIST(x, mask));
    if (bxi_failed() || bxi_check_same_device(BX_LIST(x, mask)) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    if (mask->array->dtype != BX_BOOL)
        return bxi_reject(scope, BX_ERROR_DTYPE, "the mask must be bool, not %s",
                          bx_dtype_name(mask->array->dtype));
    if (!bxi_shape_equal(&mask->array->shape, &BX_SHAPE(bx_dim(x, axis))))
        return bxi_reject(scope, BX_ERROR_SHAPE, "a mask of shape %s does not fit axis %d of %s",
                          BXI_SHAPE_TEXT(mask->array->shape), axis, BXI_SHAPE_TEXT(x->array->shape));
    return bx_scope_return(scope, bx_take(x, bxi_positions_of_true(mask), axis));
}

/* ---- Repeats and counts ---- */

static bx_tensor *repeat_evenly(bx_tensor *x, int axis, int64_t count) {
    bx_tensor *spaced = bx_unsqueeze(x, axis + 1);
    bx_shape shape = bx_shape_of(spaced);
    shape.dims[axis + 1] = count;
    return bx_flatten(bx_broadcast(spaced, shape), axis, axis + 1);
}

bx_tensor *bx_repeat_interleave(bx_tensor *x, bx_tensor *counts, int axis,
                                const bx_repeat_interleave_opts *opts) {
    bx_scope scope = bxi_enter("repeat_interleave", BX_LIST(x, counts));
    bx_repeat_interleave_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_indices(counts, "counts") ||
        bxi_check_same_device(BX_LIST(x, counts)) || bxi_axis_resolve(&axis, bx_rank(x)))
        return bx_scope_return(scope, NULL);
    if (bxi_is_number(counts))
        return bx_scope_return(scope, repeat_evenly(x, axis, counts->value->number.integer));

    int64_t size = bx_dim(x, axis), total = options.total;
    counts = bx_broadcast(counts, BX_SHAPE(size));
    bx_tensor *sum = bx_sum(counts, NULL);
    if (!total && read_size(sum, "give the options' `total`", &total)) return bx_scope_return(scope, NULL);
    bx_tensor *is_valid = bx_logical_and(bx_all(bx_greater_equal(counts, bx_integer(0)), NULL),
                                         bx_equal(sum, bx_integer(total)));
    bx_tensor *sources = bxi_indices_if(is_valid, places_of(bx_cumsum(counts, 0), total > 0 ? total : 0),
                                        size, "counts must not be negative, and must add up to any `total`");
    return bx_scope_return(scope, bx_take(x, sources, axis));
}

bx_tensor *bx_bincount(bx_tensor *indices, const bx_bincount_opts *opts) {
    bx_scope scope = bxi_enter("bincount", BX_LIST(indices));
    bx_bincount_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || bxi_check_indices(indices, "indices") ||
        bxi_check_optional(options.weights))
        return bx_scope_return(scope, NULL);
    int64_t bins = options.bins, largest = -1;
    if (!bins && bx_numel(indices) &&
        read_size(bx_cast(bx_max(indices, NULL), BX_I64), "give the options' `bins`", &largest))
        return bx_scope_return(scope, NULL);
    if (!bins) bins = largest < 0 ? 0 : largest < INT64_MAX ? largest + 1 : largest;
    bx_tensor *weights = options.weights ? options.weights : bx_integer(1);
    bx_dtype dtype = bxi_is_differentiable(bx_dtype_of(weights)) ? bx_dtype_of(weights) : BX_I64;
    bx_tensor *zeros =
        bx_zeros(BX_SHAPE(bins), BX_OPTS(tensor, .dtype = dtype, .device = bx_device_of(indices)));
    indices = bxi_failed() ? NULL : bxi_indices_from_start(indices, bins, bx_device_of(indices), "bin");
    return bx_scope_return(scope, indices ? bx_index_add(zeros, indices, weights, 0) : NULL);
}

/* ---- Tuples ---- */

/* The number of each tuple's slice, where the axes that they index count as one. NULL on failure. */
static bx_tensor *slice_numbers(const bx_tensor *x, bx_tensor *tuples) {
    if (bxi_failed() || bxi_check_indices(tuples, "indices")) return NULL;
    if (bx_rank(tuples) == 0 || bx_dim(tuples, -1) < 1 || bx_dim(tuples, -1) > bx_rank(x)) {
        bxi_raise(BX_ERROR_SHAPE, "indices of shape %s are not tuples into the first axes of %s",
                  BXI_SHAPE_TEXT(tuples->array->shape), BXI_SHAPE_TEXT(x->array->shape));
        return NULL;
    }
    bx_tensor *numbers = NULL;
    for (int axis = 0; axis < bx_dim(tuples, -1); axis++) {
        /* Taking each index from a ramp wraps the negative ones, and checks the range. */
        bx_tensor *index =
            bx_take(bxi_positions(bx_device_of(x), 1, 0, bx_dim(x, axis)), bx_select(tuples, -1, axis), 0);
        numbers = bxi_add_terms(numbers ? bx_mul(numbers, bx_integer(bx_dim(x, axis))) : NULL, index);
    }
    return numbers;
}

bx_tensor *bx_gather_nd(bx_tensor *x, bx_tensor *tuples) {
    bx_scope scope = bxi_enter("gather_nd", BX_LIST(x, tuples));
    bx_tensor *numbers = slice_numbers(x, tuples);
    return bx_scope_return(scope, numbers ? bx_take(bx_flatten(x, 0, (int)bx_dim(tuples, -1) - 1), numbers, 0)
                                          : NULL);
}

bx_tensor *bx_scatter_nd(bx_tensor *base, bx_tensor *tuples, bx_tensor *updates,
                         const bx_scatter_opts *opts) {
    bx_scope scope = bxi_enter("scatter_nd", BX_LIST(base, tuples, updates));
    bx_tensor *numbers = slice_numbers(base, tuples);
    if (!numbers) return bx_scope_return(scope, NULL);
    bx_tensor *slices = bx_flatten(base, 0, (int)bx_dim(tuples, -1) - 1);
    return bx_scope_return(
        scope, bx_reshape(bx_index_scatter(slices, numbers, updates, 0, opts), bx_shape_of(base)));
}
