#include "models/keys.h"

#include "base/memory.h"
#include "base/text.h"
#include "models/model.h"
#include "nn/keys.h"

#include <borax/shape.h>

enum {
    MOST_NUMBERS = 3,
    MOST_DIGITS = 6,
    MOST_PARTS = 3
};

/* Adds what should stand for one entry to `result`. */
typedef void (*entry_filter)(const char *key, bx_tensor *value, bx_dict *result, const void *context);

static bx_status filter_into(bx_dict *result, const bx_dict *weights, entry_filter filter,
                             const void *context) {
    bx_scope scope = bx_scope_begin();
    for (size_t i = 0; i < bx_dict_count(weights) && !bxi_failed(); i++)
        filter(bx_dict_name(weights, i), bx_dict_get(weights, bx_dict_name(weights, i)), result, context);
    return bxi_scope_finish(scope);
}

static bx_status filter_entries(bx_dict **weights, entry_filter filter, const void *context) {
    bx_dict *result = bx_dict_new();
    bx_status status = result ? filter_into(result, *weights, filter, context) : BX_ERROR_MEMORY;
    bx_dict_free(*weights);
    *weights = result;
    return status;
}

/* ---- Renaming ---- */

typedef struct match {
    const bxi_key_rule *rule; /* NULL if none applies */
    const char *start, *end;
    int numbers[MOST_NUMBERS];
} match;

static bool match_rule(const bxi_key_rule *rule, const char *text, match *found) {
    *found = (match){rule, text};
    int *number = found->numbers;
    for (const char *wanted = rule->theirs; *wanted; wanted++) {
        if (*wanted != '#') {
            if (*text++ != *wanted) return false;
            continue;
        }
        size_t digits = strspn(text, "0123456789");
        if (digits == 0 || digits > MOST_DIGITS) return false;
        *number++ = (int)strtol(text, NULL, 10);
        text += digits;
    }
    found->end = text;
    return !*text || *text == '.';
}

/* The leftmost run of whole parts that a rule matches, with the table's base if that comes just before. */
static match find_match(const bxi_key_table *table, const char *key) {
    match found;
    for (const char *part = key; part; part = strchr(part, '.') ? strchr(part, '.') + 1 : NULL) {
        const char *text =
            table->base && bxi_starts_with(part, table->base) ? part + strlen(table->base) : part;
        for (size_t i = 0; i < table->count; i++) {
            if (!match_rule(&table->rules[i], text, &found)) continue;
            found.start = part;
            return found;
        }
    }
    return (match){0};
}

static char *renamed(const char *key, const match *found) {
    bxi_text text = {0};
    const int *number = found->numbers;
    bxi_text_append(&text, key, (size_t)(found->start - key));
    for (const char *c = found->rule->ours; *c; c++) {
        if (*c == '#' || *c == '+')
            bxi_text_printf(&text, "%d", *number++ + (*c == '+'));
        else
            bxi_text_append(&text, c, 1);
    }
    bxi_text_printf(&text, "%s", found->end);
    return bxi_text_finish(&text);
}

static bx_tensor *as_filters(bx_tensor *x, int64_t window) {
    if (!window || bx_rank(x) != 2 || bx_dim(x, 1) % (window * window) != 0) return x;
    return bx_reshape(x, BX_SHAPE(bx_dim(x, 0), bx_dim(x, 1) / (window * window), window, window));
}

typedef struct renaming {
    const bxi_key_table *table;
    const bx_dict *original;
    int part; /* the one that this pass adds */
} renaming;

/* A key that cannot take its new name keeps the old, for the strict load to report. */
static void rename_entry(const char *key, bx_tensor *value, bx_dict *result, const void *context) {
    const renaming *self = context;
    match found = find_match(self->table, key);
    if ((found.rule ? found.rule->part : 0) != self->part || (found.rule && !found.rule->ours)) return;
    char *own = found.rule ? renamed(key, &found) : NULL;
    bool is_free = own && !bx_dict_has(self->original, own), is_taken = own && bx_dict_has(result, own);
    if (is_free && self->part == 0 && !is_taken) {
        bx_dict_set(result, own, as_filters(value, found.rule->window));
    } else if (own && found.rule->is_copy) {
        if (!is_taken) bx_dict_set(result, own, value);
    } else if (is_free && self->part > 0 && is_taken && bx_rank(value) > 0) {
        bx_dict_set(result, own, bx_concat(BX_LIST(bx_dict_get(result, own), value), 0));
    } else {
        bx_dict_set(result, key, value);
    }
    free(own);
}

bx_status bxi_rename_keys(bx_dict **weights, const bxi_key_table *table) {
    if (table->count == 0) return BX_OK;
    bx_dict *result = bx_dict_new();
    bx_status status = result ? BX_OK : BX_ERROR_MEMORY;
    for (int part = 0; part < MOST_PARTS && status == BX_OK; part++)
        status = filter_into(result, *weights, rename_entry, &(renaming){table, *weights, part});
    bx_dict_free(*weights);
    *weights = result;
    return status == BX_OK && table->next ? bxi_rename_keys(weights, table->next) : status;
}

/* ---- Prefixes ---- */

/* The prefix's last dot may be left off. */
static void strip_entry(const char *key, bx_tensor *value, bx_dict *result, const void *prefix) {
    size_t length = strlen(prefix);
    if (!bxi_starts_with(key, prefix)) return;
    if (key[length - 1] == '.' || key[length++] == '.') bx_dict_set(result, key + length, value);
}

bx_status bxi_strip_prefix(bx_dict **weights, const char *prefix, const char *source) {
    if (!prefix || !*prefix) return BX_OK;
    BXI_TRY(filter_entries(weights, strip_entry, prefix));
    if (bx_dict_count(*weights)) return BX_OK;
    return bxi_fail(BX_ERROR_FORMAT, "%s has no key that starts with '%s'", source, prefix);
}

bx_status bxi_unwrap_keys(bx_dict **weights, bx_module *module, const char *source) {
    const bxi_net *net = &bxi_model_of(module)->net;
    const char *skip[1 + BXI_COUNT(net->ignored)] = {bx_module_child_name(module, net->classifier)};
    size_t count = 1;
    for (size_t i = 0; i < BXI_COUNT(net->ignored); i++)
        if (net->ignored[i]) skip[count++] = net->ignored[i];
    const char *prefix = bxi_module_find_prefix(
        module, *weights, BX_OPTS(module_state, .skip = skip, .skip_count = count), source);
    return prefix ? bxi_strip_prefix(weights, prefix, source) : bx_last_status();
}

/* ---- Other heads ---- */

/* Whether the key is a layer's, and lies in no part of the model's trunk. */
static bool is_stranger(const bx_module *module, const char *key) {
    key = bxi_unwrapped_key(key);
    size_t length = strcspn(key, ".");
    if (!key[length] || bxi_module_slot(module, key, NULL)) return false;
    for (size_t i = 0; i < bxi_model_of(module)->net.head; i++) {
        const char *name = module->children[i].name;
        if (strcspn(name, ".") == length && strncmp(name, key, length) == 0) return false;
    }
    return true;
}

static void keep_known_entry(const char *key, bx_tensor *value, bx_dict *result, const void *module) {
    if (!is_stranger(module, key)) bx_dict_set(result, key, value);
}

/* Strange layers are a head if one of them takes the model's features, or two poolings of them. */
bx_status bxi_drop_other_head(bx_dict **weights, bx_module *module) {
    bx_module *classifier = bx_module_child_at(module, bxi_model_of(module)->net.classifier);
    int64_t features = bx_shape_of(bx_module_variable(classifier, "weight")).dims[1];
    for (size_t i = 0; i < bx_dict_count(*weights); i++) {
        const char *key = bx_dict_name(*weights, i);
        if (!is_stranger(module, key)) continue;
        bx_shape shape = bx_shape_of(bx_dict_get(*weights, key));
        if (shape.rank >= 2 && (shape.dims[1] == features || shape.dims[1] == 2 * features))
            return filter_entries(weights, keep_known_entry, module);
    }
    return BX_OK;
}
