/* Failing each allocation of a piece of work in turn: the host's, the devices', and threads' stacks. */
#ifndef BORAX_TESTS_FAULTS_SWEEP_H
#define BORAX_TESTS_FAULTS_SWEEP_H

#include "faults/rig.h"

typedef struct scenario {
    const char *path;          /* for the rig */
    void (*set_up)(rig *self); /* optional; no allocation fails here */
    void (*work)(rig *self);   /* leaves any error in the scope; may be called again after it failed */
    bool runs_forward;         /* so statistics and generators may move on, though the work fails later */
    const char *admission;     /* an error that holds this text may have left anything half changed */
} scenario;

/*
 * Each allocation fails once alone, and once together with all later ones. The work must then give the right
 * results, or BX_ERROR_MEMORY with the rig's state unchanged, and the right results when it is repeated.
 * Nothing may leak. Unless is_thorough, a long sweep ends early, having tried allocations evenly spread.
 */
void sweep(bx_device device, const scenario *plan);

#endif
