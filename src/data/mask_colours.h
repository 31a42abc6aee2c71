/* Masks that show each class in a colour, which a list gives. */
#ifndef BORAX_DATA_MASK_COLOURS_H
#define BORAX_DATA_MASK_COLOURS_H

#include "image/pixels.h"

/* Each class's, in order. Starts zeroed, which is no list. */
typedef struct bxi_mask_colours {
    uint8_t rgb[UINT8_MAX][3];
    size_t count;
} bxi_mask_colours;

/* From a line of CVAT's labelmap.txt, such as "car:0,0,142::". False if it gives no colour, or a known one.
 */
bool bxi_mask_colours_add(bxi_mask_colours *self, const char *line);

/* A mask's indices: its palette's, or else those of its colours if all are listed, or else its greys. `mask`
 * starts zeroed, and the caller frees it after a failure too. */
bx_status bxi_decode_mask(bxi_input *input, const bxi_mask_colours *colours, bxi_pixels *mask,
                          bxi_image_facts *facts);

#endif
