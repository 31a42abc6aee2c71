#include "transform/grads.h"

#include "base/map.h"
#include "base/memory.h"

struct bx_grads {
    bxi_owned owned;
    bxi_error *error;
    bxi_map index; /* from an input's identity */
    bool is_by_hand;
    size_t count;
    bxi_reach *reach;   /* after the items */
    bx_tensor *items[]; /* the inputs, then their gradients */
};

static bx_grads no_memory;

static void destroy_grads(bxi_owned *owned) {
    bx_grads *grads = (bx_grads *)owned;
    for (size_t i = 0; i < 2 * grads->count; i++) bx_free(grads->items[i]);
    for (size_t i = 0; i < grads->count; i++)
        if (grads->reach[i].elsewhere) bx_free(grads->reach[i].elsewhere);
    bxi_map_clear(&grads->index);
    bxi_release(grads->error);
    free(grads);
}

static bx_grads *allocate_grads(size_t count) {
    bx_grads *grads = bxi_calloc(1, sizeof *grads + count * (2 * sizeof(bx_tensor *) + sizeof(bxi_reach)));
    if (!grads) return NULL;
    grads->count = count;
    grads->reach = (bxi_reach *)(grads->items + 2 * count);
    return grads;
}

bx_grads *bxi_scope_return_grads(bx_scope scope, bx_list inputs, bx_list values, const bxi_reach *reach) {
    bx_grads *grads = bxi_failed() ? NULL : allocate_grads(inputs.count);
    for (size_t i = 0; grads && i < inputs.count && !bxi_failed(); i++) {
        bx_tensor *value = values.items[i];
        grads->reach[i].is_missed = !value || (reach && reach[i].is_missed);
        if (reach && reach[i].elsewhere)
            grads->reach[i].elsewhere = bx_keep(bxi_tensor_share(reach[i].elsewhere));
        if (!value) value = bxi_zeros_like(inputs.items[i]->array);
        grads->items[i] = bx_keep(bxi_tensor_share(inputs.items[i]));
        grads->items[inputs.count + i] =
            bx_keep(value->variable ? bx_snapshot(value) : bxi_tensor_share(value));
        bxi_map_put(&grads->index, bxi_identity_of(inputs.items[i]), i);
    }
    if (bxi_scope_finish(scope) != BX_OK) {
        if (grads) destroy_grads(&grads->owned);
        bxi_error *error = bxi_retain(bxi_latest_error());
        grads = allocate_grads(0);
        if (!grads) {
            bxi_release(error);
            return &no_memory;
        }
        grads->error = error;
    }
    if (grads) bxi_own(&grads->owned, destroy_grads);
    return grads;
}

bx_status bxi_check_alike(const bxi_array *array, const char *name, const bxi_array *model,
                          const char *model_name) {
    if (!bx_device_equal(array->device, model->device))
        return bxi_fail(BX_ERROR_DEVICE, "%s is on %s but %s is on %s", name, bx_device_name(array->device),
                        model_name, bx_device_name(model->device));
    if (array->dtype == model->dtype && bxi_shape_equal(&array->shape, &model->shape)) return BX_OK;
    return bxi_fail(array->dtype == model->dtype ? BX_ERROR_SHAPE : BX_ERROR_DTYPE,
                    "%s is %s %s but %s is %s %s", name, bx_dtype_name(array->dtype),
                    BXI_SHAPE_TEXT(array->shape), model_name, bx_dtype_name(model->dtype),
                    BXI_SHAPE_TEXT(model->shape));
}

bx_grads *bx_grads_new(bx_list inputs, bx_list values) {
    bx_scope scope = bxi_enter("grads_new", inputs);
    if (inputs.count != values.count || (values.count && !values.items)) {
        bxi_raise(BX_ERROR_ARGUMENT, "%zu inputs have %zu values", inputs.count,
                  values.items ? values.count : 0);
        return bxi_scope_return_grads(scope, inputs, values, NULL);
    }
    for (size_t i = 0; i < values.count && !bxi_failed(); i++)
        if (values.items[i] && !bxi_check_input(values.items[i]))
            bxi_check_alike(values.items[i]->array, "a gradient", inputs.items[i]->array, "its input");
    bx_grads *grads = bxi_scope_return_grads(scope, inputs, values, NULL);
    if (grads != &no_memory) grads->is_by_hand = true;
    return grads;
}

bool bxi_grads_are_computed(const bx_grads *grads) {
    return !grads->is_by_hand;
}

bx_status bx_grads_check(const bx_grads *grads) {
    if (!grads) return bxi_fail(BX_ERROR_ARGUMENT, "the gradient set is NULL");
    if (grads == &no_memory) return bxi_reraise(bxi_out_of_memory_error());
    return grads->error ? bxi_reraise(grads->error) : BX_OK;
}

static bx_status find_input(const bx_grads *grads, const bx_tensor *input, size_t *index) {
    BXI_TRY(bx_grads_check(grads));
    BXI_TRY(bxi_check_input(input));
    if (bxi_map_get(&grads->index, bxi_identity_of(input), index)) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the set has no gradient for this %s of shape %s: %s",
                    input->variable ? "variable" : "tensor", BXI_SHAPE_TEXT(input->array->shape),
                    bx_is_frozen(input) ? "it is frozen" : "it was not given to bx_record");
}

bx_tensor *bx_grad(const bx_grads *grads, const bx_tensor *input) {
    bx_scope scope = bxi_scope_begin_op("grad");
    size_t index;
    return bx_scope_return(scope,
                           find_input(grads, input, &index) ? NULL : grads->items[grads->count + index]);
}

bool bx_grads_reached(const bx_grads *grads, const bx_tensor *input) {
    bx_scope scope = bxi_scope_begin_op("grads_reached");
    size_t index;
    const bxi_reach *reach = find_input(grads, input, &index) ? NULL : &grads->reach[index];
    bool is_reached = reach && (!reach->is_missed || (reach->elsewhere && bx_item(reach->elsewhere) != 0));
    return bxi_scope_finish(scope) == BX_OK && is_reached;
}

bx_tensor *bxi_grad_if_reached(const bx_grads *grads, const bx_tensor *input) {
    return bx_grads_reached(grads, input) ? bx_grad(grads, input) : NULL;
}

const bxi_reach *bxi_grads_reach(const bx_grads *grads) {
    return grads->reach;
}

bx_list bx_grads_inputs(const bx_grads *grads) {
    return grads ? (bx_list){grads->count, grads->items} : BX_NO_TENSORS;
}

bx_list bx_grads_values(const bx_grads *grads) {
    return grads ? (bx_list){grads->count, grads->items + grads->count} : BX_NO_TENSORS;
}

bx_grads *bx_grads_keep(bx_grads *grads) {
    if (grads) bxi_disown(&grads->owned);
    return grads;
}

void bx_grads_free(bx_grads *grads) {
    if (!grads || grads == &no_memory) return;
    bxi_disown(&grads->owned);
    destroy_grads(&grads->owned);
}
