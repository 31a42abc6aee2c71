/* Results as lines of JSON. */
#include "cli.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

enum {
    DIGITS = 9, /* all that an f32 has */
    REPLACEMENT_CHARACTER = 0xfffd,
    REPLACEMENT_BYTES = 3
};

json_t *text_value(const char *text) {
    if (!text) return json_null();
    utf8proc_uint8_t *valid = calloc(strlen(text) + 1, REPLACEMENT_BYTES), *end = valid;
    for (utf8proc_int32_t code = 0; valid && *text;) {
        utf8proc_ssize_t length = utf8proc_iterate((const utf8proc_uint8_t *)text, -1, &code);
        end += utf8proc_encode_char(length > 0 ? code : REPLACEMENT_CHARACTER, end);
        text += length > 0 ? length : 1;
    }
    json_t *value = json_string((const char *)valid);
    free(valid);
    return value;
}

json_t *number_value(double number) {
    if (!isfinite(number)) return json_null();
    return number == floor(number) && fabs(number) < 0x1p63 ? json_integer((json_int_t)number)
                                                            : json_real(number);
}

json_t *shape_value(bx_shape shape) {
    json_t *sizes = json_array();
    for (int i = 0; i < shape.rank; i++) append_value(sizes, json_integer(shape.dims[i]));
    return sizes;
}

void append_value(json_t *array, json_t *value) {
    if (json_array_append_new(array, value) != 0) exit(fail("out of memory"));
}

void set_member(json_t *object, const char *key, json_t *value) {
    if (json_object_set_new(object, key, value) != 0) exit(fail("out of memory"));
}

void print_json(json_t *object) {
    char *line = json_dumps(object, JSON_REAL_PRECISION(DIGITS));
    if (!line) exit(fail("out of memory"));
    puts(line);
    free(line);
    json_decref(object);
}
