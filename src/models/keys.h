/* Fitting a checkpoint's keys to a model's paths, which are timm's. */
#ifndef BORAX_MODELS_KEYS_H
#define BORAX_MODELS_KEYS_H

#include "models/family.h"

/* Replaces the dictionary by one with the keys renamed. On failure it is still the caller's to free. */
bx_status bxi_rename_keys(bx_dict **weights, const bxi_key_table *table);

/* Likewise keeps the keys that have the prefix, without it. */
bx_status bxi_strip_prefix(bx_dict **weights, const char *prefix, const char *source);

/* Likewise for whichever prefix holds the zoo model's trunk, if any does. */
bx_status bxi_unwrap_keys(bx_dict **weights, bx_module *module, const char *source);

/* Likewise drops a head that someone put in place of the model's own, under other names. */
bx_status bxi_drop_other_head(bx_dict **weights, bx_module *module);

#endif
