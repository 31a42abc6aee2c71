/*
 * A convnet on Fashion-MNIST, with a training loop of its own, compiled as one step.
 *
 *     example-fashion_mnist [FOLDER [STEPS]]
 */
#include <borax/borax.h>

#include <stdlib.h>

typedef struct learner {
    bx_module *model;
    bx_optimizer *optimizer;
} learner;

static bx_module *stage(int64_t in, int64_t out) {
    return bx_nn_chain(BX_MODULES(bx_nn_conv(in, out, BX_SHAPE(3, 3), BX_OPTS(conv, .pad = {1, 1}), NULL),
                                  bx_nn_max_pool(BX_SHAPE(2, 2), NULL), bx_nn_batch_norm(out, NULL),
                                  bx_nn_activation(bx_relu)));
}

static void train_step(bx_list batch, bx_tensor **loss, void *context) {
    const learner *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    *loss = bx_cross_entropy(bx_forward(self->model, batch.items[0]), batch.items[1], NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, *loss));
}

static bx_status train(bx_module *model, bx_loader *loader, int64_t steps) {
    const bx_schedule_opts *schedule = BX_OPTS(schedule, .kind = BX_SCHEDULE_ONE_CYCLE, .steps = steps);
    learner self = {model, bx_optimizer_new(BX_RULE_ADAMW, bx_module_parameters(model),
                                            BX_OPTS(optimizer, .lr = 5e-3, .schedule = schedule))};
    bx_compiled *step = bx_compile(train_step, &self, 1, NULL);
    bx_module_set_mode(model, BX_MODE_TRAIN);
    bx_status status = bx_scope_status();
    for (int64_t i = 0; i < steps && status == BX_OK; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *batch[2], *loss;
        bx_loader_next(loader, batch);
        bx_call(step, (bx_list){2, batch}, &loss);
        if (i % 200 == 0) printf("step %4d  loss %.3f\n", (int)i, bx_item(loss));
        status = bx_scope_end(scope);
    }
    bx_compiled_free(step);
    bx_optimizer_free(self.optimizer);
    return status;
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist";
    int64_t steps = argc > 2 ? strtol(argv[2], NULL, 10) : 2000;
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();

    bx_module *model = bx_nn_chain(BX_MODULES(stage(1, 16), stage(16, 32), bx_nn_flatten(),
                                              bx_nn_dropout(0.2, NULL), bx_nn_dense(32 * 7 * 7, 10, NULL)));
    bx_module_to_device(model, device);
    bx_module_init(model, 1);

    bx_dataset *training, *test;
    bx_dataset_open(folder, &training, &test, NULL);
    const bx_preprocess_opts *input =
        BX_OPTS(preprocess, 28, 28, .channels = 1, .crop_pct = 1, .mean = {0.286}, .std = {0.353});
    bx_loader *loader =
        bx_loader_new(training, BX_OPTS(loader, .batch = 64, .shuffle = true, .drop_last = true,
                                        .device = device, .preprocess = input));

    bx_score score = {sizeof score};
    bool done = train(model, loader, steps) == BX_OK &&
                bx_evaluate(model, test, &score, BX_OPTS(evaluate, .preprocess = input)) == BX_OK;
    if (done) printf("test accuracy %.1f%% on %s\n", 100 * score.top1, bx_device_name(device));

    bx_loader_free(loader);
    bx_dataset_free(training);
    bx_dataset_free(test);
    bx_module_free(model);
    if (bx_scope_end(scope) == BX_OK && done) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
