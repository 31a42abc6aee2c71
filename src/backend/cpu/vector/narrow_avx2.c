#define VECTOR_BYTES 32
#define BLOCK_ROWS 4
#define PANEL_VECTORS 2
#include "backend/cpu/vector/narrow_halves.h"

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_avx2_bytes = {.name = "AVX2 bytes", .speed = 1, BYTE_PRIMITIVES};
