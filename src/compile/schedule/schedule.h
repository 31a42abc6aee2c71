/* A graph lowered to launches, on buffers that have no memory yet. */
#ifndef BORAX_COMPILE_SCHEDULE_SCHEDULE_H
#define BORAX_COMPILE_SCHEDULE_SCHEDULE_H

#include "transform/graph.h"

typedef enum bxi_slot_kind {
    BXI_SLOT_TEMPORARY, /* in an arena */
    BXI_SLOT_FOLDED,    /* computed ahead, and kept by the plan */
    BXI_SLOT_CONSTANT,  /* a captured tensor's */
    BXI_SLOT_VARIABLE,
    BXI_SLOT_INPUT,
    BXI_SLOT_OUTPUT, /* allocated for each call */
} bxi_slot_kind;

/* A place for a buffer. Until a launch is bound, its arrays point to the `storage` of slots. */
typedef struct bxi_slot {
    bxi_storage storage;
    bxi_slot_kind kind;
    size_t index;
    size_t source;         /* which input, variable or arena */
    bxi_storage *memory;   /* a constant's or a folded value's */
    bool is_assigned;      /* it is a variable's next value */
    struct bxi_slot *home; /* another slot whose memory it uses, or NULL */
    size_t offset;         /* of a temporary in its device's arena, in bytes */
} bxi_slot;

/* Whether a storage, which may be NULL, is a slot's rather than real memory. */
static inline bool bxi_is_slot(const bxi_storage *storage) {
    return storage && !storage->object.destroy;
}

static inline bxi_slot *bxi_slot_of(const bxi_array *array) {
    return (bxi_slot *)array->storage;
}

static inline bxi_slot *bxi_home_of(bxi_slot *slot) {
    while (slot->home) slot = slot->home;
    return slot;
}

typedef struct bxi_step {
    bxi_launch launch;  /* it points into the step's own memory */
    unsigned flags;     /* its op's BXI_OP_EFFECT and BXI_OP_ON_HOST */
    bool is_folded;     /* it runs only when something that it depends on has changed */
    bxi_array arrays[]; /* the inputs, then the outputs */
} bxi_step;

static inline const bxi_loop *bxi_loop_of(const bxi_step *step) {
    return step && step->launch.kernel == BXI_KERNEL_LOOP ? step->launch.attrs : NULL;
}

static inline int bxi_array_count(const bxi_step *step) {
    return step->launch.in_count + step->launch.out_count;
}

typedef struct bxi_scheduled_variable {
    bxi_slot *slot;
    bxi_array next; /* where its next value is computed, with no storage if it is not assigned */
} bxi_scheduled_variable;

typedef struct bxi_arena {
    bx_device device;
    size_t bytes;
} bxi_arena;

typedef struct bxi_schedule {
    bxi_graph *graph;
    bxi_step **steps; /* a pass may leave NULLs */
    bxi_slot **slots;
    bxi_value **outputs;               /* views of slots, or values that need no memory */
    bxi_scheduled_variable *variables; /* as in the graph */
    bxi_arena *arenas;
    size_t step_count, step_capacity, slot_count, slot_capacity, arena_count;
} bxi_schedule;

/* These three give NULL on failure. */
bxi_schedule *bxi_lower(bxi_graph *graph);
bxi_slot *bxi_add_slot(bxi_schedule *schedule, bxi_slot_kind kind, bx_device device, size_t bytes);
bxi_step *bxi_step_create(const bxi_launch *launch, const char *name);

/* Takes over the step, which may be NULL after a failure. */
bx_status bxi_add_step(bxi_schedule *schedule, bxi_step *step);

/* Both accept NULL. */
void bxi_step_free(bxi_step *step);
void bxi_schedule_free(bxi_schedule *schedule);

/* The passes, in order. Until buffers are nested, none is written after it is read. */
bx_status bxi_pass_fold_constants(bxi_schedule *schedule);
bx_status bxi_pass_split_loops(bxi_schedule *schedule);
bx_status bxi_pass_fuse_loops(bxi_schedule *schedule);
bx_status bxi_pass_peel_sums(bxi_schedule *schedule);
bx_status bxi_keep_folded_values(bxi_schedule *schedule); /* those that each call reads must outlast it */
bx_status bxi_pass_mark_maxima(bxi_schedule *schedule);
bx_status bxi_pass_nest_buffers(bxi_schedule *schedule);
bx_status bxi_pass_fuse_epilogues(bxi_schedule *schedule);
bx_status bxi_pass_join_layers(bxi_schedule *schedule);
bx_status bxi_pass_fuse_prologues(bxi_schedule *schedule);
bx_status bxi_add_assignments(bxi_schedule *schedule);
bx_status bxi_pass_in_place(bxi_schedule *schedule);
bx_status bxi_pass_batch_updates(bxi_schedule *schedule);
bx_status bxi_tune_products(bxi_schedule *schedule);
bx_status bxi_plan_memory(bxi_schedule *schedule);

/* Which steps use a slot, or a slot that has it as its home. */
typedef struct bxi_lifetime {
    size_t first_write, last_write, writers; /* the first is SIZE_MAX if there is none */
    size_t last_read;                        /* zero if there is none */
    bool is_read;
} bxi_lifetime;

/* By slot, in memory that the innermost scope frees. NULL on failure. */
bxi_lifetime *bxi_find_lifetimes(const bxi_schedule *schedule);

static inline bool bxi_is_same_view(const bxi_array *a, const bxi_array *b) {
    return a->offset == b->offset && a->dtype == b->dtype && bxi_array_same_strides(a, b);
}

#endif
