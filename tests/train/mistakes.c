/* Mistakes in a training loop that would otherwise give a wrong model without an error. */
#include "nn/modules.h"

typedef struct learner {
    bx_module *model;
    bx_optimizer *optimizer;
} learner;

static bx_optimizer *sgd_for(bx_module *model) {
    return bx_optimizer_new(BX_RULE_SGD, bx_module_parameters(model),
                            BX_OPTS(optimizer, .lr = 0.1, .momentum = 0.5, .average = BX_AVERAGE_EQUAL));
}

static learner learner_around(bx_module *middle, bx_device device) {
    bx_module *model = ready(
        bx_nn_chain(BX_MODULES(bx_nn_dense(2, 3, NULL), middle, bx_named("head", bx_nn_dense(3, 2, NULL)))),
        device);
    return (learner){model, sgd_for(model)};
}

static bx_tensor *batch_for(const learner *self) {
    return sample_tensor(bx_device_of(bx_module_parameters(self->model).items[0]), BX_SHAPE(4, 2), 1);
}

static void train(bx_list batch, bx_tensor **outputs, void *context) {
    (void)outputs;
    const learner *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    bx_tensor *loss = bx_mse_loss(bx_forward(self->model, batch.items[0]), batch.items[0], NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, loss));
}

/* Eagerly, without `compiled`. */
static bx_status step(learner *self, bx_compiled *compiled) {
    bx_scope scope = bx_scope_begin();
    if (compiled)
        bx_call(compiled, BX_LIST(batch_for(self)), NULL);
    else
        train(BX_LIST(batch_for(self)), NULL, self);
    return bx_scope_end(scope);
}

DEVICE_TEST(a_step_needs_a_mode_if_it_matters) {
    for (int way = 0; way < 4; way++) {
        learner self = learner_around(way / 2 ? bx_nn_dropout(0.5, NULL) : bx_nn_batch_norm(3, NULL), device);
        bx_compiled *compiled = way % 2 ? bx_compile(train, &self, 0, NULL) : NULL;
        bx_tensor *before = bx_snapshot(bx_module_variable(self.model, "head.bias")), *x = batch_for(&self);
        assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "never set", "bx_module_set_mode");
        assert_identical(bx_module_variable(self.model, "head.bias"), before);

        bx_tape *saliency = bx_record(BX_LIST(x));
        assert_ok(bx_grads_check(bx_backward(saliency, bx_sum(bx_forward(self.model, x), NULL))));
        assert_int_equal(bx_module_mode(self.model), BX_MODE_EVAL);
        bx_module_set_mode(self.model, way % 2 ? BX_MODE_TRAIN : BX_MODE_EVAL);
        assert_ok(step(&self, compiled));

        bx_module_replace(self.model, "1", bx_module_share(ready(bx_nn_dropout(0.1, NULL), device)));
        assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "never set");
        bx_compiled_free(compiled);
        bx_optimizer_free(self.optimizer);
    }
}

DEVICE_TEST(only_the_model_that_learns_needs_a_mode) {
    learner self = learner_around(bx_nn_layer_norm(BX_SHAPE(3), NULL), device);
    assert_ok(step(&self, NULL));
    bx_module *judge = ready(bx_nn_batch_norm(2, NULL), device),
              *dropout = ready(bx_nn_dropout(0.5, NULL), device);
    bx_tape *tape = bx_record(bx_module_parameters(self.model));
    bx_tensor *loss = bx_sum(bx_forward(judge, bx_forward(self.model, batch_for(&self))), NULL);
    assert_ok(bx_optimizer_step(self.optimizer, bx_backward(tape, loss)));

    tape = bx_record(bx_module_parameters(self.model));
    loss = bx_sum(bx_forward(dropout, bx_forward(self.model, batch_for(&self))), NULL);
    assert_error(bx_optimizer_step(self.optimizer, bx_backward(tape, loss)), BX_ERROR_ARGUMENT, "never set");
    bx_optimizer_free(self.optimizer);
}

DEVICE_TEST(scoring_puts_each_mode_back) {
    learner self = learner_around(bx_nn_batch_norm(3, NULL), device);
    bx_dataset *set = bx_dataset_from_tensors(BX_LIST(sample_tensor(BX_CPU, BX_SHAPE(4, 2), 1),
                                                      TYPED_TENSOR(BX_I64, BX_CPU, BX_SHAPE(4), 0, 1, 0, 1)),
                                              NULL);
    bx_score score = {.size = sizeof score};
    assert_ok(bx_evaluate(self.model, set, &score, NULL));
    assert_error(step(&self, NULL), BX_ERROR_ARGUMENT, "never set");
    bx_module_set_mode(self.model, BX_MODE_TRAIN);
    bx_module_set_mode(bx_module_child(self.model, "head"), BX_MODE_EVAL);
    assert_ok(bx_evaluate(self.model, set, &score, NULL));
    assert_int_equal(bx_module_mode(bx_module_child(self.model, "1")), BX_MODE_TRAIN);
    assert_int_equal(bx_module_mode(bx_module_child(self.model, "head")), BX_MODE_EVAL);
    bx_dataset_free(set);
    bx_optimizer_free(self.optimizer);
}

static bx_module *new_layer(int64_t inputs, bx_device device) {
    return bx_module_share(ready(bx_nn_dense(inputs, 2, NULL), device));
}

DEVICE_TEST(a_layer_that_no_optimiser_has_is_refused) {
    for (int compiles = 0; compiles < 2; compiles++) {
        learner self = learner_around(bx_nn_identity(), device);
        bx_compiled *compiled = compiles ? bx_compile(train, &self, 0, NULL) : NULL;
        assert_ok(step(&self, compiled));
        assert_ok(bx_module_replace(self.model, "head", new_layer(3, device)));
        assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "swapped into", "make the optimiser again");
        bx_module *head = bx_module_child(self.model, "head");
        bx_module_set_frozen(head, true);
        assert_ok(step(&self, compiled));
        bx_module_set_frozen(head, false);
        assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "swapped into");
        bx_optimizer *second = sgd_for(head);
        assert_ok(step(&self, compiled));

        bx_module_add(self.model, "more", new_layer(2, device));
        assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "added to");
        bx_compiled_free(compiled);
        bx_optimizer_free(second);
        bx_optimizer_free(self.optimizer);
        self.optimizer = sgd_for(self.model);
        assert_ok(step(&self, NULL));
        bx_optimizer_free(self.optimizer);
    }
}

TEST(a_rate_of_zero_is_refused_with_the_default) {
    bx_tensor *w = bx_variable(VECTOR(device, 1));
    assert_null(bx_optimizer_new(BX_RULE_RMSPROP, BX_LIST(w), BX_OPTS(optimizer, .lr = 0, .momentum = 0.9)));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "lr is 0", "default is 0.01", "bx_optimizer_set_lr");
    bx_optimizer *plain = bx_optimizer_new(BX_RULE_RMSPROP, BX_LIST(w), NULL);
    assert_true(bx_optimizer_lr(plain, 0) == 0.01);
    bx_optimizer_free(plain);
    bx_free(w);
}

DEVICE_TEST(nothing_goes_on_from_swapped_averages) {
    learner self = learner_around(bx_nn_identity(), device),
            unbroken = learner_around(bx_nn_identity(), device);
    bx_compiled *compiled = bx_compile(train, &self, 0, NULL);
    for (int i = 0; i < 3; i++) assert_ok(step(&self, compiled));
    for (int i = 0; i < 4; i++) assert_ok(step(&unbroken, NULL));
    const char *path = test_temporary_path("run"), *weights = test_temporary_path("weights");
    const bx_training_opts *parts = BX_OPTS(training, .model = self.model, .optimizer = self.optimizer);
    assert_ok(bx_training_save(path, parts));

    assert_ok(bx_optimizer_swap_average(self.optimizer));
    assert_ok(bx_module_save(self.model, weights, NULL));
    assert_error(step(&self, NULL), BX_ERROR_ARGUMENT, "bx_optimizer_swap_average");
    assert_error(step(&self, compiled), BX_ERROR_ARGUMENT, "bx_optimizer_swap_average");
    assert_error(bx_training_save(path, parts), BX_ERROR_ARGUMENT, "bx_optimizer_swap_average");
    assert_error(bx_training_load(path, parts), BX_ERROR_ARGUMENT, "bx_optimizer_swap_average");
    assert_error(bx_module_load(self.model, weights, NULL), BX_ERROR_ARGUMENT, "bx_optimizer_swap_average");
    assert_ok(bx_optimizer_swap_average(self.optimizer));

    assert_ok(step(&self, compiled));
    assert_matches(bx_module_variable(self.model, "0.weight"),
                   bx_module_variable(unbroken.model, "0.weight"));
    bx_compiled_free(compiled);
    bx_optimizer_free(self.optimizer);
    bx_optimizer_free(unbroken.optimizer);
}

static bx_training_opts parts_of(const learner *self, const char *prefix) {
    return *BX_OPTS(training, .model = self->model, .optimizer = self->optimizer, .prefix = prefix);
}

DEVICE_TEST(two_pairs_share_a_checkpoint_under_their_own_names) {
    const char *prefixes[] = {"forger.", "critic."}, *path = test_temporary_path("both");
    learner pairs[2];
    bx_dict *dict = bx_dict_new();
    for (int i = 0; i < 2; i++) {
        pairs[i] = learner_around(bx_nn_identity(), device);
        for (int k = 0; k <= i; k++) assert_ok(step(&pairs[i], NULL));
        bx_training_opts parts = parts_of(&pairs[i], prefixes[i]);
        assert_ok(bx_training_store(dict, &parts));
        assert_ok(bx_training_store(dict, &parts));
    }
    const bx_optimizer_state_opts *as_forger = BX_OPTS(optimizer_state, .prefix = prefixes[0]);
    assert_error(bx_optimizer_store(pairs[1].optimizer, dict, as_forger), BX_ERROR_ARGUMENT,
                 "another optimiser", "`prefix`");
    assert_error(bx_module_store(pairs[1].model, dict, BX_OPTS(module_state, .prefix = "forger.model.")),
                 BX_ERROR_ARGUMENT, "forger.model.0.weight", "`prefix`");
    assert_ok(bx_write_safetensors(path, dict, NULL));
    bx_dict_free(dict);

    dict = bx_read_safetensors(path, NULL);
    assert_error(bx_optimizer_store(pairs[1].optimizer, dict, as_forger), BX_ERROR_ARGUMENT,
                 "another optimiser");
    for (int i = 0; i < 2; i++) {
        learner resumed = learner_around(bx_nn_identity(), device);
        bx_training_opts parts = parts_of(&resumed, prefixes[i]);
        assert_ok(bx_training_restore(dict, &parts));
        assert_ok(step(&resumed, NULL));
        assert_ok(step(&pairs[i], NULL));
        assert_identical(bx_module_variable(resumed.model, "0.weight"),
                         bx_module_variable(pairs[i].model, "0.weight"));
        assert_ok(bx_training_store(dict, &parts));
        bx_optimizer_free(resumed.optimizer);
        bx_optimizer_free(pairs[i].optimizer);
    }
    bx_dict_free(dict);
}

static bx_status load_into(bx_dataset *set, const bx_loader_opts *opts, int64_t expected_position) {
    bx_loader *loader = bx_loader_new(set, opts);
    bx_status status = bx_training_load(test_temporary_path("loader"), BX_OPTS(training, .loader = loader));
    assert_int_equal(bx_loader_position(loader), expected_position);
    bx_loader_free(loader);
    return status;
}

DEVICE_TEST(a_position_fits_only_its_own_loader) {
    bx_dataset *whole = bx_dataset_from_tensors(BX_LIST(sample_tensor(BX_CPU, BX_SHAPE(5, 1), 1)), NULL);
    bx_dataset *set = bx_dataset_subset(whole, (const int64_t[]){0, 1, 2, 3}, 4),
               *other = bx_dataset_subset(whole, (const int64_t[]){1, 2, 3, 4}, 4);
#define LOADER(...) BX_OPTS(loader, .device = device, __VA_ARGS__)
    const bx_loader_opts *same = LOADER(.batch = 2, .shuffle = true, .seed = 1);
    bx_loader *loader = bx_loader_new(set, same);
    assert_ok(bx_loader_seek(loader, 3));
    assert_ok(bx_training_save(test_temporary_path("loader"), BX_OPTS(training, .loader = loader)));
    bx_loader_free(loader);

    assert_ok(load_into(set, LOADER(.batch = 2, .shuffle = true, .seed = 1, .shards = 2, .workers = 1), 3));
    assert_error(load_into(set, LOADER(.batch = 4, .shuffle = true, .seed = 1), 0), BX_ERROR_FORMAT,
                 "batch 2", "has 4");
    assert_error(load_into(set, LOADER(.batch = 2, .shuffle = true, .seed = 7), 0), BX_ERROR_FORMAT, "seed 1",
                 "has 7");
    assert_error(load_into(set, LOADER(.batch = 2, .seed = 1), 0), BX_ERROR_FORMAT, "shuffle");
    assert_error(load_into(whole, same, 0), BX_ERROR_FORMAT, "count of 4", "has 5");
    assert_error(load_into(other, same, 0), BX_ERROR_FORMAT, "indices");
    bx_dataset_free(whole);
    bx_dataset_free(set);
    bx_dataset_free(other);
}

static void squash_twice(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_cross_entropy(bx_softmax(inputs.items[0], 1), inputs.items[1], NULL);
}

DEVICE_TEST(probabilities_are_not_taken_as_logits) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 2), 1),
              *labels = TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), 0, 1), *loss;
    bx_tensor *targets = VECTOR(device, 0, 1, 1, 0), *logits = bx_flatten(x, 0, 1),
              *chances = bx_flatten(bx_sigmoid(x), 0, 1);
    const bx_loss_opts *as_probabilities = BX_OPTS(loss, .scores = BX_SCORES_PROBABILITIES);
    assert_refused(bx_binary_cross_entropy(chances, targets, NULL), BX_ERROR_ARGUMENT, "from a sigmoid",
                   "BX_SCORES_PROBABILITIES");
    assert_matches(bx_binary_cross_entropy(chances, targets, as_probabilities),
                   bx_binary_cross_entropy(logits, targets, NULL));
    assert_refused(bx_focal_loss(bx_softmax(x, 1), labels, 2, NULL), BX_ERROR_ARGUMENT, "from a softmax");
    assert_matches(bx_cross_entropy(bx_softmax(x, 1), labels, as_probabilities),
                   bx_cross_entropy(x, labels, NULL));
    bx_compiled *compiled = bx_compile(squash_twice, NULL, 1, NULL);
    assert_error(bx_call(compiled, BX_LIST(x, labels), &loss), BX_ERROR_ARGUMENT, "from a softmax");
    bx_compiled_free(compiled);
    assert_refused(bx_hinge_loss(logits, bx_cast(targets, BX_BOOL), NULL), BX_ERROR_DTYPE, "-1 and 1");
}

DEVICE_TEST(a_loss_scale_needs_a_scaled_loss) {
    bx_tensor *w = bx_variable(VECTOR(device, 1));
    bx_optimizer *sgd =
        bx_optimizer_new(BX_RULE_SGD, BX_LIST(w), BX_OPTS(optimizer, .lr = 0.25, .loss_scale = 1024));
    bx_tape *tape = bx_record(BX_LIST(w));
    assert_error(bx_optimizer_step(sgd, bx_backward(tape, bx_square(w))), BX_ERROR_ARGUMENT,
                 "bx_optimizer_scale_loss");
    tape = bx_record(BX_LIST(w));
    assert_ok(bx_optimizer_step(sgd, bx_backward(tape, bx_optimizer_scale_loss(sgd, bx_square(w)))));
    assert_elements(w, 0.5);
    bx_optimizer_free(sgd);
    bx_free(w);
}

static void take_batch(bx_list inputs, bx_tensor **outputs, void *loader) {
    (void)inputs;
    bx_loader_next(loader, outputs);
}

DEVICE_TEST(a_compiled_function_cannot_take_its_own_batch) {
    bx_dataset *set = bx_dataset_from_tensors(BX_LIST(VECTOR(BX_CPU, 1, 2, 3)), NULL);
    bx_loader *loader = bx_loader_new(set, BX_OPTS(loader, .batch = 1, .device = device));
    bx_compiled *compiled = bx_compile(take_batch, loader, 1, NULL);
    bx_tensor *batch;
    assert_error(bx_call(compiled, BX_NO_TENSORS, &batch), BX_ERROR_TRANSFORM, "taking a batch", "only once");
    assert_int_equal(bx_loader_position(loader), 0);
    bx_compiled_free(compiled);
    bx_loader_free(loader);
    bx_dataset_free(set);
}

DEVICE_TEST(a_lenient_load_must_find_something) {
    bx_module *layer = ready(bx_nn_dense(1, 1, NULL), device);
    const bx_module_state_opts *lenient = BX_OPTS(module_state, .allow_missing = true, .allow_unused = true);
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_dict_set(dict, "kernel", TENSOR(device, BX_SHAPE(1, 1), 7)));
    assert_error(bx_module_restore(layer, dict, lenient), BX_ERROR_FORMAT, "none of", "kernel", "weight");
    assert_ok(bx_dict_set(dict, "bias", VECTOR(device, 7)));
    assert_ok(bx_module_restore(layer, dict, lenient));
    assert_elements(bx_module_variable(layer, "bias"), 7);
    bx_dict_free(dict);
}

TEST(options_that_would_be_ignored_are_refused) {
    bx_tensor *generator = bx_generator(1, device);
    assert_refused(bx_initialize(generator, BX_SHAPE(2), BX_F32, BX_INIT(NORMAL, .gain = 0.02)),
                   BX_ERROR_ARGUMENT, "`gain`");
    assert_refused(bx_initialize(generator, BX_SHAPE(2), BX_F32, BX_OPTS(init, .value = 1)),
                   BX_ERROR_ARGUMENT, "`value`");
    assert_refused(bx_schedule_factor(bx_integer(1), BX_OPTS(schedule, .steps = 30, .decay = 0.1)),
                   BX_ERROR_ARGUMENT, "no `kind`");
    bx_free(generator);
}
