/* The part of softmax that losses build on. */
#ifndef BORAX_OPS_SOFTMAX_H
#define BORAX_OPS_SOFTMAX_H

#include "core/op.h"

/* BXI_EXP_GAP. */
bx_tensor *bxi_exp_of_gap(bx_tensor *gap);

/*
 * Returns x less its row's maximum, and sets `total` to the sum of that row's exponentials. A row that is all
 * -infinity is left as it is and given a total of 1, which avoids NaN.
 */
bx_tensor *bxi_shift_rows(bx_tensor *x, bxi_axis_mask axes, bx_tensor **total);

#endif
