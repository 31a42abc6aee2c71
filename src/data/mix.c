/* Mixup and cutmix: each sample of a batch is mixed with the one at the mirrored position. */
#include "core/fuse.h"
#include "data/augment.h"
#include "data/draws.h"

#include <borax/elementwise.h>
#include <borax/index.h>
#include <borax/shape.h>

#include <math.h>

static void blend_body(const bxi_call *call) {
    double share = *(const double *)call->attrs;
    call->out[0] = bx_add(bx_mul_scalar(call->in[0], share), bx_mul_scalar(call->in[1], 1 - share));
}

static bx_tensor *blend(bx_tensor *x, double share) {
    return bxi_fuse_one(blend_body, &share, sizeof share, BX_LIST(x, bx_flip(x, BX_AXES(0))));
}

/* A mask of about `fraction` of an axis, cut short at its ends. Multiplies `*covered` by its true share. */
static bx_tensor *draw_run(bx_tensor *images, int axis, double fraction, uint64_t *state, double *covered) {
    double size = (double)bx_dim(images, axis), centre = bxi_draw_uniform(state, 0, size);
    double start = round(fmax(centre - fraction * size / 2, 0)),
           stop = round(fmin(centre + fraction * size / 2, size));
    *covered *= (stop - start) / size;
    bx_tensor *cells = bx_arange(0, size, 1, BX_OPTS(tensor, .device = bx_device_of(images)));
    return bx_logical_and(bx_greater_equal(cells, bx_scalar(start)), bx_less(cells, bx_scalar(stop)));
}

void bxi_mix_batch(const bx_augment_opts *augment, uint64_t seed, int64_t classes, bx_tensor **images,
                   bx_tensor **labels) {
    bool cut = augment->cutmix > 0 && (augment->mixup == 0 || bxi_draw_uniform(&seed, 0, 1) < 0.5);
    double share = bxi_draw_beta(&seed, cut ? augment->cutmix : augment->mixup);
    if (cut) {
        double side = sqrt(1 - share), covered = 1;
        bx_tensor *rows = bx_unsqueeze(draw_run(*images, 2, side, &seed, &covered), 1);
        bx_tensor *box = bx_logical_and(rows, draw_run(*images, 3, side, &seed, &covered));
        *images = bx_where(box, bx_flip(*images, BX_AXES(0)), *images);
        share = 1 - covered;
    } else {
        *images = blend(*images, share);
    }
    *labels = blend(bx_one_hot(*labels, classes, BX_LIKE(*images)), share);
}
