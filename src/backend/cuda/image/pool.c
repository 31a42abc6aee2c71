#include "backend/cuda/image/images.h"
#include "backend/cuda/kernels.h"

/* As in pool.cu. */
enum {
    ANY_SIZE = 0,
    ADAPTIVE = -1,
    LARGEST_FIXED_SIZE = 3
};

static int size_class(const bxi_pool_attrs *attrs, int spatial) {
    if (attrs->adaptive) return ADAPTIVE;
    for (int axis = 0; axis < spatial; axis++)
        if (attrs->size[axis] != attrs->size[0] || attrs->window.dilation[axis] != 1) return ANY_SIZE;
    return attrs->size[0] <= LARGEST_FIXED_SIZE ? (int)attrs->size[0] : ANY_SIZE;
}

/* The axes along which one window covers the whole input exactly, if that holds for all; else none. */
static bxi_axis_mask whole_axes(const bxi_launch *launch) {
    const bxi_pool_attrs *attrs = launch->attrs;
    const bxi_window *window = &attrs->window;
    for (int axis = 0; axis < launch->in->shape.rank - 2; axis++) {
        bool covers = attrs->size[axis] == launch->in->shape.dims[axis + 2] && window->dilation[axis] == 1 &&
                      !window->pad_lo[axis];
        if (launch->out->shape.dims[axis + 2] != 1 || !(attrs->adaptive || covers)) return 0;
    }
    return (1U << launch->in->shape.rank) - 4;
}

/* A reduction shares a large window among threads. */
static bx_status pool_by_loop(bxi_launcher *launcher, const bxi_launch *launch, bxi_axis_mask axes) {
    const bxi_pool_attrs *attrs = launch->attrs;
    bool is_mean = launch->kernel == BXI_KERNEL_MEAN_POOL;
    bool divides = is_mean && (attrs->adaptive || attrs->divisor != BXI_COUNT_NOTHING);
    uint8_t dtype = (uint8_t)launch->in->dtype;
    bxi_loop loop = {
        .shape = launch->in->shape,
        .reduced = axes,
        .scalars = {bxi_integer_number(bxi_array_numel(launch->in) / bxi_array_numel(launch->out))},
        .program = {.length = divides ? 4 : 2,
                    .row_outputs = 1,
                    .results = {divides ? 3 : 1},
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

static void use_tiles_if_halving(bxi_cuda_template *kernel, const char *name, bxi_cuda_cells *cells,
                                 const bxi_pool_attrs *attrs, const bxi_array *x) {
    const bxi_window *window = &attrs->window;
    if (x->shape.rank != 4 || size_class(attrs, 2) < 2 || window->stride[0] != 2 || window->stride[1] != 2)
        return;
    kernel->name = name;
    for (int axis = 0; axis < 2; axis++)
        bxi_cuda_cells_set(cells, bxi_cuda_image_axis(x, axis),
                           bxi_cuda_divide_up(x->shape.dims[axis + 2] + window->pad_lo[axis], 2));
}

bx_status bxi_cuda_pool(bxi_launcher *launcher, const bxi_launch *launch) {
    static const char *const names[BXI_KERNEL_COUNT] = {[BXI_KERNEL_MAX_POOL] = "max_pool",
                                                        [BXI_KERNEL_MAX_POOL_INDEX] = "max_pool",
                                                        [BXI_KERNEL_MAX_POOL_GRAD] = "max_pool_grad",
                                                        [BXI_KERNEL_MEAN_POOL] = "mean_pool",
                                                        [BXI_KERNEL_MEAN_POOL_GRAD] = "mean_pool_grad"};
    const bxi_pool_attrs *attrs = launch->attrs;
    bxi_kernel which = launch->kernel;
    if ((which == BXI_KERNEL_MAX_POOL || which == BXI_KERNEL_MEAN_POOL) && whole_axes(launch))
        return pool_by_loop(launcher, launch, whole_axes(launch));

    bool is_gradient = which == BXI_KERNEL_MAX_POOL_GRAD || which == BXI_KERNEL_MEAN_POOL_GRAD;
    const bxi_array *x = is_gradient ? launch->out : launch->in, *y = is_gradient ? launch->in : launch->out;
    bxi_cuda_pool_arguments arguments = {.x = bxi_cuda_images_of(x),
                                         .y = bxi_cuda_images_of(y),
                                         .counts_padding = attrs->divisor == BXI_COUNT_PADDING,
                                         .divides = attrs->divisor != BXI_COUNT_NOTHING};
    bxi_cuda_template kernel = bxi_cuda_images_begin(launch, bxi_cuda_pool_text, names[which],
                                                     BXI_CUDA_WIDEST_CELL, &arguments.cells);
    kernel.wide |= bxi_cuda_windows_of(arguments.windows, x, &attrs->window, attrs->size);
    for (int axis = 2; attrs->adaptive && axis < x->shape.rank; axis++)
        kernel.wide |= x->shape.dims[axis] + 1 > INT32_MAX / (y->shape.dims[axis] + 1);

    bxi_cuda_set_number(&kernel, "SIZE", size_class(attrs, x->shape.rank - 2));
    if (which == BXI_KERNEL_MAX_POOL || which == BXI_KERNEL_MAX_POOL_INDEX)
        bxi_cuda_set_number(&kernel, "FINDS", which == BXI_KERNEL_MAX_POOL_INDEX);
    if (which == BXI_KERNEL_MAX_POOL_GRAD) {
        kernel.index_dtype = launch->in[1].dtype;
        arguments.positions = bxi_cuda_images_of(&launch->in[1]);
        use_tiles_if_halving(&kernel, "max_pool_grad_tiled", &arguments.cells, attrs, x);
    }
    if (which == BXI_KERNEL_MEAN_POOL_GRAD)
        use_tiles_if_halving(&kernel, "mean_pool_grad_tiled", &arguments.cells, attrs, x);
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.cells.count), &arguments);
}
