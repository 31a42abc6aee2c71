/* How complex lines of one length are transformed. */
#ifndef BORAX_BACKEND_CPU_FFT_PLAN_H
#define BORAX_BACKEND_CPU_FFT_PLAN_H

#include "backend/cpu/fft/butterflies.h"
#include "base/object.h"

#include <borax/tensor.h>

/* Counted, and unchanged once made. Stages that it lacks have no length. */
typedef struct bxi_fft_plan {
    bxi_object object;
    int64_t length;
    size_t element;       /* the bytes of a complex number */
    size_t bytes;         /* of its tables */
    void *real_roots;     /* for a real line of twice the length; see `untangle` */
    bxi_fft_stages whole; /* for many lines side by side */

    /* One line as a matrix: its columns are transformed, twiddled and transposed, and then its columns again.
     */
    bxi_fft_stages first, second;
    void *twiddles;

    /* Bluestein's way, for a length with a large prime factor: a convolution with a chirp, at another length.
     */
    struct bxi_fft_plan *padded;
    void *chirp, *chirp_spectrum;
} bxi_fft_plan;

/* A new reference, from a cache. NULL on failure. */
bxi_fft_plan *bxi_fft_plan_for(bx_dtype dtype, int64_t length, bool serves_real_lines);

/* Threads and their memory. Each has a buffer, and they share the spare memory. */
typedef struct bxi_fft_crew {
    const bxi_butterflies *butterflies;
    int threads;
    char *buffers, *spare;
    size_t buffer_bytes;
} bxi_fft_crew;

const bxi_butterflies *bxi_butterflies_for(bx_dtype dtype);

/* What bxi_fft_run needs, for at most a vector of lines. Both are multiples of a cache line. */
size_t bxi_fft_buffer_bytes(const bxi_fft_plan *plan);
size_t bxi_fft_spare_bytes(const bxi_fft_plan *plan, int64_t lines);

void bxi_fft_run(const bxi_fft_plan *plan, const bxi_fft_lines *lines, bxi_fft_crew crew);

#endif
