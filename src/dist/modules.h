/* Keeping the ranks' copies of a module alike. */
#ifndef BORAX_DIST_MODULES_H
#define BORAX_DIST_MODULES_H

#include <borax/dist.h>

/* Gives every rank the values of rank 0's variables with those roles. */
bx_status bxi_dist_share_variables(bx_dist *group, bx_module *module, unsigned roles);

#endif
