/* Elements become unsigned keys in the wanted order. Long lines get a radix sort, others a merge sort. */
#include "backend/cpu/allocator.h"
#include "backend/cpu/index/lines.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"

#include <math.h>

enum {
    DIGIT_BITS = 8,
    DIGITS = 1 << DIGIT_BITS,
    LEAST_RADIX_LENGTH = 256,
};

typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sorting {
    bx_dtype dtype;
    uint64_t flip;  /* all ones when descending */
    entry *scratch; /* two lines for each thread */
} sorting;

static uint64_t float_key(double value) {
    if (isnan(value)) return UINT64_MAX;
    double magnitude = fabs(value);
    uint64_t bits, middle = (uint64_t)1 << 63;
    memcpy(&bits, &magnitude, sizeof bits);
    return value < 0 ? middle - bits : middle + bits;
}

static uint64_t key_of(const void *data, bx_dtype dtype, int64_t offset) {
    switch (dtype) {
    case BX_F64: return float_key(((const double *)data)[offset]);
    case BX_F32: return float_key(((const float *)data)[offset]);
    case BX_I64: return ((const uint64_t *)data)[offset] ^ ((uint64_t)1 << 63);
    default: return ((const uint32_t *)data)[offset] ^ ((uint32_t)1 << 31);
    }
}

/* Both sorts are stable, and return whichever of their two buffers holds the result. */

static entry *merge_sort(entry *from, entry *to, int64_t length) {
    for (int64_t run = 1; run < length; run *= 2) {
        for (int64_t start = 0; start < length; start += 2 * run) {
            int64_t middle = bxi_smaller(start + run, length), end = bxi_smaller(middle + run, length);
            int64_t left = start, right = middle, next = start;
            while (left < middle && right < end) {
                bool takes_right = from[right].key < from[left].key;
                to[next++] = from[takes_right ? right : left];
                right += takes_right;
                left += !takes_right;
            }
            while (left < middle) to[next++] = from[left++];
            while (right < end) to[next++] = from[right++];
        }
        entry *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

static entry *radix_sort(entry *from, entry *to, int64_t length) {
    uint64_t differing = 0;
    for (int64_t j = 0; j < length; j++) differing |= from[j].key ^ from[0].key;
    for (int shift = 0; shift < 64; shift += DIGIT_BITS) {
        if (!((differing >> shift) % DIGITS)) continue;
        int64_t starts[DIGITS + 1] = {0};
        for (int64_t j = 0; j < length; j++) starts[(from[j].key >> shift) % DIGITS + 1]++;
        for (int digit = 1; digit < DIGITS; digit++) starts[digit] += starts[digit - 1];
        for (int64_t j = 0; j < length; j++) to[starts[(from[j].key >> shift) % DIGITS]++] = from[j];
        entry *sorted = to;
        to = from;
        from = sorted;
    }
    return from;
}

static void sort_lines(const void *context, const bxi_bundle *bundle) {
    const sorting *job = context;
    const bxi_tile target = bundle->tiles[0], source = bundle->tiles[1];
    int64_t length = bundle->end;
    entry *entries = job->scratch + 2 * length * bundle->thread;
    for (int64_t line = 0; line < bundle->lines; line++) {
        for (int64_t j = 0; j < length; j++)
            entries[j] = (entry){
                .key = key_of(source.data, job->dtype, j * source.row + line * source.column) ^ job->flip,
                .position = j};
        const entry *sorted =
            (length < LEAST_RADIX_LENGTH ? merge_sort : radix_sort)(entries, entries + length, length);
        for (int64_t j = 0; j < length; j++)
            ((int64_t *)target.data)[j * target.row + line * target.column] = sorted[j].position;
    }
}

static bx_status sort_widened(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    int64_t count = bxi_array_numel(launch->out), length = launch->out->shape.dims[attrs->axis];
    int threads = bxi_threads_for(count / length, 64 * (double)count);
    sorting job = {.dtype = launch->in->dtype,
                   .flip = attrs->descending ? UINT64_MAX : 0,
                   .scratch = bxi_cpu_allocate(2 * (size_t)threads * (size_t)length * sizeof(entry))};
    if (!job.scratch) return BX_ERROR_MEMORY;
    bxi_walk_lines(&(bxi_line_walk){.arrays = {launch->out, launch->in},
                                    .axis = attrs->axis,
                                    .threads = threads,
                                    .visit = sort_lines,
                                    .context = &job});
    bxi_cpu_free(job.scratch);
    return BX_OK;
}

bx_status bxi_cpu_argsort(const bxi_launch *launch) {
    return bxi_run_staged(launch, (bxi_form){.widens = true, .takes = bxi_any_strides}, sort_widened);
}
