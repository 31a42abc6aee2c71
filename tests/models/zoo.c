/* What every family shares: names, sources, other sizes and outputs. scripts/parity checks the values. */
#include "nn/modules.h"

#include "base/file.h"

#include <string.h>

#define SMALL .height = 32, .width = 32

static bx_tensor *images(bx_device device, int64_t channels) {
    return sample_tensor(device, BX_SHAPE(2, channels, 32, 32), 1);
}

static bx_preprocess_opts preprocess_of(const bx_module *model) {
    bx_preprocess_opts opts = {sizeof opts};
    assert_ok(bx_config_preprocess(bx_model_config(model), &opts));
    return opts;
}

static void write_text(const char *path, const char *text) {
    assert_ok(bxi_file_write(path, text, strlen(text)));
}

/* A resnet18 with five classes and noise for batch norm's scales, which would otherwise switch blocks off. */
static bx_module *saved_model(const char *folder) {
    bx_module *model =
        scoped(bx_model_new("resnet18", BX_OPTS(model, .classes = 5, SMALL, .uninitialized = true)));
    bx_module_set_init(model, "BatchNorm", "weight", BX_INIT(UNIFORM, .low = 0.5, .high = 1));
    bx_module_set_init(model, "Conv", "weight", BX_INIT(KAIMING_UNIFORM));
    assert_ok(bx_module_init(model, 3));
    assert_ok(bx_config_set_labels(bx_model_config(model), (const char *[]){"a", "b", "c", "d", "e"}, 5));
    assert_ok(bx_model_save(model, folder, NULL));
    return model;
}

TEST(vgg_and_resnet_have_timms_parameter_counts) {
    static const struct {
        const char *name;
        int64_t parameters;
    } rows[] = {
        {"vgg11", 132863336},           {"vgg13", 133047848},           {"vgg16", 138357544},
        {"vgg19", 143667240},           {"vgg11_bn", 132868840},        {"vgg13_bn", 133053736},
        {"vgg16_bn", 138365992},        {"vgg19_bn", 143678248},        {"resnet18", 11689512},
        {"resnet34", 21797672},         {"resnet50", 25557032},         {"resnet101", 44549160},
        {"resnet152", 60192808},        {"wide_resnet50_2", 68883240},  {"wide_resnet101_2", 126886696},
        {"resnext50_32x4d", 25028904},  {"resnext101_32x4d", 44177704}, {"resnext101_32x8d", 88791336},
        {"resnext101_64x4d", 83455272}, {"seresnet50", 28088024},       {"seresnext50_32x4d", 27559896},
    };
    for (size_t i = 0; i < sizeof rows / sizeof rows[0]; i++) {
        bx_model_info info = {sizeof info};
        assert_ok(bx_model_describe(rows[i].name, &info));
        assert_int_equal(info.parameters, rows[i].parameters);
    }
}

static void note_root_shape(const bx_layer_info *layer, void *shape) {
    if (layer->depth == 0) *(bx_shape *)shape = layer->shape;
}

static bx_shape traced_shape(bx_module *model) {
    bx_shape shape = {0};
    assert_ok(bx_module_trace(model, BX_LIST(bx_zeros(bx_model_input_shape(model), NULL)), note_root_shape,
                              &shape));
    return shape;
}

TEST(every_model_takes_other_counts_and_drops_its_classifier) {
    const char *name;
    size_t count = 0;
    for (; (name = bx_model_name(count)); count++) {
        bx_scope scope = bx_scope_begin();
        bx_module *model =
            scoped(bx_model_new(name, BX_OPTS(model, .classes = 7, .channels = 4, .uninitialized = true)));
        assert_int_equal(bx_model_input_shape(model).dims[1], 4);
        if (bx_config_task(bx_model_config(model)) == BX_TASK_DETECT) {
            assert_int_equal(traced_shape(model).dims[2], 4);
            assert_ok(bx_scope_end(scope));
            continue;
        }
        assert_int_equal(traced_shape(model).dims[1], 7);
        bx_tensor *weight = bx_module_variable(bx_model_classifier(model), "weight");
        bx_module *headless =
            scoped(bx_model_new(name, BX_OPTS(model, .output = BX_MODEL_EMBEDDING, .uninitialized = true)));
        assert_int_equal(traced_shape(headless).dims[1], bx_dim(weight, 1));
        assert_ok(bx_scope_end(scope));
    }
    assert_true(count >= 21);
}

TEST(a_wrong_source_is_explained) {
    assert_unbuilt(bx_model_new("resnet5O", NULL), BX_ERROR_ARGUMENT, "'resnet5O'",
                   "did you mean 'resnet50'");
    assert_unbuilt(bx_model_new("VGG19.tv_in1k", NULL), BX_ERROR_ARGUMENT, "did you mean 'vgg19'");
    assert_unbuilt(bx_model_new("wide", NULL), BX_ERROR_ARGUMENT, "did you mean 'wide_resnet50_2'");
    assert_unbuilt(bx_model_new("", NULL), BX_ERROR_ARGUMENT, "empty");
    assert_unbuilt(bx_model_load(test_temporary_path(""), NULL), BX_ERROR_FILE, "no config.json");
    assert_unbuilt(bx_model_load(test_temporary_path("absent"), NULL), BX_ERROR_FILE, "no folder", "absent");
    assert_unbuilt(bx_model_new("vgg11", BX_OPTS(model, .classes = -2)), BX_ERROR_ARGUMENT, "-2");
    assert_unbuilt(bx_model_new("resnet18", BX_OPTS(model, .dropout = BX_SOME(2))), BX_ERROR_ARGUMENT,
                   "probability is 2");
    assert_null(bx_model_config(scoped(bx_nn_identity())));
    assert_error(bx_model_save(scoped(bx_nn_identity()), test_temporary_path("m"), NULL), BX_ERROR_ARGUMENT,
                 "bx_module_save");
}

TEST(a_config_for_another_architecture_is_refused) {
    write_text(test_temporary_path("config.json"),
               "{\"architecture\": \"resnet18\", \"model_args\": {\"output_stride\": 8}}");
    assert_unbuilt(bx_model_new(test_temporary_path(""), NULL), BX_ERROR_UNSUPPORTED, "'output_stride'");
    write_text(test_temporary_path("config.json"), "{\"architecture\": \"resnet19\"}");
    assert_unbuilt(bx_model_load(test_temporary_path(""), NULL), BX_ERROR_ARGUMENT, "'resnet19'");
    write_text(test_temporary_path("config.json"), "{\"architecture\": \"resnet18\"}");
    assert_unbuilt(bx_model_load(test_temporary_path(""), NULL), BX_ERROR_FILE, "model.safetensors");
}

DEVICE_TEST(a_saved_model_loads_whole_or_in_part) {
    const char *folder = test_temporary_path("saved/model");
    bx_tensor *logits = bx_forward(saved_model(folder), images(BX_CPU, 3)), *x = images(device, 3);
    bx_module *model = scoped(bx_model_load(folder, BX_OPTS(model, .device = device)));
    check_matches(__FILE__, __LINE__, "logits", bx_forward(model, x), host_read(logits), 1e-4);
    assert_string_equal(bx_config_label(bx_model_config(model), 4), "e");
    assert_int_equal(preprocess_of(model).height, 32);
    assert_refused(bx_forward(model, bx_select(x, 0, 0)), BX_ERROR_SHAPE, "resnet18 takes images [N, 3, ",
                   "[3, 32, 32]");

    bx_module *headless =
        scoped(bx_model_load(folder, BX_OPTS(model, .device = device, .output = BX_MODEL_EMBEDDING)));
    bx_tensor *embedding = bx_forward(headless, x), *stages[5];
    assert_matches(bx_forward(bx_model_classifier(model), embedding), bx_forward(model, x));
    assert_null(bx_module_variable(headless, "fc.weight"));

    bx_module *backbone =
        scoped(bx_model_load(folder, BX_OPTS(model, .device = device, .output = BX_MODEL_STAGES)));
    assert_int_equal(bx_module_output_count(backbone), 5);
    assert_ok(bx_forward_many(backbone, BX_LIST(x), stages, 5));
    for (size_t i = 0; i < 5; i++)
        assert_kind(stages[i], BX_F32, device,
                    BX_SHAPE(2, bx_model_stage_channels(backbone, i), 16 >> i, 16 >> i));
    assert_matches(bx_flatten(stages[4], 1, 3), embedding);
    assert_matches(
        bx_forward(
            scoped(bx_model_load(folder, BX_OPTS(model, .device = device, .output = BX_MODEL_FEATURES))), x),
        stages[4]);
}

TEST(a_checkpoint_adapts_to_other_counts) {
    const char *folder = test_temporary_path("model");
    bx_module *original = saved_model(folder);
    bx_module *grey = scoped(bx_model_load(folder, BX_OPTS(model, .channels = 1)));
    bx_tensor *x = images(device, 1), *colour = bx_tile(x, BX_SHAPE(1, 3, 1, 1)),
              *expected = bx_forward(original, colour);
    check_matches(__FILE__, __LINE__, "grey", bx_forward(grey, x), host_read(expected), 1e-4);
    assert_int_equal(preprocess_of(grey).channels, 1);

    bx_module *wide = scoped(bx_model_load(folder, BX_OPTS(model, .channels = 6, .classes = 2)));
    bx_tensor *stem = bx_module_variable(original, "conv1.weight");
    assert_matches(bx_module_variable(wide, "conv1.weight"),
                   bx_mul_scalar(bx_concat(BX_LIST(stem, stem), 1), 0.5));
    assert_false(bx_config_has_labels(bx_model_config(wide)));
    assert_ok(bx_model_save(wide, folder, NULL));
    assert_ok(bx_config_set_labels(bx_model_config(wide), (const char *[]){"one"}, 1));
    assert_error(bx_model_save(wide, folder, NULL), BX_ERROR_SHAPE, "2 classes", "config has 1");
    x = images(device, 6);
    assert_kind(bx_forward(wide, x), BX_F32, device, BX_SHAPE(2, 2));
    assert_identical(bx_forward(scoped(bx_model_load(folder, NULL)), x), bx_forward(wide, x));

    /* A bare file shows its counts by its shapes. */
    const char *file = test_temporary_path("weights.safetensors");
    assert_int_equal(rename(test_temporary_path("model/model.safetensors"), file), 0);
    assert_identical(bx_forward(scoped(bx_model_load("resnet18", BX_OPTS(model, .weights = file))), x),
                     bx_forward(wide, x));
    bx_module *renewed =
        scoped(bx_model_load("resnet18", BX_OPTS(model, .weights = file, .new_classifier = true, .seed = 9)));
    assert_elements(
        bx_any(bx_equal(bx_module_variable(renewed, "fc.bias"), bx_module_variable(wide, "fc.bias")), NULL),
        0);
    assert_unbuilt(bx_model_load("resnet34", BX_OPTS(model, .weights = file)), BX_ERROR_FORMAT,
                   "weights.safetensors does not fit", "missing: layer1.2.conv1.weight");
}

TEST(torchvisions_vgg_keys_are_understood) {
    const char *file = test_temporary_path("vgg.safetensors");
    bx_dict *dict = bx_dict_new();
    bx_dict_set(dict, "module.classifier.0.weight", bx_zeros(BX_SHAPE(3, 98), NULL));
    bx_dict_set(dict, "classifier.6.weight", bx_zeros(BX_SHAPE(5, 4096), NULL));
    bx_dict_set(dict, "classifier.6.bias", bx_zeros(BX_SHAPE(4), NULL));
    assert_ok(bx_write_safetensors(file, dict, NULL));
    bx_dict_free(dict);
    assert_unbuilt(bx_model_load("vgg11", BX_OPTS(model, .weights = file)), BX_ERROR_FORMAT,
                   "pre_logits.fc1.weight is [3, 2, 7, 7] instead of [4096, 512, 7, 7]",
                   "head.fc.bias is [4] instead of [5]");
}

TEST(a_name_takes_its_tags_files_from_the_hubs_cache) {
    saved_model(test_temporary_path(
        "hub/models--timm--resnet18.a1_in1k/snapshots/0123456789abcdef0123456789abcdef01234567"));
    assert_ok(bxi_make_folders(test_temporary_path("hub/models--timm--resnet18.a1_in1k/refs")));
    write_text(test_temporary_path("hub/models--timm--resnet18.a1_in1k/refs/main"),
               "0123456789abcdef0123456789abcdef01234567");
    const bx_model_opts *opts =
        BX_OPTS(model, .hub = BX_OPTS(hub, .cache = test_temporary_path("hub"), .offline = true));
    assert_string_equal(bx_config_label(bx_model_config(scoped(bx_model_load("resnet18", opts))), 0), "a");
    assert_unbuilt(bx_model_load("resnet18.tv_in1k", opts), BX_ERROR_NETWORK, "timm/resnet18.tv_in1k");
}

DEVICE_TEST(a_new_resnet_starts_as_timms_and_learns) {
    bx_module *model =
        scoped(bx_model_new("resnet18", BX_OPTS(model, .classes = 2, .device = device,
                                                .stochastic_depth = 0.1, .dropout = BX_SOME(0.1))));
    assert_float_equal(bx_item(bx_std(bx_module_variable(model, "layer2.0.conv1.weight"), NULL)), 1 / 24.0,
                       5e-4);
    assert_elements(bx_vector_norm(bx_module_variable(model, "layer2.0.bn2.weight"), NULL), 0);
    assert_int_equal(bx_module_variables(model, BX_ROLE_GENERATOR).count, 7 + 1);
    bx_module_set_mode(model, BX_MODE_TRAIN);
    bx_tape *tape = bx_record(bx_module_parameters(model));
    bx_grads *grads = bx_backward(tape, bx_sum(bx_square(bx_forward(model, images(device, 3))), NULL));
    assert_true(bx_item(bx_vector_norm(bx_grad(grads, bx_module_variable(model, "conv1.weight")), NULL)) > 0);
}
