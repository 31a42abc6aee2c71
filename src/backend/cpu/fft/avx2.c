#define VECTOR_BYTES 32
#define F32_LANES 8
#define F64_LANES 4
#define BUTTERFLIES bxi_avx2_butterflies
#include "backend/cpu/fft/table.h"
