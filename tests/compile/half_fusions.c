/* Fusions in half precision, where a Hopper GPU runs the most inside a product. */
#include "compile/plans.h"
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/runtime/device.h"
#endif

#include <string.h>

enum {
    CHANNELS = 32,
    SIDE = 36,
};

/* The captured tensors. */
enum {
    POINTWISE,
    DENSE,
    STEM,
    BIAS,
    MATRIX,
};

typedef bx_tensor *function(bx_tensor *x, bx_tensor *const *captured);

static bx_tensor *halves(bx_device device, bx_shape shape, double scale, uint64_t seed) {
    bx_tensor *values = bx_cast(bx_mul_scalar(sample_tensor(device, shape, seed), scale), BX_F16);
    return shape.rank == 4 ? bx_to_layout(values, BX_LAYOUT_CHANNELS_LAST) : values;
}

static trial trial_of(bx_device device, function *f) {
    return (trial){.f = f,
                   .x = halves(device, BX_SHAPE(7, CHANNELS, SIDE, SIDE), 1, 1),
                   .captured = {[POINTWISE] = halves(device, BX_SHAPE(CHANNELS, CHANNELS, 1, 1), 0.25, 2),
                                [DENSE] = halves(device, BX_SHAPE(CHANNELS, CHANNELS, 3, 3), 0.125, 3),
                                [STEM] = halves(device, BX_SHAPE(CHANNELS, 3, 7, 7), 0.125, 4),
                                [BIAS] = halves(device, BX_SHAPE(CHANNELS), 1, 5),
                                [MATRIX] = halves(device, BX_SHAPE(CHANNELS, CHANNELS), 0.25, 6)}};
}

static void run(bx_list inputs, bx_tensor **outputs, void *context) {
    const trial *self = context;
    outputs[0] = self->f(inputs.items[0], self->captured);
}

static bx_tensor *compiled_result(trial *self, const char *skipped, plan_report *report) {
    bx_compiled *compiled = bx_compile(run, self, 1, BX_OPTS(compile, .skip_passes = skipped));
    bx_tensor *y = NULL;
    assert_ok(bx_call(compiled, BX_LIST(self->x), &y));
    FILE *stream = fmemopen(report->text, sizeof report->text, "w");
    require(stream);
    assert_ok(bx_compiled_print(compiled, stream));
    require(fclose(stream) == 0);
    bx_compiled_free(compiled);
    return bx_cast(y, BX_F64);
}

static double relative_error(bx_tensor *got, bx_tensor *want) {
    return bx_item(
        bx_sqrt(bx_div(bx_sum(bx_square(bx_sub(got, want)), NULL), bx_sum(bx_square(want), NULL))));
}

static bool is_hopper(bx_device device) {
#if BORAX_HAVE_CUDA
    if (device.kind == BX_DEVICE_CUDA) return bxi_gpu_is_hopper(bxi_gpu_at(device.index));
#endif
    (void)device;
    return false;
}

/* Untimed, a product goes to the method that takes its whole fusion. A Hopper's plan must contain `sign`. */
static void check(int line, bx_device device, function *f, const char *sign) {
    static plan_report report;
    trial self = trial_of(device, f);
    bx_set_deterministic(true);
    bx_tensor *apart = compiled_result(&self, "epilogues join-layers", &report);
    bx_tensor *fused = compiled_result(&self, NULL, &report), *again = compiled_result(&self, NULL, &report);
    bx_set_deterministic(false);
    double error = relative_error(fused, apart);
    /* Two roundings to f16. */
    if (!(error < 1e-3) || relative_error(again, fused) != 0 ||
        (is_hopper(device) && !strstr(report.text, sign)))
        test_fail_at(__FILE__, line, "the error is %g:\n%s", error, report.text);
}

#define assert_fused(f, sign) check(__LINE__, device, (f), (sign))

static bx_tensor *pointwise(bx_tensor *x, bx_tensor *const *c, int64_t stride) {
    return bx_conv(x, c[POINTWISE], c[BIAS], BX_OPTS(conv, .stride = {stride, stride}));
}

static bx_tensor *dense(bx_tensor *x, bx_tensor *const *c, int64_t stride) {
    return bx_conv(x, c[DENSE], NULL, BX_OPTS(conv, .pad = {1, 1}, .stride = {stride, stride}));
}

static bx_tensor *linear(bx_tensor *x, bx_tensor *const *c) {
    return bx_linear(bx_permute(x, BX_AXES(0, 2, 3, 1)), c[MATRIX], c[BIAS]);
}

static bx_tensor *normalised(bx_tensor *x) {
    return bx_batch_norm(x, NULL, NULL, NULL, NULL, BX_OPTS(norm, .training = true));
}

static bx_tensor *two_branches(bx_tensor *x, void *c) {
    return bx_sum(bx_cast(bx_mul(dense(x, c, 1), bx_tile(pointwise(x, c, 2), BX_SHAPE(1, 1, 2, 2))), BX_F32),
                  NULL);
}

FUNCTION(shortcut, bx_relu(bx_add(pointwise(x, c, 2), dense(x, c, 2))))
FUNCTION(shortcut_gradient, bx_gradient(two_branches, (void *)c, x))
FUNCTION(two_linears, bx_add(linear(x, c), linear(bx_flip(x, BX_AXES(0)), c)))

DEVICE_TEST(a_product_that_is_added_to_another_joins_it) {
    assert_fused(shortcut, "with a second product");
    assert_fused(shortcut_gradient, "with a second product");
    assert_fused(two_linears, "with a second product");
}

static bx_tensor *pooled(bx_tensor *x, int64_t size) {
    return bx_max_pool(x, BX_SHAPE(size, size), BX_OPTS(pool, .stride = {2, 2}, .pad = {size % 2, size % 2}));
}

FUNCTION(pooled_layer, pooled(bx_relu(dense(x, c, 1)), 2))
FUNCTION(pooled_after_gelu, pooled(bx_gelu(dense(x, c, 1)), 2))
FUNCTION(pooled_stem, pooled(bx_relu(bx_conv(bx_slice(x, 1, 0, 3, 1), c[STEM], c[BIAS],
                                             BX_OPTS(conv, .pad = {3, 3}, .stride = {2, 2}))),
                             3))

DEVICE_TEST(max_pooling_joins_the_convolution_before_it) {
    assert_fused(pooled_layer, "with max pooling");
    assert_fused(pooled_stem, "with max pooling");
    /* A maximum cannot pass gelu, which falls before it rises. */
    assert_fused(pooled_after_gelu, "max_pool on");
}

static bx_tensor *block_loss(bx_tensor *x, void *c) {
    bx_tensor *y = normalised(pointwise(bx_softplus(normalised(dense(x, c, 1))), c, 1));
    return bx_sum(bx_cast(bx_mul(bx_silu(y), x), BX_F32), NULL);
}

FUNCTION(normalised_layers, pointwise(bx_relu(normalised(dense(x, c, 1))), c, 1))
FUNCTION(block_gradient, bx_gradient(block_loss, (void *)c, x))

DEVICE_TEST(a_batch_norm_runs_in_the_products_on_either_side) {
    assert_fused(normalised_layers, "first factor:");
    assert_fused(block_gradient, "first factor:");
}

/* Its mean is some hundreds of deviations, so sums of plain squares would lose the variance. */
static bx_tensor *far_from_zero(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = bx_conv(x, c[POINTWISE], bx_add_scalar(c[BIAS], 300), NULL);
    return bx_var(bx_cast(normalised(y), BX_F32), BX_OVER(0, 2, 3));
}

DEVICE_TEST(fused_statistics_survive_a_large_mean) {
    static plan_report report;
    trial self = trial_of(device, far_from_zero);
    bx_set_deterministic(true);
    bx_tensor *variances = compiled_result(&self, NULL, &report);
    bx_set_deterministic(false);
    require(!is_hopper(device) || strstr(report.text, " fused[7, 32, 36, 36]/0,1,0,0"));
    require(bx_item(bx_max(bx_abs(bx_add_scalar(variances, -1)), NULL)) < 2e-3);
}
