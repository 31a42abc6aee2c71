#include "backend/cuda/runtime/inspect.h"

#include "base/file.h"
#include "base/map.h"
#include "base/scope.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* The toolkit has this header, but NVIDIA's runtime wheels do not. */
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#else
#define nvtxRangePushA(name) ((void)(name))
#define nvtxRangePop() ((void)0)
#endif

void bxi_cuda_range_begin(const char *name) {
    nvtxRangePushA(name ? name : "borax");
}

void bxi_cuda_range_end(void) {
    nvtxRangePop();
}

void bxi_cuda_dump_source(const char *source, const char *entry) {
    const char *folder = secure_getenv("BORAX_KERNEL_DUMP");
    if (!folder || !*folder) return;
    bx_scope attempt = bxi_attempt_begin();
    char *text = bxi_format("// Entry: %s\n%s", entry, source), message[256];
    char *path = text ? bxi_format("%s/%.*s-%016" PRIx64 ".cu", folder, (int)strcspn(entry, "<"), entry,
                                   bxi_hash(text, strlen(text), 0))
                      : NULL;
    if (path && bxi_make_folders(folder) == BX_OK) bxi_file_write(path, text, strlen(text));
    free(path);
    free(text);
    if (bxi_attempt_end(attempt, message, sizeof message) != BX_OK)
        bxi_log(BX_LOG_WARNING, "a kernel's source was not dumped: %s", message);
}
