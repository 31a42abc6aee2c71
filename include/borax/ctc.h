/* Connectionist temporal classification. */
#ifndef BORAX_CTC_H
#define BORAX_CTC_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

typedef struct bx_ctc_opts {
    size_t size;
    bx_tensor *input_lengths;  /**< integers [N], each at most T; T by default */
    bx_tensor *target_lengths; /**< integers [N], each at most S; S by default */
    int64_t blank;             /**< the blank's class; -1 is the last, as in NNlib */
    bool zero_infinity;        /**< a target that its input cannot spell costs zero, not infinity */
} bx_ctc_opts;

/**
 * The negative log-likelihood [N] of integer targets [N, S] given scores [T, N, classes], which may be logits
 * or log-probabilities: they are normalised first, so the gradient is PyTorch's. Targets past their lengths
 * are ignored. An impossible target gets no gradient. Half types are computed in f32. A length
 * or a target out of range is BX_ERROR_INDEX, which a GPU reports at the next wait.
 */
BX_API bx_tensor *bx_ctc(bx_tensor *scores, bx_tensor *targets, const bx_ctc_opts *opts);

BX_END_DECLS

#endif
