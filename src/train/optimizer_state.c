/* An optimiser's variables: making them, keeping them beside the parameters, and saving and loading them. */
#include "base/options.h"
#include "core/execute.h"
#include "core/level.h"
#include "train/optimizer.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

#define KEY_PREFIX "optimizer."
#define RULE_KEY KEY_PREFIX "rule"
#define VERSION_KEY KEY_PREFIX "format"
#define VERSION "1"

/* ---- Changes ---- */

bx_status bxi_changes_begin(bxi_changes *changes, const bx_optimizer *self, size_t others) {
    size_t most = others;
    if (self) most += self->count * (1 + BXI_STATE_COUNT) + self->group_count + BXI_TALLY_COUNT;
    bx_tensor **room = bxi_scope_tensors(2 * most);
    *changes = (bxi_changes){room, room ? room + most : NULL};
    return room ? BX_OK : BX_ERROR_MEMORY;
}

/* Outside transforms a variable takes over its new value's memory, which neither copies nor can fail. */
static bool can_rebind(void) {
    return !bxi_context.top && !bxi_context.sink;
}

void bxi_changes_add(bxi_changes *changes, bx_tensor *variable, bx_tensor *value) {
    if (bxi_failed() || bxi_check_input(value) || bxi_check_assignable(variable, value)) return;
    value = bxi_resolve(value);
    if (can_rebind() && !bxi_failed())
        value = bxi_tensor_adopt(bxi_array_same_strides(value->array, variable->array)
                                     ? bxi_variable_prepare(value)
                                     : bxi_materialise(value->value, variable->array));
    changes->variables[changes->count] = variable;
    changes->values[changes->count++] = value;
}

void bxi_changes_commit(const bxi_changes *changes) {
    for (size_t i = 0; i < changes->count && !bxi_failed(); i++) {
        bxi_variable *variable = changes->variables[i]->variable;
        if (can_rebind())
            bxi_variable_rebind(variable, bxi_retain(changes->values[i]->value));
        else
            bxi_variable_write(variable, changes->values[i]);
    }
}

/* ---- Making and moving ---- */

/* `x` with the dtype, device and strides of `like`. NULL on failure. */
static bxi_value *conform(bx_tensor *x, const bxi_array *like) {
    x = bx_to_device(bx_cast(x, like->dtype), like->device);
    return bx_status_of(x) == BX_OK ? bxi_materialise(bxi_resolve(x)->value, like) : NULL;
}

/* A new variable holds `first` everywhere, and takes no memory until it is assigned. */
static bx_status fit(bx_tensor **variable, const bxi_array *wanted, double first) {
    const bxi_array *now = *variable ? (*variable)->array : NULL;
    if (now && now->dtype == wanted->dtype && bx_device_equal(now->device, wanted->device)) return BX_OK;
    bxi_dispatch_context transforms = bxi_suspend_transforms();
    bxi_value *value = now ? conform(*variable, wanted) : bxi_value_create(BXI_VALUE_CONSTANT, wanted);
    bxi_context = transforms;
    if (!value) return bx_last_status();
    if (!now) {
        value->number = bxi_real_number(first);
        bx_tensor *created = bxi_variable_placeholder(wanted->dtype, wanted->device, &wanted->shape);
        if (bx_status_of(created) != BX_OK) {
            bx_free(created);
            bxi_release(value);
            return bx_last_status();
        }
        *variable = created;
    }
    bxi_variable_rebind((*variable)->variable, value);
    return BX_OK;
}

static bx_status fit_numbers(const bx_optimizer *self, bx_tensor **variable, bx_shape shape, double first) {
    bxi_array wanted =
        bxi_array_dense(BX_F64, self->parameters[0].variable->array->device, &shape, BX_LAYOUT_ROW_MAJOR);
    return fit(variable, &wanted, first);
}

bx_tensor *bxi_optimizer_number(const bx_optimizer *self, double value) {
    bx_tensor *variable = NULL;
    fit_numbers(self, &variable, BX_RANK0, value);
    return variable;
}

static bool uses_state(const bx_optimizer *self, const bxi_parameter *parameter, size_t state) {
    switch (state) {
    case BXI_STATE_MASTER: return bxi_is_half(parameter->variable->array->dtype);
    case BXI_STATE_AVERAGE: return self->opts.average != BX_AVERAGE_OFF;
    case BXI_STATE_ACCUMULATED: return self->opts.accumulate > 1;
    default:
        return self->opts.rule
                   ? state < self->opts.rule_states
                   : bxi_rule_uses_state(self->rule, &self->groups[parameter->group].settings, state);
    }
}

static bool uses_tally(const bx_optimizer *self, bxi_tally tally) {
    switch (tally) {
    case BXI_TALLY_STEPS: return self->rule->prepare || self->opts.average;
    case BXI_TALLY_CARRY: return self->rule->carry_name != NULL;
    case BXI_TALLY_UPDATES: return self->opts.schedule != NULL;
    case BXI_TALLY_PENDING: return self->opts.accumulate > 1;
    default: return self->opts.loss_scale > 0;
    }
}

static bool is_per_parameter(bxi_tally tally) {
    return tally == BXI_TALLY_STEPS || tally == BXI_TALLY_CARRY;
}

bx_status bxi_optimizer_fit_state(bx_optimizer *self) {
    for (size_t i = 0; i < self->count; i++) {
        bxi_parameter *parameter = &self->parameters[i];
        bxi_array wanted = *parameter->variable->array;
        wanted.dtype = bxi_compute_dtype(wanted.dtype);
        for (size_t k = 0; k < BXI_STATE_COUNT; k++) {
            if (uses_state(self, parameter, k)) {
                BXI_TRY(fit(&parameter->state[k], &wanted, 0));
            } else if (parameter->state[k]) {
                bx_free(parameter->state[k]);
                parameter->state[k] = NULL;
            }
        }
    }
    for (size_t i = 0; i < self->group_count; i++)
        BXI_TRY(fit_numbers(self, &self->groups[i].lr, BX_RANK0, 0));
    for (bxi_tally i = 0; i < BXI_TALLY_COUNT; i++)
        if (uses_tally(self, i))
            BXI_TRY(fit_numbers(self, &self->tallies[i],
                                is_per_parameter(i) ? BX_SHAPE((int64_t)self->count) : BX_RANK0,
                                i == BXI_TALLY_LOSS_SCALE ? self->opts.loss_scale : 0));
    return BX_OK;
}

/* ---- Averages ---- */

static bx_status swap_averages(bx_optimizer *self) {
    if (!self->opts.average) return bxi_fail(BX_ERROR_ARGUMENT, "the optimiser was made without `average`");
    bxi_changes changes;
    BXI_TRY(bxi_changes_begin(&changes, self, 0));
    bx_tensor *updated = bx_greater(self->tallies[BXI_TALLY_STEPS], bx_scalar(0));
    for (size_t i = 0; i < self->count; i++) {
        bx_tensor *variable = self->parameters[i].variable, *const *state = self->parameters[i].state;
        bx_tensor *has_average = bx_to_device(bx_select(updated, 0, (int64_t)i), bx_device_of(variable));
        bx_tensor *precise = bxi_precise_value(variable, state[BXI_STATE_MASTER]);
        bx_tensor *average = bx_where(has_average, state[BXI_STATE_AVERAGE], precise);
        bxi_changes_add(&changes, state[BXI_STATE_AVERAGE], precise);
        bxi_changes_add(&changes, variable, bx_cast(average, bx_dtype_of(variable)));
        if (state[BXI_STATE_MASTER]) bxi_changes_add(&changes, state[BXI_STATE_MASTER], average);
    }
    bxi_changes_commit(&changes);
    return bx_scope_status();
}

bx_status bx_optimizer_swap_average(bx_optimizer *optimizer) {
    bx_scope scope = bxi_optimizer_enter("optimizer_swap_average", optimizer);
    if (!bxi_failed()) swap_averages(optimizer);
    return bxi_scope_finish(scope);
}

/* ---- Saving and loading ---- */

/* One saved tensor: a whole variable, or with a `position` that is not negative, one element of it. */
typedef struct entry {
    const char *key;
    bx_tensor *variable;
    int64_t position;
} entry;

typedef bx_status (*entry_visitor)(const entry *saved, void *context);

static bx_status visit(entry_visitor visitor, void *context, const char *owner, const char *name,
                       entry saved) {
    if (!saved.variable) return BX_OK;
    size_t size = sizeof KEY_PREFIX + strlen(owner) + 1 + strlen(name);
    char *key = bxi_scope_alloc(size, 1);
    if (!key) return BX_ERROR_MEMORY;
    (void)snprintf(key, size, KEY_PREFIX "%s%s%s", owner, *owner ? "." : "", name);
    saved.key = key;
    return visitor(&saved, context);
}

static bx_status for_each_entry(const bx_optimizer *self, entry_visitor visitor, void *context) {
    static const char *const extra_states[] = {"master", "average", "accumulated"};
    const char *const tallies[BXI_TALLY_COUNT] = {"step",    self->rule->carry_name, "updates",
                                                  "pending", "loss_scale",           "clean_updates"};
    for (size_t i = 0; i < self->count; i++) {
        const bxi_parameter *parameter = &self->parameters[i];
        for (int k = 0; k < BXI_STATE_COUNT; k++) {
            const char *name =
                k < BX_MAX_RULE_STATES ? self->rule->states[k] : extra_states[k - BX_MAX_RULE_STATES];
            BXI_TRY(visit(visitor, context, parameter->name, name, (entry){NULL, parameter->state[k], -1}));
        }
        for (bxi_tally k = 0; is_per_parameter(k); k++)
            BXI_TRY(visit(visitor, context, parameter->name, tallies[k],
                          (entry){NULL, self->tallies[k], (int64_t)i}));
    }
    for (size_t i = 0; i < self->group_count; i++) {
        char group[32];
        (void)snprintf(group, sizeof group, "group%zu", i);
        BXI_TRY(visit(visitor, context, group, "lr", (entry){NULL, self->groups[i].lr, -1}));
    }
    for (bxi_tally k = 0; k < BXI_TALLY_COUNT; k++)
        if (!is_per_parameter(k))
            BXI_TRY(visit(visitor, context, "", tallies[k], (entry){NULL, self->tallies[k], -1}));
    return BX_OK;
}

static bx_status save_entry(const entry *saved, void *dict) {
    return bx_dict_set(dict, saved->key,
                       saved->position < 0 ? saved->variable
                                           : bx_select(saved->variable, 0, saved->position));
}

bx_status bx_optimizer_store(bx_optimizer *optimizer, bx_dict *dict, const bx_optimizer_state_opts *opts) {
    bx_scope scope = bxi_optimizer_enter("optimizer_store", optimizer);
    if (!bxi_failed() && !bxi_check_no_options(opts) && !bx_dict_set_metadata(dict, VERSION_KEY, VERSION) &&
        !bx_dict_set_metadata(dict, RULE_KEY, optimizer->rule->name))
        for_each_entry(optimizer, save_entry, dict);
    return bxi_scope_finish(scope);
}

typedef struct loading {
    const bx_optimizer *self;
    const bx_dict *dict;
    bxi_changes *changes;
    bxi_map keys;
    double *vectors; /* the steps, then the carries */
} loading;

/* A run may go on in another precision, so these may be missing, or spare. */
static bool is_about_loss_scaling(const char *key) {
    return !strcmp(key, KEY_PREFIX "loss_scale") || !strcmp(key, KEY_PREFIX "clean_updates");
}

static void stage(loading *job, bx_tensor *variable, bx_tensor *value) {
    bxi_changes_add(job->changes, variable, bxi_tensor_adopt(conform(value, variable->array)));
}

static bx_status load_entry(const entry *saved, void *context) {
    loading *job = context;
    if (!bx_dict_has(job->dict, saved->key) && is_about_loss_scaling(saved->key)) return BX_OK;
    if (!bx_dict_has(job->dict, saved->key))
        return bxi_fail(BX_ERROR_FORMAT, "the saved state has no \"%s\"", saved->key);
    bx_tensor *value = bx_dict_get(job->dict, saved->key);
    BXI_TRY(bx_status_of(value));
    bx_shape shape = saved->position < 0 ? bx_shape_of(saved->variable) : BX_RANK0;
    if (!bxi_shape_equal(&shape, &value->array->shape) || !bxi_is_float(value->array->dtype))
        return bxi_fail(BX_ERROR_FORMAT, "\"%s\" was saved as %s %s, but must be floats %s", saved->key,
                        bx_dtype_name(value->array->dtype), BXI_SHAPE_TEXT(value->array->shape),
                        BXI_SHAPE_TEXT(shape));
    BXI_TRY(bxi_map_put(&job->keys, bxi_name_key(saved->key, 0), 0));
    bool is_carry = saved->variable == job->self->tallies[BXI_TALLY_CARRY];
    if (saved->position < 0)
        stage(job, saved->variable, value);
    else
        job->vectors[is_carry * job->self->count + (size_t)saved->position] = bx_item(value);
    return bx_scope_status();
}

static bx_status load_state(loading *job) {
    const bx_optimizer *self = job->self;
    const char *version = bx_dict_metadata(job->dict, VERSION_KEY);
    if (version && strcmp(version, VERSION) != 0)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the state has format version %.16s, and Borax %s reads version " VERSION
                        ": upgrade Borax",
                        version, bx_version());
    const char *rule = bx_dict_metadata(job->dict, RULE_KEY);
    if (rule && strcmp(rule, self->rule->name) != 0)
        return bxi_fail(BX_ERROR_FORMAT, "the state was saved by %s, but this is %s", rule, self->rule->name);
    job->vectors = bxi_scope_alloc(2 * self->count, sizeof(double));
    if (!job->vectors) return BX_ERROR_MEMORY;
    BXI_TRY(for_each_entry(self, load_entry, job));
    for (size_t i = 0; i < bx_dict_count(job->dict); i++) {
        const char *key = bx_dict_name(job->dict, i);
        if (is_about_loss_scaling(key)) continue;
        if (!strncmp(key, KEY_PREFIX, strlen(KEY_PREFIX)) &&
            !bxi_map_get(&job->keys, bxi_name_key(key, 0), NULL))
            return bxi_fail(BX_ERROR_FORMAT, "the saved state has \"%s\", which this optimiser does not keep",
                            key);
    }
    for (bxi_tally k = 0; is_per_parameter(k); k++)
        if (self->tallies[k])
            stage(job, self->tallies[k],
                  bx_from_host(job->vectors + k * self->count, bx_shape_of(self->tallies[k]),
                               BX_OPTS(tensor, BX_F64)));
    return bx_scope_status();
}

bx_status bxi_optimizer_stage_load(const bx_optimizer *self, const bx_dict *dict, bxi_changes *changes) {
    loading job = {self, dict, changes};
    bx_status status = load_state(&job);
    bxi_map_clear(&job.keys);
    return status;
}

bx_status bx_optimizer_restore(bx_optimizer *optimizer, const bx_dict *dict,
                               const bx_optimizer_state_opts *opts) {
    bx_scope scope = bxi_optimizer_enter("optimizer_restore", optimizer);
    bxi_changes changes;
    if (optimizer && !bxi_failed() && !bxi_check_no_options(opts) &&
        !bxi_changes_begin(&changes, optimizer, 0) && !bxi_optimizer_stage_load(optimizer, dict, &changes))
        bxi_changes_commit(&changes);
    return bxi_scope_finish(scope);
}
