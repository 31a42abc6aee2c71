/* Running a module: its scope, its place in error messages, and the checks that every layer shares. */
#include "nn/module.h"

#include "base/spelling.h"

static bxi_observer *observer_of_shapes(void) {
    bxi_observer *observer = bxi_current_context()->observer;
    return observer && observer->is_watching ? observer : NULL;
}

bxi_observer *bxi_set_observer(bxi_observer *observer) {
    bxi_observer *previous = bxi_current_context()->observer;
    bxi_current_context()->observer = observer;
    return previous;
}

void bxi_observe_step(const char *name, const char *kind, int64_t parameters, const bx_tensor *output) {
    if (!observer_of_shapes()) return;
    bx_layer_info step = {.path = name, .kind = kind, .shape = bx_shape_of(output), .parameters = parameters};
    bxi_current_context()->observer->step(bxi_current_context()->observer, &step);
}

static const char *name_variable(const bxi_location *location, uint64_t id, const void *storage) {
    const bx_module *module = location->context;
    for (size_t i = 0; i < module->slot_count; i++)
        if (bxi_variable_matches(module->slots[i].variable->variable, id, storage))
            return module->slots[i].name;
    return NULL;
}

/* A forward function may run any descendant, such as one in a holder, whose own name is then too short. */
static bool find_path(const bxi_location *location, char *path, size_t capacity) {
    const bxi_location *caller = location->parent;
    return caller && caller->find_path == find_path &&
           bxi_module_path_to(caller->context, location->context, path, capacity);
}

bx_module *bxi_module_running(void) {
    const void *outermost = NULL;
    for (const bxi_location *location = bxi_location_innermost(); location; location = location->parent)
        if (location->name_variable == name_variable) outermost = location->context;
    return (bx_module *)outermost;
}

static bool has_forward(const bx_module *module) {
    return module->opts.forward || module->opts.forward_many;
}

/*
 * Refuses variables that have no value yet. A child with a forward function checks its own when it runs, so
 * only the others are checked here.
 */
static bx_status check_values(const bx_module *module) {
    for (size_t i = 0; i < module->slot_count; i++) {
        const bxi_slot *slot = &module->slots[i];
        bool is_needed =
            slot->role == BX_ROLE_GENERATOR ? module->mode->value == BX_MODE_TRAIN : !slot->optional;
        if (is_needed && !bxi_has_value(slot->variable))
            return bxi_fail(BX_ERROR_ARGUMENT, "'%s' has no value yet: call bx_module_init or bx_module_load",
                            slot->name);
    }
    for (size_t i = 0; i < module->child_count; i++)
        if (!has_forward(module->children[i].module)) BXI_TRY(check_values(module->children[i].module));
    return BX_OK;
}

/*
 * Checks a parameter's device before the layer runs. An op would refuse it too, but it may by then be a
 * transposed or cast copy, which the message could not name.
 */
static bx_status check_device(const bxi_slot *slot, bx_list inputs) {
    const bxi_variable *variable = slot->variable->variable;
    const bx_tensor *elsewhere = NULL;
    for (size_t i = 0; i < inputs.count; i++) {
        const bx_tensor *x = inputs.items[i];
        if (!x || (x->value && x->value->weak)) continue;
        if (bx_device_equal(x->array->device, variable->array.device)) return BX_OK;
        elsewhere = x;
    }
    char path[256];
    if (!elsewhere || !bxi_location_name_variable(variable->id, NULL, path, sizeof path)) return BX_OK;
    return bxi_fail(BX_ERROR_DEVICE, "parameter '%s' is on %s but the input is on %s: move one of them", path,
                    bx_device_name(variable->array.device), bx_device_name(elsewhere->array->device));
}

static bx_status check_call(const bx_module *module, bx_list inputs, size_t count) {
    for (size_t i = 0; i < inputs.count; i++)
        if (inputs.items[i]) BXI_TRY(bxi_check_input(inputs.items[i]));
    if (!has_forward(module)) return bxi_fail(BX_ERROR_ARGUMENT, "%s has no forward function", module->kind);
    if (inputs.count > module->opts.input_count)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s was given %zu inputs, but takes at most %zu", module->kind,
                        inputs.count, module->opts.input_count);
    if (count < 1 || count > module->opts.output_count)
        return bxi_fail(BX_ERROR_ARGUMENT, "%s was asked for %zu outputs, but has %zu", module->kind, count,
                        module->opts.output_count);
    if (module->opts.forward) BXI_TRY(bxi_check_input(inputs.count ? inputs.items[0] : NULL));
    for (size_t i = 0; i < module->slot_count && !module->opts.copies_inputs; i++)
        if (module->slots[i].role == BX_ROLE_PARAMETER) BXI_TRY(check_device(&module->slots[i], inputs));
    if (!observer_of_shapes()) return check_values(module);
    bxi_flag_read(bxi_current_context()->observer->is_watching);
    return BX_OK;
}

/* So that a forward function may look at every input that it takes, whatever the caller left off. */
static bx_list padded_with_nulls(bx_list inputs, size_t count) {
    if (inputs.count == count) return inputs;
    bx_tensor **items = bxi_scope_tensors(count);
    for (size_t i = 0; items && i < inputs.count; i++) items[i] = inputs.items[i];
    return (bx_list){inputs.count, items};
}

static void run(bx_module *module, bx_list inputs, bx_tensor **outputs, size_t count) {
    if (check_call(module, inputs, count)) return;
    if (module->opts.forward_many) inputs = padded_with_nulls(inputs, module->opts.input_count);
    if (!inputs.items) return;
    bxi_module_note_use(module);
    bxi_observer *observer = bxi_current_context()->observer;
    if (observer && observer->enter) observer->enter(observer, module);
    if (module->opts.forward)
        outputs[0] = module->opts.forward(module, inputs.items[0]);
    else
        module->opts.forward_many(module, inputs, outputs, count);
    for (size_t i = 0; i < count && !bxi_failed(); i++)
        if (!outputs[i]) bxi_raise(BX_ERROR_ARGUMENT, "%s left its output %zu NULL", module->kind, i);
    if (observer) observer->leave(observer, module, bxi_failed() ? NULL : outputs[0]);
}

/* `results` starts as NULLs. */
static bx_status forward(bx_module *module, bx_list inputs, bx_tensor **results, size_t count) {
    bx_scope scope = bxi_scope_begin_callback();
    if (inputs.count && !inputs.items) {
        bxi_raise(BX_ERROR_ARGUMENT, "forward: a list of %zu inputs is NULL", inputs.count);
    } else if (bxi_module_check(module) == BX_OK) {
        while (inputs.count > 0 && !inputs.items[inputs.count - 1]) inputs.count--;
        bxi_location location = {.name = module->name,
                                 .kind = module->kind,
                                 .find_path = find_path,
                                 .name_variable = name_variable,
                                 .context = module};
        size_t misses = bxi_misses_mark();
        bxi_location_push(&location);
        run(module, inputs, results, count);
        bxi_module_check_misses(module, misses);
        bxi_misses_undo(misses);
        bxi_location_pop(&location);
    }
    return bxi_scope_return_all(scope, results, count);
}

bx_tensor *bx_forward(bx_module *module, bx_tensor *x) {
    bx_tensor *result = NULL;
    forward(module, BX_LIST(x), &result, 1);
    return result;
}

/* The results have an array of their own at first, since `outputs` may also hold the inputs. */
bx_status bx_forward_many(bx_module *module, bx_list inputs, bx_tensor **outputs, size_t count) {
    if (!outputs) return bxi_fail(BX_ERROR_ARGUMENT, "forward: the array for the outputs is NULL");
    bx_scope scope = bxi_scope_begin_callback();
    bx_tensor **results = bxi_scope_tensors(count);
    if (results) forward(module, inputs, results, count);
    for (size_t i = 0; i < count; i++) outputs[i] = results ? results[i] : NULL;
    return bxi_scope_return_all(scope, outputs, count);
}

void bx_module_function(bx_list inputs, bx_tensor **outputs, void *module) {
    size_t count = bx_module_output_count(module);
    bx_forward_many(module, inputs, outputs, count ? count : 1);
}
