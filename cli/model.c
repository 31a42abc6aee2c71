/* Choosing a device, opening MODEL on it, and running it. */
#include "cli.h"

#include <string.h>

static char passed_over[512];

bx_status choose_device(const arguments *given, bx_device *device) {
    if (given->device_name && strcmp(given->device_name, "auto") != 0) {
        bx_status status = bx_device_parse(given->device_name, device);
        return status == BX_OK ? bx_device_check(*device) : status;
    }
    *device = BX_CUDA(0);
    if (bx_device_check(*device) == BX_OK) return BX_OK;
    (void)snprintf(passed_over, sizeof passed_over, "%s", bx_last_error());
    bx_clear_error();
    *device = BX_CPU;
    return BX_OK;
}

void explain_device(void) {
    if (*passed_over) note("using the CPU: %s", passed_over);
    *passed_over = '\0';
}

/* An ONNX file keeps its own dtypes, unless f64 is asked for. */
static bx_dtype dtype_for(const arguments *given, const char *source) {
    return is_onnx(source) && given->dtype != BX_F64 ? BX_DTYPE_DEFAULT : given->dtype;
}

bx_module *open_model(const arguments *given, const char *source, const char *weights, bx_device device) {
    bx_module *model = bx_model_open(
        source, BX_OPTS(model, .device = device, .dtype = dtype_for(given, source), .weights = weights,
                        .prefix = given->prefix, .hub = BX_OPTS(hub, .progress = show_download)));
    /* Weights that were moved or rearranged have left their first copies in the allocator's cache. */
    if (bx_module_check(model) == BX_OK) bx_memory_trim(BX_CPU);
    return model;
}

int fail_to_open_model(void) {
    if (bx_last_status() != BX_ERROR_NETWORK) return fail_with_last_error();
    return fail("%s; to use weights from disk, give --weights FILE", bx_last_error());
}

bx_predictor *open_predictor(const arguments *given, const char *source, const char *weights, bx_task task,
                             const preprocess_flags *flags, bool compiles) {
    bx_device device;
    bx_predictor *predictor = NULL;
    if (choose_device(given, &device) == BX_OK)
        predictor = bx_predictor_load(
            source, BX_OPTS(predictor, .task = task, .device = device, .dtype = dtype_for(given, source),
                            .weights = weights, .prefix = given->prefix, .compile = compiles && !given->eager,
                            .hub = BX_OPTS(hub, .progress = show_download)));
    if (predictor && settle_preprocessing(given->command, flags ? flags : &(preprocess_flags){0}, source,
                                          bx_predictor_assumes_preprocessing(predictor),
                                          bx_predictor_config(predictor)) == BX_OK) {
        bx_memory_trim(BX_CPU);
        return predictor;
    }
    fail_to_open_model();
    bx_predictor_free(predictor);
    return NULL;
}

runner start_runner(bx_function function, void *context, size_t output_count, bool eager) {
    return (runner){function, context, eager ? NULL : bx_compile(function, context, output_count, NULL)};
}

/* An imported model may take a shape or a branch from the values that it is given. */
void call_runner(runner *self, bx_list inputs, bx_tensor **outputs) {
    bool was_fine = bx_scope_status() == BX_OK;
    if (self->compiled && (bx_call(self->compiled, inputs, outputs) != BX_ERROR_TRANSFORM || !was_fine))
        return;
    char reason[512] = "";
    if (self->compiled) {
        (void)snprintf(reason, sizeof reason, "%s", bx_last_error());
        bx_clear_error();
        stop_runner(self);
    }
    self->function(inputs, outputs, self->context);
    if (*reason && bx_scope_status() == BX_OK) note("ran without compiling: %s", reason);
}

void stop_runner(runner *self) {
    bx_compiled_free(self->compiled);
    self->compiled = NULL;
}
