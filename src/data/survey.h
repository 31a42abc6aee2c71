/* Finding out how a folder of labelled images is arranged. All memory here is the innermost scope's. */
#ifndef BORAX_DATA_SURVEY_H
#define BORAX_DATA_SURVEY_H

#include "data/annotations.h"
#include "image/listing.h"

/* Where one part of the data lies. */
typedef struct bxi_place {
    const char *images; /* a folder of class folders, or an IDX file; NULL if the part is absent */
    const char *labels; /* IDX only */
} bxi_place;

typedef struct bxi_survey {
    bx_data_layout layout;
    bxi_place training, held_out;   /* BX_DATA_CLASSES has only the first */
    int64_t unused_images;          /* that lie in neither */
    bool goes_by_size;              /* the parts' names do not say which is which */
    bxi_annotated_parts *annotated; /* for a layout that has annotations, in place of the two places */
} bxi_survey;

/* `opts` is this version's, and not NULL. */
bx_status bxi_take_survey(const char *path, const bx_dataset_images_opts *opts, bxi_survey *found);

/* A folder that has images at some depth: a run of a sorted listing's paths, which share a beginning. */
typedef struct bxi_branch {
    const char *path, *name;
    char *const *images;
    size_t image_count;
    size_t prefix; /* the length of that beginning, with its slash */
} bxi_branch;

/* What the name of a folder or of a part suggests. Among the held-out, the earlier is preferred. */
typedef enum bxi_part_role {
    BXI_TRAINS,
    BXI_VALIDATES,
    BXI_TESTS,
    BXI_UNNAMED
} bxi_part_role;

/* By any of its words, as in "seg_train" or "MyTestSet". */
bxi_part_role bxi_part_role_of(const char *name);

/* A copy of `length` bytes as a string. NULL on failure. */
char *bxi_scoped_text(const char *text, size_t length);

/* ---- survey_idx.c ---- */

/*
 * Looks among a folder's files for a set of MNIST's kind, and fills `found` if there is one. `choice`, unless
 * it is empty, is how the wanted set's names start.
 */
bx_status bxi_find_idx(const char *folder, const bxi_folder_listing *listing, const char *choice,
                       bxi_survey *found);

/* ---- survey_masks.c ---- */

/* Refuses folders of which one holds the masks of another's images. `way_out` is the option that overrules
 * it. */
bx_status bxi_refuse_masks(const bxi_branch *folders, size_t count, const char *way_out);

#endif
