/* Which name or layer an error is about, and which keys a checkpoint's are. */
#include "nn/modules.h"

#include "base/object.h"

static bx_tensor *mistyped_variable(bx_module *self, bx_tensor *x) {
    bx_tensor *weight = bx_module_variable(self, "fc.wieght");
    return bx_linear(x, weight, bx_module_variable(self, "shift"));
}

static bx_tensor *mistyped_child(bx_module *self, bx_tensor *x) {
    return bx_forward(bx_module_child(self, "block.0"), x);
}

static bx_tensor *wrong_shapes(bx_module *self, bx_tensor *x) {
    return bx_add(bx_forward(bx_module_child(self, "fc"), x), x);
}

static bx_tensor *wrong_shape_for_held_layer(bx_module *self, bx_tensor *x) {
    return bx_forward(bx_module_child(self, "blocks.0"), x);
}

static bx_module *block(bx_tensor *(*forward)(bx_module *self, bx_tensor *x)) {
    bx_module *self = bx_module_new("Gate", BX_OPTS(module, .forward = forward));
    bx_module_add(self, "fc", bx_nn_dense(2, 3, NULL));
    return bx_module_add(self, "blocks",
                         bx_module_add(bx_module_new("List", NULL), NULL, bx_nn_dense(5, 5, NULL)));
}

TEST(a_mistyped_name_is_told_with_the_nearest) {
    bx_tensor *x = bx_ones(BX_SHAPE(1, 2), NULL);
    assert_refused(bx_forward(ready(block(mistyped_variable), device), x), BX_ERROR_ARGUMENT,
                   "Gate has no variable 'fc.wieght': did you mean 'fc.weight'?");
    bx_module *model = ready(block(mistyped_child), device);
    assert_refused(bx_forward(model, x), BX_ERROR_ARGUMENT, "no layer 'block.0': did you mean 'blocks.0'?");
    assert_refused(bx_forward(bx_module_child(model, "head"), x), BX_ERROR_ARGUMENT, "no layer 'head'");
    assert_error(bx_set_frozen(bx_module_variable(model, "fc.bais"), true), BX_ERROR_ARGUMENT, "'fc.bias'?");
    assert_error(bx_module_replace(model, "FC", bx_nn_identity()), BX_ERROR_INDEX, "did you mean 'fc'?");
}

static bx_tensor *mistyped_bias(bx_module *self, bx_tensor *x) {
    return bx_linear(x, bx_module_variable(self, "fc.weight"), bx_module_variable(self, "fc.bais"));
}

static bx_tensor *optional_second_bias(bx_module *self, bx_tensor *x) {
    bx_tensor *second = bx_module_variable(self, "fc.bias2");
    return bx_linear(x, bx_module_variable(self, "fc.weight"),
                     second ? second : bx_module_variable(self, "fc.bias"));
}

TEST(a_mistyped_optional_variable_is_not_taken_as_absent) {
    bx_tensor *x = bx_ones(BX_SHAPE(1, 2), NULL);
    bx_module *model = ready(block(mistyped_bias), device);
    require(bx_module_variable(model, "fc.bias"));
    assert_refused(bx_forward(model, x), BX_ERROR_ARGUMENT, "no variable 'fc.bais': did you mean 'fc.bias'?");
    assert_ok(bx_status_of(bx_forward(ready(block(optional_second_bias), device), x)));
}

TEST(a_layers_own_look_for_a_bias_is_not_blamed) {
    bx_module *norm = ready(bx_nn_layer_norm(BX_SHAPE(2), BX_OPTS(nn_norm, .no_bias = true)), device);
    bx_neg(NULL);
    bx_clear_error();
    bx_tensor *y = bx_add(bx_forward(norm, bx_ones(BX_SHAPE(1, 2), NULL)), NULL);
    bx_clear_error();
    assert_string_equal(bx_error_of(y), "add: a required tensor is NULL");
}

TEST(a_shape_error_names_the_layer) {
    bx_tensor *x = bx_ones(BX_SHAPE(1, 2), NULL);
    assert_refused(bx_forward(ready(block(wrong_shapes), device), x), BX_ERROR_SHAPE, "Gate: add: ");
    bx_module *chain = ready(bx_nn_chain(BX_MODULES(bx_nn_identity(), block(wrong_shapes))), device);
    assert_refused(bx_forward(chain, x), BX_ERROR_SHAPE, "1: add: ", "(in Gate)");
    chain = ready(bx_nn_chain(BX_MODULES(bx_named("gate", block(wrong_shape_for_held_layer)))), device);
    assert_refused(bx_forward(chain, x), BX_ERROR_SHAPE, "gate.blocks.0: linear: ", "(in Dense)");
}

static bx_module *layers(int64_t width, uint64_t seed) {
    bx_module *model = scoped(bx_nn_chain(BX_MODULES(bx_named("fc", bx_nn_dense(2, width, NULL)))));
    assert_ok(bx_module_init(model, seed));
    return model;
}

static void store(bx_dict *dict, const char *prefix, bx_module *model) {
    assert_ok(bx_module_store(model, dict, BX_OPTS(module_state, .prefix = prefix)));
}

static void assert_same_weight(bx_module *model, bx_module *expected) {
    assert_identical(bx_module_variable(model, "fc.weight"), bx_module_variable(expected, "fc.weight"));
}

TEST(keys_load_under_any_one_prefix_that_fits) {
    static const char *const prefixes[] = {"model.", "module.net.backbone.", "model._orig_mod.", "module."};
    for (size_t i = 0; i < BXI_COUNT(prefixes); i++) {
        bx_module *saved = layers(3, 1), *model = layers(3, 2);
        bx_dict *dict = bx_dict_new();
        store(dict, "wider.", layers(4, 3));
        store(dict, prefixes[i], saved);
        bx_dict_set(dict, "criterion.weight", VECTOR(device, 1, 2));
        assert_ok(bx_module_restore(model, dict, NULL));
        assert_same_weight(model, saved);
        bx_dict_free(dict);
    }
}

TEST(two_prefixes_that_fit_are_both_named) {
    bx_module *student = layers(3, 1), *model = layers(3, 2);
    bx_dict *dict = bx_dict_new();
    store(dict, "teacher.", layers(3, 3));
    store(dict, "student.", student);
    assert_error(bx_module_restore(model, dict, NULL), BX_ERROR_FORMAT, "'teacher.' and 'student.'");
    assert_ok(bx_module_restore(model, dict, BX_OPTS(module_state, .prefix = "student.")));
    assert_same_weight(model, student);
    assert_error(bx_module_restore(layers(4, 1), dict, NULL), BX_ERROR_FORMAT, "teacher.fc.weight is [3, 2]");
    /* Keys that are the model's as they stand are never passed over for a copy. */
    store(dict, "", layers(3, 4));
    assert_error(bx_module_restore(model, dict, NULL), BX_ERROR_FORMAT, "unused: teacher.fc.weight");
    bx_dict_free(dict);
}

TEST(weight_norm_loads_from_parametrizations) {
    bx_module *model = scoped(
        bx_nn_chain(BX_MODULES(bx_named("fc", bx_nn_weight_norm(bx_nn_dense(2, 1, NULL), "weight", 0)))));
    bx_dict *dict = bx_dict_new();
    bx_dict_set(dict, "model.fc.bias", VECTOR(device, 1));
    bx_dict_set(dict, "model.fc.parametrizations.weight.original0", TENSOR(device, BX_SHAPE(1, 1), 10));
    bx_dict_set(dict, "model.fc.parametrizations.weight.original1", TENSOR(device, BX_SHAPE(1, 2), 3, 4));
    assert_ok(bx_module_restore(model, dict, NULL));
    assert_elements(bx_forward(model, TENSOR(device, BX_SHAPE(1, 2), 1, 1)), 15);
    bx_dict_free(dict);
}
