/* Combining spans of cells along one axis: the inner loops of pooling and resizing. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SPANS_H
#define BORAX_BACKEND_CPU_VECTOR_SPANS_H

#include "backend/cpu/vector/lanes.h"

enum {
    SPAN_VECTORS = 4
};

#define WEIGHT_SUM(k) (pass->scale * filter->weights[span.weight + (k)*filter->weight_step])
#define WEIGHT_MAX(k) 1.0
#define STEP_SUM(type, total, value, weight) ((total) + (value) * (type)(weight))
#define STEP_MAX(type, total, value, weight) SELECT(((value) > (total)) | ((value) != (value)), value, total)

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
            const double weight = WEIGHT_##name(k);                                                          \
            if (weight == 0) continue; /* so that an infinity there gives no NaN */                          \
            const type *cell = in + (span.first - pass->origin + k * filter->step) * pass->in_stride;        \
            UNROLLED(i, vectors) {                                                                           \
                type##_vector value = LOAD_LANES(type, cell + i * lanes, lanes);                             \
                totals[i] = STEP_##name(type, totals[i], value, weight);                                     \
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

/* `position` is the integer type of the same width. */
#define DEFINE_CONTEST(type, position)                                                                       \
    SPECIALISED void contest_lanes_##type(const bxi_contest *contest, int64_t x, int64_t lanes) {            \
        const type *in = (const type *)contest->in + x;                                                      \
        const int64_t *counts = contest->counts, *steps = contest->steps;                                    \
        type##_vector leaders = LOAD_LANES(type, in + contest->first * contest->lanes, lanes);               \
        position##_vector winners = (position)contest->first - (position##_vector){0};                       \
        for (int64_t i = 0; i < counts[0]; i++)                                                              \
            for (int64_t j = 0; j < counts[1]; j++)                                                          \
                for (int64_t k = 0, at = contest->first + i * steps[0] + j * steps[1]; k < counts[2];        \
                     k++, at += steps[2]) {                                                                  \
                    type##_vector cell = LOAD_LANES(type, in + at * contest->lanes, lanes);                  \
                    position##_vector wins = (position##_vector)(~(cell <= leaders) & (leaders == leaders)); \
                    leaders = SELECT(wins, cell, leaders);                                                   \
                    winners = SELECT(wins, (position)at - (position##_vector){0}, winners);                  \
                }                                                                                            \
        _Alignas(VECTOR_BYTES) int64_t wide[LANES_OF(type)];                                                 \
        EACH_LANE(i, LANES_OF(type)) wide[i] = winners[i];                                                   \
        for (int64_t i = 0; i < lanes; i += LANES_OF(I64))                                                   \
            STORE_LANES(I64, contest->winners + x + i, LOAD_LANES(I64, wide + i, LANES_OF(I64)),             \
                        bxi_smaller(LANES_OF(I64), lanes - i));                                              \
    }                                                                                                        \
    static void contest_##type(const bxi_contest *contest) {                                                 \
        int64_t x = 0;                                                                                       \
        for (; x + LANES_OF(type) <= contest->lanes; x += LANES_OF(type))                                    \
            contest_lanes_##type(contest, x, LANES_OF(type));                                                \
        if (x < contest->lanes) contest_lanes_##type(contest, x, contest->lanes - x);                        \
    }

// NOLINTBEGIN(misc-redundant-expression): a value differs from itself if it is NaN
DEFINE_CONTEST(F32, I32)
DEFINE_CONTEST(F64, I64)
DEFINE_CONTEST(I32, I32)
DEFINE_CONTEST(I64, I64)
// NOLINTEND(misc-redundant-expression)

#define COMPUTE_TYPE_ENTRIES(prefix)                                                                         \
    [BX_F32] = prefix##F32, [BX_F64] = prefix##F64, [BX_I32] = prefix##I32, [BX_I64] = prefix##I64

#define SPAN_SUM_ENTRIES [BX_F32] = span_pass_SUM_F32, [BX_F64] = span_pass_SUM_F64
#define SPAN_MAX_ENTRIES COMPUTE_TYPE_ENTRIES(span_pass_MAX_)
#define CONTEST_ENTRIES COMPUTE_TYPE_ENTRIES(contest_)

#endif
