/* Launches tiled_attention.cu, which serves any GPU from Ampere on, and any strides. */
#include "backend/cuda/attention/hopper_launch.h"

#include "base/object.h"

enum {
    OLDEST_ARCHITECTURE = 80,
    LARGEST_DOUBLED_STAGE = 36 << 10, /* so that any GPU holds two, and the results */
    FEWEST_PARTED_TILES = 8,          /* of keys. Fewer take less time than the merge */
    BLOCKS_FOR_A_PROCESSOR = 2,
    MOST_F32_COLUMNS = 192, /* of a key and a value together */
};

typedef struct attention_spec {
    bxi_kernel_spec spec;
    bxi_attention_pass pass;
    bx_dtype dtype, bias_dtype;
    int32_t features, values, batch_rank, stages, aligned;
    int32_t has_bias, has_mask, has_seeds, causal, makes_bias, tf32, has_lines, in_parts;
} attention_spec;

static int stage_bytes_of(const bxi_product *attention) {
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    return (int)BXI_ATTENTION_STAGE_BYTES(bxi_columns_of(query),
                                          bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE]),
                                          (int)bx_dtype_size(query->dtype));
}

static int stages_of(const bxi_product *attention) {
    return stage_bytes_of(attention) > LARGEST_DOUBLED_STAGE ? 1 : 2;
}

static int shared_bytes_of(const bxi_product *attention, bxi_attention_pass pass) {
    const bxi_array *value = &attention->arrays[BXI_ROLE_VALUE];
    int results = (int)BXI_ATTENTION_TILE_BYTES(bxi_columns_of(value), (int)bx_dtype_size(value->dtype));
    return stages_of(attention) * stage_bytes_of(attention) +
           (pass == BXI_ATTENTION_QUERY_GRAD ? results : 0);
}

/* Matmuls differentiate a wide head in f32 faster, unless the causal rule spares the kernels half of the
 * work. */
static bool loses_to_matmuls(const bxi_product *attention) {
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    return attention->kernel == BXI_KERNEL_ATTENTION_GRAD && query->dtype == BX_F32 &&
           !attention->attention.causal &&
           bxi_columns_of(query) + bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE]) > MOST_F32_COLUMNS;
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    *cut = BXI_CUT_NOTHING;
    if (gpu->architecture < OLDEST_ARCHITECTURE || !bxi_cuda_attention_fits(product) ||
        loses_to_matmuls(product) ||
        shared_bytes_of(product, BXI_ATTENTION_QUERY_GRAD) > gpu->most_shared_bytes)
        return BXI_FIT_NONE;
    if (!bxi_cuda_attention_is_wide(product)) return BXI_FIT_GOOD;
    if (product->arrays[BXI_ROLE_LEFT].dtype == BX_F32) return BXI_FIT_NONE;
    /* A wide head's gradient spills here, so it is not worth compiling as a rival. */
    bool spills = product->kernel == BXI_KERNEL_ATTENTION_GRAD;
    return spills && bxi_hopper_attention_fits(gpu, product) ? BXI_FIT_LAST_RESORT : BXI_FIT_GOOD;
}

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    static const char *const entries[] = {[BXI_ATTENTION_FORWARD] = "attention",
                                          [BXI_ATTENTION_QUERY_GRAD] = "attention_query_grad",
                                          [BXI_ATTENTION_KEY_GRAD] = "attention_key_grad",
                                          [BXI_ATTENTION_MERGE] = "merge_attention"};
    const attention_spec *self = (const attention_spec *)spec;
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source, "using T = %s;\nusing Bias = %s;\n", bxi_cuda_type_name(self->dtype),
                    bxi_cuda_type_name(self->bias_dtype));
    bxi_text_printf(source, "constexpr int FEATURES = %d, VALUES = %d, BATCH_RANK = %d, STAGES = %d;\n",
                    self->features, self->values, self->batch_rank, self->stages);
    bxi_text_printf(
        source, "constexpr bool ALIGNED = %d, HAS_BIAS = %d, HAS_MASK = %d, HAS_SEEDS = %d, CAUSAL = %d;\n",
        self->aligned, self->has_bias, self->has_mask, self->has_seeds, self->causal);
    bxi_text_printf(source, "constexpr bool MAKES_BIAS = %d, TF32 = %d, HAS_LINES = %d, IN_PARTS = %d;\n",
                    self->makes_bias, self->tf32, self->has_lines, self->in_parts);
    bxi_text_printf(source, "%s%s%s%s%s%s", bxi_cuda_attention_shared_text, bxi_cuda_attention_extras_text,
                    bxi_cuda_tensor_cores_text, bxi_cuda_attention_chunks_text, bxi_cuda_attention_tiles_text,
                    bxi_cuda_tiled_attention_text);
    bxi_text_printf(entry, "%s<>", entries[self->pass]);
}

static bool has_lines(const bxi_product *attention, bxi_role role) {
    const bxi_array *array = bxi_product_array(attention, role);
    return !array || (bxi_columns_of(array) > 1 && array->strides[array->shape.rank - 1] == 1);
}

static void describe(attention_spec *spec, const bxi_product *attention) {
    const bxi_attention_attrs *attrs = &attention->attention;
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    memset(spec, 0, sizeof *spec);
    spec->spec.write = write_source;
    spec->spec.size = sizeof *spec;
    spec->spec.starts_early = true;
    spec->dtype = query->dtype;
    spec->bias_dtype = attrs->has_bias ? attention->arrays[BXI_ROLE_BIAS].dtype : query->dtype;
    spec->features = (int32_t)bxi_columns_of(query);
    spec->values = (int32_t)bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE]);
    spec->batch_rank = query->shape.rank - 2;
    spec->stages = stages_of(attention);
    spec->aligned = bxi_cuda_attention_is_packed(attention);
    spec->has_bias = attrs->has_bias;
    spec->has_mask = attrs->has_mask;
    spec->has_seeds = attrs->has_seeds;
    spec->causal = attrs->causal;
    spec->has_lines = has_lines(attention, BXI_ROLE_BIAS) && has_lines(attention, BXI_ROLE_MASK);
    spec->tf32 = attention->tf32 && query->dtype == BX_F32;
}

static int64_t heads_of(const attention_spec *spec, const bxi_cuda_attention_arguments *arguments) {
    int64_t heads = 1;
    for (int axis = 0; axis < spec->batch_rank; axis++) heads *= arguments->batch[axis].size;
    return heads;
}

static bx_status run_pass(bxi_launcher *launcher, const bxi_product *attention, bxi_attention_pass pass,
                          attention_spec *spec, bxi_cuda_attention_arguments *arguments) {
    int64_t blocks = bxi_cuda_divide_up(pass == BXI_ATTENTION_KEY_GRAD ? arguments->keys : arguments->queries,
                                        BXI_ATTENTION_TILE);
    arguments->tiles = bxi_cuda_axis_of(blocks);
    blocks *= heads_of(spec, arguments) * arguments->parts.count.size;
    spec->pass = pass;
    spec->spec.shared_bytes = (uint32_t)shared_bytes_of(attention, pass);
    spec->makes_bias = pass == BXI_ATTENTION_QUERY_GRAD && bxi_product_array(attention, BXI_ROLE_BIAS_GRAD);
    return bxi_cuda_run(launcher, &spec->spec,
                        (bxi_cuda_grid){.blocks = blocks, .x = BXI_ATTENTION_THREADS, .y = 1}, arguments);
}

/* ---- Few queries, as in decoding ---- */

/* The lone queries of heads that share their keys and values become one head's, which reads those once. */
static void join_group(const attention_spec *spec, bxi_cuda_attention_arguments *arguments) {
    int axis = spec->batch_rank - 1;
    if (axis < 0 || arguments->queries > 1 || spec->causal || spec->has_seeds ||
        arguments->key.batch_strides[axis] || arguments->value.batch_strides[axis])
        return;
    bxi_cuda_matrices *by_query[] = {&arguments->query, &arguments->bias, &arguments->mask,
                                     &arguments->y,     &arguments->peak, &arguments->log_sum};
    for (size_t i = 0; i < BXI_COUNT(by_query); i++)
        by_query[i]->row_stride = by_query[i]->batch_strides[axis];
    arguments->queries = (int)arguments->batch[axis].size;
    arguments->batch[axis] = bxi_cuda_axis_of(1);
}

static bx_status run_forward(bxi_launcher *launcher, const bxi_product *attention, attention_spec *spec,
                             bxi_cuda_attention_arguments *arguments) {
    join_group(spec, arguments);
    int64_t heads = heads_of(spec, arguments),
            tiles = bxi_cuda_divide_up(arguments->keys, BXI_ATTENTION_TILE);
    int64_t blocks = heads * bxi_cuda_divide_up(arguments->queries, BXI_ATTENTION_TILE);
    int64_t most =
        bxi_cuda_min((int64_t)launcher->gpu->processors * BLOCKS_FOR_A_PROCESSOR / blocks, BXI_CUDA_WARP);
    if (spec->causal || most < 2 || tiles < FEWEST_PARTED_TILES)
        return run_pass(launcher, attention, BXI_ATTENTION_FORWARD, spec, arguments);

    bxi_cuda_key_parts *parts = &arguments->parts;
    parts->keys = (int)bxi_cuda_divide_up(tiles, most) * BXI_ATTENTION_TILE;
    parts->count = bxi_cuda_axis_of(bxi_cuda_divide_up(arguments->keys, parts->keys));
    size_t rows = (size_t)(heads * arguments->queries * parts->count.size);
    BXI_TRY(bxi_cuda_scratch(launcher, rows * (size_t)spec->values * bx_dtype_size(spec->dtype), &parts->y));
    BXI_TRY(bxi_cuda_scratch(launcher, rows * sizeof *parts->peak, (void **)&parts->peak));
    BXI_TRY(bxi_cuda_scratch(launcher, rows * sizeof *parts->log_sum, (void **)&parts->log_sum));
    spec->in_parts = true;
    BXI_TRY(run_pass(launcher, attention, BXI_ATTENTION_FORWARD, spec, arguments));

    spec->in_parts = false;
    spec->pass = BXI_ATTENTION_MERGE;
    spec->spec.shared_bytes = 0;
    arguments->tiles = bxi_cuda_axis_of(arguments->queries);
    bxi_cuda_grid grid = {.blocks = heads * arguments->queries,
                          .x = BXI_CUDA_WARP,
                          .y = (int)bxi_cuda_divide_up(spec->values, BXI_CUDA_WARP)};
    return bxi_cuda_run(launcher, &spec->spec, grid, arguments);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *attention,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    attention_spec spec;
    describe(&spec, attention);
    bxi_cuda_attention_arguments arguments = bxi_cuda_attention_arguments_of(attention);
    if (attention->kernel == BXI_KERNEL_ATTENTION) return run_forward(launcher, attention, &spec, &arguments);
    size_t queries = (size_t)bxi_array_numel(&attention->arrays[BXI_ROLE_PEAK]);
    BXI_TRY(bxi_cuda_scratch(launcher, queries * BXI_ATTENTION_ROW_STATE_BYTES, &arguments.row_states));
    BXI_TRY(bxi_cuda_clear_unseen_bias_grad(launcher, attention));
    BXI_TRY(run_pass(launcher, attention, BXI_ATTENTION_QUERY_GRAD, &spec, &arguments));
    return run_pass(launcher, attention, BXI_ATTENTION_KEY_GRAD, &spec, &arguments);
}

const bxi_cuda_method bxi_cuda_tiled_attention = {.name = "tiled attention", .fit = fit, .run = run};
