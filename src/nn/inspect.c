/* Copies of modules, their inner activations, and parameters as one vector. */
#include "base/memory.h"
#include "core/level.h"
#include "nn/module.h"

#include <borax/inspect.h>
#include <borax/shape.h>

#include <inttypes.h>

/* ---- Copies ---- */

/* By the address of each module and variable that has been copied, the place of its copy. */
typedef struct copier {
    bxi_map places;
    void **copies; /* borrowed from the new tree */
    size_t count, capacity;
} copier;

static void *known_copy(const copier *self, const void *original) {
    size_t place;
    return self->copies && bxi_map_get(&self->places, (uintptr_t)original, &place) ? self->copies[place]
                                                                                   : NULL;
}

static void note_copy(copier *self, const void *original, void *copy) {
    if (!bxi_reserve(&self->copies, &self->capacity, self->count + 1, sizeof(void *)) &&
        !bxi_map_put(&self->places, (uintptr_t)original, self->count))
        self->copies[self->count++] = copy;
}

static void copy_slot(copier *self, bx_module *copy, const bxi_slot *slot) {
    bx_tensor *original = slot->variable, *known = known_copy(self, original->variable);
    if (original->variable->stand_in)
        bxi_raise(BX_ERROR_UNSUPPORTED, "'%s' is quantised: copy the model before that", slot->name);
    bx_tensor *variable = known ? known
                                : bxi_variable_placeholder(bx_dtype_of(original), bx_device_of(original),
                                                           &original->array->shape);
    if (!known && !bxi_failed()) {
        variable->variable->array = original->variable->array;
        if (bxi_has_value(original)) bx_assign(variable, original);
        variable->variable->frozen->value = original->variable->frozen->value;
    }
    bx_tensor *own = bxi_failed() ? NULL : bx_module_register(copy, slot->name, variable, slot->role);
    if (!known) bx_free(variable);
    if (!own) return;
    copy->slots[copy->slot_count - 1].optional = slot->optional;
    copy->slots[copy->slot_count - 1].init = slot->init;
    if (!known) note_copy(self, original->variable, own);
}

static bx_module *copy_tree(copier *self, const bx_module *module) {
    bx_module *copy = known_copy(self, module);
    if (copy) return bx_module_share(copy);
    if (module->opts.release && !module->own_config) {
        bxi_raise(BX_ERROR_UNSUPPORTED,
                  "the config of %s owns something, so it cannot be copied: build or load it again",
                  module->kind);
        return bxi_module_error();
    }
    bx_module_opts options = module->opts;
    options.config = module->config;
    options.release = NULL;
    copy = bx_module_new(module->kind, &options);
    if (bxi_module_check(copy)) return copy;
    copy->releases = bxi_retain(module->releases);
    copy->derive = module->derive;
    if ((copy->own_config = module->own_config)) copy->own_config(copy);
    copy->opts.release = module->opts.release;
    copy->mode->value = module->mode->value;
    for (size_t i = 0; i < module->slot_count && !bxi_failed(); i++) copy_slot(self, copy, &module->slots[i]);
    for (size_t i = 0; i < module->child_count && !bxi_failed(); i++)
        bx_module_add(copy, module->children[i].name, copy_tree(self, module->children[i].module));
    copy->has_input_per_child = module->has_input_per_child;
    copy->has_output_per_child = module->has_output_per_child;
    note_copy(self, module, copy);
    return bxi_failed() ? bxi_module_poison(copy) : copy;
}

bx_module *bx_module_copy(bx_module *module) {
    bx_scope scope = bxi_scope_begin_op("module_copy");
    bool may_copy = !bx_module_check(module) && !bxi_check_not_recording("bx_module_copy");
    bxi_dispatch_context saved = bxi_suspend_transforms();
    copier self = {0};
    bx_module *copy = may_copy ? copy_tree(&self, module) : bxi_module_error();
    bxi_map_clear(&self.places);
    free(self.copies);
    bxi_context = saved;
    bxi_scope_finish(scope);
    return copy;
}

/* ---- Activations ---- */

typedef struct tap {
    const bx_module *layer;
    bxi_value *output; /* counted */
} tap;

typedef struct listener {
    bxi_observer observer;
    tap *taps;
    size_t count;
} listener;

static void keep_output(bxi_observer *observer, const bx_module *module, const bx_tensor *output) {
    const listener *self = (listener *)observer;
    for (size_t i = 0; output && i < self->count; i++) {
        if (self->taps[i].layer != module) continue;
        bxi_release(self->taps[i].output);
        self->taps[i].output =
            bxi_retain(output->variable ? bx_snapshot((bx_tensor *)output)->value : output->value);
    }
}

bx_status bx_module_activations(bx_module *module, bx_list inputs, const char *const *paths,
                                bx_tensor **outputs, size_t count) {
    bx_scope scope = bxi_scope_begin_op("module_activations");
    if (count && (!paths || !outputs)) bxi_raise(BX_ERROR_ARGUMENT, "the paths or the outputs are NULL");
    listener self = {{.leave = keep_output}, bxi_scope_alloc(count, sizeof(tap)), count};
    for (size_t i = 0; paths && i < count && !bxi_failed() && !bxi_module_check(module); i++) {
        self.taps[i].layer = paths[i] && !*paths[i] ? module : bx_module_child(module, paths[i]);
        if (!self.taps[i].layer) bxi_module_refuse_path(module, paths[i], BXI_LOOK_FOR_LAYER);
    }
    if (!bxi_failed()) {
        bxi_observer *previous = bxi_set_observer(&self.observer);
        bx_tensor *output;
        bx_forward_many(module, inputs, &output, 1);
        bxi_set_observer(previous);
    }
    for (size_t i = 0; self.taps && paths && outputs && i < count; i++) {
        if (!self.taps[i].output && !bxi_failed())
            bxi_raise(BX_ERROR_ARGUMENT, "the layer '%s' did not run", paths[i]);
        outputs[i] = self.taps[i].output ? bxi_tensor_adopt(self.taps[i].output) : NULL;
    }
    return bxi_scope_return_all(scope, outputs, outputs ? count : 0);
}

/* ---- Vectors ---- */

bx_tensor *bx_to_vector(bx_list tensors) {
    bx_scope scope = bxi_enter("to_vector", tensors);
    bx_tensor **flat = bxi_scope_tensors(tensors.count);
    for (size_t i = 0; i < tensors.count && !bxi_failed(); i++) flat[i] = bx_flatten(tensors.items[i], 0, -1);
    return bx_scope_return(scope, bxi_failed() ? NULL : bx_concat((bx_list){tensors.count, flat}, 0));
}

bx_status bx_from_vector(bx_tensor *vector, bx_list like, bx_tensor **outputs) {
    bx_scope scope = bxi_enter("from_vector", like);
    int64_t total = 0, start = 0;
    for (size_t i = 0; i < like.count && !bxi_failed(); i++) total += bx_numel(like.items[i]);
    if (!outputs) bxi_raise(BX_ERROR_ARGUMENT, "the array for the results is NULL");
    if (!bxi_failed() && !bxi_check_input(vector) &&
        !bxi_shape_equal(&vector->array->shape, &BX_SHAPE(total)))
        bxi_raise(BX_ERROR_SHAPE, "shape %s is not a vector of the tensors' %" PRId64 " elements",
                  BXI_SHAPE_TEXT(vector->array->shape), total);
    for (size_t i = 0; outputs && i < like.count && !bxi_failed(); i++) {
        const bx_tensor *model = like.items[i];
        outputs[i] =
            bx_cast(bx_reshape(bx_slice(vector, 0, start, start + bx_numel(model), 1), bx_shape_of(model)),
                    bx_dtype_of(model));
        start += bx_numel(model);
    }
    return bxi_scope_return_all(scope, outputs, outputs ? like.count : 0);
}

bx_status bx_assign_vector(bx_list variables, bx_tensor *vector) {
    bx_scope scope = bxi_enter("assign_vector", variables);
    bx_tensor **pieces = bxi_scope_tensors(variables.count);
    if (!bxi_failed()) bx_from_vector(vector, variables, pieces);
    for (size_t i = 0; i < variables.count && !bxi_failed(); i++)
        bxi_check_assignable(variables.items[i], pieces[i]);
    for (size_t i = 0; i < variables.count && !bxi_failed(); i++) bx_assign(variables.items[i], pieces[i]);
    return bxi_scope_finish(scope);
}
