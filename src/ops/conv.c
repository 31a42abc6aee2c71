#include "ops/conv.h"

#include "ops/layer.h"
#include "ops/onnx/rules.h"
#include "ops/rules.h"
#include "ops/window.h"

/* ---- Primitives ---- */

typedef struct signature {
    const bxi_op *op;
    bxi_conv_role in[2];
} signature;

/* By the role of the result. */
static const signature signatures[BXI_CONV_ROLES] = {
    [BXI_CONV_INPUT] = {&bxi_op_conv_data_grad, {BXI_CONV_OUTPUT, BXI_CONV_WEIGHT}},
    [BXI_CONV_WEIGHT] = {&bxi_op_conv_weight_grad, {BXI_CONV_INPUT, BXI_CONV_OUTPUT}},
    [BXI_CONV_OUTPUT] = {&bxi_op_conv, {BXI_CONV_INPUT, BXI_CONV_WEIGHT}},
};

static bxi_conv_role result_of(const bxi_call *call) {
    if (call->op->kernel == BXI_KERNEL_CONV) return BXI_CONV_OUTPUT;
    return call->op == &bxi_op_conv_data_grad ? BXI_CONV_INPUT : BXI_CONV_WEIGHT;
}

static bx_status infer_conv(const bxi_call *call, bxi_array *out) {
    const bxi_conv_geometry *geometry = call->attrs;
    const bxi_array *first = call->in[0]->array, *second = call->in[1]->array;
    bxi_conv_role result = result_of(call);
    bx_shape shape = first->shape;
    if (result == BXI_CONV_OUTPUT) shape.dims[1] = second->shape.dims[0];
    if (result == BXI_CONV_INPUT) shape.dims[1] = second->shape.dims[1] * geometry->kernel.groups;
    if (result == BXI_CONV_WEIGHT) {
        shape.dims[0] = second->shape.dims[1];
        shape.dims[1] /= geometry->kernel.groups;
    }
    for (int axis = 2; axis < shape.rank; axis++) shape.dims[axis] = geometry->sizes[result][axis - 2];
    BXI_TRY(bxi_shape_check(&shape));
    bx_dtype dtype = call->op == &bxi_op_byte_conv ? bxi_compute_dtype(first->dtype) : first->dtype;
    *out = bxi_array_dense(dtype, first->device, &shape, (bx_layout)geometry->layouts[result]);
    return BX_OK;
}

/* An input's gradient is the primitive that gives its role, with the upstream gradient in the result's. */
static void conv_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    const signature *own = &signatures[result_of(call)];
    bx_tensor *by_role[BXI_CONV_ROLES];
    by_role[result_of(call)] = grad_out[0];
    for (int i = 0; i < 2; i++) by_role[own->in[i]] = call->in[i];
    for (int i = 0; i < 2; i++) {
        const signature *other = &signatures[own->in[i]];
        if (needed[i])
            grad_in[i] =
                bxi_apply(other->op, call->attrs, BX_LIST(by_role[other->in[0]], by_role[other->in[1]]));
    }
    if (call->in_count > 2 && needed[2]) {
        bxi_axis_mask all = (1U << bx_rank(grad_out[0])) - 1;
        grad_in[2] = bx_reshape(bxi_sum_over(grad_out[0], all & ~2U), call->in[2]->array->shape);
    }
}

static void conv_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    bxi_jvp_bilinear(call, tangent_in, tangent_out);
    const bx_shape *shape = &call->out[0]->array->shape;
    if (call->in_count > 2 && tangent_in[2])
        tangent_out[0] = bxi_add_terms(
            tangent_out[0], bxi_broadcast_to(bxi_along_channels(tangent_in[2], shape->rank), shape));
}

/* With shared weights the slices are more samples. Otherwise they are more groups. */
static void conv_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    bxi_conv_role result = result_of(call);
    bx_tensor *in[3] = {call->in[0], call->in[1], call->in_count > 2 ? call->in[2] : NULL};
    if (result != BXI_CONV_WEIGHT && !batched[1] && !(in[2] && batched[2])) {
        in[0] = bx_flatten(in[0], 0, 1);
        bxi_reapply(call, NULL, in, call->out);
        call->out[0] = bxi_split_axis(call->out[0], 0, size);
        return;
    }
    bx_tensor **all = bxi_batch_inputs(call, batched, size);
    if (!all) return;
    for (int i = 0; i < call->in_count; i++) {
        bool has_samples = i < 2 && signatures[result].in[i] != BXI_CONV_WEIGHT;
        in[i] = has_samples ? bx_flatten(bx_transpose(all[i], 0, 1), 1, 2) : bx_flatten(all[i], 0, 1);
    }
    bxi_conv_geometry geometry = *(const bxi_conv_geometry *)call->attrs;
    geometry.kernel.groups *= size;
    bxi_reapply(call, &geometry, in, call->out);
    call->out[0] = result == BXI_CONV_WEIGHT ? bxi_split_axis(call->out[0], 0, size)
                                             : bx_transpose(bxi_split_axis(call->out[0], 1, size), 0, 1);
}

#define CONVOLUTION                                                                                          \
    .attrs_size = sizeof(bxi_conv_geometry), .precision = BXI_PRECISION_LOWER, .infer = infer_conv,          \
    .vjp = conv_vjp, .reads = {BXI_IN(1), BXI_IN(0)}, .jvp = conv_jvp, .vmap = conv_vmap,                    \
    .on_complex = bxi_complex_bilinear

const bxi_op bxi_op_conv = {
    .name = "conv", CONVOLUTION, .kernel = BXI_KERNEL_CONV, .to_onnx = bxi_conv_to_onnx};
const bxi_op bxi_op_conv_data_grad = {.name = "conv_data_grad",
                                      CONVOLUTION,
                                      .kernel = BXI_KERNEL_CONV_DATA_GRAD,
                                      .to_onnx = bxi_conv_transpose_to_onnx};
const bxi_op bxi_op_conv_weight_grad = {
    .name = "conv_weight_grad", CONVOLUTION, .kernel = BXI_KERNEL_CONV_WEIGHT_GRAD};

const bxi_op bxi_op_byte_conv = {.name = "byte_conv",
                                 .attrs_size = sizeof(bxi_conv_geometry),
                                 .flags = BXI_OP_NO_GRADIENT,
                                 .infer = infer_conv,
                                 .kernel = BXI_KERNEL_CONV,
                                 .vmap = conv_vmap};

/* ---- Public functions ---- */

typedef struct request {
    bx_tensor *x, *weight, *bias;
    bx_conv_opts options;
    bxi_conv_geometry geometry;
    int rank; /* spatial */
} request;

static bx_status check_channels(const request *self, bool transposed) {
    const bx_shape *x = &self->x->array->shape, *weight = &self->weight->array->shape;
    int64_t groups = self->geometry.kernel.groups, product = 0;
    if (groups < 1) return bxi_fail(BX_ERROR_ARGUMENT, "%" PRId64 " is not a number of groups", groups);
    if (weight->rank != x->rank || weight->dims[0] % groups != 0 ||
        __builtin_mul_overflow(weight->dims[1], groups, &product) ||
        x->dims[1] != (transposed ? weight->dims[0] : product))
        return bxi_fail(BX_ERROR_SHAPE,
                        "an input of shape %s does not fit a weight of shape %s in %" PRId64 " group%s",
                        BXI_SHAPE_TEXT(*x), BXI_SHAPE_TEXT(*weight), groups, groups == 1 ? "" : "s");
    int64_t outputs = transposed ? product : weight->dims[0];
    if (self->bias && !bxi_shape_equal(&self->bias->array->shape, &BX_SHAPE(outputs)))
        return bxi_fail(BX_ERROR_SHAPE, "a bias of shape %s does not fit %" PRId64 " output channels",
                        BXI_SHAPE_TEXT(self->bias->array->shape), outputs);
    return BX_OK;
}

static bx_tensor *flipped_weight(const request *self) {
    return self->options.flip ? bx_flip(self->weight, (bx_axes){self->rank, {2, 3, 4}}) : self->weight;
}

static bx_status convert_operands(request *self) {
    bx_tensor *factors[] = {self->x, self->weight, self->bias};
    BXI_TRY(bxi_convert_factors(factors, self->bias ? 3 : 2));
    BXI_TRY(bxi_check_differentiable(factors[0], "the input or the weight"));
    self->x = factors[0];
    self->weight = factors[1];
    self->bias = factors[2];
    self->weight = flipped_weight(self);
    return bx_scope_status();
}

/* Does all that the two directions share. Only the sizes of the result are left to set. */
static bx_status read_request(request *self, const bx_conv_opts *opts, bool transposed) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(bxi_check_optional(self->bias));
    BXI_TRY(BXI_READ_OPTIONS(self->options, opts));
    const bxi_array *x = self->x->array, *weight = self->weight->array;
    BXI_TRY(bxi_check_spatial(&x->shape));
    self->rank = x->shape.rank - 2;
    bxi_conv_geometry *geometry = &self->geometry;
    geometry->kernel.groups = self->options.groups ? self->options.groups : 1;
    BXI_TRY(check_channels(self, transposed));
    BXI_TRY(bxi_check_per_axis("output_pad", self->options.output_pad, self->rank));
    BXI_TRY(bxi_window_resolve(&geometry->kernel.window, BXI_WINDOW_OPTIONS(self->options, NULL), self->rank,
                               x->shape.dims + 2, weight->shape.dims + 2));
    for (int axis = 0; axis < self->rank; axis++) {
        geometry->sizes[transposed ? BXI_CONV_OUTPUT : BXI_CONV_INPUT][axis] = x->shape.dims[axis + 2];
        geometry->sizes[BXI_CONV_WEIGHT][axis] = weight->shape.dims[axis + 2];
    }
    bx_layout of_x = bxi_array_nearest_layout(x), of_weight = bxi_array_nearest_layout(weight);
    geometry->layouts[BXI_CONV_WEIGHT] = of_weight;
    geometry->layouts[BXI_CONV_INPUT] = geometry->layouts[BXI_CONV_OUTPUT] =
        of_x == BX_LAYOUT_CHANNELS_LAST ? of_x : of_weight;
    return BX_OK;
}

static bx_status read_forward_request(request *self, const bx_conv_opts *opts) {
    bxi_conv_geometry *geometry = &self->geometry;
    BXI_TRY(read_request(self, opts, false));
    for (int axis = 0; axis < self->rank; axis++)
        if (self->options.output_pad[axis])
            return bxi_fail(BX_ERROR_ARGUMENT, "output_pad is for bx_conv_transpose only");
    return bxi_window_count(&geometry->kernel.window, self->rank, geometry->sizes[BXI_CONV_INPUT],
                            geometry->sizes[BXI_CONV_WEIGHT], false, geometry->sizes[BXI_CONV_OUTPUT]);
}

bx_status bxi_read_conv_geometry(bxi_conv_geometry *geometry, bx_tensor *x, bx_tensor **weight,
                                 const bx_conv_opts *opts) {
    request self = {x, *weight};
    BXI_TRY(read_forward_request(&self, opts));
    *geometry = self.geometry;
    *weight = flipped_weight(&self);
    return bx_scope_status();
}

static bx_tensor *add_bias(const request *self, bx_tensor *y) {
    return self->bias ? bx_add(y, bxi_along_channels(self->bias, self->rank + 2)) : y;
}

bx_tensor *bx_conv(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, const bx_conv_opts *opts) {
    bx_scope scope = bxi_enter("conv", BX_LIST(x, weight));
    request self = {x, weight, bias};
    bxi_conv_geometry *geometry = &self.geometry;
    if (read_forward_request(&self, opts)) return bx_scope_return(scope, NULL);
    if (bxi_stand_in_of(weight))
        return bx_scope_return(
            scope, bxi_run_stand_in((bxi_layer_call){
                       .kind = BXI_LAYER_CONV, .x = x, .weight = weight, .bias = bias, .conv = opts}));
    if (convert_operands(&self)) return bx_scope_return(scope, NULL);
    /* A kernel is not run on an empty input, and so would not add the bias. */
    if (bias && bx_numel(x) > 0)
        return bx_scope_return(scope,
                               bxi_apply(&bxi_op_conv, geometry, BX_LIST(self.x, self.weight, self.bias)));
    return bx_scope_return(scope,
                           add_bias(&self, bxi_apply(&bxi_op_conv, geometry, BX_LIST(self.x, self.weight))));
}

/*
 * Sets one size of a transposed convolution. Cells a stride or more beyond the last window would give the
 * forward convolution another output, so they are left to `zeros`.
 */
static bx_status size_transposed(request *self, int axis, int64_t *zeros) {
    bxi_window *window = &self->geometry.kernel.window;
    int64_t stride = window->stride[axis], extra = self->options.output_pad[axis];
    int64_t span = bxi_window_span(window, axis, self->geometry.sizes[BXI_CONV_WEIGHT][axis]);
    if (extra >= stride && extra >= window->dilation[axis])
        return bxi_fail(BX_ERROR_ARGUMENT,
                        "output_pad[%d], %" PRId64 ", is not less than the stride or the dilation", axis,
                        extra);
    if (self->options.same == BX_SAME_UPPER || self->options.same == BX_SAME_LOWER) {
        bxi_window_share_padding(window, axis, span > stride ? span - stride : 0, self->options.same);
        if (stride > span) extra += stride - span;
    }
    int64_t uncropped = extra < window->pad_hi[axis] ? extra : window->pad_hi[axis];
    window->pad_hi[axis] -= uncropped;
    extra -= uncropped;
    *zeros = extra - extra % stride;

    int64_t in = self->geometry.sizes[BXI_CONV_OUTPUT][axis], reach;
    if (in == 0 || __builtin_mul_overflow(in - 1, stride, &reach) || reach > INT64_MAX / 2)
        return bxi_fail(BX_ERROR_SHAPE, "spatial axis %d cannot have %" PRId64 " cells", axis, in);
    int64_t size = reach + span + extra % stride - window->pad_lo[axis] - window->pad_hi[axis];
    if (size < 1)
        return bxi_fail(BX_ERROR_SHAPE, "the padding crops spatial axis %d to %" PRId64 " cells", axis, size);
    self->geometry.sizes[BXI_CONV_INPUT][axis] = size;
    return BX_OK;
}

bx_tensor *bx_conv_transpose(bx_tensor *x, bx_tensor *weight, bx_tensor *bias, const bx_conv_opts *opts) {
    bx_scope scope = bxi_enter("conv_transpose", BX_LIST(x, weight));
    request self = {x, weight, bias};
    if (read_request(&self, opts, true) || convert_operands(&self)) return bx_scope_return(scope, NULL);
    int64_t zeros[BXI_MAX_SPATIAL] = {0};
    for (int axis = 0; axis < self.rank; axis++)
        if (size_transposed(&self, axis, &zeros[axis])) return bx_scope_return(scope, NULL);

    bx_tensor *y = bxi_apply(&bxi_op_conv_data_grad, &self.geometry, BX_LIST(self.x, self.weight));
    for (int axis = 0; axis < self.rank && !bxi_failed(); axis++) {
        if (zeros[axis] == 0) continue;
        bxi_array border = *y->array;
        border.shape.dims[axis + 2] = zeros[axis];
        y = bx_concat(BX_LIST(y, bxi_zeros_like(&border)), axis + 2);
    }
    return bx_scope_return(scope, add_bias(&self, y));
}
