/* Random arrays, and their elements by index, for testing kernels against plain loops. */
#ifndef BORAX_TESTS_CPU_ARRAYS_H
#define BORAX_TESTS_CPU_ARRAYS_H

#include "core/kernel.h"
#include "support/test.h"

/*
 * Runs `trial` for each seed below `count`, with each instruction set, and frees the arrays that it made.
 * Seeds differ in their thread count too, and in whether results are streamed.
 */
void run_trials(void (*trial)(void), int count);

/* Names what the trial is doing, for the message of a failure. */
void describe_trial(const char *description);

/* From `low` to `high`, both included. */
int64_t draw(int64_t low, int64_t high);
#define DRAW_FROM(choices) ((choices)[draw(0, (int64_t)BXI_COUNT(choices) - 1)])

bx_dtype draw_dtype(void);
bx_dtype draw_float_dtype(void);

/* Uninitialised, and dense in a random layout. */
bxi_array dense_array(bx_dtype dtype, const bx_shape *shape);

/* Whole numbers from `low` to `high`, in a view that may be permuted, stepped or reversed. */
bxi_array random_array(bx_dtype dtype, const bx_shape *shape, int64_t low, int64_t high);

/* Zeroed, and freed with the trial's arrays. */
double *zeroed_values(int64_t count);

/* Positions count elements in row-major order. */
void unravel(const bx_shape *shape, int64_t position, int64_t *index);
int64_t ravel(const bx_shape *shape, const int64_t *index);
double element_at(const bxi_array *array, int64_t position);
void set_element(const bxi_array *array, int64_t position, double value);
double *elements_of(const bxi_array *array);

/* What a cast to `dtype` makes of a number within its range. */
double rounded_to(bx_dtype dtype, double value);

/* Checks each element against `expected`, rounded to the array's dtype, within `tolerance` times 1 + its
 * size. */
void expect_elements(const bxi_array *array, const double *expected, double tolerance);

/* Two units in the last place of the dtype, or for the wider floats what a short sum can lose. */
double rounding_of(bx_dtype dtype);

size_t cpu_bytes_in_use(void);

/* In some trials each allocation fails once first, which must give an error and leak nothing. */
void run_despite_failures(bx_status (*run)(const bxi_launch *launch), const bxi_launch *launch);

bx_status launch_on_cpu(bxi_kernel kernel, const void *attrs, const bxi_array *in, int in_count,
                        const bxi_array *out, int out_count);

#endif
