/* Forward mode. Like a tape, it wraps nothing: a table gives each value's tangent by its identity. */
#include "base/map.h"
#include "base/memory.h"
#include "ops/rules.h"
#include "transform/callback.h"
#include "transform/grads.h"

typedef struct pair {
    uint64_t id;
    bxi_value *primal; /* held so that its end can be noticed; NULL for a variable */
    bxi_value *tangent;
} pair;

typedef struct jvp_level {
    bxi_level level;
    bxi_map index;
    pair *pairs;
    size_t count, capacity;
    size_t next_sweep;
} jvp_level;

static bxi_value *tangent_of(const jvp_level *self, uint64_t id) {
    size_t index;
    return bxi_map_get(&self->index, id, &index) ? self->pairs[index].tangent : NULL;
}

/* Drops the pairs whose primal nobody else holds, so that memory does not grow with the number of ops. */
static void sweep(jvp_level *self, bool everything) {
    bxi_map_clear(&self->index);
    size_t kept = 0;
    for (size_t i = 0; i < self->count; i++) {
        pair entry = self->pairs[i];
        if (!everything && (!entry.primal || bxi_is_shared(entry.primal))) {
            bxi_map_put(&self->index, entry.id, kept);
            self->pairs[kept++] = entry;
        } else {
            bxi_release(entry.primal);
            bxi_release(entry.tangent);
        }
    }
    self->count = kept;
    self->next_sweep = kept + kept / 4 + 4;
}

static void set_tangent(jvp_level *self, const bx_tensor *primal, bx_tensor *tangent, const char *name) {
    if (bxi_check_input(tangent) || bxi_check_alike(tangent->array, name, primal->array, "its value")) return;
    if (tangent->variable) tangent = bx_snapshot(tangent);
    if (self->count >= self->next_sweep) sweep(self, false);
    uint64_t id = bxi_identity_of(primal);
    if (bxi_failed() || bxi_reserve(&self->pairs, &self->capacity, self->count + 1, sizeof(pair)) ||
        bxi_map_put(&self->index, id, self->count))
        return;
    self->pairs[self->count++] = (pair){id, bxi_retain(primal->value), bxi_retain(tangent->value)};
}

static void push_forward(jvp_level *self, const bxi_call *call) {
    bool has_floats = false;
    for (int i = 0; i < call->out_count; i++) has_floats |= bxi_is_differentiable(call->out[i]->array->dtype);
    if (!has_floats) return;
    if (!call->op->jvp) {
        bxi_raise(BX_ERROR_TRANSFORM, "the op '%s' has no jvp rule", call->op->name);
        return;
    }
    bx_scope scope = bx_scope_begin();
    bx_tensor **in = bxi_scope_tensors((size_t)call->in_count + (size_t)call->out_count);
    for (int i = 0; in && i < call->in_count; i++) {
        bxi_value *tangent = tangent_of(self, call->in[i]->value->id);
        if (tangent) in[i] = bxi_tensor_of(tangent);
    }
    if (in && !bxi_failed()) {
        bx_tensor **out = in + call->in_count;
        call->op->jvp(call, in, out);
        for (int i = 0; i < call->out_count && !bxi_failed(); i++)
            if (out[i] && bxi_is_differentiable(call->out[i]->array->dtype))
                set_tangent(self, call->out[i], out[i], "the tangent from its jvp rule");
    }
    bxi_scope_finish(scope);
}

static void apply_jvp(bxi_level *level, const bxi_call *call) {
    jvp_level *self = (jvp_level *)level;
    bool moves = false;
    if (!(call->op->flags & BXI_OP_NO_GRADIENT))
        for (int i = 0; i < call->in_count && !moves; i++) moves = tangent_of(self, call->in[i]->value->id);
    if (moves && !call->op->jvp && call->op->compose) {
        bxi_compose_at(level, call);
        return;
    }
    bxi_call_top(call);
    if (moves && !bxi_failed()) push_forward(self, call);
}

static const bxi_level_kind jvp_kind = {.apply = apply_jvp};

/* A tensor gets a new identity, so that its tangent does not apply where `f` has captured it. */
static bx_tensor **seed(jvp_level *self, bx_list inputs, bx_list tangents) {
    if (tangents.count != inputs.count || (tangents.count && !tangents.items)) {
        bxi_raise(BX_ERROR_ARGUMENT, "%zu inputs have %zu tangents", inputs.count,
                  tangents.items ? tangents.count : 0);
        return NULL;
    }
    bx_tensor **seeded = bxi_scope_tensors(inputs.count);
    for (size_t i = 0; seeded && i < inputs.count && !bxi_failed(); i++) {
        bx_tensor *x = inputs.items[i], *tangent = tangents.items[i];
        seeded[i] = tangent && !x->variable ? bx_snapshot(x) : x;
        if (tangent && !bxi_failed() && !bxi_check_differentiable(x, "an input with a tangent"))
            set_tangent(self, seeded[i], tangent, "a tangent");
    }
    return seeded;
}

bx_status bx_jvp(bx_function f, void *context, bx_list inputs, bx_list tangents, bx_tensor **outputs,
                 bx_tensor **output_tangents, size_t output_count) {
    bx_scope scope = bxi_enter_transform("jvp", f, inputs, output_tangents, output_count);
    jvp_level self = {0};
    bx_tensor **results = bxi_failed() ? NULL : bxi_scope_tensors(output_count);
    bx_tensor **seeded = results ? seed(&self, inputs, tangents) : NULL;
    if (seeded) {
        bxi_level_push(&self.level, &jvp_kind);
        bxi_run_callback(f, context, (bx_list){inputs.count, seeded}, results, output_count);
        bxi_level_remove(&self.level);
    }
    for (size_t i = 0; seeded && i < output_count && !bxi_failed(); i++) {
        bxi_value *tangent = tangent_of(&self, results[i]->value->id);
        output_tangents[i] = tangent ? bxi_tensor_of(tangent) : bxi_zeros_like(results[i]->array);
    }
    sweep(&self, true);
    free(self.pairs);
    return bxi_return_with_outputs(scope, output_tangents, output_count, results, outputs, output_count);
}
