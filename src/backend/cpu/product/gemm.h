/* One thread's matrix product: on OpenBLAS where that is built in and suits it, else on Borax's own loop. */
#ifndef BORAX_CPU_PRODUCT_GEMM_H
#define BORAX_CPU_PRODUCT_GEMM_H

#include "backend/cpu/vector/primitives.h"
#include "core/array.h"

/* Up to this many multiplications, calling a library costs more than it saves. */
#define BXI_TINY_PRODUCT 16384.0

/* For f32 and f64. */
void bxi_gemm(bx_dtype dtype, const bxi_gemm_problem *product);

/* Whether the array is a vector, or matrices as libraries know them: by rows or by columns, with a pitch. */
bool bxi_suits_libraries(const bxi_array *array);

#endif
