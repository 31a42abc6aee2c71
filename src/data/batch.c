#include "data/batch.h"

#include "base/options.h"
#include "core/fuse.h"
#include "data/augment.h"
#include "data/draws.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    DEFAULT_BATCH = 32,
    SECTION_ALIGNMENT = 64
};

/* Keys that keep the uses of one seed apart. */
enum {
    FOR_ORDER,
    FOR_SAMPLES,
    FOR_AUGMENTING,
    FOR_MIXING
};

static bool mixes(const bxi_batcher *self) {
    return self->augment.mixup > 0 || self->augment.cutmix > 0;
}

/* ---- Setting up ---- */

static bx_status read_options(bxi_batcher *self, const bx_loader_opts *given) {
    bx_loader_opts *opts = &self->opts;
    BXI_TRY(BXI_READ_OPTIONS(*opts, given));
    if (!opts->batch) opts->batch = DEFAULT_BATCH;
    if (!opts->shards) opts->shards = 1;
    if (!opts->dtype) opts->dtype = BX_F32;
    if (opts->batch < 0) return bxi_fail(BX_ERROR_ARGUMENT, "the batch size is %" PRId64, opts->batch);
    if (opts->shard < 0 || opts->shard >= opts->shards)
        return bxi_fail(BX_ERROR_ARGUMENT, "there is no shard %d among %d", opts->shard, opts->shards);
    if (!bxi_is_float(opts->dtype))
        return bxi_fail(BX_ERROR_DTYPE, "images are made into floats, not %s", bx_dtype_name(opts->dtype));
    if (opts->augment && !opts->preprocess)
        return bxi_fail(BX_ERROR_ARGUMENT, "`augment` needs `preprocess`, which gives the images' size");
    BXI_TRY(bx_device_check(opts->device));
    BXI_TRY(bxi_augment_resolve(opts->augment, &self->augment));
    self->preprocesses = opts->preprocess != NULL;
    if (self->preprocesses) BXI_TRY(bxi_preprocess_resolve(opts->preprocess, &self->preprocess));
    opts->preprocess = NULL;
    opts->augment = NULL;
    return BX_OK;
}

/* Gives a sample's image, how it is to be changed, and the other fields with that change made. */
static bx_status read_viewed(const bxi_batcher *self, int64_t index, uint64_t seed, bxi_pixels *image,
                             bxi_view *view, bxi_field *fields) {
    const bx_dataset *dataset = self->dataset;
    BXI_TRY(bxi_dataset_read_image(dataset, index, seed, image, fields));
    *view = bxi_draw_view(image->height, image->width, &self->preprocess, &self->augment,
                          bxi_derive_seed(seed, FOR_AUGMENTING));
    if (!dataset->source->read_pixels || self->field_count == 1) return BX_OK;
    return bxi_read_targets(dataset->source, bxi_source_index(dataset, index), view, fields);
}

static bx_status lay_out_memory(bxi_batcher *self) {
    const bx_preprocess_opts *image = &self->preprocess;
    bxi_pixels first;
    bxi_view view;
    if (!self->preprocesses)
        BXI_TRY(bxi_dataset_read(self->dataset, 0, 0, self->fields));
    else if (self->field_count > 1)
        BXI_TRY(read_viewed(self, 0, 0, &first, &view, self->fields));
    if (self->preprocesses)
        self->fields[0] = (bxi_field){NULL, image->depth > 8 ? BX_I32 : BX_U8,
                                      BX_SHAPE(image->height, image->width, image->channels)};
    int64_t most = (self->opts.batch + self->opts.shards - 1) / self->opts.shards;
    for (size_t i = 0; i < self->field_count; i++) {
        bxi_field *field = &self->fields[i];
        bx_shape stacked = field->shape;
        BXI_TRY(bxi_shape_insert(&stacked, 0, most));
        BXI_TRY(bxi_shape_check(&stacked));
        field->data = NULL;
        self->sample_bytes[i] = (size_t)bxi_shape_numel(&field->shape) * bx_dtype_size(field->dtype);
        self->offsets[i] = self->bytes;
        self->bytes += ((size_t)most * self->sample_bytes[i] / SECTION_ALIGNMENT + 1) * SECTION_ALIGNMENT;
    }
    return BX_OK;
}

/* Whole rows make a long inner loop, where three channels would make a short one. */
static bx_tensor *along_a_row(const bxi_batcher *self, const double *per_channel) {
    int64_t channels = self->preprocess.channels, length = self->preprocess.width * channels;
    double *row = bxi_scope_alloc((size_t)length, sizeof *row);
    if (!row) return NULL;
    for (int64_t i = 0; i < length; i++) row[i] = per_channel[i % channels];
    bx_tensor *values = bx_from_host(row, BX_SHAPE(length), BX_OPTS(tensor, BX_F64, self->opts.device));
    return bx_keep(bx_cast(values, bxi_compute_dtype(self->opts.dtype)));
}

bx_status bxi_batcher_init(bxi_batcher *self, bx_dataset *dataset, const bx_loader_opts *opts) {
    BXI_TRY(bxi_dataset_check(dataset));
    BXI_TRY(read_options(self, opts));
    self->dataset = bxi_retain(dataset);
    self->field_count = bx_dataset_field_count(dataset);
    int64_t count = dataset->count, batch = self->opts.batch;
    if (!count) return bxi_fail(BX_ERROR_ARGUMENT, "the data set is empty");
    self->per_epoch = count / batch + (count % batch && !self->opts.drop_last);
    if (!self->per_epoch)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "%" PRId64 " samples do not fill a batch of %" PRId64 ", and `drop_last` is set",
                        count, batch);
    if (batch > count) self->opts.batch = count;
    if (mixes(self) && bx_dataset_targets(dataset) != BX_TARGETS_CLASS)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "mixup and cutmix need a labelled data set, with one class for each sample");
    BXI_TRY(lay_out_memory(self));
    if (self->preprocesses) {
        self->mean = along_a_row(self, self->preprocess.mean);
        self->deviation = along_a_row(self, self->preprocess.std);
    }
    return bx_scope_status();
}

void bxi_batcher_clear(bxi_batcher *self) {
    bx_dataset_free(self->dataset);
    bx_free(self->mean);
    bx_free(self->deviation);
}

/* ---- Which samples ---- */

/* Where a shard's part of the batch starts in its epoch's order. */
static int64_t shard_start(const bxi_batcher *self, int64_t position, int64_t shard) {
    int64_t first = position % self->per_epoch * self->opts.batch, left = self->dataset->count - first;
    int64_t size = left < self->opts.batch ? left : self->opts.batch, extra = size % self->opts.shards;
    return first + size / self->opts.shards * shard + (shard < extra ? shard : extra);
}

int64_t bxi_batch_size(const bxi_batcher *self, int64_t position) {
    return shard_start(self, position, self->opts.shard + 1) - shard_start(self, position, self->opts.shard);
}

static uint64_t seed_for(const bxi_batcher *self, uint64_t use, int64_t key) {
    return bxi_derive_seed(bxi_derive_seed(self->opts.seed, use), (uint64_t)key);
}

/* ---- The stages ---- */

/* There is no 16-bit dtype, so deep pixels travel as i32. */
static bx_status write_image(const bxi_batcher *self, const bxi_pixels *image, const bxi_view *view,
                             void *target) {
    const bx_preprocess_opts *preprocess = &self->preprocess;
    if (preprocess->depth == 8) return bxi_augment_image(image, preprocess, view, target);
    size_t count = self->sample_bytes[0] / sizeof(int32_t);
    uint16_t *values = bxi_scope_alloc(count, sizeof *values);
    if (!values) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_augment_image(image, preprocess, view, values));
    for (size_t i = 0; i < count; i++) ((int32_t *)target)[i] = values[i];
    return BX_OK;
}

static bx_status write_sample(const bxi_batcher *self, int64_t index, uint64_t seed, int64_t row,
                              char *memory) {
    bxi_field fields[BX_MAX_FIELDS];
    bxi_pixels image;
    bxi_view view;
    BXI_TRY(self->preprocesses ? read_viewed(self, index, seed, &image, &view, fields)
                               : bxi_dataset_read(self->dataset, index, seed, fields));
    for (size_t i = 0; i < self->field_count; i++) {
        const bxi_field *field = &fields[i], *first = &self->fields[i];
        char *target = memory + self->offsets[i] + (size_t)row * self->sample_bytes[i];
        if (i == 0 && self->preprocesses)
            BXI_TRY(write_image(self, &image, &view, target));
        else if (field->dtype == first->dtype && bxi_shape_equal(&field->shape, &first->shape))
            memcpy(target, field->data, self->sample_bytes[i]);
        else
            return bxi_fail(BX_ERROR_SHAPE, "field %zu is %s %s in sample 0 but %s %s in sample %" PRId64, i,
                            bx_dtype_name(first->dtype), BXI_SHAPE_TEXT(first->shape),
                            bx_dtype_name(field->dtype), BXI_SHAPE_TEXT(field->shape), index);
    }
    return BX_OK;
}

bx_status bxi_batch_fill(const bxi_batcher *self, int64_t position, int64_t from, int64_t to, char *memory) {
    int64_t epoch = position / self->per_epoch, start = shard_start(self, position, self->opts.shard);
    uint64_t order = seed_for(self, FOR_ORDER, epoch), samples = seed_for(self, FOR_SAMPLES, epoch);
    for (int64_t row = from; row < to; row++) {
        int64_t index =
            self->opts.shuffle ? bxi_shuffled(order, self->dataset->count, start + row) : start + row;
        bx_scope scope = bx_scope_begin();
        write_sample(self, index, bxi_derive_seed(samples, (uint64_t)index), row, memory);
        BXI_TRY(bxi_scope_finish(scope));
    }
    return BX_OK;
}

bx_status bxi_batch_upload(const bxi_batcher *self, int64_t position, const char *memory,
                           bx_tensor **fields) {
    for (size_t i = 0; i < self->field_count; i++) {
        bx_shape shape = self->fields[i].shape;
        BXI_TRY(bxi_shape_insert(&shape, 0, bxi_batch_size(self, position)));
        fields[i] = bx_from_host(memory + self->offsets[i], shape,
                                 BX_OPTS(tensor, self->fields[i].dtype, self->opts.device));
        BXI_TRY(bx_status_of(fields[i]));
    }
    return BX_OK;
}

static void normalise_body(const bxi_call *call) {
    bx_tensor *mean = call->in[1], *deviation = call->in[2];
    double white = bx_dtype_of(call->in[0]) == BX_U8 ? UINT8_MAX : UINT16_MAX;
    bx_tensor *unit = bx_div(bx_cast(call->in[0], bx_dtype_of(mean)), bx_scalar(white));
    call->out[0] = bx_cast(bx_div(bx_sub(unit, mean), deviation), *(const bx_dtype *)call->attrs);
}

void bxi_batch_finish(const bxi_batcher *self, int64_t position, bx_tensor **fields) {
    if (!self->preprocesses) return;
    bx_shape shape = bx_shape_of(fields[0]);
    bx_tensor *rows = bx_flatten(fields[0], 2, 3);
    rows = bxi_fuse_one(normalise_body, &self->opts.dtype, sizeof(bx_dtype),
                        BX_LIST(rows, self->mean, self->deviation));
    fields[0] = bx_permute(bx_reshape(rows, shape), BX_AXES(0, 3, 1, 2));
    if (mixes(self))
        bxi_mix_batch(&self->augment, seed_for(self, FOR_MIXING, position),
                      bx_dataset_class_count(self->dataset), &fields[0], &fields[1]);
}
