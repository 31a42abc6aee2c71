/* Checkpoints as people have them: wrapped, with other heads, in shards, in other layouts, and on the hub. */
#include "cli/program.h"
#include "io/fetching.h"
#include "nn/modules.h"

#include "base/file.h"
#include "core/tensor.h"
#include "hub/download.h"
#include "parts.h"

#include <unistd.h>

#if BORAX_HAVE_NETTLE
#include <nettle/sha2.h>
#endif

/* Uniform weights are the quickest to draw. */
static bx_module *new_model(const char *name, int64_t classes) {
    int64_t side = strcmp(name, "lenet") == 0 ? 28 : 32;
    bx_module *model = scoped(bx_model_new(
        name, BX_OPTS(model, .classes = classes, .height = side, .width = side, .uninitialized = true)));
    bx_module_set_init(model, "Conv", "weight", BX_INIT(KAIMING_UNIFORM));
    bx_module_set_init(model, "Dense", "weight", BX_INIT(KAIMING_UNIFORM));
    assert_ok(bx_module_init(model, 3));
    return model;
}

static bx_preprocess_opts preprocess_of(const bx_module *model) {
    bx_preprocess_opts opts = {sizeof opts};
    assert_ok(bx_config_preprocess(bx_model_config(model), &opts));
    return opts;
}

static bool is_assumed(bx_module *model) {
    bool assumed = false;
    bx_config_free(bx_find_config(model, &assumed, NULL));
    return assumed;
}

static void assert_same(bx_module *model, bx_module *expected, const char *path) {
    assert_ok(bx_module_check(model));
    assert_identical(bx_module_variable(model, path), bx_module_variable(expected, path));
}

/* Frees the dictionary. */
static const char *write_weights(const char *name, bx_dict *dict) {
    const char *path = put_text(name, "");
    assert_ok(bx_write_safetensors(path, dict, NULL));
    bx_dict_free(dict);
    return path;
}

static bx_dict *state_of(bx_module *model, const char *prefix, const char *skipped) {
    bx_dict *dict = bx_dict_new();
    assert_ok(bx_module_store(
        model, dict,
        BX_OPTS(module_state, .prefix = prefix, .skip = &skipped, .skip_count = skipped != NULL)));
    return dict;
}

/* ---- Files ---- */

TEST(a_wrapped_checkpoint_shows_its_counts) {
    bx_module *saved = new_model("lenet", 5);
    const char *first = bx_module_paths(saved, BX_ROLE_PARAMETER)[0];
    bx_dict *dict = state_of(saved, "model.net.", NULL);
    bx_dict_set(dict, "loss.weight", VECTOR(device, 1, 2));
    bx_module *model = scoped(bx_model_load("lenet", BX_OPTS(model, .weights = write_weights("a", dict))));
    assert_same(model, saved, first);
    assert_int_equal(bx_config_class_count(bx_model_config(model)), 5);

    dict = state_of(saved, "student.", NULL);
    assert_ok(bx_module_store(scoped(bx_model_new("lenet", NULL)), dict,
                              BX_OPTS(module_state, .prefix = "teacher.")));
    const char *both = write_weights("b", dict);
    assert_unbuilt(bx_model_load("lenet", BX_OPTS(model, .weights = both)), BX_ERROR_FORMAT, "'student.'",
                   "'teacher.'");
    assert_same(scoped(bx_model_load("lenet", BX_OPTS(model, .weights = both, .prefix = "student"))), saved,
                first);
    assert_unbuilt(bx_model_load("lenet", BX_OPTS(model, .weights = both, .prefix = "pupil.")),
                   BX_ERROR_FORMAT, "no key that starts with 'pupil.'");
}

TEST(a_new_classifier_needs_no_head_and_passes_over_another) {
    static const char name[] = "mobilenetv2_050";
    bx_module *saved = new_model(name, 5);
    const char *headless = write_weights("headless", state_of(saved, "", "classifier"));
    assert_same(scoped(bx_model_load(name, BX_OPTS(model, .weights = headless, .new_classifier = true))),
                saved, "conv_stem.weight");
    assert_unbuilt(bx_model_load(name, BX_OPTS(model, .weights = headless)), BX_ERROR_FORMAT,
                   "missing: classifier.weight");

    bx_dict *dict = state_of(saved, "", "classifier");
    bx_dict_set(dict, "norm.weight", bx_ones(BX_SHAPE(8), NULL));
    const char *stray = write_weights("stray", dict);
    assert_unbuilt(bx_model_load(name, BX_OPTS(model, .weights = stray, .classes = 2)), BX_ERROR_FORMAT,
                   "unused: norm.weight");
    dict = bx_read_weights(stray, NULL);
    bx_dict_set(dict, "hidden.weight", bx_ones(BX_SHAPE(8, 1280), NULL));
    bx_dict_set(dict, "out.weight", bx_ones(BX_SHAPE(3, 8), NULL));
    const char *other = write_weights("other", dict);
    assert_same(scoped(bx_model_load(name, BX_OPTS(model, .weights = other, .classes = 2))), saved,
                "conv_stem.weight");
    assert_unbuilt(bx_model_load(name, BX_OPTS(model, .weights = other)), BX_ERROR_FORMAT, "hidden.weight");
}

TEST(train_takes_weights_with_no_head_or_another) {
    bx_module *saved = new_model("lenet", 5);
    char head[64];
    size_t last = bx_module_parameters(saved).count - 1;
    const char *bias = bx_module_paths(saved, BX_ROLE_PARAMETER)[last];
    (void)snprintf(head, sizeof head, "%.*s", (int)(strrchr(bias, '.') - bias), bias);
    bx_dict *dict = state_of(saved, "model.", head);
    bx_dict_set(dict, "model.mine.weight", bx_module_variable(bx_model_classifier(saved), "weight"));
    const char *files[] = {write_weights("none.safetensors", state_of(saved, "", head)),
                           write_weights("other.safetensors", dict)};
    for (int i = 0; i < 12; i++) {
        char name[32];
        (void)snprintf(name, sizeof name, "data/%d/%d.png", i % 2, i);
        bx_tensor *image = bx_full(BX_SHAPE(8, 8, 3), 20 * i, BX_OPTS(tensor, BX_U8));
        assert_ok(bx_write_image(put_text(name, ""), image, NULL));
    }
    for (size_t i = 0; i < BXI_COUNT(files); i++) {
        assert_int_equal(BORAX("train", "--model", "lenet", "--weights", files[i], "--data", "data", "--out",
                               "out", "--epochs", "1", "--freeze", "--overwrite", "--eager")
                             .status,
                         0);
        assert_same(scoped(bx_model_load(test_temporary_path("out"), NULL)), saved,
                    bx_module_paths(saved, BX_ROLE_PARAMETER)[0]);
    }
}

TEST(torchvisions_densenet_keys_are_understood) {
    bx_dict *dict = bx_dict_new();
    bx_dict_set(dict, "features.denseblock1.denselayer1.norm.1.weight", bx_zeros(BX_SHAPE(3), NULL));
    bx_dict_set(dict, "features.denseblock4.denselayer16.conv.2.weight", bx_zeros(BX_SHAPE(4), NULL));
    assert_unbuilt(bx_model_load("densenet121", BX_OPTS(model, .weights = write_weights("a", dict))),
                   BX_ERROR_FORMAT, "denselayer1.norm1.weight is [3] instead of [64]",
                   "denselayer16.conv2.weight is [4]");
}

/* Each tensor goes to one of two shards, in turn. */
static void write_shards(bx_module *model, const char *folder, const char *index) {
    char text[4096] = "{\"metadata\": {}, \"weight_map\": {", name[256];
    bx_dict *shards[] = {bx_dict_new(), bx_dict_new()};
    bx_list variables = bx_module_parameters(model);
    for (size_t i = 0; i < variables.count; i++) {
        const char *path = bx_module_paths(model, BX_ROLE_PARAMETER)[i];
        bx_dict_set(shards[i % 2], path, variables.items[i]);
        (void)snprintf(text + strlen(text), sizeof text - strlen(text), "\"%s\": \"part%zu\"%s", path, i % 2,
                       i + 1 < variables.count ? ", " : "}}");
    }
    for (int i = 0; i < 2; i++) {
        (void)snprintf(name, sizeof name, "%s/part%d", folder, i);
        write_weights(name, shards[i]);
    }
    (void)snprintf(name, sizeof name, "%s/%s", folder, index);
    put_text(name, text);
}

#define LENET_CONFIG "{\"architecture\": \"lenet\", \"num_classes\": 5, \"input_size\": [1, 28, 28]}"

TEST(a_folder_may_hold_shards_or_a_pytorch_file) {
    bx_module *saved = new_model("lenet", 5);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 1, 28, 28), 1), *expected = bx_forward(saved, x);
    const char *folder = test_temporary_path("m");
    put_text("m/config.json", LENET_CONFIG);
    write_weights("m/pytorch_model.bin", state_of(saved, "", NULL));
    assert_identical(bx_forward(scoped(bx_model_load(folder, NULL)), x), expected);

    put_text("m/pytorch_model.bin", "not the one that is read");
    write_shards(saved, "m", "model.safetensors.index.json");
    assert_identical(bx_forward(scoped(bx_model_load(folder, NULL)), x), expected);
    require(rename(test_temporary_path("m/part0"), test_temporary_path("m/part1")) == 0);
    assert_unbuilt(bx_model_load(folder, NULL), BX_ERROR_FILE, "part0");
}

static bx_status status_of_index(const char *text) {
    bx_dict *dict = bx_read_weights(put_text("index.json", text), NULL);
    bx_dict_free(dict);
    return dict ? BX_OK : bx_last_status();
}

TEST(an_index_names_only_whole_files_beside_it) {
    write_weights("empty", bx_dict_new());
    assert_error(status_of_index("{\"weight_map\": {\"w\": \"../empty\"}}"), BX_ERROR_FORMAT, "beside it");
    assert_error(status_of_index("{\"weight_map\": {\"w\": \"empty\"}}"), BX_ERROR_FORMAT, "lacks \"w\"");
    assert_error(status_of_index("{\"weight_map\": {\"w\": \"index.json\"}}"), BX_ERROR_FORMAT,
                 "is an index");
    assert_error(status_of_index(LENET_CONFIG), BX_ERROR_FORMAT, "no \"weight_map\"");
    char many[20000] = "{\"weight_map\": {";
    for (int i = 0; i <= 1024; i++)
        (void)snprintf(many + strlen(many), sizeof many - strlen(many), "\"%d\":\"%d\"%s", i, i,
                       i < 1024 ? "," : "}}");
    assert_error(status_of_index(many), BX_ERROR_UNSUPPORTED, "limit of 1024 files");
}

/* ---- The layout of transformers. `scripts/parity transformers` compares the values. ---- */

static void set_as(bx_dict *dict, bx_tensor *value, const char *layer, int block, const char *variable) {
    char holder[32] = "", key[160];
    if (block >= 0) (void)snprintf(holder, sizeof holder, "encoder.layer.%d.", block);
    (void)snprintf(key, sizeof key, "vit.%s%s.%s", holder, layer, variable);
    assert_ok(bx_dict_set(dict, key, value));
}

static bx_dict *as_transformers_vit(bx_module *model) {
    static const char *const layers[][2] = {{"norm1", "layernorm_before"},
                                            {"norm2", "layernorm_after"},
                                            {"attn.proj", "attention.output.dense"},
                                            {"mlp.fc1", "intermediate.dense"},
                                            {"mlp.fc2", "output.dense"}};
    static const char *const parts[] = {"attention.attention.query", "attention.attention.key",
                                        "attention.attention.value"};
    static const char *const variables[] = {"weight", "bias"};
    bx_dict *dict = bx_dict_new();
    set_as(dict, bx_module_variable(model, "cls_token"), "embeddings", -1, "cls_token");
    set_as(dict, bx_module_variable(model, "pos_embed"), "embeddings", -1, "position_embeddings");
    for (const char *const *name = variables; name < variables + 2; name++) {
        set_as(dict, bx_module_variable(bx_module_child(model, "patch_embed.proj"), *name),
               "embeddings.patch_embeddings.projection", -1, *name);
        set_as(dict, bx_module_variable(bx_module_child(model, "norm"), *name), "layernorm", -1, *name);
        bx_dict_set(dict, name == variables ? "classifier.weight" : "classifier.bias",
                    bx_module_variable(bx_model_classifier(model), *name));
        for (int i = 0; i < 12; i++) {
            char path[32];
            (void)snprintf(path, sizeof path, "blocks.%d", i);
            bx_module *block = bx_module_child(model, path);
            bx_tensor *thirds[3];
            bx_split(bx_module_variable(bx_module_child(block, "attn.qkv"), *name), 0, NULL, thirds, 3);
            for (int k = 0; k < 3; k++) set_as(dict, thirds[k], parts[k], i, *name);
            for (size_t k = 0; k < BXI_COUNT(layers); k++)
                set_as(dict, bx_module_variable(bx_module_child(block, layers[k][0]), *name), layers[k][1], i,
                       *name);
        }
    }
    return dict;
}

#define TINY_VIT                                                                                             \
    "\"model_type\": \"vit\", \"hidden_size\": 192, \"num_attention_heads\": 3, \"image_size\": 32"

DEVICE_TEST(a_vit_of_transformers_loads_with_its_labels_and_preprocessing) {
    bx_module *saved = new_model("vit_tiny_patch16_224", 2);
    const char *folder = test_temporary_path("vit"), *again = test_temporary_path("again");
    write_weights("vit/model.safetensors", as_transformers_vit(saved));
    put_text("vit/config.json",
             "{" TINY_VIT ", \"layer_norm_eps\": 0.01, \"id2label\": {\"1\": \"b\", \"0\": \"a\"}}");
    bx_module *model = scoped(bx_model_load(folder, NULL));
    assert_same(model, saved, "blocks.11.attn.qkv.weight");
    assert_string_equal(bx_config_label(bx_model_config(model), 1), "b");
    assert_true(is_assumed(model));

    put_text("vit/preprocessor_config.json", "{\"image_mean\": 0.25, \"image_std\": 2, \"size\": 48}");
    model = scoped(bx_model_load(folder, BX_OPTS(model, .device = device, .classes = 3)));
    assert_false(is_assumed(model));
    assert_true(preprocess_of(model).mean[2] == 0.25 && preprocess_of(model).height == 48);

    /* Its epsilon and its table of positions are saved with it. */
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 3, 48, 48), 1);
    assert_ok(bx_model_save(model, again, NULL));
    bx_module *reloaded = scoped(bx_model_load(again, BX_OPTS(model, .device = device)));
    assert_same(reloaded, saved, "pos_embed");
    assert_identical(bx_forward(reloaded, x), bx_forward(model, x));
    bx_tensor *small = VECTOR(device, 0.1, -0.1);
    assert_elements(
        bx_slice(bx_forward(bx_module_child(reloaded, "norm"), bx_tile(small, BX_SHAPE(96))), 0, 0, 1, 1),
        0.70710678);
}

static bx_module *from_config(const char *text) {
    put_text("config.json", text);
    return bx_model_new(test_temporary_path(""), BX_OPTS(model, .uninitialized = true));
}

TEST(a_config_of_transformers_names_a_zoo_model_or_what_differs) {
    bx_module *model =
        scoped(from_config("{\"model_type\": \"dinov2\", \"hidden_size\": 384, \"num_attention_heads\": 6, "
                           "\"image_size\": 518, \"architectures\": [\"Dinov2Model\"]}"));
    assert_string_equal(bx_module_kind(model), "vit_small_patch14_dinov2");
    assert_int_equal(bx_dim(bx_module_variable(model, "pos_embed"), 1), 1370);
    assert_null(bx_model_classifier(model));
    assert_string_equal(
        bx_module_kind(scoped(
            from_config("{\"model_type\": \"resnet\", \"depths\": [3, 4, 6, 3], \"hidden_sizes\": [64]}"))),
        "resnet34");
    assert_unbuilt(from_config("{\"model_type\": \"swin\"}"), BX_ERROR_UNSUPPORTED, "\"swin\"", "ONNX");
    assert_unbuilt(from_config("{\"model_type\": \"vit\", \"num_attention_heads\": 8}"), BX_ERROR_UNSUPPORTED,
                   "heads");
    assert_unbuilt(from_config("{" TINY_VIT ", \"hidden_act\": \"relu\"}"), BX_ERROR_UNSUPPORTED,
                   "hidden_act");
    assert_unbuilt(from_config("{\"model_type\": \"resnet\", \"downsample_in_bottleneck\": true}"),
                   BX_ERROR_UNSUPPORTED, "downsample_in_bottleneck");
    assert_unbuilt(from_config("{\"model_type\": \"resnet\", \"downsample_in_bottleneck\": \"True\"}"),
                   BX_ERROR_FORMAT, "downsample_in_bottleneck", "true or false");
    assert_unbuilt(from_config("{\"model_type\": \"resnet\", \"depths\": [3, \"4\", 6, 3]}"), BX_ERROR_FORMAT,
                   "\"depths\"", "whole numbers");
    assert_unbuilt(from_config("{\"model_type\": \"vit\", \"num_hidden_layers\": \"12\"}"), BX_ERROR_FORMAT,
                   "\"num_hidden_layers\"", "whole number");
}

TEST(a_damaged_config_beside_weights_is_an_error_and_a_strangers_is_passed_over) {
    put_text("run/config.json", "{\"learning_rate\": 0.1}");
    write_weights("run/model.safetensors", state_of(new_model("lenet", 5), "", NULL));
    const bx_model_opts *opts = BX_OPTS(model, .weights = test_temporary_path("run/model.safetensors"));
    assert_ok(bx_module_check(scoped(bx_model_load("lenet", opts))));
    put_text("run/config.json", "{\"architecture\": \"lenet\", \"mean\": [0.5],}");
    assert_unbuilt(bx_model_load("lenet", opts), BX_ERROR_FORMAT, "config.json", "not valid JSON");
    put_text("run/config.json", "{\"architecture\": \"lenet\", \"mean\": \"0.5\"}");
    assert_unbuilt(bx_model_load("lenet", opts), BX_ERROR_FORMAT, "config.json", "\"mean\"");
}

/* ---- The hub ---- */

#define CACHED(repository, file) "home/hub/models--" repository "/snapshots/" MOCK_COMMIT "/" file

TEST(a_cache_that_timm_filled_needs_no_config_and_no_request) {
    mock_hub hub = {{{404}}};
    start_hub(&hub);
    bx_module *saved = new_model("mobilenetv2_050", 5);
    put_text("home/hub/models--timm--mobilenetv2_050.lamb_in1k/refs/main", MOCK_COMMIT);
    write_weights(CACHED("timm--mobilenetv2_050.lamb_in1k", "model.safetensors"), state_of(saved, "", NULL));
    bx_module *model = scoped(bx_model_load("timm/mobilenetv2_050.lamb_in1k", NULL));
    assert_same(model, saved, "classifier.weight");
    assert_same(scoped(bx_model_load("hf-hub:timm/mobilenetv2_050.lamb_in1k", NULL)), saved,
                "classifier.weight");
    assert_true(hub.count == 0 && !is_assumed(model));

    /* Of a tag that the zoo does not know, only the hub could tell. */
    put_text("home/hub/models--timm--mobilenetv2_050.new/refs/main", MOCK_COMMIT);
    write_weights(CACHED("timm--mobilenetv2_050.new", "pytorch_model.bin"), state_of(saved, "", NULL));
    assert_true(is_assumed(scoped(bx_model_load("mobilenetv2_050.new", NULL))));
    assert_unbuilt(bx_model_load("legacy_xception", NULL), BX_ERROR_UNSUPPORTED,
                   "no published weights on the hub");
    assert_int_equal(hub.count, 1);
    mock_hub_stop(&hub);

    bx_preprocess_opts tagged =
        preprocess_of(scoped(bx_model_new("resnet18.tv_in1k", BX_OPTS(model, .uninitialized = true))));
    assert_true(tagged.interpolation == BX_FILTER_BILINEAR && tagged.crop_pct == 0.875);
}

static void sha256_text(const char *bytes, size_t size, char text[BXI_SHA256_DIGITS + 1]) {
    uint8_t digest[BXI_SHA256_DIGITS / 2] = {0};
#if BORAX_HAVE_NETTLE
    struct sha256_ctx state;
    sha256_init(&state);
    sha256_update(&state, size, (const uint8_t *)bytes);
    sha256_digest(&state, sizeof digest, digest);
#else
    (void)bytes, (void)size;
#endif
    for (size_t i = 0; i < sizeof digest; i++) (void)snprintf(text + 2 * i, 3, "%02x", digest[i]);
}

/* The answers to the request for a file's description, and to the one for its bytes. */
static void serve(mock_answer *answers, const char *name) {
    enum {
        HEADER_BYTES = 256
    };
    char hash[BXI_SHA256_DIGITS + 1], *headers = bxi_scope_alloc(HEADER_BYTES, 1);
    size_t size = 0;
    const char *body = file_contents(test_temporary_path(name), &size);
    require(headers);
    sha256_text(body, size, hash);
    (void)snprintf(headers, HEADER_BYTES, COMMIT_HEADER "ETag: \"%s\"\r\n", hash);
    answers[0] = answers[1] = (mock_answer){.headers = headers, .body = body, .body_size = size};
}

TEST(a_repository_is_asked_for_each_form_of_weights) {
    test_needs("NETTLE");
    bx_module *saved = new_model("lenet", 5);
    put_text("served/config.json", LENET_CONFIG);
    write_shards(saved, "served", "index");
    mock_hub hub = {{[2] = {404}, [3] = {404}, [4] = {404}, [11] = {404}}};
    serve(&hub.script[0], "served/config.json");
    serve(&hub.script[5], "served/index");
    serve(&hub.script[7], "served/part0");
    serve(&hub.script[9], "served/part1");
    start_hub(&hub);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(1, 1, 28, 28), 1);
    for (int cached = 0; cached < 2; cached++)
        assert_identical(bx_forward(scoped(bx_model_load("owner/net", NULL)), x), bx_forward(saved, x));
    require(hub.count == 11 && asked(&hub, 5, "/owner/net/resolve/main/pytorch_model.bin.index.json "));
    assert_unbuilt(bx_model_load("runs/typo", NULL), BX_ERROR_NETWORK, "no folder runs/typo",
                   "no repository runs/typo");
    mock_hub_stop(&hub);
}

TEST(the_larger_imagenets_have_names) {
    static const struct {
        int64_t classes, index;
        const char *label;
    } rows[] = {{21843, 0, "organism, being"},
                {11821, 11820, "knothole"},
                {11221, 11220, "knothole"},
                {21841, 21840, "knothole"},
                {21843, 21842, "knothole"}};
    for (size_t i = 0; i < BXI_COUNT(rows); i++) {
        bx_config *config = bx_config_new("resnet50", rows[i].classes);
        assert_string_equal(bx_config_label(config, rows[i].index), rows[i].label);
        bx_config_free(config);
    }
}
