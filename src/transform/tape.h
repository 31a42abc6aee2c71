/* The inside of a tape, which tape.c writes and backward.c reads. */
#ifndef BORAX_TRANSFORM_TAPE_H
#define BORAX_TRANSFORM_TAPE_H

#include "base/map.h"
#include "core/level.h"
#include "core/lineage.h"
#include "transform/grads.h"

/* A slot numbers a value that depends on the tape's inputs. */
#define BXI_NO_SLOT SIZE_MAX

typedef struct bxi_taped_value {
    bxi_value *value; /* only a shape, unless the op's vjp reads it */
    size_t slot;
} bxi_taped_value;

/* When a value was computed from a tape's inputs without the tape seeing it. */
typedef enum bxi_unseen {
    BXI_UNSEEN_NEVER = 0,
    BXI_UNSEEN_BEFORE_RECORDING,
    BXI_UNSEEN_WHILE_RECORDING,
} bxi_unseen;

typedef struct bxi_tape_node {
    const bxi_op *op;
    bxi_object *payload;
    const void *attrs; /* within the node's own memory */
    int in_count, out_count;
    bool tf32;
    bxi_unseen unseen;        /* of an input, which makes any gradient through the node incomplete */
    bxi_taped_value values[]; /* the inputs, then the outputs */
} bxi_tape_node;

struct bx_tape {
    bxi_level level;
    bxi_owned owned;
    bxi_error *error;
    uint64_t context; /* the serial number of the one that it belongs to */
    atomic_bool is_recording;
    bool is_paused, is_closed;
    bx_tensor **inputs; /* input i has slot i */
    size_t input_count;
    bxi_map slots; /* by identity */
    size_t slot_count;
    bxi_tape_node **nodes;
    size_t node_count, node_capacity;

    /* In entries of core/lineage.h. */
    uint64_t start;
    uint64_t *first_reads; /* by input: earlier entries read an older value of the variable */
    bxi_lineage_search search;
};

/* For a value that has no slot. */
bxi_unseen bxi_tape_find_unseen(bx_tape *tape, const bxi_value *value);
bx_status bxi_refuse_unseen(bxi_unseen when);

/* Has the tapes in force take `x` as a constant if they did not see it computed, as a loss does its target.
 */
void bxi_tapes_allow_constant(const bx_tensor *x);

/* Calls `visit` with each input of each tape in force. */
void bxi_tapes_visit_inputs(void (*visit)(bx_tensor *input, void *context), void *context);

/* Raises the tape's error again, or one for a tape that is NULL, closed or another thread's. */
bx_status bxi_tape_check(const bx_tape *tape);

/* Refuses a loss that is not one element. */
bx_status bxi_check_loss(const bx_tensor *loss);

/* It runs in the scope of bxi_backward_to's caller, which owns `gradient`: NULL if the loss missed the input.
 */
typedef void (*bxi_gradient_listener)(size_t input, bx_tensor *gradient, void *context);

/* Pulls back `upstream` and closes the tape, telling of each input's gradient as soon as it is whole. */
void bxi_backward_to(bx_tape *tape, bx_tensor *loss, bx_tensor *upstream, bxi_gradient_listener listener,
                     void *context);

/* Stops recording and frees what was recorded. */
void bxi_tape_close(bx_tape *tape);

void bxi_tape_node_free(bxi_tape_node *node);

#endif
