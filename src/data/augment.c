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

static bx_status crop_as_for_evaluation(const bxi_pixels *source, const bx_preprocess_opts *preprocess,
                                        const bxi_pixels *target) {
    bxi_pixels crop = *source;
    bool fits = source->height == target->height && source->width == target->width &&
                source->channels == target->channels && preprocess->crop_pct == 1;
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
    if (source->channels == target->channels) return bxi_resample(source, &how, target);

    bx_preprocess_opts recolour = *preprocess;
    recolour.crop_pct = 1;
    bxi_pixels crop;
    BXI_TRY(bxi_pixels_allocate(&crop, target->height, target->width, source->channels));
    bx_status status = bxi_resample(source, &how, &crop);
    if (status == BX_OK) status = crop_as_for_evaluation(&crop, &recolour, target);
    free(crop.data);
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
    for (int64_t y = 0; y < image->height; y++) {
        uint8_t *left = bxi_pixel_row(image, y), *right = left + image->stride - image->channels;
        if (image->channels == 3)
            for (; left < right; left += 3, right -= 3) swap_bytes(left, right, 3);
        else
            for (; left < right; left++, right--) swap_bytes(left, right, 1);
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
        for (int64_t i = 0; i < pixels; i++) sum += image->data[i * image->channels + c];
        mean += (image->channels == 3 ? luma[c] : 1) * (double)sum / (double)pixels;
    }
    return mean;
}

static inline uint8_t to_byte(float value) {
    int rounded = (int)(value + 0.5F);
    return (uint8_t)(rounded < 0 ? 0 : rounded > UINT8_MAX ? UINT8_MAX : rounded);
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
                            const bx_augment_opts *augment, uint64_t seed, uint8_t *target) {
    const bxi_pixels image = {target, preprocess->height, preprocess->width, preprocess->channels,
                              preprocess->width * preprocess->channels};
    BXI_TRY(augment->crop_area > 0 ? crop_at_random(source, preprocess, augment, &seed, &image)
                                   : crop_as_for_evaluation(source, preprocess, &image));
    if (bxi_draw_uniform(&seed, 0, 1) < augment->flip) mirror_columns(&image);
    if (bxi_draw_uniform(&seed, 0, 1) < augment->flip_vertical) mirror_rows(&image);
    if (augment->brightness + augment->contrast + augment->saturation + augment->hue > 0)
        jitter(&image, augment, &seed);
    return BX_OK;
}
