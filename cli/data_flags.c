/* Opening the data of `train` and `eval`, as the options and the model say. */
#include "training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum {
    /* The input's size may follow from masks and boxes, so how their images are decoded must not depend on
     * it. */
    LEAST_DECODED_SIDE = 1024
};

/* ---- The flags ---- */

void check_data_flags(const command *self, const data_flags *flags) {
    char *end = NULL;
    long value = flags->ignore ? strtol(flags->ignore, &end, 10) : 0;
    if (flags->ignore && (end == flags->ignore || *end || value < 0 || value > UINT16_MAX))
        exit_with_usage(self, "--ignore takes a mask's value from 0 to 65535, not '%s'", flags->ignore);
    if (flags->target && !*flags->target) exit_with_usage(self, "--target takes the names of columns");
}

static const struct {
    const char *key;
    size_t offset;
    bx_data_layout layout;
} remembered[] = {
    {"data_target", offsetof(data_flags, target), BX_DATA_TABLE},
    {"data_label_separator", offsetof(data_flags, label_separator), BX_DATA_TABLE},
    {"data_ignore", offsetof(data_flags, ignore), BX_DATA_MASKS},
};

static const char **flag_in(const data_flags *flags, size_t index) {
    return (const char **)((const char *)flags + remembered[index].offset);
}

/* The task decides for data with both masks and boxes. Data that is wrong is reported when it is opened. */
static bx_data_layout layout_of(const char *path, bx_task task) {
    bx_data_layout layout = task == BX_TASK_SEGMENT  ? BX_DATA_MASKS
                            : task == BX_TASK_DETECT ? BX_DATA_BOXES
                                                     : BX_DATA_CLASSES;
    bx_scope scope = bx_scope_begin();
    bx_dataset_layout(path, &layout);
    bx_clear_error();
    bx_scope_end(scope);
    return layout;
}

bx_status remember_data_flags(const data_flags *flags, bx_config *config) {
    for (size_t i = 0; i < COUNT_OF(remembered); i++) {
        const char *given = *flag_in(flags, i);
        if (!given && !bx_config_text(config, remembered[i].key)) continue;
        json_t *valid = text_value(!given ? "" : *given ? given : "none");
        bx_status status = bx_config_set_text(config, remembered[i].key, json_string_value(valid));
        json_decref(valid);
        if (status) return status;
    }
    return BX_OK;
}

void recall_data_flags(data_flags *flags, const bx_config *config) {
    for (size_t i = 0; i < COUNT_OF(remembered); i++) {
        const char *text = bx_config_text(config, remembered[i].key);
        if (!*flag_in(flags, i) && text && *text &&
            layout_of(flags->path, bx_config_task(config)) == remembered[i].layout)
            *flag_in(flags, i) = text;
    }
}

/* ---- Opening ---- */

static bool show_scan(int64_t done, int64_t total, void *context) {
    (void)context;
    show_bar("reading images", done, total, "%" PRId64 " of %" PRId64, done, total);
    if (done == total) clear_bar();
    return !is_asked_to_stop();
}

typedef char number_text[24];

/* Without labels of its own, a model's classes are known by their numbers. The caller frees the one block. */
static const char **class_names(const bx_config *config, size_t count) {
    const char **names = allocate(count, sizeof *names + sizeof(number_text));
    number_text *numbers = (number_text *)(names + count);
    for (size_t i = 0; i < count; i++) {
        (void)snprintf(numbers[i], sizeof *numbers, "%zu", i);
        const char *label = bx_config_label(config, (int64_t)i);
        names[i] = label ? label : numbers[i];
    }
    return names;
}

/* The caller frees the one block. */
static const char **split_at_commas(const char *text, size_t *count) {
    size_t length = strlen(text) + 1;
    const char **names = allocate(length, sizeof *names + 1);
    char *copy = memcpy(names + length, text, length);
    for (char *name; (name = strsep(&copy, ","));) names[(*count)++] = name + strspn(name, " ");
    return names;
}

/* A model with several labels is also scored on class folders, by its likeliest. */
static bx_targets targets_for(bx_task task, const char *path) {
    switch (task) {
    case BX_TASK_CLASSIFY: return BX_TARGETS_CLASS;
    case BX_TASK_MULTI_LABEL:
        return layout_of(path, task) == BX_DATA_TABLE ? BX_TARGETS_LABELS : BX_TARGETS_CLASS;
    case BX_TASK_REGRESS: return BX_TARGETS_VALUES;
    case BX_TASK_SEGMENT: return BX_TARGETS_MASK;
    case BX_TASK_DETECT: return BX_TARGETS_BOXES;
    default: return BX_TARGETS_UNKNOWN;
    }
}

/* Large images are decoded no larger than the model needs. */
static int64_t decoded_side(const char *path, bx_task task, const bx_preprocess_opts *preprocess) {
    double side = fmax((double)preprocess->height, (double)preprocess->width) / fmin(preprocess->crop_pct, 1);
    if (side >= LEAST_DECODED_SIDE) return (int64_t)ceil(side);
    bx_data_layout layout = layout_of(path, task);
    return layout == BX_DATA_MASKS || layout == BX_DATA_BOXES ? LEAST_DECODED_SIDE : (int64_t)ceil(side);
}

bx_status open_images(const data_flags *flags, const bx_preprocess_opts *preprocess, const bx_config *known,
                      bx_dataset **training, bx_dataset **held_out) {
    bx_dataset_images_opts opts = flags->images;
    opts.size = sizeof opts;
    bx_task task = known ? bx_config_task(known) : flags->task;
    opts.min_side = decoded_side(flags->path, task, preprocess);
    opts.progress = show_scan;
    opts.targets = targets_for(task, flags->path);
    if (flags->ignore) opts.ignore = BX_SOME((double)strtol(flags->ignore, NULL, 10));
    if (flags->label_separator)
        opts.label_separator = strcmp(flags->label_separator, "none") == 0 ? "" : flags->label_separator;
    /* A lone output tells two classes apart, and is the probability of the second. */
    bool is_lone = bx_config_class_count(known) == 1 && !bx_config_has_labels(known);
    opts.class_count = is_lone ? 0 : (size_t)bx_config_class_count(known);
    const char **names = class_names(known, opts.class_count);
    const char **columns = flags->target ? split_at_commas(flags->target, &opts.column_count) : NULL;
    opts.classes = opts.class_count ? names : NULL;
    opts.columns = columns;
    bx_status status = bx_dataset_open(flags->path, training, held_out, &opts);
    free((void *)names);
    free((void *)columns);
    return status;
}
