/* A batch's images on their way to a device that resamples them, which spares the workers most of their work.
 */
#ifndef BORAX_DATA_STAGE_H
#define BORAX_DATA_STAGE_H

#include "core/staged_images.h"
#include "data/view.h"

/* The sizes of a loader's stages. All are zero if it has none. */
typedef struct bxi_stage_plan {
    int64_t rows;
    size_t row_bytes;   /* what each row is sure of: enough for an image that the host has resampled */
    size_t table_bytes; /* of that, what a JPEG's tables may take; zero if none is staged */
    size_t spare_bytes; /* for the rows that come first */
} bxi_stage_plan;

bxi_stage_plan bxi_plan_stage(int64_t rows, const bx_preprocess_opts *preprocess, bool takes_jpegs);

static inline size_t bxi_stage_bytes(const bxi_stage_plan *plan) {
    return (size_t)plan->rows * plan->row_bytes + plan->spare_bytes;
}

/* Starts zeroed. Many threads may put rows at once. */
typedef struct bxi_stage {
    bxi_stage_plan plan;
    bx_device device;
    char *memory;
    atomic_size_t used, spare_used;
    bxi_staged_image *images;
    bxi_resampler *resampler;
} bxi_stage;

/* `memory` has bxi_stage_bytes, and stays the caller's. Clear the stage after a failure too. */
bx_status bxi_stage_init(bxi_stage *self, const bxi_stage_plan *plan, bx_device device, char *memory);
void bxi_stage_clear(bxi_stage *self);

/* Before each batch. */
void bxi_stage_empty(bxi_stage *self);

/* If there is no room for the pixels, the host resamples them, which gives the same bytes. */
bx_status bxi_stage_put_pixels(bxi_stage *self, int64_t row, const bxi_pixels *image,
                               const bx_preprocess_opts *preprocess, const bxi_view *view);

/* Takes the loaded file's data if it sets `*is_staged`, which depends on the image and the view alone. */
bx_status bxi_stage_put_jpeg(bxi_stage *self, int64_t row, bxi_input *file, bxi_image_size size,
                             const bxi_view *view, bool *is_staged);

/* Fills `images` as bxi_image_backend does, unless a row's `is_declined` is then set. Put those rows' pixels,
 * and call again. */
bx_status bxi_stage_run(bxi_stage *self, bxi_array *images);

#endif
