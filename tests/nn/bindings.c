/* What bindings for other languages rely on. */
#include "support/tensors.h"

#include <string.h>

static void count_release(void *count) {
    ++*(int *)count;
}

static bx_tensor *negate(bx_tensor *x, void *context) {
    (void)context;
    return bx_neg(x);
}

DEVICE_TEST(printing_to_a_string) {
    bx_tensor *x = bx_arange(0, 3, 1, BX_OPTS(tensor, .device = device));
    bx_string *text = bx_print_to_string(x, NULL);
    assert_non_null(strstr(bx_string_text(text), "[0, 1, 2]\n"));
    bx_string_free(text);

    bx_module *layer = bx_nn_dense(3, 2, NULL);
    assert_ok(bx_module_to_device(layer, device));
    text = bx_module_summary_to_string(layer, BX_LIST(x), NULL);
    assert_non_null(strstr(bx_string_text(text), "Dense"));
    bx_string_free(text);
    bx_module_free(layer);

    assert_null(bx_compiled_print_to_string(NULL));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "is NULL");
}

TEST(a_copy_of_a_module_puts_off_the_release) {
    int released = 0;
    bx_module *layer = bx_nn_function(negate, &released);
    assert_ok(bx_module_on_free(layer, count_release, &released));
    bx_module *copy = bx_module_copy(layer);
    bx_module_free(layer);
    assert_int_equal(released, 0);
    bx_module_free(copy);
    assert_int_equal(released, 1);
}

TEST(each_release_is_called_once) {
    int released = 0;
    bx_compiled *compiled = bx_compile(bx_module_function, NULL, 1, NULL);
    bx_tensor *weight = bx_variable(bx_ones(BX_SHAPE(2), NULL));
    bx_optimizer *optimizer = bx_optimizer_new(BX_RULE_SGD, BX_LIST(weight), NULL);
    bx_dataset *set = bx_dataset_from_tensors(BX_LIST(bx_ones(BX_SHAPE(2), NULL)), NULL);
    assert_ok(bx_compiled_on_free(compiled, count_release, &released));
    assert_ok(bx_compiled_on_free(compiled, count_release, &released));
    assert_ok(bx_optimizer_on_free(optimizer, count_release, &released));
    assert_ok(bx_dataset_on_free(set, count_release, &released));
    assert_int_equal(released, 0);
    bx_compiled_free(compiled);
    bx_optimizer_free(optimizer);
    bx_dataset_free(set);
    bx_free(weight);
    assert_int_equal(released, 4);

    assert_error(bx_compiled_on_free(NULL, count_release, &released), BX_ERROR_ARGUMENT, "is NULL");
    assert_int_equal(released, 5);
}

TEST(a_kept_tape_outlives_its_scope) {
    bx_tensor *x = bx_full(BX_RANK0, 3, NULL);
    bx_scope scope = bx_scope_begin();
    bx_tape *tape = bx_tape_keep(bx_record(BX_LIST(x)));
    assert_ok(bx_scope_end(scope));
    assert_true(bx_item(bx_grad(bx_backward(tape, bx_square(x)), x)) == 6);
    bx_tape_free(tape);
}
