/* Between complex tensors and their parts. */
#include "ops/complex.h"

#include "core/execute.h"
#include "ops/axis.h"

/* ---- Pairs. Each of the two views is the other's gradient. ---- */

static bool view_as_pairs(const bxi_call *call, bxi_array *array) {
    (void)call;
    bxi_array_view_pairs(array);
    return true;
}

static bool view_from_pairs(const bxi_call *call, bxi_array *array) {
    (void)call;
    int last = array->shape.rank - 1;
    bool fits = array->strides[last] == 1 && array->offset % 2 == 0;
    for (int axis = 0; axis < last; axis++)
        fits &= array->shape.dims[axis] == 1 || array->strides[axis] % 2 == 0;
    if (!fits && bxi_array_numel(array) > 0) return false;
    array->dtype = bxi_promote_dtypes(array->dtype, BX_CF32);
    array->shape.dims[last] = 0;
    array->shape.rank = last;
    array->offset /= 2;
    for (int axis = 0; axis < last; axis++) array->strides[axis] /= 2;
    return true;
}

static void pairs_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                      bx_tensor **grad_in) {
    (void)needed;
    grad_in[0] = (bxi_is_complex(call->in[0]->array->dtype) ? bxi_from_pairs : bxi_as_pairs)(grad_out[0]);
}

/* They carry a byte of attributes, since the compiler takes a view without any for the identity. */
#define PAIRS .attrs_size = 1, .vjp = pairs_vjp, .jvp = bxi_jvp_linear, .vmap = bxi_vmap_unchanged

static const bxi_op op_as_pairs = {.name = "as_pairs", PAIRS, .view = view_as_pairs};
static const bxi_op op_from_pairs = {.name = "from_pairs", PAIRS, .view = view_from_pairs};

bx_tensor *bxi_as_pairs(bx_tensor *z) {
    return bxi_apply(&op_as_pairs, "", BX_LIST(z));
}

bx_tensor *bxi_from_pairs(bx_tensor *pairs) {
    return bxi_apply(&op_from_pairs, "", BX_LIST(pairs));
}

/* ---- Joining two parts of one shape, dtype and device ---- */

static bx_status infer_join(const bxi_call *call, bxi_array *out) {
    const bxi_array *real = call->in[0]->array;
    *out = bxi_array_dense_like(bxi_promote_dtypes(real->dtype, BX_CF32), &real->shape, real);
    return BX_OK;
}

static bx_status lower_join(const bxi_call *call, const bxi_array *out) {
    bxi_array part = *out;
    bxi_array_view_pairs(&part);
    part.shape = out->shape;
    BXI_TRY(bxi_write_into(&part, call->in[0]->value));
    part.offset++;
    return bxi_write_into(&part, call->in[1]->value);
}

static void join_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                     bx_tensor **grad_in) {
    (void)call;
    if (needed[0]) grad_in[0] = bx_real(grad_out[0]);
    if (needed[1]) grad_in[1] = bx_imag(grad_out[0]);
}

static const bxi_op op_join = {
    .name = "complex",
    .infer = infer_join,
    .lower = lower_join,
    .vjp = join_vjp,
    .jvp = bxi_jvp_linear,
    .vmap = bxi_vmap_unchanged,
};

bx_tensor *bx_complex(bx_tensor *real, bx_tensor *imaginary) {
    bx_list given = BX_LIST(real, imaginary);
    bx_scope scope = bxi_enter("complex", given);
    if (bxi_failed() || bxi_check_same_device(given)) return bx_scope_return(scope, NULL);
    bx_dtype dtype = bxi_promote(given);
    bx_shape shape = real->array->shape;
    if (bxi_is_complex(dtype)) return (bxi_refuse_complex(), bx_scope_return(scope, NULL));
    if (!bxi_shape_broadcast(&shape, &imaginary->array->shape))
        return bxi_reject(scope, BX_ERROR_SHAPE, "shapes %s and %s do not broadcast",
                          BXI_SHAPE_TEXT(real->array->shape), BXI_SHAPE_TEXT(imaginary->array->shape));
    bx_device device = bx_device_of(bxi_is_number(real) ? imaginary : real);
    bx_tensor *parts[2];
    for (int i = 0; i < 2; i++)
        parts[i] =
            bxi_broadcast_to(bxi_convert(given.items[i], dtype == BX_F64 ? BX_F64 : BX_F32, device), &shape);
    return bx_scope_return(scope, bxi_apply(&op_join, NULL, (bx_list){2, parts}));
}

bx_tensor *bx_polar(bx_tensor *magnitude, bx_tensor *angle) {
    bx_scope scope = bxi_enter("polar", BX_LIST(magnitude, angle));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    magnitude = bxi_widen(magnitude);
    angle = bxi_widen(angle);
    return bx_scope_return(scope,
                           bx_complex(bx_mul(magnitude, bx_cos(angle)), bx_mul(magnitude, bx_sin(angle))));
}

/* ---- Parts ---- */

bx_tensor *bx_real(bx_tensor *z) {
    bx_scope scope = bxi_enter("real", BX_LIST(z));
    return bx_scope_return(scope, bxi_is_complex(bx_dtype_of(z)) ? bx_select(bxi_as_pairs(z), -1, 0) : z);
}

bx_tensor *bx_imag(bx_tensor *z) {
    bx_scope scope = bxi_enter("imag", BX_LIST(z));
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bxi_is_complex(bx_dtype_of(z)) ? bx_select(bxi_as_pairs(z), -1, 1)
                                                                 : bxi_zeros_like(z->array));
}

bx_tensor *bx_conj(bx_tensor *z) {
    bx_scope scope = bxi_enter("conj", BX_LIST(z));
    return bx_scope_return(scope,
                           bxi_is_complex(bx_dtype_of(z)) ? bx_complex(bx_real(z), bx_neg(bx_imag(z))) : z);
}

bx_tensor *bx_angle(bx_tensor *z) {
    bx_scope scope = bxi_enter("angle", BX_LIST(z));
    /* A real -0 is not on the negative axis. */
    bx_tensor *real = bxi_is_complex(bx_dtype_of(z)) ? bx_real(z) : bx_add_scalar(z, 0);
    return bx_scope_return(scope, bx_atan2(bx_imag(z), real));
}

bx_tensor *bxi_cast_complex(bx_tensor *x, bx_dtype dtype) {
    if (dtype == BX_BOOL) return bx_logical_or(bx_real(x), bx_imag(x));
    if (!bxi_is_complex(dtype)) return (bxi_refuse_complex(), bxi_tensor_error());
    if (bxi_is_complex(x->array->dtype))
        return bxi_from_pairs(bx_cast(bxi_as_pairs(x), bxi_part_dtype(dtype)));
    return bx_complex(bx_cast(x, bxi_part_dtype(dtype)), bx_scalar(0));
}

/* ---- Ops that are linear, on each part in turn ---- */

/* The op on one part of each input that is not an index. */
static bx_tensor *apply_to_part(const bxi_call *call, bx_tensor *(*part)(bx_tensor *)) {
    bx_tensor *in[BXI_RULE_INPUTS];
    for (int i = 0; i < call->in_count; i++)
        in[i] = bxi_is_differentiable(call->in[i]->array->dtype) ? part(call->in[i]) : call->in[i];
    return bxi_apply(call->op, call->attrs, (bx_list){(size_t)call->in_count, in});
}

void bxi_complex_linear(const bxi_call *call) {
    call->out[0] = bx_complex(apply_to_part(call, bx_real), apply_to_part(call, bx_imag));
}

/* Four real products. The way with three loses the digits of a small part. */
void bxi_complex_bilinear(const bxi_call *call) {
    bx_tensor *real[3] = {NULL}, *imaginary[3] = {NULL};
    for (int i = 0; i < call->in_count; i++) {
        real[i] = bx_real(call->in[i]);
        imaginary[i] = bx_imag(call->in[i]);
    }
    size_t count = (size_t)call->in_count;
    bx_tensor *both_real = bxi_apply(call->op, call->attrs, (bx_list){count, real});
    bx_tensor *both_imaginary = bxi_apply(call->op, call->attrs, BX_LIST(imaginary[0], imaginary[1]));
    bx_tensor *first_real = bxi_apply(call->op, call->attrs,
                                      (bx_list){count, (bx_tensor *[]){real[0], imaginary[1], imaginary[2]}});
    bx_tensor *second_real = bxi_apply(call->op, call->attrs, BX_LIST(imaginary[0], real[1]));
    call->out[0] = bx_complex(bx_sub(both_real, both_imaginary), bx_add(first_real, second_real));
}
