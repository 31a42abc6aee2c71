/* An all-reduce in two halves, with room for other work between them. */
#ifndef BORAX_DIST_COLLECTIVES_H
#define BORAX_DIST_COLLECTIVES_H

#include <borax/dist.h>

typedef struct bxi_pending_sum {
    bx_tensor *sent, *arriving; /* for the scope to own. The second must not be read */
    bx_tensor_opts place;       /* of the result */
} bxi_pending_sum;

/* For a group that has a transport. Unlike the public calls, it trusts the ranks to agree on the size. */
bxi_pending_sum bxi_start_sum(bx_dist *group, bx_tensor *x);
bx_tensor *bxi_finish_sum(bx_dist *group, const bxi_pending_sum *pending);

#endif
