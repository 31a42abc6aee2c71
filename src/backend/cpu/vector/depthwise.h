/* Depthwise convolution of channels-last rows, for a vector of channels and a few pixels at a time. */
#ifndef BORAX_BACKEND_CPU_VECTOR_DEPTHWISE_H
#define BORAX_BACKEND_CPU_VECTOR_DEPTHWISE_H

#include "backend/cpu/vector/finish.h"

enum {
    RUN_PIXELS = BXI_DEPTHWISE_RUN,
    WIDEST_UNROLLED = 7,
};

/*
 * The forward pass and the weight gradient go over the same triples of an input, an output and a tap, so they
 * share their loops. Forward adds to the output, and the weight gradient, `correlating`, adds to the tap.
 */
SPECIALISED void add_term(F32_vector input, F32_vector *output, F32_vector *tap, const bool correlating) {
    if (correlating)
        *tap += input * *output;
    else
        *output += input * *tap;
}

typedef enum row_pass {
    CONVOLVING,
    CONVOLVING_BF16,
    CORRELATING,
    ROW_PASSES
} row_pass;

SPECIALISED F32_vector load_input(const bxi_depthwise_row *row, int64_t offset, int64_t lanes,
                                  const row_pass pass) {
    return pass == CONVOLVING_BF16 ? load_bf16((const BF16 *)row->in + offset, lanes)
                                   : load_words((const F32 *)row->in + offset, lanes);
}

/* Loads each input once. `in` is the offset of its row and channel. */
SPECIALISED void add_unrolled_taps(F32_vector *outputs, const bxi_depthwise_row *row, int64_t in,
                                   float *weights, int64_t start, int64_t lanes, const int window,
                                   const int stride, const row_pass pass) {
    const bool correlating = pass == CORRELATING;
    F32_vector taps[WIDEST_UNROLLED];
    UNROLLED(k, window) taps[k] = *(F32_vector *)(weights + k * row->padded_channels);
    int64_t offset = start * row->channels;
    UNROLLED(j, (RUN_PIXELS - 1) * stride + window) {
        if (__builtin_expect((uint64_t)offset < (uint64_t)(row->in_width * row->channels), 1)) {
            F32_vector input = load_input(row, in + offset, lanes, pass);
            UNROLLED(i, RUN_PIXELS) {
                if (j >= i * stride && j < i * stride + window)
                    add_term(input, &outputs[i], &taps[j - i * stride], correlating);
            }
        }
        offset += row->channels;
    }
    if (correlating) UNROLLED(k, window) * (F32_vector *)(weights + k * row->padded_channels) = taps[k];
}

SPECIALISED void add_any_taps(F32_vector *outputs, const bxi_depthwise_row *row, int64_t in, float *weights,
                              int64_t start, int64_t pixels, int64_t lanes, const row_pass pass) {
    const bool correlating = pass == CORRELATING;
    for (int64_t k = 0; k < row->window; k++) {
        F32_vector *tap = (F32_vector *)(weights + k * row->padded_channels);
        UNROLLED(i, RUN_PIXELS) {
            int64_t column = start + i * row->stride + k * row->dilation;
            if ((uint64_t)column < (uint64_t)row->in_width && (!correlating || i < pixels))
                add_term(load_input(row, in + column * row->channels, lanes, pass), &outputs[i], tap,
                         correlating);
        }
    }
}

/* A `window` of zero stands for any window, stride and dilation. */
SPECIALISED void add_run(const bxi_depthwise_row *row, int64_t left, int64_t x, int64_t lanes,
                         const int window, const int stride, const row_pass pass) {
    const bool correlating = pass == CORRELATING;
    F32_vector outputs[RUN_PIXELS], bias = correlating ? (F32_vector){0} : bias_at(&row->finish, x, lanes);
    float *out = row->out + left * row->channels + x;
    UNROLLED(i, RUN_PIXELS)
    outputs[i] = correlating && left + i < row->out_width ? load_words(out + i * row->channels, lanes) : bias;
    int64_t start = left * row->stride - row->pad;
    for (int64_t y = 0; y < row->height; y++) {
        int64_t in = y * row->row_step + x;
        float *weights = row->weights + y * row->window * row->padded_channels + x;
        if (window)
            add_unrolled_taps(outputs, row, in, weights, start, lanes, window, stride, pass);
        else
            add_any_taps(outputs, row, in, weights, start, row->out_width - left, lanes, pass);
    }
    UNROLLED(i, RUN_PIXELS) {
        if (!correlating && left + i < row->out_width)
            store_finished(&row->finish, out + i * row->channels, outputs[i], lanes);
    }
}

/* Defines convolve_3_by_1, correlate_5_by_2 and so on, for a window's width and stride. */
#define DEFINE_ROW(name, window, stride, pass)                                                               \
    static void name##_##window##_by_##stride(const bxi_depthwise_row *given) {                              \
        const bxi_depthwise_row row = *given;                                                                \
        for (int64_t left = 0; left < row.out_width; left += RUN_PIXELS)                                     \
            EACH_VECTOR(x, row.channels, add_run(&row, left, x, lanes, window, stride, pass));               \
    }
#define DEFINE_ROWS(window, stride)                                                                          \
    DEFINE_ROW(convolve, window, stride, CONVOLVING)                                                         \
    DEFINE_ROW(convolve_bf16, window, stride, CONVOLVING_BF16)                                               \
    DEFINE_ROW(correlate, window, stride, CORRELATING)
#define ROWS_ENTRY(window, stride)                                                                           \
    [window][stride] = {convolve_##window##_by_##stride, convolve_bf16_##window##_by_##stride,               \
                        correlate_##window##_by_##stride},
#define DEPTHWISE_SHAPES(ROW) ROW(0, 0) ROW(3, 1) ROW(3, 2) ROW(5, 1) ROW(5, 2) ROW(7, 1)

DEPTHWISE_SHAPES(DEFINE_ROWS)

static void add_row(const bxi_depthwise_row *row, row_pass pass) {
    static void (*const rows[WIDEST_UNROLLED + 1][3][ROW_PASSES])(const bxi_depthwise_row *) = {
        DEPTHWISE_SHAPES(ROWS_ENTRY)};
    bool listed = !row->stops_at_end && row->dilation == 1 && row->window <= WIDEST_UNROLLED &&
                  row->stride <= 2 && rows[row->window][row->stride][0];
    (listed ? rows[row->window][row->stride] : rows[0][0])[pass](row);
}

static void convolve_row(const bxi_depthwise_row *row) {
    add_row(row, row->reads_bf16 ? CONVOLVING_BF16 : CONVOLVING);
}

static void correlate_row(const bxi_depthwise_row *row) {
    add_row(row, CORRELATING);
}

#endif
