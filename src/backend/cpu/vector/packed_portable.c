#define VECTOR_BYTES 16
#define PRIMITIVES bxi_portable_packed
#include "backend/cpu/vector/packed_table.h"
