/* Libraries that a build may lack, and those that are loaded on first use. */
#ifndef BORAX_BASE_OPTIONAL_LIBRARY_H
#define BORAX_BASE_OPTIONAL_LIBRARY_H

#include "base/error.h"

#define bxi_fail_not_built(what, package)                                                                    \
    bxi_fail(BX_ERROR_UNSUPPORTED, "this build cannot %s: install %s and build Borax again", what, package)

typedef struct bxi_import {
    const char *name;
    void *pointer; /* to the function pointer that receives it */
} bxi_import;

/* Loads a library for good and binds its functions. False, raising nothing, if it or one of them is absent.
 */
bool bxi_import_library(const char *soname, const bxi_import *imports, size_t count);

#endif
