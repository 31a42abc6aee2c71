/* Winograd's transforms. Each is applied down the columns of a tile, and then along its rows. */
#ifndef BORAX_BACKEND_CPU_VECTOR_WINOGRAD_H
#define BORAX_BACKEND_CPU_VECTOR_WINOGRAD_H

#include "backend/cpu/vector/finish.h"

typedef F32_vector line[BXI_LARGE_TILE + 2];

/* ---- F(2x2, 3x3), at the points 0, +-1 and infinity ---- */

SPECIALISED void small_input_line(line out, const line in) {
    out[0] = in[0] - in[2];
    out[1] = in[2] + in[1];
    out[2] = in[2] - in[1];
    out[3] = in[3] - in[1];
}

SPECIALISED void small_output_line(line out, const line in) {
    out[0] = in[0] + in[1] + in[2];
    out[1] = in[1] - in[2] + in[3];
}

SPECIALISED void small_filter_line(line out, const line in) {
    out[0] = in[0];
    out[1] = 0.5F * (in[0] + in[2] + in[1]);
    out[2] = 0.5F * (in[0] + in[2] - in[1]);
    out[3] = in[2];
}

/* ---- F(4x4, 3x3), at 0, +-NEAR, +-FAR and infinity, which lose fewer digits than the usual 1 and 2 ---- */

#define NEAR 0.625F
#define FAR 1.5F
#define NEAR2 (NEAR * NEAR)
#define FAR2 (FAR * FAR)

/* The denominators of Lagrange's interpolation, which go with the filters. */
#define ZERO_SCALE (1 / (NEAR2 * FAR2))
#define NEAR_SCALE (1 / (2 * NEAR2 * (NEAR2 - FAR2)))
#define FAR_SCALE (1 / (2 * FAR2 * (FAR2 - NEAR2)))

SPECIALISED void large_input_line(line out, const line in) {
    F32_vector near_even = in[4] - FAR2 * in[2], near_odd = in[3] - FAR2 * in[1];
    F32_vector far_even = in[4] - NEAR2 * in[2], far_odd = in[3] - NEAR2 * in[1];
    out[0] = NEAR2 * FAR2 * in[0] + (in[4] - (NEAR2 + FAR2) * in[2]);
    out[1] = near_even + NEAR * near_odd;
    out[2] = near_even - NEAR * near_odd;
    out[3] = far_even + FAR * far_odd;
    out[4] = far_even - FAR * far_odd;
    out[5] = NEAR2 * FAR2 * in[1] + (in[5] - (NEAR2 + FAR2) * in[3]);
}

SPECIALISED void large_output_line(line out, const line in) {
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

SPECIALISED void large_filter_line(line out, const line in) {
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

/* ---- Tiles ---- */

/*
 * Transforms a square of side `from` into one of side `to`. The expression `load` gives the input numbered
 * `cell`, and the statement `store` puts `value` in the output numbered `cell`.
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

#define DEFINE_TO_POINTS(name, transform_line, from, to)                                                     \
    static void name(const bxi_tile_transform *job) {                                                        \
        const bxi_points points = job->points;                                                               \
        for (int64_t tile = 0; tile < job->tiles; tile++) {                                                  \
            float *pixels[(from) * (from)];                                                                  \
            find_pixels(pixels, job, tile, from);                                                            \
            EACH_VECTOR(x, job->channels,                                                                    \
                        TRANSFORM_SQUARE(transform_line, from, to, load_words(pixels[cell] + x, lanes),      \
                                         *point_at(points, tile, cell, x) = value));                         \
        }                                                                                                    \
    }

/* Defines large_inputs_to_points, large_points_to_outputs and large_filters_to_points, or the small ones. */
#define DEFINE_TRANSFORMS(size, side)                                                                        \
    DEFINE_TO_POINTS(size##_inputs_to_points, size##_input_line, (side) + 2, (side) + 2)                     \
    SPECIALISED void finish_##size##_tile(const bxi_tile_transform *job, int64_t tile, float *const *pixels, \
                                          int64_t x, int64_t lanes) {                                        \
        const float *unused = job->unused + job->pixels.offset;                                              \
        F32_vector bias = bias_at(&job->finish, x, lanes);                                                   \
        TRANSFORM_SQUARE(size##_output_line, (side) + 2, side, *point_at(job->points, tile, cell, x),        \
                         if (pixels[cell] != unused)                                                         \
                             store_finished(&job->finish, pixels[cell] + x, value + bias, lanes));           \
    }                                                                                                        \
    static void size##_points_to_outputs(const bxi_tile_transform *given_job) {                              \
        const bxi_tile_transform job = *given_job;                                                           \
        for (int64_t tile = 0; tile < job.tiles; tile++) {                                                   \
            float *pixels[(side) * (side)];                                                                  \
            find_pixels(pixels, &job, tile, side);                                                           \
            EACH_VECTOR(x, job.channels, finish_##size##_tile(&job, tile, pixels, x, lanes));                \
        }                                                                                                    \
    }                                                                                                        \
    static void size##_filters_to_points(const bxi_filter_transform *given_job) {                            \
        const bxi_filter_transform job = *given_job;                                                         \
        for (int64_t row = 0; row < job.count; row++)                                                        \
            for (int64_t x = 0; x < job.width; x += LANES)                                                   \
                TRANSFORM_SQUARE(size##_filter_line, 3, (side) + 2, *point_at(job.taps, row, cell, x),       \
                                 *point_at(job.points, row, cell, x) = value);                               \
    }

DEFINE_TRANSFORMS(small, BXI_SMALL_TILE)
DEFINE_TRANSFORMS(large, BXI_LARGE_TILE)
DEFINE_TO_POINTS(outputs_to_points, transposed_output_line, BXI_LARGE_TILE, BXI_LARGE_TILE + 2)

static void points_to_filters(const bxi_filter_transform *given_job) {
    const bxi_filter_transform job = *given_job;
    for (int64_t row = 0; row < job.count; row++)
        for (int64_t x = 0; x < job.width; x += LANES)
            TRANSFORM_SQUARE(transposed_filter_line, BXI_LARGE_TILE + 2, 3,
                             *point_at(job.points, row, cell, x), *point_at(job.taps, row, cell, x) += value);
}

#endif
