/* The span loops for the type T. POSITION is an integer as wide. spans.h includes this for each type. */

#define CELLS TYPED(cells)
#define POSITIONS TYPED(positions)
typedef T CELLS __attribute__((vector_size(VECTOR_BYTES)));
typedef POSITION POSITIONS __attribute__((vector_size(VECTOR_BYTES)));

SPECIALISED CELLS TYPED(load_cells)(const T *source, int64_t lanes) {
    return (CELLS)load_words(source, lanes * WORDS_IN(T));
}

SPECIALISED POSITIONS TYPED(is_nan)(CELLS cells) {
    CELLS same = cells;
    return (POSITIONS)(cells != same);
}

/* Computes `vectors` vectors of one output cell, each with `lanes` lanes in use. */
SPECIALISED void TYPED(combine_span)(const bxi_span_pass *pass, const bxi_axis_filter *filter, bxi_span span,
                                     const T *in, T *out, const int vectors, int64_t lanes,
                                     const span_kind kind) {
    const T lowest = IS_FLOAT ? (T)pass->lowest.real : (T)pass->lowest.integer;
    CELLS totals[SPAN_VECTORS];
    UNROLLED(i, vectors) {
        totals[i] = (kind == MAXIMUM ? lowest : 0) - (CELLS){0};
        if (pass->accumulate) totals[i] = TYPED(load_cells)(out + i * lanes, lanes);
    }
    for (int64_t k = 0; k < span.count; k++) {
        const T *cell = in + (span.first - pass->origin + k * filter->step) * pass->in_stride;
        const T weight =
            kind == MAXIMUM ? 1 : (T)(pass->scale * filter->weights[span.weight + k * filter->weight_step]);
        if (kind == SUM_WITH_GAPS && weight == 0) continue;
        UNROLLED(i, vectors) {
            CELLS value = TYPED(load_cells)(cell + i * lanes, lanes);
            if (kind == MAXIMUM)
                totals[i] = SELECT((POSITIONS)(value > totals[i]) | TYPED(is_nan)(value), value, totals[i]);
            else
                totals[i] += value * weight;
        }
    }
    UNROLLED(i, vectors) store_words(out + i * lanes, (F32_vector)totals[i], lanes * WORDS_IN(T));
}

SPECIALISED void TYPED(combine_spans)(const bxi_span_pass *given, const span_kind kind) {
    /* Copies, which stores cannot alias. */
    const bxi_span_pass pass = *given;
    const bxi_axis_filter filter = *pass.filter;
    const int64_t whole = LANES_OF(T);
    const T *in = pass.in;
    for (int64_t cell = 0; cell < pass.count; cell++) {
        const bxi_span span = filter.spans[pass.first + cell];
        T *out = (T *)pass.out + cell * pass.lanes;
        int64_t x = 0;
        for (; x + SPAN_VECTORS * whole <= pass.lanes; x += SPAN_VECTORS * whole)
            TYPED(combine_span)(&pass, &filter, span, in + x, out + x, SPAN_VECTORS, whole, kind);
        for (; x + whole <= pass.lanes; x += whole)
            TYPED(combine_span)(&pass, &filter, span, in + x, out + x, 1, whole, kind);
        if (x < pass.lanes)
            TYPED(combine_span)(&pass, &filter, span, in + x, out + x, 1, pass.lanes - x, kind);
    }
}

static void TYPED(span_maxima)(const bxi_span_pass *pass) {
    TYPED(combine_spans)(pass, MAXIMUM);
}

#if IS_FLOAT
static void TYPED(span_sums)(const bxi_span_pass *pass) {
    TYPED(combine_spans)(pass, WEIGHTED_SUM);
}

static void TYPED(span_sums_with_gaps)(const bxi_span_pass *pass) {
    TYPED(combine_spans)(pass, SUM_WITH_GAPS);
}
#endif

SPECIALISED void TYPED(argmax_lanes)(const bxi_window_argmax *window, int64_t x, int64_t lanes) {
    const T *in = (const T *)window->in + x;
    const int64_t *counts = window->counts, *steps = window->steps;
    CELLS maxima = TYPED(load_cells)(in + window->first * window->lanes, lanes);
    POSITIONS found = (POSITION)window->first - (POSITIONS){0};
    for (int64_t i = 0; i < counts[0]; i++)
        for (int64_t j = 0; j < counts[1]; j++)
            for (int64_t k = 0, at = window->first + i * steps[0] + j * steps[1]; k < counts[2];
                 k++, at += steps[2]) {
                CELLS cell = TYPED(load_cells)(in + at * window->lanes, lanes);
                POSITIONS is_new = ~((POSITIONS)(cell <= maxima) | TYPED(is_nan)(maxima));
                maxima = SELECT(is_new, cell, maxima);
                found = SELECT(is_new, (POSITION)at - (POSITIONS){0}, found);
            }
    _Alignas(VECTOR_BYTES) int64_t wide[LANES_OF(T)];
    EACH_LANE(i, LANES_OF(T)) wide[i] = found[i];
    for (int64_t i = 0; i < lanes; i += LANES_OF(I64))
        STORE_LANES(I64, window->positions + x + i, LOAD_LANES(I64, wide + i, LANES_OF(I64)),
                    bxi_smaller(LANES_OF(I64), lanes - i));
}

static void TYPED(window_argmax)(const bxi_window_argmax *window) {
    int64_t x = 0;
    for (; x + LANES_OF(T) <= window->lanes; x += LANES_OF(T)) TYPED(argmax_lanes)(window, x, LANES_OF(T));
    if (x < window->lanes) TYPED(argmax_lanes)(window, x, window->lanes - x);
}

#undef T
#undef POSITION
#undef TYPED
#undef IS_FLOAT
#undef CELLS
#undef POSITIONS
