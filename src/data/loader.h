/* What checkpoints and streams of images need of a loader. */
#ifndef BORAX_DATA_LOADER_H
#define BORAX_DATA_LOADER_H

#include <borax/data.h>

/* What decides the samples of the batch at a position. Checkpoints store them in this order. */
enum {
    BXI_ORDER_SAMPLES,
    BXI_ORDER_BATCH,
    BXI_ORDER_SHUFFLE,
    BXI_ORDER_DROP_LAST,
    BXI_ORDER_SEED,
    BXI_ORDER_SUBSET, /* a hash of the samples that a split or a fold chose; zero for a whole set */
    BXI_ORDER_COUNT
};

void bxi_loader_order(const bx_loader *loader, int64_t order[BXI_ORDER_COUNT]);

/* Sets a new loader to work at once, on the first epoch alone. No later batch may be asked for. */
bx_status bxi_loader_start_one_epoch(bx_loader *loader);

#endif
