/* borax eval */
#include "training.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

typedef struct evaluation {
    arguments given;
    const char *source, *weights, *data;
    int64_t batch;
    preprocess_flags flags;
    bx_config *config;
    bx_preprocess_opts preprocess;
} evaluation;

typedef char number_text[24];

/* Without labels of its own, a model's classes are known by their numbers. The caller frees the one block. */
static const char **class_names(const bx_config *config, size_t count) {
    const char **names = calloc(count + 1, sizeof *names + sizeof(number_text));
    if (!names) exit(fail("out of memory"));
    number_text *numbers = (number_text *)(names + count);
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(numbers[i], sizeof *numbers, "%zu", i);
        const char *label = bx_config_label(config, (int64_t)i);
        names[i] = label ? label : numbers[i];
    }
    return names;
}

static bx_dataset *open_data(const evaluation *self) {
    char split[BX_MAX_PATH];
    (void)snprintf(split, sizeof split, "%s/split.json", self->source);
    bx_dataset_images_opts images = images_for(&self->preprocess);
    images.split = access(split, F_OK) == 0 ? split : NULL;
    images.class_count = (size_t)bx_config_class_count(self->config);
    /* A lone output tells two folders apart, and is the probability of the second. */
    if (images.class_count == 1 && !bx_config_has_labels(self->config)) images.class_count = 0;
    const char **names = class_names(self->config, images.class_count);
    images.classes = images.class_count ? names : NULL;
    bx_dataset *dataset = NULL;
    bx_dataset_open(self->data, NULL, &dataset, &images);
    free((void *)names);
    return dataset;
}

static void print_score(const bx_score *score, bool json) {
    if (!json) {
        printf("%" PRId64 " sample%s: %.2f%% right, loss %.4g\n", score->samples,
               score->samples == 1 ? "" : "s", 100 * score->top1, score->loss);
        return;
    }
    printf("{\"samples\": %" PRId64 ", \"top1\": ", score->samples);
    print_json_number(score->top1);
    printf(", \"loss\": ");
    print_json_number(score->loss);
    puts("}");
}

static int score_model(evaluation *self, bx_module *model) {
    if (bx_module_check(model) != BX_OK) return fail_to_open_model();
    self->config = describe_classifier(&self->given, model, self->source, &self->flags);
    self->preprocess.size = sizeof self->preprocess;
    if (!self->config || bx_config_preprocess(self->config, &self->preprocess)) return fail_with_last_error();

    bx_dataset *dataset = open_data(self);
    bx_score score = {sizeof score};
    bool scored =
        dataset && bx_evaluate(model, dataset, &score,
                               BX_OPTS(evaluate, .preprocess = &self->preprocess, .batch = self->batch,
                                       .eager = self->given.eager, .progress = show_progress)) == BX_OK;
    int status = scored ? STATUS_DONE : fail_with_last_error();
    bx_dataset_free(dataset);
    clear_bar();
    if (scored) explain_device();
    if (scored) print_score(&score, self->given.json);
    return status;
}

static int evaluate(const command *self, int argc, char **argv) {
    evaluation work = {0};
    const option options[] = {
        {"model", "MODEL", "a model's folder, a zoo name or an .onnx file", .text = &work.source,
         .required = true},
        {"data", "PATH", "class folders, train/ and val/, or MNIST's IDX files", .text = &work.data,
         .required = true},
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &work.weights},
        {"batch", "N", "images at a time", .integer = &work.batch, .least = 1},
        PREPROCESS_OPTIONS(&work.flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    bx_device device;
    bx_data_layout layout;
    if (bx_dataset_layout(work.data, &layout) || choose_device(&work.given, &device))
        return fail_with_last_error();
    bx_module *model = open_model(&work.given, work.source, work.weights, device);
    int status = score_model(&work, model);
    bx_config_free(work.config);
    bx_module_free(model);
    return status;
}

const command eval_command = {
    .name = "eval",
    .summary = "score a classifier on labelled images",
    .usage = "--model MODEL --data PATH [OPTION...]",
    .description =
        "Prints the accuracy and the mean cross-entropy on val/, on the IDX test files, on the held-out\n"
        "images of the folder that the model was trained on, or on every image of any other folder.\n"
        "Folders are matched to the model's classes by name.",
    .run = evaluate,
};
