/* The backward pass. Its ops go through the whole stack of levels, so other transforms apply to it. */
#include "ops/rules.h"
#include "ops/slice.h"
#include "transform/find_nan.h"
#include "transform/gradient_sum.h"
#include "transform/tape.h"
#include "transform/vmap.h"

typedef struct pass {
    bx_tape *tape;
    bxi_gradient_sum *sums;         /* by slot */
    bxi_gradient_listener listener; /* optional */
    void *context;
    size_t *uses; /* with a listener, by input: its places among the operands of the nodes that are left */
} pass;

/* False, having done nothing, unless the node takes a run of its input's positions, and not an empty one. */
static bool pass_on_slice(pass *self, const bxi_tape_node *node, bx_tensor *gradient) {
    int axis;
    int64_t start;
    if (!bxi_takes_a_run(node->op, node->attrs, &axis, &start) || bx_numel(gradient) == 0) return false;
    const bxi_taped_value *sliced = &node->values[0];
    bxi_gradient_sum_add_slice(&self->sums[sliced->slot], &sliced->value->array, axis, start, gradient);
    return true;
}

/*
 * Handles on a node's values, which are cheaper than real ones since no scope owns them. One block holds the
 * pointers to them, as many NULL pointers for gradients, the handles, and a bool for each.
 */
static bx_tensor **borrow_values(const bxi_tape_node *node, size_t count) {
    bx_tensor **list = bxi_scope_alloc(count, 2 * sizeof(bx_tensor *) + sizeof(bx_tensor) + sizeof(bool));
    if (!list) return NULL;
    bx_tensor *handles = (bx_tensor *)(list + 2 * count);
    for (size_t i = 0; i < count; i++) {
        handles[i] = (bx_tensor){.array = &node->values[i].value->array, .value = node->values[i].value};
        list[i] = &handles[i];
    }
    return list;
}

static void run_rule(pass *self, const bxi_tape_node *node) {
    size_t in_count = (size_t)node->in_count, count = in_count + (size_t)node->out_count;
    bx_tensor **values = borrow_values(node, count);
    if (!values) return;
    bx_tensor **grads = values + count;
    bool *needed = (bool *)(values[count - 1] + 1);
    for (size_t i = 0; i < count; i++) {
        size_t slot = node->values[i].slot;
        needed[i] = slot != BXI_NO_SLOT;
        if (i >= in_count && needed[i]) grads[i] = bxi_gradient_sum_take(&self->sums[slot]);
    }
    if (bxi_failed() || pass_on_slice(self, node, grads[in_count])) return;

    bxi_context.precision = node->tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL;
    const char *outer = bxi_differentiated_op;
    bxi_differentiated_op = node->op->name;
    node->op->vjp(&(bxi_call){node->op, node->attrs, node->payload, values, values + in_count, node->in_count,
                              node->out_count, node->tf32},
                  grads + in_count, needed, grads);
    bxi_differentiated_op = outer;
    for (size_t i = 0; i < in_count && !bxi_failed(); i++)
        if (needed[i] && grads[i] && !bxi_check_input(grads[i]) &&
            !bxi_check_alike(grads[i]->array, "the gradient from its vjp rule", values[i]->array,
                             "the input"))
            bxi_gradient_sum_add(&self->sums[node->values[i].slot],
                                 grads[i]->variable ? bx_snapshot(grads[i]) : grads[i]);
}

static bool is_reached(const pass *self, const bxi_tape_node *node) {
    for (int i = 0; i < node->out_count; i++) {
        size_t slot = node->values[node->in_count + i].slot;
        if (slot != BXI_NO_SLOT && !bxi_gradient_sum_is_empty(&self->sums[slot])) return true;
    }
    return false;
}

static void announce(pass *self, size_t input) {
    bx_tensor *gradient = bxi_gradient_sum_take(&self->sums[input]);
    if (!bxi_failed()) self->listener(input, gradient, self->context);
}

/* Counts a node's uses of the tape's inputs or, once it has been passed, takes them off again. */
static void count_uses(pass *self, const bxi_tape_node *node, bool is_passed) {
    for (int i = 0; i < node->in_count; i++) {
        size_t slot = node->values[i].slot;
        if (slot >= self->tape->input_count) continue;
        if (!is_passed)
            self->uses[slot]++;
        else if (--self->uses[slot] == 0)
            announce(self, slot);
    }
}

static void walk_back(pass *self, bool keep_tape) {
    bx_tape *tape = self->tape;
    bx_precision precision = bxi_context.precision;
    /* Gradients are constants to later tapes. A kept tape must notice its own, which it did not record. */
    bool skipped_lineage = bxi_context.skips_lineage;
    bxi_context.skips_lineage |= !keep_tape;
    for (size_t i = tape->node_count; i-- > 0 && !bxi_failed();) {
        bxi_tape_node *node = tape->nodes[i];
        if (is_reached(self, node)) {
            bx_scope scope = bx_scope_begin();
            if (node->unseen)
                bxi_refuse_unseen(node->unseen);
            else if (node->op->vjp)
                run_rule(self, node);
            else
                bxi_raise(BX_ERROR_TRANSFORM, "the op '%s' has no vjp rule", node->op->name);
            bxi_scope_finish(scope);
        }
        if (self->listener) count_uses(self, node, true);
        if (keep_tape) continue;
        tape->node_count--;
        bxi_tape_node_free(node);
    }
    for (size_t i = 0; i < tape->input_count; i++) bxi_gradient_sum_settle(&self->sums[i]);
    bxi_context.precision = precision;
    bxi_context.skips_lineage = skipped_lineage;
}

/* An output that is not on the tape has zero gradients, unless the tape only failed to see its ops. */
static bx_status check_visible(bx_tape *tape, const bxi_value *output) {
    if (bxi_map_get(&tape->slots, output->id, NULL)) return BX_OK;
    /* A level that started after the tape shows it only the insides of its values. */
    for (const bxi_level *level = bxi_context.top; level; level = level->below)
        if (level->serial == output->level && level->serial > tape->level.serial)
            return bxi_fail(BX_ERROR_TRANSFORM,
                            "the tape was started outside the callback, but this value is %s: call bx_record "
                            "inside, or return the value first",
                            level->kind->state);
    bool is_too_old_to_tell = output->origin >= tape->search.oldest && output->origin < tape->start &&
                              bxi_lineage_is_forgotten(output->origin);
    bxi_unseen unseen = is_too_old_to_tell ? BXI_UNSEEN_BEFORE_RECORDING : bxi_tape_find_unseen(tape, output);
    return unseen ? bxi_refuse_unseen(unseen) : bx_scope_status();
}

static void seed(pass *self, bx_list outputs, bx_list upstream) {
    for (size_t i = 0; i < outputs.count && !bxi_failed(); i++) {
        bx_tensor *output = outputs.items[i], *gradient = upstream.items[i];
        const bxi_array *array = output->array;
        size_t slot;
        if (bxi_check_input(gradient) || bxi_check_differentiable(output, "what is differentiated") ||
            (!output->variable && check_visible(self->tape, output->value)))
            return;
        if (bxi_is_number(gradient))
            gradient = bxi_constant(gradient->value->number, array->dtype, array->device, &array->shape);
        if (gradient->variable) gradient = bx_snapshot(gradient);
        if (!bxi_failed() && !bxi_check_alike(gradient->array, "an upstream gradient", array, "its output") &&
            bxi_map_get(&self->tape->slots, bxi_identity_of(output), &slot))
            bxi_gradient_sum_add(&self->sums[slot], gradient);
    }
}

/* The gradients of the tape's inputs, NULL where it has none, in memory that the scope frees. */
static bx_tensor **differentiate(bx_tape *tape, bx_list outputs, bx_list upstream, bool keep_tape) {
    bx_tensor **values = bxi_scope_tensors(tape->input_count);
    size_t slot_count = tape->slot_count;
    pass self = {tape, bxi_scope_alloc(slot_count, sizeof(bxi_gradient_sum))};
    if (!values || !self.sums) return NULL;
    tape->is_paused = true;
    seed(&self, outputs, upstream);
    uint64_t draws = bxi_share_draws_after(tape->level.serial);
    walk_back(&self, keep_tape);
    for (size_t i = 0; i < tape->input_count && !bxi_failed(); i++)
        values[i] = bxi_gradient_sum_take(&self.sums[i]);
    bxi_restore_draws(draws);
    tape->is_paused = false;
    for (size_t i = 0; i < slot_count; i++) bxi_gradient_sum_clear(&self.sums[i]);
    return values;
}

/* Ends the scope, whose error may be from the caller's own checks. */
static bx_grads *finish(bx_scope scope, bx_tape *tape, bx_list outputs, bx_list upstream, bool keep_tape) {
    if (bxi_tape_check(tape)) return bxi_scope_return_grads(scope, BX_NO_TENSORS, BX_NO_TENSORS, NULL);
    if (!keep_tape) bx_tape_stop(tape);
    bx_tensor **values = bxi_failed() ? NULL : differentiate(tape, outputs, upstream, keep_tape);
    bx_grads *grads = bxi_scope_return_grads(scope, (bx_list){tape->input_count, tape->inputs},
                                             (bx_list){tape->input_count, values}, NULL);
    if (!keep_tape) bxi_tape_close(tape);
    return grads;
}

void bxi_backward_to(bx_tape *tape, bx_tensor *loss, bx_tensor *upstream, bxi_gradient_listener listener,
                     void *context) {
    bx_tape_stop(tape);
    size_t slot_count = tape->slot_count;
    pass self = {tape, bxi_scope_alloc(slot_count, sizeof(bxi_gradient_sum)), listener, context,
                 bxi_scope_alloc(tape->input_count, sizeof(size_t))};
    if (self.sums && self.uses) {
        seed(&self, BX_LIST(loss), BX_LIST(upstream));
        for (size_t i = 0; i < tape->node_count; i++) count_uses(&self, tape->nodes[i], false);
        for (size_t i = 0; i < tape->input_count; i++)
            if (self.uses[i] == 0) announce(&self, i);
        walk_back(&self, false);
        for (size_t i = 0; i < slot_count; i++) bxi_gradient_sum_clear(&self.sums[i]);
    }
    bxi_tape_close(tape);
}

bx_status bxi_check_loss(const bx_tensor *loss) {
    if (bxi_is_complex(loss->array->dtype))
        return bxi_fail(BX_ERROR_DTYPE,
                        "the loss is complex, and has no minimum: take bx_real or bx_abs of it");
    if (bx_numel(loss) == 1) return BX_OK;
    return bxi_fail(BX_ERROR_SHAPE, "the loss has shape %s, not one element: reduce it, or use bx_pullback",
                    BXI_SHAPE_TEXT(loss->array->shape));
}

bx_grads *bx_backward(bx_tape *tape, bx_tensor *loss) {
    bx_scope scope = bxi_enter("backward", BX_LIST(loss));
    if (!bxi_failed()) bxi_check_loss(loss);
    return finish(scope, tape, BX_LIST(loss), BX_LIST(bx_scalar(1)), false);
}

bx_grads *bx_pullback(bx_tape *tape, bx_list outputs, bx_list upstream, const bx_pullback_opts *opts) {
    bx_scope scope = bxi_enter("pullback", outputs);
    bx_pullback_opts options;
    (void)BXI_READ_OPTIONS(options, opts);
    if (outputs.count != upstream.count || (upstream.count && !upstream.items))
        bxi_raise(BX_ERROR_ARGUMENT, "%zu outputs have %zu upstream gradients", outputs.count,
                  upstream.items ? upstream.count : 0);
    return finish(scope, tape, outputs, upstream, options.keep_tape);
}
