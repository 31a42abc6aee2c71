/* The pass that moves loops into products. Every plan is checked against the eager result too. */
#include "compile/plans.h"

#include <string.h>

#define OTHER_PASSES                                                                                         \
    "share dead-code fold-norms layout fold-constants split-loops fuse-loops nest-buffers in-place"

enum {
    CHANNELS = 32,
    SIDE = 16,
};

/* The captured tensors. */
enum {
    POINTWISE,
    DENSE,
    DEPTHWISE,
    BIAS,
    MATRIX,
    SCALES, /* one for each channel of each image */
};

typedef struct expectation {
    int epilogues, prologues, launches_saved;
    /* Every method of a GPU takes a residual and relu, and its depthwise ones any loop with one output. */
    bool holds_on_gpu;
} expectation;

static int count_in(const char *text, const char *word) {
    int count = 0;
    for (; (text = strstr(text, word)); text++) count++;
    return count;
}

static bx_tensor *small_weights(bx_device device, bx_shape shape, uint64_t seed) {
    return bx_mul_scalar(sample_tensor(device, shape, seed), 0.125);
}

static void check_fusions(int line, bx_device device, bx_tensor *(*f)(bx_tensor *, bx_tensor *const *),
                          expectation expected) {
    trial self = {.f = f,
                  .x = bx_to_layout(sample_tensor(device, BX_SHAPE(2, CHANNELS, SIDE, SIDE), 1),
                                    BX_LAYOUT_CHANNELS_LAST),
                  .captured = {[POINTWISE] = small_weights(device, BX_SHAPE(CHANNELS, CHANNELS, 1, 1), 2),
                               [DENSE] = small_weights(device, BX_SHAPE(CHANNELS, CHANNELS, 3, 3), 3),
                               [DEPTHWISE] = small_weights(device, BX_SHAPE(CHANNELS, 1, 3, 3), 4),
                               [BIAS] = sample_tensor(device, BX_SHAPE(CHANNELS), 5),
                               [MATRIX] = small_weights(device, BX_SHAPE(CHANNELS, CHANNELS), 6),
                               [SCALES] = sample_tensor(device, BX_SHAPE(2, CHANNELS, 1, 1), 7)}};
    static plan_report without, with;
    compile_with(&self, OTHER_PASSES, &without);
    compile_with(&self, OTHER_PASSES " epilogues", &with);
    long saved = without.launches - with.launches;
    bool is_as_expected = count_in(with.text, " epilogue:") == expected.epilogues &&
                          count_in(with.text, " factor:") == expected.prologues &&
                          saved == expected.launches_saved;
    if (device.kind == BX_DEVICE_CPU || expected.holds_on_gpu ? !is_as_expected : saved < 0)
        test_fail_at(__FILE__, line, "%ld launches were saved:\n%s", saved, with.text);
}

#define assert_fusions(f, ...) check_fusions(__LINE__, device, (f), (expectation){__VA_ARGS__})

static bx_tensor *pointwise(bx_tensor *x, bx_tensor *const *c) {
    return bx_conv(x, c[POINTWISE], c[BIAS], NULL);
}

static bx_tensor *dense(bx_tensor *x, bx_tensor *const *c) {
    return bx_conv(x, c[DENSE], c[BIAS], BX_OPTS(conv, .pad = {1, 1}));
}

static bx_tensor *depthwise(bx_tensor *x, bx_tensor *const *c) {
    return bx_conv(x, c[DEPTHWISE], c[BIAS], BX_OPTS(conv, .pad = {1, 1}, .groups = CHANNELS));
}

/* [images, height, width, channels], without a copy. */
static bx_tensor *as_tokens(bx_tensor *x) {
    return bx_permute(x, BX_AXES(0, 2, 3, 1));
}

static bx_tensor *linear(bx_tensor *x, bx_tensor *const *c) {
    return bx_linear(as_tokens(x), c[MATRIX], c[BIAS]);
}

FUNCTION(residual, bx_relu(bx_add(dense(x, c), x)))
FUNCTION(linear_residual, bx_relu(bx_add(as_tokens(x), linear(x, c))))

static bx_tensor *overwritten_residual(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = bx_relu(pointwise(x, c));
    return dense(bx_relu(bx_add(dense(bx_relu(dense(y, c)), c), y)), c);
}

DEVICE_TEST(a_residual_and_relu_join_their_product) {
    assert_fusions(residual, .epilogues = 1, .launches_saved = 1, .holds_on_gpu = true);
    assert_fusions(linear_residual, .epilogues = 1, .launches_saved = 1, .holds_on_gpu = true);
    assert_fusions(overwritten_residual, .epilogues = 3, .launches_saved = 3, .holds_on_gpu = true);
}

FUNCTION(depthwise_silu, bx_silu(depthwise(x, c)))
FUNCTION(dense_mish, bx_mish(dense(x, c)))
FUNCTION(linear_gelu, bx_gelu(linear(x, c)))
FUNCTION(scaled_residual, bx_add(x, bx_mul(pointwise(x, c), c[SCALES])))
FUNCTION(transposed_mask, bx_to_layout(bx_greater(dense(x, c), bx_scalar(100)), BX_LAYOUT_ROW_MAJOR))

DEVICE_TEST(any_pointwise_loop_joins_its_product) {
    assert_fusions(depthwise_silu, .epilogues = 1, .launches_saved = 1, .holds_on_gpu = true);
    assert_fusions(dense_mish, .epilogues = 1, .launches_saved = 1);
    assert_fusions(linear_gelu, .epilogues = 1, .launches_saved = 1);
    assert_fusions(scaled_residual, .epilogues = 1, .launches_saved = 1);
    assert_fusions(transposed_mask, .epilogues = 1, .launches_saved = 1);
}

FUNCTION(two_branches, bx_relu(bx_add(dense(x, c), pointwise(x, c))))

DEVICE_TEST(of_two_products_that_are_added_one_takes_the_sum) {
    assert_fusions(two_branches, .epilogues = 1, .launches_saved = 1, .holds_on_gpu = true);
}

FUNCTION(normalised_sum, bx_layer_norm(bx_add(linear(x, c), as_tokens(x)), NULL, NULL, NULL))

static bx_tensor *squeezed(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = bx_silu(depthwise(x, c));
    return bx_mul(y, bx_conv(bx_mean(y, BX_OVER_KEEP(2, 3)), c[POINTWISE], NULL, NULL));
}

FUNCTION(scaled_mean, bx_mean(bx_mul(dense(x, c), c[SCALES]), BX_OVER_KEEP(2, 3)))

DEVICE_TEST(a_loop_that_reduces_is_cut_before_its_reduction) {
    assert_fusions(normalised_sum, .epilogues = 1, .holds_on_gpu = true);
    assert_fusions(squeezed, .epilogues = 1);
    /* Here a cut would save no trip to memory. */
    assert_fusions(scaled_mean, .holds_on_gpu = true);
}

/* Each of the two readers would compute the activation itself. */
static bx_tensor *excite(bx_tensor *y, bx_tensor *other, bx_tensor *const *c) {
    return bx_mul(other, bx_conv(bx_mean(y, BX_OVER_KEEP(2, 3)), c[POINTWISE], NULL, NULL));
}

static bx_tensor *one_activation(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = bx_relu(dense(x, c));
    return excite(y, bx_flip(y, BX_AXES(2)), c);
}

static bx_tensor *two_activations(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = dense(x, c);
    return excite(bx_relu(y), bx_maximum(y, bx_scalar(0.5)), c);
}

DEVICE_TEST(an_activation_that_all_readers_start_with_joins_the_product) {
    assert_fusions(one_activation, .epilogues = 1, .holds_on_gpu = true);
    assert_fusions(two_activations, .epilogues = 0);
}

static bx_tensor *used_twice(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = pointwise(x, c), *rectified = bx_relu(y);
    return bx_add(dense(rectified, c), dense(y, c));
}

static bx_tensor *read_through_two_views(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *y = dense(x, c);
    return bx_relu(bx_add(y, bx_flip(y, BX_AXES(3))));
}

FUNCTION(read_in_part, bx_relu(bx_slice(dense(x, c), 1, 0, CHANNELS / 2, 1)))

DEVICE_TEST(a_result_that_is_needed_elsewhere_is_still_stored) {
    assert_fusions(used_twice, .epilogues = 2, .launches_saved = 2);
    assert_fusions(read_through_two_views, .holds_on_gpu = true);
    assert_fusions(read_in_part, .holds_on_gpu = true);
}

static bx_tensor *block_loss(bx_tensor *x, void *captured) {
    bx_tensor *const *c = captured;
    bx_tensor *y = bx_silu(depthwise(bx_relu(dense(x, c)), c));
    y = bx_conv(y, c[DENSE], NULL, BX_OPTS(conv, .stride = {2, 2}));
    return bx_sum(bx_sin(y), NULL);
}

FUNCTION(block_gradient, bx_add(x, bx_gradient(block_loss, (void *)c, x)))

DEVICE_TEST(gradients_take_the_loops_of_the_backward_pass) {
    assert_fusions(block_gradient, .epilogues = 6, .launches_saved = 6);
}

FUNCTION(excited, pointwise(bx_mul(x, c[SCALES]), c))
FUNCTION(between_loops, bx_relu(linear(bx_tanh(x), c)))
FUNCTION(before_wide_window, dense(bx_mul(x, c[SCALES]), c))
FUNCTION(reversed_factor, pointwise(bx_flip(bx_tanh(x), BX_AXES(0)), c))

static bx_tensor *factor_used_twice(bx_tensor *x, bx_tensor *const *c) {
    bx_tensor *scaled = bx_mul(x, c[SCALES]);
    return bx_add(pointwise(scaled, c), dense(scaled, c));
}

DEVICE_TEST(a_loop_that_only_makes_a_factor_becomes_a_prologue) {
    assert_fusions(excited, .prologues = 1, .launches_saved = 1);
    assert_fusions(between_loops, .epilogues = 1, .prologues = 1, .launches_saved = 2);
    assert_fusions(before_wide_window, .prologues = 0);
    assert_fusions(reversed_factor, .prologues = 1, .launches_saved = 1);
    assert_fusions(factor_used_twice, .epilogues = 1, .launches_saved = 1, .holds_on_gpu = true);
}

/* As in DenseNet, each layer reads all the channels before it. */
static bx_tensor *growing(bx_tensor *x, bx_tensor *const *c) {
    x = bx_sin(x);
    for (int i = 0; i < 2; i++) {
        bx_tensor *w = bx_tile(c[POINTWISE], BX_SHAPE(1, i + 1, 1, 1));
        x = bx_concat(BX_LIST(x, dense(bx_conv(bx_relu(x), w, NULL, NULL), c)), 1);
    }
    return bx_neg(x);
}

DEVICE_TEST(a_product_writes_its_part_of_a_concatenation) {
    assert_fusions(growing, .epilogues = 2, .prologues = 1, .launches_saved = 3);
}
