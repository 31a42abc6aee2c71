#include "formats/json.h"

#include "base/memory.h"

#include <errno.h>
#include <math.h>
#include <string.h>

/* jansson takes up to 240 bytes for a value that a file gives in three, and recurses. */
enum {
    MAX_BYTES = 200000000,
    MAX_VALUES = 1 << 22,
    MAX_DEPTH = 100
};

typedef struct census {
    size_t values, depth, deepest;
    bool in_string, is_escaped;
} census;

/* A container's first value follows its bracket, and the others a comma each. */
static void count_values(census *total, const uint8_t *text, size_t length) {
    census seen = *total;
    for (const uint8_t *c = text; c < text + length; c++) {
        if (seen.in_string) {
            seen.in_string = seen.is_escaped || *c != '"';
            seen.is_escaped = !seen.is_escaped && *c == '\\';
        } else if (*c == '[' || *c == '{') {
            seen.values++;
            if (++seen.depth > seen.deepest) seen.deepest = seen.depth;
        } else {
            seen.values += *c == ',';
            seen.depth -= seen.depth && (*c == ']' || *c == '}');
            seen.in_string = *c == '"';
        }
    }
    *total = seen;
}

bx_status bxi_json_check_limits(const bxi_input *input, size_t offset, size_t length, const char *what) {
    if (length > MAX_BYTES)
        return bxi_damaged(input, "%s takes %zu bytes, and the limit is %d", what, length, MAX_BYTES);
    bxi_input_buffer buffer = {input};
    census seen = {0};
    for (size_t done = 0, count = 0; done < length; done += count) {
        const uint8_t *text = NULL;
        BXI_TRY(bxi_input_peek(&buffer, offset + done, &text, &count));
        count_values(&seen, text, count < length - done ? count : length - done);
        if (seen.deepest > MAX_DEPTH)
            return bxi_damaged(input, "%s nests deeper than the limit of %d", what, MAX_DEPTH);
        if (seen.values > MAX_VALUES)
            return bxi_unsupported(input, "%s has more than the limit of %d values", what, MAX_VALUES);
    }
    return BX_OK;
}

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
    BXI_TRY(bxi_json_check_limits(input, offset, length, what));
    range rest = {input, offset, length, BX_OK};
    json_error_t error;
    errno = 0;
    *object = json_load_callback(read_range, &rest, 0, &error);
    if (json_is_object(*object) && rest.status == BX_OK) return BX_OK;
    bool parsed = *object != NULL;
    json_decref(*object);
    *object = NULL;
    if (rest.status != BX_OK) return rest.status;
    if (parsed) return bxi_damaged(input, "%s is not a JSON object", what);
    if (!error.text[0]) errno = ENOMEM;
    BXI_TRY(bxi_check_library_memory(input));
    return bxi_damaged(input, "%s is not valid JSON at line %d, column %d: %s", what, error.line,
                       error.column, error.text);
}

bx_status bxi_json_check_format(const bxi_input *input, const json_t *document, int newest) {
    const json_t *key = json_object_get(document, BXI_JSON_FORMAT_KEY);
    double version = key ? json_number_value(key) : 1;
    if (version < 1 || version != floor(version))
        return bxi_damaged(input, "\"" BXI_JSON_FORMAT_KEY "\" must be a positive whole number");
    if (version <= newest) return BX_OK;
    return bxi_unsupported(input, "it has format version %.0f, and Borax %s reads version %d: upgrade Borax",
                           version, bx_version(), newest);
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
