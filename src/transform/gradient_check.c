/* The gradient check: both modes against central differences, and again for the derivatives of each. */
#include "ops/rules.h"
#include "transform/callback.h"

#include <borax/complex.h>
#include <borax/random.h>
#include <borax/reduce.h>

#include <float.h>
#include <math.h>

typedef struct subject {
    bx_function f;
    void *context;
    size_t output_count;
} subject;

typedef struct checker {
    bx_check_gradients_opts options;
    bx_list inputs;
    bx_tensor *generator;
} checker;

static bx_tensor *draw_like(const checker *self, const bxi_array *array) {
    bx_tensor_opts kind = {.size = sizeof kind, .dtype = bxi_part_dtype(array->dtype)};
    return bx_to_device(bx_normal(self->generator, array->shape, 0, 1, &kind), array->device);
}

/* One random direction per float or complex tensor, else NULL. */
static bx_tensor **directions_for(const checker *self, bx_list tensors) {
    bx_tensor **directions = bxi_scope_tensors(tensors.count);
    for (size_t i = 0; directions && i < tensors.count; i++) {
        // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it loses a list passed as a compound literal
        const bxi_array *array = tensors.items[i]->array;
        if (bxi_is_differentiable(array->dtype)) directions[i] = draw_like(self, array);
        if (bxi_is_complex(array->dtype)) directions[i] = bx_complex(directions[i], draw_like(self, array));
    }
    return bxi_failed() ? NULL : directions;
}

/* A sum, with the sum of its terms' sizes, which says how much of it rounding could explain. */
typedef struct total {
    double value, size;
} total;

static total dot(bx_tensor *const *values, bx_tensor *const *directions, size_t count) {
    total sum = {0, 0};
    for (size_t i = 0; i < count; i++) {
        if (!directions[i]) continue;
        bx_tensor *terms = bx_real(bx_mul(values[i], bx_conj(directions[i])));
        sum.value += bx_item(bx_sum(terms, NULL));
        sum.size += bx_item(bx_sum(bx_abs(terms), NULL));
    }
    return sum;
}

typedef struct probe {
    const subject *function;
    bx_tensor **along, **upstream, **grads; /* by input, output and input */
    bx_tensor **in, **out, **other;         /* room to work in */
} probe;

static void evaluate_moved(const checker *self, const probe *at, size_t input, double step, bx_tensor **out) {
    for (size_t i = 0; i < self->inputs.count; i++) at->in[i] = self->inputs.items[i];
    at->in[input] = bx_add(at->in[input], bx_mul_scalar(at->along[input], step));
    bxi_run_callback(at->function->f, at->function->context, (bx_list){self->inputs.count, at->in}, out,
                     at->function->output_count);
}

static void check_input(const checker *self, const probe *at, size_t input, const char *modes) {
    const subject *function = at->function;
    size_t count = function->output_count;
    double step = self->options.step;
    evaluate_moved(self, at, input, step, at->out);
    evaluate_moved(self, at, input, -step, at->other);
    if (bxi_failed()) return;
    /* What does not move, such as an infinite output, adds nothing and no noise. */
    for (size_t i = 0; i < count; i++) {
        if (!at->upstream[i]) continue;
        bx_tensor *same = bx_equal(at->out[i], at->other[i]);
        at->other[i] = bx_where(same, bx_scalar(0), bx_sub(at->out[i], at->other[i]));
        at->out[i] = bx_where(same, bx_scalar(0), at->out[i]);
    }
    total change = dot(at->other, at->upstream, count);
    double expected = change.value / (2 * step),
           noise = 16 * DBL_EPSILON * dot(at->out, at->upstream, count).size;

    for (int forward = 0; forward <= !self->options.skip_jvp && !bxi_failed(); forward++) {
        for (size_t i = 0; i < self->inputs.count; i++) at->in[i] = i == input ? at->along[i] : NULL;
        if (forward && bx_jvp(function->f, function->context, self->inputs,
                              (bx_list){self->inputs.count, at->in}, NULL, at->out, count))
            return;
        total found =
            forward ? dot(at->out, at->upstream, count) : dot(at->grads, at->in, self->inputs.count);
        double allowed = self->options.tolerance * (change.size / (2 * step) + 1e-2) + noise / step;
        if (!(fabs(found.value - expected) <= allowed) && !bxi_failed())
            bxi_raise(BX_ERROR_TRANSFORM, "%s%s gives %.12g for input %zu, but finite differences give %.12g",
                      forward ? "jvp" : "vjp", modes, found.value, input, expected);
    }
}

/* A derivative of a subject along fixed directions, as another subject. */
static void call_vjp(bx_list inputs, bx_tensor **outputs, void *context) {
    const probe *at = context;
    bx_vjp(at->function->f, at->function->context, inputs,
           (bx_list){at->function->output_count, at->upstream}, NULL, outputs);
}

static void call_jvp(bx_list inputs, bx_tensor **outputs, void *context) {
    const probe *at = context;
    bx_jvp(at->function->f, at->function->context, inputs, (bx_list){inputs.count, at->along}, NULL, outputs,
           at->function->output_count);
}

static bx_status start_probe(const checker *self, probe *at) {
    size_t in_count = self->inputs.count, out_count = at->function->output_count;
    at->in = bxi_scope_tensors(2 * (in_count + out_count));
    if (!at->in) return BX_ERROR_MEMORY;
    at->grads = at->in + in_count;
    at->out = at->grads + in_count;
    at->other = at->out + out_count;
    BXI_TRY(bxi_run_callback(at->function->f, at->function->context, self->inputs, at->out, out_count));
    at->along = directions_for(self, self->inputs);
    at->upstream = directions_for(self, (bx_list){out_count, at->out});
    if (!at->along || !at->upstream) return bx_last_status();
    call_vjp(self->inputs, at->grads, at);
    return bx_scope_status();
}

// NOLINTNEXTLINE(misc-no-recursion): it goes one level deeper per order of derivative
static void check(const checker *self, const subject *function, int order, const char *modes) {
    bx_scope scope = bx_scope_begin();
    probe at = {function};
    bool started = start_probe(self, &at) == BX_OK;
    for (size_t i = 0; started && i < self->inputs.count && !bxi_failed(); i++)
        if (at.along[i]) check_input(self, &at, i, modes);
    for (int forward = 0; started && order > 1 && forward <= !self->options.skip_jvp && !bxi_failed();
         forward++) {
        char deeper[128];
        (void)snprintf(deeper, sizeof deeper, " of %s%s", forward ? "jvp" : "vjp", modes);
        subject derivative = {forward ? call_jvp : call_vjp, &at,
                              forward ? function->output_count : self->inputs.count};
        check(self, &derivative, order - 1, deeper);
    }
    bxi_scope_finish(scope);
}

static bx_status read_checker(checker *self, bx_list inputs, const bx_check_gradients_opts *opts) {
    bx_check_gradients_opts *options = &self->options;
    BXI_TRY(BXI_READ_OPTIONS(*options, opts));
    if (options->order < 0 || options->order > 8 || !(options->step >= 0) || !(options->tolerance >= 0))
        return bxi_fail(BX_ERROR_ARGUMENT, "order %d, step %g or tolerance %g is out of range",
                        options->order, options->step, options->tolerance);
    if (options->step == 0) options->step = 1e-6;
    if (options->tolerance == 0) options->tolerance = 1e-6;
    bx_tensor **values = bxi_scope_tensors(inputs.count);
    for (size_t i = 0; values && i < inputs.count; i++) {
        bx_dtype dtype = inputs.items[i]->array->dtype;
        if (bxi_is_differentiable(dtype) && bxi_part_dtype(dtype) != BX_F64)
            return bxi_fail(BX_ERROR_DTYPE, "input %zu is %s, but finite differences need f64", i,
                            bx_dtype_name(dtype));
        values[i] = bxi_is_differentiable(dtype) ? bx_snapshot(inputs.items[i]) : inputs.items[i];
    }
    self->inputs = (bx_list){inputs.count, values};
    return bx_scope_status();
}

bx_status bx_check_gradients(bx_function f, void *context, bx_list inputs, size_t output_count,
                             const bx_check_gradients_opts *opts) {
    bx_scope scope = bxi_enter_transform("check_gradients", f, inputs, NULL, 0);
    checker self;
    if (!bxi_failed() && read_checker(&self, inputs, opts) == BX_OK) {
        self.generator = bx_generator(self.options.seed, BX_CPU);
        check(&self, &(subject){f, context, output_count}, self.options.order, "");
        bx_free(self.generator);
    }
    return bxi_scope_finish(scope);
}
