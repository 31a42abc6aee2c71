/* Windows, mel filters and decibels. */
#include "ops/rules.h"

#include <borax/audio.h>
#include <borax/reduce.h>

#include <math.h>

static bx_status check_kind(bx_tensor_opts *kind, bx_dtype dtype, bx_device device) {
    BXI_TRY(bxi_read_tensor_options(kind, BX_OPTS(tensor, .dtype = dtype, .device = device), BX_F32));
    if (bxi_is_float(kind->dtype)) return BX_OK;
    return bxi_fail(BX_ERROR_DTYPE, "the dtype must be a float, not %s", bx_dtype_name(kind->dtype));
}

/* ---- Windows ---- */

typedef struct cosines {
    double constant, once, twice, period;
    int64_t dtype;
} cosines;

static void window_body(const bxi_call *call) {
    const cosines *terms = call->attrs;
    bx_tensor *angle = bx_mul_scalar(bx_cast(call->in[0], BX_F64), 2 * M_PI / terms->period);
    bx_tensor *waves = bx_sub(bx_mul_scalar(bx_cos(bx_add(angle, angle)), terms->twice),
                              bx_mul_scalar(bx_cos(angle), terms->once));
    call->out[0] = bx_cast(bx_add_scalar(waves, terms->constant), terms->dtype);
}

bx_tensor *bx_window(bx_window_kind kind, int64_t length, const bx_window_opts *opts) {
    static const cosines windows[] = {
        [BX_WINDOW_HANN] = {.constant = 0.5, .once = 0.5},
        [BX_WINDOW_HAMMING] = {.constant = 0.54, .once = 0.46},
        [BX_WINDOW_BLACKMAN] = {.constant = 0.42, .once = 0.5, .twice = 0.08},
    };
    bx_scope scope = bxi_scope_begin_op("window");
    bx_window_opts options;
    bx_tensor_opts result;
    if (BXI_READ_OPTIONS(options, opts) || check_kind(&result, options.dtype, options.device) ||
        bxi_shape_check(&BX_SHAPE(length)))
        return bx_scope_return(scope, NULL);
    if ((unsigned)kind >= BXI_COUNT(windows))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "%d is not a window", kind);
    if (length < 2) return bx_scope_return(scope, bx_ones(BX_SHAPE(length), &result));
    cosines terms = windows[kind];
    terms.period = (double)(length - options.symmetric);
    terms.dtype = result.dtype;
    return bx_scope_return(scope, bxi_fuse_one(window_body, &terms, sizeof terms,
                                               BX_LIST(bxi_iota(result.device, &BX_SHAPE(length)))));
}

/* ---- Mel filters ---- */

/* Slaney's scale has 15 mels up to 1 kHz, and then 27 for each factor of 6.4. */
static double to_mels(double hertz, bool slaney) {
    if (!slaney) return 2595 * log10(1 + hertz / 700);
    return hertz < 1000 ? hertz * 15 / 1000 : 15 + 27 * log(hertz / 1000) / log(6.4);
}

static double to_hertz(double mels, bool slaney) {
    if (!slaney) return 700 * (pow(10, mels / 2595) - 1);
    return mels < 15 ? mels * 1000 / 15 : 1000 * pow(6.4, (mels - 15) / 27);
}

static void fill_filters(double *weights, bx_shape shape, double bin_width, const bx_mel_opts *options) {
    double first = to_mels(options->low, options->slaney);
    double step = (to_mels(options->high, options->slaney) - first) / (double)(shape.dims[0] + 1);
    for (int64_t filter = 0; filter < shape.dims[0]; filter++) {
        double corners[3];
        for (int i = 0; i < 3; i++)
            corners[i] = to_hertz(first + step * (double)(filter + i), options->slaney);
        double peak = options->equal_areas ? 2 / (corners[2] - corners[0]) : 1;
        for (int64_t bin = 0; bin < shape.dims[1]; bin++) {
            double hertz = (double)bin * bin_width, rising = (hertz - corners[0]) / (corners[1] - corners[0]);
            *weights++ = peak * fmax(0, fmin(rising, (corners[2] - hertz) / (corners[2] - corners[1])));
        }
    }
}

bx_tensor *bx_mel_filters(int64_t mels, int64_t frame, double sample_rate, const bx_mel_opts *opts) {
    bx_scope scope = bxi_scope_begin_op("mel_filters");
    bx_mel_opts options;
    bx_tensor_opts result;
    bx_shape shape = BX_SHAPE(mels, frame / 2 + 1);
    if (BXI_READ_OPTIONS(options, opts) || check_kind(&result, options.dtype, options.device) ||
        bxi_shape_check(&shape))
        return bx_scope_return(scope, NULL);
    if (options.high == 0) options.high = sample_rate / 2;
    if (frame < 1 || !isfinite(sample_rate) ||
        !(options.low >= 0 && options.low < options.high && options.high <= sample_rate / 2))
        return bxi_reject(scope, BX_ERROR_ARGUMENT,
                          "frames of %" PRId64 " samples at %g Hz do not hold the band from %g to %g Hz",
                          frame, sample_rate, options.low, options.high);
    double *weights = bxi_scope_alloc((size_t)bxi_shape_numel(&shape), sizeof *weights);
    if (!weights) return bx_scope_return(scope, NULL);
    fill_filters(weights, shape, sample_rate / (double)frame, &options);
    bx_tensor *filters =
        bx_from_host(weights, shape, BX_OPTS(tensor, .dtype = BX_F64, .device = result.device));
    return bx_scope_return(scope, bx_cast(filters, result.dtype));
}

/* ---- Decibels ---- */

static bx_status read_decibel_options(bx_decibel_opts *options, const bx_decibel_opts *given) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(BXI_READ_OPTIONS(*options, given));
    if (!(options->reference >= 0 && options->floor >= 0 && options->range >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "reference %g, floor %g and range %g must not be negative",
                        options->reference, options->floor, options->range);
    if (options->reference == 0) options->reference = 1;
    if (options->floor == 0) options->floor = 1e-10;
    return BX_OK;
}

/* Half types are widened, since f16 cannot hold the floor. */
static void decibels_body(const bxi_call *call) {
    const bx_decibel_opts *options = call->attrs;
    bx_tensor *logarithm = bx_log(bx_clamp(bxi_widen(call->in[0]), bx_scalar(options->floor), NULL));
    bx_tensor *level = bx_add_scalar(bx_mul_scalar(logarithm, 10 / M_LN10), -10 * log10(options->reference));
    int rank = bx_rank(level);
    bxi_axis_mask last_two = rank < 2 ? (bxi_axis_mask)rank : 3U << (rank - 2);
    if (options->range > 0)
        level = bx_maximum(level, bx_add_scalar(bxi_max_over(level, last_two), -options->range));
    call->out[0] = bxi_as_dtype(level, bx_dtype_of(call->in[0]));
}

static void power_body(const bxi_call *call) {
    const bx_decibel_opts *options = call->attrs;
    bx_tensor *power =
        bx_mul_scalar(bx_exp(bx_mul_scalar(bxi_widen(call->in[0]), M_LN10 / 10)), options->reference);
    call->out[0] = bxi_as_dtype(power, bx_dtype_of(call->in[0]));
}

static bx_tensor *convert(const char *name, bxi_body body, bx_tensor *x, const bx_decibel_opts *opts) {
    bx_scope scope = bxi_enter(name, BX_LIST(x));
    bx_decibel_opts options;
    if (read_decibel_options(&options, opts)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope,
                           bxi_fuse_one(body, &options, sizeof options,
                                        BX_LIST(bxi_apply_precision(bxi_as_float(x), BXI_PRECISION_F32))));
}

bx_tensor *bx_power_to_db(bx_tensor *power, const bx_decibel_opts *opts) {
    return convert("power_to_db", decibels_body, power, opts);
}

bx_tensor *bx_db_to_power(bx_tensor *decibels, const bx_decibel_opts *opts) {
    return convert("db_to_power", power_body, decibels, opts);
}
