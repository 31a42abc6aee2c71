/*
 * Sharing tensors with other libraries through DLPack.
 *
 * The structs have the layout of DLPack's under other names, so that both headers can be included: cast
 * between pointers to bx_dlpack and DLManagedTensorVersioned.
 */
#ifndef BORAX_DLPACK_H
#define BORAX_DLPACK_H

#include <borax/tensor.h>

BX_BEGIN_DECLS

/** The device types that Borax can use. */
enum {
    BX_DLPACK_CPU = 1,
    BX_DLPACK_CUDA = 2,
    BX_DLPACK_CUDA_HOST = 3,     /**< pinned memory, imported to the CPU */
    BX_DLPACK_CUDA_MANAGED = 13, /**< imported to the GPU */
};

/** The type codes that Borax can use. */
enum {
    BX_DLPACK_INT = 0,
    BX_DLPACK_UINT = 1,
    BX_DLPACK_FLOAT = 2,
    BX_DLPACK_BFLOAT = 4,
    BX_DLPACK_COMPLEX = 5,
    BX_DLPACK_BOOL = 6,
    BX_DLPACK_E4M3 = 10,
};

#define BX_DLPACK_READ_ONLY 1U
#define BX_DLPACK_IS_COPIED 2U

/** DLTensor. */
typedef struct bx_dlpack_view {
    void *data;
    int32_t device_type, device_id;
    int32_t rank;
    uint8_t type_code, type_bits;
    uint16_t type_lanes;
    int64_t *shape;
    int64_t *strides; /**< in elements; NULL means row-major */
    uint64_t byte_offset;
} bx_dlpack_view;

/** DLManagedTensorVersioned: what a Python capsule named "dltensor_versioned" holds. */
typedef struct bx_dlpack {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct bx_dlpack *self);
    uint64_t flags;
    bx_dlpack_view view;
} bx_dlpack;

/** DLManagedTensor, from before version 1.0: what a capsule named "dltensor" holds. */
typedef struct bx_dlpack_legacy {
    bx_dlpack_view view;
    void *context;
    void (*deleter)(struct bx_dlpack_legacy *self);
} bx_dlpack_legacy;

typedef struct bx_dlpack_opts {
    size_t size;
    /**
     * The other library's CUstream, with 1 for CUDA's default stream as in Python's protocol. Borax orders it
     * with its own without waiting on the host. By default the memory is taken to be used on bx_get_stream.
     * It is ignored on the CPU.
     */
    void *stream;
    /**
     * Exports only: give the tensor's own memory, marked read-only, and not a copy. The consumer must not
     * write to it. NumPy sees to that, but PyTorch ignores the mark.
     */
    bool share;
} bx_dlpack_opts;

/**
 * A tensor on the producer's memory, which Borax never writes; after the producer does, call bx_touch.
 * Borax's work on it follows what the options' stream has queued so far.
 *
 * It takes ownership, even on failure: the deleter is called once, on any thread, after the last use.
 * BX_ERROR_UNSUPPORTED for another major version, BX_ERROR_DEVICE or BX_ERROR_DTYPE for one that Borax lacks.
 */
BX_API bx_tensor *bx_from_dlpack(bx_dlpack *managed, const bx_dlpack_opts *opts); /* @takes managed */

/** The same, from a producer that predates DLPack 1.0. */
BX_API bx_tensor *bx_from_dlpack_legacy(bx_dlpack_legacy *managed,
                                        const bx_dlpack_opts *opts); /* @takes managed */

/**
 * Exports the present value of `x`: a copy that is the consumer's to change, unless the options ask to share.
 * A shared export outlives `x` and never changes, even if `x` is a variable that is assigned later. A
 * reversed view is copied in any case, since PyTorch takes no negative strides. The consumer calls the
 * deleter once, on any thread. NULL on failure.
 *
 * The options' stream waits for the value, and must outlive the export: the memory is reused only after the
 * work that was queued there when the deleter ran.
 */
BX_API bx_dlpack *bx_to_dlpack(bx_tensor *x, const bx_dlpack_opts *opts);

/** The same, for a consumer that predates DLPack 1.0, as PyTorch did until 2.9. It has no read-only mark. */
BX_API bx_dlpack_legacy *bx_to_dlpack_legacy(bx_tensor *x, const bx_dlpack_opts *opts);

BX_END_DECLS

#endif
