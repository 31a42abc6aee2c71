/* Joining, splitting and leaving groups. */
#include "dist/group.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "dist/gpu.h"
#include "dist/launch.h"

#include <math.h>
#include <unistd.h>

#define DEFAULT_TIMEOUT_SECONDS 600
#define DEFAULT_BUCKET_BYTES ((size_t)25 << 20)

/* MPI starts and stops once in a process, and cannot be trusted after a failure. */
static struct {
    bool has_joined, has_ended;
    char failure[512];
    bx_dist *abandoned;
} job;

/* Other ranks may yet write into such a group's buffers, and closing its links could wait for them for ever.
 */
static void keep_for_good(bx_dist *group) {
    for (const bx_dist *kept = job.abandoned; kept; kept = kept->next_abandoned)
        if (kept == group) return;
    group->next_abandoned = job.abandoned;
    job.abandoned = bxi_retain(group);
}

bx_status bxi_dist_check_open(const bx_dist *group) {
    if (group->transport && *job.failure) return bxi_fail(BX_ERROR_NETWORK, "%s", job.failure);
    if (group->has_left || (group->transport && job.has_ended))
        return bxi_fail(BX_ERROR_ARGUMENT, "this process has left the group");
    return BX_OK;
}

bx_status bxi_dist_break(bx_dist *group, const char *library, const char *problem) {
    if (!problem) return BX_OK;
    keep_for_good(group);
    if (!*job.failure) (void)snprintf(job.failure, sizeof job.failure, "%s: %s", library, problem);
    return bxi_fail(BX_ERROR_NETWORK, "%s", job.failure);
}

void bxi_dist_describe_timeout(const bx_dist *group, char *text, size_t capacity) {
    (void)snprintf(text, capacity, "timed out after %g s: another of the %d ranks has failed or stalled",
                   group->opts.timeout_seconds, group->size);
}

static void destroy_group(void *object) {
    bx_dist *self = object;
    bxi_gpu_link_free(self->gpu);
    if (self->communicator) self->transport->free(self->communicator);
    for (size_t i = 0; i < self->busy_count; i++) bxi_release(self->busy[i]);
    free(self->busy);
    free(self);
}

static bx_dist *new_group(const bx_dist_opts *opts) {
    bx_dist *self = bxi_calloc(1, sizeof *self);
    if (!self) return NULL;
    bxi_object_init(&self->object, destroy_group);
    self->opts = *opts;
    self->size = 1;
    return self;
}

static bx_dist *finish_group(bx_scope scope, bx_dist *self) {
    if (bxi_scope_finish(scope) == BX_OK) return self;
    bxi_release(self);
    return NULL;
}

/* ---- Joining ---- */

/* Open MPI gives each of one or two ranks a single core, unless it is told not to. */
static void note_idle_cores(const bx_dist *self, const bxi_placement *all) {
    cpu_set_t used;
    CPU_ZERO(&used);
    for (int rank = 0; rank < self->size; rank++)
        if (all[rank].machine == self->machine) CPU_OR(&used, &used, &all[rank].cores);
    cpu_set_t launchers;
    if (sched_getaffinity(getppid(), sizeof launchers, &launchers) == 0 &&
        2 * CPU_COUNT(&used) < CPU_COUNT(&launchers))
        bxi_log(BX_LOG_WARNING,
                "the ranks are bound to %d of this machine's %d cores: `mpirun --bind-to none` or "
                "`srun --cpus-per-task N` gives them more",
                CPU_COUNT(&used), CPU_COUNT(&launchers));
}

static bx_status share_machine(bx_dist *self) {
    bxi_placement own = {self->machine}, *all = bxi_scope_alloc((size_t)self->size, sizeof own);
    if (!all) return BX_ERROR_MEMORY;
    if (sched_getaffinity(getpid(), sizeof own.cores, &own.cores) != 0) CPU_SET(0, &own.cores);
    BXI_TRY(bxi_dist_exchange(self, (bxi_collective){BXI_ALL_GATHER}, BX_U8, &own, sizeof own, all));
    for (int rank = 0; rank < self->rank; rank++) self->local_rank += all[rank].machine == own.machine;
    if (self->opts.keep_threads || getenv("OMP_NUM_THREADS")) return BX_OK;

    if (self->rank == 0) note_idle_cores(self, all);
    double fraction = bxi_share_of_cores(all, self->size, self->rank) / CPU_COUNT(&own.cores);
    int threads = (int)fmax(fraction * bxi_usable_cores() + 1e-6, 1);
    return threads < bx_get_threads() ? bx_set_threads(threads) : BX_OK;
}

static bx_status start_job(bx_dist *self, int launched) {
    if (job.has_joined) return bxi_fail(BX_ERROR_ARGUMENT, "this process has joined its job already");
    if (!(self->transport = bxi_transport_load())) return BX_ERROR_UNSUPPORTED;
    job.has_joined = self->is_world = true;
    BXI_TRY(bxi_dist_break(self, "MPI", self->transport->start(&self->communicator, &self->machine)));
    self->transport->locate(self->communicator, &self->rank, &self->size);
    if (self->size == launched) return share_machine(self);
    return bxi_fail(
        BX_ERROR_UNSUPPORTED,
        "%d processes were launched, but MPI sees %d: use `srun --mpi=pmix`, or the mpirun of the MPI "
        "that Borax was built with",
        launched, self->size);
}

static bx_status read_options(bx_dist_opts *options, const bx_dist_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (!(options->timeout_seconds >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "the timeout is %g seconds", options->timeout_seconds);
    if (options->timeout_seconds == 0) options->timeout_seconds = DEFAULT_TIMEOUT_SECONDS;
    if (options->bucket_bytes == 0) options->bucket_bytes = DEFAULT_BUCKET_BYTES;
    return BX_OK;
}

bx_dist *bx_dist_join(const bx_dist_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("dist_join");
    bx_dist_opts options;
    bx_dist *self = read_options(&options, opts) ? NULL : new_group(&options);
    int launched = bxi_launched_size();
    if (self && launched) start_job(self, launched);
    return finish_group(scope, self);
}

bx_dist *bx_dist_split(bx_dist *group, int color) {
    bx_scope scope = bxi_scope_begin_op("dist_split");
    if (color < 0) bxi_raise(BX_ERROR_ARGUMENT, "the colour is %d, not 0 or more", color);
    /* Splitting cannot time out, so first every rank is seen to be here. */
    if (bxi_failed() || bxi_dist_agree(group, BX_ERROR_ARGUMENT, "a split")) return finish_group(scope, NULL);
    bx_dist *self = new_group(&group->opts);
    if (!self || !group->transport) return finish_group(scope, self);
    self->transport = group->transport;
    self->machine = group->machine;
    self->local_rank = group->local_rank;
    if (!bxi_dist_break(group, "MPI",
                        self->transport->split(group->communicator, color, &self->communicator)))
        self->transport->locate(self->communicator, &self->rank, &self->size);
    return finish_group(scope, self);
}

/* ---- Leaving ---- */

static void let_go(bx_dist *group, bool is_in_step) {
    if (group->transport && !is_in_step) keep_for_good(group);
    group->has_left = true;
    job.has_ended |= group->is_world;
    bxi_release(group);
}

bx_status bx_dist_leave(bx_dist *group) {
    if (!group) return BX_OK;
    bx_scope scope = bxi_scope_begin_op("dist_leave");
    if (!job.has_ended && !bxi_gpu_link_drain(group->gpu) &&
        !bxi_dist_agree(group, BX_ERROR_ARGUMENT, "leaving") && group->is_world)
        bxi_dist_break(group, "MPI", group->transport->stop());
    let_go(group, !bxi_failed());
    return bxi_scope_finish(scope);
}

void bx_dist_abandon(bx_dist *group) {
    if (group) let_go(group, false);
}

/* ---- Queries ---- */

int bx_dist_rank(const bx_dist *group) {
    return group ? group->rank : 0;
}

int bx_dist_size(const bx_dist *group) {
    return group ? group->size : 1;
}

int bx_dist_local_rank(const bx_dist *group) {
    return group ? group->local_rank : 0;
}

bx_device bx_dist_device(const bx_dist *group) {
    int count = bx_device_count(BX_DEVICE_CUDA);
    return count ? BX_CUDA(bx_dist_local_rank(group) % count) : BX_CPU;
}
