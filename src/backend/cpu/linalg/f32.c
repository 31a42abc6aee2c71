#define T float
#define DTYPE BX_F32
#define FUNCTIONS bxi_f32_matrices
#include "backend/cpu/linalg/typed_matrices.h"
