/* The recurrent operators as one op, against their unrolled form, which a `clip` that nothing reaches forces.
 */
#include "onnx/graphs.h"

static uint64_t run_layer(one_node node, double clip, bx_list inputs, bx_tensor **outputs) {
    node.attributes[3] = (attribute){"clip", .real = BX_SOME(clip)};
    bx_module *model = node_model(&node, inputs, bx_device_of(inputs.items[0]));
    uint64_t before = bx_launch_count();
    assert_ok(bx_forward_many(model, inputs, outputs, node.output_count));
    return bx_launch_count() - before;
}

static void check_layer(bx_device device, const char *type, int64_t gates, int64_t directions,
                        bool batch_first) {
    int64_t steps = 12, batch = 4, width = 3, rows = gates * width;
    one_node node = {type,
                     .attributes = {{"direction", .text = directions == 2 ? "bidirectional" : "reverse"},
                                    {"layout", .integer = BX_SOME(batch_first)},
                                    {gates == 3 ? "linear_before_reset" : "hidden_size",
                                     .integer = BX_SOME(gates == 3 ? 1 : (double)width)}},
                     .output_count = gates == 4 ? 3 : 2};
    bx_shape state = batch_first ? BX_SHAPE(batch, directions, width) : BX_SHAPE(directions, batch, width);
    bx_list inputs =
        BX_LIST(sample_tensor(device, batch_first ? BX_SHAPE(batch, steps, 2) : BX_SHAPE(steps, batch, 2), 1),
                sample_tensor(device, BX_SHAPE(directions, rows, 2), 2),
                sample_tensor(device, BX_SHAPE(directions, rows, width), 3),
                sample_tensor(device, BX_SHAPE(directions, 2 * rows), 4),
                TYPED_TENSOR(BX_I32, device, BX_SHAPE(batch), 12, 5, 1, 0), sample_tensor(device, state, 5),
                sample_tensor(device, state, 6));
    inputs.count -= gates != 4;
    bx_tensor *whole[3], *unrolled[3];
    assert_true(2 * run_layer(node, 0, inputs, whole) < run_layer(node, 1e30, inputs, unrolled));
    for (size_t i = 0; i < node.output_count; i++) assert_matches(whole[i], unrolled[i]);
}

DEVICE_TEST(one_op_gives_what_the_steps_do) {
    for (int variant = 0; variant < 2; variant++) {
        check_layer(device, "LSTM", 4, 2 - variant, variant);
        check_layer(device, "GRU", 3, 1 + variant, variant);
        check_layer(device, "RNN", 1, 2 - variant, variant);
    }
}
