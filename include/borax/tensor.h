/*
 * Tensors and variables.
 *
 * A function that returns a tensor borrows its inputs and returns a fresh handle, owned by the innermost
 * scope, or by the caller when none is open. It never returns NULL: on failure it returns an error tensor,
 * which later ops pass on. Tensors never change; variables are the only state.
 */
#ifndef BORAX_TENSOR_H
#define BORAX_TENSOR_H

#include <borax/base.h>
#include <borax/device.h>

#include <stdio.h>

BX_BEGIN_DECLS

typedef struct bx_tensor bx_tensor;

typedef enum bx_dtype {
    BX_DTYPE_DEFAULT = 0, /**< in options: f32, unless the function says otherwise */
    BX_F64 = 1,
    BX_F32 = 2,
    BX_F16 = 3,
    BX_BF16 = 4,
    BX_I64 = 5,
    BX_I32 = 6,
    BX_I8 = 7,
    BX_U8 = 8,
    BX_BOOL = 9,  /**< one byte, 0 or 1 */
    BX_CF32 = 10, /**< complex: two f32, the real part first. See complex.h */
    BX_CF64 = 11,
    /** An 8-bit float for quantized models. Casts to it saturate at 448. Only loops and views take it. */
    BX_E4M3 = 12,
} bx_dtype;

/** Bytes per element, or 0 for what is not a dtype. */
BX_API size_t bx_dtype_size(bx_dtype dtype);

/** "f32", "bf16", "bool" and so on, in static memory. */
BX_API const char *bx_dtype_name(bx_dtype dtype);

/** True for f64, f32, f16, bf16 and e4m3. */
BX_API bool bx_dtype_is_float(bx_dtype dtype);

#define BX_MAX_RANK 8

/** A zeroed shape has rank 0: one element. */
typedef struct bx_shape {
    int rank;
    int64_t dims[BX_MAX_RANK];
} bx_shape;

/** Axes count from 0; negative ones count from the end. */
typedef struct bx_axes {
    int count;
    int at[BX_MAX_RANK];
} bx_axes;

/** A borrowed array of tensors. */
typedef struct bx_list {
    size_t count;
    bx_tensor *const *items;
} bx_list;

#define BX_COUNT_OF(type, ...) (sizeof((type[]){__VA_ARGS__}) / sizeof(type))
#define BX_SHAPE(...) ((bx_shape){(int)BX_COUNT_OF(int64_t, __VA_ARGS__), {__VA_ARGS__}})
#define BX_RANK0 ((bx_shape){0, {0}})
#define BX_AXES(...) ((bx_axes){(int)BX_COUNT_OF(int, __VA_ARGS__), {__VA_ARGS__}})
#define BX_LIST(...) ((bx_list){BX_COUNT_OF(bx_tensor *, __VA_ARGS__), (bx_tensor *[]){__VA_ARGS__}})
#define BX_NO_TENSORS ((bx_list){0, NULL})

/* ---- Ownership ---- */

/** Takes a tensor out of its scope: the caller now frees it, on any thread. Returns `x`. */
BX_API bx_tensor *bx_keep(bx_tensor *x);

/** Another handle on the same tensor or variable, for a second owner. It is made and freed as any result is.
 */
BX_API bx_tensor *bx_share(bx_tensor *x);

/** Gives a tensor that the innermost scope owns to the scope around it. Returns `x`. */
BX_API bx_tensor *bx_hoist(bx_tensor *x);

/**
 * Ends a scope and passes `result` to the scope around it. If the scope saw an error, that error is passed
 * instead, as an error tensor. A result that the scope does not own is left alone, and a new handle returned.
 */
BX_API bx_tensor *bx_scope_return(bx_scope scope, bx_tensor *result);

/** Frees a tensor or variable now, whoever owns it. Its memory goes with the last user. NULL is ignored. */
BX_API void bx_free(bx_tensor *x);

/* ---- Queries. On an error tensor or NULL they describe a rank-0 f32 on the CPU. ---- */

/** BX_OK, or the error that an error tensor carries. */
BX_API bx_status bx_status_of(const bx_tensor *x);

/** An error tensor's message, valid while the tensor lives; otherwise "". */
BX_API const char *bx_error_of(const bx_tensor *x);

/** These never wait, and work under every transform. bx_numel is the product of the sizes. */
BX_API bx_dtype bx_dtype_of(const bx_tensor *x);
BX_API bx_device bx_device_of(const bx_tensor *x);
BX_API bx_shape bx_shape_of(const bx_tensor *x);
BX_API int bx_rank(const bx_tensor *x);
BX_API int64_t bx_numel(const bx_tensor *x);

/** The size along an axis. An axis out of range raises an error and gives 0. */
BX_API int64_t bx_dim(const bx_tensor *x, int axis);

/* ---- Creation ---- */

typedef struct bx_tensor_opts {
    size_t size;
    bx_dtype dtype;
    bx_device device;
} bx_tensor_opts;

/** Options with the dtype and device of `x`. */
#define BX_LIKE(x) BX_OPTS(tensor, .dtype = bx_dtype_of(x), .device = bx_device_of(x))

/** Copies row-major host memory, whose elements have the options' dtype, to the options' device. */
BX_API bx_tensor *bx_from_host(const void *data, bx_shape shape, const bx_tensor_opts *opts);

typedef struct bx_borrow_opts {
    size_t size;
    bx_dtype dtype;
    bx_device device;       /**< where `data` lives */
    const int64_t *strides; /**< in elements, one per axis; row-major by default */
    /** Called once, on any thread, when the last user of the memory goes, or at once if the call fails. */
    void (*release)(void *context);
    void *context;
} bx_borrow_opts;

/**
 * Uses host or device memory in place. Borax never writes it; after writing it yourself, call bx_touch.
 * `data` must be aligned to its element size. Device memory must be ready on this thread's stream.
 */
BX_API bx_tensor *bx_borrow(const void *data, bx_shape shape, const bx_borrow_opts *opts);

/** Says that the memory behind `x` was rewritten, so that nothing derived from it is reused. */
BX_API bx_status bx_touch(bx_tensor *x);

/**
 * A C number as an operand of elementwise ops: `bx_mul(x, bx_scalar(0.5))`. It takes the device of the other
 * operands, and their dtype if they are floats; with integer tensors the result is f32.
 */
BX_API bx_tensor *bx_scalar(double value);

/** As bx_scalar, but integer tensors stay integers. */
BX_API bx_tensor *bx_integer(int64_t value);

/** These three take no memory until something needs their elements stored. */
BX_API bx_tensor *bx_full(bx_shape shape, double value, const bx_tensor_opts *opts);
BX_API bx_tensor *bx_zeros(bx_shape shape, const bx_tensor_opts *opts);
BX_API bx_tensor *bx_ones(bx_shape shape, const bx_tensor_opts *opts);

/** start, start + step, ... up to but not including `stop`. */
BX_API bx_tensor *bx_arange(double start, double stop, double step, const bx_tensor_opts *opts);

/** `count` evenly spaced values, both ends included. */
BX_API bx_tensor *bx_linspace(double start, double stop, int64_t count, const bx_tensor_opts *opts);

/** [rows, columns], with ones on the diagonal. */
BX_API bx_tensor *bx_eye(int64_t rows, int64_t columns, const bx_tensor_opts *opts);

/* ---- Conversion. Gradients flow through casts and copies. ---- */

/** Floats become integers by truncation, saturating at the dtype's range; NaN becomes 0. */
BX_API bx_tensor *bx_cast(bx_tensor *x, bx_dtype dtype);

/** The same values on a device; no copy if they are there. BX_ERROR_DEVICE says why one cannot be used. */
BX_API bx_tensor *bx_to_device(bx_tensor *x, bx_device device);

typedef enum bx_layout {
    BX_LAYOUT_ROW_MAJOR = 0,
    BX_LAYOUT_CHANNELS_LAST = 1, /**< axis 1 varies fastest, as convolutions like; row-major below rank 3 */
} bx_layout;

/** The same values and shape, densely stored in the given order. Copies only if it must. */
BX_API bx_tensor *bx_to_layout(bx_tensor *x, bx_layout layout);

/** The same values, which differentiation treats as constants. */
BX_API bx_tensor *bx_stop_gradient(bx_tensor *x);

/* ---- Reading. These wait for the GPU, and are refused under bx_vmap and bx_compile. ---- */

/** Copies the elements, row-major and in the tensor's dtype. `bytes` must be exactly their size. */
BX_API bx_status bx_to_host(bx_tensor *x, void *data, size_t bytes);

/** The value of a one-element tensor. On error it gives NaN. */
BX_API double bx_item(bx_tensor *x);

typedef struct bx_print_opts {
    size_t size;
    int digits; /**< significant ones, at most 17; 6 by default, and 4 for half types */
    bool whole; /**< show every element, however many */
} bx_print_opts;

/** Writes the dtype, shape, device and values, eliding the middle of long axes. */
BX_API bx_status bx_print(bx_tensor *x, FILE *stream, const bx_print_opts *opts);

/** Where a tensor's elements are. Set `size` before asking for it. */
typedef struct bx_buffer {
    size_t size;
    void *data; /**< the element at index zero */
    bx_dtype dtype;
    bx_device device;
    bx_shape shape;
    int64_t strides[BX_MAX_RANK]; /**< in elements; may be zero or negative */
    void *stream;                 /**< on a GPU, the CUstream on which the elements are ready */
} bx_buffer;

/**
 * Exposes the memory of `x` for reading, without waiting. It stays valid while `x` lives and, for a variable,
 * until it is assigned. Borax never writes exported memory again.
 */
BX_API bx_status bx_export(bx_tensor *x, bx_buffer *buffer);

/* ---- Variables ---- */

/**
 * A variable that starts with the value, shape, dtype and device of `initial`. It can be passed wherever a
 * tensor can, and each such use reads a snapshot. No scope owns it: free it with bx_free. On failure the
 * result is an error tensor, which the caller frees likewise.
 */
BX_API bx_tensor *bx_variable(bx_tensor *initial);

/** False for a plain tensor, an error tensor or NULL. */
BX_API bool bx_is_variable(const bx_tensor *x);

/**
 * Replaces a variable's value with one of the same shape, dtype and device, or fills it with a bx_scalar.
 * Gradients do not flow through an assignment.
 */
BX_API bx_status bx_assign(bx_tensor *variable, bx_tensor *value);

/** The present value of a variable or tensor, which later assignments leave unchanged. */
BX_API bx_tensor *bx_snapshot(bx_tensor *x);

/** A frozen variable gets no gradient from bx_record, so optimisers leave it alone. It can still be assigned.
 */
BX_API bx_status bx_set_frozen(bx_tensor *variable, bool frozen);
BX_API bool bx_is_frozen(const bx_tensor *x);

BX_END_DECLS

#endif
