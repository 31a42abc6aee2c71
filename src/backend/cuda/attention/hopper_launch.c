#include "backend/cuda/attention/hopper_launch.h"

#include "backend/cuda/jit/tensor_map.h"
#include "base/memory.h"

enum {
    ARCHITECTURE = 90,
    FEWEST_ROWS = 65,   /* of queries and of keys. Fewer leave one of two warpgroups idle */
    TILE_OVERHEAD = 32, /* what starting a tile costs, in rows */
    WORD_BITS = BXI_HOPPER_WORD_BITS,
};

/* A map has no strides of zero, so a broadcast axis becomes one of size one. */
static bxi_array as_mapped(const bxi_array *array) {
    bxi_array mapped = *array;
    int batch_rank = array->shape.rank - 2;
    mapped.shape.rank = BXI_CUDA_MAP_RANK;
    for (int axis = 0; axis < BXI_CUDA_MAP_RANK; axis++) {
        int from = axis < BXI_HOPPER_BATCH_RANK ? axis : batch_rank + axis - BXI_HOPPER_BATCH_RANK;
        bool varies = axis >= BXI_HOPPER_BATCH_RANK ||
                      (axis < batch_rank && array->shape.dims[from] > 1 && array->strides[from]);
        mapped.shape.dims[axis] = varies ? array->shape.dims[from] : 1;
        mapped.strides[axis] = varies ? array->strides[from] : BXI_CUDA_PACK_BYTES;
    }
    return mapped;
}

bool bxi_hopper_attention_fits(const bxi_gpu *gpu, const bxi_product *product) {
    static const bxi_role mapped[] = {BXI_ROLE_LEFT, BXI_ROLE_RIGHT, BXI_ROLE_VALUE, BXI_ROLE_RESULT_GRAD};
    if (gpu->architecture != ARCHITECTURE || !bxi_cuda_attention_fits(product) ||
        !bxi_is_half(product->arrays[BXI_ROLE_LEFT].dtype))
        return false;
    const bxi_array *query = &product->arrays[BXI_ROLE_LEFT];
    int rank = query->shape.rank;
    int64_t longest = bxi_cuda_max(bxi_rows_of(query), bxi_rows_of(&product->arrays[BXI_ROLE_RIGHT]));
    /* Peaks are found before scaling, so the scale must keep the scores' order. */
    bool fits = rank - 2 <= BXI_HOPPER_BATCH_RANK && (float)product->attention.scale > 0 &&
                bxi_cuda_attention_is_packed(product) &&
                bxi_heads_of(product) * (longest + 2 * BXI_HOPPER_OWNED_ROWS) <= INT32_MAX;
    /* Nothing else differentiates a very wide head at speed. */
    bool takes_few_rows = product->kernel == BXI_KERNEL_ATTENTION_GRAD && bxi_cuda_attention_is_wide(product);
    for (size_t i = 0; fits && i < BXI_COUNT(mapped); i++) {
        const bxi_array *array = bxi_product_array(product, mapped[i]);
        if (!array) continue;
        bxi_array view = as_mapped(array);
        fits = (takes_few_rows || bxi_rows_of(array) >= FEWEST_ROWS) && array->strides[rank - 2] > 0 &&
               bxi_cuda_can_map(&view);
    }
    /* The gradient reads the two parts of the log-sum-exp as contiguous lines. */
    for (bxi_role role = BXI_ROLE_PEAK; role <= BXI_ROLE_LOG_SUM; role++)
        fits &= !bxi_product_array(product, role) || product->arrays[role].strides[rank - 2] == 1;
    return fits;
}

/* ---- Masks and biases ---- */

bool bxi_varies_by_query(const bxi_product *attention, bxi_role role) {
    const bxi_array *array = bxi_product_array(attention, role);
    return array && bxi_rows_of(array) > 1 && array->strides[array->shape.rank - 2];
}

static bxi_cuda_squares describe_squares(const bxi_cuda_packing_arguments *packing, void *items, int64_t rows,
                                         int64_t columns) {
    bxi_cuda_squares squares = {.items = {.data = items, .column_stride = rows * BXI_CUDA_WARP},
                                .last_row = (int)rows - 1,
                                .last_column = (int)columns - 1};
    int64_t stride = rows * columns * BXI_CUDA_WARP;
    for (int axis = BXI_HOPPER_BATCH_RANK - 1; axis >= 0; stride *= packing->batch[axis--].size)
        squares.items.batch_strides[axis] = packing->batch[axis].size > 1 ? stride : 0;
    return squares;
}

/* Along an axis that the mask or the bias repeats, one square's worth of it is packed. */
static bx_status pack(bxi_hopper_launch *self, bxi_role role, bool only_owns_keys) {
    const bxi_array *array = bxi_product_array(self->attention, role);
    if (!array || (only_owns_keys && !bxi_varies_by_query(self->attention, role))) return BX_OK;
    const bxi_cuda_attention_arguments *common = &self->arguments.common;
    bool is_mask = role == BXI_ROLE_MASK;
    const bxi_cuda_matrices *source = is_mask ? &common->mask : &common->bias;
    int side = is_mask ? WORD_BITS : BXI_ATTENTION_CHUNK;
    int64_t query_squares = source->row_stride ? bxi_cuda_divide_up(common->queries, side) : 1;
    int64_t key_squares = source->column_stride ? bxi_cuda_divide_up(common->keys, side) : 1;
    bxi_cuda_packing_arguments arguments = {.source = *source,
                                            .key_squares = bxi_cuda_axis_of(key_squares),
                                            .query_squares = bxi_cuda_axis_of(query_squares),
                                            .squares = key_squares * query_squares,
                                            .queries = common->queries,
                                            .keys = common->keys};
    for (int axis = 0; axis < BXI_HOPPER_BATCH_RANK; axis++) {
        arguments.batch[axis] = source->batch_strides[axis] ? common->batch[axis] : bxi_cuda_axis_of(1);
        arguments.squares *= arguments.batch[axis].size;
    }
    size_t bytes = (size_t)arguments.squares *
                   (is_mask ? side * sizeof(uint32_t) : bx_dtype_size(array->dtype) * side * side);
    if (!only_owns_keys) BXI_TRY(bxi_cuda_scratch(self->launcher, bytes, &arguments.by_query));
    if (self->attention->kernel == BXI_KERNEL_ATTENTION_GRAD)
        BXI_TRY(bxi_cuda_scratch(self->launcher, bytes, &arguments.by_key));
    *(is_mask ? &self->mask : &self->bias) = (bxi_hopper_packed){
        .is_present = true,
        .by_query = describe_squares(&arguments, arguments.by_query, query_squares, key_squares),
        .by_key = describe_squares(&arguments, arguments.by_key, key_squares, query_squares)};
    bxi_cuda_template kernel = {.name = is_mask ? "pack_mask" : "pack_bias",
                                .sources = {bxi_cuda_attention_shared_text,
                                            bxi_cuda_hopper_attention_shared_text,
                                            bxi_cuda_attention_packing_text},
                                .dtype = array->dtype};
    return bxi_cuda_run_template(self->launcher, &kernel, bxi_cuda_grid_of(arguments.squares * BXI_CUDA_WARP),
                                 &arguments);
}

bx_status bxi_hopper_launch_begin(bxi_hopper_launch *self, bxi_launcher *launcher,
                                  const bxi_product *attention, bool only_owns_keys) {
    *self = (bxi_hopper_launch){.arguments.common = bxi_cuda_attention_arguments_of(attention),
                                .launcher = launcher,
                                .attention = attention};
    BXI_TRY(pack(self, BXI_ROLE_MASK, only_owns_keys));
    return pack(self, BXI_ROLE_BIAS, only_owns_keys);
}

/* ---- Passes ---- */

int bxi_hopper_rows_in_registers(const bxi_hopper_launch *self, int registers, int for_a_chunk) {
    int for_bias =
        self->bias.is_present ? 2 * (int)bx_dtype_size(self->attention->arrays[BXI_ROLE_BIAS].dtype) : 0;
    return (int)bxi_cuda_max(registers * BXI_ATTENTION_CHUNK / (for_a_chunk + for_bias), WORD_BITS);
}

int bxi_hopper_streamed_rows(const bxi_hopper_launch *self, bxi_attention_pass pass, int widest) {
    const bxi_cuda_attention_arguments *common = &self->arguments.common;
    int rows = pass == BXI_ATTENTION_KEY_GRAD ? common->queries : common->keys;
    int step = self->mask.is_present ? WORD_BITS : BXI_ATTENTION_CHUNK, best = widest / step * step;
    for (int tile = best - step; tile >= BXI_HOPPER_GROUP_ROWS; tile -= step)
        if (bxi_cuda_divide_up(rows, tile) * (tile + TILE_OVERHEAD) <
            bxi_cuda_divide_up(rows, best) * (best + TILE_OVERHEAD))
            best = tile;
    return best;
}

static bx_status map_operands(bxi_hopper_launch *self, bxi_attention_pass pass, int streamed_tile) {
    static const bxi_role of_queries[] = {BXI_ROLE_LEFT, BXI_ROLE_RESULT_GRAD},
                          of_keys[] = {BXI_ROLE_RIGHT, BXI_ROLE_VALUE};
    for (int operand = 0; operand < BXI_HOPPER_OPERANDS; operand++) {
        bool is_owned = operand < BXI_STREAMED_FEATURES;
        bxi_role role = (is_owned == (pass == BXI_ATTENTION_KEY_GRAD) ? of_keys : of_queries)[operand % 2];
        if (!bxi_product_array(self->attention, role)) continue;
        bxi_array view = as_mapped(&self->attention->arrays[role]);
        for (int axis = 0; axis < BXI_HOPPER_BATCH_RANK; axis++)
            self->arguments.varies[operand][axis] = view.shape.dims[axis] > 1;
        int rows = is_owned ? BXI_HOPPER_OWNED_ROWS : streamed_tile;
        BXI_TRY(bxi_cuda_map_tiles(self->launcher, &self->arguments.maps[operand], &view,
                                   &(bxi_cuda_tiles){.sizes = {1, 1, 1, rows, BXI_HOPPER_PANEL},
                                                     .swizzle_bytes = BXI_HOPPER_PANEL_ROW_BYTES}));
    }
    return BX_OK;
}

bx_status bxi_hopper_describe_pass(bxi_hopper_launch *self, bxi_attention_pass pass, int streamed_rows,
                                   bxi_cuda_template *kernel) {
    const bxi_product *attention = self->attention;
    const bxi_attention_attrs *attrs = &attention->attention;
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    bxi_cuda_hopper_attention_arguments *arguments = &self->arguments;
    bool owns_keys = pass == BXI_ATTENTION_KEY_GRAD;
    arguments->mask = owns_keys ? self->mask.by_key : self->mask.by_query;
    arguments->bias = owns_keys ? self->bias.by_key : self->bias.by_query;
    arguments->tiles = (int)bxi_cuda_divide_up(owns_keys ? arguments->common.keys : arguments->common.queries,
                                               BXI_HOPPER_OWNED_ROWS);
    *kernel = (bxi_cuda_template){
        .spec.needs_exact_architecture = true,
        .sources = {bxi_cuda_tensor_cores_text, bxi_cuda_hopper_text, bxi_cuda_attention_shared_text,
                    bxi_cuda_hopper_attention_shared_text, bxi_cuda_attention_extras_text,
                    bxi_cuda_hopper_attention_tiles_text},
        .dtype = query->dtype,
        .index_dtype = attrs->has_bias ? attention->arrays[BXI_ROLE_BIAS].dtype : query->dtype,
        .wgmma_widths = {streamed_rows, 2 * bxi_sums_of(attention, BXI_ROLE_LEFT),
                         2 * bxi_sums_of(attention, BXI_ROLE_VALUE)},
        .numbers = {{"PASS", pass},
                    {"FEATURES", bxi_columns_of(query)},
                    {"VALUES", bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE])},
                    {"BATCH_RANK", query->shape.rank - 2},
                    {"CAUSAL", attrs->causal},
                    {"HAS_BIAS", self->bias.is_present},
                    {"HAS_MASK", self->mask.is_present},
                    {"HAS_SEEDS", attrs->has_seeds},
                    {"STREAMED", streamed_rows}}};
    return map_operands(self, pass, streamed_rows);
}

void bxi_hopper_add_source(bxi_cuda_template *kernel, const char *source) {
    int count = 0;
    while (kernel->sources[count]) count++;
    kernel->sources[count] = source;
}

bx_status bxi_hopper_run_pass(bxi_hopper_launch *self, bxi_cuda_template *kernel) {
    bxi_cuda_set_number(kernel, "SHARED_BYTES", kernel->spec.shared_bytes);
    bxi_cuda_grid grid = {.blocks = bxi_cuda_min(self->arguments.units, self->launcher->gpu->processors),
                          .x = (BXI_HOPPER_GROUPS + 1) * BXI_HOPPER_WARPGROUP,
                          .y = 1};
    return bxi_cuda_run_template(self->launcher, kernel, grid, &self->arguments);
}
