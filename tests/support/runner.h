/* What the runner and the test fixtures share. */
#ifndef BORAX_TESTS_RUNNER_H
#define BORAX_TESTS_RUNNER_H

#include "support/test.h"

typedef struct test_case {
    char *name; /* area/file/test, and @cpu, @cuda or @compile-only where that applies */
    bx_device device;
    test_function run;
    const void *data;
} test_case;

typedef enum test_outcome {
    TEST_PASSED,
    TEST_FAILED,
    TEST_SKIPPED,
    TEST_CUT_SHORT, /* by an absent part: skipped, but it left the process as a failure would */
} test_outcome;

/* Runs one case in this process, reporting on stdout. `reason` receives why it was skipped. */
test_outcome test_run_case(const test_case *test, const char **reason);

/* Why a test cannot go on, if `message` asks for the package of a part that this build lacks; or NULL. */
const char *test_absent_part_in(const char *message);

/* execv of this program, under the emulator if this is a cross build. */
void test_restart(char **argv);

#endif
