#include "data/manifest.h"

#include "core/host.h"
#include "core/tensor.h"
#include "data/dataset.h"

#include <inttypes.h>
#include <stdlib.h>

/* A row of a list. */
typedef struct row {
    uint64_t key;
    int64_t label;
} row;

typedef struct entry {
    row sample;
    int64_t index;
    bool is_paired;
} entry;

typedef struct entries {
    entry *items;
    int64_t count;
} entries;

/* A hash is negative, so that it is never taken for a class. */
static int64_t label_or_hash(const bx_dataset *dataset, int64_t index) {
    const uint64_t *keys = dataset->source->targets.keys;
    return keys ? (int64_t)keys[bxi_source_index(dataset, index)] | INT64_MIN
                : bx_dataset_label(dataset, index);
}

bx_tensor *bxi_list_samples(const bx_dataset *dataset) {
    int64_t count = bx_dataset_count(dataset);
    const uint64_t *keys = dataset ? bxi_dataset_keys(dataset) : NULL;
    row *rows = keys || !dataset ? bxi_scope_alloc((size_t)count, sizeof *rows) : NULL;
    if (!rows) return NULL;
    for (int64_t i = 0; keys && i < count; i++) rows[i] = (row){keys[i], label_or_hash(dataset, i)};
    return bx_from_host(rows, BX_SHAPE(count, 2), BX_OPTS(tensor, BX_I64));
}

static int compare_rows(const row *a, const row *b, bool with_labels) {
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return with_labels ? (a->label > b->label) - (a->label < b->label) : 0;
}

static int compare_entries(const void *a, const void *b) {
    const entry *first = a, *second = b;
    int order = compare_rows(&first->sample, &second->sample, true);
    return order ? order : (first->index > second->index) - (first->index < second->index);
}

static bx_status sort_list(bx_tensor *list, entries *sorted) {
    const row *rows = list ? bxi_read_elements(list) : NULL;
    sorted->items = rows ? bxi_scope_alloc((size_t)bx_dim(list, 0), sizeof(entry)) : NULL;
    if (!sorted->items) return bx_last_status();
    sorted->count = bx_dim(list, 0);
    for (int64_t i = 0; i < sorted->count; i++) sorted->items[i] = (entry){.sample = rows[i], .index = i};
    qsort(sorted->items, (size_t)sorted->count, sizeof(entry), compare_entries);
    return BX_OK;
}

/* Advances both places to the next two unpaired entries that match, and pairs them. */
static bool pair_next(entries then, entries now, bool with_labels, int64_t *i, int64_t *j) {
    while (*i < then.count && *j < now.count) {
        entry *old = &then.items[*i], *fresh = &now.items[*j];
        int order = old->is_paired     ? -1
                    : fresh->is_paired ? 1
                                       : compare_rows(&old->sample, &fresh->sample, with_labels);
        if (order == 0) return old->is_paired = fresh->is_paired = true;
        ++*(order < 0 ? i : j);
    }
    return false;
}

static void name_sample(const bx_dataset *dataset, int64_t index, char *name, size_t capacity) {
    if (bx_dataset_file(dataset, index))
        (void)snprintf(name, capacity, "%s", bx_dataset_file(dataset, index));
    else
        (void)snprintf(name, capacity, "sample %" PRId64, index);
}

static void note_changes(const bx_dataset *dataset, entries then, entries now, bxi_sample_changes *changes) {
    for (int64_t i = 0, j = 0; pair_next(then, now, false, &i, &j);) {
        if (changes->relabelled++) continue;
        name_sample(dataset, now.items[j].index, changes->relabelled_name, sizeof changes->relabelled_name);
        changes->former_label = then.items[i].sample.label;
    }
    for (int64_t j = 0; j < now.count; j++)
        if (!now.items[j].is_paired && !changes->added++)
            name_sample(dataset, now.items[j].index, changes->added_name, sizeof changes->added_name);
    for (int64_t i = 0; i < then.count; i++)
        if (!then.items[i].is_paired && !changes->removed++)
            changes->removed_label = then.items[i].sample.label;
}

bx_status bxi_match_samples(bx_dataset **dataset, bx_tensor *list, bxi_sample_changes *changes) {
    entries then = {0}, now = {0};
    BXI_TRY(sort_list(list, &then));
    BXI_TRY(sort_list(bxi_list_samples(*dataset), &now));
    int64_t *order = bxi_scope_alloc((size_t)then.count, sizeof *order), paired = 0, in_place = 0;
    if (!order || !then.items || !now.items) return BX_ERROR_MEMORY;
    for (int64_t i = 0, j = 0; pair_next(then, now, true, &i, &j); paired++) {
        order[then.items[i].index] = now.items[j].index;
        in_place += then.items[i].index == now.items[j].index;
    }
    if (paired != then.count || paired != now.count) {
        note_changes(*dataset, then, now, changes);
    } else if (in_place != paired) {
        bx_dataset *reordered = bx_dataset_subset(*dataset, order, paired);
        if (!reordered) return bx_last_status();
        bx_dataset_free(*dataset);
        *dataset = reordered;
    }
    return BX_OK;
}

static const char *class_name(const bx_dataset *dataset, int64_t label) {
    const char *name = bx_dataset_class_name(dataset, label);
    return name ? name : "?";
}

bool bxi_describe_changes(const bxi_sample_changes *changes, const bx_dataset *dataset, char *text,
                          size_t capacity) {
    char relabelled[400] = "", added[320] = "", removed[160] = "";
    bool has_one_class = bx_dataset_targets(dataset) == BX_TARGETS_CLASS;
    if (changes->relabelled && !has_one_class)
        (void)snprintf(relabelled, sizeof relabelled, "; %" PRId64 " changed their targets, such as %s",
                       changes->relabelled, changes->relabelled_name);
    else if (changes->relabelled)
        (void)snprintf(relabelled, sizeof relabelled,
                       "; %" PRId64 " changed class, such as %s, which was \"%.80s\"", changes->relabelled,
                       changes->relabelled_name, class_name(dataset, changes->former_label));
    if (changes->added)
        (void)snprintf(added, sizeof added, "; %" PRId64 " new or edited, such as %s", changes->added,
                       changes->added_name);
    if (changes->removed && !has_one_class)
        (void)snprintf(removed, sizeof removed, "; %" PRId64 " gone", changes->removed);
    else if (changes->removed)
        (void)snprintf(removed, sizeof removed, "; %" PRId64 " gone, such as one of the class \"%.80s\"",
                       changes->removed, class_name(dataset, changes->removed_label));
    if (!changes->relabelled && !changes->added && !changes->removed) return false;
    char all[sizeof relabelled + sizeof added + sizeof removed];
    (void)snprintf(all, sizeof all, "%s%s%s", relabelled, added, removed);
    (void)snprintf(text, capacity, "among the samples, %s", all + strlen("; "));
    return true;
}
