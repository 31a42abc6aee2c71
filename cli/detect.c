/* borax detect */
#include "predicting.h"

#include <math.h>
#include <stdlib.h>

/* A row of the result. */
typedef struct found_box {
    float edges[4], score, label;
} found_box;

static void print_json_boxes(const prediction *job, const char *path, const found_box *boxes, size_t count) {
    json_t *line = json_pack("{so}", "file", text_value(path)), *list = json_array();
    for (const found_box *box = boxes; box < boxes + count; box++) {
        json_t *edges = json_array();
        for (size_t i = 0; i < COUNT_OF(box->edges); i++) append_value(edges, number_value(box->edges[i]));
        append_value(list, json_pack("{sI so so so}", "index", (json_int_t)box->label, "label",
                                     text_value(label_of(job, (int64_t)box->label)), "score",
                                     number_value(box->score), "box", edges));
    }
    set_member(line, "boxes", list);
    if (job->draw) set_member(line, "picture", text_value(job->draw_file));
    print_json(line);
}

static void print_boxes(const prediction *job, const char *path, const found_box *boxes, size_t count) {
    print_name(stdout, path);
    if (job->draw) {
        printf(" -> ");
        print_name(stdout, job->draw_file);
    }
    if (!count) printf("\n  nothing found");
    for (const found_box *box = boxes; box < boxes + count; box++) {
        printf("\n  %5.1f%%  [%4ld, %4ld, %4ld, %4ld]  ", 100.0 * box->score, lroundf(box->edges[0]),
               lroundf(box->edges[1]), lroundf(box->edges[2]), lroundf(box->edges[3]));
        print_name(stdout, label_of(job, (int64_t)box->label));
    }
    putchar('\n');
}

static void report(prediction *job, const char *path, bx_tensor *result) {
    size_t count = (size_t)bx_dim(result, 0);
    found_box *boxes = allocate(count, sizeof *boxes);
    if (bx_to_host(result, boxes, count * sizeof *boxes) == BX_OK)
        (job->given.json ? print_json_boxes : print_boxes)(job, path, boxes, count);
    free(boxes);
}

static int detect(const command *self, int argc, char **argv) {
    prediction job = {.task = BX_TASK_DETECT, .source = "facebook/detr-resnet-50", .report = report};
    double threshold = NAN;
    const option options[] = {
        {"model", "MODEL", "a hub name, a folder or an .onnx file; facebook/detr-resnet-50 by default",
         .text = &job.source},
        {"threshold", "P", "the least score of a box; 0.5 for a DETR and 0.4 for FCOS by default",
         .number = &threshold},
        {"draw", "DIR", "write each image there, with its boxes", .text = &job.draw},
        PREDICTION_OPTIONS(&job),
        {0},
    };
    job.given = parse_arguments(self, options, argc, argv);
    if (threshold > 1) exit_with_usage(self, "--threshold must be from 0 to 1, not %g", threshold);
    if (!isnan(threshold)) job.opts.threshold = BX_SOME(threshold);
    return predict_all(&job);
}

const command detect_command = {
    .name = "detect",
    .summary = "find objects in images",
    .usage = "[--model MODEL] [--threshold P] [--draw DIR] [OPTION...] IMAGE_OR_FOLDER...",
    .description =
        "Prints each object's score, its box and its class, the surest first. A box is its left, top,\n"
        "right and bottom edges, in the upright image's pixels.\n" PREDICTION_HELP,
    .least_operands = 1,
    .most_operands = SIZE_MAX,
    .run = detect,
};
