#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_JPEG
#include <jpeglib.h>

#include <jerror.h>
#include <limits.h>
#include <setjmp.h>
#include <string.h>

#define XMP_PREFIX "http://ns.adobe.com/xap/1.0/"

/* Real files have about ten scans. Each costs a pass over the image, however few bytes it has. */
enum {
    MAX_SCANS = 256,
    START_OF_SCAN = 0xda,
    CHUNK_BYTES = 4096
};

typedef struct guard {
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    bool may_lack_end_marker;
    char reason[JMSG_LENGTH_MAX];
} guard;

static _Noreturn void give_up(j_common_ptr codec, const char *reason) {
    guard *g = (guard *)codec->err;
    if (reason)
        (void)snprintf(g->reason, sizeof g->reason, "%s", reason);
    else
        g->errors.format_message(codec, g->reason);
    longjmp(g->escape, 1);
}

static void on_error(j_common_ptr codec) {
    give_up(codec, NULL);
}

/* libjpeg only warns of lost pixels, and paints them grey. */
static void on_message(j_common_ptr codec, int level) {
    guard *g = (guard *)codec->err;
    g->errors.num_warnings += level < 0;
    int code = level < 0 ? g->errors.msg_code : 0;
    if (code == JWRN_HIT_MARKER || (code == JWRN_JPEG_EOF && !g->may_lack_end_marker))
        give_up(codec, "it is cut short");
    if (code == JWRN_MUST_RESYNC || code == JWRN_HUFF_BAD_CODE) give_up(codec, NULL);
}

/* The first EXIF block's orientation, and a check of the number of scans, from one walk over the markers.
 * libjpeg can keep markers itself, but takes quadratic time to. */
static bx_status read_markers(bxi_decoding *job, bool has_many_scans) {
    const uint8_t *at = job->input->data, *end = at + job->input->size;
    for (int scans = 0; (at = memchr(at, 0xff, (size_t)(end - at))) && end - at >= 4;) {
        int code = *++at;
        if (code == JPEG_EOI || (code == START_OF_SCAN && !has_many_scans)) break;
        bool has_length = code > 1 && code != 0xff && (code < JPEG_RST0 || code > JPEG_EOI);
        if (!has_length) continue;
        size_t length = bxi_load_unsigned(++at, 2, true);
        if (length > (size_t)(end - at)) break;
        if (code == JPEG_APP0 + 1 && length > 2 && !scans && !job->orientation)
            job->orientation = bxi_exif_orientation(at + 2, length - 2);
        if (code == JPEG_APP0 + 1 && length > 2 + sizeof XMP_PREFIX && !scans &&
            memcmp(at + 2, XMP_PREFIX, sizeof XMP_PREFIX) == 0)
            job->xmp_orientation = bxi_xmp_orientation(at + 2, length - 2);
        if (code == START_OF_SCAN && ++scans > MAX_SCANS)
            return bxi_damaged(job->input, "it has more than the limit of %d scans", MAX_SCANS);
        at += length < 2 ? 2 : length;
    }
    return BX_OK;
}

static struct jpeg_error_mgr *guard_init(guard *g) {
    *g = (guard){0};
    jpeg_std_error(&g->errors);
    g->errors.error_exit = on_error;
    g->errors.emit_message = on_message;
    return &g->errors;
}

/* Inks are stored inverted, so each colour is its own value dimmed by the black channel's. */
static void inks_to_rgb(const uint8_t *inks, uint8_t *rgb, int64_t width) {
    for (int64_t x = 0; x < width; x++)
        for (int c = 0; c < 3; c++)
            rgb[3 * x + c] = (uint8_t)((inks[4 * x + c] * inks[4 * x + 3] + 127) / 255);
}

/* One baseline scan of grey, or of YCbCr whose chroma is at most halved. */
static bool is_plain(j_decompress_ptr jpeg) {
    const jpeg_component_info *parts = jpeg->comp_info;
    bool is_grey = jpeg->num_components == 1;
    int most_factor = is_grey ? 1 : 2;
    for (int i = 0; i < jpeg->num_components; i++, most_factor = 1)
        if (parts[i].h_samp_factor > most_factor || parts[i].v_samp_factor > parts[i].h_samp_factor)
            return false;
    return (is_grey || jpeg->jpeg_color_space == JCS_YCbCr) && !jpeg_has_multiple_scans(jpeg) &&
           !jpeg->arith_code && jpeg->data_precision == CHAR_BIT;
}

static bx_status decompress(j_decompress_ptr jpeg, guard *g, bxi_decoding *job) {
    jpeg_mem_src(jpeg, job->input->data, job->input->size);
    (void)jpeg_read_header(jpeg, TRUE);
    BXI_TRY(bxi_decoding_check_size(job, jpeg->image_height, jpeg->image_width));
    BXI_TRY(read_markers(job, jpeg_has_multiple_scans(jpeg)));

    /* Within a single Huffman scan, missing data draws a warning of its own. */
    g->may_lack_end_marker = !jpeg_has_multiple_scans(jpeg) && !jpeg->arith_code;
    bool starts_plain = is_plain(jpeg), inks = jpeg->num_components == 4;
    jpeg->out_color_space = inks ? JCS_CMYK : JCS_RGB;
    int64_t side = jpeg->image_height < jpeg->image_width ? jpeg->image_height : jpeg->image_width;
    jpeg->scale_num = jpeg->scale_denom = 1;
    while (job->min_side && jpeg->scale_denom < 8 && side / 2 / jpeg->scale_denom >= job->min_side)
        jpeg->scale_denom *= 2;

    (void)jpeg_start_decompress(jpeg);
    BXI_TRY(bxi_pixels_allocate(&job->image, jpeg->output_height, jpeg->output_width, 3));
    JSAMPARRAY ink_row =
        inks ? jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1) : NULL;
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = bxi_pixel_row(&job->image, jpeg->output_scanline);
        (void)jpeg_read_scanlines(jpeg, ink_row ? ink_row : &row, 1);
        if (ink_row) inks_to_rgb(ink_row[0], row, job->image.width);
    }
    job->is_plain_jpeg = starts_plain && !g->errors.num_warnings;
    return BX_OK;
}

/* Whatever a jump must find unchanged lives in the caller's frame. */
static bx_status decompress_guarded(j_decompress_ptr jpeg, guard *g, bxi_decoding *job) {
    if (setjmp(g->escape)) {
        if (g->errors.msg_code == JERR_OUT_OF_MEMORY)
            return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding %s", job->input->name);
        return bxi_damaged(job->input, "damaged JPEG: %s", g->reason);
    }
    jpeg_create_decompress(jpeg);
    return decompress(jpeg, g, job);
}

bx_status bxi_decode_jpeg(bxi_decoding *job) {
    guard g;
    struct jpeg_decompress_struct jpeg = {.err = guard_init(&g)};
    bx_status status = decompress_guarded(&jpeg, &g, job);
    jpeg_destroy_decompress(&jpeg);
    return status;
}

typedef struct destination {
    struct jpeg_destination_mgr manager;
    bxi_text *file;
    JOCTET chunk[CHUNK_BYTES];
} destination;

static void begin_chunk(j_compress_ptr jpeg) {
    destination *out = (destination *)jpeg->dest;
    out->manager.next_output_byte = out->chunk;
    out->manager.free_in_buffer = sizeof out->chunk;
}

static boolean flush_chunk(j_compress_ptr jpeg) {
    destination *out = (destination *)jpeg->dest;
    bxi_text_append(out->file, out->chunk, sizeof out->chunk);
    begin_chunk(jpeg);
    return TRUE;
}

static void flush_last_chunk(j_compress_ptr jpeg) {
    destination *out = (destination *)jpeg->dest;
    bxi_text_append(out->file, out->chunk, sizeof out->chunk - out->manager.free_in_buffer);
}

static bx_status compress_guarded(j_compress_ptr jpeg, guard *g, destination *out, const bxi_pixels *image,
                                  int quality) {
    if (setjmp(g->escape))
        return bxi_fail(g->errors.msg_code == JERR_OUT_OF_MEMORY ? BX_ERROR_MEMORY : BX_ERROR_SHAPE,
                        "cannot encode a JPEG: %s", g->reason);
    jpeg_create_compress(jpeg);
    jpeg->dest = &out->manager;
    jpeg->image_height = (JDIMENSION)image->height;
    jpeg->image_width = (JDIMENSION)image->width;
    jpeg->input_components = (int)image->channels;
    jpeg->in_color_space = image->channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(jpeg);
    jpeg_set_quality(jpeg, quality, TRUE);
    jpeg_start_compress(jpeg, TRUE);
    while (jpeg->next_scanline < jpeg->image_height) {
        JSAMPROW row = bxi_pixel_row(image, jpeg->next_scanline);
        (void)jpeg_write_scanlines(jpeg, &row, 1);
    }
    jpeg_finish_compress(jpeg);
    return BX_OK;
}

bx_status bxi_encode_jpeg(const bxi_pixels *image, int quality, bxi_text *file) {
    guard g;
    destination out = {{NULL, 0, begin_chunk, flush_chunk, flush_last_chunk}, file};
    struct jpeg_compress_struct jpeg = {.err = guard_init(&g)};
    bx_status status = compress_guarded(&jpeg, &g, &out, image, quality);
    jpeg_destroy_compress(&jpeg);
    return status;
}
#else
bx_status bxi_decode_jpeg(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read JPEG", "libjpeg-dev");
}

bx_status bxi_encode_jpeg(const bxi_pixels *image, int quality, bxi_text *file) {
    (void)image, (void)quality, (void)file;
    return bxi_fail_not_built("write JPEG", "libjpeg-dev");
}
#endif
