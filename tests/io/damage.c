/* Every reader against files that are cut short or scrambled, and against a failing allocator. */
#include "io/files.h"
#include "io/readers.h"

#include "base/memory.h"
#include "base/object.h"

typedef struct sample {
    const char *format, *name;
    size_t optional_tail; /* bytes that can go without losing a value */
} sample;

static const sample samples[] = {
    {"safetensors", "weights/dtypes.safetensors"},
    {"torch", "weights/views.pt"},
    {"torch", "weights/checkpoint.pt"},
    {"torch", "weights/dtypes_older.pth"},
    {"torch", "weights/python2.pth"},
    {"npy", "tables/fortran.npy"},
    {"idx", "tables/bytes.idx.gz"},
    {"csv", "tables/german.csv", SIZE_MAX},
    {"config", "tables/config.json", 1},
    {"image", "images/turned.jpg", 2},
    {"image", "images/progressive.jpg"},
    {"image", "images/turned.png"},
    {"image", "images/turned.webp"},
    {"image", "images/turned_xmp.png"},
    {"image", "images/runs4.bmp", 2},
    {"image", "images/grey16.pgm"},
    {"image", "images/interlaced.gif", 4},
    {"image", "images/grey16.tif"},
    {"torch", "weights/deflated.pt"},
    {"torch", "tables/several.npz"},
    {"csv", "tables/classes.csv", SIZE_MAX},
};

static char message[1024];

static char *load(const sample *file, size_t *size) {
    char path[100];
    (void)snprintf(path, sizeof path, "tests/data/%s", file->name);
    return file_contents(test_source_path(path), size);
}

/* From a block of exactly that size, so that a sanitizer sees any read past the end. */
static bx_status parse_copy(const sample *file, const char *data, size_t size) {
    char *copy = bxi_memdup(data, size);
    bx_status status = parse_as(file->format, copy, size, message, sizeof message);
    free(copy);
    if (status != BX_OK &&
        (strchr(message, '\n') || !(strstr(message, "input: ") || strstr(message, "image"))))
        test_fail("%s: the message is not one line that names the file: %s", file->name, message);
    return status;
}

TEST(a_file_cut_anywhere_is_refused) {
    for (const sample *file = samples; file < samples + BXI_COUNT(samples); file++) {
        size_t size = 0;
        const char *bytes = load(file, &size);
        if (parse_copy(file, bytes, size) != BX_OK) test_fail("%s: %s", file->name, message);
        for (size_t kept = 0; kept < size; kept++)
            if (parse_copy(file, bytes, kept) != BX_ERROR_FORMAT && size - kept > file->optional_tail)
                test_fail("%s cut to %zu of %zu bytes: \"%s\"", file->name, kept, size, message);
    }
}

TEST(a_changed_byte_gives_a_result_or_an_error_about_the_file) {
    for (const sample *file = samples; file < samples + BXI_COUNT(samples); file++) {
        size_t size = 0;
        char *bytes = load(file, &size);
        for (size_t at = 0; at < size; at++) {
            char original = bytes[at];
            bytes[at] = (char)(at % 2 ? ~original : original + 1);
            bx_status status = parse_copy(file, bytes, size);
            if (status != BX_OK && status != BX_ERROR_FORMAT && status != BX_ERROR_UNSUPPORTED)
                test_fail("%s with byte %zu changed: %s", file->name, at, message);
            bytes[at] = original;
        }
    }
}

TEST(every_allocation_may_fail) {
    for (const sample *file = samples; file < samples + BXI_COUNT(samples); file++) {
        size_t size = 0;
        const char *bytes = load(file, &size);
        bx_status status = BX_ERROR_MEMORY;
        for (long count = 0; status == BX_ERROR_MEMORY; count++) {
            bxi_fail_allocation_after(count);
            status = parse_as(file->format, bytes, size, message, sizeof message);
            bxi_fail_allocation_after(-1);
            if (status != BX_ERROR_MEMORY && (status != BX_OK || count == 0))
                test_fail("%s with allocation %ld failing: \"%s\"", file->name, count, message);
        }
    }
}
