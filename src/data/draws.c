#include "data/draws.h"

#include <math.h>

#define GOLDEN_GAMMA 0x9e3779b97f4a7c15ULL

enum {
    FEISTEL_ROUNDS = 8,
    LEAST_HALF_BITS = 3 /* narrower networks favour some orders */
};

/* SplitMix64's finaliser. */
static uint64_t scramble(uint64_t x) {
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}

uint64_t bxi_derive_seed(uint64_t seed, uint64_t key) {
    return scramble(scramble(seed + GOLDEN_GAMMA) + key * GOLDEN_GAMMA);
}

double bxi_draw_uniform(uint64_t *state, double low, double high) {
    *state += GOLDEN_GAMMA;
    return low + (high - low) * ((double)(scramble(*state) >> 12) + 0.5) * 0x1p-52;
}

/* Marsaglia and Tsang's method, as a logarithm because a small alpha underflows. */
static double draw_log_gamma(uint64_t *state, double alpha) {
    double d = alpha + 2.0 / 3;
    for (;;) {
        double radius = sqrt(-2 * log(bxi_draw_uniform(state, 0, 1)));
        double normal = radius * cos(bxi_draw_uniform(state, 0, 2 * M_PI));
        double v = pow(1 + normal / sqrt(9 * d), 3);
        if (v > 0 && log(bxi_draw_uniform(state, 0, 1)) < normal * normal / 2 + d * (1 - v + log(v)))
            return log(d * v) + log(bxi_draw_uniform(state, 0, 1)) / alpha;
    }
}

double bxi_draw_beta(uint64_t *state, double alpha) {
    double first = draw_log_gamma(state, alpha);
    return 1 / (1 + exp(draw_log_gamma(state, alpha) - first));
}

/* A Feistel network permutes a power of four. Repeating it until the result is in range permutes the range.
 */
int64_t bxi_shuffled(uint64_t seed, int64_t count, int64_t position) {
    int half = LEAST_HALF_BITS;
    while (half < 32 && ((uint64_t)1 << (2 * half)) < (uint64_t)count) half++;
    uint64_t mask = ((uint64_t)1 << half) - 1, x = (uint64_t)position;
    do {
        uint64_t left = x >> half, right = x & mask;
        for (uint64_t round = 0; round < FEISTEL_ROUNDS; round++) {
            uint64_t mixed = left ^ (scramble(seed + (right * FEISTEL_ROUNDS + round) * GOLDEN_GAMMA) & mask);
            left = right;
            right = mixed;
        }
        x = left << half | right;
    } while (x >= (uint64_t)count);
    return (int64_t)x;
}
