/* Source text to machine code, through the kernel cache on disk. None of this needs a GPU. */
#ifndef BORAX_CUDA_JIT_COMPILE_H
#define BORAX_CUDA_JIT_COMPILE_H

#include "backend/cuda/runtime/device.h"

typedef struct bxi_cuda_source {
    const char *text, *file_name;
    const char *entry; /* the kernel */
    const char *const *flags;
    size_t flag_count;
    bool needs_exact_architecture; /* it uses instructions that later GPUs lack, as with sm_90a */
} bxi_cuda_source;

typedef struct bxi_cuda_digest {
    uint64_t words[2];
} bxi_cuda_digest;

/* Covers the source, its flags, the architecture and the compiler's version. NVRTC is loaded. */
bxi_cuda_digest bxi_cuda_digest_of(const bxi_cuda_source *source, int architecture);

/* A file of the cache, for the caller to check and free, or NULL. Neither of these raises anything. */
void *bxi_cuda_cache_read(const bxi_cuda_digest *digest, size_t *size);
void bxi_cuda_cache_write(const bxi_cuda_digest *digest, const void *data, size_t size);

/* Compiled code, in one allocation for the caller to free. */
typedef struct bxi_cuda_image {
    uint64_t checksum; /* of all that follows */
    bxi_cuda_digest digest;
    uint64_t code_size; /* the entry's symbol follows the code */
    char code[];
} bxi_cuda_image;

static inline const char *bxi_cuda_image_symbol(const bxi_cuda_image *image) {
    return image->code + image->code_size;
}

/* Faults in the source are BX_ERROR_ARGUMENT. */
bx_status bxi_cuda_compile(const bxi_cuda_source *source, int architecture, bxi_cuda_image **image);

/* The kernel on a GPU, whose context is current. It stays loaded for the life of the process. */
bx_status bxi_cuda_load(const bxi_gpu *gpu, const bxi_cuda_source *source, CUfunction *function);

/* How many times this process has run the compiler. */
uint64_t bxi_cuda_compilation_count(void);

#endif
