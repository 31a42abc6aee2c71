#define VECTOR_BYTES 64
#define BLOCK_ROWS 6
#define PANEL_VECTORS 4
#include "backend/cpu/vector/lanes.h"

/* The sums' bits are floats'. */
SPECIALISED I32_vector add_dots(I32_vector sums, I32_vector a, I32_vector b) {
    __asm__("vdpbf16ps %2, %1, %0" : "+v"(sums) : "v"(a), "v"(b));
    return sums;
}

#include "backend/cpu/vector/narrow_panels.h"
#include "backend/cpu/vector/narrow_runs.h"

const bxi_narrow_primitives bxi_avx512_bf16 = {.name = "AVX-512 bf16",
                                               .sums = BX_F32,
                                               .speed = 2,
                                               .lanes = LANES,
                                               .panel_vectors = PANEL_VECTORS,
                                               .block_rows = BLOCK_ROWS,
                                               .word_multiple = 1,
                                               .multiply = multiply_panel,
                                               .copy_runs = copy_runs};
