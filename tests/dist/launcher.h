/* Starting several processes on this machine, which talk over shared memory and loopback only. */
#ifndef BORAX_TESTS_DIST_LAUNCHER_H
#define BORAX_TESTS_DIST_LAUNCHER_H

#include "cli/program.h"
#include "support/tensors.h"

/* run_program under Open MPI's mpirun, with a time limit. The test is skipped without that. */
outcome run_on_ranks(int ranks, const char *program, const char *const *arguments);
#define MPIRUN(ranks, program, ...) run_on_ranks((ranks), (program), (const char *const[]){__VA_ARGS__, NULL})

/* Whether this process is one of the ranks that a test has launched. */
bool is_a_rank(void);

/* Runs a test again on that many ranks. Its name must not be part of another's. */
outcome rerun_on_ranks(int ranks, const char *test, bx_device device);

/*
 * Starts a test whose body runs on every rank. In the runner it launches them, asserts that all passed and
 * gives NULL; in a rank it gives the group.
 */
bx_dist *join_or_launch(int ranks, const char *test, bx_device device, const bx_dist_opts *opts);
#define ON_RANKS(ranks, ...)                                                                                 \
    join_or_launch((ranks), __func__, device, BX_OPTS(dist, .timeout_seconds = 60, __VA_ARGS__))

int count_occurrences(const char *text, const char *part);

#endif
