#include "train/checkpoint.h"

#include "base/options.h"
#include "core/variable.h"
#include "train/optimizer.h"

#define VERSION_KEY "borax_checkpoint"
#define VERSION "1"
#define MODEL_STATE BX_OPTS(module_state, .prefix = "model.", .generators = true)

typedef struct variable_key {
    char text[32];
} variable_key;

static variable_key key_of(size_t index) {
    variable_key key;
    (void)snprintf(key.text, sizeof key.text, BXI_VARIABLE_PREFIX "%zu", index);
    return key;
}

static bx_status read_parts(bx_training_opts *parts, const bx_training_opts *given) {
    BXI_TRY(BXI_READ_OPTIONS(*parts, given));
    for (size_t i = 0; i < parts->variables.count; i++) {
        const bx_tensor *x = parts->variables.items ? parts->variables.items[i] : NULL;
        BXI_TRY(bxi_check_input(x));
        if (!bx_is_variable(x))
            return bxi_fail(BX_ERROR_ARGUMENT, "entry %zu of `variables` is a plain tensor", i);
    }
    if (parts->model || parts->optimizer || parts->loader || parts->variables.count) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "no model, optimiser, loader or variable is given");
}

/* ---- Saving ---- */

static bx_status store(bx_dict *dict, const bx_training_opts *parts) {
    BXI_TRY(bx_dict_set_metadata(dict, VERSION_KEY, VERSION));
    if (parts->model) BXI_TRY(bx_module_store(parts->model, dict, MODEL_STATE));
    if (parts->optimizer) BXI_TRY(bx_optimizer_store(parts->optimizer, dict, NULL));
    int64_t position = bx_loader_position(parts->loader);
    if (parts->loader)
        BXI_TRY(
            bx_dict_set(dict, BXI_POSITION_KEY, bx_from_host(&position, BX_RANK0, BX_OPTS(tensor, BX_I64))));
    for (size_t i = 0; i < parts->variables.count; i++)
        BXI_TRY(bx_dict_set(dict, key_of(i).text, parts->variables.items[i]));
    return BX_OK;
}

bx_dict *bxi_checkpoint_take(const bx_training_opts *parts) {
    bx_dict *dict = bx_dict_new();
    if (!dict || store(dict, parts) == BX_OK) return dict;
    bx_dict_free(dict);
    return NULL;
}

bx_status bx_training_save(const char *path, const bx_training_opts *parts) {
    bx_scope scope = bxi_scope_begin_op("training_save");
    bx_training_opts options;
    bx_dict *dict = read_parts(&options, parts) ? NULL : bxi_checkpoint_take(&options);
    if (dict) bx_write_safetensors(path, dict, NULL);
    bx_dict_free(dict);
    return bxi_scope_finish(scope);
}

/* ---- Loading ---- */

bx_dict *bxi_checkpoint_read(const char *path) {
    bx_dict *saved = bx_read_safetensors(path, NULL);
    const char *version = bx_dict_metadata(saved, VERSION_KEY);
    if (!saved || (version && !strcmp(version, VERSION))) return saved;
    if (version)
        bxi_raise(BX_ERROR_UNSUPPORTED,
                  "%s is a checkpoint of version %.16s, and Borax %s reads version " VERSION
                  ": upgrade Borax",
                  path, version, bx_version());
    else
        bxi_raise(BX_ERROR_FORMAT, "%s holds tensors, but is not a training checkpoint", path);
    bx_dict_free(saved);
    return NULL;
}

bx_tensor *bxi_checkpoint_entry(const bx_dict *saved, const char *name, bx_dtype dtype, bx_shape shape) {
    if (!bx_dict_has(saved, name)) {
        bxi_raise(BX_ERROR_FORMAT, "the checkpoint has no \"%s\"", name);
        return NULL;
    }
    bx_tensor *value = bx_dict_get(saved, name);
    if (bx_status_of(value) != BX_OK) return NULL;
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] < 0) shape.dims[axis] = value->array->shape.dims[axis];
    if (value->array->dtype == dtype && bxi_shape_equal(&value->array->shape, &shape)) return value;
    bxi_raise(BX_ERROR_FORMAT, "the checkpoint's \"%s\" is %s %s, where %s %s is needed", name,
              bx_dtype_name(value->array->dtype), BXI_SHAPE_TEXT(value->array->shape), bx_dtype_name(dtype),
              BXI_SHAPE_TEXT(shape));
    return NULL;
}

static bx_status read_position(const bx_dict *saved, int64_t *position) {
    bx_tensor *value = bxi_checkpoint_entry(saved, BXI_POSITION_KEY, BX_I64, BX_RANK0);
    if (!value || bx_to_host(value, position, sizeof *position)) return bx_last_status();
    if (*position >= 0 && *position <= INT64_MAX / 2) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's loader is at batch %lld", (long long)*position);
}

/* The model goes last, as a whole or not at all, and nothing can fail after it. */
bx_status bxi_checkpoint_restore(const bx_dict *saved, const bx_training_opts *parts) {
    int64_t position = 0;
    if (parts->loader) BXI_TRY(read_position(saved, &position));
    bxi_changes changes;
    BXI_TRY(bxi_changes_begin(&changes, parts->optimizer, parts->variables.count));
    for (size_t i = 0; i < parts->variables.count; i++) {
        bx_tensor *variable = parts->variables.items[i];
        const bxi_array *wanted = variable->array;
        bx_tensor *value = bxi_checkpoint_entry(saved, key_of(i).text, wanted->dtype, wanted->shape);
        if (value) bxi_changes_add(&changes, variable, bx_to_device(value, wanted->device));
        BXI_TRY(bx_scope_status());
    }
    if (parts->optimizer) {
        BXI_TRY(bxi_optimizer_fit_state(parts->optimizer));
        BXI_TRY(bxi_optimizer_stage_load(parts->optimizer, saved, &changes));
    }
    if (parts->model) BXI_TRY(bx_module_restore(parts->model, saved, MODEL_STATE));
    bxi_changes_commit(&changes);
    return parts->loader ? bx_loader_seek(parts->loader, position) : bx_scope_status();
}

bx_status bx_training_load(const char *path, const bx_training_opts *parts) {
    bx_scope scope = bxi_scope_begin_op("training_load");
    bx_training_opts options;
    bx_dict *saved = read_parts(&options, parts) ? NULL : bxi_checkpoint_read(path);
    if (saved) bxi_checkpoint_restore(saved, &options);
    bx_dict_free(saved);
    return bxi_scope_finish(scope);
}
