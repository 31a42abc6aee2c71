/* Finding the state dict in what torch.save wrote, and flattening it to named tensors. */
#include "base/memory.h"
#include "formats/parsers.h"
#include "formats/torch_file.h"

#include <inttypes.h>
#include <string.h>

enum {
    MAX_DEPTH = 32,
    MAX_NAME = 1024,
    /* A pickle can share a container or a string, so a few bytes could name billions of values. */
    MAX_VALUES = 1 << 18,
    MAX_TEXT_BYTES = 32 << 20
};

static bool is_container(const bxi_py *value) {
    return value->kind == BXI_PY_DICT || value->kind == BXI_PY_SEQUENCE;
}

static size_t child_count(const bxi_py *value) {
    return value->kind == BXI_PY_DICT ? value->count / 2 : value->kind == BXI_PY_SEQUENCE ? value->count : 0;
}

static const bxi_py *child(const bxi_py *container, size_t index) {
    return container->items[container->kind == BXI_PY_DICT ? 2 * index + 1 : index];
}

/* Gives the length as snprintf does, or a negative number for a key that is neither text nor an integer. */
static int write_key(const bxi_py *container, size_t index, char *text, size_t capacity) {
    const bxi_py *key = container->kind == BXI_PY_DICT ? container->items[2 * index] : NULL;
    int64_t number = (int64_t)index;
    if (key && key->kind == BXI_PY_TEXT) return snprintf(text, capacity, "%s", key->text);
    return !key || bxi_py_integer(key, &number) ? snprintf(text, capacity, "%" PRId64, number) : -1;
}

/* ---- Choosing the part to read ---- */

/* The length of the key that the path starts with, or zero. Only a path that may match has numbers printed.
 */
static size_t match_key(const bxi_py *container, size_t index, const char *path) {
    char number[24] = "";
    const char *key = container->kind == BXI_PY_DICT ? bxi_py_text(container->items[2 * index]) : NULL;
    if (!key && strchr("-0123456789", *path)) (void)write_key(container, index, number, sizeof number);
    if (!key) key = number;
    size_t length = 0;
    while (key[length] && key[length] == path[length]) length++;
    return !key[length] && (!path[length] || path[length] == '.') ? length : 0;
}

/* Follows dotted keys, which may hold dots themselves. NULL if there is no such entry. */
static const bxi_py *find_entry(const bxi_py *value, const char *path) {
    while (*path) {
        const bxi_py *next = NULL;
        size_t longest = 0;
        for (size_t i = 0; i < child_count(value); i++) {
            size_t length = match_key(value, i, path);
            if (length <= longest) continue;
            next = child(value, i);
            longest = length;
        }
        if (!next) return NULL;
        value = next;
        path += longest + (path[longest] == '.');
    }
    return value;
}

static bool starts_with_tensor(const bxi_py *value) {
    return value->kind == BXI_PY_DICT && value->count && bxi_py_text(value->items[0]) &&
           bxi_torch_is_tensor(child(value, 0));
}

/* The entry of a checkpoint with a customary name, or else its only dictionary of tensors. */
static const bxi_py *nested_state_dict(const bxi_py *checkpoint) {
    static const char *const averages[] = {"state_dict_ema", "model_ema"};
    static const char *const names[] = {"state_dict", "model_state_dict", "model_state", "model",  "module",
                                        "net",        "network",          "params",      "weights"};
    if (checkpoint->kind != BXI_PY_DICT) return NULL;
    /* Averaged weights come first, as in timm, unless the entry is some averaging library's own state. */
    for (size_t i = 0; i < BXI_COUNT(averages); i++) {
        const bxi_py *entry = find_entry(checkpoint, averages[i]);
        if (entry && starts_with_tensor(entry)) return entry;
    }
    for (size_t i = 0; i < BXI_COUNT(names); i++) {
        const bxi_py *entry = find_entry(checkpoint, names[i]);
        if (entry && entry->kind == BXI_PY_DICT && entry->count) return entry;
    }
    const bxi_py *only = NULL;
    for (size_t i = 0; i < child_count(checkpoint); i++) {
        const bxi_py *entry = child(checkpoint, i);
        if (bxi_torch_is_tensor(entry) || (only && starts_with_tensor(entry))) return NULL;
        if (starts_with_tensor(entry)) only = entry;
    }
    return only;
}

static bx_status no_such_entry(const bxi_torch_file *file, const char *entry) {
    char keys[200] = "", key[40];
    for (size_t i = 0, used = 0; i < child_count(file->root) && used < sizeof keys; i++)
        if (write_key(file->root, i, key, sizeof key) >= 0)
            used += (size_t)snprintf(keys + used, sizeof keys - used, "%s%s", used ? ", " : "", key);
    bxi_input_raise(file->input, BX_ERROR_INDEX, "it has no entry \"%s\"; it has: %s", entry, keys);
    return BX_ERROR_INDEX;
}

static const bxi_py *find_state_dict(const bxi_py *root) {
    const bxi_py *outer = nested_state_dict(root), *inner = outer ? nested_state_dict(outer) : NULL;
    return inner ? inner : outer ? outer : root;
}

/* ---- Flattening ---- */

/* A real number's text has a point whatever the locale. */
static void format_real(double value, char *text, size_t capacity) {
    for (int digits = 15; digits <= 17; digits++) {
        (void)snprintf(text, capacity, "%.*g", digits, value);
        if (strtod(text, NULL) == value) break;
    }
    char *comma = strchr(text, ',');
    if (comma) *comma = '.';
}

static bx_status add_metadata(bx_dict *dict, const char *name, const bxi_py *value) {
    char text[32] = "";
    if (value->kind == BXI_PY_INTEGER) (void)snprintf(text, sizeof text, "%" PRId64, value->integer);
    if (value->kind == BXI_PY_BOOL)
        (void)snprintf(text, sizeof text, "%s", value->integer ? "true" : "false");
    if (value->kind == BXI_PY_REAL) format_real(value->real, text, sizeof text);
    if (value->kind == BXI_PY_TEXT && bxi_is_utf8(value->text) && bxi_is_utf8(name))
        return bx_dict_set_metadata(dict, name, value->text);
    return *text && bxi_is_utf8(name) ? bx_dict_set_metadata(dict, name, text) : BX_OK;
}

static bx_status refuse_object(const bxi_torch_file *file, const char *name, const bxi_py *value) {
    if (value->state && find_entry(value->state, "_parameters"))
        return bxi_unsupported(file->input, "it holds a whole model, %s: save its state_dict() instead",
                               bxi_py_name(value));
    return bxi_unsupported(file->input, "\"%s\" needs %s, and Borax reads only dense tensors and containers",
                           name, *bxi_py_name(value) ? bxi_py_name(value) : "a Python object");
}

static bx_status add_leaf(bxi_torch_file *file, const char *name, const bxi_py *value, bx_dict *dict) {
    if (value->kind < BXI_PY_SEQUENCE) return dict ? add_metadata(dict, name, value) : BX_OK;
    if (!bxi_torch_is_tensor(value)) return refuse_object(file, name, value);
    if (!dict) return bxi_torch_tensor(file, value, name, NULL);
    if (bx_dict_has(dict, name)) return bxi_damaged(file->input, "two tensors are named \"%s\"", name);
    bx_tensor *tensor = NULL;
    BXI_TRY(bxi_torch_tensor(file, value, name, &tensor));
    bx_status status = bx_dict_set(dict, name, tensor);
    bx_free(tensor);
    return status;
}

typedef struct level {
    const bxi_py *container;
    size_t next, name_length;
} level;

/* What the result would hold. */
typedef struct tally {
    size_t values, text_bytes;
} tally;

static bx_status count_value(const bxi_torch_file *file, tally *total, size_t name_length,
                             const bxi_py *value) {
    total->text_bytes += name_length + (bxi_py_text(value) ? strlen(value->text) : 0);
    if (++total->values > MAX_VALUES)
        return bxi_unsupported(file->input, "it holds more than the limit of %d values", MAX_VALUES);
    if (total->text_bytes > MAX_TEXT_BYTES)
        return bxi_unsupported(file->input, "its names and strings take more than the limit of 32 MiB");
    return BX_OK;
}

static bx_status flatten(bxi_torch_file *file, const bxi_py *top, tally *total, bx_dict *dict) {
    if (!is_container(top)) return add_leaf(file, "tensor", top, dict);
    level levels[MAX_DEPTH] = {{top}};
    char name[MAX_NAME + 1];
    for (size_t depth = 1; depth;) {
        level *at = &levels[depth - 1];
        if (at->next == child_count(at->container)) {
            depth--;
            continue;
        }
        size_t room = MAX_NAME - at->name_length;
        size_t length = (size_t)write_key(at->container, at->next, name + at->name_length, room);
        const bxi_py *value = child(at->container, at->next++);
        if (length >= room)
            return bxi_unsupported(
                file->input, "a key is not text or an integer, or makes a name over %d bytes", MAX_NAME - 1);
        BXI_TRY(count_value(file, total, at->name_length + length, value));
        if (!is_container(value)) {
            BXI_TRY(add_leaf(file, name, value, dict));
        } else if (depth < MAX_DEPTH) {
            name[at->name_length + length] = '.';
            levels[depth++] = (level){value, 0, at->name_length + length + 1};
        } else {
            return bxi_unsupported(file->input, "its containers nest deeper than the limit of %d", MAX_DEPTH);
        }
    }
    return BX_OK;
}

/* The chosen part, and the metadata above it. Without a `dict`, this only checks them, and reads no storage.
 */
static bx_status collect(bxi_torch_file *file, const bxi_py *chosen, bx_dict *dict) {
    const bxi_py *root = file->root;
    tally total = {0};
    for (size_t i = 0; chosen != root && root->kind == BXI_PY_DICT && i < child_count(root); i++) {
        char key[MAX_NAME];
        size_t length = (size_t)write_key(root, i, key, sizeof key);
        if (length >= sizeof key) continue;
        BXI_TRY(count_value(file, &total, length, child(root, i)));
        if (dict) BXI_TRY(add_metadata(dict, key, child(root, i)));
    }
    return flatten(file, chosen, &total, dict);
}

static bx_status read_entry(bxi_torch_file *file, const char *entry, bx_dict *dict) {
    BXI_TRY(bxi_torch_open(file));
    const bxi_py *root = file->root, *chosen = root;
    if (!entry)
        chosen = find_state_dict(root);
    else if (*entry && !(chosen = find_entry(root, entry)))
        return no_such_entry(file, entry);
    BXI_TRY(collect(file, chosen, NULL));
    BXI_TRY(collect(file, chosen, dict));
    return bx_dict_count(dict) || !bx_dict_metadata_count(dict)
               ? BX_OK
               : bxi_damaged(file->input, "it holds no tensors");
}

bx_status bxi_parse_torch(bxi_input *input, const char *entry, bx_dict *dict) {
    bxi_torch_file file = {input};
    bx_status status = read_entry(&file, entry, dict);
    bxi_torch_close(&file);
    return status;
}
