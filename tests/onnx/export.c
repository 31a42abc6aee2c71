/* Exporting functions and modules. The op harness exports each op. */
#include "io/files.h"
#include "nn/modules.h"
#include "support/exporting.h"

#include <math.h>
#include <unistd.h>

#define OUT test_temporary_path("out.onnx")

static const int64_t batches[] = {2, 1, 5};

enum {
    CALLS = sizeof batches / sizeof batches[0]
};

typedef bx_tensor *(*unary)(bx_tensor *x);

static void run_unary(bx_list inputs, bx_tensor **outputs, void *function) {
    outputs[0] = (*(unary *)function)(inputs.items[0]);
}

static bx_status export_unary(unary function, bx_tensor *example, const bx_onnx_export_opts *opts) {
    return bx_onnx_export_function(run_unary, &function, BX_LIST(example), 1, OUT, opts);
}

/* The file at OUT against a function of one input, whose batch lies along `axis` of `shape`. */
static void assert_follows_batch(export_case subject, bx_device device, bx_shape shape, int axis) {
    bx_tensor *inputs[CALLS];
    bx_list calls[CALLS];
    for (size_t i = 0; i < CALLS; i++) {
        shape.dims[axis] = batches[i];
        inputs[i] = sample_tensor(device, shape, i);
        calls[i] = (bx_list){1, &inputs[i]};
    }
    subject.calls = calls;
    subject.call_count = CALLS;
    assert_file_matches(&subject, OUT);
}

static void assert_unary_exports(const char *name, unary function, bx_device device, bx_shape shape) {
    assert_ok(export_unary(function, bx_zeros(shape, BX_OPTS(tensor, .device = device)), NULL));
    assert_follows_batch((export_case){name, run_unary, &function, .output_count = 1}, device, shape, 0);
}

/* Norms start as ones and zeros, which would hide a mix-up of their parameters. */
static bx_module *with_random_values(bx_module *module, bx_device device) {
    const unsigned roles = BX_ROLE_PARAMETER | BX_ROLE_BUFFER;
    bx_list variables = bx_module_variables(ready(module, device), roles);
    for (size_t i = 0; i < variables.count; i++) {
        bx_tensor *variable = variables.items[i], *noise = sample_tensor(device, bx_shape_of(variable), i);
        if (bx_rank(variable) <= 1 && bx_dtype_of(variable) == BX_F32)
            assert_ok(bx_assign(variable, bx_add(variable, bx_mul_scalar(noise, 0.3))));
    }
    return module;
}

static void assert_module_exports(const char *name, bx_module *module, bx_device device, bx_shape shape,
                                  int axis) {
    with_random_values(module, device);
    bx_tensor *example = bx_zeros(shape, BX_OPTS(tensor, .device = device));
    assert_ok(bx_onnx_export(module, BX_LIST(example), OUT, BX_OPTS(onnx_export, .batch_axes = &axis)));
    assert_follows_batch((export_case){name, bx_module_function, module, bx_module_output_count(module)},
                         device, shape, axis);
}

static void list_node(const bx_layer_info *layer, void *text) {
    size_t used = strlen(text);
    if (layer->depth > 0)
        (void)snprintf((char *)text + used, 1024 - used, "%s%s", used ? " " : "", layer->kind);
}

/* The kinds of the nodes at OUT that read the input, in order. */
static void assert_nodes(bx_shape input, const char *expected) {
    char kinds[1024] = "";
    assert_ok(
        bx_module_trace(scoped(bx_onnx_load(OUT, NULL)), BX_LIST(bx_zeros(input, NULL)), list_node, kinds));
    assert_string_equal(kinds, expected);
}

/* ---- Modules ---- */

static bx_module *small_network(void) {
    return bx_nn_chain(BX_MODULES(bx_named("conv", bx_nn_conv(3, 8, BX_SHAPE(3, 3), NULL, NULL)),
                                  bx_named("norm", bx_nn_batch_norm(8, NULL)), bx_nn_activation(bx_relu),
                                  bx_nn_dropout(0.5, NULL), bx_nn_max_pool(BX_SHAPE(2, 2), NULL),
                                  bx_nn_global_mean_pool(), bx_nn_flatten(),
                                  bx_named("fc", bx_nn_dense(8, 40, NULL))));
}

DEVICE_TEST(a_network_has_a_node_for_each_layer_and_keeps_its_names) {
    bx_module *network = small_network();
    assert_module_exports("network", network, device, BX_SHAPE(1, 3, 8, 8), 0);
    assert_nodes(BX_SHAPE(2, 3, 8, 8), "Conv BatchNormalization Relu MaxPool GlobalAveragePool Reshape Gemm");

    bx_module *imported = scoped(bx_onnx_load(OUT, NULL));
    const char *const paths[] = {"conv.weight", "norm.running_var", "fc.weight"};
    for (size_t i = 0; i < sizeof paths / sizeof paths[0]; i++)
        assert_identical(bx_module_variable(imported, paths[i]), bx_module_variable(network, paths[i]));
    bx_onnx_port port = {sizeof port};
    assert_ok(bx_onnx_output(imported, 0, &port));
    assert_string_equal(port.size_names[0], "batch");
    assert_int_equal(port.shape.dims[1], 40);
}

TEST(a_module_is_exported_in_eval_mode_and_left_in_its_own) {
    bx_module *network = with_random_values(small_network(), device);
    bx_tensor *images = sample_tensor(device, BX_SHAPE(2, 3, 8, 8), 1),
              *expected = bx_forward(network, images);
    assert_ok(bx_module_set_mode(network, BX_MODE_TRAIN));
    assert_ok(bx_onnx_export(network, BX_LIST(images), OUT, NULL));
    assert_int_equal(bx_module_mode(network), BX_MODE_TRAIN);
    assert_matches(bx_forward(scoped(bx_onnx_load(OUT, NULL)), images), expected);
}

DEVICE_TEST(a_transformer_block) {
    bx_module *block = bx_nn_transformer_block(
        16, 2, 24, BX_OPTS(nn_transformer, .batch_first = true, .activation = bx_gelu));
    assert_module_exports("transformer", block, device, BX_SHAPE(1, 5, 16), 0);
    assert_module_exports("causal",
                          bx_nn_transformer_block(16, 2, 24, BX_OPTS(nn_transformer, .causal = true)), device,
                          BX_SHAPE(5, 1, 16), 1);
}

DEVICE_TEST(dense_layers_and_norms_on_tokens) {
    bx_module *layers = bx_nn_chain(BX_MODULES(bx_nn_layer_norm(BX_SHAPE(6), NULL), bx_nn_dense(6, 4, NULL),
                                               bx_nn_activation(bx_gelu), bx_nn_group_norm(10, 2, NULL)));
    assert_module_exports("tokens", layers, device, BX_SHAPE(1, 10, 6), 0);
    assert_nodes(BX_SHAPE(2, 10, 6),
                 "LayerNormalization MatMul Add Gelu Reshape InstanceNormalization Reshape Mul Add");
}

DEVICE_TEST(recurrent_layers) {
    const bx_nn_recurrent_opts *deep = BX_OPTS(nn_recurrent, .layers = 2, .bidirectional = true);
    assert_module_exports("lstm", bx_nn_lstm(3, 4, deep), device, BX_SHAPE(6, 1, 3), 1);
    assert_module_exports("gru", bx_nn_gru(3, 4, BX_OPTS(nn_recurrent, .batch_first = true)), device,
                          BX_SHAPE(1, 6, 3), 0);
    assert_module_exports("rnn", bx_nn_rnn(3, 4, BX_OPTS(nn_recurrent, .activation = bx_relu)), device,
                          BX_SHAPE(6, 1, 3), 1);
}

TEST(optional_inputs_and_outputs_are_left_out) {
    bx_module *lstm = with_random_values(bx_nn_lstm(3, 4, NULL), device);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(6, 3, 3), 1),
              *lengths = TYPED_TENSOR(BX_I64, device, BX_SHAPE(3), 6, 0, 2);
    assert_ok(bx_onnx_export(lstm, BX_LIST(x, NULL, NULL, lengths), OUT,
                             BX_OPTS(onnx_export, .batch_axes = (int[]){1, 0, 0, 0}, .output_count = 1)));
    bx_module *imported = scoped(bx_onnx_load(OUT, NULL));
    assert_int_equal(bx_module_output_count(imported), 1);
    assert_string_equal(bx_module_input_name(imported, 1), bx_module_input_name(lstm, 3));
    bx_tensor *expected, *found;
    assert_ok(bx_forward_many(lstm, BX_LIST(x, NULL, NULL, lengths), &expected, 1));
    assert_ok(bx_forward_many(imported, BX_LIST(x, lengths), &found, 1));
    assert_matches(found, expected);
}

static void check_family(bx_device device, const void *name) {
    bx_module *model = bx_model_new(name, BX_OPTS(model, .classes = 5, .height = 32, .width = 32));
    assert_module_exports(name, model, device, BX_SHAPE(1, 3, 32, 32), 0);
    assert_non_null(strstr(bx_onnx_metadata(scoped(bx_onnx_load(OUT, NULL)), "config"), name));
}

/* scripts/parity takes every design to ONNX Runtime. */
__attribute__((constructor)) static void register_families(void) {
    static const char *const names[] = {"tf_mobilenetv3_small_100", "vit_tiny_patch16_224",
                                        "unet_mobilenetv3_small_100"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++)
        test_register(__FILE__, names[i], TEST_EACH_DEVICE, check_family, names[i]);
}

/* One filter is scaled by zero, one by next to nothing, and one is negated. */
DEVICE_TEST(a_quantised_network_has_8_bit_weights_right_before_its_products) {
    bx_module *network = with_random_values(
        bx_nn_chain(BX_MODULES(bx_named("conv", bx_nn_conv(16, 16, BX_SHAPE(3, 3), NULL, NULL)),
                               bx_named("norm", bx_nn_batch_norm(16, NULL)), bx_nn_activation(bx_relu),
                               bx_nn_reshape(BX_SHAPE(4, 16)), bx_named("fc", bx_nn_dense(16, 32, NULL)))),
        device);
    SET_VARIABLE(network, "norm.weight", 0, 1e-12, -1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2);
    bx_tensor *images = sample_tensor(device, BX_SHAPE(8, 16, 4, 4), 9);
    assert_ok(bx_module_quantize(network, BX_LIST(images), NULL, BX_OPTS(quantize, .tolerance = INFINITY)));
    assert_ok(bx_onnx_export(network, BX_LIST(images), OUT, NULL));
    assert_follows_batch((export_case){"quantised", bx_module_function, network, .output_count = 1}, device,
                         bx_shape_of(images), 0);
    assert_nodes(bx_shape_of(images), "QuantizeLinear DequantizeLinear DequantizeLinear Conv Relu Reshape "
                                      "QuantizeLinear DequantizeLinear DequantizeLinear MatMul Add");
    bx_module *imported = scoped(bx_onnx_load(OUT, NULL));
    assert_kind(bx_module_variable(imported, "conv.weight"), BX_I8, BX_CPU, BX_SHAPE(16, 16, 3, 3));
    assert_kind(bx_module_variable(imported, "fc.weight"), BX_I8, BX_CPU, BX_SHAPE(16, 32));
}

static bx_tensor *through_e4m3(bx_tensor *x) {
    return bx_dequantize(bx_quantize(bx_relu(x), bx_scalar(0.01), NULL, BX_E4M3), bx_scalar(0.01), NULL);
}

static bx_tensor *transposed_e4m3(bx_tensor *x) {
    return bx_cast(bx_transpose(bx_cast(x, BX_E4M3), 0, 1), BX_F32);
}

TEST(e4m3_is_only_converted) {
    assert_unary_exports("e4m3", through_e4m3, device, BX_SHAPE(1, 4));
    assert_nodes(BX_SHAPE(1, 4), "Max QuantizeLinear DequantizeLinear");
    bx_tensor *x = bx_zeros(BX_SHAPE(1, 4), NULL);
    assert_error(export_unary(through_e4m3, x, BX_OPTS(onnx_export, .opset = 18)), BX_ERROR_UNSUPPORTED,
                 "opset 19");
    assert_error(export_unary(transposed_e4m3, x, NULL), BX_ERROR_UNSUPPORTED, "Transpose node in e4m3");
}

TEST(an_imported_model) {
    assert_ok(bx_onnx_export(with_random_values(small_network(), device),
                             BX_LIST(bx_zeros(BX_SHAPE(1, 3, 8, 8), NULL)), OUT, NULL));
    bx_module *tuned = bx_nn_chain(BX_MODULES(bx_onnx_load(OUT, NULL), bx_nn_dense(40, 2, NULL)));
    assert_module_exports("imported", tuned, device, BX_SHAPE(1, 3, 8, 8), 0);
}

TEST(a_weight_that_is_used_many_times_is_stored_once) {
    bx_module *dense = bx_nn_dense(64, 64, NULL);
    bx_module *thrice = bx_nn_chain(BX_MODULES(dense, bx_module_share(dense), bx_module_share(dense)));
    assert_module_exports("shared", thrice, device, BX_SHAPE(1, 3, 64), 0);
    assert_int_equal(bx_module_parameter_count(scoped(bx_onnx_load(OUT, NULL))), 64 * 64 + 64);
}

TEST(external_data) {
    bx_module *dense = ready(bx_nn_dense(64, 64, NULL), device);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 64), 1);
    assert_ok(bx_onnx_export(dense, BX_LIST(x), OUT, BX_OPTS(onnx_export, .external_data = true)));
    bx_module *imported = scoped(bx_onnx_load(OUT, NULL));
    assert_ok(
        bx_onnx_save(imported, test_temporary_path("again.onnx"), BX_OPTS(onnx_save, .external_data = true)));
    size_t size;
    file_contents(test_temporary_path("again.onnx.data"), &size);
    assert_int_equal(size, sizeof(float) * 64 * 64);
    assert_matches(bx_forward(scoped(bx_onnx_load(test_temporary_path("again.onnx"), NULL)), x),
                   bx_forward(dense, x));
}

/* ---- Whatever is computed from the batch ---- */

static bx_tensor *numbers_from_the_batch(bx_tensor *x) {
    double batch = (double)bx_dim(x, 0);
    bx_tensor *mean = bx_mul_scalar(bx_sum(x, BX_OVER_KEEP(0)), 1 / batch);
    return bx_add_scalar(bx_sub(x, mean), 0.1 * batch + 3);
}

static bx_tensor *sizes_from_the_batch(bx_tensor *x) {
    int64_t batch = bx_dim(x, 0);
    bx_tensor *pairs = bx_sub(bx_matmul(x, bx_transpose(x, 0, 1)), bx_eye(batch, batch, BX_LIKE(x)));
    bx_tensor *ranks = bx_arange(0, (double)(batch * batch), 1, BX_LIKE(x));
    bx_tensor *token = bx_full(BX_SHAPE(2 * batch + 1), 7, BX_LIKE(x));
    return bx_concat(
        BX_LIST(bx_add(bx_flatten(pairs, 0, 1), ranks), token, bx_flatten(bx_flip(x, BX_AXES(0)), 0, 1)), 0);
}

DEVICE_TEST(numbers_and_sizes_follow_the_batch) {
    assert_unary_exports("numbers", numbers_from_the_batch, device, BX_SHAPE(3, 4));
    assert_unary_exports("sizes", sizes_from_the_batch, device, BX_SHAPE(3, 4));
}

static bx_tensor *fixed_reshape(bx_tensor *x) {
    return bx_reshape(x, BX_SHAPE(4, 3));
}

static bx_tensor *loop_over_samples(bx_tensor *x) {
    bx_tensor *sum = bx_select(x, 0, 0);
    for (int64_t i = 1; i < bx_dim(x, 0); i++) sum = bx_tanh(bx_add(sum, bx_select(x, 0, i)));
    return sum;
}

static bx_tensor *root_of_the_batch(bx_tensor *x) {
    return bx_mul_scalar(x, sqrt((double)bx_dim(x, 0)));
}

static bx_tensor *branch_on_one_sample(bx_tensor *x) {
    return bx_dim(x, 0) == 1 ? x : bx_sub(x, bx_mean(x, BX_OVER_KEEP(0)));
}

static bx_tensor *branch_on_a_large_batch(bx_tensor *x) {
    return bx_mul_scalar(x, bx_dim(x, 0) > 2048 ? 2 : 3);
}

static bx_tensor *first_five_hundred(bx_tensor *x) {
    return bx_slice(x, 0, 0, 500, 1);
}

static bx_tensor *table_of_the_batch(bx_tensor *x) {
    return bx_add(x, sample_tensor(BX_CPU, bx_shape_of(x), 1));
}

TEST(a_batch_that_cannot_vary_is_refused_or_fixed) {
    unary functions[] = {fixed_reshape,           loop_over_samples,  root_of_the_batch, branch_on_one_sample,
                         branch_on_a_large_batch, first_five_hundred, table_of_the_batch};
    bx_tensor *x = sample_tensor(device, BX_SHAPE(3, 4), 2);
    for (size_t i = 0; i < sizeof functions / sizeof functions[0]; i++) {
        assert_error(export_unary(functions[i], bx_zeros(BX_SHAPE(3, 4), NULL), NULL), BX_ERROR_UNSUPPORTED,
                     "the batch cannot vary", "fixed batch");
        assert_int_equal(count_entries(test_temporary_path(".")), 0);
        assert_ok(export_unary(functions[i], x, BX_OPTS(onnx_export, .fixed_batch = true)));
        bx_module *imported = scoped(bx_onnx_load(OUT, NULL));
        assert_matches(bx_forward(imported, x), functions[i](x));
        assert_refused(bx_forward(imported, bx_zeros(BX_SHAPE(2, 4), NULL)), BX_ERROR_SHAPE, "[3, 4]");
        assert_int_equal(unlink(OUT), 0);
    }
}

/* ---- Transforms and odd outputs ---- */

static bx_tensor *energy(bx_tensor *x) {
    return bx_sum(bx_gelu(bx_layer_norm(bx_matmul(x, sample_tensor(bx_device_of(x), BX_SHAPE(4, 6), 1)), NULL,
                                        NULL, NULL)),
                  NULL);
}

static bx_tensor *force(bx_tensor *x) {
    bx_tape *tape = bx_record(BX_LIST(x));
    return bx_grad(bx_backward(tape, energy(x)), x);
}

static bx_tensor *mapped_and_compiled(bx_tensor *x) {
    unary function = energy;
    bx_tensor *each = NULL, *all = NULL;
    bx_compiled *compiled = bx_compile(run_unary, &function, 1, NULL);
    bx_call(compiled, BX_LIST(x), &all);
    bx_compiled_free(compiled);
    bx_vmap(run_unary, &function, BX_LIST(x), &each, 1, NULL);
    return bx_div(each, all);
}

DEVICE_TEST(gradients_and_other_transforms_within_the_function) {
    assert_unary_exports("gradient", force, device, BX_SHAPE(3, 4));
    assert_unary_exports("vmap", mapped_and_compiled, device, BX_SHAPE(3, 4));
}

static void add_slice(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_tanh(bx_add(inputs.items[0], inputs.items[1]));
}

static bx_tensor *scan_along_features(bx_tensor *x) {
    bx_tensor *last = NULL;
    bx_scan(add_slice, NULL, BX_LIST(bx_select(x, 1, 0)), BX_LIST(bx_transpose(x, 0, 1)), &last, 1, NULL);
    return last;
}

static void halve(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_mul_scalar(inputs.items[0], 0.5);
}

/* A small batch takes one branch, and a large one the other. */
static bx_tensor *choose_by_value(bx_tensor *x) {
    bx_tensor *y = NULL;
    bx_cond(bx_greater(bx_sum(bx_abs(x), NULL), bx_scalar(4)), add_slice, halve, NULL, BX_LIST(x, x), &y, 1);
    return y;
}

static bx_tensor *is_large(bx_list carried, void *context) {
    (void)context;
    return bx_greater(bx_sum(bx_abs(carried.items[0]), NULL), bx_scalar(1));
}

static bx_tensor *shrink(bx_tensor *x) {
    bx_while(is_large, halve, NULL, BX_LIST(x), &x, NULL);
    return x;
}

static bx_tensor *shrink_for_a_while(bx_tensor *x) {
    bx_while(is_large, halve, NULL, BX_LIST(x), &x, BX_OPTS(while, .max_steps = 3));
    return x;
}

TEST(control_flow) {
    assert_unary_exports("scan", scan_along_features, device, BX_SHAPE(3, 4));
    assert_unary_exports("cond", choose_by_value, device, BX_SHAPE(3, 4));
    bx_tensor *x = bx_zeros(BX_SHAPE(3, 4), NULL);
    assert_error(export_unary(shrink, x, NULL), BX_ERROR_TRANSFORM, "being exported");
    assert_unary_exports("while", shrink_for_a_while, device, BX_SHAPE(3, 4));
}

static void odd_outputs(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = inputs.items[0];
    outputs[1] = outputs[2] = bx_relu(inputs.items[0]);
    outputs[3] = bx_cos(bx_arange(0, 3, 1, NULL));
}

TEST(outputs_may_be_inputs_constants_or_repeats) {
    assert_ok(
        bx_onnx_export_function(odd_outputs, NULL, BX_LIST(bx_zeros(BX_SHAPE(1, 2), NULL)), 4, OUT, NULL));
    assert_follows_batch((export_case){"odd outputs", odd_outputs, .output_count = 4}, device, BX_SHAPE(1, 2),
                         0);
}

/* Every row is wholly masked or not at all. */
static bx_tensor *masked_rows(bx_tensor *x) {
    bx_tensor *is_seen = bx_greater(bx_slice(x, 1, 0, 1, 1), bx_scalar(0));
    return bx_softmax(bx_where(is_seen, x, bx_scalar(-INFINITY)), 1);
}

static bx_tensor *saturating_casts(bx_tensor *x) {
    return bx_cast(bx_where(bx_greater(x, bx_scalar(0.6)), bx_scalar(NAN), bx_mul_scalar(x, 1e10)), BX_I32);
}

TEST(masked_rows_and_casts_keep_their_meaning) {
    assert_unary_exports("masked rows", masked_rows, device, BX_SHAPE(3, 4));
    assert_unary_exports("saturation", saturating_casts, device, BX_SHAPE(3, 4));
}

/* ---- Refusals ---- */

static void describe_like_input(const bx_op_call *call, bx_shape *shapes, bx_dtype *dtypes) {
    shapes[0] = bx_shape_of(call->inputs.items[0]);
    dtypes[0] = BX_F32;
}

static bx_status never_run(const bx_op_call *call, const bx_buffer *const *inputs,
                           const bx_buffer *const *outputs) {
    (void)call, (void)inputs, (void)outputs;
    return BX_ERROR_BACKEND;
}

static bx_tensor *run_two_kernels(bx_tensor *x, void *context) {
    (void)context;
    const char *const names[] = {"blur", "sharpen"};
    for (size_t i = 0; i < 2; i++) {
        bx_op *op = bx_op_new(names[i], BX_OPTS(op, .describe = describe_like_input, .cpu = never_run));
        bx_op_apply(op, NULL, BX_LIST(x), &x);
        bx_op_free(op);
    }
    return x;
}

TEST(ops_without_a_rule_are_named_and_the_old_file_stays) {
    bx_module *model =
        ready(bx_nn_chain(BX_MODULES(bx_named("filter", bx_nn_function(run_two_kernels, NULL)))), device);
    put_text("out.onnx", "earlier");
    assert_error(bx_onnx_export(model, BX_LIST(bx_zeros(BX_SHAPE(1, 2), NULL)), OUT, NULL),
                 BX_ERROR_UNSUPPORTED, "no rule", "blur in filter, sharpen in filter");
    assert_string_equal(file_contents(OUT, NULL), "earlier");
    assert_int_equal(count_entries(test_temporary_path(".")), 1);
}

static bx_tensor *branch_on_a_value(bx_tensor *x) {
    return bx_item(bx_sum(x, NULL)) > 0 ? x : bx_neg(x);
}

TEST(state_randomness_and_branches_on_values_are_refused) {
    bx_tensor *x = bx_zeros(BX_SHAPE(2, 3), NULL);
    bx_module *norm = ready(bx_nn_batch_norm(3, NULL), device),
              *dropout = ready(bx_nn_dropout(0.5, NULL), device);
    assert_ok(bx_module_set_mode(norm, BX_MODE_TRAIN));
    assert_ok(bx_module_set_mode(dropout, BX_MODE_TRAIN));
    assert_error(bx_onnx_export_function(bx_module_function, norm, BX_LIST(x), 1, OUT, NULL),
                 BX_ERROR_UNSUPPORTED, "running_mean", "BX_MODE_EVAL");
    assert_error(bx_onnx_export_function(bx_module_function, dropout, BX_LIST(x), 1, OUT, NULL),
                 BX_ERROR_UNSUPPORTED, "dropout");
    assert_error(export_unary(branch_on_a_value, x, NULL), BX_ERROR_TRANSFORM, "being exported", "bx_where");
}

TEST(bad_requests) {
    bx_tensor *x = bx_zeros(BX_SHAPE(2, 3), NULL);
    assert_error(export_unary(bx_relu, x, BX_OPTS(onnx_export, .opset = 11)), BX_ERROR_ARGUMENT, "17 to 20");
    assert_error(export_unary(bx_relu, x, BX_OPTS(onnx_export, .batch_axes = (int[]){2})), BX_ERROR_SHAPE,
                 "axis 2");
    assert_error(export_unary(bx_relu, x, BX_OPTS(onnx_export, .output_names = (const char *[]){"input"})),
                 BX_ERROR_ARGUMENT, "named 'input'");
    assert_error(
        bx_onnx_export_function(odd_outputs, NULL, BX_LIST(x, bx_zeros(BX_SHAPE(3), NULL)), 4, OUT, NULL),
        BX_ERROR_SHAPE, "`batch_axes`");
    assert_error(bx_onnx_export(scoped(bx_nn_dense(3, 2, NULL)), BX_LIST(x), OUT, NULL), BX_ERROR_ARGUMENT,
                 "no value yet");
    assert_error(bx_onnx_export(ready(bx_nn_dense(4, 2, NULL), device), BX_LIST(x), OUT, NULL),
                 BX_ERROR_SHAPE, "[2, 3]");
    assert_error(bx_onnx_export(ready(bx_nn_dense(3, 2, NULL), device), BX_LIST(x),
                                test_temporary_path("no/folder.onnx"), NULL),
                 BX_ERROR_FILE, "folder.onnx");
    assert_int_equal(count_entries(test_temporary_path(".")), 0);
}
