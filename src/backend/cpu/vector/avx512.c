#define VECTOR_BYTES 64
#define PRIMITIVES bxi_avx512_primitives
#include "backend/cpu/vector/table.h"
