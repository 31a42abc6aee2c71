/* Models in the layout of Hugging Face's transformers, as models of the zoo. */
#ifndef BORAX_MODELS_TRANSFORMERS_H
#define BORAX_MODELS_TRANSFORMERS_H

#include "formats/input.h"
#include "models/family.h"

struct json_t;

/*
 * Reads either layout's config.json, and gives it in timm's form. NULL on failure. `*keys` becomes the table
 * for the checkpoint's keys if the layout is that of transformers, and otherwise NULL. Such a file says
 * nothing of preprocessing, so the config is then marked as assuming it.
 */
bx_config *bxi_parse_model_config(const bxi_input *input, const bxi_key_table **keys);

/* Takes the preprocessing from a preprocessor_config.json. */
bx_status bxi_config_read_processor(bx_config *config, const char *path);

/* All zero for NULL, or for a model that did not come from transformers. */
bx_status bxi_config_quirks(const bx_config *config, bxi_quirks *quirks);

/* Saves them with the config, unless they are all zero. */
bx_status bxi_config_set_quirks(bx_config *config, const bxi_quirks *quirks);

/* ---- Between transformers.c and transformers_detectors.c ---- */

extern const bxi_key_table bxi_transformers_resnet_keys;

/* The zoo's name for the classifier or backbone that a document describes, in static memory. */
bx_status bxi_transformers_name(const bxi_input *input, const struct json_t *document, const char **name);

/* Gives the config the document's labels. */
bx_status bxi_transformers_classes(const bxi_input *input, const struct json_t *document, bx_config *config);

bool bxi_is_transformers_detector(const struct json_t *document);

/* As bxi_parse_model_config, for such a document. */
bx_config *bxi_transformers_detector(const bxi_input *input, const struct json_t *document,
                                     const bxi_key_table **keys);

/* A detector's processor never crops, and may keep an image's shape. */
bx_status bxi_config_fit_detector(bx_config *config, const bxi_input *input, const struct json_t *processor,
                                  bx_preprocess_opts *preprocess);

#endif
