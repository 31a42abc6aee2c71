/* One decoder per image format, and two encoders. */
#ifndef BORAX_IMAGE_CODECS_H
#define BORAX_IMAGE_CODECS_H

#include "base/text.h"
#include "image/pixels.h"

typedef struct bxi_decoding {
    const bxi_input *input; /* loaded */
    int64_t min_side, max_pixels;
    bx_image_pixels pixels;
    /* As stored: RGB or grey of either depth, or a palette's indices if they are wanted. The caller frees it,
     * after a failure too. */
    bxi_pixels image;
    int64_t stated_height, stated_width;
    int orientation; /* EXIF's, from 1 to 8, or 0 if the file does not say */
} bxi_decoding;

/* Notes the size that the file states. Refuses an empty image, and one over the limit. */
bx_status bxi_decoding_check_size(bxi_decoding *job, int64_t height, int64_t width);

bx_status bxi_decode_jpeg(bxi_decoding *job);
bx_status bxi_decode_png(bxi_decoding *job);
bx_status bxi_decode_webp(bxi_decoding *job);
bx_status bxi_decode_heif(bxi_decoding *job);

/* These append to `file`, which notes a failure to grow. */
bx_status bxi_encode_jpeg(const bxi_pixels *image, int quality, bxi_text *file);
bx_status bxi_encode_png(const bxi_pixels *image, bxi_text *file);

/* The orientation in an EXIF block, with or without its "Exif" prefix. 0 if it is absent or damaged. */
int bxi_exif_orientation(const uint8_t *exif, size_t size);

/* Replaces the pixels with upright ones. */
bx_status bxi_turn_upright(bxi_pixels *image, int orientation);

/* Whether a file has the signature of an image format. It raises nothing. */
bool bxi_starts_as_image(const char *path);

#endif
