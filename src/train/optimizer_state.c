/* An optimiser's variables: making them, keeping them beside the parameters, and changing them together. */
#include "core/execute.h"
#include "core/level.h"
#include "train/optimizer.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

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

bxi_value *bxi_conform(bx_tensor *x, const bxi_array *like) {
    x = bx_to_device(bx_cast(x, like->dtype), like->device);
    return bx_status_of(x) == BX_OK ? bxi_materialise(bxi_resolve(x)->value, like) : NULL;
}

/* A new variable holds `first` everywhere, and takes no memory until it is assigned. */
static bx_status fit(bx_tensor **variable, const bxi_array *wanted, double first) {
    const bxi_array *now = *variable ? (*variable)->array : NULL;
    if (now && now->dtype == wanted->dtype && bx_device_equal(now->device, wanted->device)) return BX_OK;
    bxi_dispatch_context transforms = bxi_suspend_transforms();
    bxi_value *value = now ? bxi_conform(*variable, wanted) : bxi_value_create(BXI_VALUE_CONSTANT, wanted);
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
    case BXI_TALLY_REACHED:
    case BXI_TALLY_PENDING: return self->opts.accumulate > 1;
    default: return self->opts.loss_scale > 0;
    }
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
                                bxi_is_per_parameter(i) ? BX_SHAPE((int64_t)self->count) : BX_RANK0,
                                i == BXI_TALLY_LOSS_SCALE ? self->opts.loss_scale : 0));
    return BX_OK;
}

/* ---- Averages ---- */

bx_status bxi_optimizer_check_unswapped(const bx_optimizer *self, const char *action) {
    if (!self->opts.average || !bxi_flag_read(self->link.holds_averages)) return BX_OK;
    return bxi_fail(
        BX_ERROR_ARGUMENT,
        "the parameters are swapped with their averages, so training would go on from those: call "
        "bx_optimizer_swap_average again before you %s",
        action);
}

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
    if (!bxi_failed()) bxi_flag_set(self->link.holds_averages, !self->link.holds_averages->value);
    return bx_scope_status();
}

bx_status bx_optimizer_swap_average(bx_optimizer *optimizer) {
    bx_scope scope = bxi_optimizer_enter("optimizer_swap_average", optimizer);
    if (!bxi_failed()) swap_averages(optimizer);
    return bxi_scope_finish(scope);
}
