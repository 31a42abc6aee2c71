#include "backend/cpu/product/panels.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/staging.h"
#include "backend/cpu/vector/primitives.h"
#include "base/error.h"

enum {
    SLAB_ROWS = 576 /* of a panel at a time, counting each tap's */
};

typedef struct packing {
    const bxi_panels *panels;
    int tile;
    float *plain, *packed;
    int64_t column_stride, depth_stride, tap_stride, group_stride; /* of the plain weights */
    int64_t copies;
    int64_t slab_depth, slabs;
    float *scratch;
    _Atomic uint32_t *largest; /* the bits of the largest magnitude, which are ordered as it is */
} packing;

/* Part of one panel's depth, held as [depth, tap, width]. */
typedef struct slab {
    int64_t panel, first, depth;
    float *data;
} slab;

bxi_panels bxi_panels_of(const bxi_array *w, int64_t groups, bool is_backward) {
    const bxi_packed_primitives *primitives = bxi_cpu_packed_primitives();
    int64_t filters = w->shape.dims[0] / groups, channels = w->shape.dims[1];
    bxi_panels panels = {.groups = groups,
                         .taps = bxi_array_numel(w) / (w->shape.dims[0] * channels),
                         .depth = is_backward ? filters : channels,
                         .columns = is_backward ? channels : filters,
                         .is_backward = is_backward};
    int64_t vectors = bxi_divide_up(panels.columns, primitives->lanes);
    panels.per_group = bxi_divide_up(vectors, primitives->panel_vectors);
    panels.width = bxi_divide_up(vectors, panels.per_group) * primitives->lanes;
    panels.count = groups * panels.per_group;
    return panels;
}

static slab slab_at(const packing *job, int thread, int64_t task) {
    int64_t first = task % job->slabs * job->slab_depth;
    return (slab){.panel = task / job->slabs,
                  .first = first,
                  .depth = bxi_smaller(job->slab_depth, job->panels->depth - first),
                  .data = job->scratch + thread * job->slab_depth * job->panels->taps * job->panels->width};
}

/* An axis of a slab, with its strides there and in the plain weights. */
typedef struct slab_axis {
    int64_t count, plain, slab;
} slab_axis;

typedef enum direction {
    TO_SLAB,
    TO_PLAIN,
} direction;

/* Copies between a slab and the plain weights. The inner axis is the one that is contiguous there. */
static void exchange(const packing *job, slab part, direction way) {
    const bxi_panels *panels = job->panels;
    float *plain = job->plain + part.panel / panels->per_group * job->group_stride +
                   part.panel % panels->per_group * panels->width * job->column_stride +
                   part.first * job->depth_stride;
    slab_axis by_depth = {
        .count = part.depth, .plain = job->depth_stride, .slab = panels->taps * panels->width};
    slab_axis by_tap = {.count = panels->taps, .plain = job->tap_stride, .slab = panels->width};
    slab_axis outer = by_tap, inner = by_depth;
    if (panels->taps > 1 && job->tap_stride == 1) {
        outer = by_depth;
        inner = by_tap;
        if (job->depth_stride == panels->taps) {
            inner.count *= outer.count;
            outer.count = 1;
        }
    }
    for (int64_t i = 0; i < outer.count; i++) {
        bxi_tile in_slab = {.data = part.data + i * outer.slab, .row = inner.slab, .column = 1};
        bxi_tile in_plain = {
            .data = plain + i * outer.plain, .row = inner.plain, .column = job->column_stride};
        bxi_move_tile(way == TO_SLAB ? in_slab : in_plain, way == TO_SLAB ? in_plain : in_slab, inner.count,
                      bxi_panel_columns(panels, part.panel), BX_F32);
    }
}

static float *packed_rows(const packing *job, slab part, int64_t tap) {
    const bxi_panels *panels = job->panels;
    return job->packed + part.panel * bxi_panel_size(panels) +
           (tap * panels->depth + part.first) * panels->width;
}

static void transform_slab(const packing *job, slab part) {
    const bxi_panels *panels = job->panels;
    int64_t width = panels->width, taps = panels->taps;
    bxi_points forward = {.data = part.data, .point_stride = width, .item_stride = taps * width};
    bxi_points flipped = {
        .data = part.data + (taps - 1) * width, .point_stride = -width, .item_stride = taps * width};
    bxi_points points = {.data = job->packed + (part.panel * panels->depth + part.first) * width,
                         .point_stride = bxi_point_stride(panels->count * panels->depth * width),
                         .item_stride = width};
    bxi_cpu_packed_primitives()->by_tile[job->tile].filters_to_points(
        &(bxi_filter_transform){.count = part.depth,
                                .width = width,
                                .taps = panels->is_backward ? flipped : forward,
                                .points = points});
}

static void note_largest(const packing *job, slab part) {
    int64_t count = part.depth * job->panels->taps * job->panels->width;
    uint32_t bits = bxi_float_bits(bxi_cpu_primitives()->largest_magnitude(part.data, count));
    for (uint32_t seen = atomic_load(job->largest); seen < bits;)
        if (atomic_compare_exchange_weak(job->largest, &seen, bits)) break;
}

static void pack_slabs(const void *context, int thread, int64_t begin, int64_t end) {
    const packing *job = context;
    int64_t width = job->panels->width, taps = job->panels->taps;
    bxi_tile_map *move = bxi_cpu_primitives()->moves[sizeof(float)];
    for (int64_t task = begin; task < end; task++) {
        slab part = slab_at(job, thread, task);
        if (taps == 1) part.data = packed_rows(job, part, 0);
        if (bxi_panel_columns(job->panels, part.panel) < width)
            memset(part.data, 0, (size_t)(part.depth * taps * width) * sizeof(float));
        exchange(job, part, TO_SLAB);
        note_largest(job, part);
        if (job->tile) transform_slab(job, part);
        for (int64_t tap = 0; !job->tile && taps > 1 && tap < taps; tap++)
            move((bxi_tile[]){{.data = packed_rows(job, part, tap), .row = width, .column = 1},
                              {.data = part.data + tap * width, .row = taps * width, .column = 1}},
                 part.depth, width);
    }
}

static void unpack_slabs(const void *context, int thread, int64_t begin, int64_t end) {
    const packing *job = context;
    const bxi_panels *panels = job->panels;
    int64_t width = panels->width, size = panels->count * bxi_panel_size(panels);
    /* Each row of the slab is a sum over the copies. */
    bxi_axis_filter over_copies = {
        .step = 1, .spans = &(bxi_span){.count = job->copies}, .weights = &(double){1}};
    bxi_span_pass sum = {.filter = &over_copies, .count = 1, .lanes = width, .in_stride = size, .scale = 1};
    void (*add_up)(const bxi_span_pass *) = bxi_cpu_primitives()->span_sums[BX_F32];
    for (int64_t task = begin; task < end; task++) {
        slab part = slab_at(job, thread, task);
        for (int64_t tap = 0; tap < panels->taps; tap++)
            for (int64_t k = 0; k < part.depth; k++) {
                sum.in = packed_rows(job, part, tap) + k * width;
                sum.out = part.data + (k * panels->taps + tap) * width;
                add_up(&sum);
            }
        exchange(job, part, TO_PLAIN);
    }
}

/* The taps of `w` are evenly spaced. */
static bx_status run_slabs(packing job, const bxi_array *w, bxi_task_range *run) {
    const bxi_panels *panels = job.panels;
    job.plain = bxi_array_data(w);
    job.column_stride = w->strides[panels->is_backward];
    job.depth_stride = w->strides[!panels->is_backward];
    job.group_stride = w->shape.dims[0] / panels->groups * w->strides[0];
    for (int axis = 2; axis < w->shape.rank; axis++)
        if (w->shape.dims[axis] > 1) job.tap_stride = w->strides[axis];
    job.slab_depth = bxi_divide_up(SLAB_ROWS, panels->taps);
    job.slabs = bxi_divide_up(panels->depth, job.slab_depth);
    int threads = bxi_threads_for(panels->count * job.slabs, 4 * (double)bxi_array_numel(w));
    job.scratch =
        bxi_cpu_allocate((size_t)(threads * job.slab_depth * panels->taps * panels->width) * sizeof(float));
    if (!job.scratch) return BX_ERROR_MEMORY;
    bxi_parallel(threads, panels->count * job.slabs, run, &job);
    bxi_cpu_free(job.scratch);
    return BX_OK;
}

bx_status bxi_weights_pack(const bxi_array *w, const bxi_panels *panels, int tile, bxi_derived **packed) {
    bxi_derived_key key =
        bxi_derived_key_of(w, (bxi_weight_form){.order = tile ? BXI_WEIGHTS_BY_POINT : BXI_WEIGHTS_BY_TAP,
                                                .groups = panels->groups,
                                                .width = panels->width,
                                                .tile = tile,
                                                .is_backward = panels->is_backward});
    *packed = bxi_derived_find(w, &key);
    if (*packed) return BX_OK;

    int64_t size = panels->count * bxi_panel_size(panels);
    if (tile) size = bxi_tile_points(tile) * bxi_point_stride(size / panels->taps);
    bxi_array plain;
    BXI_TRY(bxi_cpu_conform(&plain, w, BX_F32, bxi_array_nearest_layout(w)));
    bxi_derived *result = bxi_derived_create((size_t)size * sizeof(float));
    _Atomic uint32_t largest = 0;
    packing job = {
        .panels = panels, .tile = tile, .packed = result ? result->data : NULL, .largest = &largest};
    bx_status status = result ? run_slabs(job, &plain, pack_slabs) : BX_ERROR_MEMORY;
    bxi_array_release(&plain);
    if (status != BX_OK) {
        bxi_release(result);
        return status;
    }
    result->largest = bxi_bits_float(largest);
    bxi_derived_offer(w, &key, result);
    *packed = result;
    return BX_OK;
}

bx_status bxi_weights_unpack(const bxi_array *dw, const bxi_panels *panels, const float *packed,
                             int64_t copies) {
    return run_slabs((packing){.panels = panels, .packed = (float *)packed, .copies = copies}, dw,
                     unpack_slabs);
}
