/* Depthwise convolution of channels-last rows, for a vector of channels and a few pixels at a time. */
#ifndef BORAX_BACKEND_CPU_VECTOR_DEPTHWISE_H
#define BORAX_BACKEND_CPU_VECTOR_DEPTHWISE_H

#include "backend/cpu/vector/finish.h"

enum {
    RUN_PIXELS = 8,
    WIDEST_UNROLLED = 7,
};

/* Loads each input once, and adds it to every output of the run that reads it. */
SPECIALISED void add_unrolled_row(F32_vector *sums, const bxi_depthwise_row *row, const float *in,
                                  const float *weights, int64_t start, int64_t lanes, const int window,
                                  const int stride) {
    F32_vector taps[WIDEST_UNROLLED];
    UNROLLED(k, window) taps[k] = *(const F32_vector *)(weights + k * row->padded_channels);
    int64_t offset = start * row->channels;
    UNROLLED(j, (RUN_PIXELS - 1) * stride + window) {
        if (__builtin_expect((uint64_t)offset < (uint64_t)(row->in_width * row->channels), 1)) {
            F32_vector value = load_words(in + offset, lanes);
            UNROLLED(i, RUN_PIXELS) {
                if (j >= i * stride && j < i * stride + window) sums[i] += value * taps[j - i * stride];
            }
        }
        offset += row->channels;
    }
}

SPECIALISED void add_any_row(F32_vector *sums, const bxi_depthwise_row *row, const float *in,
                             const float *weights, int64_t start, int64_t lanes) {
    for (int64_t k = 0; k < row->window; k++) {
        F32_vector tap = *(const F32_vector *)(weights + k * row->padded_channels);
        UNROLLED(i, RUN_PIXELS) {
            int64_t column = start + i * row->stride + k * row->dilation;
            if ((uint64_t)column < (uint64_t)row->in_width)
                sums[i] += tap * load_words(in + column * row->channels, lanes);
        }
    }
}

/* A `window` of zero stands for any window, stride and dilation. */
SPECIALISED void convolve_run(const bxi_depthwise_row *row, int64_t left, int64_t x, int64_t lanes,
                              const int window, const int stride) {
    F32_vector sums[RUN_PIXELS], bias = bias_at(&row->finish, x, lanes);
    UNROLLED(i, RUN_PIXELS) sums[i] = bias;
    int64_t start = left * row->stride - row->pad;
    for (int64_t y = 0; y < row->height; y++) {
        const float *in = row->in + y * row->row_step + x;
        const float *weights = row->weights + y * row->window * row->padded_channels + x;
        if (window)
            add_unrolled_row(sums, row, in, weights, start, lanes, window, stride);
        else
            add_any_row(sums, row, in, weights, start, lanes);
    }
    UNROLLED(i, RUN_PIXELS) {
        if (left + i < row->out_width)
            store_finished(&row->finish, row->out + (left + i) * row->channels + x, sums[i], lanes);
    }
}

#define DEFINE_DEPTHWISE(window, stride)                                                                     \
    static void depthwise_##window##_by_##stride(const bxi_depthwise_row *given) {                           \
        const bxi_depthwise_row row = *given;                                                                \
        for (int64_t left = 0; left < row.out_width; left += RUN_PIXELS)                                     \
            EACH_VECTOR(x, row.channels, convolve_run(&row, left, x, lanes, window, stride));                \
    }
#define DEPTHWISE_ENTRY(window, stride) [window][stride] = depthwise_##window##_by_##stride,
#define DEPTHWISE_SHAPES(ROW) ROW(3, 1) ROW(3, 2) ROW(5, 1) ROW(5, 2) ROW(7, 1)

DEPTHWISE_SHAPES(DEFINE_DEPTHWISE)
DEFINE_DEPTHWISE(0, 0)

static void depthwise_row(const bxi_depthwise_row *row) {
    static void (*const unrolled[WIDEST_UNROLLED + 1][3])(const bxi_depthwise_row *) = {
        DEPTHWISE_SHAPES(DEPTHWISE_ENTRY)};
    bool listed = row->dilation == 1 && row->window <= WIDEST_UNROLLED && row->stride <= 2 &&
                  unrolled[row->window][row->stride];
    (listed ? unrolled[row->window][row->stride] : depthwise_0_by_0)(row);
}

#endif
