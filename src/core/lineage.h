/*
 * What recent values were computed from, on any thread and whether or not a tape was recording. It lets a
 * tape tell a true constant from a value that depends on its inputs through ops that it did not see.
 *
 * Each differentiable op adds an entry to one ring, and its results keep the entry's number as their
 * `origin`. Entries hold numbers only, so they keep nothing alive, and the oldest are overwritten.
 */
#ifndef BORAX_CORE_LINEAGE_H
#define BORAX_CORE_LINEAGE_H

#include "base/map.h"
#include "core/op.h"

/* Origins that are not entries. Entries' numbers are larger, and rise with time. */
enum {
    BXI_ORIGIN_UNSET = 0,    /* no op made the value, or its op has yet to be noted */
    BXI_ORIGIN_CONSTANT = 1, /* an op made it, but no gradient passes through */
    BXI_FIRST_ENTRY = 2,
};

/* A value as an entry knows it. One with no identity stands for the parents of its origin. */
typedef struct bxi_ancestor {
    uint64_t id, origin;
} bxi_ancestor;

/* The number of the next entry. */
uint64_t bxi_lineage_now(void);

/* Gives an origin to each of the call's results that has none. */
void bxi_lineage_note_call(const bxi_call *call);

/* To make an origin by hand, start from a zeroed ancestor, add each parent to it, and finish. */
void bxi_lineage_add_parent(bxi_ancestor *parents, bxi_ancestor parent);
uint64_t bxi_lineage_finish(bxi_ancestor parents);

/* Whether the ring has overwritten that entry. */
bool bxi_lineage_is_forgotten(uint64_t origin);

typedef struct bxi_lineage_search {
    uint64_t oldest; /* earlier entries are passed over */
    bxi_map seen;    /* entries that are passed over too; those that are searched in vain join them */
    /* Hears that entry `user` read the value with this identity. True ends the search. */
    bool (*visit)(void *context, uint64_t id, uint64_t user);
    void *context;
} bxi_lineage_search;

/* Visits the ancestors of a value with this origin. Returns whether `visit` ended the search. */
bool bxi_lineage_find(bxi_lineage_search *search, uint64_t origin);

#endif
