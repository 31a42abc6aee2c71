#define VECTOR_BYTES 16
#define F32_LANES 4
#define F64_LANES 2
#define BUTTERFLIES bxi_portable_butterflies
#include "backend/cpu/fft/table.h"
