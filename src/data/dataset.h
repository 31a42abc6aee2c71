/* The inside of a data set: a source of samples, and a choice among them. */
#ifndef BORAX_DATA_DATASET_H
#define BORAX_DATA_DATASET_H

#include "base/scope.h"
#include "base/string_list.h"
#include "data/classes.h"
#include "data/content.h"
#include "data/targets.h"
#include "data/view.h"

#include <borax/data.h>

/* Row-major elements on the host. */
typedef struct bxi_field {
    const void *data;
    bx_dtype dtype;
    bx_shape shape;
} bxi_field;

/* The first member of each kind of source. Counted. */
typedef struct bxi_source {
    bxi_object object;
    /* The fields are valid until the innermost scope ends. Many threads call it at once. */
    bx_status (*read)(struct bxi_source *source, const bx_sample *sample, bxi_field *fields);
    /* For image files: field 0 alone, as pixels of their full depth. Otherwise NULL. */
    bx_status (*read_pixels)(struct bxi_source *source, int64_t index, bxi_pixels *image);
    /*
     * Set only if the images are decoded again in each epoch. Loads a sample's file if it is a plain JPEG of
     * a moderate size, and has not changed since the host decoded it. Close the file in any case.
     */
    bx_status (*read_jpeg)(struct bxi_source *source, int64_t index, bxi_input *file, bool *is_read);
    /* Writes the key of each of a set's samples. NULL if samples are made as they are read. */
    bx_status (*find_keys)(const bx_dataset *dataset, uint64_t *keys);
    void (*clear)(struct bxi_source *source); /* frees what the kind adds */
    int64_t count;
    size_t field_count;
    bool in_memory;  /* reading is too cheap to be worth a thread */
    bool has_copies; /* samples with one key are copies, and not observations that happen to agree */
    bx_strings classes;
    bxi_class_index class_index;
    int64_t *labels; /* NULL unless they are known without reading */
    struct bxi_releases *releases;

    /* Image files only. */
    bxi_targets targets;
    bxi_image_size *sizes;                    /* zero until an image has been checked */
    char *root;                               /* absolute */
    bx_strings files;                         /* relative to it, or absolute */
    uint64_t fingerprint;                     /* of the names and sizes of all its images, damaged ones too */
    atomic_bool is_deep;                      /* an image of more than 8 bits has been decoded */
    int64_t damaged, unlabelled, other_files; /* as in bx_dataset_info */
} bxi_source;

/* A fraction, or else a fold. */
typedef struct bxi_division {
    double fraction;
    int64_t fold, folds;
    uint64_t seed;
    bool in_order;
    bool ignores_content; /* goes by position alone, as the runs of format 1 did */
    bool is_default;      /* nobody asked for these very parts, so a run may move samples between them */
    const bxi_sides *inherited; /* samples that keep their sides; may be NULL */
} bxi_division;

struct bx_dataset {
    bxi_object object;
    bxi_source *source;
    int64_t count;
    int64_t *indices;   /* into the source; NULL for all of it */
    int64_t trained_on; /* as in bx_dataset_info */
    bx_dataset *whole;  /* that `division` made this a part of; NULL if none did */
    bxi_division division;
};

static inline int64_t bxi_source_index(const bx_dataset *dataset, int64_t index) {
    return dataset->indices ? dataset->indices[index] : index;
}

/* A zeroed source of `size` bytes. NULL on failure. */
void *bxi_source_create(size_t size, void (*clear)(bxi_source *source));

/* Names classes "0", "1" and so on. */
bx_status bxi_source_number_classes(bxi_source *source, int64_t count);

/* Takes the options' classes, if they give any. */
bx_status bxi_source_copy_classes(bxi_source *source, const bx_dataset_images_opts *opts);

/* The class that `name`, found in `place`, stands for. */
bx_status bxi_source_find_class(bxi_source *source, const char *name, const char *place, int64_t *label);

/* Ends a constructor's scope. Takes `source`, and gives a set of all its samples if the scope saw no error.
 */
bx_dataset *bxi_dataset_finish(bx_scope scope, bxi_source *source);

/* A NULL set stands for a constructor that failed. */
static inline bx_status bxi_dataset_check(const bx_dataset *dataset) {
    return dataset ? BX_OK : bxi_fail(BX_ERROR_ARGUMENT, "the data set is NULL");
}

/* Reads a sample whose index is in range. */
bx_status bxi_dataset_read(const bx_dataset *dataset, int64_t index, uint64_t seed, bxi_field *fields);

/* The same for a set of images, which gives field 0 in `image`, at its full depth. Image files give no other.
 */
bx_status bxi_dataset_read_image(const bx_dataset *dataset, int64_t index, uint64_t seed, bxi_pixels *image,
                                 bxi_field *fields);

/* The bytes that a folder's cache may hold. */
double bxi_cache_budget(const bx_dataset_images_opts *opts);

/* Each sample's key, in the innermost scope's memory. All are zero if the source has none. NULL on failure.
 */
uint64_t *bxi_dataset_keys(const bx_dataset *dataset);

/* Adds the keys of a set, which may be NULL, if its samples can have copies. */
bx_status bxi_key_set_add_samples(bxi_key_set *set, const bx_dataset *dataset);

/* A file of the source, for the caller to free. NULL on failure. */
char *bxi_source_path(const bxi_source *source, const char *file);

/* ---- targets.c ---- */

/*
 * Sets the fields after the first for a source of image files, as bxi_source's `read` does. Masks and boxes
 * move with the image if there is a view of it, and are otherwise in its own pixels.
 */
bx_status bxi_read_targets(bxi_source *source, int64_t index, const bxi_view *view, bxi_field *fields);

/* ---- folder_files.c ---- */

/* Sets a folder's root, files and fingerprint, and its classes unless it has been given some. */
bx_status bxi_source_list_files(bxi_source *source, const char *path);

/* Fills `labels` from the files' class folders. */
bx_status bxi_source_label_files(bxi_source *source, const char *path);

/* ---- split.c ---- */

/* Either result pointer may be NULL. On failure both results are. */
bx_status bxi_divide(bx_dataset *dataset, const bxi_division *how, bx_dataset **training,
                     bx_dataset **held_out);

/* Replaces `*held_out`, which may be NULL, by those of its samples that are not among `trained`. */
bx_status bxi_leave_out_trained(bx_dataset **held_out, const bxi_key_set *trained);

/* ---- split_file.c ---- */

/* Adds a split.json's samples. One of format 1 is looked for in `source`, and in the folder that it names. */
bx_status bxi_sides_read(bxi_sides *sides, const char *path, bxi_source *source);
bx_status bxi_sides_write(const bxi_sides *sides, const char *path);

#endif
