/*
 * Layers for sequences, with PyTorch's parameter names, starting values and axis order. Those with several
 * inputs or outputs run through bx_forward_many, or through bx_forward for the first of each.
 */
#ifndef BORAX_SEQUENCE_H
#define BORAX_SEQUENCE_H

#include <borax/layers.h>

BX_BEGIN_DECLS

/* ---- Embeddings ---- */

typedef enum bx_bag_mode {
    BX_BAG_MEAN = 0,
    BX_BAG_SUM = 1,
    BX_BAG_MAX = 2,
} bx_bag_mode;

typedef struct bx_nn_embedding_opts {
    size_t size;
    bx_optional padding_index;       /**< a row that starts as zeros, is not learnt, and counts in no bag */
    bx_bag_mode mode;                /**< how a bag's rows combine */
    const bx_init_opts *weight_init; /**< a unit normal by default */
} bx_nn_embedding_opts;

/** "Embedding": integers [...] to [..., features], the rows of "weight" [count, features]. */
BX_API bx_module *bx_nn_embedding(int64_t count, int64_t features, const bx_nn_embedding_opts *opts);

/**
 * "EmbeddingBag": [bags, features] from integers [bags, size], or from integers [n] and a second input [bags]
 * of the ascending positions at which the bags start. An empty bag gives zeros.
 */
BX_API bx_module *bx_nn_embedding_bag(int64_t count, int64_t features, const bx_nn_embedding_opts *opts);

/* ---- Recurrent layers ---- */

typedef struct bx_nn_recurrent_opts {
    size_t size;
    bool no_bias;
    bx_activation activation; /**< a plain RNN's; bx_tanh by default */
    /* The rest are for whole sequences. */
    int64_t layers; /**< 1 by default */
    bool bidirectional;
    bool batch_first; /**< sequences are [N, time, ...] rather than [time, N, ...] */
    double dropout;   /**< between layers */
} bx_nn_recurrent_opts;

/**
 * "RNNCell", "GRUCell" and "LSTMCell": one step. The inputs are x [N, in] and the state [N, hidden], which is
 * h, or h and c for an LSTM, and is zeros if absent. The outputs are the new state.
 */
BX_API bx_module *bx_nn_rnn_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);
BX_API bx_module *bx_nn_gru_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);
BX_API bx_module *bx_nn_lstm_cell(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);

/**
 * "RNN", "GRU" and "LSTM": whole sequences. The inputs are x [time, N, in], then optionally the first state
 * [layers * directions, N, hidden], as h or as h and c, then optionally integer lengths [N]. The outputs are
 * [time, N, directions * hidden], which is zero past each length, and the state at each sequence's own end.
 * A length below 0 or above `time` is BX_ERROR_INDEX, which a GPU reports at the next wait.
 *
 *     bx_forward_many(lstm, BX_LIST(x, NULL, NULL, lengths), outputs, 3);
 *     bx_forward_many(gru, BX_LIST(x, NULL, lengths), outputs, 2);
 */
BX_API bx_module *bx_nn_rnn(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);
BX_API bx_module *bx_nn_gru(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);
BX_API bx_module *bx_nn_lstm(int64_t in, int64_t hidden, const bx_nn_recurrent_opts *opts);

/* ---- Attention ---- */

typedef struct bx_nn_attention_opts {
    size_t size;
    bool no_bias;
    bool batch_first;
    bool causal;
    double dropout;                       /**< of the weights */
    int64_t key_features, value_features; /**< of those inputs; `features` by default */
} bx_nn_attention_opts;

/**
 * "MultiHeadAttention". The inputs are query [queries, N, features], then optionally key and value [keys, N,
 * ...], each the one before it if absent, and a mask that broadcasts to [N, heads, queries, keys]. Bools are
 * true where a query may see a key, the opposite of PyTorch's layer; floats are added to the scores. The
 * outputs are [queries, N, features] and, only if asked for, each head's weights.
 */
BX_API bx_module *bx_nn_attention(int64_t features, int64_t heads, const bx_nn_attention_opts *opts);

typedef struct bx_nn_transformer_opts {
    size_t size;
    bool no_bias;
    bool batch_first;
    bool causal;
    bool norm_first;          /**< normalise each branch's input, rather than each sum */
    bx_optional dropout;      /**< 0.1 by default */
    bx_optional epsilon;      /**< of the layer norms */
    bx_activation activation; /**< bx_relu by default */
} bx_nn_transformer_opts;

/**
 * "TransformerBlock", PyTorch's TransformerEncoderLayer: self-attention, then two dense layers with `hidden`
 * features between them. The inputs are x [time, N, features] and optionally a mask, as above.
 */
BX_API bx_module *bx_nn_transformer_block(int64_t features, int64_t heads, int64_t hidden,
                                          const bx_nn_transformer_opts *opts);

BX_END_DECLS

#endif
