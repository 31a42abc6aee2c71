/*
 * The op harness. A row gives an op, an independent reference and input shapes. On every device it is checked
 * for: values in each dtype; gradients in each dtype against the CPU's in f64; vjp and jvp against finite
 * differences, to second order; vmap against a loop; compiled against eager; an ONNX export against eager;
 * strided and channels-last inputs; and empty, size-1 and odd sizes. Fresh memory is poisoned throughout.
 */
#ifndef BORAX_TESTS_HARNESS_H
#define BORAX_TESTS_HARNESS_H

#include "support/tensors.h"

#include <math.h>
#include <stdlib.h>

/* In an input's shape: a size that the harness varies, the same in all inputs. It is usually 3. */
#define ANY (-1)

enum {
    OP_MOST_INPUTS = 6
};

typedef struct op_input {
    bx_shape shape;
    double low, high; /* the range of its values; -2 to 2 by default. Integers are rounded down */
    bx_dtype dtype;   /* for indices and masks; by default the dtype under test */
} op_input;

/* `.inputs = {INPUT(ANY, 4), {{1, {4}}, 0, 5, BX_I64}}`. A rank-0 input needs a range, to be told from none.
 */
#define DIMS(...)                                                                                            \
    {                                                                                                        \
        BX_COUNT_OF(int64_t, __VA_ARGS__), {                                                                 \
            __VA_ARGS__                                                                                      \
        }                                                                                                    \
    }
#define INPUT(...)                                                                                           \
    { DIMS(__VA_ARGS__) }

typedef enum op_trait {
    OP_INTEGERS = 1 << 0,       /* it is checked on the integer dtypes too, where the reference wraps */
    OP_BOOLS = 1 << 1,          /* and on bools, where a bool result is the reference's truth */
    OP_DATA_DEPENDENT = 1 << 2, /* its shape depends on values, so vmap and compile must refuse it */
    OP_RANDOM = 1 << 3, /* draws differ between slices and a plan's calls, so those are not compared */
    OP_HOLDS_A_FACTOR = 1 << 4, /* its gradient takes a factor as constant, so finite differences disagree */
} op_trait;

typedef struct op_row {
    const char
        *name; /* the public function's without "bx_", and optionally "/" and what sets the row apart */
    bx_tensor *(*run)(bx_tensor *const *in, const void *data);
    /* The reference, in plain C: either the whole result, or one element from the broadcast inputs' elements.
     */
    host_array (*reference)(const host_array *in, const void *data);
    double (*element)(const double *in, const void *data);
    op_input inputs[OP_MOST_INPUTS];
    const void *data;
    unsigned traits;
    bx_dtype result; /* its dtype for float inputs, if that is not theirs */
} op_row;

void op_rows_register(const char *file, const op_row *rows, size_t count);

/* Follows a file's table of rows. */
#define REGISTER_OP_ROWS(table)                                                                              \
    __attribute__((constructor)) static void register_##table(void) {                                        \
        op_rows_register(__FILE__, table, sizeof(table) / sizeof((table)[0]));                               \
    }

/* For the test that every op has a row. */
size_t op_row_count(void);
const op_row *op_row_at(size_t index);

/* Runs a row and its first and second derivatives once, on the CPU. */
void op_row_exercise(const op_row *row);

#endif
