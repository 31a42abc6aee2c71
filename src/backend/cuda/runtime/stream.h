/*
 * A lane is one ordered line of work on one GPU, with the library handles and plans that serve it. A thread
 * holds a lane until it exits, when the next new thread takes it over. Lanes are never destroyed.
 */
#ifndef BORAX_CUDA_RUNTIME_STREAM_H
#define BORAX_CUDA_RUNTIME_STREAM_H

#include "backend/cuda/runtime/device.h"
#include "base/cache.h"

enum {
    BXI_LANE_BITS = 64
};

typedef struct bxi_lane bxi_lane;
typedef struct bxi_cuda_graph bxi_cuda_graph;
typedef struct bxi_cuda_fault bxi_cuda_fault;

/* A moment in another lane that a lane has waited for. */
typedef struct bxi_lane_moment {
    const bxi_lane *lane;
    uint64_t time;
} bxi_lane_moment;

struct bxi_lane {
    const bxi_gpu *gpu;
    bxi_lane *next, *next_idle;
    int slot; /* its bit in a set of lanes. Beyond BXI_LANE_BITS lanes, several share one */

    pthread_mutex_t lock; /* other threads hold it to read the next four */
    CUstream own_stream, stream;
    CUevent event;
    uint64_t time; /* counts the waits for this lane */

    bxi_lane_moment seen[BXI_LANE_BITS];

    bxi_cuda_graph *graph; /* the one being captured, or NULL */
    CUstream capture_stream;

    CUstream side_stream; /* for work that runs beside the lane's, from a fork until a join */
    CUevent side_event;
    bool is_forked;

    bxi_cuda_fault *fault;
    bxi_cuda_fault **watched; /* what kernels may have written since the last wait */
    size_t watched_count, watched_capacity;

    void *cudnn, *cublas;
    CUstream cudnn_stream;
    CUevent timers[2];
    bxi_cache functions, convolutions, products;
    struct bxi_cuda_pool *pools;
};

/* Who has queued work on a piece of memory. Starts zeroed. */
typedef struct bxi_cuda_usage {
    _Atomic(bxi_lane *) writer;
    atomic_uint_fast64_t written_by; /* a time of the writer's after the write; zero until a reader asks */
    atomic_uint_fast64_t lanes;      /* the writer, and every reader since */
} bxi_cuda_usage;

/* This thread's lane on an opened GPU, whose context becomes current. */
bx_status bxi_lane_enter(int index, bxi_lane **lane);

/* This thread's lane if it has one, else NULL. */
bxi_lane *bxi_lane_peek(int index);

/* Where launches go. */
static inline CUstream bxi_lane_stream(const bxi_lane *lane) {
    return lane->graph ? lane->capture_stream : lane->stream;
}

bx_status bxi_lane_set_stream(bxi_lane *lane, CUstream stream);

/* Unless it has them already. */
bx_status bxi_lane_create_timers(bxi_lane *lane);

/* Call after queuing work, so that other lanes can wait for it. */
bx_status bxi_lane_publish(bxi_lane *lane);

/* Orders the lane's later work after all that `other` has queued. `time` may be NULL. */
bx_status bxi_lane_follow(bxi_lane *lane, bxi_lane *other, uint64_t *time);

/* Orders the lane's next work, which reads or writes the memory, after the work that it conflicts with. */
bx_status bxi_lane_read(bxi_lane *lane, bxi_cuda_usage *usage);
bx_status bxi_lane_write(bxi_lane *lane, bxi_cuda_usage *usage);

/* Orders the side stream after the lane's work so far, and the reverse. The end of a capture joins too. */
bx_status bxi_lane_fork(bxi_lane *lane);
bx_status bxi_lane_join(bxi_lane *lane);

/* For good: makes every lane's waits and replays fail, because the GPU's results can no longer be trusted. */
void bxi_lanes_cut_off(const bxi_gpu *gpu, const char *reason);
bx_status bxi_lane_check_connected(const bxi_lane *lane);

/* Blocks until the lane's work is done, and raises what its kernels found. */
bx_status bxi_lane_wait(bxi_lane *lane);

/* Blocks until a set of lanes has done the work queued so far. Raises nothing. */
void bxi_lanes_drain(const bxi_gpu *gpu, uint64_t lanes);

#endif
