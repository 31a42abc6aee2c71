/* Runs a kernel on the GPU as well as on the CPU, and compares the two. */
#ifndef BORAX_TESTS_CUDA_MIRROR_H
#define BORAX_TESTS_CUDA_MIRROR_H

#include "cpu/arrays.h"

/* Ends the test as skipped unless this build has CUDA and the machine has NVRTC. */
void require_nvrtc(void);

/* On the CPU, where a trial's kernels are only compiled, runs it once. Otherwise as run_trials. */
void mirror_trials(bx_device device, void (*trial)(void), int count);

/* Checks all of each output's storage, within `tolerance` times 1 + an element's size. The CPU's result
 * stays. */
void mirror_launch(bxi_launch launch, double tolerance);

/* As mirror_launch, but prepared first, and replayed from a CUDA graph. */
void mirror_compiled(bxi_launch launch, double tolerance);

/*
 * As mirror_launch, on a GPU, for each candidate of each method that fits a product. One of a library's may
 * instead fail the tuner's check. Gives how many were compared.
 */
int mirror_every_candidate(bxi_launch launch, double tolerance);

/*
 * Likewise for the candidates of one name, even if their method would not have offered them unasked. The GPU
 * seems to have so many multiprocessors, unless that is zero: with few, a small product gives each much to
 * do.
 */
int mirror_candidates_named(const char *name, int processors, bxi_launch launch, double tolerance);

/*
 * Until forcing stops, this thread's products on a GPU run on their candidate of that number, or on their
 * last. Stopping gives the most that any of them had.
 */
void force_candidate(int number);
int stop_forcing(void);

/* Whole numbers from `low` to `high`. Half of these are dense and aligned, as the fast kernels want. */
bxi_array drawn_array(bx_dtype dtype, const bx_shape *shape, int64_t low, int64_t high);

/* Likewise, but always dense in that layout. */
bxi_array drawn_dense(bx_dtype dtype, const bx_shape *shape, bx_layout layout, int64_t low, int64_t high);

#endif
