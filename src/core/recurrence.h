/*
 * The kernels that run recurrent cells along whole sequences. The inputs' share of the gates is one product
 * beforehand, and the weight's gradient one afterwards, so a step only multiplies the hidden state.
 *
 * There are D independent cells, such as a layer's two directions, of H units and G gates each. Sequences are
 * [T, N, D, features], in the weight's dtype. States are [N, D, H], in its compute dtype. Outputs are
 * row-major. At times from its length on, a sequence keeps its state, and gives zeros.
 */
#ifndef BORAX_CORE_RECURRENCE_H
#define BORAX_CORE_RECURRENCE_H

#include "core/kernel.h"

/*
 * Gates are in PyTorch's order. A state is a hidden part, which the weight multiplies, and a memory. The
 * trace is what the gradient needs of a step, in parts of H.
 *
 *            memory                                        trace
 *   RNN      unused                                        the sum
 *   GRU      the candidate's hidden bias, never changed    the gates' three sums, and what the reset gate
 * scales LSTM     c                                             the gates' four sums, and c before the step
 */
typedef enum bxi_cell {
    BXI_CELL_TANH,
    BXI_CELL_RELU,
    BXI_CELL_GRU,
    BXI_CELL_LSTM,
} bxi_cell;

typedef enum bxi_direction {
    BXI_DIRECTION_FORWARD,
    BXI_DIRECTION_REVERSE,
    BXI_DIRECTION_BOTH, /* even cells go forward, and odd ones in reverse */
} bxi_direction;

typedef struct bxi_recurrence_attrs {
    int32_t cell;      /* bxi_cell */
    int32_t direction; /* bxi_direction */
} bxi_recurrence_attrs;

/* The gradient starts from the last state's gradient, and walks each sequence the other way. */
typedef enum bxi_recurrence_input {
    BXI_RECURRENCE_STEPS,   /* the inputs' share of the gates, G H wide; for the gradient, the trace */
    BXI_RECURRENCE_WEIGHT,  /* [D, G H, H] */
    BXI_RECURRENCE_LENGTHS, /* i64 [N, D] */
    BXI_RECURRENCE_HIDDEN,  /* the state to start from */
    BXI_RECURRENCE_MEMORY,
    BXI_RECURRENCE_INPUTS,
    BXI_RECURRENCE_RESULT_GRAD = BXI_RECURRENCE_INPUTS,
    BXI_RECURRENCE_SAVED_BEFORE,
    BXI_RECURRENCE_GRAD_INPUTS
} bxi_recurrence_input;

typedef enum bxi_recurrence_output {
    BXI_RECURRENCE_RESULT,     /* the hidden state after each step; or the gradient of the inputs' share */
    BXI_RECURRENCE_END_HIDDEN, /* the state that the walk ends with */
    BXI_RECURRENCE_END_MEMORY,
    BXI_RECURRENCE_BEFORE, /* the hidden state before each step. It and the trace come together, or not at all
                            */
    BXI_RECURRENCE_TRACE,
    BXI_RECURRENCE_OUTPUTS,
    /* The gradient of the hidden state's share of the gates. Only a GRU has it: for the rest it is the
     * result. */
    BXI_RECURRENCE_SHARE_GRAD = BXI_RECURRENCE_BEFORE,
} bxi_recurrence_output;

static inline int bxi_cell_gates(bxi_cell cell) {
    return cell == BXI_CELL_LSTM ? 4 : cell == BXI_CELL_GRU ? 3 : 1;
}

static inline int bxi_cell_trace_parts(bxi_cell cell) {
    return bxi_cell_gates(cell) + (bxi_cell_gates(cell) > 1);
}

static inline bool bxi_cell_is_reversed(bxi_direction direction, int64_t cell) {
    return direction == BXI_DIRECTION_BOTH ? cell % 2 == 1 : direction == BXI_DIRECTION_REVERSE;
}

#endif
