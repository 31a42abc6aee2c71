/* Fourier transforms and audio, against plain sums. Complex results have their parts along a last axis. */
#include "backend/cpu/vector/primitives.h"
#include "support/rows.h"

static bx_tensor *parts(bx_tensor *z) {
    return bx_stack(BX_LIST(bx_real(z), bx_imag(z)), -1);
}

/* The plain transform along one axis, of an array with a last axis of parts. */
static host_array sums_along(host_array x, int axis, int sign, double scale) {
    host_array y = host_zeros(x.shape);
    int64_t length = x.shape.dims[axis], step = 1;
    for (int later = axis + 1; later < x.shape.rank; later++) step *= x.shape.dims[later];
    host_array roots = host_zeros(BX_SHAPE(length, 2));
    for (int64_t k = 0; k < length; k++) {
        roots.at[2 * k] = cos(2 * M_PI * (double)k / (double)length) * scale;
        roots.at[2 * k + 1] = sin(2 * M_PI * (double)k / (double)length) * scale * sign;
    }
    for (int64_t at = 0; at < x.count; at += 2) {
        int64_t k = at / step % length;
        for (int64_t j = 0, turn = 0; j < length; j++, turn += turn + k < length ? k : k - length) {
            const double *z = &x.at[at + (j - k) * step], *root = &roots.at[2 * turn];
            y.at[at] += z[0] * root[0] - z[1] * root[1];
            y.at[at + 1] += z[0] * root[1] + z[1] * root[0];
        }
    }
    return y;
}

static host_array as_pairs(host_array real, const host_array *imaginary) {
    bx_shape shape = real.shape;
    shape.dims[shape.rank++] = 2;
    host_array z = host_zeros(shape);
    for (int64_t i = 0; i < real.count; i++) {
        z.at[2 * i] = real.at[i];
        z.at[2 * i + 1] = imaginary ? imaginary->at[i] : 0;
    }
    return z;
}

/* Cuts an axis, or pads it with zeros. */
static host_array resized(host_array x, int axis, int64_t size) {
    bx_shape shape = x.shape;
    shape.dims[axis] = size;
    host_array y = host_zeros(shape);
    for (int64_t i = 0, index[BX_MAX_RANK]; i < y.count; i++) {
        host_unravel(&shape, i, index);
        if (index[axis] < x.shape.dims[axis]) y.at[i] = x.at[host_position(&x.shape, index)];
    }
    return y;
}

/* ---- Rows ---- */

enum {
    FRAME = 6,
    HOP = 2,
    BINS = FRAME / 2 + 1,
    SAMPLES = 11,
    FRAMES = (SAMPLES - FRAME) / HOP + 1
};

#define FRAMING(...) BX_OPTS(stft, .hop = HOP, .uncentered = true, __VA_ARGS__)
#define KIND(x) .dtype = bx_dtype_of(x), .device = bx_device_of(x)

static bx_tensor *there_and_back(bx_tensor *x, bx_tensor *window) {
    const bx_stft_opts *options = BX_OPTS(stft, .hop = HOP, .window = window, .length = SAMPLES);
    return bx_istft(bx_stft(x, FRAME, options), FRAME, options);
}

CAST_ROW_FUNCTION(run_fft, parts(bx_fft(bx_complex(in[0], in[1]), BX_AXES(2, 1), NULL)))
CAST_ROW_FUNCTION(run_ifft, parts(bx_ifft(in[0], BX_AXES(1),
                                          BX_OPTS(fft, .lengths = {6}, .scaling = BX_FFT_SCALE_BOTH))))
CAST_ROW_FUNCTION(run_rfft, parts(bx_rfft(in[0], BX_AXES(1, 2), NULL)))
CAST_ROW_FUNCTION(run_irfft, bx_irfft(bx_complex(in[0], in[1]), BX_AXES(1, 2),
                                      BX_OPTS(fft, .lengths = {0, *(const int *)data})))
CAST_ROW_FUNCTION(run_frames, bx_sliding_windows(in[0], -1, FRAME, HOP))
CAST_ROW_FUNCTION(run_stft, parts(bx_transpose(bx_stft(in[0], FRAME, FRAMING(.window = in[1])), 1, 2)))
CAST_ROW_FUNCTION(run_spectrogram, bx_transpose(bx_spectrogram(in[0], FRAME, FRAMING(.power = 2)), 1, 2))
CAST_ROW_FUNCTION(run_istft, there_and_back(in[0], bx_cast(in[1], BX_F32)))
CAST_ROW_FUNCTION(run_window, bx_mul(in[0], bx_window(BX_WINDOW_HAMMING, 4, BX_OPTS(window, KIND(in[0])))))
CAST_ROW_FUNCTION(run_mel_filters,
                  bx_mul(in[0], bx_mel_filters(1, 8, 800, BX_OPTS(mel, KIND(in[0]), .slaney = true))))
CAST_ROW_FUNCTION(run_power_to_db, bx_power_to_db(in[0], BX_OPTS(decibel, .reference = 8)))
CAST_ROW_FUNCTION(run_db_to_power, bx_db_to_power(in[0], BX_OPTS(decibel, .reference = 8)))

REFERENCE(fft_reference) {
    return sums_along(sums_along(as_pairs(in[0], &in[1]), 1, -1, 1), 2, -1, 1);
}

REFERENCE(ifft_reference) {
    return sums_along(resized(as_pairs(in[0], NULL), 1, 6), 1, 1, 1 / sqrt(6));
}

REFERENCE(rfft_reference) {
    return resized(sums_along(sums_along(as_pairs(in[0], NULL), 1, -1, 1), 2, -1, 1), 2,
                   in[0].shape.dims[2] / 2 + 1);
}

REFERENCE(irfft_reference) {
    int length = *(const int *)data;
    host_array bins = resized(as_pairs(in[0], &in[1]), 2, length);
    for (int64_t i = 0; i < bins.count; i++)
        bins.at[i] *= i / 2 % length == 0 || i / 2 % length * 2 == length ? 1 : 2;
    host_array signal =
        resized(sums_along(sums_along(bins, 1, 1, 1 / (double)bins.shape.dims[1]), 2, 1, 1.0 / length), 3, 1);
    signal.shape.rank--;
    return signal;
}

REFERENCE(frames_reference) {
    host_array frames = host_zeros(BX_SHAPE(in[0].shape.dims[0], FRAMES, FRAME));
    for (int64_t i = 0; i < frames.count; i++)
        frames.at[i] = in[0].at[i / FRAME / FRAMES * SAMPLES + i / FRAME % FRAMES * HOP + i % FRAME];
    return frames;
}

REFERENCE(stft_reference) {
    host_array frames = frames_reference(in, NULL);
    for (int64_t i = 0; i < frames.count; i++) frames.at[i] *= in[1].at[i % FRAME];
    return resized(sums_along(as_pairs(frames, NULL), 2, -1, 1), 2, BINS);
}

REFERENCE(spectrogram_reference) {
    host_array spectra =
        stft_reference((host_array[]){in[0], HOST_VALUES(0, 0.25, 0.75, 1, 0.75, 0.25)}, NULL);
    host_array power = host_zeros(BX_SHAPE(in[0].shape.dims[0], FRAMES, BINS));
    for (int64_t i = 0; i < spectra.count; i++) power.at[i / 2] += spectra.at[i] * spectra.at[i];
    return power;
}

REFERENCE(unchanged) {
    return in[0];
}

REFERENCE(times_weights) {
    const double *weights = data;
    host_array y = host_zeros(in[0].shape);
    for (int64_t i = 0; i < y.count; i++) y.at[i] = in[0].at[i] * weights[i % y.shape.dims[1]];
    return y;
}

static double decibels(const double *in, __attribute__((unused)) const void *data) {
    return 10 * log10(in[0] / 8);
}

static double power(const double *in, __attribute__((unused)) const void *data) {
    return 8 * pow(10, in[0] / 10);
}

static const op_row rows[] = {
    {"fft", run_fft, fft_reference, .inputs = {INPUT(ANY, 4, 3), INPUT(ANY, 4, 3)}},
    {"ifft", run_ifft, ifft_reference, .inputs = {INPUT(ANY, 4, 3)}},
    {"rfft", run_rfft, rfft_reference, .inputs = {INPUT(ANY, 3, 6)}},
    {"rfft/odd", run_rfft, rfft_reference, .inputs = {INPUT(ANY, 2, 5)}},
    {"irfft", run_irfft, irfft_reference, .inputs = {INPUT(ANY, 3, 4), INPUT(ANY, 3, 4)},
     .data = &(const int){6}},
    {"irfft/odd", run_irfft, irfft_reference, .inputs = {INPUT(ANY, 4, 4), INPUT(ANY, 4, 4)},
     .data = &(const int){7}},
    {"sliding_windows", run_frames, frames_reference, .inputs = {INPUT(ANY, SAMPLES)},
     .traits = OP_INTEGERS | OP_BOOLS},
    {"stft", run_stft, stft_reference, .inputs = {INPUT(ANY, SAMPLES), INPUT(FRAME)}},
    {"spectrogram", run_spectrogram, spectrogram_reference, .inputs = {INPUT(ANY, SAMPLES)}},
    {"istft", run_istft, unchanged, .inputs = {INPUT(ANY, SAMPLES), {DIMS(FRAME), 1, 4, BX_I32}}},
    {"window", run_window, times_weights, .inputs = {INPUT(ANY, 4)},
     .data = (const double[]){0.08, 0.54, 1, 0.54}},
    {"mel_filters", run_mel_filters, times_weights, .inputs = {INPUT(ANY, 5)},
     .data = (const double[]){0, 0.5, 1, 0.5, 0}},
    {"power_to_db", run_power_to_db, .element = decibels, .inputs = {{DIMS(ANY, 4), 0.1, 3}}},
    {"db_to_power", run_db_to_power, .element = power, .inputs = {INPUT(ANY, 4)}},
};
REGISTER_OP_ROWS(rows)

/* ---- Lengths that take other ways ---- */

static void check_shape(bx_device device, bx_shape shape, int axis) {
    bx_scope scope = bx_scope_begin();
    host_array real = host_random(shape, -1, 1, 1), imaginary = host_random(shape, -1, 1, 2);
    int64_t length = shape.dims[axis];
    host_array of_complex = sums_along(as_pairs(real, &imaginary), axis, -1, 1);
    host_array of_real = resized(sums_along(as_pairs(real, NULL), axis, -1, 1), axis, length / 2 + 1);
    for (bx_dtype dtype = BX_F64; dtype <= BX_F32; dtype++) {
        double tolerance = dtype == BX_F64 ? 1e-13 : 4e-6;
        bx_tensor *x = host_upload(real, dtype, device),
                  *z = bx_complex(x, host_upload(imaginary, dtype, device));
        bx_tensor *spectrum = bx_fft(z, BX_AXES(axis), NULL), *bins = bx_rfft(x, BX_AXES(axis), NULL);
        check_matches(__FILE__, __LINE__, "fft", parts(spectrum), of_complex, tolerance);
        check_matches(__FILE__, __LINE__, "rfft", parts(bins), of_real, tolerance);
        check_matches(__FILE__, __LINE__, "ifft", bx_imag(bx_ifft(spectrum, BX_AXES(axis), NULL)), imaginary,
                      tolerance);
        check_matches(__FILE__, __LINE__, "irfft",
                      bx_irfft(bins, BX_AXES(axis), BX_OPTS(fft, .lengths = {length})), real, tolerance);
    }
    assert_ok(bx_scope_end(scope));
}

TEST(every_instruction_set_transforms_every_kind_of_length) {
    static const int64_t lengths[] = {1, 2, 3, 14, 16, 32, 34, 61, 64, 67, 90, 134, 263, 400, 1155, 2048};
    for (bxi_isa isa = BXI_ISA_PORTABLE; isa < BXI_ISA_COUNT; isa++) {
        test_set_environment("BORAX_CPU_ISA", bxi_isa_name(isa));
        bxi_cpu_forget_isa();
        for (size_t i = 0; i < sizeof lengths / sizeof *lengths; i++) {
            check_shape(device, BX_SHAPE(lengths[i]), 0);
            if (lengths[i] < 300) check_shape(device, BX_SHAPE(19, lengths[i]), 1);
        }
    }
    test_set_environment("BORAX_CPU_ISA", NULL);
    bxi_cpu_forget_isa();
}

GPU_TEST(a_gpu_transforms_odd_and_prime_lengths) {
    check_shape(device, BX_SHAPE(1), 0);
    check_shape(device, BX_SHAPE(3, 263), 1);
    check_shape(device, BX_SHAPE(400, 5), 0);
}

/* A plane wave has one bin. Shapes this large are too slow for plain sums. */
DEVICE_TEST(long_axes_find_a_plane_wave) {
    const bx_shape shapes[] = {BX_SHAPE(1, 1, 40000), BX_SHAPE(1, 5000, 6), BX_SHAPE(67, 3, 20),
                               BX_SHAPE(1, 1, 8209)};
    for (size_t i = 0; i < sizeof shapes / sizeof *shapes; i++) {
        bx_tensor *turns = bx_zeros(shapes[i], BX_OPTS(tensor, .dtype = BX_F64, .device = device));
        int64_t bin = 0;
        for (int axis = 0; axis < 3; axis++) {
            int64_t length = shapes[i].dims[axis], frequency = length / 3;
            bx_shape along = BX_SHAPE(1, 1, 1);
            along.dims[axis] = length;
            bx_tensor *steps = bx_reshape(bx_arange(0, (double)length, 1, BX_LIKE(turns)), along);
            turns = bx_add(turns, bx_mul_scalar(steps, (double)frequency / (double)length));
            bin = bin * length + frequency;
        }
        bx_tensor *wave = bx_polar(bx_scalar(1), bx_mul_scalar(turns, 2 * M_PI));
        bx_tensor *sizes =
            bx_abs(bx_fft(wave, BX_AXES(0, 1, 2), BX_OPTS(fft, .scaling = BX_FFT_SCALE_FORWARD)));
        assert_int_equal(bx_item(bx_argmax(sizes, NULL)), bin);
        assert_elements(bx_sum(sizes, NULL), 1);
        bx_tensor *bins = bx_rfft(bx_real(wave), BX_AXES(0, 1, 2), NULL);
        assert_matches(bx_irfft(bins, BX_AXES(0, 1, 2), BX_OPTS(fft, .lengths = {0, 0, shapes[i].dims[2]})),
                       bx_real(wave));
    }
}

DEVICE_TEST(signals_that_cannot_be_transformed_are_refused) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 16), 1),
              *hann = bx_window(BX_WINDOW_HANN, 8, BX_OPTS(window, KIND(x)));
    assert_refused(bx_fft(x, BX_AXES(1, -1), NULL), BX_ERROR_SHAPE, "twice");
    assert_refused(bx_rfft(bx_cast(x, BX_CF32), BX_AXES(1), NULL), BX_ERROR_DTYPE, "bx_fft");
    assert_refused(bx_irfft(bx_slice(x, 1, 0, 1, 1), BX_AXES(1), NULL), BX_ERROR_SHAPE, "lengths");
    assert_refused(bx_stft(x, 32, BX_OPTS(stft, .uncentered = true)), BX_ERROR_SHAPE, "too short");
    assert_refused(bx_stft(x, 4, BX_OPTS(stft, .window = hann)), BX_ERROR_SHAPE, "window");
    const bx_stft_opts *without_overlap = BX_OPTS(stft, .hop = 8, .window = hann);
    assert_refused(bx_istft(bx_stft(x, 8, without_overlap), 8, without_overlap), BX_ERROR_NUMERIC,
                   "shorter hop");
    assert_refused(bx_mel_filters(4, 16, 8000, BX_OPTS(mel, .high = 5000)), BX_ERROR_ARGUMENT, "5000");
}
