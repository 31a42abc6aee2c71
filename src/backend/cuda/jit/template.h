/* Kernels that are C++ templates in the .cu files, with parameters given by name. */
#ifndef BORAX_CUDA_JIT_TEMPLATE_H
#define BORAX_CUDA_JIT_TEMPLATE_H

#include "backend/cuda/jit/epilogue.h"
#include "backend/cuda/jit/launcher.h"

enum {
    BXI_CUDA_MOST_SOURCES = 10,
    BXI_CUDA_MOST_NUMBERS = 18,
    BXI_CUDA_MOST_WIDTHS = 4,
};

typedef struct bxi_cuda_number {
    const char *name; /* a literal */
    int64_t value;
} bxi_cuda_number;

/*
 * Stands for a kernel that is declared as
 *
 *     template <class Given, TYPE(T), TYPE(Offset), NUMBER(WIDTH)> __global__ void name(const Arguments args)
 *
 * with any of the types and numbers below, in any order. It calls await_predecessor before it touches memory.
 */
typedef struct bxi_cuda_template {
    bxi_kernel_spec spec; /* for its shared memory, cluster and target; the rest is filled in */
    const char *name;
    const char *sources[BXI_CUDA_MOST_SOURCES]; /* in order, after common_shared.h and common.cu */
    bx_dtype dtype, index_dtype;                /* T and Index */
    int64_t wide;                               /* whether Offset is i64 rather than i32 */
    int32_t wgmma_widths[BXI_CUDA_MOST_WIDTHS]; /* of the products of T that it makes; see wgmma.h */
    bxi_cuda_number numbers[BXI_CUDA_MOST_NUMBERS];
    bxi_embedded_epilogue epilogue;
} bxi_cuda_template;

/* Adds a number, or changes the one of that name. */
void bxi_cuda_set_number(bxi_cuda_template *kernel, const char *name, int64_t value);

/* Completes the kernel's spec, and gives it. */
const bxi_kernel_spec *bxi_cuda_spec_of(bxi_cuda_template *kernel);

bx_status bxi_cuda_run_template(bxi_launcher *launcher, bxi_cuda_template *kernel, bxi_cuda_grid grid,
                                void *arguments);

#endif
