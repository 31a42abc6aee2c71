/*
 * A batch of RGB images that a device resamples, and may first decode. The host works out every weight, so
 * the device only sums integers, and gives the very bytes that the host would.
 */
#ifndef BORAX_CORE_STAGED_IMAGES_H
#define BORAX_CORE_STAGED_IMAGES_H

#include "core/array.h"

enum {
    BXI_WEIGHT_BITS = 22 /* after the point */
};

/*
 * The rows of an axis's table, which is i32 [BXI_FIRST_WEIGHT_ROW + taps, outputs]. An output is a weighted
 * sum of some inputs in a run, rounded to a byte. One that has none is padding.
 */
enum {
    BXI_FIRST_INPUT_ROW,
    BXI_INPUT_COUNT_ROW,
    BXI_FIRST_WEIGHT_ROW
};

typedef struct bxi_staged_axis {
    size_t table;         /* its offset in the stage */
    int32_t first, count; /* the part of the upright image that the table counts its inputs in */
} bxi_staged_axis;

typedef struct bxi_staged_image {
    /* Either a JPEG, which has one baseline scan of YCbCr or grey, or else the offset of dense pixels. */
    const uint8_t *jpeg;
    size_t jpeg_bytes, pixels;
    int32_t height, width; /* as stored */
    bool from_right, from_bottom,
        transposes;   /* the corner that is the upright top left, and a swap of axes */
    bool is_declined; /* by the decoder, which sets it */
    bxi_staged_axis across, down;
    bool goes_down_first;
    uint8_t padding[3];
} bxi_staged_image;

typedef struct bxi_staged_batch {
    const char *stage;
    size_t stage_bytes;
    bxi_staged_image *images;
    int64_t count;
} bxi_staged_batch;

/* A device's decoder and scratch memory for one batch at a time. */
typedef struct bxi_resampler bxi_resampler;

typedef struct bxi_image_backend {
    /* Whether it can take JPEGs. Raises nothing. */
    bool (*decodes_jpeg)(int index);
    bx_status (*create)(int index, bxi_resampler **resampler);
    void (*destroy)(bxi_resampler *resampler);
    /*
     * Writes dense u8 [count, height, width, 3], giving it storage if it has none, and waits until it is done
     * with the batch. If it marks any JPEG as declined, the caller must stage that image's pixels and call
     * again.
     */
    bx_status (*run)(bxi_resampler *resampler, const bxi_staged_batch *batch, bxi_array *out);
} bxi_image_backend;

#endif
