#define T double
#define DTYPE BX_F64
#define FUNCTIONS bxi_f64_matrices
#include "backend/cpu/linalg/typed_matrices.h"
