#include "compile/runtime/guard.h"

#include "core/host.h"

typedef struct bxi_input_signature {
    int32_t dtype, rank;
    bx_device device;
    int64_t dims[BX_MAX_RANK], strides[BX_MAX_RANK];
    uint64_t variable;
    int64_t is_number;
    bxi_number number;
} input_signature;

bx_status bxi_signature_of(bx_list inputs, bxi_signature *signature) {
    input_signature *entries = bxi_scope_alloc(inputs.count + 1, sizeof *entries);
    if (!entries) return BX_ERROR_MEMORY;
    *signature = (bxi_signature){(inputs.count + 1) * sizeof *entries, entries};
    for (size_t i = 0; i < inputs.count; i++) {
        const bx_tensor *x = inputs.items[i];
        const bxi_array *array = x->array;
        entries[i] =
            (input_signature){array->dtype, array->shape.rank, array->device,
                              .variable = x->variable ? x->variable->id : 0, .is_number = bxi_is_number(x)};
        if (bxi_is_number(x)) entries[i].number = x->value->number;
        for (int axis = 0; axis < array->shape.rank; axis++) {
            entries[i].dims[axis] = array->shape.dims[axis];
            entries[i].strides[axis] = array->shape.dims[axis] > 1 ? array->strides[axis] : 0;
        }
    }
    entries[inputs.count] = (input_signature){.dims = {bx_get_precision(), bx_get_deterministic()}};
    return BX_OK;
}

static bool is_alike(const bxi_array *a, const bxi_array *b) {
    return a->dtype == b->dtype && bx_device_equal(a->device, b->device) &&
           bxi_shape_equal(&a->shape, &b->shape) && bxi_array_same_strides(a, b);
}

bool bxi_guards_hold(const bxi_graph *trace) {
    for (size_t i = 0; i < trace->flag_count; i++)
        if (bxi_flag_read(trace->flags[i].flag) != trace->flags[i].value) return false;
    for (size_t i = 0; i < trace->variable_count; i++)
        if (!is_alike(&trace->variables[i].array, &trace->variables[i].variable->array)) return false;
    return true;
}

void bxi_repeat_flag_changes(const bxi_graph *trace) {
    for (size_t i = 0; i < trace->flag_count; i++) {
        const bxi_flag_reading *reading = &trace->flags[i];
        if (reading->last != reading->value && reading->flag->value == reading->value)
            bxi_flag_set(reading->flag, reading->last);
    }
}

/* ---- Comparing traces ---- */

static bool holds_the_same(bxi_value *a, bxi_value *b) {
    if (a == b) return true;
    if (!a || !b || a->kind != b->kind) return false;
    if (a->kind != BXI_VALUE_STORED) return bxi_is_same_number(a->number, b->number);
    const void *first = bxi_read_elements(bxi_tensor_of(a)), *second = bxi_read_elements(bxi_tensor_of(b));
    return first && second && !memcmp(first, second, bxi_array_bytes(&a->array));
}

static bool is_same_value(const bxi_graph *earlier, const bxi_graph *now, size_t a, size_t b) {
    return a == b && is_alike(&earlier->values[a].array, &now->values[b].array) &&
           holds_the_same(earlier->values[a].captured, now->values[b].captured);
}

/* Each trace has local variables of its own, which match if they start alike. */
static bool is_same_variable(const bxi_graph *earlier, const bxi_graph *now, size_t a, size_t b) {
    const bxi_graph_variable *first = &earlier->variables[a], *second = &now->variables[b];
    if (first->variable == second->variable) return true;
    if (a != b || !first->is_local || !second->is_local || !is_alike(&first->array, &second->array))
        return false;
    bxi_value *start = bxi_variable_current(first->variable), *again = bxi_variable_current(second->variable);
    bool same = holds_the_same(start, again);
    bxi_release(start);
    bxi_release(again);
    return same;
}

static bool is_same_node(const bxi_graph *earlier, const bxi_graph *now, size_t index) {
    const bxi_node *a = earlier->nodes[index], *b = now->nodes[index];
    if (a->op != b->op || a->in_count != b->in_count || a->out_count != b->out_count || a->tf32 != b->tf32)
        return false;
    if (a->op ? memcmp(a->attrs, b->attrs, a->op->attrs_size) != 0
              : !is_same_variable(earlier, now, a->variable, b->variable))
        return false;
    for (int i = 0; i < a->in_count; i++)
        if (!is_same_value(earlier, now, a->in[i], b->in[i])) return false;
    return true;
}

bx_status bxi_check_same_trace(const bxi_graph *earlier, const bxi_graph *now) {
    size_t same = 0;
    while (same < earlier->node_count && same < now->node_count && is_same_node(earlier, now, same)) same++;
    bool differs = same < earlier->node_count || same < now->node_count;
    for (size_t i = 0; i < now->output_count && !differs; i++)
        differs = !is_same_value(earlier, now, earlier->outputs[i], now->outputs[i]);
    if (!differs) return bx_scope_status();
    const bxi_node *node = same < now->node_count ? now->nodes[same] : NULL;
    return bxi_fail(
        BX_ERROR_TRANSFORM,
        "the callback would now trace differently, from step %zu (%s): C values and captured tensors are "
        "constants, so pass what changes as an input or a variable",
        same,
        !node      ? "its end"
        : node->op ? node->op->name
                   : "a variable");
}
