/*
 * A layer of one's own, with a gradient of its own: a dense layer whose weights are all -1 or 1. The sign's
 * true gradient is zero, so it learns through the straight-through estimator. It has to find a hidden matrix
 * of signs.
 */
#include <borax/borax.h>

enum {
    IN = 16,
    OUT = 4,
    STEPS = 100
};

/* ---- The op ---- */

static void sign_forward(const bx_op_call *call, bx_tensor **outputs) {
    outputs[0] = bx_sign(call->inputs.items[0]);
}

/* The gradient passes as if through the identity, until a weight is far past deciding its sign. */
static void sign_vjp(const bx_op_call *call, bx_list upstream, bx_tensor **grads) {
    bx_tensor *undecided = bx_less_equal(bx_abs(call->inputs.items[0]), bx_scalar(1));
    grads[0] = bx_where(undecided, upstream.items[0], bx_scalar(0));
}

/* ---- The layer ---- */

typedef struct binary_dense {
    bx_op *sign;
} binary_dense;

static bx_tensor *binary_dense_forward(bx_module *self, bx_tensor *x) {
    const binary_dense *config = bx_module_config(self);
    bx_tensor *signs;
    bx_op_apply(config->sign, NULL, BX_LIST(bx_module_variable(self, "weight")), &signs);
    return bx_linear(x, signs, NULL);
}

static void binary_dense_release(void *config) {
    bx_op_free(((binary_dense *)config)->sign);
}

static bx_module *binary_dense_new(int64_t in, int64_t out) {
    binary_dense config = {
        bx_op_new("straight_through_sign", BX_OPTS(op, .forward = sign_forward, .vjp = sign_vjp))};
    bx_module *self =
        bx_module_new("BinaryDense", BX_OPTS(module, .forward = binary_dense_forward, BX_CONFIG(config),
                                             .release = binary_dense_release));
    bx_module_declare(self, "weight", BX_SHAPE(out, in),
                      BX_OPTS(module_declare, .init = BX_INIT(NORMAL, .deviation = 0.1)));
    return self;
}

/* ---- Training it ---- */

int main(void) {
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    bx_module *layer = binary_dense_new(IN, OUT);
    bx_module_to_device(layer, device);
    bx_module_init(layer, 1);
    bx_optimizer *sgd =
        bx_optimizer_new(BX_RULE_SGD, bx_module_parameters(layer), BX_OPTS(optimizer, .lr = 0.02));

    bx_tensor *generator = bx_generator(2, device);
    bx_tensor *hidden = bx_sign(bx_normal(generator, BX_SHAPE(OUT, IN), 0, 1, NULL));
    bx_status status = bx_scope_status();
    for (int step = 0; step < STEPS && status == BX_OK; step++) {
        bx_scope inner = bx_scope_begin();
        bx_tensor *x = bx_normal(generator, BX_SHAPE(64, IN), 0, 1, NULL);
        bx_tape *tape = bx_record(bx_module_parameters(layer));
        bx_tensor *loss = bx_mse_loss(bx_forward(layer, x), bx_linear(x, hidden, NULL), NULL);
        bx_optimizer_step(sgd, bx_backward(tape, loss));
        if (step % 20 == 0) printf("step %2d  loss %.3f\n", step, bx_item(loss));
        status = bx_scope_end(inner);
    }
    if (status == BX_OK) {
        bx_tensor *found = bx_equal(bx_sign(bx_module_variable(layer, "weight")), hidden);
        printf("found %g of %d signs\n", bx_item(bx_sum(found, NULL)), IN * OUT);
    }

    bx_free(generator);
    bx_optimizer_free(sgd);
    bx_module_free(layer);
    if (bx_scope_end(scope) == BX_OK && status == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
