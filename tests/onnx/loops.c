/* ONNX's control flow stays loops and branches in a plan. */
#include "support/tensors.h"

DEVICE_TEST(one_plan_serves_conditions_that_depend_on_the_data) {
    test_needs("ONNX");
    bx_module *model =
        bx_onnx_load(test_source_path("tests/data/onnx/loops.onnx"), BX_OPTS(onnx, .device = device));
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_tensor *x = VECTOR(device, 1, 2, 3), *y;
    assert_ok(bx_call(compiled, BX_LIST(x, TENSOR(device, BX_RANK0, 48)), &y));
    assert_elements(y, -1006, -2003, -3001);
    bx_list inputs = BX_LIST(x, TENSOR(device, BX_RANK0, 50));
    assert_ok(bx_call(compiled, inputs, &y));
    assert_elements(y, 1102, 2099, 3097);
    assert_ok(bx_forward_many(model, inputs, &y, 1));
    assert_elements(y, 1102, 2099, 3097);

    FILE *plan = tmpfile();
    assert_ok(bx_compiled_print(compiled, plan));
    require(ftell(plan) < 10000); /* unrolled, each of 1,000 steps would take a line */
    assert_int_equal(fclose(plan), 0);
    bx_compiled_free(compiled);
    bx_module_free(model);
}

/* Predictors take this status as their cue to run eagerly. */
TEST(branches_of_different_shapes_are_left_to_the_host) {
    test_needs("ONNX");
    bx_module *model = bx_onnx_load(test_source_path("tests/data/onnx/uneven.onnx"), NULL);
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_list inputs = BX_LIST(VECTOR(device, 1, 2, 3), bx_cast(TENSOR(device, BX_RANK0, 1), BX_BOOL));
    bx_tensor *y;
    assert_error(bx_call(compiled, inputs, &y), BX_ERROR_TRANSFORM, "eagerly");
    assert_ok(bx_forward_many(model, inputs, &y, 1));
    assert_elements(y, 1, 2, 3, 1, 2, 3);
    bx_compiled_free(compiled);
    bx_module_free(model);
}
