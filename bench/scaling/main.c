/*
 * mpirun -n N borax-scaling [MODEL [BATCH [DEVICE]]]
 *
 * Times a compiled training step on rank 0 alone, and the same batch divided among the ranks, each with one
 * thread. The two take turns, so that they meet the same conditions, and the medians are reported.
 */
#include <borax/borax.h>

#include <stdlib.h>
#include <time.h>

#define TIMING_SECONDS 10

enum {
    LEAST_ROUNDS = 3,
    MOST_ROUNDS = 25
};

typedef struct learner {
    bx_dist *group; /* NULL for the one that is alone */
    bx_module *model;
    bx_optimizer *optimizer;
    bx_compiled *step;
    bx_tensor *images, *labels;
    double seconds[MOST_ROUNDS];
} learner;

static void train_on_batch(bx_list batch, bx_tensor **outputs, void *context) {
    const learner *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = bx_cross_entropy(bx_forward(self->model, batch.items[0]), batch.items[1], NULL);
    int64_t samples = bx_dim(batch.items[0], 0);
    bx_optimizer_step(self->optimizer, self->group ? bx_dist_backward(self->group, tape, outputs[0], samples)
                                                   : bx_backward(tape, outputs[0]));
}

static void start_learner(learner *self, const char *name, int64_t batch, bx_device device) {
    self->model = bx_model_new(name, BX_OPTS(model, .device = device));
    if (bx_module_set_mode(self->model, BX_MODE_TRAIN) != BX_OK) return;
    if (self->group) bx_dist_share_module(self->group, self->model);
    self->optimizer = bx_optimizer_new(BX_RULE_ADAMW, bx_module_parameters(self->model), NULL);
    self->step = bx_compile(train_on_batch, self, 1, NULL);

    int rank = bx_dist_rank(self->group), ranks = bx_dist_size(self->group);
    bx_shape shape = bx_model_input_shape(self->model);
    shape.dims[0] = batch / ranks + (rank < batch % ranks);
    bx_tensor *generator = bx_generator((uint64_t)rank, device);
    self->images = bx_to_layout(bx_normal(generator, shape, 0, 1, NULL), BX_LAYOUT_CHANNELS_LAST);
    self->labels = bx_random_integers(generator, BX_SHAPE(shape.dims[0]), 0, 2, NULL);
    bx_free(generator);
}

static void stop_learner(learner *self) {
    bx_compiled_free(self->step);
    bx_optimizer_free(self->optimizer);
    bx_module_free(self->model);
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

/* From when every rank is ready until every rank is done. One that has no step waits. */
static double time_step(const learner *self, bx_dist *world) {
    bx_dist_barrier(world);
    double start = now();
    if (self->step) {
        bx_tensor *loss;
        bx_call(self->step, BX_LIST(self->images, self->labels), &loss);
        bx_item(loss);
        bx_free(loss);
    }
    double seconds = now() - start;
    return bx_item(
        bx_dist_all_reduce(world, bx_full(BX_RANK0, seconds, BX_OPTS(tensor, BX_F64)), BX_DIST_MAX));
}

static double median_ms(const learner *self, int rounds) {
    bx_tensor *seconds = bx_from_host(self->seconds, BX_SHAPE(rounds), BX_OPTS(tensor, BX_F64));
    return 1e3 * bx_item(bx_select(bx_sort(seconds, 0, NULL), 0, rounds / 2));
}

static void compare(bx_dist *world, const char *name, int64_t batch, bx_device device) {
    learner alone = {NULL}, together = {world};
    if (bx_dist_rank(world) == 0) start_learner(&alone, name, batch, device);
    if (bx_scope_status() == BX_OK) start_learner(&together, name, batch, device);
    /* The first round compiles, and is not counted. */
    int rounds = -1;
    for (double spent = 0; bx_scope_status() == BX_OK && rounds < MOST_ROUNDS; rounds++) {
        if (rounds >= LEAST_ROUNDS && spent > TIMING_SECONDS) break;
        double one = time_step(&alone, world), all = time_step(&together, world);
        if (rounds < 0) continue;
        spent += (alone.seconds[rounds] = one) + (together.seconds[rounds] = all);
    }
    if (bx_scope_status() == BX_OK && bx_dist_rank(world) == 0) {
        double one = median_ms(&alone, rounds), all = median_ms(&together, rounds);
        printf("{\"model\": \"%s\", \"device\": \"%s\", \"batch\": %lld, \"ranks\": %d, \"rounds\": %d, "
               "\"alone_ms\": %.2f, \"together_ms\": %.2f, \"speed_up\": %.3f}\n",
               name, bx_device_name(device), (long long)batch, bx_dist_size(world), rounds, one, all,
               one / all);
    }
    stop_learner(&alone);
    stop_learner(&together);
}

int main(int count, char **arguments) {
    bx_device device = BX_CPU;
    int64_t batch = count > 2 ? strtoll(arguments[2], NULL, 10) : 32;
    if (count > 4 || batch < 1 || (count > 1 && arguments[1][0] == '-') ||
        (count > 3 && bx_device_parse(arguments[3], &device) != BX_OK)) {
        (void)fprintf(stderr, "usage: mpirun -n N %s [MODEL [BATCH [cpu|cuda]]]\n", arguments[0]);
        return 2;
    }
    bx_scope scope = bx_scope_begin();
    bx_set_threads(1);
    bx_dist *world = bx_dist_join(NULL);
    if (world && device.kind == BX_DEVICE_CUDA && bx_device_check(device) == BX_OK) {
        device = bx_dist_device(world);
        bx_set_precision(BX_PRECISION_BF16);
    }
    if (bx_scope_status() == BX_OK) compare(world, count > 1 ? arguments[1] : "resnet18", batch, device);
    if (bx_scope_status() == BX_OK) bx_dist_leave(world);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
