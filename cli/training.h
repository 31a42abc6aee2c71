/* What `train` and `eval` share. */
#ifndef BORAX_CLI_TRAINING_H
#define BORAX_CLI_TRAINING_H

#include "cli.h"

/* How PATH is read: what the options of DATA_OPTIONS set, and `--data` itself. */
typedef struct data_flags {
    const char *path, *target, *ignore, *label_separator;
    bx_task task; /* BX_TASK_DEFAULT unless it was asked for */
    bx_dataset_images_opts images;
} data_flags;

// clang-format off
#define DATA_OPTIONS(flags) \
    {"target", "COLUMN,...", "of a table: what to predict; by default, all but the file names", .text = &(flags)->target}, \
    {"label-separator", "C", "of a table: what parts several labels in one cell, or none", .text = &(flags)->label_separator}, \
    {"ignore", "N", "of masks: the value that means unlabelled; 255 by default", .text = &(flags)->ignore}, \
    {"as-classes", NULL, "if PATH can be read in two ways: its folders are classes", .flag = &(flags)->images.as_classes}, \
    {"as-splits", NULL, "or: they are parts for training and testing", .flag = &(flags)->images.as_splits}

#define DATA_OPTION(flags) \
    {"data", "PATH", "class folders, a table, images/ beside masks/, boxes, or IDX files", .text = &(flags)->path, .required = true}
// clang-format on

/* Exits on wrong usage. */
void check_data_flags(const command *self, const data_flags *flags);

/* Notes the flags in a model's config, and gives those that were left out the config's values. */
bx_status remember_data_flags(const data_flags *flags, bx_config *config);
void recall_data_flags(data_flags *flags, const bx_config *config);

/* Opens PATH as bx_dataset_open does. If `known` is not NULL, its task and classes are the data's. */
bx_status open_images(const data_flags *flags, const bx_preprocess_opts *preprocess, const bx_config *known,
                      bx_dataset **training, bx_dataset **held_out);

/* Says, the first time that it is called, how many boxes were mended or skipped. `other` may be NULL. */
void explain_boxes(const bx_dataset *dataset, const bx_dataset *other);

/* As "87.5%" or "0.1234". It lasts until the next call. */
const char *metric_text(const bx_metric *metric);

/* Adds each metric, under its name with `prefix` before it. */
void set_metrics(json_t *object, const char *prefix, const bx_metrics *metrics);

/* The folder for MODEL's split.json: that of its weights, or else its own. Empty for a name. `weights` may be
 * NULL. */
void find_weights_folder(const char *source, const char *weights, char folder[BX_MAX_PATH]);

/* Whether SIGINT or the like has come. */
bool is_asked_to_stop(void);

/* From here on, a signal to end makes the callbacks return false. A second SIGINT or SIGTERM kills. */
void catch_interrupts(void);

/* fail_with_last_error, with advice after it. The library's `option_name` becomes --option-name. */
int fail_in_terms_of_flags(const char *advice);

/* A bx_progress_callback: a bar on a terminal, with the speed and the time left. */
bool show_progress(const bx_progress *progress, void *context);

#endif
