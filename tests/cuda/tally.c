/* Scatters that add floats as fixed-point numbers, on values that no one scale can hold. */
#include "support/tensors.h"

#include <math.h>

enum {
    TARGETS = 9,
    KINDS = 3 /* of update to each target */
};

/* Each target gets its three updates `repeats` times over. */
static void check_sums(bx_device device, int64_t repeats) {
    const double many = (double)repeats;
    static const double updates[TARGETS][KINDS] = {
        {0x1p100, 0x1p-100, -0x1p100},
        {0x1p-140, 0x1p-149, 0},
        {3, 0x1p-20, -1},
        {INFINITY, 1, 2},
        {INFINITY, -INFINITY, 2},
        {1, NAN, 2},
        {-INFINITY, 0x1p-60, 0},
        {0x1p-60, 0x1p-70, 0},
        {0, 0, 0},
    };
    bx_tensor *values = bx_from_host(updates, BX_SHAPE(TARGETS * KINDS), BX_OPTS(tensor, BX_F64, device));
    int64_t targets[TARGETS * KINDS];
    for (int i = 0; i < TARGETS * KINDS; i++) targets[i] = i / KINDS;
    bx_tensor *indices = bx_from_host(targets, BX_SHAPE(TARGETS * KINDS), BX_OPTS(tensor, BX_I64, device));
    bx_tensor *sums = bx_index_add(bx_zeros(BX_SHAPE(TARGETS), BX_OPTS(tensor, BX_F32, device)),
                                   bx_tile(indices, BX_SHAPE(repeats)),
                                   bx_tile(bx_cast(values, BX_F32), BX_SHAPE(repeats)), 0);
    const double expected[TARGETS] = {many * 0x1p-100,
                                      many * (0x1p-140 + 0x1p-149),
                                      many * (2 + 0x1p-20),
                                      INFINITY,
                                      NAN,
                                      NAN,
                                      -INFINITY,
                                      many * (0x1p-60 + 0x1p-70),
                                      0};
    for (int64_t i = 0; i < TARGETS; i++) {
        double sum = bx_item(bx_select(sums, 0, i));
        assert_true(sum == expected[i] || (isnan(sum) && isnan(expected[i])));
    }
}

GPU_TEST(a_block_adds_huge_tiny_and_non_finite_updates_exactly) {
    check_sums(device, 4);
}

GPU_TEST(a_grid_adds_huge_tiny_and_non_finite_updates_exactly) {
    check_sums(device, 4096);
}

GPU_TEST(a_tally_reports_an_index_out_of_range) {
    for (int64_t count = 100; count <= 10000; count *= 100) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *indices = bx_arange(0, (double)count, 1, BX_OPTS(tensor, BX_I64, device));
        bx_index_add(bx_zeros(BX_SHAPE(count - 1), BX_OPTS(tensor, BX_F32, device)), indices, bx_scalar(1),
                     0);
        assert_int_equal(bx_synchronize(device), BX_ERROR_INDEX);
        bx_scope_end(scope);
    }
}
