/* The one writer of files: it fills a temporary file beside the real one, and renames that into place. */
#include "base/file.h"
#include "base/memory.h"
#include "base/text.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define ACCESS_LIST "system.posix_acl_access"

enum {
    MOST_LINKS = 40, /* as in Linux */
    MOST_ACCESS_LIST_BYTES = 4096
};

static bx_status cannot_write(const bxi_output_file *file) {
    return bxi_file_fail("write", file->path, errno);
}

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

/* The descriptor of this process that a link such as /proc/self/fd/1 or /dev/fd/63 stands for, or -1. */
static int descriptor_behind(const char *link) {
    char *end = NULL;
    const char *name = link + folder_length(link);
    long descriptor = strtol(name, &end, 10);
    struct stat own, linked, descriptors, opened;
    if (end == name || *end || descriptor > INT_MAX || lstat(link, &own) ||
        stat("/proc/self/fd", &descriptors) || own.st_dev != descriptors.st_dev || stat(link, &linked) ||
        fstat((int)descriptor, &opened))
        return -1;
    return opened.st_dev == linked.st_dev && opened.st_ino == linked.st_ino ? (int)descriptor : -1;
}

/* Sets `target` to where the links lead, which need not exist. It stops at a link to an open descriptor. */
static bx_status follow_links(bxi_output_file *file, int *descriptor) {
    char link[PATH_MAX];
    file->target = bxi_strdup(file->path);
    for (int followed = 0; file->target && followed < MOST_LINKS; followed++) {
        ssize_t length = readlink(file->target, link, sizeof link);
        if (length <= 0 || (*descriptor = descriptor_behind(file->target)) >= 0) return BX_OK;
        char *next = bxi_format("%.*s%.*s", link[0] == '/' ? 0 : folder_length(file->target), file->target,
                                (int)length, link);
        free(file->target);
        file->target = next;
    }
    return file->target ? bxi_file_fail("write", file->path, ELOOP) : BX_ERROR_MEMORY;
}

/* Only root may give a file away. If its group cannot be kept either, the new group gets what anyone had. */
static void copy_permissions(const char *old_path, const struct stat *old, int descriptor) {
    bool has_same_group =
        fchown(descriptor, old->st_uid, old->st_gid) == 0 || fchown(descriptor, (uid_t)-1, old->st_gid) == 0;
    mode_t mode = old->st_mode & (S_IRWXU | S_IRWXG | S_IRWXO);
    if (!has_same_group) mode = (mode & ~(mode_t)S_IRWXG) | (mode & S_IRWXO) << 3;
    char list[MOST_ACCESS_LIST_BYTES];
    ssize_t length = has_same_group ? getxattr(old_path, ACCESS_LIST, list, sizeof list) : -1;
    if (length > 0)
        (void)fsetxattr(descriptor, ACCESS_LIST, list, (size_t)length, 0);
    else
        (void)fremovexattr(descriptor, ACCESS_LIST);
    /* Some file systems have no modes. */
    (void)fchmod(descriptor, mode);
}

static bx_status create_temporary(bxi_output_file *file, const struct stat *old, int *descriptor) {
    static atomic_uint serial;
    /* A rename would go over a file that was made read-only. */
    if (old && faccessat(AT_FDCWD, file->target, W_OK, AT_EACCESS) != 0) return cannot_write(file);
    /* A killed process, or one in another container, may have taken the same name. */
    while (*descriptor < 0) {
        char *path = bxi_format("%.*s.borax-%d-%u.partial", folder_length(file->target), file->target,
                                getpid(), serial++);
        if (!path) return BX_ERROR_MEMORY;
        *descriptor =
            open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, old ? S_IRUSR | S_IWUSR : DEFFILEMODE);
        bx_status status = *descriptor >= 0 || errno == EEXIST ? BX_OK : cannot_write(file);
        if (*descriptor >= 0)
            file->temporary_path = path;
        else
            free(path);
        BXI_TRY(status);
    }
    if (old) copy_permissions(file->target, old, *descriptor);
    return BX_OK;
}

/* A device, a pipe or an open descriptor cannot be replaced, so it is written as it is. */
static bx_status open_stream(bxi_output_file *file) {
    int descriptor = -1;
    struct stat old;
    BXI_TRY(follow_links(file, &descriptor));
    /* This follows the links again, so that the system can refuse one that a stranger planted in /tmp. */
    bool exists = stat(file->path, &old) == 0;
    if (!exists && errno != ENOENT) return cannot_write(file);
    if (descriptor >= 0)
        descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
    else if (exists && !S_ISREG(old.st_mode))
        descriptor = open(file->path, O_WRONLY | O_CLOEXEC | O_NOCTTY);
    else
        BXI_TRY(create_temporary(file, exists ? &old : NULL, &descriptor));
    if (descriptor < 0) return cannot_write(file);
    file->stream = fdopen(descriptor, "wb");
    if (file->stream) return BX_OK;
    bx_status status = cannot_write(file);
    close(descriptor);
    return status;
}

bx_status bxi_output_begin(bxi_output_file *file, const char *path) {
    *file = (bxi_output_file){0};
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the path is NULL");
    file->path = bxi_strdup(path);
    bx_status status = file->path ? open_stream(file) : BX_ERROR_MEMORY;
    return status == BX_OK ? BX_OK : bxi_output_finish(file, status);
}

bx_status bxi_output_write(bxi_output_file *file, const void *data, size_t size) {
    return size && fwrite(data, 1, size, file->stream) != size ? cannot_write(file) : BX_OK;
}

bx_status bxi_output_sync(bxi_output_file *file) {
    if (fflush(file->stream) != 0 || ferror(file->stream)) return cannot_write(file);
    if (file->temporary_path && fsync(fileno(file->stream)) != 0) return cannot_write(file);
    file->is_synced = true;
    return BX_OK;
}

bx_status bxi_output_finish(bxi_output_file *file, bx_status status) {
    if (file->stream) {
        if (status == BX_OK && !file->is_synced) status = bxi_output_sync(file);
        if (fclose(file->stream) != 0 && status == BX_OK) status = cannot_write(file);
    }
    if (file->temporary_path) {
        if (status == BX_OK && rename(file->temporary_path, file->target) != 0) status = cannot_write(file);
        if (status != BX_OK) unlink(file->temporary_path);
    }
    free(file->path);
    free(file->target);
    free(file->temporary_path);
    *file = (bxi_output_file){0};
    return status;
}

bx_status bxi_file_write(const char *path, const void *data, size_t size) {
    bxi_output_file file;
    BXI_TRY(bxi_output_begin(&file, path));
    return bxi_output_finish(&file, bxi_output_write(&file, data, size));
}
