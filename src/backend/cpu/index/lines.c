#include "backend/cpu/index/lines.h"

#include "backend/cpu/parallel.h"

#include <stdlib.h>

enum {
    LEAST_BUNDLE_LINES = 16
};

typedef struct line_job {
    const bxi_line_walk *walk;
    int count;
    bxi_loop_nest nest; /* of every axis but the lines' own */
    int64_t bundle_lines, bundles_across, parts;
} line_job;

static void visit_bundles(const void *context, int thread, int64_t begin, int64_t end) {
    const line_job *job = context;
    const bxi_line_walk *walk = job->walk;
    const bxi_loop_nest *nest = &job->nest;
    int last = nest->rank - 1;
    int64_t length = walk->arrays[0]->shape.dims[walk->axis], part_length = bxi_divide_up(length, job->parts);
    void *data[BXI_MOST_LINE_ARRAYS];
    for (int i = 0; i < job->count; i++) data[i] = bxi_array_data(walk->arrays[i]);
    for (int64_t task = begin; task < end; task++) {
        int64_t index[BX_MAX_RANK], rest = task / job->parts;
        bxi_bundle bundle = {.begin = task % job->parts * part_length, .thread = thread};
        bundle.end = bxi_smaller(bundle.begin + part_length, length);
        index[last] = rest % job->bundles_across * job->bundle_lines;
        bundle.lines = bxi_smaller(job->bundle_lines, nest->dims[last] - index[last]);
        rest /= job->bundles_across;
        for (int axis = last - 1; axis >= 0; axis--) {
            index[axis] = rest % nest->dims[axis];
            rest /= nest->dims[axis];
        }
        for (int i = 0; i < job->count; i++) {
            int64_t offset = 0;
            for (int axis = 0; axis <= last; axis++) offset += index[axis] * nest->strides[i][axis];
            bundle.tiles[i] = (bxi_tile){.data = bxi_advance(data[i], offset, walk->arrays[i]->dtype),
                                         .row = walk->arrays[i]->strides[walk->axis],
                                         .column = nest->strides[i][last]};
        }
        walk->visit(walk->context, &bundle);
    }
}

void bxi_walk_lines(const bxi_line_walk *walk) {
    line_job job = {.walk = walk, .bundle_lines = 1, .parts = 1};
    bxi_array arrays[BXI_MOST_LINE_ARRAYS];
    const bxi_array *first = walk->arrays[0];
    arrays[job.count++] = *first;
    for (; job.count < BXI_MOST_LINE_ARRAYS && walk->arrays[job.count]; job.count++)
        arrays[job.count] = *walk->arrays[job.count];
    bxi_loop across = {.shape = first->shape};
    across.shape.dims[walk->axis] = 1;
    bxi_loop_nest_build(&job.nest, &across, arrays, job.count, NULL, 0);

    int last = job.nest.rank - 1;
    int64_t width = job.nest.dims[last], others = job.nest.rows / width,
            length = first->shape.dims[walk->axis];
    if (length == 1 || llabs(job.nest.strides[0][last]) < llabs(first->strides[walk->axis])) {
        job.bundle_lines = BXI_MOST_BUNDLE_LINES;
        while (!walk->divisible && job.bundle_lines > LEAST_BUNDLE_LINES &&
               others * bxi_divide_up(width, job.bundle_lines) < walk->threads)
            job.bundle_lines /= 2;
    }
    job.bundles_across = bxi_divide_up(width, job.bundle_lines);
    int64_t bundles = others * job.bundles_across;
    if (walk->divisible && bundles < 4 * (int64_t)walk->threads)
        job.parts = bxi_smaller(walk->threads, length);
    bxi_parallel(walk->threads, bundles * job.parts, visit_bundles, &job);
}
