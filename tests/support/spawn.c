/* Starting the build's programs. An emulator does not follow an exec, so each is started under a new one. */
#include "support/runner.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_WORDS = 1024
};

static const char *const emulator[] = {
#ifdef TEST_EMULATOR
    TEST_EMULATOR,
#endif
    NULL};

static void compose(const char *words[MOST_WORDS], const char *program, const char *const *arguments) {
    size_t count = 0;
    for (const char *const *word = emulator; *word; word++) words[count++] = *word;
    words[count++] = program;
    for (; *arguments; arguments++) {
        if (count + 1 == MOST_WORDS) abort();
        words[count++] = *arguments;
    }
    words[count] = NULL;
}

pid_t test_spawn(const char *const *argv, const posix_spawn_file_actions_t *actions) {
    const char *words[MOST_WORDS], *folder = test_build_path("");
    if (strncmp(argv[0], folder, strlen(folder)) == 0) {
        compose(words, argv[0], argv + 1);
        argv = words;
    }
    pid_t child;
    int error = posix_spawnp(&child, argv[0], actions, NULL, (char *const *)argv, environ);
    if (error) test_fail("cannot start %s: %s", argv[0], strerror(error));
    return child;
}

void test_restart(char **argv) {
    const char *words[MOST_WORDS];
    char program[PATH_MAX] = "/proc/self/exe";
    if (emulator[0] && !realpath("/proc/self/exe", program)) return;
    compose(words, program, (const char *const *)argv + 1);
    execvp(words[0], (char *const *)words);
}
