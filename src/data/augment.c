#include "data/augment.h"

#include "base/options.h"
#include "data/draws.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    CROP_TRIES = 10
};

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

/* As in torchvision, with the ratio of sides taken relative to the target's. */
static void draw_box(const bxi_pixels *source, const bxi_pixels *target, const bx_augment_opts *augment,
                     uint64_t *state, double *box) {
    double width = (double)source->width, height = (double)source->height;
    double shape = (double)target->width / (double)target->height, spread = log(augment->crop_aspect);
    for (int attempt = 0; attempt <= CROP_TRIES; attempt++) {
        double area = width * height * bxi_draw_uniform(state, augment->crop_area, 1);
        double ratio = shape * exp(bxi_draw_uniform(state, -spread, spread));
        double w = sqrt(area * ratio), h = sqrt(area / ratio);
        if (attempt == CROP_TRIES) {
            w = fmin(width, height * shape * augment->crop_aspect);
            h = fmin(height, width / shape * augment->crop_aspect);
        }
        if (w > width || h > height) continue;
        box[0] = bxi_draw_uniform(state, 0, width - w);
        box[1] = bxi_draw_uniform(state, 0, height - h);
        box[2] = fmin(box[0] + w, width);
        box[3] = fmin(box[1] + h, height);
        return;
    }
}

static bool has_same_form(const bxi_pixels *a, const bxi_pixels *b) {
    return a->channels == b->channels && a->is_deep == b->is_deep;
}

static bx_status crop_as_for_evaluation(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                                        const bxi_pixels *target) {
    bxi_pixels crop = *source;
    bool fits = source->height == target->height && source->width == target->width &&
                has_same_form(source, target) && preprocess->crop_pct == 1;
    if (!fits) BXI_TRY(bxi_preprocess_crop(source, preprocess, &crop));
    memcpy(target->data, crop.data, (size_t)(target->height * target->stride));
    if (!fits) free(crop.data);
    return BX_OK;
}

static bx_status crop_at_random(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                                const bx_augment_opts *augment, uint64_t *state, const bxi_pixels *target) {
    bxi_resampling how = {
        .height = target->height, .width = target->width, .filter = preprocess->interpolation};
    draw_box(source, target, augment, state, how.box);
    if (has_same_form(source, target)) return bxi_resample(source, &how, target);

    bx_preprocess_opts recolour = *preprocess;
    recolour.crop_pct = 1;
    bxi_pixels crop;
    BXI_TRY(
        bxi_pixels_allocate_deep(&crop, target->height, target->width, source->channels, source->is_deep));
    bx_status status = bxi_resample(source, &how, &crop);
    if (status == BX_OK) status = crop_as_for_evaluation(&crop, &recolour, target);
    free(crop.data);
    return status;
}

static bx_status fit(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                     const bx_augment_opts *augment, uint64_t *state, const bxi_pixels *target) {
    return augment->crop_area > 0 ? crop_at_random(source, preprocess, augment, state, target)
                                  : crop_as_for_evaluation(source, preprocess, target);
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

static bx_status fit_smaller(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                             const bx_augment_opts *augment, uint64_t *state, const bxi_pixels *target) {
    double scale = bxi_draw_uniform(state, 1 - augment->shrink, 1);
    bx_preprocess_opts smaller = *preprocess;
    smaller.height = llround(scale * (double)target->height);
    smaller.width = llround(scale * (double)target->width);
    int64_t top = (int64_t)bxi_draw_uniform(state, 0, (double)(target->height - smaller.height + 1));
    int64_t left = (int64_t)bxi_draw_uniform(state, 0, (double)(target->width - smaller.width + 1));
    bxi_pixels inner;
    BXI_TRY(
        bxi_pixels_allocate_deep(&inner, smaller.height, smaller.width, target->channels, target->is_deep));
    bx_status status = fit(source, &smaller, augment, state, &inner);
    if (status == BX_OK) frame(&inner, top, left, target);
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

static void jitter(const bxi_pixels *image, const bx_augment_opts *augment, uint64_t *state) {
    /* A quarter turn of YIQ's two colour axes, in RGB. */
    static const double quarter_turn[3][3] = {
        {0.168, 0.330, -0.498}, {-0.328, 0.035, 0.293}, {1.250, -1.047, -0.203}};
    double brightness = 1 + bxi_draw_uniform(state, -1, 1) * augment->brightness;
    double contrast = 1 + bxi_draw_uniform(state, -1, 1) * augment->contrast;
    double saturation = 1 + bxi_draw_uniform(state, -1, 1) * augment->saturation;
    double angle = 2 * M_PI * bxi_draw_uniform(state, -1, 1) * augment->hue;
    float gain = (float)(brightness * contrast);
    float offset = (float)(brightness * (1 - contrast) * mean_luminance(image)), matrix[3][3];
    for (int i = 0; i < 3; i++)
        for (int j = 0; j < 3; j++) {
            double colour = cos(angle) * ((i == j) - luma[j]) + sin(angle) * quarter_turn[i][j];
            matrix[i][j] = gain * (float)(luma[j] + saturation * colour);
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
                            const bx_augment_opts *augment, uint64_t seed, void *target) {
    bxi_pixels image = {.data = target,
                        .height = preprocess->height,
                        .width = preprocess->width,
                        .channels = preprocess->channels,
                        .is_deep = preprocess->depth > 8};
    image.stride = image.width * bxi_pixel_bytes(&image);
    /* The other half look just as they will in evaluation. */
    bool shrinks = augment->shrink > 0 && bxi_draw_uniform(&seed, 0, 1) < 0.5;
    BXI_TRY((shrinks ? fit_smaller : fit)(source, preprocess, augment, &seed, &image));
    if (bxi_draw_uniform(&seed, 0, 1) < augment->flip) mirror_columns(&image);
    if (bxi_draw_uniform(&seed, 0, 1) < augment->flip_vertical) mirror_rows(&image);
    if (augment->brightness + augment->contrast + augment->saturation + augment->hue > 0)
        jitter(&image, augment, &seed);
    return BX_OK;
}
