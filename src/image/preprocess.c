/* timm's evaluation transform, with torchvision's rounding of sizes and crops. */
#include "base/options.h"
#include "base/scope.h"
#include "formats/elements.h"
#include "image/pixels.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    DEFAULT_SIDE = 224,
    MAX_SIDE = 1 << 14
};

static bx_status check_filter(bx_image_filter filter) {
    if ((unsigned)filter <= BX_FILTER_LANCZOS) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%d is not an image filter", (int)filter);
}

static bx_status check_options(const bx_preprocess_opts *opts) {
    if (opts->height < 1 || opts->width < 1 || opts->height > MAX_SIDE || opts->width > MAX_SIDE)
        return bxi_fail(BX_ERROR_ARGUMENT, "the input's sides are from 1 to %d, not %" PRId64 " x %" PRId64,
                        MAX_SIDE, opts->height, opts->width);
    if (opts->channels != 1 && opts->channels != 3)
        return bxi_fail(BX_ERROR_ARGUMENT, "an input made from an image has 1 or 3 channels, not %d",
                        opts->channels);
    if (!(opts->crop_pct >= 0.01 && opts->crop_pct <= 4))
        return bxi_fail(BX_ERROR_ARGUMENT, "crop_pct is from 0.01 to 4, not %g", opts->crop_pct);
    if ((unsigned)opts->crop_mode > BX_CROP_BORDER)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a crop mode", (int)opts->crop_mode);
    for (int c = 0; c < opts->channels; c++)
        if (!isfinite(opts->mean[c]) || !isfinite(opts->std[c]) || opts->std[c] <= 0)
            return bxi_fail(BX_ERROR_ARGUMENT,
                            "channel %d needs a finite mean and a positive std, not %g and %g", c,
                            opts->mean[c], opts->std[c]);
    return check_filter(opts->interpolation);
}

bx_status bxi_preprocess_resolve(const bx_preprocess_opts *given, bx_preprocess_opts *resolved) {
    static const double mean[] = {0.485, 0.456, 0.406}, std[] = {0.229, 0.224, 0.225};
    bx_preprocess_opts opts;
    BXI_TRY(BXI_READ_OPTIONS(opts, given));
    opts.size = sizeof opts;
    if (!opts.height) opts.height = opts.width ? opts.width : DEFAULT_SIDE;
    if (!opts.width) opts.width = opts.height;
    if (!opts.channels) opts.channels = 3;
    if (opts.crop_pct == 0) opts.crop_pct = 0.875;
    if (opts.std[0] == 0 && opts.std[1] == 0 && opts.std[2] == 0) {
        if (opts.mean[0] != 0 || opts.mean[1] != 0 || opts.mean[2] != 0)
            return bxi_fail(BX_ERROR_ARGUMENT, "a mean needs a positive std beside it");
        memcpy(opts.mean, mean, sizeof mean);
        memcpy(opts.std, std, sizeof std);
        if (opts.channels == 1) {
            opts.mean[0] = (mean[0] + mean[1] + mean[2]) / 3;
            opts.std[0] = (std[0] + std[1] + std[2]) / 3;
        }
    }
    *resolved = opts;
    return check_options(resolved);
}

static int64_t at_least_one(double size) {
    return size < 1 ? 1 : (int64_t)size;
}

static bxi_resampling scaled_size(double h, double w, const bx_preprocess_opts *opts) {
    double height = floor((double)opts->height / opts->crop_pct),
           width = floor((double)opts->width / opts->crop_pct);
    if (opts->crop_mode == BX_CROP_CENTER && height == width) {
        if (w <= h)
            height = width * h / w;
        else
            width = height * w / h;
    } else if (opts->crop_mode != BX_CROP_SQUASH) {
        double ratio =
            opts->crop_mode == BX_CROP_BORDER ? fmax(h / height, w / width) : fmin(h / height, w / width);
        height = nearbyint(h / ratio);
        width = nearbyint(w / ratio);
    }
    return (bxi_resampling){
        .height = at_least_one(height), .width = at_least_one(width), .filter = opts->interpolation};
}

/* Centres `scaled` cells on `*size` ones. Narrows `*size` to their overlap, and gives the padding before it.
 */
static int64_t centre(int64_t scaled, int64_t *size, int64_t *cropped) {
    int64_t spare = *size - scaled;
    *cropped = spare < 0 ? (int64_t)nearbyint((double)-spare / 2) : 0;
    if (spare <= 0) return 0;
    *size = scaled;
    return spare / 2;
}

bxi_placement bxi_preprocess_place(int64_t height, int64_t width, const bx_preprocess_opts *resolved) {
    bxi_placement place = {scaled_size((double)height, (double)width, resolved), resolved->height,
                           resolved->width};
    place.top = centre(place.scaled.height, &place.height, &place.scaled.top);
    place.left = centre(place.scaled.width, &place.width, &place.scaled.left);
    for (int c = 0; c < resolved->channels && resolved->crop_mode == BX_CROP_BORDER; c++)
        place.padding[c] = (uint8_t)fmin(fmax(nearbyint(255 * resolved->mean[c]), 0), 255);
    return place;
}

static uint8_t luminance(const uint8_t *rgb) {
    return (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
}

static bx_status convert_channels(const bxi_pixels *source, int channels, bxi_pixels *converted) {
    BXI_TRY(bxi_pixels_allocate(converted, source->height, source->width, channels));
    for (int64_t y = 0; y < source->height; y++) {
        const uint8_t *from = bxi_pixel_row(source, y);
        uint8_t *to = bxi_pixel_row(converted, y);
        for (int64_t x = 0; x < source->width; x++) {
            if (channels == 1)
                to[x] = luminance(from + 3 * x);
            else
                memset(to + 3 * x, from[x], 3);
        }
    }
    return BX_OK;
}

static bx_status scale_and_crop(const bxi_pixels *source, const bx_preprocess_opts *opts, bxi_pixels *crop) {
    BXI_TRY(bxi_pixels_allocate(crop, opts->height, opts->width, opts->channels));
    bxi_placement place = bxi_preprocess_place(source->height, source->width, opts);
    if (place.height < crop->height || place.width < crop->width)
        for (int64_t i = 0; i < crop->height * crop->width; i++)
            memcpy(crop->data + i * crop->channels, place.padding, (size_t)crop->channels);
    bxi_pixels inside = {bxi_pixel_row(crop, place.top) + place.left * crop->channels, place.height,
                         place.width, crop->channels, crop->stride};
    return bxi_resample(source, &place.scaled, &inside);
}

bx_status bxi_preprocess_crop(const bxi_pixels *source, const bx_preprocess_opts *opts, bxi_pixels *crop) {
    bxi_pixels converted = {0};
    *crop = converted;
    if (source->channels != opts->channels) BXI_TRY(convert_channels(source, opts->channels, &converted));
    bx_status status = scale_and_crop(converted.data ? &converted : source, opts, crop);
    free(converted.data);
    if (status != BX_OK) {
        free(crop->data);
        crop->data = NULL;
    }
    return status;
}

void bxi_preprocess_normalize(const bxi_pixels *image, const bx_preprocess_opts *opts, float *planes) {
    bool to_grey = image->channels > opts->channels;
    for (int c = 0; c < opts->channels; c++) {
        float values[256];
        for (int i = 0; i < 256; i++)
            values[i] = ((float)i / 255 - (float)opts->mean[c]) / (float)opts->std[c];
        for (int64_t y = 0; y < image->height; y++) {
            const uint8_t *from = bxi_pixel_row(image, y) + c % image->channels;
            for (int64_t x = 0; x < image->width; x++, from += image->channels)
                *planes++ = values[to_grey ? luminance(from) : *from];
        }
    }
}

static bx_status preprocess(bx_tensor *image, const bx_preprocess_opts *given, bx_tensor **result) {
    bx_preprocess_opts opts;
    bxi_pixels source, crop;
    void *planes = NULL;
    BXI_TRY(bxi_pixels_of(image, &source));
    BXI_TRY(bxi_preprocess_resolve(given, &opts));
    BXI_TRY(bxi_host_tensor(BX_F32, &BX_SHAPE(opts.channels, opts.height, opts.width), result, &planes));
    BXI_TRY(bxi_preprocess_crop(&source, &opts, &crop));
    bxi_preprocess_normalize(&crop, &opts, planes);
    free(crop.data);
    return BX_OK;
}

bx_tensor *bx_preprocess(bx_tensor *image, const bx_preprocess_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("preprocess");
    bx_tensor *result = NULL;
    (void)preprocess(image, opts, &result);
    return bx_scope_return(scope, result);
}

static bx_status check_box(const double *box, const bxi_pixels *source) {
    if (box[0] == 0 && box[1] == 0 && box[2] == 0 && box[3] == 0) return BX_OK;
    if (box[0] >= 0 && box[0] < box[2] && box[2] <= (double)source->width && box[1] >= 0 && box[1] < box[3] &&
        box[3] <= (double)source->height)
        return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "the box (%g, %g, %g, %g) is empty or outside an image %" PRId64 " wide and %" PRId64
                    " high",
                    box[0], box[1], box[2], box[3], source->width, source->height);
}

static bx_status resize(bx_tensor *image, bxi_resampling *how, const bx_resize_image_opts *given,
                        bx_tensor **result) {
    bx_resize_image_opts opts;
    bxi_pixels source;
    void *data = NULL;
    BXI_TRY(bxi_pixels_of(image, &source));
    BXI_TRY(BXI_READ_OPTIONS(opts, given));
    BXI_TRY(check_filter(opts.filter));
    BXI_TRY(check_box(opts.box, &source));
    if (how->height < 1 || how->width < 1 || how->height > BXI_MAX_PIXELS / how->width)
        return bxi_fail(BX_ERROR_SHAPE, "the result needs from 1 to 2^28 pixels, not %" PRId64 " x %" PRId64,
                        how->height, how->width);
    how->filter = opts.filter;
    memcpy(how->box, opts.box, sizeof how->box);
    bx_shape shape = {bx_rank(image), {how->height, how->width, source.channels}};
    BXI_TRY(bxi_host_tensor(BX_U8, &shape, result, &data));
    bxi_pixels target = {data, how->height, how->width, source.channels, how->width * source.channels};
    return bxi_resample(&source, how, &target);
}

bx_tensor *bx_resize_image(bx_tensor *image, int64_t height, int64_t width,
                           const bx_resize_image_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("resize_image");
    bx_tensor *result = NULL;
    (void)resize(image, &(bxi_resampling){.height = height, .width = width}, opts, &result);
    return bx_scope_return(scope, result);
}
