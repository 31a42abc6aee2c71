/* What the backward pass needs to know of slices. */
#ifndef BORAX_OPS_SLICE_H
#define BORAX_OPS_SLICE_H

#include "core/op.h"

/* Whether an op, with these attributes, takes a run of neighbouring positions. If so, says where it starts.
 */
bool bxi_takes_a_run(const bxi_op *op, const void *attrs, int *axis, int64_t *start);

#endif
