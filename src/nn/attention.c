/* Multi-head attention, and the transformer block around it. */
#include "nn/module.h"

#include "base/options.h"

#include <borax/activation.h>
#include <borax/attention.h>
#include <borax/elementwise.h>
#include <borax/matmul.h>
#include <borax/sequence.h>
#include <borax/shape.h>

#include <inttypes.h>

enum {
    QUERY,
    KEY,
    VALUE,
    PROJECTIONS,
    MASK = PROJECTIONS
};

static const char *const separate_weights[PROJECTIONS] = {"q_proj_weight", "k_proj_weight", "v_proj_weight"};

typedef struct settings {
    int64_t features, heads;
    bx_nn_attention_opts opts;
} settings;

static bx_tensor *input_at(bx_list inputs, size_t index) {
    return index < inputs.count ? inputs.items[index] : NULL;
}

/* ---- Attention ---- */

static bx_tensor *third_of(bx_tensor *parameter, int64_t features, int which) {
    return parameter ? bx_slice(parameter, 0, which * features, (which + 1) * features, 1) : NULL;
}

/* Replaces the query, key and value by their projections: in one product if they are one tensor. */
static void project(const bx_module *self, bx_tensor **x) {
    int64_t features = ((const settings *)self->config)->features;
    bx_tensor *weight = bx_module_variable(self, "in_proj_weight"),
              *bias = bx_module_variable(self, "in_proj_bias");
    if (weight && x[KEY] == x[QUERY] && x[VALUE] == x[QUERY]) {
        bx_split(bx_linear(x[QUERY], weight, bias), -1, NULL, x, PROJECTIONS);
        return;
    }
    for (int i = 0; i < PROJECTIONS; i++)
        x[i] = bx_linear(
            x[i], weight ? third_of(weight, features, i) : bx_module_variable(self, separate_weights[i]),
            third_of(bias, features, i));
}

/* To [N, heads, time, features of a head]. */
static bx_tensor *split_heads(const settings *config, bx_tensor *x) {
    x = bx_reshape(x, BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), config->heads, config->features / config->heads));
    return bx_permute(x, config->opts.batch_first ? BX_AXES(0, 2, 1, 3) : BX_AXES(1, 2, 0, 3));
}

static bx_tensor *merge_heads(const settings *config, bx_tensor *x) {
    return bx_flatten(bx_permute(x, config->opts.batch_first ? BX_AXES(0, 2, 1, 3) : BX_AXES(2, 0, 1, 3)), 2,
                      3);
}

static void attention_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    const settings *config = self->config;
    bx_tensor *x[PROJECTIONS], *mask = input_at(inputs, MASK);
    for (size_t i = 0; i < PROJECTIONS; i++) {
        x[i] = input_at(inputs, i) || i == QUERY ? input_at(inputs, i) : x[i - 1];
        if (bxi_check_input(x[i])) return;
        if (bx_rank(x[i]) == 3) continue;
        bxi_raise(BX_ERROR_SHAPE, "MultiHeadAttention: the %s is %s instead of [%s, features]",
                  bx_module_input_name(self, i), BXI_SHAPE_TEXT(x[i]->array->shape),
                  config->opts.batch_first ? "N, time" : "time, N");
        return;
    }
    project(self, x);
    for (int i = 0; i < PROJECTIONS; i++) x[i] = split_heads(config, x[i]);

    bx_attention_opts opts = {sizeof opts, .causal = config->opts.causal};
    *(bxi_is_float(bx_dtype_of(mask)) ? &opts.bias : &opts.mask) = mask;
    if (config->opts.dropout > 0 && bx_module_mode(self) == BX_MODE_TRAIN) {
        opts.dropout = config->opts.dropout;
        opts.generator = bx_module_variable(self, "generator");
    }
    if (count > 1) outputs[1] = bx_attention_weights(x[QUERY], x[KEY], &opts);
    bx_tensor *mixed =
        count > 1 ? bx_matmul(outputs[1], x[VALUE]) : bx_attention(x[QUERY], x[KEY], x[VALUE], &opts);
    outputs[0] = bx_forward(bx_module_child(self, "out_proj"), merge_heads(config, mixed));
}

bx_module *bx_nn_attention(int64_t features, int64_t heads, const bx_nn_attention_opts *opts) {
    static const char kind[] = "MultiHeadAttention", *const names[] = {"query", "key", "value", "mask"};
    settings config = {features, heads};
    if (BXI_READ_OPTIONS(config.opts, opts)) return bxi_module_error();
    if (features < 1 || features > INT32_MAX || heads < 1 || features % heads)
        return bxi_module_reject(kind, "%" PRId64 " features do not make %" PRId64 " equal heads", features,
                                 heads);
    if (!(config.opts.dropout >= 0 && config.opts.dropout <= 1))
        return bxi_module_reject(kind, "the dropout is %g, not from 0 to 1", config.opts.dropout);
    bx_module *self = bx_module_new(kind, BX_OPTS(module, .forward_many = attention_forward,
                                                  .input_count = BXI_COUNT(names), .output_count = 2,
                                                  .input_names = names, BX_CONFIG(config)));

    const int64_t widths[PROJECTIONS] = {features,
                                         config.opts.key_features ? config.opts.key_features : features,
                                         config.opts.value_features ? config.opts.value_features : features};
    const bx_module_declare_opts *glorot = BX_OPTS(module_declare, .init = BX_INIT(GLOROT_UNIFORM));
    bool is_packed = widths[KEY] == features && widths[VALUE] == features;
    if (is_packed)
        bx_module_declare(self, "in_proj_weight", BX_SHAPE(PROJECTIONS * features, features), glorot);
    for (int i = 0; !is_packed && i < PROJECTIONS; i++)
        bx_module_declare(self, separate_weights[i], BX_SHAPE(features, widths[i]), glorot);
    if (!config.opts.no_bias)
        bx_module_declare(self, "in_proj_bias", BX_SHAPE(PROJECTIONS * features),
                          BX_OPTS(module_declare, .init = BX_INIT(CONSTANT)));
    if (config.opts.dropout > 0) bx_module_declare_generator(self, "generator");
    return bx_module_add(
        self, "out_proj",
        bx_nn_dense(features, features,
                    BX_OPTS(nn_layer, .no_bias = config.opts.no_bias, .bias_init = BX_INIT(CONSTANT))));
}

/* ---- The transformer block ---- */

static bx_tensor *through(bx_module *self, const char *child, bx_tensor *x) {
    return bx_forward(bx_module_child(self, child), x);
}

static bx_tensor *attend(bx_module *self, bx_tensor *x, bx_tensor *mask) {
    bx_forward_many(bx_module_child(self, "self_attn"), BX_LIST(x, NULL, NULL, mask), &x, 1);
    return through(self, "dropout1", x);
}

static bx_tensor *feed_forward(bx_module *self, bx_tensor *x) {
    return through(self, "dropout2",
                   through(self, "linear2", through(self, "dropout", through(self, "linear1", x))));
}

static void block_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    const bx_nn_transformer_opts *opts = self->config;
    bx_tensor *x = input_at(inputs, 0), *mask = input_at(inputs, 1);
    if (opts->norm_first) {
        x = bx_add(x, attend(self, through(self, "norm1", x), mask));
        outputs[0] = bx_add(x, feed_forward(self, through(self, "norm2", x)));
    } else {
        x = through(self, "norm1", bx_add(x, attend(self, x, mask)));
        outputs[0] = through(self, "norm2", bx_add(x, feed_forward(self, x)));
    }
}

bx_module *bx_nn_transformer_block(int64_t features, int64_t heads, int64_t hidden,
                                   const bx_nn_transformer_opts *opts) {
    static const char *const names[] = {"input", "mask"};
    bx_nn_transformer_opts options;
    if (BXI_READ_OPTIONS(options, opts)) return bxi_module_error();
    double dropout = bxi_value_or(options.dropout, 0.1);
    bx_activation activation = options.activation ? options.activation : bx_relu;
    const bx_nn_norm_opts *norm = BX_OPTS(nn_norm, .epsilon = options.epsilon, .no_bias = options.no_bias);
    const bx_nn_attention_opts *attention =
        BX_OPTS(nn_attention, .no_bias = options.no_bias, .batch_first = options.batch_first,
                .causal = options.causal, .dropout = dropout);

    bx_module *self = bx_module_new("TransformerBlock", BX_OPTS(module, .forward_many = block_forward,
                                                                .input_count = BXI_COUNT(names),
                                                                .input_names = names, BX_CONFIG(options)));
    bx_module_add(self, "self_attn", bx_nn_attention(features, heads, attention));
    bx_module_add(self, "linear1",
                  bx_nn_dense(features, hidden,
                              BX_OPTS(nn_layer, .no_bias = options.no_bias, .activation = activation)));
    bx_module_add(self, "dropout", bx_nn_dropout(dropout, NULL));
    bx_module_add(self, "linear2",
                  bx_nn_dense(hidden, features, BX_OPTS(nn_layer, .no_bias = options.no_bias)));
    bx_module_add(self, "norm1", bx_nn_layer_norm(BX_SHAPE(features), norm));
    bx_module_add(self, "norm2", bx_nn_layer_norm(BX_SHAPE(features), norm));
    bx_module_add(self, "dropout1", bx_nn_dropout(dropout, NULL));
    return bx_module_add(self, "dropout2", bx_nn_dropout(dropout, NULL));
}
