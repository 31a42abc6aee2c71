/* Training steps of language models: GPT-2, BERT and a character LSTM. */
#include "kinds.h"

enum {
    HEAD_FEATURES = 64
};

/* ---- A transformer block ---- */

typedef struct block_config {
    bool causal; /* GPT-2's block, which normalises first; otherwise BERT's */
    double dropout;
} block_config;

static bx_tensor *through(bx_module *block, const char *layer, bx_tensor *x) {
    return bx_forward(bx_module_child(block, layer), x);
}

/* x [N, time, features] */
static bx_tensor *attend(bx_module *block, bx_tensor *x, bx_tensor *mask) {
    const block_config *config = bx_module_config(block);
    bx_shape split = BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1), 3, -1, HEAD_FEATURES);
    bx_tensor *qkv = bx_permute(bx_reshape(through(block, "qkv", x), split), BX_AXES(2, 0, 3, 1, 4));
    bx_tensor *heads =
        bx_attention(bx_select(qkv, 0, 0), bx_select(qkv, 0, 1), bx_select(qkv, 0, 2),
                     BX_OPTS(attention, .mask = mask, .causal = config->causal, .dropout = config->dropout,
                             .generator = bx_module_variable(block, "generator")));
    return through(block, "out", bx_flatten(bx_transpose(heads, 1, 2), 2, 3));
}

static bx_tensor *dropped(bx_module *block, bx_tensor *x) {
    const block_config *config = bx_module_config(block);
    return bx_dropout(x, bx_module_variable(block, "generator"), config->dropout, NULL);
}

static void block_forward(bx_module *block, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)count;
    const block_config *config = bx_module_config(block);
    bx_tensor *x = inputs.items[0], *mask = inputs.items[1];
    if (config->causal) {
        x = bx_add(x, attend(block, through(block, "a", x), NULL));
        bx_tensor *hidden = bx_gelu_tanh(through(block, "up", through(block, "b", x)));
        outputs[0] = bx_add(x, through(block, "down", hidden));
    } else {
        x = through(block, "a", bx_add(x, dropped(block, attend(block, x, mask))));
        bx_tensor *hidden = dropped(block, bx_gelu(through(block, "up", x)));
        outputs[0] = through(block, "b", bx_add(x, dropped(block, through(block, "down", hidden))));
    }
}

static bx_module *transformer_block(int64_t features, block_config config) {
    bx_module *block = bx_module_new(
        "Block", BX_OPTS(module, .forward_many = block_forward, .input_count = 2, BX_CONFIG(config)));
    bx_module_add(block, "qkv", bx_nn_dense(features, 3 * features, NULL));
    bx_module_add(block, "out", bx_nn_dense(features, features, NULL));
    bx_module_add(block, "up", bx_nn_dense(features, 4 * features, NULL));
    bx_module_add(block, "down", bx_nn_dense(4 * features, features, NULL));
    bx_module_add(block, "a", bx_nn_layer_norm(BX_SHAPE(features), NULL));
    bx_module_add(block, "b", bx_nn_layer_norm(BX_SHAPE(features), NULL));
    if (config.dropout > 0) bx_module_declare_generator(block, "generator");
    return block;
}

/* ---- The models ---- */

/*
 * The gradient of the right token's logit is nearly -1 in every row, so rounding moves them all the same way,
 * and that adds up where the rows otherwise cancel. A nudge does likewise, without changing the loss.
 */
static bx_tensor *next_token_loss(const subject *self, bx_list inputs) {
    bx_tensor *logits = bx_flatten(bx_forward(self->model, inputs.items[0]), 0, 1), *tokens = inputs.items[1];
    bx_tensor *loss = bx_cross_entropy(logits, tokens, NULL);
    if (self->nudge == 0) return loss;
    bx_tensor *right = bx_mean(bx_gather(logits, bx_unsqueeze(tokens, 1), 1), NULL);
    return bx_add(loss, bx_mul_scalar(bx_sub(right, bx_stop_gradient(right)), self->nudge / 2));
}

static void set_up_gpt2(subject *self) {
    int64_t words = sized(self, 50304, 96), features = sized(self, 768, 128);
    int64_t batch = sized(self, 16, 2), time = sized(self, 1024, 16);
    bx_module *net = bx_nn_chain(BX_MODULES(bx_nn_embedding(words, features, NULL)));
    for (int i = 0; i < sized(self, 12, 2); i++)
        bx_module_add(net, NULL, transformer_block(features, (block_config){.causal = true}));
    bx_module_add(net, NULL, bx_nn_layer_norm(BX_SHAPE(features), NULL));
    bx_module_add(net, NULL, bx_nn_dense(features, words, BX_OPTS(nn_layer, .no_bias = true)));
    adopt_model(self, net);
    add_integers(self, BX_SHAPE(batch, time), words);
    add_integers(self, BX_SHAPE(batch * time), words);
}

static void set_up_bert(subject *self) {
    int64_t words = sized(self, 30522, 96), features = sized(self, 768, 128), batch = sized(self, 32, 4);
    bx_module *net = layer_list(BX_MODULES(bx_nn_embedding(words, features, NULL)));
    for (int i = 0; i < sized(self, 12, 2); i++)
        bx_module_add(net, NULL, transformer_block(features, (block_config){.dropout = 0.1}));
    adopt_model(self, bx_module_add(net, NULL, bx_nn_dense(features, 2, NULL)));
    add_integers(self, BX_SHAPE(batch, sized(self, 384, 12)), words);
    add_integers(self, BX_SHAPE(batch), 2);
}

/* One token in eight stands for padding. */
static bx_tensor *bert_loss(const subject *self, bx_list inputs) {
    bx_tensor *tokens = inputs.items[0], *h = apply_layer(self, 0, tokens);
    bx_tensor *is_word = bx_not_equal(bx_mod(tokens, bx_integer(8)), bx_integer(0));
    bx_tensor *mask = bx_unsqueeze(bx_unsqueeze(is_word, 1), 1);
    size_t head = bx_module_child_count(self->model) - 1;
    for (size_t i = 1; i < head; i++)
        bx_forward_many(bx_module_child_at(self->model, i), BX_LIST(h, mask), &h, 1);
    return bx_cross_entropy(apply_layer(self, head, bx_select(h, 1, 0)), inputs.items[1], NULL);
}

static void set_up_lstm(subject *self) {
    int64_t letters = 256, features = sized(self, 512, 32);
    int64_t time = sized(self, 128, 6), batch = sized(self, 64, 4);
    adopt_model(self,
                bx_nn_chain(BX_MODULES(bx_nn_embedding(letters, features, NULL),
                                       bx_nn_lstm(features, features, BX_OPTS(nn_recurrent, .layers = 2)),
                                       bx_nn_dense(features, letters, NULL))));
    add_integers(self, BX_SHAPE(time, batch), letters);
    add_integers(self, BX_SHAPE(time * batch), letters);
}

const workload_kind gpt2_training = {set_up_gpt2, .loss = next_token_loss, .rule = &adamw};
const workload_kind bert_training = {set_up_bert, .loss = bert_loss, .rule = &adamw};
const workload_kind lstm_training = {set_up_lstm, .loss = next_token_loss, .rule = &adamw};
