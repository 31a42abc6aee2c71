/* `mpirun borax train`, and what happens when a rank fails. */
#include "data_loading/images.h"
#include "dist/launcher.h"
#include "tasks/scenes.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void assert_same_weights(const char *path, const char *expected_path) {
    bx_dict *got = bx_read_safetensors(test_temporary_path(path), NULL);
    bx_dict *expected = bx_read_safetensors(test_temporary_path(expected_path), NULL);
    assert_true(got && bx_dict_count(got) == bx_dict_count(expected) && bx_dict_count(got) > 0);
    for (size_t i = 0; i < bx_dict_count(got); i++) {
        const char *name = bx_dict_name(got, i);
        double error =
            bx_item(bx_max(bx_abs(bx_sub(bx_dict_get(got, name), bx_dict_get(expected, name))), NULL));
        if (!(error <= 1e-8)) test_fail("%s is off by %g", name, error);
    }
    bx_dict_free(got);
    bx_dict_free(expected);
}

/* ---- The command ---- */

#define TRAIN(folder)                                                                                        \
    "train", "--model", "lenet", "--data", "shades", "--out", folder, "--epochs", "2", "--batch", "7",       \
        "--precision", "f64", "--device", bx_device_name(device)

DEVICE_TEST(the_command_trains_as_one_process_would) {
    put_class("shades/dark", 12, 100);
    put_class("shades/light", 13, 140);
    outcome shared = MPIRUN(2, "borax", TRAIN("shared")), alone = BORAX(TRAIN("alone"), "--threads", "1");
    assert_prints(shared, "epoch 2/2");
    assert_int_equal(count_lines(shared.out), 2);
    assert_int_equal(count_occurrences(shared.err, "training lenet"), 1);
    assert_non_null(strstr(shared.err, "2 ranks"));
    assert_same_weights("shared/model.safetensors", "alone/model.safetensors");
    /* The first epoch's losses and accuracies, up to its speed. */
    const char *validation = strstr(alone.out, "validation"),
               *figures_end = validation ? strchr(validation, '%') : NULL;
    require(figures_end);
    assert_memory_equal(shared.out, alone.out, (size_t)(figures_end - alone.out));

    outcome refused = MPIRUN(2, "borax", TRAIN("alone"));
    assert_int_equal(refused.status, 1);
    assert_int_equal(count_occurrences(refused.err, "borax: rank 0: alone already has"), 1);
    assert_int_equal(count_occurrences(refused.err, "already has"), 1);
}

#define TRAIN_ON(data, model, folder)                                                                        \
    "train", "--model", model, "--from-scratch", "--data", data, "--out", folder, "--epochs", "1",           \
        "--batch", "5", "--sync-batch-norm", "--eager", "--precision", "f64", "--device",                    \
        bx_device_name(device)

/* The ranks' parts of a batch differ in size, and each scores its own images against their own masks. */
DEVICE_TEST(every_task_trains_and_scores_as_one_process_would) {
    put_values_table(16);
    put_squares("squares", 12, 255);
    static const char *const runs[][2] = {{"values.csv", "lenet"}, {"squares", "lenet"}};
    for (size_t i = 0; i < sizeof runs / sizeof *runs; i++) {
        outcome shared = MPIRUN(2, "borax", TRAIN_ON(runs[i][0], runs[i][1], "shared"), "--overwrite");
        outcome alone = BORAX(TRAIN_ON(runs[i][0], runs[i][1], "alone"), "--overwrite", "--threads", "1");
        assert_prints(shared, "validation");
        assert_same_weights("shared/model.safetensors", "alone/model.safetensors");
        const char *speed = strstr(alone.out, " images/s");
        require(speed);
        while (speed[-1] != ' ') speed--;
        assert_memory_equal(shared.out, alone.out, (size_t)(speed - alone.out));
    }
}

TEST(a_launch_without_mpi_says_what_to_install) {
    test_set_environment("SLURM_STEP_NUM_TASKS", "2");
    test_set_environment("BORAX_DIST_LIBRARY", test_temporary_path("absent.so"));
    assert_fails(BORAX(TRAIN("run")), 1, "need MPI", "install", "absent.so");
}

TEST(the_data_parallel_example_ends_alike_on_any_number_of_ranks) {
    test_set_environment("CUDA_VISIBLE_DEVICES", "");
    outcome alone = run_program("example-data_parallel", (const char *[]){NULL});
    assert_prints(alone, "ranks: 1, loss 0.1");
    assert_prints(run_on_ranks(3, "example-data_parallel", (const char *[]){NULL}), "ranks: 3,",
                  strchr(alone.out, ','));
}

/* ---- Failures. The ranks run in the launching test's folder. ---- */

#define FATE "BORAX_TEST_FATE"

/* Rank 1 meets its fate after the first step. */
static bool meet_fate(const bx_progress *progress, void *group) {
    const char *fate = getenv(FATE);
    if (!fate || bx_dist_rank(group) != 1 || progress->stage != BX_STAGE_TRAINING) return true;
    if (!strcmp(fate, "exit")) _exit(3);
    if (!strcmp(fate, "stall")) pause();
    return strcmp(fate, "stop") != 0;
}

static bx_status train_small_model(bx_dist *group, bx_device device, const char *folder) {
    bx_module *model = scoped(bx_nn_chain(BX_MODULES(bx_nn_dense(3, 4, BX_OPTS(nn_layer, .no_bias = true)),
                                                     bx_nn_batch_norm(4, NULL), bx_nn_activation(bx_tanh),
                                                     bx_nn_dense(4, 2, NULL))));
    bx_module_to_dtype(model, BX_F64);
    bx_module_to_device(model, device);
    bx_module_init(model, (uint64_t)bx_dist_rank(group));
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(20, 3), 1);
    bx_dataset *set = bx_dataset_from_tensors(
        BX_LIST(x, bx_cast(bx_greater(bx_select(x, 1, 0), bx_scalar(0)), BX_I64)), NULL);
    bx_status status = bx_train(model, set, set, folder,
                                BX_OPTS(train, .epochs = 2, .batch = 5, .lr = 0.05,
                                        .checkpoint_seconds = 1e-9, .resume = true, .progress = meet_fate,
                                        .context = group, .group = group, .sync_batch_norm = true));
    bx_dataset_free(set);
    return status;
}

static void train_as_a_rank(bx_device device) {
    const char *fate = getenv(FATE);
    bx_dist *group = bx_dist_join(BX_OPTS(dist, .timeout_seconds = fate && !strcmp(fate, "stall") ? 2 : 60));
    printf("process %d\n", getpid());
    (void)fflush(stdout);
    bx_status status = train_small_model(group, device, "run");
    if (status == BX_OK) {
        assert_ok(bx_dist_leave(group));
        return;
    }
    printf("rank %d: %s\n", bx_dist_rank(group), bx_last_error());
    (void)fflush(stdout);
    _exit(1);
}

static bool is_running(long process) {
    char path[64], state = 'Z';
    (void)snprintf(path, sizeof path, "/proc/%ld/stat", process);
    FILE *file = fopen(path, "re");
    if (!file) return false;
    bool has_state = fscanf(file, "%*s %*s %c", &state) == 1;
    (void)fclose(file);
    return has_state && state != 'Z' && state != 'X';
}

static void assert_all_gone(outcome result) {
    assert_int_equal(count_occurrences(result.out, "process "), 2);
    for (const char *line = result.out; (line = strstr(line, "process ")); line++) {
        long process = strtol(line + strlen("process "), NULL, 10);
        for (int i = 0; i < 200 && is_running(process); i++) usleep(10 * 1000);
        assert_false(is_running(process));
    }
}

DEVICE_TEST(a_job_that_loses_a_rank_ends_and_resumes_on_any_number) {
    if (is_a_rank()) {
        train_as_a_rank(device);
        return;
    }
    static const struct {
        const char *fate, *message;
        int status;
    } failures[] = {{"exit", "", 3},
                    {"stall", "timed out after 2 s: another of the 2 ranks has failed or stalled", 1},
                    {"stop", " of 8, with a checkpoint in run", 1}};
    for (size_t i = 0; i < sizeof failures / sizeof *failures; i++) {
        test_set_environment(FATE, failures[i].fate);
        outcome result = rerun_on_ranks(2, __func__, device);
        if (result.status != failures[i].status || !strstr(result.out, failures[i].message))
            test_fail("%s: status %d:\n%s%s", failures[i].fate, result.status, result.out, result.err);
        assert_all_gone(result);
    }
    test_set_environment(FATE, NULL);
    assert_prints(rerun_on_ranks(3, __func__, device), "1 passed");
    assert_ok(train_small_model(NULL, device, test_temporary_path("alone")));
    assert_same_weights("run/model.safetensors", "alone/model.safetensors");
    assert_int_equal(count_lines(file_contents(test_temporary_path("run/metrics.jsonl"), NULL)), 2);
}
