/* borax embed */
#include "predicting.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct table {
    const char *file;
    float *values;
    int64_t rows, features;
} table;

/* A mistake in --out is found before the work is done. */
static void begin(prediction *job) {
    const table *self = job->context;
    check_not_input(self->file, job->source);
    check_not_input(self->file, job->weights);
    for (size_t i = 0; i < job->count; i++) check_not_input(self->file, job->paths[i]);
    char folder[BX_MAX_PATH];
    const char *slash = strrchr(self->file, '/');
    (void)snprintf(folder, sizeof folder, "%.*s", slash ? (int)(slash - self->file) : 0, self->file);
    if (*folder) make_folder(folder);
}

static void report(prediction *job, const char *path, bx_tensor *result) {
    table *self = job->context;
    if (!self->values) {
        self->features = bx_numel(result);
        self->values = allocate(job->count, (size_t)self->features * sizeof *self->values);
    }
    if (bx_to_host(result, self->values + self->rows * self->features,
                   (size_t)self->features * sizeof *self->values))
        return;
    if (job->given.json) {
        print_json(json_pack("{so sI}", "file", text_value(path), "row", (json_int_t)self->rows));
    } else {
        print_name(stdout, path);
        putchar('\n');
    }
    self->rows++;
}

static int embed(const command *self, int argc, char **argv) {
    table rows = {0};
    prediction job = {
        .task = BX_TASK_EMBED, .source = "resnet50", .begin = begin, .report = report, .context = &rows};
    const option options[] = {
        {"model", "MODEL", "a zoo name, a model's folder or an .onnx file; resnet50 by default",
         .text = &job.source},
        {"out", "FILE.npy", "where the array goes", .text = &rows.file, .required = true},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    if (!has_extension(rows.file, ".npy") || is_folder(rows.file))
        exit_with_usage(self, "--out takes a file whose name ends in .npy, not '%s'", rows.file);
    int status = predict_all(&job);
    /* Rows that were printed are kept, whatever went wrong after them. */
    bx_clear_error();
    if (rows.rows) {
        bx_tensor *array =
            bx_borrow(rows.values, BX_SHAPE(rows.rows, rows.features), BX_OPTS(borrow, .dtype = BX_F32));
        if (bx_write_npy(rows.file, array, NULL))
            status = fail_with_last_error();
        else
            note("wrote %s: [%" PRId64 ", %" PRId64 "]", rows.file, rows.rows, rows.features);
        bx_free(array);
    }
    free(rows.values);
    return status;
}

const command embed_command = {
    .name = "embed",
    .summary = "turn images into vectors, for search and clustering",
    .usage = "[--model MODEL] --out FILE.npy [OPTION...] IMAGE_OR_FOLDER...",
    .description =
        "Writes the features that the model's classifier would get: an f32 row for each image, in the\n"
        "order that they are printed.\n" PREDICTION_HELP,
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = embed,
};
