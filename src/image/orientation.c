/* Cameras store pixels as the sensor saw them, and say in EXIF or XMP which way is up. */
#include "image/codecs.h"

#include <stdlib.h>
#include <string.h>

enum {
    ORIENTATION_TAG = 0x112,
    TYPE_LONG = 4,
    ENTRY_SIZE = 12,
    TILE = 32
};

int bxi_exif_orientation(const uint8_t *exif, size_t size) {
    if (size >= 6 && memcmp(exif, "Exif\0", 6) == 0) {
        exif += 6;
        size -= 6;
    }
    if (size < 8 || (memcmp(exif, "II*", 4) != 0 && memcmp(exif, "MM\0*", 4) != 0)) return 0;
    bool big = exif[0] == 'M';
    size_t at = bxi_load_unsigned(exif + 4, 4, big);
    if (at > size - 2) return 0;
    size_t count = bxi_load_unsigned(exif + at, 2, big);
    for (at += 2; count && size - at >= ENTRY_SIZE; count--, at += ENTRY_SIZE) {
        if (bxi_load_unsigned(exif + at, 2, big) != ORIENTATION_TAG) continue;
        size_t width = bxi_load_unsigned(exif + at + 2, 2, big) == TYPE_LONG ? 4 : 2;
        uint64_t value = bxi_load_unsigned(exif + at + 8, width, big);
        return value <= 8 ? (int)value : 0;
    }
    return 0;
}

/* It is an attribute or an element: tiff:Orientation="6", or <tiff:Orientation>6<. */
int bxi_xmp_orientation(const uint8_t *xmp, size_t size) {
    static const char name[] = "tiff:Orientation";
    for (const uint8_t *at = xmp, *end = xmp + size;
         (at = memmem(at, (size_t)(end - at), name, strlen(name)));) {
        at += strlen(name);
        if (end - at < 3) break;
        const uint8_t *digit = *at == '>'                                      ? at + 1
                               : *at == '=' && (at[1] == '"' || at[1] == '\'') ? at + 2
                                                                               : NULL;
        if (digit && *digit >= '1' && *digit <= '8') return *digit - '0';
    }
    return 0;
}

/* The usual size is spelt out so that it needs no call. */
static inline void copy_pixel(uint8_t *to, const uint8_t *from, int64_t bytes) {
    if (bytes == 3)
        memcpy(to, from, 3);
    else
        memcpy(to, from, (size_t)bytes);
}

bxi_turn bxi_turn_of(int orientation) {
    return (bxi_turn){.from_right = orientation == 2 || orientation == 3 || orientation >= 7,
                      .from_bottom =
                          orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7,
                      .transposes = orientation >= 5};
}

bx_status bxi_turn_upright(bxi_pixels *image, int orientation) {
    if (orientation <= 1) return BX_OK;
    const bxi_turn turn = bxi_turn_of(orientation);
    bool transposed = turn.transposes, from_right = turn.from_right, from_bottom = turn.from_bottom;
    int64_t bytes = bxi_pixel_bytes(image);
    const uint8_t *origin = bxi_pixel_row(image, from_bottom ? image->height - 1 : 0) +
                            (from_right ? bytes * (image->width - 1) : 0);
    int64_t across = from_right ? -bytes : bytes, down = from_bottom ? -image->stride : image->stride;
    int64_t x_step = transposed ? down : across, y_step = transposed ? across : down;
    bxi_pixels upright;
    BXI_TRY(bxi_pixels_allocate_deep(&upright, transposed ? image->width : image->height,
                                     transposed ? image->height : image->width, image->channels,
                                     image->is_deep));
    /* Narrow strips keep a transposition's reads in the cache. */
    int64_t strip = transposed ? TILE : upright.width;
    for (int64_t left = 0; left < upright.width; left += strip)
        for (int64_t y = 0; y < upright.height; y++)
            for (int64_t x = left; x < left + strip && x < upright.width; x++)
                copy_pixel(bxi_pixel_row(&upright, y) + bytes * x, origin + y * y_step + x * x_step, bytes);
    free(image->data);
    *image = upright;
    return BX_OK;
}
