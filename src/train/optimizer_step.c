/* One step of an optimiser. Every decision is a `where` on variables, so that the step compiles. */
#include "core/fuse.h"
#include "core/level.h"
#include "nn/module.h"
#include "train/optimizer.h"
#include "transform/grads.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <float.h>

#define CLIP_EPSILON 1e-6

/* What one parameter's update may read. The states are also its outputs, after the parameter. */
typedef enum operand {
    IN_PARAMETER,
    IN_STATE,
    IN_GRADIENT = IN_STATE + BXI_STATE_ACCUMULATED,
    IN_LR,
    IN_MULTIPLIER, /* of the gradient */
    IN_AVERAGE_SHARE,
    IN_COEFFICIENT,
    IN_APPLIES = IN_COEFFICIENT + BXI_MAX_COEFFICIENTS, /* false leaves everything as it was */
    OPERAND_COUNT
} operand;

/* It has no padding. */
typedef struct update_attrs {
    const bxi_rule *rule;
    bx_rule_function custom;
    void *context;
    bxi_settings settings;
    double clip_value;
    uint64_t present; /* a bit per operand */
} update_attrs;

_Static_assert(sizeof(update_attrs) <= BXI_BODY_ATTRS_SIZE, "the attributes must fit a fused body's");

typedef struct step {
    bx_optimizer *self;
    bx_tensor **gradients; /* an entry per parameter; NULL leaves it out */
    /* Likewise, a rank-0 bool that decides whether a parameter with a gradient is updated; NULL if it is. */
    bx_tensor **conditions;
    size_t certain, conditional; /* how many parameters have a gradient without a condition, and with one */
    bool counts_as_step;         /* the set has a parameter that is not frozen, reached or not */
    bx_tensor *reached;          /* both arrays as one vector of bools, if accumulating has made it */
    bx_tensor *multiplier, *applies; /* NULL for 1 and for true */
    bx_tensor *counts;               /* each parameter's updates, this one included */
    bx_tensor *advances;             /* whether each parameter is updated; NULL for all */
    bx_tensor *carry, *average_shares, *schedule_factor;
    bxi_changes changes;
} step;

/* ---- One parameter ---- */

bx_tensor *bxi_precise_value(bx_tensor *parameter, bx_tensor *master) {
    if (!master) return parameter;
    bx_tensor *widened = bx_cast(parameter, BX_F32);
    return bx_where(bx_equal(bx_cast(master, bx_dtype_of(parameter)), parameter), master, widened);
}

static bx_tensor *apply_custom_rule(const update_attrs *attrs, const bx_update *update, size_t state_count) {
    bx_tensor *result = attrs->custom(update);
    for (size_t i = 0; i <= state_count && !bxi_failed(); i++) {
        bx_tensor **value = i < state_count ? &update->state[i] : &result;
        if (bxi_check_input(*value)) break;
        if (!bxi_shape_equal(&(*value)->array->shape, &update->parameter->array->shape))
            bxi_raise(BX_ERROR_SHAPE, "the rule gave %s of shape %s for a parameter of shape %s",
                      i < state_count ? "a state" : "a result", BXI_SHAPE_TEXT((*value)->array->shape),
                      BXI_SHAPE_TEXT(update->parameter->array->shape));
    }
    return result;
}

static bx_tensor *apply_rule(const update_attrs *attrs, bx_tensor **x) {
    const bxi_settings *settings = &attrs->settings;
    bx_update update = {sizeof update,     x[IN_PARAMETER], x[IN_GRADIENT], x[IN_LR],
                        x[IN_COEFFICIENT], x + IN_STATE,    attrs->context};
    if (x[IN_MULTIPLIER]) update.gradient = bx_mul(update.gradient, x[IN_MULTIPLIER]);
    if (attrs->clip_value > 0)
        update.gradient =
            bx_clamp(update.gradient, bx_scalar(-attrs->clip_value), bx_scalar(attrs->clip_value));
    if (settings->weight_decay > 0 && settings->decoupled)
        update.parameter =
            bx_mul(update.parameter, bx_add_scalar(bx_mul_scalar(update.lr, -settings->weight_decay), 1));
    else if (settings->weight_decay > 0)
        update.gradient = bx_add(update.gradient, bx_mul_scalar(update.parameter, settings->weight_decay));
    if (!attrs->custom) return attrs->rule->apply(&update, settings, x + IN_COEFFICIENT);
    size_t state_count = 0;
    while (state_count < BX_MAX_RULE_STATES && update.state[state_count]) state_count++;
    return apply_custom_rule(attrs, &update, state_count);
}

static void update_body(const bxi_call *call) {
    const update_attrs *attrs = call->attrs;
    bx_dtype dtype = bxi_compute_dtype(call->in[0]->array->dtype);
    bx_tensor *old[OPERAND_COUNT] = {0}, *x[OPERAND_COUNT] = {0};
    for (int i = 0, given = 0; i < OPERAND_COUNT; i++) {
        if (!(attrs->present >> i & 1U)) continue;
        old[i] = x[i] = call->in[given++];
        if (i != IN_APPLIES && x[i]->array->dtype != dtype) x[i] = bx_cast(x[i], dtype);
    }
    bx_tensor **master = &x[IN_STATE + BXI_STATE_MASTER], **average = &x[IN_STATE + BXI_STATE_AVERAGE];
    if (*master) x[IN_PARAMETER] = bxi_precise_value(old[IN_PARAMETER], *master);

    bx_tensor *updated = x[IN_PARAMETER] = apply_rule(attrs, x);
    if (bxi_failed()) return;
    if (*master) *master = updated;
    if (*average) {
        bx_tensor *share = x[IN_AVERAGE_SHARE];
        *average = bx_add(bx_mul(*average, bx_sub(bx_scalar(1), share)), bx_mul(updated, share));
    }
    for (int i = 0, made = 0; i < IN_GRADIENT; i++) {
        if (!old[i]) continue;
        bx_dtype stored = old[i]->array->dtype;
        bx_tensor *value = bx_dtype_of(x[i]) == stored ? x[i] : bx_cast(x[i], stored);
        call->out[made++] = x[IN_APPLIES] ? bx_where(x[IN_APPLIES], value, old[i]) : value;
    }
}

static bx_tensor *beside(bx_tensor *x, const bx_tensor *other) {
    return bx_device_equal(x->array->device, other->array->device) ? x
                                                                   : bx_to_device(x, other->array->device);
}

/* NULL stands for true. */
static bx_tensor *both(bx_tensor *a, bx_tensor *b) {
    return a && b ? bx_logical_and(a, b) : a ? a : b;
}

static void update_parameter(step *job, size_t index, bx_tensor *lr, bx_tensor *const *coefficients) {
    const bx_optimizer *self = job->self;
    const bxi_parameter *parameter = &self->parameters[index];
    bx_tensor *operands[OPERAND_COUNT] = {[IN_PARAMETER] = parameter->variable,
                                          [IN_GRADIENT] = job->gradients[index],
                                          [IN_LR] = lr,
                                          [IN_MULTIPLIER] = job->multiplier,
                                          [IN_APPLIES] = job->applies};
    bx_tensor *condition = job->conditions[index];
    if (condition)
        operands[IN_APPLIES] = both(job->applies ? beside(job->applies, condition) : NULL, condition);
    for (int k = 0; k < BXI_STATE_ACCUMULATED; k++) operands[IN_STATE + k] = parameter->state[k];
    if (job->average_shares) operands[IN_AVERAGE_SHARE] = bx_select(job->average_shares, 0, (int64_t)index);
    for (int k = 0; k < self->rule->coefficient_count; k++)
        operands[IN_COEFFICIENT + k] = bx_select(coefficients[k], 0, (int64_t)index);

    update_attrs attrs = {self->rule, self->opts.rule, self->opts.context,
                          self->groups[parameter->group].settings, self->opts.clip_value};
    bx_tensor *in[OPERAND_COUNT], *out[IN_GRADIENT];
    int in_count = 0, out_count = 0;
    for (int i = 0; i < OPERAND_COUNT; i++) {
        if (!operands[i]) continue;
        attrs.present |= 1U << i;
        in[in_count++] = beside(operands[i], parameter->variable);
        out_count += i < IN_GRADIENT;
    }
    if (bxi_fuse(update_body, &attrs, sizeof attrs, (bx_list){(size_t)in_count, in}, out, out_count)) return;
    for (int i = 0; i < out_count; i++) bxi_changes_add(&job->changes, in[i], out[i]);
}

/* ---- One group ---- */

/* From the counts and the carry: the rule's coefficients, then the new carry. */
static void coefficients_body(const bxi_call *call) {
    const update_attrs *attrs = call->attrs;
    bx_tensor *carry = call->in_count > 1 ? call->in[1] : NULL;
    attrs->rule->prepare(call->in[0], &attrs->settings, &carry, call->out);
    if (carry) call->out[attrs->rule->coefficient_count] = carry;
}

/* Bools: whether each parameter has a gradient and, unless `group` is negative, is in that group. */
static bx_tensor *membership(const step *job, int64_t group) {
    const bx_optimizer *self = job->self;
    bool *members = bxi_scope_alloc(self->count, sizeof *members);
    for (size_t i = 0; members && i < self->count; i++)
        members[i] = job->gradients[i] && (group < 0 || self->parameters[i].group == (size_t)group);
    return bx_from_host(members, BX_SHAPE((int64_t)self->count),
                        BX_OPTS(tensor, BX_BOOL, bx_device_of(self->groups[0].lr)));
}

static void update_group(step *job, size_t group) {
    const bx_optimizer *self = job->self;
    const bxi_rule *rule = self->rule;
    bx_tensor *lr = self->groups[group].lr, *coefficients[BXI_MAX_COEFFICIENTS + 1] = {0};
    if (job->schedule_factor) lr = bx_mul(lr, job->schedule_factor);
    if (rule->prepare) {
        bx_tensor *in[] = {job->counts, job->carry};
        int has_carry = job->carry != NULL;
        update_attrs attrs = {.rule = rule, .settings = self->groups[group].settings};
        bxi_fuse(coefficients_body, &attrs, sizeof attrs, (bx_list){1 + (size_t)has_carry, in}, coefficients,
                 rule->coefficient_count + has_carry);
        bx_tensor *carry = coefficients[rule->coefficient_count];
        if (has_carry)
            job->carry =
                self->group_count > 1 ? bx_where(membership(job, (int64_t)group), carry, job->carry) : carry;
    }
    for (size_t i = 0; i < self->count && !bxi_failed(); i++)
        if (job->gradients[i] && self->parameters[i].group == group)
            update_parameter(job, i, lr, coefficients);
}

/* ---- What all parameters share ---- */

/* A NULL `condition` always holds. */
static void change_if(step *job, bx_tensor *condition, bxi_tally tally, bx_tensor *value) {
    bx_tensor *variable = job->self->tallies[tally];
    bxi_changes_add(&job->changes, variable, condition ? bx_where(condition, value, variable) : value);
}

/* Bools: whether each parameter has a gradient whose condition holds. NULL if all have. */
static bx_tensor *reached_parameters(const step *job) {
    const bx_optimizer *self = job->self;
    if (job->certain == self->count) return NULL;
    if (!job->conditional) return membership(job, -1);
    bx_tensor *home = self->groups[0].lr, **each = bxi_scope_tensors(self->count);
    for (size_t i = 0; each && i < self->count; i++)
        each[i] = job->conditions[i] ? beside(job->conditions[i], home)
                                     : bx_full(BX_RANK0, job->gradients[i] != NULL,
                                               BX_OPTS(tensor, BX_BOOL, bx_device_of(home)));
    return bx_stack((bx_list){self->count, each}, 0);
}

/* From the stored sum, whether it belongs to the coming update, and perhaps a gradient: the sum so far. */
static void accumulate_body(const bxi_call *call) {
    bx_tensor *sum = bx_where(call->in[1], call->in[0], bx_scalar(0));
    call->out[0] = call->in_count > 2 ? bx_add(sum, bx_cast(call->in[2], call->in[0]->array->dtype)) : sum;
}

/* An update covers each parameter that any of its steps reached, whether or not this one did. */
static void accumulate(step *job) {
    const bx_optimizer *self = job->self;
    bx_tensor *pending = bx_add_scalar(self->tallies[BXI_TALLY_PENDING], 1), *zero = bx_scalar(0);
    job->applies = bx_greater_equal(pending, bx_scalar((double)self->opts.accumulate));
    job->multiplier = bx_reciprocal(pending);
    change_if(job, NULL, BXI_TALLY_PENDING, bx_where(job->applies, zero, pending));

    bx_tensor *tally = self->tallies[BXI_TALLY_REACHED], *earlier = bx_greater(tally, zero),
              *now = reached_parameters(job);
    bx_tensor *so_far = now ? bx_logical_or(earlier, now) : NULL;
    bx_tensor *marks = so_far ? bx_cast(so_far, BX_F64) : bx_ones(bx_shape_of(tally), BX_LIKE(tally));
    change_if(job, NULL, BXI_TALLY_REACHED, bx_where(job->applies, zero, marks));

    bool has_frozen = false;
    for (size_t i = 0; i < self->count; i++) {
        bx_tensor *gradient = job->gradients[i], *sum = self->parameters[i].state[BXI_STATE_ACCUMULATED];
        if (!gradient && bx_is_frozen(self->parameters[i].variable)) {
            has_frozen = true;
            continue;
        }
        bx_tensor *in[] = {sum, beside(bx_select(earlier, 0, (int64_t)i), sum), gradient};
        job->gradients[i] = bxi_fuse_one(accumulate_body, NULL, 0, (bx_list){gradient ? 3 : 2, in});
        if (gradient) bxi_changes_add(&job->changes, sum, job->gradients[i]);
        if (!gradient || job->conditions[i]) job->conditions[i] = bx_select(so_far, 0, (int64_t)i);
    }
    job->reached = both(so_far, has_frozen ? membership(job, -1) : NULL);
}

static void add_squares_body(const bxi_call *call) {
    bx_tensor *gradient = bx_cast(call->in[0], bxi_compute_dtype(call->in[0]->array->dtype));
    bx_tensor *squares = bx_sum(bx_square(gradient), BX_OPTS(reduce, .keep_axes = true));
    call->out[0] = bx_add(call->in[1], bx_cast(squares, BX_F64));
}

static bx_tensor *global_norm(const step *job) {
    bx_tensor *home = job->self->groups[0].lr, *total = bx_zeros(BX_RANK0, BX_LIKE(home));
    for (size_t i = 0; i < job->self->count; i++) {
        bx_tensor *gradient = job->gradients[i];
        if (!gradient) continue;
        total = bxi_fuse_one(add_squares_body, NULL, 0, BX_LIST(gradient, beside(total, gradient)));
        total = bx_reshape(total, BX_RANK0);
    }
    return bx_sqrt(beside(total, home));
}

static void unscale(step *job, bx_tensor *norm) {
    const bx_optimizer *self = job->self;
    bx_tensor *scale = self->tallies[BXI_TALLY_LOSS_SCALE], *finite = bx_isfinite(norm), *zero = bx_scalar(0);
    bx_tensor *clean = bx_where(finite, bx_add_scalar(self->tallies[BXI_TALLY_CLEAN_UPDATES], 1), zero);
    bx_tensor *grows = bx_greater_equal(clean, bx_scalar((double)self->opts.loss_scale_interval));
    bx_tensor *next =
        bx_where(grows, bx_mul_scalar(scale, 2), bx_where(finite, scale, bx_mul_scalar(scale, 0.5)));
    change_if(job, job->applies, BXI_TALLY_LOSS_SCALE,
              bx_clamp(next, bx_scalar(FLT_MIN), bx_scalar(1 / FLT_MIN)));
    change_if(job, job->applies, BXI_TALLY_CLEAN_UPDATES, bx_where(grows, zero, clean));
    job->multiplier = bx_div(job->multiplier ? job->multiplier : bx_scalar(1), scale);
    job->applies = both(job->applies, finite);
}

static void clip(step *job, bx_tensor *norm) {
    if (job->multiplier) norm = bx_mul(norm, job->multiplier);
    bx_tensor *limit = bx_div(bx_scalar(job->self->opts.clip_norm), bx_add_scalar(norm, CLIP_EPSILON));
    limit = bx_minimum(limit, bx_scalar(1));
    job->multiplier = job->multiplier ? bx_mul(job->multiplier, limit) : limit;
}

/* Until averaging starts, the average is the parameter itself. */
static bx_tensor *average_shares(const bx_optimizer_opts *opts, bx_tensor *counts) {
    bx_tensor *averaged = bx_maximum(bx_add_scalar(counts, -(double)opts->average_start), bx_scalar(1));
    if (opts->average == BX_AVERAGE_EQUAL) return bx_reciprocal(averaged);
    return bx_where(bx_equal(averaged, bx_scalar(1)), averaged, bx_scalar(1 - opts->average_decay));
}

static void count_step(step *job) {
    const bx_optimizer *self = job->self;
    bx_tensor *updates = self->tallies[BXI_TALLY_UPDATES];
    if (updates) {
        job->schedule_factor = bx_schedule_factor(updates, self->opts.schedule);
        change_if(job, job->applies, BXI_TALLY_UPDATES, bx_add_scalar(updates, 1));
    }
    if (!self->tallies[BXI_TALLY_STEPS]) return;
    job->counts = bx_add_scalar(self->tallies[BXI_TALLY_STEPS], 1);
    job->carry = self->tallies[BXI_TALLY_CARRY];
    job->advances = both(job->applies, job->reached ? job->reached : reached_parameters(job));
    change_if(job, job->advances, BXI_TALLY_STEPS, job->counts);
    if (self->opts.average) job->average_shares = average_shares(&self->opts, job->counts);
}

/* ---- The step ---- */

static bx_status match_gradients(step *job, const bx_grads *grads) {
    const bx_optimizer *self = job->self;
    BXI_TRY(bx_grads_check(grads));
    BXI_TRY(bxi_optimizer_check_unswapped(self, "step"));
    BXI_TRY(bxi_optimizer_check_newcomers(self, grads));
    if (self->opts.loss_scale > 0 && !self->has_scaled_a_loss && bxi_grads_are_computed(grads))
        return bxi_fail(
            BX_ERROR_ARGUMENT,
            "the gradients would be divided by a loss scale that the loss was never multiplied by: pass "
            "bx_optimizer_scale_loss(optimizer, loss) to the backward pass");
    bx_list inputs = bx_grads_inputs(grads), values = bx_grads_values(grads);
    const bxi_reach *reach = bxi_grads_reach(grads);
    bool any = false;
    for (size_t i = 0, at; i < inputs.count; i++) {
        const bx_tensor *input = inputs.items[i];
        if (!input->variable || !bxi_map_get(&self->positions, input->variable->id, &at)) continue;
        any = true;
        if (job->gradients[at] || bx_is_frozen(input)) continue;
        job->counts_as_step = true;
        if (reach[i].is_missed && !reach[i].elsewhere) continue;
        if (input->variable->unset_mode && bxi_ran_without_a_mode(input->variable))
            return bxi_fail(
                BX_ERROR_ARGUMENT,
                "the model of parameter '%s' has batch norm, dropout or another layer whose mode was never "
                "set, so it would train in eval mode: call bx_module_set_mode with BX_MODE_TRAIN, or "
                "with BX_MODE_EVAL if that is meant",
                self->parameters[at].name);
        const bxi_array *parameter = input->array, *gradient = values.items[i]->array;
        if (gradient->dtype != parameter->dtype || !bx_device_equal(gradient->device, parameter->device))
            return bxi_fail(gradient->dtype != parameter->dtype ? BX_ERROR_DTYPE : BX_ERROR_DEVICE,
                            "parameter '%s' is now %s on %s, but its gradient is %s on %s",
                            self->parameters[at].name, bx_dtype_name(parameter->dtype),
                            bx_device_name(parameter->device), bx_dtype_name(gradient->dtype),
                            bx_device_name(gradient->device));
        if (!bxi_shape_equal(&gradient->shape, &parameter->shape))
            return bxi_fail(
                BX_ERROR_SHAPE, "parameter '%s' is %s, but its gradient is %s: reduce per-sample ones first",
                self->parameters[at].name, BXI_SHAPE_TEXT(parameter->shape), BXI_SHAPE_TEXT(gradient->shape));
        job->gradients[at] = values.items[i];
        job->conditions[at] = reach[i].elsewhere;
        if (reach[i].elsewhere)
            job->conditional++;
        else
            job->certain++;
    }
    if (any || !inputs.count) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "none of the %zu gradients is for one of the optimiser's %zu parameters", inputs.count,
                    self->count);
}

static void take_step(bx_optimizer *self, const bx_grads *grads) {
    step job = {.self = self, .gradients = bxi_scope_tensors(2 * self->count)};
    if (!job.gradients) return;
    job.conditions = job.gradients + self->count;
    if (match_gradients(&job, grads) || !job.counts_as_step || bxi_changes_begin(&job.changes, self, 0))
        return;
    (void)bxi_flag_read(self->grouping);
    const bx_optimizer_opts *opts = &self->opts;
    if (opts->accumulate > 1) accumulate(&job);
    bx_tensor *norm = opts->loss_scale > 0 || opts->clip_norm > 0 ? global_norm(&job) : NULL;
    if (opts->loss_scale > 0) unscale(&job, norm);
    if (opts->clip_norm > 0) clip(&job, norm);
    count_step(&job);
    for (size_t group = 0; group < self->group_count && !bxi_failed(); group++) update_group(&job, group);
    if (job.carry) change_if(&job, job.advances, BXI_TALLY_CARRY, job.carry);
    bxi_changes_commit(&job.changes);
}

bx_status bx_optimizer_step(bx_optimizer *optimizer, const bx_grads *grads) {
    bx_scope scope = bxi_optimizer_enter("optimizer_step", optimizer);
    bool skipped_lineage = bxi_context.skips_lineage;
    bxi_context.skips_lineage = true; /* every result goes into a variable */
    if (!bxi_failed()) take_step(optimizer, grads);
    bxi_context.skips_lineage = skipped_lineage;
    return bxi_scope_finish(scope);
}
