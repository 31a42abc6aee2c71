#include "data/classes.h"

#include "base/memory.h"
#include "base/text.h"
#include "formats/input.h"

#include <string.h>
#include <utf8proc.h>

enum {
    /* Case is all that tells "a" from "A" among letters, or "Aa" from "AA" among genotypes. */
    LONGEST_CASED_WORD = 2,
    MOST_EXPANSION = 4 /* code points that one byte can decompose into */
};

#define AMBIGUOUS SIZE_MAX

typedef enum folding {
    KEEP_CASE,
    FOLD_LONG_WORDS,
    FOLD_ALL
} folding;

/* A name that is not UTF-8 is taken for Latin-1. The caller frees the result, which is NULL on failure. */
static char *as_utf8(const char *name) {
    if (bxi_is_utf8(name)) return bxi_strdup(name);
    char *text = bxi_calloc(2 * strlen(name) + 1, 1), *end = text;
    for (; text && *name; name++) end += utf8proc_encode_char((uint8_t)*name, (utf8proc_uint8_t *)end);
    return text;
}

static bool is_letter(int32_t code) {
    return utf8proc_category(code) >= UTF8PROC_CATEGORY_LU && utf8proc_category(code) <= UTF8PROC_CATEGORY_LO;
}

static void fold(int32_t *codes, size_t count, folding how) {
    for (size_t start = 0, end = 0; start < count; start = ++end) {
        while (end < count && is_letter(codes[end])) end++;
        for (size_t i = start; i < end && (how == FOLD_ALL || end - start > LONGEST_CASED_WORD); i++)
            codes[i] = utf8proc_tolower(utf8proc_toupper(codes[i]));
        if (how == FOLD_ALL && end < count && codes[end] == '_') codes[end] = ' ';
    }
}

/* A map's key that is the same for all of Unicode's forms of a name, whatever spaces surround it. */
static bx_status key_of(const char *name, folding how, uint64_t *key) {
    const utf8proc_option_t options = UTF8PROC_STABLE | UTF8PROC_COMPOSE;
    char *text = as_utf8(name + strspn(name, " "));
    size_t length = text ? strlen(text) : 0, room = MOST_EXPANSION * length + 1;
    while (length && text[length - 1] == ' ') length--;
    int32_t *codes = text ? bxi_calloc(room, sizeof *codes) : NULL;
    if (codes) {
        utf8proc_ssize_t count = utf8proc_decompose((const utf8proc_uint8_t *)text, (utf8proc_ssize_t)length,
                                                    codes, (utf8proc_ssize_t)room, options);
        count = count > 0 && (size_t)count < room ? utf8proc_normalize_utf32(codes, count, options) : 0;
        if (how != KEEP_CASE) fold(codes, (size_t)count, how);
        *key = bxi_name_key(count > 0 && utf8proc_reencode(codes, count, 0) > 0 ? (char *)codes : text, 0);
    }
    bx_status status = codes ? BX_OK : BX_ERROR_MEMORY;
    free(codes);
    free(text);
    return status;
}

/* ---- Finding a class ---- */

static folding folding_of(bxi_match way) {
    return way == BXI_MATCH_FOLDED_NAME || way == BXI_MATCH_FOLDED_SYNONYM ? FOLD_ALL : KEEP_CASE;
}

/* Of two classes with the very same name, the first is meant. */
static bx_status index_name(bxi_class_index *index, bxi_match way, const char *name, size_t label) {
    uint64_t key = 0;
    size_t earlier = label;
    BXI_TRY(key_of(name, folding_of(way), &key));
    if (bxi_map_get(&index->labels[way], key, &earlier) && way == BXI_MATCH_NAME) return BX_OK;
    return bxi_map_put(&index->labels[way], key, earlier == label ? label : AMBIGUOUS);
}

/* ImageNet's classes have several names each: "tabby, tabby cat". */
static bx_status index_class(bxi_class_index *index, const char *names, size_t label) {
    BXI_TRY(index_name(index, BXI_MATCH_NAME, names, label));
    BXI_TRY(index_name(index, BXI_MATCH_FOLDED_NAME, names, label));
    if (!strchr(names, ',')) return BX_OK;
    char *copy = bxi_strdup(names), *rest = NULL;
    bx_status status = copy ? BX_OK : BX_ERROR_MEMORY;
    for (char *name = copy ? strtok_r(copy, ",", &rest) : NULL; name && status == BX_OK;
         name = strtok_r(NULL, ",", &rest)) {
        status = index_name(index, BXI_MATCH_SYNONYM, name, label);
        if (status == BX_OK) status = index_name(index, BXI_MATCH_FOLDED_SYNONYM, name, label);
    }
    free(copy);
    return status;
}

bx_status bxi_find_class(bxi_class_index *index, const bx_strings *classes, const char *name,
                         int64_t *label) {
    for (; index->count < classes->count; index->count++)
        BXI_TRY(index_class(index, classes->items[index->count], index->count));
    *label = BXI_NO_CLASS;
    for (bxi_match way = 0; way < BXI_MATCH_COUNT && *label == BXI_NO_CLASS; way++) {
        uint64_t key = 0;
        size_t found = 0;
        BXI_TRY(key_of(name, folding_of(way), &key));
        if (bxi_map_get(&index->labels[way], key, &found))
            *label = found == AMBIGUOUS ? BXI_SEVERAL_CLASSES : (int64_t)found;
    }
    return BX_OK;
}

void bxi_class_index_clear(bxi_class_index *index) {
    for (bxi_match way = 0; way < BXI_MATCH_COUNT; way++) bxi_map_clear(&index->labels[way]);
    index->count = 0;
}

/* ---- Making classes ---- */

static bx_status add_class(bx_strings *classes, bxi_map *known, const char *name) {
    uint64_t key = 0;
    size_t earlier = 0;
    BXI_TRY(key_of(name, FOLD_LONG_WORDS, &key));
    if (bxi_map_get(known, key, &earlier)) {
        bxi_log(BX_LOG_INFO, "\"%s\" is taken for the class \"%s\"", name, classes->items[earlier]);
        return BX_OK;
    }
    BXI_TRY(bxi_map_put(known, key, classes->count));
    return bxi_strings_adopt(classes, as_utf8(name));
}

bx_status bxi_name_classes(const bx_strings *names, bx_strings *classes) {
    bxi_map known = {0};
    bx_status status = BX_OK;
    for (size_t i = 0; i < names->count && status == BX_OK; i++)
        status = add_class(classes, &known, names->items[i]);
    bxi_map_clear(&known);
    bxi_strings_sort(classes);
    return status;
}
