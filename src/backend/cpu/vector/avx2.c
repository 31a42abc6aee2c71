#define VECTOR_BYTES 32
#define PRIMITIVES bxi_avx2_primitives
#include "backend/cpu/vector/table.h"
