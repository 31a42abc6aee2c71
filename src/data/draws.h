/* Random choices on the host. Each is a function of a seed, so no order of threads can change it. */
#ifndef BORAX_DATA_DRAWS_H
#define BORAX_DATA_DRAWS_H

#include <stdint.h>

/* An unrelated seed for each `key`. */
uint64_t bxi_derive_seed(uint64_t seed, uint64_t key);

/* These advance `state`, which starts as a seed. */
double bxi_draw_uniform(uint64_t *state, double low, double high);
double bxi_draw_beta(uint64_t *state, double alpha);

/* Where the seed's permutation of [0, count) takes `position`. It needs no table. */
int64_t bxi_shuffled(uint64_t seed, int64_t count, int64_t position);

#endif
