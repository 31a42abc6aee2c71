/* The targets of a source of image files, other than one class for each. */
#ifndef BORAX_DATA_TARGETS_H
#define BORAX_DATA_TARGETS_H

#include "base/string_list.h"

#include <borax/data.h>

/* Starts zeroed. */
typedef struct bxi_targets {
    bx_targets kind; /* unknown for class folders */
    uint64_t *keys;  /* a hash of each sample's, by which a resumed run notices a change */

    double *values; /* for each sample, one for each class */

    bx_box *boxes;
    size_t *box_starts; /* for each sample, and then the end */
    int64_t most_boxes, mended_boxes, skipped_boxes, empty_images;

    bx_strings masks;
    int32_t *mask_classes; /* for each 16-bit value */
} bxi_targets;

/* In `mask_classes`, for a value that no mask had when it was checked. */
#define BXI_UNSEEN_VALUE (-2)

void bxi_targets_clear(bxi_targets *targets);

#endif
