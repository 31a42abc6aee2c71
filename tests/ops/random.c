#include "support/harness.h"

/* ---- A row whose reference recovers the mask from a twin generator ---- */

static bx_tensor *run_dropout(bx_tensor *const *in, const void *data) {
    (void)data;
    bx_tensor *generator = bx_generator(7, bx_device_of(in[0]));
    bx_tensor *y = bx_dropout(in[0], generator, 0.25, BX_OPTS(dropout, .axes = BX_AXES(0, 1)));
    bx_free(generator);
    return y;
}

static host_array drop_channels(const host_array *in, const void *data) {
    (void)data;
    bx_tensor *generator = bx_generator(7, BX_CPU);
    host_array kept =
        host_read(bx_dropout(bx_ones(BX_SHAPE(in->shape.dims[0], 4), NULL), generator, 0.25, NULL));
    bx_free(generator);
    host_array result = host_zeros(in->shape);
    for (int64_t i = 0; i < result.count; i++) result.at[i] = kept.at[i / 5] != 0 ? in->at[i] / 0.75 : 0;
    return result;
}

static const op_row rows[] = {
    {"dropout", run_dropout, drop_channels, .inputs = {INPUT(ANY, 4, 5)}, .traits = OP_RANDOM}};
REGISTER_OP_ROWS(rows)

/* ---- The draws themselves ---- */

/* Philox4x32-10 of a zero key and counter starts 6627e8d5 e169c58d, as its authors publish. */
DEVICE_TEST(the_bits_are_philoxs) {
    bx_tensor *generator = bx_generator(0, device);
    int64_t bits = 0;
    assert_ok(bx_to_host(bx_random_integers(generator, BX_RANK0, 0, INT64_MAX, NULL), &bits, sizeof bits));
    assert_int_equal(bits, 0x6169c58d6627e8d5);
    assert_elements(generator, 0, 1);
    bx_free(generator);
}

static void assert_near(bx_tensor *x, double expected, double margin) {
    double value = bx_item(x);
    if (!(fabs(value - expected) <= margin)) test_fail("%g is not within %g of %g", value, margin, expected);
}

/* The margins are five standard errors or more. */
DEVICE_TEST(distributions_have_their_moments_and_bounds) {
    bx_tensor *generator = bx_generator(1, device);
    bx_shape many = BX_SHAPE(40000);
    for (bx_dtype dtype = BX_F64; dtype <= BX_BF16; dtype++) {
        bx_tensor *uniform = bx_uniform(generator, many, 1, 3, BX_OPTS(tensor, dtype));
        assert_kind(uniform, dtype, device, many);
        require(bx_item(bx_min(uniform, NULL)) >= 1 && bx_item(bx_max(uniform, NULL)) < 3);
        assert_near(bx_mean(uniform, NULL), 2, 0.025);
        bx_tensor *normal = bx_cast(bx_normal(generator, many, -1, 2, BX_OPTS(tensor, dtype)), BX_F64);
        assert_near(bx_mean(normal, NULL), -1, 0.05);
        assert_near(bx_std(normal, NULL), 2, 0.04);
        assert_near(bx_mean(bx_greater(normal, bx_scalar(3)), NULL), 0.02275, 0.004);
    }
    bx_tensor *integers = bx_random_integers(generator, many, -2, 3, BX_OPTS(tensor, BX_I8));
    for (int value = -2; value < 3; value++)
        assert_near(bx_mean(bx_equal(integers, bx_integer(value)), NULL), 0.2, 0.01);
    assert_near(bx_mean(bx_bernoulli(generator, many, 0.3, NULL), NULL), 0.3, 0.012);
    assert_elements(bx_all(bx_bernoulli(generator, many, 1, NULL), NULL), 1);
    assert_elements(bx_any(bx_dropout(integers = bx_cast(integers, BX_F32), generator, 1, NULL), NULL), 0);

    bx_tensor *order = bx_permutation(generator, 100, NULL), *sorted = bx_arange(0, 100, 1, BX_LIKE(order));
    assert_identical(bx_sort(order, 0, NULL), sorted);
    require(bx_item(bx_sum(bx_equal(order, sorted), NULL)) < 10);
    bx_tensor *slopes = bx_neg(bx_rrelu(bx_full(many, -1, BX_LIKE(integers)), generator, 0.1, 0.3));
    assert_near(bx_mean(slopes, NULL), 0.2, 0.002);
    assert_near(bx_std(slopes, NULL), 0.2 / sqrt(12), 0.002);
    bx_free(generator);
}

GPU_TEST(one_seed_gives_the_same_draws_on_every_device) {
    bx_tensor *here = bx_generator(42, BX_CPU), *there = bx_generator(42, device);
    bx_shape shape = BX_SHAPE(33, 31);
    for (bx_dtype dtype = BX_F64; dtype <= BX_BF16; dtype++) {
        bx_tensor_opts opts = {sizeof opts, dtype};
        assert_identical(bx_uniform(there, shape, -0.3, 1.7, &opts),
                         bx_uniform(here, shape, -0.3, 1.7, &opts));
        assert_matches(bx_normal(there, shape, 0, 1, &opts), bx_normal(here, shape, 0, 1, &opts));
    }
    assert_identical(bx_permutation(there, 999, NULL), bx_permutation(here, 999, NULL));
    assert_refused(bx_uniform(here, shape, 0, 1, BX_OPTS(tensor, .device = device)), BX_ERROR_DEVICE, "cpu",
                   "cuda");
    bx_free(here);
    bx_free(there);
}

TEST(a_refused_draw_leaves_the_generator_alone) {
    bx_tensor *generator = bx_generator(1, BX_CPU), *x = VECTOR(BX_CPU, 1);
    assert_refused(bx_uniform(x, BX_RANK0, 0, 1, NULL), BX_ERROR_ARGUMENT, "uniform", "bx_generator");
    assert_refused(bx_uniform(generator, BX_RANK0, 2, 1, NULL), BX_ERROR_ARGUMENT, "2 to 1");
    assert_refused(bx_normal(generator, BX_SHAPE(-1), 0, 1, NULL), BX_ERROR_SHAPE, "normal", "[-1]");
    assert_refused(bx_normal(generator, BX_RANK0, 0, 1, BX_OPTS(tensor, BX_I32)), BX_ERROR_DTYPE, "i32");
    assert_refused(bx_random_integers(generator, BX_RANK0, 3, 3, NULL), BX_ERROR_ARGUMENT, "empty");
    assert_refused(bx_random_integers(generator, BX_RANK0, 0, 257, BX_OPTS(tensor, BX_U8)), BX_ERROR_DTYPE,
                   "256", "u8");
    assert_refused(bx_dropout(x, generator, 1.5, NULL), BX_ERROR_ARGUMENT, "dropout", "1.5");
    assert_elements(generator, 1, 0);
    bx_free(generator);
}
