/* The inside of bx_config. */
#ifndef BORAX_HUB_CONFIG_H
#define BORAX_HUB_CONFIG_H

#include "base/file.h"

#include <borax/hub.h>

/* The document is in timm's current form. The other members are parsed from it, and changed with it. */
struct bx_config {
    struct json_t *document;
    int64_t class_count;
    bx_preprocess_opts preprocess;
};

/* timm's names, indexed by bx_image_filter and bx_crop_mode, then NULL. */
extern const char *const bxi_filter_names[];
extern const char *const bxi_crop_mode_names[];

/* One of the model's arguments. NULL unless it is a string. */
const char *bxi_config_argument_text(const bx_config *config, const char *name);

/* Says that the weights are for the preprocessing's size alone, so that timm builds the model at that size.
 */
bx_status bxi_config_fix_input_size(bx_config *config);

bx_status bxi_config_write(bxi_output_file *file, const bx_config *config);

#endif
