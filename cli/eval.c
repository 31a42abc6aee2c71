/* borax eval */
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef struct evaluation {
    arguments given;
    const char *source, *weights;
    int64_t batch;
    preprocess_flags flags;
    data_flags data;
    bx_predictor *predictor;
    bx_preprocess_opts preprocess;
} evaluation;

enum {
    LEAST_COLUMN_WIDTH = 8
};

static bx_dataset *open_data(const evaluation *self) {
    char folder[BX_MAX_PATH], split[BX_MAX_PATH + sizeof "/split.json"];
    find_weights_folder(self->source, self->weights, folder);
    (void)snprintf(split, sizeof split, "%s/split.json", folder);
    const bx_config *config = bx_predictor_config(self->predictor);
    data_flags data = self->data;
    recall_data_flags(&data, config);
    /* Each image is scored once. */
    data.images.cache_bytes = BX_SOME(0);
    if (!data.images.keep_overlap && *folder && has_file(folder, "split.json")) data.images.split = split;
    bx_dataset *dataset = NULL;
    open_images(&data, &self->preprocess, config, NULL, &dataset);
    return dataset;
}

/* ---- Results ---- */

static void print_json_score(const bx_score *score, const bx_metrics *classes, const bx_dataset *dataset) {
    bx_dataset_info left_out = {sizeof left_out};
    bx_dataset_describe(dataset, &left_out);
    json_t *line = json_pack("{sI}", "samples", (json_int_t)score->samples), *list = json_array();
    set_metrics(line, "", &score->metrics);
    set_member(line, "loss", number_value(score->loss));
    set_member(line, "task", text_value(bx_task_name(bx_dataset_task(dataset))));
    set_member(line, "trained_on", number_value((double)left_out.trained_on));
    set_member(line, "damaged", number_value((double)left_out.damaged));
    for (int64_t i = 0; i < bx_dataset_class_count(dataset); i++) {
        json_t *row = json_pack("{sI so}", "index", (json_int_t)i, "label",
                                text_value(bx_dataset_class_name(dataset, i)));
        set_metrics(row, "", &classes[i]);
        append_value(list, row);
    }
    set_member(line, "classes", list);
    print_json(line);
}

static int column_width(const bx_metrics *classes, int64_t count, size_t column) {
    size_t width = strlen(classes->items[column].title);
    for (int64_t i = 0; i < count; i++)
        if (strlen(metric_text(&classes[i].items[column])) > width)
            width = strlen(metric_text(&classes[i].items[column]));
    return width < LEAST_COLUMN_WIDTH ? LEAST_COLUMN_WIDTH : (int)width;
}

/* A class that the data lacks has no row. */
static void print_score(const bx_score *score, const bx_metrics *classes, const bx_dataset *dataset) {
    printf("%" PRId64 " sample%s:", score->samples, score->samples == 1 ? "" : "s");
    for (const bx_metric *own = score->metrics.items; own < score->metrics.items + score->metrics.count;
         own++) {
        printf("%s ", own > score->metrics.items ? "," : "");
        if (strcmp(own->name, "top1") == 0)
            printf("%.2f%% right", 100 * own->value);
        else
            printf("%s %s", own->title, metric_text(own));
    }
    if (!isnan(score->loss)) printf(", loss %.4g", score->loss);
    putchar('\n');
    int widths[BX_MAX_METRICS] = {0};
    for (size_t column = 0; column < classes->count; column++) {
        widths[column] = column_width(classes, bx_dataset_class_count(dataset), column);
        printf("  %*s", widths[column], classes->items[column].title);
    }
    putchar('\n');
    for (int64_t i = 0; i < bx_dataset_class_count(dataset); i++) {
        if (classes[i].items[0].kind == BX_METRIC_COUNT && classes[i].items[0].value == 0) continue;
        for (size_t column = 0; column < classes->count; column++)
            printf("  %*s", widths[column], metric_text(&classes[i].items[column]));
        printf("  ");
        print_name(stdout, bx_dataset_class_name(dataset, i));
        putchar('\n');
    }
}

/* ---- Scoring ---- */

static int score_data(const evaluation *self, bx_dataset *dataset) {
    bx_score score = {sizeof score};
    bx_metrics *classes = allocate((size_t)bx_dataset_class_count(dataset), sizeof *classes);
    bx_status status =
        bx_evaluate(bx_predictor_model(self->predictor), dataset, &score,
                    BX_OPTS(evaluate, .preprocess = &self->preprocess, .batch = self->batch,
                            .eager = self->given.eager, .progress = show_progress, .class_metrics = classes,
                            .config = bx_predictor_config(self->predictor)));
    clear_bar();
    if (status == BX_OK) {
        explain_boxes(dataset, NULL);
        explain_device();
        (self->given.json ? print_json_score : print_score)(&score, classes, dataset);
    }
    free(classes);
    return status == BX_OK ? STATUS_DONE : fail_with_last_error();
}

static int score_model(evaluation *self) {
    if (bx_predictor_task(self->predictor) == BX_TASK_EMBED)
        return fail("%s has no classifier, so there is nothing to score: its command is `borax embed`",
                    self->source);
    self->preprocess.size = sizeof self->preprocess;
    if (bx_config_preprocess(bx_predictor_config(self->predictor), &self->preprocess))
        return fail_with_last_error();

    bx_dataset *dataset = open_data(self);
    if (!dataset)
        return fail_in_terms_of_flags(strstr(bx_last_error(), "trained on") ? "; --all scores them anyway"
                                                                            : "");
    int status = score_data(self, dataset);
    bx_dataset_free(dataset);
    return status;
}

static int evaluate(const command *self, int argc, char **argv) {
    evaluation work = {0};
    const option options[] = {
        {"model", "MODEL", "a model's folder, a zoo name or an .onnx file", .text = &work.source,
         .required = true},
        DATA_OPTION(&work.data),
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &work.weights},
        {"batch", "N", "images at a time", .integer = &work.batch, .least = 1},
        {"all", NULL, "also score images that the model was trained on",
         .flag = &work.data.images.keep_overlap},
        DATA_OPTIONS(&work.data),
        PREPROCESS_OPTIONS(&work.flags),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    check_data_flags(self, &work.data);
    /* The model's classes may yet settle how the data is read, but not bring it into being. */
    bx_data_layout layout;
    if (!is_folder(work.data.path) && bx_dataset_layout(work.data.path, &layout))
        return fail_with_last_error();
    work.predictor =
        open_predictor(&work.given, work.source, work.weights, BX_TASK_DEFAULT, &work.flags, false);
    int status = work.predictor ? score_model(&work) : STATUS_FAILED;
    bx_predictor_free(work.predictor);
    return status;
}

const command eval_command = {
    .name = "eval",
    .summary = "score a model on labelled images",
    .usage = "--model MODEL --data PATH [OPTION...]",
    .description =
        "Prints the figures of the model's task, overall and for each class or value. It scores the\n"
        "held-out part of data that has parts, and otherwise all of it. Images that the model was trained\n"
        "on are left out, under any name. Classes are matched to the model's by name, and the options\n"
        "that it was trained with say how a table or masks are read.",
    .run = evaluate,
};
