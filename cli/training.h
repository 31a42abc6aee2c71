/* What `train` and `eval` share. */
#ifndef BORAX_CLI_TRAINING_H
#define BORAX_CLI_TRAINING_H

#include "cli.h"

/* How to open images for a model with this preprocessing: large ones are decoded no larger than it needs. */
bx_dataset_images_opts images_for(const bx_preprocess_opts *preprocess);

/* From here on the first SIGINT or SIGTERM makes the callbacks below return false. A later one kills. */
void catch_interrupts(void);

/* A bx_progress_callback: a bar on a terminal, with the speed and the time left. */
bool show_progress(const bx_progress *progress, void *context);

#endif
