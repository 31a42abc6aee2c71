/* Launches tiled_attention.cu, which serves any GPU from Ampere on, and any strides. */
#include "backend/cuda/attention/attention.h"

enum {
    OLDEST_ARCHITECTURE = 80
};

typedef struct attention_spec {
    bxi_kernel_spec spec;
    bxi_attention_pass pass;
    bx_dtype dtype, bias_dtype;
    int32_t features, values, batch_rank, aligned;
    int32_t has_bias, has_mask, has_seeds, causal;
} attention_spec;

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    *cut = BXI_CUT_NOTHING;
    return gpu->architecture >= OLDEST_ARCHITECTURE && bxi_cuda_attention_fits(product) ? BXI_FIT_GOOD
                                                                                        : BXI_FIT_NONE;
}

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    static const char *const entries[] = {[BXI_ATTENTION_FORWARD] = "attention",
                                          [BXI_ATTENTION_QUERY_GRAD] = "attention_query_grad",
                                          [BXI_ATTENTION_KEY_GRAD] = "attention_key_grad"};
    const attention_spec *self = (const attention_spec *)spec;
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source, "using T = %s;\nusing Bias = %s;\n", bxi_cuda_type_name(self->dtype),
                    bxi_cuda_type_name(self->bias_dtype));
    bxi_text_printf(source, "constexpr int FEATURES = %d, VALUES = %d, BATCH_RANK = %d;\n", self->features,
                    self->values, self->batch_rank);
    bxi_text_printf(
        source, "constexpr bool ALIGNED = %d, HAS_BIAS = %d, HAS_MASK = %d, HAS_SEEDS = %d, CAUSAL = %d;\n",
        self->aligned, self->has_bias, self->has_mask, self->has_seeds, self->causal);
    bxi_text_printf(source, "%s%s%s%s", bxi_cuda_attention_shared_text, bxi_cuda_tensor_cores_text,
                    bxi_cuda_attention_tiles_text, bxi_cuda_tiled_attention_text);
    bxi_text_printf(entry, "%s<>", entries[self->pass]);
}

static void describe(attention_spec *spec, const bxi_product *attention) {
    const bxi_attention_attrs *attrs = &attention->attention;
    const bxi_array *query = &attention->arrays[BXI_ROLE_LEFT];
    memset(spec, 0, sizeof *spec);
    spec->spec.write = write_source;
    spec->spec.size = sizeof *spec;
    spec->dtype = query->dtype;
    spec->bias_dtype = attrs->has_bias ? attention->arrays[BXI_ROLE_BIAS].dtype : query->dtype;
    spec->features = (int32_t)bxi_columns_of(query);
    spec->values = (int32_t)bxi_columns_of(&attention->arrays[BXI_ROLE_VALUE]);
    spec->batch_rank = query->shape.rank - 2;
    spec->aligned = bxi_cuda_attention_is_packed(attention);
    spec->has_bias = attrs->has_bias;
    spec->has_mask = attrs->has_mask;
    spec->has_seeds = attrs->has_seeds;
    spec->causal = attrs->causal;
}

static bx_status run_pass(bxi_launcher *launcher, bxi_attention_pass pass, attention_spec *spec,
                          bxi_cuda_attention_arguments *arguments) {
    int64_t blocks = bxi_cuda_divide_up(pass == BXI_ATTENTION_KEY_GRAD ? arguments->keys : arguments->queries,
                                        BXI_ATTENTION_TILE);
    arguments->tiles = bxi_cuda_axis_of(blocks);
    for (int axis = 0; axis < spec->batch_rank; axis++) blocks *= arguments->batch[axis].size;
    spec->pass = pass;
    spec->spec.shared_bytes = 2 * BXI_ATTENTION_STAGE_BYTES(spec->features, spec->values) +
                              (pass == BXI_ATTENTION_QUERY_GRAD ? BXI_ATTENTION_TILE_BYTES(spec->values) : 0);
    return bxi_cuda_run(launcher, &spec->spec,
                        (bxi_cuda_grid){.blocks = blocks, .x = BXI_ATTENTION_THREADS, .y = 1}, arguments);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *attention,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    attention_spec spec;
    describe(&spec, attention);
    bxi_cuda_attention_arguments arguments = bxi_cuda_attention_arguments_of(attention);
    if (attention->kernel == BXI_KERNEL_ATTENTION)
        return run_pass(launcher, BXI_ATTENTION_FORWARD, &spec, &arguments);
    size_t queries = (size_t)bxi_array_numel(&attention->arrays[BXI_ROLE_PEAK]);
    BXI_TRY(bxi_cuda_scratch(launcher, queries * BXI_ATTENTION_ROW_STATE_BYTES, &arguments.row_states));
    BXI_TRY(run_pass(launcher, BXI_ATTENTION_QUERY_GRAD, &spec, &arguments));
    return run_pass(launcher, BXI_ATTENTION_KEY_GRAD, &spec, &arguments);
}

const bxi_cuda_method bxi_cuda_tiled_attention = {.name = "tiled attention", .fit = fit, .run = run};
