/* For builds without libzip, in which no archive ever opens. */
#include "formats/zip.h"

#include "base/optional_library.h"
#include "parts.h"

#if !BORAX_HAVE_ZIP

bx_status bxi_zip_open(const bxi_input *input, bxi_zip **opened) {
    *opened = NULL;
    return bxi_unsupported(
        input, "this build cannot read zip archives, such as PyTorch's and .npz files: install "
               "libzip-dev and build Borax again, or have a full build convert it to .safetensors");
}

void bxi_zip_close(bxi_zip *zip) {
    (void)zip;
}

const char *bxi_zip_name(const bxi_zip *zip, size_t index) {
    (void)zip, (void)index;
    return NULL;
}

bool bxi_zip_has(const bxi_zip *zip, const char *name) {
    (void)zip, (void)name;
    return false;
}

bx_status bxi_zip_select(bxi_zip *zip, const char *name, bxi_input *file) {
    (void)name, (void)file;
    return bxi_zip_verify(zip);
}

bx_status bxi_zip_verify(bxi_zip *zip) {
    (void)zip;
    return bxi_fail_not_built("read zip archives", "libzip-dev");
}

#endif
