#include "data/batch.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/threads.h"
#include "core/backend.h"
#include "core/fuse.h"
#include "data/augment.h"
#include "data/draws.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    DEFAULT_BATCH = 32,
    SECTION_ALIGNMENT = 64,
    ENOUGH_WORKERS = 14,       /* which decode as many photos as an H200 trains ResNet-50 on with nvJPEG */
    LEAST_STAGED_SAMPLES = 128 /* fewer are done before a stage would have been set up */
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
    if ((uint64_t)opts->decoding > BX_DECODING_FASTEST)
        return bxi_fail(BX_ERROR_ARGUMENT, "%" PRId64 " is not a way of decoding", opts->decoding);
    BXI_TRY(bx_device_check(opts->device));
    BXI_TRY(bxi_augment_resolve(opts->augment, &self->augment));
    self->preprocesses = opts->preprocess != NULL;
    if (self->preprocesses) BXI_TRY(bxi_preprocess_resolve(opts->preprocess, &self->preprocess));
    opts->preprocess = NULL;
    opts->augment = NULL;
    return BX_OK;
}

static bxi_view draw_view(const bxi_batcher *self, int64_t height, int64_t width, uint64_t seed) {
    return bxi_draw_view(height, width, &self->preprocess, &self->augment,
                         bxi_derive_seed(seed, FOR_AUGMENTING));
}

/* Gives a sample's image, how it is to be changed, and the other fields with that change made. */
static bx_status read_viewed(const bxi_batcher *self, int64_t index, uint64_t seed, bxi_pixels *image,
                             bxi_view *view, bxi_field *fields) {
    const bx_dataset *dataset = self->dataset;
    BXI_TRY(bxi_dataset_read_image(dataset, index, seed, image, fields));
    *view = draw_view(self, image->height, image->width, seed);
    if (!dataset->source->read_pixels || self->field_count == 1) return BX_OK;
    return bxi_read_targets(dataset->source, bxi_source_index(dataset, index), view, fields);
}

/*
 * nvJPEG's time adds to the model's, so enough workers are faster without it. A deterministic run must not
 * depend on their number.
 */
static bool wants_device_to_decode(const bxi_batcher *self) {
    int workers = self->opts.workers ? self->opts.workers : bxi_thread_count();
    return self->opts.decoding == BX_DECODING_FASTEST &&
           (workers < ENOUGH_WORKERS || bxi_usable_cores() < ENOUGH_WORKERS || bx_get_deterministic());
}

static bxi_stage_plan plan_stage(const bxi_batcher *self, int64_t rows) {
    const bxi_image_backend *backend = bxi_backend_of(self->opts.device)->images;
    const bxi_source *source = self->dataset->source;
    if (!backend || !self->preprocesses || !source->read_pixels ||
        self->dataset->count < LEAST_STAGED_SAMPLES || self->preprocess.channels != 3 ||
        self->preprocess.depth != 8 || bxi_augment_recolours(&self->augment))
        return (bxi_stage_plan){0};
    bool takes_jpegs =
        wants_device_to_decode(self) && source->read_jpeg && backend->decodes_jpeg(self->opts.device.index);
    return bxi_plan_stage(rows, &self->preprocess, takes_jpegs);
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
        if (i == 0) self->stage = plan_stage(self, most);
        size_t bytes =
            i == 0 && self->stage.rows ? bxi_stage_bytes(&self->stage) : (size_t)most * self->sample_bytes[i];
        self->bytes += (bytes / SECTION_ALIGNMENT + 1) * SECTION_ALIGNMENT;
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

bx_status bxi_batch_memory_init(const bxi_batcher *self, bool pins, bxi_batch_memory *memory) {
    bx_device device = self->opts.device;
    const bxi_backend *backend = bxi_backend_of(device);
    if (pins && backend->allocate_pinned) memory->data = backend->allocate_pinned(device.index, self->bytes);
    memory->is_pinned = memory->data != NULL;
    if (!memory->is_pinned && !(memory->data = bxi_malloc(self->bytes))) return BX_ERROR_MEMORY;
    return self->stage.rows ? bxi_stage_init(&memory->stage, &self->stage, device, memory->data) : BX_OK;
}

void bxi_batch_memory_clear(const bxi_batcher *self, bxi_batch_memory *memory) {
    bx_device device = self->opts.device;
    bxi_stage_clear(&memory->stage);
    if (memory->is_pinned)
        bxi_backend_of(device)->free_pinned(device.index, memory->data);
    else
        free(memory->data);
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

typedef struct sample {
    int64_t index, row;
    uint64_t seed;
} sample;

static sample sample_at(const bxi_batcher *self, int64_t position, int64_t row) {
    int64_t epoch = position / self->per_epoch, place = shard_start(self, position, self->opts.shard) + row;
    int64_t index = self->opts.shuffle
                        ? bxi_shuffled(seed_for(self, FOR_ORDER, epoch), self->dataset->count, place)
                        : place;
    return (sample){.index = index,
                    .row = row,
                    .seed = bxi_derive_seed(seed_for(self, FOR_SAMPLES, epoch), (uint64_t)index)};
}

static char *cell_of(const bxi_batcher *self, const bxi_batch_memory *memory, size_t field, int64_t row) {
    return memory->data + self->offsets[field] + (size_t)row * self->sample_bytes[field];
}

/* All but a preprocessed image. */
static bx_status write_fields(const bxi_batcher *self, sample which, const bxi_field *fields,
                              bxi_batch_memory *memory) {
    for (size_t i = self->preprocesses; i < self->field_count; i++) {
        const bxi_field *field = &fields[i], *first = &self->fields[i];
        if (field->dtype != first->dtype || !bxi_shape_equal(&field->shape, &first->shape))
            return bxi_fail(BX_ERROR_SHAPE, "field %zu is %s %s in sample 0 but %s %s in sample %" PRId64, i,
                            bx_dtype_name(first->dtype), BXI_SHAPE_TEXT(first->shape),
                            bx_dtype_name(field->dtype), BXI_SHAPE_TEXT(field->shape), which.index);
        memcpy(cell_of(self, memory, i, which.row), field->data, self->sample_bytes[i]);
    }
    return BX_OK;
}

static bx_status write_decoded(const bxi_batcher *self, sample which, bxi_batch_memory *memory) {
    bxi_field fields[BX_MAX_FIELDS];
    if (self->preprocesses) {
        bxi_pixels image;
        bxi_view view;
        BXI_TRY(read_viewed(self, which.index, which.seed, &image, &view, fields));
        BXI_TRY(self->stage.rows
                    ? bxi_stage_put_pixels(&memory->stage, which.row, &image, &self->preprocess, &view)
                    : write_image(self, &image, &view, cell_of(self, memory, 0, which.row)));
    } else {
        BXI_TRY(bxi_dataset_read(self->dataset, which.index, which.seed, fields));
    }
    return write_fields(self, which, fields, memory);
}

/* Leaves the image for the device to decode if it can. */
static bx_status write_coded(const bxi_batcher *self, sample which, bxi_batch_memory *memory) {
    bxi_source *source = self->dataset->source;
    int64_t index = bxi_source_index(self->dataset, which.index);
    bxi_image_size size = source->sizes[index];
    bxi_view view = draw_view(self, size.height, size.width, which.seed);
    bxi_input file = {0};
    bool is_read = false, is_staged = false;
    bx_status status = source->read_jpeg(source, index, &file, &is_read);
    if (is_read) status = bxi_stage_put_jpeg(&memory->stage, which.row, &file, size, &view, &is_staged);
    bxi_input_close(&file);
    BXI_TRY(status);
    if (!is_staged) return write_decoded(self, which, memory);
    bxi_field fields[BX_MAX_FIELDS];
    BXI_TRY(bxi_read_targets(source, index, &view, fields));
    return write_fields(self, which, fields, memory);
}

bx_status bxi_batch_fill(const bxi_batcher *self, int64_t position, int64_t from, int64_t to,
                         bxi_batch_memory *memory) {
    for (int64_t row = from; row < to; row++) {
        bx_scope scope = bx_scope_begin();
        (self->stage.table_bytes ? write_coded : write_decoded)(self, sample_at(self, position, row), memory);
        BXI_TRY(bxi_scope_finish(scope));
    }
    return BX_OK;
}

static bx_status run_stage(const bxi_batcher *self, int64_t position, bxi_batch_memory *memory,
                           bxi_array *images) {
    for (bool has_declined = true; has_declined;) {
        BXI_TRY(bxi_stage_run(&memory->stage, images));
        has_declined = false;
        for (int64_t row = 0; row < images->shape.dims[0]; row++) {
            if (!memory->stage.images[row].is_declined) continue;
            has_declined = true;
            bx_scope scope = bx_scope_begin();
            write_decoded(self, sample_at(self, position, row), memory);
            BXI_TRY(bxi_scope_finish(scope));
        }
    }
    return BX_OK;
}

static bx_tensor *resample(const bxi_batcher *self, int64_t position, bxi_batch_memory *memory,
                           const bx_shape *shape) {
    bxi_array images = bxi_array_dense(BX_U8, self->opts.device, shape, BX_LAYOUT_ROW_MAJOR);
    bx_tensor *result =
        run_stage(self, position, memory, &images) ? bxi_tensor_error() : bxi_tensor_stored(&images);
    bxi_array_release(&images);
    return result;
}

bx_status bxi_batch_upload(const bxi_batcher *self, int64_t position, bxi_batch_memory *memory,
                           bx_tensor **fields) {
    for (size_t i = 0; i < self->field_count; i++) {
        bx_shape shape = self->fields[i].shape;
        BXI_TRY(bxi_shape_insert(&shape, 0, bxi_batch_size(self, position)));
        fields[i] = i == 0 && self->stage.rows
                        ? resample(self, position, memory, &shape)
                        : bx_from_host(cell_of(self, memory, i, 0), shape,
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
