/*
 * A launcher serves one launch of the backend: it runs Borax's own kernels, and owns their scratch memory.
 *
 * A dry run takes the same path, but only notes the kernels that it would run. Its arrays need no memory,
 * and without a stream it needs no GPU either.
 */
#ifndef BORAX_CUDA_JIT_LAUNCHER_H
#define BORAX_CUDA_JIT_LAUNCHER_H

#include "backend/cuda/jit/compile.h"
#include "backend/cuda/runtime/common_shared.h"
#include "backend/cuda/runtime/stream.h"
#include "base/text.h"
#include "core/kernel.h"
#include "cuda_texts.h"

enum {
    BXI_CUDA_MOST_SCRATCH = 48,
    BXI_CUDA_PACK_BYTES = 16,
    BXI_CUDA_BUSY_THREADS = 1024, /* per multiprocessor, to keep the memory busy */
};

/* The start of a struct whose `size` bytes, padding included, say which kernel is meant. */
typedef struct bxi_kernel_spec {
    void (*write)(const struct bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry);
    uint32_t size;
    uint32_t shared_bytes;         /* dynamic shared memory per block, up to the GPU's most_shared_bytes */
    uint32_t cluster_blocks;       /* that share each other's shared memory, from Hopper on; zero for none */
    bool rounds_products;          /* forbids fused multiply-adds */
    bool starts_early;             /* it calls await_predecessor before it touches memory */
    bool needs_exact_architecture; /* it is built as for sm_90a, which wgmma needs */
    bool is_cooperative;           /* its blocks wait for each other, so all must be resident at once */
} bxi_kernel_spec;

typedef struct bxi_kernel_specs {
    bxi_kernel_spec **items;
    size_t count, capacity;
} bxi_kernel_specs;

typedef struct bxi_launcher {
    const bxi_gpu *gpu;
    bxi_stream *stream;
    bxi_kernel_specs *dry_run; /* where a dry run notes its kernels; NULL for real work */
    bxi_storage *scratch[BXI_CUDA_MOST_SCRATCH];
    int scratch_count;
} bxi_launcher;

typedef bx_status bxi_cuda_kernel_function(bxi_launcher *launcher, const bxi_launch *launch);

/* Releases the scratch memory, and passes the status on. */
bx_status bxi_launcher_finish(bxi_launcher *launcher, bx_status status);

/* Takes over a reference until the launcher ends, even on failure. NULL stands for a failed allocation. */
bx_status bxi_launcher_hold(bxi_launcher *launcher, bxi_storage *storage);

/* These give memory that lasts as long as the launcher: to a dense array, or plain. Zero bytes give NULL. */
bx_status bxi_cuda_scratch_array(bxi_launcher *launcher, bxi_array *array);
bx_status bxi_cuda_scratch(bxi_launcher *launcher, size_t bytes, void **data);

typedef struct bxi_cuda_grid {
    int64_t blocks;
    int x, y; /* threads per block */
} bxi_cuda_grid;

/* Queues a kernel whose one parameter is a copy of `*arguments`. */
bx_status bxi_cuda_run(bxi_launcher *launcher, const bxi_kernel_spec *spec, bxi_cuda_grid grid,
                       void *arguments);

/*
 * Whether a kernel may read the array before it waits for those before it. In a graph, weights that it has
 * not written so far are as they were when it started.
 */
bool bxi_cuda_is_settled(const bxi_launcher *launcher, const bxi_array *array);

/* Lowers `*blocks` to what the GPU holds at once of that kernel. A dry run leaves it. */
bx_status bxi_cuda_limit_to_resident(bxi_launcher *launcher, const bxi_kernel_spec *spec, int threads,
                                     int64_t *blocks);

/* Compiles a spec into the kernel cache. With `function`, also loads it on the GPU, which is current. */
bx_status bxi_cuda_build(const bxi_gpu *gpu, const bxi_kernel_spec *spec, CUfunction *function);

/* Builds what a dry run noted, on several threads, and empties the list. With `loads`, the GPU is current. */
bx_status bxi_cuda_build_noted(const bxi_gpu *gpu, bxi_kernel_specs *specs, bool loads);
void bxi_kernel_specs_clear(bxi_kernel_specs *specs);

/* Has `run` queue a launch, waits, and gives the time that the GPU spent on it. */
bx_status bxi_cuda_time(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch),
                        double *seconds);

/* Appends common_shared.h and common.cu. */
void bxi_cuda_write_prelude(bxi_text *source);

/* What the kernels call a dtype. */
const char *bxi_cuda_type_name(bx_dtype dtype);

/* ---- Sizes and addresses ---- */

static inline int64_t bxi_cuda_divide_up(int64_t count, int64_t unit) {
    return (count + unit - 1) / unit;
}

static inline int64_t bxi_cuda_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t bxi_cuda_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

/* The least power of two that is at least `count`. */
static inline int64_t bxi_cuda_power_above(int64_t count) {
    return count <= 1 ? 1 : INT64_C(1) << (64 - __builtin_clzll((uint64_t)count - 1));
}

static inline bxi_cuda_grid bxi_cuda_grid_of(int64_t threads) {
    return (bxi_cuda_grid){
        .blocks = bxi_cuda_divide_up(threads, BXI_CUDA_BLOCK), .x = BXI_CUDA_BLOCK, .y = 1};
}

bxi_cuda_axis bxi_cuda_axis_of(int64_t size);

/* Whether the array's count or offsets need more than 32 bits. */
bool bxi_cuda_is_wide(const bxi_array *array);

/* A number as kernels take it, for an instruction of that dtype. */
bxi_cuda_scalar bxi_cuda_scalar_of(bxi_number number, bx_dtype dtype);

/* The first element's address. A storage that has no memory yet counts as aligned. */
static inline uintptr_t bxi_cuda_address(const bxi_array *array) {
    uintptr_t base = array->storage ? (uintptr_t)array->storage->data : 0;
    return base + (uintptr_t)array->offset * bx_dtype_size(array->dtype);
}

/* Whether packs of `width` elements along an axis are contiguous and aligned, given those strides. */
bool bxi_cuda_packs(const bxi_array *array, const int64_t *strides, int rank, int axis, int width);

#endif
