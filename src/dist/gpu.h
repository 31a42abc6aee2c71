/* A group's link between its GPUs. */
#ifndef BORAX_DIST_GPU_H
#define BORAX_DIST_GPU_H

#include "dist/transport.h"

typedef struct bxi_gpu_link bxi_gpu_link;

/* Says whether NCCL carries this GPU's tensors, or they go through the host. The first call is a collective.
 */
bx_status bxi_gpu_link_choose(bx_dist *group, bx_device device, bool *is_direct);

/* For a direct link. Messages run beside the thread's stream, which is made to wait for them all at once. */
bx_status bxi_gpu_link_post(bxi_gpu_link *self, const bxi_message *message);
bx_status bxi_gpu_link_wait(bxi_gpu_link *self);

/* Both accept NULL. The first blocks until the GPU has done this thread's messages. */
bx_status bxi_gpu_link_drain(bxi_gpu_link *self);
void bxi_gpu_link_free(bxi_gpu_link *self);

#endif
