/*
 * A training loop of your own, on several processes: mpirun -n 3 example-data_parallel
 * It learns to tell whether a point lies inside a circle, and ends with the same loss on any number of ranks.
 */
#include <borax/borax.h>

enum {
    POINTS = 1024,
    BATCH = 128,
    STEPS = 200
};

typedef struct learner {
    bx_dist *group;
    bx_module *model;
    bx_optimizer *optimizer;
} learner;

static void step(bx_list batch, bx_tensor **outputs, void *context) {
    const learner *self = context;
    bx_tensor *points = batch.items[0], *labels = batch.items[1];
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = bx_cross_entropy(bx_forward(self->model, points), labels, NULL);
    bx_optimizer_step(self->optimizer, bx_dist_backward(self->group, tape, outputs[0], bx_dim(points, 0)));
}

/* Every rank makes the same set. */
static bx_dataset *make_points(void) {
    bx_tensor *generator = bx_generator(1, BX_CPU);
    bx_tensor *points = bx_uniform(generator, BX_SHAPE(POINTS, 2), -1, 1, NULL);
    bx_free(generator);
    bx_tensor *is_inside = bx_less(bx_vector_norm(points, BX_OVER(1)), bx_scalar(0.8));
    return bx_dataset_from_tensors(BX_LIST(points, bx_cast(is_inside, BX_I64)), NULL);
}

static void train(learner *self, bx_dataset *points) {
    int rank = bx_dist_rank(self->group), ranks = bx_dist_size(self->group);
    bx_loader *loader =
        bx_loader_new(points, BX_OPTS(loader, .batch = BATCH, .shuffle = true,
                                      .device = bx_dist_device(self->group), .shard = rank, .shards = ranks));
    bx_compiled *compiled = bx_compile(step, self, 1, NULL);
    bx_status status = bx_scope_status();
    for (int i = 0; i < STEPS && status == BX_OK; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *batch[2], *loss;
        bx_loader_next(loader, batch);
        bx_call(compiled, (bx_list){2, batch}, &loss);
        if ((status = bx_scope_end(scope)) != BX_OK) bx_raise(status, bx_last_error());
    }
    bx_compiled_free(compiled);
    bx_loader_free(loader);

    bx_score score = {sizeof score};
    if (status == BX_OK &&
        !bx_evaluate(self->model, points, &score, BX_OPTS(evaluate, .group = self->group)) && rank == 0)
        printf("ranks: %d, loss %.3f, %.0f%% right\n", ranks, score.loss, 100 * score.top1);
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    learner self = {bx_dist_join(NULL)};
    self.model = bx_nn_chain(
        BX_MODULES(bx_nn_dense(2, 16, NULL), bx_nn_activation(bx_tanh), bx_nn_dense(16, 2, NULL)));
    bx_module_to_device(self.model, bx_dist_device(self.group));
    bx_module_init(self.model, 42);
    bx_dist_share_module(self.group, self.model);
    self.optimizer =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(self.model), BX_OPTS(optimizer, .lr = 0.03));
    bx_dataset *points = make_points();
    if (bx_scope_status() == BX_OK) train(&self, points);
    bx_dataset_free(points);
    bx_optimizer_free(self.optimizer);
    bx_module_free(self.model);

    /* A rank that has failed exits without waiting, and the launcher ends the others. */
    if (bx_scope_status() == BX_OK)
        bx_dist_leave(self.group);
    else
        bx_dist_abandon(self.group);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
