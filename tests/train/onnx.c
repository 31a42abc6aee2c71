/* Fine-tuning an ONNX classifier. */
#include "cli/program.h"
#include "data_loading/images.h"
#include "nn/modules.h"

#define ON(device) "--device", bx_device_name(device), "--threads", "1"

TEST(a_saved_model_gives_the_results_of_the_imported_one) {
    const char *saved = test_temporary_path("saved.onnx");
    bx_module *model = scoped(bx_onnx_load(FIXTURE("onnx/external.onnx"), NULL));
    bx_list parameters = bx_module_parameters(model);
    require(parameters.count > 0);
    assert_ok(bx_assign(parameters.items[0], bx_add_scalar(parameters.items[0], 1)));
    assert_ok(bx_onnx_save(model, saved, NULL));
    bx_module *again = scoped(bx_onnx_load(saved, NULL));
    for (size_t i = 0; i < parameters.count; i++)
        assert_identical(bx_module_parameters(again).items[i], parameters.items[i]);
}

TEST(only_a_classifier_takes_a_new_head) {
    bx_module *model = scoped(bx_onnx_load(FIXTURE("onnx/classifier.onnx"), BX_OPTS(onnx, .classes = 7)));
    bx_module *head = scoped(bx_onnx_classifier(model));
    assert_int_equal(bx_module_parameters(head).count, 2);
    assert_int_equal(bx_dim(bx_module_variable(model, "new_head.weight"), 1), 7);
    assert_error(
        bx_module_check(scoped(bx_onnx_load(FIXTURE("onnx/reshape.onnx"), BX_OPTS(onnx, .classes = 7)))),
        BX_ERROR_UNSUPPORTED, "Gemm, MatMul or Conv");
}

DEVICE_TEST(a_tuned_model_serves_every_command_and_trains_on) {
    test_needs("ONNX");
    put_class("set/dark", 10, 60), put_class("set/light", 10, 190);
    outcome trained =
        BORAX("train", "--model", FIXTURE("onnx/classifier.onnx"), "--data", "set", "--out", "run",
              "--epochs", "3", "--lr", "0.02", "--mean", "0.5", "--std", "0.5", ON(device));
    assert_prints(trained, "epoch 3/3");
    assert_prints(BORAX("train", "--data", "set", "--out", "run", "--resume", "--epochs", "5", ON(device)),
                  "epoch 5/5");
    outcome scored = BORAX("eval", "--model", "run", "--data", "set", "--json", ON(device));
    assert_prints(scored, "\"top1\": 1,");
    assert_prints(BORAX("inspect", "run", ON(device)), "new_head.weight");

    /* The file alone has the weights, the labels and the preprocessing. */
    put_copy("run/model.onnx", "alone/tuned.onnx");
    outcome from_folder = BORAX("classify", "--model", "run", "set/light/0.png", "--json", ON(device));
    assert_prints(from_folder, "[{\"index\": 1, \"label\": \"light\"");
    assert_prints(BORAX("classify", "--model", "alone/tuned.onnx", "set/light/0.png", "--json", ON(device)),
                  from_folder.out);

    put_class("set/grey", 10, 125);
    assert_prints(BORAX("train", "--model", "run", "--data", "set", "--out", "run", "--overwrite", "--freeze",
                        "--epochs", "1", ON(device)),
                  "epoch 1/1");
    assert_prints(BORAX("classify", "--model", "run", "set/light/0.png", ON(device)), "grey");
}
