/*
 * Borax inside a video application. Four cameras each have a thread, which classifies and segments BGR frames
 * where they lie in memory. The threads share the two models and one compiled function. Nothing is
 * downloaded.
 *
 * usage: example-video [CLASSIFIER SEGMENTER]
 * Each is a model's folder, or a name whose weights are cached: try resnet18, and the folder that
 * example-unet writes. Without them, the models are untrained.
 */
#include <borax/borax.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    CAMERAS = 4,
    FRAMES = 4,
    HEIGHT = 360,
    WIDTH = 480,
    ROW_BYTES = 1536 /* drivers pad their rows */
};

enum {
    CLASS,
    PROBABILITY,
    MASK,
    OUTPUTS
};

typedef struct pipeline {
    bx_device device;
    bx_module *classifier, *segmenter;
    bx_compiled *analyse;
} pipeline;

typedef struct camera {
    const pipeline *shared;
    int number;
    pthread_t thread;
    bool has_failed;
    uint8_t frame[HEIGHT][ROW_BYTES], mask[HEIGHT][WIDTH];
} camera;

static bx_tensor *run(bx_module *model, bx_tensor *frame) {
    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(bx_model_config(model), &preprocess);
    return bx_forward(model, bx_preprocess_frames(frame, BX_PIXEL_BGR, &preprocess));
}

/* From the camera's bytes to its answers, so that all of it compiles together. */
static void analyse(bx_list inputs, bx_tensor **outputs, void *context) {
    const pipeline *self = context;
    bx_tensor *probabilities = bx_softmax(run(self->classifier, inputs.items[0]), 1);
    outputs[CLASS] = bx_argmax(probabilities, NULL);
    outputs[PROBABILITY] = bx_max(probabilities, NULL);
    bx_tensor *logits =
        bx_resize(run(self->segmenter, inputs.items[0]),
                  BX_OPTS(resize, .to = BX_SHAPE(HEIGHT, WIDTH), .mode = BX_INTERPOLATION_LINEAR));
    outputs[MASK] = bx_cast(bx_argmax(logits, BX_OVER(1)), BX_U8);
}

/* Stands in for a driver: an orange ball crosses a dark blue room. Gives the pixels that it covers. */
static int capture(camera *self, int time) {
    static const uint8_t room[3] = {90, 50, 30}, ball[3] = {80, 160, 235};
    int centre = 120 + 80 * time, radius = 55 + 10 * self->number, covered = 0;
    for (int y = 0; y < HEIGHT; y++) {
        for (int x = 0; x < WIDTH; x++) {
            int across = x - centre, down = y - HEIGHT / 2;
            bool is_ball = across * across + down * down < radius * radius;
            memcpy(&self->frame[y][3 * x], is_ball ? ball : room, 3);
            covered += is_ball;
        }
    }
    return covered;
}

static bx_status process_frame(camera *self, int time) {
    int covered = capture(self, time), marked = 0;
    bx_scope scope = bx_scope_begin();
    bx_tensor *frame = bx_borrow(self->frame, BX_SHAPE(HEIGHT, WIDTH, 3),
                                 BX_OPTS(borrow, .dtype = BX_U8, .strides = (int64_t[]){ROW_BYTES, 3, 1}));
    bx_tensor *outputs[OUTPUTS];
    bx_call(self->shared->analyse, BX_LIST(bx_to_device(frame, self->shared->device)), outputs);
    if (bx_to_host(outputs[MASK], self->mask, sizeof self->mask) == BX_OK) {
        for (int y = 0; y < HEIGHT; y++)
            for (int x = 0; x < WIDTH; x++) marked += self->mask[y][x] != 0;
        const char *label =
            bx_config_label(bx_model_config(self->shared->classifier), (int64_t)bx_item(outputs[CLASS]));
        printf("camera %d, frame %d: %s (%.1f%%); the ball covers %d pixels and the mask %d\n", self->number,
               time, label ? label : "unnamed", 100 * bx_item(outputs[PROBABILITY]), covered, marked);
    }
    return bx_scope_end(scope);
}

/* Scopes, errors and the CPU's thread count all belong to the calling thread. */
static void *watch(void *context) {
    camera *self = context;
    bx_set_threads(1);
    for (int time = 0; time < FRAMES && !self->has_failed; time++)
        self->has_failed = process_frame(self, time) != BX_OK;
    if (self->has_failed) (void)fprintf(stderr, "camera %d: %s\n", self->number, bx_last_error());
    return NULL;
}

static bool watch_all(const pipeline *shared) {
    camera *cameras = calloc(CAMERAS, sizeof *cameras);
    int started = 0;
    for (; cameras && started < CAMERAS; started++) {
        cameras[started].shared = shared;
        cameras[started].number = started;
        if (pthread_create(&cameras[started].thread, NULL, watch, &cameras[started]) != 0) break;
    }
    bool is_well = started == CAMERAS;
    if (!is_well) (void)fprintf(stderr, "cannot start camera %d\n", started);
    for (int i = 0; i < started; i++) {
        pthread_join(cameras[i].thread, NULL);
        is_well &= !cameras[i].has_failed;
    }
    free(cameras);
    return is_well;
}

int main(int argc, char **argv) {
    if (argc != 1 && argc != 3) {
        (void)fprintf(stderr, "usage: example-video [CLASSIFIER SEGMENTER]\n");
        return 2;
    }
    pipeline shared = {bx_device_best()};
    bx_model_opts opts = {sizeof opts, .device = shared.device, .hub = BX_OPTS(hub, .offline = true)};
    bx_scope scope = bx_scope_begin();
    if (argc == 3) {
        shared.classifier = bx_model_load(argv[1], &opts);
        shared.segmenter = bx_model_load(argv[2], &opts);
    } else {
        (void)fprintf(stderr,
                      "no models were named, so these are untrained and their answers mean nothing\n");
        opts.height = opts.width = 64;
        shared.classifier = bx_model_new("mobilenetv3_small_100", &opts);
        shared.segmenter = bx_model_new("unet_mobilenetv3_small_100", &opts);
    }
    shared.analyse = bx_compile(analyse, &shared, OUTPUTS, NULL);

    bool is_ready = bx_scope_end(scope) == BX_OK;
    if (!is_ready) (void)fprintf(stderr, "%s\n", bx_last_error());
    bool is_done = is_ready && watch_all(&shared);

    bx_compiled_free(shared.analyse);
    bx_module_free(shared.segmenter);
    bx_module_free(shared.classifier);
    return is_done ? 0 : 1;
}
