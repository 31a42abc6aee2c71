/* Values that stored files and seeds depend on, as release 1.0.0 gave them. */
#include "io/files.h"
#include "nn/modules.h"

#include "base/hash.h"

TEST(the_stored_hash_keeps_its_values) {
    assert_int_equal(bxi_stored_hash(BYTES(""), 0), 0U);
    assert_int_equal(bxi_stored_hash(BYTES("fc.weight"), 42), 0xbc9fdb558160c900U);
    assert_int_equal(bxi_stored_hash(BYTES("layer1.0.conv1.weight"), 84), 0x26ba183d96233f0cU);
    assert_int_equal(bxi_stored_hash(BYTES("12345678"), 126), 0x28b4495243d63b73U);
}

TEST(a_seed_gives_the_weights_that_it_gave) {
    bx_module *model = scoped(bx_model_new("lenet", BX_OPTS(model, .seed = 7)));
    assert_true(nth_value(bx_module_variable(model, "conv1.weight"), 3) == -0x1.177f6p-6);
    assert_true(nth_value(bx_module_variable(model, "fc1.weight"), 3) == -0x1.36552p-6);
    assert_true(nth_value(bx_module_variable(model, "fc3.weight"), 3) == -0x1.e73934p-5);
}
