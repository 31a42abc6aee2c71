/* Training and evaluation modes, and noticing a model that is trained before anyone chose between them. */
#include "nn/module.h"
#include "transform/tape.h"

static void set_mode(bx_module *module, int mode) {
    bxi_flag_set(module->mode, mode);
    for (size_t i = 0; i < module->child_count; i++) set_mode(module->children[i].module, mode);
}

bx_status bx_module_set_mode(bx_module *module, bx_mode mode) {
    BXI_TRY(bx_module_check(module));
    if (mode != BX_MODE_EVAL && mode != BX_MODE_TRAIN)
        return bxi_fail(BX_ERROR_ARGUMENT, "module_set_mode: %d is not a mode", mode);
    set_mode(module, (int)mode);
    return BX_OK;
}

void bxi_module_unset_mode(bx_module *root) {
    if (bx_module_check(root) == BX_OK) set_mode(root, BXI_MODE_UNSET);
}

/* ---- Putting modes back ---- */

static size_t count_modules(const bx_module *module) {
    size_t count = 1;
    for (size_t i = 0; i < module->child_count; i++) count += count_modules(module->children[i].module);
    return count;
}

static int *save_modes(const bx_module *module, int *next) {
    *next++ = bxi_flag_read(module->mode);
    for (size_t i = 0; i < module->child_count; i++) next = save_modes(module->children[i].module, next);
    return next;
}

const int *bxi_module_save_modes(bx_module *root) {
    int *modes = bx_module_check(root) ? NULL : bxi_scope_alloc(count_modules(root), sizeof *modes);
    if (modes) save_modes(root, modes);
    return modes;
}

static const int *restore_modes(bx_module *module, const int *next) {
    bxi_flag_set(module->mode, *next++);
    for (size_t i = 0; i < module->child_count; i++) next = restore_modes(module->children[i].module, next);
    return next;
}

void bxi_module_restore_modes(bx_module *root, const int *modes) {
    if (modes) restore_modes(root, modes);
}

/*
 * ---- Unset modes ----
 *
 * Inference and saliency maps rightly run a new model in BX_MODE_EVAL, so only a step can tell that it was a
 * mistake. A layer that reads an unset mode under a transform leaves its flag on the model's parameters,
 * where the step finds it, whatever route their gradients took.
 */

bool bxi_ran_without_a_mode(bxi_variable *parameter) {
    if (!parameter->unset_mode) return false;
    pthread_mutex_lock(&parameter->lock);
    bxi_flag *mode = bxi_retain(parameter->unset_mode);
    pthread_mutex_unlock(&parameter->lock);
    bool is_unset = mode->value == BXI_MODE_UNSET;
    bxi_release(mode);
    return is_unset;
}

static void mark_parameter(bx_tensor *parameter, void *mode) {
    bxi_variable *variable = parameter->variable;
    if (!variable || bxi_ran_without_a_mode(variable)) return;
    pthread_mutex_lock(&variable->lock);
    bxi_flag *earlier = atomic_exchange(&variable->unset_mode, bxi_retain(mode));
    pthread_mutex_unlock(&variable->lock);
    bxi_release(earlier);
}

static size_t mark_tree(const bx_module *module, bxi_flag *mode) {
    size_t count = 0;
    for (size_t i = 0; i < module->slot_count; i++) {
        if (module->slots[i].role != BX_ROLE_PARAMETER) continue;
        mark_parameter(module->slots[i].variable, mode);
        count++;
    }
    for (size_t i = 0; i < module->child_count; i++) count += mark_tree(module->children[i].module, mode);
    return count;
}

bx_mode bx_module_mode(const bx_module *module) {
    int mode = module && module->mode ? bxi_flag_read(module->mode) : BX_MODE_EVAL;
    if (mode != BXI_MODE_UNSET) return (bx_mode)mode;
    const bx_module *model = bxi_context.top ? bxi_module_running() : NULL;
    /* A dropout that runs on its own is part of whatever is being recorded. */
    if (model && mark_tree(model, module->mode) == 0) bxi_tapes_visit_inputs(mark_parameter, module->mode);
    return BX_MODE_EVAL;
}
