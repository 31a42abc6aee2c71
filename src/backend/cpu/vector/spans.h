/* Combining spans of cells along one axis: the inner loops of pooling and resizing. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SPANS_H
#define BORAX_BACKEND_CPU_VECTOR_SPANS_H

#include "backend/cpu/vector/lanes.h"

#include <math.h>

enum {
    SPAN_VECTORS = 4
};

typedef enum span_kind {
    WEIGHTED_SUM,
    SUM_WITH_GAPS,
    MAXIMUM,
} span_kind;

#define T F32
#define POSITION I32
#define TYPED(name) name##_F32
#define IS_FLOAT 1
#include "backend/cpu/vector/typed_spans.h"

#define T F64
#define POSITION I64
#define TYPED(name) name##_F64
#define IS_FLOAT 1
#include "backend/cpu/vector/typed_spans.h"

#define T I32
#define POSITION I32
#define TYPED(name) name##_I32
#define IS_FLOAT 0
#include "backend/cpu/vector/typed_spans.h"

#define T I64
#define POSITION I64
#define TYPED(name) name##_I64
#define IS_FLOAT 0
#include "backend/cpu/vector/typed_spans.h"

/* Maxima of narrow types, as they are stored. `beats` compares the cell `a` with the maximum so far, `b`. */
#define DEFINE_NARROW_MAXIMA(type, least, beats)                                                             \
    static void span_maxima_##type(const bxi_span_pass *pass) {                                              \
        const int64_t lanes = pass->lanes;                                                                   \
        for (int64_t cell = 0; cell < pass->count; cell++) {                                                 \
            const bxi_span span = pass->filter->spans[pass->first + cell];                                   \
            __typeof__(type) *out = (type *)pass->out + cell * lanes;                                        \
            if (!pass->accumulate && !span.count) EACH_LANE(x, lanes) out[x] = (least);                      \
            for (int64_t k = 0; k < span.count; k++) {                                                       \
                const type *in = (const type *)pass->in +                                                    \
                                 (span.first - pass->origin + k * pass->filter->step) * pass->in_stride;     \
                const type *before = k || pass->accumulate ? out : in;                                       \
                EACH_LANE(x, lanes) {                                                                        \
                    type a = in[x], b = before[x];                                                           \
                    out[x] = (beats) ? a : b;                                                                \
                }                                                                                            \
            }                                                                                                \
        }                                                                                                    \
    }

/* An integer that is ordered as a bf16 is, with NaN above all. */
SPECIALISED int16_t rank_of_bf16(BF16 bits) {
    int16_t size = (int16_t)(bits & INT16_MAX), signed_size = (int16_t)((int16_t)bits < 0 ? -size : size);
    return (int16_t)(size > (int16_t)bxi_float_to_bf16(INFINITY) ? INT16_MAX : signed_size);
}

DEFINE_NARROW_MAXIMA(U8, 0, a > b)
DEFINE_NARROW_MAXIMA(I8, INT8_MIN, a > b)
DEFINE_NARROW_MAXIMA(BF16, bxi_float_to_bf16(-INFINITY), rank_of_bf16(a) > rank_of_bf16(b))

#endif
