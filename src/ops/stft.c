/* Frames of a signal, and their spectra. */
#include "core/level.h"
#include "ops/complex.h"
#include "ops/elementwise.h"

#include <borax/audio.h>
#include <borax/fft.h>
#include <borax/reduce.h>

/* ---- Frames along the last axis ---- */

typedef struct framing {
    int64_t length, step;
} framing;

static bool view_frames(const bxi_call *call, bxi_array *array) {
    const framing *frames = call->attrs;
    int last = array->shape.rank++;
    array->shape.dims[last - 1] = (array->shape.dims[last - 1] - frames->length) / frames->step + 1;
    array->shape.dims[last] = frames->length;
    array->strides[last] = array->strides[last - 1];
    if (array->shape.dims[last - 1] > 1) array->strides[last - 1] *= frames->step;
    return true;
}

/* Cuts or pads the end of the last axis. */
static bx_tensor *with_length(bx_tensor *x, int64_t length) {
    int64_t excess = bx_dim(x, -1) - length;
    return excess >= 0 ? bx_slice(x, -1, 0, length, 1) : bx_pad(x, BX_SHAPE(0), BX_SHAPE(-excess), NULL);
}

/*
 * Adds frames [..., count, length] into signals [..., total]. Frames are cut into blocks of one step, and the
 * k-th blocks of all of them make row k. Reading those padded rows as rows that are a block shorter shifts
 * each a block further than the one before, and then they are summed.
 */
static bx_tensor *overlap_add(bx_tensor *frames, int64_t step, int64_t total) {
    if (bxi_check_input(frames)) return frames;
    bx_shape shape = frames->array->shape;
    int64_t length = shape.dims[--shape.rank], count = shape.dims[--shape.rank],
            signals = bxi_shape_numel(&shape);
    shape.dims[shape.rank++] = total;
    if (count == 1) return with_length(bx_squeeze(frames, -2), total);
    int64_t rows = (length + step - 1) / step, span = (count + rows - 1) * step;
    bx_tensor *blocks = bx_reshape(with_length(frames, rows * step), BX_SHAPE(signals, count, rows, step));
    bx_tensor *padded = bx_pad(bx_transpose(blocks, 1, 2), BX_SHAPE(0, 0), BX_SHAPE(rows, 0), NULL);
    bx_tensor *shifted =
        bx_reshape(with_length(bx_flatten(padded, 1, 3), rows * span), BX_SHAPE(signals, rows, span));
    return bx_reshape(with_length(bx_squeeze(bxi_sum_over(shifted, 1U << 1), 1), total), shape);
}

static void frames_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                       bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = overlap_add(grad_out[0], ((const framing *)call->attrs)->step, bx_dim(call->in[0], -1));
}

static bx_status check_room(const bx_tensor *x) {
    bx_shape shape = x->array->shape;
    return bxi_shape_insert(&shape, 0, 1);
}

static void frames_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    if (check_room(call->in[0]) == BX_OK) bxi_vmap_unchanged(call, batched, size);
}

static const bxi_op op_frames = {
    .name = "sliding_windows",
    .attrs_size = sizeof(framing),
    .view = view_frames,
    .vjp = frames_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = frames_vmap,
};

bx_tensor *bx_sliding_windows(bx_tensor *x, int axis, int64_t length, int64_t step) {
    bx_scope scope = bxi_enter("sliding_windows", BX_LIST(x));
    if (bxi_failed() || bxi_axis_resolve(&axis, bx_rank(x)) || check_room(x))
        return bx_scope_return(scope, NULL);
    if (length < 1 || step < 1)
        return bxi_reject(scope, BX_ERROR_ARGUMENT,
                          "the length, %" PRId64 ", and the step, %" PRId64 ", must be positive", length,
                          step);
    if (length > bx_dim(x, axis))
        return bxi_reject(scope, BX_ERROR_SHAPE, "a window of %" PRId64 " does not fit along axis %d of %s",
                          length, axis, BXI_SHAPE_TEXT(x->array->shape));
    bx_tensor *frames =
        bxi_apply(&op_frames, &(framing){.length = length, .step = step}, BX_LIST(bx_move_axis(x, axis, -1)));
    if (!bxi_failed()) bxi_shape_check(&frames->array->shape);
    return bx_scope_return(scope, bx_move_axis(frames, -2, axis));
}

/* ---- Spectra ---- */

static bx_status read_options(bx_stft_opts *options, const bx_stft_opts *given, int64_t frame) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    BXI_TRY(bxi_check_optional(options->window));
    if (frame < 1 || frame > INT32_MAX || options->hop < 0 || options->hop > INT32_MAX ||
        options->length < 0 || !(options->power >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "frame %" PRId64 ", hop %" PRId64 ", length %" PRId64 " or power %g is out of range",
                        frame, options->hop, options->length, options->power);
    if (!options->hop) options->hop = frame < 4 ? 1 : frame / 4;
    const bx_tensor *window = options->window;
    if (window && (bx_rank(window) != 1 || bx_numel(window) > frame))
        return bxi_fail(BX_ERROR_SHAPE, "a window of shape %s is not a vector that fits a frame of %" PRId64,
                        BXI_SHAPE_TEXT(window->array->shape), frame);
    return window ? bxi_check_float(window, "the window") : BX_OK;
}

static bx_dtype real_dtype_for(const bx_tensor *x) {
    return bxi_part_dtype(bxi_promote_dtypes(bx_dtype_of(x), BX_CF32));
}

static bx_tensor *window_for(const bx_tensor *x, int64_t frame, const bx_stft_opts *options) {
    if (!options->window)
        return bxi_constant(bxi_integer_number(1), real_dtype_for(x), bx_device_of(x), &BX_SHAPE(frame));
    bx_tensor *window = bxi_as_dtype(options->window, real_dtype_for(x));
    int64_t missing = frame - bx_numel(window);
    return missing ? bx_pad(window, BX_SHAPE(missing / 2), BX_SHAPE(missing - missing / 2), NULL) : window;
}

static bx_fft_scaling scaling_of(const bx_stft_opts *options) {
    return options->normalized ? BX_FFT_SCALE_BOTH : BX_FFT_SCALE_INVERSE;
}

static bx_tensor *find_spectra(bx_tensor *x, int64_t frame, const bx_stft_opts *options) {
    if (bx_rank(x) == 0 || bx_dim(x, -1) < (options->uncentered ? frame : 1)) {
        bxi_raise(BX_ERROR_SHAPE, "signals of shape %s are too short for a frame of %" PRId64,
                  BXI_SHAPE_TEXT(x->array->shape), frame);
        return bxi_tensor_error();
    }
    if (!options->uncentered)
        x = bx_pad(x, BX_SHAPE(frame / 2), BX_SHAPE(frame / 2),
                   BX_OPTS(pad, .mode = options->pad_zeros ? BX_PAD_CONSTANT : BX_PAD_REFLECT));
    bx_tensor *frames = bx_mul(bx_sliding_windows(x, -1, frame, options->hop), window_for(x, frame, options));
    bool is_two_sided = options->two_sided || bxi_is_complex(bx_dtype_of(x));
    return bx_transpose(
        (is_two_sided ? bx_fft : bx_rfft)(frames, BX_AXES(-1), BX_OPTS(fft, .scaling = scaling_of(options))),
        -2, -1);
}

bx_tensor *bx_stft(bx_tensor *x, int64_t frame, const bx_stft_opts *opts) {
    bx_scope scope = bxi_enter("stft", BX_LIST(x));
    bx_stft_opts options;
    return bx_scope_return(scope,
                           read_options(&options, opts, frame) ? NULL : find_spectra(x, frame, &options));
}

static void power_body(const bxi_call *call) {
    double power = *(const double *)call->attrs;
    bx_tensor *squared = bx_add(bx_square(call->in[0]), bx_square(call->in[1]));
    call->out[0] = power == 2 ? squared : bxi_power_flat_at_zero(squared, power / 2);
}

bx_tensor *bx_spectrogram(bx_tensor *x, int64_t frame, const bx_stft_opts *opts) {
    bx_scope scope = bxi_enter("spectrogram", BX_LIST(x));
    bx_stft_opts options;
    if (read_options(&options, opts, frame)) return bx_scope_return(scope, NULL);
    if (!options.window)
        options.window = bx_window(BX_WINDOW_HANN, frame,
                                   BX_OPTS(window, .dtype = real_dtype_for(x), .device = bx_device_of(x)));
    bx_tensor *spectra = find_spectra(x, frame, &options);
    double power = options.power > 0 ? options.power : 2;
    return bx_scope_return(
        scope, bxi_fuse_one(power_body, &power, sizeof power, BX_LIST(bx_real(spectra), bx_imag(spectra))));
}

static bx_status check_coverage(bx_tensor *weights) {
    const double least = 1e-11; /* PyTorch's */
    if (bxi_failed() || weights->value->kind == BXI_VALUE_SYMBOLIC || bx_numel(weights) == 0 ||
        !(bx_item(bx_min(weights, NULL)) < least))
        return bx_scope_status();
    return bxi_fail(BX_ERROR_NUMERIC,
                    "no frame's window weighs some of the samples, so they are lost: use a shorter hop, "
                    "centred frames, or a window that does not reach zero");
}

bx_tensor *bx_istft(bx_tensor *spectra, int64_t frame, const bx_stft_opts *opts) {
    bx_scope scope = bxi_enter("istft", BX_LIST(spectra));
    bx_stft_opts options;
    if (read_options(&options, opts, frame)) return bx_scope_return(scope, NULL);
    int64_t bins = options.two_sided ? frame : frame / 2 + 1;
    if (bx_rank(spectra) < 2 || bx_dim(spectra, -2) != bins || bx_dim(spectra, -1) == 0)
        return bxi_reject(scope, BX_ERROR_SHAPE, "spectra of shape %s are not [..., %" PRId64 ", frames]",
                          BXI_SHAPE_TEXT(spectra->array->shape), bins);

    int64_t count = bx_dim(spectra, -1), total = frame + (count - 1) * options.hop,
            start = options.uncentered ? 0 : frame / 2;
    int64_t length = options.length ? options.length : total - 2 * start,
            end = length < total - start ? start + length : total;
    bx_tensor *window = window_for(spectra, frame, &options);
    bx_tensor *weights =
        bx_slice(overlap_add(bx_broadcast(bx_square(window), BX_SHAPE(count, frame)), options.hop, total), 0,
                 start, end, 1);
    if (check_coverage(weights)) return bx_scope_return(scope, NULL);
    bx_tensor *frames = bx_irfft(bx_transpose(spectra, -2, -1), BX_AXES(-1),
                                 BX_OPTS(fft, .lengths = {frame}, .scaling = scaling_of(&options)));
    bx_tensor *sums = bx_slice(overlap_add(bx_mul(frames, window), options.hop, total), -1, start, end, 1);
    return bx_scope_return(scope, with_length(bx_div(sums, weights), length));
}
