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
    if (opts->depth != 8 && opts->depth != 16)
        return bxi_fail(BX_ERROR_ARGUMENT, "the depth is 8 or 16 bits, not %" PRId64, opts->depth);
    if (!(opts->crop_pct >= 0.01 && opts->crop_pct <= 4))
        return bxi_fail(BX_ERROR_ARGUMENT, "crop_pct is from 0.01 to 4, not %g", opts->crop_pct);
    if ((unsigned)opts->crop_mode > BX_CROP_CENTER_FLOOR)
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
    if (!opts.depth) opts.depth = 8;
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
    if ((opts->crop_mode == BX_CROP_CENTER || opts->crop_mode == BX_CROP_CENTER_FLOOR) && height == width) {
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
static int64_t centre(bx_crop_mode mode, int64_t scaled, int64_t *size, int64_t *cropped) {
    int64_t spare = *size - scaled;
    double margin = spare < 0 ? (double)-spare / 2 : 0;
    *cropped = (int64_t)(mode == BX_CROP_CENTER_FLOOR ? floor(margin) : nearbyint(margin));
    if (spare <= 0) return 0;
    *size = scaled;
    return spare / 2;
}

bxi_placement bxi_preprocess_place(int64_t height, int64_t width, const bx_preprocess_opts *resolved) {
    bxi_placement place = {scaled_size((double)height, (double)width, resolved), resolved->height,
                           resolved->width};
    place.top = centre(resolved->crop_mode, place.scaled.height, &place.height, &place.scaled.top);
    place.left = centre(resolved->crop_mode, place.scaled.width, &place.width, &place.scaled.left);
    for (int c = 0; c < resolved->channels && resolved->crop_mode == BX_CROP_BORDER; c++)
        place.padding[c] = (uint8_t)fmin(fmax(nearbyint(255 * resolved->mean[c]), 0), 255);
    return place;
}

static void fill(const bxi_pixels *image, const uint8_t *colour) {
    for (int64_t y = 0; y < image->height; y++)
        for (int64_t i = 0; i < image->width * image->channels; i++)
            bxi_set_pixel_value(image, y, i,
                                colour[i % image->channels] * (bxi_pixels_white(image) / UINT8_MAX));
}

bx_status bxi_place_pixels(const bxi_pixels *source, const bxi_placement *place, const bxi_pixels *target) {
    if (place->height < target->height || place->width < target->width) fill(target, place->padding);
    bxi_pixels inside = *target;
    inside.data = bxi_pixel_row(target, place->top) + place->left * bxi_pixel_bytes(target);
    inside.height = place->height;
    inside.width = place->width;
    return bxi_resample(source, &place->scaled, &inside);
}

static bx_status scale_and_crop(const bxi_pixels *source, const bx_preprocess_opts *opts, bxi_pixels *crop) {
    BXI_TRY(bxi_pixels_allocate_deep(crop, opts->height, opts->width, opts->channels, source->is_deep));
    bxi_placement place = bxi_preprocess_place(source->height, source->width, opts);
    return bxi_place_pixels(source, &place, crop);
}

bx_status bxi_preprocess_crop(const bxi_pixels *source, const bx_preprocess_opts *opts, bxi_pixels *crop) {
    bxi_pixels converted = {0};
    *crop = converted;
    bool is_deep = opts->depth > 8;
    if (source->channels != opts->channels || source->is_deep != is_deep)
        BXI_TRY(bxi_pixels_convert(source, opts->channels, is_deep, &converted));
    bx_status status = scale_and_crop(converted.data ? &converted : source, opts, crop);
    free(converted.data);
    if (status != BX_OK) {
        free(crop->data);
        crop->data = NULL;
    }
    return status;
}

void bxi_preprocess_normalize(const bxi_pixels *image, const bx_preprocess_opts *opts, float *planes) {
    float white = (float)bxi_pixels_white(image);
    for (int c = 0; c < opts->channels; c++) {
        float mean = (float)opts->mean[c], std = (float)opts->std[c];
        for (int64_t y = 0; y < image->height; y++)
            for (int64_t x = 0; x < image->width; x++)
                *planes++ = ((float)bxi_pixel_value(image, y, x * image->channels + c) / white - mean) / std;
    }
}

static bx_status preprocess(bx_tensor *image, const bx_preprocess_opts *given, bx_tensor **result) {
    bx_preprocess_opts opts;
    bxi_pixels source, crop;
    void *planes = NULL;
    BXI_TRY(bxi_pixels_of(image, &source));
    BXI_TRY(bxi_preprocess_resolve(given, &opts));
    if (source.is_deep && opts.depth != 16)
        return bxi_fail(BX_ERROR_DTYPE, "an image is u8, not i32, unless the depth is 16");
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

bx_tensor *bx_read_preprocessed(const char *path, const bx_preprocess_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_preprocess_opts resolved;
    if (bxi_preprocess_resolve(opts, &resolved)) return bx_scope_return(scope, NULL);
    bx_image_pixels pixels = resolved.depth > 8 ? BX_PIXELS_DEEP : BX_PIXELS_RGB;
    return bx_scope_return(
        scope, bx_preprocess(bx_read_image(path, BX_OPTS(decode_image, .pixels = pixels)), &resolved));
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
    bxi_pixels source, target;
    BXI_TRY(bxi_pixels_of(image, &source));
    BXI_TRY(BXI_READ_OPTIONS(opts, given));
    BXI_TRY(check_filter(opts.filter));
    BXI_TRY(check_box(opts.box, &source));
    if (how->height < 1 || how->width < 1 || how->height > BXI_MAX_PIXELS / how->width)
        return bxi_fail(BX_ERROR_SHAPE, "the result needs from 1 to 2^28 pixels, not %" PRId64 " x %" PRId64,
                        how->height, how->width);
    how->filter = opts.filter;
    memcpy(how->box, opts.box, sizeof how->box);
    BXI_TRY(bxi_pixels_allocate_deep(&target, how->height, how->width, source.channels, source.is_deep));
    bx_status status = bxi_resample(&source, how, &target);
    if (status == BX_OK) return bxi_pixels_to_tensor(&target, bx_rank(image), result);
    free(target.data);
    return status;
}

bx_tensor *bx_resize_image(bx_tensor *image, int64_t height, int64_t width,
                           const bx_resize_image_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("resize_image");
    bx_tensor *result = NULL;
    (void)resize(image, &(bxi_resampling){.height = height, .width = width}, opts, &result);
    return bx_scope_return(scope, result);
}
