/* Batching. A batched value is a symbol with one slice's shape, wrapping a value with the batch in front. */
#include "transform/vmap.h"

#include "core/execute.h"
#include "ops/rules.h"
#include "transform/callback.h"

typedef struct vmap_level {
    bxi_level level;
    int64_t size;
    bool shares_draws;
} vmap_level;

uint64_t bxi_share_draws_after(uint64_t serial) {
    uint64_t previous = bxi_current_context()->last_vmap_that_draws;
    if (serial < previous) bxi_current_context()->last_vmap_that_draws = serial;
    return previous;
}

void bxi_restore_draws(uint64_t previous) {
    bxi_current_context()->last_vmap_that_draws = previous;
}

static bx_tensor *wrap(const vmap_level *self, bx_tensor *batch) {
    bxi_array slice = *batch->array;
    bxi_shape_remove(&slice.shape, 0);
    memmove(slice.strides, slice.strides + 1, (size_t)slice.shape.rank * sizeof *slice.strides);
    bxi_value *value = bxi_value_symbol(&slice, self->level.serial, 0);
    if (!value) return bxi_tensor_error();
    value->inner = bxi_retain(batch->value);
    value->origin = batch->value->origin;
    return bxi_tensor_adopt(value);
}

static bx_status check_batch(const vmap_level *self, const bxi_op *op, const bx_tensor *result) {
    BXI_TRY(bxi_check_input(result));
    const bx_shape *shape = &result->array->shape;
    if (!result->variable && shape->rank > 0 && shape->dims[0] == self->size) return BX_OK;
    return bxi_fail(BX_ERROR_TRANSFORM, "the vmap rule of '%s' gave shape %s for a batch of %" PRId64,
                    op->name, BXI_SHAPE_TEXT(*shape), self->size);
}

/* With no slices there is nothing to compute, which spares every rule that case. */
static void apply_to_no_slices(const bxi_call *call) {
    bxi_execute_shapes(call);
    for (int i = 0; i < call->out_count && !bxi_failed(); i++)
        call->out[i] = bxi_add_batch_axis(bxi_zeros_like(call->out[i]->array), 0);
}

static void apply_rule(const vmap_level *self, const bxi_call *call) {
    bxi_call unwrapped = *call;
    bx_tensor **in = bxi_scope_tensors((size_t)call->in_count);
    bool *batched = bxi_scope_alloc((size_t)call->in_count, sizeof *batched);
    if (!in || !batched) return;
    for (int i = 0; i < call->in_count; i++) {
        batched[i] = bxi_value_belongs_to(call->in[i]->value, self->level.serial);
        in[i] = batched[i] ? bxi_tensor_of(call->in[i]->value->inner) : call->in[i];
    }
    unwrapped.in = in;
    if (!bxi_failed()) call->op->vmap(&unwrapped, batched, self->size);
}

static void apply_vmap(bxi_level *level, const bxi_call *call) {
    const vmap_level *self = (const vmap_level *)level;
    bool varies = call->op->flags & BXI_OP_PER_SLICE && !self->shares_draws &&
                  level->serial <= bxi_current_context()->last_vmap_that_draws;
    for (int i = 0; i < call->in_count && !varies; i++)
        varies = bxi_value_belongs_to(call->in[i]->value, level->serial);
    if (!varies) {
        bxi_call_top(call);
        return;
    }
    if (!call->op->vmap) {
        bxi_compose_for_rule(level, call, "vmap");
        return;
    }
    if (self->size == 0)
        apply_to_no_slices(call);
    else
        apply_rule(self, call);
    for (int i = 0; i < call->out_count && !bxi_failed() && !check_batch(self, call->op, call->out[i]); i++)
        call->out[i] = wrap(self, call->out[i]);
}

static const bxi_level_kind vmap_kind = {
    .state = "batched by vmap or mapslices",
    .way_out = "return it from the callback, or run slice by slice (see bx_mapslices_opts)",
    .apply = apply_vmap,
};

/* Sets the level's size. In the result, a mapped input has its mapped axis first. */
static bx_tensor **align_inputs(vmap_level *self, bx_list inputs, const int *axes) {
    bx_tensor **aligned = bxi_scope_tensors(inputs.count);
    self->size = -1;
    for (size_t i = 0; aligned && i < inputs.count && !bxi_failed(); i++) {
        aligned[i] = inputs.items[i];
        if (axes && axes[i] == BX_UNMAPPED) continue;
        aligned[i] = bx_move_axis(aligned[i], axes ? axes[i] : 0, 0);
        int64_t size = bx_dim(aligned[i], 0);
        if (self->size >= 0 && size != self->size && !bxi_failed())
            bxi_raise(BX_ERROR_SHAPE, "input %zu has %" PRId64 " slices, but an earlier one has %" PRId64, i,
                      size, self->size);
        self->size = size;
    }
    if (self->size < 0 && !bxi_failed()) bxi_raise(BX_ERROR_ARGUMENT, "no input is mapped");
    return bxi_failed() ? NULL : aligned;
}

static bx_status map(vmap_level *self, bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                     size_t output_count, const bx_vmap_opts *opts) {
    bx_scope scope = bxi_enter_transform("vmap", f, inputs, outputs, output_count);
    bx_vmap_opts options;
    bx_tensor **slices =
        bxi_failed() || BXI_READ_OPTIONS(options, opts) ? NULL : align_inputs(self, inputs, options.in_axes);
    if (!slices) return bxi_return_results(scope, outputs, output_count);

    bxi_level_push(&self->level, &vmap_kind);
    for (size_t i = 0; i < inputs.count; i++)
        if (!options.in_axes || options.in_axes[i] != BX_UNMAPPED) slices[i] = wrap(self, slices[i]);
    bxi_run_callback(f, context, (bx_list){inputs.count, slices}, outputs, output_count);
    bxi_level_remove(&self->level);

    for (size_t i = 0; i < output_count && !bxi_failed(); i++) {
        const bxi_value *value = outputs[i]->value;
        bx_tensor *batch = bxi_value_belongs_to(value, self->level.serial)
                               ? bxi_tensor_of(value->inner)
                               : bxi_add_batch_axis(outputs[i], self->size);
        outputs[i] = bx_move_axis(batch, 0, options.out_axes ? options.out_axes[i] : 0);
    }
    return bxi_return_results(scope, outputs, output_count);
}

bx_status bx_vmap(bx_function f, void *context, bx_list inputs, bx_tensor **outputs, size_t output_count,
                  const bx_vmap_opts *opts) {
    return map(&(vmap_level){0}, f, context, inputs, outputs, output_count, opts);
}

bx_status bxi_vmap_with_shared_draws(bx_function f, void *context, bx_list inputs, bx_tensor **outputs,
                                     size_t output_count) {
    return map(&(vmap_level){.shares_draws = true}, f, context, inputs, outputs, output_count, NULL);
}
