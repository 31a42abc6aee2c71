/* The draws that dropout and attention's dropout share. */
#ifndef BORAX_OPS_RANDOM_H
#define BORAX_OPS_RANDOM_H

#include <borax/tensor.h>

/* BXI_QUICK_DRAW's bits, as an i32. */
bx_tensor *bxi_quick_draw(bx_tensor *seed, bx_tensor *stream, bx_tensor *element);

/* What a uniform i32 is less than, unless it is to be dropped with that probability. */
int32_t bxi_keep_below(double probability);

#endif
