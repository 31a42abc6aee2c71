/* Running the programs that are built beside the tests. */
#ifndef BORAX_TESTS_CLI_PROGRAM_H
#define BORAX_TESTS_CLI_PROGRAM_H

#include "support/test.h"

/* The texts live until the innermost scope ends. */
typedef struct outcome {
    int status; /* the exit status, or 128 plus the signal that ended it */
    const char *out, *err;
} outcome;

/*
 * Runs a program in the test's temporary folder, offline and with an empty hub cache there. The arguments end
 * with NULL. The test is skipped if the program was not built. A name that starts with / is a path.
 */
outcome run_program(const char *name, const char *const *arguments);
#define BORAX(...) run_program("borax", (const char *const[]){__VA_ARGS__, NULL})

/*
 * Runs a test again in a new process, in this one's temporary folder, and asserts that it passes there. Its
 * name must not be part of another's.
 */
void rerun_in_new_process(const char *test, bx_device device);
bool is_rerun(void);

int count_lines(const char *text);

void check_outcome(const char *file, int line, outcome result, int status, const char *const *parts);

/* Status 0, with every string on stdout. */
#define assert_prints(result, ...)                                                                           \
    check_outcome(__FILE__, __LINE__, (result), 0, (const char *const[]){__VA_ARGS__, NULL})

/* That status, with nothing on stdout and one line on stderr that holds every string. */
#define assert_fails(result, status, ...)                                                                    \
    check_outcome(__FILE__, __LINE__, (result), (status), (const char *const[]){__VA_ARGS__, NULL})

#endif
