#include "backend/cpu/vector/primitives.h"

#include "backend/cpu/vector/chain_steps.h"
#include "backend/cpu/vector/packed_primitives.h"
#include "base/error.h"

#include <stdlib.h>
#include <unistd.h>

#define LEAST_STREAMED_BYTES ((size_t)8 << 20)

static atomic_int chosen_isa = BXI_ISA_COUNT;
static atomic_size_t streamed_bytes;

const char *bxi_isa_name(bxi_isa isa) {
    static const char *const names[BXI_ISA_COUNT] = {"portable", "avx2", "avx512"};
    return names[isa];
}

static bxi_isa processor_isa(void) {
#ifdef __x86_64__
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return BXI_ISA_PORTABLE;
    bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                  __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    return avx512 ? BXI_ISA_AVX512 : BXI_ISA_AVX2;
#else
    return BXI_ISA_PORTABLE;
#endif
}

static bxi_isa choose_isa(void) {
    bxi_isa best = processor_isa();
    const char *cap = getenv("BORAX_CPU_ISA");
    if (!cap || !*cap) return best;
    for (bxi_isa isa = BXI_ISA_PORTABLE; isa < BXI_ISA_COUNT; isa++)
        if (strcmp(cap, bxi_isa_name(isa)) == 0) return isa < best ? isa : best;
    bxi_log(BX_LOG_WARNING, "ignoring BORAX_CPU_ISA=%s, which is not portable, avx2 or avx512", cap);
    return best;
}

bxi_isa bxi_cpu_isa(void) {
    int isa = atomic_load_explicit(&chosen_isa, memory_order_relaxed);
    if (isa == BXI_ISA_COUNT) {
        isa = (int)choose_isa();
        atomic_store_explicit(&chosen_isa, isa, memory_order_relaxed);
    }
    return (bxi_isa)isa;
}

void bxi_cpu_forget_isa(void) {
    atomic_store(&chosen_isa, BXI_ISA_COUNT);
}

#ifdef __x86_64__
#define TABLES(kind)                                                                                         \
    { &bxi_portable_##kind, &bxi_avx2_##kind, &bxi_avx512_##kind }
#else
#define TABLES(kind)                                                                                         \
    { &bxi_portable_##kind }
#endif

const bxi_primitives *bxi_cpu_primitives(void) {
    static const bxi_primitives *const tables[BXI_ISA_COUNT] = TABLES(primitives);
    return tables[bxi_cpu_isa()];
}

const bxi_packed_primitives *bxi_cpu_packed_primitives(void) {
    static const bxi_packed_primitives *const tables[BXI_ISA_COUNT] = TABLES(packed);
    return tables[bxi_cpu_isa()];
}

const bxi_chain_machine *bxi_cpu_chain_machine(void) {
#ifdef __x86_64__
    static const bxi_chain_machine *const machines[BXI_ISA_COUNT] = {
        [BXI_ISA_AVX2] = &bxi_avx2_chains, [BXI_ISA_AVX512] = &bxi_avx512_chains};
    return machines[bxi_cpu_isa()];
#else
    return NULL;
#endif
}

/* A quarter of the last-level cache, which inputs and other processes need too. */
static size_t default_streamed_bytes(void) {
#ifdef _SC_LEVEL3_CACHE_SIZE
    long cache = sysconf(_SC_LEVEL3_CACHE_SIZE);
    if (cache > 0 && (size_t)cache / 4 > LEAST_STREAMED_BYTES) return (size_t)cache / 4;
#endif
    return LEAST_STREAMED_BYTES;
}

bool bxi_is_worth_streaming(size_t bytes) {
    size_t least = atomic_load_explicit(&streamed_bytes, memory_order_relaxed);
    if (!least && bytes < LEAST_STREAMED_BYTES) return false;
    if (!least) streamed_bytes = least = default_streamed_bytes();
    return bytes >= least;
}

void bxi_cpu_stream_from(size_t bytes) {
    streamed_bytes = bytes;
}
