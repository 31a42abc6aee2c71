/* Saving and strict loading. */
#include "nn/modules.h"

#include "base/memory.h"

static bx_module *classifier(void) {
    return bx_nn_chain(
        BX_MODULES(bx_named("drop", bx_nn_dropout(0.5, NULL)), bx_named("fc", bx_nn_dense(2, 1, NULL))));
}

/* Restores fc.weight = [1, 2] and fc.bias = [3] from keys with these names; NULL leaves one out. */
static bx_status restore_from(bx_module *module, const char *weight, const char *bias, const char *extra,
                              const bx_module_state_opts *opts) {
    bx_dict *dict = bx_dict_new();
    if (weight) bx_dict_set(dict, weight, TYPED_TENSOR(BX_BF16, BX_CPU, BX_SHAPE(1, 2), 1, 2));
    if (bias) bx_dict_set(dict, bias, VECTOR(BX_CPU, 3));
    if (extra) bx_dict_set(dict, extra, VECTOR(BX_CPU, 4));
    bx_status status = bx_module_restore(module, dict, opts);
    bx_dict_free(dict);
    return status;
}

DEVICE_TEST(wrappers_prefixes_are_dropped) {
    const char *weights[] = {"module._orig_mod.fc.weight", "_orig_mod.module.fc.weight",
                             "fc._orig_mod.weight"};
    for (size_t i = 0; i < 3; i++) {
        bx_module *net = scoped(classifier());
        bx_module_to_device(net, device);
        assert_ok(restore_from(net, weights[i], "module.fc.bias", NULL, NULL));
        assert_kind(bx_module_variable(net, "fc.weight"), BX_F32, device, BX_SHAPE(1, 2));
        assert_elements(bx_forward(net, TENSOR(device, BX_SHAPE(1, 2), 10, 100)), 213);
    }
    bx_module *wrapped = scoped(bx_nn_chain(BX_MODULES(bx_named("module", classifier()))));
    assert_ok(restore_from(wrapped, "module.fc.weight", "module.module.fc.bias", NULL, NULL));
}

DEVICE_TEST(a_mismatch_is_listed_and_changes_nothing) {
    bx_module *net = ready(classifier(), device);
    SET_VARIABLE(net, "fc.weight", 7, 8);
    SET_VARIABLE(net, "fc.bias", 9);
    assert_error(restore_from(net, "fc.weight", "fc.offset", "head.bias", NULL), BX_ERROR_FORMAT,
                 "missing: fc.bias; unused: fc.offset, head.bias");
    assert_error(restore_from(net, "fc.bias", "fc.weight", NULL, NULL), BX_ERROR_FORMAT,
                 "fc.bias is [1, 2] instead of [1]", "fc.weight is [1] instead of [1, 2]");
    assert_error(restore_from(net, "fc.weight", "fc.bias", "module.fc.bias", NULL), BX_ERROR_FORMAT,
                 "unused: module.fc.bias");
    assert_error(restore_from(net, "fc.weight", "fc.bias", NULL, BX_OPTS(module_state, .generators = true)),
                 BX_ERROR_FORMAT, "missing: drop.generator");
    assert_error(bx_module_load(net, test_temporary_path("none"), NULL), BX_ERROR_FILE, "none");
    assert_elements(bx_module_variable(net, "fc.weight"), 7, 8);
    assert_elements(bx_module_variable(net, "fc.bias"), 9);
}

TEST(long_lists_are_counted_and_integers_refused) {
    bx_module *net = scoped(bx_nn_lstm(1, 1, BX_OPTS(nn_recurrent, .layers = 5)));
    bx_dict *dict = bx_dict_new();
    bx_dict_set(dict, "bias_ih_l0", TYPED_TENSOR(BX_I8, device, BX_SHAPE(4), 1, 2, 3, 4));
    assert_error(bx_module_restore(net, dict, NULL), BX_ERROR_FORMAT, "missing: weight_ih_l0, ",
                 "and 13 more", "bias_ih_l0 is i8");
    bx_dict_free(dict);
}

TEST(options_loosen_a_load) {
    bx_module *net = scoped(classifier());
    assert_ok(restore_from(net, "model.fc.weight", NULL, "step",
                           BX_OPTS(module_state, .prefix = "model.", .allow_missing = true)));
    assert_refused(bx_forward(net, VECTOR(device, 1, 1)), BX_ERROR_ARGUMENT, "fc: 'bias' has no value");
    assert_error(bx_module_save(net, test_temporary_path("w"), NULL), BX_ERROR_ARGUMENT,
                 "'fc.bias' has no value");
    assert_ok(
        restore_from(net, "fc.weight", "fc.bias", "other", BX_OPTS(module_state, .allow_unused = true)));
    assert_ok(restore_from(net, "fc.bias", NULL, "aux.bias",
                           BX_OPTS(module_state, .skip = (const char *[]){"fc", "aux"}, .skip_count = 2)));
    assert_error(restore_from(net, "fc.weight", NULL, NULL,
                              BX_OPTS(module_state, .skip = (const char *[]){"f"}, .skip_count = 1)),
                 BX_ERROR_FORMAT, "fc.bias");
    assert_elements(bx_forward(net, VECTOR(device, 1, 1)), 6);
}

TEST(a_load_that_runs_out_of_memory_changes_nothing) {
    bx_module *net = ready(classifier(), device), *other = ready(classifier(), device);
    SET_VARIABLE(net, "fc.weight", 7, 8);
    SET_VARIABLE(other, "fc.weight", 1, 2);
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_module_store(other, dict, NULL));
    bx_status status = BX_ERROR_MEMORY;
    for (long attempts = 0; status != BX_OK; attempts++) {
        assert_int_equal(status, BX_ERROR_MEMORY);
        assert_elements(bx_module_variable(net, "fc.weight"), 7, 8);
        bxi_fail_allocation_after(attempts);
        status = bx_module_restore(net, dict, NULL);
        bxi_fail_allocation_after(-1);
        bx_clear_error();
    }
    assert_elements(bx_module_variable(net, "fc.weight"), 1, 2);
    bx_dict_free(dict);
}

DEVICE_TEST(running_statistics_survive_a_file) {
    bx_module *norm = ready(bx_nn_batch_norm(1, NULL), device),
              *loaded = ready(bx_nn_batch_norm(1, NULL), device);
    bx_module_set_mode(norm, BX_MODE_TRAIN);
    bx_forward(norm, TENSOR(device, BX_SHAPE(2, 1), 0, 4));
    assert_refused(bx_forward(norm, TENSOR(device, BX_SHAPE(1, 1), 5)), BX_ERROR_SHAPE, "batch_norm");
    const char *path = test_temporary_path("norm.safetensors");
    assert_ok(bx_module_save(norm, path, NULL));
    assert_ok(bx_module_load(loaded, path, NULL));

    /* Overwriting the file leaves loaded weights alone. */
    FILE *file = fopen(path, "r+");
    require(file);
    assert_true(fprintf(file, "%1000s", "") > 0 && fclose(file) == 0);
    assert_elements(bx_module_variable(loaded, "running_mean"), 0.2);
    assert_elements(bx_module_variable(loaded, "running_var"), 1.7);
    assert_elements(bx_module_variable(loaded, "num_batches_tracked"), 1);
}

DEVICE_TEST(generators_are_saved_only_on_request) {
    bx_module *net = ready(classifier(), device), *resumed = scoped(classifier());
    bx_module_to_device(resumed, device);
    bx_module_set_mode(net, BX_MODE_TRAIN);
    bx_module_set_mode(resumed, BX_MODE_TRAIN);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(64, 2), 1);
    bx_forward(net, x);

    bx_dict *dict = bx_dict_new();
    assert_ok(bx_module_store(net, dict, NULL));
    assert_int_equal(bx_dict_count(dict), 2);
    assert_ok(bx_module_store(net, dict, BX_OPTS(module_state, .generators = true)));
    assert_ok(bx_module_restore(resumed, dict, NULL));
    bx_dict_free(dict);
    assert_identical(bx_forward(resumed, x), bx_forward(net, x));
}

TEST(a_shared_variable_is_saved_under_each_path_and_loads_from_any) {
    bx_module *dense = bx_nn_dense(2, 1, NULL);
    bx_module *net = scoped(bx_nn_parallel(BX_MODULES(bx_module_share(dense), dense), NULL));
    assert_ok(restore_from(net, "1.weight", "0.bias", NULL, NULL));
    assert_elements(bx_forward(net, VECTOR(device, 1, 1)), 12);
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_module_store(net, dict, NULL));
    assert_int_equal(bx_dict_count(dict), 4);
    assert_ok(bx_module_restore(net, dict, NULL));
    bx_dict_free(dict);
}
