/* Describes arrays [N, C, spatial...] to the kernels that build on images.cu. */
#ifndef BORAX_CUDA_IMAGE_IMAGES_H
#define BORAX_CUDA_IMAGE_IMAGES_H

#include "backend/cuda/jit/template.h"

#include "backend/cuda/image/images_shared.h"

enum {
    BXI_CUDA_WIDEST_CELL = 8
};

bxi_cuda_images bxi_cuda_images_of(const bxi_array *array);

/* The cells of images with those sizes, a cell being `width` channels. */
bxi_cuda_cells bxi_cuda_cells_of(const long long *sizes, int width);

/* Changes the number of cells along one axis. */
void bxi_cuda_cells_set(bxi_cuda_cells *cells, int axis, int64_t size);

/* Makes a cell stand for several rows, up to `most`, as long as that leaves the GPU busy. Gives how many. */
int bxi_cuda_cells_take_rows(bxi_cuda_cells *cells, const bxi_gpu *gpu, int most);

/* Where the kernels keep spatial axis `axis` of an array. */
static inline int bxi_cuda_image_axis(const bxi_array *array, int axis) {
    return BXI_CUDA_IMAGE_RANK - (array->shape.rank - 2) + axis;
}

/* Fills in the spatial axes of `windows`. True if positions in the padded input need 64 bits. */
bool bxi_cuda_windows_of(bxi_cuda_window *windows, const bxi_array *x, const bxi_window *window,
                         const int64_t *sizes);

/* Whether packs of `width` channels are contiguous and aligned. */
bool bxi_cuda_packs_channels(const bxi_array *array, int width);

/* The kernel with its LAYOUT_PARAMETERS chosen, WIDTH being at most `widest`, and the output's cells. */
bxi_cuda_template bxi_cuda_images_begin(const bxi_launch *launch, const char *text, const char *name,
                                        int widest, bxi_cuda_cells *cells);

#endif
