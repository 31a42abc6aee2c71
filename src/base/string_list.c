#include "base/string_list.h"

#include "base/memory.h"

#include <string.h>

size_t bx_strings_count(const bx_strings *strings) {
    return strings ? strings->count : 0;
}

const char *bx_strings_at(const bx_strings *strings, size_t index) {
    return strings && index < strings->count ? strings->items[index] : NULL;
}

bx_status bxi_strings_adopt(bx_strings *strings, char *text) {
    if (!text || bxi_reserve(&strings->items, &strings->capacity, strings->count + 1, sizeof text) != BX_OK) {
        free(text);
        return BX_ERROR_MEMORY;
    }
    strings->items[strings->count++] = text;
    return BX_OK;
}

static int compare_bytes(const void *a, const void *b) {
    return strcmp(*(char *const *)a, *(char *const *)b);
}

void bxi_strings_sort(bx_strings *strings) {
    if (strings->count) qsort((void *)strings->items, strings->count, sizeof(char *), compare_bytes);
}

void bxi_strings_clear(bx_strings *strings) {
    for (size_t i = 0; i < strings->count; i++) free(strings->items[i]);
    free(strings->items);
    *strings = (bx_strings){0};
}

void bx_strings_free(bx_strings *strings) {
    if (strings) bxi_strings_clear(strings);
    free(strings);
}
