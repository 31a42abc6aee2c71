/* borax run */
#include "cli.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct job {
    arguments given;
    words input_files, gradient_names;
    const char *folder, *weights;
    bool profile;
    bx_module *model;
    bx_list inputs;
    size_t output_count;
} job;

static bx_tensor **new_tensors(size_t count) {
    bx_tensor **tensors = calloc(count + 1, sizeof(bx_tensor *));
    if (!tensors) exit(fail("out of memory"));
    return tensors;
}

/* The position of the input with a name of that length, or the input count if there is none. */
static size_t find_input(const bx_module *model, const char *name, size_t length) {
    size_t count = bx_module_input_count(model);
    for (size_t i = 0; i < count; i++) {
        const char *own = bx_module_input_name(model, i);
        if (own && strlen(own) == length && strncmp(own, name, length) == 0) return i;
    }
    return count;
}

static int refuse_input(const bx_module *model, const char *name, size_t length) {
    char names[1024] = "";
    for (size_t i = 0, used = 0; i < bx_module_input_count(model) && used < sizeof names; i++) {
        const char *own = bx_module_input_name(model, i);
        used += (size_t)snprintf(names + used, sizeof names - used, "%s%s", i ? ", " : "", own ? own : "?");
    }
    return fail("the model has no input '%.*s': its inputs are %s", (int)length, name, names);
}

/* A zoo model takes floats of its own dtype. Any other model's inputs are widened for f64, and no more. */
static bx_tensor *read_input(const job *self, const char *path, bx_device device) {
    bx_tensor *x = bx_read_npy(path, NULL);
    bool is_from_zoo = bx_model_input_shape(self->model).rank > 0;
    if (is_from_zoo && bx_dtype_of(x) == BX_U8)
        bx_raise(
            BX_ERROR_DTYPE,
            "the input is u8 pixels, and the model takes preprocessed floats: `borax classify` takes images");
    if (is_from_zoo || (self->given.dtype == BX_F64 && bx_dtype_is_float(bx_dtype_of(x))))
        x = bx_cast(x, self->given.dtype);
    return bx_to_device(x, device);
}

/* What separates NAME from FILE, or NULL. A file's own name may hold an equals sign. */
static const char *name_end(const char *text) {
    return access(text, F_OK) == 0 ? NULL : strchr(text, '=');
}

/* Named files take their places first, and the rest fill the gaps in order. */
static int read_inputs(job *self, bx_tensor **inputs, bx_device device) {
    size_t count = bx_module_input_count(self->model);
    if (self->input_files.count > count)
        return fail("%zu inputs were given, but the model takes %zu", self->input_files.count, count);
    for (size_t i = 0; i < self->input_files.count; i++) {
        const char *text = self->input_files.items[i], *equals = name_end(text);
        if (!equals) continue;
        size_t length = (size_t)(equals - text), index = find_input(self->model, text, length);
        if (index == count) return refuse_input(self->model, text, length);
        if (inputs[index]) return fail("the input '%.*s' is given twice", (int)length, text);
        inputs[index] = read_input(self, equals + 1, device);
    }
    for (size_t i = 0, index = 0; i < self->input_files.count; i++) {
        if (name_end(self->input_files.items[i])) continue;
        while (inputs[index]) index++;
        inputs[index] = read_input(self, self->input_files.items[i], device);
    }
    while (count > 0 && !inputs[count - 1]) count--;
    self->inputs = (bx_list){count, inputs};
    return bx_scope_status() == BX_OK ? STATUS_DONE : fail_with_last_error();
}

static bx_tensor *find_target(const job *self, bx_list inputs, const char *name) {
    size_t index = find_input(self->model, name, strlen(name));
    return index < inputs.count ? inputs.items[index] : bx_module_variable(self->model, name);
}

static int check_targets(const job *self) {
    for (size_t i = 0; i < self->gradient_names.count; i++) {
        const char *name = self->gradient_names.items[i];
        const bx_tensor *target = find_target(self, self->inputs, name);
        if (!target)
            return fail("'%s' is neither an input nor a parameter: `borax inspect` lists them", name);
        if (!bx_dtype_is_float(bx_dtype_of(target)))
            return fail("'%s' is %s, which has no gradient", name, bx_dtype_name(bx_dtype_of(target)));
    }
    return STATUS_DONE;
}

/* Gives the model's outputs, and then the gradients. */
static void evaluate(bx_list inputs, bx_tensor **results, void *context) {
    const job *self = context;
    size_t count = self->gradient_names.count;
    bx_tensor **gradients = results + self->output_count;
    for (size_t i = 0; i < count; i++)
        gradients[i] = find_target(self, inputs, self->gradient_names.items[i]);

    bx_tape *tape = count ? bx_record((bx_list){count, gradients}) : NULL;
    bx_forward_many(self->model, inputs, results, self->output_count);
    const bx_grads *grads = count ? bx_backward(tape, bx_sum(results[0], NULL)) : NULL;
    for (size_t i = 0; i < count; i++) gradients[i] = bx_grad(grads, gradients[i]);
}

/* The outputs come first, and then the gradients. A name may hold slashes, which must not lead out of the
 * folder. */
static bx_status result_path(const job *self, size_t index, char path[BX_MAX_PATH]) {
    int length = index < self->output_count
                     ? snprintf(path, BX_MAX_PATH, "%s/output%zu.npy", self->folder, index)
                     : snprintf(path, BX_MAX_PATH, "%s/grad_%s.npy", self->folder,
                                self->gradient_names.items[index - self->output_count]);
    if (length >= BX_MAX_PATH) return bx_raise(BX_ERROR_FILE, "the path of a result is too long");
    for (char *slash = path + strlen(self->folder); (slash = strchr(slash + 1, '/'));) *slash = '_';
    return BX_OK;
}

/* No result may replace an input, or another result. */
static int check_result_paths(const job *self) {
    const char **names = self->gradient_names.items;
    size_t first = self->output_count;
    for (size_t i = 0; i < first + self->gradient_names.count; i++) {
        char path[BX_MAX_PATH], earlier[BX_MAX_PATH];
        if (result_path(self, i, path) || check_not_input(path, self->weights) ||
            check_not_input(path, self->given.operands.items[0]))
            return fail_with_last_error();
        for (size_t k = 0; k < self->input_files.count; k++) {
            const char *text = self->input_files.items[k];
            if (check_not_input(path, name_end(text) ? name_end(text) + 1 : text))
                return fail_with_last_error();
        }
        for (size_t k = first; k < i; k++)
            if (!result_path(self, k, earlier) && strcmp(earlier, path) == 0 &&
                strcmp(names[k - first], names[i - first]) != 0)
                return fail("the gradients of '%s' and '%s' would both be %s: ask for them in two runs",
                            names[k - first], names[i - first], path);
    }
    return STATUS_DONE;
}

static bx_status write_result(const job *self, const char *path, bx_tensor *result) {
    if (self->given.precision == BX_PRECISION_F16 && bx_dtype_of(result) == BX_F16)
        result = bx_cast(result, BX_F32);
    bx_status status = bx_write_npy(path, result, NULL);
    if (status != BX_OK) return status;
    if (self->given.json) {
        print_json(json_pack("{so so}", "file", text_value(path), "shape", shape_value(bx_shape_of(result))));
    } else {
        print_name(stdout, path);
        printf("  ");
        print_shape(bx_shape_of(result));
        putchar('\n');
    }
    return BX_OK;
}

static bx_status write_results(const job *self, bx_tensor *const *results) {
    bx_status status = make_folder(self->folder);
    for (size_t i = 0; status == BX_OK && i < self->output_count + self->gradient_names.count; i++) {
        char path[BX_MAX_PATH];
        status = result_path(self, i, path);
        if (status == BX_OK) status = write_result(self, path, results[i]);
    }
    return status;
}

/* A run of its own, so that the first one has paid for planning and for compiling kernels. */
static void print_profile(job *self, bx_tensor **results) {
    bx_profile *profile = bx_profile_begin(NULL);
    evaluate(self->inputs, results, self);
    bx_profile_end(profile);
    if (!self->given.json) bx_profile_print(profile, stdout);
    for (size_t i = 0; self->given.json && i < bx_profile_count(profile); i++) {
        bx_profile_entry entry = {sizeof entry};
        bx_profile_at(profile, i, &entry);
        print_json(json_pack("{so sI sI so}", "op", text_value(entry.op), "calls", (json_int_t)entry.calls,
                             "launches", (json_int_t)entry.launches, "ms",
                             number_value(1e3 * entry.seconds)));
    }
    bx_profile_free(profile);
}

/* Failure is left in the scope, which keeps the first error. */
static void run_model(job *self) {
    size_t count = self->output_count + self->gradient_names.count;
    bx_tensor **results = new_tensors(count);
    runner function = start_runner(evaluate, self, count, self->given.eager || self->profile);
    call_runner(&function, self->inputs, results);
    if (bx_scope_status() == BX_OK && write_results(self, results) == BX_OK && self->profile)
        print_profile(self, results);
    stop_runner(&function);
    free(results);
    if (bx_scope_status() == BX_OK) explain_device();
}

static int run(const command *self, int argc, char **argv) {
    job work = {0};
    const option options[] = {
        {"input", "[NAME=]FILE.npy", "an input; a zoo model has one, named `input`",
         .list = &work.input_files},
        {"out", "DIR", "the folder for the results, which is created", .text = &work.folder,
         .required = true},
        {"grad", "NAME", "an input or a parameter to differentiate for", .list = &work.gradient_names},
        {"weights", "FILE", "the model's weights, instead of downloading them", .text = &work.weights},
        {"profile", NULL, "run it again op by op, and print the time that each takes", .flag = &work.profile},
        {0},
    };
    work.given = parse_arguments(self, options, argc, argv);
    /* An ONNX graph may have no input. */
    if (work.input_files.count == 0 && !is_onnx(work.given.operands.items[0]))
        exit_with_usage(self, "run needs --input [NAME=]FILE.npy");
    bx_device device;
    if (choose_device(&work.given, &device) != BX_OK) return fail_with_last_error();

    work.model = open_model(&work.given, work.given.operands.items[0], work.weights, device);
    bx_tensor **inputs = new_tensors(bx_module_input_count(work.model));
    int status =
        bx_module_check(work.model) == BX_OK ? read_inputs(&work, inputs, device) : fail_to_open_model();
    if (status == STATUS_DONE) status = check_targets(&work);
    work.output_count = bx_module_output_count(work.model);
    if (status == STATUS_DONE) status = check_result_paths(&work);
    if (status == STATUS_DONE) run_model(&work);
    free(inputs);
    bx_module_free(work.model);
    return status;
}

const command run_command = {
    .name = "run",
    .summary = "run a model on arrays, with gradients if asked",
    .usage = "MODEL --input [NAME=]FILE.npy ... --out DIR [--grad NAME ...] [OPTION...]",
    .description =
        "Runs MODEL in eval mode, and writes DIR/output0.npy, DIR/output1.npy and so on. Each --grad NAME\n"
        "adds DIR/grad_NAME.npy, the gradient of the sum of output 0.",
    .least_operands = 1,
    .most_operands = 1,
    .run = run,
};
