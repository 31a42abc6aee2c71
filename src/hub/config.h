/* The inside of bx_config. */
#ifndef BORAX_HUB_CONFIG_H
#define BORAX_HUB_CONFIG_H

#include "base/file.h"
#include "formats/input.h"

#include <borax/hub.h>

/* The document is in timm's current form. The other members are parsed from it, and changed with it. */
struct bx_config {
    struct json_t *document;
    int64_t class_count;
    bx_preprocess_opts preprocess;
    bool is_preprocess_assumed; /* nothing that came with the model said how its images are prepared */
    char *weights_file; /* that its model was loaded from, or NULL. A run inherits the split beside it. */
};

/* It lies at the top of the document, since timm refuses a "pretrained_cfg" with keys that it does not know.
 */
#define BXI_DEPTH_KEY "bit_depth"

/* How transformers marks a model whose every output is a probability of its own. */
#define BXI_PROBLEM_KEY "problem_type"
#define BXI_MULTI_LABEL "multi_label_classification"
#define BXI_REGRESSION "regression"

/* Version 2 is for a model that is no classifier, so that a release which would take it for one refuses it.
 */
#define BXI_TASK_FORMAT 2
#define BXI_TASK_KEY "task"

/* A regression's value is its output times its "std", plus its "mean". */
#define BXI_SCALE_KEY "value_scale"

/* timm's names, indexed by bx_image_filter and bx_crop_mode, then NULL. */
extern const char *const bxi_filter_names[];
extern const char *const bxi_crop_mode_names[];

/* A config's JSON, within the limits for one. The caller drops `*document`, which is an object. */
bx_status bxi_config_parse_json(const bxi_input *input, struct json_t **document);

/* Takes `document`, which is timm's, even on failure. `input` only names it in messages. NULL on failure. */
bx_config *bxi_config_from_json(const bxi_input *input, struct json_t *document);

/* Fills in the defaults, and blames the input for a value that is out of range. */
bx_status bxi_config_check_ranges(const bxi_input *input, bx_preprocess_opts *opts);

/* NULL on failure. */
bx_config *bxi_config_copy(const bx_config *config);

/* ---- What transformers writes ---- */

/* Whether a document has the keys of a preprocessor_config.json for images. */
bool bxi_is_image_processor(const struct json_t *document);

/* Fills `preprocess`, whose sides are 0 if the document gives none. `input` only names it in messages. */
bx_status bxi_parse_image_processor(const bxi_input *input, const struct json_t *document,
                                    bx_preprocess_opts *preprocess);

/* Sets the labels from a list of names, or from an object of them by number, such as "id2label". */
bx_status bxi_config_parse_labels(bx_config *config, const bxi_input *input, const struct json_t *labels);

/* ---- Queries and changes ---- */

/* One of the model's arguments. NULL unless it is a string. */
const char *bxi_config_argument_text(const bx_config *config, const char *name);

/* For a config without labels. */
bx_status bxi_config_set_class_count(bx_config *config, int64_t count);

/* Says that the weights are for the preprocessing's size alone, so that timm builds the model at that size.
 */
bx_status bxi_config_fix_input_size(bx_config *config);

/* The task that a document names, or NULL. In version 1 the key may be anyone's, so it does not count. */
const char *bxi_named_task(const struct json_t *document);

/* Names the task. What belongs to another task goes. */
bx_status bxi_config_name_task(bx_config *config, const char *name);

/* f64 [2, values] on the CPU: a regression's means and deviations. NULL, with no error, if there are none. */
bx_tensor *bxi_config_scale(const bx_config *config);
bx_status bxi_config_set_scale(bx_config *config, bx_tensor *scale);

/* Blames the input for a scale that does not fit the classes. */
bx_status bxi_config_check_scale(const bxi_input *input, const bx_config *config);

/* Outputs [N, values] in the table's units and at least in f32, or as they are if there is no scale. */
bx_tensor *bxi_config_apply_scale(const bx_config *config, bx_tensor *outputs);

bx_status bxi_config_write(bxi_output_file *file, const bx_config *config);

#endif
