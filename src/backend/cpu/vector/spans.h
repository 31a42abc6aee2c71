/* Combining spans of cells along one axis: the inner loops of pooling and resizing. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SPANS_H
#define BORAX_BACKEND_CPU_VECTOR_SPANS_H

#include "backend/cpu/vector/lanes.h"

enum {
    SPAN_VECTORS = 4
};

#define STEP_SUM(type, total, value, k)                                                                      \
    ((total) + (value) * (type)(pass->scale * filter->weights[span.weight + (k)*filter->weight_step]))
#define STEP_MAX(type, total, value, k) SELECT(((value) > (total)) | ((value) != (value)), value, total)

/* A block is `vectors` vectors of one output cell, each with `lanes` lanes in use. */
#define DEFINE_SPAN_PASS(name, type, start)                                                                  \
    SPECIALISED void span_block_##name##_##type(const bxi_span_pass *pass, const bxi_axis_filter *filter,    \
                                                bxi_span span, const type *in, __typeof__(type) *out,        \
                                                const int vectors, int64_t lanes) {                          \
        type##_vector totals[SPAN_VECTORS];                                                                  \
        UNROLLED(i, vectors) {                                                                               \
            totals[i] = (type)(start) - (type##_vector){0};                                                  \
            if (pass->accumulate) totals[i] = LOAD_LANES(type, out + i * lanes, lanes);                      \
        }                                                                                                    \
        for (int64_t k = 0; k < span.count; k++) {                                                           \
            const type *cell = in + (span.first - pass->origin + k * filter->step) * pass->in_stride;        \
            UNROLLED(i, vectors) {                                                                           \
                type##_vector value = LOAD_LANES(type, cell + i * lanes, lanes);                             \
                totals[i] = STEP_##name(type, totals[i], value, k);                                          \
            }                                                                                                \
        }                                                                                                    \
        UNROLLED(i, vectors) STORE_LANES(type, out + i * lanes, totals[i], lanes);                           \
    }                                                                                                        \
    static void span_pass_##name##_##type(const bxi_span_pass *given) {                                      \
        /* Copies, which stores cannot alias. */                                                             \
        const bxi_span_pass pass = *given;                                                                   \
        const bxi_axis_filter filter = *pass.filter;                                                         \
        const int64_t whole = LANES_OF(type);                                                                \
        const type *in = pass.in;                                                                            \
        for (int64_t cell = 0; cell < pass.count; cell++) {                                                  \
            const bxi_span span = filter.spans[pass.first + cell];                                           \
            __typeof__(type) *out = (type *)pass.out + cell * pass.lanes;                                    \
            int64_t x = 0;                                                                                   \
            for (; x + SPAN_VECTORS * whole <= pass.lanes; x += SPAN_VECTORS * whole)                        \
                span_block_##name##_##type(&pass, &filter, span, in + x, out + x, SPAN_VECTORS, whole);      \
            for (; x + whole <= pass.lanes; x += whole)                                                      \
                span_block_##name##_##type(&pass, &filter, span, in + x, out + x, 1, whole);                 \
            if (x < pass.lanes)                                                                              \
                span_block_##name##_##type(&pass, &filter, span, in + x, out + x, 1, pass.lanes - x);        \
        }                                                                                                    \
    }

DEFINE_SPAN_PASS(SUM, F32, 0)
DEFINE_SPAN_PASS(SUM, F64, 0)
DEFINE_SPAN_PASS(MAX, F32, pass->lowest.real)
DEFINE_SPAN_PASS(MAX, F64, pass->lowest.real)
DEFINE_SPAN_PASS(MAX, I32, pass->lowest.integer)
DEFINE_SPAN_PASS(MAX, I64, pass->lowest.integer)

#define DEFINE_CONTEST(type)                                                                                 \
    static void contest_##type(const bxi_contest *contest) {                                                 \
        __typeof__(type) *leaders = contest->leaders;                                                        \
        int64_t *positions = contest->positions;                                                             \
        const int64_t lanes = contest->lanes;                                                                \
        for (int64_t k = 0; k < contest->count; k++) {                                                       \
            const int64_t position = contest->first + k * contest->step;                                     \
            const type *cell = (const type *)contest->in + position * contest->in_stride;                    \
            if (contest->opening && k == 0) {                                                                \
                EACH_LANE(x, lanes) leaders[x] = cell[x];                                                    \
                EACH_LANE(x, lanes) positions[x] = position;                                                 \
                continue;                                                                                    \
            }                                                                                                \
            EACH_LANE(x, lanes) {                                                                            \
                type value = cell[x], leader = leaders[x];                                                   \
                int64_t held = positions[x];                                                                 \
                int64_t wins = !(value <= leader) & (leader == leader);                                      \
                positions[x] = wins ? position : held;                                                       \
                leaders[x] = wins ? value : leader;                                                          \
            }                                                                                                \
        }                                                                                                    \
    }

DEFINE_CONTEST(F32)
DEFINE_CONTEST(F64)
DEFINE_CONTEST(I32)
DEFINE_CONTEST(I64)

#define COMPUTE_TYPE_ENTRIES(prefix)                                                                         \
    [BX_F32] = prefix##F32, [BX_F64] = prefix##F64, [BX_I32] = prefix##I32, [BX_I64] = prefix##I64

#define SPAN_SUM_ENTRIES [BX_F32] = span_pass_SUM_F32, [BX_F64] = span_pass_SUM_F64
#define SPAN_MAX_ENTRIES COMPUTE_TYPE_ENTRIES(span_pass_MAX_)
#define CONTEST_ENTRIES COMPUTE_TYPE_ENTRIES(contest_)

#endif
