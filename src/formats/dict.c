#include "formats/dict.h"

#include "base/map.h"
#include "base/memory.h"
#include "base/scope.h"
#include "base/string_list.h"

#include <string.h>

/* Names in order of arrival, each with a value. */
typedef struct table {
    bx_strings names;
    bxi_map positions;
    void **values;
    size_t capacity;
} table;

struct bx_dict {
    table tensors, metadata;
    bxi_map owners; /* by bxi_name_key */
};

/* Gives the name's position, or the free key for it. Names whose hashes collide take the next seed. */
static bool locate(const table *entries, const char *name, size_t *position, uint64_t *key) {
    for (uint64_t seed = 0;; seed++) {
        *key = bxi_name_key(name, seed);
        if (!bxi_map_get(&entries->positions, *key, position)) return false;
        if (strcmp(entries->names.items[*position], name) == 0) return true;
    }
}

static void *lookup(const table *entries, const char *name) {
    size_t position = 0;
    uint64_t key = 0;
    return name && locate(entries, name, &position, &key) ? entries->values[position] : NULL;
}

/* Stores `*value`, and leaves there what the caller must free: the replaced value, or its own on failure. */
static bx_status exchange(table *entries, const char *name, void **value) {
    size_t position = 0;
    uint64_t key = 0;
    void *replaced = NULL;
    if (locate(entries, name, &position, &key)) {
        replaced = entries->values[position];
    } else {
        position = entries->names.count;
        BXI_TRY(bxi_reserve(&entries->values, &entries->capacity, position + 1, sizeof(void *)));
        BXI_TRY(bxi_strings_adopt(&entries->names, bxi_strdup(name)));
        if (bxi_map_put(&entries->positions, key, position) != BX_OK) {
            free(entries->names.items[--entries->names.count]);
            return BX_ERROR_MEMORY;
        }
    }
    entries->values[position] = *value;
    *value = replaced;
    return BX_OK;
}

static void clear(table *entries) {
    bxi_strings_clear(&entries->names);
    bxi_map_clear(&entries->positions);
    free(entries->values);
}

bx_dict *bx_dict_new(void) {
    return bxi_calloc(1, sizeof(bx_dict));
}

void bx_dict_free(bx_dict *dict) {
    if (!dict) return;
    for (size_t i = 0; i < dict->tensors.names.count; i++) bx_free(dict->tensors.values[i]);
    for (size_t i = 0; i < dict->metadata.names.count; i++) free(dict->metadata.values[i]);
    clear(&dict->tensors);
    clear(&dict->metadata);
    bxi_map_clear(&dict->owners);
    free(dict);
}

bx_status bx_dict_set(bx_dict *dict, const char *name, bx_tensor *value) {
    if (!dict || !name || !value) return bxi_fail(BX_ERROR_ARGUMENT, "dict_set: an argument is NULL");
    void *held = bx_keep(bx_snapshot(value));
    bx_status status = bx_status_of(held);
    if (status == BX_OK) status = exchange(&dict->tensors, name, &held);
    bx_free(held);
    return status;
}

uint64_t bxi_dict_owner(const bx_dict *dict, const char *name) {
    size_t owner = 0;
    if (bx_dict_has(dict, name)) bxi_map_get(&dict->owners, bxi_name_key(name, 0), &owner);
    return owner;
}

bx_status bxi_dict_claim(bx_dict *dict, const char *name, uint64_t owner) {
    if (!dict) return bxi_fail(BX_ERROR_ARGUMENT, "the dictionary is NULL");
    uint64_t earlier = bxi_dict_owner(dict, name);
    if (!earlier || earlier == owner) return bxi_map_put(&dict->owners, bxi_name_key(name, 0), owner);
    return bxi_fail(
        BX_ERROR_ARGUMENT,
        "the dictionary already has \"%s\" from another object, which would be lost: give each its own "
        "`prefix` in the options",
        name);
}

bx_tensor *bx_dict_get(const bx_dict *dict, const char *name) {
    bx_tensor *value = dict ? lookup(&dict->tensors, name) : NULL;
    if (value) return bx_snapshot(value);
    bx_scope scope = bxi_scope_begin_op("dict_get");
    bxi_raise(BX_ERROR_INDEX, "none of the %zu tensors is named \"%s\"", bx_dict_count(dict),
              name ? name : "");
    return bx_scope_return(scope, NULL);
}

bool bx_dict_has(const bx_dict *dict, const char *name) {
    return dict && lookup(&dict->tensors, name);
}

size_t bx_dict_count(const bx_dict *dict) {
    return dict ? dict->tensors.names.count : 0;
}

const char *bx_dict_name(const bx_dict *dict, size_t index) {
    return dict ? bx_strings_at(&dict->tensors.names, index) : NULL;
}

bx_status bx_dict_set_metadata(bx_dict *dict, const char *key, const char *value) {
    if (!dict || !key || !value) return bxi_fail(BX_ERROR_ARGUMENT, "dict_set_metadata: an argument is NULL");
    void *held = bxi_strdup(value);
    bx_status status = held ? exchange(&dict->metadata, key, &held) : BX_ERROR_MEMORY;
    free(held);
    return status;
}

const char *bx_dict_metadata(const bx_dict *dict, const char *key) {
    return dict ? lookup(&dict->metadata, key) : NULL;
}

size_t bx_dict_metadata_count(const bx_dict *dict) {
    return dict ? dict->metadata.names.count : 0;
}

const char *bx_dict_metadata_key(const bx_dict *dict, size_t index) {
    return dict ? bx_strings_at(&dict->metadata.names, index) : NULL;
}
