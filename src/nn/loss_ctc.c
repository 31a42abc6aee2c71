/* CTC, reduced like the other losses. */
#include "base/options.h"
#include "nn/loss.h"

#include <borax/elementwise.h>

bx_tensor *bx_ctc_loss(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *ctc,
                       const bx_loss_opts *opts) {
    bx_loss_opts options;
    bx_ctc_opts lengths;
    bx_scope scope = bxi_loss_enter("ctc_loss", BX_LIST(scores, targets), 0, opts, &options);
    if (bxi_failed() || BXI_READ_OPTIONS(lengths, ctc)) return bx_scope_return(scope, NULL);
    bx_tensor *losses = bx_ctc(scores, targets, ctc);
    if (!bxi_failed() && options.reduction == BX_LOSS_MEAN) {
        bx_tensor *length = lengths.target_lengths ? lengths.target_lengths : bx_integer(bx_dim(targets, -1));
        losses = bx_div(losses, bx_maximum(length, bx_integer(1)));
    }
    return bx_scope_return(scope, bxi_loss_reduce(losses, &options));
}
