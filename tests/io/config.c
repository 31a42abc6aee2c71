#include "io/files.h"

#include "base/object.h"

#include <math.h>

static bx_config *read_config(const char *text) {
    return bx_read_config(put_text("config.json", text), NULL);
}

static bx_preprocess_opts preprocess_of(const bx_config *config) {
    bx_preprocess_opts opts = {sizeof opts};
    assert_ok(bx_config_preprocess(config, &opts));
    return opts;
}

#define SETTINGS                                                                                             \
    "\"input_size\": [3, 176, 192], \"crop_pct\": 0.95, \"interpolation\": \"bilinear\","                    \
    "\"crop_mode\": \"squash\", \"mean\": [0.5, 0.25, 0], \"std\": [1, 2, 3], \"test_crop_pct\": null"

TEST(reads_the_current_form_and_the_flat_one) {
    const char *const forms[] = {
        "{\"architecture\": \"resnet18\", \"num_classes\": 1000, \"pretrained_cfg\": {" SETTINGS "}}",
        "\xef\xbb\xbf{\"architecture\": \"resnet18\",\r\n" SETTINGS "}\r\n"};
    for (size_t i = 0; i < BXI_COUNT(forms); i++) {
        bx_config *config = read_config(forms[i]);
        bx_preprocess_opts opts = preprocess_of(config);
        assert_string_equal(bx_config_architecture(config), "resnet18");
        require(opts.channels == 3 && opts.height == 176 && opts.width == 192 && opts.crop_pct == 0.95);
        require(opts.interpolation == BX_FILTER_BILINEAR && opts.crop_mode == BX_CROP_SQUASH);
        require(opts.mean[1] == 0.25 && opts.std[2] == 3 && !bx_config_has_labels(config));
        assert_string_equal(bx_config_label(config, 281), "tabby, tabby cat");
        bx_config_free(config);
    }
}

TEST(labels_and_arguments) {
    bx_config *config = read_config("{\"architecture\": \"m\", \"label_names\": [\"n1\", \"n2\"], "
                                    "\"label_descriptions\": {\"n2\": \"owl\"},"
                                    "\"model_args\": {\"in_chans\": 1, \"bias\": true, \"act\": \"relu\"}, "
                                    "\"pretrained_cfg\": {\"mean\": "
                                    "[0.25, 0.5, 0.75]}}");
    assert_int_equal(bx_config_class_count(config), 2);
    assert_string_equal(bx_config_label(config, 0), "n1");
    assert_string_equal(bx_config_label(config, 1), "owl");
    assert_null(bx_config_label(config, 2));
    assert_string_equal(bx_config_argument_name(config, 2), "act");
    require(bx_config_argument(config, "bias").value == 1 && !bx_config_argument(config, "act").is_set);
    require(preprocess_of(config).channels == 1 && preprocess_of(config).mean[0] == 0.5);
    bx_config_free(config);
}

TEST(changes_survive_a_round_trip) {
    const char *path = test_temporary_path("out.json");
    bx_config *config = read_config("{\"architecture\": \"m\", \"extra\": [1, {}], \"pretrained_cfg\": {}}");
    assert_ok(bx_config_set_labels(config, (const char *[]){"cat", "größe"}, 2));
    assert_ok(bx_config_set_preprocess(config, BX_OPTS(preprocess, .height = 28, .channels = 1, .crop_pct = 1,
                                                       .mean = {0.1}, .std = {1.0 / 3})));
    assert_ok(bx_config_set_argument(config, "drop_rate", 0.2));
    assert_ok(bx_config_set_text(config, "global_pool", "avg"));
    assert_error(bx_config_set_labels(config, (const char *[]){"\xff"}, 1), BX_ERROR_ARGUMENT, "label 0");
    assert_error(bx_config_set_argument(config, "drop_rate", NAN), BX_ERROR_ARGUMENT, "finite");
    assert_error(bx_config_set_text(config, "num_classes", "3"), BX_ERROR_ARGUMENT, "reserved");
    assert_ok(bx_write_config(path, config, NULL));
    bx_config_free(config);

    config = bx_read_config(path, NULL);
    bx_preprocess_opts opts = preprocess_of(config);
    require(opts.channels == 1 && opts.width == 28 && opts.mean[0] == 0.1 && opts.std[0] == 1.0 / 3);
    require(bx_config_argument(config, "drop_rate").value == 0.2 && bx_config_class_count(config) == 2);
    assert_string_equal(bx_config_label(config, 1), "größe");
    assert_string_equal(bx_config_text(config, "global_pool"), "avg");
    assert_non_null(strstr(file_contents(path, NULL), "\"extra\""));
    bx_config_free(config);
}

TEST(bad_values_are_named) {
    static const char *const cases[][2] = {
        {"\"num_classes\": -1", "num_classes"},
        {"\"num_classes\": 3, \"label_names\": [\"a\"]", "1 label_names for 3 classes"},
        {"\"label_names\": [1]", "label_names"},
        {"\"input_size\": [224, 224]", "input_size"},
        {"\"input_size\": [3, 99999, 224]", "99999"},
        {"\"crop_pct\": \"0.9\"", "crop_pct"},
        {"\"crop_pct\": 87.5", "87.5"},
        {"\"interpolation\": \"spline\"", "spline"},
        {"\"std\": [1, 0, 1]", "channel 1"},
        {"\"mean\": []", "mean"},
        {"\"model_args\": 3", "model_args"},
        {"\n\"mean\": [1,]", "line 2"},
    };
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        char text[200];
        (void)snprintf(text, sizeof text, "{\"architecture\": \"m\", %s}", cases[i][0]);
        assert_none(read_config(text), BX_ERROR_FORMAT, "config.json", cases[i][1]);
    }
    assert_none(read_config("{\"architectures\": [\"Bert\"]}"), BX_ERROR_FORMAT, "not timm's");
}

TEST(imagenet_labels) {
    assert_string_equal(bx_imagenet_label(0), "tench, Tinca tinca");
    assert_string_equal(bx_imagenet_label(999), "toilet tissue, toilet paper, bathroom tissue");
    assert_null(bx_imagenet_label(1000));
    assert_null(bx_imagenet_label(-1));
}

TEST(what_an_error_quotes_from_a_config_stays_on_one_line) {
    (void)put_text("model/config.json", "{\"architecture\": \"a\\nb\\u001b\"}");
    bx_module *model = bx_model_new(test_temporary_path("model"), NULL);
    assert_error(bx_module_check(model), BX_ERROR_ARGUMENT, "'a?b?'");
    bx_module_free(model);
}
