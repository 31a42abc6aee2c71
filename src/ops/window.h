/* Sliding windows: the options that convolution and pooling share. */
#ifndef BORAX_OPS_WINDOW_H
#define BORAX_OPS_WINDOW_H

#include "core/kernel.h"

#include <borax/conv.h>

typedef struct bxi_window_options {
    const int64_t *stride, *dilation, *pad, *pad_lo, *pad_hi;
    const int64_t *default_stride; /* NULL for ones */
    bx_same same;
} bxi_window_options;

#define BXI_WINDOW_OPTIONS(opts, stride_by_default)                                                          \
    (&(bxi_window_options){(opts).stride, (opts).dilation, (opts).pad, (opts).pad_lo, (opts).pad_hi,         \
                           (stride_by_default), (opts).same})

/* Refuses a shape that is not [N, C, in...] with one to three spatial axes. */
bx_status bxi_check_spatial(const bx_shape *shape);

/* Refuses an entry that is negative or huge, or set beyond the `rank` spatial axes. */
bx_status bxi_check_per_axis(const char *name, const int64_t *values, int rank);

/* Checks the options and fills in defaults. `in` and `size` are the input's and the window's spatial sizes.
 */
bx_status bxi_window_resolve(bxi_window *window, const bxi_window_options *options, int rank,
                             const int64_t *in, const int64_t *size);

/* The number of cells from a window's first to its last. */
static inline int64_t bxi_window_span(const bxi_window *window, int axis, int64_t size) {
    return (size - 1) * window->dilation[axis] + 1;
}

/* Pads an axis by `total` cells in all, placing an odd one as the rule says. */
void bxi_window_share_padding(bxi_window *window, int axis, int64_t total, bx_same rule);

/* How many windows fit along each axis. It is an error if none does. */
bx_status bxi_window_count(const bxi_window *window, int rank, const int64_t *in, const int64_t *size,
                           bool ceil_mode, int64_t *out);

#endif
