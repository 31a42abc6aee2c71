/* Copying the short runs of bytes that windows are made of. */
#ifndef BORAX_BACKEND_CPU_VECTOR_NARROW_RUNS_H
#define BORAX_BACKEND_CPU_VECTOR_NARROW_RUNS_H

#include "backend/cpu/vector/lanes.h"
#include "backend/cpu/vector/narrow_primitives.h"

typedef uint8_t byte_vector __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias));

/* `count` is less than a whole vector. */
SPECIALISED void copy_last_bytes(char *target, const char *source, int64_t count, uint8_t flip) {
#if VECTOR_BYTES == 64
    __mmask64 mask = (1ULL << count) - 1;
    _mm512_mask_storeu_epi8(target, mask,
                            (__m512i)((byte_vector)_mm512_maskz_loadu_epi8(mask, source) ^ flip));
#else
    typedef uint64_t eight __attribute__((aligned(1), may_alias));
    const int64_t size = sizeof(eight);
    for (int64_t i = 0; i < count && count < size; i++) target[i] = (char)(source[i] ^ flip);
    /* The last piece overlaps the one before it. */
    for (int64_t i = 0; i < count && count >= size; i += size) {
        int64_t at = bxi_smaller(i, count - size);
        *(eight *)(target + at) = *(const eight *)(source + at) ^ flip * (UINT64_MAX / UINT8_MAX);
    }
#endif
}

static void copy_runs(const bxi_run_copy *given) {
    const bxi_run_copy copy = *given;
    int64_t whole = copy.bytes / VECTOR_BYTES * VECTOR_BYTES;
    for (int64_t run = 0; run < copy.count; run++) {
        char *target = copy.target + run * copy.target_step;
        const char *source = copy.source + run * copy.source_step;
        for (int64_t i = 0; i < whole; i += VECTOR_BYTES)
            *(byte_vector *)(target + i) = *(const byte_vector *)(source + i) ^ copy.flip;
        if (whole < copy.bytes)
            copy_last_bytes(target + whole, source + whole, copy.bytes - whole, copy.flip);
    }
}

#endif
