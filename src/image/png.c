#include "base/memory.h"
#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_PNG
#include <png.h>
#include <string.h>

enum {
    REASON_SIZE = 200
};

static void on_error(png_structp png, const char *reason) {
    (void)snprintf(png_get_error_ptr(png), REASON_SIZE, "%s", reason);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *reason) {
    (void)png, (void)reason;
}

/* libpng would blame the file for a lack of memory, or drop a chunk such as the orientation's. */
static png_voidp allocate(png_structp png, png_alloc_size_t bytes) {
    void *memory = bxi_try_malloc(bytes);
    if (!memory) *(bool *)png_get_mem_ptr(png) = true;
    return memory;
}

static void release(png_structp png, png_voidp memory) {
    (void)png;
    free(memory);
}

static bx_status check_memory(png_structp png) {
    if (png && !*(bool *)png_get_mem_ptr(png)) return BX_OK;
    return bxi_fail(BX_ERROR_MEMORY, "out of memory for a PNG");
}

static void read_bytes(png_structp png, png_bytep data, size_t count) {
    bxi_input *rest = png_get_io_ptr(png);
    if (count > rest->size) png_error(png, "it is cut short");
    memcpy(data, rest->data, count);
    rest->data += count;
    rest->size -= count;
    /* libpng takes memory for the length that a chunk claims before it reads any of it. */
    if (png_get_io_state(png) & PNG_IO_CHUNK_HDR && png_get_uint_32(data) > rest->size)
        png_error(png, "it is cut short");
}

static bx_status decompress(png_structp png, png_infop info, bxi_decoding *job) {
    /* Text and colour profiles go unused, and can unzip to any size. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(png, info);
    int64_t height = png_get_image_height(png, info), width = png_get_image_width(png, info);
    BXI_TRY(bxi_decoding_check_size(job, height, width));
    if (job->pixels == BX_PIXELS_INDICES) {
        png_set_packing(png);
        png_colorp colours = NULL;
        int count = 0;
        job->has_palette = png_get_color_type(png, info) == PNG_COLOR_TYPE_PALETTE &&
                           png_get_PLTE(png, info, &colours, &count);
        if (job->has_palette) memcpy(job->palette.colours, colours, (size_t)count * sizeof *colours);
    } else {
        png_set_expand(png);
        png_set_gray_to_rgb(png);
    }
    if (job->pixels == BX_PIXELS_RGB) png_set_strip_16(png);
    png_set_swap(png);
    png_set_strip_alpha(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    BXI_TRY(bxi_pixels_allocate_deep(&job->image, height, width, png_get_channels(png, info),
                                     png_get_bit_depth(png, info) == 16));
    for (int pass = 0; pass < passes; pass++)
        for (int64_t y = 0; y < height; y++) png_read_row(png, bxi_pixel_row(&job->image, y), NULL);
    png_read_end(png, info);
    png_uint_32 size = 0;
    png_bytep exif = NULL;
    if (png_get_eXIf_1(png, info, &size, &exif)) job->orientation = bxi_exif_orientation(exif, size);
    BXI_TRY(check_memory(png));
    return job->orientation ? BX_OK : bxi_read_png_text(job);
}

static bx_status decompress_guarded(png_structp png, png_infop info, bxi_decoding *job) {
    if (setjmp(png_jmpbuf(png))) {
        BXI_TRY(check_memory(png));
        return bxi_damaged(job->input, "damaged PNG: %s", (char *)png_get_error_ptr(png));
    }
    return decompress(png, info, job);
}

bx_status bxi_decode_png(bxi_decoding *job) {
    char reason[REASON_SIZE];
    bxi_input rest = *job->input;
    bool lacked_memory = false;
    png_structp png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, reason, on_error, on_warning,
                                               &lacked_memory, allocate, release);
    png_infop info = png_create_info_struct(png);
    png_set_read_fn(png, &rest, read_bytes);
    bx_status status = info ? decompress_guarded(png, info, job) : check_memory(png);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

static void write_bytes(png_structp png, png_bytep data, size_t count) {
    bxi_text_append(png_get_io_ptr(png), data, count);
}

static void flush_nothing(png_structp png) {
    (void)png;
}

static bx_status compress_guarded(png_structp png, png_infop info, const bxi_pixels *image,
                                  const bx_encode_image_opts *opts) {
    if (setjmp(png_jmpbuf(png))) {
        BXI_TRY(check_memory(png));
        return bxi_fail(BX_ERROR_SHAPE, "cannot encode a PNG: %s", (char *)png_get_error_ptr(png));
    }
    png_set_IHDR(png, info, (png_uint_32)image->width, (png_uint_32)image->height, image->is_deep ? 16 : 8,
                 opts->palette          ? PNG_COLOR_TYPE_PALETTE
                 : image->channels == 1 ? PNG_COLOR_TYPE_GRAY
                                        : PNG_COLOR_TYPE_RGB,
                 PNG_INTERLACE_NONE, PNG_COMPRESSION_TYPE_DEFAULT, PNG_FILTER_TYPE_DEFAULT);
    if (opts->palette) png_set_PLTE(png, info, (png_const_colorp)opts->palette, (int)opts->palette_colors);
    png_write_info(png, info);
    png_set_swap(png);
    for (int64_t y = 0; y < image->height; y++) png_write_row(png, bxi_pixel_row(image, y));
    png_write_end(png, NULL);
    return BX_OK;
}

bx_status bxi_encode_png(const bxi_pixels *image, const bx_encode_image_opts *opts, bxi_text *file) {
    char reason[REASON_SIZE];
    bool lacked_memory = false;
    png_structp png = png_create_write_struct_2(PNG_LIBPNG_VER_STRING, reason, on_error, on_warning,
                                                &lacked_memory, allocate, release);
    png_infop info = png_create_info_struct(png);
    png_set_write_fn(png, file, write_bytes, flush_nothing);
    bx_status status = info ? compress_guarded(png, info, image, opts) : check_memory(png);
    png_destroy_write_struct(&png, &info);
    return status;
}
#else
bx_status bxi_decode_png(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read PNG", "libpng-dev");
}

bx_status bxi_encode_png(const bxi_pixels *image, const bx_encode_image_opts *opts, bxi_text *file) {
    (void)image, (void)opts, (void)file;
    return bxi_fail_not_built("write PNG", "libpng-dev");
}
#endif
