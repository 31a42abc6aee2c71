/* The array for a transform's results may be the one that holds its inputs, as a loop's state is. */
#include "support/tensors.h"

static void advance(bx_list inputs, bx_tensor **outputs, void *context) {
    (void)context;
    outputs[0] = bx_square(inputs.items[1]);
    outputs[1] = bx_mul(inputs.items[0], inputs.items[1]);
}

static void advance_op(const bx_op_call *call, bx_tensor **outputs) {
    advance(call->inputs, outputs, NULL);
}

DEVICE_TEST(results_may_replace_inputs) {
    bx_compiled *compiled = bx_compile(advance, NULL, 2, NULL);
    bx_op *op = bx_op_new("advance", BX_OPTS(op, .output_count = 2, .forward = advance_op));
    for (int way = 0; way < 6; way++) {
        bx_tensor *state[2] = {VECTOR(device, 2), VECTOR(device, 3)}, *unused[2];
        bx_list inputs = {2, state};
        if (way == 0) assert_ok(bx_call(compiled, inputs, state));
        if (way == 1) assert_ok(bx_checkpoint(advance, NULL, inputs, state, 2, NULL));
        if (way == 2) assert_ok(bx_vmap(advance, NULL, inputs, state, 2, NULL));
        if (way == 3) assert_ok(bx_op_apply(op, NULL, inputs, state));
        if (way == 4) assert_ok(bx_jvp(advance, NULL, inputs, inputs, state, unused, 2));
        if (way == 5) assert_ok(bx_vjp(advance, NULL, inputs, inputs, state, unused));
        assert_elements(bx_concat(inputs, 0), 9, 6);
    }
    bx_op_free(op);
    bx_compiled_free(compiled);
}

DEVICE_TEST(derivatives_may_replace_their_seeds) {
    bx_list inputs = BX_LIST(VECTOR(device, 2), VECTOR(device, 3));
    bx_tensor *tangents[2] = {VECTOR(device, 10), VECTOR(device, 1)}, *grads[2] = {tangents[0], tangents[1]};
    assert_ok(bx_jvp(advance, NULL, inputs, (bx_list){2, tangents}, NULL, tangents, 2));
    assert_elements(bx_concat((bx_list){2, tangents}, 0), 6, 32);
    assert_ok(bx_vjp(advance, NULL, inputs, (bx_list){2, grads}, NULL, grads));
    assert_elements(bx_concat((bx_list){2, grads}, 0), 3, 62);
}
