/* What the commands that predict share: finding the images, running the model on them, and writing pictures.
 */
#ifndef BORAX_CLI_PREDICTING_H
#define BORAX_CLI_PREDICTING_H

#include "cli.h"

typedef struct prediction {
    /* The command sets these. */
    arguments given;
    bx_task task;
    const char *source, *weights;
    preprocess_flags flags;
    int64_t batch;
    bx_predict_opts opts;
    const char *out,
        *draw; /* folders for a file of the command's own, and for a picture; either may be NULL */
    /* Optional: called once the model is open. It may raise an error. */
    void (*begin)(struct prediction *job);
    /* Called for each image in turn, in a scope of its own. An error that it raises is reported for that
     * image. */
    void (*report)(struct prediction *job, const char *path, bx_tensor *result);
    void *context;

    /* For `begin` and `report` to read. */
    bx_predictor *predictor;
    size_t count; /* of images */
    const char *const *paths;
    char out_file[BX_MAX_PATH];  /* the image's PNG in `out`, whose folder exists */
    char draw_file[BX_MAX_PATH]; /* its picture, which has been written */
} prediction;

// clang-format off
#define PREDICTION_OPTIONS(job) \
    {"weights", "FILE", "the model's weights, instead of downloading them", .text = &(job)->weights}, \
    {"batch", "N", "images at a time", .integer = &(job)->batch, .least = 1}, \
    PREPROCESS_OPTIONS(&(job)->flags)

#define PREDICTION_HELP \
    "A folder stands for the images at any depth under it. An unreadable image is named, the rest\n" \
    "are done, and the exit status is 1."
// clang-format on

/* Predicts for every image among the operands. Returns the exit status. */
int predict_all(prediction *job);

/* A class's name, or failing that its number, which lasts until the next call. */
const char *label_of(const prediction *job, int64_t index);

/* ---- output_names.c ---- */

/*
 * For each path, a name that no other has: its stem, or where stems collide, as much more of its path as
 * tells them apart. Paths of one file get the same. The caller frees each name, and the list.
 */
char **name_outputs(const char *const *paths, size_t count, size_t *renamed);

/* Raises an error if FOLDER/NAME.png is one of the images, for any of the names. */
bx_status check_outputs(const char *folder, char *const *names, const char *const *paths, size_t count);

#endif
