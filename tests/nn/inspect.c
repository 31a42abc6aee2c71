/* Copies, inner activations, vectors of parameters, the search for a NaN, and L-BFGS. */
#include "support/tensors.h"

#include <math.h>

static bx_module *small_model(bx_device device, bx_tensor *(*activation)(bx_tensor *x)) {
    bx_module *twice = bx_nn_dense(3, 3, NULL);
    bx_module *model =
        bx_nn_chain(BX_MODULES(twice, bx_nn_batch_norm(3, NULL),
                               bx_named("bend", bx_nn_activation(activation)), bx_module_share(twice)));
    assert_ok(bx_module_init(model, 1));
    assert_ok(bx_module_to_device(model, device));
    return model;
}

DEVICE_TEST(a_copy_is_alike_and_outlives_its_original) {
    bx_module *model = small_model(device, bx_tanh);
    bx_module_set_mode(model, BX_MODE_TRAIN);
    bx_set_frozen(bx_module_variable(model, "1.bias"), true);
    bx_module *copy = bx_module_copy(model);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 3), 1), *expected = bx_forward(model, x);
    assert_int_equal(bx_module_parameter_count(copy), 18);
    assert_true(bx_is_frozen(bx_module_variable(copy, "1.bias")));
    assert_ok(bx_assign_vector(bx_module_parameters(model), bx_zeros(BX_SHAPE(18), BX_LIKE(x))));
    assert_elements(bx_sum(bx_abs(bx_forward(model, x)), NULL), 0);
    bx_module_free(model);
    assert_identical(bx_forward(copy, x), expected);
    bx_module_free(copy);
}

static void release_nothing(void *config) {
    (void)config;
}

TEST(zoo_models_are_copied_and_owners_of_resources_are_not) {
    bx_module *model = bx_model_new("squeezenet1_1", NULL), *copy = bx_module_copy(model);
    int64_t count = bx_module_parameter_count(model);
    bx_module_free(model);
    assert_int_equal(bx_module_parameter_count(copy), count);
    assert_ok(bx_module_init(copy, 1));
    assert_kind(bx_forward(copy, sample_tensor(device, BX_SHAPE(1, 3, 32, 32), 1)), BX_F32, device,
                BX_SHAPE(1, 1000));
    bx_module_free(copy);
    model = bx_module_new("Owner", BX_OPTS(module, .release = release_nothing));
    bx_scope scope = bx_scope_begin();
    copy = bx_module_copy(model);
    bx_scope_end(scope);
    assert_error(bx_module_check(copy), BX_ERROR_UNSUPPORTED, "Owner");
    bx_module_free(model);
    bx_module_free(copy);
}

DEVICE_TEST(inner_activations_have_gradients) {
    bx_module *model = small_model(device, bx_tanh);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 3), 1), *found[3];
    bx_tape *tape = bx_record(bx_module_parameters(model));
    assert_ok(bx_module_activations(model, BX_LIST(x), (const char *[]){"1", "bend", ""}, found, 3));
    assert_elements(bx_grad(bx_backward(tape, bx_sum(found[0], NULL)), bx_module_variable(model, "1.bias")),
                    4, 4, 4);
    assert_identical(found[1], bx_tanh(found[0]));
    assert_identical(found[2], bx_forward(model, x));
    assert_error(bx_module_activations(model, BX_LIST(x), (const char *[]){"bent"}, found, 1), BX_ERROR_INDEX,
                 "bent");
    bx_module_free(model);
}

TEST(a_vector_holds_tensors_of_any_layout) {
    bx_tensor *matrix = bx_transpose(TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4), 0, 1), *back[2];
    bx_list tensors = BX_LIST(matrix, bx_cast(VECTOR(device, 5), BX_F16));
    assert_elements(bx_to_vector(tensors), 1, 3, 2, 4, 5);
    assert_ok(bx_from_vector(bx_to_vector(tensors), tensors, back));
    assert_identical(back[0], matrix);
    assert_kind(back[1], BX_F16, device, BX_SHAPE(1));
    assert_error(bx_from_vector(matrix, tensors, back), BX_ERROR_SHAPE, "[2, 2]", "5 elements");
}

static void root_and_its_gradient(bx_list in, bx_tensor **out, void *context) {
    (void)context;
    bx_tensor *x = in.items[0];
    bx_tape *tape = bx_record(in);
    out[0] = bx_sum(bx_where(bx_greater(x, bx_scalar(0)), bx_sqrt(x), x), NULL);
    out[1] = bx_mul_scalar(bx_grad(bx_backward(tape, out[0]), x), 2);
}

static void call_compiled(bx_list in, bx_tensor **out, void *compiled) {
    bx_call(compiled, in, out);
}

DEVICE_TEST(a_nan_is_followed_to_its_source) {
    bx_module *model = small_model(device, bx_log);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(4, 3), 1), *out[2];
    assert_error(bx_find_nan(bx_module_function, model, BX_LIST(x), out, 1), BX_ERROR_NUMERIC, "bend",
                 "'log' made a NaN");
    assert_error(bx_find_nan(bx_module_function, model, BX_LIST(bx_mul_scalar(x, NAN)), out, 1),
                 BX_ERROR_NUMERIC, "input 0", "already");
    assert_ok(bx_find_nan(root_and_its_gradient, NULL, BX_LIST(VECTOR(device, 4)), out, 2));
    assert_elements(out[1], 0.5);
    assert_error(bx_find_nan(root_and_its_gradient, NULL, BX_LIST(VECTOR(device, 0)), out, 2),
                 BX_ERROR_NUMERIC, "gradient of 'sqrt'", "output 1");
    bx_compiled *compiled = bx_compile(root_and_its_gradient, NULL, 2, NULL);
    assert_error(bx_find_nan(call_compiled, compiled, BX_LIST(VECTOR(device, -1)), out, 2), BX_ERROR_NUMERIC,
                 "'sqrt' made", "output 1");
    bx_compiled_free(compiled);
    bx_module_free(model);
}

static bx_tensor *rosenbrock(void *x) {
    bx_tensor *head = bx_slice(x, 0, 0, -1, 1),
              *valley = bx_sub(bx_slice(x, 0, 1, BX_END, 1), bx_square(head));
    return bx_sum(bx_add(bx_mul_scalar(bx_square(valley), 100), bx_square(bx_add_scalar(head, -1))), NULL);
}

DEVICE_TEST(lbfgs_follows_rosenbrocks_valley) {
    bx_tensor *x = bx_variable(bx_cast(VECTOR(device, -1.2, 1, 0.5), BX_F64)),
              *unused = bx_variable(VECTOR(device, 7));
    assert_true(bx_item(bx_lbfgs(rosenbrock, x, BX_LIST(x, unused), BX_OPTS(lbfgs, .max_steps = 60))) <
                1e-12);
    assert_elements(bx_to_vector(BX_LIST(x, unused)), 1, 1, 1, 7);
    assert_refused(bx_lbfgs(rosenbrock, x, BX_LIST(VECTOR(device, 1)), NULL), BX_ERROR_ARGUMENT, "variable");
    bx_free(x);
    bx_free(unused);
}
