/* Finding the image files under a folder. */
#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "base/string_list.h"
#include "base/text.h"

#include <borax/image.h>

#include <errno.h>
#include <fts.h>
#include <string.h>

/* Formats that Borax cannot decode are listed too, so that they are reported rather than lost. */
static bool has_image_extension(const char *name) {
    static const char *const extensions[] = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png", ".webp", ".heic",
                                             ".heif", ".hif",  ".avif", ".bmp",  ".gif", ".tif",  ".tiff"};
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < BXI_COUNT(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0) return true;
    return false;
}

/* Archivers, storage boxes and file systems leave these behind, some of them full of thumbnails. */
static bool is_hidden(const char *name) {
    static const char *const folders[] = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information",
                                          "lost+found"};
    for (size_t i = 0; i < BXI_COUNT(folders); i++)
        if (strcmp(name, folders[i]) == 0) return true;
    return name[0] == '.';
}

static bx_status cannot_list(const char *folder, int error) {
    return bxi_file_fail("list", folder, error);
}

static bx_status visit(FTS *walk, FTSENT *entry, bx_strings *paths) {
    int kind = entry->fts_info;
    bool is_root = entry->fts_level == FTS_ROOTLEVEL;
    if (!is_root && is_hidden(entry->fts_name)) {
        (void)fts_set(walk, entry, FTS_SKIP);
        return BX_OK;
    }
    if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC) return BX_OK;
    if (is_root || kind == FTS_DNR || kind == FTS_ERR)
        return cannot_list(entry->fts_path, entry->fts_errno ? entry->fts_errno : ENOTDIR);
    return has_image_extension(entry->fts_name) ? bxi_strings_adopt(paths, bxi_strdup(entry->fts_path))
                                                : BX_OK;
}

static bx_status collect(const char *folder, bx_strings *paths) {
    if (!folder) return bxi_fail(BX_ERROR_ARGUMENT, "list_images: the folder is NULL");
    FTS *walk = fts_open((char *const[]){(char *)folder, NULL}, FTS_LOGICAL | FTS_NOCHDIR, NULL);
    if (!walk) return cannot_list(folder, errno);
    bx_status status = BX_OK;
    while (status == BX_OK) {
        FTSENT *entry = fts_read(walk);
        if (!entry) {
            if (errno) status = cannot_list(folder, errno);
            break;
        }
        status = visit(walk, entry, paths);
    }
    (void)fts_close(walk);
    bxi_strings_sort(paths);
    return status;
}

bx_strings *bx_list_images(const char *folder, const bx_list_images_opts *opts) {
    bx_strings *paths = bxi_check_no_options(opts) ? NULL : bxi_calloc(1, sizeof *paths);
    if (!paths || collect(folder, paths) == BX_OK) return paths;
    bx_strings_free(paths);
    return NULL;
}
