#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"

#include <math.h>

enum {
    LONGEST_CHUNK = 6,
    ANTIALIASED_FILTERS = 2 /* how far resize.cu puts them after the plain ones */
};

/* A thread's share of the output, and the size of a block, as they measured best on an H100. */
typedef struct tiling {
    int channels, rows, threads;
} tiling;

static const tiling plain_tiling = {.channels = BXI_CUDA_WIDEST_CELL, .rows = 1, .threads = 128};
static const tiling interpolation_tilings[] = {
    [BX_LAYOUT_ROW_MAJOR] = {.channels = 4, .rows = 4, .threads = 256},
    [BX_LAYOUT_CHANNELS_LAST] = {.channels = BXI_CUDA_WIDEST_CELL, .rows = 2, .threads = 256}};

static bxi_cuda_sampling sampling_of(const bxi_resize_attrs *attrs, int axis) {
    double step = attrs->step[axis];
    return (bxi_cuda_sampling){.step = step,
                               .centre = attrs->align_corners && !attrs->antialias ? 0 : 0.5,
                               .inverse_step = step > 0 ? 1 / step : 1e300,
                               .stretch = attrs->antialias && step > 1 ? step : 1};
}

/* The taps of the last axis that a thread takes at once: all of them, if they are few. */
static int chunk_of(const bxi_resize_attrs *attrs, const bxi_cuda_sampling *sampling, bool transposed) {
    double inputs = attrs->filter == BXI_FILTER_CUBIC ? 4 : attrs->filter == BXI_FILTER_LINEAR ? 2 : 1;
    double taps = inputs * sampling->stretch * (transposed ? sampling->inverse_step : 1);
    return (int)fmin(fmax(ceil(taps), 2), LONGEST_CHUNK);
}

bx_status bxi_cuda_resize(bxi_launcher *launcher, const bxi_launch *launch) {
    bxi_resize_attrs attrs = *(const bxi_resize_attrs *)launch->attrs;
    bool transposed = launch->kernel == BXI_KERNEL_RESIZE_GRAD, is_nearest = attrs.filter < BXI_FILTER_LINEAR;
    if (is_nearest) attrs.antialias = false;
    const bxi_array *x = transposed ? launch->out : launch->in, *y = transposed ? launch->in : launch->out;
    bxi_cuda_resize_arguments arguments = {.x = bxi_cuda_images_of(x), .y = bxi_cuda_images_of(y)};
    for (int axis = 0; axis < x->shape.rank - 2; axis++)
        arguments.axes[bxi_cuda_image_axis(x, axis)] = sampling_of(&attrs, axis);

    bool has_few_taps = attrs.filter == BXI_FILTER_LINEAR || x->shape.rank < BXI_CUDA_IMAGE_RANK;
    bool is_general = transposed || attrs.antialias || (!is_nearest && !has_few_taps);
    const char *name = is_general ? "resize" : is_nearest ? "resize_nearest" : "interpolate";
    tiling tile =
        is_general || is_nearest ? plain_tiling : interpolation_tilings[bxi_array_nearest_layout(y)];
    bxi_cuda_template kernel =
        bxi_cuda_images_begin(launch, bxi_cuda_resize_text, name, tile.channels, &arguments.cells);
    bxi_cuda_set_number(&kernel, "FILTER", attrs.filter + (attrs.antialias ? ANTIALIASED_FILTERS : 0));
    if (is_general) {
        bxi_cuda_set_number(&kernel, "TRANSPOSED", transposed);
        bxi_cuda_set_number(&kernel, "CHUNK",
                            chunk_of(&attrs, &arguments.axes[BXI_CUDA_IMAGE_RANK - 1], transposed));
    } else if (!is_nearest) {
        arguments.rows = bxi_cuda_cells_take_rows(&arguments.cells, launcher->gpu, tile.rows);
        bool is_adjacent =
            attrs.filter == BXI_FILTER_LINEAR && arguments.x.strides[BXI_CUDA_IMAGE_RANK - 1] == 1;
        bxi_cuda_set_number(&kernel, "ADJACENT", is_adjacent);
    }

    bxi_cuda_grid grid = {bxi_cuda_divide_up(arguments.cells.count, tile.threads), tile.threads, 1};
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}
