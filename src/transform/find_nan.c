/* A level that follows each NaN from the op that made it. Rules may make one that they then discard. */
#include "transform/find_nan.h"

#include "base/map.h"
#include "base/memory.h"
#include "transform/callback.h"

#include <borax/elementwise.h>
#include <borax/inspect.h>
#include <borax/reduce.h>

_Thread_local const char *bxi_differentiated_op;

typedef struct cause {
    char message[512];
} cause;

typedef struct nan_finder {
    bxi_level level;
    bxi_map blame; /* by the identity of a value that holds a NaN, its cause */
    cause *causes;
    size_t count, capacity;
} nan_finder;

static bool holds_nan(bx_tensor *x) {
    if (bxi_failed() || !bxi_is_differentiable(x->array->dtype)) return false;
    bx_tensor *wide = bxi_is_complex(x->array->dtype) ? x : bx_cast(x, BX_F32);
    return bx_item(bx_any(bx_not_equal(wide, wide), NULL)) == 1;
}

/* It is worded as an error would be here, with the layer and the public function. */
static size_t add_cause(nan_finder *self, const bxi_call *call, int tainted_input) {
    if (bxi_reserve(&self->causes, &self->capacity, self->count + 1, sizeof(cause))) return 0;
    bx_scope attempt = bxi_attempt_begin();
    if (tainted_input >= 0)
        bxi_raise(BX_ERROR_NUMERIC, "input %d of '%s' already held a NaN", tainted_input, call->op->name);
    else if (bxi_differentiated_op)
        bxi_raise(BX_ERROR_NUMERIC, "the gradient of '%s' made a NaN", bxi_differentiated_op);
    else
        bxi_raise(BX_ERROR_NUMERIC, "'%s' made a NaN", call->op->name);
    bxi_attempt_end(attempt, self->causes[self->count].message, sizeof(cause));
    return self->count++;
}

static size_t cause_of(nan_finder *self, const bxi_call *call) {
    size_t found;
    for (int i = 0; i < call->in_count; i++) {
        if (!holds_nan(call->in[i])) continue;
        return bxi_map_get(&self->blame, call->in[i]->value->id, &found) ? found : add_cause(self, call, i);
    }
    return add_cause(self, call, -1);
}

static void apply_and_look(bxi_level *level, const bxi_call *call) {
    nan_finder *self = (nan_finder *)level;
    bxi_call_top(call);
    for (int i = 0; i < call->out_count; i++)
        if (holds_nan(call->out[i])) bxi_map_put(&self->blame, call->out[i]->value->id, cause_of(self, call));
}

static void report(const nan_finder *self, bx_tensor *const *outputs, size_t count) {
    if (count == 0 && self->count) bxi_raise(BX_ERROR_NUMERIC, "%s", self->causes[0].message);
    for (size_t i = 0, found = 0; i < count; i++) {
        if (!holds_nan(outputs[i])) continue;
        bxi_map_get(&self->blame, outputs[i]->value->id, &found);
        bxi_raise(BX_ERROR_NUMERIC, "%s, which reached output %zu",
                  self->count ? self->causes[found].message : "no op made the NaN", i);
    }
}

bx_status bx_find_nan(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                      size_t output_count) {
    static const bxi_level_kind kind = {.apply = apply_and_look};
    bx_scope scope = bxi_enter_transform("find_nan", f, inputs, outputs, output_count);
    if (bxi_failed()) return bxi_return_results(scope, outputs, output_count);
    nan_finder self = {0};
    bxi_level_push(&self.level, &kind);
    bxi_run_callback(f, context, inputs, outputs, output_count);
    bxi_level_remove(&self.level);
    if (!bxi_failed()) report(&self, outputs, output_count);
    bxi_map_clear(&self.blame);
    free(self.causes);
    return bxi_return_results(scope, outputs, output_count);
}
