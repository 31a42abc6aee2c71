/*
 * The kernel cache's folder: a file for each digest, written by rename, so that processes share it without
 * locks. A file's time of modification says when it was last used.
 */
#include "backend/cuda/jit/compile.h"

#include "base/file.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/text.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    LARGEST_FILE = 256 << 20,
    DEFAULT_BOUND = 256 << 20,
    BLOCK_BYTES = 4096, /* the least that a file takes on disk */
    SLACK_PARTS = 8,    /* pruning frees this part of the bound, and comes again when that much is written */
    NAME_LENGTH = 2 * sizeof(bxi_cuda_digest),
    ABANDONED_SECONDS = 3600,
};

static char *cache_folder(void) {
    const char *chosen = secure_getenv("BORAX_KERNEL_CACHE");
    return chosen && *chosen ? bxi_strdup(chosen) : bxi_user_cache_path("borax/kernels");
}

static char *path_in(const char *folder, const bxi_cuda_digest *digest) {
    return folder ? bxi_format("%s/%016" PRIx64 "%016" PRIx64, folder, digest->words[0], digest->words[1])
                  : NULL;
}

/* ---- Pruning ---- */

typedef struct cached_file {
    struct timespec used;
    uint64_t bytes;
    char name[NAME_LENGTH + 1];
} cached_file;

typedef struct listing {
    cached_file *files;
    size_t count, capacity;
    uint64_t bytes;
} listing;

static uint64_t size_bound(void) {
    const char *setting = secure_getenv("BORAX_KERNEL_CACHE_BYTES");
    if (!setting || !*setting) return DEFAULT_BOUND;
    if (!setting[strspn(setting, "0123456789")]) return strtoull(setting, NULL, 10);
    bxi_log(BX_LOG_WARNING, "BORAX_KERNEL_CACHE_BYTES is \"%s\", which is not a number of bytes", setting);
    return DEFAULT_BOUND;
}

static uint64_t bytes_on_disk(uint64_t size) {
    return (size / BLOCK_BYTES + 1) * BLOCK_BYTES;
}

/* The folder may be one that holds other things, which are left alone. */
static bx_status list_files(DIR *folder, listing *list) {
    for (const struct dirent *entry; (entry = readdir(folder));) {
        const char *name = entry->d_name;
        struct stat about;
        if (fstatat(dirfd(folder), name, &about, AT_SYMLINK_NOFOLLOW) != 0 || !S_ISREG(about.st_mode))
            continue;
        if (!fnmatch(BXI_PARTIAL_FILES, name, 0) && time(NULL) - about.st_mtime > ABANDONED_SECONDS)
            (void)unlinkat(dirfd(folder), name, 0);
        if (strlen(name) != NAME_LENGTH || strspn(name, "0123456789abcdef") != NAME_LENGTH) continue;
        BXI_TRY(bxi_reserve(&list->files, &list->capacity, list->count + 1, sizeof *list->files));
        cached_file *file = &list->files[list->count++];
        *file = (cached_file){about.st_mtim, bytes_on_disk((uint64_t)about.st_size)};
        memcpy(file->name, name, NAME_LENGTH);
        list->bytes += file->bytes;
    }
    return BX_OK;
}

static int compare_use(const void *a, const void *b) {
    struct timespec first = ((const cached_file *)a)->used, second = ((const cached_file *)b)->used;
    if (first.tv_sec != second.tv_sec) return first.tv_sec < second.tv_sec ? -1 : 1;
    return (first.tv_nsec > second.tv_nsec) - (first.tv_nsec < second.tv_nsec);
}

static void prune(const char *path, uint64_t most_bytes) {
    DIR *folder = opendir(path);
    if (!folder) return;
    listing list = {0};
    if (list_files(folder, &list) == BX_OK && list.files && list.bytes > most_bytes) {
        qsort(list.files, list.count, sizeof *list.files, compare_use);
        /* A file that another process has removed meanwhile counts all the same. */
        for (size_t i = 0; i < list.count && list.bytes > most_bytes; list.bytes -= list.files[i++].bytes)
            (void)unlinkat(dirfd(folder), list.files[i].name, 0);
    }
    free(list.files);
    (void)closedir(folder);
}

/* Listing the folder for every file would be slow, so it is done for a process's first, and now and then. */
static void keep_within_bound(const char *folder, size_t written) {
    static atomic_uint_fast64_t unlisted_bytes = UINT64_MAX / 2;
    uint64_t bound = size_bound(), slack = bound / SLACK_PARTS;
    unlisted_bytes += bytes_on_disk(written);
    if (unlisted_bytes <= slack) return;
    unlisted_bytes = 0;
    prune(folder, bound - slack);
}

/* ---- Files ---- */

void *bxi_cuda_cache_read(const bxi_cuda_digest *digest, size_t *size) {
    bx_scope attempt = bxi_attempt_begin();
    char *folder = cache_folder(), *path = path_in(folder, digest), *data = NULL;
    if (path && bxi_file_read(path, LARGEST_FILE, &data, size) == BX_OK)
        (void)utimensat(AT_FDCWD, path, NULL, 0);
    free(path);
    free(folder);
    bxi_attempt_end(attempt, NULL, 0);
    return data;
}

void bxi_cuda_cache_write(const bxi_cuda_digest *digest, const void *data, size_t size) {
    char message[256];
    bx_scope attempt = bxi_attempt_begin();
    char *folder = cache_folder(), *path = path_in(folder, digest);
    if (path && bxi_make_folders(folder) == BX_OK) {
        bxi_file_write(path, data, size);
        keep_within_bound(folder, size);
    }
    free(path);
    free(folder);
    if (bxi_attempt_end(attempt, message, sizeof message) != BX_OK)
        bxi_log(BX_LOG_INFO, "the kernel cache was not updated: %s", message);
}
