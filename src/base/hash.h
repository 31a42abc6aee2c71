/* Hashes. None is cryptographic. */
#ifndef BORAX_BASE_HASH_H
#define BORAX_BASE_HASH_H

#include <borax/base.h>

/* XXH3, which is the same in every process. */
uint64_t bxi_hash(const void *bytes, size_t count, uint64_t seed);

/*
 * A map's key for a name that a file may have chosen. It differs from process to process, so that no file can
 * hold many names that collide. Each `attempt` gives another key.
 */
uint64_t bxi_name_key(const char *name, uint64_t attempt);

/* Seeded weights and stored fingerprints are made with this one, so its values never change. */
uint64_t bxi_stored_hash(const void *bytes, size_t count, uint64_t seed);

#endif
