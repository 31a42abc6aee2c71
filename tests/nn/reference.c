/* Each layer against what PyTorch's computes, from tests/data/layers.py: names, outputs, gradients and state.
 */
#include "nn/modules.h"

#include <string.h>

enum {
    MOST_TENSORS = 24,
    KEY_CAPACITY = 128
};

typedef struct layer_case {
    const char *name;
    bx_mode mode;
    bx_module *(*build)(void);
} layer_case;

typedef struct trial {
    const char *name;
    const bx_dict *expected;
    bx_dtype dtype;
    bx_device device;
    bx_module *module;
} trial;

/* The fixture's tensor as the trial takes it, or NULL. */
static bx_tensor *fixture(const trial *self, const char *group, const char *name) {
    char key[KEY_CAPACITY];
    (void)snprintf(key, sizeof key, "%s/%s%s", self->name, group, name);
    if (!bx_dict_has(self->expected, key)) return NULL;
    bx_tensor *x = bx_to_device(bx_dict_get(self->expected, key), self->device);
    return bx_dtype_is_float(bx_dtype_of(x)) ? bx_cast(x, self->dtype) : x;
}

static const char *digit(size_t value) {
    static const char *const digits[] = {"0", "1", "2", "3"};
    return digits[value];
}

static void compare(const trial *self, bx_tensor *x, const char *group, const char *name) {
    bx_tensor *expected = fixture(self, group, name);
    if (!expected) test_fail("PyTorch has no %s%s", group, name);
    assert_kind(x, bx_dtype_of(expected), self->device, bx_shape_of(expected));
    check_matches(__FILE__, __LINE__, name, x, host_read(expected), self->dtype == BX_F64 ? 1e-10 : 1e-4);
}

/* Gives the outputs, and then the gradients of the parameters and of the input if that is a float. */
static void evaluate(bx_list given, bx_tensor **results, void *context) {
    const trial *self = context;
    bx_tensor *inputs[MOST_TENSORS] = {given.items[0]}, *upstream[MOST_TENSORS], *targets[MOST_TENSORS] = {0};
    size_t input_count = bx_module_input_count(self->module),
           output_count = bx_module_output_count(self->module);
    for (size_t i = 1; i < input_count; i++) inputs[i] = fixture(self, "input", digit(i));
    bx_list parameters = bx_module_parameters(self->module);
    size_t count = parameters.count;
    for (size_t i = 0; i < count; i++) targets[i] = parameters.items[i];
    if (bx_dtype_is_float(bx_dtype_of(inputs[0]))) targets[count++] = inputs[0];

    bx_tape *tape = bx_record((bx_list){count, targets});
    bx_forward_many(self->module, (bx_list){input_count, inputs}, results, output_count);
    for (size_t i = 0; i < output_count; i++) upstream[i] = bx_cos(fixture(self, "output", digit(i)));
    bx_grads *grads =
        bx_pullback(tape, (bx_list){output_count, results}, (bx_list){output_count, upstream}, NULL);
    for (size_t i = 0; i < count; i++) results[output_count + i] = bx_grad(grads, targets[i]);
    bx_module_trace(self->module, (bx_list){input_count, inputs}, NULL, NULL);
}

static void run_trial(trial *self, const layer_case *layer, bool is_compiled) {
    char prefix[KEY_CAPACITY];
    (void)snprintf(prefix, sizeof prefix, "%s/state/", layer->name);
    bx_module *module = self->module = scoped(layer->build());
    bx_module_to_dtype(module, self->dtype);
    bx_module_to_device(module, self->device);
    bx_module_set_mode(module, layer->mode);
    assert_ok(bx_module_restore(module, self->expected, BX_OPTS(module_state, .prefix = prefix)));

    bx_tensor *x = fixture(self, "input", "0"), *results[MOST_TENSORS] = {0};
    size_t outputs = bx_module_output_count(module), parameters = bx_module_parameters(module).count;
    bool is_float = bx_dtype_is_float(bx_dtype_of(x));
    bx_compiled *compiled =
        is_compiled ? bx_compile(evaluate, self, outputs + parameters + is_float, NULL) : NULL;
    if (compiled)
        bx_call(compiled, BX_LIST(x), results);
    else
        evaluate(BX_LIST(x), results, self);
    bx_compiled_free(compiled);
    assert_ok(bx_scope_status());

    for (size_t i = 0; i < outputs; i++) compare(self, results[i], "output", digit(i));
    for (size_t i = 0; i < parameters; i++)
        compare(self, results[outputs + i], "grad/", bx_module_paths(module, BX_ROLE_PARAMETER)[i]);
    if (is_float) compare(self, results[outputs + parameters], "grad/", "input");
    bx_list buffers = bx_module_variables(module, BX_ROLE_BUFFER);
    for (size_t i = 0; i < buffers.count; i++)
        compare(self, buffers.items[i], "after/", bx_module_paths(module, BX_ROLE_BUFFER)[i]);
}

static void run_case(bx_device device, const void *data) {
    const layer_case *layer = data;
    bx_dict *expected = bx_read_safetensors(test_source_path("tests/data/layers.safetensors"), NULL);
    require(expected);
    run_trial(&(trial){layer->name, expected, BX_F64, device}, layer, false);
    run_trial(&(trial){layer->name, expected, BX_F32, device}, layer, false);
    run_trial(&(trial){layer->name, expected, BX_F32, device}, layer, true);
    bx_dict_free(expected);
}

#define CASE(name, mode, module)                                                                             \
    static bx_module *build_##name(void) {                                                                   \
        return module;                                                                                       \
    }                                                                                                        \
    __attribute__((constructor)) static void register_##name(void) {                                         \
        static const layer_case layer = {#name, mode, build_##name};                                         \
        test_register(__FILE__, #name, TEST_EACH_DEVICE, run_case, &layer);                                  \
    }

CASE(dense, BX_MODE_EVAL, bx_nn_dense(3, 2, NULL))
CASE(bilinear, BX_MODE_EVAL, bx_nn_bilinear(3, 2, 4, NULL))
CASE(conv1d, BX_MODE_EVAL,
     bx_nn_conv(2, 3, BX_SHAPE(3), BX_OPTS(conv, .dilation = {2}), BX_OPTS(nn_layer, .no_bias = true)))
CASE(conv2d, BX_MODE_EVAL,
     bx_nn_conv(4, 2, BX_SHAPE(3, 2), BX_OPTS(conv, .stride = {2, 1}, .pad = {1, 1}, .groups = 2), NULL))
CASE(conv_transpose, BX_MODE_EVAL,
     bx_nn_conv_transpose(4, 2, BX_SHAPE(3, 3),
                          BX_OPTS(conv, .stride = {2, 2}, .pad = {1, 1}, .output_pad = {1, 1}, .groups = 2),
                          NULL))
CASE(weight_norm, BX_MODE_EVAL, bx_nn_weight_norm(bx_nn_conv(2, 3, BX_SHAPE(2), NULL, NULL), "weight", 0))
CASE(weight_norm_axis1, BX_MODE_EVAL, bx_nn_weight_norm(bx_nn_dense(3, 2, NULL), "weight", 1))
CASE(pools, BX_MODE_EVAL,
     bx_nn_chain(BX_MODULES(bx_nn_max_pool(BX_SHAPE(2), BX_OPTS(pool, .stride = {1})),
                            bx_nn_mean_pool(BX_SHAPE(3), BX_OPTS(pool, .stride = {1}, .pad = {1})),
                            bx_nn_lp_pool(BX_SHAPE(2), 2, NULL), bx_nn_adaptive_max_pool(BX_SHAPE(3)),
                            bx_nn_adaptive_mean_pool(BX_SHAPE(2)), bx_nn_flatten())))
CASE(resampling, BX_MODE_EVAL,
     bx_nn_chain(BX_MODULES(bx_nn_pixel_shuffle(2),
                            bx_nn_upsample(BX_OPTS(resize, .scale = {2, 1},
                                                   .mode = BX_INTERPOLATION_LINEAR)))))
CASE(batch_norm_eval, BX_MODE_EVAL, bx_nn_batch_norm(3, NULL))
CASE(batch_norm_train, BX_MODE_TRAIN,
     bx_nn_batch_norm(3, BX_OPTS(nn_norm, .epsilon = BX_SOME(1e-3), .momentum = BX_SOME(0.3))))
CASE(batch_norm_untracked, BX_MODE_EVAL,
     bx_nn_batch_norm(3, BX_OPTS(nn_norm, .track_statistics = BX_SOME(false))))
CASE(instance_norm, BX_MODE_EVAL, bx_nn_instance_norm(2, NULL))
CASE(instance_norm_train, BX_MODE_TRAIN,
     bx_nn_instance_norm(2, BX_OPTS(nn_norm, .affine = BX_SOME(true), .track_statistics = BX_SOME(true))))
CASE(group_norm, BX_MODE_EVAL, bx_nn_group_norm(4, 2, NULL))
CASE(layer_norm, BX_MODE_EVAL, bx_nn_layer_norm(BX_SHAPE(2, 3), NULL))
CASE(layer_norm_plain, BX_MODE_EVAL,
     bx_nn_layer_norm(BX_SHAPE(2, 3), BX_OPTS(nn_norm, .affine = BX_SOME(false))))
CASE(rms_norm, BX_MODE_EVAL, bx_nn_rms_norm(BX_SHAPE(3), NULL))
CASE(embedding, BX_MODE_EVAL, bx_nn_embedding(4, 2, BX_OPTS(nn_embedding, .padding_index = BX_SOME(-1))))
CASE(bag_mean, BX_MODE_EVAL, bx_nn_embedding_bag(4, 2, NULL))
CASE(bag_padded, BX_MODE_EVAL, bx_nn_embedding_bag(4, 2, BX_OPTS(nn_embedding, .padding_index = BX_SOME(3))))
CASE(bag_sum_offsets, BX_MODE_EVAL, bx_nn_embedding_bag(4, 2, BX_OPTS(nn_embedding, .mode = BX_BAG_SUM)))
CASE(bag_max_offsets, BX_MODE_EVAL, bx_nn_embedding_bag(4, 2, BX_OPTS(nn_embedding, .mode = BX_BAG_MAX)))
CASE(rnn_cell, BX_MODE_EVAL, bx_nn_rnn_cell(3, 2, NULL))
CASE(gru_cell, BX_MODE_EVAL, bx_nn_gru_cell(3, 2, NULL))
CASE(lstm_cell, BX_MODE_EVAL, bx_nn_lstm_cell(3, 2, NULL))
CASE(rnn_relu, BX_MODE_EVAL,
     bx_nn_rnn(3, 2, BX_OPTS(nn_recurrent, .layers = 2, .activation = bx_relu, .no_bias = true)))
CASE(lstm, BX_MODE_EVAL, bx_nn_lstm(3, 2, NULL))
CASE(gru_lengths, BX_MODE_EVAL,
     bx_nn_gru(3, 2, BX_OPTS(nn_recurrent, .bidirectional = true, .batch_first = true)))
CASE(lstm_lengths, BX_MODE_EVAL, bx_nn_lstm(3, 2, BX_OPTS(nn_recurrent, .layers = 2, .bidirectional = true)))
CASE(self_attention, BX_MODE_EVAL, bx_nn_attention(4, 2, NULL))
CASE(cross_attention, BX_MODE_EVAL, bx_nn_attention(4, 2, BX_OPTS(nn_attention, .batch_first = true)))
CASE(narrow_attention, BX_MODE_EVAL,
     bx_nn_attention(4, 2, BX_OPTS(nn_attention, .no_bias = true, .key_features = 3, .value_features = 2)))
CASE(transformer, BX_MODE_EVAL, bx_nn_transformer_block(4, 2, 3, NULL))
CASE(causal_transformer, BX_MODE_TRAIN,
     bx_nn_transformer_block(4, 2, 3,
                             BX_OPTS(nn_transformer, .dropout = BX_SOME(0), .activation = bx_gelu,
                                     .batch_first = true, .norm_first = true, .causal = true)))
