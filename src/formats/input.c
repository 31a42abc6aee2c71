#include "formats/input.h"

#include "base/file.h"
#include "base/memory.h"

#include <errno.h>
#include <iconv.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>

void bxi_input_raise(const bxi_input *input, bx_status status, const char *format, ...) {
    char reason[512];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(reason, sizeof reason, format, arguments);
    va_end(arguments);
    bxi_raise(status, "%s: %s", input->name, reason);
}

bx_status bxi_input_open(bxi_input *input, const char *path) {
    *input = (bxi_input){.name = path};
    if (!path) return bxi_fail(BX_ERROR_ARGUMENT, "the path is NULL");
    return bxi_file_open(path, &input->file, &input->size);
}

void bxi_input_close(bxi_input *input) {
    if (!input->file) return;
    (void)fclose(input->file);
    free((void *)input->data);
    *input = (bxi_input){0};
}

bx_status bxi_input_load(bxi_input *input) {
    if (input->data || !input->file) return BX_OK;
    uint8_t *data = bxi_malloc(input->size);
    if (!data) return BX_ERROR_MEMORY;
    bx_status status = bxi_input_read(input, 0, data, input->size);
    input->data = data;
    return status;
}

int bxi_input_try_read(const bxi_input *input, size_t offset, void *data, size_t bytes) {
    if (offset > input->size || bytes > input->size - offset) return ENODATA;
    if (input->read) return input->read(input->source, offset, data, bytes);
    if (input->data && bytes) {
        memcpy(data, input->data + offset, bytes);
        return 0;
    }
    for (size_t done = 0; done < bytes;) {
        ssize_t count = pread(fileno(input->file), (char *)data + done, bytes - done, (off_t)(offset + done));
        if (count == 0) return ENODATA;
        if (count < 0 && errno != EINTR) return errno;
        if (count > 0) done += (size_t)count;
    }
    return 0;
}

bx_status bxi_input_read(const bxi_input *input, size_t offset, void *data, size_t bytes) {
    int error = bxi_input_try_read(input, offset, data, bytes);
    if (error == ENODATA && input->size == 0) return bxi_damaged(input, "the file is empty");
    if (error == ENODATA) return bxi_damaged(input, "the file is cut short at %zu bytes", input->size);
    if (error == EILSEQ) return bxi_damaged(input, "its compressed data is damaged");
    if (error) return bxi_file_fail("read", input->name, error);
    return BX_OK;
}

bx_status bxi_input_peek(bxi_input_buffer *buffer, size_t offset, const uint8_t **bytes, size_t *count) {
    if (offset - buffer->offset >= buffer->size) {
        /* Past the end, asking for one byte raises the error. */
        size_t size = offset < buffer->input->size ? buffer->input->size - offset : 1;
        if (size > sizeof buffer->bytes) size = sizeof buffer->bytes;
        BXI_TRY(bxi_input_read(buffer->input, offset, buffer->bytes, size));
        buffer->offset = offset;
        buffer->size = size;
    }
    *bytes = buffer->bytes + (offset - buffer->offset);
    *count = buffer->size - (offset - buffer->offset);
    return BX_OK;
}

bx_status bxi_input_take(bxi_input_buffer *buffer, size_t offset, void *data, size_t bytes) {
    for (size_t done = 0, count = 0; done < bytes; done += count) {
        const uint8_t *held = NULL;
        BXI_TRY(bxi_input_peek(buffer, offset + done, &held, &count));
        if (count > bytes - done) count = bytes - done;
        memcpy((char *)data + done, held, count);
    }
    return BX_OK;
}

static bx_status replace_utf16(const bxi_input *input, char **text, size_t *size) {
    size_t room = *size / 2 * 3;
    char *utf8 = bxi_calloc(room + 1, 1), *from = *text, *to = utf8;
    if (!utf8) return BX_ERROR_MEMORY;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1;
    bool converted = opened && iconv(converter, &from, size, &to, &room) != (size_t)-1;
    if (opened) (void)iconv_close(converter);
    free(*text);
    *text = utf8;
    *size = (size_t)(to - utf8);
    return converted ? BX_OK : bxi_damaged(input, "its UTF-16 text does not convert: save it as UTF-8");
}

bx_status bxi_input_text(const bxi_input *input, char **text) {
    size_t size = input->size;
    char *data = bxi_calloc(size + 1, 1);
    if (!data) return BX_ERROR_MEMORY;
    bx_status status = bxi_input_read(input, 0, data, size);
    if (status == BX_OK && (strncmp(data, "\xff\xfe", 2) == 0 || strncmp(data, "\xfe\xff", 2) == 0))
        status = replace_utf16(input, &data, &size);
    if (status == BX_OK && strlen(data) != size)
        status = bxi_damaged(input, "it is not UTF-8 text: byte %zu is zero", strlen(data));
    if (status != BX_OK) {
        free(data);
        return status;
    }
    if (strncmp(data, "\xef\xbb\xbf", 3) == 0) memmove(data, data + 3, size - 2);
    *text = data;
    return BX_OK;
}

bx_tensor *bxi_parse_file(const char *path, bxi_tensor_parser parse) {
    bx_scope scope = bx_scope_begin();
    bxi_input input;
    bx_tensor *result = NULL;
    if (bxi_input_open(&input, path) == BX_OK) (void)parse(&input, &result);
    bxi_input_close(&input);
    return bx_scope_return(scope, result);
}

bx_status bxi_check_library_memory(const bxi_input *input) {
    return errno == ENOMEM ? bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name) : BX_OK;
}
