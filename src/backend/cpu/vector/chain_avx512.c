#define VECTOR_BYTES 64
#define MACHINE bxi_avx512_chains
#include "backend/cpu/vector/chain_machine.h"
