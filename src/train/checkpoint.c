#include "train/checkpoint.h"

#include "base/options.h"
#include "core/variable.h"
#include "data/loader.h"
#include "formats/dict.h"
#include "train/optimizer.h"

#include <inttypes.h>

#define VERSION_KEY "borax_checkpoint"
#define ORDER_KEY "loader.order"

static const char *variable_key(const bx_training_opts *parts, size_t index) {
    char name[32];
    (void)snprintf(name, sizeof name, BXI_VARIABLE_PREFIX "%zu", index);
    return bxi_prefixed(parts->prefix, name);
}

static bx_module_state_opts model_options(const bx_training_opts *parts) {
    return *BX_OPTS(module_state, .prefix = bxi_prefixed(parts->prefix, "model."), .generators = true);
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

static bx_status store_entry(bx_dict *dict, const char *key, uint64_t owner, bx_tensor *value) {
    if (!key) return BX_ERROR_MEMORY;
    BXI_TRY(bxi_dict_claim(dict, key, owner));
    return bx_dict_set(dict, key, value);
}

static bx_status store_loader(bx_dict *dict, const bx_training_opts *parts) {
    const bx_tensor_opts *i64 = BX_OPTS(tensor, BX_I64);
    uint64_t owner = (uintptr_t)parts->loader;
    int64_t position = bx_loader_position(parts->loader), order[BXI_ORDER_COUNT];
    bxi_loader_order(parts->loader, order);
    BXI_TRY(store_entry(dict, bxi_prefixed(parts->prefix, BXI_POSITION_KEY), owner,
                        bx_from_host(&position, BX_RANK0, i64)));
    return store_entry(dict, bxi_prefixed(parts->prefix, ORDER_KEY), owner,
                       bx_from_host(order, BX_SHAPE(BXI_ORDER_COUNT), i64));
}

static bx_status store(bx_dict *dict, const bx_training_opts *parts) {
    bx_module_state_opts for_model = model_options(parts);
    BXI_TRY(bx_scope_status());
    if (parts->optimizer) BXI_TRY(bxi_optimizer_check_unswapped(parts->optimizer, "save"));
    BXI_TRY(bx_dict_set_metadata(dict, VERSION_KEY, BXI_TRAINING_FORMAT));
    if (parts->model) BXI_TRY(bx_module_store(parts->model, dict, &for_model));
    if (parts->optimizer)
        BXI_TRY(
            bx_optimizer_store(parts->optimizer, dict, BX_OPTS(optimizer_state, .prefix = parts->prefix)));
    if (parts->loader) BXI_TRY(store_loader(dict, parts));
    for (size_t i = 0; i < parts->variables.count; i++) {
        bx_tensor *variable = parts->variables.items[i];
        BXI_TRY(store_entry(dict, variable_key(parts, i), variable->variable->id, variable));
    }
    return BX_OK;
}

bx_status bx_training_store(bx_dict *dict, const bx_training_opts *parts) {
    bx_scope scope = bxi_scope_begin_op("training_store");
    bx_training_opts options;
    if (!read_parts(&options, parts)) store(dict, &options);
    return bxi_scope_finish(scope);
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

static bx_status check_version(const bx_dict *saved, const char *source) {
    const char *version = bx_dict_metadata(saved, VERSION_KEY);
    if (version) return bxi_check_training_format(source, version);
    return bxi_fail(BX_ERROR_FORMAT, "%s holds tensors, but is not a training checkpoint", source);
}

bx_dict *bxi_checkpoint_read(const char *path) {
    bx_dict *saved = bx_read_safetensors(path, NULL);
    if (!saved || check_version(saved, path) == BX_OK) return saved;
    bx_dict_free(saved);
    return NULL;
}

bx_tensor *bxi_checkpoint_entry(const bx_dict *saved, const char *name, bx_dtype dtype, bx_shape shape) {
    if (!name) return NULL;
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

static bx_status read_position(const bx_dict *saved, const char *prefix, int64_t *position) {
    bx_tensor *value = bxi_checkpoint_entry(saved, bxi_prefixed(prefix, BXI_POSITION_KEY), BX_I64, BX_RANK0);
    if (!value || bx_to_host(value, position, sizeof *position)) return bx_last_status();
    if (*position >= 0 && *position <= INT64_MAX / 2) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "the checkpoint's loader is at batch %lld", (long long)*position);
}

/* The model goes last, as a whole or not at all, and nothing can fail after it. */
bx_status bxi_checkpoint_restore(const bx_dict *saved, const bx_training_opts *parts) {
    int64_t position = 0;
    if (parts->loader) BXI_TRY(read_position(saved, parts->prefix, &position));
    bxi_changes changes;
    BXI_TRY(bxi_changes_begin(&changes, parts->optimizer, parts->variables.count));
    for (size_t i = 0; i < parts->variables.count; i++) {
        bx_tensor *variable = parts->variables.items[i];
        const bxi_array *wanted = variable->array;
        bx_tensor *value = bxi_checkpoint_entry(saved, variable_key(parts, i), wanted->dtype, wanted->shape);
        if (value) bxi_changes_add(&changes, variable, bx_to_device(value, wanted->device));
        BXI_TRY(bx_scope_status());
    }
    if (parts->optimizer) {
        BXI_TRY(bxi_optimizer_fit_state(parts->optimizer));
        BXI_TRY(bxi_optimizer_stage_load(parts->optimizer, saved, parts->prefix, &changes));
    }
    bx_module_state_opts for_model = model_options(parts);
    BXI_TRY(bx_scope_status());
    if (parts->model) BXI_TRY(bx_module_restore(parts->model, saved, &for_model));
    bxi_changes_commit(&changes);
    return parts->loader ? bx_loader_seek(parts->loader, position) : bx_scope_status();
}

/* A position means the same only to a loader that makes the same batches. Format 1 did not record them. */
static bx_status check_loader(const bx_dict *saved, const bx_training_opts *parts) {
    static const char *const names[BXI_ORDER_COUNT] = {
        [BXI_ORDER_SAMPLES] = "a sample count of",
        [BXI_ORDER_BATCH] = "batch",
        [BXI_ORDER_SHUFFLE] = "shuffle",
        [BXI_ORDER_DROP_LAST] = "drop_last",
        [BXI_ORDER_SEED] = "seed",
        [BXI_ORDER_SUBSET] = "samples whose indices hash to",
    };
    const char *key = bxi_prefixed(parts->prefix, ORDER_KEY);
    if (!parts->loader || !bx_dict_has(saved, key)) return bx_scope_status();
    int64_t then[BXI_ORDER_COUNT], now[BXI_ORDER_COUNT];
    bx_tensor *order = bxi_checkpoint_entry(saved, key, BX_I64, BX_SHAPE(BXI_ORDER_COUNT));
    if (!order || bx_to_host(order, then, sizeof then)) return bx_last_status();
    bxi_loader_order(parts->loader, now);
    for (int i = 0; i < BXI_ORDER_COUNT; i++)
        if (then[i] != now[i])
            return bxi_fail(BX_ERROR_FORMAT,
                            "the saved position is that of a loader with %s %" PRIu64
                            ", but this one has %" PRIu64
                            ": make the loader as it was, or load without it and call bx_loader_seek",
                            names[i], (uint64_t)then[i], (uint64_t)now[i]);
    return BX_OK;
}

bx_status bx_training_restore(const bx_dict *dict, const bx_training_opts *parts) {
    bx_scope scope = bxi_scope_begin_op("training_restore");
    bx_training_opts options;
    if (!dict)
        bxi_raise(BX_ERROR_ARGUMENT, "the dictionary is NULL");
    else if (!read_parts(&options, parts) && !check_version(dict, "the dictionary") &&
             !check_loader(dict, &options) && !bxi_checkpoint_restore(dict, &options) && options.optimizer)
        options.optimizer->restored_from = dict;
    return bxi_scope_finish(scope);
}

bx_status bx_training_load(const char *path, const bx_training_opts *parts) {
    bx_scope scope = bxi_scope_begin_op("training_load");
    bx_training_opts options;
    bx_dict *saved = read_parts(&options, parts) ? NULL : bxi_checkpoint_read(path);
    if (saved && !check_loader(saved, &options)) bxi_checkpoint_restore(saved, &options);
    bx_dict_free(saved);
    return bxi_scope_finish(scope);
}
