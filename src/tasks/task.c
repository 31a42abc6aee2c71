/* What the rows of the table share, and the way through a row from images to results. */
#include "tasks/task.h"

#include "core/host.h"
#include "data/markup.h"

#include <borax/elementwise.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <math.h>

bx_tensor_opts bxi_model_placement(bx_module *model) {
    bx_list parameters = bx_module_parameters(model);
    if (parameters.count) return *BX_LIKE(parameters.items[0]);
    /* A quantised graph may have only buffers, and those of integers. */
    bx_list buffers = bx_module_variables(model, BX_ROLE_BUFFER);
    return *BX_OPTS(tensor, .dtype = BX_F32,
                    .device = buffers.count ? bx_device_of(buffers.items[0]) : BX_CPU);
}

bx_tensor *bxi_task_inputs(const bxi_task *task, bx_tensor *inputs) {
    bx_dtype dtype = bxi_model_placement(task->model).dtype;
    bool needs_cast = bx_dtype_is_float(bx_dtype_of(inputs)) && bx_dtype_of(inputs) != dtype;
    return needs_cast && bx_dtype_is_float(dtype) ? bx_cast(inputs, dtype) : inputs;
}

bx_tensor *bxi_check_class_axis(const bxi_task *task, bx_tensor *outputs) {
    if (bxi_failed() || bx_dim(outputs, 1) == task->classes) return outputs;
    bxi_raise(BX_ERROR_SHAPE, "the model has %" PRId64 " outputs for %" PRId64 " %s: make it with that many",
              bx_dim(outputs, 1), task->classes, task->row->class_noun);
    return bxi_tensor_error();
}

bx_status bxi_keep_loss_weights(bxi_task *task, const double *weights) {
    bx_tensor_opts place = bxi_model_placement(task->model);
    bx_tensor *exact = bx_from_host(weights, BX_SHAPE(task->classes), BX_OPTS(tensor, BX_F64, place.device));
    task->loss_weights = bx_keep(bx_cast(exact, bxi_compute_dtype(place.dtype)));
    return bx_scope_status();
}

bx_tensor *bxi_total(bx_tensor *x) {
    return bx_sum(bx_cast(x, BX_F64), NULL);
}

/* ---- From images to results ---- */

size_t bxi_task_output_count(const bxi_task_row *row) {
    size_t count = 0;
    while (row->outputs[count]) count++;
    return count;
}

bx_status bxi_task_preprocess(const bxi_task *task, int64_t height, int64_t width,
                              bx_preprocess_opts *preprocess) {
    *preprocess = (bx_preprocess_opts){sizeof *preprocess};
    BXI_TRY(bx_config_preprocess(task->config, preprocess));
    if (task->row->fit_input && height > 0 && width > 0)
        task->row->fit_input(task, height, width, preprocess);
    return BX_OK;
}

static const bool *find_finite_images(bx_tensor **outputs, size_t count) {
    bx_tensor *finite = NULL;
    for (size_t i = 0; i < count; i++) {
        bx_tensor *own = bx_isfinite(outputs[i]);
        for (int axis = bx_rank(own) - 1; axis > 0; axis--) own = bx_all(own, BX_OVER(axis));
        finite = finite ? bx_logical_and(finite, own) : own;
    }
    return bxi_read_elements(finite);
}

static bx_tensor *result_of(const bxi_task *task, bx_tensor **outputs, int64_t index, bx_shape size,
                            const bx_predict_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *parts[BXI_MAX_TASK_OUTPUTS];
    size_t count = bxi_task_output_count(task->row);
    for (size_t i = 0; i < count; i++) parts[i] = bx_select(outputs[i], 0, index);
    bx_preprocess_opts preprocess;
    bx_image_geometry geometry = {sizeof geometry};
    if (size.rank != 2)
        bxi_raise(BX_ERROR_SHAPE, "an image's size is [height, width], not %s", BXI_SHAPE_TEXT(size));
    if (bxi_failed() || bxi_task_preprocess(task, size.dims[0], size.dims[1], &preprocess) ||
        bx_preprocess_geometry(size.dims[0], size.dims[1], &preprocess, &geometry))
        return bx_scope_return(scope, NULL);
    return bx_scope_return(scope, task->row->result(task, (bx_list){count, parts}, &geometry, opts));
}

bx_status bxi_task_results(const bxi_task *task, bx_tensor **outputs, const bx_shape *sizes, size_t count,
                           bx_tensor **results, const bx_predict_opts *opts) {
    size_t output_count = bxi_task_output_count(task->row);
    BXI_TRY(bx_scope_status());
    /* On the CPU this would wake a team of threads, which then spin on the cores that decode the next images.
     */
    const bool *is_finite = find_finite_images(outputs, output_count);
    for (size_t i = 0; i < output_count && !task->row->decodes_on_device; i++)
        outputs[i] = bx_to_device(outputs[i], BX_CPU);
    for (size_t i = 0; is_finite && i < count && !bxi_failed(); i++)
        results[i] = is_finite[i] ? result_of(task, outputs, (int64_t)i, sizes[i], opts) : NULL;
    return bx_scope_status();
}

/* ---- Scoring ---- */

double bxi_share(double part, double whole) {
    return whole != 0 ? part / whole : NAN;
}

double bxi_mean_over_classes(const bxi_task *task, const bxi_scores *scores, size_t metric) {
    double total = 0, count = 0;
    for (int64_t i = 0; i < task->classes; i++) {
        if (isnan(scores->class_values[i][metric])) continue;
        total += scores->class_values[i][metric];
        count++;
    }
    return bxi_share(total, count);
}

void bxi_note_worst(bxi_scores *scores, bxi_worst_case worst) {
    size_t at = scores->worst_count;
    if (at < BXI_MOST_WORST_CASES) scores->worst_count++;
    for (; at > 0 && scores->worst[at - 1].badness < worst.badness; at--)
        if (at < BXI_MOST_WORST_CASES) scores->worst[at] = scores->worst[at - 1];
    if (at < BXI_MOST_WORST_CASES) scores->worst[at] = worst;
}

void bxi_put_class(const bxi_scores *scores, int64_t label, bxi_text *html) {
    const char *name = bx_dataset_class_name(scores->named_by, label);
    if (name)
        bxi_append_name(html, name, BXI_MARKUP_HTML);
    else
        bxi_text_printf(html, "%" PRId64, label);
}
