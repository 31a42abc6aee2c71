/* Gradients where a plain formula would divide by zero, underflow or overflow. */
#include "support/tensors.h"

#include <math.h>

static void assert_no_loss(bx_tape *tape, bx_tensor *loss, bx_tensor *x) {
    assert_elements(loss, 0);
    assert_identical(bx_grad(bx_backward(tape, loss), x), bx_zeros(bx_shape_of(x), BX_LIKE(x)));
}

static void class_loss_slope(bx_list inputs, bx_tensor **outputs, void *opts) {
    bx_tape *tape = bx_record(BX_LIST(inputs.items[0]));
    outputs[0] =
        bx_grad(bx_backward(tape, bx_cross_entropy(inputs.items[0], inputs.items[1], opts)), inputs.items[0]);
}

DEVICE_TEST(targets_with_no_weight_give_no_loss_and_no_gradient) {
    bx_tensor *ignored = TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), -100, -100),
              *first = TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), 0, 0);
    bx_tensor *weight = VECTOR(device, 0, 1, 2);
    const struct {
        bx_tensor *target;
        bx_loss_opts *opts;
    } cases[] = {
        {ignored, NULL},
        {ignored, BX_OPTS(loss, .smoothing = 0.1, .weight = weight)},
        {first, BX_OPTS(loss, .ignore_index = BX_SOME(0))},
        {first, BX_OPTS(loss, .weight = weight)},
        {first, BX_OPTS(loss, .smoothing = 0.1, .weight = weight)},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(2, 3), i), i % 2 ? BX_F16 : BX_F32), *slope;
        bx_tape *tape = bx_record(BX_LIST(x));
        assert_no_loss(tape, bx_cross_entropy(x, cases[i].target, cases[i].opts), x);
        tape = bx_record(BX_LIST(x));
        assert_no_loss(tape, bx_focal_loss(x, cases[i].target, 2, cases[i].opts), x);
        bx_compiled *compiled = bx_compile(class_loss_slope, cases[i].opts, 1, NULL);
        assert_ok(bx_call(compiled, BX_LIST(x, cases[i].target), &slope));
        assert_elements(slope, 0, 0, 0, 0, 0, 0);
        bx_compiled_free(compiled);
    }
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1);
    bx_tape *tape = bx_record(BX_LIST(x));
    assert_no_loss(tape, bx_kl_loss(x, ignored, NULL), x);
}

DEVICE_TEST(a_weight_of_zero_leaves_out_a_missing_target) {
    bx_tensor *(*const losses[])(bx_tensor *, bx_tensor *, const bx_loss_opts *) = {bx_mse_loss,
                                                                                    bx_mae_loss,
                                                                                    bx_msle_loss,
                                                                                    bx_poisson_loss,
                                                                                    bx_hinge_loss,
                                                                                    bx_binary_cross_entropy,
                                                                                    bx_binary_cross_entropy};
    size_t count = sizeof losses / sizeof *losses;
    for (size_t i = 0; i < count; i++) {
        const bx_loss_opts *opts = BX_OPTS(loss, .weight = VECTOR(device, 2, 0),
                                           .positive_weight = i == count - 1 ? VECTOR(device, 3) : NULL);
        bx_tensor *x = VECTOR(device, 0.5, 0.25), *values[2], *slopes[2];
        for (int is_missing = 0; is_missing < 2; is_missing++) {
            bx_tape *tape = bx_record(BX_LIST(x));
            values[is_missing] = losses[i](x, VECTOR(device, 1, is_missing ? NAN : 1), opts);
            slopes[is_missing] = bx_grad(bx_backward(tape, values[is_missing]), x);
        }
        assert_identical(values[1], values[0]);
        assert_identical(slopes[1], slopes[0]);
        assert_elements(losses[i](x, VECTOR(device, NAN, 1), BX_OPTS(loss, .weight = opts->weight)), NAN);
    }
}

DEVICE_TEST(an_empty_mask_that_is_predicted_empty_has_no_dice_loss) {
    bx_tensor *x = VECTOR(device, 0, 0);
    bx_tape *tape = bx_record(BX_LIST(x));
    assert_no_loss(tape, bx_dice_loss(x, VECTOR(device, 0, 0), 0, NULL), x);
}

static bx_tensor *product_by_reduction(bx_tensor *x, void *context) {
    (void)context;
    return bx_prod(x, NULL);
}

static bx_tensor *product_by_scatter(bx_tensor *x, void *context) {
    (void)context;
    bx_tensor *updates = bx_slice(x, 0, 1, BX_END, 1);
    bx_tensor *places = bx_zeros(bx_shape_of(updates), BX_OPTS(tensor, BX_I64, bx_device_of(x)));
    return bx_scatter(bx_slice(x, 0, 0, 1, 1), places, updates, 0, BX_OPTS(scatter, .mode = BX_SCATTER_MUL));
}

/* Each element is judged by its own size, since they lie many orders apart. */
static void check_slopes(bx_device device, bx_dtype dtype, host_array factors, host_array expected) {
    const bx_unary_function products[] = {product_by_reduction, product_by_scatter};
    for (int way = 0; way < 2; way++) {
        host_array got = host_read(bx_gradient(products[way], NULL, host_upload(factors, dtype, device)));
        for (int64_t i = 0; i < expected.count && i < factors.count; i++) {
            double want = expected.at[i];
            bool is_right = isfinite(want)
                                ? fabs(got.at[i] - want) <= fabs(want) * (dtype == BX_F64 ? 1e-12 : 1e-6)
                                : got.at[i] == want || (isnan(want) && isnan(got.at[i]));
            if (!is_right)
                test_fail("way %d gives %g for factor %d, %g, not %g", way, got.at[i], (int)i, factors.at[i],
                          want);
        }
    }
}

DEVICE_TEST(a_products_gradient_survives_a_product_out_of_range) {
    check_slopes(device, BX_F32, HOST_VALUES(1e-25, 1e-25), HOST_VALUES(1e-25, 1e-25));
    check_slopes(device, BX_F32, HOST_VALUES(1e25, -1e25), HOST_VALUES(-1e25, 1e25));
    check_slopes(device, BX_F32, HOST_VALUES(1e30, 1e30, 0, 0), HOST_VALUES(0, 0, 0, 0));
    check_slopes(device, BX_F32, HOST_VALUES(1e30, 1e30, 1e30, 0), HOST_VALUES(0, 0, 0, INFINITY));
    check_slopes(device, BX_F64, HOST_VALUES(1e-200, -1e-200, 3), HOST_VALUES(-3e-200, 3e-200, 0));
    check_slopes(device, BX_F64, HOST_VALUES(1e200, 1e200, 1e-300), HOST_VALUES(1e-100, 1e-100, INFINITY));
    check_slopes(device, BX_F64, HOST_VALUES(1e200, 1e200, 1e200, 0, 0), HOST_VALUES(0, 0, 0, 0, 0));
    check_slopes(device, BX_F32, HOST_VALUES(-INFINITY, 2, -3), HOST_VALUES(-6, INFINITY, -INFINITY));
    check_slopes(device, BX_F32, HOST_VALUES(INFINITY, 0, 2), HOST_VALUES(0, INFINITY, NAN));
    check_slopes(device, BX_F32, HOST_VALUES(NAN, 2), HOST_VALUES(2, NAN));
}
