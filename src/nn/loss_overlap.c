/* Dice's and Tversky's losses: ratios of sums over a whole sample. */
#include "core/fuse.h"
#include "nn/loss.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <math.h>

typedef struct overlap {
    double smooth, beta;
    bxi_axis_mask axes;
    int32_t is_dice;
} overlap;

/* Both are 1 - (k sum(p t) + smooth) / (sum(union) + smooth). */
static void overlap_body(const bxi_call *call) {
    const overlap *attrs = call->attrs;
    bx_dtype dtype = call->in[0]->array->dtype;
    bx_tensor *p = bx_cast(call->in[0], bxi_compute_dtype(dtype)),
              *t = bx_cast(call->in[1], bxi_compute_dtype(dtype));
    bx_reduce_opts over = {sizeof over, .keep_axes = true};
    for (int axis = 0; axis < BX_MAX_RANK; axis++)
        if (bxi_has_axis(attrs->axes, axis)) over.axes.at[over.axes.count++] = axis;
    bx_tensor *shared = bx_mul_scalar(bx_sum(bx_mul(p, t), &over), attrs->is_dice ? 2 : 1);
    bx_tensor *either = attrs->is_dice
                            ? bx_add(bx_square(p), bx_square(t))
                            : bx_add(bx_mul_scalar(p, attrs->beta), bx_mul_scalar(t, 1 - attrs->beta));
    bx_tensor *above = bx_add_scalar(shared, attrs->smooth),
              *below = bx_add_scalar(bx_sum(either, &over), attrs->smooth);
    if (attrs->smooth == 0) {
        /* An empty mask that is predicted empty is a perfect match, as it is with any smoothing. */
        bx_tensor *is_empty = bx_equal(below, bx_scalar(0));
        above = bx_where(is_empty, bx_scalar(1), above);
        below = bx_where(is_empty, bx_scalar(1), below);
    }
    bx_tensor *ratio = bx_div(above, below);
    call->out[0] = bx_cast(bx_sub(bx_scalar(1), ratio), dtype);
}

static bx_tensor *overlap_loss(overlap attrs, bx_tensor *prediction, bx_tensor *target,
                               const bx_loss_opts *opts) {
    if (bxi_failed() || bxi_loss_match(&prediction, &target)) return NULL;
    bx_shape samples = bx_shape_of(prediction);
    if (bxi_axes_resolve(&opts->axes, samples.rank, &attrs.axes)) return NULL;
    for (int axis = samples.rank - 1; axis >= 0; axis--)
        if (!attrs.axes || bxi_has_axis(attrs.axes, axis)) bxi_shape_remove(&samples, axis);
    bx_list inputs = BX_LIST(bxi_apply_precision(prediction, BXI_PRECISION_F32),
                             bxi_apply_precision(target, BXI_PRECISION_F32));
    return bxi_loss_reduce(bx_reshape(bxi_fuse_one(overlap_body, &attrs, sizeof attrs, inputs), samples),
                           opts);
}

bx_tensor *bx_dice_loss(bx_tensor *prediction, bx_tensor *target, double smooth, const bx_loss_opts *opts) {
    bx_loss_opts options;
    bx_scope scope = bxi_loss_enter("dice_loss", BX_LIST(prediction, target), BXI_LOSS_AXES, opts, &options);
    if (!(smooth >= 0 && isfinite(smooth)))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "smooth must be finite and not negative, but is %g",
                          smooth);
    return bx_scope_return(scope,
                           overlap_loss((overlap){smooth, .is_dice = true}, prediction, target, &options));
}

bx_tensor *bx_tversky_loss(bx_tensor *prediction, bx_tensor *target, double beta, const bx_loss_opts *opts) {
    bx_loss_opts options;
    bx_scope scope =
        bxi_loss_enter("tversky_loss", BX_LIST(prediction, target), BXI_LOSS_AXES, opts, &options);
    if (!(beta >= 0 && beta <= 1))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "beta is from 0 to 1, not %g", beta);
    return bx_scope_return(scope, overlap_loss((overlap){1, beta}, prediction, target, &options));
}
