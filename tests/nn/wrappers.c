/* Layers and transforms that wrap other layers, and the slips that a newcomer makes with them. */
#include "nn/modules.h"

static bx_grads *gradients_of_last_state(bx_module *lstm, bx_tensor *x, bx_tensor *lengths) {
    bx_tensor *outputs[2];
    bx_tape *tape = bx_record(bx_module_parameters(lstm));
    assert_ok(bx_forward_many(lstm, BX_LIST(x, NULL, NULL, lengths), outputs, 2));
    return bx_backward(tape, bx_sum(bx_square(outputs[1]), NULL));
}

DEVICE_TEST(a_checkpointed_layer_keeps_its_keys_inputs_and_gradients) {
    bx_module *plain = ready(bx_nn_lstm(3, 4, NULL), device);
    bx_module *wrapped = scoped(bx_nn_checkpoint(bx_module_share(plain), NULL));
    assert_string_equal(bx_module_paths(wrapped, BX_ROLE_PARAMETER)[0], "weight_ih_l0");
    bx_tensor *x = sample_tensor(device, BX_SHAPE(5, 2, 3), 1),
              *lengths = bx_cast(VECTOR(device, 5, 2), BX_I64), *y;
    bx_list expected = bx_grads_values(gradients_of_last_state(plain, x, lengths));
    bx_list found = bx_grads_values(gradients_of_last_state(wrapped, x, lengths));
    require(expected.count == 4 && found.count == 4);
    for (size_t i = 0; i < found.count; i++) assert_matches(found.items[i], expected.items[i]);
    assert_ok(bx_module_trace(wrapped, BX_LIST(x), NULL, NULL));
    assert_error(bx_forward_many(plain, BX_LIST(x, lengths), &y, 1), BX_ERROR_SHAPE, "lengths come after");
    assert_unbuilt(bx_nn_checkpoint(NULL, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_unbuilt(bx_nn_checkpoint(bx_nn_dropout(2, NULL), NULL), BX_ERROR_ARGUMENT, "probability");
}

static size_t bytes_on_the_tape(bx_module *model, bx_tensor *x) {
    bx_scope scope = bx_scope_begin();
    size_t before = live_bytes(bx_device_of(x));
    bx_record(BX_LIST(x));
    bx_forward(model, x);
    size_t held = live_bytes(bx_device_of(x)) - before;
    assert_ok(bx_scope_end(scope));
    return held;
}

DEVICE_TEST(a_checkpointed_layer_keeps_no_activations) {
    bx_module *chain = scoped(bx_nn_chain(BX_NO_MODULES));
    for (int i = 0; i < 8; i++) bx_module_add(chain, NULL, bx_nn_activation(bx_sin));
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1 << 16), 1);
    require(4 * bytes_on_the_tape(scoped(bx_nn_checkpoint(bx_module_share(chain), NULL)), x) <
            bytes_on_the_tape(chain, x));
}

DEVICE_TEST(reshape_keeps_the_batch_axis) {
    bx_module *layer = scoped(bx_nn_reshape(BX_SHAPE(-1, 2)));
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 6), 1);
    assert_identical(bx_forward(layer, x), bx_reshape(x, BX_SHAPE(2, 3, 2)));
    assert_kind(bx_forward(layer, bx_slice(x, 0, 0, 0, 1)), BX_F32, device, BX_SHAPE(0, 3, 2));
    assert_refused(bx_forward(layer, bx_slice(x, 1, 0, 5, 1)), BX_ERROR_SHAPE, "[5]");
}

DEVICE_TEST(alpha_dropout_takes_axes) {
    bx_module *layer = ready(bx_nn_alpha_dropout(0.5, BX_OPTS(dropout, .axes = BX_AXES(0))), device);
    assert_ok(bx_module_set_mode(layer, BX_MODE_TRAIN));
    bx_tensor *y = bx_forward(layer, bx_ones(BX_SHAPE(64, 8), BX_OPTS(tensor, .device = device)));
    assert_identical(bx_min(y, BX_OVER(1)), bx_max(y, BX_OVER(1)));
    require(bx_item(bx_min(y, NULL)) < bx_item(bx_max(y, NULL)));
}

static void add_two(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    (void)self, (void)count;
    outputs[0] = bx_add(inputs.items[0], inputs.items[1]);
}

TEST(an_input_that_is_left_off_reads_as_null) {
    bx_module *module =
        scoped(bx_module_new("Sum", BX_OPTS(module, .forward_many = add_two, .input_count = 2)));
    assert_refused(bx_forward(module, VECTOR(BX_CPU, 1)), BX_ERROR_ARGUMENT, "add", "NULL");
}

TEST(one_stride_does_not_stand_for_all_axes) {
    bx_tensor *x = bx_zeros(BX_SHAPE(1, 1, 8, 8), NULL);
    assert_refused(bx_conv(x, x, NULL, BX_OPTS(conv, .stride = {2})), BX_ERROR_ARGUMENT, "stride",
                   "1 of the 2");
    assert_refused(bx_max_pool(x, BX_SHAPE(2, 2), BX_OPTS(pool, .dilation = {2})), BX_ERROR_ARGUMENT,
                   "dilation");
}

static void classifier_loss(bx_list batch, bx_tensor **loss, void *model) {
    *loss = bx_cross_entropy(bx_forward(model, batch.items[0]), batch.items[1], NULL);
}

DEVICE_TEST(per_sample_gradients_match_a_loop) {
    bx_module *model = ready(bx_nn_chain(BX_MODULES(bx_nn_conv(1, 2, BX_SHAPE(2, 2), NULL, NULL),
                                                    bx_nn_flatten(), bx_nn_dense(8, 3, NULL))),
                             device);
    bx_list parameters = bx_module_parameters(model);
    assert_ok(bx_set_frozen(parameters.items[1], true));
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 1, 3, 3), 1),
              *labels = bx_cast(VECTOR(device, 2, 0, 1, 1), BX_I64);
    bx_grads *each = bx_per_sample_grads(classifier_loss, model, BX_LIST(x, labels), parameters, NULL);
    bx_list learnt = bx_grads_inputs(each);
    assert_int_equal(learnt.count, 3);
    for (int64_t i = 0; i < 4; i++) {
        bx_tensor *loss;
        bx_tape *tape = bx_record(parameters);
        classifier_loss(BX_LIST(bx_slice(x, 0, i, i + 1, 1), bx_slice(labels, 0, i, i + 1, 1)), &loss, model);
        bx_grads *alone = bx_backward(tape, loss);
        for (size_t k = 0; k < learnt.count; k++)
            assert_matches(bx_select(bx_grad(each, learnt.items[k]), 0, i), bx_grad(alone, learnt.items[k]));
    }
    bx_optimizer *sgd = bx_optimizer_new(BX_RULE_SGD, parameters, NULL);
    assert_error(bx_optimizer_step(sgd, each), BX_ERROR_SHAPE, "[4, 2, 1, 2, 2]", "per-sample");
    bx_optimizer_free(sgd);
    assert_error(bx_grads_check(bx_per_sample_grads(NULL, NULL, BX_LIST(x), parameters, NULL)),
                 BX_ERROR_ARGUMENT, "per_sample_grads");
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(a_failed_constructor_releases_its_context_once) {
    int releases = 0;
    assert_null(bx_op_new("empty", BX_OPTS(op, .context = &releases, .release = count_release)));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "empty");
    assert_null(bx_dataset_from_callback(
        1, 1, NULL, BX_OPTS(dataset_callback, .context = &releases, .release = count_release)));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "NULL");
    assert_int_equal(releases, 2);
}
