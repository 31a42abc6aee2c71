/* borax regress */
#include "predicting.h"

#include <stdlib.h>

static void report(prediction *job, const char *path, bx_tensor *result) {
    int64_t count = bx_numel(result);
    double *values = allocate((size_t)count, sizeof *values);
    bx_to_host(result, values, (size_t)count * sizeof *values);
    if (job->given.json) {
        json_t *named = json_object();
        for (int64_t i = 0; i < count; i++) set_member(named, label_of(job, i), number_value(values[i]));
        print_json(json_pack("{so so}", "file", text_value(path), "values", named));
    } else {
        print_name(stdout, path);
        for (int64_t i = 0; i < count; i++) {
            printf("\n  %12.6g  ", values[i]);
            print_name(stdout, label_of(job, i));
        }
        putchar('\n');
    }
    free(values);
}

static int regress(const command *self, int argc, char **argv) {
    prediction job = {.task = BX_TASK_REGRESS, .report = report};
    const option options[] = {
        {"model", "MODEL", "a model's folder or an .onnx file", .text = &job.source, .required = true},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    return predict_all(&job);
}

const command regress_command = {
    .name = "regress",
    .summary = "measure values in images",
    .usage = "--model MODEL [OPTION...] IMAGE_OR_FOLDER...",
    .description = "Prints each image's values, in the units of the table that the model was trained "
                   "on.\n" PREDICTION_HELP,
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = regress,
};
