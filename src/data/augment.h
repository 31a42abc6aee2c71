/* Random changes to images: to each on the host, as integers, and then to whole batches on their device. */
#ifndef BORAX_DATA_AUGMENT_H
#define BORAX_DATA_AUGMENT_H

#include "data/view.h"

/* Fills in the defaults, and refuses values out of range. NULL changes nothing. */
bx_status bxi_augment_resolve(const bx_augment_opts *given, bx_augment_opts *resolved);

/* Writes [height, width, channels] of `preprocess` to `target`, at its depth. The options are resolved. */
bx_status bxi_augment_image(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                            const bxi_view *view, void *target);

/* Mixup or cutmix. Replaces float images [N, C, H, W], and turns class indices into probabilities. */
void bxi_mix_batch(const bx_augment_opts *augment, uint64_t seed, int64_t classes, bx_tensor **images,
                   bx_tensor **labels);

#endif
