#include "backend/cpu/openblas.h"

#include "parts.h"

#include <stdio.h>

/* By name alone, Debian's alternatives may give the build that starts a second pool of threads. */
bool bxi_openblas_import(const bxi_import *imports, size_t count) {
#if BORAX_HAVE_OPENBLAS
    return bxi_import_library(BORAX_OPENBLAS_PATH, imports, count) ||
           bxi_import_library(BORAX_OPENBLAS_SONAME, imports, count);
#else
    (void)imports, (void)count;
    return false;
#endif
}

void bxi_openblas_describe(char *text, size_t capacity) {
    char *(*get_config)(void) = NULL, version[32];
    if (capacity) *text = '\0';
    if (bxi_openblas_import(&(bxi_import){"openblas_get_config", &get_config}, 1) && get_config &&
        sscanf(get_config(), "OpenBLAS %31s", version) == 1)
        (void)snprintf(text, capacity, ", OpenBLAS %s", version);
}
