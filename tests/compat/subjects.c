#include "compat/subjects.h"

static bx_tensor *drop_a_quarter(bx_module *self, bx_tensor *x) {
    if (bx_module_mode(self) == BX_MODE_EVAL) return x;
    bx_tensor *kept = bx_bernoulli(bx_module_variable(self, "generator"), bx_shape_of(x), 0.75, NULL);
    return bx_where(kept, bx_mul_scalar(x, 1 / 0.75), bx_scalar(0));
}

/* It has a dropout layer's state, and the masks with which the runs were recorded. */
static bx_module *recorded_dropout(void) {
    bx_module *self = bx_module_new("Dropout", BX_OPTS(module, .forward = drop_a_quarter));
    bx_module_declare_generator(self, "generator");
    return self;
}

own_loop own_loop_new(uint64_t seed, bx_device device) {
    own_loop loop = {bx_nn_chain(BX_MODULES(bx_nn_dense(3, 4, BX_OPTS(nn_layer, .no_bias = true)),
                                            bx_nn_batch_norm(4, NULL), bx_nn_activation(bx_tanh),
                                            recorded_dropout(), bx_nn_dense(4, 1, NULL)))};
    bx_module_to_device(loop.model, device);
    bx_module_init(loop.model, seed);
    bx_module_set_mode(loop.model, BX_MODE_TRAIN);

    const bx_schedule_opts *cosine = BX_OPTS(schedule, .kind = BX_SCHEDULE_COSINE, .steps = 10, .warmup = 2);
    loop.optimizer = bx_optimizer_new(BX_RULE_ADAMW, bx_module_parameters(loop.model),
                                      BX_OPTS(optimizer, .lr = 0.05, .schedule = cosine, .accumulate = 2,
                                              .loss_scale = 1024, .loss_scale_interval = 2,
                                              .average = BX_AVERAGE_EXPONENTIAL, .average_decay = 0.5,
                                              .names = bx_module_paths(loop.model, BX_ROLE_PARAMETER)));
    bx_optimizer_add_group(loop.optimizer, bx_module_parameters(bx_module_child(loop.model, "4")),
                           BX_OPTS(optimizer_group, .lr = BX_SOME(0.1)));
    loop.plateau =
        bx_plateau_new(BX_OPTS(plateau, .patience = BX_SOME(2), .optimizer = loop.optimizer, .factor = 0.5));
    loop.plateau_state = bx_plateau_state(loop.plateau);

    bx_tensor *x = bx_sin(bx_square(bx_reshape(bx_arange(0, 9, 0.25, NULL), BX_SHAPE(12, 3))));
    bx_dataset *rows = bx_dataset_from_tensors(BX_LIST(x, bx_sum(x, BX_OVER_KEEP(1))), NULL);
    loop.loader =
        bx_loader_new(rows, BX_OPTS(loader, .batch = 4, .shuffle = true, .seed = 5, .device = device));
    bx_dataset_free(rows);
    return loop;
}

void own_loop_free(own_loop loop) {
    bx_loader_free(loop.loader);
    bx_plateau_free(loop.plateau);
    bx_optimizer_free(loop.optimizer);
    bx_module_free(loop.model);
}

/* The plateau hears of no progress, so it halves the rates at every third step. */
double own_loop_step(own_loop loop) {
    bx_tensor *batch[2];
    bx_loader_next(loop.loader, batch);
    bx_tape *tape = bx_record(bx_module_parameters(loop.model));
    bx_tensor *loss = bx_mse_loss(bx_forward(loop.model, batch[0]), batch[1], NULL);
    bx_optimizer_step(loop.optimizer, bx_backward(tape, bx_optimizer_scale_loss(loop.optimizer, loss)));
    bx_plateau_reached(loop.plateau, 1);
    return bx_item(loss);
}

void descend(bx_optimizer *optimizer, bx_tensor *w) {
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_optimizer_step(optimizer, bx_backward(tape, bx_sum(bx_square(bx_square(w)), NULL)));
}

bx_module *small_convnet(bx_device device) {
    bx_module *model = bx_nn_chain(BX_MODULES(
        bx_nn_conv(1, 2, BX_SHAPE(3, 3), BX_OPTS(conv, .stride = {3, 3}), BX_OPTS(nn_layer, .no_bias = true)),
        bx_nn_batch_norm(2, NULL), bx_nn_activation(bx_tanh), bx_nn_flatten(), recorded_dropout(),
        bx_nn_dense(32, 2, NULL)));
    bx_module_to_device(model, device);
    return model;
}

bx_status train_small_convnet(bx_module *model, const char *images, const char *run,
                              bx_progress_callback progress) {
    bx_config *config = bx_config_new("small_convnet", 2);
    bx_dataset *training = NULL, *validation = NULL;
    bx_status status =
        config ? bx_config_set_preprocess(config, BX_OPTS(preprocess, 12, 12, .channels = 1, .crop_pct = 1,
                                                          .mean = {0.5}, .std = {0.5}))
               : bx_last_status();
    if (status == BX_OK) status = bx_dataset_open(images, &training, &validation, NULL);
    if (status == BX_OK)
        status = bx_train(model, training, validation, run,
                          BX_OPTS(train, .config = config, .epochs = 3, .batch = 4, .lr = 0.02, .seed = 3,
                                  .resume = true, .precision = BX_SOME(BX_PRECISION_FULL), .eager = true,
                                  .progress = progress));
    bx_dataset_free(training);
    bx_dataset_free(validation);
    bx_config_free(config);
    return status;
}
