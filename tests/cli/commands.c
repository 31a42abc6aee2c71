/* The borax program, run as a user runs it. */
#include "cli/program.h"

#include "base/file.h"
#include "nn/modules.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void write_text(const char *name, const char *text) {
    assert_ok(bxi_file_write(test_temporary_path(name), text, strlen(text)));
}

static void write_array(const char *name, bx_tensor *x) {
    assert_ok(bx_write_npy(test_temporary_path(name), x, NULL));
}

static bx_tensor *read_array(const char *name) {
    return bx_read_npy(test_temporary_path(name), NULL);
}

/* A resnet18 for small images, in the folder "model". */
static bx_module *save_model(void) {
    bx_module *model =
        scoped(bx_model_new("resnet18", BX_OPTS(model, .classes = 3, .height = 32, .width = 32)));
    assert_ok(bx_config_set_labels(bx_model_config(model), (const char *[]){"cat", "\"dog\"\n", "émeu"}, 3));
    assert_ok(bx_model_save(model, test_temporary_path("model"), NULL));
    return model;
}

static bx_tensor *write_photo(const char *name, uint64_t seed) {
    test_needs("PNG");
    bx_tensor *image = host_upload(host_random(BX_SHAPE(40, 50, 3), 0, 256, seed), BX_U8, BX_CPU);
    assert_ok(bx_write_image(test_temporary_path(name), image, NULL));
    return image;
}

TEST(every_command_has_help) {
    const char *names[] = {"devices", "models", "classify", "run", "inspect", "convert", "export"};
    for (size_t i = 0; i < sizeof names / sizeof names[0]; i++) {
        assert_prints(BORAX("--help"), "Commands:", names[i]);
        assert_prints(BORAX(names[i], "--help"), "Usage: borax", names[i], "--device");
    }
    assert_prints(BORAX("help", "run"), "--grad NAME");
    assert_prints(BORAX("--version"), bx_version());
}

TEST(wrong_usage_has_status_2) {
    assert_int_equal(run_program("borax", (const char *[]){NULL}).status, 2);
    assert_fails(BORAX("clasify"), 2, "'clasify'");
    assert_fails(BORAX("classify"), 2, "IMAGE_OR_FOLDER");
    assert_fails(BORAX("classify", "--topp", "1", "a.png"), 2, "'--topp'", "borax classify --help");
    assert_fails(BORAX("classify", "a.png", "--top"), 2, "--top needs a value");
    assert_fails(BORAX("classify", "--top=0", "a.png"), 2, "at least 1");
    assert_fails(BORAX("classify", "--top", "2x", "a.png"), 2, "'2x'");
    assert_fails(BORAX("classify", "--json=yes", "a.png"), 2, "takes no value");
    assert_fails(BORAX("devices", "--device", "gpu"), 2, "'gpu'");
    assert_fails(BORAX("devices", "--precision", "f8"), 2, "'f8'");
    assert_fails(BORAX("devices", "extra"), 2, "'extra'");
    assert_fails(BORAX("run", "resnet18", "--input", "x.npy"), 2, "--out");
    assert_fails(BORAX("convert", "a.npy", "b.txt"), 2, "b.txt");
    assert_fails(BORAX("convert", "a.doc", "b.npy"), 2, "a.doc");
}

TEST(devices_and_models_are_listed) {
    assert_prints(BORAX("devices"), "cpu ", bx_device_count(BX_DEVICE_CUDA) ? "cuda:0" : "unusable: ");
    assert_prints(BORAX("devices", "--json"), "{\"device\": \"cpu\", \"usable\": true");
    assert_fails(BORAX("classify", "--device", "cuda:63", "a.png"), 1, "cuda:63");
    assert_prints(BORAX("models", "vgg"), "vgg19_bn", "143.67 M", "3x224x224", "tv_in1k");
    assert_prints(BORAX("models", "--json", "resnet18"),
                  "\"parameters\": 11689512, \"input_size\": [3, 224, 224]");
    assert_fails(BORAX("models", "zzz"), 1, "'zzz'");
}

TEST(a_model_that_cannot_be_had_gets_one_line) {
    assert_fails(BORAX("classify", "a.png"), 1, "timm/resnet50.a1_in1k", "--weights");
    assert_fails(BORAX("classify", "--model", "resnet81", "a.png"), 1, "did you mean");
    assert_fails(BORAX("classify", "--weights", "absent.safetensors", "a.png"), 1, "absent.safetensors");
    write_text("damaged.safetensors", "not weights at all");
    assert_fails(BORAX("classify", "--weights", "damaged.safetensors", "a.png"), 1, "damaged.safetensors");
    assert_ok(bx_module_save(ready(bx_nn_dense(2, 2, NULL), device), test_temporary_path("other.safetensors"),
                             NULL));
    assert_fails(BORAX("classify", "--weights", "other.safetensors", "a.png"), 1, "missing: conv1.weight",
                 "unused: weight");
}

DEVICE_TEST(classify_reports_each_image_and_names_the_unreadable) {
    bx_module *model = save_model();
    assert_ok(bxi_make_folders(test_temporary_path("photos/deep")));
    assert_ok(bxi_make_folders(test_temporary_path("empty")));
    bx_tensor *photo = write_photo("photos/a.png", 1);
    write_photo("photos/deep/\"b\"\xff.png", 2);
    write_text("photos/cut.jpg", "\xff\xd8\xff");
    const char *on = bx_device_name(device);

    outcome result = BORAX("classify", "--device", on, "--model", "model", "--json", "--top", "9", "photos",
                           "absent.png", "empty");
    assert_int_equal(result.status, 1);
    assert_int_equal(count_lines(result.out), 2);
    assert_int_equal(count_lines(result.err), 3);
    assert_true(strstr(result.err, "photos/cut.jpg") && strstr(result.err, "absent.png") &&
                strstr(result.err, "empty"));
    assert_non_null(
        strstr(result.out, "{\"file\": \"photos/deep/\\\"b\\\"\ufffd.png\", \"top\": [{\"index\": "));
    assert_non_null(strstr(result.out, "\"index\": 1, \"label\": \"\\\"dog\\\"\\n\", \"probability\": "));

    bx_preprocess_opts preprocess = {sizeof preprocess};
    bx_config_preprocess(bx_model_config(model), &preprocess);
    bx_tensor *probabilities =
        bx_softmax(bx_forward(model, bx_unsqueeze(bx_preprocess(photo, &preprocess), 0)), 1);
    const char *at = result.out;
    host_array expected = host_read(probabilities);
    double previous = 1;
    for (int i = 0; i < 3; i++) {
        require((at = strstr(at, "\"index\": ")));
        long index = strtol(at + strlen("\"index\": "), NULL, 10);
        require(index < 3 && (at = strstr(at, "\"probability\": ")));
        double probability = strtod(at + strlen("\"probability\": "), NULL);
        assert_float_equal(probability, expected.at[index], 1e-4);
        assert_true(probability <= previous);
        previous = probability;
    }

    result =
        BORAX("classify", "photos/a.png", "--model=model", "--top=3", "--precision", "bf16", "--device", on);
    assert_prints(result, "photos/a.png\n", "%  émeu\n", "%  \"dog\"?\n");
    assert_string_equal(result.err, "");
}

DEVICE_TEST(run_writes_outputs_and_gradients) {
    bx_module *model = save_model();
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(2, 3, 33, 32), 1);
    write_array("x=1.npy", x);
    bx_module_to_dtype(model, BX_F64);
    x = bx_cast(x, BX_F64);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bx_forward(model, x), *dx = bx_grad(bx_backward(tape, bx_sum(y, NULL)), x);
    const char *on = bx_device_name(device);

    assert_prints(BORAX("run", "model", "--device", on, "--input", "input=x=1.npy", "--out", "a/b",
                        "--precision", "f64", "--grad", "input", "fc.bias"),
                  "a/b/output0.npy  [2, 3]", "a/b/grad_input.npy");
    check_matches(__FILE__, __LINE__, "output", read_array("a/b/output0.npy"), host_read(y), 1e-9);
    check_matches(__FILE__, __LINE__, "gradient", read_array("a/b/grad_input.npy"), host_read(dx), 1e-9);
    assert_elements(read_array("a/b/grad_fc.bias.npy"), 2, 2, 2);

    assert_prints(BORAX("run", "--input", "x=1.npy", "resnet18", "--weights", "model/model.safetensors",
                        "--out", "c", "--device", on, "--profile"),
                  "launches", "\nconv ", "\ntotal ");
    assert_int_equal(bx_dtype_of(read_array("c/output0.npy")), BX_F32);
    check_matches(__FILE__, __LINE__, "output", read_array("c/output0.npy"), host_read(y), 1e-4);
}

TEST(run_explains_wrong_inputs_and_writes_nothing) {
    save_model();
    write_array("x.npy", bx_zeros(BX_SHAPE(1, 3, 8, 8), NULL));
    write_array("flat.npy", VECTOR(device, 1, 2));
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "image=x.npy"), 1, "no input 'image'",
                 "are input");
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "x.npy", "x.npy"), 1, "2 inputs");
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "absent.npy"), 1, "absent.npy");
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "flat.npy", "--grad", "input"), 1,
                 "[N, 3, height, width], not [2]");
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "x.npy", "--grad", "fc.wieght"), 1,
                 "'fc.wieght'");
    write_array("pixels.npy", bx_zeros(BX_SHAPE(1, 3, 8, 8), BX_OPTS(tensor, BX_U8)));
    assert_fails(BORAX("run", "model", "--out", "out", "--input", "pixels.npy"), 1, "preprocessed floats");
    assert_fails(BORAX("run", "model", "--out", "x.npy/out", "--input", "x.npy"), 1, "x.npy/out");
    assert_int_not_equal(access(test_temporary_path("out"), F_OK), 0);
}

TEST(inspect_shows_ranges_and_layers) {
    write_array("x.npy", TENSOR(device, BX_SHAPE(2, 2), -1, NAN, 2, 5));
    write_array("none.npy", bx_zeros(BX_SHAPE(0, 3), BX_OPTS(tensor, .dtype = BX_BOOL)));
    assert_prints(BORAX("inspect", "x.npy"), "x.npy", "f32", "[2, 2]", " -1 ", " 5 ", "1 not finite");
    assert_prints(BORAX("inspect", "x.npy", "--json"),
                  "{\"name\": \"x.npy\", \"dtype\": \"f32\", \"shape\": [2, 2], \"min\": -1, \"max\": 5, "
                  "\"mean\": 2, \"non_finite\": 1}\n");
    assert_prints(BORAX("inspect", "none.npy", "--json"), "\"bool\", \"shape\": [0, 3], \"min\": null");
    assert_fails(BORAX("inspect", "absent.safetensors"), 1, "absent.safetensors");
    assert_prints(BORAX("inspect", "resnet50"), "layer4.2.conv3.weight", "layer4.2.conv3 ", "[1, 2048, 7, 7]",
                  "25557032");
    assert_prints(
        BORAX("inspect", "vgg19", "--json"),
        "{\"layer\": \"head.fc\", \"kind\": \"Dense\", \"shape\": [1, 1000], \"parameters\": 4097000}");
    save_model();
    assert_prints(BORAX("inspect", "model"), "mean\n", "fc.bias", "[1, 3, 32, 32]", "total ");
    assert_prints(BORAX("inspect", test_source_path("tests/data/weights/dtypes.safetensors")), "bf16", "bool",
                  "tensors: ");
}

TEST(convert_goes_by_extension) {
    write_text("table.csv", "a;b\r\n1,5;2\r\n3;-4\r\n");
    assert_prints(BORAX("convert", "table.csv", "table.npy"), "");
    assert_kind(read_array("table.npy"), BX_F64, device, BX_SHAPE(2, 2));
    assert_prints(BORAX("convert", "table.npy", "again.CSV"), "");
    assert_elements(bx_read_csv(test_temporary_path("again.CSV"), NULL, NULL), 1.5, 2, 3, -4);

    write_text("bad.csv", "1,2\n3,x\n");
    assert_fails(BORAX("convert", "bad.csv", "table.npy"), 1, "line 2", "column 2");
    assert_elements(read_array("table.npy"), 1.5, 2, 3, -4);

    bx_tensor *photo = write_photo("photo.png", 1);
    assert_prints(BORAX("convert", "photo.png", "photo.npy"), "");
    assert_kind(read_array("photo.npy"), BX_U8, device, BX_SHAPE(40, 50, 3));
    assert_identical(read_array("photo.npy"), photo);
    assert_fails(BORAX("convert", "photo.npy", "photo.csv"), 1, "[40, 50, 3]");
}

TEST(convert_turns_a_checkpoint_into_safetensors) {
    const char *checkpoint = test_source_path("tests/data/weights/views.pt");
    assert_prints(BORAX("convert", checkpoint, "out.safetensors"), "");
    bx_dict *before = bx_read_weights(checkpoint, NULL),
            *after = bx_read_safetensors(test_temporary_path("out.safetensors"), NULL);
    assert_true(bx_dict_count(before) > 0 && bx_dict_count(after) == bx_dict_count(before));
    for (size_t i = 0; i < bx_dict_count(before); i++)
        assert_identical(bx_dict_get(after, bx_dict_name(before, i)),
                         bx_dict_get(before, bx_dict_name(before, i)));
    bx_dict_free(before);
    bx_dict_free(after);
}

TEST(the_vgg19_example_runs_on_the_best_device) {
    assert_prints(run_program("example-vgg19", (const char *[]){NULL}), "143667240 parameters",
                  bx_device_name(bx_device_best()), "[1, 5]");
}
