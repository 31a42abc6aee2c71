#define VECTOR_BYTES 64
#define PRIMITIVES bxi_avx512_packed
#include "backend/cpu/vector/packed_table.h"
