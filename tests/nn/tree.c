/* Building, finding, moving and running module trees. */
#include "nn/modules.h"

#include "base/memory.h"
#include "core/array.h"
#include "core/tensor.h"

#include <string.h>

static bx_module *small_net(void) {
    return bx_nn_chain(BX_MODULES(bx_named("conv", bx_nn_conv(2, 4, BX_SHAPE(3, 3), NULL, NULL)),
                                  bx_nn_batch_norm(4, NULL), bx_nn_activation(bx_relu),
                                  bx_nn_dropout(0.5, NULL), bx_nn_global_mean_pool(), bx_nn_flatten(),
                                  bx_named("head.fc", bx_nn_dense(4, 3, NULL))));
}

static bx_tensor *images(bx_device device) {
    return sample_tensor(device, BX_SHAPE(2, 2, 5, 5), 1);
}

static void assert_paths(bx_module *module, unsigned roles, const char *expected) {
    char joined[512] = "";
    size_t used = 0;
    for (size_t i = 0; i < bx_module_variables(module, roles).count; i++)
        used += (size_t)snprintf(joined + used, sizeof joined - used, "%s%s", i ? " " : "",
                                 bx_module_paths(module, roles)[i]);
    assert_string_equal(joined, expected);
}

TEST(paths_follow_names_and_positions) {
    bx_module *net = scoped(small_net());
    assert_paths(net, BX_ROLE_PARAMETER, "conv.weight conv.bias 1.weight 1.bias head.fc.weight head.fc.bias");
    assert_paths(net, BX_ROLE_BUFFER | BX_ROLE_GENERATOR,
                 "1.running_mean 1.running_var 1.num_batches_tracked 3.generator");
    assert_int_equal(bx_module_parameter_count(net), 76 + 8 + 15);
    assert_string_equal(bx_module_kind(bx_module_child(net, "head.fc")), "Dense");
    assert_string_equal(bx_module_child_name(net, 2), "2");
    assert_null(bx_module_child(net, "head"));
    assert_null(bx_module_variable(net, "conv.weights"));
    assert_null(bx_module_child_at(net, 7));

    bx_module *outer = scoped(bx_nn_chain(BX_MODULES(bx_nn_skip(bx_nn_dense(2, 2, NULL), NULL))));
    assert_paths(outer, BX_ROLE_PARAMETER, "0.weight 0.bias");
    assert_non_null(bx_module_variable(outer, "0.bias"));
}

TEST(a_listing_lasts_until_the_tree_changes) {
    bx_module *net = scoped(small_net());
    bx_list before = bx_module_parameters(net);
    assert_ok(bx_module_init(net, 0));
    assert_ptr_equal(bx_module_parameters(net).items, before.items);
    bx_module_declare(bx_module_child(net, "conv"), "gain", BX_RANK0, NULL);
    assert_int_equal(bx_module_parameters(net).count, 7);
}

TEST(a_bad_layer_spoils_the_whole_model) {
    bx_module *inner =
        bx_nn_chain(BX_MODULES(bx_nn_conv(4, 6, BX_SHAPE(3), BX_OPTS(conv, .groups = 4), NULL)));
    bx_module *net = scoped(bx_nn_chain(BX_MODULES(bx_nn_dense(2, 2, NULL), inner, bx_nn_dense(2, 2, NULL))));
    bx_clear_error();
    assert_error(bx_module_init(net, 0), BX_ERROR_ARGUMENT, "Conv", "4 and 6 channels", "4 equal groups");
    assert_refused(bx_forward(net, VECTOR(device, 1, 2)), BX_ERROR_ARGUMENT, "equal groups");
    assert_refused(bx_forward(NULL, VECTOR(device, 1)), BX_ERROR_ARGUMENT, "module is NULL");
}

TEST(bad_arguments_are_named) {
    assert_unbuilt(bx_nn_dense(-1, 2, NULL), BX_ERROR_SHAPE, "Dense", "-1");
    assert_unbuilt(bx_nn_conv(1, 1, BX_SHAPE(0), NULL, NULL), BX_ERROR_ARGUMENT, "[0]");
    assert_unbuilt(bx_nn_max_pool(BX_RANK0, NULL), BX_ERROR_ARGUMENT, "MaxPool");
    assert_unbuilt(bx_nn_dropout(1.5, NULL), BX_ERROR_ARGUMENT, "1.5");
    assert_unbuilt(bx_nn_group_norm(4, 3, NULL), BX_ERROR_ARGUMENT, "4 channels", "3 equal");
    assert_unbuilt(bx_nn_attention(10, 4, NULL), BX_ERROR_ARGUMENT, "10 features", "4 equal");
    assert_unbuilt(bx_nn_lstm_cell(2, 2, BX_OPTS(nn_recurrent, .layers = 2)), BX_ERROR_ARGUMENT, "one layer");
    assert_unbuilt(bx_nn_embedding(3, 2, BX_OPTS(nn_embedding, .padding_index = BX_SOME(3))),
                   BX_ERROR_ARGUMENT, "3 rows");
    assert_unbuilt(bx_nn_upsample(NULL), BX_ERROR_ARGUMENT, "scale");
    assert_unbuilt(bx_nn_weight_norm(bx_nn_dense(2, 2, NULL), "kernel", 0), BX_ERROR_INDEX, "'kernel'");
    assert_unbuilt(bx_nn_activation(NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_unbuilt(bx_nn_chain(BX_MODULES(bx_named("a", bx_nn_identity()), bx_named("a", bx_nn_identity()))),
                   BX_ERROR_ARGUMENT, "'a'");

    bx_module *loop = bx_nn_chain(BX_NO_MODULES);
    assert_unbuilt(bx_module_add(loop, "self", loop), BX_ERROR_ARGUMENT, "own descendant");
    bx_module *clash =
        bx_nn_chain(BX_MODULES(bx_named("", bx_nn_dense(1, 1, NULL)), bx_named("", bx_nn_dense(1, 1, NULL))));
    assert_error(bx_module_init(scoped(clash), 0), BX_ERROR_ARGUMENT, "path 'weight'");
}

DEVICE_TEST(building_and_moving_take_no_memory) {
    size_t before = live_bytes(device);
    bx_module *net = scoped(small_net());
    assert_ok(bx_module_to_device(net, device));
    assert_ok(bx_module_to_dtype(net, BX_F64));
    assert_int_equal(live_bytes(device), before);
    assert_refused(bx_forward(net, images(device)), BX_ERROR_ARGUMENT, "conv: 'weight' has no value",
                   "bx_module_init");
}

DEVICE_TEST(errors_name_the_layer) {
    bx_module *net = ready(bx_nn_chain(BX_MODULES(bx_named("body", small_net()))), device);
    assert_refused(bx_forward(net, sample_tensor(device, BX_SHAPE(1, 3, 5, 5), 1)), BX_ERROR_SHAPE,
                   "body.conv: conv: ", "[1, 3, 5, 5]");
    bx_tensor *outputs[2];
    assert_error(bx_forward_many(net, BX_LIST(images(device)), outputs, 2), BX_ERROR_ARGUMENT, "2 outputs");
    assert_int_equal(bx_status_of(outputs[1]), BX_ERROR_ARGUMENT);
    assert_error(bx_forward_many(net, BX_LIST(images(device), images(device)), outputs, 1), BX_ERROR_ARGUMENT,
                 "2 inputs");
}

/* A constant has no memory, so it can claim a GPU that is not there. */
TEST(every_layer_names_a_parameter_on_the_wrong_device) {
    const struct {
        bx_module *layer;
        const char *parameter;
    } rows[] = {
        {bx_nn_dense(2, 2, NULL), "'layer.weight'"},
        {bx_nn_scale(BX_SHAPE(2), NULL), "'layer.weight'"},
        {bx_nn_bilinear(2, 2, 2, NULL), "'layer.weight'"},
        {bx_nn_conv(2, 2, BX_SHAPE(1), NULL, NULL), "'layer.weight'"},
        {bx_nn_conv_transpose(2, 2, BX_SHAPE(1), NULL, NULL), "'layer.weight'"},
        {bx_nn_weight_norm(bx_nn_dense(2, 2, NULL), "weight", 0), "'layer.weight_v'"},
        {bx_nn_batch_norm(2, NULL), "'layer.weight'"},
        {bx_nn_group_norm(2, 1, NULL), "'layer.weight'"},
        {bx_nn_layer_norm(BX_SHAPE(2), NULL), "'layer.weight'"},
        {bx_nn_embedding(2, 2, NULL), "'layer.weight'"},
        {bx_nn_lstm(2, 2, NULL), "'layer.weight_ih_l0'"},
        {bx_nn_transformer_block(2, 1, 2, NULL), "'layer.self_attn.in_proj_weight'"},
    };
    for (size_t i = 0; i < BXI_COUNT(rows); i++) {
        bx_module *net = ready(bx_nn_chain(BX_MODULES(bx_named("layer", rows[i].layer))), BX_CPU);
        bx_tensor *x = bxi_constant((bxi_number){0}, BX_F32, BX_CUDA(0), &BX_SHAPE(2, 2, 2));
        assert_refused(bx_forward(net, x), BX_ERROR_DEVICE, rows[i].parameter, "cpu", "cuda:0");
    }
}

GPU_TEST(a_weight_left_on_the_cpu_is_named) {
    bx_module *net = ready(small_net(), BX_CPU);
    assert_refused(bx_forward(net, images(device)), BX_ERROR_DEVICE, "parameter 'conv.weight'", "cpu",
                   "cuda:0");
    assert_ok(bx_module_to_device(net, device));
    assert_ok(bx_module_to_device(bx_module_child(net, "head.fc"), BX_CPU));
    assert_refused(bx_forward(net, images(device)), BX_ERROR_DEVICE, "parameter 'head.fc.weight'", "cpu",
                   "cuda:0");
}

DEVICE_TEST(a_move_takes_every_variable_and_keeps_layouts) {
    bx_module *net = ready(small_net(), BX_CPU);
    bx_tensor *expected = bx_forward(net, images(BX_CPU)), *weight = bx_module_variable(net, "conv.weight");
    assert_ok(bx_module_to_device(net, device));
    assert_ok(bx_module_to_dtype(net, BX_F64));
    bx_list variables = bx_module_variables(net, BX_ROLE_PARAMETER | BX_ROLE_BUFFER | BX_ROLE_GENERATOR);
    for (size_t i = 0; i < variables.count; i++) {
        assert_true(bx_device_equal(bx_device_of(variables.items[i]), device));
        assert_true(bx_dtype_of(variables.items[i]) == BX_F64 || bx_dtype_of(variables.items[i]) == BX_I64);
    }
    assert_true(bxi_array_has_layout(bx_snapshot(weight)->array, BX_LAYOUT_CHANNELS_LAST));
    bx_tensor *x = bx_cast(images(device), BX_F64);
    assert_true(
        bxi_array_has_layout(bx_forward(bx_module_child(net, "conv"), x)->array, BX_LAYOUT_CHANNELS_LAST));
    assert_matches(expected, bx_forward(net, x));
    assert_error(bx_module_to_dtype(net, BX_I32), BX_ERROR_DTYPE, "i32");
    assert_int_not_equal(bx_module_to_device(net, BX_CUDA(63)), BX_OK);
    bx_clear_error();
}

DEVICE_TEST(a_failed_move_moves_nothing) {
    bx_module *net = ready(small_net(), device);
    bx_list parameters = bx_module_parameters(net);
    long attempts = 0;
    for (bx_status status = BX_ERROR_MEMORY; status != BX_OK; attempts++) {
        for (size_t i = 0; i < parameters.count; i++)
            assert_int_equal(bx_dtype_of(parameters.items[i]), BX_F32);
        bxi_fail_allocation_after(attempts);
        status = bx_module_to_dtype(net, BX_F64);
        bxi_fail_allocation_after(-1);
        bx_clear_error();
    }
    assert_true(attempts > 20);
    for (size_t i = 0; i < parameters.count; i++) assert_int_equal(bx_dtype_of(parameters.items[i]), BX_F64);
}

TEST(building_survives_every_failed_allocation) {
    bx_tensor *x = images(device);
    long attempts = 0;
    for (bx_status status = BX_ERROR_MEMORY; status != BX_OK; attempts++) {
        bx_scope scope = bx_scope_begin();
        bxi_fail_allocation_after(attempts);
        bx_module *net = small_net();
        bx_module_add(net, NULL, bx_nn_weight_norm(bx_nn_dense(3, 2, NULL), "weight", 0));
        bx_module_init(net, 0);
        bx_module_trace(net, BX_LIST(x), NULL, NULL);
        bx_module_free(net);
        bxi_fail_allocation_after(-1);
        status = bx_scope_end(scope);
        assert_true(status == BX_OK || status == BX_ERROR_MEMORY);
    }
    assert_true(attempts > 100);
}

DEVICE_TEST(shared_weights_stay_shared) {
    const bx_nn_layer_opts *no_bias = BX_OPTS(nn_layer, .no_bias = true);
    bx_module *net = scoped(bx_nn_chain(BX_MODULES(bx_nn_dense(1, 1, no_bias), bx_nn_dense(1, 1, no_bias))));
    assert_ok(bx_module_tie(net, "1.weight", bx_module_variable(net, "0.weight")));
    SET_VARIABLE(net, "0.weight", 3);
    assert_ok(bx_module_to_device(net, device));
    bx_list parameters = bx_module_parameters(net);
    assert_int_equal(parameters.count, 1);

    bx_tape *tape = bx_record(parameters);
    bx_tensor *y = bx_forward(net, TENSOR(device, BX_SHAPE(1, 1), 2)), *w = parameters.items[0];
    bx_tensor *grad = bx_grad(bx_backward(tape, y), w);
    assert_elements(y, 18);
    assert_elements(grad, 12);
    bx_assign(w, bx_sub(w, bx_mul_scalar(grad, 0.1)));
    assert_elements(bx_module_variable(net, "0.weight"), 1.8);
    assert_elements(bx_module_variable(net, "1.weight"), 1.8);
    bx_module *wide = scoped(bx_nn_dense(2, 1, NULL));
    bx_module_to_device(wide, device);
    assert_error(bx_module_tie(wide, "weight", w), BX_ERROR_SHAPE, "[1, 2]", "[1, 1]");
}

DEVICE_TEST(a_shared_module_is_one_module) {
    bx_module *scale = bx_nn_scale(BX_SHAPE(2), NULL);
    bx_module *net = ready(bx_nn_chain(BX_MODULES(bx_module_share(scale), scale)), device);
    assert_elements(bx_forward(net, VECTOR(device, 1, 2)), 1, 2);
    SET_VARIABLE(net, "1.weight", 2, 3);
    SET_VARIABLE(net, "0.bias", 1, 0);
    assert_elements(bx_forward(net, VECTOR(device, 1, 2)), 7, 18);
    assert_paths(net, BX_ROLE_PARAMETER, "0.weight 0.bias");
}

DEVICE_TEST(freezing_and_a_new_head) {
    bx_module *net = ready(small_net(), device);
    bx_tensor *trained = bx_snapshot(bx_module_variable(net, "conv.weight"));
    assert_ok(bx_module_set_frozen(net, true));
    assert_error(bx_module_replace(net, "fc", bx_nn_dense(4, 7, NULL)), BX_ERROR_INDEX, "'fc'");
    assert_ok(bx_module_replace(net, "head.fc", bx_nn_dense(4, 7, NULL)));
    assert_ok(bx_module_to_device(net, device));
    assert_ok(bx_module_init(net, 99));
    assert_identical(bx_module_variable(net, "conv.weight"), trained);

    bx_tape *tape = bx_record(bx_module_parameters(net));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_forward(net, images(device)), NULL));
    assert_int_equal(bx_grads_inputs(grads).count, 2);
    assert_elements(bx_grad(grads, bx_module_variable(net, "head.fc.bias")), 2, 2, 2, 2, 2, 2, 2);
}

DEVICE_TEST(a_compiled_module_follows_its_mode_and_weights) {
    bx_module *net = ready(small_net(), device), *twin = ready(small_net(), device);
    bx_compiled *compiled = bx_compile(bx_module_function, net, 1, NULL);
    const bx_mode modes[] = {BX_MODE_EVAL, BX_MODE_TRAIN, BX_MODE_TRAIN, BX_MODE_EVAL};
    bx_tensor *x = images(device), *y;
    for (size_t i = 0; i < BXI_COUNT(modes); i++) {
        bx_module_set_mode(net, modes[i]);
        bx_module_set_mode(twin, modes[i]);
        assert_ok(bx_call(compiled, BX_LIST(x), &y));
        assert_matches(y, bx_forward(twin, x));
    }
    assert_elements(bx_module_variable(net, "1.num_batches_tracked"), 2);

    const char *path = test_temporary_path("other.safetensors");
    bx_module *other = scoped(small_net());
    bx_module_init(other, 5);
    bx_module_save(other, path, NULL);
    assert_ok(bx_module_load(net, path, NULL));
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    assert_matches(y, bx_forward(other, images(BX_CPU)));

    assert_ok(bx_module_to_dtype(net, BX_F64));
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    assert_int_equal(bx_dtype_of(y), BX_F64);
    bx_compiled_free(compiled);
}

/* ---- A user's module ---- */

typedef struct counter {
    double step;
    int *releases;
} counter;

static void counter_forward(bx_module *self, bx_list inputs, bx_tensor **outputs, size_t count) {
    bx_tensor *total = bx_module_variable(self, "total");
    if (bx_module_mode(self) == BX_MODE_TRAIN)
        bx_assign(total, bx_add_scalar(total, ((counter *)bx_module_config(self))->step));
    outputs[0] = bx_mul(inputs.items[0], bx_module_variable(self, "gain"));
    if (inputs.count > 1) outputs[0] = bx_add(outputs[0], inputs.items[1]);
    if (count > 1) outputs[1] = total;
}

static void counter_release(void *config) {
    ++*((counter *)config)->releases;
}

DEVICE_TEST(a_users_module_is_like_any_other) {
    int releases = 0;
    counter config = {0.5, &releases};
    bx_module *module =
        bx_module_new("Counter", BX_OPTS(module, .forward_many = counter_forward, .input_count = 2,
                                         .output_count = 2, BX_CONFIG(config), .release = counter_release));
    bx_module_register(module, "gain", VECTOR(BX_CPU, 2, 3), BX_ROLE_PARAMETER);
    bx_module_declare(module, "total", BX_RANK0,
                      BX_OPTS(module_declare, .role = BX_ROLE_BUFFER, .init = BX_INIT(CONSTANT, .value = 1)));
    bx_module_init(module, 0);
    bx_module_to_device(module, device);
    bx_module_set_mode(module, BX_MODE_TRAIN);

    bx_tensor *both[] = {VECTOR(device, 1, 1), VECTOR(device, 10, 20)};
    assert_ok(bx_forward_many(module, (bx_list){2, both}, both, 2));
    assert_elements(bx_forward(module, VECTOR(device, 2, 2)), 4, 6);
    assert_elements(both[0], 12, 23);
    assert_elements(both[1], 1.5);
    assert_elements(bx_module_variable(module, "total"), 2);
    bx_module_free(module);
    assert_int_equal(releases, 1);
}

static bx_tensor *fetch_and_scale(bx_module *self, bx_tensor *x) {
    bx_tensor *gain = bx_module_variable(self, "gain");
    return bx_mul(bx_to_device(x, bx_device_of(gain)), gain);
}

DEVICE_TEST(a_module_may_copy_its_inputs) {
    bx_module *module =
        bx_module_new("Fetch", BX_OPTS(module, .forward = fetch_and_scale, .copies_inputs = true));
    bx_module_register(module, "gain", VECTOR(BX_CPU, 2), BX_ROLE_PARAMETER);
    assert_elements(bx_forward(ready(module, device), VECTOR(BX_CPU, 3)), 6);
}

/* ---- Summaries ---- */

DEVICE_TEST(a_summary_computes_and_changes_nothing) {
    bx_module *net = ready(small_net(), device);
    bx_module_set_mode(net, BX_MODE_TRAIN);
    bx_tensor *generator = bx_snapshot(bx_module_variable(net, "3.generator"));
    char *text = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&text, &size);
    uint64_t launches = bx_launch_count();
    assert_ok(bx_module_summary(
        net, BX_LIST(bx_zeros(BX_SHAPE(1000000, 2, 999, 999), BX_OPTS(tensor, .device = device))), stream,
        NULL));
    assert_int_equal(bx_launch_count(), launches);
    assert_int_equal(fclose(stream), 0);
    assert_string_equal(text, "layer    kind            output                    parameters\n"
                              "conv     Conv            [1000000, 4, 997, 997]            76\n"
                              "1        BatchNorm       [1000000, 4, 997, 997]             8\n"
                              "2        Activation      [1000000, 4, 997, 997]             0\n"
                              "3        Dropout         [1000000, 4, 997, 997]             0\n"
                              "4        GlobalMeanPool  [1000000, 4, 1, 1]                 0\n"
                              "5        Flatten         [1000000, 4]                       0\n"
                              "head.fc  Dense           [1000000, 3]                      15\n"
                              "total    Chain           [1000000, 3]                      99\n");
    free(text);
    assert_elements(bx_module_variable(net, "1.num_batches_tracked"), 0);
    assert_identical(bx_module_variable(net, "3.generator"), generator);
    assert_error(bx_module_trace(net, BX_LIST(VECTOR(device, 1)), NULL, NULL), BX_ERROR_SHAPE, "conv: conv");
}

DEVICE_TEST(a_profile_counts_forward_and_backward_ops) {
    bx_module *dense = ready(bx_nn_dense(3, 2, BX_OPTS(nn_layer, .activation = bx_tanh)), device);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 3), 1);
    bx_tape *tape = bx_record(bx_module_parameters(dense));
    bx_profile *profile = bx_profile_begin(NULL);
    uint64_t before = bx_launch_count(), launches = 0;
    bx_backward(tape, bx_sum(bx_forward(dense, x), NULL));
    bx_profile_end(profile);
    uint64_t expected = bx_launch_count() - before;
    bx_tanh(x);

    bx_profile_entry entry = {sizeof entry};
    double previous = 1e9;
    uint64_t tanh_calls = 0;
    for (size_t i = 0; i < bx_profile_count(profile); i++) {
        assert_ok(bx_profile_at(profile, i, &entry));
        assert_true(entry.seconds > 0 && entry.seconds <= previous);
        previous = entry.seconds;
        launches += entry.launches;
        if (strcmp(entry.op, "tanh") == 0) tanh_calls = entry.calls;
    }
    assert_int_equal(launches, expected);
    assert_int_equal(tanh_calls, 1);
    assert_error(bx_profile_at(profile, 999, &entry), BX_ERROR_INDEX, "999");
    bx_profile_free(profile);
}
