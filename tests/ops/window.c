/* Rows for convolution and pooling. */
#include "support/harness.h"

/* What a reference needs to know, with the padding spelt out rather than derived as the library does. */
typedef struct geometry {
    int64_t out[3], stride[3], dilation[3], low[3];
} geometry;

static int64_t or_one(int64_t value) {
    return value ? value : 1;
}

static bx_shape result_shape(const host_array *x, int64_t channels, const geometry *where) {
    bx_shape shape = x->shape;
    shape.dims[1] = channels;
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = where->out[axis - 2];
    return shape;
}

/* Sets the spatial part of `cell` to what `tap` of the window at `at` covers. False if that is padding. */
static bool find_cell(const geometry *where, const bx_shape *image, const int64_t *at, const int64_t *tap,
                      int64_t *cell) {
    bool inside = true;
    for (int axis = 2; axis < image->rank; axis++) {
        cell[axis] = at[axis] * or_one(where->stride[axis - 2]) +
                     tap[axis] * or_one(where->dilation[axis - 2]) - where->low[axis - 2];
        inside &= cell[axis] >= 0 && cell[axis] < image->dims[axis];
    }
    return inside;
}

/* ---- Convolution ---- */

typedef struct conv_case {
    bool transposed, has_bias;
    geometry where;
    bx_conv_opts opts;
} conv_case;

static bx_tensor *run_conv(bx_tensor *const *in, const void *data) {
    const conv_case *self = data;
    bx_conv_opts opts = self->opts;
    opts.size = sizeof opts;
    for (int axis = 0; axis < 3; axis++) {
        opts.stride[axis] = self->where.stride[axis];
        opts.dilation[axis] = self->where.dilation[axis];
    }
    return (self->transposed ? bx_conv_transpose : bx_conv)(in[0], in[1], self->has_bias ? in[2] : NULL,
                                                            &opts);
}

/* Each weight joins a cell of the larger image to one of the smaller; the direction says which is summed
 * into. */
static host_array convolve(const host_array *in, const void *data) {
    const conv_case *self = data;
    const host_array *weight = &in[1];
    int64_t groups = or_one(self->opts.groups), rows = weight->shape.dims[0], columns = weight->shape.dims[1];
    host_array result =
        host_zeros(result_shape(in, self->transposed ? columns * groups : rows, &self->where));
    const host_array *small = self->transposed ? in : &result, *large = self->transposed ? &result : in;
    int64_t at[BX_MAX_RANK], tap[BX_MAX_RANK], cell[BX_MAX_RANK];
    for (int64_t i = 0; i < small->count; i++) {
        host_unravel(&small->shape, i, at);
        for (int64_t j = at[1] * weight->count / rows; j < (at[1] + 1) * weight->count / rows; j++) {
            host_unravel(&weight->shape, j, tap);
            for (int axis = 2; self->opts.flip && axis < weight->shape.rank; axis++)
                tap[axis] = weight->shape.dims[axis] - 1 - tap[axis];
            cell[0] = at[0];
            cell[1] = at[1] / (rows / groups) * columns + tap[1];
            if (!find_cell(&self->where, &large->shape, at, tap, cell)) continue;
            int64_t k = host_position(&large->shape, cell);
            result.at[self->transposed ? k : i] += weight->at[j] * in->at[self->transposed ? i : k];
        }
    }
    for (int64_t i = 0; self->has_bias && i < result.count; i++) {
        host_unravel(&result.shape, i, at);
        result.at[i] += in[2].at[at[1]];
    }
    return result;
}

// clang-format off
#define CONV(...) run_conv, convolve, .data = &(conv_case){false, __VA_ARGS__}
#define TRANSPOSED(...) run_conv, convolve, .data = &(conv_case){true, __VA_ARGS__}

static const op_row convolutions[] = {
    {"conv", CONV(true, {{5, 6}, .low = {1, 1}}, {.pad = {1, 1}}), .inputs = {INPUT(ANY, 3, 5, 6), INPUT(4, 3, 3, 3), INPUT(4)}},
    {"conv/pointwise", CONV(false, {{2, 2}, {2, 2}}), .inputs = {INPUT(ANY, 8, 4, 3), INPUT(8, 8, 1, 1)}},
    {"conv/any_channels", CONV(true, {{3}}), .inputs = {INPUT(2, ANY, 4), INPUT(2, ANY, 2), INPUT(2)}},
    {"conv/low_padding", CONV(false, {{5, 5}, .low = {1, 1}}, {.pad_lo = {1, 1}}), .inputs = {INPUT(ANY, 1, 6, 6), INPUT(1, 1, 3, 3)}},
    {"conv/padding_beyond_kernel", CONV(true, {{7, 4}, {1, 2}, .low = {4, 0}}, {.pad_lo = {4, 0}, .pad_hi = {1, 5}}),
     .inputs = {INPUT(ANY, 2, 3, 4), INPUT(3, 2, 2, 3), INPUT(3)}},
    {"conv/grouped_dilated", CONV(true, {{3, 2}, {2, 1}, {2, 3}, {2, 0}}, {.pad_lo = {2, 0}, .pad_hi = {1, 1}, .groups = 2}),
     .inputs = {INPUT(ANY, 4, 7, 4), INPUT(6, 2, 3, 2), INPUT(6)}},
    {"conv/depthwise", CONV(false, {{3, 2}, {2, 2}, .low = {1, 0}}, {.groups = 4, .same = BX_SAME_UPPER}),
     .inputs = {INPUT(ANY, 4, 5, 4), INPUT(4, 1, 3, 3)}},
    {"conv/1d_same_lower", CONV(true, {{4}, {2}, .low = {1}}, {.same = BX_SAME_LOWER}), .inputs = {INPUT(ANY, 2, 8), INPUT(3, 2, 3), INPUT(3)}},
    {"conv/1d_flux", CONV(false, {{4}, {2}, .low = {2}}, {.same = BX_SAME_FLUX, .flip = true}), .inputs = {INPUT(ANY, 2, 7), INPUT(3, 2, 4)}},
    {"conv/3d", CONV(true, {{3, 2, 4}, {1, 2, 1}, .low = {1, 0, 0}}, {.pad_lo = {1, 0, 0}, .pad_hi = {0, 1, 2}}),
     .inputs = {INPUT(ANY, 2, 3, 4, 3), INPUT(2, 2, 2, 3, 2), INPUT(2)}},
    {"conv_transpose", TRANSPOSED(true, {{6, 7}, {2, 2}, .low = {1, 1}}, {.pad = {1, 1}, .output_pad = {1, 0}}),
     .inputs = {INPUT(ANY, 3, 3, 4), INPUT(3, 2, 3, 3), INPUT(2)}},
    {"conv_transpose/uneven_grouped", TRANSPOSED(true, {{7, 3}, {3, 1}, {1, 2}, {2, 0}}, {.pad_lo = {2, 0}, .pad_hi = {0, 3}, .output_pad = {1, 0}, .groups = 2, .flip = true}),
     .inputs = {INPUT(ANY, 4, 3, 4), INPUT(4, 3, 2, 2), INPUT(6)}},
    {"conv_transpose/1d_beyond_stride", TRANSPOSED(true, {{9}, {1}, {3}}, {.output_pad = {2}}), .inputs = {INPUT(ANY, 2, 4), INPUT(2, 3, 2), INPUT(3)}},
    {"conv_transpose/3d_same", TRANSPOSED(false, {{4, 6, 3}, {2, 3, 1}, .low = {0, 0, 1}}, {.same = BX_SAME_UPPER}),
     .inputs = {INPUT(ANY, 2, 2, 2, 3), INPUT(2, 1, 3, 2, 3)}},
};
// clang-format on
REGISTER_OP_ROWS(convolutions)

/* ---- Pooling ---- */

typedef enum pool_kind {
    MAX,
    INDICES,
    UNPOOL,
    MEAN,
    LP,
    ADAPTIVE_MAX,
    ADAPTIVE_MEAN,
    GLOBAL_MAX,
    GLOBAL_MEAN
} pool_kind;

typedef struct pool_case {
    pool_kind kind;
    bx_shape window; /* or the adaptive size */
    geometry where;
    bx_pool_opts opts;
} pool_case;

static bx_tensor *run_pool(bx_tensor *const *in, const void *data) {
    const pool_case *self = data;
    bx_pool_opts opts = self->opts;
    opts.size = sizeof opts;
    bx_shape size = {self->window.rank};
    for (int axis = 0; axis < size.rank; axis++) {
        opts.stride[axis] = self->where.stride[axis];
        opts.dilation[axis] = self->where.dilation[axis];
        size.dims[axis] = bx_dim(in[0], axis + 2);
    }
    switch (self->kind) {
    case MAX: return bx_max_pool(in[0], self->window, &opts);
    case INDICES: return bx_max_pool_indices(in[0], self->window, &opts);
    case UNPOOL:
        return bx_max_unpool(bx_max_pool(in[0], self->window, &opts),
                             bx_max_pool_indices(in[0], self->window, &opts), size);
    case MEAN: return bx_mean_pool(in[0], self->window, &opts);
    case LP: return bx_lp_pool(in[0], self->window, 3, &opts);
    case ADAPTIVE_MAX: return bx_adaptive_max_pool(in[0], self->window);
    case ADAPTIVE_MEAN: return bx_adaptive_mean_pool(in[0], self->window);
    case GLOBAL_MAX: return bx_global_max_pool(in[0]);
    default: return bx_global_mean_pool(in[0]);
    }
}

/* What one window holds. */
typedef struct summary {
    double sum, cubes, cells, padded_cells;
    int64_t highest; /* its position in the input, or -1 */
} summary;

static summary summarise(const pool_case *self, const host_array *x, const int64_t *at) {
    geometry where = self->where;
    bx_shape taps = {x->shape.rank, {1, 1}};
    int64_t tap[BX_MAX_RANK], cell[BX_MAX_RANK] = {at[0], at[1]}, count = 1;
    for (int axis = 0; axis < self->window.rank; axis++) {
        int64_t size = x->shape.dims[axis + 2], out = where.out[axis], first = at[axis + 2] * size / out;
        taps.dims[axis + 2] = self->window.dims[axis];
        if (self->kind >= ADAPTIVE_MAX) {
            where.low[axis] = at[axis + 2] - first;
            taps.dims[axis + 2] = ((at[axis + 2] + 1) * size + out - 1) / out - first;
        }
        count *= taps.dims[axis + 2];
    }
    summary found = {.highest = -1};
    for (int64_t i = 0; i < count; i++) {
        host_unravel(&taps, i, tap);
        bool inside = find_cell(&where, &x->shape, at, tap, cell), padded = true;
        for (int axis = 0; axis < self->window.rank; axis++)
            padded &=
                cell[axis + 2] < x->shape.dims[axis + 2] + self->opts.pad[axis] + self->opts.pad_hi[axis];
        found.padded_cells += padded;
        if (!inside) continue;
        int64_t position = host_position(&x->shape, cell);
        found.sum += x->at[position];
        found.cubes += pow(x->at[position], 3);
        found.cells++;
        if (found.highest < 0 || x->at[position] > x->at[found.highest]) found.highest = position;
    }
    return found;
}

static host_array pool(const host_array *in, const void *data) {
    const pool_case *self = data;
    host_array result = host_zeros(result_shape(in, in->shape.dims[1], &self->where)),
               spread = host_zeros(in->shape);
    for (int64_t i = 0, at[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&result.shape, i, at);
        summary found = summarise(self, in, at);
        if (found.highest >= 0) spread.at[found.highest] = in->at[found.highest];
        switch (self->kind) {
        case INDICES:
            result.at[i] = (double)(found.highest % (in->count / in->shape.dims[0] / in->shape.dims[1]));
            break;
        case LP: result.at[i] = cbrt(found.cubes); break;
        case MEAN:
        case ADAPTIVE_MEAN:
        case GLOBAL_MEAN:
            result.at[i] = found.sum / (self->opts.exclude_padding ? found.cells : found.padded_cells);
            break;
        default: result.at[i] = found.highest < 0 ? -INFINITY : in->at[found.highest];
        }
    }
    return self->kind == UNPOOL ? spread : result;
}

// clang-format off
#define POOL(...) run_pool, pool, .data = &(pool_case){__VA_ARGS__}
#define IMAGE .inputs = {INPUT(ANY, 3, 7, 6)}

static const op_row pools[] = {
    {"max_pool", POOL(MAX, DIMS(3, 3), {{4, 3}, {2, 2}, .low = {1, 1}}, {.pad = {1, 1}}), IMAGE, .traits = OP_INTEGERS},
    {"max_pool/uneven_dilated_ceil", POOL(MAX, DIMS(2, 3), {{4, 3}, {2, 2}, {2, 1}, {1, 0}}, {.pad_lo = {1, 0}, .pad_hi = {0, 1}, .ceil_mode = true}), IMAGE},
    {"max_pool/1d_padding_beyond_window", POOL(MAX, DIMS(2), {{4}, {2}, .low = {3}}, {.pad_lo = {3}}), .inputs = {INPUT(ANY, 2, 6)}},
    {"max_pool/3d_same", POOL(MAX, DIMS(2, 3, 2), {{2, 2, 3}, {2, 2, 1}}, {.same = BX_SAME_UPPER}), .inputs = {INPUT(ANY, 2, 3, 4, 3)}},
    {"max_pool_indices", POOL(INDICES, DIMS(3, 2), {{4, 3}, {2, 2}, .low = {2, 0}}, {.pad_lo = {2, 0}}), IMAGE, .traits = OP_INTEGERS, .result = BX_I64},
    {"max_unpool", POOL(UNPOOL, DIMS(2, 2), {{4, 3}, {2, 2}, .low = {2, 0}}, {.pad_lo = {2, 0}}), IMAGE, .traits = OP_INTEGERS},
    {"mean_pool", POOL(MEAN, DIMS(3, 3), {{4, 4}, {2, 2}, .low = {1, 1}}, {.pad = {1, 1}, .ceil_mode = true}), IMAGE, .traits = OP_INTEGERS},
    {"mean_pool/without_padding", POOL(MEAN, DIMS(3, 2), {{7, 3}, {1, 2}, {1, 2}, {2, 0}}, {.pad_lo = {2, 0}, .pad_hi = {0, 1}, .exclude_padding = true}), IMAGE},
    {"mean_pool/1d_padding_beyond_window", POOL(MEAN, DIMS(2), {{5}, {2}}, {.pad_hi = {4}}), .inputs = {INPUT(ANY, 2, 6)}},
    {"mean_pool/3d", POOL(MEAN, DIMS(2, 2, 2), {{2, 2, 2}, {2, 2, 1}, .low = {1, 0, 0}}, {.pad_lo = {1, 0, 0}}), .inputs = {INPUT(ANY, 2, 3, 4, 3)}},
    {"lp_pool", POOL(LP, DIMS(2, 3), {{4, 2}, {2, 2}}, {.pad_hi = {1, 0}}), .inputs = {{DIMS(ANY, 3, 7, 6), 0.2, 2}}},
    {"adaptive_max_pool", POOL(ADAPTIVE_MAX, DIMS(3, 4), {{3, 4}}), IMAGE},
    {"adaptive_mean_pool", POOL(ADAPTIVE_MEAN, DIMS(4, 9), {{4, 9}}), IMAGE},
    {"global_max_pool", POOL(GLOBAL_MAX, DIMS(1, 1), {{1, 1}}), IMAGE, .traits = OP_INTEGERS},
    {"global_mean_pool", POOL(GLOBAL_MEAN, DIMS(1, 1), {{1, 1}}), IMAGE, .traits = OP_INTEGERS},
};
// clang-format on
REGISTER_OP_ROWS(pools)
