/* Running a function on several threads at once. */
#ifndef BORAX_TESTS_THREADS_CROWD_H
#define BORAX_TESTS_THREADS_CROWD_H

#include "support/tensors.h"

enum {
    CROWD = 4
};

/* Runs inside a scope. cmocka's assertions belong to the main thread, so it reports by raising an error. */
typedef void crowd_member(int index, void *context);

/* Starts CROWD new threads together, waits for them, and fails the test on an error from any. */
void run_crowd(crowd_member *member, void *context);

/* Raises an error unless the two agree to within this share of the second one's largest element. */
void raise_unless_near(bx_tensor *x, bx_tensor *expected, double share);

#endif
