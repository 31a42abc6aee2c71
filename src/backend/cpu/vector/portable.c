#define VECTOR_BYTES 16
#define PRIMITIVES bxi_portable_primitives
#include "backend/cpu/vector/table.h"
