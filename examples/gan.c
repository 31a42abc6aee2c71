/*
 * A Wasserstein GAN with a gradient penalty, whose steps are compiled. The penalty is a gradient inside a
 * loss, so the critic's step differentiates twice. The forger has to learn a normal distribution in the
 * plane.
 */
#include <borax/borax.h>

enum {
    NOISE = 4,
    HIDDEN = 32,
    BATCH = 128,
    ROUNDS = 400,
    CRITIC_STEPS = 5
};

typedef struct player {
    bx_module *model;
    bx_optimizer *optimizer;
} player;

typedef struct game {
    player forger, critic;
    bx_tensor *generator;
} game;

/* [count, 2], with means (3, -1) and deviations (1, 0.5). */
static bx_tensor *real_points(const game *self, int64_t count) {
    return bx_stack(BX_LIST(bx_normal(self->generator, BX_SHAPE(count), 3, 1, NULL),
                            bx_normal(self->generator, BX_SHAPE(count), -1, 0.5, NULL)),
                    1);
}

static bx_tensor *forged_points(const game *self, int64_t count) {
    return bx_forward(self->forger.model, bx_normal(self->generator, BX_SHAPE(count, NOISE), 0, 1, NULL));
}

static bx_tensor *total_score(bx_tensor *points, void *critic) {
    return bx_sum(bx_forward(critic, points), NULL);
}

static void critic_step(bx_list inputs, bx_tensor **distance, void *context) {
    (void)inputs;
    const game *self = context;
    bx_module *critic = self->critic.model;
    bx_tensor *real = real_points(self, BATCH), *forged = forged_points(self, BATCH);
    bx_tensor *share = bx_uniform(self->generator, BX_SHAPE(BATCH, 1), 0, 1, NULL);
    bx_tensor *between = bx_add(forged, bx_mul(share, bx_sub(real, forged)));

    bx_tape *tape = bx_record(bx_module_parameters(critic));
    *distance = bx_mean(bx_sub(bx_forward(critic, real), bx_forward(critic, forged)), NULL);
    bx_tensor *slope = bx_vector_norm(bx_gradient(total_score, critic, between), BX_OVER(1));
    bx_tensor *penalty = bx_mean(bx_square(bx_relu(bx_add_scalar(slope, -1))), NULL);
    bx_optimizer_step(self->critic.optimizer,
                      bx_backward(tape, bx_sub(bx_mul_scalar(penalty, 10), *distance)));
}

static void forger_step(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs, (void)outputs;
    const game *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->forger.model));
    bx_tensor *score = bx_mean(bx_forward(self->critic.model, forged_points(self, BATCH)), NULL);
    bx_optimizer_step(self->forger.optimizer, bx_backward(tape, bx_neg(score)));
}

static player player_new(int64_t in, int64_t out, int64_t steps, uint64_t seed, bx_device device) {
    const bx_nn_layer_opts *relu = BX_OPTS(nn_layer, .activation = bx_relu);
    bx_module *model = bx_nn_chain(BX_MODULES(
        bx_nn_dense(in, HIDDEN, relu), bx_nn_dense(HIDDEN, HIDDEN, relu), bx_nn_dense(HIDDEN, out, NULL)));
    bx_module_to_device(model, device);
    bx_module_init(model, seed);
    const bx_schedule_opts *fade = BX_OPTS(schedule, .kind = BX_SCHEDULE_LINEAR, .steps = steps);
    return (player){model, bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(model),
                                            BX_OPTS(optimizer, .lr = 3e-3, .beta1 = BX_SOME(0),
                                                    .beta2 = BX_SOME(0.9), .schedule = fade))};
}

static void player_free(player self) {
    bx_optimizer_free(self.optimizer);
    bx_module_free(self.model);
}

/* The steps take no inputs: the generator is a variable, so each call draws afresh. */
static bx_status play(game *self) {
    bx_compiled *criticise = bx_compile(critic_step, self, 1, NULL);
    bx_compiled *forge = bx_compile(forger_step, self, 0, NULL);
    bx_status status = bx_scope_status();
    for (int round = 0; round < ROUNDS && status == BX_OK; round++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *distance;
        for (int i = 0; i < CRITIC_STEPS; i++) bx_call(criticise, BX_NO_TENSORS, &distance);
        bx_call(forge, BX_NO_TENSORS, NULL);
        if (round % 100 == 0) printf("round %3d  distance %.3f\n", round, bx_item(distance));
        status = bx_scope_end(scope);
    }
    bx_compiled_free(criticise);
    bx_compiled_free(forge);
    return status;
}

static void report(bx_tensor *points) {
    for (int axis = 0; axis < 2; axis++) {
        bx_tensor *values = bx_select(points, 1, axis);
        printf("%c mean: %.2f  %c deviation: %.2f\n", "xy"[axis], bx_item(bx_mean(values, NULL)), "xy"[axis],
               bx_item(bx_std(values, NULL)));
    }
    printf("on %s\n", bx_device_name(bx_device_of(points)));
}

int main(void) {
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    game self = {player_new(NOISE, 2, ROUNDS, 1, device),
                 player_new(2, 1, (int64_t)ROUNDS * CRITIC_STEPS, 2, device), bx_generator(3, device)};
    bx_status status = play(&self);
    if (status == BX_OK) report(forged_points(&self, 4096));

    player_free(self.forger);
    player_free(self.critic);
    bx_free(self.generator);
    if (bx_scope_end(scope) == BX_OK && status == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
