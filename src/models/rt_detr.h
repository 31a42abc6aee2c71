/* The parts of RT-DETR. */
#ifndef BORAX_MODELS_RT_DETR_H
#define BORAX_MODELS_RT_DETR_H

#include "models/detectors.h"

#define BXI_RT_DETR_STAGES 4
#define BXI_RT_DETR_LEVELS 3 /* the last stages, at strides 8, 16 and 32 */

typedef struct bxi_rt_detr {
    bxi_variant variant;
    struct {
        int has_bottlenecks, depths[BXI_RT_DETR_STAGES], widths[BXI_RT_DETR_STAGES], stem_width;
    } backbone;
    struct {
        int width, hidden, fusion_percent, depth, heads;
    } encoder;
    struct {
        int depth, width, hidden, heads, points, queries;
    } decoder;
} bxi_rt_detr;

/* From images to a map for each level, finest first. */
bx_module *bxi_rt_detr_backbone(const bxi_rt_detr *model, int64_t channels);

/* From those maps to as many with the decoder's width. Add it as "". */
bx_module *bxi_rt_detr_encoder(const bxi_rt_detr *model);

#endif
