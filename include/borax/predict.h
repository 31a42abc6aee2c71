/*
 * From images to probabilities, for a classifier from the zoo, from an ONNX file or of your own.
 *
 *     bx_config *config = bx_find_config(model, NULL, BX_OPTS(find_config, .path = "model.onnx"));
 *     bx_config_preprocess(config, &preprocess);
 *     bx_tensor *logits = bx_class_logits(model, bx_unsqueeze(bx_read_preprocessed("cat.jpg", &preprocess),
 * 0)); bx_tensor *probabilities = bx_exp(bx_class_log_probabilities(model, config, logits));
 */
#ifndef BORAX_PREDICT_H
#define BORAX_PREDICT_H

#include <borax/hub.h>
#include <borax/module.h>

BX_BEGIN_DECLS

typedef struct bx_find_config_opts {
    size_t size;
    const char *path; /**< the file that an ONNX model came from, so that the files beside it are read */
} bx_find_config_opts;

/**
 * The preprocessing and the labels of a zoo model or an ONNX one, for the caller to free. NULL on failure.
 *
 * For an ONNX model they come from the first of these that gives them: its metadata, a
 * preprocessor_config.json beside it, and a config.json beside it. The size and the channels that its graph
 * declares come before all three. If none gives the preprocessing it is ImageNet's, and `*is_assumed`, unless
 * that is NULL, becomes true. So it does for a zoo model whose source gave none, which then has its family's.
 */
BX_API bx_config *bx_find_config(bx_module *model, bool *is_assumed, const bx_find_config_opts *opts);

/**
 * Runs a classifier on a batch, and gives logits [N, outputs]. It compiles and differentiates.
 *
 * For an ONNX model, images [N, channels, height, width] are put in the layout, the dtype and the batch size
 * that its graph declares. If the graph ends in a softmax or a sigmoid, that is undone.
 */
BX_API bx_tensor *bx_class_logits(bx_module *model, bx_tensor *inputs);

/**
 * The logarithms of the probabilities that those logits stand for. Each output is a sigmoid of its own if it
 * is the only one, if the model's graph ends in a sigmoid, or if the config's text "problem_type" is
 * "multi_label_classification". Otherwise they share a softmax. `config` may be NULL for the model's own.
 */
BX_API bx_tensor *bx_class_log_probabilities(const bx_module *model, const bx_config *config,
                                             bx_tensor *logits);

BX_END_DECLS

#endif
