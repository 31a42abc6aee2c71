/* bx_predictor: a model with its task, its description and, if asked for, its compiled function. */
#include "base/memory.h"
#include "base/options.h"
#include "base/scope.h"
#include "core/tensor.h"
#include "formats/json.h"
#include "hub/config.h"
#include "predict/ports.h"
#include "tasks/task.h"

#include <borax/compile.h>
#include <borax/shape.h>

#include <stdatomic.h>

struct bx_predictor {
    bxi_task task;
    bx_config *config;
    bx_compiled *compiled;      /* NULL when eager */
    atomic_bool is_untraceable; /* an imported model may take a shape or a branch from its values */
    bool assumes_preprocessing;
};

static bx_status check_predictor(const bx_predictor *predictor) {
    return predictor ? BX_OK : bxi_fail(BX_ERROR_ARGUMENT, "the predictor is NULL");
}

/* ---- Making one ---- */

/* A graph that names no task, and gives rows of raw numbers with no labels, may be for any task that does. */
static bool could_serve(const bx_predictor *self, bx_task own, bx_task wanted) {
    bx_module *model = self->task.model;
    if (own != BX_TASK_CLASSIFY || bx_model_config(model) || bx_config_text(self->config, BXI_TASK_KEY) ||
        bx_onnx_output_scores(model, bxi_find_scores_port(model)) != BX_ONNX_RAW)
        return false;
    return (wanted == BX_TASK_REGRESS || wanted == BX_TASK_EMBED) && !bx_config_has_labels(self->config);
}

static bx_status choose_row(bx_predictor *self, const char *name, bx_task wanted) {
    bx_task own = bx_config_task(self->config);
    if (!own)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "%s is for the task \"%.64s\", which this version of Borax lacks", name,
                        bx_config_text(self->config, BXI_TASK_KEY));
    if (could_serve(self, own, wanted)) BXI_TRY(bx_config_set_task(self->config, own = wanted));
    self->task.row = bxi_task_row_of(own);
    const bxi_task_row *asked = wanted ? bxi_task_row_of(wanted) : self->task.row;
    return asked ? bxi_check_same_task(name, self->task.row, asked) : BX_ERROR_ARGUMENT;
}

/* Takes over the model and the config, either of which may stand for a failure. */
static bx_predictor *make(bx_module *model, bx_config *config, const char *name,
                          const bx_predictor_opts *opts) {
    bx_predictor *self = config ? bxi_calloc(1, sizeof *self) : NULL;
    if (!self) {
        bx_module_free(model);
        bx_config_free(config);
        return NULL;
    }
    self->config = config;
    self->task = (bxi_task){.model = model, .config = config, .classes = bx_config_class_count(config)};
    bx_status status = choose_row(self, name, opts->task);
    if (status == BX_OK && opts->compile)
        self->compiled = bx_compile(bx_predictor_function, self, bx_predictor_output_count(self), NULL);
    if (status == BX_OK && (self->compiled || !opts->compile)) return self;
    bx_predictor_free(self);
    return NULL;
}

bx_predictor *bx_predictor_new(bx_module *model, const bx_config *config, const bx_predictor_opts *opts) {
    bx_predictor_opts options;
    if (BXI_READ_OPTIONS(options, opts) || bx_module_check(model)) return NULL;
    bool is_assumed = false;
    bx_config *own = config ? bxi_config_copy(config) : bx_find_config(model, &is_assumed, NULL);
    bx_predictor *self = make(bx_module_share(model), own, bx_module_kind(model), &options);
    if (self) self->assumes_preprocessing = is_assumed;
    return self;
}

bx_predictor *bx_predictor_load(const char *source, const bx_predictor_opts *opts) {
    bx_predictor_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return NULL;
    bx_module *model = bx_model_open(source, BX_OPTS(model, .device = options.device, .dtype = options.dtype,
                                                     .weights = options.weights, .prefix = options.prefix,
                                                     .hub = options.hub));
    char file[BX_MAX_PATH];
    bool is_assumed = false, is_graph = bx_find_onnx_file(source, file, sizeof file);
    bx_config *config =
        bx_find_config(model, &is_assumed, BX_OPTS(find_config, .path = is_graph ? file : NULL));
    if (config && options.task == BX_TASK_EMBED && bxi_take_classifier_off(model, config)) {
        bx_config_free(config);
        config = NULL;
    }
    bx_predictor *self = make(model, config, source, &options);
    if (self) self->assumes_preprocessing = is_assumed;
    return self;
}

void bx_predictor_free(bx_predictor *predictor) {
    if (!predictor) return;
    bx_compiled_free(predictor->compiled);
    bx_module_free(predictor->task.model);
    bx_config_free(predictor->config);
    free(predictor);
}

/* ---- Queries ---- */

bx_module *bx_predictor_model(const bx_predictor *predictor) {
    return predictor ? predictor->task.model : NULL;
}

bx_config *bx_predictor_config(const bx_predictor *predictor) {
    return predictor ? predictor->config : NULL;
}

bx_task bx_predictor_task(const bx_predictor *predictor) {
    return predictor ? predictor->task.row->task : BX_TASK_DEFAULT;
}

bool bx_predictor_assumes_preprocessing(const bx_predictor *predictor) {
    return predictor && predictor->assumes_preprocessing;
}

bool bx_predictor_fits_input(const bx_predictor *predictor) {
    if (!predictor) return false;
    /* An image of extreme shape shows whether the row changes anything for this model. */
    bx_preprocess_opts tall, wide;
    return !bxi_task_preprocess(&predictor->task, INT16_MAX, 1, &tall) &&
           !bxi_task_preprocess(&predictor->task, 1, INT16_MAX, &wide) &&
           (tall.height != wide.height || tall.width != wide.width);
}

/* ---- The part that is traced ---- */

size_t bx_predictor_output_count(const bx_predictor *predictor) {
    return predictor ? bxi_task_output_count(predictor->task.row) : 0;
}

const char *bx_predictor_output_name(const bx_predictor *predictor, size_t index) {
    return index < bx_predictor_output_count(predictor) ? predictor->task.row->outputs[index] : NULL;
}

void bx_predictor_function(bx_list inputs, bx_tensor **outputs, void *predictor) {
    const bx_predictor *self = predictor;
    if (check_predictor(self)) return;
    if (inputs.count == 1)
        self->task.row->forward(&self->task, inputs.items[0], outputs);
    else
        bxi_raise(BX_ERROR_ARGUMENT, "a predictor takes one batch of images, not %zu inputs", inputs.count);
}

bx_config *bx_predictor_function_config(const bx_predictor *predictor) {
    bx_config *config = check_predictor(predictor) ? NULL : bxi_config_copy(predictor->config);
    if (!config) return NULL;
    /* The function applies the scale, and undoes a sigmoid that marks a graph's labels as independent. */
    (void)json_object_del(config->document, BXI_SCALE_KEY);
    const bx_module *model = predictor->task.model;
    bx_task task = bx_predictor_task(predictor);
    if (task == BX_TASK_CLASSIFY &&
        bx_onnx_output_scores(model, bxi_find_scores_port(model)) == BX_ONNX_SIGMOID)
        task = BX_TASK_MULTI_LABEL;
    if (bx_config_set_task(config, task) == BX_OK) return config;
    bx_config_free(config);
    return NULL;
}

/* ---- Predicting ---- */

static void run(bx_predictor *self, bx_tensor *inputs, bx_tensor **outputs) {
    inputs = bx_to_device(inputs, bxi_model_placement(self->task.model).device);
    if (bxi_failed()) return;
    char reason[512] = "";
    if (self->compiled && !self->is_untraceable) {
        bx_scope attempt = bxi_attempt_begin();
        bx_status status = bx_call(self->compiled, BX_LIST(inputs), outputs);
        for (size_t i = 0; status == BX_OK && i < bx_predictor_output_count(self); i++) bx_hoist(outputs[i]);
        bxi_attempt_end(attempt, reason, sizeof reason);
        if (status != BX_OK && status != BX_ERROR_TRANSFORM) bxi_raise(status, "%s", reason);
        if (status != BX_ERROR_TRANSFORM) return;
        self->is_untraceable = true;
    }
    bx_predictor_function(BX_LIST(inputs), outputs, self);
    if (*reason && !bxi_failed()) bxi_log(BX_LOG_INFO, "ran without compiling: %s", reason);
}

static bx_status check_batch(bx_tensor *inputs, const bx_shape *sizes, size_t count) {
    BXI_TRY(bxi_check_input(inputs));
    if (bx_rank(inputs) != 4 || count > (size_t)bx_dim(inputs, 0))
        return bxi_fail(BX_ERROR_SHAPE, "the inputs are %s, not [%zu or more, channels, height, width]",
                        BXI_SHAPE_TEXT(inputs->array->shape), count);
    return sizes || !count ? BX_OK : bxi_fail(BX_ERROR_ARGUMENT, "the images' sizes are NULL");
}

bx_status bx_predict_batch(bx_predictor *predictor, bx_tensor *inputs, const bx_shape *sizes, size_t count,
                           bx_tensor **results, const bx_predict_opts *opts) {
    if (count && !results) return bxi_fail(BX_ERROR_ARGUMENT, "predict_batch: `results` is NULL");
    for (size_t i = 0; i < count; i++) results[i] = NULL;
    bx_scope scope = bx_scope_begin();
    bx_predict_opts options;
    bx_tensor *outputs[BXI_MAX_TASK_OUTPUTS] = {0};
    if (!check_predictor(predictor) && !BXI_READ_OPTIONS(options, opts) &&
        !check_batch(inputs, sizes, count)) {
        run(predictor, inputs, outputs);
        bxi_task_results(&predictor->task, outputs, sizes, count, results, &options);
    }
    for (size_t i = 0; i < count; i++) results[i] = results[i] && !bxi_failed() ? bx_hoist(results[i]) : NULL;
    return bxi_scope_finish(scope);
}

bx_tensor *bx_predictor_prepare(const bx_predictor *predictor, bx_tensor *image) {
    bx_preprocess_opts preprocess;
    if (check_predictor(predictor) || bxi_check_input(image)) return bxi_tensor_error();
    bx_shape shape = bx_shape_of(image);
    if (bxi_task_preprocess(&predictor->task, shape.dims[0], shape.dims[1], &preprocess))
        return bxi_tensor_error();
    return bx_preprocess(image, &preprocess);
}

bx_tensor *bx_predict(bx_predictor *predictor, bx_tensor *image, const bx_predict_opts *opts) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *input = bx_predictor_prepare(predictor, image), *result = NULL;
    if (bxi_failed()) return bx_scope_return(scope, NULL);
    bx_shape size = BX_SHAPE(bx_dim(image, 0), bx_dim(image, 1));
    if (bx_predict_batch(predictor, bx_unsqueeze(input, 0), &size, 1, &result, opts) == BX_OK && !result)
        bxi_raise(BX_ERROR_ARGUMENT, "the model's outputs are not finite numbers");
    return bx_scope_return(scope, result);
}

bx_tensor *bx_predictor_draw(const bx_predictor *predictor, bx_tensor *image, bx_tensor *result) {
    if (check_predictor(predictor)) return bxi_tensor_error();
    const bxi_task_row *row = predictor->task.row;
    if (row->draw) return row->draw(image, result, BX_OPTS(draw, .config = predictor->config));
    bxi_raise(BX_ERROR_UNSUPPORTED, "the results of %s are not drawn, as masks and boxes are",
              row->model_noun);
    return bxi_tensor_error();
}
