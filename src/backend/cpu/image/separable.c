/*
 * Depth and height are filtered first, which combines whole rows, and then the width, which combines cells.
 * A channels-last cell is a pixel's channels. Row-major rows are transposed in bands, so that a cell holds
 * one element of each row. Either way, both steps work on whole vectors.
 */
#include "backend/cpu/image/separable.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/loop/tile.h"
#include "backend/cpu/parallel.h"
#include "backend/cpu/staging.h"
#include "base/error.h"
#include "base/memory.h"

enum {
    BAND_ROWS = 16,
    PIECE_ELEMENTS = 4096, /* of a row at a time, so that the intermediate stays in the first-level cache */
    LEAST_PIECE_CELLS = 8,
    LEAST_STREAMED_ROW = 64,
};

/* The outputs [first, first + count) of a row, and the inputs [origin, origin + reach) that they read. */
typedef struct piece {
    int64_t first, count, origin, reach;
} piece;

typedef void span_combiner(const bxi_span_pass *pass);

typedef struct filtering {
    const bxi_separable *filters;
    bx_dtype dtype;
    span_combiner *combine;
    const void *in;
    void *out;
    int64_t channels; /* in a cell of the arrays */
    int64_t rows, band_rows, piece_cells, pieces;
    bool streams;
    char *scratch;
    size_t buffer_bytes; /* each thread has two buffers */
} filtering;

static piece piece_at(const filtering *job, int64_t number) {
    const bxi_axis_filter *width = &job->filters->axes[2];
    piece part = {.first = number * job->piece_cells, .origin = width->inputs};
    part.count = bxi_smaller(job->piece_cells, width->outputs - part.first);
    int64_t end = 0;
    for (const bxi_span *span = width->spans + part.first, *last = span + part.count; span < last; span++) {
        if (!span->count) continue;
        part.origin = bxi_smaller(part.origin, span->first);
        end = bxi_larger(end, span->first + (span->count - 1) * width->step + 1);
    }
    part.origin = bxi_smaller(part.origin, end);
    part.reach = end - part.origin;
    return part;
}

static void combine_rows(const filtering *job, int64_t row, piece part, void *target) {
    const bxi_axis_filter *depth = &job->filters->axes[0], *height = &job->filters->axes[1];
    int64_t slice = row / height->outputs, plane = slice / depth->outputs;
    bxi_span layers = depth->spans[slice % depth->outputs];
    bxi_span_pass pass = {.filter = height,
                          .first = row % height->outputs,
                          .count = 1,
                          .lanes = part.reach * job->channels,
                          .in = job->in,
                          .in_stride = job->filters->axes[2].inputs * job->channels,
                          .out = target,
                          .lowest = job->filters->lowest};
    if (!layers.count) {
        pass.filter = depth;
        pass.first = slice % depth->outputs;
        job->combine(&pass);
    }
    for (int64_t k = 0; k < layers.count; k++) {
        int64_t layer = plane * depth->inputs + layers.first + k * depth->step;
        pass.in = bxi_advance(job->in, layer * height->inputs * pass.in_stride + part.origin * job->channels,
                              job->dtype);
        pass.scale = depth->weights ? depth->weights[layers.weight + k * depth->weight_step] : 1;
        pass.accumulate = k > 0;
        job->combine(&pass);
    }
}

static void combine_cells(const filtering *job, piece part, int64_t lanes, const void *source, void *target) {
    job->combine(&(bxi_span_pass){.filter = &job->filters->axes[2],
                                  .first = part.first,
                                  .count = part.count,
                                  .lanes = lanes,
                                  .in = source,
                                  .origin = part.origin,
                                  .in_stride = lanes,
                                  .out = target,
                                  .scale = 1,
                                  .lowest = job->filters->lowest});
}

/* A task is one piece of one band. */
static void filter_pieces(const void *context, int thread, int64_t begin, int64_t end) {
    const filtering *job = context;
    char *first = job->scratch + 2 * (size_t)thread * job->buffer_bytes, *second = first + job->buffer_bytes;
    bxi_tile_map *move = bxi_cpu_primitives()->moves[bxi_element_size(job->dtype)];
    int64_t out_width = job->filters->axes[2].outputs;
    piece part = {0};
    for (int64_t task = begin; task < end; task++) {
        if (task == begin || job->pieces > 1) part = piece_at(job, task % job->pieces);
        int64_t top = task / job->pieces * job->band_rows,
                rows = bxi_smaller(job->band_rows, job->rows - top);
        void *out = bxi_advance(job->out, (top * out_width + part.first) * job->channels, job->dtype);
        for (int64_t i = 0; i < rows; i++)
            combine_rows(job, top + i, part, bxi_advance(first, i * part.reach, job->dtype));
        if (rows == 1) {
            combine_cells(job, part, job->channels, first, job->streams ? second : out);
        } else {
            if (part.reach)
                move((bxi_tile[]){{.data = second, .row = 1, .column = rows},
                                  {.data = first, .row = part.reach, .column = 1}},
                     rows, part.reach);
            combine_cells(job, part, rows, second, first);
            bxi_tile target = job->streams ? (bxi_tile){.data = second, .row = part.count, .column = 1}
                                           : (bxi_tile){.data = out, .row = out_width, .column = 1};
            move((bxi_tile[]){target, {.data = first, .row = 1, .column = rows}}, rows, part.count);
        }
        for (int64_t i = 0; job->streams && i < rows; i++)
            bxi_cpu_primitives()->stream(bxi_advance(out, i * out_width, job->dtype),
                                         bxi_advance(second, i * part.count, job->dtype),
                                         (size_t)(part.count * job->channels) * bxi_element_size(job->dtype));
    }
}

/* Whether some span has a weight of zero, as a cubic filter has for the neighbours of a cell that it hits. */
static bool has_gaps(const bxi_axis_filter *filter) {
    for (const bxi_span *span = filter->spans; span < filter->spans + filter->outputs; span++)
        for (int64_t k = 0; k < span->count && (k == 0 || filter->weight_step); k++)
            if (filter->weights[span->weight + k * filter->weight_step] == 0) return true;
    return false;
}

static span_combiner *combiner_for(const bxi_separable *filters, bx_dtype dtype) {
    const bxi_primitives *primitives = bxi_cpu_primitives();
    if (filters->rule == BXI_TAKE_MAXIMUM) return primitives->span_maxima[dtype];
    for (int i = 0; i < BXI_MAX_SPATIAL; i++)
        if (has_gaps(&filters->axes[i])) return primitives->span_sums_with_gaps[dtype];
    return primitives->span_sums[dtype];
}

static bx_status filter_dense(const bxi_launch *launch) {
    const bxi_separable *filters = launch->attrs;
    const bxi_array *in = launch->in, *out = launch->out;
    const bxi_axis_filter *width = &filters->axes[2];
    bool last = bxi_array_has_layout(in, BX_LAYOUT_CHANNELS_LAST) &&
                bxi_array_has_layout(out, BX_LAYOUT_CHANNELS_LAST);
    filtering job = {
        .filters = filters,
        .dtype = out->dtype,
        .combine = combiner_for(filters, out->dtype),
        .in = bxi_array_data(in),
        .out = bxi_array_data(out),
        .channels = last ? out->shape.dims[1] : 1,
    };
    if (!job.combine)
        return bxi_fail(BX_ERROR_DTYPE, "a weighted sum needs floats, not %s", bx_dtype_name(out->dtype));
    job.rows = bxi_array_numel(out) / (width->outputs * job.channels);
    job.band_rows = job.channels == 1 ? bxi_smaller(BAND_ROWS, job.rows) : 1;
    int64_t lanes = job.channels * job.band_rows;
    job.piece_cells =
        bxi_larger(PIECE_ELEMENTS / lanes / bxi_divide_up(width->inputs, width->outputs), LEAST_PIECE_CELLS);
    job.streams =
        bxi_is_worth_streaming(bxi_array_bytes(out)) && width->outputs * job.channels >= LEAST_STREAMED_ROW;
    job.pieces = bxi_divide_up(width->outputs, job.piece_cells);
    int64_t most_cells = bxi_smaller(job.piece_cells, width->outputs);
    for (int64_t i = 0; i < job.pieces; i++) most_cells = bxi_larger(most_cells, piece_at(&job, i).reach);
    job.buffer_bytes = bxi_whole_lines((size_t)(most_cells * lanes) * bxi_element_size(job.dtype));

    int64_t tasks = bxi_divide_up(job.rows, job.band_rows) * job.pieces;
    int threads = bxi_threads_for(tasks, 2 * (double)(bxi_array_numel(in) + bxi_array_numel(out)));
    job.scratch = bxi_cpu_allocate(2 * (size_t)threads * job.buffer_bytes);
    if (!job.scratch) return BX_ERROR_MEMORY;
    bxi_parallel(threads, tasks, filter_pieces, &job);
    bxi_cpu_free(job.scratch);
    return BX_OK;
}

static bx_status keep_one_cell(bxi_axis_filter *filter) {
    filter->spans[0].count = 1;
    filter->weights = bxi_memdup(&(double){1}, sizeof(double));
    return filter->weights ? BX_OK : BX_ERROR_MEMORY;
}

bx_status bxi_separable_build(bxi_separable *filters, const bxi_launch *launch, bxi_axis_builder *build) {
    *filters = (bxi_separable){.lowest = bxi_lowest_number(launch->in->dtype)};
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        bxi_axis_filter *filter = &filters->axes[i];
        int axis = i + launch->in->shape.rank - 2 - BXI_MAX_SPATIAL;
        filter->inputs = axis < 0 ? 1 : launch->in->shape.dims[axis + 2];
        filter->outputs = axis < 0 ? 1 : launch->out->shape.dims[axis + 2];
        filter->step = 1;
        filter->spans = bxi_calloc((size_t)filter->outputs, sizeof *filter->spans);
        if (!filter->spans) return BX_ERROR_MEMORY;
        BXI_TRY(axis < 0 ? keep_one_cell(filter) : build(filter, launch, axis));
    }
    return BX_OK;
}

void bxi_separable_clear(bxi_separable *filters) {
    for (int i = 0; i < BXI_MAX_SPATIAL; i++) {
        free(filters->axes[i].spans);
        free(filters->axes[i].weights);
    }
}

bx_status bxi_separable_run(const bxi_launch *launch, bxi_axis_builder *build, bxi_span_rule rule) {
    bxi_separable filters;
    bx_status status = bxi_separable_build(&filters, launch, build);
    filters.rule = rule;
    bxi_launch planned = *launch;
    planned.attrs = &filters;
    /* An output with one pixel is in both layouts, so the input has the first say. */
    bx_layout layout = bxi_array_nearest_layout(launch->in);
    if (!bxi_array_has_layout(launch->out, layout)) layout = bxi_array_nearest_layout(launch->out);
    bool widens = rule != BXI_TAKE_MAXIMUM || !bxi_cpu_primitives()->span_maxima[launch->in->dtype];
    if (status == BX_OK)
        status = bxi_run_staged(&planned, (bxi_form){.widens = widens, .layout = layout}, filter_dense);
    bxi_separable_clear(&filters);
    return status;
}
