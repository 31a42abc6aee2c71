/* borax-bench as users run it. */
#include "cli/program.h"
#include "support/tensors.h"

#include <string.h>

#define BENCH(...)                                                                                           \
    run_program("borax-bench", (const char *const[]){"--device", bx_device_name(device), "--threads", "1",   \
                                                     "--seconds", "0.001", __VA_ARGS__, NULL})

static void run_small(bx_device device, const void *name) {
    assert_prints(BENCH("--small", name), name, "\"correct\": true");
}

__attribute__((constructor)) static void register_everyday_workloads(void) {
    static const char *const names[] = {
        "attention-fwd", "attention-train", "gpt2-train",        "bert-train", "lstm-train",
        "graph-train",   "warp-grad",       "argsort",           "top-k",      "cumsum",
        "unet-train",    "diffusion-train", "autoencoder-train", "mlp-train",  "volume-train"};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        test_register(__FILE__, names[i], TEST_EACH_DEVICE, run_small, names[i]);
}

DEVICE_TEST(a_workload_is_timed_checked_and_profiled) {
    outcome result = BENCH("--profile", "housing-step");
    assert_prints(result, "{\"workload\": \"housing-step\"", "\"ms\": ", "\"peak_mib\": ", "\"checked\": 3");
    assert_non_null(strstr(result.err, "roofline"));
    assert_fails(BENCH("nonsense"), 2, "nonsense");
    assert_fails(BENCH("--precision", "bf16", "cumsum"), 2, ".onnx");
}

DEVICE_TEST(a_single_op_runs_at_the_sizes_in_its_name) {
    assert_prints(BENCH("cross-entropy-grad:9x21:bf16"), "\"correct\": true", "\"checked\": 2");
    assert_prints(BENCH("mean-pool:1x8x5x7:nhwc"), "\"correct\": true", "\"checked\": 1");
    assert_fails(BENCH("softmax:9x21x3"), 2, "softmax:9x21x3");
    assert_prints(BENCH("--help"), "softmax:ROWSxLENGTH");
}

DEVICE_TEST(a_failure_does_not_stop_the_rest) {
    outcome result = BENCH("--small", "cumsum", "onnx-swin", "top-k");
    assert_int_equal(result.status, 1);
    assert_int_equal(count_lines(result.out), 2);
    assert_non_null(strstr(result.out, "top-k"));
    assert_non_null(strstr(result.err, "compare.py --export"));
}

TEST(asking_for_an_absent_gpu_fails) {
    test_set_environment("CUDA_VISIBLE_DEVICES", "");
    assert_fails(BENCH("--device", "cuda", "cumsum", "top-k"), 1, "cuda");
    assert_fails(run_program("borax-tests", (const char *const[]){"--device", "cuda", "top-k", NULL}), 1,
                 "--device cuda");
    assert_fails(run_program("borax-tests", (const char *const[]){"--device", "gpu", "top-k", NULL}), 2,
                 "gpu");
}

DEVICE_TEST(an_onnx_file_runs_on_given_arrays) {
    const char *model = test_source_path("tests/data/onnx/classifier.onnx");
    bx_dict *results = bx_read_safetensors(test_source_path("tests/data/onnx/results.safetensors"), NULL);
    assert_ok(bx_write_npy(test_temporary_path("x.npy"), bx_dict_get(results, "classifier.input"), NULL));
    bx_dict_free(results);
    test_needs("ONNX");
    assert_prints(BENCH(model, "--input", "x.npy"), "classifier.onnx", "\"correct\": true");
    assert_prints(BENCH(model, "--input", "x.npy", "--precision", "bf16"), "\"correct\": true");
    assert_fails(BENCH(model), 1, "needs --input");
    assert_fails(BENCH(model, "--input", "other=x.npy"), 1, "other=x.npy", "borax inspect");
}
