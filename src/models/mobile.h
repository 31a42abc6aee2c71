/* The network that MobileNet, MnasNet and EfficientNet all are: a stem, a table of blocks, and a head. */
#ifndef BORAX_MODELS_MOBILE_H
#define BORAX_MODELS_MOBILE_H

#include "models/blocks.h"

typedef enum bxi_mobile_block {
    BXI_PLAIN = 1, /* a convolution */
    BXI_SEPARABLE, /* depthwise, then pointwise, with no shortcut */
    BXI_LINEAR,    /* likewise, with a shortcut and no closing activation */
    BXI_INVERTED,  /* MBConv: expand, depthwise, project */
    BXI_FUSED,     /* Fused-MBConv: expand by a whole convolution, project */
} bxi_mobile_block;

enum {
    BXI_SQUEEZE = 1, /* it has squeeze and excitation */
    BXI_RELU = 2,    /* it uses relu, whatever the network does */
    BXI_FOLLOWS = 4, /* checkpoints number its blocks on from the row above */
};

/* A row of a paper's table. Only its first block has the stride. */
typedef struct bxi_mobile_row {
    bxi_mobile_block block;
    int repeats, window, stride;
    double expansion;
    int channels;
    unsigned flags;
} bxi_mobile_row;

typedef struct bxi_mobile_design {
    bx_activation activation;
    int stem, head; /* channels; a head of zero has no convolution */
    /* As MobileNetV3: hard gates, sized by the expanded channels, and pooling before the head's convolution.
     */
    bool is_v3;
    bxi_mobile_row rows[12]; /* up to a zeroed one */
} bxi_mobile_design;

typedef struct bxi_mobile {
    bxi_variant variant;
    const bxi_mobile_design *design;
    double width, depth; /* multipliers */
    double dropout;
    bool is_tensorflow; /* "same" padding, and an epsilon of 1e-3 */
} bxi_mobile;

/* A family's `build`, for rows of bxi_mobile. */
void bxi_mobile_build(bxi_net *net, const void *row);

#endif
