/* The one path from a public function, through the precision policy and the levels, to execution. */
#include "core/execute.h"
#include "core/level.h"
#include "core/lineage.h"

enum {
    INLINE_INPUTS = 8
};

bx_precision bx_set_precision(bx_precision precision) {
    bx_precision previous = bxi_context.precision;
    if ((unsigned)precision <= BX_PRECISION_F16)
        bxi_context.precision = precision;
    else
        bxi_raise(BX_ERROR_ARGUMENT, "set_precision: %d is not a precision", precision);
    return previous;
}

bx_precision bx_get_precision(void) {
    return bxi_context.precision;
}

void bxi_level_push(bxi_level *level, const bxi_level_kind *kind) {
    *level = (bxi_level){kind, bxi_context.top, bxi_new_id()};
    bxi_context.top = level;
}

bool bxi_level_remove(bxi_level *level) {
    for (bxi_level **link = &bxi_context.top; *link; link = &(*link)->below) {
        if (*link != level) continue;
        *link = level->below;
        return true;
    }
    return false;
}

bxi_dispatch_context bxi_suspend_transforms(void) {
    bxi_dispatch_context saved = bxi_context;
    bxi_context = (bxi_dispatch_context){0};
    return saved;
}

bx_status bxi_check_concrete(const bxi_value *value, const char *action, const char *way_out) {
    if (value->kind != BXI_VALUE_SYMBOLIC) return BX_OK;
    for (const bxi_level *level = bxi_context.top; level; level = level->below)
        if (level->serial == value->level)
            return bxi_fail(BX_ERROR_TRANSFORM, "a value that is %s cannot %s: %s", level->kind->state,
                            action, way_out ? way_out : level->kind->way_out);
    return bxi_fail(
        BX_ERROR_TRANSFORM,
        "a value of shape %s escaped from the vmap, compile or checkpoint that made it: return it "
        "from the callback instead",
        BXI_SHAPE_TEXT(value->array.shape));
}

void bxi_call_top(const bxi_call *call) {
    bxi_level *level = bxi_context.top;
    if (!level) {
        bxi_execute(call);
        return;
    }
    bxi_context.top = level->below;
    level->kind->apply(level, call);
    bxi_context.top = level;
}

/* Differentiation tells values apart by identity, so an output must not be an input or another output. */
static bool repeats_a_value(const bxi_call *call, int output) {
    uint64_t id = call->out[output]->value->id;
    for (int i = 0; i < call->in_count; i++)
        if (call->in[i]->value->id == id) return true;
    for (int i = 0; i < output; i++)
        if (call->out[i]->value->id == id) return true;
    return false;
}

void bxi_compose_at(bxi_level *level, const bxi_call *call) {
    bxi_level *top = bxi_context.top;
    bxi_context.top = level;
    call->op->compose(call);
    for (int i = 0; i < call->out_count && !bxi_failed() && !bxi_check_input(call->out[i]); i++) {
        if (call->out[i]->variable || repeats_a_value(call, i)) call->out[i] = bx_snapshot(call->out[i]);
        /* The parts have noted what each result depends on, which may be less than all the inputs. */
        if (!bxi_failed() && !call->out[i]->value->origin) call->out[i]->value->origin = BXI_ORIGIN_CONSTANT;
    }
    bxi_context.top = top;
}

void bxi_compose_for_rule(bxi_level *level, const bxi_call *call, const char *rule) {
    if (call->op->compose)
        bxi_compose_at(level, call);
    else
        bxi_raise(BX_ERROR_TRANSFORM, "the op '%s' has no %s rule", call->op->name, rule);
}

static void describe_input(const bx_tensor *x, size_t index, char *text, size_t capacity) {
    char name[256];
    uint64_t id = x->variable ? x->variable->id : x->value->id;
    if (bxi_location_name_variable(id, x->array->storage, name, sizeof name))
        (void)snprintf(text, capacity, "parameter '%s'", name);
    else
        (void)snprintf(text, capacity, "input %zu", index);
}

static bx_status refuse_devices(bx_list tensors, size_t a, size_t b) {
    char first[280], second[280];
    describe_input(tensors.items[a], a, first, sizeof first);
    describe_input(tensors.items[b], b, second, sizeof second);
    return bxi_fail(BX_ERROR_DEVICE, "%s is on %s but %s is on %s: move one of them", first,
                    bx_device_name(tensors.items[a]->array->device), second,
                    bx_device_name(tensors.items[b]->array->device));
}

bx_status bxi_check_same_device(bx_list tensors) {
    size_t first = tensors.count;
    for (size_t i = 0; i < tensors.count; i++) {
        const bx_tensor *x = tensors.items[i];
        if (!x->variable && x->value->weak) continue;
        if (first == tensors.count)
            first = i;
        else if (!bx_device_equal(x->array->device, tensors.items[first]->array->device))
            return refuse_devices(tensors, first, i);
    }
    return BX_OK;
}

bx_status bxi_refuse_complex(void) {
    return bxi_fail(BX_ERROR_DTYPE,
                    "it takes real numbers, not complex ones: give it bx_real, bx_imag or bx_abs of them");
}

bx_dtype bxi_dtype_under_policy(bx_dtype dtype, bxi_precision_class class) {
    bx_precision policy = bxi_context.precision;
    if (policy < BX_PRECISION_BF16 || class == BXI_PRECISION_KEEP || !bxi_is_float(dtype) || dtype == BX_F64)
        return dtype;
    if (class == BXI_PRECISION_F32) return BX_F32;
    return policy == BX_PRECISION_BF16 ? BX_BF16 : BX_F16;
}

bx_tensor *bxi_apply_precision(bx_tensor *x, bxi_precision_class class) {
    bx_dtype dtype = bxi_dtype_under_policy(x->array->dtype, class);
    return dtype == x->array->dtype ? x : bx_cast(x, dtype);
}

/* These casts are ordinary ops, dispatched from the top, so that every level sees them. */
static void cast_inputs(bx_tensor **in, int count, bxi_precision_class class) {
    bx_dtype common = BX_BOOL;
    for (int i = 0; i < count; i++) common = bxi_promote_dtypes(common, in[i]->array->dtype);
    for (int i = 0; i < count; i++) {
        bx_dtype dtype = in[i]->array->dtype;
        if (!bxi_is_float(dtype)) continue;
        bx_dtype wanted = bxi_dtype_under_policy(class == BXI_PRECISION_LOWER ? common : dtype, class);
        if (wanted != dtype) in[i] = bx_cast(in[i], wanted);
    }
}

/* A C number given to an op that does not promote it is a constant on the other inputs' device. */
static void place_numbers(bx_tensor **in, int count) {
    const bx_tensor *placed = NULL;
    for (int i = 0; i < count; i++)
        if (!in[i]->value->weak) placed = in[i];
    for (int i = 0; placed && i < count; i++)
        if (in[i]->value->weak)
            in[i] = bxi_constant(in[i]->value->number, in[i]->array->dtype, placed->array->device, &BX_RANK0);
}

static bool takes_place_of_op(const bxi_op *op, bx_tensor *const *in, int count) {
    if (op->view || op->lower || op->flags & BXI_OP_PASSES_COMPLEX) return false;
    for (int i = 0; i < count; i++)
        if (bxi_is_complex(in[i]->array->dtype)) return true;
    return false;
}

static void run_on_complex(const bxi_call *call) {
    if (call->op->on_complex)
        call->op->on_complex(call);
    else
        bxi_refuse_complex();
}

/* What later calls need to know of how the results were made, to catch mistakes. */
static void note_history(const bxi_call *call) {
    bxi_lineage_note_call(call);
    if (call->op->view && call->in_count > 0) call->out[0]->value->squash = call->in[0]->value->squash;
}

bx_status bxi_dispatch(const bxi_op *op, const void *attrs, bxi_object *payload, bx_list inputs,
                       bx_tensor **out, int out_count) {
    for (int i = 0; i < out_count; i++) out[i] = NULL;
    bx_scope scope = bxi_enter(op->name, inputs);
    bool has_one_device = !(op->flags & BXI_OP_ANY_DEVICES);
    if (bxi_failed() || (has_one_device && bxi_check_same_device(inputs)))
        return bxi_scope_return_all(scope, out, (size_t)out_count);

    bx_tensor *inline_inputs[INLINE_INPUTS];
    bx_tensor **in = inputs.count <= INLINE_INPUTS ? inline_inputs : bxi_scope_tensors(inputs.count);
    int in_count = in ? (int)inputs.count : 0;
    for (int i = 0; i < in_count; i++) in[i] = bxi_resolve(inputs.items[i]);
    if (has_one_device) place_numbers(in, in_count);
    bool is_complex = takes_place_of_op(op, in, in_count);
    if (op->precision != BXI_PRECISION_KEEP && !is_complex && !bxi_failed())
        cast_inputs(in, in_count, op->precision);

    if (!bxi_failed()) {
        bx_precision precision = bxi_context.precision;
        bool tf32 = precision == BX_PRECISION_TF32;
        bxi_context.precision = tf32 ? BX_PRECISION_TF32 : BX_PRECISION_FULL;
        bxi_call call = {op, attrs, payload, in, out, in_count, out_count, tf32};
        (is_complex ? run_on_complex : bxi_call_top)(&call);
        bxi_context.precision = precision;
        if (!bxi_context.skips_lineage && !is_complex && !bxi_failed()) note_history(&call);
    }
    return bxi_scope_return_all(scope, out, (size_t)out_count);
}

bx_tensor *bxi_apply(const bxi_op *op, const void *attrs, bx_list inputs) {
    bx_tensor *result;
    bxi_dispatch(op, attrs, NULL, inputs, &result, 1);
    return result;
}

/* Only a recorder listens to flags. */
bx_status bxi_check_not_recording(const char *call) {
    for (const bxi_level *level = bxi_context.top; level; level = level->below)
        if (level->kind->observe)
            return bxi_fail(BX_ERROR_TRANSFORM,
                            "%s would act only once in a callback that is %s: call it beforehand", call,
                            level->kind->state);
    return BX_OK;
}
