#include "base/text.h"

#include "base/memory.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static bool make_room(bxi_text *text, size_t count) {
    if (!text->failed && bxi_reserve(&text->data, &text->capacity, text->length + count + 1, 1) != BX_OK)
        text->failed = true;
    return !text->failed;
}

void bxi_text_append(bxi_text *text, const void *bytes, size_t count) {
    if (!make_room(text, count)) return;
    if (count) memcpy(text->data + text->length, bytes, count);
    text->length += count;
    text->data[text->length] = '\0';
}

__attribute__((format(printf, 2, 0))) static void append_formatted(bxi_text *text, const char *format,
                                                                   va_list arguments) {
    va_list measured;
    va_copy(measured, arguments);
    int count = vsnprintf(NULL, 0, format, measured);
    va_end(measured);
    if (count < 0 || !make_room(text, (size_t)count)) return;
    text->length += (size_t)vsnprintf(text->data + text->length, (size_t)count + 1, format, arguments);
}

void bxi_text_printf(bxi_text *text, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    append_formatted(text, format, arguments);
    va_end(arguments);
}

char *bxi_text_finish(bxi_text *text) {
    bxi_text_append(text, "", 0);
    char *result = text->failed ? NULL : text->data;
    if (!result) free(text->data);
    *text = (bxi_text){0};
    return result;
}

char *bxi_format(const char *format, ...) {
    bxi_text text = {0};
    va_list arguments;
    va_start(arguments, format);
    append_formatted(&text, format, arguments);
    va_end(arguments);
    return bxi_text_finish(&text);
}
