/* Regression with a Gaussian process. The kernel's scales are learnt by gradients through a Cholesky factor.
 */
#include <borax/borax.h>

enum {
    POINTS = 200,
    STEPS = 60
};

/* The logarithms that are learnt, by their places in one vector. */
enum {
    LENGTH,
    AMPLITUDE,
    NOISE,
    SCALES
};

typedef struct process {
    bx_tensor *x, *y, *log_scales;
    bx_optimizer *optimizer;
} process;

static bx_tensor *truth(bx_tensor *x) {
    return bx_add(bx_sin(bx_mul_scalar(x, 2)), bx_mul_scalar(x, 0.3));
}

static bx_tensor *observe(bx_tensor *x, bx_tensor *generator) {
    return bx_add(truth(x), bx_normal(generator, bx_shape_of(x), 0, 0.1, BX_LIKE(x)));
}

static bx_tensor *scale(const process *self, int which) {
    return bx_exp(bx_select(self->log_scales, 0, which));
}

/* The covariance of the function at points a [m] and b [n], as [m, n]. */
static bx_tensor *covariance(const process *self, bx_tensor *a, bx_tensor *b) {
    bx_tensor *distances = bx_div(bx_sub(bx_unsqueeze(a, 1), b), scale(self, LENGTH));
    return bx_mul(bx_square(scale(self, AMPLITUDE)), bx_exp(bx_mul_scalar(bx_square(distances), -0.5)));
}

static bx_tensor *factor_of_data(const process *self) {
    bx_tensor *noise = bx_mul(bx_eye(POINTS, POINTS, BX_LIKE(self->x)), bx_square(scale(self, NOISE)));
    return bx_cholesky(bx_add(covariance(self, self->x, self->x), noise));
}

/* The loss is the data's negative log likelihood, less a constant. */
static void step(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs;
    const process *self = context;
    bx_tape *tape = bx_record(BX_LIST(self->log_scales));
    bx_tensor *factor = factor_of_data(self), *whitened = bx_solve_triangular(factor, self->y, NULL);
    outputs[0] =
        bx_sum(bx_add(bx_mul_scalar(bx_square(whitened), 0.5), bx_log(bx_diagonal(factor, 0))), NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

static void predict(const process *self, bx_tensor *at, bx_tensor *observed) {
    bx_tensor *factor = factor_of_data(self), *across = covariance(self, self->x, at);
    bx_tensor *mean = bx_matmul(bx_cholesky_solve(factor, self->y), across);
    bx_tensor *explained = bx_sum(bx_square(bx_solve_triangular(factor, across, NULL)), BX_OVER(0));
    bx_tensor *prior = bx_add(bx_square(scale(self, AMPLITUDE)), bx_square(scale(self, NOISE)));
    bx_tensor *deviation = bx_sqrt(bx_sub(prior, explained)), *error = bx_abs(bx_sub(mean, observed));
    printf("noise: %.3f\n", bx_item(scale(self, NOISE)));
    printf("error of the mean: %.3f\n", bx_item(bx_mean(bx_abs(bx_sub(mean, truth(at))), NULL)));
    printf("new observations within two deviations: %.0f%%\n",
           100 * bx_item(bx_mean(bx_less(error, bx_mul_scalar(deviation, 2)), NULL)));
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_tensor_opts f64 = {.size = sizeof f64, .dtype = BX_F64, .device = bx_device_best()};
    bx_tensor *generator = bx_generator(1, f64.device);
    process self = {.x = bx_uniform(generator, BX_SHAPE(POINTS), -3, 3, &f64),
                    .log_scales = bx_variable(bx_zeros(BX_SHAPE(SCALES), &f64))};
    self.y = observe(self.x, generator);
    self.optimizer = bx_optimizer_new(BX_RULE_RPROP, BX_LIST(self.log_scales), BX_OPTS(optimizer, .lr = 0.1));

    bx_compiled *compiled = bx_compile(step, &self, 1, NULL);
    for (int i = 0; i < STEPS && bx_scope_status() == BX_OK; i++) {
        bx_tensor *loss;
        bx_call(compiled, BX_NO_TENSORS, &loss);
        bx_free(loss);
    }
    if (bx_scope_status() == BX_OK) {
        printf("fitted %d points on %s\n", POINTS, bx_device_name(f64.device));
        bx_tensor *at = bx_linspace(-3, 3, POINTS, &f64);
        predict(&self, at, observe(at, generator));
    }
    bx_compiled_free(compiled);
    bx_optimizer_free(self.optimizer);
    bx_free(self.log_scales);
    bx_free(generator);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
