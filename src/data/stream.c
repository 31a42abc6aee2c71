/* Preprocessed files in order, for prediction: a loader over a source whose unreadable images are black. */
#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "base/threads.h"
#include "core/tensor.h"
#include "data/image_files.h"
#include "data/loader.h"

#include <inttypes.h>

enum {
    DEFAULT_BATCH = 32,
    LONGEST_ERROR = 1024
};

/* A worker writes it before its batch is ready, and the caller reads it after. */
typedef struct outcome {
    int32_t height, width;
    bx_status status;
    char *error;
} outcome;

typedef struct file_list {
    bxi_source source; /* any samples after its files are padding */
    bx_image_pixels pixels;
    outcome *outcomes;
} file_list;

struct bx_image_stream {
    bx_dataset *dataset;
    bx_loader *loader;
    bx_preprocess_opts preprocess;
    int64_t batch, first, count; /* the last two are the latest batch's files */
};

static void clear_list(bxi_source *source) {
    file_list *self = (file_list *)source;
    for (size_t i = 0; self->outcomes && i < source->files.count; i++) free(self->outcomes[i].error);
    free(self->outcomes);
}

static bx_status read_pixels(bxi_source *source, int64_t index, bxi_pixels *image) {
    static const uint8_t black[3];
    const file_list *self = (file_list *)source;
    *image = (bxi_pixels){
        .data = (uint8_t *)black, .height = 1, .width = 1, .channels = 3, .stride = sizeof black};
    if ((size_t)index >= source->files.count) return BX_OK;
    const char *path = source->files.items[index];
    char message[LONGEST_ERROR];
    bxi_input input;
    bx_scope attempt = bxi_attempt_begin();
    if (bxi_input_open(&input, path) == BX_OK)
        bxi_decode_pixels(&input, BX_OPTS(decode_image, .pixels = self->pixels), image);
    bxi_input_close(&input);
    bx_status status = bxi_attempt_end(attempt, message, sizeof message);
    outcome *result = &self->outcomes[index];
    free(result->error);
    *result = (outcome){.height = (int32_t)image->height, .width = (int32_t)image->width, .status = status};
    if (status == BX_OK) return bxi_give_to_scope(image);
    if (status == BX_ERROR_MEMORY) return bxi_fail(status, "%s", message);
    result->error = strstr(message, path) ? bxi_strdup(message) : bxi_format("%s: %s", path, message);
    return result->error ? BX_OK : BX_ERROR_MEMORY;
}

static bx_status list_files(file_list *self, const char *const *paths, int64_t count) {
    if (!(self->outcomes = bxi_calloc((size_t)count, sizeof *self->outcomes))) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < count; i++) {
        if (!paths[i]) return bxi_fail(BX_ERROR_ARGUMENT, "path %" PRId64 " is NULL", i);
        BXI_TRY(bxi_strings_adopt(&self->source.files, bxi_strdup(paths[i])));
    }
    return BX_OK;
}

static bx_status set_up(bx_image_stream *self, const char *const *paths, int64_t count,
                        const bx_image_stream_opts *given) {
    bx_image_stream_opts opts;
    BXI_TRY(BXI_READ_OPTIONS(opts, given));
    BXI_TRY(bxi_preprocess_resolve(opts.preprocess, &self->preprocess));
    if (count < 0 || (count && !paths))
        return bxi_fail(BX_ERROR_ARGUMENT, "%" PRId64 " paths are needed, and they are missing", count);
    if (opts.batch < 0) return bxi_fail(BX_ERROR_ARGUMENT, "the batch size is %" PRId64, opts.batch);
    if (!count) return BX_OK;
    self->batch = opts.batch ? opts.batch : DEFAULT_BATCH;
    if (self->batch > count) self->batch = count;

    bx_scope scope = bx_scope_begin();
    file_list *files = bxi_source_create(sizeof *files, clear_list);
    if (files) {
        files->source.read_pixels = read_pixels;
        files->source.field_count = 1;
        files->source.count = opts.pad ? (count + self->batch - 1) / self->batch * self->batch : count;
        files->pixels = self->preprocess.depth > 8 ? BX_PIXELS_DEEP : BX_PIXELS_RGB;
        list_files(files, paths, count);
    }
    if (!(self->dataset = bxi_dataset_finish(scope, (bxi_source *)files))) return bx_last_status();
    if (!opts.workers && count < bxi_thread_count()) opts.workers = (int)count;
    self->loader = bx_loader_new(
        self->dataset, BX_OPTS(loader, .batch = self->batch, .device = opts.device, .workers = opts.workers,
                               .preprocess = &self->preprocess, .dtype = opts.dtype));
    return self->loader ? bxi_loader_start_one_epoch(self->loader) : bx_last_status();
}

bx_image_stream *bx_image_stream_new(const char *const *paths, int64_t count,
                                     const bx_image_stream_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("image_stream_new");
    bx_image_stream *self = bxi_calloc(1, sizeof *self);
    if (self) set_up(self, paths, count, opts);
    if (bxi_scope_finish(scope) == BX_OK) return self;
    bx_image_stream_free(self);
    return NULL;
}

bx_status bx_image_stream_next(bx_image_stream *stream, bx_tensor **images, int64_t *count) {
    if (!stream || !images || !count)
        return bxi_fail(BX_ERROR_ARGUMENT, "image_stream_next: the %s is NULL",
                        stream ? "place for a result" : "stream");
    *images = NULL;
    *count = stream->count = 0;
    int64_t position = bx_loader_position(stream->loader);
    if (position == bx_loader_batch_count(stream->loader)) return BX_OK;
    BXI_TRY(bx_loader_next(stream->loader, images));
    stream->first = position * stream->batch;
    int64_t left = (int64_t)stream->dataset->source->files.count - stream->first;
    *count = stream->count = left < stream->batch ? left : stream->batch;
    return BX_OK;
}

static const outcome *outcome_of(const bx_image_stream *stream, int64_t row) {
    if (!stream || row < 0 || row >= stream->count) return NULL;
    return &((const file_list *)stream->dataset->source)->outcomes[stream->first + row];
}

const char *bx_image_stream_error(const bx_image_stream *stream, int64_t row) {
    const outcome *result = outcome_of(stream, row);
    return result ? result->error : NULL;
}

bx_status bx_image_stream_geometry(const bx_image_stream *stream, int64_t row, bx_image_geometry *geometry) {
    const outcome *result = outcome_of(stream, row);
    if (!result)
        return bxi_fail(BX_ERROR_INDEX, "image_stream_geometry: the latest batch has no file in row %" PRId64,
                        row);
    if (result->error) return bxi_fail(result->status, "%s", result->error);
    return bx_preprocess_geometry(result->height, result->width, &stream->preprocess, geometry);
}

void bx_image_stream_free(bx_image_stream *stream) {
    if (!stream) return;
    bx_loader_free(stream->loader);
    bx_dataset_free(stream->dataset);
    free(stream);
}
