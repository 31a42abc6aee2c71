/* A small network tells falling, steady and rising tones apart, in noise, from their mel spectrograms. */
#include <borax/borax.h>

#include <math.h>

enum {
    SAMPLE_RATE = 8000,
    SAMPLES = 2048,
    FRAME = 256,
    MELS = 24,
    CLASSES = 3,
    BATCH = 32,
    STEPS = 80
};

typedef struct listener {
    bx_tensor *generator, *filters;
    bx_module *network;
    bx_optimizer *optimizer;
} listener;

/* A tone of class 0, 1 or 2 glides by -1, 0 or 1 times 4 kHz a second, around a random pitch. */
static bx_tensor *make_sounds(bx_tensor *generator, bx_tensor *labels) {
    int64_t count = bx_dim(labels, 0);
    double half = 0.5 * SAMPLES / SAMPLE_RATE;
    bx_tensor *pitch = bx_uniform(generator, BX_SHAPE(count, 1), 700, 2500, NULL);
    bx_tensor *glide = bx_mul_scalar(bx_add_scalar(bx_unsqueeze(labels, 1), -1), 4000);
    bx_tensor *time = bx_linspace(-half, half, SAMPLES, BX_LIKE(pitch));
    bx_tensor *turns = bx_mul(time, bx_add(pitch, bx_mul(glide, bx_mul_scalar(time, 0.5))));
    return bx_add(bx_sin(bx_mul_scalar(turns, 2 * M_PI)),
                  bx_normal(generator, BX_SHAPE(count, SAMPLES), 0, 0.5, NULL));
}

/* Sounds [N, samples] become images [N, 1, mels, frames], and then logits. */
static bx_tensor *classify(const listener *self, bx_tensor *sounds) {
    bx_tensor *power =
        bx_matmul(self->filters, bx_spectrogram(sounds, FRAME, BX_OPTS(stft, .hop = FRAME / 2)));
    bx_tensor *levels = bx_power_to_db(power, BX_OPTS(decibel, .reference = 1000, .range = 20));
    return bx_forward(self->network, bx_unsqueeze(bx_mul_scalar(levels, 0.2), 1));
}

static bx_tensor *strongest_responses(bx_tensor *x, void *context) {
    (void)context;
    return bx_max(x, BX_OVER(2, 3));
}

static void step(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs;
    const listener *self = context;
    bx_tensor *labels = bx_random_integers(self->generator, BX_SHAPE(BATCH), 0, CLASSES, NULL);
    bx_tape *tape = bx_record(bx_module_parameters(self->network));
    outputs[0] = bx_cross_entropy(classify(self, make_sounds(self->generator, labels)), labels, NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

int main(void) {
    bx_scope scope = bx_scope_begin();
    bx_device device = bx_device_best();
    listener self = {.generator = bx_generator(1, device),
                     .filters = bx_mel_filters(MELS, FRAME, SAMPLE_RATE, BX_OPTS(mel, .device = device)),
                     .network = bx_nn_chain(BX_MODULES(bx_nn_conv(1, 8, BX_SHAPE(5, 7), NULL, NULL),
                                                       bx_nn_function(strongest_responses, NULL),
                                                       bx_nn_dense(8, CLASSES, NULL)))};
    bx_module_init(self.network, 2);
    bx_module_to_device(self.network, device);
    self.optimizer =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(self.network), BX_OPTS(optimizer, .lr = 3e-2));

    bx_compiled *compiled = bx_compile(step, &self, 1, NULL);
    for (int i = 0; i < STEPS && bx_scope_status() == BX_OK; i++) {
        bx_tensor *loss;
        if (bx_call(compiled, BX_NO_TENSORS, &loss) == BX_OK && i % 20 == 0)
            printf("step %2d  loss %.3f\n", i, bx_item(loss));
        bx_free(loss);
    }
    bx_tensor *labels = bx_random_integers(self.generator, BX_SHAPE(256), 0, CLASSES, NULL);
    bx_tensor *guesses = bx_argmax(classify(&self, make_sounds(self.generator, labels)), BX_OVER(1));
    double accuracy = bx_item(bx_mean(bx_equal(guesses, labels), NULL));
    if (bx_scope_status() == BX_OK)
        printf("accuracy: %.1f%% on %s\n", 100 * accuracy, bx_device_name(device));

    bx_compiled_free(compiled);
    bx_optimizer_free(self.optimizer);
    bx_module_free(self.network);
    bx_free(self.generator);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
