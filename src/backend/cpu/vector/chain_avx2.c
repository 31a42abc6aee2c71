#define VECTOR_BYTES 32
#define MACHINE bxi_avx2_chains
#include "backend/cpu/vector/chain_machine.h"
