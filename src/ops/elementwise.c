#include "ops/elementwise.h"

#include "core/host.h"
#include "core/level.h"
#include "ops/complex.h"

enum {
    MOST_OPERANDS = 3
};

static const bxi_elementwise *row_of(const bxi_call *call) {
    return (const bxi_elementwise *)call->op;
}

bx_status bxi_elementwise_infer(const bxi_call *call, bxi_array *out) {
    const bxi_array *last = call->in[call->in_count - 1]->array;
    *out =
        (bxi_array){row_of(call)->domain == BXI_COMPARES ? BX_BOOL : last->dtype, last->device, last->shape};
    return BX_OK;
}

static bxi_operands operands_of(const bxi_call *call) {
    const bxi_elementwise_attrs *attrs = call->attrs;
    return (bxi_operands){
        .a = call->in[0],
        .b = call->in_count > 1 ? call->in[1] : NULL,
        .c = call->in_count > 2 ? call->in[2] : NULL,
        .p = attrs->p,
        .q = attrs->q,
    };
}

void bxi_elementwise_compose(const bxi_call *call) {
    bxi_operands operands = operands_of(call);
    call->out[0] = row_of(call)->value(&operands);
}

/* ---- Rules ---- */

typedef struct partial_attrs {
    bxi_formula formula;
    double p, q;
} partial_attrs;

static void partial_body(const bxi_call *call) {
    const partial_attrs *attrs = call->attrs;
    bx_tensor *const *in = call->in;
    call->out[0] = attrs->formula(&(bxi_operands){in[0], in[1], in[2], in[3], in[4], attrs->p, attrs->q});
}

static const bxi_op op_partial = {.name = "derivative",
                                  .attrs_size = sizeof(partial_attrs),
                                  .flags = BXI_OP_FUSED | BXI_OP_MEMOISED,
                                  .compose = partial_body};

static bx_tensor *apply_partial(const bxi_call *call, int input, bx_tensor *g) {
    const bxi_elementwise *row = row_of(call);
    bxi_operands v = operands_of(call);
    v.y = call->out[0];
    v.g = g;
    if (row->partials_are_single_ops) return row->partials[input](&v);

    /*
     * The tape keeps only the shape of an operand that this derivative does not read. `g` has that shape and
     * real elements, so it is passed in such an operand's place.
     */
    uint32_t reads = row->op.reads[input];
    return bxi_apply(&op_partial, &(partial_attrs){row->partials[input], v.p, v.q},
                     BX_LIST(reads & BXI_READS_A ? v.a : g, reads & BXI_READS_B ? v.b : g,
                             reads & BXI_READS_C ? v.c : g, reads & BXI_READS_Y ? v.y : g, g));
}

void bxi_elementwise_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                         bx_tensor **grad_in) {
    for (int i = 0; i < call->in_count; i++)
        if (needed[i] && row_of(call)->partials[i]) grad_in[i] = apply_partial(call, i, grad_out[0]);
}

void bxi_elementwise_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    for (int i = 0; i < call->in_count; i++)
        if (tangent_in[i] && row_of(call)->partials[i])
            tangent_out[0] = bxi_add_terms(tangent_out[0], apply_partial(call, i, tangent_in[i]));
}

/* ---- From what the caller gave to operands of one shape, dtype and device ---- */

/* The first bx_integer that the dtype cannot hold, or NULL. */
static const bxi_number *find_misfit(bx_list operands, bx_dtype dtype) {
    for (size_t i = 0; i < operands.count && bxi_is_integer(dtype); i++) {
        if (!bxi_is_number(operands.items[i])) continue;
        const bxi_number *number = &operands.items[i]->value->number;
        if (bxi_round_number(*number, dtype).integer != number->integer) return number;
    }
    return NULL;
}

static bx_status choose_dtype(const bxi_elementwise *row, bx_list operands, bx_dtype *dtype) {
    if (row->domain == BXI_SELECTS) {
        bx_dtype condition = operands.items[0]->array->dtype;
        if (condition != BX_BOOL)
            return bxi_fail(BX_ERROR_DTYPE, "the condition must be bool, not %s", bx_dtype_name(condition));
        operands = (bx_list){operands.count - 1, operands.items + 1};
    }
    *dtype = row->domain == BXI_TAKES_BOOLS ? BX_BOOL : bxi_promote(operands);
    if (row->domain == BXI_TAKES_REALS && !bxi_is_differentiable(*dtype)) *dtype = BX_F32;
    if (row->domain == BXI_TAKES_NUMBERS && *dtype == BX_BOOL)
        return bxi_fail(BX_ERROR_DTYPE, "it takes numbers, not bool: cast them, or use a logical op");

    const bxi_number *misfit = find_misfit(operands, *dtype);
    if (misfit && row->domain != BXI_COMPARES)
        return bxi_fail(BX_ERROR_DTYPE, "%" PRId64 " does not fit in %s", misfit->integer,
                        bx_dtype_name(*dtype));
    *dtype = misfit ? BX_I64 : bxi_dtype_under_policy(*dtype, row->op.precision);
    return BX_OK;
}

static bx_status choose_shape(bx_list operands, bx_shape *shape) {
    *shape = operands.items[0]->array->shape;
    for (size_t i = 1; i < operands.count; i++)
        if (!bxi_shape_broadcast(shape, &operands.items[i]->array->shape))
            return bxi_fail(BX_ERROR_SHAPE, "shapes %s and %s do not broadcast", BXI_SHAPE_TEXT(*shape),
                            BXI_SHAPE_TEXT(operands.items[i]->array->shape));
    return BX_OK;
}

static bx_tensor *conform(const bxi_elementwise *row, bx_tensor *x, const bxi_array *common) {
    if (!bxi_is_number(x)) return bxi_broadcast_to(bxi_as_dtype(x, common->dtype), &common->shape);
    /*
     * A C number that meets a half type is not rounded to it for arithmetic, which runs in f32. For a
     * comparison it is, so that x == 0.1 holds where x was made from 0.1.
     */
    bool keeps_digits = bxi_is_float(common->dtype) && row->domain != BXI_COMPARES;
    bxi_number number = keeps_digits ? x->value->number : bxi_round_number(x->value->number, common->dtype);
    return bxi_constant(number, common->dtype, common->device, &common->shape);
}

static bx_tensor *dispatch_row(const bxi_elementwise *row, bx_list operands, const bxi_array *common,
                               const bxi_elementwise_attrs *attrs) {
    bx_tensor *in[MOST_OPERANDS];
    for (size_t i = 0; i < operands.count; i++) {
        bool is_condition = i == 0 && row->domain == BXI_SELECTS;
        in[i] = conform(row, operands.items[i],
                        is_condition ? &(bxi_array){BX_BOOL, common->device, common->shape} : common);
    }
    return bxi_apply(&row->op, attrs, (bx_list){operands.count, in});
}

/* Arithmetic on C numbers alone gives another, which can still meet a tensor of any dtype and device. */
static bx_tensor *compute_number(const bxi_elementwise *row, bx_list operands, bx_dtype dtype,
                                 const bxi_elementwise_attrs *attrs) {
    bxi_dispatch_context saved = bxi_suspend_transforms();
    bx_tensor *result =
        dispatch_row(row, operands, &(bxi_array){.dtype = bxi_is_float(dtype) ? BX_F64 : dtype}, attrs);
    const void *element = bxi_read_elements(result);
    bxi_context = saved;
    if (!element) return NULL;
    dtype = result->array->dtype;
    if (dtype == BX_I64) return bx_integer(*(const int64_t *)element);
    return bxi_weak_number(bxi_real_number(bxi_load_element(element, dtype, 0)),
                           dtype == BX_F64 ? BX_F32 : dtype);
}

bx_tensor *bxi_elementwise_apply(const bxi_elementwise *row, bx_list operands, double p, double q) {
    bx_scope scope = bxi_enter(row->op.name, operands);
    bxi_array common;
    if (bxi_failed() || bxi_check_same_device(operands) || choose_dtype(row, operands, &common.dtype) ||
        choose_shape(operands, &common.shape))
        return bx_scope_return(scope, NULL);

    bxi_elementwise_attrs attrs = {p, q};
    for (size_t i = 0; i < operands.count; i++) {
        if (bxi_is_number(operands.items[i])) continue;
        common.device = operands.items[i]->array->device;
        if (bxi_is_complex(common.dtype))
            return bx_scope_return(scope, bxi_complex_elementwise(&row->op, operands, &common));
        return bx_scope_return(scope, dispatch_row(row, operands, &common, &attrs));
    }
    return bx_scope_return(scope, compute_number(row, operands, common.dtype, &attrs));
}
