/* From a name, a repository or a folder to what it holds: an architecture, a description and weights. */
#ifndef BORAX_MODELS_SOURCE_H
#define BORAX_MODELS_SOURCE_H

#include "models/model.h"

/* Starts zeroed. */
typedef struct bxi_source {
    bxi_entry entry;
    bx_config *config; /* NULL if there is none */
    bx_dict *weights; /* with the zoo's keys, perhaps still under a prefix; NULL unless they were asked for */
    char weights_path[BX_MAX_PATH];
    bool is_published; /* the weights are a tag's own, so what they lack is not missing */
} bxi_source;

/* Clear the result whether or not this succeeds. Its entry may point into `source`. */
bx_status bxi_source_read(bxi_source *result, const char *source, const bx_model_opts *opts,
                          bool with_weights);
void bxi_source_clear(bxi_source *result);

#endif
