#define VECTOR_BYTES 64
#define BLOCK_ROWS 5
#define PANEL_VECTORS 4
#include "backend/cpu/vector/narrow_halves.h"

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_avx512_bytes = {.name = "AVX-512 bytes", .speed = 1.5, BYTE_PRIMITIVES};
