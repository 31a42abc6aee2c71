/* The kernels' parameters. Both the host's C and the kernels' CUDA C++ read this file, so it stands alone. */
#ifndef BORAX_CUDA_JIT_COMMON_SHARED_H
#define BORAX_CUDA_JIT_COMMON_SHARED_H

enum {
    BXI_CUDA_WARP = 32,
    BXI_CUDA_BLOCK = 256,
    BXI_CUDA_LARGEST_BLOCK = 512,
    BXI_CUDA_DEPTHWISE_BLOCK = 128,
    BXI_CUDA_DEPTHWISE_BLOCKS = 3, /* per multiprocessor, at least */
    BXI_CUDA_SORT_TILE = 1024,
    BXI_CUDA_RANK = 8,
    BXI_CUDA_IMAGE_RANK = 5, /* batch, channels and three spatial axes, of which unused ones come first */
    BXI_CUDA_POINT_ARRAYS = 5,
};

/* How a thread reaches several neighbouring elements. */
typedef enum bxi_cuda_access {
    BXI_ACCESS_STRIDED = 0,
    BXI_ACCESS_PACKED, /* contiguous and aligned */
    BXI_ACCESS_SAME,   /* stride zero */
} bxi_cuda_access;

/* A size, with what divides a number below 2^31 by it in one multiplication. */
typedef struct bxi_cuda_axis {
    long long size;
    unsigned multiplier, shift;
} bxi_cuda_axis;

/* A loop's axes, arrays and scalars follow this; see loop.cu. */
typedef struct bxi_cuda_loop_header {
    long long rows, row_length; /* counting packs along the fastest axis */
    long long splits;           /* the blocks that share a row */
    bxi_cuda_axis minor_blocks; /* along the faster of the two: rows or splits */
    long long *totals;          /* [reductions][rows], then partial results: [reductions][rows][splits] */
    long long *partials;
    long long stores_rows;
} bxi_cuda_loop_header;

/* Several loops with one kernel share a launch: the block after each one's last, then each one's arguments.
 */
enum {
    BXI_CUDA_MOST_MEMBERS = 32,
    BXI_CUDA_MEMBER_BYTES = 4096 - 4 * BXI_CUDA_MOST_MEMBERS, /* what a kernel's parameters have room for */
};

/* ---- Convolution, pooling and resizing ---- */

typedef struct bxi_cuda_images {
    void *data;
    long long sizes[BXI_CUDA_IMAGE_RANK], strides[BXI_CUDA_IMAGE_RANK];
} bxi_cuda_images;

/* Numbers the cells of a batch of images. */
typedef struct bxi_cuda_cells {
    long long count;
    bxi_cuda_axis axes[BXI_CUDA_IMAGE_RANK];
} bxi_cuda_cells;

/* One axis of a window. */
typedef struct bxi_cuda_window {
    long long size, stride, dilation, pad_lo, pad_hi;
} bxi_cuda_window;

typedef struct bxi_cuda_conv_arguments {
    bxi_cuda_cells cells, terms; /* of the output, and of the sum that gives each */
    bxi_cuda_images x, w, y;     /* or their gradients */
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    const void *bias;
    long long bias_stride, filters_per_group;
} bxi_cuda_conv_arguments;

typedef struct bxi_cuda_fold_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images plain, folded;
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    bxi_cuda_axis
        factors[BXI_CUDA_IMAGE_RANK]; /* of a folded channel: the plain channels, and cells per axis */
} bxi_cuda_fold_arguments;

/* One axis of a depthwise convolution; see depthwise.cu. */
typedef struct bxi_cuda_slide {
    bxi_cuda_axis phases; /* as many as the dilation: cells that far apart share windows */
    bxi_cuda_axis tiles;  /* per phase */
    long long steps;      /* per tile */
    long long source_origin, source_size, source_stride;
    long long target_origin, target_size, target_stride;
} bxi_cuda_slide;

typedef struct bxi_cuda_depthwise_arguments {
    long long threads;
    bxi_cuda_axis packs, weight_packs; /* of channels, and of all the weights */
    bxi_cuda_slide down, across;
    long long images, images_at_once, source_image_stride, target_image_stride, bias_stride;
    void *source, *target, *weights;
    const void *bias;
} bxi_cuda_depthwise_arguments;

/* A warp of stem.cu makes tiles of this many rows, columns and filters. */
enum {
    BXI_CUDA_STEM_ROWS = 4,
    BXI_CUDA_STEM_COLUMNS = 16,
    BXI_CUDA_STEM_FILTERS = 32,
    BXI_CUDA_STEM_BLOCK = 128,
};

typedef struct bxi_cuda_stem_arguments {
    bxi_cuda_images x, w, y;
    bxi_cuda_axis filter_groups, tiles_down, tiles_across;
    long long tiles, tiles_at_once; /* of one group of filters */
    long long pad_top, pad_left, bias_stride;
    const void *bias;
} bxi_cuda_stem_arguments;

typedef struct bxi_cuda_pool_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images x, y, positions;
    bxi_cuda_window windows[BXI_CUDA_IMAGE_RANK];
    int counts_padding, divides;
} bxi_cuda_pool_arguments;

/* Output o samples the input at (o + centre) * step - centre, counted from the centre of its first cell. */
typedef struct bxi_cuda_sampling {
    double step, centre, inverse_step;
    double stretch; /* of the filter */
} bxi_cuda_sampling;

typedef struct bxi_cuda_resize_arguments {
    bxi_cuda_cells cells;
    bxi_cuda_images x, y;
    bxi_cuda_sampling axes[BXI_CUDA_IMAGE_RANK];
    long long rows; /* per thread, when interpolating */
} bxi_cuda_resize_arguments;

/* ---- Work along one axis ---- */

typedef struct bxi_cuda_operand {
    void *data;
    long long strides[BXI_CUDA_RANK];
    long long step; /* along the working axis */
} bxi_cuda_operand;

/* Numbers the points of several arrays of one shape. Axis 0 varies fastest. */
typedef struct bxi_cuda_points {
    long long count, rank;
    bxi_cuda_axis axes[BXI_CUDA_RANK];
    bxi_cuda_operand arrays[BXI_CUDA_POINT_ARRAYS];
} bxi_cuda_points;

/* A kernel that meets an index outside [-size, size) writes it, then `site`, to `note`. */
typedef struct bxi_cuda_bounds {
    volatile long long *note;
    long long size, site;
} bxi_cuda_bounds;

typedef struct bxi_cuda_index_arguments {
    bxi_cuda_points points;
    bxi_cuda_bounds bounds;
    long long length; /* of the indices, along the axis */
} bxi_cuda_index_arguments;

typedef struct bxi_cuda_scan_arguments {
    bxi_cuda_points lines;
    long long length, segments, segment_length;
    void *totals; /* [lines][segments] */
} bxi_cuda_scan_arguments;

typedef struct bxi_cuda_sort_arguments {
    bxi_cuda_points lines;
    long long length;
    long long run;   /* the length of the sorted runs that the kernel makes, a power of two */
    long long wrap;  /* added to negative integers */
    void *from, *to; /* [lines][length] keys with positions. Without `to`, the output is written */
    long long descending;
} bxi_cuda_sort_arguments;

#endif
