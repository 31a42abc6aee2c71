#include "data/augment.h"

#include "base/options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

bx_status bxi_augment_resolve(const bx_augment_opts *given, bx_augment_opts *resolved) {
    BXI_TRY(BXI_READ_OPTIONS(*resolved, given));
    if (resolved->crop_aspect == 0) resolved->crop_aspect = 4.0 / 3;
    const struct {
        const char *name;
        double value, low, high;
    } limits[] = {
        {"crop_area", resolved->crop_area, 0, 1},
        {"crop_aspect", resolved->crop_aspect, 1, 100},
        {"flip", resolved->flip, 0, 1},
        {"flip_vertical", resolved->flip_vertical, 0, 1},
        {"brightness", resolved->brightness, 0, 1},
        {"contrast", resolved->contrast, 0, 1},
        {"saturation", resolved->saturation, 0, 1},
        {"hue", resolved->hue, 0, 0.5},
        {"mixup", resolved->mixup, 0, 1000},
        {"cutmix", resolved->cutmix, 0, 1000},
        {"shrink", resolved->shrink, 0, 0.5},
    };
    for (size_t i = 0; i < BXI_COUNT(limits); i++)
        if (!(limits[i].value >= limits[i].low && limits[i].value <= limits[i].high))
            return bxi_fail(BX_ERROR_ARGUMENT, "%s is from %g to %g, not %g", limits[i].name, limits[i].low,
                            limits[i].high, limits[i].value);
    return BX_OK;
}

/* ---- Geometry ---- */

static bool has_same_form(const bxi_pixels *a, const bxi_pixels *b) {
    return a->channels == b->channels && a->is_deep == b->is_deep;
}

static bx_status place_in_form(const bxi_pixels *source, const bxi_placement *place,
                               const bxi_pixels *target) {
    const bxi_resampling *scaled = &place->scaled;
    bool fits = source->height == target->height && source->width == target->width && scaled->box[2] == 0 &&
                scaled->height == target->height && scaled->width == target->width;
    if (!fits) return bxi_place_pixels(source, place, target);
    memcpy(target->data, source->data, (size_t)(target->height * target->stride));
    return BX_OK;
}

static bx_status convert_and_place(const bxi_pixels *source, const bxi_placement *place,
                                   const bxi_pixels *target) {
    bxi_pixels converted;
    BXI_TRY(bxi_pixels_convert(source, target->channels, target->is_deep, &converted));
    bx_status status = place_in_form(&converted, place, target);
    free(converted.data);
    return status;
}

/* A random crop is converted afterwards, which is less work. Any other must give bx_preprocess's bytes. */
static bx_status fit(const bxi_pixels *source, const bxi_placement *place, const bxi_pixels *target) {
    if (has_same_form(source, target)) return place_in_form(source, place, target);
    if (place->scaled.box[2] == 0) return convert_and_place(source, place, target);
    bxi_pixels crop, converted = {0};
    BXI_TRY(
        bxi_pixels_allocate_deep(&crop, target->height, target->width, source->channels, source->is_deep));
    bx_status status = bxi_place_pixels(source, place, &crop);
    if (status == BX_OK) status = bxi_pixels_convert(&crop, target->channels, target->is_deep, &converted);
    if (status == BX_OK) memcpy(target->data, converted.data, (size_t)(target->height * target->stride));
    free(converted.data);
    free(crop.data);
    return status;
}

/* Puts `inner` at (top, left), and repeats its outermost pixels all around. */
static void frame(const bxi_pixels *inner, int64_t top, int64_t left, const bxi_pixels *target) {
    int64_t pixel = bxi_pixel_bytes(inner);
    for (int64_t y = 0; y < target->height; y++) {
        int64_t row = y < top ? 0 : y - top < inner->height ? y - top : inner->height - 1;
        const uint8_t *from = bxi_pixel_row(inner, row);
        uint8_t *to = bxi_pixel_row(target, y);
        for (int64_t x = 0; x < left; x++) memcpy(to + x * pixel, from, (size_t)pixel);
        memcpy(to + left * pixel, from, (size_t)inner->stride);
        for (int64_t x = left + inner->width; x < target->width; x++)
            memcpy(to + x * pixel, from + inner->stride - pixel, (size_t)pixel);
    }
}

static bx_status fit_smaller(const bxi_pixels *source, const bxi_view *view, const bxi_pixels *target) {
    bxi_pixels inner;
    BXI_TRY(bxi_pixels_allocate_deep(&inner, view->frame.height, view->frame.width, target->channels,
                                     target->is_deep));
    bx_status status = fit(source, &view->place, &inner);
    if (status == BX_OK) frame(&inner, view->frame.top, view->frame.left, target);
    free(inner.data);
    return status;
}

static void swap_bytes(uint8_t *restrict a, uint8_t *restrict b, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        uint8_t held = a[i];
        a[i] = b[i];
        b[i] = held;
    }
}

static void mirror_columns(const bxi_pixels *image) {
    int64_t pixel = bxi_pixel_bytes(image);
    for (int64_t y = 0; y < image->height; y++) {
        uint8_t *left = bxi_pixel_row(image, y), *right = left + image->stride - pixel;
        /* The usual case gets a size that the compiler knows. */
        if (pixel == 3)
            for (; left < right; left += 3, right -= 3) swap_bytes(left, right, 3);
        else
            for (; left < right; left += pixel, right -= pixel) swap_bytes(left, right, pixel);
    }
}

static void mirror_rows(const bxi_pixels *image) {
    for (int64_t y = 0; y < image->height / 2; y++)
        swap_bytes(bxi_pixel_row(image, y), bxi_pixel_row(image, image->height - 1 - y), image->stride);
}

/* ---- Colour. All four changes are affine, so they make one matrix and one pass. ---- */

static const double luma[3] = {0.299, 0.587, 0.114};

static double mean_luminance(const bxi_pixels *image) {
    int64_t pixels = image->height * image->width;
    double mean = 0;
    for (int64_t c = 0; c < image->channels; c++) {
        int64_t sum = 0;
        for (int64_t i = 0; i < pixels; i++) sum += bxi_pixel_value(image, 0, i * image->channels + c);
        mean += (image->channels == 3 ? luma[c] : 1) * (double)sum / (double)pixels;
    }
    return mean;
}

static inline uint8_t to_byte(float value) {
    int rounded = (int)(value + 0.5F);
    return (uint8_t)(rounded < 0 ? 0 : rounded > UINT8_MAX ? UINT8_MAX : rounded);
}

static void recolour_deep(const bxi_pixels *image, float matrix[3][3], float gain, float offset) {
    for (int64_t first = 0; first < image->height * image->width * image->channels;
         first += image->channels) {
        float old[3] = {0};
        for (int c = 0; c < image->channels; c++) old[c] = (float)bxi_pixel_value(image, 0, first + c);
        for (int c = 0; c < image->channels; c++) {
            float value = image->channels == 1
                              ? gain * old[0]
                              : matrix[c][0] * old[0] + matrix[c][1] * old[1] + matrix[c][2] * old[2];
            bxi_set_pixel_value(image, 0, first + c,
                                (unsigned)fminf(fmaxf(value + offset + 0.5F, 0), UINT16_MAX));
        }
    }
}

static void jitter(const bxi_pixels *image, const bxi_colour_change *colour) {
    /* A quarter turn of YIQ's two colour axes, in RGB. */
    static const double quarter_turn[3][3] = {
        {0.168, 0.330, -0.498}, {-0.328, 0.035, 0.293}, {1.250, -1.047, -0.203}};
    double brightness = colour->brightness, contrast = colour->contrast, saturation = colour->saturation,
           angle = colour->angle;
    float gain = (float)(brightness * contrast);
    float offset = (float)(brightness * (1 - contrast) * mean_luminance(image)), matrix[3][3];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) {
            double tint = cos(angle) * ((i == j) - luma[j]) + sin(angle) * quarter_turn[i][j];
            matrix[i][j] = gain * (float)(luma[j] + saturation * tint);
        }
    if (image->is_deep) {
        recolour_deep(image, matrix, gain, offset);
        return;
    }
    uint8_t *end = image->data + image->height * image->stride;
    if (image->channels == 1) {
        for (uint8_t *grey = image->data; grey < end; grey++) *grey = to_byte(gain * (float)*grey + offset);
        return;
    }
    for (uint8_t *rgb = image->data; rgb < end; rgb += 3) {
        float r = rgb[0], g = rgb[1], b = rgb[2];
        for (int i = 0; i < 3; i++)
            rgb[i] = to_byte(matrix[i][0] * r + matrix[i][1] * g + matrix[i][2] * b + offset);
    }
}

bx_status bxi_augment_image(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                            const bxi_view *view, void *target) {
    bxi_pixels image = {.data = target,
                        .height = preprocess->height,
                        .width = preprocess->width,
                        .channels = preprocess->channels,
                        .is_deep = preprocess->depth > 8};
    image.stride = image.width * bxi_pixel_bytes(&image);
    bool shrinks = view->frame.height < image.height || view->frame.width < image.width;
    BXI_TRY(shrinks ? fit_smaller(source, view, &image) : fit(source, &view->place, &image));
    if (view->mirrors_columns) mirror_columns(&image);
    if (view->mirrors_rows) mirror_rows(&image);
    if (view->recolours) jitter(&image, &view->colour);
    return BX_OK;
}
