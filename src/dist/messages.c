/* Posting collectives on arrays, and waiting for them no longer than the timeout. */
#include "base/map.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/threads.h"
#include "dist/gpu.h"
#include "dist/group.h"

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>

/* A short wait spins. A long one naps, to leave the cores to the ranks that it is waiting for. */
#define SPINNING_SECONDS 0.002
enum {
    POLLS_BETWEEN_NAPS = 32,
    NAP_MICROSECONDS = 50
};

bx_status bxi_dist_post(bx_dist *group, bxi_collective collective, const bxi_array *in,
                        const bxi_array *out) {
    BXI_TRY(bxi_dist_check(group));
    int64_t count = bxi_array_numel(in);
    if (count == 0) return BX_OK;
    if (count > INT_MAX)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "%" PRId64 " elements cannot be sent at once: the most is %d",
                        count, INT_MAX);
    BXI_TRY(bxi_reserve(&group->busy, &group->busy_capacity, group->busy_count + 2, sizeof(bxi_storage *)));
    group->busy[group->busy_count++] = bxi_retain(in->storage);
    group->busy[group->busy_count++] = bxi_retain(out->storage);
    bxi_message message = {collective, in->dtype,          bx_dtype_size(in->dtype),
                           (int)count, bxi_array_data(in), bxi_array_data(out)};
    if (in->device.kind != BX_DEVICE_CPU) return bxi_gpu_link_post(group->gpu, &message);
    return bxi_dist_break(group, "MPI", group->transport->post(group->communicator, &message));
}

static bx_status wait_on_host(bx_dist *group) {
    double start = bxi_seconds();
    for (unsigned polls = 1;; polls++) {
        bool done = false;
        BXI_TRY(bxi_dist_break(group, "MPI", group->transport->poll(group->communicator, &done)));
        if (done) return BX_OK;
        double waited = bxi_seconds() - start;
        if (waited > group->opts.timeout_seconds) break;
        if (waited > SPINNING_SECONDS && polls % POLLS_BETWEEN_NAPS == 0)
            usleep(NAP_MICROSECONDS);
        else
            sched_yield();
    }
    char problem[128];
    bxi_dist_describe_timeout(group, problem, sizeof problem);
    return bxi_dist_break(group, "MPI", problem);
}

bx_status bxi_dist_wait(bx_dist *group, bx_device device) {
    BXI_TRY(bxi_dist_check(group));
    BXI_TRY(device.kind == BX_DEVICE_CPU ? wait_on_host(group) : bxi_gpu_link_wait(group->gpu));
    size_t kept = 0;
    for (size_t i = 0; i < group->busy_count; i++) {
        if (group->busy[i]->device.kind == device.kind)
            bxi_release(group->busy[i]);
        else
            group->busy[kept++] = group->busy[i];
    }
    group->busy_count = kept;
    return BX_OK;
}

/* The caller's memory is not used, since a message that times out goes on using its buffers. */
bx_status bxi_dist_exchange(bx_dist *group, bxi_collective collective, bx_dtype dtype, const void *in,
                            size_t bytes, void *out) {
    BXI_TRY(bxi_dist_check(group));
    if (!group->transport) {
        memmove(out, in, bytes);
        return BX_OK;
    }
    int64_t count = (int64_t)(bytes / bx_dtype_size(dtype));
    int64_t copies = collective.kind == BXI_ALL_GATHER ? group->size : 1;
    bxi_array sent = bxi_array_dense(dtype, BX_CPU, &BX_SHAPE(count), BX_LAYOUT_ROW_MAJOR);
    bxi_array received = bxi_array_dense(dtype, BX_CPU, &BX_SHAPE(count * copies), BX_LAYOUT_ROW_MAJOR);
    bx_status status = bxi_array_allocate(&sent);
    if (status == BX_OK) status = bxi_array_allocate(&received);
    if (status == BX_OK) {
        memcpy(bxi_array_data(&sent), in, bytes);
        status = bxi_dist_post(group, collective, &sent, &received);
    }
    if (status == BX_OK) status = bxi_dist_wait(group, BX_CPU);
    if (status == BX_OK) memcpy(out, bxi_array_data(&received), bxi_array_bytes(&received));
    bxi_array_release(&sent);
    bxi_array_release(&received);
    return status;
}

bx_status bxi_dist_compare(bx_dist *group, int64_t value, bool *is_unanimous) {
    int64_t extremes[] = {value, -value};
    BXI_TRY(bxi_dist_exchange(group, (bxi_collective){BXI_ALL_REDUCE, BX_DIST_MAX}, BX_I64, extremes,
                              sizeof extremes, extremes));
    *is_unanimous = extremes[0] == -extremes[1];
    return BX_OK;
}

bx_status bxi_dist_agree(bx_dist *group, bx_status status, const char *step) {
    bool is_unanimous = false;
    BXI_TRY(bxi_dist_compare(group, (int64_t)(bxi_hash(step, strlen(step), 0) >> 1), &is_unanimous));
    if (is_unanimous) return BX_OK;
    return bxi_fail(status, "the ranks disagree: rank %d is at %s, but another is not", group->rank, step);
}

bool bxi_dist_any(bx_dist *group, bool flag) {
    if (!group) return flag;
    /* It has the form of an agreement, so a rank that is elsewhere is told so. */
    int64_t flags[] = {flag, 0};
    if (bxi_dist_exchange(group, (bxi_collective){BXI_ALL_REDUCE, BX_DIST_MAX}, BX_I64, flags, sizeof flags,
                          flags))
        return true;
    if (flags[0] > 1)
        bxi_raise(BX_ERROR_ARGUMENT, "the ranks disagree: another has gone on to something else");
    return flags[0] != 0;
}

bx_status bx_dist_barrier(bx_dist *group) {
    bx_scope scope = bxi_scope_begin_op("dist_barrier");
    bxi_dist_agree(group, BX_ERROR_ARGUMENT, "a barrier");
    return bxi_scope_finish(scope);
}
