/* Two methods that take any matmul or convolution of 8-bit factors: tiles on the tensor cores, and plain
 * sums. */
#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/conv.h"

#include "backend/cuda/product/byte_products_shared.h"

enum {
    FIRST_WITH_TILES = 80, /* architectures */
    FIRST_WITH_E4M3 = 89,
    LEAST_TILED_FILTERS = 4, /* of a group */
    DEPTHWISE_WIDTH = 4,
};

static bool is_matmul(const bxi_product *product) {
    return product->kernel == BXI_KERNEL_MATMUL;
}

/* Makes every array dense, as bxi_cuda_byte_arguments has them. */
static bx_status stage(bxi_launcher *launcher, bxi_product *product) {
    if (bxi_product_array(product, BXI_ROLE_BIAS))
        BXI_TRY(bxi_cuda_conform(launcher, &product->arrays[BXI_ROLE_BIAS], BX_LAYOUT_ROW_MAJOR));
    if (!is_matmul(product)) return bxi_cuda_stage_all(launcher, product, BX_LAYOUT_CHANNELS_LAST);
    bxi_array_permute(&product->arrays[BXI_ROLE_RIGHT], (const int[]){0, 2, 1});
    return bxi_cuda_stage_all(launcher, product, BX_LAYOUT_ROW_MAJOR);
}

static bxi_cuda_byte_arguments describe(const bxi_product *staged) {
    const bxi_array *x = &staged->arrays[BXI_ROLE_LEFT], *w = &staged->arrays[BXI_ROLE_RIGHT],
                    *y = &staged->arrays[BXI_ROLE_RESULT];
    bxi_cuda_byte_arguments arguments = {.x = bxi_array_data(x),
                                         .w = bxi_array_data(w),
                                         .bias = bxi_array_data(&staged->arrays[BXI_ROLE_BIAS]),
                                         .y = bxi_array_data(y),
                                         .matrices = 1,
                                         .groups = 1,
                                         .terms = bxi_product_terms(staged),
                                         .padding = (uint8_t)staged->conv.padding * (UINT32_MAX / UINT8_MAX)};
    for (int i = 0; i < BXI_BYTE_AXES; i++)
        arguments.axes[i] =
            (bxi_cuda_byte_axis){.inputs = 1, .outputs = 1, .taps = 1, .stride = 1, .dilation = 1};
    if (is_matmul(staged)) {
        arguments.matrices = y->shape.dims[0];
        arguments.windows = y->shape.dims[1];
        arguments.filters = y->shape.dims[2];
        arguments.channels = arguments.terms;
        return arguments;
    }
    const bxi_window *window = &staged->conv.window;
    for (int axis = 0, rank = x->shape.rank - 2; axis < rank; axis++)
        arguments.axes[BXI_BYTE_AXES - rank + axis] = (bxi_cuda_byte_axis){.inputs = x->shape.dims[axis + 2],
                                                                           .outputs = y->shape.dims[axis + 2],
                                                                           .taps = w->shape.dims[axis + 2],
                                                                           .stride = window->stride[axis],
                                                                           .dilation = window->dilation[axis],
                                                                           .pad = window->pad_lo[axis]};
    arguments.groups = staged->conv.groups;
    arguments.windows = bxi_array_numel(y) / y->shape.dims[1];
    arguments.filters = y->shape.dims[1] / arguments.groups;
    arguments.channels = w->shape.dims[1];
    return arguments;
}

static bool needs_wide_offsets(const bxi_product *staged, const bxi_cuda_byte_arguments *arguments) {
    int64_t most = 0;
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RESULT; role++)
        most = bxi_cuda_max(most, bxi_array_numel(&staged->arrays[role]));
    for (const bxi_cuda_byte_axis *axis = arguments->axes; axis < arguments->axes + BXI_BYTE_AXES; axis++)
        most = bxi_cuda_max(most, axis->outputs * axis->stride + axis->taps * axis->dilation + axis->pad);
    return most > INT32_MAX / 2;
}

/* Names the kernel and sets its numbers. */
typedef bxi_cuda_grid kernel_choice(const bxi_cuda_byte_arguments *arguments, bxi_cuda_template *kernel);

static bx_status launch(bxi_launcher *launcher, const bxi_product *product, kernel_choice *choose) {
    bxi_product staged = *product;
    BXI_TRY(stage(launcher, &staged));
    bxi_cuda_byte_arguments arguments = describe(&staged);
    bxi_cuda_template kernel = {.sources = {bxi_cuda_byte_products_shared_text, bxi_cuda_byte_products_text},
                                .dtype = staged.arrays[BXI_ROLE_LEFT].dtype,
                                .wide = needs_wide_offsets(&staged, &arguments)};
    bxi_cuda_grid grid = choose(&arguments, &kernel);
    BXI_TRY(bxi_cuda_run_template(launcher, &kernel, grid, &arguments));
    return bxi_cuda_unstage(launcher, product, &staged);
}

static bool can_multiply(const bxi_gpu *gpu, const bxi_product *product) {
    return bxi_kernel_takes_fusion(product->kernel) && bxi_product_has_bytes(product) &&
           (product->arrays[BXI_ROLE_LEFT].dtype != BX_E4M3 || gpu->architecture >= FIRST_WITH_E4M3);
}

/* ---- Tiles ---- */

static bxi_cuda_fit fit_tiles(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    *cut = BXI_CUT_NOTHING;
    if (!can_multiply(gpu, product) || gpu->architecture < FIRST_WITH_TILES) return BXI_FIT_NONE;
    bool is_narrow = !is_matmul(product) &&
                     bxi_conv_w(product)->shape.dims[0] < LEAST_TILED_FILTERS * product->conv.groups;
    return is_narrow ? BXI_FIT_NONE : BXI_FIT_GOOD;
}

static bxi_cuda_grid choose_tiles(const bxi_cuda_byte_arguments *arguments, bxi_cuda_template *kernel) {
    int64_t channels = arguments->channels;
    kernel->name = "multiply_byte_tiles";
    bxi_cuda_set_number(kernel, "UNIT",
                        channels % BXI_CUDA_PACK_BYTES == 0 ? BXI_CUDA_PACK_BYTES
                        : channels % 4 == 0                 ? 4
                                                            : 1);
    int64_t tiles = bxi_cuda_divide_up(arguments->windows, BXI_BYTE_TILE_ROWS) *
                    bxi_cuda_divide_up(arguments->filters, BXI_BYTE_TILE_COLUMNS);
    return (bxi_cuda_grid){
        .blocks = arguments->matrices * arguments->groups * tiles, .x = BXI_BYTE_TILE_ROWS, .y = 1};
}

static bx_status run_tiles(bxi_launcher *launcher, const bxi_product *product,
                           const bxi_cuda_candidate *candidate) {
    (void)candidate;
    return launch(launcher, product, choose_tiles);
}

const bxi_cuda_method bxi_cuda_tiled_bytes = {
    .name = "tiled bytes", .takes_bytes = true, .fit = fit_tiles, .run = run_tiles};

/* ---- Plain sums ---- */

static bxi_cuda_fit fit_plain(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    if (!can_multiply(gpu, product)) return BXI_FIT_NONE;
    return fit_tiles(gpu, product, cut) == BXI_FIT_NONE ? BXI_FIT_GOOD : BXI_FIT_LAST_RESORT;
}

static bxi_cuda_grid choose_plain(const bxi_cuda_byte_arguments *arguments, bxi_cuda_template *kernel) {
    bool is_depthwise = arguments->channels == 1 && arguments->filters == 1;
    int64_t width = is_depthwise && arguments->groups % DEPTHWISE_WIDTH == 0 ? DEPTHWISE_WIDTH : 1;
    kernel->name = "sum_bytes";
    bxi_cuda_set_number(kernel, "WIDTH", width);
    return bxi_cuda_grid_of(arguments->matrices * arguments->windows * arguments->groups *
                            arguments->filters / width);
}

static bx_status run_plain(bxi_launcher *launcher, const bxi_product *product,
                           const bxi_cuda_candidate *candidate) {
    (void)candidate;
    return launch(launcher, product, choose_plain);
}

const bxi_cuda_method bxi_cuda_plain_bytes = {
    .name = "plain bytes", .takes_bytes = true, .fit = fit_plain, .run = run_plain};
