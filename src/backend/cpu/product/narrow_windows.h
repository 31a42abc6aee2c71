/* Copying a convolution's windows of bytes or bf16 into the rows of a matrix. */
#ifndef BORAX_BACKEND_CPU_PRODUCT_NARROW_WINDOWS_H
#define BORAX_BACKEND_CPU_PRODUCT_NARROW_WINDOWS_H

#include "backend/cpu/parallel.h"
#include "backend/cpu/product/windows.h"
#include "backend/cpu/vector/narrow_primitives.h"

/* Sizes are in bytes. */
typedef struct bxi_narrow_windows {
    bxi_window_axis axes[BXI_MAX_SPATIAL];
    const char *images;  /* channels-last, from the group's first channel on */
    const char *padding; /* stands for every pixel outside them */
    int64_t pixel_bytes, group_bytes, pitch;
    uint8_t flip;
    void (*copy_runs)(const bxi_run_copy *copy);
} bxi_narrow_windows;

/* Writes a row [tap, channel] for each of the windows, which are numbered through the whole batch. */
void bxi_copy_windows(const bxi_narrow_windows *windows, bxi_range numbers, char *rows);

#endif
