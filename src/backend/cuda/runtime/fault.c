#include "backend/cuda/runtime/fault.h"

#include "backend/cuda/runtime/graph.h"
#include "base/memory.h"
#include "base/scope.h"

#include <stdio.h>
#include <string.h>

/* From its lowest bits, a site holds a size, the number of an op and a bxi_flaw. */
enum {
    SIZE_BITS = 48,
    OP_BITS = 9,
    MOST_OPS = 255,
    OP_NAME_CAPACITY = 48
};

/* Lives in pinned memory. Freeing that would wait for the whole GPU, so records are reused instead. */
struct bxi_cuda_fault {
    bxi_object object;
    bxi_cuda_fault *next_unused;
    _Alignas(16) volatile long long note[2]; /* the index, then the site, which is never zero */
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t watching = PTHREAD_MUTEX_INITIALIZER; /* guards every stream's list of records */
static bxi_cuda_fault *unused;
static char op_names[MOST_OPS + 1][OP_NAME_CAPACITY] = {[MOST_OPS] = "indexing"};

static void recycle(void *object) {
    bxi_cuda_fault *fault = object;
    pthread_mutex_lock(&lock);
    fault->next_unused = unused;
    unused = fault;
    pthread_mutex_unlock(&lock);
}

static bx_status create(bxi_cuda_fault **result) {
    pthread_mutex_lock(&lock);
    bxi_cuda_fault *fault = unused;
    if (fault) unused = fault->next_unused;
    pthread_mutex_unlock(&lock);
    if (!fault) {
        void *memory = NULL;
        BXI_TRY(BXI_DRIVER(cuMemHostAlloc, &memory, sizeof *fault,
                           CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP));
        fault = memory;
    }
    bxi_object_init(&fault->object, recycle);
    fault->note[1] = 0;
    *result = fault;
    return BX_OK;
}

static int number_of_op(const char *name) {
    if (!name || !*name) return MOST_OPS;
    int i = 0;
    pthread_mutex_lock(&lock);
    while (i < MOST_OPS && op_names[i][0] && strncmp(op_names[i], name, OP_NAME_CAPACITY - 1) != 0) i++;
    if (!op_names[i][0]) (void)snprintf(op_names[i], OP_NAME_CAPACITY, "%s", name);
    pthread_mutex_unlock(&lock);
    return i;
}

bx_status bxi_cuda_fault_bounds(bxi_stream *stream, int64_t size, bxi_cuda_bounds *bounds) {
    /* A graph has its own record, since any thread may replay it. */
    bxi_cuda_fault **fault = stream->graph ? &stream->graph->fault : &stream->fault;
    if (!*fault) BXI_TRY(create(fault));
    if (!stream->graph) BXI_TRY(bxi_cuda_fault_watch(stream, *fault));
    long long op = number_of_op(bxi_scope_op()) + 1;
    *bounds = (bxi_cuda_bounds){
        .note = (*fault)->note, .size = size, .site = op << SIZE_BITS | (size & ((1LL << SIZE_BITS) - 1))};
    return BX_OK;
}

bx_status bxi_cuda_fault_flaw(bxi_stream *stream, bxi_flaw flaw, int64_t count, bxi_cuda_bounds *bounds) {
    BXI_TRY(bxi_cuda_fault_bounds(stream, count, bounds));
    bounds->site |= (long long)flaw << (SIZE_BITS + OP_BITS);
    return BX_OK;
}

static bx_status add_watched(bxi_stream *stream, bxi_cuda_fault *fault) {
    for (size_t i = 0; i < stream->watched_count; i++)
        if (stream->watched[i] == fault) return BX_OK;
    BXI_TRY(
        bxi_reserve(&stream->watched, &stream->watched_capacity, stream->watched_count + 1, sizeof(void *)));
    stream->watched[stream->watched_count++] = bxi_retain(fault);
    return BX_OK;
}

bx_status bxi_cuda_fault_watch(bxi_stream *stream, bxi_cuda_fault *fault) {
    pthread_mutex_lock(&watching);
    bx_status status = add_watched(stream, fault);
    pthread_mutex_unlock(&watching);
    return status;
}

bx_status bxi_cuda_fault_inherit(bxi_stream *reader, const bxi_stream *writer) {
    bx_status status = BX_OK;
    pthread_mutex_lock(&watching);
    for (size_t i = 0; i < writer->watched_count && status == BX_OK; i++)
        status = add_watched(reader, writer->watched[i]);
    pthread_mutex_unlock(&watching);
    return status;
}

bx_status bxi_cuda_fault_report(bxi_stream *stream) {
    if (stream->watched_count == 0) return BX_OK;
    long long index = 0, site = 0;
    pthread_mutex_lock(&watching);
    for (size_t i = 0; i < stream->watched_count; i++) {
        bxi_cuda_fault *fault = stream->watched[i];
        /* Another stream's kernel may be about to write a note, which must not be wiped unread. */
        if (fault->note[1] != 0) {
            if (!site) index = fault->note[0];
            if (!site) site = fault->note[1];
            fault->note[1] = 0;
        }
        bxi_release(fault);
    }
    stream->watched_count = 0;
    pthread_mutex_unlock(&watching);
    if (!site) return BX_OK;
    long long size = site & ((1LL << SIZE_BITS) - 1), op = (site >> SIZE_BITS) & ((1 << OP_BITS) - 1);
    bxi_flaw flaw = (bxi_flaw)(site >> (SIZE_BITS + OP_BITS));
    char where[2 * OP_NAME_CAPACITY];
    (void)snprintf(where, sizeof where, ", in an earlier %s on cuda:%d", op_names[op - 1],
                   stream->gpu->index);
    if (flaw) return bxi_refuse_matrix(flaw, index, size, where);
    return bxi_fail(BX_ERROR_INDEX, "index %lld is out of range for an axis of size %lld%s", index, size,
                    where);
}
