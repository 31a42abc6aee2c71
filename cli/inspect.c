/* borax inspect */
#include "cli.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct table {
    bool json;
    bool has_values; /* a zoo model that was only named has none */
    int name_width;
} table;

typedef struct range {
    double min, max, mean, non_finite;
} range;

/* Of the finite elements, so that one NaN does not hide the rest. */
static range measure(bx_tensor *x) {
    range found = {NAN, NAN, NAN, 0};
    if (bx_numel(x) == 0) return found;
    if (bx_dtype_of(x) != BX_F32) x = bx_cast(x, bx_dtype_size(bx_dtype_of(x)) > 2 ? BX_F64 : BX_F32);
    bx_tensor *is_finite = bx_isfinite(x);
    double finite = bx_item(bx_sum(is_finite, NULL));
    found.non_finite = (double)bx_numel(x) - finite;
    if (finite > 0) {
        bool is_clean = found.non_finite == 0;
        found.min = bx_item(bx_min(is_clean ? x : bx_where(is_finite, x, bx_scalar(INFINITY)), NULL));
        found.max = bx_item(bx_max(is_clean ? x : bx_where(is_finite, x, bx_scalar(-INFINITY)), NULL));
        found.mean = bx_item(bx_sum(is_clean ? x : bx_where(is_finite, x, bx_scalar(0)), NULL)) / finite;
    }
    return found;
}

static void print_json_tensor(const table *self, const char *name, bx_tensor *x) {
    json_t *line = json_pack("{so ss so}", "name", text_value(name), "dtype", bx_dtype_name(bx_dtype_of(x)),
                             "shape", shape_value(bx_shape_of(x)));
    if (self->has_values) {
        range found = measure(x);
        set_member(line, "min", number_value(found.min));
        set_member(line, "max", number_value(found.max));
        set_member(line, "mean", number_value(found.mean));
        set_member(line, "non_finite", number_value(found.non_finite));
    }
    print_json(line);
}

static void print_text_tensor(const table *self, const char *name, bx_tensor *x) {
    char shape[200] = "";
    for (int i = 0, used = 0; i < bx_rank(x); i++)
        used +=
            snprintf(shape + used, sizeof shape - (size_t)used, "%s%" PRId64, i ? ", " : "", bx_dim(x, i));
    print_name(stdout, name);
    printf("%*s  %-5s  [%s]", self->name_width - (int)strlen(name), "", bx_dtype_name(bx_dtype_of(x)), shape);
    if (self->has_values && bx_numel(x) > 0) {
        range found = measure(x);
        int padding = strlen(shape) < 20 ? 20 - (int)strlen(shape) : 0;
        printf("%*s %12.6g %12.6g %12.6g", padding, "", found.min, found.max, found.mean);
        if (found.non_finite > 0) printf("  and %.0f not finite", found.non_finite);
    }
    putchar('\n');
}

static void print_tensor(const table *self, const char *name, bx_tensor *x) {
    bx_scope scope = bx_scope_begin();
    (self->json ? print_json_tensor : print_text_tensor)(self, name, x);
    if (bx_scope_end(scope) != BX_OK) bx_raise(bx_last_status(), bx_last_error());
}

static void widen_for(table *self, const char *name) {
    if (strlen(name) > (size_t)self->name_width) self->name_width = (int)strlen(name);
}

static void print_heading(table *self) {
    widen_for(self, "tensor");
    if (self->json) return;
    printf("%-*s  %-5s  %s", self->name_width, "tensor", "dtype", "shape");
    if (self->has_values) printf("%17s %12s %12s %12s", "", "min", "max", "mean");
    putchar('\n');
}

/* ---- Files ---- */

static void print_metadata(const bx_dict *dict, bool json) {
    for (size_t i = 0; i < bx_dict_metadata_count(dict); i++) {
        const char *key = bx_dict_metadata_key(dict, i), *value = bx_dict_metadata(dict, key);
        if (json) {
            print_json(json_pack("{so so}", "metadata", text_value(key), "value", text_value(value)));
        } else {
            print_name(stdout, key);
            printf(": ");
            print_name(stdout, value);
            putchar('\n');
        }
    }
}

static void inspect_dict(table *self, const bx_dict *dict) {
    int64_t elements = 0;
    for (size_t i = 0; i < bx_dict_count(dict); i++) widen_for(self, bx_dict_name(dict, i));
    print_heading(self);
    for (size_t i = 0; i < bx_dict_count(dict); i++) {
        bx_tensor *x = bx_dict_get(dict, bx_dict_name(dict, i));
        print_tensor(self, bx_dict_name(dict, i), x);
        elements += bx_numel(x);
    }
    if (!self->json) printf("\ntensors: %zu\nelements: %" PRId64 "\n", bx_dict_count(dict), elements);
    print_metadata(dict, self->json);
}

static void inspect_file(table *self, const char *path, const reading_flags *flags) {
    bx_tensor *array = read_array(&inspect_command, path, flags);
    bx_dict *dict = array ? bx_dict_new() : bx_read_weights(path, BX_OPTS(weights, .map = true));
    if (array) bx_dict_set(dict, strrchr(path, '/') ? strrchr(path, '/') + 1 : path, array);
    if (bx_scope_status() == BX_OK) inspect_dict(self, dict);
    bx_dict_free(dict);
}

/* ---- Models ---- */

static void print_json_layer(const bx_layer_info *layer, void *context) {
    (void)context;
    if (!layer->is_leaf && layer->depth > 0) return;
    print_json(json_pack("{so so so sI}", "layer", text_value(layer->path), "kind", text_value(layer->kind),
                         "shape", shape_value(layer->shape), "parameters", (json_int_t)layer->parameters));
}

static void print_variables(table *self, bx_module *model) {
    bx_list variables = bx_module_variables(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    const char *const *paths = bx_module_paths(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    for (size_t i = 0; i < variables.count; i++) widen_for(self, paths[i]);
    print_heading(self);
    for (size_t i = 0; i < variables.count; i++) print_tensor(self, paths[i], variables.items[i]);
}

static void print_layers(bx_module *model, bx_list inputs, bool json) {
    if (json) {
        bx_module_trace(model, inputs, print_json_layer, NULL);
        return;
    }
    printf("\nfor %s of shape", inputs.count == 1 ? "an input" : "inputs");
    for (size_t i = 0; i < inputs.count; i++) {
        putchar(' ');
        print_shape(bx_shape_of(inputs.items[i]));
    }
    puts(":");
    bx_module_summary(model, inputs, stdout, NULL);
}

static void inspect_model(table *self, bx_module *model, const arguments *given) {
    print_variables(self, model);
    bx_shape shape = bx_model_input_shape(model);
    if (shape.rank > 0)
        print_layers(model, BX_LIST(bx_zeros(shape, BX_OPTS(tensor, .dtype = given->dtype))), self->json);
}

/* The sample inputs are a guess, so a model that rejects them has not failed. */
static void inspect_onnx(table *self, bx_module *model) {
    print_onnx_interface(model, self->json);
    print_variables(self, model);
    bx_tensor **inputs = calloc(bx_module_input_count(model), sizeof(bx_tensor *));
    if (!inputs) exit(fail("out of memory"));
    bx_scope scope = bx_scope_begin();
    bx_list samples = {sample_onnx_inputs(model, inputs), inputs};
    if (bx_module_trace(model, samples, NULL, NULL) == BX_OK) print_layers(model, samples, self->json);
    if (bx_scope_end(scope) != BX_OK) note("the layers are not shown: %s", bx_last_error());
    free(inputs);
}

static int inspect(const command *self, int argc, char **argv) {
    const char *weights = NULL;
    reading_flags flags = {0};
    const option options[] = {
        {"weights", "FILE", "the model's weights", .text = &weights},
        READING_OPTIONS(&flags),
        {0},
    };
    arguments given = parse_arguments(self, options, argc, argv);
    const char *source = given.operands.items[0];
    bool exists = access(source, F_OK) == 0;
    bool is_data = has_extension(source, WEIGHT_EXTENSIONS " .npy .csv .tsv " IMAGE_EXTENSIONS);
    table view = {given.json, exists || is_data || weights || is_onnx(source)};
    if ((exists || is_data) && !is_folder(source) && !is_onnx(source)) {
        inspect_file(&view, source, &flags);
        return STATUS_DONE;
    }
    bx_module *model =
        view.has_values ? open_model(&given, source, weights, BX_CPU)
                        : bx_model_new(source, BX_OPTS(model, .dtype = given.dtype, .uninitialized = true));
    int status = bx_module_check(model) == BX_OK ? STATUS_DONE : fail_to_open_model();
    if (status == STATUS_DONE && is_onnx(source)) inspect_onnx(&view, model);
    if (status == STATUS_DONE && !is_onnx(source)) inspect_model(&view, model, &given);
    bx_module_free(model);
    return status;
}

const command inspect_command = {
    .name = "inspect",
    .summary = "show the tensors of a file, or the layers of a model",
    .usage = "[OPTION...] FILE_OR_MODEL",
    .description =
        "Lists the tensors of a safetensors, PyTorch, npy, CSV, IDX or image file, with their dtypes, "
        "shapes\n"
        "and value ranges. For a model or an .onnx file it adds each layer's output shape and parameter\n"
        "count. A zoo name is described without downloading its weights.",
    .least_operands = 1,
    .most_operands = 1,
    .run = inspect,
};
