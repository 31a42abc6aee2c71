/* The ops behind every norm. Parameters and statistics have the rank of `x` and broadcast to it. */
#ifndef BORAX_OPS_NORMALISE_H
#define BORAX_OPS_NORMALISE_H

#include "core/op.h"

#include <borax/norm.h>

/* The statistics are f32, or f64 for f64 data, and the variance is the biased one. */
typedef struct bxi_normalised {
    bx_tensor *y, *mean, *variance;
} bxi_normalised;

/* Without centring, the mean is zero. `weight` and `bias` may be NULL. */
bxi_normalised bxi_normalise(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bxi_axis_mask axes,
                             double epsilon, bool centre);

/* Group norm of [batch, groups, members, cells...], in a way that suits channels-last data. It is not empty.
 */
bx_tensor *bxi_normalise_groups(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, double epsilon);

/* For a fused body: the mean and the biased variance. */
void bxi_moments(bx_tensor *x, bxi_axis_mask axes, bx_tensor **mean, bx_tensor **variance);

/*
 * The part of x's gradient that comes through those two, whose own gradients may be NULL, as may the result.
 * In a norm only a second derivative has such a part, since the first is computed from the statistics.
 */
bx_tensor *bxi_moments_gradient(bx_tensor *x, bxi_axis_mask axes, bx_tensor *mean, bx_tensor *of_mean,
                                bx_tensor *of_variance);

/* With statistics that are given. */
bx_tensor *bxi_normalise_with(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, bx_tensor *mean,
                              bx_tensor *variance, double epsilon);

/*
 * For the compiler: whether a call is bxi_normalise_with's. If so, it gives the operands, with NULL for those
 * absent.
 */
typedef struct bxi_given_statistics {
    bx_tensor *weight, *bias, *mean, *variance;
    double epsilon;
} bxi_given_statistics;

bool bxi_match_normalise_with(const bxi_call *call, bxi_given_statistics *operands);

/* The ranks that hold the rest of a batch. `sum` is a differentiable all-reduce over them. */
typedef struct bxi_peers {
    bxi_object *group; /* NULL if there are none */
    bx_tensor *(*sum)(bxi_object *group, bx_tensor *x);
} bxi_peers;

/* bx_batch_norm on the statistics of the whole batch, of which `x` may hold any part, or none. */
bx_tensor *bxi_batch_norm_among(const bxi_peers *peers, bx_tensor *x, bx_tensor *weight, bx_tensor *bias,
                                bx_tensor *running_mean, bx_tensor *running_var, const bx_norm_opts *opts);

#endif
