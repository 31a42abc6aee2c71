#include "backend/cpu/product/narrow_weights.h"

#include "backend/cpu/product/workspace.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vector/primitives.h"
#include "base/error.h"

#include <math.h>

enum {
    BF16_EXPONENT = 0x7f80 /* all set in an infinity or NaN */
};

typedef struct packing {
    const bxi_narrow_panels *shape;
    bxi_array plain; /* channels-last, or bf16 whose filters are neighbours */
    int32_t *packed;
    bxi_workspace workspace; /* a panel with a row for each filter */
    atomic_bool *meets_infinity;
} packing;

bxi_narrow_panels bxi_narrow_panels_of(const bxi_array *w, int64_t groups,
                                       const bxi_narrow_primitives *primitives) {
    int64_t filters = w->shape.dims[0] / groups, channels = w->shape.dims[1], joined = 1;
    for (int64_t tried = 2; w->dtype == BX_I8 && tried * filters <= primitives->lanes; tried++)
        if (groups % tried == 0) joined = tried;
    bxi_panels panels = {.groups = groups / joined,
                         .taps = bxi_array_numel(w) / (w->shape.dims[0] * channels),
                         .depth = channels * joined,
                         .columns = filters * joined};
    int64_t vectors = bxi_divide_up(panels.columns, primitives->lanes);
    panels.per_group = bxi_divide_up(vectors, primitives->panel_vectors);
    panels.width = bxi_divide_up(vectors, panels.per_group) * primitives->lanes;
    panels.count = panels.groups * panels.per_group;
    int64_t bytes = panels.taps * panels.depth * (int64_t)bxi_element_size(w->dtype);
    int64_t words =
        bxi_divide_up(bytes, primitives->word_multiple * BXI_WORD_BYTES) * primitives->word_multiple;
    return (bxi_narrow_panels){.panels = panels, .joined = joined, .words = words};
}

/* Writes a filter into a row of zeros, each tap among those of the groups that it is joined with. */
static void spread_filter(const packing *job, int64_t filter, char *row) {
    const bxi_panels *panels = &job->shape->panels;
    const char *source =
        bxi_advance(bxi_array_data(&job->plain), filter * job->plain.strides[0], job->plain.dtype);
    int64_t joined = job->shape->joined,
            tap_bytes = panels->depth * (int64_t)bxi_element_size(job->plain.dtype);
    if (joined == 1) {
        memcpy(row, source, (size_t)(panels->taps * tap_bytes));
        return;
    }
    int64_t own_bytes = tap_bytes / joined, place = filter % panels->columns / (panels->columns / joined);
    for (int64_t tap = 0; tap < panels->taps; tap++)
        memcpy(row + tap * tap_bytes + place * own_bytes, source + tap * own_bytes, (size_t)own_bytes);
}

static int32_t sum_of_bytes(const int8_t *bytes, int64_t count) {
    uint32_t sum = 0;
#pragma omp simd reduction(+ : sum)
    for (int64_t i = 0; i < count; i++) sum += (uint32_t)bytes[i];
    return (int32_t)sum;
}

static void pack_by_filter(const packing *job, int thread, bxi_range filters, int32_t *panel) {
    int64_t words = job->shape->words, width = job->shape->panels.width;
    int32_t *rows = bxi_workspace_at(&job->workspace, thread, 0);
    memset(rows, 0, (size_t)(width * words) * BXI_WORD_BYTES);
    for (int64_t i = 0; i < width; i++) {
        if (i < bxi_range_length(filters)) spread_filter(job, filters.begin + i, (char *)(rows + i * words));
        panel[words * width + i] =
            job->plain.dtype == BX_I8
                ? sum_of_bytes((const int8_t *)(rows + i * words), words * BXI_WORD_BYTES)
                : 0;
    }
    bxi_move_tile((bxi_tile){.data = panel, .row = width, .column = 1},
                  (bxi_tile){.data = rows, .row = 1, .column = words}, words, width, BX_I32);
}

/* The right factor of a matmul is often stored so, and a word is then an element from each of two rows. */
static bool has_filters_side_by_side(const bxi_array *w) {
    return w->dtype == BX_BF16 && w->shape.rank == 2 && w->strides[0] == 1 && w->shape.dims[1] % 2 == 0;
}

static void pack_by_pair(const packing *job, bxi_range filters, int32_t *panel) {
    int64_t width = job->shape->panels.width, step = job->plain.strides[1];
    memset(panel, 0, (size_t)bxi_narrow_panel_words(job->shape) * BXI_WORD_BYTES);
    for (int64_t word = 0; word < job->shape->panels.depth / 2; word++) {
        const uint16_t *even =
            (const uint16_t *)bxi_array_data(&job->plain) + 2 * word * step + filters.begin;
        uint32_t *row = (uint32_t *)panel + word * width;
#pragma omp simd
        for (int64_t i = 0; i < filters.end - filters.begin; i++)
            row[i] = even[i] | (uint32_t)even[step + i] << 16;
    }
}

static bool holds_infinity(const int32_t *words, int64_t count) {
    int32_t found = 0;
#pragma omp simd reduction(| : found)
    for (int64_t i = 0; i < count; i++)
        found |= !(~words[i] & BF16_EXPONENT) | !(~words[i] & BF16_EXPONENT << 16);
    return found;
}

static void pack_panels(const void *context, int thread, int64_t begin, int64_t end) {
    const packing *job = context;
    const bxi_panels *panels = &job->shape->panels;
    int64_t size = bxi_narrow_panel_words(job->shape);
    for (int64_t number = begin; number < end; number++) {
        bxi_range filters = bxi_strip_columns(panels, (bxi_range){number, number + 1});
        int32_t *panel = job->packed + number * size;
        if (has_filters_side_by_side(&job->plain))
            pack_by_pair(job, filters, panel);
        else
            pack_by_filter(job, thread, filters, panel);
        /* Only a convolution has padding for an infinity to meet. */
        if (job->plain.dtype == BX_BF16 && job->plain.shape.rank > 2 && holds_infinity(panel, size))
            *job->meets_infinity = true;
    }
}

static bx_status fill(bxi_derived *packed, const bxi_array *w, const bxi_narrow_panels *shape) {
    atomic_bool meets_infinity = false;
    packing job = {.shape = shape, .plain = *w, .packed = packed->data, .meets_infinity = &meets_infinity};
    bxi_array copy = {0};
    if (!has_filters_side_by_side(w)) {
        BXI_TRY(bxi_cpu_conform(&copy, w, w->dtype, BX_LAYOUT_CHANNELS_LAST));
        job.plain = copy;
    }
    int threads = bxi_threads_for(shape->panels.count, (double)bxi_array_numel(w));
    bxi_workspace_add(&job.workspace, bxi_narrow_panel_words(shape), BXI_WORD_BYTES);
    bx_status status = bxi_workspace_allocate(&job.workspace, 0, threads);
    if (status == BX_OK) bxi_parallel(threads, shape->panels.count, pack_panels, &job);
    bxi_workspace_free(&job.workspace);
    bxi_array_release(&copy);
    packed->largest = meets_infinity ? INFINITY : 0;
    return status;
}

bx_status bxi_narrow_pack(const bxi_array *w, const bxi_narrow_panels *shape, bxi_derived **packed) {
    bxi_derived_key key = bxi_derived_key_of(w, (bxi_weight_form){.order = BXI_WEIGHTS_BY_WORD,
                                                                  .groups = shape->panels.groups,
                                                                  .width = shape->panels.width,
                                                                  .tile = shape->words});
    if ((*packed = bxi_derived_find(w, &key))) return BX_OK;
    bxi_derived *result =
        bxi_derived_create((size_t)(shape->panels.count * bxi_narrow_panel_words(shape)) * BXI_WORD_BYTES);
    bx_status status = result ? fill(result, w, shape) : BX_ERROR_MEMORY;
    if (status != BX_OK) {
        bxi_release(result);
        return status;
    }
    bxi_derived_offer(w, &key, result);
    *packed = result;
    return BX_OK;
}

void bxi_narrow_start(int32_t *sums, int64_t count, const int32_t *bias, const int32_t *column_sums,
                      bx_dtype left, const bxi_narrow_primitives *primitives) {
    if (bias)
        memcpy(sums, bias, (size_t)count * sizeof *sums);
    else
        memset(sums, 0, (size_t)count * sizeof *sums);
    uint32_t missed = (uint32_t)(primitives->left_offset - (left == BX_I8 ? BXI_SIGN_BIT : 0));
    for (int64_t i = 0; missed && i < count; i++)
        sums[i] = (int32_t)((uint32_t)sums[i] + missed * (uint32_t)column_sums[i]);
}
