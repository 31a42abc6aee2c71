/* What `train` and `eval` share. */
#ifndef BORAX_CLI_TRAINING_H
#define BORAX_CLI_TRAINING_H

#include "cli.h"

/* How to open images for a model with this preprocessing: large ones are decoded no larger than it needs. */
bx_dataset_images_opts images_for(const bx_preprocess_opts *preprocess);

/* From here on, a signal to end makes the callbacks return false. A second SIGINT or SIGTERM kills. */
void catch_interrupts(void);

/* fail_with_last_error, with advice after it. An `option_name` that ends the error becomes --option-name. */
int fail_in_terms_of_flags(const char *advice);

/* A bx_progress_callback: a bar on a terminal, with the speed and the time left. */
bool show_progress(const bx_progress *progress, void *context);

#endif
