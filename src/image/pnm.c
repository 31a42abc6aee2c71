/* PBM, PGM and PPM: "P1" to "P6", the width, the height and white's value as text, then values as text or
 * bytes. */
#include "image/codecs.h"

#include <math.h>
#include <string.h>

typedef struct pnm {
    const uint8_t *at, *end;
    bool is_text, is_bitmap;
    int64_t white;
} pnm;

static bool is_digit_next(const pnm *file) {
    return file->at < file->end && *file->at >= '0' && *file->at <= '9';
}

static void skip_blanks(pnm *file) {
    for (bool in_comment = false; file->at < file->end; file->at++) {
        in_comment = *file->at == '#' || (in_comment && *file->at != '\n' && *file->at != '\r');
        if (!in_comment && (!*file->at || !strchr(" \t\r\n\v\f", *file->at))) break;
    }
}

/* -1 if there is none, or it is too large for any use. A bitmap's digits need no space between them. */
static int64_t read_number(pnm *file, bool is_one_digit) {
    skip_blanks(file);
    if (!is_digit_next(file)) return -1;
    int64_t number = *file->at++ - '0';
    while (!is_one_digit && is_digit_next(file) && number <= INT32_MAX)
        number = 10 * number + *file->at++ - '0';
    return number <= INT32_MAX ? number : -1;
}

static unsigned bits_of(const pnm *file) {
    return file->is_bitmap ? 1 : file->white > UINT8_MAX ? 16 : 8;
}

static bx_status read_values(pnm *file, bxi_decoding *job, size_t row_bytes) {
    const bxi_pixels *image = &job->image;
    unsigned white = job->pixels == BX_PIXELS_INDICES ? (unsigned)file->white : bxi_pixels_white(image);
    for (int64_t y = 0; y < image->height; y++) {
        for (int64_t i = 0; i < image->width * image->channels; i++) {
            int64_t value = file->is_text ? read_number(file, file->is_bitmap)
                                          : bxi_packed_value(file->at, (size_t)i, bits_of(file));
            if (value < 0 || value > file->white)
                return bxi_damaged(job->input,
                                   "damaged PNM: it is cut short, or has a value above its white");
            if (file->is_bitmap) value = !value;
            if (white != file->white) value = (int64_t)nearbyint((double)value / (double)file->white * white);
            bxi_set_pixel_value(image, y, i, (unsigned)value);
        }
        if (!file->is_text) file->at += row_bytes;
    }
    return BX_OK;
}

bx_status bxi_decode_pnm(bxi_decoding *job) {
    char kind = (char)job->input->data[1];
    if (kind < '1' || kind > '6')
        return bxi_unsupported(job->input, "it is a P%c file, and Borax reads P1 to P6", kind);
    pnm file = {job->input->data + 2, job->input->data + job->input->size, .is_text = kind <= '3',
                .is_bitmap = kind == '1' || kind == '4'};
    int64_t channels = kind == '3' || kind == '6' ? 3 : 1;
    int64_t width = read_number(&file, false), height = read_number(&file, false);
    file.white = file.is_bitmap ? 1 : read_number(&file, false);
    if (width < 0 || height < 0 || file.white < 1 || file.white > UINT16_MAX || file.at == file.end)
        return bxi_damaged(job->input, "damaged PNM: its header is cut short or invalid");
    file.at++;
    BXI_TRY(bxi_decoding_check_size(job, height, width));
    size_t row_bytes = ((size_t)(width * channels) * (file.is_text ? 8 : bits_of(&file)) + 7) / 8;
    if (row_bytes > (size_t)(file.end - file.at) / (size_t)height)
        return bxi_damaged(job->input, "damaged PNM: it is cut short");
    /* Pillow rounds deep colours straight to bytes. */
    bool is_deep = file.white > UINT8_MAX && (channels == 1 || job->pixels != BX_PIXELS_RGB);
    BXI_TRY(bxi_pixels_allocate_deep(&job->image, height, width, channels, is_deep));
    return read_values(&file, job, row_bytes);
}
