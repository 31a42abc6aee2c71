/* The random data that candidates are tried on, and the samples that their answers are checked at. */
#ifndef BORAX_CUDA_PRODUCT_TRIAL_SHARED_H
#define BORAX_CUDA_PRODUCT_TRIAL_SHARED_H

/* SplitMix64's finaliser. */
static inline unsigned long long bxi_cuda_scramble(unsigned long long seed, unsigned long long number) {
    unsigned long long bits = (number + (seed << 48)) * 0x9E3779B97F4A7C15ULL;
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9ULL;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBULL;
    return bits ^ bits >> 31;
}

/* Element `index` of a block, from -1 to 1. The host can work it out too, and so need not fetch it. */
static inline float bxi_cuda_trial_value(unsigned long long seed, long long index) {
    return (float)(bxi_cuda_scramble(seed, (unsigned long long)index) >> 40) * 0x1p-23F - 1;
}

typedef struct bxi_cuda_fill_arguments {
    void *data;
    long long count;
    unsigned long long seed;
    /* If not zero, about one element in so many is NaN or infinite, and element `first` is NaN. */
    long long special_period, first;
    float scale;
} bxi_cuda_fill_arguments;

/* One element of a result, beside what plain sums make of it. */
typedef struct bxi_cuda_sample {
    double found, expected;
    double scale;     /* the root of the sum of the terms' squares, which bounds rounding errors */
    long long offset; /* in the result's memory */
} bxi_cuda_sample;

typedef struct bxi_cuda_samples {
    bxi_cuda_sample *items;
    long long count;
} bxi_cuda_samples;

/* Which of `count` elements a sample takes. The first and the last are among them, since edges go wrong most.
 */
static inline long long bxi_cuda_sampled_element(long long sample, long long count) {
    if (sample < 2) return sample * (count - 1);
    return (long long)(bxi_cuda_scramble(0, (unsigned long long)sample) % (unsigned long long)count);
}

#endif
