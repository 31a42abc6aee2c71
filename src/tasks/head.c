/* Giving a zoo model the head that a task needs. */
#include "base/options.h"
#include "core/host.h"
#include "data/draws.h"
#include "models/model.h"
#include "nn/module.h"
#include "tasks/task.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_MEASURED_IMAGES = 255,
    USUAL_STRIDE = 32 /* of a backbone's last stage */
};

/* ---- The input's size ---- */

static int ascending(const void *a, const void *b) {
    double first = *(const double *)a, second = *(const double *)b;
    return (first > second) - (first < second);
}

static double median(double *values, size_t count) {
    qsort(values, count, sizeof *values, ascending);
    return values[count / 2];
}

/* The images' median size, or if that is too large, the same shape with fewer pixels. */
static bx_status choose_size(const bxi_task_row *row, const bx_dataset *dataset, bx_model_opts *opts) {
    double heights[MOST_MEASURED_IMAGES], widths[MOST_MEASURED_IMAGES];
    size_t count = 0;
    for (; count < MOST_MEASURED_IMAGES && (int64_t)count < bx_dataset_count(dataset); count++) {
        bx_image_geometry image = {sizeof image};
        BXI_TRY(bx_dataset_geometry(dataset, bxi_shuffled(0, bx_dataset_count(dataset), (int64_t)count), NULL,
                                    &image));
        heights[count] = (double)image.height;
        widths[count] = (double)image.width;
    }
    double height = median(heights, count), width = median(widths, count);
    double scale = sqrt((double)row->most_pixels / (height * width));
    if (scale < 1) {
        height = round(height * scale / USUAL_STRIDE) * USUAL_STRIDE;
        width = round(width * scale / USUAL_STRIDE) * USUAL_STRIDE;
    }
    opts->height = (int64_t)fmax(height, USUAL_STRIDE);
    opts->width = (int64_t)fmax(width, USUAL_STRIDE);
    return BX_OK;
}

/* ---- The model ---- */

/* What a source is for, without reading its weights. */
static bx_status find_task(const char *source, const bx_hub_opts *hub, const bxi_task_row **row) {
    bx_module *model = bx_model_new(source, BX_OPTS(model, .uninitialized = true, .hub = hub));
    bx_status status = bx_module_check(model);
    bx_task task = bx_config_task(bx_model_config(model));
    *row = task ? bxi_task_row_of(task) : &bxi_classify_row;
    bx_module_free(model);
    return status;
}

static bx_module *start_head(const bxi_task_row *row, bx_module *model, const bx_model_opts *opts) {
    if (!row->head_starts_at_zero || opts->uninitialized || bxi_module_check(model)) return model;
    bx_scope scope = bx_scope_begin();
    bx_list parameters = bx_module_parameters(bx_model_classifier(model));
    for (size_t i = 0; i < parameters.count; i++) bx_assign(parameters.items[i], bx_scalar(0));
    return bxi_scope_finish(scope) ? bxi_module_poison(model) : model;
}

static bx_module *make(const char *source, const bx_dataset *training, bx_model_opts opts,
                       bool from_scratch) {
    bx_module *(*open)(const char *, const bx_model_opts *) = from_scratch ? bx_model_new : bx_model_load;
    const bxi_task_row *row = bxi_task_row_for(training), *own = NULL;
    if (!row || find_task(source, opts.hub, &own)) return NULL;
    opts.classes = bx_dataset_class_count(training);
    opts.output = BX_MODEL_LOGITS;
    opts.new_classifier = true;
    if (own->family_prefix && own != row) {
        bxi_raise(BX_ERROR_ARGUMENT, "%s is %s, but the data is for %s: name a backbone, such as resnet18",
                  source, own->model_noun, row->model_noun);
        return NULL;
    }
    if (!row->family_prefix) return start_head(row, open(source, &opts), &opts);

    /* A name such as "unet_resnet18" has no weights of its own, but its backbone has. */
    bool is_bare_name =
        bxi_task_row_by_prefix(source) && access(source, F_OK) != 0 && !strchr(source, '/') && !opts.weights;
    if (own == row && !is_bare_name) return open(source, &opts);
    if (!opts.height && !opts.width && choose_size(row, training, &opts)) return NULL;
    bx_model_opts stages = opts;
    stages.classes = 0;
    stages.output = BX_MODEL_STAGES;
    bx_module *backbone = open(is_bare_name ? source + strlen(row->family_prefix) : source, &stages);
    return bxi_model_on_backbone(row->family_prefix, backbone, &opts);
}

bx_module *bx_model_for_data(const char *source, const bx_dataset *training,
                             const bx_model_for_data_opts *opts) {
    bx_model_for_data_opts options;
    bx_model_opts model;
    if (BXI_READ_OPTIONS(options, opts) || BXI_READ_OPTIONS(model, options.model)) return bxi_module_error();
    model.size = sizeof model;
    bx_module *result = make(source, training, model, options.from_scratch);
    return result ? result : bxi_module_error();
}

/* ---- Its head ---- */

static bool holds(const bx_module *module, const bx_module *wanted) {
    bool found = module == wanted;
    for (size_t i = 0; !found && i < bx_module_child_count(module); i++)
        found = holds(bx_module_child_at(module, i), wanted);
    return found;
}

static void share_all_but(bx_module *head, const bx_module *parent, const bx_module *encoder) {
    for (size_t i = 0; parent != encoder && i < bx_module_child_count(parent); i++) {
        bx_module *child = bx_module_child_at(parent, i);
        if (holds(child, encoder))
            share_all_but(head, child, encoder);
        else
            bx_module_add(head, NULL, bx_module_share(child));
    }
}

bx_module *bx_model_head(bx_module *model) {
    if (bx_module_check(model)) return bxi_module_error();
    if (!bx_model_classifier(model)) {
        bxi_raise(BX_ERROR_ARGUMENT, "model_head: %s is not a zoo model with a head", bx_module_kind(model));
        return bxi_module_error();
    }
    const bx_module *encoder = bx_module_child(model, BXI_ENCODER);
    if (!encoder || !bxi_task_row_by_prefix(bx_module_kind(model)))
        return bx_module_share(bx_model_classifier(model));
    bx_module *head = bx_module_new("Head", NULL);
    share_all_but(head, model, encoder);
    return head;
}
