/* Shapes the teams of small_matrices.cu. */
#include "backend/cuda/linalg/linalg.h"

enum {
    LARGEST_LONE_ORDER =
        96, /* cuSOLVER spreads a larger matrix over the GPU, which pays if there is only one */
    MOST_TILE_COLUMNS = 32,
    WARP_TEAMS_THREADS = 128, /* in a block of teams that are parts of warps */
};

static int64_t tile_of(const bxi_launch *launch) {
    return launch->in_count > BXI_MATRIX_B
               ? bxi_cuda_min(bxi_stack_of(&launch->in[BXI_MATRIX_B]).dims[2], MOST_TILE_COLUMNS)
               : 0;
}

static int64_t team_elements(const bxi_launch *launch) {
    bx_shape shape = bxi_stack_of(launch->in);
    int64_t n = shape.dims[2], leading = shape.dims[1] | 1;
    int64_t elements = leading * (n + tile_of(launch)) + BXI_SMALL_MATRIX_VECTORS * (n + 1);
    if (launch->kernel >= BXI_KERNEL_QR) elements += leading * n;
    return elements + (launch->kernel == BXI_KERNEL_SVD ? (n | 1) * n : 0);
}

bool bxi_cuda_takes_small_matrices(const bxi_gpu *gpu, const bxi_launch *launch) {
    bx_shape shape = bxi_stack_of(launch->in);
    return team_elements(launch) * (int64_t)bx_dtype_size(launch->in->dtype) <= gpu->most_shared_bytes &&
           (shape.dims[2] <= LARGEST_LONE_ORDER || shape.dims[0] > 1);
}

static const char *name_of(bxi_kernel kernel) {
    switch (kernel) {
    case BXI_KERNEL_CHOLESKY: return "small_cholesky";
    case BXI_KERNEL_LU: return "small_lu";
    case BXI_KERNEL_QR: return "small_qr";
    case BXI_KERNEL_SVD: return "small_svd";
    case BXI_KERNEL_EIGH: return "small_eigh";
    default: return "small_solve";
    }
}

bx_status bxi_cuda_small_matrices(bxi_cuda_linalg_job *job) {
    const bxi_launch *launch = job->launch;
    const bxi_gpu *gpu = job->launcher->gpu;
    bxi_cuda_linalg_arguments *arguments = &job->arguments;
    arguments->tile = (int)tile_of(launch);
    arguments->tiles = arguments->tile ? (int)bxi_cuda_divide_up(arguments->columns, arguments->tile) : 1;
    arguments->team_elements = (int)team_elements(launch);
    int64_t teams = arguments->count * arguments->tiles,
            bytes = arguments->team_elements * (int64_t)bx_dtype_size(job->dtype);

    /* Teams are as large as fills the multiprocessors, given how many of them each will hold. */
    int64_t resident =
        bxi_cuda_min(bxi_cuda_divide_up(teams, gpu->processors), gpu->most_shared_bytes / bytes);
    int64_t size =
        bxi_cuda_min(bxi_cuda_power_above(BXI_CUDA_BUSY_THREADS / resident), BXI_CUDA_LARGEST_BLOCK);
    bool rotates = launch->kernel == BXI_KERNEL_SVD || launch->kernel == BXI_KERNEL_EIGH;
    int64_t columns = bxi_cuda_power_above(arguments->tile ? arguments->tile
                                           : rotates       ? (arguments->n + 1) / 2
                                                           : arguments->n);
    int64_t lanes = bxi_cuda_min(bxi_cuda_power_above(arguments->m), BXI_CUDA_WARP);
    /* Each lane of a group repeats the group's divisions and roots, so where threads are few, groups are
     * narrow. */
    lanes = bxi_cuda_min(
        lanes, bxi_cuda_max(size / columns, bxi_cuda_min(size, bxi_cuda_power_above(arguments->m / 16))));
    int64_t groups = bxi_cuda_min(size / lanes, columns);
    size = lanes * groups;

    int64_t together =
        size > BXI_CUDA_WARP ? 1 : bxi_cuda_min(WARP_TEAMS_THREADS / size, gpu->most_shared_bytes / bytes);
    bxi_cuda_template kernel = {
        .spec.shared_bytes =
            (uint32_t)bxi_cuda_min(bxi_cuda_divide_up(together * bytes, 1024) * 1024, gpu->most_shared_bytes),
        .name = name_of(launch->kernel),
        .sources = {bxi_cuda_linalg_shared_text, bxi_cuda_small_matrices_text, bxi_cuda_small_spectra_text},
        .dtype = job->dtype,
        .numbers = {{"LANES", lanes}, {"GROUPS", groups}},
    };
    bxi_cuda_grid grid = {.blocks = bxi_cuda_divide_up(teams, together), .x = (int)size, .y = (int)together};
    return bxi_cuda_run_template(job->launcher, &kernel, grid, arguments);
}
