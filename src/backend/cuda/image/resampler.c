#include "backend/cuda/image/resampler.h"

#include "backend/cuda/image/resampler_shared.h"
#include "backend/cuda/runtime/allocator.h"
#include "backend/cuda/vendor/nvjpeg.h"
#include "base/memory.h"
#include "base/scope.h"
#include "core/tensor.h"

enum {
    CHANNELS = 3,
    PASSES = 2,
    PIXELS_PER_BLOCK = 8 * BXI_CUDA_BLOCK,
    ALIGNMENT = 256,
    MOST_GROUP_BYTES =
        256 << 20 /* of decoded and half-resampled pixels; a batch with more goes in several groups */
};

/* Any worker may finish a batch. Memory of its own keeps each worker's stream from growing a pool of that
 * size. */
struct bxi_resampler {
    int index;
    bxi_storage *stage, *scratch, *passes;
    bxi_nvjpeg_decoder *decoder;
    CUevent done; /* waiting for it sleeps, which leaves the core to the other workers */
};

bxi_cuda_template bxi_cuda_resampling_kernel(void) {
    bxi_cuda_template kernel = {.name = "resample",
                                .sources = {bxi_cuda_resampler_shared_text, bxi_cuda_resampler_text}};
    bxi_cuda_set_number(&kernel, "WEIGHT_BITS", BXI_WEIGHT_BITS);
    bxi_cuda_set_number(&kernel, "COUNT_ROW", BXI_INPUT_COUNT_ROW);
    bxi_cuda_set_number(&kernel, "WEIGHT_ROW", BXI_FIRST_WEIGHT_ROW);
    return kernel;
}

static bx_status create(int index, bxi_resampler **resampler) {
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(index, &stream));
    bxi_resampler *self = bxi_calloc(1, sizeof *self);
    if (!self) return BX_ERROR_MEMORY;
    self->index = index;
    bx_status status =
        BXI_DRIVER(cuEventCreate, &self->done, CU_EVENT_DISABLE_TIMING | CU_EVENT_BLOCKING_SYNC);
    if (status == BX_OK)
        *resampler = self;
    else
        free(self);
    return status;
}

static void destroy(bxi_resampler *self) {
    if (!self) return;
    if (!bxi_cuda_is_forked() && bxi_gpu_bind(bxi_gpu_at(self->index)) == CUDA_SUCCESS) {
        bxi_nvjpeg_free(self->decoder);
        bxi_driver.cuEventDestroy(self->done);
    }
    bxi_release(self->stage);
    bxi_release(self->scratch);
    bxi_release(self->passes);
    free(self);
}

/* ---- Memory ---- */

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static bx_status wait(const bxi_resampler *self, const bxi_stream *stream) {
    BXI_TRY(BXI_DRIVER(cuEventRecord, self->done, stream->handle));
    return BXI_DRIVER(cuEventSynchronize, self->done);
}

/*
 * With room to spare, since the next batch will need about as much. Each batch is waited for, so only new
 * memory can still be in another stream's use.
 */
static bx_status reserve(const bxi_resampler *self, bxi_stream *stream, bxi_storage **storage, size_t bytes) {
    if (*storage && (*storage)->bytes >= bytes) return BX_OK;
    bxi_release(*storage);
    if (!(*storage = bxi_storage_create(BX_CUDA(self->index), bytes + bytes / 8))) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_cuda_order(stream, *storage, true));
    return wait(self, stream);
}

static bx_status upload(const bxi_resampler *self, bxi_stream *stream, bxi_storage **storage,
                        const void *data, size_t bytes) {
    BXI_TRY(reserve(self, stream, storage, bytes));
    return BXI_DRIVER(cuMemcpyHtoDAsync, (CUdeviceptr)(uintptr_t)(*storage)->data, data, bytes,
                      stream->handle);
}

/* ---- One batch ---- */

typedef struct work {
    bxi_resampler *resampler;
    bxi_stream *stream;
    const bxi_staged_batch *batch;
    bxi_array *out;
    int height, width;
    bxi_cuda_resampling_pass *passes; /* each image's first, and then each one's second */
    bxi_nvjpeg_image *jpegs;          /* for each image; its `data` is NULL if it is not one */
    size_t *offsets;                  /* in the scratch memory. Each group starts again at zero */
} work;

static size_t decoded_bytes(const bxi_staged_image *image) {
    return image->jpeg ? aligned((size_t)image->height * (size_t)image->width * CHANNELS) : 0;
}

static size_t scratch_bytes(const work *self, const bxi_staged_image *image) {
    size_t between = image->goes_down_first ? (size_t)self->height * (size_t)image->across.count
                                            : (size_t)image->down.count * (size_t)self->width;
    return decoded_bytes(image) + aligned(between * CHANNELS);
}

static bx_status lay_out_scratch(const work *self) {
    size_t used = 0, most = 0;
    for (int64_t i = 0; i < self->batch->count; i++) {
        size_t bytes = scratch_bytes(self, &self->batch->images[i]);
        if (used + bytes > MOST_GROUP_BYTES) used = 0;
        self->offsets[i] = used;
        used += bytes;
        if (used > most) most = used;
    }
    return reserve(self->resampler, self->stream, &self->resampler->scratch, most);
}

/* Steps through the stored pixels that read them upright, from the first that is needed. */
static bxi_cuda_resampling_pass read_upright(const bxi_staged_image *image, const unsigned char *pixels) {
    long long row = (long long)image->width * CHANNELS;
    long long across = image->from_right ? -CHANNELS : CHANNELS, down = image->from_bottom ? -row : row;
    bxi_cuda_resampling_pass pass = {.row_step = image->transposes ? across : down,
                                     .column_step = image->transposes ? down : across};
    pass.source = pixels + (image->from_bottom ? (image->height - 1) * row : 0) +
                  (image->from_right ? row - CHANNELS : 0) + image->down.first * pass.row_step +
                  image->across.first * pass.column_step;
    return pass;
}

static void plan_image(const work *self, int64_t index) {
    const bxi_staged_image *image = &self->batch->images[index];
    unsigned char *stage = self->resampler->stage->data,
                  *scratch = (unsigned char *)self->resampler->scratch->data + self->offsets[index];
    const int *across = (const int *)(stage + image->across.table),
              *down = (const int *)(stage + image->down.table);
    bxi_cuda_resampling_pass first = read_upright(image, image->jpeg ? scratch : stage + image->pixels);
    first.target = scratch + decoded_bytes(image);
    first.goes_down = image->goes_down_first;
    first.height = first.goes_down ? self->height : image->down.count;
    first.width = first.goes_down ? image->across.count : self->width;
    first.table = first.goes_down ? down : across;
    bxi_cuda_resampling_pass second = {.source = first.target,
                                       .row_step = (long long)first.width * CHANNELS,
                                       .column_step = CHANNELS,
                                       .target = (unsigned char *)bxi_array_data(self->out) +
                                                 index * self->height * self->width * CHANNELS,
                                       .height = self->height,
                                       .width = self->width,
                                       .goes_down = !first.goes_down,
                                       .table = first.goes_down ? across : down,
                                       .other_table = first.table};
    memcpy(second.padding, image->padding, sizeof second.padding);
    self->passes[index] = first;
    self->passes[self->batch->count + index] = second;
}

/* False if it declines any. */
static bx_status screen_jpegs(const work *self, bool *takes_all) {
    bxi_resampler *resampler = self->resampler;
    for (int64_t i = 0; i < self->batch->count; i++) {
        bxi_staged_image *image = &self->batch->images[i];
        if (!image->jpeg) continue;
        if (!resampler->decoder) BXI_TRY(bxi_nvjpeg_new(resampler->index, &resampler->decoder));
        image->is_declined = !bxi_nvjpeg_takes(resampler->decoder, image->jpeg, image->jpeg_bytes,
                                               image->height, image->width);
        *takes_all &= !image->is_declined;
    }
    return BX_OK;
}

static bx_status decode_group(const work *self, int64_t first, int64_t end) {
    if (!self->resampler->decoder) return BX_OK;
    bxi_staged_image *images = self->batch->images;
    for (int64_t i = first; i < end; i++)
        self->jpegs[i] =
            (bxi_nvjpeg_image){.data = images[i].jpeg,
                               .bytes = images[i].jpeg_bytes,
                               .pixels = (unsigned char *)self->resampler->scratch->data + self->offsets[i],
                               .width = images[i].width};
    bool is_decoded = true;
    BXI_TRY(
        bxi_nvjpeg_decode(self->resampler->decoder, self->jpegs + first, (size_t)(end - first), &is_decoded));
    for (int64_t i = first; i < end; i++) images[i].is_declined = !is_decoded && images[i].jpeg;
    return BX_OK;
}

/*
 * The output's memory has served an earlier batch, so taking it makes this stream wait for all the steps that
 * the model has queued. Anything slow that came after would leave the GPU idle.
 */
static bx_status plan_passes(const work *self) {
    if (!self->out->storage) BXI_TRY(bxi_array_allocate(self->out));
    for (int64_t i = 0; i < self->batch->count; i++) plan_image(self, i);
    return upload(self->resampler, self->stream, &self->resampler->passes, self->passes,
                  PASSES * (size_t)self->batch->count * sizeof *self->passes);
}

static bx_status resample_group(const work *self, int64_t first, int64_t end) {
    bxi_launcher launcher = {.gpu = self->stream->gpu, .stream = self->stream};
    bxi_cuda_template kernel = bxi_cuda_resampling_kernel();
    bxi_cuda_resampling_arguments arguments = {
        .blocks_per_image = (int)bxi_cuda_divide_up((int64_t)self->height * self->width, PIXELS_PER_BLOCK)};
    bxi_cuda_grid grid = {.blocks = (end - first) * arguments.blocks_per_image, .x = BXI_CUDA_BLOCK, .y = 1};
    bx_status status = BX_OK;
    for (int pass = 0; pass < PASSES && status == BX_OK; pass++) {
        arguments.passes = (const bxi_cuda_resampling_pass *)self->resampler->passes->data +
                           pass * self->batch->count + first;
        status = bxi_cuda_run_template(&launcher, &kernel, grid, &arguments);
    }
    return bxi_launcher_finish(&launcher, status);
}

static bx_status queue(const work *self) {
    const bxi_staged_batch *batch = self->batch;
    bxi_resampler *resampler = self->resampler;
    BXI_TRY(upload(resampler, self->stream, &resampler->stage, batch->stage, batch->stage_bytes));
    BXI_TRY(lay_out_scratch(self));
    for (int64_t first = 0, end = 1; first < batch->count; first = end++) {
        while (end < batch->count && self->offsets[end]) end++;
        /* The decoder does not follow this stream, and the groups share their memory. */
        if (first) BXI_TRY(wait(resampler, self->stream));
        BXI_TRY(decode_group(self, first, end));
        if (!first) BXI_TRY(plan_passes(self));
        BXI_TRY(resample_group(self, first, end));
    }
    return bxi_stream_publish(self->stream);
}

static bx_status run(bxi_resampler *resampler, const bxi_staged_batch *batch, bxi_array *out) {
    size_t count = (size_t)batch->count;
    work self = {.resampler = resampler,
                 .batch = batch,
                 .out = out,
                 .height = (int)out->shape.dims[1],
                 .width = (int)out->shape.dims[2],
                 .passes = bxi_scope_alloc(PASSES * count, sizeof(bxi_cuda_resampling_pass)),
                 .jpegs = bxi_scope_alloc(count, sizeof(bxi_nvjpeg_image)),
                 .offsets = bxi_scope_alloc(count, sizeof(size_t))};
    if (!self.passes || !self.jpegs || !self.offsets) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_stream_enter(resampler->index, &self.stream));
    bool takes_all = true;
    BXI_TRY(screen_jpegs(&self, &takes_all));
    if (!takes_all) return BX_OK;
    bx_status status = queue(&self), waited = wait(resampler, self.stream);
    return status == BX_OK ? waited : status;
}

const bxi_image_backend bxi_cuda_image_backend = {
    .decodes_jpeg = bxi_nvjpeg_serves, .create = create, .destroy = destroy, .run = run};
