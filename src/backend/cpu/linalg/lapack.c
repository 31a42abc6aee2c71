#include "backend/cpu/linalg/lapack.h"

#include "backend/cpu/openblas.h"
#include "parts.h"

#include <pthread.h>

static bxi_lapack singles, doubles;
static bool is_bound;

#define BOTH(name)                                                                                           \
    {"s" #name "_", &singles.name}, {                                                                        \
        "d" #name "_", &doubles.name                                                                         \
    }

static void bind_functions(void) {
    static const bxi_import imports[] = {BOTH(potrf), BOTH(trsm),  BOTH(getrf), BOTH(geqrf),
                                         BOTH(orgqr), BOTH(gesdd), BOTH(syevd)};
    is_bound = bxi_openblas_import(imports, BXI_COUNT(imports));
}

const bxi_lapack *bxi_lapack_for(bx_dtype dtype) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_functions);
    if (is_bound) return dtype == BX_F64 ? &doubles : &singles;
    if (BORAX_HAVE_OPENBLAS)
        bxi_raise(BX_ERROR_UNSUPPORTED,
                  "linear algebra on the CPU needs OpenBLAS with its LAPACK: install libopenblas0-openmp");
    else
        (void)bxi_fail_not_built("do linear algebra on the CPU", "libopenblas-openmp-dev");
    return NULL;
}
