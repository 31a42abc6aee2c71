/* BMP: a file header, an image header, colour masks or a palette, then rows from the bottom up. */
#include "image/codecs.h"

#include <inttypes.h>
#include <string.h>

/* Where the fields lie in the file. */
enum {
    DATA_OFFSET = 10,
    HEADER = 14,
    WIDTH = 18,
    HEIGHT = 22,
    BITS = 28,
    COMPRESSION = 30,
    COLOURS = 46,
    MASKS = 54,
    OS2_HEIGHT = 20,
    OS2_BITS = 24
};

enum {
    OS2_HEADER_BYTES = 12,
    WINDOWS_HEADER_BYTES = 40
};

typedef enum compression {
    PLAIN = 0,
    RUNS_OF_BYTES = 1,
    RUNS_OF_NIBBLES = 2,
    MASKED = 3,
    MASKED_WITH_ALPHA = 6
} compression;

/* What follows a count of zero among the runs. Any other value is a count of pixels that are spelt out. */
enum {
    END_OF_ROW = 0,
    END_OF_IMAGE = 1,
    JUMP = 2
};

typedef struct bmp {
    const bxi_input *input;
    int64_t height, width;
    bool is_top_down;
    unsigned bits;
    uint32_t compression, masks[3];
    size_t data_offset;
    bxi_palette palette;
} bmp;

/* 0 past the end. */
static uint32_t field(const bmp *file, size_t offset, size_t bytes) {
    return offset + bytes > file->input->size
               ? 0
               : (uint32_t)bxi_load_unsigned(file->input->data + offset, bytes, false);
}

static bx_status cut_short(const bmp *file) {
    return bxi_damaged(file->input, "damaged BMP: it is cut short");
}

static void read_palette(bmp *file, size_t header_bytes) {
    bool is_os2 = header_bytes == OS2_HEADER_BYTES;
    size_t count = is_os2 ? 0 : field(file, COLOURS, 4), entry_bytes = is_os2 ? 3 : 4,
           start = HEADER + header_bytes;
    if (!count) count = (size_t)1 << file->bits;
    for (size_t i = 0; i < count && i < BXI_COUNT(file->palette.colours); i++)
        for (size_t c = 0; c < 3; c++)
            file->palette.colours[i][c] = (uint8_t)field(file, start + i * entry_bytes + 2 - c, 1);
    /* Some writers leave the palette out of the offset. */
    if (file->data_offset == start) file->data_offset += count * entry_bytes;
}

static void read_masks(bmp *file) {
    unsigned bits = file->bits == 16 ? 5 : 8;
    bool are_given = file->compression != PLAIN && field(file, MASKS, 4);
    for (size_t c = 0; c < 3; c++)
        file->masks[c] = are_given ? field(file, MASKS + 4 * c, 4) : ((1U << bits) - 1) << (2 - c) * bits;
}

static bool is_known_form(const bmp *file) {
    bool has_masks = file->bits == 16 || file->bits == 24 || file->bits == 32;
    switch (file->compression) {
    case PLAIN: return has_masks || file->bits == 1 || file->bits == 2 || file->bits == 4 || file->bits == 8;
    case RUNS_OF_BYTES: return file->bits == 8;
    case RUNS_OF_NIBBLES: return file->bits == 4;
    case MASKED:
    case MASKED_WITH_ALPHA: return has_masks;
    default: return false;
    }
}

static bx_status read_header(bmp *file) {
    size_t header_bytes = field(file, HEADER, 4);
    bool is_os2 = header_bytes == OS2_HEADER_BYTES;
    if (file->input->size < HEADER + header_bytes) return cut_short(file);
    if (!is_os2 && header_bytes < WINDOWS_HEADER_BYTES)
        return bxi_damaged(file->input, "damaged BMP: its header is invalid");
    int64_t height = is_os2 ? (int64_t)field(file, OS2_HEIGHT, 2) : (int32_t)field(file, HEIGHT, 4);
    file->is_top_down = height < 0;
    file->height = height < 0 ? -height : height;
    file->width = field(file, WIDTH, is_os2 ? 2 : 4);
    file->bits = field(file, is_os2 ? OS2_BITS : BITS, 2);
    file->compression = is_os2 ? PLAIN : field(file, COMPRESSION, 4);
    file->data_offset = field(file, DATA_OFFSET, 4);
    if (!file->data_offset) file->data_offset = HEADER + header_bytes;
    if (!is_known_form(file))
        return bxi_unsupported(file->input,
                               "it is a BMP of %u bits with compression %" PRIu32 ": save it as a PNG",
                               file->bits, file->compression);
    if (file->bits <= 8)
        read_palette(file, header_bytes);
    else
        read_masks(file);
    return file->data_offset < file->input->size ? BX_OK : cut_short(file);
}

static uint8_t *stored_row(const bmp *file, const bxi_pixels *image, int64_t y) {
    return bxi_pixel_row(image, file->is_top_down ? y : image->height - 1 - y);
}

static uint8_t masked(uint32_t pixel, uint32_t mask) {
    if (!mask) return 0;
    uint64_t value = (pixel & mask) >> __builtin_ctz(mask), white = mask >> __builtin_ctz(mask);
    return (uint8_t)(white == UINT8_MAX ? value : value * UINT8_MAX / white);
}

static bx_status read_rows(const bmp *file, bxi_pixels *image) {
    size_t used = ((size_t)file->width * file->bits + 7) / 8, padded = (used + 3) / 4 * 4,
           bytes = file->bits / 8;
    size_t room = file->input->size - file->data_offset;
    if (room < used || (room - used) / padded < (size_t)file->height - 1) return cut_short(file);
    BXI_TRY(bxi_pixels_allocate(image, file->height, file->width, file->bits <= 8 ? 1 : 3));
    for (int64_t y = 0; y < file->height; y++) {
        const uint8_t *from = file->input->data + file->data_offset + (size_t)y * padded;
        uint8_t *to = stored_row(file, image, y);
        for (size_t x = 0; x < (size_t)file->width && file->bits <= 8; x++)
            to[x] = (uint8_t)bxi_packed_value(from, x, file->bits);
        for (size_t x = 0; x < (size_t)file->width && file->bits > 8; x++) {
            uint32_t pixel = (uint32_t)bxi_load_unsigned(from + x * bytes, bytes, false);
            for (size_t c = 0; c < 3; c++) to[3 * x + c] = masked(pixel, file->masks[c]);
        }
    }
    return BX_OK;
}

/* Pairs of a count and a value. Pixels that a jump passes over have index 0, and those past a row's end are
 * dropped. */
static bx_status read_runs(const bmp *file, bxi_pixels *image) {
    BXI_TRY(bxi_pixels_allocate(image, file->height, file->width, 1));
    memset(image->data, 0, (size_t)(image->height * image->stride));
    const uint8_t *at = file->input->data + file->data_offset, *end = file->input->data + file->input->size;
    for (int64_t x = 0, y = 0; y < file->height - 1 || (y < file->height && x < file->width);) {
        if (end - at < 2) return cut_short(file);
        const uint8_t *pair = at;
        bool is_run = pair[0], is_spelt_out = !is_run && pair[1] > JUMP;
        size_t count = is_run ? pair[0] : is_spelt_out ? pair[1] : 0;
        size_t extra = is_spelt_out ? (count * file->bits + 15) / 16 * 2 : !is_run && pair[1] == JUMP ? 2 : 0;
        if ((size_t)(end - at) < 2 + extra) return cut_short(file);
        at += 2 + extra;
        for (size_t i = 0; i < count && x < file->width; i++)
            stored_row(file, image, y)[x++] =
                (uint8_t)(is_run ? bxi_packed_value(pair + 1, i % (8 / file->bits), file->bits)
                                 : bxi_packed_value(pair + 2, i, file->bits));
        if (count) continue;
        if (pair[1] == END_OF_IMAGE) break;
        x = pair[1] == END_OF_ROW ? 0 : x + pair[2];
        y += pair[1] == END_OF_ROW ? 1 : pair[3];
    }
    return BX_OK;
}

bx_status bxi_decode_bmp(bxi_decoding *job) {
    bmp file = {job->input};
    BXI_TRY(read_header(&file));
    BXI_TRY(bxi_decoding_check_size(job, file.height, file.width));
    bool has_runs = file.compression == RUNS_OF_BYTES || file.compression == RUNS_OF_NIBBLES;
    BXI_TRY(has_runs ? read_runs(&file, &job->image) : read_rows(&file, &job->image));
    return file.bits <= 8 ? bxi_decoding_apply_palette(job, &file.palette) : BX_OK;
}
