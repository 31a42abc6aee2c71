/* The model that `borax train` works on: from the zoo, a folder, an ONNX file, or the run that it resumes. */
#ifndef BORAX_CLI_TRAINEE_H
#define BORAX_CLI_TRAINEE_H

#include "cli.h"

typedef struct trainee {
    /* What was asked for. */
    const arguments *given;
    const char *source, *weights; /* either may be NULL */
    preprocess_flags flags;
    int64_t seed;
    bool from_scratch, freeze;
    bx_device device;

    bool resumes, is_pretrained;
    bx_module *model;
    bx_module *head;          /* NULL unless it sits on trained layers */
    bx_config *config;        /* its labels and preprocessing */
    char folder[BX_MAX_PATH]; /* that holds its weights and its split; empty if there is none */
} trainee;

/* These two return an exit status. */

/*
 * Opens the model as it was published, since its preprocessing decides how the images are read. With
 * `resumes` it is that of the run in `out`, unless that run never wrote one, which clears the flag.
 */
int open_trainee(trainee *self, const char *out, const char *usual_source);

/* Gives it a head for the set's classes, unless it has one. */
int fit_trainee(trainee *self, const bx_dataset *training);

void close_trainee(trainee *self);

#endif
