/* The draws of dropout and of attention's dropout: their values, their independence, and what may not change
 * them. */
#include "support/harness.h"

#include "core/tensor.h"

enum {
    SIDE = 256
};

/* Gives [SIDE, SIDE], with zeros where an element was dropped. */
typedef bx_tensor *dropper(bx_tensor *generator, double probability);

static bx_tensor *drop_elements(bx_tensor *generator, double probability) {
    bx_tensor *ones = bx_ones(BX_SHAPE(SIDE, SIDE), BX_OPTS(tensor, .device = bx_device_of(generator)));
    return bx_dropout(ones, generator, probability, NULL);
}

static bx_tensor *drop_weights(bx_tensor *generator, double probability) {
    bx_tensor *rows = bx_zeros(BX_SHAPE(SIDE, 1), BX_OPTS(tensor, .device = bx_device_of(generator)));
    return bx_attention_weights(rows, rows,
                                BX_OPTS(attention, .dropout = probability, .generator = generator));
}

static dropper *const droppers[] = {drop_elements, drop_weights};

/* Which were kept, as numbers of mean 0 and variance 1, at some step of a seed. */
static bx_tensor *standard_mask(dropper *drop, bx_device device, uint64_t seed, int64_t step,
                                double probability) {
    bx_tensor *generator = bx_generator(seed, device);
    bx_assign(generator, bx_from_host((int64_t[]){(int64_t)seed, step}, BX_SHAPE(2), BX_LIKE(generator)));
    bx_tensor *kept = bx_cast(bx_greater(drop(generator, probability), bx_scalar(0)), BX_F32);
    bx_free(generator);
    return bx_mul_scalar(bx_add_scalar(kept, probability - 1), 1 / sqrt(probability * (1 - probability)));
}

/* The mean of independent terms of variance 1 lies within five standard errors of zero. */
static void assert_centred(const char *what, bx_tensor *terms) {
    double errors = bx_item(bx_mean(terms, NULL)) * sqrt((double)bx_numel(terms));
    if (!(fabs(errors) < 5)) test_fail("%s is off by %g standard errors", what, errors);
}

/*
 * Every pair of rows at once: their correlations must be neither large nor, on the whole, too spread. The
 * test meets half a million pairs, of which chance alone takes one to six standard errors in a thousand runs.
 */
static void assert_rows_are_unrelated(const char *what, bx_tensor *a, bx_tensor *b) {
    bx_tensor *errors = bx_triu(bx_mul_scalar(bx_matmul(a, bx_transpose(b, 0, 1)), 1 / sqrt(SIDE)), 1);
    double pairs = SIDE * (SIDE - 1) / 2.0, variance = bx_item(bx_sum(bx_square(errors), NULL)) / pairs;
    double largest = bx_item(bx_max(bx_abs(errors), NULL));
    if (!(fabs(variance - 1) < 5 * sqrt(2 / pairs) && largest < 6))
        test_fail("%s: correlations have variance %g, and reach %g", what, variance, largest);
}

DEVICE_TEST(dropouts_draws_are_independent) {
    for (size_t i = 0; i < BXI_COUNT(droppers); i++) {
        bx_tensor *mask = standard_mask(droppers[i], device, 0, 0, 0.5), *turned = bx_transpose(mask, 0, 1);
        assert_rows_are_unrelated("rows", mask, mask);
        assert_rows_are_unrelated("columns", turned, turned);
        assert_rows_are_unrelated("rows and columns", mask, turned);
        assert_centred("the transpose", bx_triu(bx_mul(mask, turned), 1));
        for (int lag = 1; lag < SIDE / 2; lag *= 2) {
            bx_tensor *across = bx_mul(mask, bx_roll(mask, 1, lag));
            assert_centred("a pair", across);
            assert_centred("a triple", bx_mul(across, bx_roll(mask, 1, 2 * lag)));
            assert_centred("a square", bx_mul(across, bx_roll(across, 0, lag)));
        }
        for (int bit = 0; bit < 63; bit += 15) {
            bx_tensor *later = standard_mask(droppers[i], device, 0, INT64_C(1) << bit, 0.5);
            bx_tensor *other = standard_mask(droppers[i], device, UINT64_C(1) << bit, 0, 0.5);
            assert_centred("a later step", bx_mul(mask, later));
            assert_centred("another seed", bx_mul(mask, other));
            assert_centred("a seed and a step that trade places", bx_mul(later, other));
            assert_rows_are_unrelated("a later step's rows", mask, later);
        }
    }
}

DEVICE_TEST(dropout_keeps_its_share) {
    static const double probabilities[] = {0.001, 0.1, 0.3, 0.999};
    for (size_t i = 0; i < BXI_COUNT(droppers); i++) {
        for (size_t k = 0; k < BXI_COUNT(probabilities); k++) {
            bx_tensor *masks[8];
            for (size_t step = 0; step < BXI_COUNT(masks); step++)
                masks[step] = standard_mask(droppers[i], device, 1, (int64_t)step, probabilities[k]);
            assert_centred("the share", bx_stack((bx_list){BXI_COUNT(masks), masks}, 0));
        }
        bx_tensor *generator = bx_generator(1, device);
        assert_elements(bx_any(droppers[i](generator, 1), NULL), 0);
        assert_elements(bx_all(droppers[i](generator, 1e-12), NULL), 1);
        bx_free(generator);
    }
}

/* Worked out apart from the library, from the definitions in core/opcode.h and core/kernel.h. */
DEVICE_TEST(a_seed_gives_dropout_the_draws_that_it_gave) {
    static const double kept[] = {1606302634, 1607157071};
    for (size_t i = 0; i < BXI_COUNT(droppers); i++) {
        bx_tensor *is_kept = bx_greater(standard_mask(droppers[i], device, 42, 3, 0.25), bx_scalar(0));
        bx_tensor *numbers =
            bx_reshape(bx_arange(0, SIDE * SIDE, 1, BX_OPTS(tensor, BX_I64, device)), BX_SHAPE(SIDE, SIDE));
        assert_elements(bx_sum(bx_where(is_kept, numbers, bx_integer(0)), NULL), kept[i]);
    }
}

static void drop(bx_list inputs, bx_tensor **outputs, void *generator) {
    outputs[0] = bx_dropout(inputs.items[0], generator, 0.5, NULL);
}

static void drop_with_gradient(bx_list inputs, bx_tensor **outputs, void *generator) {
    bx_vjp(drop, generator, inputs, inputs, &outputs[0], &outputs[1]);
}

DEVICE_TEST(no_layout_or_transform_changes_dropouts_draws) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(3, 16, 9, 24), 1), *expected[2], *found[2];
    bx_tensor *here = bx_generator(5, BX_CPU), *generator = bx_generator(5, device);
    bx_tensor *start = bx_from_host((int64_t[]){5, 0}, BX_SHAPE(2), BX_LIKE(generator));
    for (int step = 0; step < 2; step++) drop(BX_LIST(bx_to_device(x, BX_CPU)), &expected[step], here);

    drop(BX_LIST(bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST)), found, generator);
    assert_identical(found[0], expected[0]);
    assert_true(bxi_array_has_layout(found[0]->array, BX_LAYOUT_CHANNELS_LAST));

    bx_assign(generator, start);
    assert_ok(bx_vmap(drop_with_gradient, generator, BX_LIST(x), found, 2, NULL));
    for (int i = 0; i < 2; i++) assert_identical(found[i], expected[0]);

    bx_assign(generator, start);
    bx_compiled *compiled = bx_compile(drop_with_gradient, generator, 2, NULL);
    for (int step = 0; step < 2; step++) {
        assert_ok(bx_call(compiled, BX_LIST(x), found));
        for (int i = 0; i < 2; i++) assert_identical(found[i], expected[step]);
    }
    bx_compiled_free(compiled);
    bx_free(generator);
    bx_free(here);
}
