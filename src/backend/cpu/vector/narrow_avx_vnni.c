#define VECTOR_BYTES 32
#define BLOCK_ROWS 6
#define PANEL_VECTORS 2
#include "backend/cpu/vector/lanes.h"

SPECIALISED I32_vector add_dots(I32_vector sums, I32_vector a, I32_vector b) {
    return (I32_vector)_mm256_dpbusd_avx_epi32((__m256i)sums, (__m256i)a, (__m256i)b);
}

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_avx_vnni_bytes = {.name = "AVX-VNNI", .speed = 2, BYTE_PRIMITIVES};
