#include "compile/runtime/popularity.h"

#include "base/hash.h"

enum {
    HALF_LIFE = 256, /* calls */
    /* So many calls stand out from chance among a few dozen kinds, and a plan has then repaid its making. */
    LEAST_CALLS = 8,
    LEAST_REPEATS = 4,
    ADVANTAGE = 4,
};

static uint64_t hash_of(const bxi_signature *signature) {
    return bxi_hash(signature->inputs, signature->bytes, 0);
}

void bxi_count_call(bxi_popularity *self, const bxi_signature *signature) {
    uint64_t hash = hash_of(signature);
    self->counts[hash % BXI_POPULARITY_COUNTS]++;
    self->repeats = hash != self->latest ? 1 : self->repeats + (self->repeats < LEAST_REPEATS);
    self->latest = hash;
    if (++self->calls < HALF_LIFE) return;
    self->calls = 0;
    for (int i = 0; i < BXI_POPULARITY_COUNTS; i++) self->counts[i] /= 2;
}

bool bxi_deserves_plan(const bxi_popularity *self, const bxi_signature *newcomer,
                       const bxi_signature *replaced) {
    uint64_t hash = hash_of(newcomer);
    unsigned count = self->counts[hash % BXI_POPULARITY_COUNTS];
    return (hash == self->latest && self->repeats >= LEAST_REPEATS) ||
           (count >= LEAST_CALLS &&
            count >= ADVANTAGE * self->counts[hash_of(replaced) % BXI_POPULARITY_COUNTS]);
}
