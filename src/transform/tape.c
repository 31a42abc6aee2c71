/* Recording. A tape wraps nothing: it knows the values that depend on its inputs by their identities. */
#include "transform/tape.h"

#include "base/memory.h"

#include <borax/bindings.h>

static bx_tape no_memory;

void bxi_tape_node_free(bxi_tape_node *node) {
    if (!node) return;
    for (int i = 0; i < node->in_count + node->out_count; i++) bxi_release(node->values[i].value);
    bxi_release(node->payload);
    free(node);
}

static size_t slot_of(const bx_tape *tape, const bx_tensor *x) {
    size_t slot;
    return bxi_map_get(&tape->slots, x->value->id, &slot) ? slot : BXI_NO_SLOT;
}

static bxi_value *value_or_shape(bxi_value *value, bool is_read) {
    return is_read || !(value->array.storage || value->inner) ? bxi_retain(value)
                                                              : bxi_value_symbol(&value->array, 0, 0);
}

static bool is_read(const bxi_op *op, uint32_t reads, int index, uint32_t first_bit) {
    return op->flags & BXI_OP_READS_ALL || (index < 16 && reads & (first_bit << index));
}

static bxi_tape_node *create_node(const bxi_call *call) {
    size_t values_size = (size_t)(call->in_count + call->out_count) * sizeof(bxi_taped_value);
    bxi_tape_node *node = bxi_calloc(1, sizeof *node + values_size + call->op->attrs_size);
    if (!node) return NULL;
    char *attrs = (char *)node->values + values_size;
    if (call->op->attrs_size) memcpy(attrs, call->attrs, call->op->attrs_size);
    *node = (bxi_tape_node){call->op,       bxi_retain(call->payload), attrs,
                            call->in_count, call->out_count,           call->tf32};
    return node;
}

/* ---- Values that depend on the inputs through ops that the tape did not see ---- */

static bool is_on_tape(void *context, uint64_t id, uint64_t user) {
    const bx_tape *tape = context;
    size_t slot;
    return bxi_map_get(&tape->slots, id, &slot) &&
           (slot >= tape->input_count || user >= tape->first_reads[slot]);
}

bxi_unseen bxi_tape_find_unseen(bx_tape *tape, const bxi_value *value) {
    if (value->origin < tape->search.oldest || !bxi_lineage_find(&tape->search, value->origin))
        return BXI_UNSEEN_NEVER;
    return value->origin < tape->start ? BXI_UNSEEN_BEFORE_RECORDING : BXI_UNSEEN_WHILE_RECORDING;
}

bx_status bxi_refuse_unseen(bxi_unseen when) {
    if (when == BXI_UNSEEN_BEFORE_RECORDING)
        return bxi_fail(
            BX_ERROR_TRANSFORM,
            "the gradient would be incomplete, since the loss uses a value that was computed from the "
            "tape's inputs before bx_record: record first, or pass the value through "
            "bx_stop_gradient if it is meant as a constant");
    return bxi_fail(
        BX_ERROR_TRANSFORM,
        "the gradient would be incomplete, since the loss uses a value that was computed from the "
        "tape's inputs where the tape does not record (on another thread or context, before bx_record, "
        "after bx_tape_stop, or in its own pullback): compute it under the tape, or pass it through "
        "bx_stop_gradient if it is meant as a constant");
}

/* ---- Recording ---- */

static void record(bx_tape *tape, const bxi_call *call) {
    if (bxi_reserve(&tape->nodes, &tape->node_capacity, tape->node_count + 1, sizeof(bxi_tape_node *)))
        return;
    bxi_tape_node *node = create_node(call);
    if (!node) return;
    const bxi_op *op = call->op;
    bxi_taped_value *in = node->values, *out = in + call->in_count;
    uint32_t reads = 0;
    for (int i = 0; i < call->in_count; i++) {
        in[i].slot = slot_of(tape, call->in[i]);
        if (in[i].slot != BXI_NO_SLOT && i < BXI_RULE_INPUTS) reads |= op->reads[i];
        if (in[i].slot == BXI_NO_SLOT && !node->unseen)
            node->unseen = bxi_tape_find_unseen(tape, call->in[i]->value);
    }
    for (int i = 0; i < call->in_count; i++)
        in[i].value = value_or_shape(call->in[i]->value, is_read(op, reads, i, BXI_IN(0)));
    for (int i = 0; i < call->out_count; i++) {
        bxi_value *value = call->out[i]->value;
        out[i] = (bxi_taped_value){value_or_shape(value, is_read(op, reads, i, BXI_OUT(0))), BXI_NO_SLOT};
        if (bxi_is_differentiable(value->array.dtype) &&
            !bxi_map_put(&tape->slots, value->id, tape->slot_count))
            out[i].slot = tape->slot_count++;
    }
    if (bxi_failed())
        bxi_tape_node_free(node);
    else
        tape->nodes[tape->node_count++] = node;
}

static bool has_float_output(const bxi_call *call) {
    for (int i = 0; i < call->out_count; i++)
        if (bxi_is_differentiable(call->out[i]->array->dtype)) return true;
    return false;
}

static void apply_tape(bxi_level *level, const bxi_call *call) {
    bx_tape *tape = (bx_tape *)level;
    bool depends = false;
    if (!tape->is_paused && !(call->op->flags & BXI_OP_NO_GRADIENT))
        for (int i = 0; i < call->in_count && !depends; i++)
            depends = slot_of(tape, call->in[i]) != BXI_NO_SLOT;
    if (depends && !call->op->vjp && call->op->compose) {
        bxi_compose_at(level, call);
        return;
    }
    bxi_call_top(call);
    /* An op with no rule is recorded too: that is an error only if a gradient reaches it. */
    if (depends && !bxi_failed() && has_float_output(call)) record(tape, call);
}

static const bxi_level_kind tape_kind = {.apply = apply_tape};

void bxi_tapes_allow_constant(const bx_tensor *x) {
    for (bxi_level *level = bxi_context.top; level && x->value; level = level->below) {
        bx_tape *tape = (bx_tape *)level;
        if (level->kind == &tape_kind && x->value->origin >= tape->search.oldest &&
            slot_of(tape, x) == BXI_NO_SLOT)
            bxi_map_put(&tape->search.seen, x->value->origin, 0);
    }
}

void bxi_tapes_visit_inputs(void (*visit)(bx_tensor *input, void *context), void *context) {
    for (const bxi_level *level = bxi_context.top; level; level = level->below) {
        const bx_tape *tape = (const bx_tape *)level;
        for (size_t i = 0; level->kind == &tape_kind && i < tape->input_count; i++)
            visit(tape->inputs[i], context);
    }
}

/* ---- Starting and ending ---- */

/* Only its own context can take a tape off the stack of levels. */
static bx_status stop(bx_tape *tape) {
    if (!tape->is_recording) return BX_OK;
    if (tape->context != bxi_current_context()->serial)
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "the tape is recording on another thread or context: stop or free it there");
    bxi_level_remove(&tape->level);
    atomic_store_explicit(&tape->is_recording, false, memory_order_release);
    return BX_OK;
}

void bx_tape_stop(bx_tape *tape) {
    if (tape) stop(tape);
}

/* Tapes that no scope owned outlive their context, and may then be freed anywhere. */
static void stop_all_tapes(void) {
    for (bxi_level *level = bxi_context.top, *below; level; level = below) {
        below = level->below;
        if (level->kind == &tape_kind) stop((bx_tape *)level);
    }
}

void bxi_tape_close(bx_tape *tape) {
    bx_tape_stop(tape);
    tape->is_closed = true;
    while (tape->node_count > 0) bxi_tape_node_free(tape->nodes[--tape->node_count]);
    while (tape->input_count > 0) bx_free(tape->inputs[--tape->input_count]);
    bxi_map_clear(&tape->slots);
    if (tape->search.seen.entries) bxi_map_clear(&tape->search.seen);
}

static void destroy_tape(bxi_owned *owned) {
    bx_tape *tape = (bx_tape *)((char *)owned - offsetof(bx_tape, owned));
    bxi_tape_close(tape);
    bxi_release(tape->error);
    free(tape->nodes);
    free(tape->inputs);
    free(tape);
}

bx_tape *bx_tape_keep(bx_tape *tape) {
    if (tape) bxi_disown(&tape->owned);
    return tape;
}

void bx_tape_free(bx_tape *tape) {
    if (!tape || tape == &no_memory || stop(tape)) return;
    bxi_disown(&tape->owned);
    destroy_tape(&tape->owned);
}

static bx_status add_input(bx_tape *tape, bx_tensor *x, size_t index) {
    if (bxi_is_number(x))
        return bxi_fail(BX_ERROR_ARGUMENT, "input %zu is a C number, which has no gradient: use bx_full",
                        index);
    if (!bxi_is_differentiable(x->array->dtype))
        return bxi_fail(BX_ERROR_DTYPE, "input %zu is %s, but only floats have gradients", index,
                        bx_dtype_name(x->array->dtype));
    if (bx_is_frozen(x) || bxi_map_get(&tape->slots, bxi_identity_of(x), NULL)) return BX_OK;
    BXI_TRY(bxi_map_put(&tape->slots, bxi_identity_of(x), tape->slot_count++));
    uint64_t first_read = x->variable ? bxi_variable_first_read(x->variable) : x->value->origin;
    if (x->variable && !first_read) first_read = tape->start;
    if (first_read < BXI_FIRST_ENTRY) first_read = BXI_FIRST_ENTRY;
    if (first_read < tape->search.oldest) tape->search.oldest = first_read;
    tape->first_reads[tape->input_count] = first_read;
    tape->inputs[tape->input_count++] = bx_keep(bxi_tensor_share(x));
    return bx_scope_status();
}

static void add_inputs(bx_tape *tape, bx_list inputs) {
    tape->inputs = bxi_calloc(inputs.count, sizeof(bx_tensor *) + sizeof *tape->first_reads);
    if (!tape->inputs) return;
    tape->first_reads = (uint64_t *)(tape->inputs + inputs.count);
    tape->start = tape->search.oldest = bxi_lineage_now();
    tape->search.visit = is_on_tape;
    tape->search.context = tape;
    for (size_t i = 0; i < inputs.count && !bxi_failed(); i++) add_input(tape, inputs.items[i], i);
}

bx_tape *bx_record(bx_list inputs) {
    bx_scope scope = bxi_enter("record", inputs);
    bx_tape *tape = bxi_calloc(1, sizeof *tape);
    if (tape && !bxi_failed()) add_inputs(tape, inputs);
    bx_status status = bxi_scope_finish(scope);
    if (!tape) return &no_memory;
    bx_context *context = bxi_current_context();
    tape->context = context->serial;
    context->stop_tapes = stop_all_tapes;
    atomic_init(&tape->is_recording, status == BX_OK);
    bxi_own(&tape->owned, destroy_tape);
    if (status == BX_OK)
        bxi_level_push(&tape->level, &tape_kind);
    else
        tape->error = bxi_retain(bxi_latest_error());
    return tape;
}

bx_status bxi_tape_check(const bx_tape *tape) {
    if (!tape) return bxi_fail(BX_ERROR_ARGUMENT, "the tape is NULL");
    if (tape == &no_memory) return bxi_reraise(bxi_out_of_memory_error());
    if (tape->error) return bxi_reraise(tape->error);
    if (tape->context != bxi_current_context()->serial)
        return bxi_fail(BX_ERROR_ARGUMENT, "the tape belongs to another thread or context");
    if (!tape->is_closed) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT,
                    "an earlier backward pass closed the tape: see bx_pullback's keep_tape");
}
