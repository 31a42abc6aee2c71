/* borax classify */
#include "predicting.h"

#include <stdlib.h>

enum {
    USUAL_TOP = 5,
    /* A model with several labels for an image shows them all, unless it has more than this. */
    MOST_LABELS_SHOWN = 100
};

typedef struct guess {
    int64_t index;
    double probability;
} guess;

/* Keeps the `top` likeliest in order, and of equal ones the first. */
static void choose_guesses(const double *probabilities, int64_t classes, guess *guesses, int64_t top) {
    for (int64_t i = 0; i < classes; i++) {
        int64_t at = i < top ? i : top;
        for (; at > 0 && guesses[at - 1].probability < probabilities[i]; at--)
            if (at < top) guesses[at] = guesses[at - 1];
        if (at < top) guesses[at] = (guess){i, probabilities[i]};
    }
}

static int64_t count_shown(const prediction *job, const double *probabilities, int64_t classes) {
    int64_t top = *(const int64_t *)job->context, likely = 0;
    if (top) return top < classes ? top : classes;
    if (bx_predictor_task(job->predictor) != BX_TASK_MULTI_LABEL)
        return USUAL_TOP < classes ? USUAL_TOP : classes;
    if (classes <= MOST_LABELS_SHOWN) return classes;
    for (int64_t i = 0; i < classes; i++) likely += probabilities[i] >= 0.5;
    return likely > USUAL_TOP ? likely : USUAL_TOP;
}

/* A lone output is the probability of the last class. */
static const char *name_of(const prediction *job, int64_t index, int64_t outputs) {
    const bx_config *config = bx_predictor_config(job->predictor);
    return label_of(job,
                    outputs == 1 && bx_config_has_labels(config) ? bx_config_class_count(config) - 1 : index);
}

static void report(prediction *job, const char *path, bx_tensor *result) {
    int64_t classes = bx_numel(result);
    double *probabilities = allocate((size_t)classes, sizeof *probabilities);
    bx_to_host(result, probabilities, (size_t)classes * sizeof *probabilities);
    int64_t top = count_shown(job, probabilities, classes);
    guess *guesses = allocate((size_t)top, sizeof *guesses);
    choose_guesses(probabilities, classes, guesses, top);
    if (job->given.json) {
        json_t *list = json_array();
        for (const guess *own = guesses; own < guesses + top; own++)
            append_value(list, json_pack("{sI so so}", "index", (json_int_t)own->index, "label",
                                         text_value(name_of(job, own->index, classes)), "probability",
                                         number_value(own->probability)));
        print_json(json_pack("{so so}", "file", text_value(path), "top", list));
    } else {
        print_name(stdout, path);
        for (const guess *own = guesses; own < guesses + top; own++) {
            printf("\n  %5.1f%%  ", 100 * own->probability);
            print_name(stdout, name_of(job, own->index, classes));
        }
        putchar('\n');
    }
    free(guesses);
    free(probabilities);
}

static int classify(const command *self, int argc, char **argv) {
    int64_t top = 0;
    prediction job = {.task = BX_TASK_CLASSIFY, .source = "resnet50", .report = report, .context = &top};
    const option options[] = {
        {"model", "MODEL", "a zoo name, a model's folder or an .onnx file; resnet50 by default",
         .text = &job.source},
        {"top", "K", "how many classes to show; 5 by default, or all independent labels", .integer = &top,
         .least = 1},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    return predict_all(&job);
}

const command classify_command = {
    .name = "classify",
    .summary = "say what images show",
    .usage = "[--model MODEL] [--top K] [OPTION...] IMAGE_OR_FOLDER...",
    .description = "Prints each image's likeliest classes, or for a model with several labels, each one's "
                   "probability.\n" PREDICTION_HELP,
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = classify,
};
