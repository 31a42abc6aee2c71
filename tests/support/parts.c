/* Skipping tests for the optional parts that a build lacks. A full build has none, so it skips nothing here.
 */
#include "support/runner.h"

#include "base/object.h"
#include "parts.h"

#include <string.h>

#define PART(name, package)                                                                                  \
    { #name, package, "built without " #name " (" package ")", BORAX_HAVE_##name }

static const struct {
    const char *name, *package, *reason;
    bool is_built;
} parts[] = {
    PART(ONEDNN, "libdnnl-dev"),
    PART(OPENBLAS, "libopenblas-openmp-dev"),
    PART(CUDA, "the CUDA 12 or 13 toolkit"),
    PART(MPI, "libopenmpi-dev"),
    PART(NCCL, "libnccl-dev"),
    PART(CURL, "libcurl4-openssl-dev"),
    PART(NETTLE, "nettle-dev"),
    PART(ZIP, "libzip-dev"),
    PART(JPEG, "libjpeg-dev"),
    PART(PNG, "libpng-dev"),
    PART(WEBP, "libwebp-dev"),
    PART(WEBPDEMUX, "libwebp-dev"),
    PART(HEIF, "libheif-dev"),
    PART(GIF, "libgif-dev"),
    PART(TIFF, "libtiff-dev"),
    PART(EXPAT, "libexpat1-dev"),
    PART(YAML, "libyaml-dev"),
    PART(FONTCONFIG, "libfontconfig-dev"),
    PART(FREETYPE, "libfreetype-dev"),
    PART(ONNX, "libonnx-dev"),
};

void test_needs(const char *part) {
    for (size_t i = 0; i < BXI_COUNT(parts); i++) {
        if (strcmp(parts[i].name, part) != 0) continue;
        if (parts[i].is_built) return;
        test_skip(parts[i].reason);
    }
    test_fail("there is no part named %s", part);
}

const char *test_absent_part_in(const char *message) {
    const char *advice = strstr(message, ": install ");
    for (size_t i = 0; advice && i < BXI_COUNT(parts); i++)
        if (!parts[i].is_built && strstr(advice, parts[i].package)) return parts[i].reason;
    return NULL;
}
