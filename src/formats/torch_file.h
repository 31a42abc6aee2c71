/* The two containers that torch.save writes: a pickle, and the storages that its tensors view. */
#ifndef BORAX_FORMATS_TORCH_FILE_H
#define BORAX_FORMATS_TORCH_FILE_H

#include "formats/pickle.h"
#include "formats/zip.h"

#include <borax/io.h>

/* Starts zeroed, but for `input`. */
typedef struct bxi_torch_file {
    const bxi_input *input;
    bxi_py_heap heap;
    bxi_py *root;
    bxi_zip *zip;
    const char *folder; /* starts the names in the zip; NULL in the older form */
    int folder_length;
    bool big_endian;
    struct bxi_torch_storage *storages; /* sorted by key */
    size_t storage_count, storage_capacity;
} bxi_torch_file;

/* Reads the pickle, but no storage yet. Close the file whether or not this succeeds. */
bx_status bxi_torch_open(bxi_torch_file *file);
void bxi_torch_close(bxi_torch_file *file);

/* Whether the value is one of the calls by which a pickle rebuilds a dense tensor. */
bool bxi_torch_is_tensor(const bxi_py *value);

/* Such a tensor, which the innermost scope owns. Tensors that shared memory still do. With NULL for `tensor`,
 * this only checks its description. */
bx_status bxi_torch_tensor(bxi_torch_file *file, const bxi_py *value, const char *name, bx_tensor **tensor);

#endif
