/* The public norms: each checks its arguments, and chooses axes for the ops of norm_primitives.h. */
#include "ops/norm_primitives.h"
#include "ops/rules.h"

#include <borax/norm.h>

typedef struct request {
    bx_tensor *x;
    bx_tensor *vectors[4]; /* weight, bias, running mean and running variance; each may be NULL */
    bx_norm_opts options;
    double epsilon;
    bxi_peers peers;
} request;

enum {
    WEIGHT,
    BIAS,
    MEAN,
    VARIANCE
};

static const char *const roles[] = {"weight", "bias", "running mean", "running variance"};

static bx_status read_request(request *self, const bx_norm_opts *opts, int least_rank) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(BXI_READ_OPTIONS(self->options, opts));
    bx_tensor *given[1 + BXI_COUNT(self->vectors)] = {self->x};
    size_t count = 1;
    for (size_t i = 0; i < BXI_COUNT(self->vectors); i++) {
        if (!self->vectors[i]) continue;
        BXI_TRY(bxi_check_input(self->vectors[i]));
        BXI_TRY(bxi_check_float(self->vectors[i], roles[i]));
        given[count++] = self->vectors[i];
    }
    BXI_TRY(bxi_check_same_device((bx_list){count, given}));
    BXI_TRY(bxi_check_float(self->x, "the input"));
    if (bx_rank(self->x) < least_rank)
        return bxi_fail(BX_ERROR_SHAPE, "the input needs at least %d axes, but has shape %s", least_rank,
                        BXI_SHAPE_TEXT(self->x->array->shape));
    self->epsilon = bxi_value_or(self->options.epsilon, 1e-5);
    if (self->epsilon >= 0) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "epsilon must be zero or more, not %g", self->epsilon);
}

/* Checks that each vector has the input's sizes along `axes`, and gives the shape that lines those up. */
static bx_status check_vectors(const request *self, bxi_axis_mask axes, bx_shape *aligned) {
    const bx_shape *shape = &self->x->array->shape;
    bx_shape expected = {0};
    *aligned = *shape;
    for (int axis = 0; axis < shape->rank; axis++) {
        if (bxi_has_axis(axes, axis))
            expected.dims[expected.rank++] = shape->dims[axis];
        else
            aligned->dims[axis] = 1;
    }
    for (size_t i = 0; i < BXI_COUNT(self->vectors); i++)
        if (self->vectors[i] && !bxi_shape_equal(&self->vectors[i]->array->shape, &expected))
            return bxi_fail(BX_ERROR_SHAPE, "the %s has shape %s, but an input of shape %s needs %s",
                            roles[i], BXI_SHAPE_TEXT(self->vectors[i]->array->shape), BXI_SHAPE_TEXT(*shape),
                            BXI_SHAPE_TEXT(expected));
    return BX_OK;
}

static bx_tensor *aligned_vector(const request *self, int index, const bx_shape *aligned) {
    return self->vectors[index] ? bxi_as_shape(self->vectors[index], aligned) : NULL;
}

/* ---- Batch and instance norm ---- */

typedef struct blend_attrs {
    double momentum, unbiasing;
} blend_attrs;

static void blend_body(const bxi_call *call) {
    const blend_attrs *attrs = call->attrs;
    for (int i = 0; i < 2; i++) {
        bx_tensor *running = call->in[i], *batch = call->in[2 + i];
        bx_tensor *blend = bx_add(bx_mul_scalar(bxi_widen(running), 1 - attrs->momentum),
                                  bx_mul_scalar(batch, attrs->momentum * (i ? attrs->unbiasing : 1)));
        call->out[i] = bxi_as_dtype(blend, bx_dtype_of(running));
    }
}

/* Instance norm's running statistics follow the mean over its samples. */
static bx_tensor *per_channel(bx_tensor *statistic) {
    statistic = bx_stop_gradient(statistic);
    return bx_flatten(bx_dim(statistic, 0) == 1 ? statistic : bxi_mean_over(statistic, 1), 0, -1);
}

static void update_running(const request *self, const bxi_normalised *batch, double unbiasing) {
    blend_attrs attrs = {bxi_value_or(self->options.momentum, 0.1), unbiasing};
    bx_tensor *blends[2];
    if (bxi_fuse(blend_body, &attrs, sizeof attrs,
                 BX_LIST(self->vectors[MEAN], self->vectors[VARIANCE], per_channel(batch->mean),
                         per_channel(batch->variance)),
                 blends, 2) == BX_OK &&
        bx_assign(self->vectors[MEAN], blends[0]) == BX_OK)
        bx_assign(self->vectors[VARIANCE], blends[1]);
}

static bx_status check_running(const request *self) {
    bx_tensor *mean = self->vectors[MEAN], *variance = self->vectors[VARIANCE];
    if (!mean != !variance) return bxi_fail(BX_ERROR_ARGUMENT, "give both running statistics, or neither");
    if (!mean || !self->options.training) return BX_OK;
    if (!mean->variable || !variance->variable)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "training updates the running statistics, so they must be variables");
    double momentum = bxi_value_or(self->options.momentum, 0);
    if (momentum >= 0 && momentum <= 1) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the momentum must be from 0 to 1, not %g", momentum);
}

/*
 * Batch norm over a batch that several ranks hold. Each sends its count, sum and sum of squares in one all-
 * reduce. It sums squares about its own mean, and converts them to plain squares in f64, so that little is
 * lost when the whole batch's mean is subtracted afterwards.
 */
static bx_tensor *normalise_among_peers(const request *self, bx_tensor *weight, bx_tensor *bias,
                                        bxi_axis_mask axes) {
    bx_tensor *x = bxi_widen(self->x), *one = bx_scalar(1);
    double count = (double)bxi_count_over(&self->x->array->shape, axes);
    bx_tensor *origin = bx_div(bxi_sum_over(x, axes), bx_scalar(count ? count : 1)),
              *offsets = bx_sub(x, origin);
    bx_tensor *spread = bx_cast(bxi_sum_over(bx_square(offsets), axes), BX_F64);
    bx_tensor *excess = bx_cast(bxi_sum_over(offsets, axes), BX_F64);
    origin = bx_cast(origin, BX_F64);
    bx_tensor *sum = bx_add(bx_mul_scalar(origin, count), excess), *totals[3];
    bx_list parts = BX_LIST(bx_full(bx_shape_of(sum), count, BX_LIKE(sum)), sum,
                            bx_add(spread, bx_mul(bx_add(sum, excess), origin)));
    if (bx_split(self->peers.sum(self->peers.group, bx_concat(parts, 0)), 0, NULL, totals, 3)) return NULL;

    bx_tensor *all = bx_maximum(bx_stop_gradient(totals[0]), one), *mean = bx_div(totals[1], all);
    bx_tensor *variance = bx_maximum(bx_sub(bx_div(totals[2], all), bx_square(mean)), bx_scalar(0));
    bxi_normalised batch = {NULL, bx_cast(mean, bx_dtype_of(x)), bx_cast(variance, bx_dtype_of(x))};
    bx_tensor *y = bxi_normalise_with(self->x, weight, bias, batch.mean, batch.variance, self->epsilon);
    if (!self->vectors[MEAN] || bxi_failed()) return y;
    bx_tensor *unbiasing = bx_div(all, bx_maximum(bx_sub(all, one), one));
    batch.variance = bx_cast(bx_mul(variance, unbiasing), bx_dtype_of(x));
    if (!bxi_failed()) update_running(self, &batch, 1);
    return y;
}

static bx_tensor *channel_norm(const char *name, request *self, const bx_norm_opts *opts, bool per_sample) {
    bx_scope scope = bxi_enter(name, BX_LIST(self->x));
    bx_shape aligned;
    if (read_request(self, opts, per_sample ? 3 : 2) || check_vectors(self, 1U << 1, &aligned) ||
        check_running(self))
        return bx_scope_return(scope, NULL);
    bx_tensor *x = self->x;
    bx_tensor *weight = aligned_vector(self, WEIGHT, &aligned), *bias = aligned_vector(self, BIAS, &aligned);
    if (self->vectors[MEAN] && !self->options.training)
        return bx_scope_return(scope,
                               bxi_normalise_with(x, weight, bias, aligned_vector(self, MEAN, &aligned),
                                                  aligned_vector(self, VARIANCE, &aligned), self->epsilon));

    bxi_axis_mask axes = ((1U << bx_rank(x)) - 1) & (per_sample ? ~3U : ~2U);
    if (self->peers.group) return bx_scope_return(scope, normalise_among_peers(self, weight, bias, axes));
    int64_t count = bxi_count_over(&x->array->shape, axes);
    if (count == 1)
        return bxi_reject(scope, BX_ERROR_SHAPE,
                          "statistics need more than one value per channel, but the input is %s",
                          BXI_SHAPE_TEXT(x->array->shape));
    bxi_normalised result = bxi_normalise(x, weight, bias, axes, self->epsilon, true);
    if (self->vectors[MEAN] && bx_numel(x) > 0 && !bxi_failed())
        update_running(self, &result, (double)count / (double)(count - 1));
    return bx_scope_return(scope, result.y);
}

bx_tensor *bx_batch_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *running_mean,
                         bx_tensor *running_var, const bx_norm_opts *opts) {
    return channel_norm("batch_norm", &(request){x, {weight, bias, running_mean, running_var}}, opts, false);
}

bx_tensor *bxi_batch_norm_among(const bxi_peers *peers, bx_tensor *x, bx_tensor *weight, bx_tensor *bias,
                                bx_tensor *running_mean, bx_tensor *running_var, const bx_norm_opts *opts) {
    request self = {x, {weight, bias, running_mean, running_var}, .peers = *peers};
    return channel_norm("batch_norm", &self, opts, false);
}

bx_tensor *bx_instance_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *running_mean,
                            bx_tensor *running_var, const bx_norm_opts *opts) {
    return channel_norm("instance_norm", &(request){x, {weight, bias, running_mean, running_var}}, opts,
                        true);
}

/* ---- Norms with no state ---- */

static bool has_scattered_groups(const bxi_array *x, int64_t groups) {
    enum {
        FEWEST_CELLS = 16 /* with fewer, the channels' statistics are nearly as large as the data */
    };
    return bxi_array_nearest_layout(x) == BX_LAYOUT_CHANNELS_LAST && bxi_array_numel(x) > 0 &&
           x->shape.dims[1] > groups &&
           bxi_array_numel(x) / x->shape.dims[0] / x->shape.dims[1] >= FEWEST_CELLS;
}

bx_tensor *bx_group_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, int64_t groups,
                         const bx_norm_opts *opts) {
    bx_scope scope = bxi_enter("group_norm", BX_LIST(x));
    request self = {x, {weight, bias}};
    bx_shape aligned;
    if (read_request(&self, opts, 2) || check_vectors(&self, 1U << 1, &aligned))
        return bx_scope_return(scope, NULL);
    if (groups < 1 || aligned.dims[1] % groups != 0)
        return bxi_reject(scope, BX_ERROR_SHAPE, "%" PRId64 " channels do not divide into %" PRId64 " groups",
                          aligned.dims[1], groups);
    aligned.dims[1] /= groups;
    if (bxi_shape_insert(&aligned, 1, groups)) return bx_scope_return(scope, NULL);
    bx_tensor *grouped = bxi_split_axis(x, 1, groups);
    weight = aligned_vector(&self, WEIGHT, &aligned);
    bias = aligned_vector(&self, BIAS, &aligned);
    bx_tensor *y = has_scattered_groups(x->array, groups)
                       ? bxi_normalise_groups(grouped, weight, bias, self.epsilon)
                       : bxi_normalise(grouped, weight, bias, (1U << aligned.rank) - 4, self.epsilon, true).y;
    return bx_scope_return(scope, bx_flatten(y, 1, 2));
}

static bx_tensor *row_norm(const char *name, request *self, const bx_norm_opts *opts, bool centre) {
    bx_scope scope = bxi_enter(name, BX_LIST(self->x));
    const bx_tensor *parameter = self->vectors[WEIGHT] ? self->vectors[WEIGHT] : self->vectors[BIAS];
    int rank = bx_rank(self->x), last_axes = bx_rank(parameter) ? bx_rank(parameter) : 1;
    bxi_axis_mask axes;
    if (read_request(self, opts, last_axes) || bxi_axes_resolve(&self->options.axes, rank, &axes))
        return bx_scope_return(scope, NULL);
    if (!axes) axes = (1U << rank) - (1U << (rank - last_axes));
    bx_shape aligned;
    if (check_vectors(self, axes, &aligned)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope,
                           bxi_normalise(self->x, aligned_vector(self, WEIGHT, &aligned),
                                         aligned_vector(self, BIAS, &aligned), axes, self->epsilon, centre)
                               .y);
}

bx_tensor *bx_layer_norm(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, const bx_norm_opts *opts) {
    return row_norm("layer_norm", &(request){x, {weight, bias}}, opts, true);
}

bx_tensor *bx_rms_norm(bx_tensor *x, bx_tensor *weight, const bx_norm_opts *opts) {
    return row_norm("rms_norm", &(request){x, {weight}}, opts, false);
}
