/* Groups and collectives. On a machine with one GPU, the GPU's cases take the path through the host. */
#include "dist/launch.h"
#include "dist/launcher.h"

#include <math.h>
#include <stdlib.h>

static void check_values(bx_dist *group, bx_device device, bx_dtype dtype) {
    double rank = bx_dist_rank(group);
    bx_tensor *x =
        bx_transpose(TYPED_TENSOR(dtype, device, BX_SHAPE(2, 2), rank, 1, 2 * rank, 7 - rank), 0, 1);
    bx_tensor *sum = bx_dist_all_reduce(group, x, BX_DIST_SUM), *all = bx_dist_all_gather(group, x);
    assert_kind(sum, dtype, device, BX_SHAPE(2, 2));
    assert_elements(sum, 3, 6, 3, 18);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MEAN), 1, 2, 1, 6);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MAX), 2, 4, 1, 7);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MIN), 0, 0, 1, 5);
    assert_elements(bx_dist_broadcast(group, x, 1), 1, 2, 1, 6);
    assert_kind(all, dtype, device, BX_SHAPE(3, 2, 2));
    assert_elements(all, 0, 0, 1, 7, 1, 2, 1, 6, 2, 4, 1, 5);
}

static void check_odd_inputs(bx_dist *group, bx_device device) {
    int rank = bx_dist_rank(group);
    const bx_tensor_opts *place = BX_OPTS(tensor, .device = device);
    assert_kind(bx_dist_all_gather(group, bx_zeros(BX_SHAPE(0, 2), place)), BX_F32, device,
                BX_SHAPE(3, 0, 2));
    assert_elements(bx_dist_all_reduce(group, bx_scalar(rank), BX_DIST_SUM), 3);
    assert_elements(
        bx_dist_all_reduce(group, TYPED_TENSOR(BX_BOOL, device, BX_SHAPE(2), rank == 1, 0), BX_DIST_MAX), 1,
        0);
    assert_elements(bx_dist_concat(group, bx_full(BX_SHAPE(rank, 1), rank, place)), 1, 2, 2);
    /* In bf16, 256 + 1 is 256. */
    assert_identical(
        bx_dist_all_reduce(group, TYPED_TENSOR(BX_BF16, device, BX_RANK0, rank == 1 ? 256 : 1), BX_DIST_SUM),
        TENSOR(device, BX_RANK0, 258));
}

static void check_refusals(bx_dist *group) {
    int rank = bx_dist_rank(group);
    bx_tensor *x = bx_ones(BX_SHAPE(rank ? 2 : 3), NULL);
    assert_refused(bx_dist_all_reduce(group, x, BX_DIST_SUM), BX_ERROR_SHAPE, "ranks disagree",
                   rank ? "a sum of f32 [2]" : "a sum of f32 [3]");
    assert_refused(bx_dist_broadcast(group, bx_scalar(1), rank), BX_ERROR_SHAPE, "a broadcast from rank");
    assert_null(bx_dist_join(NULL));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "already");
}

static void check_splitting(bx_dist *group) {
    int rank = bx_dist_rank(group);
    bx_dist *part = bx_dist_split(group, rank % 2);
    assert_int_equal(bx_dist_size(part), rank == 1 ? 1 : 2);
    assert_int_equal(bx_dist_rank(part), rank / 2);
    assert_int_equal(bx_dist_local_rank(part), rank);
    assert_elements(bx_dist_all_reduce(part, bx_scalar(10 + rank), BX_DIST_SUM), rank == 1 ? 11 : 22);
    assert_ok(bx_dist_leave(part));
}

DEVICE_TEST(collectives_give_every_rank_the_right_values) {
    int threads = bx_get_threads();
    bx_dist *group = ON_RANKS(3);
    if (!group) return;
    if (!getenv("OMP_NUM_THREADS")) assert_int_equal(bx_get_threads(), threads < 3 ? 1 : threads / 3);
    for (bx_dtype dtype = BX_F64; dtype < BX_BOOL; dtype++) check_values(group, device, dtype);
    check_odd_inputs(group, device);
    check_refusals(group);
    check_splitting(group);
    assert_ok(bx_dist_barrier(group));
    assert_ok(bx_dist_leave(group));
}

/* ---- Under transforms ---- */

static void use_each(bx_list inputs, bx_tensor **outputs, void *group) {
    bx_tensor *square = bx_square(inputs.items[0]);
    bx_tensor *gathered = bx_select(bx_dist_all_gather(group, square), 0, 1);
    bx_tensor *sum = bx_add(bx_dist_all_reduce(group, square, BX_DIST_SUM), bx_mul_scalar(gathered, 10));
    outputs[0] = bx_add(sum, bx_mul_scalar(bx_dist_broadcast(group, square, 0), 100));
}

static bx_tensor *weighed_by_rank(bx_tensor *x, void *group) {
    bx_tensor *y;
    use_each(BX_LIST(x), &y, group);
    return bx_mul_scalar(bx_sum(y, NULL), 1 + bx_dist_rank(group));
}

static bx_tensor *sum_of_gradient(bx_tensor *x, void *group) {
    return bx_sum(bx_gradient(weighed_by_rank, group, x), NULL);
}

static bx_tensor *greatest(bx_tensor *x, void *group) {
    return bx_sum(bx_dist_all_reduce(group, x, BX_DIST_MAX), NULL);
}

/* Rank 0 ignores the first sum and rank 1 the second, and both are alike: still none may be dropped. */
static void use_some(bx_list inputs, bx_tensor **outputs, void *group) {
    bx_tensor *sums[2];
    for (int i = 0; i < 2; i++)
        sums[i] = bx_dist_all_reduce(group, inputs.items[i * bx_dist_rank(group)], BX_DIST_SUM);
    outputs[0] = sums[1 - bx_dist_rank(group)];
}

DEVICE_TEST(collectives_work_under_every_transform) {
    bx_dist *group = ON_RANKS(2);
    if (!group) return;
    int rank = bx_dist_rank(group);
    bx_tensor *x = VECTOR(device, rank + 1, 3), *y, *tangent;
    double factor = rank ? 11 : 101;
    assert_elements(bx_gradient(weighed_by_rank, group, x), 3 * factor * 2 * (rank + 1), 3 * factor * 6);
    assert_elements(bx_gradient(sum_of_gradient, group, x), 6 * factor, 6 * factor);
    assert_refused(bx_gradient(greatest, group, x), BX_ERROR_TRANSFORM, "no gradient");
    assert_ok(bx_jvp(use_each, group, BX_LIST(x), BX_LIST(VECTOR(device, 1, 0)), &y, &tangent, 1));
    assert_elements(tangent, 101 * 2 + 11 * 4, 0);
    assert_ok(bx_vmap(use_each, group, BX_LIST(x), &y, 1, NULL));
    assert_elements(y, 101 + 11 * 4, 112 * 9);

    bx_compiled *each = bx_compile(use_each, group, 1, NULL), *some = bx_compile(use_some, group, 1, NULL);
    for (int i = 1; i <= 3; i++) {
        assert_ok(bx_call(each, BX_LIST(bx_mul_scalar(x, i)), &y));
        assert_elements(y, (101 + 11 * 4) * i * i, 112 * 9 * i * i);
        assert_ok(bx_call(some, BX_LIST(x, VECTOR(device, 10 * i, 0)), &y));
        assert_elements(y, rank ? 3 : 1 + 10 * i, rank ? 6 : 3);
    }
    assert_ok(bx_dist_leave(group));
    assert_error(bx_call(each, BX_LIST(x), &y), BX_ERROR_ARGUMENT, "left the group");
    bx_compiled_free(each);
    bx_compiled_free(some);
}

/* ---- Without a launcher ---- */

DEVICE_TEST(a_process_alone_is_a_group_of_one) {
    test_set_environment("BORAX_DIST_LIBRARY", test_temporary_path("absent.so"));
    test_set_environment("SLURM_STEP_NUM_TASKS", "1");
    bx_dist *group = bx_dist_join(NULL);
    assert_true(group && bx_dist_size(group) == 1 && bx_dist_rank(group) == 0);
    bx_tensor *x = VECTOR(device, 1, 2);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MEAN), 1, 2);
    assert_elements(bx_dist_concat(group, x), 1, 2);
    assert_kind(bx_dist_all_gather(group, x), BX_F32, device, BX_SHAPE(1, 2));
    bx_tape *tape = bx_record(BX_LIST(x));
    assert_elements(bx_grad(bx_dist_backward(group, tape, bx_mean(x, NULL), 2), x), 0.5, 0.5);

    assert_refused(bx_dist_broadcast(group, x, 1), BX_ERROR_ARGUMENT, "no rank 1 among 1");
    assert_refused(bx_dist_all_reduce(group, x, (bx_dist_reduction)9), BX_ERROR_ARGUMENT, "9 is not");
    assert_refused(bx_dist_all_reduce(group, bx_cast(x, BX_BOOL), BX_DIST_SUM), BX_ERROR_DTYPE, "bools");
    assert_refused(bx_dist_all_reduce(NULL, x, BX_DIST_MEAN), BX_ERROR_ARGUMENT, "group is NULL");
    assert_refused(bx_dist_concat(group, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_error(bx_grads_check(bx_dist_backward(group, NULL, x, -1)), BX_ERROR_ARGUMENT, "samples is -1");
    assert_null(bx_dist_split(group, -1));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "colour is -1");
    assert_null(bx_dist_join(BX_OPTS(dist, .timeout_seconds = -1)));
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "timeout is -1");
    assert_ok(bx_dist_leave(group));
}

TEST(cores_are_divided_among_the_ranks_that_may_use_them) {
    /* Two ranks share four cores, one has two more to itself, and one is on another machine. */
    bxi_placement all[] = {{0}, {0}, {0}, {3}};
    for (size_t core = 0; core < 6; core++) {
        for (int rank = 0; rank < 3; rank++)
            if ((core < 4) == (rank < 2)) CPU_SET(core, &all[rank].cores);
        CPU_SET(core, &all[3].cores);
    }
    for (int rank = 0; rank < 4; rank++) assert_true(bxi_share_of_cores(all, 4, rank) == (rank < 3 ? 2 : 6));
}

DEVICE_TEST(one_ranks_nan_reaches_every_extreme) {
    bx_dist *group = ON_RANKS(2);
    if (!group) return;
    bx_tensor *x = bx_dist_rank(group) ? VECTOR(device, NAN, 1, -2) : VECTOR(device, 1, NAN, -3);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MAX), NAN, NAN, -2);
    assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MIN), NAN, NAN, -3);
    assert_ok(bx_dist_leave(group));
}
