/*
 * How often each kind of call has come lately. Compiling takes longer than an eager call, so once a function
 * has all the plans that it may keep, a new kind earns one only by coming more often than the one it would
 * replace.
 */
#ifndef BORAX_COMPILE_RUNTIME_POPULARITY_H
#define BORAX_COMPILE_RUNTIME_POPULARITY_H

#include "compile/runtime/guard.h"

enum {
    BXI_POPULARITY_COUNTS = 1024 /* kinds whose hashes meet share one */
};

/* It starts zeroed, and is not synchronised. */
typedef struct bxi_popularity {
    uint16_t counts[BXI_POPULARITY_COUNTS];
    unsigned calls;   /* since the counts were last halved */
    uint64_t latest;  /* the hash of the last call's kind */
    unsigned repeats; /* of that in a row */
} bxi_popularity;

void bxi_count_call(bxi_popularity *self, const bxi_signature *signature);

bool bxi_deserves_plan(const bxi_popularity *self, const bxi_signature *newcomer,
                       const bxi_signature *replaced);

#endif
