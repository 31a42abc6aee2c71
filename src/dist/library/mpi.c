/* Collectives on host memory. None of them blocks, so that the caller can give up on a rank that has stalled.
 */
#include "dist/library/gpu.h"
#include "parts.h"

#include <mpi.h>
#include <stdlib.h>
#include <string.h>

#define TRY(call)                                                                                            \
    do {                                                                                                     \
        int code_ = (call);                                                                                  \
        if (code_ != MPI_SUCCESS) return describe(code_);                                                    \
    } while (0)

typedef struct communicator {
    MPI_Comm handle;
    int rank, size;
    MPI_Request *requests;
    int request_count, request_capacity;
} communicator;

static bool is_ours_to_stop;

static const char *describe(int code) {
    static _Thread_local char text[MPI_MAX_ERROR_STRING];
    int length = 0;
    return MPI_Error_string(code, text, &length) == MPI_SUCCESS ? text : "an unknown error";
}

/* ---- Communicators ---- */

static const char *split_handle(MPI_Comm parent, int colour, void **result) {
    communicator part = {MPI_COMM_NULL};
    TRY(MPI_Comm_split(parent, colour, 0, &part.handle));
    TRY(MPI_Comm_set_errhandler(part.handle, MPI_ERRORS_RETURN));
    TRY(MPI_Comm_rank(part.handle, &part.rank));
    TRY(MPI_Comm_size(part.handle, &part.size));
    if (!(*result = malloc(sizeof part))) return "out of memory";
    memcpy(*result, &part, sizeof part);
    return NULL;
}

static const char *start(void **world, int *machine) {
    int is_started = 0, is_stopped = 0, level = 0, rank = 0;
    TRY(MPI_Initialized(&is_started));
    TRY(MPI_Finalized(&is_stopped));
    if (is_stopped) return "it has been stopped, and cannot start again";
    if (!is_started) TRY(MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level));
    is_ours_to_stop = !is_started;

    MPI_Comm neighbours;
    TRY(MPI_Comm_rank(MPI_COMM_WORLD, &rank));
    TRY(MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &neighbours));
    TRY(MPI_Allreduce(&rank, machine, 1, MPI_INT, MPI_MIN, neighbours));
    TRY(MPI_Comm_free(&neighbours));
    /* A copy, so that the program's own messages never meet Borax's. */
    return split_handle(MPI_COMM_WORLD, 0, world);
}

static const char *stop(void) {
    if (is_ours_to_stop) TRY(MPI_Finalize());
    return NULL;
}

static const char *split(void *parent, int colour, void **result) {
    return split_handle(((communicator *)parent)->handle, colour, result);
}

static void locate(void *opaque, int *rank, int *size) {
    *rank = ((const communicator *)opaque)->rank;
    *size = ((const communicator *)opaque)->size;
}

static void free_communicator(void *opaque) {
    communicator *self = opaque;
    int is_stopped = 1;
    if (MPI_Finalized(&is_stopped) == MPI_SUCCESS && !is_stopped) (void)MPI_Comm_free(&self->handle);
    free(self->requests);
    free(self);
}

/* ---- Messages ---- */

static MPI_Datatype type_of(bx_dtype dtype) {
    switch (dtype) {
    case BX_F64: return MPI_DOUBLE;
    case BX_F32: return MPI_FLOAT;
    case BX_F16:
    case BX_BF16: return MPI_UINT16_T;
    case BX_I64: return MPI_INT64_T;
    case BX_I32: return MPI_INT32_T;
    case BX_I8: return MPI_INT8_T;
    default: return MPI_UINT8_T;
    }
}

static int begin(const communicator *self, const bxi_message *message, MPI_Request *request) {
    MPI_Datatype type = type_of(message->dtype);
    int count = message->count, argument = message->collective.argument;
    if (message->collective.kind == BXI_ALL_GATHER)
        return MPI_Iallgather(message->in, count, type, message->out, count, type, self->handle, request);
    if (message->collective.kind == BXI_BROADCAST) {
        if (argument == self->rank) memcpy(message->out, message->in, (size_t)count * message->element_bytes);
        return MPI_Ibcast(message->out, count, type, argument, self->handle, request);
    }
    MPI_Op op = argument == BX_DIST_MAX ? MPI_MAX : argument == BX_DIST_MIN ? MPI_MIN : MPI_SUM;
    return MPI_Iallreduce(message->in, message->out, count, type, op, self->handle, request);
}

static const char *poll_messages(void *opaque, bool *done) {
    communicator *self = opaque;
    int all = 0;
    TRY(MPI_Testall(self->request_count, self->requests, &all, MPI_STATUSES_IGNORE));
    if (all) self->request_count = 0;
    *done = all;
    return NULL;
}

static const char *post(void *opaque, const bxi_message *message) {
    communicator *self = opaque;
    if (self->request_count == self->request_capacity) {
        int capacity = 2 * self->request_capacity + 8;
        MPI_Request *grown = realloc(self->requests, (size_t)capacity * sizeof(MPI_Request));
        if (!grown) return "out of memory";
        self->requests = grown;
        self->request_capacity = capacity;
    }
    TRY(begin(self, message, &self->requests[self->request_count]));
    self->request_count++;
    /* MPI moves earlier messages on only while it is being called. */
    return poll_messages(self, &(bool){false});
}

const bxi_transport BXI_TRANSPORT = {
    .start = start,
    .stop = stop,
    .split = split,
    .locate = locate,
    .free = free_communicator,
    .post = post,
    .poll = poll_messages,
#if BORAX_HAVE_NCCL
    .gpu = {bxi_nccl_load, bxi_nccl_make_id, bxi_nccl_open, bxi_nccl_post, bxi_nccl_check, bxi_nccl_close},
#endif
};
