#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"

/* As in pool.cu. */
enum {
    ANY_SIZE = 0,
    ADAPTIVE = -1,
    LARGEST_FIXED_SIZE = 3,
    SLIDING_ROWS = 6,
};

static int size_class(const bxi_pool_attrs *attrs, int spatial) {
    if (attrs->adaptive) return ADAPTIVE;
    for (int axis = 0; axis < spatial; axis++)
        if (attrs->size[axis] != attrs->size[0] || attrs->window.dilation[axis] != 1) return ANY_SIZE;
    return attrs->size[0] <= LARGEST_FIXED_SIZE ? (int)attrs->size[0] : ANY_SIZE;
}

/* The axes along which one window covers the whole input exactly, if that holds for all; else none. */
static bxi_axis_mask whole_axes(const bxi_pool_attrs *attrs, const bxi_array *x, const bxi_array *y) {
    const bxi_window *window = &attrs->window;
    for (int axis = 0; axis < x->shape.rank - 2; axis++) {
        bool covers = attrs->size[axis] == x->shape.dims[axis + 2] && window->dilation[axis] == 1 &&
                      !window->pad_lo[axis];
        if (y->shape.dims[axis + 2] != 1 || !(attrs->adaptive || covers)) return 0;
    }
    return (1U << x->shape.rank) - 4;
}

static bool divides(const bxi_pool_attrs *attrs) {
    return attrs->adaptive || attrs->divisor != BXI_COUNT_NOTHING;
}

static bx_status spread_by_loop(bxi_launcher *launcher, const bxi_launch *launch) {
    uint8_t dtype = (uint8_t)launch->in->dtype;
    int64_t count = divides(launch->attrs) ? bxi_array_numel(launch->out) / bxi_array_numel(launch->in) : 1;
    bxi_loop loop = {
        .shape = launch->out->shape,
        .scalars = {bxi_real_number(1 / (double)count)},
        .program = {.length = 3,
                    .results = {2},
                    .code = {{BXI_LOAD, dtype}, {BXI_SCALAR, dtype}, {BXI_MUL, dtype, {0, 1}}}},
    };
    bxi_array in = *launch->in;
    bxi_array_broadcast(&in, &loop.shape);
    return bxi_cuda_loop(
        launcher,
        &(bxi_launch){.attrs = &loop, .in = &in, .in_count = 1, .out = launch->out, .out_count = 1});
}

/* A reduction shares a large window among threads. */
static bx_status pool_by_loop(bxi_launcher *launcher, const bxi_launch *launch, bxi_axis_mask axes) {
    const bxi_pool_attrs *attrs = launch->attrs;
    bool is_mean = launch->kernel == BXI_KERNEL_MEAN_POOL;
    bool is_divided = is_mean && divides(attrs);
    uint8_t dtype = (uint8_t)launch->in->dtype;
    bxi_loop loop = {
        .shape = launch->in->shape,
        .reduced = axes,
        .scalars = {bxi_integer_number(bxi_array_numel(launch->in) / bxi_array_numel(launch->out))},
        .program = {.length = is_divided ? 4 : 2,
                    .row_outputs = 1,
                    .results = {is_divided ? 3 : 1},
                    .code = {{BXI_LOAD, dtype},
                             {is_mean ? BXI_REDUCE_SUM : BXI_REDUCE_MAX, dtype},
                             {BXI_SCALAR, dtype},
                             {BXI_DIV, dtype, {1, 2}}}},
    };
    bxi_array out = *launch->out;
    bxi_array_broadcast(&out, &loop.shape);
    return bxi_cuda_loop(
        launcher,
        &(bxi_launch){.attrs = &loop, .in = launch->in, .in_count = 1, .out = &out, .out_count = 1});
}

/* Whether it pools images with that stride, and small square windows. */
static bool has_stride(const bxi_pool_attrs *attrs, const bxi_array *x, int64_t stride) {
    return x->shape.rank == 4 && size_class(attrs, 2) >= 2 && attrs->window.stride[0] == stride &&
           attrs->window.stride[1] == stride;
}

static void use_tiles_if_halving(bxi_cuda_template *kernel, const char *name, bxi_cuda_cells *cells,
                                 const bxi_pool_attrs *attrs, const bxi_array *x) {
    const bxi_window *window = &attrs->window;
    if (!has_stride(attrs, x, 2)) return;
    kernel->name = name;
    for (int axis = 0; axis < 2; axis++)
        bxi_cuda_cells_set(cells, bxi_cuda_image_axis(x, axis),
                           bxi_cuda_divide_up(x->shape.dims[axis + 2] + window->pad_lo[axis], 2));
}

/* In row-major images, a thread takes fewer channels if that is what keeps the GPU busy. */
static int widest_cell(const bxi_gpu *gpu, const bxi_array *out) {
    int width = BXI_CUDA_WIDEST_CELL;
    while (width > 1 && bxi_array_nearest_layout(out) == BX_LAYOUT_ROW_MAJOR &&
           bxi_array_numel(out) / width < (int64_t)gpu->processors * BXI_CUDA_BUSY_THREADS)
        width /= 2;
    return width;
}

bx_status bxi_cuda_pool(bxi_launcher *launcher, const bxi_launch *launch) {
    static const char *const names[BXI_KERNEL_COUNT] = {[BXI_KERNEL_MAX_POOL] = "max_pool",
                                                        [BXI_KERNEL_MAX_POOL_INDEX] = "max_pool",
                                                        [BXI_KERNEL_MAX_POOL_GRAD] = "max_pool_grad",
                                                        [BXI_KERNEL_MEAN_POOL] = "mean_pool",
                                                        [BXI_KERNEL_MEAN_POOL_GRAD] = "mean_pool_grad"};
    const bxi_pool_attrs *attrs = launch->attrs;
    bxi_kernel which = launch->kernel;
    bool is_gradient = which == BXI_KERNEL_MAX_POOL_GRAD || which == BXI_KERNEL_MEAN_POOL_GRAD;
    const bxi_array *x = is_gradient ? launch->out : launch->in, *y = is_gradient ? launch->in : launch->out;
    bxi_axis_mask whole = whole_axes(attrs, x, y);
    if (whole && (which == BXI_KERNEL_MAX_POOL || which == BXI_KERNEL_MEAN_POOL))
        return pool_by_loop(launcher, launch, whole);
    if (whole && which == BXI_KERNEL_MEAN_POOL_GRAD) return spread_by_loop(launcher, launch);

    bxi_cuda_pool_arguments arguments = {.x = bxi_cuda_images_of(x),
                                         .y = bxi_cuda_images_of(y),
                                         .counts_padding = attrs->divisor == BXI_COUNT_PADDING,
                                         .divides = attrs->divisor != BXI_COUNT_NOTHING};
    bxi_cuda_template kernel = bxi_cuda_images_begin(
        launch, bxi_cuda_pool_text, names[which], widest_cell(launcher->gpu, launch->out), &arguments.cells);
    kernel.wide |= bxi_cuda_windows_of(arguments.windows, x, &attrs->window, attrs->size);
    for (int axis = 2; attrs->adaptive && axis < x->shape.rank; axis++) {
        kernel.wide |= x->shape.dims[axis] + 1 > INT32_MAX / (y->shape.dims[axis] + 1);
        arguments.inputs[bxi_cuda_image_axis(x, axis - 2)] = bxi_cuda_axis_of(x->shape.dims[axis]);
        arguments.outputs[bxi_cuda_image_axis(x, axis - 2)] = bxi_cuda_axis_of(y->shape.dims[axis]);
    }

    bxi_cuda_set_number(&kernel, "SIZE", size_class(attrs, x->shape.rank - 2));
    if (which == BXI_KERNEL_MAX_POOL || which == BXI_KERNEL_MAX_POOL_INDEX) {
        kernel.index_dtype = y->dtype;
        bxi_cuda_set_number(&kernel, "FINDS", which == BXI_KERNEL_MAX_POOL_INDEX);
    }
    if (which == BXI_KERNEL_MAX_POOL_GRAD) {
        kernel.index_dtype = launch->in[1].dtype;
        arguments.positions = bxi_cuda_images_of(&launch->in[1]);
        use_tiles_if_halving(&kernel, "max_pool_grad_tiled", &arguments.cells, attrs, x);
    }
    if (which == BXI_KERNEL_MEAN_POOL_GRAD)
        use_tiles_if_halving(&kernel, "mean_pool_grad_tiled", &arguments.cells, attrs, x);
    if ((which == BXI_KERNEL_MEAN_POOL || which == BXI_KERNEL_MEAN_POOL_GRAD) && has_stride(attrs, x, 1)) {
        kernel.name = "mean_pool_sliding";
        bxi_cuda_set_number(&kernel, "IS_GRADIENT", is_gradient);
        bxi_cuda_set_number(&kernel, "ROWS",
                            bxi_cuda_cells_take_rows(&arguments.cells, launcher->gpu, SLIDING_ROWS));
    }
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.cells.count), &arguments);
}

bool bxi_cuda_marks_windows(const bxi_pool_attrs *attrs, const bxi_array *x) {
    int spatial = x->shape.rank - 2;
    for (int axis = 0; axis < spatial; axis++)
        if (attrs->size[axis] > BXI_CUDA_MARK_PERIOD || attrs->window.dilation[axis] != 1) return false;
    return !attrs->adaptive && spatial <= 2;
}

bx_status bxi_cuda_max_pool_back(bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_array *dy = &launch->in[0], *x = &launch->in[1];
    bxi_array in[] = {*dy,
                      bxi_array_dense(BX_U8, dy->device, &dy->shape, bxi_array_nearest_layout(launch->out))};
    BXI_TRY(bxi_cuda_scratch_array(launcher, &in[1]));
    bxi_launch find = {.kernel = BXI_KERNEL_MAX_POOL_INDEX,
                       .attrs = launch->attrs,
                       .in = x,
                       .in_count = 1,
                       .out = &in[1],
                       .out_count = 1};
    BXI_TRY(bxi_cuda_pool(launcher, &find));
    bxi_launch spread = *launch;
    spread.kernel = BXI_KERNEL_MAX_POOL_GRAD;
    spread.in = in;
    return bxi_cuda_pool(launcher, &spread);
}
