#include <borax/base.h>

#define QUOTE(token) #token
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *bx_version(void) {
    return DOTTED(BX_VERSION_MAJOR, BX_VERSION_MINOR, BX_VERSION_PATCH);
}
