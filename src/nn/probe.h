/* What stands in for a layer while its module is calibrated. */
#ifndef BORAX_NN_PROBE_H
#define BORAX_NN_PROBE_H

#include "nn/input_ranges.h"

typedef enum bxi_probing {
    BXI_OBSERVING,  /* runs in float, and notes the inputs' ranges */
    BXI_DISTURBING, /* runs in float, plus each variant's error times a knob that is zero */
    BXI_CORRECTING, /* runs in float, and notes how the chosen variant would shift the outputs */
} bxi_probing;

enum {
    BXI_PLAIN,
    BXI_SMOOTHED,
    BXI_VARIANTS
};

typedef struct bxi_probe_variant {
    bxi_quantiser *quantiser; /* NULL if the layer has no such variant */
    /* One for each sample. Their gradients tell how far this variant's errors move the module's outputs. */
    bx_tensor *knobs;
    double harm; /* the square of the relative error that it adds to them */
} bxi_probe_variant;

/* Counted. */
typedef struct bxi_probe {
    bxi_quantiser shown; /* what others see of it: its kind */
    bx_tensor *weight;   /* the module's handle */
    const bxi_probing *does;
    bxi_input_ranges ranges;
    int64_t calls, most_samples;
    bool is_unfit;                    /* its calls differ in kind or in channels */
    double multiplications, elements; /* the latter of its inputs and outputs */
    bx_tensor *shifts; /* the sum, over `positions`, of the float outputs less the quantised ones */
    double positions;
    bxi_probe_variant variants[BXI_VARIANTS];
    bxi_probe_variant *chosen; /* NULL leaves the layer in float */
} bxi_probe;

/* NULL on failure. */
bxi_probe *bxi_probe_new(bx_tensor *weight, const bxi_probing *does);

/* After observing: makes the variants and their knobs. */
bx_status bxi_probe_make_variants(bxi_probe *self, bx_dtype dtype);

/* After correcting: gives the chosen variant its correction. */
bx_status bxi_probe_keep_correction(bxi_probe *self);

#endif
