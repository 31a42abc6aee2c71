/* A user's own op: a function with its own gradient, or a kernel for the CPU or for CUDA. */
#ifndef BORAX_CUSTOM_H
#define BORAX_CUSTOM_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

typedef struct bx_op bx_op;

/** What each of an op's callbacks is told. */
typedef struct bx_op_call {
    size_t size;
    void *context;
    const void *attrs; /**< the bytes given to bx_op_apply */
    bx_list inputs;    /**< for all but the kernels */
    bx_list outputs;   /**< for vjp and jvp */
} bx_op_call;

/**
 * A kernel reads row-major inputs and fills row-major outputs. A CUDA kernel launches on the buffers' stream,
 * as bx_cuda_launch does, and does not wait: it may be captured into a graph and replayed without being
 * called.
 */
typedef bx_status (*bx_op_kernel)(const bx_op_call *call, const bx_buffer *const *inputs,
                                  const bx_buffer *const *outputs);

/** Give either `forward`, or `describe` with one or both kernels. Callbacks report failure by bx_raise. */
typedef struct bx_op_opts {
    size_t size;
    size_t output_count; /**< 1 by default */
    size_t attrs_size;   /**< of the plain data that each application carries; at most 256 */
    void *context;
    void (*release)(void *context); /**< called when the op, and every tape and plan that uses it, is gone */

    /** Computes the outputs from ordinary ops, which also serve for vmap. */
    void (*forward)(const bx_op_call *call, bx_tensor **outputs);

    /** Sets each output's shape and, if it is not that of the first input, its dtype. */
    void (*describe)(const bx_op_call *call, bx_shape *shapes, bx_dtype *dtypes);
    bx_op_kernel cpu, cuda;

    /* The rules are written in ordinary ops, or this op. A transform that needs a missing one names it. */

    /** Sets each input's gradient, or leaves NULL for zero. `upstream` has an entry per output. */
    void (*vjp)(const bx_op_call *call, bx_list upstream, bx_tensor **grads);

    /** Sets each output's tangent, or leaves NULL for zero. `tangents` has an entry per input. */
    void (*jvp)(const bx_op_call *call, bx_list tangents, bx_tensor **output_tangents);

    /** Every input has the batch as an extra first axis, and so must every output. */
    void (*vmap)(const bx_op_call *call, bx_tensor **outputs);
} bx_op_opts;

/** The caller frees it. NULL on failure, which bx_op_apply then reports; `release` is then called at once. */
BX_API bx_op *bx_op_new(const char *name, const bx_op_opts *opts);

/** Fills `outputs`, with error tensors on failure. `attrs` may be NULL if the op has none. */
BX_API bx_status bx_op_apply(bx_op *op, const void *attrs, bx_list inputs, bx_tensor **outputs);

/** Safe while tapes and plans still use it. NULL is ignored. */
BX_API void bx_op_free(bx_op *op);

BX_END_DECLS

#endif
