/* A neural ODE: a network learns a spiral's velocity from its positions, by gradients through a solver. */
#include <borax/borax.h>

enum {
    PATHS = 32,
    SHORT_SPAN = 10,
    LONG_SPAN = 100,
    UPDATES = 300
};

static const double TIME_STEP = 0.1;

typedef struct problem {
    bx_module *truth, *model;
    bx_optimizer *optimizer;
    bx_tensor *generator;
} problem;

/* Points [count, 2] turn about the origin, and sink towards it. */
static bx_tensor *spiral(bx_tensor *points) {
    bx_tensor *x = bx_select(points, 1, 0), *y = bx_select(points, 1, 1);
    return bx_sub(bx_stack(BX_LIST(bx_neg(y), x), 1), bx_mul_scalar(points, 0.1));
}

static bx_tensor *moved(bx_tensor *points, bx_tensor *velocity, double share) {
    return bx_add(points, bx_mul_scalar(velocity, share * TIME_STEP));
}

/* One step of the classic Runge-Kutta method. It carries the points, and also gives them to be stacked. */
static void solver_step(bx_list inputs, bx_tensor **outputs, void *field) {
    bx_tensor *points = inputs.items[0], *a = bx_forward(field, points);
    bx_tensor *b = bx_forward(field, moved(points, a, 0.5)), *c = bx_forward(field, moved(points, b, 0.5));
    bx_tensor *d = bx_forward(field, moved(points, c, 1));
    outputs[0] = outputs[1] = moved(moved(points, bx_add(a, d), 1.0 / 6), bx_add(b, c), 1.0 / 3);
}

static bx_tensor *solve(bx_module *field, bx_tensor *starts, int64_t steps) {
    bx_tensor *results[2];
    bx_scan(solver_step, field, BX_LIST(starts), BX_NO_TENSORS, results, 2, BX_OPTS(scan, .steps = steps));
    return results[1];
}

static bx_tensor *error_over(const problem *self, int64_t steps) {
    bx_tensor *starts = bx_uniform(self->generator, BX_SHAPE(PATHS, 2), -1, 1, NULL);
    return bx_mae_loss(solve(self->model, starts, steps), solve(self->truth, starts, steps), NULL);
}

static void update(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs;
    const problem *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = error_over(self, SHORT_SPAN);
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_device device = bx_device_best();
    problem self = {.truth = bx_nn_activation(spiral),
                    .model = bx_nn_chain(BX_MODULES(bx_nn_dense(2, 32, NULL), bx_nn_activation(bx_tanh),
                                                    bx_nn_dense(32, 2, NULL))),
                    .generator = bx_generator(1, device)};
    bx_module_init(self.model, 1);
    bx_module_to_device(self.model, device);
    self.optimizer =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(self.model), BX_OPTS(optimizer, .lr = 0.005));
    printf("error before training: %.3f\n", bx_item(error_over(&self, LONG_SPAN)));

    bx_compiled *compiled = bx_compile(update, &self, 1, NULL);
    for (int i = 0; i < UPDATES && bx_scope_status() == BX_OK; i++) {
        bx_tensor *loss;
        bx_call(compiled, BX_NO_TENSORS, &loss);
        bx_free(loss);
    }
    printf("trained on %s, on paths of %d steps\n", bx_device_name(device), SHORT_SPAN);
    printf("error on paths ten times as long: %.3f\n", bx_item(error_over(&self, LONG_SPAN)));
    bx_compiled_free(compiled);
    bx_optimizer_free(self.optimizer);
    bx_module_free(self.model);
    bx_module_free(self.truth);
    bx_free(self.generator);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
