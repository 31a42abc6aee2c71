/* The files of a folder of classes, and the class that each belongs to. */
#include "base/file.h"
#include "base/memory.h"
#include "data/dataset.h"
#include "data/format_1.h"
#include "image/listing.h"

#include <fnmatch.h>
#include <limits.h>
#include <sys/stat.h>

enum {
    SNIFFED_BYTES = 1024
};

static const char *within(const bxi_source *source, const char *path) {
    const char *name = path + strlen(source->root);
    return name + strspn(name, "/");
}

static bx_status note_file(bxi_source *source, const char *path) {
    const char *name = within(source, path);
    struct stat about;
    int64_t size = stat(path, &about) == 0 ? about.st_size : -1;
    if (bxi_format_1_lists(name))
        source->fingerprint =
            bxi_stored_hash(&size, sizeof size, bxi_stored_hash(name, strlen(name), source->fingerprint));
    return strchr(name, '/') ? bxi_strings_adopt(&source->files, bxi_strdup(name)) : BX_OK;
}

/* ---- Classes ---- */

/* Whether this file starts another class's run of files, whose name is then written. */
static bool starts_class(const bx_strings *files, size_t index, char name[NAME_MAX + 1]) {
    const char *file = files->items[index];
    size_t length = strcspn(file, "/");
    if (index && !strncmp(file, files->items[index - 1], length + 1)) return false;
    (void)snprintf(name, NAME_MAX + 1, "%.*s", (int)length, file);
    return true;
}

static bx_status name_classes(bxi_source *source) {
    bx_strings folders = {0};
    char name[NAME_MAX + 1];
    bx_status status = BX_OK;
    for (size_t i = 0; i < source->files.count && status == BX_OK; i++)
        if (starts_class(&source->files, i, name)) status = bxi_strings_adopt(&folders, bxi_strdup(name));
    if (status == BX_OK) status = bxi_name_classes(&folders, &source->classes);
    bxi_strings_clear(&folders);
    return status;
}

bx_status bxi_source_label_files(bxi_source *source, const char *path) {
    char name[NAME_MAX + 1];
    int64_t label = 0;
    for (size_t i = 0; i < source->files.count; i++) {
        if (starts_class(&source->files, i, name)) BXI_TRY(bxi_source_find_class(source, name, path, &label));
        source->labels[i] = label;
    }
    return BX_OK;
}

/* ---- Folders without images ---- */

/* The run of a sorted list's paths that lie in a folder. */
static bx_strings paths_under(const bx_strings *paths, const char *folder) {
    if (!paths->count) return (bx_strings){0};
    char prefix[PATH_MAX + 1];
    size_t length = (size_t)snprintf(prefix, sizeof prefix, "%s/", folder), first = 0, end = paths->count;
    while (first < end) {
        size_t middle = first + (end - first) / 2;
        if (strcmp(paths->items[middle], prefix) < 0)
            first = middle + 1;
        else
            end = middle;
    }
    while (end < paths->count && strncmp(paths->items[end], prefix, length) == 0) end++;
    return (bx_strings){.items = paths->items + first, .count = end - first};
}

static bool is_text(const char *path) {
    char start[SNIFFED_BYTES];
    struct stat about;
    FILE *file = stat(path, &about) == 0 && S_ISREG(about.st_mode) ? fopen(path, "rbe") : NULL;
    if (!file) return false;
    size_t count = fread(start, 1, sizeof start, file);
    (void)fclose(file);
    return !memchr(start, '\0', count);
}

/* Notes, annotations and models lie beside classes without being any. */
static bool is_something_else(bx_strings files) {
    for (size_t i = 0; i < files.count; i++)
        if (!fnmatch("*.safetensors", files.items[i], 0)) return true;
    for (size_t i = 0; i < files.count; i++)
        if (!is_text(files.items[i])) return false;
    return files.count > 0;
}

/* Among given classes, a folder may be empty, since a part need not have every class. */
static bx_status check_for_empty_classes(bxi_source *source, const bxi_folder_listing *listing,
                                         bool were_given) {
    for (size_t i = 0; i < listing->folders.count; i++) {
        const char *folder = listing->folders.items[i], *name = within(source, folder);
        if (strchr(name, '/') || paths_under(&listing->images, folder).count) continue;
        bx_strings files = paths_under(&listing->other_files, folder);
        int64_t label = BXI_NO_CLASS;
        BXI_TRY(bxi_find_class(&source->class_index, &source->classes, name, &label));
        if (were_given ? label < 0 || !files.count : label >= 0 || is_something_else(files)) continue;
        return bxi_fail(BX_ERROR_FORMAT,
                        "the class \"%s\" of %s has no images%s%s. Add some, or remove its folder or start "
                        "its name with a dot",
                        name, source->root, files.count ? ", only files such as " : "",
                        files.count ? within(source, files.items[0]) : "");
    }
    return BX_OK;
}

/* ---- All of them ---- */

static bx_status take_files(bxi_source *source, const bxi_folder_listing *listing, const char *path) {
    for (size_t i = 0; i < listing->images.count; i++) BXI_TRY(note_file(source, listing->images.items[i]));
    size_t loose = listing->images.count - source->files.count, others = listing->other_files.count;
    if (!source->files.count)
        return bxi_fail(BX_ERROR_FORMAT, "%s has no images%s: it needs a folder of images for each class",
                        path, loose ? " in subfolders" : "");
    bool were_given = source->classes.count > 0;
    if (!were_given) BXI_TRY(name_classes(source));
    BXI_TRY(check_for_empty_classes(source, listing, were_given));
    source->unlabelled = (int64_t)loose;
    source->other_files = (int64_t)others;
    if (loose)
        bxi_log(BX_LOG_WARNING, "leaving out %zu image%s of %s with no class folder", loose,
                loose > 1 ? "s" : "", path);
    if (others)
        bxi_log(BX_LOG_INFO, "skipping %zu file%s of %s that %s, such as %s", others, others > 1 ? "s" : "",
                path, others > 1 ? "are not images" : "is not an image",
                within(source, listing->other_files.items[0]));
    return BX_OK;
}

bx_status bxi_source_list_files(bxi_source *source, const char *path) {
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the folder is NULL");
    source->root = realpath(path, NULL);
    if (!source->root) return bxi_file_fail("list", path, errno);
    bxi_folder_listing listing = {0};
    bx_status status = bxi_list_folder(source->root, BXI_ANY_DEPTH, &listing);
    if (status == BX_OK) status = take_files(source, &listing, path);
    bxi_folder_listing_clear(&listing);
    return status;
}
