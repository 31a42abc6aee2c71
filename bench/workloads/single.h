/* Single ops at any size, named OP[-grad]:SIZES[:PRECISION][:nhwc]. bench/peers/single.py mirrors them. */
#ifndef BORAX_BENCH_SINGLE_H
#define BORAX_BENCH_SINGLE_H

#include "kinds.h"

struct single_op {
    const char *name;
    const char *sizes; /* what they stand for, such as "NxCxHxW" */
    const workload_kind *kind;
    bx_tensor *(*apply)(const subject *self, bx_tensor *const *in);
    void (*set_up)(subject *self); /* by default, the one input has those sizes */
};

extern const single_op single_ops[];
extern const size_t single_op_count;

/* They differ in what the result is checked against. */
extern const workload_kind single_composed, single_kernel, single_exact;

bool parse_single_workload(const char *name, workload *found);

#endif
