#include "data/stage.h"

#include "base/memory.h"
#include "core/backend.h"
#include "core/tensor.h"
#include "data/augment.h"

#include <string.h>

enum {
    CHANNELS = 3,
    ALIGNMENT = 16,
    SPARE_FACTOR = 3, /* images are decoded with up to twice the input's sides */
    MOST_SPARE_BYTES = 128 << 20,
    JPEG_TABLE_BYTES = 64 << 10 /* besides those of a plain copy */
};

static size_t aligned(size_t bytes) {
    return (bytes + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static size_t table_bytes(int64_t outputs, int64_t taps) {
    return aligned((size_t)((BXI_FIRST_WEIGHT_ROW + taps) * outputs) * sizeof(int32_t));
}

bxi_stage_plan bxi_plan_stage(int64_t rows, const bx_preprocess_opts *preprocess, bool takes_jpegs) {
    size_t pixels = aligned((size_t)(preprocess->height * preprocess->width * CHANNELS));
    size_t tables = table_bytes(preprocess->height, 1) + table_bytes(preprocess->width, 1);
    bxi_stage_plan plan = {.rows = rows, .table_bytes = takes_jpegs ? 2 * tables + JPEG_TABLE_BYTES : 0};
    plan.row_bytes = pixels + tables + plan.table_bytes;
    plan.spare_bytes = (size_t)rows * pixels * (takes_jpegs ? 1 : SPARE_FACTOR);
    if (plan.spare_bytes > MOST_SPARE_BYTES) plan.spare_bytes = MOST_SPARE_BYTES;
    return plan;
}

bx_status bxi_stage_init(bxi_stage *self, const bxi_stage_plan *plan, bx_device device, char *memory) {
    self->plan = *plan;
    self->device = device;
    self->memory = memory;
    if (!(self->images = bxi_calloc((size_t)plan->rows, sizeof *self->images))) return BX_ERROR_MEMORY;
    return bxi_backend_of(device)->images->create(device.index, &self->resampler);
}

static void empty_row(bxi_stage *self, int64_t row) {
    free((void *)self->images[row].jpeg);
    self->images[row] = (bxi_staged_image){0};
}

void bxi_stage_empty(bxi_stage *self) {
    for (int64_t row = 0; self->images && row < self->plan.rows; row++) empty_row(self, row);
    self->used = self->spare_used = 0;
}

void bxi_stage_clear(bxi_stage *self) {
    bxi_stage_empty(self);
    free(self->images);
    if (self->resampler) bxi_backend_of(self->device)->images->destroy(self->resampler);
}

/* ---- Tables. The frame's edges, the mirrors and the padding only choose among the resampler's outputs. ----
 */

/* One axis of a view. */
typedef struct axis {
    const bxi_axis_weights *weights;
    int64_t outputs, frame_start, frame_length, place_start, place_length;
    bool is_mirrored;
} axis;

typedef struct tables {
    bxi_resampling_weights weights;
    axis across, down;
    size_t bytes;
} tables;

/* Clear the weights after a failure too. */
static bx_status plan_tables(const bxi_view *view, tables *plan) {
    const bxi_placement *place = &view->place;
    BXI_TRY(bxi_find_weights(&(bxi_pixels){.height = view->image_height, .width = view->image_width},
                             &place->scaled, &(bxi_pixels){.height = place->height, .width = place->width},
                             &plan->weights));
    plan->across = (axis){.weights = &plan->weights.across,
                          .outputs = view->width,
                          .frame_start = view->frame.left,
                          .frame_length = view->frame.width,
                          .place_start = place->left,
                          .place_length = place->width,
                          .is_mirrored = view->mirrors_columns};
    plan->down = (axis){.weights = &plan->weights.down,
                        .outputs = view->height,
                        .frame_start = view->frame.top,
                        .frame_length = view->frame.height,
                        .place_start = place->top,
                        .place_length = place->height,
                        .is_mirrored = view->mirrors_rows};
    plan->bytes = table_bytes(view->width, plan->weights.across.most_taps) +
                  table_bytes(view->height, plan->weights.down.most_taps);
    return BX_OK;
}

static bxi_staged_axis write_table(bxi_stage *self, const axis *along) {
    const bxi_axis_weights *weights = along->weights;
    int64_t outputs = along->outputs;
    size_t offset = atomic_fetch_add(&self->used, table_bytes(outputs, weights->most_taps));
    int32_t *table = (int32_t *)(self->memory + offset);
    for (int64_t i = 0; i < outputs; i++) {
        int64_t framed = (along->is_mirrored ? outputs - 1 - i : i) - along->frame_start;
        int64_t placed = (framed < 0                     ? 0
                          : framed < along->frame_length ? framed
                                                         : along->frame_length - 1) -
                         along->place_start;
        bool is_padding = placed < 0 || placed >= along->place_length;
        bxi_span taps = is_padding ? (bxi_span){.first = weights->covered.first} : weights->spans[placed];
        table[BXI_FIRST_INPUT_ROW * outputs + i] = (int32_t)(taps.first - weights->covered.first);
        table[BXI_INPUT_COUNT_ROW * outputs + i] = (int32_t)taps.count;
        for (int64_t k = 0; k < taps.count; k++)
            table[(BXI_FIRST_WEIGHT_ROW + k) * outputs + i] = weights->weights[placed * weights->stride + k];
    }
    return (bxi_staged_axis){
        .table = offset, .first = (int32_t)weights->covered.first, .count = (int32_t)weights->covered.count};
}

static bxi_staged_image *begin_row(bxi_stage *self, int64_t row, const bxi_view *view, const tables *plan) {
    empty_row(self, row);
    bxi_staged_image *image = &self->images[row];
    image->across = write_table(self, &plan->across);
    image->down = write_table(self, &plan->down);
    image->goes_down_first = plan->weights.goes_down_first;
    memcpy(image->padding, view->place.padding, sizeof image->padding);
    return image;
}

/* ---- Rows ---- */

static size_t covered_bytes(const tables *plan) {
    return aligned(
        (size_t)(plan->weights.down.covered.count * plan->weights.across.covered.count * CHANNELS));
}

/* Gives the room for the part of the image that is needed, which is all that the device sees of it. */
static uint8_t *begin_pixels(bxi_stage *self, int64_t row, const bxi_view *view, const tables *plan) {
    bxi_staged_image *image = begin_row(self, row, view, plan);
    image->height = image->down.count;
    image->width = image->across.count;
    image->down.first = image->across.first = 0;
    image->pixels = atomic_fetch_add(&self->used, covered_bytes(plan));
    return (uint8_t *)self->memory + image->pixels;
}

static bool take_room(bxi_stage *self, size_t bytes) {
    size_t own = self->plan.row_bytes - self->plan.table_bytes, more = bytes > own ? bytes - own : 0;
    if (!more || atomic_fetch_add(&self->spare_used, more) + more <= self->plan.spare_bytes) return true;
    self->spare_used -= more;
    return false;
}

static bx_status put_resampled(bxi_stage *self, int64_t row, const bxi_pixels *image,
                               const bx_preprocess_opts *preprocess, const bxi_view *view) {
    int64_t height = view->height, width = view->width;
    const bxi_view copy = {
        .image_height = height,
        .image_width = width,
        .height = height,
        .width = width,
        .place = {.scaled = {.height = height, .width = width, .filter = BX_FILTER_NEAREST},
                  .height = height,
                  .width = width},
        .frame = {.height = height, .width = width}};
    tables plan = {0};
    bx_status status = plan_tables(&copy, &plan);
    if (status == BX_OK)
        status = bxi_augment_image(image, preprocess, view, begin_pixels(self, row, &copy, &plan));
    bxi_resampling_weights_clear(&plan.weights);
    return status;
}

bx_status bxi_stage_put_pixels(bxi_stage *self, int64_t row, const bxi_pixels *image,
                               const bx_preprocess_opts *preprocess, const bxi_view *view) {
    tables plan = {0};
    bx_status status = plan_tables(view, &plan);
    bool fits = status == BX_OK && image->channels == CHANNELS && !image->is_deep &&
                take_room(self, plan.bytes + covered_bytes(&plan));
    if (fits) {
        uint8_t *target = begin_pixels(self, row, view, &plan);
        const bxi_span rows = plan.weights.down.covered, columns = plan.weights.across.covered;
        for (int64_t y = 0; y < rows.count; y++)
            memcpy(target + y * columns.count * CHANNELS,
                   bxi_pixel_row(image, rows.first + y) + columns.first * CHANNELS,
                   (size_t)(columns.count * CHANNELS));
    }
    bxi_resampling_weights_clear(&plan.weights);
    return fits || status != BX_OK ? status : put_resampled(self, row, image, preprocess, view);
}

bx_status bxi_stage_put_jpeg(bxi_stage *self, int64_t row, bxi_input *file, bxi_image_size size,
                             const bxi_view *view, bool *is_staged) {
    tables plan = {0};
    bx_status status = plan_tables(view, &plan);
    *is_staged = status == BX_OK && plan.bytes <= self->plan.table_bytes;
    if (*is_staged) {
        bxi_staged_image *image = begin_row(self, row, view, &plan);
        bxi_turn turn = bxi_turn_of(size.orientation);
        image->jpeg = file->data;
        image->jpeg_bytes = file->size;
        image->height = turn.transposes ? size.width : size.height;
        image->width = turn.transposes ? size.height : size.width;
        image->from_right = turn.from_right;
        image->from_bottom = turn.from_bottom;
        image->transposes = turn.transposes;
        file->data = NULL;
    }
    bxi_resampling_weights_clear(&plan.weights);
    return status;
}

bx_status bxi_stage_run(bxi_stage *self, bxi_array *images) {
    const bxi_staged_batch batch = {.stage = self->memory,
                                    .stage_bytes = self->used,
                                    .images = self->images,
                                    .count = images->shape.dims[0]};
    return batch.count ? bxi_backend_of(self->device)->images->run(self->resampler, &batch, images)
                       : bxi_array_allocate(images);
}
