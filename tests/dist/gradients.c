/* Data-parallel steps, compared with one process that has the whole batch. */
#include "data_loading/images.h"
#include "dist/collectives.h"
#include "dist/launcher.h"
#include "nn/modules.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct learner {
    bx_dist *group; /* NULL for the reference */
    bx_module *model;
    bx_optimizer *optimizer;
} learner;

static learner new_learner(bx_dist *group, bx_device device) {
    bx_module *model =
        bx_nn_chain(BX_MODULES(bx_nn_conv(2, 3, BX_SHAPE(2, 2), NULL, NULL), bx_nn_batch_norm(3, NULL),
                               bx_nn_activation(bx_tanh), bx_nn_conv(3, 4, BX_SHAPE(2, 2), NULL, NULL),
                               bx_nn_flatten(), bx_nn_batch_norm(4, NULL), bx_nn_dense(4, 3, NULL)));
    bx_module_declare(model, "unused", BX_SHAPE(2), BX_OPTS(module_declare, .init = BX_INIT(CONSTANT)));
    bx_module_to_dtype(scoped(model), BX_F64);
    bx_module_to_device(model, device);
    bx_module_init(model, (uint64_t)bx_dist_rank(group));
    bx_module_set_mode(model, BX_MODE_TRAIN);
    if (group) {
        assert_ok(bx_dist_share_module(group, model));
        assert_ok(bx_dist_sync_batch_norm(group, model));
    }
    return (learner){
        group, model,
        bx_optimizer_new(BX_RULE_SGD, bx_module_parameters(model), BX_OPTS(optimizer, .lr = 0.1))};
}

static void step(bx_list batch, bx_tensor **outputs, void *context) {
    const learner *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    bx_tensor *loss =
        bx_mean(bx_square(bx_sub(bx_forward(self->model, batch.items[0]), batch.items[1])), NULL);
    bx_optimizer_step(self->optimizer,
                      self->group ? bx_dist_backward(self->group, tape, loss, bx_dim(batch.items[0], 0))
                                  : bx_backward(tape, loss));
    outputs[0] = loss;
}

/* Of 5 samples, the last rank has none in odd steps, unless it is the only one. */
static bx_tensor *own_part(const bx_dist *group, bx_tensor *whole, int step_number) {
    int rank = bx_dist_rank(group), size = bx_dist_size(group),
        holders = size - (step_number % 2 && size > 1);
    if (rank >= holders) return bx_slice(whole, 0, 0, 0, 1);
    return bx_slice(whole, 0, 5 * rank / holders, 5 * (rank + 1) / holders, 1);
}

static void assert_overlaps(bx_compiled *compiled) {
    char *plan = NULL;
    size_t size = 0;
    FILE *stream = open_memstream(&plan, &size);
    assert_ok(bx_compiled_print(compiled, stream));
    require(fclose(stream) == 0);
    const char *first = strstr(plan, "all_reduce_start"), *later = first ? strstr(first, "conv") : NULL;
    bool overlaps = later && later < strstr(plan, "all_reduce_finish");
    free(plan);
    assert_true(overlaps);
}

/* Eager steps, and then compiled ones. Returns the launches in the last. */
static uint64_t follow_one_process(bx_dist *group, bx_device device) {
    learner shared = new_learner(group, device), alone = new_learner(NULL, device);
    bx_compiled *compiled = bx_compile(step, &shared, 1, NULL);
    uint64_t launches = 0;
    for (int i = 0; i < 8; i++) {
        bx_scope scope = bx_scope_begin();
        bx_tensor *x = bx_cast(sample_tensor(device, BX_SHAPE(5, 2, 3, 3), (uint64_t)i), BX_F64), *loss;
        bx_tensor *y = bx_cast(sample_tensor(device, BX_SHAPE(5, 3), (uint64_t)i + 100), BX_F64);
        step(BX_LIST(x, y), &loss, &alone);
        bx_list part = BX_LIST(own_part(group, x, i), own_part(group, y, i));
        launches = bx_launch_count();
        if (i < 2)
            step(part, &loss, &shared);
        else
            bx_call(compiled, part, &loss);
        launches = bx_launch_count() - launches;
        assert_ok(bx_scope_end(scope));
    }
    bx_list got = bx_module_variables(shared.model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    bx_list expected = bx_module_variables(alone.model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    for (size_t i = 0; i < got.count; i++) {
        assert_true(bx_item(bx_max(bx_abs(bx_sub(got.items[i], expected.items[i])), NULL)) < 1e-10);
        assert_identical(got.items[i], bx_dist_broadcast(group, got.items[i], 0));
    }
    assert_overlaps(compiled);
    bx_compiled_free(compiled);
    bx_optimizer_free(shared.optimizer);
    bx_optimizer_free(alone.optimizer);
    return launches;
}

DEVICE_TEST(three_ranks_follow_one_process_in_a_loop) {
    bx_dist *group = ON_RANKS(3, .bucket_bytes = 200);
    if (!group) return;
    follow_one_process(group, device);
    assert_ok(bx_dist_leave(group));
}

static void check_uneven_gradients(bx_dist *group, bx_device device) {
    bx_tensor *samples = bx_dist_rank(group) ? VECTOR(device, 4, 5) : VECTOR(device, 1, 2, 3);
    bx_tensor *w = VECTOR(device, 1), *half = bx_cast(w, BX_BF16);
    bx_tape *tape = bx_record(BX_LIST(w, half));
    bx_tensor *loss = bx_mean(bx_add(bx_mul(w, samples), half), NULL);
    bx_grads *grads = bx_dist_backward(group, tape, loss, bx_numel(samples));
    assert_elements(bx_grad(grads, w), 3);
    assert_kind(bx_grad(grads, half), BX_BF16, device, BX_SHAPE(1));
    assert_elements(bx_grad(grads, half), 1);
}

/* With a batch of 2 on each rank, rank 1's last one is empty. */
static void check_uneven_score(bx_dist *group, bx_device device) {
    bx_module *model = ready(bx_nn_dense(1, 2, NULL), device);
    SET_VARIABLE(model, "weight", 0, 0);
    SET_VARIABLE(model, "bias", 1, 0);
    bx_dataset *set = bx_dataset_from_tensors(
        BX_LIST(bx_ones(BX_SHAPE(5, 1), NULL), TYPED_TENSOR(BX_I64, BX_CPU, BX_SHAPE(5), 0, 1, 1, 1, 1)),
        NULL);
    for (int64_t batch = 2; batch <= 3; batch++) {
        bx_score score = {sizeof score};
        assert_ok(bx_evaluate(model, set, &score, BX_OPTS(evaluate, .batch = batch, .group = group)));
        assert_true(score.samples == 5 && score.top1 == 0.2);
    }
    bx_dataset_free(set);
}

static void check_sharing(bx_dist *group, bx_device device) {
    bx_module *dropout = ready(bx_nn_dropout(0.5, NULL), device);
    assert_ok(bx_dist_share_module(group, dropout));
    bx_module_set_mode(dropout, BX_MODE_TRAIN);
    bx_tensor *masks = bx_dist_all_gather(
        group, bx_forward(dropout, bx_ones(BX_SHAPE(64), BX_OPTS(tensor, .device = device))));
    assert_true(bx_item(bx_all(bx_equal(bx_select(masks, 0, 0), bx_select(masks, 0, 1)), NULL)) == 0);
    assert_error(bx_dist_share_module(group, ready(bx_nn_dense(2, 2 + bx_dist_rank(group), NULL), device)),
                 BX_ERROR_SHAPE, "ranks disagree", "2 variables");
}

static void check_synchronising_after_compiling(bx_dist *group, bx_device device) {
    bx_module *norm = ready(bx_nn_batch_norm(1, NULL), device);
    bx_module_set_mode(norm, BX_MODE_TRAIN);
    bx_compiled *compiled = bx_compile(bx_module_function, norm, 1, NULL);
    double sign = bx_dist_rank(group) ? 1 : -1;
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 1), 1e4 + sign * 10, 1e4 + sign * 70), *y;
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    assert_elements(y, -sign, sign);
    assert_ok(bx_dist_sync_batch_norm(group, norm));
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    assert_elements(y, sign * 0.2, sign * 1.4);
    bx_compiled_free(compiled);
}

DEVICE_TEST(two_ranks_count_each_sample_once) {
    bx_dist *group = ON_RANKS(2, .bucket_bytes = 200);
    if (!group) return;
    check_uneven_gradients(group, device);
    check_uneven_score(group, device);
    check_sharing(group, device);
    check_synchronising_after_compiling(group, device);
    follow_one_process(group, device);
    assert_ok(bx_dist_leave(group));
}

/* ---- NCCL ---- */

GPU_TEST(nccl_runs_inside_the_graph_of_a_step) {
    bx_dist *group = ON_RANKS(1, .bucket_bytes = 200);
    if (!group) return;
    collect_log();
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++) {
        bx_tensor *x = TYPED_TENSOR(dtype, device, BX_SHAPE(3), 1, 0, 1);
        assert_elements(bx_dist_all_reduce(group, x, BX_DIST_MAX), 1, 0, 1);
        assert_elements(bx_dist_broadcast(group, x, 0), 1, 0, 1);
        assert_elements(bx_dist_all_gather(group, x), 1, 0, 1);
    }
    assert_int_equal(times_logged("go through NCCL"), 1);
    /* The graph, and the copies of its two inputs and its output. */
    assert_in_range(follow_one_process(group, device), 1, 4);
    assert_ok(bx_dist_leave(group));
}

GPU_TEST(a_gpu_message_that_never_ends_times_out) {
    if (!is_a_rank()) {
        outcome result = rerun_on_ranks(1, __func__, device);
        if (!strstr(result.out, "NCCL: timed out after 0.3 s")) test_fail("%s%s", result.out, result.err);
        return;
    }
    bx_dist *group = bx_dist_join(BX_OPTS(dist, .timeout_seconds = 0.3));
    bxi_start_sum(group, VECTOR(device, 1, 2));
    assert_ok(bx_scope_status());
    for (int i = 0; i < 200 && bx_synchronize(device) == BX_OK; i++) usleep(50 * 1000);
    assert_int_equal(bx_scope_status(), BX_ERROR_NETWORK);
    puts(bx_last_error());
    (void)fflush(stdout);
    /* The GPU stays cut off, which the runner would take for a failure. */
    _exit(0);
}
