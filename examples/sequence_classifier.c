/*
 * An embedding and an LSTM learn whether a padded sequence of tokens ends higher than it began. The trained
 * model is saved, and loaded into a new one.
 *
 *     example-sequence_classifier [FILE]
 */
#include <borax/borax.h>

enum {
    TOKENS = 10, /* 0 is padding */
    LONGEST = 8,
    FEATURES = 16,
    BATCH = 64,
    STEPS = 200
};

/* Tokens [N, time] and lengths [N] give logits [N, 2]. */
static void classifier_forward(bx_module *self, bx_list inputs, bx_tensor **logits, size_t count) {
    (void)count;
    bx_tensor *x = bx_forward(bx_module_child(self, "embedding"), inputs.items[0]);
    bx_tensor *results[2]; /* every step's h, and the last one of each sequence */
    bx_forward_many(bx_module_child(self, "lstm"), BX_LIST(x, NULL, NULL, inputs.items[1]), results, 2);
    *logits = bx_forward(bx_module_child(self, "head"), bx_select(results[1], 0, -1));
}

static bx_module *classifier_new(bx_device device) {
    bx_module *self =
        bx_module_new("Classifier", BX_OPTS(module, .forward_many = classifier_forward, .input_count = 2));
    bx_module_add(self, "embedding",
                  bx_nn_embedding(TOKENS, FEATURES, BX_OPTS(nn_embedding, .padding_index = BX_SOME(0))));
    bx_module_add(self, "lstm", bx_nn_lstm(FEATURES, FEATURES, BX_OPTS(nn_recurrent, .batch_first = true)));
    bx_module_add(self, "head", bx_nn_dense(FEATURES, 2, NULL));
    bx_module_to_device(self, device);
    return self;
}

typedef struct batch {
    bx_tensor *tokens, *lengths, *labels;
} batch;

static batch draw(bx_tensor *generator, int64_t count) {
    bx_tensor *lengths = bx_random_integers(generator, BX_SHAPE(count), 2, LONGEST + 1, NULL);
    bx_tensor *ends = bx_unsqueeze(lengths, 1);
    bx_tensor *inside = bx_less(bx_arange(0, LONGEST, 1, BX_LIKE(lengths)), ends);
    bx_tensor *tokens = bx_random_integers(generator, BX_SHAPE(count, LONGEST), 1, TOKENS, NULL);
    bx_tensor *last = bx_squeeze(bx_gather(tokens, bx_sub(ends, bx_integer(1)), 1), 1);
    return (batch){bx_where(inside, tokens, bx_integer(0)), lengths,
                   bx_cast(bx_greater(last, bx_select(tokens, 1, 0)), BX_I64)};
}

static bx_tensor *classify(bx_module *model, batch data) {
    bx_tensor *logits;
    bx_forward_many(model, BX_LIST(data.tokens, data.lengths), &logits, 1);
    return logits;
}

static bx_status train(bx_module *model, bx_tensor *generator) {
    bx_optimizer *adam =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(model), BX_OPTS(optimizer, .lr = 2e-2));
    bx_status status = bx_scope_status();
    for (int step = 0; step < STEPS && status == BX_OK; step++) {
        bx_scope scope = bx_scope_begin();
        batch data = draw(generator, BATCH);
        bx_tape *tape = bx_record(bx_module_parameters(model));
        bx_tensor *loss = bx_cross_entropy(classify(model, data), data.labels, NULL);
        bx_optimizer_step(adam, bx_backward(tape, loss));
        if (step % 50 == 0) printf("step %3d  loss %.3f\n", step, bx_item(loss));
        status = bx_scope_end(scope);
    }
    bx_optimizer_free(adam);
    return status;
}

static void report(bx_module *trained, bx_module *loaded, batch data) {
    bx_tensor *logits = classify(loaded, data);
    bx_tensor *right = bx_equal(bx_argmax(logits, BX_OVER(1)), data.labels);
    printf("accuracy: %.1f%% on %s\n", 100 * bx_item(bx_mean(right, NULL)),
           bx_device_name(bx_device_of(right)));
    bool same = bx_item(bx_all(bx_equal(logits, classify(trained, data)), NULL)) == 1;
    printf("the loaded model %s\n", same ? "agrees" : "differs");
}

int main(int argc, char **argv) {
    const char *path = argc > 1 ? argv[1] : "sequences.safetensors";
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    bx_tensor *generator = bx_generator(1, device);
    bx_module *model = classifier_new(device), *loaded = classifier_new(device);
    bx_module_init(model, 2);

    bool done = train(model, generator) == BX_OK && bx_module_save(model, path, NULL) == BX_OK &&
                bx_module_load(loaded, path, NULL) == BX_OK;
    if (done) report(model, loaded, draw(generator, 1024));

    bx_module_free(model);
    bx_module_free(loaded);
    bx_free(generator);
    if (bx_scope_end(scope) == BX_OK && done) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
