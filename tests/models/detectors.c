/* DETR, RT-DETR and FCOS. `scripts/parity detection` makes the thorough comparison with transformers. */
#include "io/files.h"
#include "nn/modules.h"

#include "formats/input.h"
#include "models/keys.h"
#include "models/transformers.h"

#define DETR FIXTURE("boxes/detr")
#define RT_DETR FIXTURE("boxes/rt_detr")

static bx_tensor *waves(bx_device device) {
    bx_tensor *ramp = ramp_of(BX_F64, device, BX_SHAPE(1, 3, 64, 96));
    return bx_cast(bx_mul_scalar(bx_sin(ramp), 100), BX_F32);
}

/* The mean box and the mean scores, whatever order the queries come in. */
static bx_tensor *fingerprint(bx_module *model, bx_device device) {
    bx_tensor *outputs[2];
    assert_ok(bx_forward_many(model, BX_LIST(waves(device)), outputs, 2));
    return bx_mean(bx_concat((bx_list){2, outputs}, 2), BX_OVER(0, 1));
}

static bx_module *seeded(const char *folder, bx_device device) {
    bx_module *model = scoped(bx_model_new(folder, BX_OPTS(model, .seed = 1)));
    assert_ok(bx_module_to_device(model, device));
    return model;
}

/* The values are those of transformers 5.27.1, given the same seeded weights. */
DEVICE_TEST(the_detrs_agree_with_transformers) {
    check_matches(__FILE__, __LINE__, "DETR", fingerprint(seeded(DETR, device), device),
                  HOST_VALUES(0.1942118, 0.2237566, 0.7486846, 0.6805177, 0.1458286, 0.5536510, 0.1681635),
                  5e-6);
    check_matches(__FILE__, __LINE__, "RT-DETR", fingerprint(seeded(RT_DETR, device), device),
                  HOST_VALUES(0.2412671, 0.2604553, 0.4395177, 0.5123740, 0.3963208, 0.5985546, 0.3154501),
                  5e-6);
}

TEST(a_detector_of_another_size_is_saved_with_its_design) {
    bx_module *model = seeded(RT_DETR, device);
    assert_ok(bx_model_save(model, test_temporary_path("saved"), NULL));
    bx_module *loaded = scoped(bx_model_load(test_temporary_path("saved"), NULL));
    assert_identical(fingerprint(loaded, device), fingerprint(model, device));
    assert_int_equal(bx_config_task(bx_model_config(loaded)), BX_TASK_DETECT);
    assert_refused(bx_forward(loaded, bx_zeros(BX_SHAPE(1, 3, 8, 8), NULL)), BX_ERROR_SHAPE, "too small",
                   "5 queries");
    assert_unbuilt(bx_model_new(DETR, BX_OPTS(model, .output = BX_MODEL_EMBEDDING)), BX_ERROR_UNSUPPORTED,
                   "is a detector");
}

static void assert_renamed(const char *config, const char *const (*keys)[2], size_t count) {
    bxi_input input = bxi_memory_input("config.json", config, strlen(config));
    const bxi_key_table *table = NULL;
    bx_config_free(bxi_parse_model_config(&input, &table));
    require(table);
    for (size_t i = 0; i < count; i++) {
        bx_dict *weights = bx_dict_new();
        bx_dict_set(weights, keys[i][0], bx_zeros(BX_SHAPE(1), NULL));
        assert_ok(bxi_rename_keys(&weights, table));
        assert_string_equal(bx_dict_count(weights) ? bx_dict_name(weights, 0) : "", keys[i][1]);
        bx_dict_free(weights);
    }
}

TEST(old_and_new_keys_of_transformers_are_understood) {
    static const char *const detr[][2] = {
        {"model.backbone.conv_encoder.model.layer1.0.conv1.weight", "backbone.layer1.0.conv1.weight"},
        {"model.backbone.model.embedder.embedder.convolution.weight", "backbone.conv1.weight"},
        {"model.encoder.layers.3.mlp.fc1.bias", "encoder.layers.3.fc1.bias"},
        {"model.decoder.layers.0.encoder_attn.o_proj.bias", "decoder.layers.0.encoder_attn.out_proj.bias"},
        {"bbox_predictor.layers.0.bias", "bbox_predictor.layers.0.bias"},
    };
    static const char *const rt_detr[][2] = {
        {"model.backbone.model.encoder.stages.1.layers.0.layer.0.convolution.weight",
         "backbone.stages.1.layers.0.layer.0.convolution.weight"},
        {"model.encoder.encoder.0.layers.0.fc1.bias", "encoder.aifi.layers.0.fc1.bias"},
        {"model.encoder.aifi.0.layers.0.self_attn.o_proj.bias",
         "encoder.aifi.layers.0.self_attn.out_proj.bias"},
        {"model.decoder.class_embed.2.bias", "decoder.class_embed.2.bias"},
        {"class_embed.2.bias", "decoder.class_embed.2.bias"},
        {"model.decoder.layers.0.encoder_attn.n_points_scale", ""},
    };
    assert_renamed("{\"model_type\": \"detr\"}", detr, sizeof detr / sizeof *detr);
    assert_renamed("{\"model_type\": \"rt_detr_v2\"}", rt_detr, sizeof rt_detr / sizeof *rt_detr);
}

TEST(settings_that_the_zoo_lacks_are_refused_by_name) {
    static const char *const cases[][2] = {
        {"{\"model_type\": \"detr\", \"dilation\": true}", "\"dilation\" is not false"},
        {"{\"model_type\": \"detr\", \"d_model\": 1e9}", "\"d_model\""},
        {"{\"model_type\": \"detr\", \"backbone_config\": {\"model_type\": \"swin\"}}", "\"swin\""},
        {"{\"model_type\": \"rt_detr_v2\", \"decoder_method\": \"discrete\"}", "\"decoder_method\""},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        put_text("config.json", cases[i][0]);
        assert_unbuilt(bx_model_new(test_temporary_path(""), NULL), BX_ERROR_UNSUPPORTED, "config.json",
                       cases[i][1]);
    }
}

/* With no threshold, each query is one box. */
TEST(a_detr_keeps_an_images_shape_as_its_processor_does) {
    put_text("model/config.json", file_contents(FIXTURE("boxes/detr/config.json"), NULL));
    put_text("model/preprocessor_config.json", "{\"do_resize\": true, \"size\": 48, \"max_size\": 100}");
    bx_predictor *predictor = bx_predictor_new(seeded(test_temporary_path("model"), device), NULL, NULL);
    static const int64_t sizes[][4] = {
        {30, 45, 48, 72}, {101, 40, 101, 40}, {70, 331, 21, 100}, {50, 49, 48, 48}};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        bx_tensor *image = bx_zeros(BX_SHAPE(sizes[i][0], sizes[i][1], 3), BX_OPTS(tensor, BX_U8));
        assert_kind(bx_predictor_prepare(predictor, image), BX_F32, device,
                    BX_SHAPE(3, sizes[i][2], sizes[i][3]));
        if (i == 0)
            assert_kind(bx_predict(predictor, image, BX_OPTS(predict, .threshold = BX_SOME(0))), BX_F32,
                        device, BX_SHAPE(5, 6));
    }
    bx_predictor_free(predictor);
}

static void note_root_shape(const bx_layer_info *layer, void *shape) {
    if (layer->depth == 0) *(bx_shape *)shape = layer->shape;
}

TEST(fcos_fits_a_backbone_of_every_convolutional_family) {
    static const char *const names[] = {
        "fcos_vgg11_bn",           "fcos_resnet50",      "fcos_res2next50",       "fcos_densenet121",
        "fcos_googlenet",          "fcos_inception_v3",  "fcos_legacy_xception",  "fcos_mobilenetv2_100",
        "fcos_tf_efficientnet_b0", "fcos_convnext_tiny", "fcos_convmixer_768_32", "fcos_alexnet",
        "fcos_squeezenet1_1"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        bx_module *model =
            scoped(bx_model_new(names[i], BX_OPTS(model, .classes = 3, .uninitialized = true)));
        bx_shape boxes = {0};
        assert_ok(bx_module_trace(model, BX_LIST(bx_zeros(BX_SHAPE(2, 3, 150, 203), NULL)), note_root_shape,
                                  &boxes));
        assert_true(boxes.rank == 3 && boxes.dims[0] == 2 && boxes.dims[1] > 200 && boxes.dims[2] == 4);
    }
    assert_unbuilt(bx_model_new("fcos_vit_tiny_patch16_224", NULL), BX_ERROR_UNSUPPORTED,
                   "cannot be a backbone");
}
