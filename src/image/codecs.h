/* One decoder per image format, and two encoders. */
#ifndef BORAX_IMAGE_CODECS_H
#define BORAX_IMAGE_CODECS_H

#include "base/text.h"
#include "image/pixels.h"

typedef struct bxi_decoding {
    const bxi_input *input; /* loaded, unless it is a TIFF */
    int64_t min_side, max_pixels;
    bx_image_pixels pixels;
    /* As stored: RGB or grey of either depth, or a palette's indices if they are wanted. The caller frees it,
     * after a failure too. */
    bxi_pixels image;
    int64_t stated_height, stated_width;
    int orientation;     /* EXIF's, from 1 to 8, or 0 if the file does not say */
    int xmp_orientation; /* likewise, and it counts only without the other */
    bool is_plain_jpeg;  /* as in bxi_image_size */
    bool has_palette;    /* set only if indices are wanted */
    bxi_palette palette;
} bxi_decoding;

/* Notes the size that the file states. Refuses an empty image, and one over the limit. */
bx_status bxi_decoding_check_size(bxi_decoding *job, int64_t height, int64_t width);

bxi_image_size bxi_decoding_size(const bxi_decoding *job);

/* Replaces the job's one channel of indices with their colours, unless it wants the indices. */
bx_status bxi_decoding_apply_palette(bxi_decoding *job, const bxi_palette *palette);

/* Value `index` of a row that packs values of up to 32 bits, high bits first. */
static inline uint32_t bxi_packed_value(const uint8_t *row, size_t index, unsigned bits) {
    size_t first = index * bits / 8, end = ((index + 1) * bits + 7) / 8;
    uint64_t around = bxi_load_unsigned(row + first, end - first, true);
    return (uint32_t)(around >> (8 * end - (index + 1) * bits) & (((uint64_t)1 << bits) - 1));
}

bx_status bxi_decode_jpeg(bxi_decoding *job);
bx_status bxi_decode_png(bxi_decoding *job);
bx_status bxi_decode_webp(bxi_decoding *job);
bx_status bxi_decode_heif(bxi_decoding *job); /* AVIF too */
bx_status bxi_decode_gif(bxi_decoding *job);
bx_status bxi_decode_tiff(bxi_decoding *job);
bx_status bxi_decode_bmp(bxi_decoding *job);
bx_status bxi_decode_pnm(bxi_decoding *job);

/* These append to `file`, which notes a failure to grow. */
bx_status bxi_encode_jpeg(const bxi_pixels *image, int quality, bxi_text *file);
bx_status bxi_encode_png(const bxi_pixels *image, const bx_encode_image_opts *opts, bxi_text *file);

/* The orientation in an EXIF block, with or without its "Exif" prefix. 0 if it is absent or damaged. */
int bxi_exif_orientation(const uint8_t *exif, size_t size);

/* The same from an XMP packet. */
int bxi_xmp_orientation(const uint8_t *xmp, size_t size);

/* Looks for the orientation in a PNG's text chunks, where Adobe's programs and ImageMagick put it. */
bx_status bxi_read_png_text(bxi_decoding *job);

bool bxi_has_image_extension(const char *name);

/* Whether a file has the signature of an image format. It raises nothing. */
bool bxi_starts_as_image(const char *path);

#endif
