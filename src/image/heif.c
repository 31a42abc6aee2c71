/* HEIC and AVIF. libheif applies the file's own rotation and mirroring, which EXIF only repeats. */
#include "base/optional_library.h"
#include "image/codecs.h"
#include "parts.h"

#if BORAX_HAVE_HEIF
#include <libheif/heif.h>
#include <pthread.h>
#include <string.h>

// clang-format off
#define FUNCTIONS(X) \
    X(context_alloc) X(context_free) X(context_read_from_memory_without_copy) \
    X(context_get_primary_image_handle) X(image_handle_get_height) X(image_handle_get_width) \
    X(image_handle_release) X(decoding_options_alloc) X(decoding_options_free) X(decode_image) \
    X(image_get_height) X(image_get_width) X(image_get_plane_readonly) X(image_release) \
    X(image_handle_get_luma_bits_per_pixel) X(image_get_bits_per_pixel_range)
// clang-format on
#define MEMBER(name) __typeof__(heif_##name) *(name);
#define IMPORT(name) {"heif_" #name, &heif.name},

static struct {
    FUNCTIONS(MEMBER)
    bool loaded;
} heif;

static void load(void) {
    static const bxi_import imports[] = {FUNCTIONS(IMPORT)};
    heif.loaded = bxi_import_library(BORAX_HEIF_SONAME, imports, BXI_COUNT(imports));
    /* libheif has this from 1.13 on. A plug-in that fails to load matters only to the files that need it. */
    struct heif_error (*init)(void *parameters) = NULL;
    if (heif.loaded && bxi_import_library(BORAX_HEIF_SONAME, &(bxi_import){"heif_init", (void *)&init}, 1))
        (void)init(NULL);
}

enum {
    PLUGIN_LOADING_ERROR = 11 /* which older headers do not name */
};

typedef struct decoder {
    struct heif_context *context;
    struct heif_decoding_options *options;
    struct heif_image_handle *handle;
    struct heif_image *image;
} decoder;

static bx_status check(const bxi_decoding *job, struct heif_error error) {
    if (error.code == heif_error_Ok) return BX_OK;
    if (error.subcode == heif_suberror_Unsupported_codec || (int)error.code == PLUGIN_LOADING_ERROR)
        return bxi_unsupported(job->input, "libheif has no decoder for it: install libheif-plugin-libde265 "
                                           "for HEIC, or libheif-plugin-dav1d for AVIF");
    /* Its other kind of memory error is a file that passes its limits. */
    if (error.code == heif_error_Memory_allocation_error &&
        error.subcode != heif_suberror_Security_limit_exceeded)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding %s", job->input->name);
    return bxi_damaged(job->input, "damaged HEIC or AVIF: %s", error.message);
}

static void stretch_to_16_bits(const bxi_pixels *image, int bits) {
    unsigned white = bits > 8 && bits < 16 ? (1U << bits) - 1 : UINT16_MAX;
    for (int64_t y = 0; y < image->height; y++)
        for (int64_t i = 0; i < 3 * image->width; i++)
            bxi_set_pixel_value(image, y, i, bxi_pixel_value(image, y, i) * UINT16_MAX / white);
}

static bx_status decode(decoder *d, bxi_decoding *job) {
    if (!d->context || !d->options)
        return bxi_fail(BX_ERROR_MEMORY, "out of memory decoding %s", job->input->name);
    BXI_TRY(check(job, heif.context_read_from_memory_without_copy(d->context, job->input->data,
                                                                  job->input->size, NULL)));
    BXI_TRY(check(job, heif.context_get_primary_image_handle(d->context, &d->handle)));
    BXI_TRY(bxi_decoding_check_size(job, heif.image_handle_get_height(d->handle),
                                    heif.image_handle_get_width(d->handle)));
    bool is_deep = job->pixels == BX_PIXELS_DEEP && heif.image_handle_get_luma_bits_per_pixel(d->handle) > 8;
    d->options->convert_hdr_to_8bit = !is_deep;
    BXI_TRY(check(job,
                  heif.decode_image(d->handle, &d->image, heif_colorspace_RGB,
                                    is_deep ? heif_chroma_interleaved_RRGGBB_LE : heif_chroma_interleaved_RGB,
                                    d->options)));
    int height = heif.image_get_height(d->image, heif_channel_interleaved), stride = 0;
    int width = heif.image_get_width(d->image, heif_channel_interleaved);
    BXI_TRY(bxi_decoding_check_size(job, height, width));
    const uint8_t *rows = heif.image_get_plane_readonly(d->image, heif_channel_interleaved, &stride);
    BXI_TRY(bxi_pixels_allocate_deep(&job->image, height, width, 3, is_deep));
    for (int64_t y = 0; y < height; y++)
        memcpy(bxi_pixel_row(&job->image, y), rows + y * stride, (size_t)job->image.stride);
    if (is_deep)
        stretch_to_16_bits(&job->image,
                           heif.image_get_bits_per_pixel_range(d->image, heif_channel_interleaved));
    return BX_OK;
}

bx_status bxi_decode_heif(bxi_decoding *job) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, load);
    if (!heif.loaded)
        return bxi_unsupported(job->input, "reading HEIC or AVIF needs libheif: install libheif1");
    decoder d = {heif.context_alloc(), heif.decoding_options_alloc()};
    bx_status status = decode(&d, job);
    if (d.image) heif.image_release(d.image);
    if (d.handle) heif.image_handle_release(d.handle);
    if (d.options) heif.decoding_options_free(d.options);
    if (d.context) heif.context_free(d.context);
    return status;
}
#else
bx_status bxi_decode_heif(bxi_decoding *job) {
    (void)job;
    return bxi_fail_not_built("read HEIC or AVIF", "libheif-dev");
}
#endif
