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
    LEAST_SPARE_ENTRIES = 8, /* in the short list of top-k */
};

typedef struct entry {
    uint64_t key;
    int64_t position;
} entry;

typedef struct sorting {
    bx_dtype dtype;
    uint64_t flip;            /* all ones when descending */
    int64_t length, capacity; /* of a line, and of a buffer */
    entry *scratch;           /* two buffers for each thread */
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

/* Sorts `count` entries, whose buffer is the first of a thread's two, and gives the result. */
static entry *sort_entries(const sorting *job, entry *entries, int64_t count) {
    return (count < LEAST_RADIX_LENGTH ? merge_sort : radix_sort)(entries, entries + job->capacity, count);
}

/*
 * Top-k keeps a short list. Whenever that is full it is cut to its best k, and from then on a key must beat
 * the last of those to get in. Most of a long line fails that one comparison.
 */
static const entry *sort_line(const sorting *job, entry *entries, bxi_tile source, int64_t line,
                              int64_t kept) {
    int64_t count = 0;
    uint64_t bar = 0;
    bool has_bar = false;
    for (int64_t j = 0; j < job->length; j++) {
        uint64_t key = key_of(source.data, job->dtype, j * source.row + line * source.column) ^ job->flip;
        if (has_bar && key >= bar) continue;
        if (count == job->capacity) {
            memmove(entries, sort_entries(job, entries, count), (size_t)kept * sizeof *entries);
            count = kept;
            bar = entries[kept - 1].key;
            has_bar = true;
        }
        entries[count++] = (entry){.key = key, .position = j};
    }
    return sort_entries(job, entries, count);
}

static void sort_lines(const void *context, const bxi_bundle *bundle) {
    const sorting *job = context;
    const bxi_tile target = bundle->tiles[0], source = bundle->tiles[1];
    entry *entries = job->scratch + 2 * job->capacity * bundle->thread;
    for (int64_t line = 0; line < bundle->lines; line++) {
        const entry *sorted = sort_line(job, entries, source, line, bundle->end);
        for (int64_t j = 0; j < bundle->end; j++)
            ((int64_t *)target.data)[j * target.row + line * target.column] = sorted[j].position;
    }
}

static bx_status sort_widened(const bxi_launch *launch) {
    const bxi_axis_attrs *attrs = launch->attrs;
    int64_t count = bxi_array_numel(launch->in), length = launch->in->shape.dims[attrs->axis];
    int64_t capacity = bxi_smaller(length, 2 * launch->out->shape.dims[attrs->axis] + LEAST_SPARE_ENTRIES);
    int threads = bxi_threads_for(count / length, 64 * (double)count);
    sorting job = {.dtype = launch->in->dtype,
                   .flip = attrs->descending ? UINT64_MAX : 0,
                   .length = length,
                   .capacity = capacity,
                   .scratch = bxi_cpu_allocate(2 * (size_t)threads * (size_t)capacity * sizeof(entry))};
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
