/* Telling files apart by name, and making folders. */
#include "cli.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool has_extension(const char *path, const char *extensions) {
    size_t path_length = strlen(path);
    for (const char *at = extensions; *at; at += strspn(at, " ")) {
        size_t length = strcspn(at, " ");
        if (path_length >= length && strncasecmp(path + path_length - length, at, length) == 0) return true;
        at += length;
    }
    return false;
}

bx_status check_not_input(const char *output, const char *input) {
    struct stat written, read;
    if (!input || stat(output, &written) != 0 || stat(input, &read) != 0 || !S_ISREG(read.st_mode) ||
        written.st_dev != read.st_dev || written.st_ino != read.st_ino)
        return BX_OK;
    char text[2 * BX_MAX_PATH + 128];
    (void)snprintf(text, sizeof text, "the output %s would replace the input %s: choose another place for it",
                   output, input);
    return bx_raise(BX_ERROR_FILE, text);
}

bx_status make_folder(const char *path) {
    char text[BX_MAX_PATH + 256];
    size_t length = strlen(path);
    int error = length < BX_MAX_PATH ? 0 : ENAMETOOLONG;
    for (size_t end = 1; !error && end <= length; end++) {
        if (path[end] != '/' && path[end] != '\0') continue;
        (void)snprintf(text, sizeof text, "%.*s", (int)end, path);
        if (mkdir(text, 0777) != 0) error = errno;
        if (is_folder(text)) error = 0;
    }
    if (!error) return BX_OK;
    (void)snprintf(text, sizeof text, "cannot create the folder %s: %s", path, strerror(error));
    return bx_raise(BX_ERROR_FILE, text);
}

bx_tensor *read_array(const char *path) {
    if (has_extension(path, ".npy")) return bx_read_npy(path, NULL);
    if (has_extension(path, ".csv .tsv")) return bx_read_csv(path, NULL, NULL);
    if (has_extension(path, IMAGE_EXTENSIONS)) return bx_read_image(path, NULL);
    if (has_extension(path, "-ubyte -ubyte.gz .idx .idx.gz")) return bx_read_idx(path, NULL);
    return NULL;
}
