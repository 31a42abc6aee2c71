#define VECTOR_BYTES 32
#define PRIMITIVES bxi_avx2_packed
#include "backend/cpu/vector/packed_table.h"
