/*
 * Trains a U-Net from scratch to find discs among bars, in images that it draws as it goes.
 *
 * usage: example-unet [FOLDER [STEPS]]
 * FOLDER, by default unet-discs, gets the model, a new image.png and its predicted mask.png.
 */
#include <borax/borax.h>

#include <stdlib.h>

enum {
    SIDE = 64,
    BATCH = 8,
    TEST_IMAGES = 64,
    DEFAULT_STEPS = 400
};

typedef struct training {
    bx_device device;
    bx_tensor *generator;
    bx_module *model;
    bx_optimizer *optimizer;
    bx_preprocess_opts preprocess;
} training;

/* RGB bytes [count, SIDE, SIDE, 3], and bools [count, SIDE, SIDE] that are true in a disc. */
typedef struct scenes {
    bx_tensor *images, *masks;
} scenes;

static scenes draw_scenes(const training *self, int64_t count) {
    bx_tensor *generator = self->generator;
    bx_shape number = BX_SHAPE(count, 1, 1, 1), colour = BX_SHAPE(count, 1, 1, 3);
    bx_tensor *cells = bx_arange(0, SIDE, 1, BX_OPTS(tensor, .device = self->device));
    bx_tensor *images = bx_uniform(generator, colour, 20, 120, NULL), *masks = NULL;
    for (int i = 0; i < 4; i++) {
        bool is_disc = i >= 2;
        bx_tensor *y =
            bx_sub(bx_reshape(cells, BX_SHAPE(SIDE, 1, 1)), bx_uniform(generator, number, 0, SIDE, NULL));
        bx_tensor *x =
            bx_sub(bx_reshape(cells, BX_SHAPE(SIDE, 1)), bx_uniform(generator, number, 0, SIDE, NULL));
        bx_tensor *distance = is_disc ? bx_sqrt(bx_add(bx_square(x), bx_square(y))) : bx_abs(i ? x : y);
        bx_tensor *inside =
            bx_less(distance, bx_uniform(generator, number, is_disc ? 6 : 1, is_disc ? 14 : 4, NULL));
        images = bx_where(inside, bx_uniform(generator, colour, 80, 235, NULL), images);
        if (is_disc) masks = masks ? bx_logical_or(masks, inside) : inside;
    }
    images = bx_add(images, bx_uniform(generator, bx_shape_of(images), -20, 20, NULL));
    return (scenes){bx_cast(images, BX_U8), bx_squeeze(masks, 3)};
}

/* [count, 2, SIDE, SIDE]: background and disc. */
static bx_tensor *logits_for(const training *self, bx_tensor *images) {
    return bx_forward(self->model, bx_preprocess_frames(images, BX_PIXEL_RGB, &self->preprocess));
}

static void train_step(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)inputs;
    const training *self = context;
    scenes batch = draw_scenes(self, BATCH);
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    outputs[0] = bx_cross_entropy(logits_for(self, batch.images), bx_cast(batch.masks, BX_I64), NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, outputs[0]));
}

static void train(training *self, long steps) {
    bx_module_set_mode(self->model, BX_MODE_TRAIN);
    bx_compiled *step = bx_compile(train_step, self, 1, NULL);
    for (long i = 1; i <= steps && bx_scope_status() == BX_OK; i++) {
        bx_tensor *loss;
        if (bx_call(step, BX_NO_TENSORS, &loss) == BX_OK && i % 50 == 0)
            printf("step %ld: loss %.4f\n", i, bx_item(loss));
        bx_free(loss);
    }
    bx_compiled_free(step);
    bx_module_set_mode(self->model, BX_MODE_EVAL);
}

static void write_png(const char *folder, const char *name, bx_tensor *pixels) {
    char path[BX_MAX_PATH];
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    if (bx_write_image(path, bx_to_device(bx_cast(pixels, BX_U8), BX_CPU), NULL) == BX_OK)
        printf("wrote %s\n", path);
}

static void test(const training *self, const char *folder) {
    scenes unseen = draw_scenes(self, TEST_IMAGES);
    bx_tensor *found = bx_argmax(logits_for(self, unseen.images), BX_OVER(1));
    double overlap = bx_item(bx_sum(bx_mul(found, unseen.masks), NULL));
    double total = bx_item(bx_sum(bx_add(found, unseen.masks), NULL));
    if (bx_scope_status() != BX_OK) return;
    printf("Dice score on %d new images: %.3f\n", TEST_IMAGES, 2 * overlap / total);
    write_png(folder, "image.png", bx_select(unseen.images, 0, 0));
    write_png(folder, "mask.png", bx_mul_scalar(bx_select(found, 0, 0), 255));
}

int main(int argc, char **argv) {
    const char *folder = argc > 1 ? argv[1] : "unet-discs";
    char *rest = NULL;
    long steps = argc > 2 ? strtol(argv[2], &rest, 10) : DEFAULT_STEPS;
    if (argc > 3 || folder[0] == '-' || steps < 1 || (rest && *rest)) {
        (void)fprintf(stderr, "usage: example-unet [FOLDER [STEPS]]\n");
        return 2;
    }

    training self = {bx_device_best(), .preprocess = {sizeof self.preprocess}};
    bx_scope scope = bx_scope_begin();
    self.generator = bx_generator(1, self.device);
    /* bx_model_unet would build one on any other backbone, trained or not. */
    self.model = bx_model_new("unet_mobilenetv3_small_100",
                              BX_OPTS(model, .height = SIDE, .width = SIDE, .device = self.device));
    bx_config_preprocess(bx_model_config(self.model), &self.preprocess);
    bx_config_set_labels(bx_model_config(self.model), (const char *[]){"background", "disc"}, 2);
    self.optimizer =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(self.model),
                         BX_OPTS(optimizer, .lr = 5e-3,
                                 .schedule = BX_OPTS(schedule, .kind = BX_SCHEDULE_COSINE, .steps = steps)));

    train(&self, steps);
    if (bx_scope_status() == BX_OK && bx_model_save(self.model, folder, NULL) == BX_OK) test(&self, folder);

    bx_optimizer_free(self.optimizer);
    bx_module_free(self.model);
    bx_free(self.generator);
    if (bx_scope_end(scope) == BX_OK) return 0;
    (void)fprintf(stderr, "%s\n", bx_last_error());
    return 1;
}
