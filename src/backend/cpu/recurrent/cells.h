/* One step of a recurrent cell, or of its gradient, for all samples, once the step's product is done. */
#ifndef BORAX_BACKEND_CPU_RECURRENT_CELLS_H
#define BORAX_BACKEND_CPU_RECURRENT_CELLS_H

#include "core/recurrence.h"

typedef struct bxi_cell_work {
    bxi_cell cell;
    bool is_gradient;
    const bxi_array *in, *out; /* the launch's. Features are contiguous */
    int out_count;
    int64_t time, position; /* along the axes T and D. With a negative time, a gradient only adds `product` */
    /*
     * Row-major, in the compute dtype. The step replaces the state [N, H]. It reads the hidden state's share
     * of the gates [N, G H], or writes that share's gradient.
     */
    bxi_array hidden, memory, share;
    bxi_array product; /* [N, H]: the last step's share times the weight, which a gradient adds to `hidden` */
    void *scratch;     /* bxi_cell_scratch_bytes for each thread */
} bxi_cell_work;

size_t bxi_cell_scratch_bytes(void);
int bxi_cell_threads(const bxi_cell_work *work);
void bxi_run_cell_step(const bxi_cell_work *work);

#endif
