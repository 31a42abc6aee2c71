/* Derivatives of callbacks, made from tapes, bx_jvp and vmap. */
#include "ops/rules.h"
#include "transform/callback.h"
#include "transform/vmap.h"

#include <borax/gradient.h>

/*
 * Records each float input under a new identity, so that its gradient does not count uses that `f` has
 * captured. A variable is recorded as it is, and so wherever `f` reads it.
 */
static bx_tape *record_inputs(bx_list inputs, bx_tensor **fresh) {
    bx_tensor **floats = bxi_scope_tensors(inputs.count);
    size_t count = 0;
    for (size_t i = 0; floats && i < inputs.count; i++) {
        fresh[i] = inputs.items[i];
        if (!bxi_is_differentiable(fresh[i]->array->dtype)) continue;
        if (!fresh[i]->variable) fresh[i] = bx_snapshot(fresh[i]);
        floats[count++] = fresh[i];
    }
    return bx_record((bx_list){count, floats});
}

static bx_grads *pull_back_given(bx_tape *tape, bx_tensor *const *outputs, bx_list upstream) {
    bx_tensor **seeded = bxi_scope_tensors(2 * upstream.count);
    if (!seeded) return NULL;
    bx_tensor **seeds = seeded + upstream.count;
    size_t count = 0;
    for (size_t i = 0; i < upstream.count; i++) {
        if (!upstream.items[i]) continue;
        seeded[count] = outputs[i];
        seeds[count++] = upstream.items[i];
    }
    return bx_pullback(tape, (bx_list){count, seeded}, (bx_list){count, seeds}, NULL);
}

bx_status bx_vjp(bx_function f, void *context, bx_list inputs, bx_list upstream, bx_tensor **outputs,
                 bx_tensor **grads) {
    bx_scope scope = bxi_enter_transform("vjp", f, inputs, grads, inputs.count);
    if (upstream.count && !upstream.items)
        bxi_raise(BX_ERROR_ARGUMENT, "the list of upstream gradients is NULL");
    bx_tensor **computed = bxi_failed() ? NULL : bxi_scope_tensors(upstream.count);
    bx_tensor **fresh = computed ? bxi_scope_tensors(inputs.count) : NULL;
    bx_tape *tape = fresh ? record_inputs(inputs, fresh) : NULL;
    if (tape && !bxi_run_callback(f, context, (bx_list){inputs.count, fresh}, computed, upstream.count)) {
        bx_grads *set = pull_back_given(tape, computed, upstream);
        for (size_t i = 0; i < inputs.count && !bxi_failed(); i++) {
            bool has_gradient = bxi_is_differentiable(fresh[i]->array->dtype) && !bx_is_frozen(fresh[i]);
            grads[i] = has_gradient ? bx_grad(set, fresh[i]) : bxi_zeros_like(fresh[i]->array);
        }
    }
    return bxi_return_with_outputs(scope, grads, inputs.count, computed, outputs, upstream.count);
}

/* A function of one float tensor that has been run under a tape. */
typedef struct recorded {
    bx_tape *tape;
    bx_tensor *input, *output;
} recorded;

static bx_status record_unary(recorded *self, bxi_unary *f, bx_tensor *x) {
    BXI_TRY(bx_scope_status());
    BXI_TRY(bxi_check_float(x, "the input"));
    self->tape = record_inputs(BX_LIST(x), &self->input);
    return bxi_run_callback(bxi_call_unary, f, BX_LIST(self->input), &self->output, 1);
}

bx_tensor *bx_gradient(bx_unary_function f, void *context, bx_tensor *x) {
    bx_scope scope = bxi_enter_transform("gradient", f, BX_LIST(x), NULL, 0);
    recorded run;
    if (record_unary(&run, &(bxi_unary){f, context}, x)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, bx_grad(bx_backward(run.tape, run.output), run.input));
}

/* [elements, shape of `x`...]: a one in each position in turn. */
static bx_tensor *basis_like(const bx_tensor *x) {
    bx_shape shape = x->array->shape;
    if (bxi_shape_insert(&shape, 0, bx_numel(x))) return bxi_tensor_error();
    return bx_reshape(bx_eye(bx_numel(x), bx_numel(x), BX_LIKE(x)), shape);
}

static bx_tensor *jacobian_row(bx_tensor *upstream, void *context) {
    const recorded *run = context;
    return bx_grad(bx_pullback(run->tape, BX_LIST(run->output), BX_LIST(upstream), NULL), run->input);
}

typedef struct column_context {
    bxi_unary *f;
    bx_tensor *x;
} column_context;

static bx_tensor *jacobian_column(bx_tensor *tangent, void *context) {
    const column_context *self = context;
    bx_tensor *column;
    bx_jvp(bxi_call_unary, self->f, BX_LIST(self->x), BX_LIST(tangent), NULL, &column, 1);
    return column;
}

static bx_tensor *with_both_shapes(bx_tensor *matrix, bx_shape shape, const bx_shape *of_input) {
    for (int axis = 0; axis < of_input->rank; axis++)
        if (bxi_shape_insert(&shape, shape.rank, of_input->dims[axis])) return NULL;
    return bx_reshape(matrix, shape);
}

static bx_tensor *jacobian(bxi_unary *f, bx_tensor *x, bool forward) {
    bx_tensor *matrix;
    if (forward) {
        bxi_unary column = {jacobian_column, &(column_context){f, x}};
        if (bxi_vmap_with_shared_draws(bxi_call_unary, &column, BX_LIST(basis_like(x)), &matrix, 1))
            return NULL;
        bx_shape of_output = matrix->array->shape;
        bxi_shape_remove(&of_output, 0);
        return with_both_shapes(bx_move_axis(matrix, 0, -1), of_output, &x->array->shape);
    }
    recorded run;
    if (record_unary(&run, f, x)) return NULL;
    bx_tape_stop(run.tape);
    bxi_vmap_with_shared_draws(bxi_call_unary, &(bxi_unary){jacobian_row, &run},
                               BX_LIST(basis_like(run.output)), &matrix, 1);
    return with_both_shapes(matrix, run.output->array->shape, &x->array->shape);
}

bx_tensor *bx_jacobian(bx_unary_function f, void *context, bx_tensor *x, const bx_jacobian_opts *opts) {
    bx_scope scope = bxi_enter_transform("jacobian", f, BX_LIST(x), NULL, 0);
    bx_jacobian_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, jacobian(&(bxi_unary){f, context}, x, options.forward));
}

static bx_tensor *gradient_of(bx_tensor *x, void *unary) {
    const bxi_unary *f = unary;
    return bx_gradient(f->f, f->context, x);
}

/* Reverse over reverse, since a user's op is likelier to have a vjp rule than a jvp rule. */
bx_tensor *bx_hessian(bx_unary_function f, void *context, bx_tensor *x) {
    bx_scope scope = bxi_enter_transform("hessian", f, BX_LIST(x), NULL, 0);
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, jacobian(&(bxi_unary){gradient_of, &(bxi_unary){f, context}}, x, false));
}
