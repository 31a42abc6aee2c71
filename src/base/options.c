#include "base/options.h"

#include "base/error.h"

#include <string.h>

/* Far above any real struct: a larger size is uninitialised memory. */
enum {
    LARGEST_STRUCT = 4096
};

static bx_status read_size(const void *given, size_t *size) {
    memcpy(size, given, sizeof *size);
    if (*size >= sizeof *size && *size <= LARGEST_STRUCT) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "the struct's size member is %zu: set it to sizeof the struct", *size);
}

bx_status bxi_read_options(void *local, size_t local_size, const void *given) {
    memset(local, 0, local_size);
    if (given) {
        size_t size;
        BXI_TRY(read_size(given, &size));
        for (size_t i = local_size; i < size; i++)
            if (((const unsigned char *)given)[i])
                return bxi_fail(BX_ERROR_UNSUPPORTED, "an option is set that Borax %s lacks", bx_version());
        memcpy(local, given, size < local_size ? size : local_size);
    }
    memcpy(local, &local_size, sizeof local_size);
    return BX_OK;
}

bx_status bxi_check_no_options(const void *given) {
    size_t size;
    return bxi_read_options(&size, sizeof size, given);
}

bx_status bxi_write_result(void *given, const void *local, size_t local_size) {
    if (!given) return bxi_fail(BX_ERROR_ARGUMENT, "the struct for the result is NULL");
    size_t size;
    BXI_TRY(read_size(given, &size));
    memset(given, 0, size);
    memcpy(given, local, size < local_size ? size : local_size);
    memcpy(given, &size, sizeof size);
    return BX_OK;
}
