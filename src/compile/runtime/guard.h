/* What a plan was traced for, and whether that still holds. */
#ifndef BORAX_COMPILE_RUNTIME_GUARD_H
#define BORAX_COMPILE_RUNTIME_GUARD_H

#include "transform/graph.h"

/* Plain data with no padding, to be compared as bytes. */
typedef struct bxi_signature {
    size_t bytes;
    struct bxi_input_signature *inputs; /* after them, one more for the thread's settings */
} bxi_signature;

/* In memory that the innermost scope frees. */
bx_status bxi_signature_of(bx_list inputs, bxi_signature *signature);

/* Whether every flag that the trace read, and every variable's dtype, device and layout, is as it was. */
bool bxi_guards_hold(const bxi_graph *trace);

/* Leaves each flag as the callback would have. */
void bxi_repeat_flag_changes(const bxi_graph *trace);

/* Raises an error that describes the first difference between two traces of one callback. */
bx_status bxi_check_same_trace(const bxi_graph *earlier, const bxi_graph *now);

#endif
