#include "base/spelling.h"

#include "base/error.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST_NAME = 63,
    MOST_MISSES = 4
};

size_t bxi_edit_distance(const char *typed, size_t length, const char *name) {
    size_t costs[LONGEST_NAME + 1];
    if (length > LONGEST_NAME) length = LONGEST_NAME;
    for (size_t i = 0; i <= length; i++) costs[i] = i;
    for (; *name; name++) {
        size_t diagonal = costs[0]++;
        for (size_t i = 1; i <= length; i++) {
            size_t replacing =
                diagonal + (tolower((unsigned char)typed[i - 1]) != tolower((unsigned char)*name));
            size_t gap = 1 + (costs[i] < costs[i - 1] ? costs[i] : costs[i - 1]);
            diagonal = costs[i];
            costs[i] = replacing < gap ? replacing : gap;
        }
    }
    return costs[length];
}

/* A ring, which holds the misses numbered from `first_miss` up to `next_miss`. */
static _Thread_local bxi_miss misses[MOST_MISSES];
static _Thread_local size_t first_miss, next_miss;

void bxi_misses_add(const bxi_miss *miss) {
    misses[next_miss++ % MOST_MISSES] = *miss;
    if (next_miss - first_miss > MOST_MISSES) first_miss++;
}

size_t bxi_misses_mark(void) {
    return next_miss;
}

void bxi_misses_undo(size_t mark) {
    next_miss = mark;
    if (first_miss > mark) first_miss = mark;
}

void bxi_raise_miss(bx_status status, const char *start, const bxi_miss *miss) {
    bool suggests = *miss->nearest;
    bxi_raise(status, "%s%s has no %s '%s'%s%s%s", start, miss->owner, miss->what, miss->name,
              suggests ? ": did you mean '" : "", miss->nearest, suggests ? "'?" : "");
}

/* One with no near name may have been a look for an optional member, such as a bias. */
static const bxi_miss *likeliest_miss(const char *what) {
    const bxi_miss *found = NULL;
    for (size_t i = first_miss; i < next_miss; i++) {
        const bxi_miss *miss = &misses[i % MOST_MISSES];
        if (strcmp(miss->what, what) == 0 && (!found || *miss->nearest || !*found->nearest)) found = miss;
    }
    return found;
}

void bxi_raise_null(const char *thing, const char *what) {
    const bxi_miss *miss = likeliest_miss(what);
    char start[80];
    (void)snprintf(start, sizeof start, "a required %s is NULL%s", thing, miss ? ", perhaps because " : "");
    if (miss)
        bxi_raise_miss(BX_ERROR_ARGUMENT, start, miss);
    else
        bxi_raise(BX_ERROR_ARGUMENT, "%s", start);
    first_miss = next_miss;
}
