/* Stores that bypass the caches. They do not first read what they overwrite, which halves the traffic. */
#ifndef BORAX_BACKEND_CPU_VECTOR_STREAMS_H
#define BORAX_BACKEND_CPU_VECTOR_STREAMS_H

#include "backend/cpu/vector/lanes.h"

/* `target` is aligned. */
SPECIALISED void stream_vector(void *target, F32_vector value) {
#if VECTOR_BYTES == 64
    _mm512_stream_ps(target, value);
#elif VECTOR_BYTES == 32
    _mm256_stream_ps(target, value);
#else
    *(unaligned_vector *)target = value;
#endif
}

static inline void stream_bytes(void *target, const void *source, size_t bytes) {
    char *out = target;
    const char *in = source;
    size_t done = (size_t)bxi_smaller((int64_t)(-(uintptr_t)target % 64), (int64_t)bytes);
    if (done) memcpy(out, in, done);
    for (size_t end = done + (bytes - done) / 64 * 64; done < end; done += VECTOR_BYTES)
        stream_vector(out + done, *(const unaligned_vector *)(in + done));
    if (done < bytes) memcpy(out + done, in + done, bytes - done);
}

#endif
