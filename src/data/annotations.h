/* Image files and their targets, as a reader of some layout hands them over to become a data set. */
#ifndef BORAX_DATA_ANNOTATIONS_H
#define BORAX_DATA_ANNOTATIONS_H

#include "base/string_list.h"
#include "data/mask_colours.h"

#include <borax/data.h>

/* What annotations say of an image, besides its file. */
typedef struct bxi_annotated_image {
    int64_t label;               /* for BX_TARGETS_CLASS */
    size_t first_box, box_count; /* set by bxi_annotations_add_box */
    /*
     * The size that the boxes were drawn on, or zero if it is not stated. If it is the file's before EXIF
     * turns it, the boxes are turned too. Any other size but the upright one is an error.
     */
    int64_t stated_height, stated_width;
} bxi_annotated_image;

/* One part of the data. Starts zeroed. */
typedef struct bxi_annotations {
    bx_targets targets;
    char *origin;       /* the file or folder that they came from, for messages */
    char *root;         /* a folder; it need not be absolute */
    bx_strings files;   /* relative to it, or absolute */
    bx_strings classes; /* a set takes the options' instead, if they give any, and matches these by name */
    bxi_annotated_image *images;
    size_t image_capacity;

    double *values; /* labels or values: for each image, one for each class */

    bx_box *boxes; /* as the data has them: they are mended once the images' sizes are known */
    size_t box_count, box_capacity;
    bool boxes_are_fractions; /* of the upright image's sides, as YOLO's are */

    bx_strings masks; /* a file for each image, likewise */
    bxi_mask_colours mask_colours;
    int64_t unlabelled; /* images that were left out for want of annotations */
} bxi_annotations;

/* Copies `file`. */
bx_status bxi_annotations_add_image(bxi_annotations *self, const char *file, bxi_annotated_image image);

/* To the latest image. An area of zero stands for the box's own. */
bx_status bxi_annotations_add_box(bxi_annotations *self, bx_box box);

void bxi_annotations_clear(bxi_annotations *self);

/* What a reader finds. Data without parts is all in `training`. Starts zeroed; a part with no files is
 * absent. */
typedef struct bxi_annotated_parts {
    bxi_annotations training, held_out;
} bxi_annotated_parts;

/*
 * A layout that has annotations. `recognise` is cheap, and raises an error only for want of memory or for
 * data that is its own but ambiguous. `read` gives both parts the same classes. Both work in a scope.
 */
typedef struct bxi_annotation_reader {
    bx_data_layout layout;
    bx_status (*recognise)(const char *path, bool *is_its_own);
    bx_status (*read)(const char *path, const bx_dataset_images_opts *opts, bxi_annotated_parts *parts);
} bxi_annotation_reader;

extern const bxi_annotation_reader bxi_table_reader, bxi_mask_reader, bxi_box_reader;

/* Checks every file, and makes a set. It empties `annotations`, which still need clearing. NULL on failure.
 */
bx_dataset *bxi_dataset_from_annotations(bxi_annotations *annotations, const bx_dataset_images_opts *opts);

#endif
