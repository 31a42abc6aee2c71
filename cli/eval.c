/* borax eval */
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct evaluation {
    arguments given;
    const char *source, *weights, *data;
    int64_t batch;
    preprocess_flags flags;
    bx_config *config;
    bx_dataset_images_opts images;
    bx_preprocess_opts preprocess;
} evaluation;

static bx_dataset *open_data(const evaluation *self) {
    char folder[BX_MAX_PATH], split[BX_MAX_PATH + sizeof "/split.json"];
    find_weights_folder(self->source, self->weights, folder);
    (void)snprintf(split, sizeof split, "%s/split.json", folder);
    bx_dataset_images_opts images = self->images;
    if (!images.keep_overlap && *folder && has_file(folder, "split.json")) images.split = split;
    /* A lone output tells two folders apart, and is the probability of the second. */
    bool is_lone = bx_config_class_count(self->config) == 1 && !bx_config_has_labels(self->config);
    bx_dataset *dataset = NULL;
    open_images(self->data, images, &self->preprocess, is_lone ? NULL : self->config, NULL, &dataset);
    return dataset;
}

/* ---- Results ---- */

static double share(int64_t part, int64_t whole) {
    return whole ? (double)part / (double)whole : NAN;
}

static void print_json_score(const bx_score *score, const bx_class_score *classes,
                             const bx_dataset *dataset) {
    bx_dataset_info left_out = {sizeof left_out};
    bx_dataset_describe(dataset, &left_out);
    json_t *line = json_pack("{sI}", "samples", (json_int_t)score->samples), *list = json_array();
    set_member(line, "top1", number_value(score->top1));
    set_member(line, "loss", number_value(score->loss));
    set_member(line, "balanced_accuracy", number_value(score->balanced_accuracy));
    set_member(line, "trained_on", number_value((double)left_out.trained_on));
    set_member(line, "damaged", number_value((double)left_out.damaged));
    for (int64_t i = 0; i < bx_dataset_class_count(dataset); i++) {
        const bx_class_score *counts = &classes[i];
        json_t *row = json_pack("{sI so}", "index", (json_int_t)i, "label",
                                text_value(bx_dataset_class_name(dataset, i)));
        set_member(row, "samples", number_value((double)counts->samples));
        set_member(row, "right", number_value((double)counts->right));
        set_member(row, "recall", number_value(share(counts->right, counts->samples)));
        set_member(row, "precision", number_value(share(counts->right, counts->predicted)));
        set_member(row, "f1", number_value(share(2 * counts->right, counts->samples + counts->predicted)));
        append_value(list, row);
    }
    set_member(line, "classes", list);
    print_json(line);
}

static void print_score(const bx_score *score, const bx_class_score *classes, const bx_dataset *dataset) {
    printf("%" PRId64 " sample%s: %.2f%% right, loss %.4g, balanced accuracy %.2f%%\n", score->samples,
           score->samples == 1 ? "" : "s", 100 * score->top1, score->loss, 100 * score->balanced_accuracy);
    puts("  samples   recall  precision  class");
    for (int64_t i = 0; i < bx_dataset_class_count(dataset); i++) {
        const bx_class_score *counts = &classes[i];
        if (!counts->samples) continue;
        printf("%9" PRId64 "  %6.1f%%  ", counts->samples, 100 * share(counts->right, counts->samples));
        if (counts->predicted)
            printf("%8.1f%%  ", 100 * share(counts->right, counts->predicted));
        else
            printf("%9s  ", "-");
        print_name(stdout, bx_dataset_class_name(dataset, i));
        putchar('\n');
    }
}

/* ---- Scoring ---- */

static int score_data(const evaluation *self, bx_module *model, bx_dataset *dataset) {
    bx_score score = {sizeof score};
    bx_class_score *classes = calloc((size_t)bx_dataset_class_count(dataset), sizeof *classes);
    if (!classes) return fail("out of memory");
    bx_status status = bx_evaluate(model, dataset, &score,
                                   BX_OPTS(evaluate, .preprocess = &self->preprocess, .batch = self->batch,
                                           .eager = self->given.eager, .progress = show_progress,
                                           .classes = classes, .config = self->config));
    clear_bar();
    if (status == BX_OK) {
        explain_device();
        (self->given.json ? print_json_score : print_score)(&score, classes, dataset);
    }
    free(classes);
    return status == BX_OK ? STATUS_DONE : fail_with_last_error();
}

static int score_model(evaluation *self, bx_module *model) {
    if (bx_module_check(model) != BX_OK) return fail_to_open_model();
    self->config = describe_classifier(&self->given, model, self->source, &self->flags);
    self->preprocess.size = sizeof self->preprocess;
    if (!self->config || bx_config_preprocess(self->config, &self->preprocess)) return fail_with_last_error();

    bx_dataset *dataset = open_data(self);
    if (!dataset)
        return fail_in_terms_of_flags(strstr(bx_last_error(), "trained on") ? "; --all scores them anyway"
                                                                            : "");
    int status = score_data(self, model, dataset);
    bx_dataset_free(dataset);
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
        {"all", NULL, "also score images that the model was trained on", .flag = &work.images.keep_overlap},
        LAYOUT_OPTIONS(&work.images),
        PREPROCESS_OPTIONS(&work.flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    bx_device device;
    /* The model's classes may yet settle how the data is read, but not bring it into being. */
    bx_data_layout layout;
    if (!is_folder(work.data) && bx_dataset_layout(work.data, &layout)) return fail_with_last_error();
    if (choose_device(&work.given, &device)) return fail_with_last_error();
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
        "Prints the accuracy, the mean cross-entropy and each class's figures, on val/, on the IDX test\n"
        "files, or on a folder of classes. Images that the model was trained on are left out, under any\n"
        "name. Folders are matched to the model's classes by name.",
    .run = evaluate,
};
