/* Quantising modules: what it changes, what it leaves in float, and what it writes. */
#include "support/tensors.h"

#include <math.h>
#include <string.h>

enum {
    BATCHES = 3,
    CHANNELS = 16,
    LAYERS = 5,
};

static bx_module *conv(int64_t in, int64_t window, int64_t groups) {
    return bx_nn_conv(in, CHANNELS, BX_SHAPE(window, window),
                      BX_OPTS(conv, .pad = {window / 2, window / 2}, .groups = groups),
                      BX_OPTS(nn_layer, .no_bias = true, .weight_init = BX_INIT(KAIMING_NORMAL)));
}

static bx_module *small_network(bx_device device, uint64_t seed) {
    bx_module *branch = bx_nn_chain(BX_MODULES(
        bx_named("first", conv(CHANNELS, 3, 1)), bx_nn_batch_norm(CHANNELS, NULL), bx_nn_activation(bx_relu),
        bx_named("depthwise", conv(CHANNELS, 3, CHANNELS)), bx_nn_activation(bx_silu), conv(CHANNELS, 1, 1)));
    bx_module *model = bx_nn_chain(BX_MODULES(bx_named("stem", conv(3, 3, 1)), bx_nn_activation(bx_relu),
                                              bx_nn_skip(branch, NULL), bx_nn_flatten(),
                                              bx_named("head", bx_nn_dense(CHANNELS * 6 * 6, 10, NULL))));
    assert_ok(bx_module_init(model, seed));
    assert_ok(bx_module_to_device(model, device));
    return model;
}

static bx_tensor *images(bx_device device, uint64_t seed) {
    return sample_tensor(device, BX_SHAPE(8, 3, 6, 6), seed);
}

static bx_quantize_info quantized(bx_module *model, bx_device device, bx_dtype dtype, double tolerance) {
    bx_quantize_info info = {sizeof info};
    assert_ok(bx_module_quantize(
        model, BX_LIST(images(device, 1), images(device, 2), images(device, 3)), &info,
        BX_OPTS(quantize, .dtype = dtype, .tolerance = tolerance, .held_out = BX_LIST(images(device, 9)))));
    return info;
}

static double relative_error(bx_tensor *found, bx_tensor *wanted) {
    return sqrt(bx_item(bx_mean(bx_square(bx_sub(found, wanted)), NULL)) /
                bx_item(bx_var(wanted, BX_OPTS(reduce, .correction = BX_SOME(0)))));
}

DEVICE_TEST(a_quantized_module_stays_close_and_its_plans_follow) {
    bx_module *model = small_network(device, 1);
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_tensor *x = images(device, 9), *before, *after;
    assert_ok(bx_call(compiled, BX_LIST(x), &before));
    bx_quantize_info info = quantized(model, device, BX_I8, 0);
    assert_int_equal(info.layers, LAYERS);
    assert_int_equal(info.quantized, LAYERS);
    bx_tensor *eager = bx_forward(model, x);
    require(info.error > 1e-3 && info.error < 0.05 &&
            fabs(relative_error(eager, before) - info.error) < 1e-3);
    assert_ok(bx_call(compiled, BX_LIST(x), &after));
    require(relative_error(after, before) > 1e-3 && relative_error(after, eager) < info.error / 2);

    static char plan[1 << 16];
    FILE *stream = fmemopen(plan, sizeof plan, "w");
    assert_ok(bx_compiled_print(compiled, stream));
    require(fclose(stream) == 0 && strstr(plan, "= byte_conv") && strstr(plan, "= byte_matmul"));
    assert_error(bx_module_quantize(model, BX_LIST(x), NULL, NULL), BX_ERROR_ARGUMENT, "quantized already");
    bx_compiled_free(compiled);
    bx_module_free(model);
}

DEVICE_TEST(quantized_weights_are_saved_as_bytes_and_load_again) {
    for (int is_e4m3 = 0; is_e4m3 < 2; is_e4m3++) {
        bx_dtype dtype = is_e4m3 ? BX_E4M3 : BX_I8;
        bx_module *model = small_network(device, 1), *other = small_network(device, 2);
        const char *floats = test_temporary_path("floats.safetensors"),
                   *bytes = test_temporary_path("bytes.safetensors");
        bx_tensor *x = images(device, 9), *exact = bx_forward(model, x);
        assert_ok(bx_module_save(model, floats, NULL));
        quantized(model, device, dtype, INFINITY);
        assert_ok(bx_module_save(model, bytes, NULL));
        bx_dict *saved = bx_read_weights(bytes, NULL);
        assert_int_equal(bx_dtype_of(bx_dict_get(saved, "head.weight")), dtype);

        assert_ok(bx_module_load(other, bytes, NULL));
        assert_int_equal(bx_quantized_dtype(bx_module_variable(other, "head.weight")), dtype);
        require(relative_error(bx_forward(other, x), bx_forward(model, x)) <
                0.2 * relative_error(bx_forward(model, x), exact));
        assert_ok(bx_dict_set(saved, "head.weight.scale", VECTOR(BX_CPU, 1, 2)));
        assert_error(bx_module_restore(other, saved, NULL), BX_ERROR_FORMAT, "head.weight.scale");
        assert_ok(bx_module_load(other, floats, NULL));
        assert_identical(bx_forward(other, x), exact);
        bx_dict_free(saved);
        bx_module_free(model);
        bx_module_free(other);
    }
}

/* A huge offset that the next layer takes away again leaves that layer's input few levels for its signal. */
static bx_tensor *fragile_forward(bx_module *self, bx_tensor *x) {
    bx_tensor *sturdy = bx_module_variable(self, "sturdy"), *fragile = bx_module_variable(self, "fragile");
    bx_tensor *offset = bx_full(BX_SHAPE(1, CHANNELS), 300, BX_LIKE(x));
    return bx_sub(bx_matmul(bx_add(bx_linear(x, sturdy, NULL), offset), fragile),
                  bx_matmul(offset, bx_snapshot(fragile)));
}

DEVICE_TEST(a_layer_that_rounding_would_hurt_stays_in_float) {
    bx_module *model = bx_module_new("Fragile", BX_OPTS(module, .forward = fragile_forward));
    bx_module_register(model, "sturdy", sample_tensor(device, BX_SHAPE(CHANNELS, CHANNELS), 1),
                       BX_ROLE_PARAMETER);
    bx_module_register(model, "fragile", sample_tensor(device, BX_SHAPE(CHANNELS, CHANNELS), 2),
                       BX_ROLE_PARAMETER);
    bx_quantize_info info = {sizeof info};
    assert_ok(
        bx_module_quantize(model, BX_LIST(sample_tensor(device, BX_SHAPE(100, CHANNELS), 3)), &info, NULL));
    assert_int_equal(bx_quantized_dtype(bx_module_variable(model, "sturdy")), BX_I8);
    assert_int_equal(bx_quantized_dtype(bx_module_variable(model, "fragile")), BX_DTYPE_DEFAULT);
    require(info.error < 0.02 && info.quantized_work == 0.5);
    bx_module_free(model);
}

DEVICE_TEST(gradients_pass_straight_through_a_quantized_layer) {
    bx_module *model = bx_nn_dense(6, CHANNELS, NULL);
    assert_ok(bx_module_init(model, 1));
    assert_ok(bx_module_to_device(model, device));
    bx_tensor *x = bx_mul_scalar(images(device, 1), 0.9), *weight = bx_module_variable(model, "weight");
    bx_grads *found[2];
    for (int i = 0; i < 2; i++) {
        if (i) quantized(model, device, BX_I8, 0);
        bx_tape *tape = bx_record(BX_LIST(x, weight));
        found[i] = bx_backward(tape, bx_sum(bx_square(bx_forward(model, x)), NULL));
    }
    require(relative_error(bx_grad(found[1], x), bx_grad(found[0], x)) < 0.02);
    require(relative_error(bx_grad(found[1], weight), bx_grad(found[0], weight)) < 0.02);
    bx_module_free(model);
}

static bool stop_at_once(int64_t done, int64_t total, void *context) {
    (void)total, (void)context;
    return done < BATCHES + 2;
}

TEST(bad_calibration_data_is_refused_and_changes_nothing) {
    bx_module *model = small_network(device, 1);
    bx_tensor *x = images(device, 1), *before = bx_forward(model, x);
    bx_tensor *flat = bx_broadcast(sample_tensor(device, BX_SHAPE(8, 3, 1, 1), 1), bx_shape_of(x));
    assert_error(bx_module_quantize(model, BX_NO_TENSORS, NULL, NULL), BX_ERROR_ARGUMENT, "no batches");
    assert_error(bx_module_quantize(model, BX_LIST(flat, flat), NULL, NULL), BX_ERROR_ARGUMENT,
                 "all one color");
    assert_error(bx_module_quantize(model, BX_LIST(x, bx_log(x)), NULL, NULL), BX_ERROR_ARGUMENT, "stem",
                 "NaN");
    assert_error(bx_module_quantize(model, BX_LIST(x), NULL, BX_OPTS(quantize, .dtype = BX_F16)),
                 BX_ERROR_DTYPE, "i8 or e4m3");
    assert_error(
        bx_module_quantize(model, BX_LIST(x, x, x), NULL, BX_OPTS(quantize, .progress = stop_at_once)),
        BX_ERROR_CANCELED, "stopped");
    assert_identical(bx_forward(model, x), before);
    bx_module_free(model);
}
