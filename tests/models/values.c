/*
 * A small model of each design, with made-up weights, against values from timm and torchvision.
 * tests/parity/fingerprints.py prints the rows, and scripts/parity makes the thorough comparison.
 */
#include "nn/modules.h"

#include <math.h>
#include <string.h>

enum {
    PERIOD = 1013
};

typedef struct fingerprint {
    const char *name;
    int64_t size;
    double logits[3]; /* the first, the largest and the mean */
    double gradient_norm;
} fingerprint;

static const fingerprint rows[] = {
    {"res2next50", 33, {-1.400421, 3.823557, -0.0411972}, 12.997},
    {"densenet121", 32, {0.1104802, 2.274188, -0.005708746}, 0.19669},
    {"googlenet", 47, {-0.2269898, 0.6486833, -0.005220442}, 0.14513},
    {"inception_v3", 75, {-0.1514902, 0.5682849, -0.00696596}, 0.0024022},
    {"mobilenetv1_100", 32, {0.2173059, 2.284568, -0.00653479}, 0.00068903},
    {"mobilenetv3_small_100", 32, {0.2615596, 2.216304, -0.001720734}, 0.00025598},
    {"tf_efficientnet_b0", 32, {0.1675556, 2.491736, -0.001987364}, 1.3257e-06},
    {"tf_efficientnet_b0", 33, {0.1699682, 2.482952, -0.002118995}, 3.1705e-06},
    {"convnext_tiny", 32, {-0.1345363, 3.879352, 0.0002142397}, 17.851},
    {"vit_tiny_patch16_224", 32, {0.1525263, 3.837787, -0.004297973}, 19.729},
    {"resmlp_12_224", 32, {1.25331, 31.65196, 0.05850053}, 1165},
    {"gmlp_ti16_224", 32, {-0.4006751, 1.867661, -0.001516251}, 60.522},
    {"squeezenet1_1", 46, {0, 0.879256, 0.0616402}, 0.17581},
    {"unet_mobilenetv3_small_100", 35, {-0.1861546, 0.1085828, -0.1263019}, 5.3707},
};

/* centre + scale * a sequence from -1 to 1 that Python can make too. */
static bx_tensor *pattern(bx_shape shape, int64_t start, double centre, double scale, bx_device device) {
    float period[PERIOD];
    for (int64_t i = 0; i < PERIOD; i++) {
        int64_t index = (i + start) % PERIOD;
        period[i] = (float)(centre + scale * ((double)(index * index * index % PERIOD) * 2 / PERIOD - 1));
    }
    int64_t count = bx_numel(bx_zeros(shape, NULL));
    bx_tensor *values = bx_tile(bx_from_host(period, BX_SHAPE(PERIOD), NULL), BX_SHAPE(count / PERIOD + 1));
    return bx_to_device(bx_reshape(bx_slice(values, 0, 0, count, 1), shape), device);
}

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static bx_tensor *made_up(const char *path, bx_tensor *variable) {
    bx_shape shape = bx_shape_of(variable);
    int64_t start = 0;
    for (const char *letter = path; *letter; letter++) start += *letter;
    if (ends_with(path, "bias") || ends_with(path, "beta") || ends_with(path, "mean"))
        return pattern(shape, start, 0, 0.2, BX_CPU);
    if (shape.rank <= 1 || shape.dims[0] == 1) return pattern(shape, start, 0.8, 0.2, BX_CPU);
    return pattern(shape, start, 0, sqrt(4 * (double)shape.dims[0] / (double)bx_numel(variable)), BX_CPU);
}

static void fill(bx_module *model) {
    bx_scope scope = bx_scope_begin();
    bx_list variables = bx_module_variables(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    const char *const *paths = bx_module_paths(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    bx_dict *dict = bx_dict_new();
    for (size_t i = 0; i < variables.count; i++)
        bx_dict_set(dict, paths[i], made_up(paths[i], variables.items[i]));
    bx_module_restore(model, dict, NULL);
    bx_dict_free(dict);
    assert_ok(bx_scope_end(scope));
}

static void check_fingerprint(bx_device device, const void *data) {
    fingerprint row = *(const fingerprint *)data;
    bx_module *model = scoped(bx_model_new(row.name, BX_OPTS(model, .height = row.size, .width = row.size,
                                                             .device = device, .uninitialized = true)));
    fill(model);
    bx_tensor *image = pattern(bx_model_input_shape(model), 0, 0, 1, device);
    bx_tape *tape = bx_record(BX_LIST(image));
    bx_tensor *logits = bx_forward(model, image);
    bx_grads *grads =
        bx_backward(tape, bx_sum(bx_mul(logits, pattern(bx_shape_of(logits), 1, 0, 1, device)), NULL));
    bx_tensor *summary = bx_stack(
        BX_LIST(bx_select(bx_flatten(logits, 0, -1), 0, 0), bx_max(logits, NULL), bx_mean(logits, NULL)), 0);
    check_matches(__FILE__, __LINE__, "logits", summary, (host_array){BX_SHAPE(3), 3, row.logits}, 1e-4);
    /* In f32, a relu that flips moves a gradient by far more than rounding does. */
    assert_float_equal(bx_item(bx_vector_norm(bx_grad(grads, image), NULL)) / row.gradient_norm, 1, 3e-2);
}

__attribute__((constructor)) static void register_rows(void) {
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "%s_at_%d", rows[i].name, (int)rows[i].size);
        test_register(__FILE__, name, TEST_EACH_DEVICE, check_fingerprint, &rows[i]);
    }
}
