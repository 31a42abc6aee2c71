/* Modules that only arrange other modules or functions. */
#include "nn/containers.h"

#include "base/options.h"
#include "nn/quantiser.h"

#include <borax/elementwise.h>
#include <borax/shape.h>

static bx_module *add_all(bx_module *self, bx_modules children) {
    if (children.count && !children.items)
        return bx_module_fail(self, BX_ERROR_ARGUMENT, "the list of layers is NULL");
    for (size_t i = 0; i < children.count; i++) bx_module_add(self, NULL, children.items[i]);
    return self;
}

/* ---- Chain ---- */

bx_tensor *bxi_run_children(bx_module *self, bx_tensor *x, size_t first, size_t stop) {
    for (size_t i = first; i < stop && !bxi_failed(); i++) {
        bx_tensor *y = bx_forward(self->children[i].module, x);
        if (i > first) bx_free(x);
        x = y;
    }
    return x;
}

static bx_tensor *chain_forward(bx_module *self, bx_tensor *x) {
    return bxi_run_children(self, x, 0, self->child_count);
}

bx_module *bx_nn_chain(bx_modules layers) {
    return add_all(bx_module_new("Chain", BX_OPTS(module, .forward = chain_forward)), layers);
}

/* ---- Joining branches ---- */

static bx_tensor *join(const bx_module *self, bx_list parts) {
    const bx_nn_join_opts *opts = self->config;
    if (bxi_failed()) return NULL;
    if (opts->function) return opts->function(parts, opts->context);
    if (opts->join == BX_JOIN_CONCAT) return bx_concat(parts, (int)bxi_value_or(opts->axis, 1));
    bx_tensor *(*combine)(bx_tensor *, bx_tensor *) = bx_add;
    if (opts->join != BX_JOIN_ADD) combine = opts->join == BX_JOIN_MUL ? bx_mul : bx_maximum;
    bx_tensor *result = parts.items[0];
    for (size_t i = 1; i < parts.count; i++) result = combine(result, parts.items[i]);
    return result;
}

static bx_module *new_junction(const char *kind, bx_module_opts module, const bx_nn_join_opts *opts) {
    bx_nn_join_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    if ((unsigned)options.join > BX_JOIN_CONCAT)
        return bxi_module_reject(kind, "%d is not a join", options.join);
    module.config = &options;
    module.config_size = sizeof options;
    return bx_module_new(kind, &module);
}

static bx_status check_input_per_branch(const bx_module *self, bx_list inputs) {
    if (self->child_count == 0) return bxi_fail(BX_ERROR_ARGUMENT, "%s has no layers", self->kind);
    if (inputs.count == 1 || inputs.count == self->child_count) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "%s takes one input, or one for each of its %zu layers, not %zu",
                    self->kind, self->child_count, inputs.count);
}

static bx_tensor *input_for(bx_list inputs, size_t branch) {
    return inputs.items[inputs.count == 1 ? 0 : branch];
}

static void parallel_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    bx_tensor **parts = check_input_per_branch(self, inputs) ? NULL : bxi_scope_tensors(self->child_count);
    for (size_t i = 0; parts && i < self->child_count && !bxi_failed(); i++)
        parts[i] = bx_forward(self->children[i].module, input_for(inputs, i));
    if (parts) outputs[0] = join(self, (bx_list){self->child_count, parts});
}

static bx_module *new_parallel(const char *kind, bx_modules branches, const bx_nn_join_opts *opts) {
    bx_module *self = new_junction(kind, *BX_OPTS(module, .forward_many = parallel_forward), opts);
    if (!self->error) self->has_input_per_child = true;
    return add_all(self, branches);
}

bx_module *bx_nn_parallel(bx_modules branches, const bx_nn_join_opts *opts) {
    return new_parallel("Parallel", branches, opts);
}

bx_module *bx_nn_maxout(bx_modules branches) {
    return new_parallel("Maxout", branches, BX_OPTS(nn_join, .join = BX_JOIN_MAX));
}

/* The weight of the layer that reads a skip connection's input, if only chains lie around it. Or NULL. */
static const bx_tensor *first_weight(const bx_module *skip) {
    const bx_module *layer = skip->child_count ? skip->children[0].module : skip;
    while (layer->opts.forward == chain_forward && layer->child_count) layer = layer->children[0].module;
    bool is_product = layer->slot_count && (!strcmp(layer->kind, "Conv") || !strcmp(layer->kind, "Dense"));
    return is_product ? layer->slots[0].variable : NULL;
}

static bx_tensor *skip_forward(bx_module *self, bx_tensor *x) {
    bx_tensor *y = chain_forward(self, x);
    return join(self, BX_LIST(y, bxi_shortcut_around(first_weight(self), x)));
}

bx_module *bx_nn_skip(bx_module *layer, const bx_nn_join_opts *opts) {
    bx_module *self = new_junction("SkipConnection", *BX_OPTS(module, .forward = skip_forward), opts);
    return bx_module_add(self, layer && layer->next_name ? NULL : "", layer);
}

static void fusion_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    if (check_input_per_branch(self, inputs)) return;
    for (size_t i = 0; i < count && !bxi_failed(); i++) {
        bx_tensor *x = input_for(inputs, i);
        outputs[i] =
            bx_forward(self->children[i].module, i == 0 ? x : join(self, BX_LIST(outputs[i - 1], x)));
    }
}

bx_module *bx_nn_pairwise_fusion(bx_modules layers, const bx_nn_join_opts *opts) {
    bx_module *self = new_junction("PairwiseFusion", *BX_OPTS(module, .forward_many = fusion_forward), opts);
    if (!self->error) self->has_input_per_child = self->has_output_per_child = true;
    return add_all(self, layers);
}

/* ---- Checkpointing ---- */

typedef struct wrapped_call {
    bx_module *layer;
    bx_list inputs;
    size_t output_count;
} wrapped_call;

/* A transform takes no NULL input, so the absent ones are put back here. */
static void run_wrapped(bx_list present, bx_tensor **outputs, void *context) {
    const wrapped_call *call = context;
    bx_tensor **inputs = bxi_scope_tensors(call->inputs.count);
    if (!inputs) return;
    for (size_t i = 0, next = 0; i < call->inputs.count; i++)
        if (call->inputs.items[i]) inputs[i] = present.items[next++];
    bx_forward_many(call->layer, (bx_list){call->inputs.count, inputs}, outputs, call->output_count);
}

static void checkpoint_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    bx_tensor **present = bxi_scope_tensors(inputs.count);
    size_t present_count = 0;
    for (size_t i = 0; present && i < inputs.count; i++)
        if (inputs.items[i]) present[present_count++] = inputs.items[i];
    wrapped_call call = {bx_module_child_at(self, 0), inputs, count};
    if (present)
        bx_checkpoint(run_wrapped, &call, (bx_list){present_count, present}, outputs, count, self->config);
}

bx_module *bx_nn_checkpoint(bx_module *layer, const bx_checkpoint_opts *opts) {
    if (!layer) return bxi_module_reject("Checkpoint", "the layer is NULL");
    bx_checkpoint_opts options;
    bx_module *self =
        BXI_READ_OPTIONS(options, opts)
            ? bxi_module_error()
            : bx_module_new("Checkpoint",
                            BX_OPTS(module, .forward_many = checkpoint_forward, BX_CONFIG(options),
                                    .input_count = bx_module_input_count(layer),
                                    .output_count = bx_module_output_count(layer)));
    return bx_module_add(self, layer->next_name ? NULL : "", layer);
}

/* ---- Functions ---- */

static bx_tensor *activation_forward(bx_module *self, bx_tensor *x) {
    return (*(const bx_activation *)self->config)(x);
}

bx_module *bxi_function_layer(const char *kind, bx_activation function) {
    if (!function) return bxi_module_reject(kind, "the function is NULL");
    return BXI_LAYER(kind, activation_forward, function);
}

bx_module *bx_nn_activation(bx_activation function) {
    return bxi_function_layer("Activation", function);
}

typedef struct closure {
    bx_unary_function function;
    void *context;
} closure;

static bx_tensor *closure_forward(bx_module *self, bx_tensor *x) {
    const closure *call = self->config;
    return call->function(x, call->context);
}

bx_module *bx_nn_function(bx_unary_function function, void *context) {
    if (!function) return bxi_module_reject("Function", "the function is NULL");
    closure call = {function, context};
    return BXI_LAYER("Function", closure_forward, call);
}

static bx_tensor *unchanged(bx_tensor *x) {
    return x;
}

bx_module *bx_nn_identity(void) {
    return bxi_function_layer("Identity", unchanged);
}

static bx_tensor *flatten_samples(bx_tensor *x) {
    return bx_flatten(x, 1, -1);
}

bx_module *bx_nn_flatten(void) {
    return bxi_function_layer("Flatten", flatten_samples);
}

/* A size of -1 is worked out from one sample's shape, since an empty batch would leave it undetermined. */
static bx_tensor *reshape_forward(bx_module *self, bx_tensor *x) {
    bx_shape sample = bx_shape_of(x);
    int64_t samples = bx_dim(x, 0);
    if (bxi_failed()) return NULL;
    bxi_shape_remove(&sample, 0);
    bx_shape shape =
        bx_shape_of(bx_unsqueeze(bx_reshape(bx_zeros(sample, NULL), *(const bx_shape *)self->config), 0));
    shape.dims[0] = samples;
    return bxi_failed() ? NULL : bx_reshape(x, shape);
}

bx_module *bx_nn_reshape(bx_shape shape) {
    if (shape.rank < 0 || shape.rank >= BX_MAX_RANK)
        return bxi_module_reject("Reshape", "a sample cannot have %d axes", shape.rank);
    return BXI_LAYER("Reshape", reshape_forward, shape);
}
