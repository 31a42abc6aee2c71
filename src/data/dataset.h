/* The inside of a data set: a source of samples, and a choice among them. */
#ifndef BORAX_DATA_DATASET_H
#define BORAX_DATA_DATASET_H

#include "base/map.h"
#include "base/scope.h"
#include "base/string_list.h"

#include <borax/data.h>

/* Row-major elements on the host. */
typedef struct bxi_field {
    const void *data;
    bx_dtype dtype;
    bx_shape shape;
} bxi_field;

/* By bxi_name_key, for the first `count` classes. It is filled when a class is first looked for. */
typedef struct bxi_class_index {
    size_t count;
    bxi_map names, synonyms; /* to labels */
    bxi_map matches;         /* how many classes have the synonym */
} bxi_class_index;

/* The first member of each kind of source. Counted. */
typedef struct bxi_source {
    bxi_object object;
    /* The fields are valid until the innermost scope ends. Many threads call it at once. */
    bx_status (*read)(struct bxi_source *source, const bx_sample *sample, bxi_field *fields);
    void (*clear)(struct bxi_source *source); /* frees what the kind adds */
    int64_t count;
    size_t field_count;
    bool in_memory; /* reading is too cheap to be worth a thread */
    bx_strings classes;
    bxi_class_index class_index;
    int64_t *labels; /* NULL unless they are known without reading */

    /* Folders only. */
    char *root;           /* absolute */
    bx_strings files;     /* relative to it */
    uint64_t fingerprint; /* of the names and sizes of all its images, damaged ones too */
} bxi_source;

struct bx_dataset {
    bxi_object object;
    bxi_source *source;
    int64_t count;
    int64_t *indices; /* into the source; NULL for all of it */
};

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

/* The bytes that a folder's cache may hold. */
double bxi_cache_budget(const bx_dataset_images_opts *opts);

/* Narrows a folder's files to those that the split names, if it was written for that folder. */
bx_status bxi_apply_split_file(bxi_source *source, const char *path);

#endif
