/* What each family is made of, and what is particular to some. values.c checks what they compute. */
#include "nn/modules.h"

#include "base/file.h"

#include <math.h>
#include <string.h>

TEST(every_family_has_its_references_parameter_counts) {
    static const struct {
        const char *name;
        int64_t parameters;
    } rows[] = {
        {"res2net50_26w_4s", 25699120},
        {"res2net50_26w_6s", 37051448},
        {"res2net50_26w_8s", 48403776},
        {"res2net50_14w_8s", 25059816},
        {"res2net50_48w_2s", 25287304},
        {"res2net101_26w_4s", 45206688},
        {"res2next50", 24671464},
        {"densenet121", 7978856},
        {"densenet161", 28681000},
        {"densenet169", 14149480},
        {"densenet201", 20013928},
        {"googlenet", 6624904},
        {"inception_v3", 23834568},
        {"inception_v4", 42679816},
        {"inception_resnet_v2", 55843464},
        {"legacy_xception", 22855952},
        {"mobilenetv1_100", 4231976},
        {"mobilenetv1_125", 6270840},
        {"mobilenetv2_050", 1968680},
        {"mobilenetv2_100", 3504872},
        {"mobilenetv2_140", 6108776},
        {"mobilenetv3_small_075", 2041872},
        {"mobilenetv3_small_100", 2542856},
        {"mobilenetv3_large_100", 5483032},
        {"tf_mobilenetv3_small_100", 2542856},
        {"tf_mobilenetv3_large_100", 5483032},
        {"mnasnet_100", 4383312},
        {"semnasnet_100", 3887038},
        {"efficientnet_b0", 5288548},
        {"efficientnet_b1", 7794184},
        {"efficientnet_b2", 9109994},
        {"efficientnet_b3", 12233232},
        {"efficientnet_b4", 19341616},
        {"efficientnet_b5", 30389784},
        {"efficientnet_b6", 43040704},
        {"efficientnet_b7", 66347960},
        {"efficientnet_b8", 87413142},
        {"tf_efficientnet_b0", 5288548},
        {"tf_efficientnet_b1", 7794184},
        {"tf_efficientnet_b2", 9109994},
        {"tf_efficientnet_b3", 12233232},
        {"tf_efficientnet_b4", 19341616},
        {"tf_efficientnet_b5", 30389784},
        {"tf_efficientnet_b6", 43040704},
        {"tf_efficientnet_b7", 66347960},
        {"tf_efficientnet_b8", 87413142},
        {"efficientnetv2_s", 21458488},
        {"efficientnetv2_m", 54139356},
        {"efficientnetv2_l", 118515272},
        {"efficientnetv2_xl", 208119808},
        {"tf_efficientnetv2_s", 21458488},
        {"tf_efficientnetv2_m", 54139356},
        {"tf_efficientnetv2_l", 118515272},
        {"tf_efficientnetv2_xl", 208119808},
        {"convnext_tiny", 28589128},
        {"convnext_small", 50223688},
        {"convnext_base", 88591464},
        {"convnext_large", 197767336},
        {"convnext_xlarge", 350196968},
        {"convmixer_768_32", 21110248},
        {"convmixer_1024_20_ks9_p14", 24383464},
        {"convmixer_1536_20", 51625960},
        {"vit_tiny_patch16_224", 5717416},
        {"vit_tiny_patch16_384", 5790376},
        {"vit_small_patch16_224", 22050664},
        {"vit_small_patch16_384", 22196584},
        {"vit_small_patch32_224", 22878952},
        {"vit_small_patch32_384", 22915432},
        {"vit_base_patch16_224", 86567656},
        {"vit_base_patch16_384", 86859496},
        {"vit_base_patch32_224", 88224232},
        {"vit_base_patch32_384", 88297192},
        {"vit_large_patch16_224", 304326632},
        {"vit_large_patch16_384", 304715752},
        {"vit_large_patch32_224", 305510400},
        {"vit_large_patch32_384", 306632680},
        {"mixer_s16_224", 18528264},
        {"mixer_s32_224", 19104624},
        {"mixer_b16_224", 59880472},
        {"mixer_b32_224", 60293428},
        {"mixer_l16_224", 208196168},
        {"resmlp_12_224", 15350872},
        {"resmlp_24_224", 30020680},
        {"resmlp_36_224", 44690488},
        {"gmlp_ti16_224", 5867328},
        {"gmlp_s16_224", 19422656},
        {"gmlp_b16_224", 73075392},
        {"alexnet", 61100840},
        {"squeezenet1_1", 1235496},
        {"unet_resnet18", 14330866},
        {"unet_mobilenetv3_small_100", 3588306},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        bx_model_info info = {sizeof info};
        assert_ok(bx_model_describe(rows[i].name, &info));
        if (info.parameters != rows[i].parameters)
            test_fail("%s has %ld parameters", rows[i].name, (long)info.parameters);
    }
}

static bx_module *described(const char *name, double stochastic_depth) {
    return scoped(
        bx_model_new(name, BX_OPTS(model, .stochastic_depth = stochastic_depth, .uninitialized = true)));
}

TEST(layers_start_as_in_their_references) {
    const struct {
        const char *name, *layer, *variable;
        double root_mean_square;
    } rows[] = {
        {"res2next50", "layer1.0.bn3", "weight", 0},
        {"densenet121", "features.conv0", "weight", sqrt(2.0 / (3 * 7 * 7))},
        {"googlenet", "conv1.conv", "weight", 0.01},
        {"inception_v3", "Conv2d_2a_3x3.conv", "weight", 0.1},
        {"efficientnet_b0", "blocks.5.1.conv_dw", "weight", sqrt(2.0 / (5 * 5))},
        {"efficientnet_b0", "blocks.2.0.conv_pwl", "weight", sqrt(2.0 / 40)},
        {"efficientnet_b0", "blocks.2.0.se.conv_reduce", "bias", 0},
        {"mobilenetv3_small_100", "classifier", "weight", sqrt(1.0 / (3 * 1000))},
        {"convnext_tiny", "stages.0.blocks.0", "gamma", 1e-6},
        {"convnext_tiny", "stem.0", "weight", 0.02},
        {"vit_tiny_patch16_224", "blocks.0.attn.proj", "weight", 0.02},
        {"mixer_s32_224", "head", "weight", 0},
        {"resmlp_12_224", "blocks.0.linear_tokens", "weight", sqrt(1.0 / 196)},
        {"gmlp_ti16_224", "blocks.0.mlp_channels.gate.proj", "weight", 1e-6},
        {"gmlp_ti16_224", "blocks.0.mlp_channels.gate.proj", "bias", 1},
        {"squeezenet1_1", "classifier.1", "weight", 0.01},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        bx_module *layer = bx_module_child(described(rows[i].name, 0), rows[i].layer);
        assert_ok(bx_module_init(layer, 1));
        double size = sqrt(bx_item(bx_mean(bx_square(bx_module_variable(layer, rows[i].variable)), NULL)));
        if (!(fabs(size - rows[i].root_mean_square) <= 0.05 * rows[i].root_mean_square))
            test_fail("%s's %s.%s starts at %g", rows[i].name, rows[i].layer, rows[i].variable, size);
    }
}

TEST(families_have_their_dropout_and_stochastic_depth) {
    static const struct {
        const char *name;
        size_t dropouts, drop_paths;
    } rows[] = {
        {"res2next50", 0, 15},       {"densenet121", 0, 0},        {"inception_v3", 1, 0},
        {"efficientnet_b0", 1, 9},   {"convnext_tiny", 0, 17},     {"vit_tiny_patch16_224", 0, 2 * 11},
        {"mixer_s32_224", 0, 2 * 8}, {"resmlp_12_224", 0, 2 * 12}, {"gmlp_ti16_224", 0, 30},
        {"alexnet", 2, 0},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        assert_int_equal(bx_module_variables(described(rows[i].name, 0), BX_ROLE_GENERATOR).count,
                         rows[i].dropouts);
        if (!rows[i].drop_paths)
            assert_error(bx_module_check(described(rows[i].name, 0.1)), BX_ERROR_ARGUMENT,
                         "stochastic_depth");
        else
            assert_int_equal(bx_module_variables(described(rows[i].name, 0.1), BX_ROLE_GENERATOR).count,
                             rows[i].dropouts + rows[i].drop_paths);
    }
    bx_module *plain =
        scoped(bx_model_new("alexnet", BX_OPTS(model, .dropout = BX_SOME(0), .uninitialized = true)));
    assert_int_equal(bx_module_variables(plain, BX_ROLE_GENERATOR).count, 0);
}

TEST(a_new_model_refuses_weights_that_it_would_ignore) {
    bx_module *model = scoped(bx_model_new("lenet", BX_OPTS(model, .weights = "trained.safetensors")));
    assert_error(bx_module_check(model), BX_ERROR_ARGUMENT, "trained.safetensors", "bx_model_load");
}

/* Saves constants under a model's names, with one more tensor. It is quicker than drawing values. */
static const char *save_with(bx_module *model, const char *key, bx_tensor *value) {
    const char *file = test_temporary_path("weights.safetensors");
    bx_list variables = bx_module_variables(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER);
    bx_dict *dict = bx_dict_new();
    for (size_t i = 0; i < variables.count; i++)
        bx_dict_set(dict, bx_module_paths(model, BX_ROLE_PARAMETER | BX_ROLE_BUFFER)[i],
                    bx_ones(bx_shape_of(variables.items[i]), BX_LIKE(variables.items[i])));
    bx_dict_set(dict, key, value);
    bx_write_safetensors(file, dict, NULL);
    bx_dict_free(dict);
    assert_ok(bx_scope_status());
    return file;
}

TEST(a_checkpoints_auxiliary_classifiers_are_ignored) {
    bx_module *model = described("googlenet", 0);
    const char *file = save_with(model, "aux2.fc2.bias", VECTOR(device, 1));
    assert_ok(bx_module_check(scoped(bx_model_load("googlenet", BX_OPTS(model, .weights = file)))));
    save_with(model, "aux3.fc2.bias", VECTOR(device, 1));
    assert_unbuilt(bx_model_load("googlenet", BX_OPTS(model, .weights = file)), BX_ERROR_FORMAT,
                   "aux3.fc2.bias");
}

DEVICE_TEST(a_transformers_positions_follow_the_images_size) {
    const char *name = "vit_tiny_patch16_224";
    bx_tensor *positions = sample_tensor(BX_CPU, BX_SHAPE(1, 1 + 2 * 2, 192), 1);
    const char *file = save_with(described(name, 0), "pos_embed", positions);
    bx_module *own = scoped(bx_model_load(name, BX_OPTS(model, .weights = file, .device = device)));
    assert_int_equal(bx_model_input_shape(own).dims[2], 32);

    bx_module *wide = scoped(
        bx_model_load(name, BX_OPTS(model, .weights = file, .device = device, .height = 16, .width = 32)));
    bx_tensor *halved =
        bx_mean(bx_reshape(bx_slice(positions, 1, 1, 5, 1), BX_SHAPE(1, 2, 2, 192)), BX_OVER(1));
    assert_matches(bx_module_variable(wide, "pos_embed"),
                   bx_concat(BX_LIST(bx_slice(positions, 1, 0, 1, 1), halved), 1));

    /* The layer that adds them resamples likewise, when it meets another grid. */
    bx_tensor *patches = sample_tensor(device, BX_SHAPE(2, 192, 1, 2), 2);
    assert_matches(bx_forward(bx_module_child_at(own, 1), patches),
                   bx_forward(bx_module_child_at(wide, 1), patches));

    save_with(described(name, 0), "pos_embed", bx_slice(positions, 1, 0, 4, 1));
    assert_unbuilt(bx_model_load(name, BX_OPTS(model, .weights = file)), BX_ERROR_FORMAT,
                   "pos_embed is [1, 4, 192]");
}

TEST(a_transformers_new_size_replaces_its_configs) {
    const char *folder = test_temporary_path("");
    const char *config = "{\"architecture\": \"vit_tiny_patch16_224\", \"num_classes\": 2, \"model_args\": "
                         "{\"img_size\": 32}, "
                         "\"pretrained_cfg\": {\"fixed_input_size\": true}}";
    assert_ok(bxi_file_write(test_temporary_path("config.json"), config, strlen(config)));
    bx_module *model = scoped(bx_model_new(folder, BX_OPTS(model, .width = 48, .uninitialized = true)));
    assert_ok(bx_write_config(test_temporary_path("config.json"), bx_model_config(model), NULL));
    model = scoped(bx_model_new(folder, BX_OPTS(model, .uninitialized = true)));
    assert_kind(bx_module_variable(model, "pos_embed"), BX_F32, device, BX_SHAPE(1, 1 + 2 * 3, 192));
}

static bx_module *with_pooling(const char *name, const char *pooling) {
    char config[128];
    (void)snprintf(config, sizeof config,
                   "{\"architecture\": \"%s\", \"model_args\": {\"global_pool\": \"%s\"}}", name, pooling);
    assert_ok(bxi_file_write(test_temporary_path("config.json"), config, strlen(config)));
    return bx_model_new(test_temporary_path(""), BX_OPTS(model, .uninitialized = true));
}

TEST(a_config_may_name_the_familys_own_pooling) {
    assert_ok(bx_module_check(scoped(with_pooling("resnet18", "avg"))));
    assert_ok(bx_module_check(scoped(with_pooling("vit_tiny_patch16_224", "token"))));
    assert_unbuilt(with_pooling("resnet18", "max"), BX_ERROR_UNSUPPORTED, "'max'", "'avg'");
    assert_unbuilt(with_pooling("vit_tiny_patch16_224", "avg"), BX_ERROR_UNSUPPORTED, "'avg'", "'token'");
}

static void ignore_layer(const bx_layer_info *layer, void *context) {
    (void)layer, (void)context;
}

TEST(sizes_that_an_architecture_cannot_take_are_explained) {
    bx_list wide = BX_LIST(bx_zeros(BX_SHAPE(1, 3, 112, 448), NULL));
    assert_error(bx_module_trace(described("gmlp_ti16_224", 0), wide, ignore_layer, NULL), BX_ERROR_SHAPE,
                 "made for 14x14 patches, not 7x28");
    assert_unbuilt(bx_model_new("mixer_s32_224", BX_OPTS(model, .height = 31)), BX_ERROR_ARGUMENT, "31x224",
                   "patch of 32x32");
    assert_unbuilt(bx_model_new("vit_tiny_patch16_224", BX_OPTS(model, .output = BX_MODEL_STAGES)),
                   BX_ERROR_UNSUPPORTED, "no stages");
    assert_unbuilt(bx_model_load("efficientnet_b7", NULL), BX_ERROR_UNSUPPORTED, "no published weights");
}
