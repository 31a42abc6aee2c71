#include "backend/cpu/product/workspace.h"

#include <math.h>
#include <string.h>

/* Fetching an element from beyond a core's own caches takes as long as this many multiplications. */
#define FETCH_COST 8.0

bx_status bxi_workspace_allocate(bxi_workspace *workspace, int64_t zeros, int parts) {
    workspace->zero_bytes = bxi_whole_lines((size_t)zeros * sizeof(float));
    workspace->zeros = bxi_cpu_allocate(workspace->zero_bytes + (size_t)parts * workspace->part_bytes);
    if (!workspace->zeros) return BX_ERROR_MEMORY;
    memset(workspace->zeros, 0, workspace->zero_bytes);
    return BX_OK;
}

bxi_grid bxi_grid_for(int threads, int64_t rows, int64_t panels, int64_t panel_width) {
    bxi_grid best = {.down = 1, .across = 1};
    double least = INFINITY;
    for (int64_t across = 1; across <= bxi_smaller(threads, panels); across++) {
        int64_t down = bxi_smaller(threads / across, rows);
        double height = (double)bxi_divide_up(rows, down),
               width = (double)(bxi_divide_up(panels, across) * panel_width);
        double cost = height * width + FETCH_COST * (height + width);
        if (cost >= least) continue;
        least = cost;
        best = (bxi_grid){.down = down, .across = across};
    }
    return best;
}
