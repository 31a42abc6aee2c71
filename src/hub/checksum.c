/* The hub names a large file by its SHA-256, and a small one by the SHA-1 that Git gives a blob. */
#include "base/optional_library.h"
#include "hub/download.h"
#include "parts.h"

#if BORAX_HAVE_NETTLE
#include <errno.h>
#include <inttypes.h>
#include <nettle/nettle-meta.h>
#include <nettle/sha1.h>
#include <nettle/sha2.h>
#include <string.h>
#include <unistd.h>

bx_status bxi_download_matches(const bxi_download *download, int descriptor, const char *path,
                               bool *matches) {
    bool is_git = strlen(download->hash) == BXI_SHA1_DIGITS;
    const struct nettle_hash *hash = is_git ? &nettle_sha1 : &nettle_sha256;
    union {
        struct sha1_ctx sha1;
        struct sha256_ctx sha256;
    } state;
    uint8_t block[1 << 15];
    hash->init(&state);
    if (is_git)
        hash->update(&state,
                     (size_t)snprintf((char *)block, sizeof block, "blob %" PRIu64, download->size) + 1,
                     block);
    uint64_t size = 0;
    for (ssize_t count = 1; count; size += (uint64_t)count) {
        count = TEMP_FAILURE_RETRY(pread(descriptor, block, sizeof block, (off_t)size));
        if (count < 0) return bxi_fail(BX_ERROR_FILE, "cannot read %s: %s", path, strerror(errno));
        hash->update(&state, (size_t)count, block);
    }
    char digits[BXI_SHA256_DIGITS + 1] = "";
    hash->digest(&state, hash->digest_size, block);
    for (size_t i = 0; i < hash->digest_size; i++) (void)snprintf(digits + 2 * i, 3, "%02x", block[i]);
    *matches = size == download->size && strcmp(digits, download->hash) == 0;
    return BX_OK;
}
#else
bx_status bxi_download_matches(const bxi_download *download, int descriptor, const char *path,
                               bool *matches) {
    (void)download, (void)descriptor, (void)path, (void)matches;
    return bxi_fail_not_built("verify downloads", "nettle-dev");
}
#endif
