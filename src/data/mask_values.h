/* Finding out which classes the values of a set's masks stand for. */
#ifndef BORAX_DATA_MASK_VALUES_H
#define BORAX_DATA_MASK_VALUES_H

#include "data/image_files.h"

typedef struct bxi_mask_survey bxi_mask_survey;

/* In the innermost scope's memory. NULL on failure. */
bxi_mask_survey *bxi_mask_survey_new(const bx_dataset_images_opts *opts);

/* Decodes a mask, and notes its values and its key. Many threads call it at once. */
bx_status bxi_mask_survey_add(bxi_mask_survey *self, bxi_image_files *files, int64_t index);

/* Sets the source's `mask_classes`, and its classes unless it has some. `names` are the data's, by value. */
bx_status bxi_mask_survey_conclude(const bxi_mask_survey *self, bxi_source *source, const bx_strings *names);

#endif
