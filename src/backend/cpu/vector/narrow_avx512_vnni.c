#define VECTOR_BYTES 64
#define BLOCK_ROWS 6
#define PANEL_VECTORS 4
#include "backend/cpu/vector/lanes.h"

/* With the intrinsic, GCC copies each sum to another register and back. */
SPECIALISED I32_vector add_dots(I32_vector sums, I32_vector a, I32_vector b) {
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_avx512_vnni_bytes = {.name = "AVX-512 VNNI", .speed = 4, BYTE_PRIMITIVES};
