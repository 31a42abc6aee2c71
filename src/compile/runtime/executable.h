/* Running a schedule. Threads share an executable, and each call has a workspace to itself. */
#ifndef BORAX_COMPILE_RUNTIME_EXECUTABLE_H
#define BORAX_COMPILE_RUNTIME_EXECUTABLE_H

#include "compile/schedule/schedule.h"

typedef struct bxi_step_list {
    const bxi_step **steps;
    size_t step_count;
    const bxi_slot **slots; /* that they use, other than temporaries */
    bool *written;          /* by entry of `slots` */
    size_t slot_count;
} bxi_step_list;

typedef struct bxi_executable {
    bxi_schedule *schedule;
    uint64_t serial;
    bxi_step_list folded, body;
    int most_arrays;
    pthread_rwlock_t lock; /* calls read the folded values; refreshing writes them */
    uint64_t *versions;    /* by entry of folded.slots: what the folded values were made from */
    bool is_fresh;
    uint64_t *origins;      /* by slot: a hash of how a folded value was made */
    atomic_bool *is_shared; /* by slot: another plan may read its memory */
} bxi_executable;

/* Takes over the schedule, which may be NULL after a failure. NULL on failure. */
bxi_executable *bxi_executable_create(bxi_schedule *schedule);
void bxi_executable_free(bxi_executable *executable);

typedef struct bxi_workspace {
    bxi_storage **arenas; /* one per device, as large as any plan has needed */
    size_t arena_count, arena_capacity;
    bxi_cache captures; /* by executable */
    struct bxi_workspace *next;
} bxi_workspace;

bxi_workspace *bxi_workspace_create(size_t most_plans);
void bxi_workspace_free(bxi_workspace *workspace);

/*
 * The inputs have the dtypes, devices, shapes and strides that were traced. `donor` is NULL, or another
 * plan's, whose folded values it may share.
 */
bx_status bxi_executable_run(bxi_executable *executable, bxi_executable *donor, bxi_workspace *workspace,
                             bx_list inputs, bx_tensor **outputs);

/* ---- For the two files that do the running ---- */

typedef struct bxi_binding {
    bxi_storage *storage;
    int64_t offset; /* in bytes */
} bxi_binding;

typedef struct bxi_run {
    bxi_executable *executable;
    bxi_workspace *workspace;
    bxi_storage **arenas;  /* as in the schedule */
    bxi_binding *bindings; /* by slot, each holding a reference; none for temporaries */
    bool *has_assigned;    /* set before a step that writes a variable is run */
} bxi_run;

/* An array of the schedule, on real memory. */
bxi_array bxi_bind_array(const bxi_run *run, const bxi_array *array);

bx_status bxi_launch_steps(const bxi_run *run, const bxi_step *const *steps, size_t count);

/* Has the backends build the steps' kernels together, which is quicker than one by one. */
bx_status bxi_prepare_steps(const bxi_run *run, const bxi_step *const *steps, size_t count);

/* Runs the body, as CUDA graphs where it can. */
bx_status bxi_run_body(bxi_run *run);

#endif
