/* Reading and writing images: choosing the codec, and finishing what it decodes. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "image/codecs.h"

#include <inttypes.h>
#include <string.h>

enum {
    SIGNATURE_SIZE = 18,
    MAX_FILE_BYTES = 1 << 30,
    HEADER_BYTES = 16 << 20,
    DEFAULT_QUALITY = 90
};

/* In a signature, ? stands for any byte, _ for a zero, # for a digit, and a space for any white space. */
static const struct {
    const char *signature;
    bx_status (*decode)(bxi_decoding *job);
    bool reads_in_place; /* so that a large file need not be loaded */
} formats[] = {
    {"\xff\xd8\xff", bxi_decode_jpeg},
    {"\x89PNG", bxi_decode_png},
    {"RIFF????WEBP", bxi_decode_webp},
    {"????ftyp", bxi_decode_heif},
    {"GIF8#a", bxi_decode_gif},
    {"BM?????????????___", bxi_decode_bmp},
    {"P# ", bxi_decode_pnm},
    {"II*_", bxi_decode_tiff, .reads_in_place = true},
    {"MM_*", bxi_decode_tiff, .reads_in_place = true},
    {"II+_", bxi_decode_tiff, .reads_in_place = true},
    {"MM_+", bxi_decode_tiff, .reads_in_place = true},
};

/* ---- Decoding ---- */

bx_status bxi_decoding_check_size(bxi_decoding *job, int64_t height, int64_t width) {
    job->stated_height = height;
    job->stated_width = width;
    if (height > 0 && width > 0 && height <= job->max_pixels / width) return BX_OK;
    return bxi_damaged(job->input, "it has %" PRId64 " x %" PRId64 " pixels, and the limit is %" PRId64,
                       width, height, job->max_pixels);
}

bx_status bxi_decoding_apply_palette(bxi_decoding *job, const bxi_palette *palette) {
    if (job->pixels == BX_PIXELS_INDICES) {
        job->has_palette = true;
        job->palette = *palette;
        return BX_OK;
    }
    bxi_pixels indices = job->image;
    bx_status status = bxi_pixels_allocate(&job->image, indices.height, indices.width, 3);
    for (int64_t i = 0; status == BX_OK && i < indices.height * indices.width; i++)
        memcpy(job->image.data + 3 * i, palette->colours[indices.data[i]], 3);
    free(indices.data);
    return status;
}

static bool matches(char pattern, uint8_t byte) {
    switch (pattern) {
    case '?': return true;
    case '_': return byte == 0;
    case '#': return byte >= '0' && byte <= '9';
    case ' ': return byte && strchr(" \t\r\n", byte);
    default: return (uint8_t)pattern == byte;
    }
}

static bool has_signature(const uint8_t *start, const char *signature) {
    for (size_t i = 0; signature[i]; i++)
        if (!matches(signature[i], start[i])) return false;
    return true;
}

bool bxi_starts_as_image(const char *path) {
    uint8_t start[SIGNATURE_SIZE] = {0};
    FILE *file = fopen(path, "rbe");
    bool is_read = file && fread(start, 1, sizeof start, file) > 0;
    if (file) (void)fclose(file);
    for (size_t i = 0; is_read && i < BXI_COUNT(formats); i++)
        if (has_signature(start, formats[i].signature)) return true;
    return false;
}

/* Refuses a large file by its start, before it is loaded. A decoder that may give no pixels stops at the
 * size. */
static bx_status check_header(bxi_decoding *job, bx_status (*decode)(bxi_decoding *job)) {
    bxi_input start = *job->input;
    if (start.data || start.size <= 2 * (size_t)HEADER_BYTES) return BX_OK;
    start.size = HEADER_BYTES;
    bxi_decoding trial = {&start, .max_pixels = 0};
    bx_status status = bxi_input_load(&start);
    bx_scope attempt = bxi_attempt_begin();
    if (status == BX_OK) (void)decode(&trial);
    (void)bxi_attempt_end(attempt, NULL, 0);
    free((void *)start.data);
    return trial.stated_height ? bxi_decoding_check_size(job, trial.stated_height, trial.stated_width)
                               : status;
}

static bx_status decode_as_stored(bxi_input *input, bxi_decoding *job) {
    uint8_t start[SIGNATURE_SIZE] = {0};
    if (!input->size) return bxi_damaged(input, "the file is empty");
    BXI_TRY(bxi_input_read(input, 0, start, input->size < sizeof start ? input->size : sizeof start));
    for (size_t i = 0; i < BXI_COUNT(formats); i++) {
        if (!has_signature(start, formats[i].signature)) continue;
        if (formats[i].reads_in_place) return formats[i].decode(job);
        if (input->size > MAX_FILE_BYTES)
            return bxi_damaged(input, "it takes %zu bytes, and the limit for an image is 1 GiB", input->size);
        BXI_TRY(check_header(job, formats[i].decode));
        BXI_TRY(bxi_input_load(input));
        return formats[i].decode(job);
    }
    return bxi_damaged(input, "it is not a JPEG, PNG, WebP, HEIC, AVIF, GIF, TIFF, BMP or PNM image");
}

bx_status bxi_reduce_pixels(bxi_pixels *image, int64_t min_side) {
    int64_t factor = min_side ? (image->height < image->width ? image->height : image->width) / min_side : 1;
    if (factor < 2) return BX_OK;
    bxi_resampling how = {.height = (image->height + factor / 2) / factor,
                          .width = (image->width + factor / 2) / factor,
                          .filter = BX_FILTER_BILINEAR};
    bxi_pixels small;
    BXI_TRY(bxi_pixels_allocate_deep(&small, how.height, how.width, image->channels, image->is_deep));
    bx_status status = bxi_resample(image, &how, &small);
    free(image->data);
    *image = small;
    return status;
}

static bx_status check_grey(const bxi_decoding *job) {
    const bxi_pixels *image = &job->image;
    for (int64_t y = 0; y < image->height; y++)
        for (int64_t i = 0; i < 3 * image->width; i += 3) {
            unsigned red = bxi_pixel_value(image, y, i);
            if (red != bxi_pixel_value(image, y, i + 1) || red != bxi_pixel_value(image, y, i + 2))
                return bxi_damaged(
                    job->input,
                    "it has colours but no palette, so it holds no indices: save "
                    "it with a palette or in grey, or for training, list its colours in labelmap.txt");
        }
    return BX_OK;
}

/* A decoder may give grey for RGB, RGB for indices, and more depth than is wanted. */
static bx_status give_wanted_form(bxi_decoding *job) {
    int64_t channels = job->pixels == BX_PIXELS_INDICES ? 1 : 3;
    bool is_deep = job->image.is_deep && job->pixels != BX_PIXELS_RGB;
    if (job->image.channels == channels && job->image.is_deep == is_deep) return BX_OK;
    if (job->image.channels > channels) BXI_TRY(check_grey(job));
    bxi_pixels converted;
    BXI_TRY(bxi_pixels_convert(&job->image, channels, is_deep, &converted));
    free(job->image.data);
    job->image = converted;
    return BX_OK;
}

bxi_image_size bxi_decoding_size(const bxi_decoding *job) {
    int orientation = job->orientation ? job->orientation : job->xmp_orientation;
    bool transposes = bxi_turn_of(orientation).transposes;
    return (bxi_image_size){.height = (int32_t)(transposes ? job->stated_width : job->stated_height),
                            .width = (int32_t)(transposes ? job->stated_height : job->stated_width),
                            .orientation = orientation,
                            .is_plain_jpeg = job->is_plain_jpeg};
}

bx_status bxi_decode_with_facts(bxi_input *input, const bx_decode_image_opts *opts, bxi_pixels *image,
                                bxi_image_facts *facts) {
    if (opts->min_side < 0 || opts->max_pixels < 0)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "min_side (%" PRId64 ") and max_pixels (%" PRId64 ") cannot be negative",
                        opts->min_side, opts->max_pixels);
    if ((unsigned)opts->pixels > BX_PIXELS_INDICES)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a form of pixels", (int)opts->pixels);
    bxi_decoding job = {.input = input,
                        .pixels = opts->pixels,
                        .min_side = opts->pixels == BX_PIXELS_INDICES ? 0 : opts->min_side,
                        .max_pixels = opts->max_pixels ? opts->max_pixels : BXI_MAX_PIXELS};
    bx_status status = decode_as_stored(input, &job);
    if (status == BX_OK) status = give_wanted_form(&job);
    if (status == BX_OK) status = bxi_reduce_pixels(&job.image, job.min_side);
    *facts = (bxi_image_facts){
        .size = bxi_decoding_size(&job), .has_palette = job.has_palette, .palette = job.palette};
    if (status == BX_OK) status = bxi_turn_upright(&job.image, facts->size.orientation);
    if (status == BX_OK)
        *image = job.image;
    else
        free(job.image.data);
    return status;
}

bx_status bxi_decode_pixels(bxi_input *input, const bx_decode_image_opts *opts, bxi_pixels *image) {
    bxi_image_facts facts;
    return bxi_decode_with_facts(input, opts, image, &facts);
}

static bx_tensor *decode_tensor(bxi_input *input, const bx_decode_image_opts *opts) {
    bx_decode_image_opts options;
    bxi_pixels image;
    bx_tensor *result = NULL;
    if (BXI_READ_OPTIONS(options, opts) == BX_OK && bxi_decode_pixels(input, &options, &image) == BX_OK)
        (void)bxi_pixels_to_tensor(&image, image.channels == 1 ? 2 : 3, &result);
    return result;
}

bx_tensor *bx_read_image(const char *path, const bx_decode_image_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bxi_input input;
    bx_tensor *result = bxi_input_open(&input, path) == BX_OK ? decode_tensor(&input, opts) : NULL;
    bxi_input_close(&input);
    return bx_scope_return(scope, result);
}

bx_tensor *bx_decode_image(const void *data, size_t bytes, const bx_decode_image_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bxi_input input = bxi_memory_input("image in memory", data, data ? bytes : 0);
    return bx_scope_return(scope, decode_tensor(&input, opts));
}

/* ---- Encoding ---- */

static bx_status check_palette(const bxi_pixels *image, const bx_encode_image_opts *opts) {
    if (!opts->palette && !opts->palette_colors) return BX_OK;
    if (!opts->palette || opts->palette_colors < 1 || opts->palette_colors > UINT8_MAX + 1)
        return bxi_fail(BX_ERROR_ARGUMENT, "a palette has from 1 to 256 colours, not %zu",
                        opts->palette ? opts->palette_colors : 0);
    if (opts->format == BX_IMAGE_JPEG || image->channels != 1 || image->is_deep)
        return bxi_fail(BX_ERROR_ARGUMENT, "a palette is for a PNG of u8 [height, width]");
    for (int64_t i = 0; i < image->height * image->width; i++)
        if (image->data[i] >= opts->palette_colors)
            return bxi_fail(BX_ERROR_INDEX, "there is no colour %d among the palette's %zu", image->data[i],
                            opts->palette_colors);
    return BX_OK;
}

/* The caller frees the file's bytes, after a failure too. */
static bx_status encode(bx_tensor *tensor, const char *extension, const bx_encode_image_opts *opts,
                        bxi_text *file) {
    bx_encode_image_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    if (options.quality < 0 || options.quality > 100)
        return bxi_fail(BX_ERROR_ARGUMENT, "quality is from 1 to 100, not %d", options.quality);
    if ((unsigned)options.format > BX_IMAGE_JPEG)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not an image format", (int)options.format);
    if (!options.format && extension && (!strcasecmp(extension, ".jpg") || !strcasecmp(extension, ".jpeg")))
        options.format = BX_IMAGE_JPEG;
    if (!options.format && extension && strcasecmp(extension, ".png") != 0 &&
        bxi_has_image_extension(extension))
        return bxi_fail(BX_ERROR_UNSUPPORTED, "Borax writes .png and .jpg files, not %s", extension);
    bxi_pixels image;
    BXI_TRY(bxi_pixels_of(tensor, &image));
    if (options.depth && options.depth != 8 && (options.depth != 16 || options.format == BX_IMAGE_JPEG))
        return bxi_fail(BX_ERROR_ARGUMENT, "the depth is 8 bits, or 16 for a PNG, not %" PRId64,
                        options.depth);
    if (image.is_deep != (options.depth == 16))
        return bxi_fail(BX_ERROR_DTYPE, "an image is u8, or i32 with a depth of 16, not %s",
                        bx_dtype_name(bx_dtype_of(tensor)));
    BXI_TRY(check_palette(&image, &options));
    int quality = options.quality ? options.quality : DEFAULT_QUALITY;
    BXI_TRY(options.format == BX_IMAGE_JPEG ? bxi_encode_jpeg(&image, quality, file)
                                            : bxi_encode_png(&image, &options, file));
    return file->failed ? BX_ERROR_MEMORY : BX_OK;
}

bx_status bx_write_image(const char *path, bx_tensor *image, const bx_encode_image_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("write_image");
    bxi_text file = {0};
    if (!path)
        bxi_raise(BX_ERROR_ARGUMENT, "the path is NULL");
    else if (encode(image, strrchr(path, '.'), opts, &file) == BX_OK)
        (void)bxi_file_write(path, file.data, file.length);
    free(file.data);
    return bxi_scope_finish(scope);
}

bx_tensor *bx_encode_image(bx_tensor *image, const bx_encode_image_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("encode_image");
    bxi_text file = {0};
    bx_tensor *result = NULL;
    if (encode(image, NULL, opts, &file) == BX_OK)
        result = bx_from_host(file.data, BX_SHAPE((int64_t)file.length), BX_OPTS(tensor, .dtype = BX_U8));
    free(file.data);
    return bx_scope_return(scope, result);
}
