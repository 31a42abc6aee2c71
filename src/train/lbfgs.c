/* L-BFGS, on the parameters as one vector of f64. */
#include "ops/rules.h"
#include "transform/grads.h"

#include <borax/inspect.h>
#include <borax/lbfgs.h>
#include <borax/reduce.h>

#include <math.h>

enum {
    MOST_TRIALS = 40
};

/* Wolfe's conditions: the share of the promised decrease that a step achieves, and of the slope that it
 * leaves. */
static const double LEAST_DECREASE = 1e-4, MOST_SLOPE = 0.9;

typedef struct point {
    bx_tensor *x, *gradient, *loss;
} point;

/* A step, and how it changed the gradient. */
typedef struct memory {
    bx_tensor *step, *change, *curvature, *share;
} memory;

typedef struct search {
    bx_objective f;
    void *context;
    bx_list parameters;
    memory *memories; /* a ring */
    int64_t remembered, history;
} search;

static bx_tensor *dot(bx_tensor *a, bx_tensor *b) {
    return bx_sum(bx_mul(a, b), NULL);
}

static void free_point(point at) {
    bx_free(at.x);
    bx_free(at.gradient);
    bx_free(at.loss);
}

/* Where the parameters are. */
static point evaluate(const search *self) {
    bx_scope scope = bxi_scope_begin_callback();
    bx_tensor **grads = bxi_scope_tensors(self->parameters.count), *results[3] = {NULL};
    bx_tape *tape = bx_record(self->parameters);
    bx_tensor *loss = bxi_failed() ? NULL : self->f(self->context);
    bx_grads *set = bx_backward(tape, loss);
    for (size_t i = 0; i < self->parameters.count && !bxi_failed(); i++) {
        grads[i] = bxi_grad_if_reached(set, self->parameters.items[i]);
        if (!grads[i]) grads[i] = bxi_zeros_like(self->parameters.items[i]->array);
    }
    if (!bxi_failed()) {
        results[0] = bx_cast(bx_to_vector(self->parameters), BX_F64);
        results[1] = bx_cast(bx_to_vector((bx_list){self->parameters.count, grads}), BX_F64);
        results[2] = bx_stop_gradient(loss);
    }
    bxi_scope_return_all(scope, results, BXI_COUNT(results));
    return (point){results[0], results[1], results[2]};
}

/* The two-loop recursion. With no memory, it is a step of length 1 at most. */
static bx_tensor *direction_from(const search *self, bx_tensor *gradient) {
    if (self->remembered == 0)
        return bx_div(bx_neg(gradient), bx_maximum(bx_sqrt(dot(gradient, gradient)), bx_scalar(1)));
    bx_scope scope = bx_scope_begin();
    int64_t first = self->remembered > self->history ? self->remembered - self->history : 0;
    bx_tensor *way = bx_neg(gradient);
    for (int64_t i = self->remembered - 1; i >= first; i--) {
        memory *each = &self->memories[i % self->history];
        each->share = bx_div(dot(each->step, way), each->curvature);
        way = bx_sub(way, bx_mul(each->change, each->share));
    }
    const memory *last = &self->memories[(self->remembered - 1) % self->history];
    way = bx_mul(way, bx_div(last->curvature, dot(last->change, last->change)));
    for (int64_t i = first; i < self->remembered; i++) {
        const memory *each = &self->memories[i % self->history];
        way = bx_add(
            way, bx_mul(each->step, bx_sub(each->share, bx_div(dot(each->change, way), each->curvature))));
    }
    return bx_scope_return(scope, way);
}

/* Doubles the step while it is too short, and then bisects. The result has no loss if nothing lowers it. */
static point search_line(const search *self, point from, bx_tensor *way) {
    double loss = bx_item(from.loss), slope = bx_item(dot(from.gradient, way)), low = 0, high = INFINITY,
           length = 1;
    point best = {NULL};
    for (int trial = 0; trial < MOST_TRIALS && slope < 0 && !bxi_failed(); trial++) {
        bx_scope scope = bx_scope_begin();
        bx_assign_vector(self->parameters, bx_add(from.x, bx_mul_scalar(way, length)));
        point at = evaluate(self);
        bool is_lower = bx_item(at.loss) < loss + LEAST_DECREASE * length * slope;
        bool is_flat = bx_item(dot(at.gradient, way)) >= MOST_SLOPE * slope;
        if (is_lower) {
            free_point(best);
            best = (point){bx_hoist(at.x), bx_hoist(at.gradient), bx_hoist(at.loss)};
        }
        bxi_scope_finish(scope);
        if (is_lower && is_flat) break;
        *(is_lower ? &low : &high) = length;
        length = isinf(high) ? 2 * length : (low + high) / 2;
    }
    return best;
}

/* In a scope within the one that owns the points and the memories. False if it cannot go on. */
static bool take_step(search *self, point *at, double tolerance) {
    if (!(bx_item(bx_max(bx_abs(at->gradient), NULL)) > tolerance)) return false;
    point next = search_line(self, *at, direction_from(self, at->gradient));
    if (!next.loss) return false;
    bx_tensor *step = bx_sub(next.x, at->x), *change = bx_sub(next.gradient, at->gradient),
              *curvature = dot(step, change);
    if (bx_item(curvature) > 0) {
        memory *place = &self->memories[self->remembered++ % self->history];
        free_point((point){place->step, place->change, place->curvature});
        *place = (memory){bx_hoist(step), bx_hoist(change), bx_hoist(curvature)};
    }
    free_point(*at);
    *at = (point){bx_hoist(next.x), bx_hoist(next.gradient), bx_hoist(next.loss)};
    return true;
}

bx_tensor *bx_lbfgs(bx_objective f, void *context, bx_list parameters, const bx_lbfgs_opts *opts) {
    bx_scope scope = bxi_enter("lbfgs", parameters);
    bx_lbfgs_opts options;
    if (bxi_failed() || BXI_READ_OPTIONS(options, opts)) return bx_scope_return(scope, NULL);
    if (!f || options.max_steps < 0 || options.history < 0 || !(options.tolerance >= 0))
        return bxi_reject(scope, BX_ERROR_ARGUMENT, "it needs a function, and options that are not negative");
    for (size_t i = 0; i < parameters.count; i++)
        if (!bx_is_variable(parameters.items[i]) || !bxi_is_float(bx_dtype_of(parameters.items[i])))
            return bxi_reject(scope, BX_ERROR_ARGUMENT, "parameter %zu is not a variable of floats", i);
    search self = {f, context, parameters, .history = options.history ? options.history : 10};
    self.memories = bxi_scope_alloc((size_t)self.history, sizeof(memory));
    point at = evaluate(&self);
    if (!bxi_failed() && !isfinite(bx_item(bx_add(bx_sum(at.loss, NULL), dot(at.gradient, at.gradient)))))
        return bxi_reject(scope, BX_ERROR_NUMERIC, "the first loss or its gradient is not finite");
    bool goes_on = true;
    for (int64_t step = 0; goes_on && step < (options.max_steps ? options.max_steps : 100) && !bxi_failed();
         step++) {
        bx_scope inner = bx_scope_begin();
        goes_on = take_step(&self, &at, options.tolerance > 0 ? options.tolerance : 1e-7);
        bxi_scope_finish(inner);
    }
    if (!bxi_failed()) bx_assign_vector(parameters, at.x);
    return bx_scope_return(scope, at.loss);
}
