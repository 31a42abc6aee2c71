#include "base/optional_library.h"

#include <dlfcn.h>
#include <string.h>

bool bxi_import_library(const char *soname, const bxi_import *imports, size_t count) {
    void *library = dlopen(soname, RTLD_LAZY | RTLD_LOCAL);
    for (size_t i = 0; library && i < count; i++) {
        void *function = dlsym(library, imports[i].name);
        if (!function) return false;
        memcpy(imports[i].pointer, &function, sizeof function);
    }
    return library != NULL;
}
