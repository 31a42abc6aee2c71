/* Reverse-mode gradients from a tape. */
#ifndef BORAX_GRADIENT_H
#define BORAX_GRADIENT_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** Scopes own both. Neither is ever NULL: after a failure they carry the error, and pass it on. */
typedef struct bx_tape bx_tape;
typedef struct bx_grads bx_grads;

/**
 * Starts recording, on this thread, every op that depends on the given float tensors or variables. Frozen
 * variables are left out. Tapes nest: an outer one records an inner one's backward pass, which gives higher
 * derivatives.
 */
BX_API bx_tape *bx_record(bx_list inputs);

/**
 * The gradient of a one-element `loss` for each input, with that input's shape, dtype and device; zeros for
 * one that it does not depend on. Closes the tape, freeing activations as it goes. Other results computed
 * while recording stay usable.
 *
 * It is BX_ERROR_TRANSFORM if the loss depends on an input through ops that the tape did not see: those
 * before bx_record, or on another thread. bx_stop_gradient marks such a value as a constant.
 */
BX_API bx_grads *bx_backward(bx_tape *tape, bx_tensor *loss);

typedef struct bx_pullback_opts {
    size_t size;
    bool keep_tape; /**< leave the tape as it is, for another pullback */
} bx_pullback_opts;

/** bx_backward for outputs of any shape, each with an upstream gradient of its shape. */
BX_API bx_grads *bx_pullback(bx_tape *tape, bx_list outputs, bx_list upstream, const bx_pullback_opts *opts);

/** Stops recording, keeping what was recorded for a later backward pass. */
BX_API void bx_tape_stop(bx_tape *tape);

/** Frees a tape early. While it records, or a scope owns it, only the thread that made it may. NULL is
 * ignored. */
BX_API void bx_tape_free(bx_tape *tape);

/** A fresh handle on the gradient for `input`. It is an error if the set has none for it. */
BX_API bx_tensor *bx_grad(const bx_grads *grads, const bx_tensor *input);

/**
 * Whether the loss depends on `input` at all; false on error. Optimisers leave alone a parameter that it did
 * not reach. After bx_dist_backward, any rank's loss counts, which may take a read on the host.
 */
BX_API bool bx_grads_reached(const bx_grads *grads, const bx_tensor *input);

/** The inputs and, in the same order, their gradients. Both lists are borrowed from the set. */
BX_API bx_list bx_grads_inputs(const bx_grads *grads);
BX_API bx_list bx_grads_values(const bx_grads *grads);

/** BX_OK, or the error that the set carries, which is raised again. Such a set is empty. */
BX_API bx_status bx_grads_check(const bx_grads *grads);

/** A set made by hand, such as an optimiser takes. Each value has its input's shape, dtype and device, or is
 * NULL for an input that the loss did not reach. */
BX_API bx_grads *bx_grads_new(bx_list inputs, bx_list values);

/** As bx_keep and bx_free do for a tensor. */
BX_API bx_grads *bx_grads_keep(bx_grads *grads);
BX_API void bx_grads_free(bx_grads *grads);

BX_END_DECLS

#endif
