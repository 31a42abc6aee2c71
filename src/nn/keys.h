/* From a checkpoint's keys to a tree's paths. */
#ifndef BORAX_NN_KEYS_H
#define BORAX_NN_KEYS_H

#include "nn/module.h"

#include <string.h>

static inline bool bxi_starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

/* Whether the path is one of the options' `skip`, or lies below one. */
bool bxi_is_skipped(const bx_module_state_opts *opts, const char *path);

/* The index of the member that a key means, whatever PyTorch's wrappers made of its path; else the count. */
size_t bxi_member_for_key(const bxi_members *members, const char *key);

/* bxi_module_find_prefix, for members that are already collected. */
const char *bxi_find_prefix(const bxi_members *members, const bx_dict *dict, const bx_module_state_opts *opts,
                            const char *source);

#endif
