/* Rows for the reductions, and for softmax and the norms, which work along rows too. */
#include "support/harness.h"

#include "ops/rules.h"

typedef struct reduction {
    bx_tensor *(*function)(bx_tensor *x, const bx_reduce_opts *opts);
    double (*fold)(const double *row, int64_t count, const bx_reduce_opts *opts);
    bx_reduce_opts opts;
} reduction;

static bx_tensor *run_reduction(bx_tensor *const *in, const void *data) {
    const reduction *self = data;
    return self->function(in[0], &self->opts);
}

static host_array reduce_by_rows(const host_array *in, const void *data) {
    const reduction *self = data;
    bx_shape kept = in->shape, squeezed = {0};
    for (int i = 0; i < (self->opts.axes.count ? self->opts.axes.count : kept.rank); i++)
        kept.dims[self->opts.axes.count ? (self->opts.axes.at[i] + kept.rank) % kept.rank : i] = ANY;
    for (int axis = 0; axis < kept.rank; axis++) {
        if (kept.dims[axis] != ANY) squeezed.dims[squeezed.rank++] = kept.dims[axis];
        kept.dims[axis] = llabs(kept.dims[axis]);
    }
    host_array result = host_zeros(self->opts.keep_axes ? kept : squeezed), row = host_zeros(in->shape);
    for (int64_t position = 0; position < result.count; position++) {
        int64_t count = 0, index[BX_MAX_RANK];
        for (int64_t i = 0; i < in->count; i++) {
            host_unravel(&in->shape, i, index);
            if (host_position(&kept, index) == position) row.at[count++] = in->at[i];
        }
        result.at[position] = self->fold(row.at, count, &self->opts);
    }
    return result;
}

/* Starts from `first`, steps through each element `x` at position `i`, and finishes. */
#define FOLD(name, first, step, finish)                                                                      \
    static double name(const double *row, int64_t count, const bx_reduce_opts *opts) {                       \
        (void)opts;                                                                                          \
        double value = first;                                                                                \
        for (int64_t i = 0; i < count; i++) {                                                                \
            double x = row[i];                                                                               \
            value = step;                                                                                    \
        }                                                                                                    \
        return finish;                                                                                       \
    }

#define ORDER (opts->order.is_set ? opts->order.value : 2)

// clang-format off
FOLD(sum, 0, value + x, value)
FOLD(product, 1, value * x, value)
FOLD(highest, -INFINITY, fmax(value, x), value)
FOLD(lowest, INFINITY, fmin(value, x), value)
FOLD(first_highest, 0, x > row[(int)value] ? (double)i : value, value)
FOLD(first_lowest, 0, x < row[(int)value] ? (double)i : value, value)
FOLD(any, 0, value || x, value)
FOLD(all, 1, value && x, value)
FOLD(mean, 0, value + x, value / (double)count)
FOLD(variance, 0, value + pow(x - mean(row, count, opts), 2), value / (double)(count - !opts->correction.is_set))
FOLD(deviation, 0, value + pow(x - mean(row, count, opts), 2), sqrt(value / (double)(count - 1)))
FOLD(norm, 0, value + pow(fabs(x), ORDER), pow(value, 1 / ORDER))
FOLD(largest_size, 0, fmax(value, fabs(x)), value)
FOLD(smallest_size, INFINITY, fmin(value, fabs(x)), value)
FOLD(nonzeros, 0, value + (x != 0), value)
FOLD(log_sum_exp, 0, value + exp(x), log(value))

#define OF(function, fold, ...) run_reduction, reduce_by_rows, .data = &(reduction){function, fold, {sizeof(bx_reduce_opts), __VA_ARGS__}}
#define CUBE .inputs = {INPUT(ANY, 4, 5)}
#define EVERYTHING .traits = (OP_INTEGERS | OP_BOOLS)

static const op_row reductions[] = {
    {"sum", OF(bx_sum, sum), CUBE, EVERYTHING},
    {"sum/outer", OF(bx_sum, sum, {1, {0}}), CUBE, EVERYTHING},
    {"sum/both_ends", OF(bx_sum, sum, {2, {0, -1}}, true), CUBE},
    {"sum/rank_0", OF(bx_sum, sum), .inputs = {{{0}, -2, 2}}},
    {"prod", OF(bx_prod, product, {1, {1}}), CUBE, EVERYTHING},
    {"prod/outer", OF(bx_prod, product, {1, {0}}), .inputs = {{DIMS(ANY, 4), 0.9, 1.1}}},
    {"max", OF(bx_max, highest, {1, {1}}), CUBE, EVERYTHING},
    {"min", OF(bx_min, lowest, {2, {1, 2}}, true), CUBE, EVERYTHING},
    {"argmax", OF(bx_argmax, first_highest, {2, {2, 1}}), CUBE, EVERYTHING, .result = BX_I64},
    {"argmin", OF(bx_argmin, first_lowest, {1, {1}}, true), CUBE, EVERYTHING, .result = BX_I64},
    {"any", OF(bx_any, any, {1, {0}}), CUBE, EVERYTHING, .result = BX_BOOL},
    {"all", OF(bx_all, all, {1, {0}}), CUBE, EVERYTHING, .result = BX_BOOL},
    {"mean", OF(bx_mean, mean, {2, {0, 2}}), CUBE, EVERYTHING},
    {"var", OF(bx_var, variance, {1, {-1}}), CUBE, EVERYTHING},
    {"var/biased", OF(bx_var, variance, {1, {1}}, .correction = {true, 0}), CUBE},
    {"std", OF(bx_std, deviation, {2, {1, 2}}), CUBE},
    {"vector_norm", OF(bx_vector_norm, norm), CUBE, EVERYTHING},
    {"norm/1", OF(bx_vector_norm, norm, {1, {1}}, .order = {true, 1}), CUBE},
    {"norm/3.5", OF(bx_vector_norm, norm, {1, {1}}, .order = {true, 3.5}), CUBE},
    {"norm/negative", OF(bx_vector_norm, norm, {1, {1}}, .order = {true, -1.5}), .inputs = {{DIMS(ANY, 4), 0.5, 2}}},
    {"norm/0", OF(bx_vector_norm, nonzeros, {1, {1}}, .order = {true, 0}), CUBE, EVERYTHING},
    {"norm/infinity", OF(bx_vector_norm, largest_size, {1, {0}}, .order = {true, INFINITY}), CUBE},
    {"norm/minus_infinity", OF(bx_vector_norm, smallest_size, {1, {2}}, .order = {true, -INFINITY}), CUBE},
    {"logsumexp", OF(bx_logsumexp, log_sum_exp, {2, {0, 1}}), CUBE},
};
// clang-format on
REGISTER_OP_ROWS(reductions)

/* ---- Softmax ---- */

/* The fold over `axes`, for each element of `x`. */
static host_array per_element(double (*fold)(const double *, int64_t, const bx_reduce_opts *),
                              const host_array *x, bx_axes axes) {
    host_array rows = reduce_by_rows(x, &(reduction){NULL, fold, {0, axes, true, .correction = {true, 0}}});
    host_array result = host_zeros(x->shape);
    for (int64_t i = 0, index[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&x->shape, i, index);
        result.at[i] = rows.at[host_position(&rows.shape, index)];
    }
    return result;
}

static bx_tensor *run_softmax(bx_tensor *const *in, const void *axis) {
    return bx_softmax(in[0], *(const int *)axis);
}

static bx_tensor *run_log_softmax(bx_tensor *const *in, const void *axis) {
    return bx_log_softmax(in[0], *(const int *)axis);
}

static host_array log_softmax(const host_array *in, const void *axis) {
    host_array result = per_element(log_sum_exp, in, BX_AXES(*(const int *)axis));
    for (int64_t i = 0; i < result.count; i++) result.at[i] = in->at[i] - result.at[i];
    return result;
}

static host_array softmax(const host_array *in, const void *axis) {
    host_array result = log_softmax(in, axis);
    for (int64_t i = 0; i < result.count; i++) result.at[i] = exp(result.at[i]);
    return result;
}

static bx_tensor *run_strict_softmax(bx_tensor *const *in, const void *axis) {
    return bxi_strict_softmax(in[0], *(const int *)axis);
}

static const op_row softmaxes[] = {
    {"softmax/strict", run_strict_softmax, softmax, CUBE, .data = &(int){-1}},
    {"softmax", run_softmax, softmax, CUBE, .data = &(int){-1}},
    {"softmax/outer", run_softmax, softmax, CUBE, .data = &(int){0}},
    {"log_softmax", run_log_softmax, log_softmax, CUBE, .data = &(int){1}},
};
REGISTER_OP_ROWS(softmaxes)

/* ---- Norms. The inputs are x, weight, bias, mean and variance, as far as a row has them. ---- */

typedef enum norm_kind {
    BATCH,
    INSTANCE,
    GROUP,
    LAYER,
    RMS
} norm_kind;

typedef struct norm_case {
    norm_kind kind;
    int inputs;
    bx_axes rows;       /* for a group norm, of the input with its channels split */
    bx_axes parameters; /* the axes that they vary along */
    bool is_channels_last;
} norm_case;

enum {
    GROUPS = 2
};

#define EPSILON 1e-2

static bx_tensor *run_norm(bx_tensor *const *in, const void *data) {
    const norm_case *self = data;
    bx_tensor *given[5] = {NULL};
    for (int i = 0; i < self->inputs; i++) given[i] = in[i];
    bx_norm_opts opts = {sizeof opts, BX_SOME(EPSILON)};
    if (self->kind >= LAYER && self->rows.at[0] > 0) opts.axes = self->rows;
    switch (self->kind) {
    case BATCH: return bx_batch_norm(in[0], given[1], given[2], given[3], given[4], &opts);
    case INSTANCE: return bx_instance_norm(in[0], given[1], given[2], given[3], given[4], &opts);
    case GROUP:
        return bx_group_norm(self->is_channels_last ? bx_to_layout(in[0], BX_LAYOUT_CHANNELS_LAST) : in[0],
                             given[1], given[2], GROUPS, &opts);
    case LAYER: return bx_layer_norm(in[0], given[1], given[2], &opts);
    default: return bx_rms_norm(in[0], given[1], &opts);
    }
}

static host_array normalise(const host_array *in, const void *data) {
    const norm_case *self = data;
    host_array x = in[0], result = host_zeros(x.shape);
    if (self->kind == GROUP)
        x.shape = BX_SHAPE(x.shape.dims[0], GROUPS, x.shape.dims[1] / GROUPS, x.shape.dims[2]);
    host_array means = per_element(mean, &x, self->rows), variances = per_element(variance, &x, self->rows);
    for (int64_t i = 0, index[BX_MAX_RANK]; i < result.count; i++) {
        host_unravel(&result.shape, i, index);
        int64_t parameter = 0;
        for (int j = 0; j < self->parameters.count; j++)
            parameter = parameter * result.shape.dims[self->parameters.at[j]] + index[self->parameters.at[j]];
        double centre = self->inputs > 3 ? in[3].at[parameter] : means.at[i];
        double spread = self->inputs > 3 ? in[4].at[parameter] : variances.at[i];
        if (self->kind == RMS) spread += centre * centre, centre = 0;
        result.at[i] =
            (x.at[i] - centre) / sqrt(spread + EPSILON) * (self->inputs > 1 ? in[1].at[parameter] : 1) +
            (self->inputs > 2 ? in[2].at[parameter] : 0);
    }
    return result;
}

// clang-format off
#define NORM(...) run_norm, normalise, .data = &(norm_case){__VA_ARGS__}
#define CHANNELS {1, {1}}

static const op_row norms[] = {
    {"batch_norm", NORM(BATCH, 3, {3, {0, 2, 3}}, CHANNELS), .inputs = {INPUT(ANY, 4, 2, 3), INPUT(4), INPUT(4)}},
    {"batch_norm/plain", NORM(BATCH, 1, {1, {0}}, CHANNELS), .inputs = {INPUT(6, ANY)}},
    {"batch_norm/eval", NORM(BATCH, 5, {2, {0, 2}}, CHANNELS),
     .inputs = {INPUT(ANY, 4, 3), INPUT(4), INPUT(4), INPUT(4), {DIMS(4), 0.5, 2}}},
    {"instance_norm", NORM(INSTANCE, 3, {2, {2, 3}}, CHANNELS), .inputs = {INPUT(ANY, 4, 2, 3), INPUT(4), INPUT(4)}},
    {"group_norm", NORM(GROUP, 3, {2, {2, 3}}, CHANNELS), .inputs = {INPUT(ANY, 6, 3), INPUT(6), INPUT(6)}},
    {"group_norm/channels_last", NORM(GROUP, 3, {2, {2, 3}}, CHANNELS, .is_channels_last = true),
     .inputs = {INPUT(ANY, 6, 17), INPUT(6), INPUT(6)}},
    {"group_norm/channels_last_plain", NORM(GROUP, 1, {2, {2, 3}}, CHANNELS, .is_channels_last = true),
     .inputs = {INPUT(ANY, 4, 16)}},
    {"layer_norm", NORM(LAYER, 3, {1, {-1}}, {1, {2}}), .inputs = {INPUT(ANY, 2, 8), INPUT(8), INPUT(8)}},
    {"layer_norm/two_axes", NORM(LAYER, 2, {2, {-2, -1}}, {2, {1, 2}}), .inputs = {INPUT(ANY, 2, 5), INPUT(2, 5)}},
    {"layer_norm/channels", NORM(LAYER, 3, CHANNELS, CHANNELS), .inputs = {INPUT(ANY, 6, 2, 2), INPUT(6), INPUT(6)}},
    {"rms_norm", NORM(RMS, 2, {1, {-1}}, {1, {2}}), .inputs = {INPUT(ANY, 2, 8), INPUT(8)}},
};
// clang-format on
REGISTER_OP_ROWS(norms)
