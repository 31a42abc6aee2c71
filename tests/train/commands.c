/* `borax train` and `borax eval`, and the examples that train, run as a user runs them. */
#include "cli/program.h"
#include "data_loading/images.h"
#include "nn/modules.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define FASHION_MNIST "/usr/share/datasets/fashion-mnist"
#define ON(device) "--device", bx_device_name(device), "--threads", "1"

static void put_shades(void) {
    put_class("shades/dark", 20, 60);
    put_class("shades/light", 20, 190);
}

DEVICE_TEST(a_trained_folder_serves_eval_and_classify) {
    put_shades();
    put_text("shades/dark/empty.jpg", "");
    outcome trained =
        BORAX("train", "--model", "lenet", "--data", "shades", "--out", "run", "--epochs", "6", ON(device));
    assert_prints(trained, "epoch 6/6", "images/s");
    assert_non_null(strstr(trained.err, "empty.jpg"));
    assert_int_equal(count_lines(file_contents(test_temporary_path("run/metrics.jsonl"), NULL)), 6);
    assert_prints(BORAX("eval", "--model", "run", "--data", "shades", "--json", ON(device)),
                  ", \"top1\": 1, ", "\"loss\": ");

    put_class("more/light", 3, 200);
    assert_prints(BORAX("eval", "--model", "run", "--data", "more", ON(device)), "3 samples: 100.00% right");
    assert_prints(BORAX("classify", "--model", "run", "--top", "1", "more/light/0.png", ON(device)),
                  "%  light");
    put_class("more/grey", 1, 128);
    assert_fails(BORAX("eval", "--model", "run", "--data", "more", ON(device)), 1, "\"grey\"");
}

DEVICE_TEST(freezing_trains_a_new_head_and_nothing_else) {
    put_shades();
    bx_module *base = scoped(bx_model_new("lenet", NULL));
    assert_ok(bx_model_save(base, test_temporary_path("base"), NULL));
    assert_prints(BORAX("train", "--model", "base", "--freeze", "--data", "shades", "--out", "run",
                        "--epochs", "1", "--json", ON(device)),
                  "{\"epoch\": 1, \"train_loss\": ");
    bx_module *tuned = scoped(bx_model_load(test_temporary_path("run"), NULL));
    assert_identical(bx_module_variable(tuned, "fc2.weight"), bx_module_variable(base, "fc2.weight"));
    assert_int_equal(bx_dim(bx_module_variable(tuned, "fc3.weight"), 0), 2);
}

TEST(training_explains_what_is_wrong_in_one_line) {
    put_class("one/cat", 2, 60);
    put_text("old/model.safetensors", "precious");
    assert_fails(BORAX("train", "--data", "one"), 2, "--out");
    assert_fails(BORAX("train", "--data", "one", "--out", "run", "--epochs", "0"), 2, "--epochs");
    assert_fails(BORAX("train", "--data", "one", "--out", "run", "--freeze", "--from-scratch"), 2,
                 "--freeze");
    assert_fails(BORAX("train", "--data", "absent", "--out", "run"), 1, "absent");
    assert_fails(BORAX("train", "--data", "one", "--out", "old"), 1, "old", "--resume", "--overwrite");
    assert_fails(BORAX("train", "--data", "one", "--out", "run", ON(BX_CPU)), 1, "resnet18",
                 "--from-scratch");
    assert_fails(BORAX("train", "--data", "one", "--out", "run", "--model", "lenet", ON(BX_CPU)), 1,
                 "two classes", "\"cat\"");
    assert_string_equal(file_contents(test_temporary_path("old/model.safetensors"), NULL), "precious");
    assert_int_not_equal(access(test_temporary_path("run"), F_OK), 0);
}

#define LONG_RUN(device, folder, epochs)                                                                     \
    "train", "--model", "lenet", "--data", test_temporary_path("shades"), "--out",                           \
        test_temporary_path(folder), "--epochs", (epochs), "--batch", "4", "--deterministic", "--resume",    \
        ON(device)

/*
 * Signals the run some time after its first line, or for SIGPIPE stops reading. It saves at every step, so
 * that it is often caught writing.
 */
static int interrupt_run(bx_device device, const char *epochs, int signal_number, int microseconds) {
    const char *argv[] = {test_build_path("borax"), LONG_RUN(device, "run", epochs), "--save-every", "1e-9",
                          NULL};
    int lines[2], status;
    require(pipe2(lines, O_CLOEXEC) == 0);
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, lines[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, test_temporary_path("log"),
                                     O_WRONLY | O_CREAT | O_TRUNC, 0600);
    pid_t child = test_spawn(argv, &actions);
    posix_spawn_file_actions_destroy(&actions);
    close(lines[1]);
    char first;
    if (read(lines[0], &first, 1) == 1) usleep((useconds_t)microseconds);
    if (signal_number == SIGPIPE) close(lines[0]);
    require((signal_number == SIGPIPE || kill(child, signal_number) == 0) &&
            waitpid(child, &status, 0) == child);
    if (signal_number != SIGPIPE) close(lines[0]);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

DEVICE_TEST(an_interrupt_leaves_a_model_and_says_how_to_go_on) {
    put_shades();
    (void)signal(SIGHUP, SIG_DFL);
    const int signals[] = {SIGINT, SIGHUP, SIGPIPE};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        assert_int_equal(interrupt_run(device, "1000000", signals[i], 0), 1);
        assert_non_null(strstr(file_contents(test_temporary_path("log"), NULL), "with a checkpoint in"));
        assert_non_null(strstr(file_contents(test_temporary_path("log"), NULL), "--resume"));
    }
    assert_prints(BORAX("eval", "--model", "run", "--data", "shades", ON(device)), "% right");
}

DEVICE_TEST(a_run_that_is_killed_resumes_to_the_same_bits) {
    put_shades();
    assert_prints(BORAX(LONG_RUN(device, "alone", "12")), "epoch 12/12");
    for (int i = 0; i < 3; i++) interrupt_run(device, "12", SIGKILL, 1700 * i);
    assert_int_equal(BORAX(LONG_RUN(device, "run", "12")).status, 0);

    size_t size, expected_size;
    const char *weights = file_contents(test_temporary_path("run/model.safetensors"), &size);
    const char *expected = file_contents(test_temporary_path("alone/model.safetensors"), &expected_size);
    assert_true(size == expected_size && memcmp(weights, expected, size) == 0);
    assert_int_equal(count_lines(file_contents(test_temporary_path("run/metrics.jsonl"), NULL)), 12);
    assert_int_equal(count_entries(test_temporary_path("run")), count_entries(test_temporary_path("alone")));
}

/* ---- Examples ---- */

TEST(the_fashion_mnist_example_learns) {
    if (access(FASHION_MNIST, F_OK) != 0) test_skip("dataset-fashion-mnist is not installed");
    outcome result = run_program("example-fashion_mnist", (const char *[]){FASHION_MNIST, "30", NULL});
    assert_prints(result, "test accuracy ");
    assert_in_range(strtol(strstr(result.out, "accuracy ") + strlen("accuracy "), NULL, 10), 65, 100);
}

TEST(the_custom_layer_example_finds_every_sign) {
    assert_prints(run_program("example-custom_layer", (const char *[]){NULL}), "found 64 of 64 signs");
}

TEST(the_transformer_example_learns_its_text) {
    assert_prints(run_program("example-char_transformer", (const char *[]){NULL}),
                  "Sphinx of black quartz, judge my vow.");
}
