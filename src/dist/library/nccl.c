/* Collectives on GPUs. NCCL is found at run time, so that machines without it still have MPI. */
#include "dist/library/gpu.h"

#include <dlfcn.h>
#include <nccl.h>
#include <string.h>

_Static_assert(sizeof(ncclUniqueId) == BXI_GPU_ID_BYTES, "NCCL's identifier has changed size");

// clang-format off
#define FUNCTIONS(F) \
    F(ncclGetUniqueId) F(ncclCommInitRank) F(ncclCommAbort) F(ncclCommGetAsyncError) F(ncclGetErrorString) \
    F(ncclAllReduce) F(ncclBroadcast) F(ncclAllGather)
// clang-format on

static struct {
#define POINTER(name) __typeof__(name) *(name);
    FUNCTIONS(POINTER)
#undef POINTER
} nccl;

static const char *problem_of(ncclResult_t result) {
    return result == ncclSuccess ? NULL : nccl.ncclGetErrorString(result);
}

const char *bxi_nccl_load(void) {
    void *library = dlopen("libnccl.so.2", RTLD_LAZY | RTLD_NOLOAD);
    if (!library) return "libnccl.so.2 is not loaded";
#define FIND(name)                                                                                           \
    if (!(*(void **)&nccl.name = dlsym(library, #name))) return "NCCL is too old: it lacks " #name;
    FUNCTIONS(FIND)
#undef FIND
    return NULL;
}

const char *bxi_nccl_make_id(void *id) {
    ncclUniqueId made = {{0}};
    ncclResult_t result = nccl.ncclGetUniqueId(&made);
    memcpy(id, &made, sizeof made);
    return problem_of(result);
}

const char *bxi_nccl_open(const void *id, int rank, int size, void **communicator) {
    ncclUniqueId given;
    memcpy(&given, id, sizeof given);
    ncclComm_t opened = NULL;
    ncclResult_t result = nccl.ncclCommInitRank(&opened, size, given, rank);
    *communicator = result == ncclSuccess ? opened : NULL;
    return problem_of(result);
}

static ncclDataType_t type_of(bx_dtype dtype) {
    switch (dtype) {
    case BX_F64: return ncclFloat64;
    case BX_F32: return ncclFloat32;
    case BX_I64: return ncclInt64;
    case BX_I32: return ncclInt32;
    case BX_I8: return ncclInt8;
    default: return ncclUint8;
    }
}

const char *bxi_nccl_post(void *communicator, const bxi_message *message, void *stream) {
    size_t count = (size_t)message->count, bytes = count * message->element_bytes;
    int argument = message->collective.argument;
    if (message->collective.kind == BXI_BROADCAST)
        return problem_of(
            nccl.ncclBroadcast(message->in, message->out, bytes, ncclUint8, argument, communicator, stream));
    if (message->collective.kind == BXI_ALL_GATHER)
        return problem_of(
            nccl.ncclAllGather(message->in, message->out, bytes, ncclUint8, communicator, stream));
    ncclRedOp_t op = argument == BX_DIST_MAX ? ncclMax : argument == BX_DIST_MIN ? ncclMin : ncclSum;
    return problem_of(nccl.ncclAllReduce(message->in, message->out, count, type_of(message->dtype), op,
                                         communicator, stream));
}

const char *bxi_nccl_check(void *communicator) {
    ncclResult_t found = ncclSuccess, result = nccl.ncclCommGetAsyncError(communicator, &found);
    return problem_of(result == ncclSuccess ? found : result);
}

/* Unlike ncclCommDestroy, this ends kernels that are waiting for a dead rank. */
void bxi_nccl_close(void *communicator) {
    (void)nccl.ncclCommAbort(communicator);
}
