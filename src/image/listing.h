/* All that lies under a folder, for those that must account for what is not an image. */
#ifndef BORAX_IMAGE_LISTING_H
#define BORAX_IMAGE_LISTING_H

#include "base/string_list.h"

/* Starts zeroed. Each list is as bx_list_images gives it: sorted, and without what is hidden. */
typedef struct bxi_folder_listing {
    bx_strings images, other_files, folders;
} bxi_folder_listing;

typedef enum bxi_reach {
    BXI_ANY_DEPTH,
    BXI_TOP_LEVEL
} bxi_reach;

/* Clear the listing after a failure too. */
bx_status bxi_list_folder(const char *folder, bxi_reach reach, bxi_folder_listing *listing);
void bxi_folder_listing_clear(bxi_folder_listing *listing);

#endif
