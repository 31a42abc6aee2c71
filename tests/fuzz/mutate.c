/* Mutations for text and safetensors. jansson is not instrumented, so coverage cannot teach libFuzzer JSON.
 */
#include "fuzz/fuzz.h"

#include "base/object.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

size_t choose(mutation *m, size_t count) {
    m->random = m->random * 6364136223846793005U + 1442695040888963407U;
    return (size_t)((m->random ^ m->random >> 29) * 0xbf58476d1ce4e5b9U >> 32) % count;
}

int64_t choose_integer(mutation *m) {
    static const int powers[] = {7, 8, 15, 16, 24, 30, 31, 32, 40, 53, 61, 62, 63};
    if (choose(m, 3)) return (int64_t)choose(m, 14) - 4;
    uint64_t edge = ((uint64_t)1 << powers[choose(m, BXI_COUNT(powers))]) + choose(m, 3) - 1;
    return (int64_t)(choose(m, 3) ? edge : -edge);
}

static bool replace(mutation *m, size_t start, size_t end, const void *text, size_t length) {
    if (m->size - (end - start) + length > m->capacity) return false;
    memmove(m->data + start + length, m->data + end, m->size - end);
    memcpy(m->data + start, text, length);
    m->size = m->size - (end - start) + length;
    return true;
}

/* Changes one word or number. */
bool mutate_text(mutation *m) {
    static const char punctuation[] = "\"'[]{}(),:;\t\r\n ";
    static const char *const values[] = {"null", "true", "[]",     "{}",    "\"\"", "\\n", "\\u0000",
                                         "0.5",  "-0.0", "1e-320", "1e308", "1,1",  "[1]"};
    size_t start = m->size ? choose(m, m->size) : 0, end = start, length = 0;
    while (start && !strchr(punctuation, m->data[start - 1])) start--;
    while (end < m->size && !strchr(punctuation, m->data[end])) end++;
    char word[64];
    size_t kind = choose(m, 4);
    if (kind == 0) {
        length = (size_t)snprintf(word, sizeof word, "%s", values[choose(m, BXI_COUNT(values))]);
    } else if (kind > 1 && start < end && m->data[start] >= '0' && m->data[start] <= '9') {
        length = (size_t)snprintf(word, sizeof word, "%" PRId64, choose_integer(m));
    } else {
        length = choose(m, 2) && end - start < sizeof word ? end - start : 0;
        memcpy(word, m->data + start, length);
        length = LLVMFuzzerMutate((uint8_t *)word, length, sizeof word);
    }
    return replace(m, start, end, word, length);
}

/* Changes the header and keeps its length true, or changes one element. */
bool mutate_safetensors(mutation *m) {
    uint64_t length = UINT64_MAX;
    if (m->size >= sizeof length) memcpy(&length, m->data, sizeof length);
    if (m->size < sizeof length || length > m->size - sizeof length) return false;
    size_t data_start = sizeof length + length, elements = (m->size - data_start) / sizeof(int64_t);
    if (elements && choose(m, 2)) {
        int64_t integer = choose_integer(m);
        double real = (double)integer / (double)choose(m, 3);
        memcpy(m->data + data_start + choose(m, elements) * sizeof real,
               choose(m, 2) ? (void *)&real : (void *)&integer, sizeof real);
        return true;
    }
    mutation header = {malloc(m->capacity), length, m->capacity, m->random};
    if (!header.data) return false;
    memcpy(header.data, m->data + sizeof length, length);
    if (!choose(m, 4) || !mutate_text(&header))
        header.size = LLVMFuzzerMutate(header.data, header.size, header.capacity);
    bool fits = replace(m, sizeof length, data_start, header.data, header.size);
    if (fits) memcpy(m->data, &(uint64_t){header.size}, sizeof length);
    free(header.data);
    return fits;
}
