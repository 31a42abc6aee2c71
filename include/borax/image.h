/*
 * Image files, and the preprocessing that turns an image into a model's input.
 *
 * An image is a u8 tensor [height, width, 3] of red, green and blue. Errors are as in io.h. All but
 * bx_preprocess_frames and the two that take results back work on the host and do not differentiate. All may
 * run on many threads at once.
 */
#ifndef BORAX_IMAGE_H
#define BORAX_IMAGE_H

#include <borax/io.h>

BX_BEGIN_DECLS

/** What a decoded image holds. There is no 16-bit dtype, so 16-bit values come as i32. */
typedef enum bx_image_pixels {
    BX_PIXELS_RGB = 0,  /**< u8 [height, width, 3], whatever the file holds */
    BX_PIXELS_DEEP = 1, /**< the same, but i32 from 0 to 65535 if the file has more than 8 bits */
    /**
     * A mask, [height, width]: the indices of a file with a palette, or the values of a grey one. It is u8,
     * or i32 if the file has more than 8 bits. Any other file with colours is refused. `min_side` has no
     * effect.
     */
    BX_PIXELS_INDICES = 2,
} bx_image_pixels;

typedef struct bx_decode_image_opts {
    size_t size;
    /**
     * If set, a large image is reduced by a whole factor, keeping its shorter side at least this long.
     * For JPEG that is several times faster than decoding at full size.
     */
    int64_t min_side;
    int64_t max_pixels; /**< larger images are refused; 2^28 by default */
    bx_image_pixels pixels;
} bx_decode_image_opts;

/**
 * Decodes JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF, BMP or PNM, told apart by content, into an upright image on
 * the CPU. Alpha is dropped, and an animation gives its first frame. A file that is cut short is an error.
 */
BX_API bx_tensor *bx_read_image(const char *path, const bx_decode_image_opts *opts);

/** As bx_read_image, from a file's bytes. */
BX_API bx_tensor *bx_decode_image(const void *data, size_t bytes, const bx_decode_image_opts *opts);

typedef enum bx_image_format {
    BX_IMAGE_DEFAULT = 0, /**< JPEG for .jpg or .jpeg, an error for another format's extension, or else PNG */
    BX_IMAGE_PNG = 1,
    BX_IMAGE_JPEG = 2,
} bx_image_format;

typedef struct bx_encode_image_opts {
    size_t size;
    bx_image_format format;
    int quality;   /**< JPEG's, from 1 to 100; 90 by default */
    int64_t depth; /**< 8, the default, or 16 for a PNG of i32 values */
    /** For a PNG of u8 [height, width] indices: red, green and blue for each, of at most 256 colours. */
    const uint8_t *palette;
    size_t palette_colors;
} bx_encode_image_opts;

/** Writes u8 [height, width, 3] in colour, or [height, width, 1] or [height, width] in grey. */
BX_API bx_status bx_write_image(const char *path, bx_tensor *image, const bx_encode_image_opts *opts);

/** As bx_write_image, but gives the file's bytes as u8 [bytes] on the CPU. */
BX_API bx_tensor *bx_encode_image(bx_tensor *image, const bx_encode_image_opts *opts);

/** No options yet. */
typedef struct bx_list_images_opts {
    size_t size;
} bx_list_images_opts;

/**
 * The files at any depth under `folder` that have an image's extension, in any case, or no extension and an
 * image's content. Each path starts with `folder`, and they are sorted by bytes. Hidden files and folders are
 * skipped, and links are followed. The caller frees the list. NULL on failure.
 */
BX_API bx_strings *bx_list_images(const char *folder, const bx_list_images_opts *opts);

/* ---- Preprocessing ---- */

typedef enum bx_image_filter {
    BX_FILTER_BICUBIC = 0,
    BX_FILTER_BILINEAR = 1,
    BX_FILTER_NEAREST = 2,
    BX_FILTER_LANCZOS = 3,
} bx_image_filter;

typedef struct bx_resize_image_opts {
    size_t size;
    bx_image_filter filter;
    double box[4]; /**< the part to resize, in pixels: left, top, right, bottom; the whole image by default */
} bx_resize_image_opts;

/**
 * Resizes u8 [h, w, 1 or 3] to [height, width, 1 or 3] on the CPU, giving the bytes that Pillow gives. A
 * 16-bit image, which is i32, keeps its depth.
 */
BX_API bx_tensor *bx_resize_image(bx_tensor *image, int64_t height, int64_t width,
                                  const bx_resize_image_opts *opts);

typedef enum bx_crop_mode {
    BX_CROP_CENTER = 0, /**< scale the shorter side, then crop the middle */
    BX_CROP_SQUASH = 1, /**< scale both sides, losing the aspect ratio, then crop the middle */
    BX_CROP_BORDER = 2, /**< scale the longer side, pad with the mean colour, then crop the middle */
    /** As BX_CROP_CENTER, but an odd margin's spare pixel always goes below or to the right, as in
     * transformers. */
    BX_CROP_CENTER_FLOOR = 3,
} bx_crop_mode;

/** How a model's input is made from an image. The members mean what timm's do. */
typedef struct bx_preprocess_opts {
    size_t size;
    int64_t height, width; /**< 224 by default */
    int channels;          /**< 3, the default, or 1 for luminance */
    bx_image_filter interpolation;
    bx_crop_mode crop_mode;
    double crop_pct;        /**< the part of each scaled side that the crop keeps; 0.875 by default */
    double mean[3], std[3]; /**< of values from 0 to 1; if `std` is all zero, both are ImageNet's */
    int64_t depth;          /**< the bits of each value that reach the model: 8, the default, or 16 */
} bx_preprocess_opts;

/**
 * timm's evaluation transform, on the CPU: [h, w, 3], [h, w, 1] or [h, w] to f32 [channels, height, width].
 * The image is u8. With a `depth` of 16 it may also be i32, where white is 65535.
 */
BX_API bx_tensor *bx_preprocess(bx_tensor *image, const bx_preprocess_opts *opts);

/** bx_read_image at the depth that the options ask for, then bx_preprocess. */
BX_API bx_tensor *bx_read_preprocessed(const char *path, const bx_preprocess_opts *opts);

/** The bytes of one pixel, in memory order. Alpha is dropped. */
typedef enum bx_pixel_format {
    BX_PIXEL_RGB = 0,
    BX_PIXEL_BGR = 1,
    BX_PIXEL_RGBA = 2,
    BX_PIXEL_BGRA = 3,
    BX_PIXEL_GRAY = 4,
} bx_pixel_format;

/**
 * The same transform for pixels already in memory, such as a camera's: u8 [n, h, w, bytes per pixel], or one
 * frame without the first axis (n is then 1), to f32 [n, channels, height, width] on the frames' device. It
 * is made of ordinary ops, so it compiles together with a model. Wrap a buffer, padded rows included, with
 * bx_borrow.
 *
 * It resizes in f32, where bx_preprocess rounds to bytes, so values differ by about one level in 255.
 * BX_FILTER_LANCZOS is BX_ERROR_UNSUPPORTED.
 */
BX_API bx_tensor *bx_preprocess_frames(bx_tensor *frames, bx_pixel_format format,
                                       const bx_preprocess_opts *opts);

/* ---- From a model's results back to the image ---- */

/**
 * Where an upright image lies in a model's input. Its point (x, y) is at (x * scale_x + offset_x, y * scale_y
 * + offset_y) there. In both, the first pixel reaches from 0 to 1. Set `size` before asking for one.
 */
typedef struct bx_image_geometry {
    size_t size;
    int64_t height, width; /**< the image's */
    int64_t input_height, input_width;
    double scale_x, scale_y, offset_x, offset_y;
} bx_image_geometry;

/** Where bx_preprocess puts an image of this size. */
BX_API bx_status bx_preprocess_geometry(int64_t height, int64_t width, const bx_preprocess_opts *opts,
                                        bx_image_geometry *geometry);

/**
 * Takes float boxes [..., 4], as left, top, right and bottom, from the input's pixels to the image's, and
 * cuts them off at its edges. The result is on their device, and at least f32.
 */
BX_API bx_tensor *bx_boxes_to_image(bx_tensor *boxes, const bx_image_geometry *geometry);

/**
 * Takes float maps [..., h, w], which cover the input at any resolution, to [..., height, width] over the
 * image, by bilinear interpolation on their device. What a crop cut away gets the nearest values.
 */
BX_API bx_tensor *bx_maps_to_image(bx_tensor *maps, const bx_image_geometry *geometry);

BX_END_DECLS

#endif
