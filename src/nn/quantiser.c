#include "nn/quantiser.h"

#include "base/memory.h"
#include "core/level.h"
#include "ops/onnx/emit.h"
#include "ops/rules.h"

#include <borax/matmul.h>
#include <borax/quantize.h>

/* ---- Rounding to levels and back. The gradient passes straight through, wherever nothing is clipped ---- */

typedef struct rounding {
    bxi_axis_mask within_filter; /* of a weight, whose scales follow from it; zero for an input */
    int32_t dtype;
    bxi_input_levels input;
} rounding;

bx_tensor *bxi_filter_scales(bx_tensor *weight, bxi_axis_mask within_filter, bx_dtype dtype) {
    bx_tensor *scales =
        bx_div(bxi_max_over(bx_abs(weight), within_filter), bx_scalar(bxi_dtype_row_of(dtype)->highest));
    return bx_where(bx_equal(scales, bx_scalar(0)), bx_scalar(1), scales);
}

static void compose_rounding(const bxi_call *call) {
    const rounding *attrs = call->attrs;
    bx_tensor *x = call->in[0], *zero = bx_scalar(attrs->input.zero);
    bx_tensor *scale = attrs->within_filter ? bxi_filter_scales(x, attrs->within_filter, attrs->dtype)
                                            : bx_scalar(attrs->input.scale);
    call->out[0] = bx_dequantize(bx_quantize(x, scale, zero, attrs->dtype), scale, zero);
}

static bx_tensor *where_unclipped(const bxi_call *call, bx_tensor *change) {
    const rounding *attrs = call->attrs;
    if (attrs->within_filter) return change;
    const bxi_dtype_row *row = bxi_dtype_row_of(attrs->dtype);
    bx_tensor *held = bx_clamp(call->in[0], bx_scalar((row->lowest - attrs->input.zero) * attrs->input.scale),
                               bx_scalar((row->highest - attrs->input.zero) * attrs->input.scale));
    return bx_where(bx_equal(held, call->in[0]), change, bx_scalar(0));
}

static void rounding_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = where_unclipped(call, grad_out[0]);
}

static void rounding_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = where_unclipped(call, tangent_in[0]);
}

static bool rounding_to_onnx(const bxi_call *call) {
    compose_rounding(call);
    bxi_export_value *result = bxi_export_value_of(call->out[0]);
    if (result) result->is_symmetric = ((const rounding *)call->attrs)->within_filter != 0;
    return true;
}

static const bxi_op op_rounding = {.name = "round_to_levels",
                                   .attrs_size = sizeof(rounding),
                                   .compose = compose_rounding,
                                   .vjp = rounding_vjp,
                                   .reads = {BXI_IN(0)},
                                   .jvp = rounding_jvp,
                                   .vmap = bxi_vmap_over_axes,
                                   .to_onnx = rounding_to_onnx};

/* ---- Running a layer ---- */

bx_tensor *bxi_run_layer(bxi_layer_call call) {
    if (call.kind == BXI_LAYER_CONV) return bx_conv(call.x, call.weight, call.bias, call.conv);
    if (call.kind == BXI_LAYER_LINEAR) return bx_linear(call.x, call.weight, call.bias);
    bx_tensor *y = bx_matmul(call.x, call.weight);
    return call.bias ? bx_add(y, bxi_as_dtype(call.bias, bx_dtype_of(y))) : y;
}

bx_tensor *bxi_along_layer_channels(bxi_layer_kind kind, bx_tensor *vector, const bx_tensor *x) {
    return kind == BXI_LAYER_CONV ? bxi_along_channels(vector, bx_rank(x)) : vector;
}

/* No transform sees the copy being made, so a plan captures it where it is needed. */
static bx_tensor *beside(bx_tensor *vector, const bx_tensor *other) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *placed = bx_stop_gradient(bx_to_device(vector, bx_device_of(other)));
    bxi_context = saved;
    return placed;
}

bx_tensor *bxi_smoothed_weight(const bxi_quantiser *self, bx_tensor *weight, bool undoes) {
    weight = bxi_as_dtype(weight, BX_F32);
    if (!self->smoothing) return weight;
    bx_tensor *factors = beside(self->smoothing, weight);
    if (bx_status_of(weight) != BX_OK || bx_status_of(factors) != BX_OK) return bxi_tensor_error();
    if (self->kind == BXI_LAYER_MATMUL) factors = bx_unsqueeze(factors, 1);
    if (self->kind == BXI_LAYER_CONV) {
        bx_shape shape = {.rank = bx_rank(weight), .dims = {bx_dim(weight, 0), bx_dim(weight, 1), 1, 1, 1}};
        int64_t groups = bx_numel(factors) / shape.dims[1];
        factors = bx_reshape(factors, BX_SHAPE(groups, 1, shape.dims[1]));
        factors =
            bx_reshape(bx_broadcast(factors, BX_SHAPE(groups, shape.dims[0] / groups, shape.dims[1])), shape);
    }
    return (undoes ? bx_mul : bx_div)(weight, factors);
}

static bx_tensor *rounded_input(const bxi_quantiser *self, bx_tensor *x) {
    bx_tensor *wide = bxi_as_dtype(x, BX_F32);
    if (self->smoothing)
        wide = bx_mul(wide, bxi_along_layer_channels(self->kind, beside(self->smoothing, x), x));
    rounding attrs = {.dtype = (int32_t)(self->dtype == BX_I8 ? BX_U8 : self->dtype), .input = self->input};
    return bxi_as_dtype(bxi_apply(&op_rounding, &attrs, BX_LIST(wide)), bx_dtype_of(x));
}

bx_tensor *bxi_run_quantised(const bxi_quantiser *self, bxi_layer_call call) {
    /* The weight may have another use than the one that was calibrated, as a tied one does. */
    if (call.kind != self->kind || !bxi_is_float(bx_dtype_of(call.x)) || bx_numel(call.x) == 0)
        return bxi_run_layer(call);
    if (bxi_check_same_device(BX_LIST(call.x, call.weight))) return NULL;
    bx_dtype dtype = bx_dtype_of(call.weight);
    rounding attrs = {.within_filter = bxi_axes_but(call.weight, bxi_filter_axis(self->kind)),
                      .dtype = self->dtype};
    call.x = rounded_input(self, call.x);
    call.weight = bxi_as_dtype(
        bxi_apply(&op_rounding, &attrs, BX_LIST(bxi_smoothed_weight(self, call.weight, false))), dtype);
    if (self->correction)
        call.bias = bxi_as_dtype(bxi_add_terms(call.bias, beside(self->correction, call.x)), dtype);
    return bxi_run_layer(call);
}

bx_tensor *bxi_shortcut_around(const bx_tensor *weight, bx_tensor *x) {
    const bxi_quantiser *quantiser = bxi_quantiser_of(weight);
    return quantiser && quantiser->rounds_shortcut && bxi_is_float(bx_dtype_of(x))
               ? rounded_input(quantiser, x)
               : x;
}

/* ---- Lifetime ---- */

static bx_tensor *stand_in(bxi_stand_in *self, bxi_layer_call call) {
    return bxi_run_quantised((const bxi_quantiser *)self, call);
}

static void destroy(void *object) {
    bxi_quantiser *self = object;
    bx_free(self->smoothing);
    bx_free(self->correction);
    free(self);
}

bxi_quantiser *bxi_quantiser_new(bxi_layer_kind kind, bx_dtype dtype) {
    bxi_quantiser *self = bxi_calloc(1, sizeof *self);
    if (!self) return NULL;
    bxi_object_init(&self->stand_in.object, destroy);
    self->stand_in.run = stand_in;
    self->kind = kind;
    self->dtype = dtype;
    return self;
}

void bxi_set_quantiser(const bx_tensor *weight, bxi_quantiser *quantiser) {
    bxi_release(weight->variable->stand_in);
    weight->variable->stand_in = (bxi_object *)quantiser;
}

static bx_status count_edit(bx_module *module, const char *path, void *context) {
    (void)path, (void)context;
    module->edits->value++;
    return BX_OK;
}

bx_status bxi_outdate_plans(bx_module *root) {
    return bxi_module_walk(root, count_edit, NULL);
}

bx_dtype bx_quantized_dtype(const bx_tensor *parameter) {
    const bxi_quantiser *quantiser = bxi_quantiser_of(parameter);
    return quantiser ? quantiser->dtype : BX_DTYPE_DEFAULT;
}
