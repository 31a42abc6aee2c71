/* The loop interpreter: walks the tiles of a plan, pass by pass. */
#include "backend/cpu/allocator.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/loop/tile.h"
#include "backend/cpu/parallel.h"

enum {
    STACK_WORKSPACE_BYTES = 24 << 10,
};

/*
 * Passes below the plan's count accumulate reductions. The next stores whole outputs, and the last stores row
 * outputs, which until then may still be read as inputs.
 */
typedef struct loop_job {
    bxi_loop_plan plan;
    char *workspaces;
    char *totals; /* of every chunk of every group, when groups are cut into chunks */
    int pass;     /* likewise */
} loop_job;

static int last_pass(const bxi_loop_plan *plan) {
    return plan->passes + 1;
}

static void start_worker(bxi_loop_worker *worker, const loop_job *job, int thread) {
    bxi_loop_worker_init(worker, &job->plan, job->workspaces + (size_t)thread * job->plan.workspace_bytes);
}

/* Goes to the tile with this number among those along `axes`. Gives the axes along which it moved. */
static unsigned seek(bxi_loop_worker *worker, bxi_axis_mask axes, int64_t number) {
    const bxi_loop_plan *plan = worker->plan;
    unsigned moved = 0;
    for (int axis = plan->nest.rank - 1; axis >= 0; axis--) {
        if (!bxi_has_axis(axes, axis)) continue;
        int64_t position = 0, tiles = plan->tiles_along[axis];
        if (number >= tiles && tiles) {
            position = number % tiles;
            number /= tiles;
        } else {
            position = number;
            number = 0;
        }
        position *= axis == plan->x ? plan->width : axis == plan->y ? plan->height : 1;
        if (position != worker->position[axis]) moved |= 1U << axis;
        worker->position[axis] = position;
    }
    worker->width = bxi_smaller(plan->width, plan->nest.dims[plan->x] - worker->position[plan->x]);
    worker->height = bxi_smaller(plan->height, plan->nest.dims[plan->y] - worker->position[plan->y]);
    return moved;
}

/* Where a group is one tile, the program runs straight through, and computes nothing twice. */
static void run_single_tile_groups(const void *context, int thread, int64_t begin, int64_t end) {
    bxi_loop_worker worker;
    start_worker(&worker, context, thread);
    worker.storing = true;
    const bxi_loop_plan *plan = worker.plan;
    const bxi_program *program = &plan->loop->program;
    for (int64_t group = begin; group < end; group++) {
        unsigned moved =
            seek(&worker, ~plan->nest.reduced, group) | (group == begin ? BXI_EVERYTHING_MOVED : 0);
        for (int i = 0; i < program->length; i++) {
            if (bxi_opcode_is_reduction(program->code[i].opcode)) {
                bxi_totals_reset(plan, i, worker.workspace);
                bxi_totals_add_tile(&worker, i, worker.workspace);
                bxi_totals_read(&worker, i, worker.workspace);
            } else if (bxi_register_is_stale(&plan->registers[i], moved)) {
                bxi_tile_compute(&worker, i);
            }
        }
        bxi_tile_finish(&worker);
    }
}

static bool accumulates_in(const bxi_loop_plan *plan, int index, int pass) {
    return bxi_opcode_is_reduction(plan->loop->program.code[index].opcode) &&
           plan->registers[index].stage == pass + 1;
}

static bool stores_in(const bxi_loop_plan *plan, int output, int pass) {
    return pass == plan->passes + ((plan->loop->program.row_outputs >> output) & 1);
}

/* Marks the registers that a pass uses. False if there are none. */
static bool mark_needed(const bxi_loop_plan *plan, int pass, bool *needed) {
    const bxi_program *program = &plan->loop->program;
    bool any = false;
    for (int i = 0; i < program->length; i++) needed[i] = accumulates_in(plan, i, pass);
    for (int j = 0; j < plan->launch->out_count; j++) needed[program->results[j]] |= stores_in(plan, j, pass);
    for (int i = program->length - 1; i >= 0; i--) {
        any |= needed[i];
        if (!needed[i] ||
            (bxi_opcode_is_reduction(program->code[i].opcode) && !accumulates_in(plan, i, pass)))
            continue;
        for (int k = 0; k < plan->registers[i].arity; k++) needed[program->code[i].operands[k]] = true;
    }
    return any;
}

/* One pass over tiles [begin, end) of the worker's group. Earlier passes' results are in `finished`. */
static void run_pass(bxi_loop_worker *worker, int pass, int64_t begin, int64_t end, char *totals,
                     char *finished) {
    const bxi_loop_plan *plan = worker->plan;
    const bxi_program *program = &plan->loop->program;
    bool needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    if (!mark_needed(plan, pass, needed)) return;
    for (int i = 0; i < program->length; i++) {
        if (!needed[i] || !bxi_opcode_is_reduction(program->code[i].opcode)) continue;
        needed[i] = accumulates_in(plan, i, pass);
        if (needed[i])
            bxi_totals_reset(plan, i, totals);
        else
            bxi_totals_read(worker, i, finished);
    }
    worker->storing = pass == plan->passes;
    for (int64_t tile = begin; tile < end; tile++) {
        unsigned moved = seek(worker, plan->nest.reduced, tile) | (tile == begin ? BXI_EVERYTHING_MOVED : 0);
        for (int i = 0; i < program->length; i++) {
            if (!needed[i]) continue;
            if (bxi_opcode_is_reduction(program->code[i].opcode))
                bxi_totals_add_tile(worker, i, totals);
            else if (bxi_register_is_stale(&plan->registers[i], moved))
                bxi_tile_compute(worker, i);
        }
        for (int j = 0; j < plan->launch->out_count; j++)
            if (stores_in(plan, j, pass)) bxi_tile_store(worker, j);
    }
}

static void run_groups(const void *context, int thread, int64_t begin, int64_t end) {
    bxi_loop_worker worker;
    start_worker(&worker, context, thread);
    const bxi_loop_plan *plan = worker.plan;
    for (int64_t group = begin; group < end; group++) {
        seek(&worker, ~plan->nest.reduced, group);
        for (int pass = 0; pass <= last_pass(plan); pass++)
            run_pass(&worker, pass, 0, pass == last_pass(plan) ? 1 : plan->tiles_per_group, worker.workspace,
                     worker.workspace);
    }
}

static char *chunk_totals(const loop_job *job, int64_t group, int64_t chunk) {
    return job->totals + (size_t)(group * job->plan.chunks + chunk) * job->plan.totals_bytes;
}

static void run_chunks(const void *context, int thread, int64_t begin, int64_t end) {
    const loop_job *job = context;
    const bxi_loop_plan *plan = &job->plan;
    bxi_loop_worker worker;
    start_worker(&worker, job, thread);
    for (int64_t task = begin; task < end; task++) {
        int64_t group = task % plan->groups, chunk = task / plan->groups;
        int64_t first = plan->tiles_per_group * chunk / plan->chunks;
        int64_t last = job->pass == last_pass(plan) ? 1 : plan->tiles_per_group * (chunk + 1) / plan->chunks;
        seek(&worker, ~plan->nest.reduced, group);
        run_pass(&worker, job->pass, first, last, chunk_totals(job, group, chunk),
                 chunk_totals(job, group, 0));
    }
}

static void run_in_chunks(loop_job *job, int threads) {
    const bxi_loop_plan *plan = &job->plan;
    for (job->pass = 0; job->pass < last_pass(plan); job->pass++) {
        bxi_parallel(threads, plan->groups * plan->chunks, run_chunks, job);
        for (int i = 0; i < plan->loop->program.length; i++)
            for (int64_t group = 0; group < plan->groups && accumulates_in(plan, i, job->pass); group++)
                bxi_totals_merge_chunks(plan, i, chunk_totals(job, group, 0));
    }
    run_chunks(job, 0, 0, plan->groups);
}

bx_status bxi_cpu_loop(const bxi_launch *launch) {
    if (bxi_run_small_loop(launch)) return BX_OK;
    loop_job job;
    const bxi_loop_plan *plan = &job.plan;
    bxi_loop_plan_build(&job.plan, launch);
    if (!plan->groups) return BX_OK;

    double work = (double)plan->nest.rows * (double)plan->nest.row_length * plan->loop->program.length;
    int threads = bxi_threads_for(plan->groups * plan->chunks, work);
    size_t workspaces_bytes = (size_t)threads * plan->workspace_bytes;
    size_t bytes =
        workspaces_bytes + (plan->chunks > 1 ? plan->groups * plan->chunks * plan->totals_bytes : 0);
    _Alignas(BXI_CACHE_LINE) char on_stack[STACK_WORKSPACE_BYTES];
    job.workspaces = bytes <= sizeof on_stack ? on_stack : bxi_cpu_allocate(bytes);
    if (!job.workspaces) return BX_ERROR_MEMORY;
    job.totals = job.workspaces + workspaces_bytes;

    if (plan->chunks > 1)
        run_in_chunks(&job, threads);
    else
        bxi_parallel(threads, plan->groups, plan->tiles_per_group == 1 ? run_single_tile_groups : run_groups,
                     &job);
    if (job.workspaces != on_stack) bxi_cpu_free(job.workspaces);
    return BX_OK;
}
