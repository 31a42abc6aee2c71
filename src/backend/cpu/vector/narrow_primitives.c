#include "backend/cpu/vector/narrow_primitives.h"

#include "backend/cpu/vector/primitives.h"

#include <pthread.h>

#if defined __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#elif defined __aarch64__
#include <sys/auxv.h>
#endif

typedef const bxi_narrow_primitives *table_list[BXI_MOST_NARROW_TABLES + 1];

/* By the instruction set that BORAX_CPU_ISA allows. */
static table_list of_bytes[BXI_ISA_COUNT], of_bf16[BXI_ISA_COUNT];

static void add_table(const bxi_narrow_primitives *table, bxi_isa least) {
    for (bxi_isa isa = least; isa < BXI_ISA_COUNT; isa++) {
        const bxi_narrow_primitives **end = (table->sums == BX_I32 ? of_bytes : of_bf16)[isa];
        while (*end) end++;
        *end = table;
    }
}

#if defined __x86_64__

enum {
    EXTENDED_FEATURES = 7, /* a leaf of cpuid, and its bits */
    HAS_AVX512_VNNI = 1 << 11,
    HAS_AMX = 1 << 22 | 1 << 24 | 1 << 25, /* bf16, tiles and int8 */
    HAS_AVX_VNNI = 1 << 4,
    HAS_AVX512_BF16 = 1 << 5,
    REQUEST_PERMISSION = 0x1023, /* of arch_prctl: Linux saves the tiles only for a process that has asked */
    TILE_DATA = 18,
};

typedef struct cpuid_result {
    unsigned eax, ebx, ecx, edx;
} cpuid_result;

static cpuid_result extended_features(unsigned page) {
    cpuid_result found = {0};
    __get_cpuid_count(EXTENDED_FEATURES, page, &found.eax, &found.ebx, &found.ecx, &found.edx);
    return found;
}

static void add_processor_tables(void) {
    cpuid_result first = extended_features(0), second = extended_features(1);
    add_table(&bxi_avx2_bytes, BXI_ISA_AVX2);
    if (second.eax & HAS_AVX_VNNI) add_table(&bxi_avx_vnni_bytes, BXI_ISA_AVX2);
    add_table(&bxi_avx512_bytes, BXI_ISA_AVX512);
    if (!(first.ecx & HAS_AVX512_VNNI)) return;
    add_table(&bxi_avx512_vnni_bytes, BXI_ISA_AVX512);
    if (!(second.eax & HAS_AVX512_BF16)) return;
    add_table(&bxi_avx512_bf16, BXI_ISA_AVX512);
    if ((first.edx & HAS_AMX) != HAS_AMX || syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA)) return;
    add_table(&bxi_amx_bytes, BXI_ISA_AVX512);
    add_table(&bxi_amx_bf16, BXI_ISA_AVX512);
}

#else

static void add_processor_tables(void) {
#ifdef __aarch64__
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) add_table(&bxi_arm_dot_bytes, BXI_ISA_PORTABLE);
#endif
}

#endif

static void find_tables(void) {
    add_table(&bxi_portable_bytes, BXI_ISA_PORTABLE);
    add_processor_tables();
}

const bxi_narrow_primitives *const *bxi_cpu_narrow_primitives(bx_dtype sums) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tables);
    return (sums == BX_I32 ? of_bytes : of_bf16)[bxi_cpu_isa()];
}
