/* borax classify */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    BATCH = 16,
    /* Fewer images than this are done before compiling would have paid for itself. */
    IMAGES_WORTH_COMPILING = 8 * BATCH
};

typedef struct path_list {
    char **items;
    size_t count, capacity;
} path_list;

typedef struct classifier {
    arguments given;
    int64_t top;
    bx_device device;
    const char *source;
    preprocess_flags flags;
    bx_module *model;
    bx_config *config;
    bx_preprocess_opts preprocess;
    runner forward;
    int status;
} classifier;

typedef struct guess {
    int64_t index;
    double probability;
} guess;

/* ---- Finding the images ---- */

static void add_path(path_list *paths, const char *path) {
    if (paths->count == paths->capacity) {
        paths->capacity = 2 * paths->capacity + 64;
        char **grown = realloc(paths->items, paths->capacity * sizeof *grown);
        if (!grown) exit(fail("out of memory"));
        paths->items = grown;
    }
    if (!(paths->items[paths->count++] = strdup(path))) exit(fail("out of memory"));
}

static int add_folder(path_list *paths, const char *folder) {
    bx_strings *images = bx_list_images(folder, NULL);
    int status = !images ? fail_with_last_error() : STATUS_DONE;
    if (images && bx_strings_count(images) == 0) status = fail("there are no images in %s", folder);
    for (size_t i = 0; i < bx_strings_count(images); i++) add_path(paths, bx_strings_at(images, i));
    bx_strings_free(images);
    bx_clear_error();
    return status;
}

/* ---- Reporting ---- */

static int likeliest_first(const void *a, const void *b) {
    const guess *first = a, *second = b;
    if (first->probability != second->probability) return first->probability > second->probability ? -1 : 1;
    return first->index < second->index ? -1 : 1;
}

static const char *label_of(const classifier *self, int64_t index, int64_t classes, char number[24]) {
    /* A lone output is the probability of the last class. */
    const char *label =
        bx_config_label(self->config, classes == 1 ? bx_config_class_count(self->config) - 1 : index);
    (void)snprintf(number, 24, "%" PRId64, index);
    return label ? label : number;
}

static void print_json_guesses(const classifier *self, const char *path, const guess *guesses,
                               int64_t classes) {
    json_t *top = json_array();
    for (int64_t i = 0; i < self->top && i < classes; i++) {
        char number[24];
        append_value(top, json_pack("{sI so so}", "index", (json_int_t)guesses[i].index, "label",
                                    text_value(label_of(self, guesses[i].index, classes, number)),
                                    "probability", number_value(guesses[i].probability)));
    }
    print_json(json_pack("{so so}", "file", text_value(path), "top", top));
}

static void print_guesses(const classifier *self, const char *path, const guess *guesses, int64_t classes) {
    print_name(stdout, path);
    for (int64_t i = 0; i < self->top && i < classes; i++) {
        char number[24];
        printf("\n  %5.1f%%  ", 100 * guesses[i].probability);
        print_name(stdout, label_of(self, guesses[i].index, classes, number));
    }
    putchar('\n');
}

static void report(classifier *self, const char *path, const double *probabilities, int64_t classes,
                   guess *guesses) {
    for (int64_t i = 0; i < classes; i++) {
        guesses[i] = (guess){i, probabilities[i]};
        if (isfinite(probabilities[i])) continue;
        self->status = fail("%s: the model's scores are not finite numbers", path);
        return;
    }
    qsort(guesses, (size_t)classes, sizeof *guesses, likeliest_first);
    explain_device();
    (self->given.json ? print_json_guesses : print_guesses)(self, path, guesses, classes);
}

static void report_batch(classifier *self, const char *const *paths, size_t count, bx_tensor *logits) {
    if (bx_scope_status() != BX_OK) return;
    logits = bx_cast(bx_to_device(logits, BX_CPU), BX_F64);
    size_t classes = (size_t)bx_numel(logits) / count;
    double *probabilities = calloc(count * classes, sizeof *probabilities);
    guess *guesses = calloc(classes, sizeof *guesses);
    if (!probabilities || !guesses) exit(fail("out of memory"));
    bx_tensor *normalised = bx_exp(bx_class_log_probabilities(self->model, self->config, logits));
    if (bx_to_host(normalised, probabilities, count * classes * sizeof *probabilities) == BX_OK)
        for (size_t i = 0; i < count; i++)
            report(self, paths[i], probabilities + i * classes, (int64_t)classes, guesses);
    free(guesses);
    free(probabilities);
    (void)fflush(stdout);
}

/* ---- Classifying ---- */

/* The caller frees the result, which is an error tensor that names the file if it is unreadable. */
static bx_tensor *prepare_image(const char *path, const bx_preprocess_opts *preprocess) {
    bx_scope outer = bx_scope_begin();
    bx_tensor *input = bx_keep(bx_read_preprocessed(path, preprocess));
    bx_scope_end(outer);
    return input;
}

static bx_status classify_batch(classifier *self, char *const *paths, size_t count) {
    bx_tensor *inputs[BATCH];
#pragma omp parallel for schedule(dynamic) num_threads(bx_get_threads()) if (count > 1)
    for (size_t i = 0; i < count; i++) inputs[i] = prepare_image(paths[i], &self->preprocess);

    const char *readable[BATCH];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        const char *error = bx_error_of(inputs[i]);
        if (bx_status_of(inputs[i]) == BX_OK) {
            readable[kept] = paths[i];
            inputs[kept++] = inputs[i];
            continue;
        }
        self->status = strstr(error, paths[i]) ? fail("%s", error) : fail("%s: %s", paths[i], error);
        bx_free(inputs[i]);
    }
    if (kept == 0) return BX_OK;

    bx_scope scope = bx_scope_begin();
    bx_tensor *batch =
        bx_cast(bx_to_device(bx_stack((bx_list){kept, inputs}, 0), self->device), self->given.dtype);
    bx_tensor *logits = NULL;
    call_runner(&self->forward, BX_LIST(batch), &logits);
    report_batch(self, readable, kept, logits);
    for (size_t i = 0; i < kept; i++) bx_free(inputs[i]);
    return bx_scope_end(scope);
}

static void logits_of(bx_list inputs, bx_tensor **outputs, void *model) {
    outputs[0] = bx_class_logits(model, inputs.items[0]);
}

static int classify_paths(classifier *self, bx_module *model, const path_list *paths) {
    if (bx_module_check(model) != BX_OK) return fail_to_open_model();
    self->model = model;
    self->config = describe_classifier(&self->given, model, self->source, &self->flags);
    self->preprocess.size = sizeof self->preprocess;
    if (!self->config || bx_config_preprocess(self->config, &self->preprocess)) return fail_with_last_error();

    self->forward =
        start_runner(logits_of, model, 1, self->given.eager || paths->count < IMAGES_WORTH_COMPILING);
    bx_status status = bx_scope_status();
    for (size_t i = 0; status == BX_OK && i < paths->count; i += BATCH)
        status = classify_batch(self, paths->items + i, paths->count - i < BATCH ? paths->count - i : BATCH);
    if (status != BX_OK) self->status = fail_with_last_error();
    stop_runner(&self->forward);
    return self->status;
}

static int classify(const command *self, int argc, char **argv) {
    classifier work = {.top = 5, .source = "resnet50"};
    const char *weights = NULL;
    const option options[] = {
        {"model", "MODEL", "a zoo name, a model's folder or an .onnx file; resnet50 by default",
         .text = &work.source},
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &weights},
        {"top", "K", "how many classes to show; 5 by default", .integer = &work.top, .least = 1},
        PREPROCESS_OPTIONS(&work.flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    if (choose_device(&work.given, &work.device) != BX_OK) return fail_with_last_error();

    path_list paths = {0};
    for (size_t i = 0; i < work.given.operands.count; i++) {
        const char *path = work.given.operands.items[i];
        if (!is_folder(path))
            add_path(&paths, path);
        else if (add_folder(&paths, path) != STATUS_DONE)
            work.status = STATUS_FAILED;
    }
    bx_module *model = paths.count ? open_model(&work.given, work.source, weights, work.device) : NULL;
    int status = model ? classify_paths(&work, model, &paths) : STATUS_FAILED;
    bx_config_free(work.config);
    bx_module_free(model);
    for (size_t i = 0; i < paths.count; i++) free(paths.items[i]);
    free(paths.items);
    return status;
}

const command classify_command = {
    .name = "classify",
    .summary = "say what images show",
    .usage = "[--model MODEL] [--top K] [OPTION...] IMAGE_OR_FOLDER...",
    .description =
        "Prints each image's likeliest classes. A folder stands for the images at any depth under it.\n"
        "An unreadable image is named, the rest are classified, and the exit status is 1.",
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = classify,
};
