/*
 * The transforms of Winograd's F(4x4, 3x3), each applied down the columns of a tile and then along its rows.
 * The points are 0, +-NEAR, +-FAR and infinity; these lose several times less than the textbook's 1 and 2.
 */
#ifndef BORAX_BACKEND_CPU_VECTOR_WINOGRAD_H
#define BORAX_BACKEND_CPU_VECTOR_WINOGRAD_H

#include "backend/cpu/vector/finish.h"

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* The denominators of Lagrange's interpolation, which go with the filters. */
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

typedef F32_vector line[BXI_TILE_INPUTS];

SPECIALISED void input_line(line out, const line in) {
    F32_vector near_even = in[4] - FAR2 * in[2], near_odd = in[3] - FAR2 * in[1];
    F32_vector far_even = in[4] - NEAR2 * in[2], far_odd = in[3] - NEAR2 * in[1];
    out[0] = NEAR2 * FAR2 * in[0] + (in[4] - (NEAR2 + FAR2) * in[2]);
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = NEAR2 * FAR2 * in[1] + (in[5] - (NEAR2 + FAR2) * in[3]);
}

SPECIALISED void output_line(line out, const line in) {
    F32_vector near_even = in[1] + in[2], near_odd = in[1] - in[2];
    F32_vector far_even = in[3] + in[4], far_odd = in[3] - in[4];
    out[0] = in[0] + near_even + far_even;
    out[1] = NEAR * near_odd + FAR * far_odd;
    out[2] = NEAR2 * near_even + FAR2 * far_even;
    out[3] = NEAR2 * NEAR * near_odd + (FAR2 * FAR * far_odd + in[5]);
}

SPECIALISED void transposed_output_line(line out, const line in) {
    F32_vector near_even = in[0] + NEAR2 * in[2], near_odd = in[1] + NEAR2 * in[3];
    F32_vector far_even = in[0] + FAR2 * in[2], far_odd = in[1] + FAR2 * in[3];
    out[0] = in[0];
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = in[3];
}

SPECIALISED void filter_line(line out, const line in) {
    F32_vector near_even = NEAR_SCALE * (in[0] + NEAR2 * in[2]),
               far_even = FAR_SCALE * (in[0] + FAR2 * in[2]);
    out[0] = ZERO_SCALE * in[0];
    out[1] = near_even + NEAR_SCALE * NEAR * in[1];
    out[2] = near_even - NEAR_SCALE * NEAR * in[1];
    out[3] = far_even + FAR_SCALE * FAR * in[1];
    out[4] = far_even - FAR_SCALE * FAR * in[1];
    out[5] = in[2];
}

SPECIALISED void transposed_filter_line(line out, const line in) {
    F32_vector near_even = NEAR_SCALE * (in[1] + in[2]), far_even = FAR_SCALE * (in[3] + in[4]);
    out[0] = ZERO_SCALE * in[0] + (near_even + far_even);
    out[1] = NEAR_SCALE * NEAR * (in[1] - in[2]) + FAR_SCALE * FAR * (in[3] - in[4]);
    out[2] = NEAR2 * near_even + (FAR2 * far_even + in[5]);
}

/* From a square of side `from` to one of side `to`. `load` and `store` see `cell`, and `store` sees `value`.
 */
#define TRANSFORM_SQUARE(transform_line, from, to, load, store)                                              \
    do {                                                                                                     \
        line columns[from], given, result;                                                                   \
        UNROLLED(j, from) {                                                                                  \
            UNROLLED(i, from) {                                                                              \
                const int64_t cell = i * (from) + j;                                                         \
                given[i] = (load);                                                                           \
            }                                                                                                \
            transform_line(columns[j], given);                                                               \
        }                                                                                                    \
        UNROLLED(i, to) {                                                                                    \
            UNROLLED(j, from) given[j] = columns[j][i];                                                      \
            transform_line(result, given);                                                                   \
            UNROLLED(j, to) {                                                                                \
                const int64_t cell = i * (to) + j;                                                           \
                const F32_vector value = result[j];                                                          \
                store;                                                                                       \
            }                                                                                                \
        }                                                                                                    \
    } while (0)

SPECIALISED F32_vector *point_at(bxi_points points, int64_t item, int64_t point, int64_t x) {
    return (F32_vector *)(points.data + item * points.item_stride + x + point * points.point_stride);
}

SPECIALISED void find_pixels(float **pixels, const bxi_tile_transform *job, int64_t tile, const int side) {
    for (int cell = 0; cell < side * side; cell++)
        pixels[cell] = job->pixels.pointers[cell * job->pixels.tap_stride + tile] + job->pixels.offset;
}

#define DEFINE_TO_POINTS(name, transform_line, side)                                                         \
    static void name(const bxi_tile_transform *job) {                                                        \
        const bxi_points points = job->points;                                                               \
        for (int64_t tile = 0; tile < job->tiles; tile++) {                                                  \
            float *pixels[(side) * (side)];                                                                  \
            find_pixels(pixels, job, tile, side);                                                            \
            EACH_VECTOR(x, job->channels,                                                                    \
                        TRANSFORM_SQUARE(transform_line, side, BXI_TILE_INPUTS,                              \
                                         load_words(pixels[cell] + x, lanes),                                \
                                         *point_at(points, tile, cell, x) = value));                         \
        }                                                                                                    \
    }

DEFINE_TO_POINTS(inputs_to_points, input_line, BXI_TILE_INPUTS)
DEFINE_TO_POINTS(outputs_to_points, transposed_output_line, BXI_TILE_OUTPUTS)

SPECIALISED void finish_tile(const bxi_finish *finish, bxi_points points, int64_t tile, float *const *pixels,
                             const float *unused, int64_t x, int64_t lanes) {
    F32_vector bias = bias_at(finish, x, lanes);
    TRANSFORM_SQUARE(output_line, BXI_TILE_INPUTS, BXI_TILE_OUTPUTS, *point_at(points, tile, cell, x),
                     if (pixels[cell] != unused)
                         store_finished(finish, pixels[cell] + x, value + bias, lanes));
}

static void points_to_outputs(const bxi_tile_transform *job) {
    const bxi_points points = job->points;
    const bxi_finish finish = job->finish;
    const float *unused = job->unused + job->pixels.offset;
    for (int64_t tile = 0; tile < job->tiles; tile++) {
        float *pixels[BXI_TILE_OUTPUTS * BXI_TILE_OUTPUTS];
        find_pixels(pixels, job, tile, BXI_TILE_OUTPUTS);
        EACH_VECTOR(x, job->channels, finish_tile(&finish, points, tile, pixels, unused, x, lanes));
    }
}

static void filters_to_points(const bxi_filter_transform *given_job) {
    const bxi_filter_transform job = *given_job;
    for (int64_t row = 0; row < job.count; row++)
        for (int64_t x = 0; x < job.width; x += LANES)
            TRANSFORM_SQUARE(filter_line, 3, BXI_TILE_INPUTS, *point_at(job.taps, row, cell, x),
                             *point_at(job.points, row, cell, x) = value);
}

static void points_to_filters(const bxi_filter_transform *given_job) {
    const bxi_filter_transform job = *given_job;
    for (int64_t row = 0; row < job.count; row++)
        for (int64_t x = 0; x < job.width; x += LANES)
            TRANSFORM_SQUARE(transposed_filter_line, BXI_TILE_INPUTS, 3, *point_at(job.points, row, cell, x),
                             *point_at(job.taps, row, cell, x) += value);
}

#endif
