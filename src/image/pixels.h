/* Images in host memory: decoding and resizing without tensors. All of it may run on many threads. */
#ifndef BORAX_IMAGE_PIXELS_H
#define BORAX_IMAGE_PIXELS_H

#include "formats/input.h"

#include <borax/image.h>

#define BXI_MAX_PIXELS ((int64_t)1 << 28)

/* A view of interleaved pixels with 1 or 3 channels. */
typedef struct bxi_pixels {
    uint8_t *data;
    int64_t height, width, channels;
    int64_t stride; /* bytes from one row to the next */
    bool is_deep;   /* each value is a uint16_t, and not a byte */
} bxi_pixels;

static inline uint8_t *bxi_pixel_row(const bxi_pixels *image, int64_t y) {
    return image->data + y * image->stride;
}

static inline int64_t bxi_pixel_bytes(const bxi_pixels *image) {
    return image->is_deep ? 2 * image->channels : image->channels;
}

static inline unsigned bxi_pixels_white(const bxi_pixels *image) {
    return image->is_deep ? UINT16_MAX : UINT8_MAX;
}

/* A value of either depth. `i` counts the values of row `y`, not its pixels. */
static inline unsigned bxi_pixel_value(const bxi_pixels *image, int64_t y, int64_t i) {
    const void *row = bxi_pixel_row(image, y);
    return image->is_deep ? ((const uint16_t *)row)[i] : ((const uint8_t *)row)[i];
}

static inline void bxi_set_pixel_value(const bxi_pixels *image, int64_t y, int64_t i, unsigned value) {
    void *row = bxi_pixel_row(image, y);
    if (image->is_deep)
        ((uint16_t *)row)[i] = (uint16_t)value;
    else
        ((uint8_t *)row)[i] = (uint8_t)value;
}

/* Both are dense and uninitialised, and the first holds bytes. The caller frees `data`. */
bx_status bxi_pixels_allocate(bxi_pixels *image, int64_t height, int64_t width, int64_t channels);
bx_status bxi_pixels_allocate_deep(bxi_pixels *image, int64_t height, int64_t width, int64_t channels,
                                   bool is_deep);

/* A copy with other channels or another depth. Colour becomes luminance. The caller frees `data`. */
bx_status bxi_pixels_convert(const bxi_pixels *source, int64_t channels, bool is_deep, bxi_pixels *converted);

/* A view, for reading, of u8 or i32 [h, w], [h, w, 1] or [h, w, 3]. Valid until the innermost scope ends. */
bx_status bxi_pixels_of(bx_tensor *tensor, bxi_pixels *image);

/* Takes a dense image's `data`, even on failure. With a rank of 2 the tensor has no axis for the one channel.
 */
bx_status bxi_pixels_to_tensor(const bxi_pixels *image, int rank, bx_tensor **tensor);

/*
 * Decodes to dense, upright pixels, whose `data` the caller frees. They are RGB, or one channel of indices,
 * and deep only if the options allow it and the file is. `opts` is this version's, and not NULL.
 */
bx_status bxi_decode_pixels(bxi_input *input, const bx_decode_image_opts *opts, bxi_pixels *image);

/* Starts zeroed, so that an index without an entry is black. */
typedef struct bxi_palette {
    uint8_t colours[256][3];
} bxi_palette;

/* An image's upright size, before any reduction, and the EXIF orientation that made it upright. */
typedef struct bxi_image_size {
    int32_t height, width;
    int orientation;
    bool is_plain_jpeg; /* of the usual kind and without a flaw, so that any decoder reads it alike */
} bxi_image_size;

/* What else a file says of its pixels. */
typedef struct bxi_image_facts {
    bxi_image_size size;
    bool has_palette; /* known only if indices were asked for */
    bxi_palette palette;
} bxi_image_facts;

bx_status bxi_decode_with_facts(bxi_input *input, const bx_decode_image_opts *opts, bxi_pixels *image,
                                bxi_image_facts *facts);

/* What an EXIF orientation does: it starts from that corner of the stored pixels, and may swap the axes. */
typedef struct bxi_turn {
    bool from_right, from_bottom, transposes;
} bxi_turn;

bxi_turn bxi_turn_of(int orientation);

/* Replaces the pixels with upright ones. */
bx_status bxi_turn_upright(bxi_pixels *image, int orientation);

/* Applies bx_decode_image_opts' `min_side` to decoded pixels. The caller frees `data`, after a failure too.
 */
bx_status bxi_reduce_pixels(bxi_pixels *image, int64_t min_side);

/* Scaling a box of an image to height x width, of which a target receives the part from (top, left) on. */
typedef struct bxi_resampling {
    double box[4]; /* left, top, right, bottom: inside the source and not empty, or all zero for all of it */
    int64_t height, width;
    int64_t top, left;
    bx_image_filter filter;
} bxi_resampling;

/* Gives Pillow's bytes. Both images have the same channels and depth. It fails only for want of memory. */
bx_status bxi_resample(const bxi_pixels *source, const bxi_resampling *how, const bxi_pixels *target);

typedef struct bxi_span {
    int64_t first, count;
} bxi_span;

/* Each output along an axis is a weighted sum of a span of inputs. */
typedef struct bxi_axis_weights {
    bxi_span *spans;
    int32_t *weights; /* `stride` for each output, with BXI_WEIGHT_BITS after the point */
    int64_t stride, most_taps;
    bxi_span covered; /* by all the spans */
} bxi_axis_weights;

/* What bxi_resample does, for a device to do the same. Starts zeroed. Clear it after a failure too. */
typedef struct bxi_resampling_weights {
    bxi_axis_weights across, down;
    bool goes_down_first;
} bxi_resampling_weights;

/* It looks only at the two images' sizes. */
bx_status bxi_find_weights(const bxi_pixels *source, const bxi_resampling *how, const bxi_pixels *target,
                           bxi_resampling_weights *weights);
void bxi_resampling_weights_clear(bxi_resampling_weights *weights);

/* Fills in the defaults, and refuses values out of range. */
bx_status bxi_preprocess_resolve(const bx_preprocess_opts *given, bx_preprocess_opts *resolved);

/* Where preprocessing puts an image: it is scaled, and `height` x `width` of that lands at (top, left). */
typedef struct bxi_placement {
    bxi_resampling scaled;
    int64_t height, width, top, left;
    uint8_t padding[3]; /* the colour of the rest, in 8 bits */
} bxi_placement;

bxi_placement bxi_preprocess_place(int64_t height, int64_t width, const bx_preprocess_opts *resolved);

/* Of an image of `height` x `width`. The input's size is left zero. */
bx_image_geometry bxi_placement_geometry(const bxi_placement *place, int64_t height, int64_t width);

/* Fills `target`, which has the source's channels and depth. */
bx_status bxi_place_pixels(const bxi_pixels *source, const bxi_placement *place, const bxi_pixels *target);

/* The two halves of bx_preprocess, with resolved options. The crop has their channels and depth, and the
 * caller frees its `data`. */
bx_status bxi_preprocess_crop(const bxi_pixels *source, const bx_preprocess_opts *opts, bxi_pixels *crop);

/* Writes [channels, height, width] from a crop. */
void bxi_preprocess_normalize(const bxi_pixels *image, const bx_preprocess_opts *opts, float *planes);

#endif
