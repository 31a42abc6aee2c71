/* The limits that a container puts on this process, from cgroups version 1 or 2. */
#ifndef BORAX_BASE_CGROUP_H
#define BORAX_BASE_CGROUP_H

#include <stddef.h>

/* Zero means no limit. */
typedef struct bxi_cgroup_limits {
    int cores;
    size_t memory;
} bxi_cgroup_limits;

/* The tightest limits on the groups listed in `membership`, and on their parents, under the folder `root`. */
bxi_cgroup_limits bxi_cgroup_read(const char *membership, const char *root);

#endif
