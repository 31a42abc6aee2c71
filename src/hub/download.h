/* Talking to the hub about one file: what it is, then its bytes. Failures are BX_ERROR_NETWORK. */
#ifndef BORAX_HUB_DOWNLOAD_H
#define BORAX_HUB_DOWNLOAD_H

#include "hub/http.h"

#include <borax/hub.h>

#define BXI_CACHE_ELSEWHERE "; HF_HOME or HF_HUB_CACHE can put the cache elsewhere"

enum {
    BXI_SHA1_DIGITS = 40,
    BXI_SHA256_DIGITS = 64
};

typedef struct bxi_download {
    const bx_hub_opts *opts; /* with every default filled in */
    const char *repository, *file, *url;
    bxi_http *client;
    bool is_optional, is_absent; /* the hub's lack of an optional file is no error, and sets the second */
    bool was_token_rejected;     /* it is not sent again */
    uint64_t done;               /* as the progress callback is told */
    /* From bxi_download_describe. Both strings are hexadecimal, so they are safe in a path. */
    char commit[BXI_SHA1_DIGITS + 1], hash[BXI_SHA256_DIGITS + 1];
    uint64_t size;
} bxi_download;

bx_status bxi_download_describe(bxi_download *download);

/* Completes the open file `path`, which may hold the start of the data, and verifies it. */
bx_status bxi_download_into(bxi_download *download, int descriptor, const char *path);

/* Whether an open file has the described size and hash. */
bx_status bxi_download_matches(const bxi_download *download, int descriptor, const char *path, bool *matches);

/* Sleeps, while letting the progress callback cancel. */
bx_status bxi_download_wait(const bxi_download *download, double seconds);

bool bxi_is_hex(const char *text, size_t digits);

#endif
