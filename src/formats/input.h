/* What parsers read from: a file, or bytes in memory. */
#ifndef BORAX_FORMATS_INPUT_H
#define BORAX_FORMATS_INPUT_H

#include "base/error.h"
#include "base/unicode.h"

#include <borax/tensor.h>

typedef struct bxi_input {
    const char *name; /* starts every message */
    size_t size;
    FILE *file;          /* NULL for memory */
    const uint8_t *data; /* NULL for a file, until bxi_input_load */
    /* For an input that is neither, such as a file in an archive. Gives 0, or an errno value: EILSEQ for
     * damage. */
    int (*read)(void *source, size_t offset, void *data, size_t bytes);
    void *source;
} bxi_input;

/*
 * Some libraries blame their input when malloc fails them. Clear errno before calling one, and if it fails,
 * ask this first, or a good file may be left out of a data set as damaged.
 */
bx_status bxi_check_library_memory(const bxi_input *input);

/* Each raises an error about the input, and has its status as value. */
#define bxi_damaged(input, ...) (bxi_input_raise(input, BX_ERROR_FORMAT, __VA_ARGS__), BX_ERROR_FORMAT)
#define bxi_unsupported(input, ...)                                                                          \
    (bxi_input_raise(input, BX_ERROR_UNSUPPORTED, __VA_ARGS__), BX_ERROR_UNSUPPORTED)

void bxi_input_raise(const bxi_input *input, bx_status status, const char *format, ...) BXI_PRINTF(3);

static inline bxi_input bxi_memory_input(const char *name, const void *data, size_t size) {
    return (bxi_input){.name = name, .size = size, .data = data};
}

/* Closing is safe whether or not opening succeeded. */
bx_status bxi_input_open(bxi_input *input, const char *path);
void bxi_input_close(bxi_input *input);

/* Makes `data` hold the whole input. */
bx_status bxi_input_load(bxi_input *input);

/* A range past the end is reported as a file cut short. */
bx_status bxi_input_read(const bxi_input *input, size_t offset, void *data, size_t bytes);

/* The same for worker threads, raising nothing: gives 0 or an errno value. */
int bxi_input_try_read(const bxi_input *input, size_t offset, void *data, size_t bytes);

/* For parsers that take a few bytes at a time, without loading the input. Starts zeroed, but for `input`. */
typedef struct bxi_input_buffer {
    const bxi_input *input;
    size_t offset, size; /* of what `bytes` holds */
    uint8_t bytes[4096];
} bxi_input_buffer;

/* Points at the input's bytes from `offset` on, until the next call. There are `*count`, and at least one. */
bx_status bxi_input_peek(bxi_input_buffer *buffer, size_t offset, const uint8_t **bytes, size_t *count);

/* bxi_input_read through the buffer. */
bx_status bxi_input_take(bxi_input_buffer *buffer, size_t offset, void *data, size_t bytes);

/* The input as terminated text for the caller to free, less any byte-order mark. UTF-16 becomes UTF-8. */
bx_status bxi_input_text(const bxi_input *input, char **text);

/* A parser. The tensor belongs to the innermost scope. */
typedef bx_status (*bxi_tensor_parser)(bxi_input *input, bx_tensor **result);

bx_tensor *bxi_parse_file(const char *path, bxi_tensor_parser parse);

/* An unsigned number of up to 8 bytes. */
static inline uint64_t bxi_load_unsigned(const uint8_t *bytes, size_t count, bool big_endian) {
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++) value = value << 8 | bytes[big_endian ? i : count - 1 - i];
    return value;
}

#endif
