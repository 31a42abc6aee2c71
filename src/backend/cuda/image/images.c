#include "backend/cuda/image/images.h"

enum {
    WIDEST_READ = 32,    /* bytes. With more, each load of a warp is spread over too many cache lines */
    SMALL_OUTPUT = 4096, /* elements. Such work takes the time of a launch, so it shares plain kernels */
};

bxi_cuda_images bxi_cuda_images_of(const bxi_array *array) {
    bxi_cuda_images images = {bxi_array_data(array), {1, 1, 1, 1, 1}};
    for (int axis = 0; axis < array->shape.rank; axis++) {
        int place = axis < 2 ? axis : bxi_cuda_image_axis(array, axis - 2);
        images.sizes[place] = array->shape.dims[axis];
        images.strides[place] = array->shape.dims[axis] > 1 ? array->strides[axis] : 0;
    }
    return images;
}

bxi_cuda_cells bxi_cuda_cells_of(const long long *sizes, int width) {
    bxi_cuda_cells cells = {.count = 1};
    for (int axis = 0; axis < BXI_CUDA_IMAGE_RANK; axis++) {
        cells.axes[axis] = bxi_cuda_axis_of(axis == 1 ? sizes[axis] / width : sizes[axis]);
        cells.count *= cells.axes[axis].size;
    }
    return cells;
}

void bxi_cuda_cells_set(bxi_cuda_cells *cells, int axis, int64_t size) {
    cells->count = cells->count / cells->axes[axis].size * size;
    cells->axes[axis] = bxi_cuda_axis_of(size);
}

int bxi_cuda_cells_take_rows(bxi_cuda_cells *cells, const bxi_gpu *gpu, int most) {
    const int axis = BXI_CUDA_IMAGE_RANK - 2;
    int rows = cells->count >= (int64_t)gpu->processors * BXI_CUDA_BUSY_THREADS * most ? most : 1;
    bxi_cuda_cells_set(cells, axis, bxi_cuda_divide_up(cells->axes[axis].size, rows));
    return rows;
}

bool bxi_cuda_windows_of(bxi_cuda_window *windows, const bxi_array *x, const bxi_window *window,
                         const int64_t *sizes) {
    double farthest = 0;
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        windows[bxi_cuda_image_axis(x, axis)] =
            (bxi_cuda_window){sizes[axis], window->stride[axis], window->dilation[axis], window->pad_lo[axis],
                              window->pad_hi[axis]};
        farthest += (double)x->shape.dims[axis + 2] + (double)window->pad_lo[axis] +
                    (double)window->pad_hi[axis] + (double)window->stride[axis] +
                    (double)sizes[axis] * (double)window->dilation[axis];
    }
    return farthest > (double)INT32_MAX / 2;
}

bool bxi_cuda_packs_channels(const bxi_array *array, int width) {
    int64_t strides[BX_MAX_RANK] = {0};
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (array->shape.dims[axis] > 1) strides[axis] = array->strides[axis];
    return bxi_cuda_packs(array, strides, array->shape.rank, 1, width);
}

static bool all_pack_channels(const bxi_launch *launch, int width) {
    for (int i = 0; i < launch->in_count; i++)
        if (!bxi_cuda_packs_channels(&launch->in[i], width) ||
            width * bx_dtype_size(launch->in[i].dtype) > WIDEST_READ)
            return false;
    return bxi_cuda_packs_channels(launch->out, width);
}

/* In row-major images a thread takes several channels too, apart in memory, to share the work of finding
 * taps. */
static int choose_width(const bxi_launch *launch, bool channels_last, int width) {
    if (bxi_array_numel(launch->out) <= SMALL_OUTPUT) return 1;
    int64_t channels = launch->out->shape.dims[1];
    if (channels_last)
        width = (int)bxi_cuda_min(width, BXI_CUDA_PACK_BYTES / (int)bx_dtype_size(launch->in->dtype));
    while (width > 1 && (channels % width || (channels_last && !all_pack_channels(launch, width))))
        width /= 2;
    return width == 1 && channels % 3 == 0 && (!channels_last || channels == 3) ? 3 : width;
}

bxi_cuda_template bxi_cuda_images_begin(const bxi_launch *launch, const char *text, const char *name,
                                        int widest, bxi_cuda_cells *cells) {
    bool channels_last = bxi_array_nearest_layout(launch->out) == BX_LAYOUT_CHANNELS_LAST;
    int width = choose_width(launch, channels_last, widest);
    bool packed = channels_last && width % 2 == 0;
    bxi_cuda_template kernel = {
        .name = name,
        .sources = {bxi_cuda_images_shared_text, bxi_cuda_images_text, text},
        .dtype = launch->in->dtype,
        .wide = bxi_cuda_is_wide(launch->out),
        .numbers = {{"SPATIAL", launch->out->shape.rank - 2},
                    {"CHANNELS_LAST", channels_last},
                    {"WIDTH", width},
                    {"ACCESS", packed ? BXI_ACCESS_PACKED : BXI_ACCESS_STRIDED}},
    };
    for (int i = 0; i < launch->in_count; i++) kernel.wide |= bxi_cuda_is_wide(&launch->in[i]);
    bxi_cuda_images out = bxi_cuda_images_of(launch->out);
    *cells = bxi_cuda_cells_of(out.sizes, width);
    return kernel;
}
