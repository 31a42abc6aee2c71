/* How `classify` and `eval` prepare images for an ONNX model, and read its outputs. */
#include "cli/program.h"
#include "io/made.h"

#include "base/file.h"

#include <borax/borax.h>

#include <math.h>
#include <stdlib.h>

/* Field numbers of onnx.proto. */
enum {
    NODE_INPUT = 1,
    NODE_OUTPUT = 2,
    NODE_OPERATOR = 4,
    GRAPH_NODE = 1,
    GRAPH_INPUT = 11,
    GRAPH_OUTPUT = 12,
    MODEL_GRAPH = 7,
    MODEL_METADATA = 14
};

static void add_text(bxi_text *message, unsigned number, const char *text) {
    bxi_text part = {0};
    bxi_text_printf(&part, "%s", text);
    add_field(message, number, &part);
}

typedef struct recipe {
    int channels;
    const char
        *operators[5];       /* "Div 2 4" reads the second and the fourth value; a bare name reads the last */
    const char *key, *value; /* of the metadata */
    const char *path;
} recipe;

static void add_node(bxi_text *graph, const char *text, size_t last) {
    bxi_text node = {0}, name = {0};
    char *inputs = strchr(text, ' ');
    bxi_text_append(&name, text, strcspn(text, " "));
    add_field(&node, NODE_OPERATOR, &name);
    if (!inputs) add_name(&node, NODE_INPUT, "v", last);
    while (inputs && *inputs) add_name(&node, NODE_INPUT, "v", strtoul(inputs, &inputs, 10));
    add_name(&node, NODE_OUTPUT, "v", last + 1);
    add_field(graph, GRAPH_NODE, &node);
}

/* The mean of each channel of [N, channels, 4, 4], which is value 2, and then the recipe's operators. */
static void write_model(recipe how) {
    test_needs("ONNX");
    bxi_text graph = {0}, part = {0}, model = {0};
    size_t last = 0;
    add_node(&graph, "GlobalAveragePool", last++);
    add_node(&graph, "Flatten", last++);
    for (const char *const *name = how.operators; *name; name++) add_node(&graph, *name, last++);
    add_name(&part, 1, "v", 0);
    bxi_text_printf(&part, "\x12\x17\x0a\x15\x08\1\x12\x11\x0a\3\x12\1N\x0a\2\x08%c\x0a\2\x08\4\x0a\2\x08\4",
                    how.channels);
    add_field(&graph, GRAPH_INPUT, &part);
    add_name(&part, 1, "v", last);
    add_field(&graph, GRAPH_OUTPUT, &part);
    ADD(&model, "\x08\x08\x42\2\x10\x0d");
    add_field(&model, MODEL_GRAPH, &graph);
    if (how.key) {
        add_text(&part, 1, how.key);
        add_text(&part, 2, how.value);
        add_field(&model, MODEL_METADATA, &part);
    }
    put_file(how.path ? how.path : "m.onnx", model.data, model.length);
    free(model.data);
}

static void write_plain_image(const char *name, double red, double green, double blue) {
    test_needs("PNG");
    bx_tensor *pixel = bx_cast(VECTOR(BX_CPU, red, green, blue), BX_U8);
    assert_ok(bx_write_image(put_text(name, ""), bx_broadcast(pixel, BX_SHAPE(6, 6, 3)), NULL));
}

static double number_after(outcome result, const char *text, const char *key) {
    const char *at = strstr(result.out, text);
    if (result.status || !at)
        test_fail("status %d, and no %s in: %s%s", result.status, text, result.out, result.err);
    require((at = strstr(at, key)));
    return strtod(at + strlen(key), NULL);
}

static double first_probability(outcome result) {
    return number_after(result, "\"index\": 0", "\"probability\": ");
}

static double sigmoid(double x) {
    return 1 / (1 + exp(-x));
}

/* Black becomes -4, and white 4. */
#define PLAIN "--mean", "0.5", "--std", "0.125", "--crop-mode", "squash", "--json"

DEVICE_TEST(one_output_is_one_probability) {
    write_plain_image("set/absent/a.png", 0, 0, 0);
    write_plain_image("set/present/a.png", 255, 255, 255);
    const char *on = bx_device_name(device);
    const recipe models[] = {{1}, {1, {"Sigmoid"}}};
    for (size_t i = 0; i < BXI_COUNT(models); i++) {
        write_model(models[i]);
        outcome result = BORAX("classify", "--model", "m.onnx", "--device", on, PLAIN, "set/absent/a.png");
        assert_float_equal(first_probability(result), sigmoid(-4), 1e-6);
        assert_string_equal(result.err, "");
        result = BORAX("eval", "--model", "m.onnx", "--device", on, PLAIN, "--data", "set");
        assert_float_equal(number_after(result, "{", "\"top1\": "), 1, 0);
        assert_float_equal(number_after(result, "{", "\"loss\": "), -log(sigmoid(4)), 1e-5);
    }
}

TEST(the_graph_says_whether_outputs_are_probabilities) {
    write_plain_image("set/0/a.png", 255, 255, 0);
    double shared = 1 / (2 + exp(-8));
    const struct {
        recipe model;
        double probability;
    } cases[] = {
        {{3}, shared},
        {{3, {"Softmax", "Flatten"}}, shared},
        {{3, {"LogSoftmax"}}, shared},
        {{3, {"Softmax", "Softmax 2", "Mean 3 4"}}, shared},
        {{3, {"Exp", "ReduceSum", "Div 3 4"}}, shared},
        {{3, {"Sigmoid"}}, sigmoid(4)},
        {{3, .key = "problem_type", .value = "multi_label_classification"}, sigmoid(4)},
        {{3, {"Sigmoid", "Mul 2 3"}}, 1 / (2 + exp(-4 * sigmoid(-4) - 4 * sigmoid(4)))},
    };
    for (size_t i = 0; i < BXI_COUNT(cases); i++) {
        write_model(cases[i].model);
        assert_float_equal(first_probability(BORAX("classify", "--model", "m.onnx", PLAIN, "set")),
                           cases[i].probability, 1e-6);
        outcome result = BORAX("eval", "--model", "m.onnx", PLAIN, "--data", "set");
        assert_float_equal(number_after(result, "{", "\"loss\": "), -log(cases[i].probability), 1e-5);
    }
    /* These logits look like probabilities. */
    write_model((recipe){3});
    write_plain_image("red.png", 255, 0, 0);
    outcome result = BORAX("classify", "--model", "m.onnx", "--mean", "0", "--std", "1", "--json", "red.png");
    assert_float_equal(first_probability(result), M_E / (M_E + 2), 1e-6);
}

TEST(preprocessing_is_found_or_its_assumption_is_stated) {
    write_plain_image("a.png", 255, 0, 0);
    write_model((recipe){3, {"Sigmoid"}, .path = "onnx/m.onnx"});
#define CLASSIFY(...) BORAX("classify", "--model", "onnx/m.onnx", "--device", "cpu", "--json", __VA_ARGS__)
    outcome result = CLASSIFY("a.png");
    assert_float_equal(first_probability(result), sigmoid((1 - 0.485) / 0.229), 1e-6);
    assert_non_null(strstr(result.err, "--size 4x4 --mean 0.485,0.456,0.406"));

    put_text(
        "config.json",
        "{\"id2label\": {\"1\": \"green\", \"0\": \"red\", \"2\": \"blue\"}, \"mean\": [0], \"std\": [0.5]}");
    result = CLASSIFY("a.png");
    assert_prints(result, "\"index\": 0, \"label\": \"red\"");
    assert_float_equal(first_probability(result), sigmoid(2), 1e-6);
    assert_string_equal(result.err, "");

    put_text("onnx/preprocessor_config.json",
             "{\"do_normalize\": true, \"image_mean\": [0.5, 0.5, 0.5], \"image_std\": 0.5, \"size\": 224, "
             "\"resample\": 2.0}");
    assert_float_equal(first_probability(CLASSIFY("a.png")), sigmoid(1), 1e-6);
    write_model(
        (recipe){3, {"Sigmoid"}, "config", "{\"mean\": [51, 0, 0], \"std\": [51, 51, 51]}", "onnx/m.onnx"});
    assert_float_equal(first_probability(CLASSIFY("a.png")), sigmoid(4), 1e-6);
    assert_float_equal(first_probability(CLASSIFY("a.png", "--mean", "102/255,0,0")), sigmoid(3), 1e-6);

    assert_fails(CLASSIFY("a.png", "--mean", "127.5"), 2, "from 0 to 1");
    assert_fails(CLASSIFY("a.png", "--std", "1,1"), 2, "one number or three");
    put_text("onnx/preprocessor_config.json", "{\"image_mean\": ");
    assert_fails(CLASSIFY("a.png"), 1, "preprocessor_config.json", "line 1");
}
