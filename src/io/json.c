#include "base/memory.h"
#include "parts.h"

#if BORAX_HAVE_JANSSON
#include "io/json.h"

#include <string.h>

typedef struct range {
    const bxi_input *input;
    size_t offset, length;
    bx_status status;
} range;

static size_t read_range(void *buffer, size_t capacity, void *context) {
    range *rest = context;
    size_t count = rest->length < capacity ? rest->length : capacity;
    if (count && rest->status == BX_OK)
        rest->status = bxi_input_read(rest->input, rest->offset, buffer, count);
    rest->offset += count;
    rest->length -= count;
    return rest->status == BX_OK ? count : (size_t)-1;
}

bx_status bxi_json_parse(const bxi_input *input, size_t offset, size_t length, const char *what,
                         json_t **object) {
    range rest = {input, offset, length, BX_OK};
    json_error_t error;
    *object = json_load_callback(read_range, &rest, 0, &error);
    if (json_is_object(*object) && rest.status == BX_OK) return BX_OK;
    bool parsed = *object != NULL;
    json_decref(*object);
    *object = NULL;
    if (rest.status != BX_OK) return rest.status;
    if (parsed) return bxi_damaged(input, "%s is not a JSON object", what);
    if (!error.text[0]) return bxi_fail(BX_ERROR_MEMORY, "out of memory reading %s", input->name);
    return bxi_damaged(input, "%s is not valid JSON at line %d, column %d: %s", what, error.line,
                       error.column, error.text);
}

bx_status bxi_json_set(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) == 0) return BX_OK;
    return bxi_fail(BX_ERROR_ARGUMENT, "cannot store \"%s\": its text is not UTF-8, or memory ran out", key);
}

char *bxi_json_dump(const json_t *value, size_t flags) {
    /* json_dumps would allocate with whatever functions the host program gave jansson. */
    size_t length = json_dumpb(value, NULL, 0, flags);
    char *text = bxi_calloc(length + 1, 1);
    if (!text || (length && json_dumpb(value, text, length, flags) == length)) return text;
    free(text);
    bxi_raise_out_of_memory();
    return NULL;
}
#endif
