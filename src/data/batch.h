/* What a loader's batches hold. Each is a function of the options and its position, and of nothing else. */
#ifndef BORAX_DATA_BATCH_H
#define BORAX_DATA_BATCH_H

#include "data/dataset.h"
#include "data/stage.h"

/* Never changed after bxi_batcher_init, so any thread may use it. */
typedef struct bxi_batcher {
    bx_dataset *dataset;
    bx_loader_opts opts;
    bool preprocesses;
    bx_preprocess_opts preprocess;
    bx_augment_opts augment;
    bx_tensor *mean, *deviation; /* repeated along a row of pixels, on the device */
    int64_t per_epoch;

    /* A batch's host memory has a section for each field. */
    size_t field_count;
    bxi_field fields[BX_MAX_FIELDS]; /* one sample's dtypes and shapes; no data */
    size_t sample_bytes[BX_MAX_FIELDS], offsets[BX_MAX_FIELDS], bytes;
    bxi_stage_plan stage; /* which takes field 0's section, if the device resamples */
} bxi_batcher;

/* One batch's host memory. Starts zeroed. */
typedef struct bxi_batch_memory {
    char *data;
    bool is_pinned;
    bxi_stage stage;
} bxi_batch_memory;

/* Starts zeroed. Clear it after a failure too. */
bx_status bxi_batcher_init(bxi_batcher *self, bx_dataset *dataset, const bx_loader_opts *opts);
void bxi_batcher_clear(bxi_batcher *self);

/* Clear it after a failure too. */
bx_status bxi_batch_memory_init(const bxi_batcher *self, bool pins, bxi_batch_memory *memory);
void bxi_batch_memory_clear(const bxi_batcher *self, bxi_batch_memory *memory);

int64_t bxi_batch_size(const bxi_batcher *self, int64_t position);

/* The three stages of a batch. First, samples [from, to) are written to host memory, whose stage starts
 * empty. */
bx_status bxi_batch_fill(const bxi_batcher *self, int64_t position, int64_t from, int64_t to,
                         bxi_batch_memory *memory);

/* Then it is copied to the device, and any stage is run. Images are still bytes, a quarter of their final
 * size. */
bx_status bxi_batch_upload(const bxi_batcher *self, int64_t position, bxi_batch_memory *memory,
                           bx_tensor **fields);

/* There they are normalised and mixed. */
void bxi_batch_finish(const bxi_batcher *self, int64_t position, bx_tensor **fields);

#endif
