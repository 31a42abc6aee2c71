/*
 * A small transformer that learns to predict the next byte of a text, and then continues the text's start.
 *
 *     example-char_transformer [STEPS [FILE]]
 */
#include <borax/borax.h>

#include <stdlib.h>
#include <string.h>

enum {
    BYTES = 256,
    CONTEXT = 16,
    FEATURES = 32,
    HEADS = 2,
    BATCH = 16,
    WRITTEN = 48
};

/* Replaced by the first mebibyte of FILE. */
static char text[1 << 20] = "Sphinx of black quartz, judge my vow. Pack my box with five dozen liquor jugs. "
                            "How vexingly quick daft zebras jump!";

/* A sample is a window of the text, and the same window one byte later. */
static void read_window(const bx_sample *sample, bx_tensor **fields) {
    for (int i = 0; i < 2; i++)
        fields[i] = bx_cast(bx_from_host(text + sample->index + i, BX_SHAPE(CONTEXT), BX_OPTS(tensor, BX_U8)),
                            BX_I64);
}

static bx_tensor *add_positions(bx_module *self, bx_tensor *x) {
    return bx_add(x, bx_module_variable(self, "weight"));
}

/* Bytes [N, CONTEXT] to logits [N, CONTEXT, BYTES]. */
static bx_module *build_model(void) {
    bx_module *positions = bx_module_new("Positions", BX_OPTS(module, .forward = add_positions));
    bx_module_declare(positions, "weight", BX_SHAPE(CONTEXT, FEATURES),
                      BX_OPTS(module_declare, .init = BX_INIT(NORMAL, .deviation = 0.5)));
    const bx_nn_transformer_opts *block = BX_OPTS(nn_transformer, .batch_first = true, .causal = true,
                                                  .norm_first = true, .dropout = BX_SOME(0));
    return bx_nn_chain(BX_MODULES(bx_nn_embedding(BYTES, FEATURES, NULL), positions,
                                  bx_nn_transformer_block(FEATURES, HEADS, 2 * FEATURES, block),
                                  bx_nn_transformer_block(FEATURES, HEADS, 2 * FEATURES, block),
                                  bx_nn_layer_norm(BX_SHAPE(FEATURES), NULL),
                                  bx_nn_dense(FEATURES, BYTES, NULL)));
}

static bx_status train(bx_module *model, int64_t steps, bx_device device) {
    bx_dataset *windows = bx_dataset_from_callback((int64_t)strlen(text) - CONTEXT, 2, read_window, NULL);
    bx_loader *loader =
        bx_loader_new(windows, BX_OPTS(loader, .batch = BATCH, .shuffle = true, .device = device));
    const bx_schedule_opts *schedule =
        BX_OPTS(schedule, .kind = BX_SCHEDULE_COSINE, .steps = steps, .warmup = steps / 10);
    bx_optimizer *adamw =
        bx_optimizer_new(BX_RULE_ADAMW, bx_module_parameters(model),
                         BX_OPTS(optimizer, .lr = 0.02, .clip_norm = 1, .schedule = schedule));
    bx_status status = bx_scope_status();
    for (int64_t step = 1; step <= steps && status == BX_OK; step++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *batch[2];
        bx_loader_next(loader, batch);
        bx_tape *tape = bx_record(bx_module_parameters(model));
        bx_tensor *loss =
            bx_cross_entropy(bx_forward(model, batch[0]), batch[1], BX_OPTS(loss, .axes = BX_AXES(-1)));
        bx_optimizer_step(adamw, bx_backward(tape, loss));
        if (step % 50 == 0) printf("step %4d  loss %.3f\n", (int)step, bx_item(loss));
        status = bx_scope_end(scope);
    }
    bx_optimizer_free(adamw);
    bx_loader_free(loader);
    bx_dataset_free(windows);
    return status;
}

static bx_status continue_text(bx_module *model, bx_device device) {
    unsigned char line[CONTEXT + WRITTEN + 1] = "";
    memcpy(line, text, CONTEXT);
    for (int i = 0; i < WRITTEN; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *window = bx_from_host(line + i, BX_SHAPE(1, CONTEXT), BX_OPTS(tensor, BX_U8, device));
        double likeliest =
            bx_item(bx_argmax(bx_select(bx_forward(model, bx_cast(window, BX_I64)), 1, -1), NULL));
        if (bx_scope_end(scope) != BX_OK) return bx_last_status();
        line[CONTEXT + i] = (unsigned char)likeliest;
    }
    printf("%s\n", line);
    return BX_OK;
}

static bool read_text(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    return fclose(file) == 0 && strlen(text) > CONTEXT;
}

int main(int argc, char **argv) {
    int64_t steps = argc > 1 ? strtol(argv[1], NULL, 10) : 150;
    if (argc > 2 && !read_text(argv[2])) {
        (void)fprintf(stderr, "cannot read more than %d bytes of text from %s\n", CONTEXT, argv[2]);
        return 1;
    }
    bx_device device = bx_device_best();
    bx_scope scope = bx_scope_begin();
    bx_module *model = build_model();
    bx_module_to_device(model, device);
    bx_module_init(model, 1);
    bool done = train(model, steps, device) == BX_OK && continue_text(model, device) == BX_OK;
    bx_module_free(model);
    if (bx_scope_end(scope) == BX_OK && done) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
