/*
 * Some exporters store the numbers in a model's formulas as variables. A plan builds those in, so that
 * patterns can read them, and is used only while they keep their values.
 */
#ifndef BORAX_COMPILE_GRAPH_LITERALS_H
#define BORAX_COMPILE_GRAPH_LITERALS_H

#include "transform/graph.h"

typedef struct bxi_literal {
    size_t variable; /* of the trace */
    double value;
    atomic_uint_fast64_t stamp; /* with which the variable was last seen to have it */
} bxi_literal;

typedef struct bxi_literals {
    bxi_literal *items; /* the owner frees them */
    size_t count;
} bxi_literals;

/* The trace with constants in place of the literals that it reads, which replace `literals`. NULL on failure.
 */
bxi_graph *bxi_build_in_literals(bxi_graph *trace, bxi_literals *literals);

/* It waits for the device only after a variable has been written. */
bool bxi_literals_hold(const bxi_graph *trace, const bxi_literals *literals);

#endif
