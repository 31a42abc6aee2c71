/* Listing a set's samples by content, and finding out later what has become of them. */
#ifndef BORAX_DATA_MANIFEST_H
#define BORAX_DATA_MANIFEST_H

#include <borax/data.h>

/* i64 [samples, 2]: each one's key, and its label or a hash of its other targets. The set may be NULL. */
bx_tensor *bxi_list_samples(const bx_dataset *dataset);

/* Starts zeroed. Each kind has its count, and its first case as an example. */
typedef struct bxi_sample_changes {
    int64_t relabelled, added, removed;
    char relabelled_name[256], added_name[256];
    int64_t former_label, removed_label;
} bxi_sample_changes;

/*
 * Adds to `changes` how `*dataset`, which may be NULL, differs from such a list. If only the order differs,
 * as after renaming, the set is replaced by one in the list's order.
 */
bx_status bxi_match_samples(bx_dataset **dataset, bx_tensor *list, bxi_sample_changes *changes);

/* Says in words what changed, with the class names of `dataset`. False if nothing did. */
bool bxi_describe_changes(const bxi_sample_changes *changes, const bx_dataset *dataset, char *text,
                          size_t capacity);

#endif
