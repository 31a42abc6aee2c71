/* What `train` and `eval` share. */
#ifndef BORAX_CLI_TRAINING_H
#define BORAX_CLI_TRAINING_H

#include "cli.h"

// clang-format off
#define LAYOUT_OPTIONS(images) \
    {"as-classes", NULL, "if PATH can be read in two ways: its folders are classes", .flag = &(images)->as_classes}, \
    {"as-splits", NULL, "or: they are parts for training and testing", .flag = &(images)->as_splits}
// clang-format on

/* Opens PATH as bx_dataset_open does. If `known` is not NULL, its classes are the data's. */
bx_status open_images(const char *path, bx_dataset_images_opts opts, const bx_preprocess_opts *preprocess,
                      const bx_config *known, bx_dataset **training, bx_dataset **held_out);

/* The folder for MODEL's split.json: that of its weights, or else its own. Empty for a name. `weights` may be
 * NULL. */
void find_weights_folder(const char *source, const char *weights, char folder[BX_MAX_PATH]);

/* From here on, a signal to end makes the callbacks return false. A second SIGINT or SIGTERM kills. */
void catch_interrupts(void);

/* fail_with_last_error, with advice after it. The library's `option_name` becomes --option-name. */
int fail_in_terms_of_flags(const char *advice);

/* A bx_progress_callback: a bar on a terminal, with the speed and the time left. */
bool show_progress(const bx_progress *progress, void *context);

#endif
