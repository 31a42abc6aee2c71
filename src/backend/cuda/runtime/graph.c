#include "backend/cuda/runtime/graph.h"

#include "backend/cuda/runtime/fault.h"
#include "base/memory.h"

static void destroy(void *object) {
    bxi_cuda_graph *graph = object;
    if (bxi_cuda_is_forked()) return;
    /* The driver lets a replay in flight finish, and the blocks remember the stream that runs it. */
    if (graph->executable && bxi_gpu_bind(graph->gpu) == CUDA_SUCCESS)
        bxi_driver.cuGraphExecDestroy(graph->executable);
    for (bxi_cuda_block *block = graph->blocks, *next = NULL; block; block = next) {
        next = block->next;
        bxi_cuda_block_free(graph->gpu, block);
    }
    for (size_t i = 0; i < graph->kept_count; i++) bxi_release(graph->kept[i]);
    bxi_release(graph->fault);
    free(graph->kept);
    free(graph);
}

bx_status bxi_cuda_capture_begin(int index) {
    static atomic_uint_fast64_t captures;
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(index, &stream));
    if (stream->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "this thread is already capturing on cuda:%d", index);
    BXI_TRY(bxi_stream_join(stream));
    /* Capturing needs a handle of its own, since other threads record events on the usual one at any time. */
    if (!stream->capture_handle)
        BXI_TRY(BXI_DRIVER(cuStreamCreate, &stream->capture_handle, CU_STREAM_NON_BLOCKING));
    bxi_cuda_graph *graph = bxi_calloc(1, sizeof *graph);
    if (!graph) return BX_ERROR_MEMORY;
    bxi_object_init(&graph->object, destroy);
    graph->gpu = stream->gpu;
    graph->number = ++captures;
    /* The relaxed mode allows allocating and loading kernels meanwhile, on every thread. */
    bx_status status =
        BXI_DRIVER(cuStreamBeginCapture, stream->capture_handle, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (status == BX_OK)
        stream->graph = graph;
    else
        bxi_release(graph);
    return status;
}

bx_status bxi_cuda_capture_end(int index, bx_status status, bxi_object **result) {
    bxi_stream *stream = bxi_stream_peek(index);
    if (result) *result = NULL;
    if (!stream || !stream->graph)
        return bxi_fail(BX_ERROR_ARGUMENT, "this thread is not capturing on cuda:%d", index);
    bxi_cuda_graph *graph = stream->graph;
    bxi_gpu_bind(stream->gpu);
    bx_status joined = bxi_stream_join(stream);
    if (status == BX_OK) status = joined;
    stream->graph = NULL;

    CUgraph recording = NULL;
    CUresult ended = bxi_driver.cuStreamEndCapture(stream->capture_handle, &recording);
    if (status == BX_OK) status = bxi_driver_check(ended, "cuStreamEndCapture");
    if (status == BX_OK) status = BXI_DRIVER(cuGraphInstantiateWithFlags, &graph->executable, recording, 0);
    if (recording) bxi_driver.cuGraphDestroy(recording);
    if (status == BX_OK && result)
        *result = &graph->object;
    else
        bxi_release(graph);
    return status;
}

bx_status bxi_cuda_replay(bxi_object *object) {
    bxi_cuda_graph *graph = (bxi_cuda_graph *)object;
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(graph->gpu->index, &stream));
    if (stream->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "cannot replay a CUDA graph while capturing another");
    BXI_TRY(bxi_stream_check_connected(stream));
    for (bxi_cuda_block *block = graph->blocks; block; block = block->next)
        BXI_TRY(bxi_stream_write(stream, &block->usage));
    if (graph->fault) BXI_TRY(bxi_cuda_fault_watch(stream, graph->fault));
    BXI_TRY(BXI_DRIVER(cuGraphLaunch, graph->executable, stream->handle));
    return bxi_stream_publish(stream);
}

bx_status bxi_cuda_graph_keep(bxi_stream *stream, void *object) {
    bxi_cuda_graph *graph = stream->graph;
    if (!graph) return BX_OK;
    BXI_TRY(bxi_reserve(&graph->kept, &graph->kept_capacity, graph->kept_count + 1, sizeof(void *)));
    graph->kept[graph->kept_count++] = bxi_retain(object);
    return BX_OK;
}
