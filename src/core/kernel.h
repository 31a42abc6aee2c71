/*
 * The kernels that a backend supplies, and their attributes.
 *
 * Arguments are validated before a launch. Inputs may have any strides. Outputs are allocated, uninitialised,
 * dense and not empty, and do not overlap the inputs, which are not empty either; loops are the exception,
 * see core/loop.h. Data inputs share the output's dtype, half types accumulate in f32, and indices are i32 or
 * i64. Borax's own kernels give the same bits on every run.
 */
#ifndef BORAX_CORE_KERNEL_H
#define BORAX_CORE_KERNEL_H

#include "base/context.h"
#include "core/array.h"
#include "core/loop.h"

#define BXI_MAX_SPATIAL 3

typedef enum bxi_kernel {
    BXI_NO_KERNEL = 0,
    BXI_KERNEL_LOOP,     /* bxi_loop */
    BXI_KERNEL_TRANSFER, /* x -> x on another device, with the same dense strides. Run by the GPU's backend */
    BXI_KERNEL_CALLBACK, /* bxi_callback_attrs */

    /*
     * A matmul and a forward convolution take floats, or bytes: u8 or i8 times i8, with a bias and a result
     * of i32 that wraps, or e4m3 times e4m3, with no bias and a result of f32.
     *
     * No attributes.
     * a [batch..., M, K], b [batch..., K, N], optional bias [N] -> row-major [batch..., M, N].
     */
    BXI_KERNEL_MATMUL,

    /*
     * bxi_conv_attrs. x [N, C, in...], w [O, C / groups, window...], y [N, O, out...]. An output
     * is row-major or channels-last. In the gradients, `in` may exceed what the windows reach.
     */
    BXI_KERNEL_CONV,             /* x, w, optional bias [O] -> y */
    BXI_KERNEL_CONV_DATA_GRAD,   /* dy, w -> dx */
    BXI_KERNEL_CONV_WEIGHT_GRAD, /* x, dy -> dw */

    /* bxi_pool_attrs. x [N, C, in...], y [N, C, out...]; floats, and for max pooling integers too. */
    BXI_KERNEL_MAX_POOL,       /* x -> y. NaN wins; a window wholly in the padding gives the lowest value */
    BXI_KERNEL_MAX_POOL_INDEX, /* x -> i64 row-major position within in... of the first maximum, or -1 */
    BXI_KERNEL_MAX_POOL_GRAD,  /* dy, those positions -> dx */
    BXI_KERNEL_MAX_POOL_BACK,  /* dy, x -> dx. Where it is supported, positions may be u8 marks */
    BXI_KERNEL_MEAN_POOL,      /* x -> y. A window with nothing to count gives zero */
    BXI_KERNEL_MEAN_POOL_GRAD, /* dy -> dx */

    /* bxi_resize_attrs. x [N, C, in...], y [N, C, out...]; floats, and for the nearest modes any dtype. */
    BXI_KERNEL_RESIZE,      /* x -> y */
    BXI_KERNEL_RESIZE_GRAD, /* dy -> dx, the transpose */

    /*
     * bxi_axis_attrs; any dtype. The arrays' shapes differ only along the axis. A negative index counts from
     * the end. One out of range is BX_ERROR_INDEX; a GPU reports that at the next wait, and stays usable.
     */
    BXI_KERNEL_GATHER,  /* x, indices -> y[.., j, ..] = x[.., indices[.., j, ..], ..] */
    BXI_KERNEL_SCATTER, /* bxi_scatter_input -> base with updates combined into it, in order of j */
    BXI_KERNEL_PUT, /* a scatter that sets, whose indices do not repeat. The output may be the base itself */
    BXI_KERNEL_CUMSUM, /* x -> inclusive sums, or whatever else `combine` names; floats and i64 */
    /* Sorted x, values -> for each value, how many of x are below it or, with `descending`, not above it; i64
     */
    BXI_KERNEL_SEARCH,
    BXI_KERNEL_ARGSORT, /* x -> i64 positions. Stable in both directions; NaN is the largest */
    BXI_KERNEL_TOP_K,   /* x -> the first of those positions, as many as the output holds */
    BXI_KERNEL_SORT,    /* Optional. x -> its elements at those positions, all of them */
    /*
     * Optional. Indices into an axis of `size` -> the positions that they stand for, in ascending order, and
     * the j that each came from. The sort is stable, and an index out of range stands for `size`. Both
     * outputs have the dtype that bxi_sorted_index_dtype gives.
     */
    BXI_KERNEL_SORT_INDICES,

    /*
     * bxi_attention_attrs. Optional: launched only where the backend's `supports` says so. Every array has
     * one rank, and all but the bias and the mask have the same batch axes. The inputs start with query, key
     * and value, then those of bias, mask and seeds that the attributes call for. The log-sum-exp of a
     * query's scores comes as two f32 [batch..., queries, 1], since a huge peak would swallow the rest: the
     * peak, and the log of the sum relative to it. Both are zero for a query that sees nothing. If the bias
     * has the scores' whole shape, the gradient may have a fourth output, row-major, for the bias's.
     */
    BXI_KERNEL_ATTENTION,      /* those inputs -> y, peak, log sum */
    BXI_KERNEL_ATTENTION_GRAD, /* those inputs, dy, y, peak, log sum -> gradients of query, key and value */

    /*
     * bxi_loop_batch. Optional, as above. One elementwise program for several members, each with a shape of
     * its own and an equal share of the inputs and of the outputs. No member writes what another reads or
     * writes.
     */
    BXI_KERNEL_LOOP_BATCH,

    /* bxi_recurrence_attrs; floats only. core/recurrence.h gives the arrays, whose dtypes differ. */
    BXI_KERNEL_RECURRENCE,
    BXI_KERNEL_RECURRENCE_GRAD,

    /* bxi_linalg_attrs; f32 and f64. core/linalg.h gives the arrays. */
    BXI_KERNEL_CHOLESKY,
    BXI_KERNEL_TRIANGULAR_SOLVE,
    BXI_KERNEL_LU,
    BXI_KERNEL_LU_SOLVE,
    BXI_KERNEL_QR,
    BXI_KERNEL_SVD,
    BXI_KERNEL_EIGH,

    BXI_KERNEL_FFT,    /* bxi_fft_attrs, in core/fft.h; f32 and f64 */
    BXI_KERNEL_DECODE, /* bxi_decode_attrs, in core/decode.h: attention of a few queries to a filled part */

    /*
     * Optional; floats only. Linear sampling of x [N, C, in...], which has zeros around it, gives y
     * [N, C, points]. The last inputs are the points' coordinates [N, points] along each of two or three
     * spatial axes, counted in cells. They are f32 or f64, and at least as wide as x.
     */
    BXI_KERNEL_SAMPLE,        /* x, coordinates -> y */
    BXI_KERNEL_SAMPLE_GRAD,   /* dy, coordinates -> dx */
    BXI_KERNEL_SAMPLE_SLOPES, /* x, dy, coordinates -> their gradients */

    /*
     * Optional; no attributes. CTC's recurrence, in log space: f32 or f64 emissions [N, T, states], bools
     * [N, states] that let a path come from two states before, and the i64 state [N, 1] that paths start in
     * -> the paths that arrive in each state before each frame and after the last, row-major [N, T + 1,
     * states].
     */
    BXI_KERNEL_CTC_ARRIVALS,

    BXI_KERNEL_COUNT
} bxi_kernel;

typedef struct bxi_fusion bxi_fusion;

typedef struct bxi_launch {
    bxi_kernel kernel;
    bx_device device;
    const void *attrs;
    size_t attrs_size;
    bxi_object *payload; /* keeps alive what the attributes point to; usually NULL */
    const bxi_array *in, *out;
    int in_count, out_count;
    bool tf32;                /* whether f32 products may round their operands to TF32 */
    const char *name;         /* for profiles: the op that it serves, or NULL */
    const bxi_fusion *fusion; /* loops that a matmul or a convolution runs too, or NULL; see core/fusion.h */
} bxi_launch;

typedef struct bxi_loop_batch {
    bxi_loop loop; /* whose shape is not used */
    int64_t members;
} bxi_loop_batch;

/* A user's kernel. The backend readies the arrays on this thread's stream, then calls `run`. */
typedef struct bxi_callback_attrs {
    bx_status (*run)(const bxi_launch *launch);
    /*
     * For a collective, whose ranks must all replay graphs from one capture. Takes the number of the graph
     * that this rank has ready, or zero, and changes it to a new number unless they all have that one.
     */
    bx_status (*agree_on_graph)(const bxi_launch *launch, int64_t *number);
} bxi_callback_attrs;

/* Attribute structs have no padding, and unused axes are zero, so that they can be compared as bytes. */

/* Output o reads inputs o * stride - pad_lo + k * dilation. Padding is not negative, and may exceed a window.
 */
typedef struct bxi_window {
    int64_t stride[BXI_MAX_SPATIAL], dilation[BXI_MAX_SPATIAL];
    int64_t pad_lo[BXI_MAX_SPATIAL], pad_hi[BXI_MAX_SPATIAL];
} bxi_window;

typedef struct bxi_conv_attrs {
    bxi_window window;
    int64_t groups;
    int64_t padding; /* what x holds outside the image; zero unless x is an integer */
} bxi_conv_attrs;

typedef enum bxi_pool_divisor {
    BXI_COUNT_PADDING = 0, /* cells of the input and its padding, but none that ceil mode adds */
    BXI_COUNT_INPUT,       /* cells of the input only */
    BXI_COUNT_NOTHING,     /* a plain sum */
} bxi_pool_divisor;

/* The output's size may be one more than fits, as in ceil mode. */
typedef struct bxi_pool_attrs {
    bxi_window window;
    int64_t size[BXI_MAX_SPATIAL];
    int32_t adaptive; /* ignore the above: output o reads [floor(o * in / out), ceil((o + 1) * in / out)) */
    int32_t divisor;  /* bxi_pool_divisor */
} bxi_pool_attrs;

typedef enum bxi_resize_filter {
    BXI_FILTER_NEAREST_FLOOR = 0, /* PyTorch's nearest */
    BXI_FILTER_NEAREST_CENTRE,    /* PyTorch's nearest-exact */
    BXI_FILTER_LINEAR,
    BXI_FILTER_CUBIC, /* a = -0.75, or -0.5 with antialiasing, as in PyTorch */
} bxi_resize_filter;

/* Separable: each spatial axis is filtered as PyTorch's interpolate does it. */
typedef struct bxi_resize_attrs {
    double step[BXI_MAX_SPATIAL]; /* input cells per output cell; with aligned corners (in - 1) / (out - 1) */
    int32_t filter;               /* bxi_resize_filter */
    int16_t align_corners, antialias;
} bxi_resize_attrs;

typedef enum bxi_combine {
    BXI_COMBINE_SET = 0, /* the last update wins */
    BXI_COMBINE_ADD,
    BXI_COMBINE_MUL,
    BXI_COMBINE_MAX, /* max and min pass NaN on */
    BXI_COMBINE_MIN,
} bxi_combine;

typedef struct bxi_axis_attrs {
    int32_t axis;
    int32_t combine;    /* bxi_combine, for scatter and running totals */
    int64_t descending; /* for sorts and top-k */
    int64_t size;       /* top-k's k, or the size of the axis that sorted indices point into */
} bxi_axis_attrs;

/* A scatter's inputs. Only a backend that sorts indices is given more than three, and never to set. */
typedef enum bxi_scatter_input {
    BXI_SCATTER_BASE,
    BXI_SCATTER_INDICES,
    BXI_SCATTER_UPDATES,
    BXI_SCATTER_TARGETS, /* this and the next are what BXI_KERNEL_SORT_INDICES makes of the indices */
    BXI_SCATTER_ORDER,
    BXI_SCATTER_SOURCES, /* indices by which the updates are gathered first */
    BXI_SCATTER_WEIGHTS, /* floats that multiply what is gathered */
    BXI_SCATTER_INPUT_COUNT
} bxi_scatter_input;

enum {
    BXI_LONGEST_UNSORTED_SCATTER = 32 /* updates to a line: so few are searched faster than sorted */
};

static inline bx_dtype bxi_sorted_index_dtype(int64_t length, int64_t size) {
    return length < INT32_MAX && size < INT32_MAX ? BX_I32 : BX_I64;
}

enum {
    BXI_QUERY_DRAWS,
    BXI_KEY_DRAWS
};

/*
 * The bias has the query's dtype or its compute dtype. Seeds are i64 [batch..., 1, 1]. Each query and each
 * key has an odd i32: BXI_QUICK_DRAW of the seed, its stream above and its number, with the last bit set. A
 * weight is kept, and multiplied by `keep_scale`, if the wrapped product of its two is less than
 * `keep_below`.
 */
typedef struct bxi_attention_attrs {
    double scale, keep_scale;
    int64_t keep_below;
    int16_t has_bias, has_mask, has_seeds, causal;
} bxi_attention_attrs;

/* Whether the backend has an optional kernel for inputs of these dtypes and shapes. It reads no storage. */
bool bxi_launch_is_supported(const bxi_launch *launch);

/* Stands between this thread and the backends. It must call `run`, whose own launches it does not see. */
typedef struct bxi_launch_watcher {
    bx_status (*watch)(struct bxi_launch_watcher *self, const bxi_launch *launch,
                       bx_status (*run)(const bxi_launch *launch));
} bxi_launch_watcher;

#define bxi_watcher (bxi_current_context()->watcher)

/* Runs a kernel on the launch's device. */
bx_status bxi_launch_kernel(const bxi_launch *launch);

/* The launch of a loop that copies `source` to `target` or, without a source, fills it with `value`. */
typedef struct bxi_assignment {
    bxi_launch launch;
    bxi_loop loop;
    bxi_array source, target;
} bxi_assignment;

void bxi_assignment_init(bxi_assignment *assignment, const bxi_array *target, const bxi_array *source,
                         bxi_number value);

/* These launch loops, so kernels can use them on any device, for instance to prepare their inputs. */

/* Copies between two views on one device, broadcasting `source` and converting as a cast does. */
bx_status bxi_array_copy(const bxi_array *target, const bxi_array *source);
bx_status bxi_array_fill(const bxi_array *target, bxi_number value);

/* `source` itself if it is dense in that dtype and layout, else such a copy. Release `result` either way. */
bx_status bxi_array_conform(bxi_array *result, const bxi_array *source, bx_dtype dtype, bx_layout layout);

#endif
