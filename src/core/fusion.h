/*
 * Fusions: loops that run inside a matmul or a convolution, so that what passes between them never reaches
 * memory. A prologue computes one of the two factors, and the epilogue takes the result.
 *
 * The array that a loop shares with the product is its link. It has a dtype, a shape and dense strides, but
 * no storage. A fused loop has its link's shape, so a point of the loop is an element of the link.
 */
#ifndef BORAX_CORE_FUSION_H
#define BORAX_CORE_FUSION_H

#include "core/kernel.h"

/* An absent loop has an empty program. */
typedef struct bxi_fused_loop {
    bxi_loop loop;
    int in_count;
} bxi_fused_loop;

/*
 * Other launches that become part of the product, before its epilogue. Unlike loops, they can be launched
 * only on a backend whose `fuses` has accepted them. It has no padding, since it is compared as bytes.
 */
typedef struct bxi_joins {
    int32_t has_addend, has_pooling;
    bxi_conv_attrs addend;  /* of a second product of the same kind, whose terms are added to the sums */
    bxi_pool_attrs pooling; /* of a maximum over the result. The link has the pooled shape */
    int64_t unpooled[BXI_MAX_SPATIAL];
} bxi_joins;

/*
 * A launch with a fusion lists the product's own inputs, an addend's two factors, and then the inputs of each
 * loop in the order below.
 *
 * A prologue has no reductions, and one output: its link, which stands in the factor's place. The epilogue's
 * outputs are the launch's first. Its link is its first input, and its first instruction loads that. It may
 * reduce, as a sum for each channel does, but goes over its points only once. If it stores the link, it may
 * also load the link's first row, as an input without storage: a norm measures its sums from there.
 */
struct bxi_fusion {
    bxi_fused_loop prologues[2], epilogue;
    bxi_joins joins;
    bool stores_left; /* the left factor, as one more output after all the others */
};

static inline bool bxi_has_joins(const bxi_fusion *fusion) {
    return fusion->joins.has_addend || fusion->joins.has_pooling;
}

/* One loop of a fusion with its arrays. `loop` is NULL if there is none. */
typedef struct bxi_stage {
    const bxi_loop *loop;
    const bxi_array *in, *out;
    int in_count, out_count;
} bxi_stage;

/*
 * A cut is a register through which all that a program does with its link passes, and whose value the link's
 * dtype can hold. A kernel that cannot run a whole epilogue may store that register in the link's place, and
 * leave the rest to a loop.
 */
enum {
    BXI_CUT_NOTHING = 0, /* the load of the link */
    BXI_CUT_EVERYTHING = BXI_LOOP_MAX_INSTRUCTIONS,
};

/* Marks the cuts of a program whose register `link` is a load. `out` are its outputs. */
void bxi_find_cuts(const bxi_program *program, int link, const bxi_array *out, int out_count, bool *is_cut);

/* The epilogue's last cut before register `end`. BXI_CUT_NOTHING if there is none, or no epilogue. */
int bxi_last_cut(const bxi_stage *epilogue, int end);

/* Marks `target`, and every register that it is computed from. */
void bxi_mark_sources(const bxi_program *program, int target, bool *is_needed);

/* Whether an output is the link itself, stored as it is. */
bool bxi_output_is_link(const bxi_stage *epilogue, int output);

bool bxi_reads_first_row(const bxi_stage *epilogue);

/* Whether storing register `cut` in the link's place is all that the epilogue does. */
bool bxi_cut_ends_epilogue(const bxi_stage *epilogue, int cut);

/*
 * An output that can hold the link until a loop finishes the epilogue: it is laid out as the link is, and
 * overwrites no input. NULL if there is none.
 */
const bxi_array *bxi_home_for_link(const bxi_stage *epilogue);

/* The launch of a stage as a loop of its own. It points into itself. */
typedef struct bxi_stage_launch {
    bxi_launch launch;
    bxi_loop loop;
    bxi_array in[BXI_LOOP_MAX_INPUTS], out[BXI_LOOP_MAX_OUTPUTS];
} bxi_stage_launch;

/* Computes a factor into the memory of `home`, whose storage and offset the link takes. */
void bxi_launch_of_prologue(bxi_stage_launch *result, const bxi_stage *prologue, const bxi_array *home);

/* The part of an epilogue that computes register `cut`, with the link as its first input and its output. */
void bxi_launch_up_to_cut(bxi_stage_launch *result, const bxi_stage *epilogue, int cut);

/*
 * Computes register `cut` on the host. `values` has `count` numbers for each of the epilogue's inputs in
 * turn, though none is read that the register does not depend on. The results replace the link's.
 */
bx_status bxi_evaluate_cut(const bxi_stage *epilogue, int cut, double *values, int64_t count);

/* Finishes an epilogue whose register `cut` is in the memory of `home`. False if nothing is left to do. */
bool bxi_launch_after_cut(bxi_stage_launch *result, const bxi_stage *epilogue, int cut,
                          const bxi_array *home);

#endif
