#include "backend/cpu/fft/plan.h"

#include "backend/cpu/allocator.h"
#include "base/cache.h"
#include "base/error.h"
#include "base/memory.h"

#include <math.h>

enum {
    LONGEST_WHOLE = 4096, /* a vector of longer lines would not fit the second cache */
    SHORTEST_SPLIT = 64,
    MOST_PLANS = 64,
    MOST_PLAN_BYTES = 128 << 20,
};

static void destroy_plan(void *object) {
    bxi_fft_plan *plan = object;
    void *tables[] = {plan->whole.roots,  plan->whole.positions,  plan->first.roots, plan->first.positions,
                      plan->second.roots, plan->second.positions, plan->real_roots,  plan->twiddles,
                      plan->chirp,        plan->chirp_spectrum};
    for (size_t i = 0; i < BXI_COUNT(tables); i++) free(tables[i]);
    bxi_release(plan->padded);
    free(plan);
}

static bx_status add_table(bxi_fft_plan *plan, void **table, int64_t count) {
    plan->bytes += (size_t)count * plan->element;
    return (*table = bxi_calloc((size_t)count, plan->element)) ? BX_OK : BX_ERROR_MEMORY;
}

/* Stores exp(-2 pi i turns / period). Quarter turns are taken out first, so that they are exact. */
static void set_root(const bxi_fft_plan *plan, void *table, int64_t index, int64_t turns, int64_t period) {
    int64_t quarters = (8 * turns + period) / (2 * period);
    double angle = M_PI_2 * (double)(4 * turns - quarters * period) / (double)period, re = cos(angle),
           im = -sin(angle);
    for (int64_t i = 0; i < quarters % 4; i++) {
        double turned = im;
        im = -re;
        re = turned;
    }
    if (plan->element == 2 * sizeof(double)) {
        ((double *)table)[2 * index] = re;
        ((double *)table)[2 * index + 1] = im;
    } else {
        ((float *)table)[2 * index] = (float)re;
        ((float *)table)[2 * index + 1] = (float)im;
    }
}

/* False if a prime factor is too large. */
static bool choose_radices(bxi_fft_stages *stages, int64_t length) {
    int twos = __builtin_ctzll((uint64_t)length);
    int64_t rest = length >> twos;
    stages->count = 0;
    for (int bits; twos > 0; twos -= bits) {
        bits = twos == 4 ? 2 : twos < 3 ? twos : 3;
        stages->radices[stages->count++] = 1 << bits;
    }
    for (int radix = 3; radix <= BXI_LARGEST_RADIX; radix += 2)
        for (; rest % radix == 0; rest /= radix) stages->radices[stages->count++] = radix;
    return rest == 1;
}

static bx_status make_stages(bxi_fft_plan *plan, bxi_fft_stages *stages, int64_t length) {
    stages->length = length;
    choose_radices(stages, length);
    BXI_TRY(add_table(plan, &stages->roots, length));
    if (!(stages->positions = bxi_calloc((size_t)length, sizeof *stages->positions))) return BX_ERROR_MEMORY;
    for (int64_t k = 0; k < length; k++) {
        set_root(plan, stages->roots, k, k, length);
        int64_t digits = k, span = length;
        for (int i = 0; i < stages->count; digits /= stages->radices[i++]) {
            span /= stages->radices[i];
            stages->positions[k] += (int32_t)(digits % stages->radices[i] * span);
        }
    }
    return BX_OK;
}

static bx_status make_split(bxi_fft_plan *plan) {
    int64_t length = plan->length, rows = (int64_t)sqrt((double)length);
    while (length % rows) rows--;
    int64_t columns = length / rows;
    BXI_TRY(make_stages(plan, &plan->first, rows));
    BXI_TRY(make_stages(plan, &plan->second, columns));
    BXI_TRY(add_table(plan, &plan->twiddles, length));
    for (int64_t k = 0; k < rows; k++)
        for (int64_t j = 0; j < columns; j++) set_root(plan, plan->twiddles, k * columns + j, k * j, length);
    return BX_OK;
}

/* 4, 5 or 6 times a power of two. */
static int64_t smooth_length_from(int64_t least) {
    for (int64_t unit = 1;; unit *= 2)
        for (int64_t factor = 4; factor <= 6; factor++)
            if (factor * unit >= least) return factor * unit;
}

/* Since 2 j k = j^2 + k^2 - (k - j)^2, the transform is a convolution between two products with a chirp. */
static bx_status make_chirp(bxi_fft_plan *plan, bx_dtype dtype) {
    int64_t length = plan->length, padded = smooth_length_from(2 * length - 1);
    if (!(plan->padded = bxi_fft_plan_for(dtype, padded, false))) return BX_ERROR_MEMORY;
    BXI_TRY(add_table(plan, &plan->chirp, length));
    BXI_TRY(add_table(plan, &plan->chirp_spectrum, padded));
    for (int64_t k = 0, period = 2 * length; k < length; k++) {
        int64_t turns = k * k % period;
        set_root(plan, plan->chirp, k, turns, period);
        set_root(plan, plan->chirp_spectrum, k, period - turns, period);
        set_root(plan, plan->chirp_spectrum, (padded - k) % padded, period - turns, period);
    }
    bxi_fft_crew crew = {.butterflies = bxi_butterflies_for(dtype),
                         .threads = 1,
                         .buffer_bytes = bxi_fft_buffer_bytes(plan->padded)};
    if (!(crew.buffers = bxi_cpu_allocate(crew.buffer_bytes + bxi_fft_spare_bytes(plan->padded, 1))))
        return BX_ERROR_MEMORY;
    crew.spare = crew.buffers + crew.buffer_bytes;
    bxi_fft_strides dense = {.line = padded, .step = 1};
    bxi_fft_run(plan->padded,
                &(bxi_fft_lines){.source = plan->chirp_spectrum,
                                 .target = plan->chirp_spectrum,
                                 .from = dense,
                                 .to = dense,
                                 .count = 1,
                                 .scale = 1 / (double)padded},
                crew);
    bxi_cpu_free(crew.buffers);
    return BX_OK;
}

static bx_status fill_plan(bxi_fft_plan *plan, bx_dtype dtype, bool serves_real_lines) {
    int64_t length = plan->length;
    if (serves_real_lines) BXI_TRY(add_table(plan, &plan->real_roots, length + 1));
    for (int64_t k = 0; serves_real_lines && k <= length; k++)
        set_root(plan, plan->real_roots, k, k, 2 * length);
    if (!choose_radices(&plan->whole, length)) return make_chirp(plan, dtype);
    if (length <= LONGEST_WHOLE) BXI_TRY(make_stages(plan, &plan->whole, length));
    return length >= SHORTEST_SPLIT ? make_split(plan) : BX_OK;
}

bxi_fft_plan *bxi_fft_plan_for(bx_dtype dtype, int64_t length, bool serves_real_lines) {
    static bxi_cache plans = {
        .lock = PTHREAD_MUTEX_INITIALIZER, .limit = MOST_PLANS, .most_bytes = MOST_PLAN_BYTES};
    const int64_t key[] = {dtype, length, serves_real_lines};
    bxi_fft_plan *plan = bxi_cache_get(&plans, key, sizeof key);
    if (plan || !(plan = bxi_calloc(1, sizeof *plan))) return plan;
    bxi_object_init(&plan->object, destroy_plan);
    plan->length = length;
    plan->element = 2 * bx_dtype_size(dtype);
    if (fill_plan(plan, dtype, serves_real_lines) != BX_OK) {
        bxi_release(plan);
        return NULL;
    }
    bxi_cache_put_sized(&plans, key, sizeof key, plan, plan->bytes);
    return plan;
}
