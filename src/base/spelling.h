/* Names that were mistyped: finding the one that was meant, and saying so when a NULL turns up later. */
#ifndef BORAX_BASE_SPELLING_H
#define BORAX_BASE_SPELLING_H

#include <borax/base.h>

/* Levenshtein's distance, ignoring case. Only the first 63 characters of `typed` count. */
size_t bxi_edit_distance(const char *typed, size_t length, const char *name);

/* A look-up that gave NULL, which is not an error until something needs the result. Long names are cut. */
typedef struct bxi_miss {
    const char *what; /* "layer" or "variable", in static memory */
    char owner[48], name[96], nearest[96];
} bxi_miss;

#define BXI_MOST_MISSES 4

/* The misses numbered from `first` up to `next`. */
typedef struct bxi_misses {
    size_t first, next;
    bxi_miss ring[BXI_MOST_MISSES];
} bxi_misses;

/*
 * The context keeps its latest few. Code that may miss on purpose, such as a layer, runs between a mark and
 * its undoing, so that its misses are not blamed later.
 */
void bxi_misses_add(const bxi_miss *miss);
size_t bxi_misses_mark(void);
void bxi_misses_undo(size_t mark);

/* Raises "OWNER has no WHAT 'NAME'", after `start` and with any suggestion. */
void bxi_raise_miss(bx_status status, const char *start, const bxi_miss *miss);

/* Refuses a NULL `thing`, such as a "tensor", naming the miss of that `what` which probably gave it. */
void bxi_raise_null(const char *thing, const char *what);
#define bxi_refuse_null(thing, what) (bxi_raise_null((thing), (what)), BX_ERROR_ARGUMENT)

#endif
