/*
 * Indices out of range, and matrices that have no answer. A kernel notes one in pinned host memory and
 * carries on; the next wait reports it.
 */
#ifndef BORAX_CUDA_RUNTIME_FAULT_H
#define BORAX_CUDA_RUNTIME_FAULT_H

#include "backend/cuda/runtime/common_shared.h"
#include "backend/cuda/runtime/stream.h"
#include "core/linalg.h"

/* What the current op's kernel needs to check indices into an axis of `size`. */
bx_status bxi_cuda_fault_bounds(bxi_stream *stream, int64_t size, bxi_cuda_bounds *bounds);

/* Likewise, to note the place of a flawed matrix among `count`. */
bx_status bxi_cuda_fault_flaw(bxi_stream *stream, bxi_flaw flaw, int64_t count, bxi_cuda_bounds *bounds);

/* Has the stream's next wait look at a record. */
bx_status bxi_cuda_fault_watch(bxi_stream *stream, bxi_cuda_fault *fault);

/* Has a stream that reads another's results look at that one's records too. The first to wait reports them.
 */
bx_status bxi_cuda_fault_inherit(bxi_stream *reader, const bxi_stream *writer);

/* Raises, and forgets, what was noted. The stream's work is done. */
bx_status bxi_cuda_fault_report(bxi_stream *stream);

#endif
