/* Finding the image files under a folder. */
#include "image/listing.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/options.h"
#include "image/codecs.h"

#include <borax/image.h>

#include <errno.h>
#include <fts.h>
#include <string.h>

bool bxi_has_image_extension(const char *name) {
    static const char *const extensions[] = {".jpg",  ".jpeg", ".jpe", ".jfif", ".png", ".webp",
                                             ".heic", ".heif", ".hif", ".avif", ".bmp", ".gif",
                                             ".tif",  ".tiff", ".pbm", ".pgm",  ".ppm", ".pnm"};
    const char *extension = strrchr(name, '.');
    for (size_t i = 0; extension && i < BXI_COUNT(extensions); i++)
        if (strcasecmp(extension, extensions[i]) == 0) return true;
    return false;
}

/* Downloads and instruments leave names such as "photo", "scan.0017" and "photo.jpg_large". */
static bool has_extension(const char *name) {
    enum {
        LONGEST_EXTENSION = 4
    };
    const char *dot = strrchr(name, '.');
    return dot && strlen(dot + 1) <= LONGEST_EXTENSION && dot[1 + strspn(dot + 1, "0123456789")];
}

static bool is_image(const FTSENT *entry) {
    if (bxi_has_image_extension(entry->fts_name)) return true;
    return !has_extension(entry->fts_name) && entry->fts_info == FTS_F &&
           bxi_starts_as_image(entry->fts_path);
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

static bx_status visit(FTS *walk, FTSENT *entry, bxi_reach reach, bxi_folder_listing *listing) {
    int kind = entry->fts_info;
    bool is_root = entry->fts_level == FTS_ROOTLEVEL;
    if (!is_root && is_hidden(entry->fts_name)) {
        (void)fts_set(walk, entry, FTS_SKIP);
        return BX_OK;
    }
    if (kind == FTS_D && !is_root) {
        if (reach == BXI_TOP_LEVEL) (void)fts_set(walk, entry, FTS_SKIP);
        return bxi_strings_adopt(&listing->folders, bxi_strdup(entry->fts_path));
    }
    if (kind == FTS_D || kind == FTS_DP || kind == FTS_DC) return BX_OK;
    if (is_root || kind == FTS_DNR || kind == FTS_ERR)
        return cannot_list(entry->fts_path, entry->fts_errno ? entry->fts_errno : ENOTDIR);
    return bxi_strings_adopt(is_image(entry) ? &listing->images : &listing->other_files,
                             bxi_strdup(entry->fts_path));
}

bx_status bxi_list_folder(const char *folder, bxi_reach reach, bxi_folder_listing *listing) {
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
        status = visit(walk, entry, reach, listing);
    }
    (void)fts_close(walk);
    bxi_strings_sort(&listing->images);
    bxi_strings_sort(&listing->other_files);
    bxi_strings_sort(&listing->folders);
    return status;
}

void bxi_folder_listing_clear(bxi_folder_listing *listing) {
    bxi_strings_clear(&listing->images);
    bxi_strings_clear(&listing->other_files);
    bxi_strings_clear(&listing->folders);
}

bx_strings *bx_list_images(const char *folder, const bx_list_images_opts *opts) {
    bxi_folder_listing listing = {0};
    bool is_listed = !bxi_check_no_options(opts) && !bxi_list_folder(folder, BXI_ANY_DEPTH, &listing);
    bx_strings *paths = is_listed ? bxi_memdup(&listing.images, sizeof *paths) : NULL;
    if (paths) listing.images = (bx_strings){0};
    bxi_folder_listing_clear(&listing);
    return paths;
}
