/* The GPU's fused attention kernels against the composed definition in f64, around the edges of their tiles.
 */
#include "support/harness.h"

#include "base/memory.h"
#include "cuda/mirror.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/dispatch.h"
#include "backend/cuda/product/product.h"
#endif

typedef enum fused_option {
    CAUSAL = 1 << 0,
    MASKED = 1 << 1,
    BIASED = 1 << 2,
    WIDE_BIAS = 1 << 3, /* in f32, and so low in the first row that it swallows the scores */
    DROPOUT = 1 << 4,
    PACKED = 1 << 5,     /* query, key and value are views of one [batch, length, 3, heads, features] */
    TRANSPOSED = 1 << 6, /* their last axes are not contiguous */
    SHARED = 1 << 7,     /* the heads share one key and one value */
    BY_KEY = 1 << 8,     /* the mask and the bias are the same for every query */
    MANY_HEADS = 1 << 9, /* more than a GPU has multiprocessors */
    LEARNS_BIAS = 1 << 10,
} fused_option;

typedef struct fused_case {
    const char *name;
    bx_dtype dtype;
    int64_t queries, keys, features, values;
    unsigned options;
} fused_case;

static const fused_case cases[] = {
    {"fused_attention/vit", BX_BF16, 197, 197, 64, 64, PACKED},
    {"fused_attention/vit_f16", BX_F16, 197, 197, 64, 64, PACKED},
    {"fused_attention/whole_tiles", BX_F16, 128, 192, 64, 64},
    {"fused_attention/one_by_one", BX_F16, 1, 1, 64, 64},
    {"fused_attention/causal", BX_F16, 200, 200, 32, 32, CAUSAL},
    {"fused_attention/causal_few_queries", BX_F16, 17, 150, 32, 32, CAUSAL},
    {"fused_attention/causal_few_keys", BX_F16, 150, 65, 32, 32, CAUSAL},
    {"fused_attention/wide", BX_F16, 70, 130, 128, 128, SHARED},
    {"fused_attention/unequal_heads", BX_F16, 33, 81, 40, 88, MASKED},
    {"fused_attention/odd_heads", BX_F16, 65, 79, 7, 19, BIASED | TRANSPOSED},
    {"fused_attention/huge_bias", BX_F16, 20, 70, 16, 16, WIDE_BIAS},
    {"fused_attention/dropout", BX_F16, 90, 140, 16, 16, DROPOUT},
    {"fused_attention/everything", BX_BF16, 131, 131, 80, 80, CAUSAL | MASKED | BIASED | DROPOUT | PACKED},
    {"fused_attention/long_causal", BX_BF16, 650, 650, 128, 128, CAUSAL},
    {"fused_attention/long_causal_few_keys", BX_F16, 400, 100, 64, 64, CAUSAL},
    {"fused_attention/long_causal_few_queries", BX_F16, 100, 400, 64, 128, CAUSAL},
    {"fused_attention/padded_with_dropout", BX_F16, 300, 300, 64, 64, MASKED | BY_KEY | DROPOUT | PACKED},
    {"fused_attention/long_unequal_heads", BX_F16, 97, 270, 40, 88, MASKED},
    {"fused_attention/bias_by_key", BX_F16, 130, 170, 96, 96, BIASED | BY_KEY},
    {"fused_attention/long_huge_bias", BX_F16, 70, 140, 16, 16, WIDE_BIAS},
    {"fused_attention/cross", BX_BF16, 150, 470, 128, 128},
    {"fused_attention/long_cross", BX_F16, 333, 600, 64, 48},
    {"fused_attention/many_heads", BX_F16, 260, 260, 24, 24, CAUSAL | MANY_HEADS},
    {"fused_attention/many_heads_in_relay", BX_F16, 1000, 260, 8, 8, MASKED | BY_KEY | MANY_HEADS},
    {"fused_attention/many_causal_heads_with_everything", BX_F16, 130, 130, 72, 72,
     CAUSAL | MASKED | BIASED | DROPOUT | MANY_HEADS},
    {"fused_attention/head_160", BX_F16, 140, 200, 160, 160, DROPOUT},
    {"fused_attention/head_256", BX_BF16, 270, 270, 256, 256, CAUSAL | SHARED},
    {"fused_attention/head_256_few_queries", BX_F16, 3, 100, 256, 192, MASKED},
    {"fused_attention/learnt_bias", BX_F16, 150, 261, 64, 64, BIASED | LEARNS_BIAS | CAUSAL | DROPOUT},
    {"fused_attention/learnt_window_bias", BX_BF16, 49, 49, 32, 32, BIASED | LEARNS_BIAS | PACKED},
    {"fused_attention/decoding", BX_F16, 1, 1100, 128, 72, SHARED | MASKED | BIASED},
    {"fused_attention/f32", BX_F32, 197, 197, 64, 64, PACKED},
    {"fused_attention/f32_long", BX_F32, 20, 3000, 128, 96},
    {"fused_attention/f32_wide_causal", BX_F32, 140, 140, 128, 128, CAUSAL},
    {"fused_attention/f32_everything", BX_F32, 131, 70, 7, 19,
     CAUSAL | MASKED | BIASED | LEARNS_BIAS | DROPOUT | TRANSPOSED},
};

enum {
    BATCH = 2,
    MOST_TENSORS = 5
};

static int64_t heads_of(const fused_case *self) {
    return self->options & MANY_HEADS ? 80 : 3;
}

static int64_t rows_of_extras(const fused_case *self) {
    return self->options & BY_KEY ? 1 : self->queries;
}

static bx_tensor *operand(const fused_case *self, int which, bx_tensor *packed, bx_device device) {
    if (self->options & PACKED) return bx_transpose(bx_select(packed, 2, which), 1, 2);
    bx_shape shape =
        BX_SHAPE(BATCH, which > 0 && self->options & SHARED ? 1 : heads_of(self),
                 which == 0 ? self->queries : self->keys, which == 2 ? self->values : self->features);
    bx_tensor *x = host_upload(host_random(shape, -2, 2, (uint64_t)which), self->dtype, device);
    return self->options & TRANSPOSED
               ? bx_transpose(bx_to_layout(bx_transpose(x, 2, 3), BX_LAYOUT_ROW_MAJOR), 2, 3)
               : x;
}

static bx_tensor *bias_for(const fused_case *self, bx_device device) {
    host_array bias = host_random(BX_SHAPE(heads_of(self), rows_of_extras(self), self->keys), -2, 2, 7);
    for (int64_t key = 0; key < self->keys; key++)
        bias.at[key] = self->options & WIDE_BIAS ? -3e38 : -INFINITY;
    return host_upload(bias, self->options & WIDE_BIAS ? BX_F32 : self->dtype, device);
}

static void attend(bx_list inputs, bx_tensor **outputs, void *context) {
    const fused_case *self = context;
    bx_device device = bx_device_of(inputs.items[0]);
    bx_attention_opts opts = {sizeof opts, .causal = self->options & CAUSAL,
                              .dropout = self->options & DROPOUT ? 0.3 : 0};
    if (self->options & MASKED)
        opts.mask = bx_greater(sample_tensor(device, BX_SHAPE(BATCH, 1, rows_of_extras(self), self->keys), 8),
                               bx_scalar(0));
    if (self->options & (BIASED | WIDE_BIAS))
        opts.bias = inputs.count > 3 ? inputs.items[3] : bias_for(self, device);
    opts.generator = bx_generator(3, device);
    outputs[0] = bx_attention(inputs.items[0], inputs.items[1], inputs.items[2], &opts);
    bx_free(opts.generator);
}

/* `tensors` holds query, key, value, any learnt bias and dy; `results` gets y and the gradients. */
static int tensor_count(const fused_case *self) {
    return self->options & LEARNS_BIAS ? MOST_TENSORS : MOST_TENSORS - 1;
}

static void run_both_ways(const fused_case *self, bx_tensor *const *tensors, bx_tensor **results) {
    size_t inputs = (size_t)tensor_count(self) - 1;
    assert_ok(bx_vjp(attend, (void *)self, (bx_list){inputs, tensors}, BX_LIST(tensors[inputs]), results,
                     results + 1));
}

static void check_results(const fused_case *self, bx_tensor *const *half, bx_tensor *const *expected) {
    bx_tensor *found[MOST_TENSORS], *again[MOST_TENSORS];
    run_both_ways(self, half, found);
    run_both_ways(self, half, again);
    for (int i = 0; i < tensor_count(self); i++) assert_matches(found[i], expected[i]);
    for (int i = 0; i < tensor_count(self); i++) assert_identical(again[i], found[i]);
}

static void check_case(bx_device device, const void *data) {
    const fused_case *self = data;
    bxi_poison_allocations(true);
    bx_tensor *packed =
        !(self->options & PACKED)
            ? NULL
            : host_upload(
                  host_random(BX_SHAPE(BATCH, self->queries, 3, heads_of(self), self->features), -2, 2, 5),
                  self->dtype, device);
    bx_tensor *half[MOST_TENSORS], *wide[MOST_TENSORS], *expected[MOST_TENSORS];
    for (int i = 0; i < 3; i++) half[i] = operand(self, i, packed, device);
    if (self->options & LEARNS_BIAS) half[3] = bias_for(self, device);
    half[tensor_count(self) - 1] =
        host_upload(host_random(BX_SHAPE(BATCH, heads_of(self), self->queries, self->values), -1, 1, 6),
                    self->dtype, device);
    bx_device reference = self->options & MANY_HEADS ? device : BX_CPU;
    for (int i = 0; i < tensor_count(self); i++) wide[i] = bx_cast(bx_to_device(half[i], reference), BX_F64);
    run_both_ways(self, wide, expected);
    check_results(self, half, expected);
    for (int number = 0, count = 1; number < count; number++) {
        force_candidate(number);
        check_results(self, half, expected);
        count = stop_forcing();
    }
}

__attribute__((constructor)) static void register_cases(void) {
    for (size_t i = 0; i < sizeof cases / sizeof cases[0]; i++)
        test_register(__FILE__, cases[i].name, TEST_GPU_ONLY, check_case, &cases[i]);
}

static bx_tensor *self_attention(bx_tensor *x, void *context) {
    (void)context;
    return bx_sum(bx_square(bx_attention(x, x, x, NULL)), NULL);
}

static void gradient_of_self_attention(bx_list inputs, bx_tensor **outputs, void *context) {
    outputs[0] = bx_gradient(self_attention, context, inputs.items[0]);
}

/* Batched gradients, and the second derivative along `x` in both modes. */
static void transform_attention(bx_tensor *x, bx_tensor **results) {
    assert_ok(bx_vmap(gradient_of_self_attention, NULL, BX_LIST(x), &results[0], 1, NULL));
    assert_ok(bx_jvp(gradient_of_self_attention, NULL, BX_LIST(x), BX_LIST(x), NULL, &results[1], 1));
    assert_ok(bx_vjp(gradient_of_self_attention, NULL, BX_LIST(x), BX_LIST(x), NULL, &results[2]));
}

GPU_TEST(fused_attention_works_under_transforms) {
    bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(3, 2, 20, 16), 1), BX_F16), *found[3], *expected[3];
    transform_attention(x, found);
    transform_attention(bx_cast(x, BX_F64), expected);
    for (int i = 0; i < 3; i++) assert_matches(found[i], expected[i]);
}

#if BORAX_HAVE_CUDA
static void compile_attention(int architecture, bx_dtype dtype, bx_shape shape, bool extras) {
    const bxi_gpu gpu = {.architecture = architecture, .processors = 1, .most_shared_bytes = 99 << 10};
    const bxi_attention_attrs attrs = {1, 1, 0, extras, extras, extras, extras};
    bxi_array rows = bxi_array_dense(dtype, BX_CUDA(0), &shape, BX_LAYOUT_ROW_MAJOR);
    bxi_array lines =
        bxi_array_dense(BX_F32, BX_CUDA(0), &BX_SHAPE(2, shape.dims[1], 1), BX_LAYOUT_ROW_MAJOR);
    bxi_array arrays[10] = {rows, rows, rows, rows, rows, rows, rows, rows, rows, rows};
    int gradients = extras && shape.dims[2] < 64 ? 4 : 3;
    int operands = extras ? 6 : 3;
    bxi_array *results = &arrays[operands + 1];
    results[1] = results[2] = lines;
    bxi_launch launches[2] = {
        {BXI_KERNEL_ATTENTION, BX_CUDA(0), &attrs, sizeof attrs, NULL, arrays, results, operands, 3},
        {BXI_KERNEL_ATTENTION_GRAD, BX_CUDA(0), &attrs, sizeof attrs, NULL, arrays, arrays, operands + 4,
         gradients}};
    assert_true(bxi_cuda_has_method(&gpu, &launches[0]));
    assert_false(bxi_cuda_has_method(&(bxi_gpu){.architecture = 75}, &launches[0]));
    assert_ok(bxi_cuda_precompile(&gpu, launches, 2));
}

/* Between them, the variants take both sides of every option in both kinds of kernel. */
COMPILE_TEST(the_fused_attention_kernels_compile) {
    if (bxi_nvrtc_load()) test_skip("no NVRTC");
    compile_attention(90, BX_BF16, BX_SHAPE(2, 5, 8), false);
    compile_attention(80, BX_F16, BX_SHAPE(2, 5, 9), true);
    compile_attention(80, BX_F32, BX_SHAPE(2, 5, 8), true);
}

COMPILE_TEST(hoppers_attention_kernels_compile) {
    if (bxi_nvrtc_load()) test_skip("no NVRTC");
    compile_attention(90, BX_BF16, BX_SHAPE(2, 70, 128), false);
    compile_attention(90, BX_F16, BX_SHAPE(2, 70, 64), true);
    compile_attention(90, BX_F16, BX_SHAPE(2, 70, 32), true);
}
#endif
