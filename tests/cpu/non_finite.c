/* NaN, infinities and huge numbers pass through every fast method as they do through plain loops. */
#include "cpu/cases.h"
#include "support/tensors.h"

#include <math.h>
#include <stdlib.h>

/* Twice this is still finite in f32 and bf16, but Winograd's transforms would overflow. */
#define HUGE_NUMBER 0x1p126

static void plant(const bxi_array *array, double value) {
    int64_t last = bxi_array_numel(array) - 1;
    /* Corners lie beside the padding. */
    set_element(array, draw(0, 1) ? draw(0, last) : draw(0, 1) * last, value);
}

static void planting_trial(void) {
    static const double specials[] = {INFINITY, INFINITY, -INFINITY, NAN};
    product_case product = draw_product();
    bool is_huge = product.out.dtype != BX_F16 && !draw(0, 3);
    if (is_huge) plant(&product.in[draw(0, 1)], HUGE_NUMBER);
    for (int64_t count = is_huge ? 0 : draw(1, 3); count > 0; count--) {
        const bxi_array *factor = &product.in[draw(0, 1)];
        plant(factor, DRAW_FROM(specials));
    }
    bxi_launch launch = launch_of(&product);
    double *expected = plain_result(&product), largest = 1;
    for (int64_t i = 0; i < bxi_array_numel(&product.out); i++)
        if (fabs(expected[i]) < HUGE_NUMBER / 4) largest = fmax(largest, fabs(expected[i]));
    double rounding = fmax(1e-5 * largest, rounding_of(product.out.dtype));
    for (int number = THE_CHEAPEST; number < count_candidates(&launch); number++) {
        assert_ok(bxi_array_fill(&product.out, bxi_integer_number(-77)));
        if (run_candidate(&launch, number))
            expect_elements(&product.out, expected,
                            is_huge || candidate_rounds(&launch, number) ? rounding : 0);
    }
}

TEST(every_candidate_passes_them_on_or_gives_way) {
    const char *asked = getenv("BORAX_GRAPHS");
    run_trials(planting_trial, asked ? (int)strtol(asked, NULL, 10) : 60);
    require_candidate_ran(BXI_KERNEL_CONV, "by tap");
    require_candidate_ran(BXI_KERNEL_CONV_WEIGHT_GRAD, "depthwise");
}

static bx_tensor *count_of(bx_tensor *is_found) {
    return bx_sum(is_found, NULL);
}

DEVICE_TEST(an_infinity_reaches_only_the_windows_that_hold_it) {
    host_array image = host_random(BX_SHAPE(1, 64, 56, 56), 0, 1, 1);
    image.at[20 * 56 + 21] = INFINITY;
    bx_tensor *w = host_upload(host_random(BX_SHAPE(64, 64, 3, 3), 0.5, 1, 2), BX_F32, device);
    bx_tensor *y = bx_conv(host_upload(image, BX_F32, device), w, NULL, BX_OPTS(conv, .pad = {1, 1}));
    assert_elements(count_of(bx_isinf(y)), 64 * 9);
    assert_elements(count_of(bx_isnan(y)), 0);
}
