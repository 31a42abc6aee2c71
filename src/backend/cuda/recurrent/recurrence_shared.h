/* The recurrent kernels' parameters. Both the host's C and the kernels' CUDA C++ read this file. */
#ifndef BORAX_CUDA_RECURRENT_RECURRENCE_SHARED_H
#define BORAX_CUDA_RECURRENT_RECURRENCE_SHARED_H

/* A persistent block has a thread for each of its units and samples: a lane and a warp. */
enum {
    BXI_TEAM_UNITS = 32,
    BXI_TEAM_SAMPLES = 8,
    BXI_TEAM_THREADS = BXI_TEAM_UNITS * BXI_TEAM_SAMPLES,
};

/* The units in a block's tile of fused_step.cu. */
enum {
    BXI_FUSED_UNITS = 8,
    BXI_FUSED_GRADIENT_UNITS = 16,
};

/* Strides are in elements, and zero along an axis that the array lacks. An absent array has no data. */
typedef struct bxi_cuda_sequence {
    void *data;
    long long time, sample, cell, feature;
} bxi_cuda_sequence;

/* The arrays are those of core/recurrence.h. */
typedef struct bxi_cuda_recurrence_arguments {
    bxi_cuda_sequence steps, lengths, hidden, memory, result_grad, saved_before;
    bxi_cuda_sequence result, end_hidden, end_memory, before, trace, share_grad;
    long long step_count, samples, cells, units;
    int is_reversed[2]; /* for even and odd cells: whether the walk starts at the last time */

    /* For one step at a time: the product's left factor, which the kernel writes, and its result. */
    bxi_cuda_sequence factor, product;
    long long step;

    const void *weight; /* row-major */

    /* For a persistent kernel. */
    unsigned *mail; /* zeroed */
    int first_team;
} bxi_cuda_recurrence_arguments;

#endif
