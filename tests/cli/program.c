#include "cli/program.h"

#include "base/file.h"
#include "base/memory.h"
#include "core/tensor.h"

#include <fcntl.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define RERUN_MARK "BORAX_TEST_RERUN"

enum {
    MOST_ARGUMENTS = 40
};

static const char *take_output(const char *path) {
    char *data = NULL;
    size_t size = 0;
    assert_ok(bxi_file_read(path, SIZE_MAX / 2, &data, &size));
    char *text = bxi_scope_alloc(size + 1, 1);
    require(text && data);
    memcpy(text, data, size);
    free(data);
    assert_int_equal(unlink(path), 0);
    return text;
}

outcome run_program(const char *name, const char *const *arguments) {
    const char *argv[MOST_ARGUMENTS + 2] = {name[0] == '/' ? name : test_build_path(name)};
    if (access(argv[0], X_OK) != 0) test_skip("the programs are not built");
    for (size_t i = 0; arguments[i]; i++) {
        require(i < MOST_ARGUMENTS);
        argv[i + 1] = arguments[i];
    }
    const char *cache = test_temporary_path("hub"), *now = getenv("HF_HUB_CACHE");
    if (!now || strcmp(now, cache) != 0) {
        test_set_environment("HF_HUB_CACHE", cache);
        test_set_environment("HF_HUB_OFFLINE", "1");
    }

    const char *out = test_temporary_path(".stdout"), *err = test_temporary_path(".stderr");
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, out, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, err, O_WRONLY | O_CREAT | O_TRUNC, 0600);
    posix_spawn_file_actions_addchdir_np(&actions, test_temporary_path(""));
    pid_t child = test_spawn(argv, &actions);
    int status;
    posix_spawn_file_actions_destroy(&actions);
    require(waitpid(child, &status, 0) == child);
    return (outcome){WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status), take_output(out),
                     take_output(err)};
}

void rerun_in_new_process(const char *test, bx_device device) {
    test_set_environment(RERUN_MARK, "1");
    const char *kind = device.kind == BX_DEVICE_CPU ? "cpu" : "cuda";
    outcome result =
        run_program("borax-tests", (const char *const[]){"--in-process", "--device", kind, test, NULL});
    if (result.status != 0 || !strstr(result.out, "1 passed, 0 failed"))
        test_fail("status %d:\n%s%s", result.status, result.out, result.err);
}

bool is_rerun(void) {
    return getenv(RERUN_MARK) != NULL;
}

int count_lines(const char *text) {
    int count = 0;
    for (; *text; text++) count += *text == '\n';
    return count;
}

void check_outcome(const char *file, int line, outcome result, int status, const char *const *parts) {
    if (result.status != status)
        test_fail_at(file, line, "status %d instead of %d: %s", result.status, status, result.err);
    if (status != 0 && (*result.out || count_lines(result.err) != 1))
        test_fail_at(file, line, "a failure printed more than one line:\n%s%s", result.out, result.err);
    const char *text = status == 0 ? result.out : result.err;
    for (; *parts; parts++)
        if (!strstr(text, *parts)) test_fail_at(file, line, "\"%s\" is not in:\n%s", *parts, text);
}
