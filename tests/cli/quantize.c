/* borax quantize, and its folders as MODEL. */
#include "cli/program.h"

#include "io/files.h"
#include "nn/modules.h"

#include <sys/stat.h>
#include <unistd.h>

/* A small zoo model in the folder "model", and an empty folder "photos". */
static void save_model(void) {
    test_needs("PNG");
    bx_module *model =
        scoped(bx_model_new("resnet18", BX_OPTS(model, .classes = 5, .height = 32, .width = 32)));
    assert_ok(bx_model_save(model, test_temporary_path("model"), NULL));
    assert_int_equal(mkdir(test_temporary_path("photos"), S_IRWXU), 0);
}

static void save_photos(const char *stem, int count, double lowest, double highest) {
    for (int i = 0; i < count; i++) {
        char name[64];
        (void)snprintf(name, sizeof name, "photos/%s%d.png", stem, i);
        bx_tensor *photo =
            host_upload(host_random(BX_SHAPE(40, 40, 3), lowest, highest, (uint64_t)i), BX_U8, BX_CPU);
        assert_ok(bx_write_image(test_temporary_path(name), photo, NULL));
    }
}

#define QUANTIZE(model, out) BORAX("quantize", model, "--data", "photos", "--out", out, "--device", "cpu")

TEST(a_quantized_folder_is_smaller_and_serves_as_a_model) {
    save_model();
    save_photos("noise", 10, 0, 256);
    assert_prints(QUANTIZE("model", "int8"), "layers to int8", "other images");
    size_t small, full;
    file_contents(test_temporary_path("int8/model.safetensors"), &small);
    file_contents(test_temporary_path("model/model.safetensors"), &full);
    assert_in_range(small * 100 / full, 25, 30);
    assert_prints(BORAX("classify", "--model", "int8", "photos/noise0.png"), "%");
    assert_int_equal(QUANTIZE("int8", "twice").status, 1);
    assert_int_equal(QUANTIZE("model", "model").status, 1);
}

TEST(an_onnx_file_stays_quantized_when_exported_again) {
    test_needs("ONNX");
    save_model();
    save_photos("noise", 10, 0, 256);
    assert_prints(BORAX("export", "model", "floats.onnx"), "opset");
    assert_prints(QUANTIZE("floats.onnx", "int8"), "layers to int8");
    assert_prints(BORAX("export", "int8", "levels.onnx"), "opset");
    size_t small, full;
    file_contents(test_temporary_path("levels.onnx"), &small);
    file_contents(test_temporary_path("floats.onnx"), &full);
    assert_in_range(small * 100 / full, 25, 30);
}

TEST(useless_calibration_images_are_refused) {
    save_model();
    assert_fails(QUANTIZE("model", "int8"), 1, "no images");
    put_text("photos/broken.png", "not an image");
    assert_fails(QUANTIZE("model", "int8"), 1, "can be read");
    save_photos("grey", 4, 128, 128.1);
    assert_fails(QUANTIZE("model", "int8"), 1, "all one colour");
    assert_int_equal(access(test_temporary_path("int8/model.safetensors"), F_OK), -1);
}
