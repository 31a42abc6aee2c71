/* Capturing a thread's launches as a CUDA graph, and replaying it. */
#ifndef BORAX_CUDA_RUNTIME_GRAPH_H
#define BORAX_CUDA_RUNTIME_GRAPH_H

#include "backend/cuda/runtime/allocator.h"

struct bxi_cuda_graph {
    bxi_object object;
    const bxi_gpu *gpu;
    uint64_t number;
    CUgraphExec executable;
    bxi_cuda_block *blocks; /* allocated and released during the capture */
    bxi_cuda_fault *fault;  /* NULL unless a kernel checks indices */
    bool writes_long_lived; /* a launch so far has a variable or a folded value as an output */
    void **kept;
    size_t kept_count, kept_capacity;
};

bx_status bxi_cuda_capture_begin(int index);
bx_status bxi_cuda_capture_end(int index, bx_status status, bxi_object **result);
bx_status bxi_cuda_replay(bxi_object *object);

/* If the stream is capturing, has its graph retain a counted object, such as a plan. */
bx_status bxi_cuda_graph_keep(bxi_stream *stream, void *object);

#endif
