/*
 * What the parameters of all kernels are made of. Both the host's C and the kernels' CUDA C++ read a file
 * whose name ends in _shared.h, so it includes nothing: what it builds on must come before it.
 */
#ifndef BORAX_CUDA_RUNTIME_COMMON_SHARED_H
#define BORAX_CUDA_RUNTIME_COMMON_SHARED_H

enum {
    BXI_CUDA_WARP = 32,
    BXI_CUDA_BLOCK = 256,
    BXI_CUDA_LARGEST_BLOCK = 512,
    BXI_CUDA_RANK = 8,
};

/* How a thread reaches several neighbouring elements. */
typedef enum bxi_cuda_access {
    BXI_ACCESS_STRIDED = 0,
    BXI_ACCESS_PACKED, /* contiguous and aligned */
    BXI_ACCESS_SAME,   /* stride zero */
} bxi_cuda_access;

/* A size, with what divides a number below 2^31 by it in one multiplication. */
typedef struct bxi_cuda_axis {
    long long size;
    unsigned multiplier, shift;
} bxi_cuda_axis;

/* A kernel that meets an index outside [-size, size) writes it, then `site`, to `note`. */
typedef struct bxi_cuda_bounds {
    volatile long long *note;
    long long size, site;
} bxi_cuda_bounds;

/* A number of a loop program, as its instruction's compute type. */
typedef union bxi_cuda_scalar {
    double as_f64;
    float as_f32;
    long long as_i64;
    int as_i32;
} bxi_cuda_scalar;

enum {
    BXI_CUDA_EPILOGUE_RANK = 5,
    BXI_CUDA_EPILOGUE_INPUTS = 4,
    BXI_CUDA_EPILOGUE_SCALARS = 16,
};

/* What an epilogue that is embedded in a kernel reads; see epilogue.h. */
typedef struct bxi_cuda_epilogue_arguments {
    struct {
        long long origin; /* an address, or for an array without storage its offset */
        long long strides[BXI_CUDA_EPILOGUE_RANK];
    } inputs[BXI_CUDA_EPILOGUE_INPUTS];
    bxi_cuda_scalar scalars[BXI_CUDA_EPILOGUE_SCALARS];
} bxi_cuda_epilogue_arguments;

/* Describes an array to Hopper's tensor memory accelerator; see tensor_map.h. */
typedef struct __attribute__((aligned(128))) bxi_cuda_tensor_map {
    unsigned long long words[16];
} bxi_cuda_tensor_map;

#endif
