/* What the loops of f32 convolutions share. */
#ifndef BORAX_BACKEND_CPU_VECTOR_FINISH_H
#define BORAX_BACKEND_CPU_VECTOR_FINISH_H

#include "backend/cpu/vector/lanes.h"
#include "backend/cpu/vector/packed_primitives.h"

enum {
    LANES = LANES_OF(F32)
};

/* NaN stays NaN. */
SPECIALISED F32_vector rectified(F32_vector value) {
#if VECTOR_BYTES == 64
    return _mm512_max_ps(_mm512_setzero_ps(), value);
#elif VECTOR_BYTES == 32
    return _mm256_max_ps(_mm256_setzero_ps(), value);
#else
    return (F32_vector)((I32_vector)value & ~(value < 0));
#endif
}

SPECIALISED F32_vector clipped(F32_vector value, float high) {
    F32_vector limit = high - (F32_vector){0};
#if VECTOR_BYTES == 64
    return _mm512_min_ps(limit, rectified(value));
#elif VECTOR_BYTES == 32
    return _mm256_min_ps(limit, rectified(value));
#else
    return SELECT(value > limit, limit, rectified(value));
#endif
}

SPECIALISED F32_vector activated(F32_vector value, bxi_activation activation) {
    if (activation == BXI_ACTIVATION_NONE) return value;
    if (activation == BXI_ACTIVATION_RELU) return rectified(value);
    return activation == BXI_ACTIVATION_RELU6 ? clipped(value, 6)
                                              : value * clipped(value * (1.0F / 6) + 0.5F, 1);
}

SPECIALISED F32_vector bias_at(const bxi_finish *finish, int64_t column, int64_t lanes) {
    return finish->bias ? load_words(finish->bias + column, lanes) : (F32_vector){0};
}

/* `value` has its bias already. */
SPECIALISED void store_finished(const bxi_finish *finish, float *target, F32_vector value, int64_t lanes) {
    if (finish->residual) value += load_words(finish->residual + (target - finish->origin), lanes);
    store_words(target, activated(value, finish->activation), lanes);
}

/* Runs `statement` for each vector of `count` elements, with a constant `lanes` for all but the last. */
#define EACH_VECTOR(x, count, statement)                                                                     \
    do {                                                                                                     \
        int64_t x = 0;                                                                                       \
        for (const int64_t lanes = LANES; (x) + lanes <= (count); (x) += lanes) {                            \
            statement;                                                                                       \
        }                                                                                                    \
        const int64_t lanes = (count) - (x);                                                                 \
        if (lanes) {                                                                                         \
            statement;                                                                                       \
        }                                                                                                    \
    } while (0)

#endif
