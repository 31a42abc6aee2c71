/* U-Net on each kind of backbone, and the examples that use it. */
#include "base/memory.h"
#include "cli/program.h"
#include "nn/modules.h"

static bx_module *encoder_without_values(const char *name) {
    return bx_model_new(name,
                        BX_OPTS(model, .channels = 2, .output = BX_MODEL_STAGES, .uninitialized = true));
}

static void check_logits(const bx_layer_info *layer, void *count) {
    if (layer->depth > 0) return;
    const int64_t *dims = layer->shape.dims;
    *(int *)count +=
        layer->shape.rank == 4 && dims[0] == 3 && dims[1] == 5 && dims[2] == 97 && dims[3] == 130;
}

TEST(every_convolutional_family_serves_as_an_encoder) {
    static const char *const names[] = {
        "lenet",
        "vgg11_bn",
        "resnet50",
        "res2next50",
        "densenet121",
        "googlenet",
        "inception_v3",
        "inception_v4",
        "inception_resnet_v2",
        "legacy_xception",
        "mobilenetv1_100",
        "mobilenetv3_large_100",
        "tf_efficientnetv2_s",
        "convnext_tiny",
        "convmixer_768_32",
        "alexnet",
        "squeezenet1_1",
    };
    int matches = 0;
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        bx_module *unet = scoped(bx_model_unet(encoder_without_values(names[i]), 5, NULL));
        assert_ok(
            bx_module_trace(unet, BX_LIST(bx_zeros(BX_SHAPE(3, 2, 97, 130), NULL)), check_logits, &matches));
    }
    assert_int_equal(matches, sizeof names / sizeof names[0]);
}

TEST(a_named_unet_has_the_same_variables) {
    bx_module *named =
        scoped(bx_model_new("unet_resnet18", BX_OPTS(model, .channels = 2, .uninitialized = true)));
    bx_module *built = scoped(bx_model_unet(encoder_without_values("resnet18"), 2, NULL));
    assert_int_equal(bx_module_parameter_count(built), bx_module_parameter_count(named));
    for (size_t i = 0; i < bx_module_parameters(named).count; i++)
        assert_string_equal(bx_module_paths(built, BX_ROLE_PARAMETER)[i],
                            bx_module_paths(named, BX_ROLE_PARAMETER)[i]);
}

TEST(a_wrong_encoder_or_size_is_explained) {
    assert_unbuilt(bx_model_unet(bx_model_new("lenet", NULL), 2, NULL), BX_ERROR_ARGUMENT, "lenet",
                   "BX_MODEL_STAGES");
    assert_unbuilt(bx_model_unet(bx_nn_identity(), 2, NULL), BX_ERROR_ARGUMENT, "Identity");
    assert_unbuilt(bx_model_unet(NULL, 2, NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_unbuilt(bx_model_unet(encoder_without_values("resnet19"), 2, NULL), BX_ERROR_ARGUMENT,
                   "did you mean");
    assert_unbuilt(bx_model_unet(encoder_without_values("lenet"), 0, NULL), BX_ERROR_ARGUMENT,
                   "0 is not a class count");
    assert_unbuilt(bx_model_unet(encoder_without_values("lenet"), 2, BX_OPTS(model_unet, .width = -1)),
                   BX_ERROR_ARGUMENT, "width is -1");
}

TEST(building_survives_a_failed_allocation) {
    static const char *const names[] = {"unet_mobilenetv3_small_100", "res2next50", "googlenet",
                                        "gmlp_ti16_224", "vit_tiny_patch16_224"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        bx_status status = BX_ERROR_MEMORY;
        for (long count = 0; status == BX_ERROR_MEMORY; count += 1 + count / 3) {
            bx_scope scope = bx_scope_begin();
            bxi_fail_allocation_after(count);
            bx_module *model = bx_model_new(names[i], BX_OPTS(model, .uninitialized = true));
            bxi_fail_allocation_after(-1);
            status = bx_module_check(model);
            bx_module_free(model);
            bx_scope_end(scope);
            bx_clear_error();
        }
        assert_ok(status);
    }
}

DEVICE_TEST(a_unet_joins_its_encoder_and_learns) {
    bx_module *encoder = bx_model_new(
        "lenet", BX_OPTS(model, .output = BX_MODEL_STAGES, .device = device, .dtype = BX_F64, .seed = 7));
    bx_tensor *stem = bx_snapshot(bx_module_variable(encoder, "conv1.weight"));
    bx_module *unet = scoped(bx_model_unet(encoder, 2, BX_OPTS(model_unet, .width = 4)));
    assert_identical(bx_module_variable(unet, "encoder.conv1.weight"), stem);
    assert_kind(bx_module_variable(unet, "head.bias"), BX_F64, device, BX_SHAPE(2));

    bx_tensor *images = bx_cast(sample_tensor(device, BX_SHAPE(2, 1, 17, 20), 1), BX_F64);
    bx_tensor *masks = bx_cast(bx_greater(bx_squeeze(images, 1), bx_scalar(0)), BX_I64), *loss = NULL;
    bx_optimizer *adam =
        bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(unet), BX_OPTS(optimizer, .lr = 0.05));
    bx_module_set_mode(unet, BX_MODE_TRAIN);
    for (int step = 0; step < 25; step++) {
        bx_tape *tape = bx_record(bx_module_parameters(unet));
        loss = bx_cross_entropy(bx_forward(unet, images), masks, NULL);
        bx_optimizer_step(adam, bx_backward(tape, loss));
    }
    bx_optimizer_free(adam);
    assert_true(bx_item(loss) < 0.2);
    assert_true(
        bx_item(bx_vector_norm(bx_sub(bx_module_variable(unet, "encoder.conv1.weight"), stem), NULL)) > 0);
}

TEST(the_video_example_runs_what_the_unet_example_saved) {
    test_needs("PNG");
    assert_prints(run_program("example-unet", (const char *[]){"discs", "1", NULL}), "Dice score",
                  "discs/mask.png");
    assert_kind(bx_read_image(test_temporary_path("discs/mask.png"), NULL), BX_U8, BX_CPU,
                BX_SHAPE(64, 64, 3));
    assert_fails(BORAX("classify", "--device", "cpu", "--model", "discs", "discs/image.png"), 1,
                 "`borax segment`");

    bx_module *classifier = scoped(bx_model_new("lenet", BX_OPTS(model, .classes = 1)));
    bx_config_set_labels(bx_model_config(classifier), (const char *[]){"ball"}, 1);
    assert_ok(bx_model_save(classifier, test_temporary_path("balls"), NULL));
    outcome video = run_program("example-video", (const char *[]){"balls", "discs", NULL});
    assert_prints(video, "camera 0, frame 0: ball (100.0%)", "camera 3, frame 3");
    assert_int_equal(count_lines(video.out), 16);
    assert_fails(run_program("example-video", (const char *[]){"resnet18", "discs", NULL}), 1,
                 "timm/resnet18");
}
