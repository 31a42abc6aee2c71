/* Losses at their extremes, and their errors. The op harness has their ordinary values. */
#include "support/tensors.h"

#include <math.h>

#define LABELS(device, ...) host_upload(HOST_VALUES(__VA_ARGS__), BX_I64, device)

/* Evaluates `loss` of `x` on a tape, and declares its `gradient`. */
#define DIFFERENTIATE(x, loss)                                                                               \
    bx_tape *tape = bx_record(BX_LIST(x));                                                                   \
    bx_tensor *value = (loss), *gradient = bx_grad(bx_backward(tape, bx_sum(value, NULL)), x)

DEVICE_TEST(cross_entropy_survives_huge_and_masked_logits) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(3, 3), 1e4, 0, -1e4, 0, 0, -INFINITY, NAN, NAN, NAN);
    DIFFERENTIATE(x, bx_cross_entropy(x, LABELS(device, 2, 0, -100), BX_OPTS(loss, BX_LOSS_NONE)));
    assert_elements(value, 2e4, M_LN2, 0);
    assert_elements(gradient, 1, 0, -1, -0.5, 0.5, 0, 0, 0, 0);
}

DEVICE_TEST(binary_cross_entropy_survives_huge_logits) {
    bx_tensor *x = VECTOR(device, 200, -200, 0, INFINITY, -INFINITY);
    DIFFERENTIATE(x, bx_binary_cross_entropy(x, VECTOR(device, 0, 0, 1, 1, 0), BX_OPTS(loss, BX_LOSS_NONE)));
    assert_elements(value, 200, 0, M_LN2, 0, 0);
    assert_elements(gradient, 1, 0, -0.5, 0, 0);
}

DEVICE_TEST(certain_probabilities_cost_a_finite_amount) {
    bx_tensor *x = VECTOR(device, 0, 1, 0);
    DIFFERENTIATE(x, bx_binary_cross_entropy(x, VECTOR(device, 0, 1, 1),
                                             BX_OPTS(loss, BX_LOSS_NONE, .scores = BX_SCORES_PROBABILITIES)));
    assert_elements(value, 0, 0, 100);
    assert_elements(bx_mul_scalar(gradient, 1e-12), 0, 0, -1);
}

DEVICE_TEST(focal_loss_has_a_gradient_when_it_is_certain) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 2), 200, -200, 200, -200);
    DIFFERENTIATE(x, bx_focal_loss(x, LABELS(device, 0, 1), 0.5, BX_OPTS(loss, BX_LOSS_NONE)));
    assert_elements(value, 0, 400);
    assert_elements(gradient, 0, 0, 1, -1);
}

DEVICE_TEST(kl_loss_takes_zeros_in_the_target) {
    bx_tensor *x = VECTOR(device, 0, 0, -INFINITY);
    DIFFERENTIATE(x, bx_kl_loss(x, VECTOR(device, 1, 0, 0), NULL));
    assert_elements(value, M_LN2);
    assert_elements(gradient, -0.5, 0.5, 0);
}

DEVICE_TEST(a_mean_of_many_halves_does_not_overflow) {
    const bx_tensor_opts *half = BX_OPTS(tensor, BX_F16, device);
    bx_tensor *zeros = bx_zeros(BX_SHAPE(100000, 2), half);
    assert_elements(bx_mse_loss(bx_full(BX_SHAPE(100000, 2), 3, half), zeros, NULL), 9);
    assert_elements(
        bx_cross_entropy(zeros, bx_zeros(BX_SHAPE(100000), BX_OPTS(tensor, BX_I32, device)), NULL), M_LN2);
}

DEVICE_TEST(mixed_precision_gives_f32_losses) {
    bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(2, 3), 1), BX_BF16);
    bx_set_precision(BX_PRECISION_BF16);
    assert_kind(bx_cross_entropy(x, LABELS(device, 0, 1), NULL), BX_F32, device, BX_RANK0);
    assert_kind(bx_mse_loss(x, x, NULL), BX_F32, device, BX_RANK0);
    assert_kind(bx_dice_loss(x, x, 1, NULL), BX_F32, device, BX_RANK0);
}

DEVICE_TEST(the_class_axis_can_be_any) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3, 4), 1);
    bx_tensor *t = bx_reshape(LABELS(device, 0, 1, 2, 3, 2, 1), BX_SHAPE(2, 3));
    assert_matches(bx_cross_entropy(x, t, BX_OPTS(loss, .axes = BX_AXES(-1))),
                   bx_cross_entropy(bx_flatten(x, 0, 1), bx_flatten(t, 0, 1), NULL));
}

DEVICE_TEST(a_loss_and_its_gradient_are_one_kernel_each) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(8, 8), 1), *t = sample_tensor(device, BX_SHAPE(8, 8), 2);
    uint64_t before = bx_launch_count();
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_backward(tape, bx_binary_focal_loss(x, t, 2, NULL));
    assert_int_equal(bx_launch_count() - before, 2);

    before = bx_launch_count();
    tape = bx_record(BX_LIST(x));
    bx_tensor *losses = bx_cross_entropy(x, t, BX_OPTS(loss, BX_LOSS_NONE, .smoothing = 0.1));
    bx_pullback(tape, BX_LIST(losses), BX_LIST(bx_select(t, 0, 0)), NULL);
    assert_int_equal(bx_launch_count() - before, 2);
}

DEVICE_TEST(a_class_out_of_range_is_an_error) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1);
    for (int bad = -1; bad <= 3; bad += 4)
        for (bx_loss_reduction reduction = BX_LOSS_MEAN; reduction <= BX_LOSS_NONE; reduction++) {
            bx_item(bx_sum(bx_cross_entropy(x, LABELS(device, 0, bad), BX_OPTS(loss, reduction)), NULL));
            assert_error(bx_scope_status(), BX_ERROR_INDEX, "3");
        }
}

DEVICE_TEST(ctc_loss_divides_by_the_lengths) {
    bx_tensor *scores = sample_tensor(device, BX_SHAPE(6, 2, 4), 1);
    bx_tensor *targets = bx_reshape(LABELS(device, 1, 2, 3, 1), BX_SHAPE(2, 2));
    const bx_ctc_opts *ctc = BX_OPTS(ctc, .target_lengths = LABELS(device, 2, 1));
    bx_tensor *each = bx_ctc(scores, targets, ctc);
    assert_matches(bx_ctc_loss(scores, targets, ctc, NULL),
                   bx_mean(bx_div(each, VECTOR(device, 2, 1)), NULL));
    assert_matches(bx_ctc_loss(scores, targets, ctc, BX_OPTS(loss, BX_LOSS_SUM)), bx_sum(each, NULL));
}

TEST(losses_refuse_what_would_be_silently_wrong) {
    bx_tensor *column = bx_zeros(BX_SHAPE(4, 1), NULL), *vector = bx_zeros(BX_SHAPE(4), NULL);
    bx_tensor *logits = bx_zeros(BX_SHAPE(4, 3), NULL), *labels = LABELS(device, 0, 1, 2, 0);
    assert_refused(bx_mse_loss(column, vector, NULL), BX_ERROR_SHAPE, "mse_loss", "[4, 1]", "[4]");
    assert_refused(bx_mse_loss(column, column, BX_OPTS(loss, .weight = vector)), BX_ERROR_SHAPE, "`weight`",
                   "[4]");
    assert_refused(bx_mse_loss(vector, vector, BX_OPTS(loss, .smoothing = 0.1)), BX_ERROR_ARGUMENT,
                   "smoothing");
    assert_refused(bx_cross_entropy(logits, vector, NULL), BX_ERROR_DTYPE, "f32 [4]", "integer");
    assert_refused(bx_cross_entropy(labels, logits, NULL), BX_ERROR_DTYPE, "before the target");
    assert_refused(bx_cross_entropy(logits, bx_unsqueeze(labels, 1), NULL), BX_ERROR_SHAPE, "[4, 1]",
                   "[4, 3]");
    assert_refused(bx_cross_entropy(logits, labels, BX_OPTS(loss, .weight = vector)), BX_ERROR_SHAPE,
                   "3 classes");
    assert_refused(bx_cross_entropy(logits, labels, BX_OPTS(loss, .smoothing = 2)), BX_ERROR_ARGUMENT, "2");
    assert_refused(bx_cross_entropy(logits, NULL, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_refused(bx_huber_loss(vector, vector, 0, NULL), BX_ERROR_ARGUMENT, "delta");
    assert_refused(bx_focal_loss(logits, labels, -1, NULL), BX_ERROR_ARGUMENT, "gamma");
}
