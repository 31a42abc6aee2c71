/* Taking loops apart and putting them together. */
#ifndef BORAX_COMPILE_SCHEDULE_LOOP_EDIT_H
#define BORAX_COMPILE_SCHEDULE_LOOP_EDIT_H

#include "compile/schedule/schedule.h"

/* A loop with its arrays, being worked on. Once it is unfit, edits do nothing. */
typedef struct bxi_draft {
    bxi_loop loop;
    bxi_array arrays[BXI_LOOP_MAX_ARRAYS]; /* the outputs start at BXI_LOOP_MAX_INPUTS */
    int in_count, out_count, scalar_count;
    bool unfit;
} bxi_draft;

static inline bxi_array *bxi_draft_outputs(bxi_draft *draft) {
    return draft->arrays + BXI_LOOP_MAX_INPUTS;
}

/* Input `i`, or counting on past the inputs, an output. */
static inline bxi_array *bxi_draft_array(bxi_draft *draft, int i) {
    return i < draft->in_count ? &draft->arrays[i] : bxi_draft_outputs(draft) + (i - draft->in_count);
}

/* Merges the axes, and puts them in memory order. */
void bxi_draft_normalise(bxi_draft *draft);

/* A step's loop, normalised. */
void bxi_draft_from_step(bxi_draft *draft, const bxi_step *step);

/* With the shape of `model`, and nothing in it. */
void bxi_draft_start(bxi_draft *draft, const bxi_draft *model);

/* A step that is folded if `like` is. NULL on failure. */
bxi_step *bxi_draft_finish(bxi_draft *draft, const bxi_step *like, const char *name);

/* These give a register. They repeat no instruction and no input. */
int bxi_draft_load(bxi_draft *draft, const bxi_array *array);
int bxi_draft_cast(bxi_draft *draft, int source, bx_dtype dtype);

void bxi_draft_store(bxi_draft *draft, int source, const bxi_array *array, bool per_row);

/* Copies registers from a loop of the same shape, with those that they are computed from. */
typedef struct bxi_transplant {
    bxi_draft *to;
    const bxi_draft *from;
    int16_t copies[BXI_LOOP_MAX_INSTRUCTIONS]; /* the new register, or -1; set one to substitute for it */
} bxi_transplant;

void bxi_transplant_init(bxi_transplant *transplant, bxi_draft *to, const bxi_draft *from);
int bxi_transplant_register(bxi_transplant *transplant, int source);
void bxi_transplant_output(bxi_transplant *transplant, int output);

void bxi_draft_stages(bxi_draft *draft, bxi_loop_stages *stages);

/* Whether a loop goes over its inputs again after a reduction. */
bool bxi_draft_rereads(bxi_draft *draft);

/* Whether a loop may read a point of its inputs after it has stored that point of an output. */
bool bxi_loop_reads_after_storing(const bxi_step *step, int output);

/* Whether going over a row again finds it still in registers or in the cache. */
bool bxi_draft_keeps_rows_close(const bxi_draft *draft);

#endif
