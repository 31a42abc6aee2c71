/* Where the time goes, op by op. */
#ifndef BORAX_PROFILE_H
#define BORAX_PROFILE_H

#include <borax/base.h>

#include <stdio.h>

BX_BEGIN_DECLS

typedef struct bx_profile bx_profile;

/**
 * Starts timing the ops that this thread runs, backward passes included. Each op waits for its device, so on
 * a GPU the times add up to more than an unprofiled run takes. A compiled function runs op by op meanwhile.
 * No scope owns the profile. NULL on failure.
 */
BX_API bx_profile *bx_profile_begin(void);

/** Stops timing, on the thread that began. NULL is ignored. */
BX_API void bx_profile_end(bx_profile *profile);

/** Set `size` before asking for it. */
typedef struct bx_profile_entry {
    size_t size;
    const char *op; /**< valid while the profile lives */
    uint64_t calls, launches;
    double seconds;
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
