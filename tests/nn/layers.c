/* Layers that PyTorch lacks, or whose results are random. */
#include "nn/modules.h"

#include <math.h>

static bx_tensor *times(bx_tensor *x, void *factor) {
    return bx_mul_scalar(x, *(const double *)factor);
}

static bx_tensor *difference(bx_list parts, void *context) {
    (void)context;
    return bx_sub(parts.items[0], parts.items[1]);
}

static bx_module *doubling(void) {
    static double two = 2;
    return bx_nn_function(times, &two);
}

static bx_module *two_branches(const bx_nn_join_opts *opts) {
    return scoped(bx_nn_parallel(BX_MODULES(doubling(), NULL, bx_nn_activation(bx_square)), opts));
}

DEVICE_TEST(branches_join) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(1, 2), 1, 3), *y;
    assert_elements(bx_forward(two_branches(NULL), x), 3, 15);
    assert_elements(bx_forward(two_branches(BX_OPTS(nn_join, .join = BX_JOIN_MUL)), x), 2, 54);
    assert_elements(bx_forward(two_branches(BX_OPTS(nn_join, .function = difference)), x), 1, -3);
    assert_identical(bx_forward(two_branches(BX_OPTS(nn_join, .join = BX_JOIN_CONCAT)), x),
                     TENSOR(device, BX_SHAPE(1, 4), 2, 6, 1, 9));
    assert_identical(
        bx_forward(two_branches(BX_OPTS(nn_join, .join = BX_JOIN_CONCAT, .axis = BX_SOME(0))), x),
        TENSOR(device, BX_SHAPE(2, 2), 2, 6, 1, 9));
    assert_ok(bx_forward_many(two_branches(NULL), BX_LIST(x, VECTOR(device, 10, 20)), &y, 1));
    assert_elements(y, 102, 406);
    assert_elements(bx_forward(scoped(bx_nn_maxout(BX_MODULES(doubling(), bx_nn_activation(bx_square)))), x),
                    2, 9);
    assert_elements(
        bx_forward(scoped(bx_nn_skip(bx_nn_activation(bx_square), BX_OPTS(nn_join, .function = difference))),
                   x),
        0, 6);
    assert_elements(bx_forward(scoped(bx_nn_chain(BX_NO_MODULES)), x), 1, 3);
    assert_elements(bx_forward(scoped(bx_nn_global_max_pool()), bx_unsqueeze(x, 0)), 3);
    assert_refused(bx_forward(scoped(bx_nn_parallel(BX_NO_MODULES, NULL)), x), BX_ERROR_ARGUMENT,
                   "no layers");
}

DEVICE_TEST(pairwise_fusion_feeds_each_output_on) {
    bx_module *fusion = scoped(
        bx_nn_pairwise_fusion(BX_MODULES(doubling(), bx_nn_activation(bx_square), bx_nn_identity()), NULL));
    bx_tensor *x = VECTOR(device, 1), *y[3];
    assert_ok(bx_forward_many(fusion, BX_LIST(x, VECTOR(device, 10), VECTOR(device, 100)), y, 3));
    assert_elements(bx_concat((bx_list){3, y}, 0), 2, 144, 244);
    assert_ok(bx_forward_many(fusion, BX_LIST(x), y, 3));
    assert_elements(bx_concat((bx_list){3, y}, 0), 2, 9, 10);
    assert_error(bx_forward_many(fusion, BX_LIST(x, x), y, 3), BX_ERROR_ARGUMENT, "3 layers, not 2");
}

DEVICE_TEST(batch_norm_in_eval_mode_keeps_its_statistics) {
    bx_module *norm = ready(bx_nn_batch_norm(1, NULL), device);
    SET_VARIABLE(norm, "running_mean", 1);
    SET_VARIABLE(norm, "running_var", 4);
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 1), 3, 7);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_forward(norm, x);
    assert_elements(bx_grad(bx_backward(tape, bx_sum(y, NULL)), x), 0.5, 0.5);
    assert_elements(y, 1, 3);
    assert_elements(bx_module_variable(norm, "running_mean"), 1);
    assert_elements(bx_module_variable(norm, "running_var"), 4);
}

DEVICE_TEST(layer_norm_takes_an_images_channels) {
    bx_module *norm = ready(
        bx_nn_layer_norm(BX_SHAPE(2), BX_OPTS(nn_norm, .axes = BX_AXES(1), .epsilon = BX_SOME(0))), device);
    SET_VARIABLE(norm, "weight", 2, 3);
    assert_elements(bx_forward(norm, TENSOR(device, BX_SHAPE(1, 2, 1, 3), 0, 5, 1, 2, 1, 9)), -2, 2, -2, 3,
                    -3, 3);
}

DEVICE_TEST(weight_norm_starts_as_the_plain_layer) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 3), 1);
    bx_module *dense = ready(bx_nn_dense(3, 2, NULL), device);
    bx_tensor *expected = bx_forward(dense, x);
    assert_matches(bx_forward(bx_nn_weight_norm(dense, "weight", 0), x), expected);
    bx_module *fresh = ready(bx_nn_weight_norm(bx_nn_dense(3, 2, NULL), "weight", 0), device);
    assert_matches(bx_module_variable(fresh, "weight"), bx_module_variable(fresh, "weight_v"));
}

DEVICE_TEST(an_embeddings_padding_row_starts_as_zeros) {
    bx_module *table = ready(bx_nn_embedding(3, 2,
                                             BX_OPTS(nn_embedding, .padding_index = BX_SOME(1),
                                                     .weight_init = BX_INIT(CONSTANT, .value = 5))),
                             device);
    assert_elements(bx_module_variable(table, "weight"), 5, 5, 0, 0, 5, 5);
}

DEVICE_TEST(a_length_outside_its_sequence_is_refused) {
    bx_module *gru = ready(bx_nn_gru(1, 2, NULL), device);
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 1, 1), 1, 2), *y;
    for (int length = -1; length <= 3; length++) {
        bx_status status =
            bx_forward_many(gru, BX_LIST(x, NULL, TYPED_TENSOR(BX_I32, device, BX_SHAPE(1), length)), &y, 1);
        if (status == BX_OK) status = bx_synchronize(device);
        if (length < 0 || length > 2)
            assert_error(status, BX_ERROR_INDEX, "range");
        else
            assert_ok(status);
    }
}

DEVICE_TEST(padding_reaches_no_output_or_gradient_of_a_sequence) {
    bx_module *gru = ready(bx_nn_gru(1, 2, BX_OPTS(nn_recurrent, .bidirectional = true)), device);
    bx_tensor *y[2], *alone[2], *lengths = TYPED_TENSOR(BX_I32, device, BX_SHAPE(1), 2);
    bx_forward_many(gru, BX_LIST(TENSOR(device, BX_SHAPE(2, 1, 1), 1, 2)), alone, 2);
    bx_tape *tape = bx_record(bx_module_parameters(gru));
    bx_forward_many(gru, BX_LIST(TENSOR(device, BX_SHAPE(3, 1, 1), 1, 2, NAN), NULL, lengths), y, 2);
    bx_list grads = bx_grads_values(bx_backward(tape, bx_sum(y[0], NULL)));
    assert_matches(y[1], alone[1]);
    for (size_t i = 0; i < grads.count; i++) assert_elements(bx_all(bx_isfinite(grads.items[i]), NULL), 1);
    assert_error(bx_forward_many(gru, BX_LIST(y[0], y[0]), y, 1), BX_ERROR_SHAPE,
                 "state 'h' is [3, 1, 4] instead of [2, 1, 2]");
    assert_refused(bx_forward(gru, lengths), BX_ERROR_SHAPE, "[time, N, features]", "[1]");
}

/* ---- Dropouts ---- */

/* Checks that the layer is the identity in eval mode, and gives what it does in training. */
static bx_tensor *while_training(bx_module *layer, bx_tensor *x) {
    ready(layer, bx_device_of(x));
    assert_identical(bx_forward(layer, x), x);
    bx_module_set_mode(layer, BX_MODE_TRAIN);
    bx_tensor *y = bx_forward(layer, x);
    assert_elements(bx_any(bx_not_equal(y, bx_forward(layer, x)), NULL), 1);
    return y;
}

static double zero_share(bx_tensor *x) {
    return bx_item(bx_mean(bx_equal(x, bx_scalar(0)), NULL));
}

DEVICE_TEST(dropout_and_stochastic_depth_keep_the_mean) {
    bx_tensor *ones = bx_ones(BX_SHAPE(4000, 5), BX_OPTS(tensor, .device = device));
    bx_tensor *elements = while_training(bx_nn_dropout(0.2, NULL), ones),
              *samples = while_training(bx_nn_stochastic_depth(0.2), ones);
    assert_float_equal(zero_share(elements), 0.2, 0.02);
    assert_float_equal(zero_share(samples), 0.2, 0.03);
    assert_elements(bx_max(elements, NULL), 1.25);
    assert_elements(bx_max(samples, NULL), 1.25);
    assert_identical(bx_min(samples, BX_OVER(1)), bx_max(samples, BX_OVER(1)));
}

DEVICE_TEST(two_dropouts_draw_different_masks) {
    bx_module *twice = bx_nn_chain(BX_MODULES(bx_nn_dropout(0.5, NULL), bx_nn_dropout(0.5, NULL)));
    assert_float_equal(
        zero_share(while_training(twice, bx_ones(BX_SHAPE(10000), BX_OPTS(tensor, .device = device)))), 0.75,
        0.03);
}

DEVICE_TEST(alpha_dropout_keeps_the_mean_and_variance) {
    bx_tensor *x = bx_mul_scalar(sample_tensor(device, BX_SHAPE(40000), 1), sqrt(3));
    bx_tensor *y = while_training(bx_nn_alpha_dropout(0.3, NULL), x);
    assert_float_equal(bx_item(bx_mean(y, NULL)), 0, 0.03);
    assert_float_equal(bx_item(bx_std(y, NULL)), 1, 0.03);
}

DEVICE_TEST(drop_block_drops_whole_blocks) {
    bx_tensor *y = while_training(bx_nn_drop_block(0.1, 3),
                                  bx_ones(BX_SHAPE(8, 32, 12, 10), BX_OPTS(tensor, .device = device)));
    assert_float_equal(zero_share(y), 0.1, 0.02);
    assert_float_equal(bx_item(bx_mean(y, NULL)), 1, 1e-4);
    /* The zeros are exactly the union of the 3x3 windows that are all zero. */
    bx_tensor *clear = bx_cast(
        bx_equal(bx_max_pool(y, BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {1, 1})), bx_scalar(0)), BX_F32);
    assert_identical(bx_max_pool(clear, BX_SHAPE(3, 3), BX_OPTS(pool, .stride = {1, 1}, .pad = {2, 2})),
                     bx_equal(y, bx_scalar(0)));
}

DEVICE_TEST(sequence_layers_drop_only_in_training) {
    bx_module *layers[] = {bx_nn_lstm(4, 4, BX_OPTS(nn_recurrent, .layers = 2, .dropout = 0.5)),
                           bx_nn_attention(4, 2, BX_OPTS(nn_attention, .dropout = 0.5)),
                           bx_nn_transformer_block(4, 2, 8, NULL)};
    bx_tensor *x = sample_tensor(device, BX_SHAPE(5, 3, 4), 1);
    for (size_t i = 0; i < 3; i++) {
        bx_tensor *plain = bx_forward(ready(layers[i], device), x);
        assert_identical(bx_forward(layers[i], x), plain);
        bx_module_set_mode(layers[i], BX_MODE_TRAIN);
        assert_elements(bx_any(bx_not_equal(bx_forward(layers[i], x), plain), NULL), 1);

        bx_module_set_mode(layers[i], BX_MODE_EVAL);
        bx_set_precision(BX_PRECISION_BF16);
        check_matches(__FILE__, __LINE__, "mixed precision", bx_forward(layers[i], x), host_read(plain),
                      5e-2);
        bx_set_precision(BX_PRECISION_FULL);
    }
}
