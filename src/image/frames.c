/* Preprocessing in ordinary ops, so that it runs on any device and under any transform. */
#include "core/tensor.h"
#include "image/pixels.h"

#include <borax/elementwise.h>
#include <borax/pad.h>
#include <borax/reduce.h>
#include <borax/resize.h>
#include <borax/shape.h>

static const struct {
    const char *name;
    int64_t bytes;
    bool blue_first;
} formats[] = {
    [BX_PIXEL_RGB] = {"RGB", 3},   [BX_PIXEL_BGR] = {"BGR", 3, true},   [BX_PIXEL_RGBA] = {"RGBA", 4},
    [BX_PIXEL_GRAY] = {"grey", 1}, [BX_PIXEL_BGRA] = {"BGRA", 4, true},
};

static bx_status check_frames(bx_tensor *frames, bx_pixel_format format, const bx_preprocess_opts *opts) {
    if ((unsigned)format >= BXI_COUNT(formats))
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a pixel format", (int)format);
    if (opts->interpolation == BX_FILTER_LANCZOS)
        return bxi_fail(BX_ERROR_UNSUPPORTED, "the Lanczos filter is in bx_preprocess only");
    if (bx_dtype_of(frames) != BX_U8)
        return bxi_fail(BX_ERROR_DTYPE, "frames are u8, not %s", bx_dtype_name(bx_dtype_of(frames)));
    bx_shape shape = bx_shape_of(frames);
    if ((shape.rank != 3 && shape.rank != 4) || bx_dim(frames, -1) != formats[format].bytes ||
        !bx_dim(frames, -2) || !bx_dim(frames, -3))
        return bxi_fail(BX_ERROR_SHAPE, "a %s frame is [height, width, %d] and not empty, not %s",
                        formats[format].name, (int)formats[format].bytes, BXI_SHAPE_TEXT(shape));
    return BX_OK;
}

static bx_tensor *per_channel(const float *values, int channels, bx_device device) {
    return bx_from_host(values, BX_SHAPE(channels, 1, 1), BX_OPTS(tensor, .device = device));
}

/* f32 [n, 3, h, w] of red, green and blue, or [n, 1, h, w] if either the frames or the model are grey. */
static bx_tensor *colour_planes(bx_tensor *frames, bx_pixel_format format, int channels) {
    bx_tensor *x = bx_permute(bx_rank(frames) == 3 ? bx_unsqueeze(frames, 0) : frames, BX_AXES(0, 3, 1, 2));
    x = formats[format].blue_first ? bx_slice(x, 1, 2, BX_END, -1) : bx_slice(x, 1, 0, 3, 1);
    x = bx_cast(x, BX_F32);
    if (channels == 3 || format == BX_PIXEL_GRAY) return x;
    bx_tensor *luminance = per_channel((const float[]){0.299F, 0.587F, 0.114F}, 3, bx_device_of(x));
    return bx_sum(bx_mul(x, luminance), BX_OVER_KEEP(1));
}

static bx_tensor *scale_and_crop(bx_tensor *x, const bxi_placement *place) {
    const bxi_resampling *scaled = &place->scaled;
    bx_interpolation mode = scaled->filter == BX_FILTER_NEAREST    ? BX_INTERPOLATION_NEAREST_CENTER
                            : scaled->filter == BX_FILTER_BILINEAR ? BX_INTERPOLATION_LINEAR
                                                                   : BX_INTERPOLATION_CUBIC;
    x = bx_resize(x, BX_OPTS(resize, .to = BX_SHAPE(scaled->height, scaled->width), .mode = mode,
                             .antialias = mode != BX_INTERPOLATION_NEAREST_CENTER));
    x = bx_slice(x, 2, scaled->top, scaled->top + place->height, 1);
    x = bx_slice(x, 3, scaled->left, scaled->left + place->width, 1);
    return mode == BX_INTERPOLATION_CUBIC ? bx_clamp(x, bx_scalar(0), bx_scalar(UINT8_MAX)) : x;
}

/* Measured from the padding's colour, the padding is zero in every channel. */
static bx_tensor *pad_and_normalize(bx_tensor *x, const bxi_placement *place,
                                    const bx_preprocess_opts *opts) {
    float padding[3] = {0}, scale[3] = {0}, shift[3] = {0};
    bool padded = place->height < opts->height || place->width < opts->width;
    for (int c = 0; c < opts->channels; c++) {
        padding[c] = padded ? (float)place->padding[c] : 0;
        scale[c] = (float)(1 / (UINT8_MAX * opts->std[c]));
        shift[c] = (float)(((double)padding[c] / UINT8_MAX - opts->mean[c]) / opts->std[c]);
    }
    bx_device device = bx_device_of(x);
    if (padded)
        x = bx_pad(
            bx_sub(x, per_channel(padding, opts->channels, device)), BX_SHAPE(place->top, place->left),
            BX_SHAPE(opts->height - place->height - place->top, opts->width - place->width - place->left),
            NULL);
    return bx_add(bx_mul(x, per_channel(scale, opts->channels, device)),
                  per_channel(shift, opts->channels, device));
}

bx_tensor *bx_preprocess_frames(bx_tensor *frames, bx_pixel_format format, const bx_preprocess_opts *opts) {
    bx_scope scope = bxi_enter("preprocess_frames", BX_LIST(frames));
    bx_preprocess_opts resolved;
    if (bxi_failed() || bxi_preprocess_resolve(opts, &resolved) || check_frames(frames, format, &resolved))
        return bx_scope_return(scope, NULL);
    bxi_placement place = bxi_preprocess_place(bx_dim(frames, -3), bx_dim(frames, -2), &resolved);
    bx_tensor *x = scale_and_crop(colour_planes(frames, format, resolved.channels), &place);
    return bx_scope_return(scope, pad_and_normalize(x, &place, &resolved));
}
