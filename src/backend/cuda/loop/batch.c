/* Runs many loops with one program in a few launches: those that need the same kernel share one. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/loop/tiling.h"
#include "base/memory.h"

typedef struct member {
    bxi_loop_spec kernel;
    bxi_cuda_grid grid;
    bxi_loop_arguments arguments;
    bool is_done;
} member;

/* Laid out as Members in loop.cu. */
typedef struct shared_arguments {
    uint32_t ends[BXI_CUDA_MOST_MEMBERS];
    char members[BXI_CUDA_MEMBER_BYTES];
} shared_arguments;

static void plan_member(member *self, const bxi_launcher *launcher, const bxi_launch *batch, int index) {
    const bxi_loop_batch *attrs = batch->attrs;
    bxi_loop loop = attrs->loop;
    bxi_launch launch = *batch;
    launch.attrs = &loop;
    launch.in_count /= (int)attrs->members;
    launch.out_count /= (int)attrs->members;
    launch.in += (ptrdiff_t)index * launch.in_count;
    launch.out += (ptrdiff_t)index * launch.out_count;
    loop.shape = launch.out->shape;

    bxi_loop_tiling tiling;
    bxi_loop_tiling_build(&tiling, &launch, launcher->gpu);
    tiling.kernel.batched = true;
    memcpy(&self->kernel, &tiling.kernel, sizeof self->kernel);
    self->grid = bxi_loop_pack(&self->arguments, &launch, &tiling);
}

static bool can_join(const member *first, const member *other, int64_t blocks) {
    return !other->is_done && other->grid.x == first->grid.x && other->grid.y == first->grid.y &&
           (blocks == 0 || blocks + other->grid.blocks <= INT32_MAX) &&
           !memcmp(&other->kernel, &first->kernel,
                   first->kernel.spec.size); // NOLINT(*-memory-comparison,cert-*): specs are zeroed first
}

/* Launches the first member, with as many of the later ones as fit. */
static bx_status run_group(bxi_launcher *launcher, member *members, int count) {
    shared_arguments arguments = {{0}};
    bxi_cuda_grid grid = {0, members->grid.x, members->grid.y};
    size_t taken = 0, bytes = members->arguments.bytes;
    for (int i = 0;
         i < count && taken < BXI_CUDA_MOST_MEMBERS && (taken + 1) * bytes <= BXI_CUDA_MEMBER_BYTES; i++) {
        if (!can_join(members, &members[i], grid.blocks)) continue;
        members[i].is_done = true;
        grid.blocks += members[i].grid.blocks;
        memcpy(arguments.members + taken * bytes, &members[i].arguments, bytes);
        arguments.ends[taken++] = (uint32_t)grid.blocks;
    }
    return bxi_cuda_run(launcher, &members->kernel.spec, grid, &arguments);
}

bx_status bxi_cuda_loop_batch(bxi_launcher *launcher, const bxi_launch *launch) {
    _Static_assert(sizeof(bxi_loop_arguments) <= BXI_CUDA_MEMBER_BYTES, "any one member fits a launch");
    int count = (int)((const bxi_loop_batch *)launch->attrs)->members;
    member *members = bxi_calloc((size_t)count, sizeof *members);
    if (!members) return BX_ERROR_MEMORY;
    for (int i = 0; i < count; i++) plan_member(&members[i], launcher, launch, i);
    bx_status status = BX_OK;
    for (int i = 0; i < count && status == BX_OK; i++)
        if (!members[i].is_done) status = run_group(launcher, members + i, count - i);
    free(members);
    return status;
}
