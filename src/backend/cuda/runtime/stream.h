/*
 * A context's ordered work on one GPU: a CUDA stream, with the library handles and plans that serve it. It
 * moves between threads with its context, and when that ends, the next new one takes it over. Streams are
 * never destroyed.
 */
#ifndef BORAX_CUDA_RUNTIME_STREAM_H
#define BORAX_CUDA_RUNTIME_STREAM_H

#include "backend/cuda/runtime/device.h"
#include "base/cache.h"

enum {
    BXI_STREAM_BITS = 64
};

typedef struct bxi_stream bxi_stream;
typedef struct bxi_cuda_graph bxi_cuda_graph;
typedef struct bxi_cuda_fault bxi_cuda_fault;

/* A moment in another stream that a stream has waited for. */
typedef struct bxi_stream_moment {
    const bxi_stream *stream;
    uint64_t time;
} bxi_stream_moment;

struct bxi_stream {
    const bxi_gpu *gpu;
    bxi_stream *next, *next_idle;
    int slot; /* its bit in a set of streams. Beyond BXI_STREAM_BITS streams, several share one */

    pthread_mutex_t lock;        /* other threads hold it to read the next four */
    CUstream own_handle, handle; /* `handle` is the one in use, which bx_set_stream may have given */
    CUevent event;
    uint64_t time; /* counts the waits for this stream */

    bxi_stream_moment seen[BXI_STREAM_BITS];

    bxi_cuda_graph *graph; /* the one being captured, or NULL */
    CUstream capture_handle;

    CUstream side_handle; /* for work that runs beside the stream's, from a fork until a join */
    CUevent side_event;
    bool is_forked;

    bxi_cuda_fault *fault;
    bxi_cuda_fault **watched; /* what kernels may have written since the last wait */
    size_t watched_count, watched_capacity;

    /* Pinned memory for small uploads, in two halves, and for each an event after the last copy from it. */
    char *outbox;
    size_t outbox_used;
    CUevent outbox_events[2];

    void *cudnn, *cublas;
    void *cusolver, *cublas_for_solves;
    CUstream cudnn_stream;
    CUevent timers[2];
    atomic_int *is_queued;        /* pinned; see stopwatch.cu */
    bxi_cache functions, choices; /* loaded kernels, and the candidate that runs each product */
    struct bxi_cuda_pool *pools;
};

/* Who has queued work on a piece of memory. Starts zeroed. */
typedef struct bxi_cuda_usage {
    _Atomic(bxi_stream *) writer;
    atomic_uint_fast64_t written_by; /* a time of the writer's after the write; zero until a reader asks */
    atomic_uint_fast64_t streams;    /* the writer, and every reader since */
} bxi_cuda_usage;

/* This thread's stream on an opened GPU, whose context becomes current. */
bx_status bxi_stream_enter(int index, bxi_stream **stream);

/* This thread's stream if it has one, else NULL. */
bxi_stream *bxi_stream_peek(int index);

/* Where launches go. */
static inline CUstream bxi_stream_target(const bxi_stream *stream) {
    return stream->graph ? stream->capture_handle : stream->handle;
}

bx_status bxi_stream_set_handle(bxi_stream *stream, CUstream handle);

/* Unless it has them already. */
bx_status bxi_stream_create_timers(bxi_stream *stream);

/* Call after queuing work, so that other streams can wait for it. */
bx_status bxi_stream_publish(bxi_stream *stream);

/* Orders the stream's later work after all that `other` has queued. `time` may be NULL. */
bx_status bxi_stream_follow(bxi_stream *stream, bxi_stream *other, uint64_t *time);

/* Orders the stream's next work, which reads or writes the memory, after the work that it conflicts with. */
bx_status bxi_stream_read(bxi_stream *stream, bxi_cuda_usage *usage);
bx_status bxi_stream_write(bxi_stream *stream, bxi_cuda_usage *usage);

/* Orders the side stream after the stream's work so far, and the reverse. The end of a capture joins too. */
bx_status bxi_stream_fork(bxi_stream *stream);
bx_status bxi_stream_join(bxi_stream *stream);

/* For good: makes every stream's waits and replays fail, because the GPU's results can no longer be trusted.
 */
void bxi_streams_cut_off(const bxi_gpu *gpu, const char *reason);
bx_status bxi_stream_check_connected(const bxi_stream *stream);

/* Blocks until the stream's work is done, and raises what its kernels found. */
bx_status bxi_stream_wait(bxi_stream *stream);

/* Blocks until a set of streams has done the work queued so far. Raises nothing. */
void bxi_streams_drain(const bxi_gpu *gpu, uint64_t streams);

#endif
