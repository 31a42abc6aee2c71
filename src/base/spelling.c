#include "base/spelling.h"

#include "base/context.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>

enum {
    LONGEST_NAME = 63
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

void bxi_misses_add(const bxi_miss *miss) {
    bxi_misses *kept = &bxi_current_context()->misses;
    kept->ring[kept->next++ % BXI_MOST_MISSES] = *miss;
    if (kept->next - kept->first > BXI_MOST_MISSES) kept->first++;
}

size_t bxi_misses_mark(void) {
    return bxi_current_context()->misses.next;
}

void bxi_misses_undo(size_t mark) {
    bxi_misses *kept = &bxi_current_context()->misses;
    kept->next = mark;
    if (kept->first > mark) kept->first = mark;
}

void bxi_raise_miss(bx_status status, const char *start, const bxi_miss *miss) {
    bool suggests = *miss->nearest;
    bxi_raise(status, "%s%s has no %s '%s'%s%s%s", start, miss->owner, miss->what, miss->name,
              suggests ? ": did you mean '" : "", miss->nearest, suggests ? "'?" : "");
}

/* One with no near name may have been a look for an optional member, such as a bias. */
static const bxi_miss *likeliest_miss(const char *what) {
    const bxi_miss *found = NULL;
    const bxi_misses *kept = &bxi_current_context()->misses;
    for (size_t i = kept->first; i < kept->next; i++) {
        const bxi_miss *miss = &kept->ring[i % BXI_MOST_MISSES];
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
    bxi_current_context()->misses.first = bxi_misses_mark();
}
