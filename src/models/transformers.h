/* Models in the layout of Hugging Face's transformers, as models of the zoo. */
#ifndef BORAX_MODELS_TRANSFORMERS_H
#define BORAX_MODELS_TRANSFORMERS_H

#include "formats/input.h"
#include "models/family.h"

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

#endif
