/* The CPU's kernels, as core/kernel.h defines them. */
#ifndef BORAX_BACKEND_CPU_KERNELS_H
#define BORAX_BACKEND_CPU_KERNELS_H

#include "core/kernel.h"

typedef bx_status bxi_cpu_kernel(const bxi_launch *launch);

bx_status bxi_cpu_loop(const bxi_launch *launch);
bx_status bxi_cpu_max_pool(const bxi_launch *launch);
bx_status bxi_cpu_max_pool_index(const bxi_launch *launch);
bx_status bxi_cpu_max_pool_grad(const bxi_launch *launch);
bx_status bxi_cpu_gather(const bxi_launch *launch);
bx_status bxi_cpu_scatter(const bxi_launch *launch);
bx_status bxi_cpu_cumsum(const bxi_launch *launch);
bx_status bxi_cpu_argsort(const bxi_launch *launch); /* and top-k */
bx_status bxi_cpu_fft(const bxi_launch *launch);
bx_status bxi_cpu_search(const bxi_launch *launch);
bx_status bxi_cpu_decode(const bxi_launch *launch);
bx_status bxi_cpu_linalg(const bxi_launch *launch);

/* Each of these serves its gradients too. */
bx_status bxi_cpu_product(const bxi_launch *launch); /* matmuls and convolutions */
bx_status bxi_cpu_mean_pool(const bxi_launch *launch);
bx_status bxi_cpu_resize(const bxi_launch *launch);
bx_status bxi_cpu_recurrence(const bxi_launch *launch);

/* The forward pass alone, without dropout. The second is `supports` for it. */
bx_status bxi_cpu_attention(const bxi_launch *launch);
bool bxi_cpu_has_attention(const bxi_launch *launch);

/* As `fuses` in bxi_backend. */
bool bxi_cpu_fuses(const bxi_launch *launch);

#endif
