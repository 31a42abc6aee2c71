#include "base/file.h"

#include "base/memory.h"
#include "base/text.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bx_status fail_with_errno(const char *action, const char *path) {
    return bxi_file_fail(action, path, errno);
}

bx_status bxi_file_open(const char *path, FILE **file, size_t *size) {
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the path is NULL");
    /* Without O_NONBLOCK, opening a named pipe would wait for a writer. */
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return fail_with_errno("open", path);

    struct stat about;
    bx_status status = BX_OK;
    if (fstat(descriptor, &about) != 0) {
        status = fail_with_errno("read", path);
    } else if (!S_ISREG(about.st_mode)) {
        status = bxi_fail(BX_ERROR_FILE, "cannot read %s: it is %s", path,
                          S_ISDIR(about.st_mode) ? "a folder" : "not a regular file");
    } else {
        *size = (size_t)about.st_size;
        *file = fdopen(descriptor, "rb");
        if (!*file) status = fail_with_errno("open", path);
    }
    if (status != BX_OK) close(descriptor);
    return status;
}

static bx_status read_whole(FILE *file, const char *path, size_t size, char **data) {
    char *bytes = bxi_malloc(size + 1);
    if (!bytes) return BX_ERROR_MEMORY;
    if (fread(bytes, 1, size, file) != size) {
        bx_status status = ferror(file) ? fail_with_errno("read", path)
                                        : bxi_fail(BX_ERROR_FILE, "%s shrank while it was being read", path);
        free(bytes);
        return status;
    }
    bytes[size] = '\0';
    *data = bytes;
    return BX_OK;
}

bx_status bxi_file_read(const char *path, size_t limit, char **data, size_t *size) {
    FILE *file;
    BXI_TRY(bxi_file_open(path, &file, size));
    bx_status status = *size > limit ? bxi_fail(BX_ERROR_FORMAT, "%s has %zu bytes, over the limit of %zu",
                                                path, *size, limit)
                                     : read_whole(file, path, *size, data);
    (void)fclose(file);
    return status;
}

static bx_status make_folder(const char *path) {
    struct stat about;
    if (mkdir(path, 0777) == 0) return BX_OK;
    int reason = errno;
    if (stat(path, &about) == 0 && S_ISDIR(about.st_mode)) return BX_OK;
    errno = reason;
    return fail_with_errno("create the folder", path);
}

bx_status bxi_make_folders(const char *path) {
    if (!path || !*path) return bxi_fail(BX_ERROR_ARGUMENT, "the folder's path is empty");
    char *prefix = bxi_strdup(path);
    if (!prefix) return BX_ERROR_MEMORY;
    bx_status status = BX_OK;
    for (char *slash = strchr(prefix + 1, '/'); slash && status == BX_OK; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        status = make_folder(prefix);
        *slash = '/';
    }
    free(prefix);
    return status == BX_OK ? make_folder(path) : status;
}

char *bxi_user_cache_path(const char *name) {
    const char *cache = getenv("XDG_CACHE_HOME");
    if (cache && *cache) return bxi_format("%s/%s", cache, name);

    const char *home = getenv("HOME");
    struct passwd entry, *user = NULL;
    char strings[1024];
    if ((!home || !*home) && getpwuid_r(getuid(), &entry, strings, sizeof strings, &user) == 0 && user)
        home = user->pw_dir;
    if (home && *home) return bxi_format("%s/.cache/%s", home, name);
    bxi_raise(BX_ERROR_FILE, "there is no cache folder: set HOME or XDG_CACHE_HOME");
    return NULL;
}
