/* The primitive reductions. They keep their axes, and their attributes are a bxi_axis_mask. */
#include "ops/elementwise.h"
#include "ops/onnx/rules.h"
#include "ops/product_of_others.h"

static bxi_axis_mask axes_of(const bxi_call *call) {
    return *(const bxi_axis_mask *)call->attrs;
}

int64_t bxi_count_over(const bx_shape *shape, bxi_axis_mask axes) {
    int64_t count = 1;
    for (int axis = 0; axis < shape->rank; axis++)
        if (bxi_has_axis(axes, axis)) count *= shape->dims[axis];
    return count;
}

static bx_status infer_reduction(const bxi_call *call, bxi_array *out) {
    const bxi_array *x = call->in[0]->array;
    *out = (bxi_array){x->dtype, x->device, x->shape};
    for (int axis = 0; axis < x->shape.rank; axis++)
        if (bxi_has_axis(axes_of(call), axis)) out->shape.dims[axis] = 1;
    return BX_OK;
}

#define REDUCTION .attrs_size = sizeof(bxi_axis_mask), .infer = infer_reduction, .vmap = bxi_vmap_over_axes

/* ---- Sum and mean ---- */

static void sum_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = bxi_broadcast_to(grad_out[0], &call->in[0]->array->shape);
}

static const bxi_op op_sum = {.name = "sum",
                              REDUCTION,
                              .opcode = BXI_REDUCE_SUM,
                              .vjp = sum_vjp,
                              .jvp = bxi_jvp_linear,
                              .on_complex = bxi_complex_linear};

bx_tensor *bxi_sum_over(bx_tensor *x, bxi_axis_mask axes) {
    return bxi_apply(&op_sum, &axes, BX_LIST(x));
}

bx_tensor *bxi_sum_to(bx_tensor *x, const bx_shape *shape) {
    if (bxi_check_input(x)) return x;
    const bx_shape *from = &x->array->shape;
    bxi_axis_mask axes = 0;
    for (int axis = 0, added = from->rank - shape->rank; axis < from->rank; axis++)
        if (from->dims[axis] != (axis < added ? 1 : shape->dims[axis - added])) axes |= 1U << axis;
    return bxi_as_shape(axes ? bxi_sum_over(x, axes) : x, shape);
}

static bx_tensor *over_count(const bxi_call *call, bx_tensor *x) {
    return bx_div(x, bx_scalar((double)bxi_count_over(&call->in[0]->array->shape, axes_of(call))));
}

static void compose_mean(const bxi_call *call) {
    call->out[0] = over_count(call, bxi_sum_over(call->in[0], axes_of(call)));
}

static void mean_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    sum_vjp(call, (bx_tensor *[]){over_count(call, grad_out[0])}, needed, grad_in);
}

static const bxi_op op_mean = {.name = "mean",
                               .kind = BXI_KIND_MEAN,
                               REDUCTION,
                               .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                               .compose = compose_mean,
                               .vjp = mean_vjp,
                               .jvp = bxi_jvp_linear,
                               .on_complex = bxi_complex_linear,
                               .to_onnx = bxi_mean_to_onnx};

bx_tensor *bxi_mean_over(bx_tensor *x, bxi_axis_mask axes) {
    return bxi_apply(&op_mean, &axes, BX_LIST(x));
}

/* ---- Reductions whose derivative gives each element a weight ---- */

typedef bx_tensor *(*weight_function)(bx_tensor *x, bx_tensor *y, bxi_axis_mask axes);

typedef struct weighted_attrs {
    bxi_axis_mask axes;
    int32_t is_tangent;
    weight_function weights;
} weighted_attrs;

static void weighted_body(const bxi_call *call) {
    const weighted_attrs *attrs = call->attrs;
    bx_tensor *g = call->in[2];
    bx_tensor *terms = bx_mul(g, attrs->weights(bxi_widen(call->in[0]), bxi_widen(call->in[1]), attrs->axes));
    call->out[0] = bxi_as_dtype(attrs->is_tangent ? bxi_sum_over(terms, attrs->axes) : terms, bx_dtype_of(g));
}

static bx_tensor *share_among_ties(bx_tensor *x, bx_tensor *y, bxi_axis_mask axes) {
    bx_tensor *wins = bx_cast(bx_logical_or(bx_equal(x, y), bx_isnan(x)), bx_dtype_of(x));
    return bx_div(wins, bxi_sum_over(wins, axes));
}

static bx_tensor *total_over_axes(bx_tensor *x, bool multiplies, const void *axes) {
    return (multiplies ? bxi_prod_over : bxi_sum_over)(x, *(const bxi_axis_mask *)axes);
}

static bx_tensor *product_of_others(bx_tensor *x, bx_tensor *y, bxi_axis_mask axes) {
    (void)y;
    return bxi_product_of_others(x, total_over_axes, &axes);
}

static bx_tensor *weigh(const bxi_call *call, bx_tensor *g, bool is_tangent) {
    weighted_attrs attrs = {axes_of(call), is_tangent,
                            call->op->opcode == BXI_REDUCE_PROD ? product_of_others : share_among_ties};
    return bxi_fuse_one(weighted_body, &attrs, sizeof attrs, BX_LIST(call->in[0], call->out[0], g));
}

static void weighted_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = weigh(call, grad_out[0], false);
}

static void weighted_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    tangent_out[0] = weigh(call, tangent_in[0], true);
}

#define WEIGHTED REDUCTION, .vjp = weighted_vjp, .reads = {BXI_IN(0) | BXI_OUT(0)}, .jvp = weighted_jvp

/* Multiplies each axis's halves together until one element is left. */
static void complex_prod(const bxi_call *call) {
    bx_tensor *x = call->in[0];
    for (int axis = 0; axis < bx_rank(call->in[0]); axis++) {
        if (!bxi_has_axis(axes_of(call), axis)) continue;
        if (bx_dim(x, axis) == 0) x = bx_add_scalar(bxi_sum_over(x, 1U << axis), 1);
        for (int64_t size; (size = bx_dim(x, axis)) > 1;) {
            int64_t half = size / 2;
            bx_tensor *products = bx_mul(bx_slice(x, axis, 0, half, 1), bx_slice(x, axis, half, 2 * half, 1));
            x = size % 2 ? bx_concat(BX_LIST(products, bx_slice(x, axis, -1, BX_END, 1)), axis) : products;
        }
    }
    call->out[0] = bx_snapshot(x);
}

static const bxi_op op_prod = {
    .name = "prod", WEIGHTED, .opcode = BXI_REDUCE_PROD, .on_complex = complex_prod};
static const bxi_op op_max = {.name = "max", WEIGHTED, .opcode = BXI_REDUCE_MAX};
static const bxi_op op_min = {.name = "min", WEIGHTED, .opcode = BXI_REDUCE_MIN};

bx_tensor *bxi_prod_over(bx_tensor *x, bxi_axis_mask axes) {
    return bxi_apply(&op_prod, &axes, BX_LIST(x));
}

bx_tensor *bxi_max_over(bx_tensor *x, bxi_axis_mask axes) {
    return bxi_apply(&op_max, &axes, BX_LIST(x));
}

bx_tensor *bxi_min_over(bx_tensor *x, bxi_axis_mask axes) {
    return bxi_apply(&op_min, &axes, BX_LIST(x));
}
