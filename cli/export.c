/* borax export */
#include "cli.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct job {
    arguments given;
    const char *source, *out, *weights;
    int64_t batch, opset; /* 0 unless they were given */
    bool embeds;
    preprocess_flags preprocess;
    bx_predictor *predictor;
    bx_module *imported;
} job;

static bool is_half(const job *self) {
    return self->given.precision == BX_PRECISION_F16;
}

/* ---- Borax's own models ---- */

/* In half precision too, the file takes and gives f32. */
static void predict(bx_list inputs, bx_tensor **outputs, void *context) {
    const job *self = context;
    bx_predictor_function(is_half(self) ? BX_LIST(bx_cast(inputs.items[0], BX_F16)) : inputs, outputs,
                          self->predictor);
    for (size_t i = 0; is_half(self) && i < bx_predictor_output_count(self->predictor); i++)
        if (bx_dtype_of(outputs[i]) == BX_F16) outputs[i] = bx_cast(outputs[i], BX_F32);
}

static void export_predictor(job *self, bx_device device) {
    bx_preprocess_opts input = {sizeof input};
    size_t count = bx_predictor_output_count(self->predictor);
    bx_config *config = bx_predictor_function_config(self->predictor);
    const char **names = allocate(count, sizeof *names);
    for (size_t i = 0; i < count; i++) names[i] = bx_predictor_output_name(self->predictor, i);
    if (config && bx_config_preprocess(config, &input) == BX_OK) {
        bx_tensor *example =
            bx_zeros(BX_SHAPE(self->batch ? self->batch : 1, input.channels, input.height, input.width),
                     BX_OPTS(tensor, .dtype = self->given.dtype, .device = device));
        bx_onnx_export_function(predict, self, BX_LIST(example), count, self->out,
                                BX_OPTS(onnx_export, .output_names = names, .config = config,
                                        .opset = (int)self->opset, .fixed_batch = self->batch != 0));
    }
    free(names);
    bx_config_free(config);
}

static int export_own(job *self, bx_device device) {
    self->predictor =
        open_predictor(&self->given, self->source, self->weights,
                       self->embeds ? BX_TASK_EMBED : BX_TASK_DEFAULT, &self->preprocess, false);
    if (!self->predictor) return STATUS_FAILED;
    if (!is_half(self) || bx_module_to_dtype(bx_predictor_model(self->predictor), BX_F16) == BX_OK)
        export_predictor(self, device);
    if (bx_scope_status() == BX_OK && bx_predictor_fits_input(self->predictor) && !self->preprocess.size)
        note("this model's input follows each image's shape, but the file has one size, so its answers will "
             "differ a "
             "little: give --size HxW in the shape of your images");
    int status = bx_scope_status() == BX_OK ? STATUS_DONE : fail_with_last_error();
    bx_predictor_free(self->predictor);
    return status;
}

/* ---- ONNX files, which keep their graphs if they can ---- */

/* The first size of its inputs. 0 if that may vary, or if they have none in common. */
static int64_t declared_batch(const bx_module *model) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    int64_t batch = 0;
    bx_onnx_describe(model, &info);
    for (size_t i = 0; i < info.input_count && bx_onnx_input(model, i, &port) == BX_OK; i++) {
        if (port.shape.rank < 1 || port.shape.dims[0] < 0 || (batch && port.shape.dims[0] != batch)) return 0;
        batch = port.shape.dims[0];
    }
    return batch;
}

static bool has_fixed_shapes(const bx_module *model) {
    bx_onnx_port port = {sizeof port};
    for (size_t i = 0; i < bx_module_input_count(model) && bx_onnx_input(model, i, &port) == BX_OK; i++)
        for (int axis = 0; axis < port.shape.rank; axis++)
            if (port.shape.dims[axis] < 0) return false;
    return true;
}

/* Maps a graph that takes one sample over any number of them. */
static void run_each_sample(bx_list inputs, bx_tensor **outputs, void *model) {
    bx_tensor **samples = allocate(inputs.count, sizeof(bx_tensor *));
    size_t count = bx_module_output_count(model);
    for (size_t i = 0; i < inputs.count; i++) samples[i] = bx_unsqueeze(inputs.items[i], 1);
    bx_vmap(bx_module_function, model, (bx_list){inputs.count, samples}, outputs, count, NULL);
    for (size_t i = 0; i < count; i++)
        if (bx_rank(outputs[i]) > 1 && bx_dim(outputs[i], 1) == 1) outputs[i] = bx_squeeze(outputs[i], 1);
    free(samples);
}

static bx_status free_the_batch(const job *self, const bx_config *config, bx_device device) {
    size_t inputs = bx_module_input_count(self->imported), outputs = bx_module_output_count(self->imported);
    bx_tensor **examples = allocate(inputs, sizeof(bx_tensor *));
    const char **names = allocate(inputs + outputs, sizeof *names);
    bx_onnx_port port = {sizeof port};
    sample_onnx_inputs(self->imported, examples);
    for (size_t i = 0; i < inputs + outputs; i++) {
        if (i < inputs)
            examples[i] = bx_zeros(bx_shape_of(examples[i]),
                                   BX_OPTS(tensor, .dtype = bx_dtype_of(examples[i]), .device = device));
        if (i < inputs ? !bx_onnx_input(self->imported, i, &port)
                       : !bx_onnx_output(self->imported, i - inputs, &port))
            names[i] = port.name;
    }
    bx_status status = bx_onnx_export_function(
        run_each_sample, self->imported, (bx_list){inputs, examples}, outputs, self->out,
        BX_OPTS(onnx_export, .input_names = names, .output_names = names + inputs, .config = config));
    free(examples);
    free(names);
    return status;
}

/* NULL for a model that takes no images, and for one of which nothing is known. Any other failure is raised.
 */
static bx_config *describe_imported(const job *self, const char *file) {
    bool is_assumed = false;
    bx_config *config = bx_find_config(self->imported, &is_assumed, BX_OPTS(find_config, .path = file));
    bool has_flags = has_preprocess_flags(&self->preprocess);
    if (!config && bx_last_status() == BX_ERROR_SHAPE && !has_flags) bx_clear_error();
    if (config && (!is_assumed || has_flags || bx_config_has_labels(config)) &&
        settle_preprocessing(self->given.command, &self->preprocess, self->source, is_assumed, config) ==
            BX_OK)
        return config;
    bx_config_free(config);
    return NULL;
}

static int write_imported(const job *self, const bx_config *config, bx_device device) {
    int64_t declared = declared_batch(self->imported);
    if (self->batch && self->batch != declared)
        return fail("%s keeps its own graph, which is not for a batch of %" PRId64
                    " alone: leave out --batch",
                    self->source, self->batch);
    if (self->batch || !declared)
        return bx_onnx_save(self->imported, self->out, BX_OPTS(onnx_save, .config = config))
                   ? fail_with_last_error()
                   : STATUS_DONE;
    bool can_try = declared == 1 && has_fixed_shapes(self->imported);
    bx_status status = can_try ? free_the_batch(self, config, device) : BX_ERROR_UNSUPPORTED;
    if (status == BX_OK) return STATUS_DONE;
    if (status == BX_ERROR_FILE || status == BX_ERROR_MEMORY) return fail_with_last_error();
    return fail("%s is for a batch of %" PRId64 ", which cannot be made to vary%s%s: give --batch %" PRId64
                " to keep it so",
                self->source, declared, can_try ? ", since " : "", can_try ? bx_last_error() : "", declared);
}

static bool is_quantised(bx_module *model) {
    bx_list parameters = bx_module_parameters(model);
    for (size_t i = 0; i < parameters.count; i++)
        if (bx_quantized_dtype(parameters.items[i])) return true;
    return false;
}

static int export_imported(job *self, const char *file, bx_device device) {
    if (self->opset || self->embeds || self->given.precision_name)
        exit_with_usage(
            self->given.command,
            "--opset, --embed and --precision are not for an ONNX file, which keeps its own graph");
    self->imported = open_model(&self->given, self->source, self->weights, device);
    if (bx_module_check(self->imported) != BX_OK) {
        bx_module_free(self->imported);
        return fail_to_open_model();
    }
    bx_config *config = describe_imported(self, file);
    /* A graph does not say how `borax quantize` has rounded its layers. */
    bool keeps_graph = !is_quantised(self->imported);
    int status = bx_scope_status() != BX_OK ? fail_with_last_error()
                 : keeps_graph              ? write_imported(self, config, device)
                                            : export_own(self, device);
    bx_config_free(config);
    bx_module_free(self->imported);
    return status;
}

/* ---- The command ---- */

/* Reading the file again shows what another program will find there. */
static int show_file(const job *self) {
    bx_memory_trim(BX_CPU);
    bx_module *written = bx_onnx_load(self->out, NULL);
    if (bx_module_check(written) == BX_OK) print_onnx_interface(written, self->given.json);
    bx_module_free(written);
    return bx_scope_status() == BX_OK ? STATUS_DONE : fail_with_last_error();
}

static int export(const command *self, int argc, char **argv) {
    job work = {0};
    const option options[] = {
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &work.weights},
        {"batch", "N", "a fixed batch, for runtimes that need one", .integer = &work.batch, .least = 1},
        {"opset", "N", "from 17, for older runtimes, to 20, the default", .integer = &work.opset,
         .least = 17},
        {"embed", NULL, "give the features that `borax embed` does, without the classifier",
         .flag = &work.embeds},
        PREPROCESS_OPTIONS(&work.preprocess),
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    work.source = work.given.operands.items[0];
    work.out = work.given.operands.items[1];
    if (!has_extension(work.out, ".onnx"))
        exit_with_usage(self, "the output's name must end in .onnx, unlike %s", work.out);
    if (work.opset > 20) exit_with_usage(self, "--opset takes at most 20");
    if (work.given.precision != BX_PRECISION_FULL && !is_half(&work))
        exit_with_usage(self, "an export is in f32, f16 or f64, not %s", work.given.precision_name);
    bx_set_precision(BX_PRECISION_FULL);
    /* Tracing computes next to nothing, and gives the same file on any device. */
    if (!work.given.device_name) work.given.device_name = "cpu";

    char file[BX_MAX_PATH];
    bool is_imported = bx_find_onnx_file(work.source, file, sizeof file);
    bx_device device;
    if (check_not_input(work.out, is_imported ? file : NULL) || choose_device(&work.given, &device))
        return fail_with_last_error();
    int status = is_imported ? export_imported(&work, file, device) : export_own(&work, device);
    return status == STATUS_DONE ? show_file(&work) : status;
}

const command export_command = {
    .name = "export",
    .summary = "write a model as ONNX, for other runtimes",
    .usage = "MODEL OUT.onnx [OPTION...]",
    .description = "Writes MODEL in eval mode, with the input and the outputs that `borax run` has, for a "
                   "batch of any size.\n"
                   "Its task, labels and preprocessing go in the metadata, so OUT.onnx serves as MODEL too. "
                   "A model over\n"
                   "2 GiB has its weights in OUT.onnx.data. With --precision f16 it computes in f16, but "
                   "takes and gives f32.",
    .least_operands = 2,
    .most_operands = 2,
    .run = export,
};
