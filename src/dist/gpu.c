/*
 * Choosing how GPU tensors travel, and watching over NCCL. A replayed graph runs no host code, so the GPU
 * itself marks, in pinned memory, when it has messages under way. A thread times them from those marks.
 */
#include "dist/gpu.h"

#include "backend/cuda/runtime/graph.h"
#include "base/memory.h"
#include "base/threads.h"
#include "core/backend.h"
#include "dist/group.h"

#include <string.h>
#include <unistd.h>

enum {
    WATCH_MICROSECONDS = 50 * 1000
};

/* Posting sets both. The end of a wait clears the first, and the watching thread the second. */
typedef struct marks {
    volatile int32_t is_busy, has_moved;
} marks;

struct bxi_gpu_link {
    bx_dist *group; /* its owner */
    bx_device device;
    void *communicator; /* NULL if tensors go through the host */
    marks *marks;
    bxi_storage *marks_on_gpu;
    pthread_t watcher;
    bool is_watched;
    atomic_bool is_closing, is_aborted;
};

/* ---- Watching ---- */

static const char *find_trouble(bxi_gpu_link *self, double *quiet_since, char *text, size_t capacity) {
    const char *problem = self->group->transport->gpu.check(self->communicator);
    if (problem) return problem;
    if (self->marks->has_moved || !self->marks->is_busy) {
        self->marks->has_moved = 0;
        *quiet_since = bxi_seconds();
    }
    if (bxi_seconds() - *quiet_since <= self->group->opts.timeout_seconds) return NULL;
    bxi_dist_describe_timeout(self->group, text, capacity);
    return text;
}

static void *watch(void *link) {
    bxi_gpu_link *self = link;
    const bxi_gpu *gpu = bxi_gpu_at(self->device.index);
    bxi_gpu_bind(gpu);
    char timeout[128], reason[256];
    const char *problem = NULL;
    for (double quiet_since = bxi_seconds(); !self->is_closing && !problem; usleep(WATCH_MICROSECONDS))
        problem = find_trouble(self, &quiet_since, timeout, sizeof timeout);
    if (!problem) return NULL;
    /* The kernels that this ends leave rubbish, which nobody must read. */
    (void)snprintf(reason, sizeof reason, "NCCL: %s", problem);
    bxi_streams_cut_off(gpu, reason);
    self->is_aborted = true;
    self->group->transport->gpu.close(self->communicator);
    return NULL;
}

static bx_status start_watching(bxi_gpu_link *self) {
    self->marks = bxi_cuda_backend.allocate_pinned(self->device.index, sizeof(marks));
    if (!self->marks) return bxi_fail(BX_ERROR_MEMORY, "out of pinned memory");
    self->marks->is_busy = self->marks->has_moved = 0;
    self->marks_on_gpu = bxi_storage_borrow(self->device, (void *)self->marks, sizeof(marks), NULL, NULL);
    if (!self->marks_on_gpu) return BX_ERROR_MEMORY;
    int error = bxi_start_thread(&self->watcher, watch, self);
    self->is_watched = error == 0;
    return error ? bxi_fail(BX_ERROR_MEMORY, "cannot start a thread: %s", strerror(error)) : BX_OK;
}

static bx_status set_marks(const bxi_gpu_link *self, bool is_busy) {
    bxi_array target = bxi_array_dense(BX_I32, self->device, &BX_SHAPE(is_busy ? 2 : 1), BX_LAYOUT_ROW_MAJOR);
    target.storage = self->marks_on_gpu;
    return bxi_array_fill(&target, bxi_integer_number(is_busy));
}

/* ---- Choosing ---- */

typedef struct candidate {
    int machine, address[3]; /* on the PCI bus */
    int has_nccl;
} candidate;

static const char *load_nccl(const bxi_transport *transport) {
    static const char *const no_names[] = {NULL};
    static bxi_cuda_library nccl = {.title = "NCCL", .stem = "libnccl", .major = 2, .names = no_names};
    if (!transport->gpu.load) return "Borax was built without NCCL: install libnccl-dev, and build it again";
    const char *problem = bxi_cuda_library_load(&nccl);
    return problem ? problem : transport->gpu.load();
}

static bx_status describe_candidate(const bxi_gpu_link *self, candidate *own) {
    static const CUdevice_attribute parts[] = {
        CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID};
    *own = (candidate){self->group->machine, .has_nccl = load_nccl(self->group->transport) == NULL};
    for (size_t i = 0; i < BXI_COUNT(parts); i++)
        BXI_TRY(BXI_DRIVER(cuDeviceGetAttribute, &own->address[i], parts[i],
                           bxi_gpu_at(self->device.index)->handle));
    return BX_OK;
}

/* Why NCCL cannot serve the group, or NULL. */
static const char *find_obstacle(const bx_dist *group, const candidate *all) {
    for (int rank = 0; rank < group->size; rank++)
        for (int other = 0; other < rank; other++)
            if (!memcmp(&all[rank], &all[other], offsetof(candidate, has_nccl))) return "ranks share a GPU";
    if (!all[group->rank].has_nccl) return load_nccl(group->transport);
    for (int rank = 0; rank < group->size; rank++)
        if (!all[rank].has_nccl) return "another rank cannot load NCCL";
    return NULL;
}

static bx_status open_nccl(bxi_gpu_link *self) {
    bx_dist *group = self->group;
    unsigned char id[BXI_GPU_ID_BYTES] = {0};
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(self->device.index, &stream));
    if (group->rank == 0) BXI_TRY(bxi_dist_break(group, "NCCL", group->transport->gpu.make_id(id)));
    BXI_TRY(bxi_dist_exchange(group, (bxi_collective){BXI_BROADCAST}, BX_U8, id, sizeof id, id));
    BXI_TRY(bxi_dist_break(group, "NCCL",
                           group->transport->gpu.open(id, group->rank, group->size, &self->communicator)));
    return start_watching(self);
}

static bx_status open_link(bxi_gpu_link *self) {
    bx_dist *group = self->group;
    candidate own, *all = bxi_calloc((size_t)group->size, sizeof own);
    bx_status status = all ? describe_candidate(self, &own) : BX_ERROR_MEMORY;
    if (status == BX_OK) status = bxi_dist_agree(group, BX_ERROR_DEVICE, "its first collective on a GPU");
    if (status == BX_OK)
        status = bxi_dist_exchange(group, (bxi_collective){BXI_ALL_GATHER}, BX_U8, &own, sizeof own, all);
    const char *obstacle = status == BX_OK ? find_obstacle(group, all) : NULL;
    free(all);
    if (status != BX_OK) return status;
    if (obstacle && group->rank == 0)
        bxi_log(BX_LOG_WARNING, "GPU tensors go through the host and MPI, which is slower than NCCL: %s",
                obstacle);
    if (!obstacle && group->rank == 0) bxi_log(BX_LOG_INFO, "GPU tensors go through NCCL");
    return obstacle ? BX_OK : open_nccl(self);
}

bx_status bxi_gpu_link_choose(bx_dist *group, bx_device device, bool *is_direct) {
    if (!group->gpu) {
        bxi_gpu_link *self = bxi_calloc(1, sizeof *self);
        if (!self) return BX_ERROR_MEMORY;
        self->group = group;
        self->device = device;
        bx_status status = open_link(self);
        if (status != BX_OK) {
            bxi_gpu_link_free(self);
            return status;
        }
        group->gpu = self;
    }
    *is_direct = group->gpu->communicator != NULL;
    if (bx_device_equal(device, group->gpu->device)) return BX_OK;
    return bxi_fail(BX_ERROR_DEVICE, "this rank sends from %s, so it cannot also send from %s",
                    bx_device_name(group->gpu->device), bx_device_name(device));
}

/* ---- Messages ---- */

bx_status bxi_gpu_link_post(bxi_gpu_link *self, const bxi_message *message) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(self->device.index, &stream));
    BXI_TRY(bxi_stream_check_connected(stream));
    /* NCCL cannot be closed while a graph holds one of its calls. */
    BXI_TRY(bxi_cuda_graph_keep(stream, self->group));
    BXI_TRY(set_marks(self, true));
    BXI_TRY(bxi_stream_fork(stream));
    return bxi_dist_break(self->group, "NCCL",
                          self->group->transport->gpu.post(self->communicator, message, stream->side_handle));
}

bx_status bxi_gpu_link_wait(bxi_gpu_link *self) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(self->device.index, &stream));
    BXI_TRY(bxi_stream_join(stream));
    return set_marks(self, false);
}

bx_status bxi_gpu_link_drain(bxi_gpu_link *self) {
    return self && self->communicator ? bx_synchronize(self->device) : BX_OK;
}

void bxi_gpu_link_free(bxi_gpu_link *self) {
    if (!self || bxi_cuda_is_forked()) return;
    self->is_closing = true;
    if (self->is_watched) pthread_join(self->watcher, NULL);
    const bxi_gpu *gpu = bxi_gpu_at(self->device.index);
    if (self->communicator && !self->is_aborted && bxi_gpu_bind(gpu) == CUDA_SUCCESS)
        self->group->transport->gpu.close(self->communicator);
    if (self->marks) {
        bxi_streams_drain(gpu, UINT64_MAX);
        bxi_release(self->marks_on_gpu);
        bxi_cuda_backend.free_pinned(self->device.index, (void *)self->marks);
    }
    free(self);
}
