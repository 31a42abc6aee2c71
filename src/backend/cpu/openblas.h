/* OpenBLAS, which is large and which most inference does without, so it is opened on first use. */
#ifndef BORAX_BACKEND_CPU_OPENBLAS_H
#define BORAX_BACKEND_CPU_OPENBLAS_H

#include "base/optional_library.h"

/* Binds functions of BLAS or LAPACK. False, raising nothing, if this build or this machine lacks OpenBLAS. */
bool bxi_openblas_import(const bxi_import *imports, size_t count);

/* ", OpenBLAS 0.3.21", or nothing. */
void bxi_openblas_describe(char *text, size_t capacity);

#endif
