/* Normalisation layers, and weight normalisation. */
#include "nn/module.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/text.h"
#include "ops/norm_primitives.h"

#include <borax/elementwise.h>
#include <borax/layers.h>
#include <borax/norm.h>
#include <borax/reduce.h>
#include <borax/shape.h>

#include <inttypes.h>
#include <string.h>

typedef struct settings {
    bx_norm_opts norm;
    int64_t groups;
    bxi_peers peers;
} settings;

/* Counts the changes of any batch norm's peers, so that a plan from before one is traced again. */
static bxi_flag changes_of_peers = {{.references = 1}};

static void release_settings(void *config) {
    bxi_release(((settings *)config)->peers.group);
}

static void own_settings(bx_module *copy) {
    bxi_retain(((settings *)copy->config)->peers.group);
}

typedef struct norm_kind {
    const char *name;
    bx_tensor *(*forward)(bx_module *self, bx_tensor *x);
    bool is_affine, has_bias, may_track, tracks; /* by default */
    bool is_over_last_axes;
} norm_kind;

static void declare_constant(bx_module *self, const char *name, bx_shape shape, bx_role role, double value) {
    bx_module_declare(self, name, shape,
                      BX_OPTS(module_declare, .role = role, .init = BX_INIT(CONSTANT, .value = value)));
}

static bx_module *new_norm(norm_kind kind, bx_shape shape, int64_t groups, const bx_nn_norm_opts *opts) {
    bx_nn_norm_opts options;
    if (BXI_READ_OPTIONS(options, opts) || bxi_shape_check(&shape)) return bxi_module_error();
    bool tracks = bxi_value_or(options.track_statistics, kind.tracks) != 0;
    if (tracks && !kind.may_track) return bxi_module_reject(kind.name, "it keeps no running statistics");
    if (options.axes.count && options.axes.count != shape.rank)
        return bxi_module_reject(kind.name, "%d axes do not fit the shape %s", options.axes.count,
                                 BXI_SHAPE_TEXT(shape));
    settings config = {{sizeof config.norm, options.epsilon, options.momentum, false, options.axes}, groups};
    for (int i = 0; kind.is_over_last_axes && !options.axes.count && i < shape.rank; i++)
        config.norm.axes.at[config.norm.axes.count++] = i - shape.rank;

    bx_module *self = bx_module_new(
        kind.name, BX_OPTS(module, .forward = kind.forward, BX_CONFIG(config), .release = release_settings));
    if (!self->error) self->own_config = own_settings;
    if (bxi_value_or(options.affine, kind.is_affine) != 0) {
        declare_constant(self, "weight", shape, BX_ROLE_PARAMETER, 1);
        if (kind.has_bias && !options.no_bias) declare_constant(self, "bias", shape, BX_ROLE_PARAMETER, 0);
    }
    if (tracks) {
        declare_constant(self, "running_mean", shape, BX_ROLE_BUFFER, 0);
        declare_constant(self, "running_var", shape, BX_ROLE_BUFFER, 1);
        bx_module_declare(self, "num_batches_tracked", BX_RANK0,
                          BX_OPTS(module_declare, .role = BX_ROLE_BUFFER, .dtype = BX_I64,
                                  .init = BX_INIT(CONSTANT), .optional = true));
    }
    return self;
}

/* The options for this call of a layer that may have running statistics. */
static bx_norm_opts options_for_mode(const bx_module *self) {
    bx_norm_opts norm = ((const settings *)self->config)->norm;
    norm.training = !bx_module_variable(self, "running_mean") || bx_module_mode(self) == BX_MODE_TRAIN;
    return norm;
}

static bx_tensor *batch_norm_forward(bx_module *self, bx_tensor *x) {
    bx_norm_opts norm = options_for_mode(self);
    if (norm.training) bxi_flag_read(&changes_of_peers);
    bx_tensor *y =
        bxi_batch_norm_among(&((const settings *)self->config)->peers, x, bx_module_variable(self, "weight"),
                             bx_module_variable(self, "bias"), bx_module_variable(self, "running_mean"),
                             bx_module_variable(self, "running_var"), &norm);
    bx_tensor *batches = norm.training ? bx_module_variable(self, "num_batches_tracked") : NULL;
    if (batches && !bxi_failed()) bx_assign(batches, bx_add(batches, bx_integer(1)));
    return y;
}

static bx_status set_peers(bx_module *module, const char *path, void *peers) {
    (void)path;
    if (module->opts.forward != batch_norm_forward) return BX_OK;
    settings *config = module->config;
    bxi_object *before = config->peers.group;
    config->peers = *(const bxi_peers *)peers;
    if (bxi_retain(config->peers.group) != before) changes_of_peers.value++;
    bxi_release(before);
    return BX_OK;
}

bx_status bxi_module_set_peers(bx_module *root, bxi_peers *peers) {
    return bxi_module_walk(root, set_peers, peers);
}

bx_module *bx_nn_batch_norm(int64_t channels, const bx_nn_norm_opts *opts) {
    norm_kind kind = {"BatchNorm",      batch_norm_forward, .is_affine = true,
                      .has_bias = true, .may_track = true,  .tracks = true};
    return new_norm(kind, BX_SHAPE(channels), 0, opts);
}

static bx_tensor *instance_norm_forward(bx_module *self, bx_tensor *x) {
    bx_norm_opts norm = options_for_mode(self);
    return bx_instance_norm(x, bx_module_variable(self, "weight"), bx_module_variable(self, "bias"),
                            bx_module_variable(self, "running_mean"), bx_module_variable(self, "running_var"),
                            &norm);
}

bx_module *bx_nn_instance_norm(int64_t channels, const bx_nn_norm_opts *opts) {
    norm_kind kind = {"InstanceNorm", instance_norm_forward, .has_bias = true, .may_track = true};
    return new_norm(kind, BX_SHAPE(channels), 0, opts);
}

static bx_tensor *group_norm_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_group_norm(x, bx_module_variable(self, "weight"), bx_module_variable(self, "bias"),
                         config->groups, &config->norm);
}

bx_module *bx_nn_group_norm(int64_t channels, int64_t groups, const bx_nn_norm_opts *opts) {
    if (groups < 1 || channels % groups)
        return bxi_module_reject("GroupNorm", "%" PRId64 " channels do not make %" PRId64 " equal groups",
                                 channels, groups);
    norm_kind kind = {"GroupNorm", group_norm_forward, .is_affine = true, .has_bias = true};
    return new_norm(kind, BX_SHAPE(channels), groups, opts);
}

static bx_tensor *layer_norm_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_layer_norm(x, bx_module_variable(self, "weight"), bx_module_variable(self, "bias"),
                         &config->norm);
}

bx_module *bx_nn_layer_norm(bx_shape shape, const bx_nn_norm_opts *opts) {
    norm_kind kind = {"LayerNorm", layer_norm_forward, .is_affine = true, .has_bias = true,
                      .is_over_last_axes = true};
    return new_norm(kind, shape, 0, opts);
}

static bx_tensor *rms_norm_forward(bx_module *self, bx_tensor *x) {
    const settings *config = self->config;
    return bx_rms_norm(x, bx_module_variable(self, "weight"), &config->norm);
}

bx_module *bx_nn_rms_norm(bx_shape shape, const bx_nn_norm_opts *opts) {
    norm_kind kind = {"RMSNorm", rms_norm_forward, .is_affine = true, .is_over_last_axes = true};
    return new_norm(kind, shape, 0, opts);
}

/* ---- Weight normalisation ---- */

/* The norm of `direction` over each axis along which `shape` has size 1. */
static bx_tensor *lengths_of(bx_tensor *direction, bx_shape shape) {
    bx_reduce_opts over = {sizeof over, .keep_axes = true};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dims[axis] == 1) over.axes.at[over.axes.count++] = axis;
    return over.axes.count ? bx_vector_norm(direction, &over) : bx_abs(direction);
}

static bx_tensor *initial_lengths(bx_tensor *generator, bx_shape shape, void *direction) {
    (void)generator;
    return lengths_of(direction, shape);
}

/*
 * Adds weight norm's NAME_g. It starts as the norms of NAME_v, so that the weight is unchanged: at once if
 * that has a value, and otherwise when it is initialised.
 */
static void add_lengths(bx_module *layer, const char *name, bx_shape shape, bx_tensor *direction) {
    if (bxi_has_value(direction)) {
        bx_module_register(layer, name, lengths_of(direction, shape), BX_ROLE_PARAMETER);
        return;
    }
    bx_tensor *length = bxi_variable_placeholder(bx_dtype_of(direction), bx_device_of(direction), &shape);
    if (bx_module_register(layer, name, length, BX_ROLE_PARAMETER))
        bx_module_set_init(layer, NULL, name,
                           BX_INIT(FUNCTION, .function = initial_lengths, .context = direction));
    bx_free(length);
}

static bx_tensor *part_of(const bx_module *module, const char *name, char suffix) {
    size_t length = strlen(name);
    for (size_t i = 0; i < module->slot_count; i++) {
        const char *own = module->slots[i].name;
        if (strncmp(own, name, length) == 0 && strcmp(own + length, (const char[]){'_', suffix, '\0'}) == 0)
            return module->slots[i].variable;
    }
    return NULL;
}

static bx_tensor *derive_weight(const bx_module *module, const char *name) {
    bx_tensor *direction = part_of(module, name, 'v'), *length = part_of(module, name, 'g');
    if (!direction || !length) return NULL;
    bx_scope scope = bxi_scope_begin_op("weight_norm");
    return bx_scope_return(scope,
                           bx_mul(direction, bx_div(length, lengths_of(direction, bx_shape_of(length)))));
}

static void split_weight(bx_module *layer, const char *name, int axis) {
    bx_module *owner = NULL;
    bxi_slot *slot = bxi_module_slot(layer, name, &owner);
    if (!slot || owner != layer || slot->role != BX_ROLE_PARAMETER) {
        bxi_raise(BX_ERROR_INDEX, "%s has no parameter '%s' of its own", layer->kind, name ? name : "(null)");
        return;
    }
    bx_tensor *direction = slot->variable;
    bx_shape shape = bx_shape_of(direction);
    if (bxi_axis_resolve(&axis, shape.rank)) return;
    for (int i = 0; i < shape.rank; i++)
        if (i != axis) shape.dims[i] = 1;

    char *direction_name = bxi_format("%s_v", name), *length_name = bxi_format("%s_g", name);
    if (direction_name && length_name && !bxi_module_rename_slot(layer, slot, direction_name)) {
        layer->derive = derive_weight;
        add_lengths(layer, length_name, shape, direction);
    }
    free(direction_name);
    free(length_name);
}

bx_module *bx_nn_weight_norm(bx_module *layer, const char *name, int axis) {
    if (bxi_module_check(layer)) return layer ? layer : bxi_module_error();
    bx_scope scope = bxi_scope_begin_op("weight_norm");
    split_weight(layer, name, axis);
    return bxi_scope_finish(scope) ? bxi_module_poison(layer) : layer;
}
