// Hopper's asynchronous copies and products, for kernels built as sm_90a. Shared memory goes by its u32
// addresses here.

constexpr int WARPGROUP = 4 * BXI_CUDA_WARP; // the threads that run one wgmma together

// ---- Barriers in shared memory ----

inline void init_barrier(u32 barrier, int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;");
}

inline void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives, and has the barrier wait for copies of so many bytes too.
inline void arrive_expecting(u32 barrier, int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes)
                 : "memory");
}

inline void await_barrier(u32 barrier, u32 parity) {
    for (u32 done = 0; !done;)
        asm volatile(
            "{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p;}"
            : "=r"(done)
            : "r"(barrier), "r"(parity)
            : "memory");
}

// STAGES buffers that one thread fills in turn, and some warps then read. Fills count from zero, for ever.
template <int STAGES, int STAGE_BYTES> struct Ring {
    static constexpr int BYTES = STAGES * STAGE_BYTES, BARRIER_BYTES = 2 * STAGES * sizeof(u64);
    u32 buffers, barriers;

    u32 buffer(u32 fill) const {
        return buffers + fill % STAGES * STAGE_BYTES;
    }
    u32 full(u32 fill) const {
        return barriers + fill % STAGES * sizeof(u64);
    }
    u32 empty(u32 fill) const {
        return full(fill) + STAGES * sizeof(u64);
    }

    void init(int reading_warps, int fillers = 1) const {
        EACH(stage, STAGES) {
            init_barrier(full(stage), fillers);
            init_barrier(empty(stage), reading_warps);
        }
    }

    void await_empty(u32 fill) const {
        await_barrier(empty(fill), (fill / STAGES & 1) ^ 1);
    }

    // Waits until the buffer is free. Copies of `bytes` to it must follow, which signal full(fill).
    void start_filling(u32 fill, int bytes = STAGE_BYTES) const {
        await_empty(fill);
        arrive_expecting(full(fill), bytes);
    }

    u32 await(u32 fill) const {
        await_barrier(full(fill), fill / STAGES & 1);
        return buffer(fill);
    }

    void release(u32 fill) const {
        __syncwarp();
        if (threadIdx.x % BXI_CUDA_WARP == 0) arrive(empty(fill));
    }
};

// ---- Copies ----

// Coordinates go fastest first.
inline void start_tile_copy(u32 to, const bxi_cuda_tensor_map &map, const int (&at)[5], u32 barrier) {
    asm volatile("cp.async.bulk.tensor.5d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 " [%0], [%1, {%2, %3, %4, %5, %6}], [%7];" ::"r"(to),
                 "l"(&map), "r"(at[0]), "r"(at[1]), "r"(at[2]), "r"(at[3]), "r"(at[4]), "r"(barrier)
                 : "memory");
}

// Of whole, aligned packs.
inline void start_bulk_copy(u32 to, const void *from, int bytes, u32 barrier) {
    asm volatile(
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::"r"(to),
        "l"(from), "r"(bytes), "r"(barrier)
        : "memory");
}

// ---- Products ----

// A panel has rows of 128 bytes with the swizzle of that size, and starts at a multiple of 1,024 bytes.
constexpr int PANEL_ROW_BYTES = 128, PANEL_ALIGNMENT = 8 * PANEL_ROW_BYTES;

// A factor in shared memory. Where its terms run down the rows, its next 64 columns lie `panel_bytes` on.
inline u64 describe_factor(u32 address, u32 panel_bytes = 16) {
    constexpr u64 SWIZZLE_128 = 1;
    return address >> 4 | (u64)(panel_bytes >> 4) << 16 | (u64)(PANEL_ALIGNMENT >> 4) << 32 |
           SWIZZLE_128 << 62;
}

// The same factor, some bytes further on.
inline u64 moved(u64 factor, int bytes) {
    return (factor & ~0ULL << 32) | ((u32)factor + (bytes >> 4));
}

// Products whose registers were written by other instructions must start after this.
inline void begin_products() {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
}

// Makes a group of the products that were started since the last call.
inline void end_products() {
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits until at most the latest LEFT groups are unfinished.
template <int LEFT> void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(LEFT) : "memory");
}

// Keeps the compiler from moving a use of these registers across a wait, or across the start of a product.
template <int N> void pin(f32 (&sums)[N]) {
    EACH(i, N) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int N> void pin(i32 (&sums)[N]) {
    EACH(i, N) asm volatile("" : "+r"(sums[i])::"memory");
}

// ---- Warpgroups ----

template <int REGISTERS> void give_up_registers() {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

template <int REGISTERS> void take_registers() {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
}

// The same number in every thread of a warp, in a way that the compiler can see.
inline int warpgroup_number() {
    return __shfl_sync(~0U, threadIdx.x / WARPGROUP, 0);
}

// GROUPS warpgroups start their products in turn, so that the tensor cores work for one while the rest
// compute.
template <int GROUPS> struct Turns {
    int group;

    explicit Turns(int own) : group(own) {
        if (group == GROUPS - 1) pass();
    }
    void await() const {
        asm volatile("bar.sync %0, %1;" ::"r"(1 + group), "n"(2 * WARPGROUP) : "memory");
    }
    void pass() const {
        asm volatile("bar.arrive %0, %1;" ::"r"(group == GROUPS - 1 ? 1 : 2 + group), "n"(2 * WARPGROUP)
                     : "memory");
    }
};
