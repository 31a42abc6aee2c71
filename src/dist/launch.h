/* Finding out how this process was launched, and loading the transport. */
#ifndef BORAX_DIST_LAUNCH_H
#define BORAX_DIST_LAUNCH_H

#include "dist/transport.h"

#include <sched.h>

/* How many processes the launcher says that it started, or zero without one. */
int bxi_launched_size(void);

/* NULL on failure. It stays loaded. */
const bxi_transport *bxi_transport_load(void);

/* What each rank tells the others about itself. */
typedef struct bxi_placement {
    int64_t machine;
    cpu_set_t cores;
} bxi_placement;

/* The number of cores that fall to a rank, when each is divided among the ranks that may run on it. */
double bxi_share_of_cores(const bxi_placement *all, int size, int rank);

#endif
