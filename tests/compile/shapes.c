/* A compiled function that meets many shapes. */
#include "nn/modules.h"

enum {
    TERMS = 128, /* too few for a GPU to split, which would take scratch memory in each plan */
    COLUMNS = 4096,
    WEIGHT_BYTES = sizeof(float) * TERMS * COLUMNS
};

/* A plan folds the doubling, and the CPU packs the result. */
static void project(bx_list inputs, bx_tensor **outputs, void *weight) {
    outputs[0] = bx_matmul(inputs.items[0], bx_add(weight, weight));
}

static void check_rows(bx_compiled *compiled, bx_tensor *weight, int64_t rows) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = bx_ones(BX_SHAPE(rows, TERMS), BX_OPTS(tensor, .device = bx_device_of(weight))), *got,
              *want;
    assert_ok(bx_call(compiled, BX_LIST(x), &got));
    project(BX_LIST(x), &want, weight);
    assert_identical(got, want);
    assert_ok(bx_scope_end(scope));
}

static bx_tensor *filled(double value, bx_device device) {
    return bx_full(BX_SHAPE(TERMS, COLUMNS), value, BX_OPTS(tensor, .device = device));
}

static uint64_t traces_of(bx_compiled *compiled) {
    bx_compiled_info info = {sizeof info};
    assert_ok(bx_compiled_describe(compiled, &info));
    return info.traces;
}

DEVICE_TEST(plans_share_what_they_fold_until_it_changes) {
    bx_tensor *weight = bx_variable(filled(1, device));
    bx_compiled *compiled = bx_compile(project, weight, 1, NULL);
    for (int call = 0; call < 2; call++) check_rows(compiled, weight, 32);
    size_t before = live_bytes(device);
    for (int64_t rows = 33; rows < 41; rows++) check_rows(compiled, weight, rows);
    assert_in_range(live_bytes(device), 0, before + WEIGHT_BYTES);
    for (int value = 2; value < 5; value++) {
        assert_ok(bx_assign(weight, filled(value, device)));
        for (int64_t rows = 32; rows < 41; rows += value) check_rows(compiled, weight, rows);
    }
    for (int64_t rows = 40; rows >= 32; rows--) check_rows(compiled, weight, rows);
    bx_compiled_free(compiled);
    bx_free(weight);
}

TEST(rare_shapes_run_eagerly_and_common_ones_get_plans) {
    bx_tensor *weight = bx_variable(filled(1, BX_CPU));
    bx_compiled *compiled = bx_compile(project, weight, 1, NULL);
    for (int64_t i = 0; i < 120; i++) check_rows(compiled, weight, 1 + i % 40);
    assert_int_equal(traces_of(compiled), 16);
    for (int64_t i = 0; i < 10; i++) check_rows(compiled, weight, 50);
    assert_int_equal(traces_of(compiled), 17);
    for (int64_t i = 0; i < 40; i++) check_rows(compiled, weight, i % 2 ? 51 : 60 + i);
    assert_int_equal(traces_of(compiled), 18);
    bx_set_deterministic(true);
    check_rows(compiled, weight, 52);
    bx_set_deterministic(false);
    assert_int_equal(traces_of(compiled), 19);
    bx_compiled_free(compiled);
    bx_free(weight);
}
