/* Initialisers. */
#include "nn/modules.h"

#include <math.h>

static bx_tensor *drawn(bx_device device, bx_shape shape, const bx_init_opts *opts) {
    bx_tensor *generator = bx_generator(7, device);
    bx_tensor *x = bx_initialize(generator, shape, BX_F32, opts);
    bx_free(generator);
    return x;
}

/* For a weight with fan_in 200 and fan_out 400. A bound of zero means that there is none. */
static void assert_spread(bx_device device, const bx_init_opts *opts, double mean, double deviation,
                          double bound) {
    bx_tensor *x = drawn(device, BX_SHAPE(100, 50, 2, 2), opts);
    assert_float_equal(bx_item(bx_mean(x, NULL)) / deviation, mean / deviation, 0.03);
    assert_float_equal(bx_item(bx_std(x, NULL)) / deviation, 1, 0.02);
    double furthest = bx_item(bx_max(bx_abs(x), NULL));
    assert_true(bound ? furthest <= bound * 1.000001 && furthest > 0.98 * bound : furthest > 3 * deviation);
}

DEVICE_TEST(random_rules_have_their_spreads) {
    assert_spread(device, NULL, 0, sqrt(1.0 / 600), sqrt(1.0 / 200));
    assert_spread(device, BX_INIT(DEFAULT, .fan = 4), 0, sqrt(1.0 / 12), 0.5);
    assert_spread(device, BX_INIT(UNIFORM), 0.5, sqrt(1.0 / 12), 1);
    assert_spread(device, BX_INIT(NORMAL, .mean = 3, .deviation = 2), 3, 2, 0);
    assert_spread(device, BX_INIT(GLOROT_UNIFORM), 0, sqrt(2.0 / 600), sqrt(6.0 / 600));
    assert_spread(device, BX_INIT(GLOROT_NORMAL, .gain = 3), 0, 3 * sqrt(2.0 / 600), 0);
    assert_spread(device, BX_INIT(KAIMING_UNIFORM), 0, 0.1, sqrt(6.0 / 200));
    assert_spread(device, BX_INIT(KAIMING_NORMAL, .use_fan_out = true), 0, sqrt(2.0 / 400), 0);
    assert_spread(device, BX_INIT(LECUN_NORMAL), 0, sqrt(1.0 / 200), 2 * sqrt(1.0 / 200) / 0.8796257);
    assert_spread(device, BX_INIT(TRUNCATED_NORMAL), 0, 0.8796257, 2);
    assert_spread(device, BX_INIT(TRUNCATED_NORMAL, .deviation = 0.02), 0, 0.02, 0);
    assert_spread(device, BX_INIT(TRUNCATED_NORMAL, .low = 3, .high = 4), 3.2604543, 0.2219863, 4);
}

DEVICE_TEST(orthogonal_has_orthonormal_rows_or_columns) {
    bx_tensor *wide = bx_flatten(drawn(device, BX_SHAPE(5, 3, 4), BX_INIT(ORTHOGONAL)), 1, 2);
    bx_tensor *tall = drawn(device, BX_SHAPE(9, 5), BX_INIT(ORTHOGONAL, .gain = 2)),
              *eye = bx_eye(5, 5, NULL);
    assert_matches(bx_matmul(wide, bx_transpose(wide, 0, 1)), eye);
    assert_matches(bx_matmul(bx_transpose(tall, 0, 1), tall), bx_mul_scalar(eye, 4));
}

DEVICE_TEST(sparse_zeroes_a_share_of_each_column) {
    bx_tensor *x = drawn(device, BX_SHAPE(10, 4), BX_INIT(SPARSE, .sparsity = 0.25));
    assert_elements(bx_sum(bx_equal(x, bx_scalar(0)), BX_OVER(0)), 3, 3, 3, 3);
    assert_true(bx_item(bx_max(bx_abs(x), NULL)) < 0.05);
}

DEVICE_TEST(an_identity_convolution_changes_nothing) {
    bx_module *conv =
        bx_nn_conv(2, 2, BX_SHAPE(3, 5), BX_OPTS(conv, .pad = {1, 2}),
                   BX_OPTS(nn_layer, .weight_init = BX_INIT(IDENTITY), .bias_init = BX_INIT(IDENTITY)));
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 2, 4, 4), 1);
    assert_matches(bx_forward(ready(conv, device), x), x);
    assert_elements(drawn(device, BX_SHAPE(2, 3), BX_INIT(IDENTITY, .gain = 2)), 2, 0, 0, 0, 2, 0);
}

static bx_tensor *counting(bx_tensor *generator, bx_shape shape, void *context) {
    (void)generator, (void)context;
    return bx_arange(0, (double)shape.dims[1], 1, NULL);
}

DEVICE_TEST(a_function_can_be_the_rule) {
    assert_elements(drawn(device, BX_SHAPE(2, 3), BX_INIT(FUNCTION, .function = counting)), 0, 1, 2, 0, 1, 2);
    assert_kind(drawn(device, BX_SHAPE(0, 3), BX_INIT(ORTHOGONAL)), BX_F32, device, BX_SHAPE(0, 3));
}

TEST(impossible_rules_are_refused) {
    assert_refused(drawn(device, BX_SHAPE(3), BX_INIT(ORTHOGONAL)), BX_ERROR_SHAPE, "[3]");
    assert_refused(drawn(device, BX_SHAPE(3, 3), BX_INIT(SPARSE, .sparsity = 2)), BX_ERROR_ARGUMENT,
                   "sparsity");
    assert_refused(drawn(device, BX_SHAPE(3), BX_INIT(TRUNCATED_NORMAL, .low = 1, .high = -1)),
                   BX_ERROR_ARGUMENT, "[1, -1]");
    assert_refused(drawn(device, BX_SHAPE(3), BX_INIT(FUNCTION)), BX_ERROR_ARGUMENT, "NULL");
    bx_module *net = scoped(bx_nn_chain(BX_MODULES(bx_nn_dense(2, 2, NULL))));
    assert_ok(bx_module_set_init(net, "Dense", "bias", BX_INIT(ORTHOGONAL)));
    assert_error(bx_module_init(net, 0), BX_ERROR_SHAPE, "0.bias: initialize: ");
}

DEVICE_TEST(a_value_depends_on_its_seed_and_path_alone) {
    bx_module *one = ready(bx_nn_chain(BX_MODULES(bx_named("a", bx_nn_dense(3, 3, NULL)))), BX_CPU);
    bx_module *two = ready(bx_nn_chain(BX_MODULES(bx_named("b", bx_nn_dense(3, 3, NULL)),
                                                  bx_named("a", bx_nn_dense(3, 3, NULL)))),
                           device);
    bx_module *reseeded = scoped(bx_nn_chain(BX_MODULES(bx_named("a", bx_nn_dense(3, 3, NULL)))));
    assert_ok(bx_module_init(reseeded, 2));
    bx_tensor *a = bx_module_variable(one, "a.weight");
    assert_matches(bx_module_variable(two, "a.weight"), a);
    assert_elements(
        bx_any(bx_equal(bx_module_variable(two, "a.weight"), bx_module_variable(two, "b.weight")), NULL), 0);
    assert_elements(bx_any(bx_equal(a, bx_module_variable(reseeded, "a.weight")), NULL), 0);
}
