/* Telling files apart by name, and making folders. */
#include "cli.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>

bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

bool has_file(const char *folder, const char *name) {
    char path[BX_MAX_PATH];
    struct stat about;
    return snprintf(path, sizeof path, "%s/%s", folder, name) < BX_MAX_PATH && stat(path, &about) == 0;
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

static bx_tensor *read_table(const command *self, const char *path, const reading_flags *flags) {
    bx_csv_opts opts = {sizeof opts, .allow_missing = flags->allow_missing, .skip_lines = flags->skip_lines,
                        .text_columns = flags->text_columns.items,
                        .text_column_count = flags->text_columns.count};
    const char *delimiter =
        flags->delimiter && strcmp(flags->delimiter, "tab") == 0 ? "\t" : flags->delimiter;
    if (delimiter && delimiter[1])
        exit_with_usage(self, "--delimiter takes one character or 'tab', not '%s'", delimiter);
    if (delimiter) opts.delimiter = *delimiter;
    static const char *const marks[] = {".", ",", NULL}, *const answers[] = {"no", "yes", NULL};
    if (flags->decimal_mark)
        opts.decimal_mark = *marks[read_choice(self, "decimal-mark", flags->decimal_mark, marks)];
    if (flags->header)
        opts.header = read_choice(self, "header", flags->header, answers) ? BX_CSV_HEADER_PRESENT
                                                                          : BX_CSV_HEADER_ABSENT;
    return bx_read_csv(path, NULL, &opts);
}

static bx_tensor *read_image(const command *self, const char *path, const reading_flags *flags) {
    static const char *const forms[] = {
        [BX_PIXELS_RGB] = "rgb", [BX_PIXELS_DEEP] = "deep", [BX_PIXELS_INDICES] = "indices", NULL};
    bx_image_pixels pixels =
        flags->pixels ? read_choice(self, "pixels", flags->pixels, forms) : BX_PIXELS_RGB;
    return bx_read_image(path, BX_OPTS(decode_image, .pixels = pixels));
}

bx_tensor *read_array(const command *self, const char *path, const reading_flags *flags) {
    if (has_extension(path, ".npy")) return bx_read_npy(path, NULL);
    if (has_extension(path, ".csv .tsv")) return read_table(self, path, flags);
    if (has_extension(path, IMAGE_EXTENSIONS)) return read_image(self, path, flags);
    if (has_extension(path, "-ubyte -ubyte.gz .idx .idx.gz")) return bx_read_idx(path, NULL);
    if (has_extension(path, WEIGHT_EXTENSIONS)) return NULL;
    /* An image is known by its content, whatever its name. */
    bx_tensor *image = read_image(self, path, flags);
    if (bx_status_of(image) == BX_OK) return image;
    bx_clear_error();
    return NULL;
}
