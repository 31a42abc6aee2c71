#include "backend/cpu/primitives.h"

#include "backend/cpu/packed/primitives.h"
#include "base/error.h"

#include <stdlib.h>

static atomic_int chosen_isa = BXI_ISA_COUNT;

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

const bxi_primitives *bxi_cpu_primitives(void) {
#ifdef __x86_64__
    bxi_isa isa = bxi_cpu_isa();
    if (isa == BXI_ISA_AVX512) return &bxi_avx512_primitives;
    if (isa == BXI_ISA_AVX2) return &bxi_avx2_primitives;
#endif
    return &bxi_portable_primitives;
}

const bxi_packed_primitives *bxi_cpu_packed_primitives(void) {
#ifdef __x86_64__
    bxi_isa isa = bxi_cpu_isa();
    if (isa == BXI_ISA_AVX512) return &bxi_avx512_packed;
    if (isa == BXI_ISA_AVX2) return &bxi_avx2_packed;
#endif
    return &bxi_portable_packed;
}
