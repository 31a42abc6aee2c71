/* Shorthands for the functions of a row of the op harness, whose bodies see `in` and `data`. */
#ifndef BORAX_TESTS_ROWS_H
#define BORAX_TESTS_ROWS_H

#include "base/object.h"
#include "support/harness.h"

#define ROW_FUNCTION(name, expression)                                                                       \
    static bx_tensor *name(bx_tensor *const *in, __attribute__((unused)) const void *data) {                 \
        return expression;                                                                                   \
    }

/* The result gets the dtype of the first input. */
#define CAST_ROW_FUNCTION(name, expression) ROW_FUNCTION(name, bx_cast(expression, bx_dtype_of(in[0])))

#define REFERENCE(name) static host_array name(const host_array *in, __attribute__((unused)) const void *data)

#define assert_within(x, expected, tolerance)                                                                \
    check_matches(__FILE__, __LINE__, #x, (x), host_read(expected), tolerance)

#endif
