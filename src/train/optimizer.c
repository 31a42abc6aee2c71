/* Making optimisers, and their groups and learning rates. */
#include "train/optimizer.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/releases.h"
#include "base/text.h"
#include "nn/module.h"
#include "transform/grads.h"

#include <borax/bindings.h>
#include <borax/elementwise.h>

#include <math.h>

enum {
    DEFAULT_LOSS_SCALE_INTERVAL = 2000
};

#define DEFAULT_AVERAGE_DECAY 0.999

/* ---- Options ---- */

static bx_status check_not_negative(const char *name, double value) {
    if (value >= 0 && isfinite(value)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s must be finite and not negative, but is %g", name, value);
}

static bx_status check_fraction(const char *name, double value) {
    if (value >= 0 && value < 1) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s must be at least 0 and less than 1, but is %g", name, value);
}

static bx_status check_taken(const bxi_rule *rule, unsigned option, bool is_set, const char *name) {
    if (!is_set || (rule->takes & option)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s takes no %s", rule->name, name);
}

static bx_status override_settings(const bxi_rule *rule, const bx_optimizer_group_opts *opts,
                                   bxi_settings *settings) {
    BXI_TRY(check_taken(rule, BXI_TAKES_MOMENTUM, opts->momentum.is_set, "momentum"));
    BXI_TRY(check_taken(rule, BXI_TAKES_BETA1, opts->beta1.is_set, "beta1"));
    BXI_TRY(check_taken(rule, BXI_TAKES_BETA2, opts->beta2.is_set, "beta2"));
    BXI_TRY(check_taken(rule, BXI_TAKES_EPSILON, opts->epsilon.is_set, "epsilon"));
    settings->momentum = bxi_value_or(opts->momentum, settings->momentum);
    settings->beta1 = bxi_value_or(opts->beta1, settings->beta1);
    settings->beta2 = bxi_value_or(opts->beta2, settings->beta2);
    settings->epsilon = bxi_value_or(opts->epsilon, settings->epsilon);
    settings->weight_decay = bxi_value_or(opts->weight_decay, settings->weight_decay);

    BXI_TRY(check_not_negative("lr", opts->lr.value));
    BXI_TRY(check_not_negative("momentum", settings->momentum));
    BXI_TRY(check_not_negative("epsilon", settings->epsilon));
    BXI_TRY(check_not_negative("weight_decay", settings->weight_decay));
    BXI_TRY(check_fraction("beta1", settings->beta1));
    if (rule != &bxi_rules[BX_RULE_RPROP]) return check_fraction("beta2", settings->beta2);
    if (settings->beta2 > 1 && isfinite(settings->beta2)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "Rprop's beta2 grows its steps, so it must exceed 1, but is %g",
                    settings->beta2);
}

static bx_status read_options(bx_optimizer *self, bx_rule rule, const bx_optimizer_opts *given) {
    bx_optimizer_opts *opts = &self->opts;
    BXI_TRY(BXI_READ_OPTIONS(*opts, given));
    if ((unsigned)rule > BX_RULE_CUSTOM) return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a rule", (int)rule);
    self->rule = &bxi_rules[rule];
    if ((rule == BX_RULE_CUSTOM) != (opts->rule != NULL))
        return bxi_fail(BX_ERROR_ARGUMENT, "BX_RULE_CUSTOM and the option `rule` go together");
    if (opts->rule_states > (opts->rule ? BX_MAX_RULE_STATES : 0))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "rule_states is %zu, but only a custom rule has any, and at most %d",
                        opts->rule_states, BX_MAX_RULE_STATES);
    BXI_TRY(check_taken(self->rule, BXI_TAKES_NESTEROV, opts->nesterov, "nesterov"));
    BXI_TRY(check_taken(self->rule, BXI_TAKES_CENTERED, opts->centered, "centered"));
    if (opts->nesterov && opts->momentum == 0)
        return bxi_fail(BX_ERROR_ARGUMENT, "nesterov needs a momentum");
    if ((unsigned)opts->average > BX_AVERAGE_EQUAL)
        return bxi_fail(BX_ERROR_ARGUMENT, "%d is not a kind of average", (int)opts->average);
    if ((opts->average_decay != 0 && opts->average != BX_AVERAGE_EXPONENTIAL) ||
        (opts->average_start && !opts->average))
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "average_decay or average_start is set without the `average` that uses it");

    /* A custom rule cannot do without options, and may have no use for a rate. */
    if (given && opts->lr == 0 && !opts->rule)
        return bxi_fail(
            BX_ERROR_ARGUMENT,
            "the options' lr is 0: set it (%s's default is %g, which NULL options give), or for a rate "
            "of zero call bx_optimizer_set_lr",
            self->rule->name, self->rule->lr);
    if (opts->lr == 0) opts->lr = self->rule->lr;
    if (!opts->accumulate) opts->accumulate = 1;
    if (!opts->loss_scale_interval) opts->loss_scale_interval = DEFAULT_LOSS_SCALE_INTERVAL;
    if (opts->average_decay == 0) opts->average_decay = DEFAULT_AVERAGE_DECAY;
    BXI_TRY(check_not_negative("clip_norm", opts->clip_norm));
    BXI_TRY(check_not_negative("clip_value", opts->clip_value));
    BXI_TRY(check_not_negative("accumulate", (double)opts->accumulate));
    BXI_TRY(check_not_negative("loss_scale", opts->loss_scale));
    BXI_TRY(check_not_negative("loss_scale_interval", (double)opts->loss_scale_interval));
    BXI_TRY(check_not_negative("average_start", (double)opts->average_start));
    BXI_TRY(check_fraction("average_decay", opts->average_decay));
    if (!opts->schedule) return BX_OK;
    BXI_TRY(bxi_schedule_resolve(opts->schedule, &self->schedule));
    opts->schedule = &self->schedule;
    return BX_OK;
}

/* ---- Parameters and groups ---- */

static bx_status check_name(bxi_map *names, const char *name) {
    uint64_t key = bxi_name_key(name, 0);
    if (bxi_map_get(names, key, NULL))
        return bxi_fail(BX_ERROR_ARGUMENT, "two parameters are named '%s'", name);
    return bxi_map_put(names, key, 0);
}

static bx_status add_parameter(bx_optimizer *self, bx_tensor *x, size_t position, bxi_map *names) {
    if (x->variable && bxi_map_get(&self->positions, x->variable->id, NULL)) return BX_OK;
    const char *given = self->opts.names ? self->opts.names[position] : NULL;
    bxi_parameter *parameter = &self->parameters[self->count++];
    parameter->name = given ? bxi_strdup(given) : bxi_format("%zu", position);
    if (!parameter->name) return BX_ERROR_MEMORY;
    if (!x->variable)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "parameter '%s' is a tensor, which never changes: make it a bx_variable",
                        parameter->name);
    if (!bxi_is_float(x->array->dtype))
        return bxi_fail(BX_ERROR_DTYPE, "parameter '%s' is %s, not a float", parameter->name,
                        bx_dtype_name(x->array->dtype));
    BXI_TRY(check_name(names, parameter->name));
    parameter->variable = bx_keep(bxi_tensor_share(x));
    BXI_TRY(bx_status_of(parameter->variable));
    return bxi_map_put(&self->positions, x->variable->id, self->count - 1);
}

static bx_status add_parameters(bx_optimizer *self, bx_list parameters) {
    if (!parameters.count) return bxi_fail(BX_ERROR_ARGUMENT, "there are no parameters");
    self->parameters = bxi_calloc(parameters.count, sizeof *self->parameters);
    if (!self->parameters) return BX_ERROR_MEMORY;
    bxi_map names = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; i < parameters.count && status == BX_OK; i++)
        status = add_parameter(self, parameters.items[i], i, &names);
    bxi_map_clear(&names);
    self->opts.names = NULL;
    return status;
}

static bx_status append_group(bx_optimizer *self, bxi_settings settings,
                              const bx_optimizer_group_opts *opts) {
    BXI_TRY(override_settings(self->rule, opts, &settings));
    BXI_TRY(bxi_reserve(&self->groups, &self->group_capacity, self->group_count + 1, sizeof *self->groups));
    bx_tensor *lr = bxi_optimizer_number(self, bxi_value_or(opts->lr, self->opts.lr));
    if (!lr) return bx_last_status();
    self->groups[self->group_count++] = (bxi_group){settings, lr};
    return BX_OK;
}

static bx_status set_up(bx_optimizer *self, bx_rule rule, bx_list parameters,
                        const bx_optimizer_opts *given) {
    BXI_TRY(read_options(self, rule, given));
    BXI_TRY(add_parameters(self, parameters));
    self->grouping = bxi_flag_create(0);
    self->link.holds_averages = bxi_flag_create(false);
    if (!self->grouping || !self->link.holds_averages) return BX_ERROR_MEMORY;
    const bx_optimizer_opts *opts = &self->opts;
    bxi_settings settings = self->rule->defaults;
    settings.decoupled = (int16_t)(settings.decoupled || opts->decoupled);
    settings.nesterov = opts->nesterov;
    settings.centered = opts->centered;
    return append_group(self, settings,
                        BX_OPTS(optimizer_group, BX_SOME(opts->lr), {opts->momentum != 0, opts->momentum},
                                opts->beta1, opts->beta2, opts->epsilon, opts->weight_decay));
}

static void link_parameters(bx_optimizer *self) {
    self->id = bxi_new_id();
    bxi_live_optimizers++;
    for (size_t i = 0; i < self->count; i++) {
        bxi_variable *variable = self->parameters[i].variable->variable;
        variable->optimizer_count++;
        variable->optimizer = &self->link;
    }
}

static void unlink_parameters(bx_optimizer *self) {
    bxi_live_optimizers--;
    for (size_t i = 0; i < self->count; i++) {
        bxi_variable *variable = self->parameters[i].variable->variable;
        bxi_optimizer_link *own = &self->link;
        variable->optimizer_count--;
        atomic_compare_exchange_strong(&variable->optimizer, &own, NULL);
    }
    for (size_t i = 0; i < self->link.newcomer_count; i++) bxi_release(self->link.newcomers[i].variable);
    free(self->link.newcomers);
}

bx_optimizer *bx_optimizer_new(bx_rule rule, bx_list parameters, const bx_optimizer_opts *opts) {
    bx_scope scope = bxi_enter("optimizer_new", parameters);
    bx_optimizer *self = bxi_failed() ? NULL : bxi_calloc(1, sizeof *self);
    if (self) set_up(self, rule, parameters, opts);
    if (bxi_scope_finish(scope) == BX_OK && self) {
        link_parameters(self);
        return self;
    }
    bx_optimizer_free(self);
    return NULL;
}

bx_status bx_optimizer_on_free(bx_optimizer *optimizer, bx_release release, void *context) {
    return bxi_releases_add(optimizer ? &optimizer->releases : NULL, release, context);
}

void bx_optimizer_free(bx_optimizer *optimizer) {
    if (!optimizer) return;
    if (optimizer->id) unlink_parameters(optimizer);
    for (size_t i = 0; i < optimizer->count; i++) {
        bxi_parameter *parameter = &optimizer->parameters[i];
        for (int k = 0; k < BXI_STATE_COUNT; k++) bx_free(parameter->state[k]);
        bx_free(parameter->variable);
        free(parameter->name);
    }
    for (size_t i = 0; i < optimizer->group_count; i++) bx_free(optimizer->groups[i].lr);
    for (int i = 0; i < BXI_TALLY_COUNT; i++) bx_free(optimizer->tallies[i]);
    bxi_release(optimizer->grouping);
    bxi_release(optimizer->link.holds_averages);
    bxi_map_clear(&optimizer->positions);
    free(optimizer->parameters);
    free(optimizer->groups);
    bxi_release(optimizer->releases);
    free(optimizer);
}

bx_scope bxi_optimizer_enter(const char *op, bx_optimizer *self) {
    bx_scope scope = bxi_scope_begin_op(op);
    if (self)
        bxi_optimizer_fit_state(self);
    else
        bxi_raise(BX_ERROR_ARGUMENT, "the optimiser is NULL");
    return scope;
}

static bool is_reached(const bx_grads *grads, const bxi_variable *variable) {
    bx_list inputs = bx_grads_inputs(grads);
    for (size_t i = 0; i < inputs.count; i++)
        if (inputs.items[i]->variable == variable) return !bxi_grads_reach(grads)[i].is_missed;
    return false;
}

bx_status bxi_optimizer_check_newcomers(const bx_optimizer *self, const bx_grads *grads) {
    for (size_t i = 0; i < self->link.newcomer_count; i++) {
        const bxi_newcomer *newcomer = &self->link.newcomers[i];
        bxi_variable *variable = newcomer->variable;
        bool is_gone = !bxi_is_shared(variable);
        if (is_gone || variable->optimizer_count > 0 || bxi_flag_read(variable->frozen)) continue;
        if (newcomer->replaces || is_reached(grads, variable))
            return bxi_fail(
                BX_ERROR_ARGUMENT,
                "a parameter of shape %s was %s the model after this optimiser was made, and would never "
                "learn: make the optimiser again, give the new layer one of its own, or freeze it",
                BXI_SHAPE_TEXT(variable->array.shape), newcomer->replaces ? "swapped into" : "added to");
    }
    return BX_OK;
}

static bx_status add_group(bx_optimizer *self, bx_list parameters, const bx_optimizer_group_opts *opts) {
    bx_optimizer_group_opts options;
    BXI_TRY(BXI_READ_OPTIONS(options, opts));
    size_t *positions = bxi_scope_alloc(parameters.count, sizeof *positions);
    if (!positions) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < parameters.count; i++) {
        const bx_tensor *x = parameters.items ? parameters.items[i] : NULL;
        BXI_TRY(bxi_check_input(x));
        if (!x || !x->variable || !bxi_map_get(&self->positions, x->variable->id, &positions[i]))
            return bxi_fail(BX_ERROR_ARGUMENT, "tensor %zu is not one of the optimiser's parameters", i);
    }
    BXI_TRY(append_group(self, self->groups[0].settings, &options));
    for (size_t i = 0; i < parameters.count; i++)
        self->parameters[positions[i]].group = self->group_count - 1;
    self->grouping->value++;
    return BX_OK;
}

bx_status bx_optimizer_add_group(bx_optimizer *optimizer, bx_list parameters,
                                 const bx_optimizer_group_opts *opts) {
    bx_scope scope = bxi_optimizer_enter("optimizer_add_group", optimizer);
    if (!bxi_failed()) add_group(optimizer, parameters, opts);
    return bxi_scope_finish(scope);
}

size_t bx_optimizer_group_count(const bx_optimizer *optimizer) {
    return optimizer ? optimizer->group_count : 0;
}

/* ---- Rates and the loss scale ---- */

static bx_tensor *rate_of(const bx_optimizer *self, size_t group) {
    if (bxi_failed()) return NULL;
    if (group < self->group_count) return self->groups[group].lr;
    bxi_raise(BX_ERROR_INDEX, "there is no group %zu among %zu", group, self->group_count);
    return NULL;
}

double bx_optimizer_lr(bx_optimizer *optimizer, size_t group) {
    bx_scope scope = bxi_optimizer_enter("optimizer_lr", optimizer);
    bx_tensor *rate = rate_of(optimizer, group);
    double lr = rate ? bx_item(rate) : NAN;
    bxi_scope_finish(scope);
    return lr;
}

bx_status bx_optimizer_set_lr(bx_optimizer *optimizer, size_t group, double lr) {
    bx_scope scope = bxi_optimizer_enter("optimizer_set_lr", optimizer);
    bx_tensor *rate = rate_of(optimizer, group);
    if (rate && !check_not_negative("lr", lr)) bx_assign(rate, bx_scalar(lr));
    return bxi_scope_finish(scope);
}

bx_tensor *bx_optimizer_scale_loss(bx_optimizer *optimizer, bx_tensor *loss) {
    bx_scope scope = bxi_optimizer_enter("optimizer_scale_loss", optimizer);
    if (bxi_failed() || bxi_check_input(loss)) return bx_scope_return(scope, NULL);
    bx_tensor *scale = optimizer->tallies[BXI_TALLY_LOSS_SCALE];
    if (!scale) return bx_scope_return(scope, loss);
    optimizer->has_scaled_a_loss = true;
    bx_dtype dtype = bxi_compute_dtype(bx_dtype_of(loss));
    return bx_scope_return(
        scope, bx_mul(bx_cast(loss, dtype), bx_to_device(bx_cast(scale, dtype), bx_device_of(loss))));
}
