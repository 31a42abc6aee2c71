/*
 * Training across processes, which mpirun or srun starts. A loop becomes data-parallel with:
 *
 *     bx_dist *group = bx_dist_join(NULL);
 *     bx_dist_share_module(group, model);
 *     ...
 *         bx_optimizer_step(optimizer, bx_dist_backward(group, tape, loss, bx_dim(x, 0)));
 *     ...
 *     bx_dist_leave(group);
 *
 * A call that communicates is a collective: every rank of the group makes it, in the same order, and from one
 * thread at a time. If a rank waits longer than the timeout, or MPI or NCCL fails, the call is
 * BX_ERROR_NETWORK, as is every later one. The program should then exit, and the launcher ends the others.
 */
#ifndef BORAX_DIST_H
#define BORAX_DIST_H

#include <borax/gradient.h>
#include <borax/module.h>

BX_BEGIN_DECLS

/* ---- Groups ---- */

/** A group of processes, its ranks. No scope owns one. */
typedef struct bx_dist bx_dist;

typedef struct bx_dist_opts {
    size_t size;
    double timeout_seconds; /**< the longest wait for another rank; 600 by default */
    size_t bucket_bytes;    /**< of the gradients that are sent together; 25 MiB by default */
    bool keep_threads;      /**< leave bx_get_threads alone, as OMP_NUM_THREADS also asks */
} bx_dist_opts;

/**
 * The group of all the processes that were launched together. It loads libborax_dist, starts MPI unless the
 * program has, and lowers this thread's bx_get_threads to its share of the machine's cores. A launched
 * process joins once. Without a launcher the group is this process alone, and needs no MPI.
 *
 * NULL on failure; BX_ERROR_UNSUPPORTED says what to install.
 */
BX_API bx_dist *bx_dist_join(const bx_dist_opts *opts);

/** A new group of the ranks that give the same `color`, which is 0 or more, in order. NULL on failure. */
BX_API bx_dist *bx_dist_split(bx_dist *group, int color);

/**
 * Waits for the other ranks, and frees the group even if that fails. Leaving the group from bx_dist_join ends
 * all communication, and stops MPI if Borax started it. NULL is ignored.
 */
BX_API bx_status bx_dist_leave(bx_dist *group); /* @takes group */

/** Gives the group up without waiting, for a rank that has failed and is about to exit. NULL is ignored. */
BX_API void bx_dist_abandon(bx_dist *group); /* @takes group */

/** From 0 to size - 1. These four take NULL for a process that is alone. */
BX_API int bx_dist_rank(const bx_dist *group);
BX_API int bx_dist_size(const bx_dist *group);

/** This process's place among all those on its machine. */
BX_API int bx_dist_local_rank(const bx_dist *group);

/** The GPU of its local rank, wrapping round if there are too few, or without a GPU the CPU. */
BX_API bx_device bx_dist_device(const bx_dist *group);

/*
 * ---- Collectives ----
 *
 * `x` has one shape, dtype and kind of device on all ranks, and each rank keeps to one GPU. The result has
 * its dtype and device. They work under every transform, and bx_compile keeps them in order, used or not. The
 * gradient is that of the sum of all the ranks' losses, and computing it is a collective too.
 */

typedef enum bx_dist_reduction {
    BX_DIST_SUM = 0,
    BX_DIST_MEAN = 1, /**< integers give f32 */
    BX_DIST_MAX = 2,  /**< these two have no gradient, and pass a NaN on */
    BX_DIST_MIN = 3,
} bx_dist_reduction;

/** Combines the ranks' tensors element by element, half types in f32. Bools take only the last two. */
BX_API bx_tensor *bx_dist_all_reduce(bx_dist *group, bx_tensor *x, bx_dist_reduction reduction);

/** The tensor that rank `root` gives. */
BX_API bx_tensor *bx_dist_broadcast(bx_dist *group, bx_tensor *x, int root);

/** The ranks' tensors stacked in order: [size, ...]. */
BX_API bx_tensor *bx_dist_all_gather(bx_dist *group, bx_tensor *x);

/** Joins them along axis 0, whose size may differ by rank. bx_compile and bx_vmap refuse it. */
BX_API bx_tensor *bx_dist_concat(bx_dist *group, bx_tensor *x);

/** Waits, at once and without waiting for a GPU, until every rank has called it. */
BX_API bx_status bx_dist_barrier(bx_dist *group);

/* ---- Data-parallel training ---- */

/**
 * Gives every rank the values that rank 0's module has, and generators that draw differently on each rank.
 * Modules whose variables differ in shape or dtype are BX_ERROR_SHAPE. Call it again after loading.
 */
BX_API bx_status bx_dist_share_module(bx_dist *group, bx_module *module);

/**
 * bx_backward for the mean loss over all the ranks' samples. `loss` is the mean over this rank's `samples`,
 * which may be none. Every rank records the same inputs, and gets the same gradients. They are summed in
 * buckets, each of which is sent as soon as the backward pass has filled it.
 */
BX_API bx_grads *bx_dist_backward(bx_dist *group, bx_tape *tape, bx_tensor *loss, int64_t samples);

/**
 * Makes the module's batch norms train on the statistics of all the ranks' samples, so that a forward pass in
 * BX_MODE_TRAIN is a collective. A NULL group undoes that.
 */
BX_API bx_status bx_dist_sync_batch_norm(bx_dist *group, bx_module *module);

BX_END_DECLS

#endif
