/* Launches attention.cu, specialised on the dtype, the head sizes and the options. */
#include "backend/cuda/product/method.h"
#include "base/memory.h"

#include "backend/cuda/attention/attention_shared.h"

enum {
    WIDEST_HEAD = 128, /* wider totals do not fit a thread's registers */
    OLDEST_ARCHITECTURE = 80,
    LONGEST_SEQUENCE = 1 << 30,
    PACK = BXI_CUDA_PACK_BYTES / 2,
};

typedef enum attention_pass {
    FORWARD,
    QUERY_GRAD,
    KEY_GRAD
} attention_pass;

typedef struct attention_spec {
    bxi_kernel_spec spec;
    attention_pass pass;
    bx_dtype dtype, bias_dtype;
    int32_t features, values, batch_rank, aligned;
    int32_t has_bias, has_mask, has_seeds, causal;
} attention_spec;

static int64_t rows_of(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 2];
}

static int64_t columns_of(const bxi_array *array) {
    return array->shape.dims[array->shape.rank - 1];
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    static const bxi_role operands[] = {BXI_ROLE_LEFT, BXI_ROLE_RIGHT, BXI_ROLE_VALUE};
    *cut = BXI_CUT_NOTHING;
    if (product->kernel != BXI_KERNEL_ATTENTION && product->kernel != BXI_KERNEL_ATTENTION_GRAD)
        return BXI_FIT_NONE;
    bool fits = gpu->architecture >= OLDEST_ARCHITECTURE && bxi_is_half(product->arrays[BXI_ROLE_LEFT].dtype);
    for (size_t i = 0; i < BXI_COUNT(operands); i++) {
        const bxi_array *array = &product->arrays[operands[i]];
        fits &= bxi_array_numel(array) > 0 && rows_of(array) <= LONGEST_SEQUENCE &&
                columns_of(array) <= WIDEST_HEAD;
    }
    return fits ? BXI_FIT_GOOD : BXI_FIT_NONE;
}

static void write_source(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    static const char *const entries[] = {"attention", "attention_query_grad", "attention_key_grad"};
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
                    bxi_cuda_attention_tiles_text, bxi_cuda_attention_text);
    bxi_text_printf(entry, "%s<>", entries[self->pass]);
}

static bxi_cuda_matrices matrices_of(const bxi_array *array) {
    bxi_cuda_matrices result = {.data = bxi_array_data(array)};
    int rank = array->shape.rank;
    for (int axis = 0; axis < rank; axis++) {
        long long *stride = axis == rank - 1   ? &result.column_stride
                            : axis == rank - 2 ? &result.row_stride
                                               : &result.batch_strides[axis];
        *stride = array->shape.dims[axis] == 1 ? 0 : array->strides[axis];
    }
    return result;
}

/* matrices_of for an array that moves through shared memory, which is quick only if it has whole packs. */
static bxi_cuda_matrices tiles_of(const bxi_array *array, attention_spec *spec) {
    int rank = array->shape.rank;
    int64_t strides[BX_MAX_RANK] = {0};
    for (int axis = 0; axis < rank; axis++)
        strides[axis] = array->shape.dims[axis] == 1 ? 0 : array->strides[axis];
    spec->aligned &= columns_of(array) % PACK == 0 && bxi_cuda_packs(array, strides, rank, rank - 1, PACK);
    return matrices_of(array);
}

/* Describes what both directions read. */
static void describe(const bxi_product *product, attention_spec *spec,
                     bxi_cuda_attention_arguments *arguments) {
    const bxi_attention_attrs *attrs = &product->attention;
    const bxi_array *arrays = product->arrays, *query = &arrays[BXI_ROLE_LEFT],
                    *key = &arrays[BXI_ROLE_RIGHT], *value = &arrays[BXI_ROLE_VALUE];
    memset(spec, 0, sizeof *spec);
    spec->spec.write = write_source;
    spec->spec.size = sizeof *spec;
    spec->dtype = query->dtype;
    spec->bias_dtype = attrs->has_bias ? arrays[BXI_ROLE_BIAS].dtype : spec->dtype;
    spec->features = (int32_t)columns_of(query);
    spec->values = (int32_t)columns_of(value);
    spec->batch_rank = query->shape.rank - 2;
    spec->aligned = true;
    spec->has_bias = attrs->has_bias;
    spec->has_mask = attrs->has_mask;
    spec->has_seeds = attrs->has_seeds;
    spec->causal = attrs->causal;

    *arguments = (bxi_cuda_attention_arguments){
        .drop_below = attrs->drop_below,
        .queries = (int)rows_of(query),
        .keys = (int)rows_of(key),
        .scale = (float)attrs->scale,
        .keep_scale = (float)attrs->keep_scale,
    };
    arguments->query = tiles_of(query, spec);
    arguments->key = tiles_of(key, spec);
    arguments->value = tiles_of(value, spec);
    arguments->bias = matrices_of(&arrays[BXI_ROLE_BIAS]);
    arguments->mask = matrices_of(&arrays[BXI_ROLE_MASK]);
    arguments->seeds = matrices_of(&arrays[BXI_ROLE_SEEDS]);
    for (int axis = 0; axis < spec->batch_rank; axis++)
        arguments->batch[axis] = bxi_cuda_axis_of(query->shape.dims[axis]);
}

static bx_status run_pass(bxi_launcher *launcher, attention_pass pass, attention_spec *spec,
                          bxi_cuda_attention_arguments *arguments) {
    int64_t blocks =
        bxi_cuda_divide_up(pass == KEY_GRAD ? arguments->keys : arguments->queries, BXI_ATTENTION_TILE);
    arguments->tiles = bxi_cuda_axis_of(blocks);
    for (int axis = 0; axis < spec->batch_rank; axis++) blocks *= arguments->batch[axis].size;
    spec->pass = pass;
    spec->spec.shared_bytes = 2 * BXI_ATTENTION_STAGE_BYTES(spec->features, spec->values) +
                              (pass == QUERY_GRAD ? BXI_ATTENTION_TILE_BYTES(spec->values) : 0);
    return bxi_cuda_run(launcher, &spec->spec, (bxi_cuda_grid){blocks, BXI_ATTENTION_THREADS, 1}, arguments);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *product,
                     const bxi_cuda_candidate *candidate) {
    (void)candidate;
    const bxi_array *arrays = product->arrays;
    attention_spec spec;
    bxi_cuda_attention_arguments arguments;
    describe(product, &spec, &arguments);
    arguments.y = tiles_of(&arrays[BXI_ROLE_RESULT], &spec);
    arguments.peak = matrices_of(&arrays[BXI_ROLE_PEAK]);
    arguments.log_sum = matrices_of(&arrays[BXI_ROLE_LOG_SUM]);
    if (product->kernel == BXI_KERNEL_ATTENTION) return run_pass(launcher, FORWARD, &spec, &arguments);

    arguments.dy = tiles_of(&arrays[BXI_ROLE_RESULT_GRAD], &spec);
    arguments.dquery = tiles_of(&arrays[BXI_ROLE_QUERY_GRAD], &spec);
    arguments.dkey = tiles_of(&arrays[BXI_ROLE_KEY_GRAD], &spec);
    arguments.dvalue = tiles_of(&arrays[BXI_ROLE_VALUE_GRAD], &spec);
    BXI_TRY(bxi_cuda_scratch(launcher,
                             (size_t)bxi_array_numel(&arrays[BXI_ROLE_PEAK]) * BXI_ATTENTION_ROW_STATE_BYTES,
                             &arguments.row_states));
    BXI_TRY(run_pass(launcher, QUERY_GRAD, &spec, &arguments));
    return run_pass(launcher, KEY_GRAD, &spec, &arguments);
}

const bxi_cuda_method bxi_cuda_tiled_attention = {.name = "tiled attention", .fit = fit, .run = run};
