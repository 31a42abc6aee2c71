/* The table of tasks, and finding a row in it: by its task, by a model's description, or by a set's targets.
 */
#include "formats/json.h"
#include "hub/config.h"
#include "tasks/task.h"

#include <math.h>
#include <string.h>

static const bxi_task_row *const rows[] = {
    &bxi_classify_row, &bxi_multi_label_row, &bxi_regress_row,
    &bxi_segment_row,  &bxi_detect_row,      &bxi_embed_row,
};

static const bxi_task_row *find_row(bx_task task) {
    for (size_t i = 0; i < BXI_COUNT(rows); i++)
        if (rows[i]->task == task) return rows[i];
    return NULL;
}

const bxi_task_row *bxi_task_row_of(bx_task task) {
    const bxi_task_row *row = find_row(task);
    if (!row) bxi_raise(BX_ERROR_ARGUMENT, "%d is not a task", (int)task);
    return row;
}

const char *bx_task_name(bx_task task) {
    const bxi_task_row *row = find_row(task);
    return row ? row->name : NULL;
}

bx_status bxi_check_same_task(const char *model_name, const bxi_task_row *own, const bxi_task_row *wanted) {
    if (strcmp(own->name, wanted->name) == 0) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s is %s, not %s: its command is `borax %s`", model_name,
                    own->model_noun, wanted->model_noun, own->name);
}

/* ---- By a set's targets ---- */

bx_task bx_dataset_task(const bx_dataset *dataset) {
    for (size_t i = 0; i < BXI_COUNT(rows); i++)
        if (rows[i]->targets && rows[i]->targets == bx_dataset_targets(dataset)) return rows[i]->task;
    return BX_TASK_DEFAULT;
}

const bxi_task_row *bxi_task_row_for(const bx_dataset *dataset) {
    const bxi_task_row *row = find_row(bx_dataset_task(dataset));
    if (!dataset)
        bxi_raise(BX_ERROR_ARGUMENT, "the data set is NULL");
    else if (!bx_dataset_count(dataset))
        bxi_raise(BX_ERROR_ARGUMENT, "the data set is empty");
    else if (!row || (row->targets == BX_TARGETS_CLASS && bx_dataset_field_count(dataset) != 2))
        bxi_raise(BX_ERROR_ARGUMENT,
                  "a sample must be an input and an i64 class index, or an image with the targets that "
                  "bx_dataset_open gives, but this set is not labelled so");
    else
        return row;
    return NULL;
}

/* ---- By a model's description ---- */

const bxi_task_row *bxi_task_row_by_prefix(const char *name) {
    for (size_t i = 0; name && i < BXI_COUNT(rows); i++)
        if (rows[i]->family_prefix &&
            strncmp(name, rows[i]->family_prefix, strlen(rows[i]->family_prefix)) == 0)
            return rows[i];
    return NULL;
}

static bool has_problem(const bx_config *config, const char *problem) {
    const char *own = bx_config_text(config, BXI_PROBLEM_KEY);
    return own && strcmp(own, problem) == 0;
}

bx_task bx_config_task(const bx_config *config) {
    if (!config) return BX_TASK_DEFAULT;
    const char *name = bxi_named_task(config->document);
    if (name && strcmp(name, bxi_classify_row.name) != 0) {
        for (size_t i = 0; i < BXI_COUNT(rows); i++)
            if (strcmp(rows[i]->name, name) == 0) return rows[i]->task;
        return BX_TASK_DEFAULT;
    }
    const bxi_task_row *row = bxi_task_row_by_prefix(bx_config_architecture(config));
    if (row) return row->task;
    if (!config->class_count) return BX_TASK_EMBED;
    if (has_problem(config, BXI_REGRESSION)) return BX_TASK_REGRESS;
    return has_problem(config, BXI_MULTI_LABEL) ? BX_TASK_MULTI_LABEL : BX_TASK_CLASSIFY;
}

bx_status bx_config_set_task(bx_config *config, bx_task task) {
    if (!config) return bxi_fail(BX_ERROR_ARGUMENT, "config_set_task: the config is NULL");
    const bxi_task_row *row = bxi_task_row_of(task);
    if (!row) return BX_ERROR_ARGUMENT;
    BXI_TRY(bxi_config_name_task(config, row->name));
    return task == BX_TASK_MULTI_LABEL ? bx_config_set_text(config, BXI_PROBLEM_KEY, BXI_MULTI_LABEL) : BX_OK;
}

/* ---- Metrics ---- */

bx_metrics bxi_metrics_with(const bx_metric *list, const double *values) {
    bx_metrics metrics = {0};
    for (; list[metrics.count].name; metrics.count++) {
        metrics.items[metrics.count] = list[metrics.count];
        metrics.items[metrics.count].value = values ? values[metrics.count] : NAN;
    }
    return metrics;
}

bx_metrics bx_task_metrics(bx_task task) {
    const bxi_task_row *row = find_row(task);
    return row ? bxi_metrics_with(row->metrics, NULL) : (bx_metrics){0};
}

double bx_metrics_value(const bx_metrics *metrics, const char *name) {
    for (size_t i = 0; metrics && name && i < metrics->count && i < BX_MAX_METRICS; i++)
        if (strcmp(metrics->items[i].name, name) == 0) return metrics->items[i].value;
    return NAN;
}
