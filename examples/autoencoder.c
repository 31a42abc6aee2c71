/*
 * A convolutional autoencoder. It squeezes 16x16 pictures of a blob into four numbers, and draws them again.
 */
#include <borax/borax.h>

enum {
    SIDE = 16,
    CODE = 4,
    BATCH = 32,
    STEPS = 200
};

/* [count, 1, SIDE, SIDE], each with a blob at a random place. */
static bx_tensor *blobs(bx_tensor *generator, int64_t count) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *cells = bx_arange(0, SIDE, 1, BX_OPTS(tensor, .device = bx_device_of(generator)));
    bx_tensor *dx = bx_sub(cells, bx_uniform(generator, BX_SHAPE(count, 1, 1, 1), 3, SIDE - 4, NULL));
    bx_tensor *dy =
        bx_sub(bx_unsqueeze(cells, 1), bx_uniform(generator, BX_SHAPE(count, 1, 1, 1), 3, SIDE - 4, NULL));
    return bx_scope_return(scope, bx_exp(bx_mul_scalar(bx_add(bx_square(dx), bx_square(dy)), -0.1)));
}

static bx_module *autoencoder(void) {
    const bx_conv_opts *halve = BX_OPTS(conv, .stride = {2, 2}, .pad = {1, 1});
    const bx_nn_layer_opts *relu = BX_OPTS(nn_layer, .activation = bx_relu);
    int64_t features = (int64_t)16 * (SIDE / 4) * (SIDE / 4);
    bx_module *encoder = bx_nn_chain(BX_MODULES(bx_nn_conv(1, 8, BX_SHAPE(4, 4), halve, relu),
                                                bx_nn_conv(8, 16, BX_SHAPE(4, 4), halve, relu),
                                                bx_nn_flatten(), bx_nn_dense(features, CODE, NULL)));
    bx_module *decoder = bx_nn_chain(BX_MODULES(bx_nn_dense(CODE, features, relu),
                                                bx_nn_reshape(BX_SHAPE(16, SIDE / 4, SIDE / 4)),
                                                bx_nn_conv_transpose(16, 8, BX_SHAPE(4, 4), halve, relu),
                                                bx_nn_conv_transpose(8, 1, BX_SHAPE(4, 4), halve, NULL)));
    return bx_nn_chain(BX_MODULES(bx_named("encoder", encoder), bx_named("decoder", decoder)));
}

static bx_status train(bx_module *model, bx_tensor *generator) {
    bx_optimizer *adam =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(model), BX_OPTS(optimizer, .lr = 1e-2));
    bx_status status = bx_scope_status();
    for (int step = 0; step < STEPS && status == BX_OK; step++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *x = blobs(generator, BATCH);
        bx_tape *tape = bx_record(bx_module_parameters(model));
        bx_tensor *loss = bx_mse_loss(bx_forward(model, x), x, NULL);
        bx_optimizer_step(adam, bx_backward(tape, loss));
        if (step % 50 == 0) printf("step %3d  loss %.4f\n", step, bx_item(loss));
        status = bx_scope_end(scope);
    }
    bx_optimizer_free(adam);
    return status;
}

/* Any part of a model runs alone. The score is against guessing the mean picture every time. */
static void report(bx_module *model, bx_tensor *x) {
    bx_tensor *code = bx_forward(bx_module_child(model, "encoder"), x);
    bx_tensor *error = bx_mse_loss(bx_forward(bx_module_child(model, "decoder"), code), x, NULL);
    double unexplained = bx_item(bx_div(error, bx_mean(bx_var(x, BX_OVER(0)), NULL)));
    printf("variance explained: %.1f%% on %s\n", 100 * (1 - unexplained), bx_device_name(bx_device_of(x)));
}

int main(void) {
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    bx_tensor *generator = bx_generator(1, device);
    bx_module *model = autoencoder();
    bx_module_to_device(model, device);
    bx_module_init(model, 2);
    bx_module_summary(model, BX_LIST(blobs(generator, 1)), stdout, NULL);

    bx_status status = train(model, generator);
    if (status == BX_OK) report(model, blobs(generator, 256));

    bx_module_free(model);
    bx_free(generator);
    if (bx_scope_end(scope) == BX_OK && status == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
