/*
 * CTC. A target of S labels has 2S + 1 states, blanks and labels in turn, and each frame moves a path on by
 * up to two. Frames past an input's length allow only the last blank, at no cost, so every sample runs to the
 * end.
 */
#include "ops/axis.h"

#include <borax/activation.h>
#include <borax/ctc.h>
#include <borax/index.h>
#include <borax/pad.h>
#include <borax/reduce.h>

#include <math.h>

enum {
    EMISSIONS, /* log-probabilities [N, T, states] */
    SKIPS,     /* bools [N, states]: whether a path may come from two states before */
    LAST,      /* i64 [N, 1]: the last state; for a walk, the one that it starts in */
    CTC_INPUTS
};

enum {
    MOVES = 3
};

static bx_tensor *unless(bx_tensor *allowed, bx_tensor *log_probability) {
    return bx_where(allowed, log_probability, bx_scalar(-INFINITY));
}

/*
 * One frame of CTC's recurrence, in log space. A state is reached by a few moves: staying, stepping or
 * skipping. The inputs are the paths at each move's origin [N, moves, states], whether each move is allowed,
 * and the frame's emissions. The outputs are the paths that arrive at each state, before and after they emit.
 * A state that none reaches has a derivative of zero, not NaN.
 */
static void step_body(const bxi_call *call) {
    bx_tensor *origins = unless(call->in[1], call->in[0]), *zero = bx_scalar(0);
    bx_tensor *peak = bx_stop_gradient(bx_max(origins, BX_OVER_KEEP(1)));
    bx_tensor *unreached = bx_equal(peak, bx_scalar(-INFINITY));
    bx_tensor *sum = bx_sum(bx_exp(bx_sub(origins, bx_where(unreached, zero, peak))), BX_OVER_KEEP(1));
    call->out[0] = bx_add(bx_log(bx_where(unreached, bx_scalar(1), sum)), peak);
    call->out[1] = bx_add(call->out[0], call->in[2]);
}

/* A walk through the frames, as ordinary ops. */
typedef struct walk {
    bx_tensor *origins, *allowed; /* [N, 1, moves * states] and [N, moves, states] */
    bx_tensor *paths;             /* [N, 1, states] */
} walk;

static walk begin_walk(const bxi_call *call, bx_tensor *start) {
    const bxi_array *emissions = call->in[EMISSIONS]->array;
    int64_t samples = emissions->shape.dims[0], states = emissions->shape.dims[2];
    bx_tensor *state = bxi_positions(emissions->device, 3, 2, states),
              *move = bxi_positions(emissions->device, 3, 1, MOVES);
    bx_tensor *origin = bx_sub(state, move);
    bx_tensor *clamped = bx_clamp(origin, bx_integer(0), bx_integer(states - 1));
    bx_tensor *skips = bx_unsqueeze(call->in[SKIPS], 1);
    bx_tensor *is_start = bx_equal(state, bx_unsqueeze(start, 1));
    return (walk){
        .origins = bx_broadcast(bx_flatten(clamped, 1, 2), BX_SHAPE(samples, 1, MOVES * states)),
        .allowed =
            bx_logical_and(bx_equal(origin, clamped), bx_logical_or(bx_less(move, bx_integer(2)), skips)),
        .paths = unless(is_start, bx_zeros(BX_SHAPE(samples, 1, states), BX_LIKE(call->in[EMISSIONS]))),
    };
}

/* Takes one frame [N, 1, states], and gives the paths that arrive at it. */
static bx_tensor *advance(walk *self, bx_tensor *emissions, int64_t frame) {
    bx_tensor *out[2];
    bx_scope scope = bx_scope_begin();
    bx_tensor *origins = bx_reshape(bx_gather(self->paths, self->origins, 2), bx_shape_of(self->allowed));
    bx_tensor *emitted = frame < bx_dim(emissions, 1) ? bx_slice(emissions, 1, frame, frame + 1, 1)
                                                      : bx_zeros(BX_RANK0, BX_LIKE(emissions));
    bxi_fuse(step_body, NULL, 0, BX_LIST(origins, self->allowed, emitted), out, 2);
    bxi_scope_return_all(scope, out, 2);
    bx_free(self->paths);
    self->paths = out[1];
    return out[0];
}

static void compose_arrivals(const bxi_call *call) {
    size_t count = (size_t)bx_dim(call->in[EMISSIONS], 1) + 1;
    bx_tensor **arrived = bxi_scope_tensors(count);
    walk self = begin_walk(call, call->in[LAST]);
    for (size_t frame = 0; arrived && frame < count && !bxi_failed(); frame++)
        arrived[frame] = advance(&self, call->in[EMISSIONS], (int64_t)frame);
    if (!bxi_failed()) call->out[0] = bx_concat((bx_list){count, arrived}, 1);
}

static bx_status infer_arrivals(const bxi_call *call, bxi_array *out) {
    const bxi_array *emissions = call->in[EMISSIONS]->array;
    bx_shape shape = emissions->shape;
    shape.dims[1]++;
    *out = bxi_array_dense(emissions->dtype, emissions->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return BX_OK;
}

/* Both are as BXI_KERNEL_CTC_ARRIVALS. */
static const bxi_op op_walk = {.name = "ctc_arrivals", .compose = compose_arrivals};
static const bxi_op op_walk_kernel = {
    .name = "ctc_arrivals",
    .infer = infer_arrivals,
    .kernel = BXI_KERNEL_CTC_ARRIVALS,
    .compose = compose_arrivals,
    .vmap = bxi_vmap_over_samples,
};

static bool has_kernel(bx_tensor *emissions) {
    bxi_launch launch = {.kernel = BXI_KERNEL_CTC_ARRIVALS, .device = bx_device_of(emissions)};
    return bx_numel(emissions) > 0 && bxi_launch_is_supported(&launch);
}

static bx_tensor *arrivals(bx_tensor *emissions, bx_tensor *skips, bx_tensor *start) {
    return bxi_apply(has_kernel(emissions) ? &op_walk_kernel : &op_walk, NULL,
                     BX_LIST(emissions, skips, start));
}

static bx_tensor *first_state(const bxi_call *call) {
    return bx_mul(call->in[LAST], bx_integer(0));
}

static bx_tensor *arrivals_from_start(const bxi_call *call) {
    return arrivals(call->in[EMISSIONS], call->in[SKIPS], first_state(call));
}

/*
 * A path may end on the last label or on the last blank. The move after the last frame takes the former to
 * the blank, so that one state holds them all.
 */
static void compose_likelihood(const bxi_call *call) {
    bx_tensor *emissions = call->in[EMISSIONS];
    if (has_kernel(emissions)) {
        call->out[0] = bx_gather(bx_select(arrivals_from_start(call), 1, -1), call->in[LAST], 1);
        return;
    }
    walk self = begin_walk(call, first_state(call));
    for (int64_t frame = 0; frame <= bx_dim(emissions, 1) && !bxi_failed(); frame++)
        bx_free(advance(&self, emissions, frame));
    call->out[0] = bx_gather(bx_squeeze(self.paths, 1), call->in[LAST], 1);
}

/* The share of the paths in each state at each frame, which is the derivative. Zeros if there is no path. */
static bx_tensor *occupancy(const bxi_call *call) {
    bx_tensor *emissions = call->in[EMISSIONS];
    if (bx_numel(emissions) == 0) return bxi_zeros_like(emissions->array);
    /* The walk from the end is the same walk, with the frames and the states in reverse. */
    bx_tensor *mirrored =
        arrivals(bx_flip(emissions, BX_AXES(1, 2)), bx_flip(bx_roll(call->in[SKIPS], 1, -2), BX_AXES(1)),
                 bx_sub(bx_integer(bx_dim(emissions, 2) - 1), call->in[LAST]));
    bx_tensor *from_end = bx_flip(bx_slice(mirrored, 1, 0, -1, 1), BX_AXES(1, 2));
    bx_tensor *from_start = bx_slice(arrivals_from_start(call), 1, 0, -1, 1);
    return bx_softmax(bx_add(bx_add(from_start, from_end), emissions), 2);
}

static void likelihood_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                           bx_tensor **grad_in) {
    (void)needed;
    grad_in[EMISSIONS] = bx_mul(occupancy(call), bx_unsqueeze(grad_out[0], 1));
}

static void likelihood_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = bx_unsqueeze(bx_sum(bx_mul(occupancy(call), tangent_in[EMISSIONS]), BX_OVER(1, 2)), 1);
}

/* Gives the log-likelihood [N, 1]. Its own rules keep the frames' many small steps off the tape. */
static const bxi_op op_likelihood = {
    .name = "ctc",
    .compose = compose_likelihood,
    .vjp = likelihood_vjp,
    .reads = {BXI_IN(EMISSIONS) | BXI_IN(SKIPS) | BXI_IN(LAST)},
    .jvp = likelihood_jvp,
    .vmap = bxi_vmap_over_samples,
};

/* i64 [N, 1]. */
static bx_tensor *checked_lengths(bx_tensor *lengths, int64_t most, const bxi_array *scores) {
    bx_shape shape = BX_SHAPE(scores->shape.dims[1], 1);
    if (!lengths) return bxi_constant(bxi_integer_number(most), BX_I64, scores->device, &shape);
    return bx_reshape(bxi_checked_lengths(lengths, most, scores->device), shape);
}

/* The class of each state: i64 [N, states]. */
static bx_tensor *state_classes(bx_tensor *targets, bx_tensor *lengths, int64_t blank, int64_t classes) {
    bx_tensor *is_used = bx_less(bxi_positions(targets->array->device, 2, 1, bx_dim(targets, 1)), lengths);
    bx_tensor *labels = bxi_indices_from_start(bx_where(is_used, bx_cast(targets, BX_I64), bx_integer(blank)),
                                               classes, targets->array->device, "class");
    const bx_pad_opts *with_blank = BX_OPTS(pad, .value = (double)blank);
    bx_tensor *pairs = bx_pad(bx_unsqueeze(labels, 2), BX_SHAPE(1), BX_SHAPE(0), with_blank);
    return bx_pad(bx_flatten(pairs, 1, 2), BX_SHAPE(0), BX_SHAPE(1), with_blank);
}

static bx_status check_lengths(bx_tensor *lengths, const char *name, bx_tensor *scores) {
    if (!lengths) return BX_OK;
    BXI_TRY(bxi_check_indices(lengths, name));
    if (bx_rank(lengths) != 1 || bx_dim(lengths, 0) != bx_dim(scores, 1))
        return bxi_fail(BX_ERROR_SHAPE, "%s must be [%" PRId64 "], not %s", name, bx_dim(scores, 1),
                        BXI_SHAPE_TEXT(lengths->array->shape));
    return bxi_check_same_device(BX_LIST(scores, lengths));
}

static bx_status check_ctc(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *options) {
    if (bx_rank(scores) != 3 || bx_rank(targets) != 2 || bx_dim(targets, 0) != bx_dim(scores, 1))
        return bxi_fail(BX_ERROR_SHAPE, "scores %s and targets %s must be [T, N, classes] and [N, S]",
                        BXI_SHAPE_TEXT(scores->array->shape), BXI_SHAPE_TEXT(targets->array->shape));
    BXI_TRY(bxi_check_float(scores, "each score"));
    int64_t classes = bx_dim(scores, 2);
    if (options->blank < -classes || options->blank >= classes)
        return bxi_fail(BX_ERROR_INDEX, "the blank %" PRId64 " is not one of the %" PRId64 " classes",
                        options->blank, classes);
    BXI_TRY(bxi_check_indices(targets, "targets"));
    BXI_TRY(bxi_check_same_device(BX_LIST(scores, targets)));
    BXI_TRY(check_lengths(options->input_lengths, "input lengths", scores));
    return check_lengths(options->target_lengths, "target lengths", scores);
}

bx_tensor *bx_ctc(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *opts) {
    bx_ctc_opts options;
    bx_scope scope = bxi_enter("ctc", BX_LIST(scores, targets));
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts) || check_ctc(scores, targets, &options))
        return bx_scope_return(scope, NULL);
    const bxi_array *array = scores->array;
    int64_t frames = array->shape.dims[0], samples = array->shape.dims[1], classes = array->shape.dims[2];
    int64_t states = 2 * bx_dim(targets, 1) + 1;

    bx_tensor *target_lengths = checked_lengths(options.target_lengths, bx_dim(targets, 1), array);
    bx_tensor *class = state_classes(targets, target_lengths, (options.blank + classes) % classes, classes);
    bx_tensor *last = bx_mul(target_lengths, bx_integer(2));
    bx_tensor *is_frame = bx_less(bxi_positions(array->device, 3, 1, frames),
                                  bx_unsqueeze(checked_lengths(options.input_lengths, frames, array), 1));

    /* Whatever fills the frames past the end, even NaN, must not reach the gradient. */
    bx_tensor *logits = bx_where(is_frame, bxi_widen(bx_transpose(scores, 0, 1)), bx_scalar(0));
    bx_tensor *emitted =
        bx_gather(bx_log_softmax(logits, 2),
                  bx_broadcast(bx_unsqueeze(class, 1), BX_SHAPE(samples, frames, states)), 2);
    bx_tensor *is_last = bx_equal(bxi_positions(array->device, 3, 2, states), bx_unsqueeze(last, 1));
    bx_tensor *emissions = bx_where(is_frame, emitted, unless(is_last, bx_zeros(BX_RANK0, BX_LIKE(emitted))));

    bx_tensor *skips = bx_not_equal(class, bx_roll(class, 1, 2));
    bx_tensor *loss =
        bx_sub(bx_scalar(0), bx_squeeze(bxi_apply(&op_likelihood, NULL, BX_LIST(emissions, skips, last)), 1));
    if (options.zero_infinity) loss = bx_where(bx_isinf(loss), bx_scalar(0), loss);
    return bx_scope_return(scope,
                           bxi_as_dtype(loss, bxi_dtype_under_policy(array->dtype, BXI_PRECISION_F32)));
}
