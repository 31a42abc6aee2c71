#include "nn/input_ranges.h"

#include "base/memory.h"
#include "core/host.h"
#include "ops/rules.h"

#include <math.h>

enum {
    BINS = UINT16_MAX + 1,
    MOST_COUNTED = 1 << 18, /* of one input; the rest are passed over evenly */
    CLIPPING_STEPS = 40,
};

#define HEADROOM 1.1      /* beyond the largest value seen, where no histogram says how rare that is */
#define E4M3_HEADROOM 2.0 /* which costs a float nothing */
/* A channel that calibration found quiet may not stay so. None counts as less than this share of the largest.
 */
#define QUIETEST (1.0 / 32)

/* ---- Observing ---- */

static void count_values(bxi_input_ranges *self, bx_tensor *x) {
    int64_t count = bx_numel(x), step = 1;
    /* A step that shares a factor with an axis would see only some of its positions. */
    static const int64_t primes[] = {1, 11, 13, 17, 23, 37, 61, 101, 211};
    for (size_t i = 0; i < BXI_COUNT(primes) && count / step > MOST_COUNTED; i++)
        if (count % primes[i]) step = primes[i];
    /* Order does not matter, so channels-last values are taken as they lie. */
    if (bxi_array_nearest_layout(x->array) == BX_LAYOUT_CHANNELS_LAST) x = bx_move_axis(x, 1, -1);
    bx_tensor *some = bx_cast(bx_slice(bx_flatten(x, 0, -1), 0, 0, count, step), BX_BF16);
    const uint16_t *bits = bxi_read_elements(some);
    for (int64_t i = 0, end = bits ? bx_numel(some) : 0; i < end; i++) self->counts[bits[i]] += (double)step;
}

bx_status bxi_ranges_observe(bxi_input_ranges *self, bxi_layer_call call) {
    int axis = bxi_channel_axis(call.kind, call.x);
    if (!self->counts) {
        self->channels = bx_dim(call.x, axis);
        self->lowest = bxi_calloc((size_t)self->channels, sizeof(float));
        self->highest = bxi_calloc((size_t)self->channels, sizeof(float));
        self->counts = self->lowest && self->highest ? bxi_calloc(BINS, sizeof *self->counts) : NULL;
        if (!self->counts) return BX_ERROR_MEMORY;
    }
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bxi_as_dtype(call.x, BX_F32);
    const float *lowest = bxi_read_elements(bxi_min_over(x, bxi_axes_but(x, axis)));
    const float *highest = bxi_read_elements(bxi_max_over(x, bxi_axes_but(x, axis)));
    for (int64_t i = 0; lowest && highest && i < self->channels && !bxi_failed(); i++) {
        if (!isfinite(lowest[i]) || !isfinite(highest[i]))
            bxi_raise(BX_ERROR_ARGUMENT,
                      "its input holds NaN or an infinity, so there is no range to calibrate");
        self->lowest[i] = fminf(self->lowest[i], lowest[i]);
        self->highest[i] = fmaxf(self->highest[i], highest[i]);
    }
    if (!bxi_failed()) count_values(self, x);
    return bxi_scope_finish(scope);
}

void bxi_ranges_clear(bxi_input_ranges *self) {
    free(self->lowest);
    free(self->highest);
    free(self->counts);
    *self = (bxi_input_ranges){0};
}

/* ---- Levels ---- */

typedef struct range {
    double low, high;
} range;

/* `factors` multiply the channels, and may be NULL. */
static range whole_range(const bxi_input_ranges *self, const float *factors) {
    range whole = {0};
    for (int64_t i = 0; i < self->channels; i++) {
        whole.low = fmin(whole.low, self->lowest[i] * (factors ? factors[i] : 1));
        whole.high = fmax(whole.high, self->highest[i] * (factors ? factors[i] : 1));
    }
    return whole;
}

/* Zero is one of them, so that padding and relu's zeros stay exact. */
static bxi_input_levels levels_over(range covered) {
    double scale = (float)((covered.high - covered.low) / UINT8_MAX);
    if (!isnormal((float)scale)) return (bxi_input_levels){.scale = 1};
    return (bxi_input_levels){.scale = scale, .zero = nearbyint(-covered.low / scale) + 0.0};
}

typedef struct bin {
    double value, count;
} bin;

/* The squares of what rounding and clipping lose. */
static double loss_over(const bin *bins, size_t count, range covered) {
    bxi_input_levels levels = levels_over(covered);
    double loss = 0, low = -levels.zero * levels.scale, high = low + UINT8_MAX * levels.scale;
    for (const bin *at = bins; at < bins + count; at++) {
        double clipped = fmax(at->value - high, low - at->value), uniform = levels.scale * levels.scale / 12;
        loss +=
            at->count * (clipped > 0 ? clipped * clipped + uniform : fmin(uniform, at->value * at->value));
    }
    return loss;
}

bx_status bxi_choose_levels(const bxi_input_ranges *self, bxi_quantiser *quantiser) {
    const range whole = whole_range(self, NULL);
    if (quantiser->dtype == BX_E4M3) {
        float scale =
            (float)(fmax(-whole.low, whole.high) * E4M3_HEADROOM / bxi_dtype_row_of(BX_E4M3)->highest);
        quantiser->input.scale = isnormal(scale) ? scale : 1;
        return BX_OK;
    }
    bin *bins = bxi_malloc(BINS * sizeof *bins);
    if (!bins) return BX_ERROR_MEMORY;
    size_t count = 0;
    for (uint32_t bits = 0; bits < BINS; bits++)
        if (self->counts[bits] > 0)
            bins[count++] = (bin){.value = bxi_bf16_to_float((uint16_t)bits), .count = self->counts[bits]};
    range best = whole;
    double least = loss_over(bins, count, best);
    for (int turn = 0; turn < 3; turn++)
        for (int step = 1; step < CLIPPING_STEPS; step++) {
            range tried = best;
            *(turn % 2 ? &tried.low : &tried.high) =
                (turn % 2 ? whole.low : whole.high) * step / CLIPPING_STEPS;
            double loss = loss_over(bins, count, tried);
            if (loss >= least) continue;
            least = loss;
            best = tried;
        }
    free(bins);
    quantiser->input = levels_over(best);
    return BX_OK;
}

/* ---- Smoothing ---- */

/* For each channel of the input, the largest share of its filter's largest weight that meets it. */
static const float *weight_reaches(bx_tensor *weight, bxi_layer_kind kind, int64_t channels) {
    bx_tensor *sizes =
        bx_abs(bxi_as_dtype(kind == BXI_LAYER_MATMUL ? bx_transpose(weight, 0, 1) : weight, BX_F32));
    sizes = bx_div(sizes, bxi_filter_scales(sizes, bxi_axes_but(sizes, 0), BX_I8));
    if (bxi_failed()) return NULL;
    int64_t groups = channels / bx_dim(sizes, 1);
    sizes = bx_reshape(sizes, BX_SHAPE(groups, bx_dim(sizes, 0) / groups, bx_dim(sizes, 1), -1));
    return bxi_read_elements(bxi_max_over(sizes, 1U << 1 | 1U << 3));
}

bx_status bxi_choose_smoothing(const bxi_input_ranges *self, bx_tensor *weight, bxi_quantiser *quantiser) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *smoothing = bxi_tensor_empty(BX_F32, BX_CPU, &BX_SHAPE(self->channels));
    const float *reaches = weight_reaches(weight, quantiser->kind, self->channels);
    if (!reaches || bxi_failed()) return bxi_scope_finish(scope);
    float *factors = bxi_array_data(smoothing->array);
    range whole = whole_range(self, NULL);
    double largest = fmax(-whole.low, whole.high);
    /* A filter that reads one channel has a scale of its own, which takes any factor at no loss. */
    bool is_free = bx_dim(weight, !bxi_filter_axis(quantiser->kind)) == 1;
    for (int64_t i = 0; i < self->channels; i++) {
        double size = largest > 0 ? fmax(fmaxf(-self->lowest[i], self->highest[i]) / largest, QUIETEST) : 1;
        factors[i] = (float)(is_free ? 1 / size : sqrt(fmax(reaches[i] / INT8_MAX, QUIETEST) / size));
    }
    whole = whole_range(self, factors);
    quantiser->input = levels_over((range){.low = whole.low * HEADROOM, .high = whole.high * HEADROOM});
    quantiser->smoothing = bx_keep(smoothing);
    return bxi_scope_finish(scope);
}
