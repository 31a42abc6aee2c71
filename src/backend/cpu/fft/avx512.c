#define VECTOR_BYTES 64
#define F32_LANES 16
#define F64_LANES 8
#define BUTTERFLIES bxi_avx512_butterflies
#include "backend/cpu/fft/table.h"
