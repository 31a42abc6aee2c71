/* Grid sampling and CTC, whose kernels only the GPU has, at sizes that the op harness does not reach. */
#include "support/tensors.h"

typedef struct sample_case {
    const char *name;
    bx_shape images, grid;
    double reach; /* of the grid's coordinates */
    bx_outside outside;
} sample_case;

static void sample(bx_list inputs, bx_tensor **outputs, void *context) {
    const sample_case *self = context;
    outputs[0] =
        bx_grid_sample(inputs.items[0], inputs.items[1], BX_OPTS(grid_sample, .outside = self->outside));
}

static void ctc(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_ctc(inputs.items[0], inputs.items[1], NULL);
}

static void check_against_cpu(bx_device device, bx_function f, void *context, bx_tensor *first,
                              bx_tensor *second) {
    bx_tensor *expected[3], *found[3], *generator = bx_generator(1, BX_CPU);
    f(BX_LIST(first, second), expected, context);
    bx_tensor *upstream = bx_normal(generator, bx_shape_of(expected[0]), 0, 1, BX_LIKE(first));
    bx_free(generator);
    assert_ok(bx_vjp(f, context, BX_LIST(first, second), BX_LIST(upstream), expected, expected + 1));
    assert_ok(bx_vjp(f, context, BX_LIST(bx_to_device(first, device), bx_to_device(second, device)),
                     BX_LIST(bx_to_device(upstream, device)), found, found + 1));
    for (int i = 0; i < 3; i++)
        assert_true(bx_item(bx_max(bx_abs(bx_sub(bx_to_device(found[i], BX_CPU), expected[i])), NULL)) <
                    1e-8);
}

static void run_sampling(bx_device device, const void *data) {
    sample_case self = *(const sample_case *)data;
    bx_tensor *generator = bx_generator(0, BX_CPU);
    const bx_tensor_opts *f64 = BX_OPTS(tensor, .dtype = BX_F64);
    bx_tensor *images = bx_normal(generator, self.images, 0, 1, f64);
    bx_tensor *grid = bx_uniform(generator, self.grid, -self.reach, self.reach, f64);
    bx_free(generator);
    check_against_cpu(device, sample, &self, images, grid);
}

__attribute__((constructor)) static void register_samplings(void) {
    // clang-format off
    static const sample_case cases[] = {
        {"few_channels",    {4, {3, 3, 37, 41}},   {4, {3, 70, 71, 2}},   .reach = 1.2},
        {"many_channels",   {4, {2, 70, 9, 11}},   {4, {2, 20, 21, 2}},   .reach = 1.2},
        {"odd_channels",    {4, {2, 37, 9, 11}},   {4, {2, 20, 21, 2}},   .reach = 3, .outside = BX_OUTSIDE_REFLECTION},
        {"crowded_corners", {4, {2, 10, 9, 11}},   {4, {2, 90, 91, 2}},   .reach = 9, .outside = BX_OUTSIDE_BORDER},
        {"volumes",         {5, {2, 4, 5, 6, 7}},  {5, {2, 9, 10, 11, 3}}, .reach = 1.2},
    };
    // clang-format on
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)
        test_register(__FILE__, cases[i].name, TEST_GPU_ONLY, run_sampling, &cases[i]);
}

GPU_TEST(ctc_takes_more_states_than_a_block_has_threads) {
    bx_tensor *generator = bx_generator(0, BX_CPU);
    bx_tensor *scores = bx_normal(generator, BX_SHAPE(401, 2, 30), 0, 1, BX_OPTS(tensor, .dtype = BX_F64));
    bx_tensor *targets = bx_random_integers(generator, BX_SHAPE(2, 300), 1, 30, NULL);
    bx_free(generator);
    check_against_cpu(device, ctc, NULL, scores, targets);
}
