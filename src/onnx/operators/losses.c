/* Classification losses. */
#include "onnx/operator.h"

static bx_tensor *loss_of(const bxi_onnx_call *op, bx_tensor *log_probabilities) {
    static const bx_loss_reduction reductions[] = {BX_LOSS_MEAN, BX_LOSS_SUM, BX_LOSS_NONE};
    bx_loss_opts options = {sizeof options,
                            reductions[bxi_attribute_choice(op, "reduction", "mean sum none")],
                            .weight = op->in[2], .scores = BX_SCORES_LOG_PROBABILITIES};
    if (bxi_attribute(op, "ignore_index"))
        options.ignore_index = BX_SOME((double)bxi_attribute_int(op, "ignore_index", 0));
    return bx_cross_entropy(log_probabilities, op->in[1], &options);
}

static bx_tensor *negative_log_likelihood(const bxi_onnx_call *op) {
    return loss_of(op, op->in[0]);
}

static bx_tensor *softmax_cross_entropy(const bxi_onnx_call *op) {
    op->out[1] = bxi_onnx_log_softmax(op->in[0], 1);
    return loss_of(op, op->out[1]);
}

const bxi_onnx_operator bxi_onnx_losses[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, 2, 3, "ignore_index reduction",
     .fixed_inputs = BXI_INPUT(2)},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, 2, 3, "ignore_index reduction", 2,
     .fixed_inputs = BXI_INPUT(2)},
    {0},
};
