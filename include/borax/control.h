/*
 * Loops and branches that stay loops and branches under bx_compile. A callback is traced once and compiled,
 * however often it runs, so it cannot read its values on the host. It may capture tensors and modules, which
 * get their gradients, and may draw random numbers and assign variables. All of them are on one device.
 */
#ifndef BORAX_CONTROL_H
#define BORAX_CONTROL_H

#include <borax/transform.h>

BX_BEGIN_DECLS

typedef struct bx_scan_opts {
    size_t size;
    int64_t steps; /**< how many to take when there is nothing to scan */
    bool reverse;  /**< go from the last slice to the first; stacked results stay in the slices' order */
} bx_scan_opts;

/**
 * Runs `f` for each position along the first axis of the tensors in `scanned`. It gets the carried values and
 * then a slice of each; it gives the next carried values, of the same shapes and dtypes, and then any other
 * results. `outputs` gets the last carried values, and then those other results, stacked along a first axis.
 *
 * The backward pass keeps the carried values of each step, and recomputes the rest.
 */
BX_API bx_status bx_scan(bx_function f, void *context, bx_list carried, bx_list scanned, bx_tensor **outputs,
                         size_t output_count, const bx_scan_opts *opts);

/** Gives one bool. */
typedef bx_tensor *(*bx_condition)(bx_list carried, void *context);

typedef struct bx_while_opts {
    size_t size;
    int64_t max_steps; /**< stop after so many. With it, gradients can be compiled; without it, only eager */
} bx_while_opts;

/**
 * Replaces the carried values by what `f` makes of them, for as long as `holds` of them. `outputs` gets the
 * last ones. Each step waits for a GPU. Under bx_vmap, each slice stops at its own step.
 */
BX_API bx_status bx_while(bx_condition holds, bx_function f, void *context, bx_list carried,
                          bx_tensor **outputs, const bx_while_opts *opts);

/**
 * Runs only one of two functions, whose outputs are alike, by a predicate that is one bool. It waits for a
 * GPU. Under bx_vmap, a function that any slice chooses is run for all, as if by bx_where.
 */
BX_API bx_status bx_cond(bx_tensor *predicate, bx_function if_true, bx_function if_false, void *context,
                         bx_list inputs, bx_tensor **outputs, size_t output_count);

BX_END_DECLS

#endif
