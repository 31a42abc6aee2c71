/* Where the time goes, op by op. */
#ifndef BORAX_PROFILE_H
#define BORAX_PROFILE_H

#include <borax/base.h>

#include <stdio.h>

BX_BEGIN_DECLS

typedef struct bx_profile bx_profile;

typedef struct bx_profile_opts {
    size_t size;
    bool by_shape; /**< an entry for each op, dtype and shape, rather than for each op */
} bx_profile_opts;

/**
 * Starts timing the kernels that this thread launches, backward passes included. A compiled function's are
 * launched one by one meanwhile. A GPU times each alone, which adds a few microseconds.
 * A thread has one profile at a time, which no scope owns. NULL on failure.
 */
BX_API bx_profile *bx_profile_begin(const bx_profile_opts *opts);

/** Stops timing, on the thread that began. NULL is ignored. */
BX_API void bx_profile_end(bx_profile *profile);

/** Set `size` before asking for it. */
typedef struct bx_profile_entry {
    size_t size;
    const char *op; /**< valid while the profile lives */
    uint64_t calls, launches;
    double seconds;
    double bytes; /**< of inputs and outputs, counting each element once a call */
    double flops; /**< of products, convolutions and attention, by the direct method */
} bx_profile_entry;

/** An entry per op, which bx_profile_end sorts with the slowest first. */
BX_API size_t bx_profile_count(const bx_profile *profile);
BX_API bx_status bx_profile_at(const bx_profile *profile, size_t index, bx_profile_entry *entry);

/** Writes the entries as a table. */
BX_API bx_status bx_profile_print(const bx_profile *profile, FILE *stream);

/** Ends it if need be. NULL is ignored. */
BX_API void bx_profile_free(bx_profile *profile);

BX_END_DECLS

#endif
