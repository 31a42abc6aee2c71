/* The trunk that ResNet and Res2Net share. */
#ifndef BORAX_MODELS_RESNET_H
#define BORAX_MODELS_RESNET_H

#include "models/blocks.h"

#define BXI_RESNET_STAGES 4

typedef struct bxi_resnet {
    bxi_variant variant;
    int depths[BXI_RESNET_STAGES];
    int groups, group_width; /* of the first stage's bottlenecks; zero for basic blocks */
    bool squeeze;
    int scales; /* Res2Net's count of parts, each with those groups; otherwise zero */
} bxi_resnet;

/* A bottleneck's middle, from `width` channels per scale to as many. It is added as "". */
typedef bx_module *(*bxi_resnet_middle)(const bxi_resnet *model, int64_t width, int64_t stride,
                                        bool opens_stage);

void bxi_resnet_build(bxi_net *net, const bxi_resnet *model, bxi_resnet_middle middle);

#endif
