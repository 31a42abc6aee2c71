#include "data/format_1.h"

#include "core/tensor.h"
#include "data/dataset.h"

#include <limits.h>
#include <string.h>

bool bxi_format_1_lists(const char *name) {
    static const char *const extensions[] = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png", ".webp", ".heic",
                                             ".heif", ".hif",  ".avif", ".bmp",  ".gif", ".tif",  ".tiff"};
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < BXI_COUNT(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0) return true;
    return false;
}

/* JPEG, PNG, WebP and HEIF, whatever the file's name says. */
static bool was_decoded(const char *folder, const char *name) {
    static const struct {
        size_t offset;
        const char *text;
    } marks[] = {{.text = "\xff\xd8\xff"},
                 {.text = "\x89PNG"},
                 {.offset = 8, .text = "WEBP"},
                 {.offset = 4, .text = "ftyp"}};
    char path[PATH_MAX], start[16] = {0};
    (void)snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "rbe");
    bool is_read = file && fread(start, 1, sizeof start, file) > 0;
    if (file) (void)fclose(file);
    for (size_t i = 0; is_read && i < BXI_COUNT(marks); i++)
        if (memcmp(start + marks[i].offset, marks[i].text, strlen(marks[i].text)) == 0) return true;
    return false;
}

bx_status bxi_format_1_narrow(bx_dataset **dataset, int64_t *left_out) {
    bx_dataset *all = *dataset;
    if (!all || !all->source->root) return BX_OK;
    int64_t *indices = bxi_scope_alloc((size_t)all->count, sizeof *indices), count = 0;
    if (!indices) return BX_ERROR_MEMORY;
    for (int64_t i = 0; i < all->count; i++) {
        const char *name = bx_dataset_file(all, i);
        if (bxi_format_1_lists(name) && was_decoded(all->source->root, name)) indices[count++] = i;
    }
    if (count == all->count) return BX_OK;
    bx_dataset *rest = bx_dataset_subset(all, indices, count);
    if (!rest) return bx_last_status();
    *left_out += all->count - count;
    bx_dataset_free(all);
    *dataset = rest;
    return BX_OK;
}
