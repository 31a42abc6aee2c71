/* What the zoo's own files share: the catalogue, and a model on its way from a source to a module. */
#ifndef BORAX_MODELS_MODEL_H
#define BORAX_MODELS_MODEL_H

#include "models/family.h"

typedef struct bxi_entry {
    const bxi_family *family;
    const bxi_variant *variant;
    const char *tag; /* the one that was named, or the default; NULL if there is neither */
} bxi_entry;

/* Looks up NAME or NAME.TAG. The tag points into `name`. The error suggests the nearest name. */
bx_status bxi_catalogue_find(const char *name, bxi_entry *entry);

/* The row that has the preprocessing of the entry's tag, or NULL for a tag that the zoo does not know. */
const bxi_variant *bxi_find_tag(const bxi_entry *entry);

/* What the row's checkpoint asks for. */
bx_preprocess_opts bxi_variant_preprocess(const bxi_variant *variant);

static inline int64_t bxi_variant_classes(const bxi_variant *variant) {
    if (variant->classes == BXI_HEADLESS) return 0;
    return variant->classes ? variant->classes : BX_IMAGENET_CLASSES;
}

int bxi_argument_in(const bxi_argument *argument, const void *design);
bool bxi_argument_allows(const bxi_argument *argument, double value);

/* Gives a new description of a model what its design and its task need. `earlier` may be NULL. */
bx_status bxi_describe_design(bx_config *config, const bxi_family *family, const bxi_net *net,
                              const bx_config *earlier);

/* A zoo module's config. */
typedef struct bxi_model {
    bxi_net net;
    bx_model_output output;
    bx_config *config; /* NULL in a build without JSON */
} bxi_model;

/* NULL for any other module. */
bxi_model *bxi_model_of(const bx_module *module);

/* The whole network, with no values, from the sizes in `net`. */
bx_module *bxi_model_build(const bxi_entry *entry, bxi_net net);

/*
 * The model of the family with this prefix, on a zoo model with the output BX_MODEL_STAGES, whose values,
 * preprocessing and device it gets. It takes the backbone over, even if it fails.
 */
bx_module *bxi_model_on_backbone(const char *prefix, bx_module *backbone, const bx_model_opts *opts);

/* Whether that output needs the root's child at a position. */
bool bxi_model_uses_layer(const bxi_net *net, bx_model_output output, size_t position);

/* Drops the layers that the output does not need. */
void bxi_model_set_output(bx_module *module, bx_model_output output);

#endif
