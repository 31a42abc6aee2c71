#include "ops/window.h"

#include "base/error.h"

#include <inttypes.h>

/* Keeps sums of products of options far from overflow. */
#define LARGEST_OPTION ((int64_t)1 << 30)

bx_status bxi_check_spatial(const bx_shape *shape) {
    if (shape->rank >= 3 && shape->rank <= 2 + BXI_MAX_SPATIAL) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "the input must be [N, C] and one to three spatial axes, not %s",
                    BXI_SHAPE_TEXT(*shape));
}

bx_status bxi_check_per_axis(const char *name, const int64_t *values, int rank) {
    for (int axis = 0; axis < BXI_MAX_SPATIAL; axis++) {
        if (values[axis] < 0 || values[axis] > LARGEST_OPTION)
            return bxi_fail(BX_ERROR_ARGUMENT, "%s[%d] is %" PRId64 ", outside the range 0 to %" PRId64, name,
                            axis, values[axis], LARGEST_OPTION);
        if (axis >= rank && values[axis] != 0)
            return bxi_fail(BX_ERROR_ARGUMENT, "%s[%d] is %" PRId64 ", but the input has %d spatial ax%ss",
                            name, axis, values[axis], rank, rank == 1 ? "i" : "e");
    }
    return BX_OK;
}

/* `.stride = {2}` on an image is more likely PyTorch's shorthand than a wish for {2, 1}. */
static bx_status check_steps(const char *name, const int64_t *values, int rank) {
    BXI_TRY(bxi_check_per_axis(name, values, rank));
    int given = 0;
    for (int axis = 0; axis < rank; axis++) given += values[axis] != 0;
    if (given == 0 || given == rank) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the %s is set for %d of the %d spatial axes: set it for each", name,
                    given, rank);
}

void bxi_window_share_padding(bxi_window *window, int axis, int64_t total, bx_same rule) {
    window->pad_lo[axis] = rule == BX_SAME_UPPER ? total / 2 : total - total / 2;
    window->pad_hi[axis] = total - window->pad_lo[axis];
}

static bx_status pad_to_same(bxi_window *window, int axis, int64_t in, int64_t size, bx_same rule) {
    if (window->pad_lo[axis] || window->pad_hi[axis])
        return bxi_fail(BX_ERROR_ARGUMENT, "give either \"same\" padding or explicit padding, not both");
    int64_t stride = window->stride[axis], total = bxi_window_span(window, axis, size) - 1;
    if (rule != BX_SAME_FLUX) total -= (in + stride - 1) % stride;
    bxi_window_share_padding(window, axis, total > 0 ? total : 0, rule);
    return BX_OK;
}

bx_status bxi_window_resolve(bxi_window *window, const bxi_window_options *options, int rank,
                             const int64_t *in, const int64_t *size) {
    BXI_TRY(check_steps("stride", options->stride, rank));
    BXI_TRY(check_steps("dilation", options->dilation, rank));
    BXI_TRY(bxi_check_per_axis("pad", options->pad, rank));
    BXI_TRY(bxi_check_per_axis("pad_lo", options->pad_lo, rank));
    BXI_TRY(bxi_check_per_axis("pad_hi", options->pad_hi, rank));
    if ((unsigned)options->same > BX_SAME_FLUX)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a rule for \"same\" padding", options->same);

    *window = (bxi_window){0};
    for (int axis = 0; axis < rank; axis++) {
        if (size[axis] < 1 || size[axis] > LARGEST_OPTION)
            return bxi_fail(BX_ERROR_SHAPE, "the window's size along spatial axis %d is %" PRId64, axis,
                            size[axis]);
        int64_t stride = options->default_stride ? options->default_stride[axis] : 1;
        window->stride[axis] = options->stride[axis] ? options->stride[axis] : stride;
        window->dilation[axis] = options->dilation[axis] ? options->dilation[axis] : 1;
        window->pad_lo[axis] = options->pad[axis] + options->pad_lo[axis];
        window->pad_hi[axis] = options->pad[axis] + options->pad_hi[axis];
        if (options->same) BXI_TRY(pad_to_same(window, axis, in[axis], size[axis], options->same));
    }
    return BX_OK;
}

bx_status bxi_window_count(const bxi_window *window, int rank, const int64_t *in, const int64_t *size,
                           bool ceil_mode, int64_t *out) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t padded = in[axis] + window->pad_lo[axis] + window->pad_hi[axis];
        int64_t stride = window->stride[axis], span = bxi_window_span(window, axis, size[axis]);
        int64_t room = padded - span, count = room < 0 ? 0 : room / stride + 1;
        bool leaves_cells = room < 0 ? room > -stride : room % stride != 0;
        if (ceil_mode && leaves_cells && count * stride < in[axis] + window->pad_lo[axis]) count++;
        if (count == 0)
            return bxi_fail(BX_ERROR_SHAPE,
                            "the window spans %" PRId64
                            " cells along spatial axis %d, but the padded input has "
                            "%" PRId64,
                            span, axis, padded);
        out[axis] = count;
    }
    return BX_OK;
}
