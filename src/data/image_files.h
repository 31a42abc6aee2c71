/* A source whose samples are image files, with a bounded cache of decoded ones. */
#ifndef BORAX_DATA_IMAGE_FILES_H
#define BORAX_DATA_IMAGE_FILES_H

#include "data/dataset.h"
#include "data/mask_colours.h"

#include <stdlib.h>
#include <string.h>

/*
 * Shuffled epochs visit every image once, so evicting the least recently used would miss nearly always. The
 * cache keeps the first images that fit instead.
 */
typedef struct bxi_image_files {
    bxi_source source;
    int64_t min_side;
    bxi_mask_colours mask_colours;
    _Atomic(bxi_pixels *) *cache, *mask_cache; /* an entry per file */
    _Atomic(uint64_t) *keys;                   /* likewise; zero until it is known */
    atomic_int_fast64_t room;                  /* in bytes; negative once an image has not fitted */
} bxi_image_files;

/* NULL on failure. */
bxi_image_files *bxi_image_files_create(void);

/* Once the source has its root, its files and any masks. `opts` is this version's, here and below. */
bx_status bxi_image_files_prepare(bxi_image_files *self, const bx_dataset_images_opts *opts);

bx_status bxi_image_files_find_keys(bxi_image_files *self, const bx_dataset_images_opts *opts);

/* Looks at a sample's targets once its image's size is known. Many threads call it at once, each in a scope.
 */
typedef bx_status (*bxi_sample_check)(bxi_image_files *self, int64_t index, void *context);

/*
 * Decodes every image, on threads, which notes its size and fills the cache. `check` may be NULL. A file that
 * is unusable gets the reason in `faults`, which starts zeroed. The caller frees those, after a failure too.
 */
bx_status bxi_image_files_check(bxi_image_files *self, bxi_sample_check check, void *context,
                                const bx_dataset_images_opts *opts, char **faults);

/* A mask's own values, upright and of its image's size. They are valid until the innermost scope ends. */
bx_status bxi_image_files_read_mask(bxi_image_files *self, int64_t index, bxi_pixels *mask);

/* The same, but always from the file. */
bx_status bxi_image_files_decode_mask(bxi_image_files *self, int64_t index, bxi_pixels *mask,
                                      bxi_image_facts *facts);

/* Makes the innermost scope free decoded pixels. On failure they are freed at once. */
bx_status bxi_give_to_scope(const bxi_pixels *image);

#endif
