#include "backend/cuda/product/tuning.h"

#include "backend/cuda/runtime/graph.h"
#include "base/file.h"
#include "base/map.h"
#include "base/scope.h"

#include <math.h>

enum {
    RUNS_PER_GRAPH = 3,
    TIMINGS = 2,
    BRIEF_TIMINGS = 8, /* of kernels so brief that noise could decide */
    FILLER = 0x3c,     /* repeated, a small normal number in every float dtype */
};

#define BRIEF_MS 0.05F

typedef struct stored_choice {
    bxi_cuda_digest digest;
    int64_t choice, complement;
} stored_choice;

static bxi_cuda_digest digest_of(const bxi_gpu *gpu, const bxi_cuda_question *question) {
    const size_t setting[] = {(size_t)gpu->architecture, (size_t)gpu->processors, gpu->memory_bytes >> 30,
                              question->library_version};
    bxi_cuda_digest digest;
    for (size_t i = 0; i < BXI_COUNT(digest.words); i++)
        digest.words[i] =
            bxi_hash(question->problem, question->size, bxi_hash(setting, sizeof setting, i + 1));
    return digest;
}

int bxi_cuda_recall_choice(const bxi_gpu *gpu, const bxi_cuda_question *question) {
    if (bx_get_deterministic()) return -1;
    bxi_cuda_digest digest = digest_of(gpu, question);
    size_t size = 0;
    stored_choice *stored = bxi_cuda_cache_read(&digest, &size);
    bool is_whole = stored && size == sizeof *stored && stored->complement == ~stored->choice &&
                    memcmp(&stored->digest, &digest, sizeof digest) == 0;
    int choice = is_whole ? (int)stored->choice : -1;
    free(stored);
    return choice;
}

void bxi_cuda_remember_choice(const bxi_gpu *gpu, const bxi_cuda_question *question, int choice) {
    stored_choice stored = {digest_of(gpu, question), choice, ~(int64_t)choice};
    bxi_cuda_cache_write(&stored.digest, &stored, sizeof stored);
}

bool bxi_cuda_may_tune(const bxi_launcher *launcher) {
    return launcher->dry_run && launcher->stream && !launcher->stream->graph && !bx_get_deterministic();
}

/* Keeps the array's strides, and its place within an aligned block. */
static bx_status give_memory(bxi_launcher *launcher, bxi_array *array) {
    size_t size = bx_dtype_size(array->dtype);
    int64_t offset = (int64_t)(bxi_cuda_address(array) % BXI_CUDA_PACK_BYTES / size), span = 1;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        int64_t reach = (array->shape.dims[axis] - 1) * array->strides[axis];
        *(reach < 0 ? &offset : &span) += llabs(reach);
    }
    bxi_array block = {.dtype = array->dtype, .shape = {1, {offset + span}}};
    BXI_TRY(bxi_cuda_scratch_array(launcher, &block));
    array->storage = block.storage;
    array->offset = offset;
    return BXI_DRIVER(cuMemsetD8Async, bxi_cuda_address(&block), FILLER, block.storage->bytes,
                      launcher->stream->handle);
}

bx_status bxi_cuda_trial_begin(bxi_cuda_trial *trial, bxi_stream *stream, const bxi_launch *launch) {
    trial->launcher = (bxi_launcher){.gpu = stream->gpu, .stream = stream};
    trial->lacked_memory = false;
    trial->launch = *launch;
    trial->launch.in = trial->arrays;
    trial->launch.out = &trial->arrays[launch->in_count];
    for (int i = 0; i <= launch->in_count; i++) {
        trial->arrays[i] = i < launch->in_count ? launch->in[i] : *launch->out;
        BXI_TRY(give_memory(&trial->launcher, &trial->arrays[i]));
    }
    return BX_OK;
}

static bx_status time_replay(bxi_stream *stream, bxi_object *graph, float *milliseconds) {
    BXI_TRY(bxi_stream_create_timers(stream));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[0], stream->handle));
    BXI_TRY(bxi_cuda_replay(graph));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[1], stream->handle));
    BXI_TRY(BXI_DRIVER(cuEventSynchronize, stream->timers[1]));
    return BXI_DRIVER(cuEventElapsedTime, milliseconds, stream->timers[0], stream->timers[1]);
}

float bxi_cuda_trial_time(bxi_cuda_trial *trial,
                          bx_status (*run)(bxi_launcher *launcher, const bxi_launch *launch, void *plan),
                          void *plan) {
    bxi_stream *stream = trial->launcher.stream;
    bx_scope attempt = bxi_attempt_begin();
    /* A small kernel runs faster than the host can launch it, so only a graph shows its time. */
    bxi_object *graph = NULL;
    bx_status status = bxi_cuda_capture_begin(stream->gpu->index);
    if (status == BX_OK) {
        for (int i = 0; i < RUNS_PER_GRAPH && status == BX_OK; i++) {
            bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream};
            status = bxi_launcher_finish(&launcher, run(&launcher, &trial->launch, plan));
        }
        status = bxi_cuda_capture_end(stream->gpu->index, status, &graph);
    }
    float least = INFINITY, milliseconds = 0;
    for (int i = 0; i < (least < BRIEF_MS ? BRIEF_TIMINGS : TIMINGS) && status == BX_OK; i++) {
        status = time_replay(stream, graph, &milliseconds);
        least = fminf(least, milliseconds / RUNS_PER_GRAPH);
    }
    bxi_release(graph);
    bxi_attempt_end(attempt, NULL, 0);
    trial->lacked_memory |= status == BX_ERROR_MEMORY;
    return status == BX_OK ? least : INFINITY;
}
