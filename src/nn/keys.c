#include "nn/keys.h"

#include "base/memory.h"
#include "base/text.h"
#include "core/shape.h"

enum {
    LONGEST_KEY = 511, /* of those that are rewritten */
    DEEPEST_PREFIX = 16,
    MOST_COMPARED = 8 /* among prefixes that hold the same names */
};

bool bxi_is_skipped(const bx_module_state_opts *opts, const char *path) {
    for (size_t i = 0; i < opts->skip_count; i++) {
        size_t length = strlen(opts->skip[i]);
        if (bxi_starts_with(path, opts->skip[i]) && (path[length] == '.' || path[length] == '\0'))
            return true;
    }
    return false;
}

/* ---- One key ---- */

static const char *without_wrapper(const char *key) {
    static const char *const wrappers[] = {"module.", "_orig_mod."};
    for (size_t i = 0; i < BXI_COUNT(wrappers); i++)
        if (bxi_starts_with(key, wrappers[i])) return key + strlen(wrappers[i]);
    return NULL;
}

const char *bxi_unwrapped_key(const char *key) {
    for (const char *inner; (inner = without_wrapper(key));) key = inner;
    return key;
}

/* Compiling a model block by block leaves the wrapper's name inside the path. */
static bool drop_inner_wrapper(char *key) {
    static const char wrapper[] = "._orig_mod";
    char *at = strstr(key, wrapper);
    if (at) memmove(at, at + strlen(wrapper), strlen(at + strlen(wrapper)) + 1);
    return at != NULL;
}

/* Weight norm's "parametrizations.NAME.original0" and "original1" are its "NAME_g" and "NAME_v". */
static bool rename_parametrization(char *key) {
    static const char holder[] = "parametrizations.";
    char *at = strstr(key, holder), *last = strrchr(key, '.');
    if (!at || last < at + strlen(holder)) return false;
    const char *ending = !strcmp(last, ".original0") ? "_g" : !strcmp(last, ".original1") ? "_v" : NULL;
    if (!ending) return false;
    memcpy(last, ending, strlen(ending) + 1);
    memmove(at, at + strlen(holder), strlen(at + strlen(holder)) + 1);
    return true;
}

/* Wrappers come off one at a time, since a model may have a child named "module" itself. */
static size_t member_under_wrappers(const bxi_members *members, const char *key) {
    size_t index = members->count;
    for (const char *path = key; path && index == members->count; path = without_wrapper(path))
        index = bxi_members_find(members, path);
    return index;
}

size_t bxi_member_for_key(const bxi_members *members, const char *key) {
    size_t index = member_under_wrappers(members, key);
    if (index < members->count || strlen(key) > LONGEST_KEY) return index;
    char path[LONGEST_KEY + 1];
    memcpy(path, key, strlen(key) + 1);
    while (index == members->count && (drop_inner_wrapper(path) || rename_parametrization(path)))
        index = member_under_wrappers(members, path);
    return index;
}

/* ---- The prefix of all keys ---- */

typedef struct candidate {
    const char *key; /* it starts with the prefix */
    size_t length, supplied;
} candidate;

typedef struct prefix_search {
    const bxi_members *members;
    const bx_dict *dict;
    const bx_module_state_opts *opts;
    candidate *candidates;
    size_t count, capacity;
    bxi_map by_prefix;
    size_t supplied_as_is, most_supplied;
    bool has_bare_key; /* one that is a variable's path with no wrapper */
} prefix_search;

static bool is_needed(const prefix_search *self, const char *path) {
    size_t index = bxi_member_for_key(self->members, path);
    if (index == self->members->count) return false;
    const bxi_member *member = &self->members->items[index];
    return !member->slot->optional && member->slot->role != BX_ROLE_GENERATOR &&
           !bxi_is_skipped(self->opts, member->path);
}

static bx_status add_vote(prefix_search *self, const char *key, size_t length) {
    uint64_t hash = bxi_hash(key, length, bxi_name_key("", 0)) | 1;
    size_t index = self->count;
    if (!self->candidates || !bxi_map_get(&self->by_prefix, hash, &index)) {
        BXI_TRY(bxi_reserve(&self->candidates, &self->capacity, self->count + 1, sizeof(candidate)));
        BXI_TRY(bxi_map_put(&self->by_prefix, hash, self->count));
        self->candidates[index = self->count++] = (candidate){key, length};
    }
    if (++self->candidates[index].supplied > self->most_supplied) self->most_supplied++;
    return BX_OK;
}

/* Each key votes for every prefix that leaves the path of a variable. */
static bx_status count_votes(prefix_search *self) {
    for (size_t i = 0; i < bx_dict_count(self->dict); i++) {
        const char *key = bx_dict_name(self->dict, i), *dot = strchr(key, '.');
        self->supplied_as_is += is_needed(self, key);
        self->has_bare_key |= bxi_members_find(self->members, key) < self->members->count;
        for (int depth = 0; dot && depth < DEEPEST_PREFIX; depth++, dot = strchr(dot + 1, '.'))
            if (!without_wrapper(dot + 1) && is_needed(self, dot + 1))
                BXI_TRY(add_vote(self, key, (size_t)(dot + 1 - key)));
    }
    return BX_OK;
}

/* Whether each key under it has a variable of its shape. */
static bool fits(const prefix_search *self, const candidate *prefix) {
    for (size_t i = 0; i < bx_dict_count(self->dict); i++) {
        const char *key = bx_dict_name(self->dict, i);
        if (strncmp(key, prefix->key, prefix->length) != 0) continue;
        if (bxi_is_skipped(self->opts, bxi_unwrapped_key(key + prefix->length))) continue;
        size_t index = bxi_member_for_key(self->members, key + prefix->length);
        if (index == self->members->count && self->opts->allow_unused) continue;
        if (index == self->members->count) return false;
        bx_tensor *value = bx_dict_get(self->dict, key);
        bx_shape shape = bx_shape_of(value);
        bx_free(value);
        if (!bxi_shape_equal(&shape, &self->members->items[index].slot->variable->array->shape)) return false;
    }
    return true;
}

static const char *text_of(const candidate *prefix) {
    char *text = bxi_scope_alloc(prefix->length + 1, 1);
    return text ? memcpy(text, prefix->key, prefix->length) : NULL;
}

/* If none fits, the first that holds the most names gives the clearest error. */
static const char *choose(const prefix_search *self, const char *source) {
    if (self->count == 0) return "";
    const candidate *first = NULL, *fitting = NULL;
    size_t compared = 0;
    for (const candidate *each = self->candidates; each < self->candidates + self->count; each++) {
        if (each->supplied < self->most_supplied) continue;
        if (!first) first = each;
        bool is_past_limit = ++compared > MOST_COMPARED;
        if (!is_past_limit && !fits(self, each)) continue;
        if (!fitting && !is_past_limit) {
            fitting = each;
            continue;
        }
        const candidate *other = fitting ? fitting : first;
        bxi_raise(
            BX_ERROR_FORMAT,
            "%s has the model's keys under both '%.*s' and '%.*s': give one as the prefix, or save it alone",
            source, (int)other->length, other->key, (int)each->length, each->key);
        return NULL;
    }
    return first ? text_of(fitting ? fitting : first) : "";
}

/* Where one of PyTorch's wrappers holds every variable, the keys beside it are its own. */
static const char *wrapper_of_all(const prefix_search *self) {
    if (self->has_bare_key || self->count == 0) return "";
    for (const candidate *each = self->candidates; each < self->candidates + self->count; each++)
        if (each->supplied == self->supplied_as_is &&
            bxi_unwrapped_key(each->key) == each->key + each->length)
            return text_of(each);
    return "";
}

const char *bxi_find_prefix(const bxi_members *members, const bx_dict *dict, const bx_module_state_opts *opts,
                            const char *source) {
    prefix_search self = {members, dict, opts};
    const char *prefix = NULL;
    if (count_votes(&self) == BX_OK) {
        /* A copy under a prefix, such as an average, must not stand in for keys that are plainly meant. */
        bool is_meant_as_is =
            opts->allow_missing ? self.supplied_as_is > 0 : 2 * self.supplied_as_is > self.most_supplied;
        prefix = is_meant_as_is ? wrapper_of_all(&self) : choose(&self, source);
    }
    free(self.candidates);
    bxi_map_clear(&self.by_prefix);
    return prefix;
}

const char *bxi_module_find_prefix(bx_module *module, const bx_dict *dict, const bx_module_state_opts *opts,
                                   const char *source) {
    bxi_members members;
    const char *prefix = bxi_members_collect(&members, module, BXI_ALL_ROLES) == BX_OK
                             ? bxi_find_prefix(&members, dict, opts, source)
                             : NULL;
    bxi_members_clear(&members);
    return prefix;
}
