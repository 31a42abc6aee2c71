// The kernel, which deals out the jobs of product_tiles.cu.

// Four warpgroups have too few registers each, so the loaders give theirs away.
constexpr bool MOVES_REGISTERS = THREADS == 4 * WARPGROUP;
constexpr int MULTIPLIER_REGISTERS = 160, FINISHER_REGISTERS = PREPARING_GROUPS ? 144 : 152;
constexpr int LOADER_REGISTERS = PREPARING_GROUPS ? 104 : 40;

inline void set_up_rings(const Shared &shared) {
    constexpr int GROUP_WARPS = WARPGROUP / BXI_CUDA_WARP, LOADERS = 1 + (PREPARING_GROUPS ? GROUP_WARPS : 1);
    constexpr int TILE_WARPS = (TAKES_TURNS ? 1 : MULTIPLYING_GROUPS) * GROUP_WARPS;
    if (threadIdx.x == 0) shared.factors.init(TILE_WARPS, LOADERS);
    if (threadIdx.x == BXI_CUDA_WARP && !IS_SLICED) {
        shared.staging.init(FINISHING_GROUPS * GROUP_WARPS, SPLIT > 1 ? 1 : TILE_WARPS);
        if (SPLIT > 1) arrive_expecting(shared.staging.full(0), TILE_ROWS * STAGING_PITCH);
    }
    if (SPLIT > 1)
        asm volatile("barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;" ::: "memory");
    else
        __syncthreads();
}

// Without a prologue there are no preparers, and without finishers no epilogue.
template <class Given> void prepare_left_factors(const Given &, const Shared &, int) {
}
template <class Given> void finish_tiles(const Given &, const Shared &, int) {
}

extern "C" __global__ void __launch_bounds__(THREADS, RESIDENT_BLOCKS)
    product(const IN_PLACE Choose<(PREPARING_GROUPS > 0), bxi_prepared_tile_arguments, Arguments> all) {
    const Arguments &args = (const Arguments &)all;
    extern __shared__ char memory[];
    let_next_kernel_start();
    const Shared shared(__cvta_generic_to_shared(memory));
    set_up_rings(shared);
    int group = warpgroup_number();
    if (group < MULTIPLYING_GROUPS) {
        if constexpr (MOVES_REGISTERS) take_registers<MULTIPLIER_REGISTERS>();
        multiply_tiles(args, shared, group);
    } else if (group < MULTIPLYING_GROUPS + FINISHING_GROUPS) {
        if constexpr (MOVES_REGISTERS) take_registers<FINISHER_REGISTERS>();
        finish_tiles(args, shared, (int)threadIdx.x - MULTIPLYING_GROUPS * WARPGROUP);
    } else {
        if constexpr (MOVES_REGISTERS) give_up_registers<LOADER_REGISTERS>();
        if (PREPARING_GROUPS)
            prepare_left_factors(all, shared, group - MULTIPLYING_GROUPS - FINISHING_GROUPS);
        else if (threadIdx.x % WARPGROUP == 0)
            load_left_factors(args, shared);
        else if (threadIdx.x % WARPGROUP == BXI_CUDA_WARP)
            load_right_factors(args, shared);
    }
}
