/* Compiling a function with some of the passes, and reading its plan. */
#ifndef BORAX_TESTS_COMPILE_PLANS_H
#define BORAX_TESTS_COMPILE_PLANS_H

#include "support/tensors.h"

typedef struct plan_report {
    char text[1 << 15];
    long launches, arena_bytes;
} plan_report;

typedef struct trial {
    bx_tensor *(*f)(bx_tensor *x, bx_tensor *const *captured);
    bx_tensor *x, *captured[6];
} trial;

/* Compiles with only the passes that `wanted` names, and checks the result against the eager one. */
void compile_with(trial *self, const char *wanted, plan_report *report);

/* Defines a trial's function of `x` and the captured tensors `c`. */
#define FUNCTION(name, expression)                                                                           \
    static bx_tensor *name(bx_tensor *x, bx_tensor *const *c) {                                              \
        (void)c;                                                                                             \
        return expression;                                                                                   \
    }

#endif
