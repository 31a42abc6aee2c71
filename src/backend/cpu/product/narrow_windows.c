#include "backend/cpu/product/narrow_windows.h"

/* One row of the image, and one row of the taps of some windows that lie side by side. */
typedef struct meeting {
    const char *row; /* NULL in the padding */
    bxi_range outputs;
    char *target; /* for the first of those */
} meeting;

/* Those of the outputs for which the taps from `first` to `last` all lie in the image. */
static bxi_range outputs_inside(const bxi_window_axis *axis, bxi_range outputs, int64_t first, int64_t last) {
    while (outputs.begin < outputs.end && bxi_window_cell(axis, outputs.begin, first) < 0) outputs.begin++;
    while (outputs.begin < outputs.end && bxi_window_cell(axis, outputs.end - 1, last) >= axis->inputs)
        outputs.end--;
    return outputs;
}

/* The taps are neighbours in memory, and for these outputs all lie in the image, or all in the padding. */
static void copy_taps(const bxi_narrow_windows *windows, const meeting *at, bxi_range outputs, bxi_range taps,
                      bool is_inside) {
    if (outputs.begin == outputs.end) return;
    const bxi_window_axis *axis = &windows->axes[2];
    bxi_run_copy copy = {.target = at->target + (outputs.begin - at->outputs.begin) * windows->pitch +
                                   taps.begin * windows->group_bytes,
                         .target_step = windows->pitch,
                         .source = windows->padding,
                         .count = bxi_range_length(outputs),
                         .bytes = bxi_range_length(taps) * windows->group_bytes,
                         .flip = windows->flip};
    if (is_inside) {
        copy.source = at->row + bxi_window_cell(axis, outputs.begin, taps.begin) * windows->pixel_bytes;
        copy.source_step = axis->stride * windows->pixel_bytes;
    }
    windows->copy_runs(&copy);
}

static void copy_tap_by_tap(const bxi_narrow_windows *windows, const meeting *at, bxi_range outputs) {
    for (int64_t tap = 0; tap < windows->axes[2].size && outputs.begin < outputs.end; tap++) {
        bxi_range one = {tap, tap + 1}, inside = {outputs.begin, outputs.begin};
        if (at->row) inside = outputs_inside(&windows->axes[2], outputs, tap, tap);
        copy_taps(windows, at, (bxi_range){outputs.begin, inside.begin}, one, false);
        copy_taps(windows, at, inside, one, true);
        copy_taps(windows, at, (bxi_range){inside.end, outputs.end}, one, false);
    }
}

/* Away from the edges, a whole row of a window is usually one run. */
static void copy_meeting(const bxi_narrow_windows *windows, const meeting *at) {
    const bxi_window_axis *axis = &windows->axes[2];
    bxi_range whole = {at->outputs.begin, at->outputs.begin};
    if (at->row && axis->dilation == 1 && windows->group_bytes == windows->pixel_bytes)
        whole = outputs_inside(axis, at->outputs, 0, axis->size - 1);
    copy_tap_by_tap(windows, at, (bxi_range){at->outputs.begin, whole.begin});
    copy_taps(windows, at, whole, (bxi_range){0, axis->size}, true);
    copy_tap_by_tap(windows, at, (bxi_range){whole.end, at->outputs.end});
}

static void copy_output_row(const bxi_narrow_windows *windows, int64_t row, meeting at) {
    const bxi_window_axis *depth = &windows->axes[0], *height = &windows->axes[1], *width = &windows->axes[2];
    int64_t slice = row / height->outputs, image = slice / depth->outputs;
    for (int64_t i = 0; i < depth->size; i++)
        for (int64_t j = 0; j < height->size; j++, at.target += width->size * windows->group_bytes) {
            int64_t z = bxi_window_cell(depth, slice % depth->outputs, i);
            int64_t y = bxi_window_cell(height, row % height->outputs, j);
            bool is_inside = (uint64_t)z < (uint64_t)depth->inputs && (uint64_t)y < (uint64_t)height->inputs;
            int64_t first_pixel = ((image * depth->inputs + z) * height->inputs + y) * width->inputs;
            at.row = is_inside ? windows->images + first_pixel * windows->pixel_bytes : NULL;
            copy_meeting(windows, &at);
        }
}

void bxi_copy_windows(const bxi_narrow_windows *windows, bxi_range numbers, char *rows) {
    int64_t width = windows->axes[2].outputs;
    for (int64_t next = numbers.begin; next < numbers.end;) {
        bxi_range outputs = bxi_range_from(next % width, numbers.end - next, width);
        copy_output_row(
            windows, next / width,
            (meeting){.outputs = outputs, .target = rows + (next - numbers.begin) * windows->pitch});
        next += bxi_range_length(outputs);
    }
}
