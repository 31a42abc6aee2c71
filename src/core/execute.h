/* The bottom of the stack: turns an op into views, allocations and launches. */
#ifndef BORAX_CORE_EXECUTE_H
#define BORAX_CORE_EXECUTE_H

#include "core/op.h"

/* Takes the allocations and launches in place of the backends, so that a plan can be made of them. */
typedef struct bxi_sink {
    bxi_storage *(*allocate)(struct bxi_sink *sink, bx_device device, size_t bytes);
    /* `call` is the op being run, or NULL for a copy that dispatch itself needs. */
    bx_status (*launch)(struct bxi_sink *sink, const bxi_launch *launch, const bxi_call *call);
} bxi_sink;

void bxi_execute(const bxi_call *call);

/* Sets call->out to symbolic values with the right shapes, and runs nothing. The inputs may be anything. */
void bxi_execute_shapes(const bxi_call *call);

/* Whether execution is finding shapes only. */
bool bxi_finding_shapes(void);

/* The rest go to the sink in force. */

/* A value with fresh, uninitialised storage and the dense array's strides. NULL on failure. */
bxi_value *bxi_allocate_value(const bxi_array *array);

bx_status bxi_submit(const bxi_launch *launch, const bxi_call *call);

/* Copies any value that is not symbolic into a view, broadcasting and converting it. */
bx_status bxi_write_into(const bxi_array *target, const bxi_value *source);

/* A stored copy of `source`, laid out as the dense array. NULL on failure. */
bxi_value *bxi_materialise(const bxi_value *source, const bxi_array *layout);

#endif
