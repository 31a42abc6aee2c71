/* The op record: one description of a primitive that serves every device and every transform. */
#ifndef BORAX_CORE_OP_H
#define BORAX_CORE_OP_H

#include "core/kernel.h"
#include "core/tensor.h"

typedef struct bxi_op bxi_op;

/* One application of an op. The inputs are values on one device: never NULL, errors or variables. */
typedef struct bxi_call {
    const bxi_op *op;
    const void *attrs;   /* op->attrs_size bytes, compared and copied as such */
    bxi_object *payload; /* keeps alive what the op or its attributes point to; usually NULL */
    bx_tensor *const *in;
    bx_tensor **out;
    int in_count, out_count;
    bool tf32;
} bxi_call;

/* What mixed precision does to an op's float inputs. f64 is left alone. */
typedef enum bxi_precision_class {
    BXI_PRECISION_KEEP = 0,
    BXI_PRECISION_LOWER, /* cast to the policy's half type; without a policy, to their common dtype */
    BXI_PRECISION_F32,   /* half types are cast to f32 */
} bxi_precision_class;

typedef enum bxi_op_flag {
    BXI_OP_FUSED = 1 << 0,       /* `compose` runs as one loop program; see core/fuse.h */
    BXI_OP_NO_GRADIENT = 1 << 1, /* float outputs count as constants */
    BXI_OP_PER_SLICE = 1 << 2,   /* vmap batches it even when no input is batched */
    BXI_OP_READS_ALL = 1 << 3,   /* the vjp may read every input and output */
    BXI_OP_EFFECT = 1 << 4,      /* no compiler pass may drop, merge or reorder it */
    BXI_OP_ON_HOST = 1 << 5,     /* it cannot be part of a CUDA graph */
    BXI_OP_ANY_DEVICES = 1 << 6, /* its inputs need not share a device */
    BXI_OP_MEMOISED = 1 << 7,    /* a fused op whose attributes point to no data, so its loop can be reused */
    BXI_OP_PASSES_COMPLEX =
        1 << 15, /* it and its rules take complex tensors as they are, as views and copies do */
} bxi_op_flag;

/* What the compiler's patterns know an op by, if it has no opcode. */
typedef enum bxi_op_kind {
    BXI_KIND_OTHER = 0,
    BXI_KIND_RESHAPE,
    BXI_KIND_PERMUTE,
    BXI_KIND_BROADCAST,
    BXI_KIND_SQUARE,
    BXI_KIND_RECIPROCAL,
    BXI_KIND_IS_NAN,
    BXI_KIND_IS_INF,
    BXI_KIND_IS_FINITE,
    BXI_KIND_MEAN, /* the attributes of these three are a bxi_axis_mask */
    BXI_KIND_SOFTMAX,
    BXI_KIND_STRICT_SOFTMAX,
} bxi_op_kind;

/* For `reads`: the first 16 inputs and outputs. */
#define BXI_IN(index) (1U << (index))
#define BXI_OUT(index) (1U << (16 + (index)))
#define BXI_RULE_INPUTS 6

/*
 * Rules are written in ordinary ops, inside a scope that dispatch opens, and report failure by raising. Mixed
 * precision is off inside them.
 */
struct bxi_op {
    const char *name;
    size_t attrs_size;
    bxi_precision_class precision;
    unsigned flags;
    bxi_op_kind kind;

    /* Checks the inputs and describes each output as a dense array. Not needed with `view` or `compose`
     * alone. */
    bx_status (*infer)(const bxi_call *call, bxi_array *out);

    /* How it runs: the first of these that is set. */

    /* Changes a copy of the first input's array. False asks to be given a row-major copy instead. */
    bool (*view)(const bxi_call *call, bxi_array *array);
    /* One instruction of a loop program. A reduction's attributes are a bxi_axis_mask. */
    bxi_opcode opcode;
    /* Gets the call's attributes. With an empty input, the outputs are zeroed instead. */
    bxi_kernel kernel;
    /* Fills the allocated outputs by bxi_write_into. */
    bx_status (*lower)(const bxi_call *call, const bxi_array *out);
    /* Sets call->out from other ops. It also supplies any of the rules below that is missing. */
    void (*compose)(const bxi_call *call);

    /*
     * Sets grad_in[i], with input i's shape and dtype, wherever `needed`; leaving NULL means zero. An entry
     * of grad_out is NULL for an output that the result does not depend on, never for a lone output.
     */
    void (*vjp)(const bxi_call *call, bx_tensor *const *grad_out, const bool *needed, bx_tensor **grad_in);
    /* What the gradient for each input reads. The tape keeps no more than the shapes of the rest. */
    uint32_t reads[BXI_RULE_INPUTS];

    /* call->out is already computed. NULL means zero in both arrays, and some input has a tangent. */
    void (*jvp)(const bxi_call *call, bx_tensor *const *tangent_in, bx_tensor **tangent_out);

    /* A batched input has the batch as an extra first axis. Sets call->out, each batched likewise. */
    void (*vmap)(const bxi_call *call, const bool *batched, int64_t size);

    /*
     * Takes the op's place, above every level, if an input is complex. It sets call->out from ops on real
     * parts, whose rules then serve. Without it such an input is refused.
     */
    void (*on_complex)(const bxi_call *call);

    /*
     * Replaces call->out, which holds shapes only, by the results of ONNX nodes and other ops. Without this
     * rule, or if it gives false, the op is exported as its `opcode`, or else as it is composed.
     */
    bool (*to_onnx)(const bxi_call *call);
};

/* Sets all `out_count` outputs, to error tensors on failure. Inputs may be variables, errors or NULL. */
bx_status bxi_dispatch(const bxi_op *op, const void *attrs, bxi_object *payload, bx_list inputs,
                       bx_tensor **out, int out_count);

/* bxi_dispatch for an op with one output. */
bx_tensor *bxi_apply(const bxi_op *op, const void *attrs, bx_list inputs);

/* Refuses tensors on two devices, naming the variable at fault where a layer knows it. C numbers fit any. */
bx_status bxi_check_same_device(bx_list tensors);

bx_status bxi_refuse_complex(void);

/* The dtype that mixed precision turns `dtype` into, for an op of that class. */
bx_dtype bxi_dtype_under_policy(bx_dtype dtype, bxi_precision_class class);

/* `x` as mixed precision would give it to an op of that class; `x` itself if that changes nothing. */
bx_tensor *bxi_apply_precision(bx_tensor *x, bxi_precision_class class);

static inline bx_list bxi_inputs_of(const bxi_call *call) {
    return (bx_list){(size_t)call->in_count, call->in};
}

#endif
