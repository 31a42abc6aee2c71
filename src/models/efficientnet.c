/*
 * EfficientNet: Tan and Le, "EfficientNet", table 1, scaled in width, depth and resolution; and
 * "EfficientNetV2", table 4, with the published checkpoints' channels.
 */
#include "models/mobile.h"

// clang-format off
static const bxi_mobile_design b0 = {bx_silu, 32, 1280, false, {
    /*    repeats, window, stride, expansion, channels */
    {BXI_LINEAR,   1, 3, 1, 1, 16,  BXI_SQUEEZE},
    {BXI_INVERTED, 2, 3, 2, 6, 24,  BXI_SQUEEZE},
    {BXI_INVERTED, 2, 5, 2, 6, 40,  BXI_SQUEEZE},
    {BXI_INVERTED, 3, 3, 2, 6, 80,  BXI_SQUEEZE},
    {BXI_INVERTED, 3, 5, 1, 6, 112, BXI_SQUEEZE},
    {BXI_INVERTED, 4, 5, 2, 6, 192, BXI_SQUEEZE},
    {BXI_INVERTED, 1, 3, 1, 6, 320, BXI_SQUEEZE},
}};

static const bxi_mobile_design v2_s = {bx_silu, 24, 1280, false, {
    {BXI_PLAIN,    2,  3, 1, 1, 24},
    {BXI_FUSED,    4,  3, 2, 4, 48},
    {BXI_FUSED,    4,  3, 2, 4, 64},
    {BXI_INVERTED, 6,  3, 2, 4, 128, BXI_SQUEEZE},
    {BXI_INVERTED, 9,  3, 1, 6, 160, BXI_SQUEEZE},
    {BXI_INVERTED, 15, 3, 2, 6, 256, BXI_SQUEEZE},
}};

static const bxi_mobile_design v2_m = {bx_silu, 24, 1280, false, {
    {BXI_PLAIN,    3,  3, 1, 1, 24},
    {BXI_FUSED,    5,  3, 2, 4, 48},
    {BXI_FUSED,    5,  3, 2, 4, 80},
    {BXI_INVERTED, 7,  3, 2, 4, 160, BXI_SQUEEZE},
    {BXI_INVERTED, 14, 3, 1, 6, 176, BXI_SQUEEZE},
    {BXI_INVERTED, 18, 3, 2, 6, 304, BXI_SQUEEZE},
    {BXI_INVERTED, 5,  3, 1, 6, 512, BXI_SQUEEZE},
}};

static const bxi_mobile_design v2_l = {bx_silu, 32, 1280, false, {
    {BXI_PLAIN,    4,  3, 1, 1, 32},
    {BXI_FUSED,    7,  3, 2, 4, 64},
    {BXI_FUSED,    7,  3, 2, 4, 96},
    {BXI_INVERTED, 10, 3, 2, 4, 192, BXI_SQUEEZE},
    {BXI_INVERTED, 19, 3, 1, 6, 224, BXI_SQUEEZE},
    {BXI_INVERTED, 25, 3, 2, 6, 384, BXI_SQUEEZE},
    {BXI_INVERTED, 7,  3, 1, 6, 640, BXI_SQUEEZE},
}};

static const bxi_mobile_design v2_xl = {bx_silu, 32, 1280, false, {
    {BXI_PLAIN,    4,  3, 1, 1, 32},
    {BXI_FUSED,    8,  3, 2, 4, 64},
    {BXI_FUSED,    8,  3, 2, 4, 96},
    {BXI_INVERTED, 16, 3, 2, 4, 192, BXI_SQUEEZE},
    {BXI_INVERTED, 24, 3, 1, 6, 256, BXI_SQUEEZE},
    {BXI_INVERTED, 32, 3, 2, 6, 512, BXI_SQUEEZE},
    {BXI_INVERTED, 8,  3, 1, 6, 640, BXI_SQUEEZE},
}};

#define HALF BXI_STATISTICS_HALF
#define SQUASH .crop_mode = BX_CROP_SQUASH

/* The design, its width and depth multipliers, and dropout. */
#define B0 &b0, 1.0, 1.0, 0.2
#define B1 &b0, 1.0, 1.1, 0.2
#define B2 &b0, 1.1, 1.2, 0.3
#define B3 &b0, 1.2, 1.4, 0.3
#define B4 &b0, 1.4, 1.8, 0.4
#define B5 &b0, 1.6, 2.2, 0.4
#define B6 &b0, 1.8, 2.6, 0.5
#define B7 &b0, 2.0, 3.1, 0.5
#define B8 &b0, 2.2, 3.6, 0.5
#define S  &v2_s, 1, 1, 0.2
#define M  &v2_m, 1, 1, 0.3
#define L  &v2_l, 1, 1, 0.4
#define XL &v2_xl, 1, 1, 0.4

static const bxi_mobile rows[] = {
    {{"efficientnet_b0",      "ra_in1k",             BXI_BICUBIC(224, 0.875)},           B0},
    {{"efficientnet_b1",      "ra4_e3600_r240_in1k", BXI_BICUBIC(240, 0.9), HALF},       B1},
    {{"efficientnet_b2",      "ra_in1k",             BXI_BICUBIC(256, 0.875)},           B2},
    {{"efficientnet_b3",      "ra2_in1k",            BXI_BICUBIC(288, 0.875)},           B3},
    {{"efficientnet_b4",      "ra2_in1k",            BXI_BICUBIC(320, 0.875)},           B4},
    {{"efficientnet_b5",      "sw_in12k_ft_in1k",    BXI_BICUBIC(448, 1), SQUASH},       B5},
    {{"efficientnet_b6",      NULL,                  BXI_BICUBIC(528, 0.942)},           B6},
    {{"efficientnet_b7",      NULL,                  BXI_BICUBIC(600, 0.949)},           B7},
    {{"efficientnet_b8",      NULL,                  BXI_BICUBIC(672, 0.954)},           B8},
    {{"tf_efficientnet_b0",   "ns_jft_in1k",         BXI_BICUBIC(224, 0.875)},           B0, true},
    {{"tf_efficientnet_b1",   "ns_jft_in1k",         BXI_BICUBIC(240, 0.882)},           B1, true},
    {{"tf_efficientnet_b2",   "ns_jft_in1k",         BXI_BICUBIC(260, 0.89)},            B2, true},
    {{"tf_efficientnet_b3",   "ns_jft_in1k",         BXI_BICUBIC(300, 0.904)},           B3, true},
    {{"tf_efficientnet_b4",   "ns_jft_in1k",         BXI_BICUBIC(380, 0.922)},           B4, true},
    {{"tf_efficientnet_b5",   "ns_jft_in1k",         BXI_BICUBIC(456, 0.934)},           B5, true},
    {{"tf_efficientnet_b6",   "ns_jft_in1k",         BXI_BICUBIC(528, 0.942)},           B6, true},
    {{"tf_efficientnet_b7",   "ns_jft_in1k",         BXI_BICUBIC(600, 0.949)},           B7, true},
    {{"tf_efficientnet_b8",   "ap_in1k",             BXI_BICUBIC(672, 0.954), HALF},     B8, true},
    {{"efficientnetv2_s",     NULL,                  BXI_BICUBIC(288, 1)},               S},
    {{"efficientnetv2_m",     NULL,                  BXI_BICUBIC(320, 1)},               M},
    {{"efficientnetv2_l",     NULL,                  BXI_BICUBIC(384, 1)},               L},
    {{"efficientnetv2_xl",    NULL,                  BXI_BICUBIC(384, 1)},               XL},
    {{"tf_efficientnetv2_s",  "in21k_ft_in1k",       BXI_BICUBIC(300, 1), HALF},         S, true},
    {{"tf_efficientnetv2_m",  "in21k_ft_in1k",       BXI_BICUBIC(384, 1), HALF, SQUASH}, M, true},
    {{"tf_efficientnetv2_l",  "in21k_ft_in1k",       BXI_BICUBIC(384, 1), HALF, SQUASH}, L, true},
    {{"tf_efficientnetv2_xl", "in21k_ft_in1k",       BXI_BICUBIC(384, 1), HALF, SQUASH}, XL, true},
};
// clang-format on

const bxi_family bxi_efficientnet_family = BXI_FAMILY("EfficientNet", bxi_mobile_build, rows);
