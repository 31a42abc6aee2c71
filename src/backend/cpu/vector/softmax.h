/* The numerators of one row's softmax, for attention. */
#ifndef BORAX_BACKEND_CPU_VECTOR_SOFTMAX_H
#define BORAX_BACKEND_CPU_VECTOR_SOFTMAX_H

#include "backend/cpu/vector/exp.h"
#include "backend/cpu/vector/finish.h"

SPECIALISED I32_vector lane_numbers(void) {
    I32_vector numbers;
    UNROLLED(i, LANES) numbers[i] = (I32)i;
    return numbers;
}

/* Halves the vector again and again, which is quicker than a pass along it. */
#define FOLD_LANES(vector, expression)                                                                       \
    UNROLLED(level, __builtin_ctz(LANES)) {                                                                  \
        F32_vector a = (vector), b;                                                                          \
        UNROLLED(i, LANES) b[i] = a[i ^ 1 << level];                                                         \
        (vector) = (expression);                                                                             \
    }

static void exponentiate_row(bxi_softmax_row *row) {
    const F32_vector hidden = -INFINITY - (F32_vector){0};
    F32_vector *scores = (F32_vector *)row->scores, peaks = hidden, sums = {0};
    const F32_vector *added = (const F32_vector *)row->added;
    const int64_t vectors = bxi_divide_up(row->length, LANES), seen = row->seen;
    const float scale = row->scale;
    for (int64_t i = 0; i < vectors; i++) {
        F32_vector logits = scores[i] * scale;
        if (added) logits = SELECT(added[i] == hidden, hidden, logits + added[i]);
        if ((i + 1) * LANES > seen) logits = SELECT(lane_numbers() < (I32)(seen - i * LANES), logits, hidden);
        scores[i] = logits;
        /* NaN is passed over here, and reaches the sum instead. */
        peaks = SELECT(logits > peaks, logits, peaks);
    }
    FOLD_LANES(peaks, SELECT(a > b, a, b))
    const float peak = row->peak = peaks[0] == -INFINITY ? 0 : peaks[0];
    for (int64_t i = 0; i < vectors; i++) sums += scores[i] = exp_of(scores[i] - peak);
    FOLD_LANES(sums, a + b)
    row->sum = sums[0];
}

#endif
