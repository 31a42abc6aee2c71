#define VECTOR_BYTES 16
#define BLOCK_ROWS 4
#define PANEL_VECTORS 2
#include "backend/cpu/vector/narrow_halves.h"

#include "backend/cpu/vector/narrow_depthwise.h"

const bxi_narrow_primitives bxi_portable_bytes = {.name = "portable bytes", .speed = 0.25, BYTE_PRIMITIVES};
