#include "backend/cuda/runtime/graph.h"

#include "backend/cuda/runtime/fault.h"
#include "base/memory.h"

static void destroy(void *object) {
    bxi_cuda_graph *graph = object;
    if (bxi_cuda_is_forked()) return;
    /* The driver lets a replay in flight finish, and the blocks remember the lane that runs it. */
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
    bxi_lane *lane = NULL;
    BXI_TRY(bxi_lane_enter(index, &lane));
    if (lane->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "this thread is already capturing on cuda:%d", index);
    BXI_TRY(bxi_lane_join(lane));
    /* A stream of its own, since other threads record events on the lane's at any time. */
    if (!lane->capture_stream)
        BXI_TRY(BXI_DRIVER(cuStreamCreate, &lane->capture_stream, CU_STREAM_NON_BLOCKING));
    bxi_cuda_graph *graph = bxi_calloc(1, sizeof *graph);
    if (!graph) return BX_ERROR_MEMORY;
    bxi_object_init(&graph->object, destroy);
    graph->gpu = lane->gpu;
    graph->number = ++captures;
    /* The relaxed mode allows allocating and loading kernels meanwhile, on every thread. */
    bx_status status = BXI_DRIVER(cuStreamBeginCapture, lane->capture_stream, CU_STREAM_CAPTURE_MODE_RELAXED);
    if (status == BX_OK)
        lane->graph = graph;
    else
        bxi_release(graph);
    return status;
}

bx_status bxi_cuda_capture_end(int index, bx_status status, bxi_object **result) {
    bxi_lane *lane = bxi_lane_peek(index);
    if (result) *result = NULL;
    if (!lane || !lane->graph)
        return bxi_fail(BX_ERROR_ARGUMENT, "this thread is not capturing on cuda:%d", index);
    bxi_cuda_graph *graph = lane->graph;
    bxi_gpu_bind(lane->gpu);
    bx_status joined = bxi_lane_join(lane);
    if (status == BX_OK) status = joined;
    lane->graph = NULL;

    CUgraph recording = NULL;
    CUresult ended = bxi_driver.cuStreamEndCapture(lane->capture_stream, &recording);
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
    bxi_lane *lane = NULL;
    BXI_TRY(bxi_lane_enter(graph->gpu->index, &lane));
    if (lane->graph)
        return bxi_fail(BX_ERROR_TRANSFORM, "cannot replay a CUDA graph while capturing another");
    BXI_TRY(bxi_lane_check_connected(lane));
    for (bxi_cuda_block *block = graph->blocks; block; block = block->next)
        BXI_TRY(bxi_lane_write(lane, &block->usage));
    if (graph->fault) BXI_TRY(bxi_cuda_fault_watch(lane, graph->fault));
    BXI_TRY(BXI_DRIVER(cuGraphLaunch, graph->executable, lane->stream));
    return bxi_lane_publish(lane);
}

bx_status bxi_cuda_graph_keep(bxi_lane *lane, void *object) {
    bxi_cuda_graph *graph = lane->graph;
    if (!graph) return BX_OK;
    BXI_TRY(bxi_reserve(&graph->kept, &graph->kept_capacity, graph->kept_count + 1, sizeof(void *)));
    graph->kept[graph->kept_count++] = bxi_retain(object);
    return BX_OK;
}
