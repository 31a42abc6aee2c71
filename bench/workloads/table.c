/* The workloads by name: the headline ones, the everyday ones, and then the CPU's. */
#include "single.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

// clang-format off
#define BATCH(size) {1, {size}}
#define MIXED .precision = BX_PRECISION_BF16
#define IMAGES(batch, size) {4, {batch, 64, size, size}}

const workload workloads[] = {
    {"vgg19-b1-tf32",          &zoo_inference, BATCH(1), .precision = BX_PRECISION_TF32, .model = "vgg19"},
    {"vgg19-b64-bf16",         &zoo_inference, BATCH(64), .dtype = BX_BF16, .model = "vgg19"},
    {"resnet50-b1-bf16",       &zoo_inference, BATCH(1), .dtype = BX_BF16, .model = "resnet50"},
    {"resnet50-b256-bf16",     &zoo_inference, BATCH(256), .dtype = BX_BF16, .model = "resnet50"},
    {"resnet50-b256-int8",     &zoo_inference, BATCH(256), .dtype = BX_BF16, .levels = BX_I8, .model = "resnet50"},
    {"resnet50-train-b256",    &zoo_training, BATCH(256), MIXED, .model = "resnet50"},
    {"vit-b16-train-b128",     &zoo_training, BATCH(128), MIXED, .model = "vit_base_patch16_224"},
    {"upsample-fwd-nchw",      &upsample_forward, IMAGES(32, 128)},
    {"upsample-fwd-nhwc",      &upsample_forward, IMAGES(32, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"upsample-bwd-nchw",      &upsample_gradient, IMAGES(32, 128)},
    {"upsample-bwd-nhwc",      &upsample_gradient, IMAGES(32, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"conv-asym",              &strided_conv, IMAGES(64, 112), .dtype = BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST, .is_asymmetric = true},
    {"conv-sym",               &strided_conv, IMAGES(64, 112), .dtype = BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST},
    {"mapslices-grad",         &mapslices_gradient, {3, {4096, 64, 64}}},
    {"housing-step",           &housing_step},

    {"attention-fwd",          &attention_forward, .dtype = BX_BF16},
    {"attention-train",        &attention_gradient, .dtype = BX_BF16},
    {"gpt2-train",             &gpt2_training, MIXED},
    {"bert-train",             &bert_training, MIXED},
    {"lstm-train",             &lstm_training, MIXED},
    {"graph-train",            &graph_training, .precision = BX_PRECISION_TF32},
    {"warp-grad",              &warp_gradient},
    {"argsort",                &stable_argsort, {1, {1 << 24}}},
    {"top-k",                  &top_fifty, {2, {256, 50257}}},
    {"cumsum",                 &running_sum, {1, {1 << 24}}},
    {"onnx-encoder",           &onnx_inference, .dtype = BX_BF16},
    {"onnx-swin",              &onnx_inference, .dtype = BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST},
    {"onnx-regnet",            &onnx_inference, .dtype = BX_BF16, .layout = BX_LAYOUT_CHANNELS_LAST},
    {"diffusion-train",        &diffusion_training, MIXED},
    {"autoencoder-train",      &autoencoder_training, MIXED},
    {"mlp-train",              &mlp_training, .precision = BX_PRECISION_TF32},
    {"volume-train",           &volume_training, MIXED},
    {"unet-train",             &unet_training, MIXED},

    {"cpu-vgg19-b1",           &zoo_inference, BATCH(1), .model = "vgg19"},
    {"cpu-resnet50-b1",        &zoo_inference, BATCH(1), .model = "resnet50"},
    {"cpu-resnet50-b16",       &zoo_inference, BATCH(16), .model = "resnet50"},
    {"cpu-mobilenetv3-b1",     &zoo_inference, BATCH(1), .model = "mobilenetv3_large_100"},
    {"cpu-resnet18-train-b16", &zoo_training, BATCH(16), .model = "resnet18"},
    {"cpu-upsample-fwd",       &upsample_forward, IMAGES(8, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"cpu-upsample-bwd",       &upsample_gradient, IMAGES(8, 128), .layout = BX_LAYOUT_CHANNELS_LAST},
    {"cpu-housing-step",       &housing_step, .is_always_eager = true},
};
// clang-format on

const size_t workload_count = sizeof workloads / sizeof workloads[0];

static bool parse_model_workload(const char *name, workload *result, char *model, size_t capacity) {
    const char *rest = name;
    bool is_for_cpu = skip_word(&rest, "cpu-");
    size_t length = strcspn(rest, "-");
    if (length >= capacity) return false;
    (void)snprintf(model, capacity, "%.*s", (int)length, rest);
    rest += length;
    bool trains = skip_word(&rest, "-train");
    if (!skip_word(&rest, "-b")) return false;
    char *end;
    *result = (workload){name, trains ? &zoo_training : &zoo_inference, BATCH(strtol(rest, &end, 10)),
                         .model = model};
    if (trains && !is_for_cpu) result->precision = BX_PRECISION_BF16;
    if (!strcmp(end, "-tf32")) result->precision = BX_PRECISION_TF32;
    if (!trains)
        result->dtype = !strcmp(end, "-bf16") ? BX_BF16 : !strcmp(end, "-f16") ? BX_F16 : BX_DTYPE_DEFAULT;
    if (!trains)
        result->levels = !strcmp(end, "-int8") ? BX_I8 : !strcmp(end, "-fp8") ? BX_E4M3 : BX_DTYPE_DEFAULT;
    if (result->levels) result->dtype = is_for_cpu ? BX_F32 : BX_BF16;
    return result->shape.dims[0] > 0 && (!*end || result->dtype || result->precision == BX_PRECISION_TF32);
}

bool find_workload(const char *name, workload *found) {
    static char model[128];
    for (size_t i = 0; i < workload_count; i++) {
        *found = workloads[i];
        if (!strcmp(name, found->name)) return true;
    }
    const char *extension = strrchr(name, '.');
    *found = (workload){name, &onnx_inference, .model = name};
    return (extension && !strcasecmp(extension, ".onnx")) || parse_single_workload(name, found) ||
           parse_model_workload(name, found, model, sizeof model);
}
