/*
 * Data sets made of others. They copy no samples, and keep what they need alive, so the caller may free its
 * sets at once. Each is freed with bx_dataset_free, and is NULL on failure.
 */
#ifndef BORAX_VIEWS_H
#define BORAX_VIEWS_H

#include <borax/data.h>

BX_BEGIN_DECLS

/** As bx_sample_function, with the fields of the sample that is being mapped. */
typedef void (*bx_map_function)(const bx_sample *sample, bx_list given, bx_tensor **fields);

typedef struct bx_dataset_map_opts {
    size_t size;
    size_t field_count; /**< as many as before by default */
    bool keeps_labels;  /**< field 1 stays the class, so the set keeps its classes and labels */
    void *context;      /**< must outlive the set */
} bx_dataset_map_opts;

/** Applies `function` to each sample as it is read. */
BX_API bx_dataset *bx_dataset_map(bx_dataset *dataset, bx_map_function function,
                                  const bx_dataset_map_opts *opts);

typedef bool (*bx_filter_function)(int64_t index, bx_list fields, void *context);

/** The samples that `keeps` holds for. It reads them all now. */
BX_API bx_dataset *bx_dataset_filter(bx_dataset *dataset, bx_filter_function keeps, void *context);

/** The samples of each set in turn. They have as many fields, and the same classes. */
BX_API bx_dataset *bx_dataset_join(bx_dataset *const *datasets, size_t count);

typedef struct bx_dataset_balance_opts {
    size_t size;
    bool undersample; /**< leave samples out of the larger classes, instead of repeating those of the smaller
                       */
    uint64_t seed;
} bx_dataset_balance_opts;

/** Gives every class that occurs as many samples. The labels must be known. Split a set before this. */
BX_API bx_dataset *bx_dataset_balance(bx_dataset *dataset, const bx_dataset_balance_opts *opts);

/** Each sample is `length` neighbours, stacked field by field. One starts at every `stride`. */
BX_API bx_dataset *bx_dataset_windows(bx_dataset *dataset, int64_t length, int64_t stride);

/**
 * Each sample is a batch, the last perhaps short, whose fields are padded with `fill` at the end of every
 * axis. One more field, i64 [batch], has each sample's length along the first axis of field 0. Batches differ
 * in shape, so read them with bx_dataset_get.
 */
BX_API bx_dataset *bx_dataset_padded_batches(bx_dataset *dataset, int64_t batch, double fill);

BX_END_DECLS

#endif
