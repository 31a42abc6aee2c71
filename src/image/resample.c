/*
 * Antialiased resizing. Published models were scored on Pillow's, so this has the same arithmetic:
 * one pass per axis, in the same order, with 22-bit fixed-point weights and rounding after each pass.
 */
#include "base/memory.h"
#include "core/staged_images.h"
#include "image/pixels.h"

#include <math.h>
#include <string.h>

enum {
    LANES = 8
};

typedef int32_t lanes
    __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(sizeof(int32_t)), may_alias));

/* The outputs [offset, offset + count) of `size` that cover [low, high) of `inputs`. */
typedef struct axis_request {
    int64_t inputs;
    float low, high;
    int64_t size, offset, count;
} axis_request;

static double sinc(double x) {
    return x == 0 ? 1 : sin(x * M_PI) / (x * M_PI);
}

static double filter_weight(bx_image_filter filter, double x) {
    x = fabs(x);
    if (filter == BX_FILTER_BILINEAR) return x < 1 ? 1 - x : 0;
    if (filter == BX_FILTER_LANCZOS) return x < 3 ? sinc(x) * sinc(x / 3) : 0;
    if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
    return x < 2 ? -0.5 * (((x - 5) * x + 8) * x - 4) : 0;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) {
    return value < low ? low : value > high ? high : value;
}

/* Positions are summed, not multiplied, which decides the pixel when one falls on an edge. */
static void plan_nearest(const axis_request *request, double scale, bxi_span *spans) {
    int64_t start = request->offset < UINT16_MAX ? 0 : request->offset;
    double position = request->low + scale * ((double)start + 0.5);
    for (int64_t i = start - request->offset; i < request->count; i++) {
        if (i >= 0) spans[i] = (bxi_span){clamp((int64_t)position, 0, request->inputs - 1), 1};
        position += scale;
    }
}

/*
 * Each weight is stored `copies` times, once per channel, in groups of LANES slots that hold whole pixels.
 * Unused slots are zero.
 */
static bx_status plan_axis(const axis_request *request, bx_image_filter filter, int64_t copies,
                           bxi_axis_weights *plan) {
    static const double radii[] = {
        [BX_FILTER_BILINEAR] = 1, [BX_FILTER_BICUBIC] = 2, [BX_FILTER_LANCZOS] = 3};
    double scale = (double)(request->high - request->low) / (double)request->size;
    double stretch = fmax(scale, 1), support = radii[filter] * stretch, shrink = 1 / stretch;
    int64_t per_group = LANES / copies;
    plan->stride = (2 * (int64_t)ceil(support) + per_group) / per_group * LANES;
    plan->spans = bxi_calloc((size_t)request->count, sizeof(bxi_span));
    plan->weights = plan->spans ? bxi_calloc((size_t)(request->count * plan->stride), sizeof(int32_t)) : NULL;
    if (!plan->weights) return BX_ERROR_MEMORY;
    if (filter == BX_FILTER_NEAREST) plan_nearest(request, scale, plan->spans);

    for (int64_t i = 0; i < request->count; i++) {
        double centre = request->low + ((double)(request->offset + i) + 0.5) * scale, total = 0;
        bxi_span *taps = &plan->spans[i];
        if (filter != BX_FILTER_NEAREST) {
            taps->first = clamp((int64_t)(centre - support + 0.5), 0, request->inputs - 1);
            taps->count =
                clamp((int64_t)(centre + support + 0.5), taps->first + 1, request->inputs) - taps->first;
        }
        if (taps->count > plan->most_taps) plan->most_taps = taps->count;
        for (int64_t k = 0; k < taps->count; k++)
            total += filter_weight(filter, ((double)(taps->first + k) - centre + 0.5) * shrink);
        for (int64_t k = 0; k < taps->count; k++) {
            double weight = filter_weight(filter, ((double)(taps->first + k) - centre + 0.5) * shrink);
            double share = taps->count == 1 ? 1 : weight / total;
            int32_t *slot = plan->weights + i * plan->stride + k / per_group * LANES + k % per_group * copies;
            for (int64_t c = 0; c < copies; c++)
                slot[c] = (int32_t)(share * (1 << BXI_WEIGHT_BITS) + copysign(0.5, share));
        }
    }
    bxi_span first = plan->spans[0], last = plan->spans[request->count - 1];
    plan->covered = (bxi_span){.first = first.first, .count = last.first + last.count - first.first};
    return BX_OK;
}

static bx_status find_weights(const bxi_pixels *source, const bxi_resampling *how, const bxi_pixels *target,
                              int64_t copies_across, bxi_resampling_weights *plan) {
    bool whole = how->box[2] == 0;
    const axis_request across = {.inputs = source->width,
                                 .low = (float)how->box[0],
                                 .high = whole ? (float)source->width : (float)how->box[2],
                                 .size = how->width,
                                 .offset = how->left,
                                 .count = target->width};
    const axis_request down = {.inputs = source->height,
                               .low = (float)how->box[1],
                               .high = whole ? (float)source->height : (float)how->box[3],
                               .size = how->height,
                               .offset = how->top,
                               .count = target->height};
    int64_t rows_lost = source->height - how->height;
    plan->goes_down_first = rows_lost > 0 && rows_lost > 2 * (source->width - how->width);
    BXI_TRY(plan_axis(&across, how->filter, copies_across, &plan->across));
    return plan_axis(&down, how->filter, 1, &plan->down);
}

bx_status bxi_find_weights(const bxi_pixels *source, const bxi_resampling *how, const bxi_pixels *target,
                           bxi_resampling_weights *weights) {
    return find_weights(source, how, target, 1, weights);
}

void bxi_resampling_weights_clear(bxi_resampling_weights *weights) {
    free(weights->across.spans);
    free(weights->across.weights);
    free(weights->down.spans);
    free(weights->down.weights);
}

typedef struct job {
    const bxi_pixels *source, *target;
    bxi_resampling_weights plan;
    bxi_pixels middle; /* between the passes */
    int32_t *scratch;
} job;

#define INLINE static inline __attribute__((always_inline))

INLINE uint8_t to_byte(int32_t sum) {
    int32_t value = (sum + (1 << (BXI_WEIGHT_BITS - 1))) >> BXI_WEIGHT_BITS;
    value = value < 0 ? 0 : value;
    return (uint8_t)(value > UINT8_MAX ? UINT8_MAX : value);
}

INLINE void resample_row(const job *j, const uint8_t *restrict from, uint8_t *restrict to, int64_t channels) {
    int32_t *restrict wide = j->scratch;
    int64_t per_group = LANES / channels, length = j->plan.across.covered.count * channels;
#pragma omp simd
    for (int64_t i = 0; i < length; i++) wide[i] = from[i];
    for (int64_t x = 0; x < j->target->width; x++) {
        bxi_span taps = j->plan.across.spans[x];
        const int32_t *values = wide + (taps.first - j->plan.across.covered.first) * channels;
        const lanes *weights = (const lanes *)(j->plan.across.weights + x * j->plan.across.stride);
        lanes sums = {0};
        for (int64_t k = 0; k < taps.count; k += per_group)
            sums += *(const lanes *)(values + k * channels) * *weights++;
        for (int64_t c = 0; c < channels; c++) {
            int32_t sum = 0;
            for (int64_t k = 0; k < per_group; k++) sum += sums[k * channels + c];
            to[x * channels + c] = to_byte(sum);
        }
    }
}

INLINE void pass_across(const job *j, const bxi_pixels *from, const bxi_pixels *to) {
    for (int64_t y = 0; y < to->height; y++) {
        if (to->channels == 3)
            resample_row(j, bxi_pixel_row(from, y), bxi_pixel_row(to, y), 3);
        else
            resample_row(j, bxi_pixel_row(from, y), bxi_pixel_row(to, y), 1);
    }
}

INLINE void pass_down(const job *j, const bxi_pixels *from, const bxi_pixels *to) {
    int32_t *restrict sums = j->scratch;
    int64_t length = to->width * to->channels;
    for (int64_t y = 0; y < to->height; y++) {
        bxi_span taps = j->plan.down.spans[y];
        memset(sums, 0, (size_t)length * sizeof *sums);
        for (int64_t k = 0; k < taps.count; k++) {
            const uint8_t *restrict in = bxi_pixel_row(from, taps.first - j->plan.down.covered.first + k);
            int32_t weight = j->plan.down.weights[y * j->plan.down.stride + k];
#pragma omp simd
            for (int64_t i = 0; i < length; i++) sums[i] += in[i] * weight;
        }
        uint8_t *restrict out = bxi_pixel_row(to, y);
#pragma omp simd
        for (int64_t i = 0; i < length; i++) out[i] = to_byte(sums[i]);
    }
}

INLINE bxi_pixels needed_part(const job *j) {
    bxi_pixels needed = *j->source;
    needed.data = bxi_pixel_row(&needed, j->plan.down.covered.first) +
                  j->plan.across.covered.first * bxi_pixel_bytes(&needed);
    return needed;
}

INLINE void run_passes(const job *j) {
    bxi_pixels needed = needed_part(j);
    if (j->plan.goes_down_first) pass_down(j, &needed, &j->middle);
    pass_across(j, j->plan.goes_down_first ? &j->middle : &needed,
                j->plan.goes_down_first ? j->target : &j->middle);
    if (!j->plan.goes_down_first) pass_down(j, &j->middle, j->target);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void run_passes_avx2(const job *j) {
    run_passes(j);
}
#endif

/* One pass over 16-bit values, whose sums need 64 bits. `origin` is the input that `from` starts with. */
static void pass_deep(const bxi_axis_weights *plan, int64_t origin, bool is_down, const bxi_pixels *from,
                      const bxi_pixels *to) {
    int64_t channels = to->channels;
    int64_t step = is_down ? from->stride / (int64_t)sizeof(uint16_t) : channels;
    for (int64_t y = 0; y < to->height; y++)
        for (int64_t x = 0; x < to->width; x++) {
            int64_t output = is_down ? y : x, first = plan->spans[output].first - origin;
            const int32_t *weights = plan->weights + output * plan->stride;
            const uint16_t *values =
                (const uint16_t *)bxi_pixel_row(from, is_down ? first : y) + (is_down ? x : first) * channels;
            for (int64_t c = 0; c < channels; c++) {
                int64_t sum = 1 << (BXI_WEIGHT_BITS - 1);
                for (int64_t k = 0; k < plan->spans[output].count; k++)
                    sum += (int64_t)values[k * step + c] * weights[k];
                bxi_set_pixel_value(to, y, x * channels + c,
                                    (unsigned)clamp(sum >> BXI_WEIGHT_BITS, 0, UINT16_MAX));
            }
        }
}

static void run_deep_passes(const job *j) {
    bxi_pixels needed = needed_part(j);
    if (j->plan.goes_down_first)
        pass_deep(&j->plan.down, j->plan.down.covered.first, true, &needed, &j->middle);
    pass_deep(&j->plan.across, j->plan.across.covered.first, false,
              j->plan.goes_down_first ? &j->middle : &needed,
              j->plan.goes_down_first ? j->target : &j->middle);
    if (!j->plan.goes_down_first)
        pass_deep(&j->plan.down, j->plan.down.covered.first, true, &j->middle, j->target);
}

static bx_status run(job *j, const bxi_resampling *how) {
    const bxi_pixels *source = j->source, *target = j->target;
    BXI_TRY(find_weights(source, how, target, source->is_deep ? 1 : source->channels, &j->plan));
    BXI_TRY(bxi_pixels_allocate_deep(&j->middle,
                                     j->plan.goes_down_first ? target->height : j->plan.down.covered.count,
                                     j->plan.goes_down_first ? j->plan.across.covered.count : target->width,
                                     source->channels, source->is_deep));
    if (source->is_deep) {
        run_deep_passes(j);
        return BX_OK;
    }
    /* A row's last group reads up to LANES values past its end, with zero weights. */
    j->scratch = bxi_calloc(
        (size_t)((j->plan.across.covered.count + target->width) * source->channels + LANES), sizeof(int32_t));
    if (!j->scratch) return BX_ERROR_MEMORY;
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        run_passes_avx2(j);
        return BX_OK;
    }
#endif
    run_passes(j);
    return BX_OK;
}

bx_status bxi_resample(const bxi_pixels *source, const bxi_resampling *how, const bxi_pixels *target) {
    job j = {source, target};
    bx_status status = run(&j, how);
    bxi_resampling_weights_clear(&j.plan);
    free(j.middle.data);
    free(j.scratch);
    return status;
}
