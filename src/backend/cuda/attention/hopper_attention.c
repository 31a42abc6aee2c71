/* Launches hopper_attention.cu, with tiles sized to the sequences. */
#include "backend/cuda/attention/attention.h"
#include "backend/cuda/jit/template.h"
#include "backend/cuda/jit/tensor_map.h"
#include "base/memory.h"

#include "backend/cuda/attention/hopper_attention_shared.h"

enum {
    ARCHITECTURE = 90,
    WARPGROUP = 128,
    SHARED_BYTES = 227 << 10,
    SPARE_BYTES = 1024 + 256, /* of shared memory, to align the panels and for barriers */
    PANEL_ROW_BYTES = 128,
    MOST_STAGES = 4,
    FEWEST_ROWS = 65, /* of queries and of keys. Fewer leave one of two warpgroups idle */
    OWNED_ROWS = BXI_HOPPER_GROUPS * BXI_HOPPER_GROUP_ROWS,
    TILE_OVERHEAD = 32, /* what starting a tile costs, in rows */
    WORD_BITS = BXI_HOPPER_WORD_BITS,
};

static int64_t heads_of(const bxi_product *attention) {
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    return bxi_array_numel(query) / bxi_rows_of(query) / bxi_columns_of(query);
}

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

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    static const bxi_role mapped[] = {BXI_ROLE_LEFT, BXI_ROLE_RIGHT, BXI_ROLE_VALUE, BXI_ROLE_RESULT_GRAD};
    *cut = BXI_CUT_NOTHING;
    if (gpu->architecture != ARCHITECTURE || !bxi_cuda_attention_fits(product)) return BXI_FIT_NONE;
    const bxi_array *query = &product->arrays[BXI_ROLE_LEFT],
                    *bias = bxi_product_array(product, BXI_ROLE_BIAS);
    int rank = query->shape.rank;
    /* Peaks are found before scaling, so the scale must keep the scores' order. */
    bool fits =
        rank - 2 <= BXI_HOPPER_BATCH_RANK && (float)product->attention.scale > 0 &&
        bxi_cuda_attention_is_packed(product) &&
        heads_of(product) * bxi_cuda_max(bxi_rows_of(query), bxi_rows_of(&product->arrays[BXI_ROLE_RIGHT])) <=
            INT32_MAX &&
        (!bias || (bxi_columns_of(bias) > 1 && bias->strides[rank - 1] == 1));
    for (size_t i = 0; fits && i < BXI_COUNT(mapped); i++) {
        const bxi_array *array = bxi_product_array(product, mapped[i]);
        if (!array) continue;
        bxi_array view = as_mapped(array);
        fits = bxi_rows_of(array) >= FEWEST_ROWS && array->strides[rank - 2] > 0 && bxi_cuda_can_map(&view);
    }
    /* The queries' pass reads the two parts of the log-sum-exp as contiguous lines. */
    for (bxi_role role = BXI_ROLE_PEAK; role <= BXI_ROLE_LOG_SUM; role++)
        fits &= !bxi_product_array(product, role) || product->arrays[role].strides[rank - 2] == 1;
    return fits ? BXI_FIT_GOOD : BXI_FIT_NONE;
}

/* ---- Tilings ---- */

static int panels_of(const bxi_product *attention, bxi_role role) {
    return (int)bxi_cuda_divide_up(bxi_columns_of(&attention->arrays[role]), BXI_HOPPER_PANEL);
}

/* A thread's registers for 64 rows of that role. */
static int sums_of(const bxi_product *attention, bxi_role role) {
    return (int)bxi_cuda_divide_up(bxi_columns_of(&attention->arrays[role]), 32) * 16;
}

/* The most rows that a pass streams at once before its registers run short. */
static int widest_tile(const bxi_product *attention, bxi_attention_pass pass) {
    const bxi_attention_attrs *attrs = &attention->attention;
    bool is_narrow = panels_of(attention, BXI_ROLE_LEFT) == 1 && panels_of(attention, BXI_ROLE_VALUE) == 1;
    if (pass == BXI_ATTENTION_KEY_GRAD) return is_narrow ? 128 : 64;
    if (pass == BXI_ATTENTION_QUERY_GRAD) return is_narrow ? 128 : 96;
    /* Under the causal rule, a tile as long as the owned ones wastes least at the diagonal. */
    if (attrs->causal || attrs->has_bias || attrs->has_mask || attrs->has_seeds) return OWNED_ROWS;
    return is_narrow ? 208 : 160;
}

/* The tile that wastes least on the rows beyond the last. */
static int streamed_rows(const bxi_product *attention, bxi_attention_pass pass) {
    int64_t rows =
        bxi_rows_of(&attention->arrays[pass == BXI_ATTENTION_KEY_GRAD ? BXI_ROLE_LEFT : BXI_ROLE_RIGHT]);
    int step =
        attention->attention.has_mask || attention->attention.has_seeds ? WORD_BITS : BXI_ATTENTION_CHUNK;
    int best = widest_tile(attention, pass);
    for (int tile = best - step; tile >= BXI_HOPPER_GROUP_ROWS; tile -= step)
        if (bxi_cuda_divide_up(rows, tile) * (tile + TILE_OVERHEAD) <
            bxi_cuda_divide_up(rows, best) * (best + TILE_OVERHEAD))
            best = tile;
    return best;
}

/* ---- Masks and dropout as bits ---- */

/* For the passes that own queries, and for the one that owns keys. */
typedef struct bit_matrices {
    bxi_cuda_bits by_query, by_key;
} bit_matrices;

static bxi_cuda_bits describe_bits(const bxi_cuda_bits_arguments *packing, unsigned *words, int64_t row_words,
                                   int64_t column_words) {
    bxi_cuda_bits bits = {.words = {.data = words, .column_stride = row_words * WORD_BITS},
                          .last_row = (int)row_words * WORD_BITS - 1,
                          .last_word = (int)column_words - 1};
    int64_t stride = row_words * column_words * WORD_BITS;
    for (int axis = BXI_HOPPER_BATCH_RANK - 1; axis >= 0; stride *= packing->batch[axis--].size)
        bits.words.batch_strides[axis] = packing->batch[axis].size > 1 ? stride : 0;
    return bits;
}

/* Along an axis that the mask repeats, one word's worth of it is packed. */
static bx_status pack_bits(bxi_launcher *launcher, const bxi_product *attention,
                           const bxi_cuda_attention_arguments *common, bool draws, bit_matrices *bits) {
    const bxi_cuda_matrices *source = draws ? &common->seeds : &common->mask;
    int64_t query_words = draws || source->row_stride ? bxi_cuda_divide_up(common->queries, WORD_BITS) : 1;
    int64_t key_words = draws || source->column_stride ? bxi_cuda_divide_up(common->keys, WORD_BITS) : 1;
    bxi_cuda_bits_arguments arguments = {.source = *source,
                                         .key_words = bxi_cuda_axis_of(key_words),
                                         .query_words = bxi_cuda_axis_of(query_words),
                                         .squares = key_words * query_words,
                                         .drop_below = common->drop_below,
                                         .queries = common->queries,
                                         .keys = common->keys,
                                         .is_causal = draws && attention->attention.causal};
    for (int axis = 0; axis < BXI_HOPPER_BATCH_RANK; axis++) {
        arguments.batch[axis] = source->batch_strides[axis] ? common->batch[axis] : bxi_cuda_axis_of(1);
        arguments.squares *= arguments.batch[axis].size;
    }
    size_t bytes = (size_t)arguments.squares * WORD_BITS * sizeof *arguments.by_query;
    BXI_TRY(bxi_cuda_scratch(launcher, bytes, (void **)&arguments.by_query));
    if (attention->kernel == BXI_KERNEL_ATTENTION_GRAD)
        BXI_TRY(bxi_cuda_scratch(launcher, bytes, (void **)&arguments.by_key));
    bits->by_query = describe_bits(&arguments, arguments.by_query, query_words, key_words);
    bits->by_key = describe_bits(&arguments, arguments.by_key, key_words, query_words);
    bxi_cuda_template kernel = {.name = "pack_bits",
                                .sources = {bxi_cuda_attention_shared_text,
                                            bxi_cuda_hopper_attention_shared_text,
                                            bxi_cuda_attention_bits_text},
                                .numbers = {{"DRAWS", draws}}};
    return bxi_cuda_run_template(launcher, &kernel, bxi_cuda_grid_of(arguments.squares * WORD_BITS),
                                 &arguments);
}

/* ---- The passes ---- */

typedef struct attention_run {
    bxi_cuda_hopper_attention_arguments arguments;
    bxi_launcher *launcher;
    const bxi_product *attention;
    bit_matrices visible, kept;
} attention_run;

static bx_status map_operands(attention_run *self, bxi_attention_pass pass, int streamed_tile) {
    static const bxi_role of_queries[] = {BXI_ROLE_LEFT, BXI_ROLE_RESULT_GRAD},
                          of_keys[] = {BXI_ROLE_RIGHT, BXI_ROLE_VALUE};
    for (int operand = 0; operand < BXI_HOPPER_OPERANDS; operand++) {
        bool is_owned = operand < BXI_STREAMED_FEATURES;
        bxi_role role = (is_owned == (pass == BXI_ATTENTION_KEY_GRAD) ? of_keys : of_queries)[operand % 2];
        if (!bxi_product_array(self->attention, role)) continue;
        bxi_array view = as_mapped(&self->attention->arrays[role]);
        for (int axis = 0; axis < BXI_HOPPER_BATCH_RANK; axis++)
            self->arguments.varies[operand][axis] = view.shape.dims[axis] > 1;
        int rows = is_owned ? OWNED_ROWS : streamed_tile;
        BXI_TRY(bxi_cuda_map_tiles(
            self->launcher, &self->arguments.maps[operand], &view,
            &(bxi_cuda_tiles){.sizes = {1, 1, 1, rows, BXI_HOPPER_PANEL}, .swizzle_bytes = PANEL_ROW_BYTES}));
    }
    return BX_OK;
}

/* Streamed rows get two stages first, then owned rows a second, then streamed ones any more that fit. */
static void share_out_memory(bxi_cuda_template *kernel, const bxi_product *attention, bxi_attention_pass pass,
                             int streamed_tile) {
    int features = panels_of(attention, BXI_ROLE_LEFT) * PANEL_ROW_BYTES,
        values = panels_of(attention, BXI_ROLE_VALUE) * PANEL_ROW_BYTES;
    int owned = OWNED_ROWS * (pass == BXI_ATTENTION_FORWARD ? features : features + values);
    int streamed = streamed_tile *
                   (features + values + (pass == BXI_ATTENTION_KEY_GRAD ? BXI_ATTENTION_ROW_STATE_BYTES : 0));
    int owned_stages = 2 * (owned + streamed) <= SHARED_BYTES - SPARE_BYTES ? 2 : 1;
    int stages =
        (int)bxi_cuda_min((SHARED_BYTES - SPARE_BYTES - owned_stages * owned) / streamed, MOST_STAGES);
    kernel->spec.shared_bytes = (uint32_t)(SPARE_BYTES + owned_stages * owned + stages * streamed);
    bxi_cuda_set_number(kernel, "OWNED_STAGES", owned_stages);
    bxi_cuda_set_number(kernel, "STAGES", stages);
    bxi_cuda_set_number(kernel, "SHARED_BYTES", kernel->spec.shared_bytes);
}

static bx_status run_pass(attention_run *self, bxi_attention_pass pass) {
    const bxi_product *attention = self->attention;
    int streamed_tile = streamed_rows(attention, pass);
    const bxi_attention_attrs *attrs = &attention->attention;
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    bxi_cuda_hopper_attention_arguments *arguments = &self->arguments;
    bool owns_keys = pass == BXI_ATTENTION_KEY_GRAD;
    BXI_TRY(map_operands(self, pass, streamed_tile));
    arguments->visible = owns_keys ? self->visible.by_key : self->visible.by_query;
    arguments->kept = owns_keys ? self->kept.by_key : self->kept.by_query;
    arguments->tiles =
        (int)bxi_cuda_divide_up(owns_keys ? arguments->common.keys : arguments->common.queries, OWNED_ROWS);
    arguments->common.tiles =
        bxi_cuda_axis_of(attrs->causal ? bxi_cuda_divide_up(arguments->tiles, 2) : arguments->tiles);
    arguments->units = (int)(heads_of(attention) * arguments->common.tiles.size);

    bxi_cuda_template kernel = {
        .spec.needs_exact_architecture = true,
        .name = "hopper_attention",
        .sources = {bxi_cuda_tensor_cores_text, bxi_cuda_hopper_text, bxi_cuda_attention_shared_text,
                    bxi_cuda_hopper_attention_shared_text, bxi_cuda_hopper_attention_tiles_text,
                    bxi_cuda_hopper_attention_text},
        .dtype = query->dtype,
        .index_dtype = attrs->has_bias ? attention->arrays[BXI_ROLE_BIAS].dtype : query->dtype,
        .wgmma_widths = {streamed_tile, 2 * sums_of(attention, BXI_ROLE_LEFT),
                         2 * sums_of(attention, BXI_ROLE_VALUE)},
        .numbers = {{"PASS", pass},
                    {"FEATURES", bxi_columns_of(query)},
                    {"VALUES", bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE])},
                    {"BATCH_RANK", query->shape.rank - 2},
                    {"CAUSAL", attrs->causal},
                    {"HAS_BIAS", attrs->has_bias},
                    {"BIAS_HAS_ROWS", arguments->common.bias.row_stride != 0},
                    {"HAS_MASK", attrs->has_mask},
                    {"HAS_SEEDS", attrs->has_seeds},
                    {"STREAMED", streamed_tile}}};
    share_out_memory(&kernel, attention, pass, streamed_tile);
    bxi_cuda_grid grid = {.blocks = bxi_cuda_min(arguments->units, self->launcher->gpu->processors),
                          .x = (BXI_HOPPER_GROUPS + 1) * WARPGROUP,
                          .y = 1};
    return bxi_cuda_run_template(self->launcher, &kernel, grid, arguments);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *attention,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    attention_run self = {.arguments.common = bxi_cuda_attention_arguments_of(attention),
                          .launcher = launcher,
                          .attention = attention};
    bxi_cuda_attention_arguments *common = &self.arguments.common;
    if (attention->attention.has_mask) BXI_TRY(pack_bits(launcher, attention, common, false, &self.visible));
    if (attention->attention.has_seeds) BXI_TRY(pack_bits(launcher, attention, common, true, &self.kept));
    if (attention->kernel == BXI_KERNEL_ATTENTION) return run_pass(&self, BXI_ATTENTION_FORWARD);

    int query_tile = streamed_rows(attention, BXI_ATTENTION_KEY_GRAD);
    self.arguments.padded_queries = (int)bxi_cuda_divide_up(common->queries, query_tile) * query_tile;
    size_t states = (size_t)heads_of(attention) * (size_t)self.arguments.padded_queries;
    BXI_TRY(bxi_cuda_scratch(launcher, states * BXI_ATTENTION_ROW_STATE_BYTES, &common->row_states));
    BXI_TRY(run_pass(&self, BXI_ATTENTION_QUERY_GRAD));
    return run_pass(&self, BXI_ATTENTION_KEY_GRAD);
}

const bxi_cuda_method bxi_cuda_hopper_attention = {.name = "Hopper attention", .fit = fit, .run = run};
