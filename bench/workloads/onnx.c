/* Inference from an ONNX file: the user's, or one that `compare.py --export` wrote beside its input. */
#include "kinds.h"

#include <limits.h>
#include <string.h>
#include <unistd.h>

static void refuse(const char *before, const char *culprit, const char *after) {
    char message[PATH_MAX + 200];
    (void)snprintf(message, sizeof message, "%s%s%s", before, culprit, after);
    bx_raise(BX_ERROR_ARGUMENT, message);
}

static void load_model(subject *self, const char *path) {
    bx_dtype dtype = self->is_reference ? BX_F32 : self->what->dtype;
    self->model = bx_onnx_load(path, BX_OPTS(onnx, .device = self->device, .dtype = dtype));
    if (bx_module_check(self->model) != BX_OK) return;
    if (bx_module_input_count(self->model) > MOST_TENSORS ||
        bx_module_output_count(self->model) > MOST_TENSORS) {
        refuse("", path, " has more inputs or outputs than borax-bench takes");
        return;
    }
    self->input_count = bx_module_input_count(self->model);
    self->output_count = bx_module_output_count(self->model);
}

static bx_tensor *read_input(const subject *self, size_t position, const char *path) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_read_npy(path, NULL);
    bx_onnx_port port = {sizeof port};
    if (bx_dtype_is_float(bx_dtype_of(x)) && bx_onnx_input(self->model, position, &port) == BX_OK) {
        bx_dtype dtype = self->what->dtype ? self->what->dtype : port.dtype;
        if (bx_dtype_is_float(port.dtype))
            x = bx_cast(bx_cast(x, dtype), self->is_reference ? BX_F32 : dtype);
    }
    return bx_scope_return(scope, bx_to_layout(bx_to_device(x, self->device), self->what->layout));
}

/* What separates NAME from FILE, or NULL. A file's own name may hold an equals sign. */
static const char *name_end(const char *text) {
    return access(text, F_OK) == 0 ? NULL : strchr(text, '=');
}

/* The input that `text` names, or else the first that is still free. `input_count` if there is none. */
static size_t position_for(const subject *self, const char *text) {
    const char *equals = name_end(text);
    size_t position = 0, length = equals ? (size_t)(equals - text) : 0;
    for (; position < self->input_count; position++) {
        const char *name = bx_module_input_name(self->model, position);
        if (!self->inputs[position] && (!equals || (strlen(name) == length && !strncmp(name, text, length))))
            break;
    }
    return position;
}

static void read_given_inputs(subject *self, bool named) {
    for (size_t i = 0; i < self->options->input_file_count && bx_scope_status() == BX_OK; i++) {
        const char *text = self->options->input_files[i], *equals = name_end(text);
        if (named != (equals != NULL)) continue;
        size_t position = position_for(self, text);
        if (position == self->input_count)
            refuse("the model has no input left for ", text, ": `borax inspect` lists its inputs");
        else
            self->inputs[position] = read_input(self, position, equals ? equals + 1 : text);
    }
}

static void set_up_given_file(subject *self) {
    load_model(self, self->what->model);
    read_given_inputs(self, true);
    read_given_inputs(self, false);
    for (size_t i = 0; i < self->input_count && bx_scope_status() == BX_OK; i++)
        if (!self->inputs[i])
            refuse("the input '", bx_module_input_name(self->model, i), "' needs --input [NAME=]FILE.npy");
}

static void set_up_exported_file(subject *self) {
    const char *folder = self->options->onnx_folder, *size = self->options->small ? "-small" : "";
    char path[PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/%s%s.onnx", folder, self->what->name, size);
    if (access(path, F_OK) != 0) {
        refuse("there is no ", path, ": write it with `bench/compare.py --export`, and give --onnx-folder");
        return;
    }
    load_model(self, path);
    (void)snprintf(path, sizeof path, "%s/%s%s.npy", folder, self->what->name, size);
    if (bx_scope_status() == BX_OK) self->inputs[0] = read_input(self, 0, path);
}

static void set_up_onnx(subject *self) {
    if (self->what->model)
        set_up_given_file(self);
    else
        set_up_exported_file(self);
}

static void run_onnx(bx_list inputs, bx_tensor **outputs, void *context) {
    bx_module_function(inputs, outputs, ((subject *)context)->model);
}

const workload_kind onnx_inference = {set_up_onnx, .run = run_onnx};
