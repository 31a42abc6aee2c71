/* What calibration sees of a layer's inputs, and the levels that it chooses for them. */
#ifndef BORAX_NN_INPUT_RANGES_H
#define BORAX_NN_INPUT_RANGES_H

#include "nn/quantiser.h"

/* It starts zeroed. */
typedef struct bxi_input_ranges {
    int64_t channels;
    float *lowest, *highest; /* of each channel, and zero among them */
    double *counts;          /* by the bits of a value as bf16 */
} bxi_input_ranges;

/* Refuses an input that is not finite. */
bx_status bxi_ranges_observe(bxi_input_ranges *self, bxi_layer_call call);
void bxi_ranges_clear(bxi_input_ranges *self);

/* Sets the input's levels to those that lose the least, which clips the rarest of the largest values. */
bx_status bxi_choose_levels(const bxi_input_ranges *self, bxi_quantiser *quantiser);

/* Sets a smoothing that shares the differences between channels out to the weights, and the levels after it.
 */
bx_status bxi_choose_smoothing(const bxi_input_ranges *self, bx_tensor *weight, bxi_quantiser *quantiser);

#endif
