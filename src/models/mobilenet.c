/*
 * MobileNet: Howard et al., "MobileNets", table 1; Sandler et al., "MobileNetV2", table 2; Howard et al.,
 * "Searching for MobileNetV3", tables 1 and 2. MnasNet: Tan et al., "MnasNet", figure 7.
 */
#include "models/mobile.h"

// clang-format off
static const bxi_mobile_design v1 = {bx_relu6, 32, 0, false, {
    /*     repeats, window, stride, expansion, channels */
    {BXI_SEPARABLE, 1, 3, 1, 1, 64},
    {BXI_SEPARABLE, 2, 3, 2, 1, 128},
    {BXI_SEPARABLE, 2, 3, 2, 1, 256},
    {BXI_SEPARABLE, 6, 3, 2, 1, 512},
    {BXI_SEPARABLE, 2, 3, 2, 1, 1024},
}};

static const bxi_mobile_design v2 = {bx_relu6, 32, 1280, false, {
    {BXI_LINEAR,   1, 3, 1, 1, 16},
    {BXI_INVERTED, 2, 3, 2, 6, 24},
    {BXI_INVERTED, 3, 3, 2, 6, 32},
    {BXI_INVERTED, 4, 3, 2, 6, 64},
    {BXI_INVERTED, 3, 3, 1, 6, 96},
    {BXI_INVERTED, 3, 3, 2, 6, 160},
    {BXI_INVERTED, 1, 3, 1, 6, 320},
}};

static const bxi_mobile_design v3_small = {bx_hardswish, 16, 1024, true, {
    {BXI_LINEAR,   1, 3, 2, 1,    16,  BXI_RELU | BXI_SQUEEZE},
    {BXI_INVERTED, 1, 3, 2, 4.5,  24,  BXI_RELU},
    {BXI_INVERTED, 1, 3, 1, 3.67, 24,  BXI_RELU | BXI_FOLLOWS},
    {BXI_INVERTED, 1, 5, 2, 4,    40,  BXI_SQUEEZE},
    {BXI_INVERTED, 2, 5, 1, 6,    40,  BXI_SQUEEZE | BXI_FOLLOWS},
    {BXI_INVERTED, 2, 5, 1, 3,    48,  BXI_SQUEEZE},
    {BXI_INVERTED, 3, 5, 2, 6,    96,  BXI_SQUEEZE},
    {BXI_PLAIN,    1, 1, 1, 1,    576},
}};

static const bxi_mobile_design v3_large = {bx_hardswish, 16, 1280, true, {
    {BXI_LINEAR,   1, 3, 1, 1,   16,  BXI_RELU},
    {BXI_INVERTED, 1, 3, 2, 4,   24,  BXI_RELU},
    {BXI_INVERTED, 1, 3, 1, 3,   24,  BXI_RELU | BXI_FOLLOWS},
    {BXI_INVERTED, 3, 5, 2, 3,   40,  BXI_RELU | BXI_SQUEEZE},
    {BXI_INVERTED, 1, 3, 2, 6,   80},
    {BXI_INVERTED, 1, 3, 1, 2.5, 80,  BXI_FOLLOWS},
    {BXI_INVERTED, 2, 3, 1, 2.3, 80,  BXI_FOLLOWS},
    {BXI_INVERTED, 2, 3, 1, 6,   112, BXI_SQUEEZE},
    {BXI_INVERTED, 3, 5, 2, 6,   160, BXI_SQUEEZE},
    {BXI_PLAIN,    1, 1, 1, 1,   960},
}};

static const bxi_mobile_design mnas_a1 = {bx_relu, 32, 1280, false, {
    {BXI_LINEAR,   1, 3, 1, 1, 16},
    {BXI_INVERTED, 2, 3, 2, 6, 24},
    {BXI_INVERTED, 3, 5, 2, 3, 40,  BXI_SQUEEZE},
    {BXI_INVERTED, 4, 3, 2, 6, 80},
    {BXI_INVERTED, 2, 3, 1, 6, 112, BXI_SQUEEZE},
    {BXI_INVERTED, 3, 5, 2, 6, 160, BXI_SQUEEZE},
    {BXI_INVERTED, 1, 3, 1, 6, 320},
}};

static const bxi_mobile_design mnas_b1 = {bx_relu, 32, 1280, false, {
    {BXI_LINEAR,   1, 3, 1, 1, 16},
    {BXI_INVERTED, 3, 3, 2, 3, 24},
    {BXI_INVERTED, 3, 5, 2, 3, 40},
    {BXI_INVERTED, 3, 5, 2, 6, 80},
    {BXI_INVERTED, 2, 3, 1, 6, 96},
    {BXI_INVERTED, 4, 5, 2, 6, 192},
    {BXI_INVERTED, 1, 3, 1, 6, 320},
}};

#define USUAL BXI_BICUBIC(224, 0.875)
#define RA4(crop) "ra4_e3600_r224_in1k", BXI_BICUBIC(224, crop), BXI_STATISTICS_HALF
#define TENSORFLOW "in1k", BXI_BILINEAR(224, 0.875), BXI_STATISTICS_HALF

static const bxi_mobile rows[] = {
    /*                                                            width, depth, dropout, TensorFlow's */
    {{"mobilenetv1_100",          RA4(0.875)},         &v1,       1,    1, 0.001},
    {{"mobilenetv1_125",          RA4(0.9)},           &v1,       1.25, 1, 0.001},
    {{"mobilenetv2_050",          "lamb_in1k", USUAL}, &v2,       0.5,  1, 0.2},
    {{"mobilenetv2_100",          "ra_in1k",   USUAL}, &v2,       1,    1, 0.2},
    {{"mobilenetv2_140",          "ra_in1k",   USUAL}, &v2,       1.4,  1, 0.2},
    {{"mobilenetv3_small_075",    "lamb_in1k", USUAL}, &v3_small, 0.75, 1, 0.2},
    {{"mobilenetv3_small_100",    "lamb_in1k", USUAL}, &v3_small, 1,    1, 0.2},
    {{"mobilenetv3_large_100",    "ra_in1k",   USUAL}, &v3_large, 1,    1, 0.2},
    {{"tf_mobilenetv3_small_100", TENSORFLOW},         &v3_small, 1,    1, 0.2, true},
    {{"tf_mobilenetv3_large_100", TENSORFLOW},         &v3_large, 1,    1, 0.2, true},
    {{"mnasnet_100",              "rmsp_in1k", USUAL}, &mnas_b1,  1,    1, 0.2},
    {{"semnasnet_100",            "rmsp_in1k", USUAL}, &mnas_a1,  1,    1, 0.2},
};
// clang-format on

const bxi_family bxi_mobilenet_family = BXI_FAMILY("Mobile", bxi_mobile_build, rows);
