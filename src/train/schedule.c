/* Learning-rate schedules, in ordinary ops on the count of updates. */
#include "base/options.h"
#include "core/fuse.h"
#include "train/optimizer.h"

#include <borax/elementwise.h>

#include <inttypes.h>
#include <math.h>

#define DEFAULT_DECAY 0.1
#define CYCLE_RISE 0.3
#define CYCLE_START (1.0 / 25)
#define CYCLE_FLOOR (CYCLE_START / 1e4)

bx_status bxi_schedule_resolve(const bx_schedule_opts *given, bx_schedule_opts *resolved) {
    BXI_TRY(BXI_READ_OPTIONS(*resolved, given));
    bx_schedule_kind kind = resolved->kind;
    if ((unsigned)kind > BX_SCHEDULE_ONE_CYCLE)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a kind of schedule", (int)kind);
    if (kind && resolved->function)
        return bxi_fail(BX_ERROR_ARGUMENT, "a schedule has a kind or a function, not both");
    if (resolved->warmup < 0 || resolved->steps < (kind ? 1 : 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a schedule cannot have %" PRId64 " steps and a warm-up of %" PRId64, resolved->steps,
                        resolved->warmup);
    if (kind > BX_SCHEDULE_STEP && resolved->warmup >= resolved->steps)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a warm-up of %" PRId64 " leaves nothing of the schedule's %" PRId64 " steps",
                        resolved->warmup, resolved->steps);
    if (kind == BX_SCHEDULE_CONSTANT && !resolved->function &&
        (resolved->decay != 0 || resolved->floor.value != 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "a schedule with no `kind` is constant, and has no use for `decay` or `floor`");
    if (resolved->decay == 0 && kind == BX_SCHEDULE_STEP) resolved->decay = DEFAULT_DECAY;
    if (!resolved->floor.is_set) resolved->floor = BX_SOME(kind == BX_SCHEDULE_ONE_CYCLE ? CYCLE_FLOOR : 0);
    if (resolved->decay >= 0 && isfinite(resolved->decay) && resolved->floor.value >= 0 &&
        isfinite(resolved->floor.value))
        return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "a schedule's decay (%g) and floor (%g) must be finite and not negative", resolved->decay,
                    resolved->floor.value);
}

/* Doubles, so that it has no padding. */
typedef struct curve {
    double kind, steps, warmup, decay, floor;
} curve;

/* From 0 at `start` to 1 at `end`, and level beyond them. */
static bx_tensor *progress(bx_tensor *step, double start, double end) {
    return bx_clamp(bx_div(bx_add_scalar(step, -start), bx_scalar(end - start)), bx_scalar(0), bx_scalar(1));
}

static bx_tensor *cosine(bx_tensor *part, double from, double to) {
    bx_tensor *wave = bx_add_scalar(bx_cos(bx_mul_scalar(part, M_PI)), 1);
    return bx_add_scalar(bx_mul_scalar(wave, (from - to) / 2), to);
}

static bx_tensor *warm_up(bx_tensor *step, double warmup, bx_tensor *after) {
    bx_tensor *length = bx_scalar(warmup);
    return bx_where(bx_less(step, length), bx_div(bx_add_scalar(step, 1), length), after);
}

static bx_tensor *one_cycle(bx_tensor *step, const curve *c) {
    double peak = (c->warmup > 0 ? c->warmup : CYCLE_RISE * c->steps) - 1;
    return bx_where(bx_less(step, bx_scalar(peak)), cosine(progress(step, 0, peak), CYCLE_START, 1),
                    cosine(progress(step, peak, c->steps - 1), 1, c->floor));
}

static bx_tensor *after_warm_up(bx_tensor *step, const curve *c) {
    switch ((bx_schedule_kind)c->kind) {
    case BX_SCHEDULE_STEP: {
        bx_tensor *periods = bx_floor(bx_div(bx_add_scalar(step, -c->warmup), bx_scalar(c->steps)));
        return bx_maximum(bx_pow(bx_scalar(c->decay), periods), bx_scalar(c->floor));
    }
    case BX_SCHEDULE_COSINE: return cosine(progress(step, c->warmup, c->steps), 1, c->floor);
    case BX_SCHEDULE_LINEAR:
        return bx_add_scalar(bx_mul_scalar(progress(step, c->warmup, c->steps), c->floor - 1), 1);
    default: return bx_scalar(1);
    }
}

static void factor_body(const bxi_call *call) {
    const curve *c = call->attrs;
    bx_tensor *step = call->in[0];
    call->out[0] = c->kind == BX_SCHEDULE_ONE_CYCLE ? one_cycle(step, c)
                                                    : warm_up(step, c->warmup, after_warm_up(step, c));
}

static bx_tensor *users_factor(bx_tensor *step, const bx_schedule_opts *opts) {
    bx_tensor *since = bx_maximum(bx_add_scalar(step, -(double)opts->warmup), bx_scalar(0));
    bx_scope scope = bxi_scope_begin_callback();
    bx_tensor *factor = bx_scope_return(scope, opts->function(since, opts->context));
    if (bx_rank(factor) > 0 && !bxi_shape_equal(&factor->array->shape, &step->array->shape))
        bxi_raise(BX_ERROR_SHAPE, "the schedule's function gave shape %s for steps of shape %s",
                  BXI_SHAPE_TEXT(factor->array->shape), BXI_SHAPE_TEXT(step->array->shape));
    return warm_up(step, (double)opts->warmup, factor);
}

bx_tensor *bx_schedule_factor(bx_tensor *step, const bx_schedule_opts *opts) {
    bx_scope scope = bxi_enter("schedule_factor", BX_LIST(step));
    bx_schedule_opts options;
    if (bxi_failed() || bxi_schedule_resolve(opts, &options)) return bx_scope_return(scope, NULL);
    step = bx_cast(step, BX_F64);
    if (options.function) return bx_scope_return(scope, users_factor(step, &options));
    curve c = {options.kind, (double)options.steps, (double)options.warmup, options.decay,
               options.floor.value};
    return bx_scope_return(scope, bxi_fuse_one(factor_body, &c, sizeof c, BX_LIST(step)));
}
