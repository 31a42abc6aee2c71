/* How one sample is shown to a model. It is drawn once, and then the image, its mask and its boxes follow it.
 */
#ifndef BORAX_DATA_VIEW_H
#define BORAX_DATA_VIEW_H

#include "image/pixels.h"

#include <borax/data.h>

typedef struct bxi_rectangle {
    int64_t top, left, height, width;
} bxi_rectangle;

/* Three factors, and a turn of the hue in radians. */
typedef struct bxi_colour_change {
    double brightness, contrast, saturation, angle;
} bxi_colour_change;

/* The steps, in order. */
typedef struct bxi_view {
    int64_t image_height, image_width; /* as decoded, which may be smaller than the file */
    int64_t height, width;             /* the input's */
    bxi_placement place;               /* of the image in the frame */
    bxi_rectangle frame;               /* in the input. Its edges are drawn out to fill the rest */
    bool mirrors_columns, mirrors_rows, recolours;
    bxi_colour_change colour;
} bxi_view;

static inline bool bxi_augment_recolours(const bx_augment_opts *augment) {
    return augment->brightness + augment->contrast + augment->saturation + augment->hue > 0;
}

/* Both options are resolved. Stored runs resume with these draws, so their order is part of the format. */
bxi_view bxi_draw_view(int64_t height, int64_t width, const bx_preprocess_opts *preprocess,
                       const bx_augment_opts *augment, uint64_t seed);

/* For the image at its full size. A mirrored axis has a negative scale. */
bx_image_geometry bxi_view_geometry(const bxi_view *view, bxi_image_size size);

/* The part of the input that shows the image. */
bxi_rectangle bxi_view_extent(const bxi_view *view);

#endif
