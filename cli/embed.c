/* borax embed */
#include "predicting.h"
#include "row_file.h"

#include <inttypes.h>

typedef struct table {
    const char *file;
    row_file rows;
} table;

/* A mistake in --out is found before the work is done. */
static void begin(prediction *job) {
    table *self = job->context;
    check_not_input(self->file, job->source);
    check_not_input(self->file, job->weights);
    for (size_t i = 0; i < job->count; i++) check_not_input(self->file, job->paths[i]);
    if (bx_scope_status() == BX_OK) open_row_file(&self->rows, self->file);
}

static void report(prediction *job, const char *path, bx_tensor *result) {
    table *self = job->context;
    if (append_row(&self->rows, result)) return;
    if (job->given.json) {
        print_json(json_pack("{so sI}", "file", text_value(path), "row", (json_int_t)self->rows.count - 1));
    } else {
        print_name(stdout, path);
        putchar('\n');
    }
}

static int embed(const command *self, int argc, char **argv) {
    table out = {0};
    prediction job = {
        .task = BX_TASK_EMBED, .source = "resnet50", .begin = begin, .report = report, .context = &out};
    const option options[] = {
        {"model", "MODEL", "a zoo name, a model's folder or an .onnx file; resnet50 by default",
         .text = &job.source},
        {"out", "FILE.npy", "where the array goes", .text = &out.file, .required = true},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    if (!has_extension(out.file, ".npy") || is_folder(out.file))
        exit_with_usage(self, "--out takes a file whose name ends in .npy, not '%s'", out.file);
    int status = predict_all(&job);
    /* Rows that were printed are kept, whatever went wrong after them. */
    bx_clear_error();
    if (close_row_file(&out.rows))
        status = fail_with_last_error();
    else if (out.rows.count)
        note("wrote %s: [%" PRId64 ", %" PRId64 "]", out.file, out.rows.count, out.rows.length);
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
