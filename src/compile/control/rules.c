/* Derivatives and batches of a repetition. Each transforms one step, and repeats that. */
#include "compile/control/repeat.h"

#include <borax/reduce.h>

typedef struct derivation {
    const bxi_call *call;
    bxi_repeated *body;
    size_t in_count, out_count, carried, first_fixed;
    bool *varies;            /* by input: whether a derivative goes with it */
    bx_tensor *const *seeds; /* the gradients of the outputs, or the tangents of the inputs */
    const bool *batched;
    bxi_tensor_list step; /* the inputs of the step that is being transformed */
} derivation;

static bool has_derivative(const bx_tensor *x) {
    return bxi_is_differentiable(x->array->dtype);
}

static bxi_tensor_list room(const derivation *self) {
    return bxi_room_for(2 * (self->in_count + self->out_count));
}

/* A carried float varies whether or not it does at first, since a later step may make it. */
static derivation begin(const bxi_call *call, bx_tensor *const *seeds) {
    bxi_repeated *body = (bxi_repeated *)call->payload;
    derivation self = {call,
                       body,
                       (size_t)call->in_count,
                       (size_t)call->out_count,
                       body->form.carried,
                       body->form.carried + body->form.scanned};
    self.seeds = seeds;
    self.varies = bxi_scope_alloc(self.in_count + 1, sizeof *self.varies);
    for (size_t i = 0; self.varies && i < self.carried; i++) self.varies[i] = has_derivative(call->in[i]);
    return self;
}

static bx_list set_step(derivation *self, bx_tensor *const *carried, bx_tensor *const *slices) {
    self->step = room(self);
    bxi_append_all(&self->step, carried, self->carried);
    bxi_append_all(&self->step, slices, self->body->form.scanned);
    bxi_append_all(&self->step, self->call->in + self->first_fixed, self->body->fixed);
    return bxi_as_list(self->step);
}

static bx_list varying_inputs(const derivation *self) {
    bxi_tensor_list list = room(self);
    for (size_t i = 0; i < self->step.count; i++)
        if (self->varies[i]) bxi_append(&list, self->step.items[i]);
    return bxi_as_list(list);
}

/* The step, as a function of those inputs. */
static void run_varied(bx_list inputs, bx_tensor **outputs, void *context) {
    const derivation *self = context;
    bxi_tensor_list all = room(self);
    for (size_t i = 0, next = 0; i < self->step.count; i++)
        bxi_append(&all, self->varies[i] ? inputs.items[next++] : self->step.items[i]);
    if (!bxi_failed()) bxi_run_step_of(bxi_as_list(all), outputs, self->body);
}

static bx_tensor *or_zeros(bx_tensor *x, const bx_tensor *model) {
    return x ? x : bxi_zeros_like(model->array);
}

/* ---- Reverse mode ---- */

/* Stacks the carried values that each step starts from. */
static void remember_step(bx_list inputs, bx_tensor **outputs, void *context) {
    derivation *self = context;
    bxi_tensor_list results = room(self);
    bx_list step = set_step(self, inputs.items, inputs.items + self->carried);
    if (bxi_failed()) return;
    bxi_run_step_of(step, results.items, self->body);
    for (size_t i = 0; i < self->carried; i++) {
        outputs[i] = results.items[i];
        outputs[self->carried + i] = inputs.items[i];
    }
}

static bool is_scanned(const derivation *self, size_t input) {
    return input >= self->carried && input < self->first_fixed;
}

/*
 * It carries a branch's predicate, the gradients of the carried values, and the sums of those of the fixed
 * ones. It scans what each step was given, and the gradients of the stacks; and stacks those of the slices.
 */
static void backward_step(bx_list inputs, bx_tensor **outputs, void *context) {
    derivation *self = context;
    bool is_branch = self->body->form.kind != BXI_REPEAT_SCAN;
    bxi_tensor_list upstream = room(self), grads = room(self), results = {0, outputs};
    bx_tensor *const *next = inputs.items;
    if (is_branch) bxi_append(&results, *next++);
    for (size_t i = 0; i < self->carried; i++) bxi_append(&upstream, self->varies[i] ? *next++ : NULL);
    bx_tensor *const *sums = next;
    for (size_t i = self->first_fixed; i < self->in_count; i++) next += self->varies[i];
    set_step(self, is_branch ? self->call->in : next, is_branch ? NULL : next + self->carried);
    if (!is_branch) next += self->first_fixed;
    for (size_t i = self->carried; i < self->out_count; i++)
        bxi_append(&upstream, self->seeds[i] ? *next++ : NULL);
    bx_list varying = varying_inputs(self);
    if (bxi_failed() || bx_vjp(run_varied, self, varying, bxi_as_list(upstream), NULL, grads.items)) return;

    bxi_tensor_list of_slices = room(self);
    for (size_t i = 0; i < self->in_count; i++) {
        if (!self->varies[i]) continue;
        bx_tensor *grad = grads.items[grads.count++];
        bxi_append(is_scanned(self, i) ? &of_slices : &results,
                   i < self->first_fixed ? grad : bx_add(*sums++, grad));
    }
    bxi_append_all(&results, of_slices.items, of_slices.count);
}

void bxi_repeat_vjp(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed,
                    bx_tensor **grad_in) {
    derivation self = begin(call, grad_out);
    bxi_tensor_list in = room(&self), out = room(&self);
    if (bxi_failed()) return;
    bxi_repetition forward = self.body->form, backward = {forward.kind, forward.steps, !forward.reverse};
    bool is_branch = forward.kind != BXI_REPEAT_SCAN;
    if (is_branch) bxi_append(&in, call->in[0]);
    for (size_t i = 0; i < self.in_count; i++) {
        if (i >= self.carried) self.varies[i] = needed[i];
        if (self.varies[i] && is_scanned(&self, i))
            backward.stacked++;
        else if (self.varies[i])
            bxi_append(&in, or_zeros(i < self.carried ? grad_out[i] : NULL, call->in[i]));
    }
    backward.carried = in.count;
    if (!is_branch) {
        forward.stacked = self.carried;
        if (self.carried && bxi_repeat(&forward, remember_step, &self, call->in, out.items)) return;
        bxi_append_all(&in, out.items + self.carried, self.carried);
        bxi_append_all(&in, call->in + self.carried, forward.scanned);
        for (size_t i = self.carried; i < self.out_count; i++)
            if (grad_out[i]) bxi_append(&in, grad_out[i]);
        backward.scanned = in.count - backward.carried;
    }
    if (bxi_repeat(&backward, backward_step, &self, in.items, out.items)) return;
    bx_tensor **carried = out.items + is_branch, **stacked = out.items + backward.carried;
    for (size_t i = 0; i < self.in_count; i++) {
        bx_tensor *grad = !self.varies[i] ? NULL : is_scanned(&self, i) ? *stacked++ : *carried++;
        if (needed[i]) grad_in[i] = grad;
    }
}

/* ---- Forward mode: tangents follow the values that are carried, and those that are scanned ---- */

static void tangent_step(bx_list inputs, bx_tensor **outputs, void *context) {
    derivation *self = context;
    bxi_tensor_list tangents = room(self), values = room(self), changes = room(self), results = {0, outputs};
    bx_tensor *const *next = inputs.items + self->carried;
    for (size_t i = 0; i < self->carried; i++)
        if (self->varies[i]) bxi_append(&tangents, *next++);
    set_step(self, inputs.items, next);
    next += self->body->form.scanned;
    for (size_t i = self->carried; i < self->in_count; i++)
        if (self->varies[i]) bxi_append(&tangents, is_scanned(self, i) ? *next++ : self->seeds[i]);
    bx_list varying = varying_inputs(self);
    if (bxi_failed() || bx_jvp(run_varied, self, varying, bxi_as_list(tangents), values.items, changes.items,
                               self->out_count))
        return;
    bxi_append_all(&results, values.items, self->carried);
    for (size_t i = 0; i < self->out_count; i++)
        if (has_derivative(self->call->out[i])) bxi_append(&results, changes.items[i]);
}

void bxi_repeat_jvp(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out) {
    derivation self = begin(call, tangent_in);
    bxi_tensor_list in = room(&self), out = room(&self);
    if (bxi_failed()) return;
    bxi_repetition form = self.body->form;
    bxi_append_all(&in, call->in, self.carried);
    for (size_t i = 0; i < self.carried; i++)
        if (self.varies[i]) bxi_append(&in, or_zeros(tangent_in[i], call->in[i]));
    form.carried = in.count;
    bxi_append_all(&in, call->in + self.carried, form.scanned);
    for (size_t i = self.carried; i < self.in_count; i++) {
        self.varies[i] = tangent_in[i] != NULL;
        if (self.varies[i] && is_scanned(&self, i)) bxi_append(&in, tangent_in[i]);
    }
    form.scanned = in.count - form.carried;
    for (size_t i = self.carried; i < self.out_count; i++) form.stacked -= !has_derivative(call->out[i]);
    if (bxi_repeat(&form, tangent_step, &self, in.items, out.items)) return;
    for (size_t i = 0, next = self.carried; i < self.out_count; i++)
        if (has_derivative(call->out[i])) tangent_out[i] = out.items[next++];
}

/* ---- Batches ---- */

static bx_tensor *choose_by_slice(bx_tensor *predicates, bx_tensor *a, bx_tensor *b) {
    while (bx_rank(predicates) < bx_rank(a) && !bxi_failed()) predicates = bx_unsqueeze(predicates, -1);
    return bx_where(predicates, a, b);
}

/* A loop or a branch goes on while any slice does, and the other slices keep what they have. */
static void batched_step(bx_list inputs, bx_tensor **outputs, void *context) {
    derivation *self = context;
    bool is_conditional = self->body->form.kind != BXI_REPEAT_SCAN;
    bx_tensor *const *carried = inputs.items + is_conditional, **results = outputs + is_conditional;
    bx_list step = set_step(self, carried, carried + self->carried);
    int *axes = bxi_scope_alloc(self->in_count, sizeof *axes);
    if (bxi_failed()) return;
    for (size_t i = self->carried; i < self->in_count; i++) axes[i] = self->batched[i] ? 0 : BX_UNMAPPED;
    if (bx_vmap(bxi_run_step_of, self->body, step, results, self->out_count,
                BX_OPTS(vmap, .in_axes = axes)) ||
        !is_conditional)
        return;
    for (size_t i = 0; i < self->carried; i++)
        results[i] = choose_by_slice(carried[0], results[i], carried[i]);
    outputs[0] = bx_any(results[0], NULL);
}

void bxi_repeat_vmap(const bxi_call *call, const bool *batched, int64_t size) {
    derivation self = begin(call, NULL);
    self.batched = batched;
    bxi_tensor_list in = room(&self), out = room(&self);
    bxi_repetition form = self.body->form;
    bool is_conditional = form.kind != BXI_REPEAT_SCAN;
    if (is_conditional) bxi_append(&in, bx_any(call->in[0], NULL));
    form.carried += is_conditional;
    for (size_t i = 0; i < self.first_fixed; i++) {
        bx_tensor *x = call->in[i];
        bxi_append(&in, i < self.carried ? (batched[i] ? x : bxi_add_batch_axis(x, size))
                        : batched[i]     ? bx_transpose(x, 0, 1)
                                         : x);
    }
    if (bxi_repeat(&form, batched_step, &self, in.items, out.items)) return;
    for (size_t i = 0; i < self.out_count; i++)
        call->out[i] = i < self.carried ? out.items[is_conditional + i] : bx_transpose(out.items[i], 0, 1);
}
