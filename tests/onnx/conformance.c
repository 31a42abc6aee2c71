/*
 * ONNX's own test cases, from Debian's libonnx-testdata or the folder in BORAX_ONNX_TESTS. Each passes or is
 * refused as unsupported. With BORAX_ONNX_REPORT set, each verdict is printed.
 */
#include "parts.h"
#include "support/tensors.h"

#if BORAX_HAVE_ONNX

#include "base/scope.h"
#include "core/shape.h"
#include "onnx/operator.h"
#include "onnx/proto.h"

#include <dirent.h>
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_PORTS = 16,
    /* Every shard starts processes and kernels of its own, so there are few. */
    NODE_SHARDS = 4,
};

typedef struct shard {
    const char *name, *folders[2];
    int index, count;
    size_t least_passed; /* of libonnx-testdata 1.12's cases, and so of any later release's */
    size_t cases;        /* in release 1.12. An earlier one has fewer, and the same share must pass */
} shard;

static const shard shards[] = {
    {"node_cases_1", {"node"}, .index = 0, .count = NODE_SHARDS, .least_passed = 211, .cases = 233},
    {"node_cases_2", {"node"}, .index = 1, .count = NODE_SHARDS, .least_passed = 211, .cases = 233},
    {"node_cases_3", {"node"}, .index = 2, .count = NODE_SHARDS, .least_passed = 211, .cases = 233},
    {"node_cases_4", {"node"}, .index = 3, .count = NODE_SHARDS, .least_passed = 211, .cases = 233},
    {"pytorch_cases",
     {"pytorch-converted", "pytorch-operator"},
     .count = 1,
     .least_passed = 117,
     .cases = 117},
};

/* Older releases store bfloat16 tensors as uint16. */
static bx_tensor *read_tensor(const char *folder, const char *kind, size_t index, bx_dtype declared) {
    char path[2 * PATH_MAX];
    (void)snprintf(path, sizeof path, "%s/test_data_set_0/%s_%zu.pb", folder, kind, index);
    bxi_input file;
    bx_tensor *x = NULL;
    Onnx__TensorProto *proto =
        bxi_input_open(&file, path) ? NULL : bxi_onnx_parse_message(&file, &onnx__tensor_proto__descriptor);
    if (proto && declared == BX_BF16) proto->data_type = ONNX__TENSOR_PROTO__DATA_TYPE__BFLOAT16;
    if (proto) bxi_onnx_read_tensor(&file, proto, &x);
    bxi_onnx_free_message(proto);
    bxi_input_close(&file);
    return x;
}

/* ONNX's own runner allows 1e-3 of a value plus 1e-7, and a rounding of a half-precision one. */
static void compare(bx_tensor *x, bx_tensor *wanted, bx_device device) {
    bx_shape shape = bx_shape_of(x), wanted_shape = bx_shape_of(wanted);
    bx_dtype dtype = bx_dtype_of(wanted);
    if (bxi_failed()) return;
    if (!bxi_shape_equal(&shape, &wanted_shape) || bx_dtype_of(x) != dtype ||
        !bx_device_equal(bx_device_of(x), device)) {
        bxi_raise(BX_ERROR_SHAPE, "an output is %s %s on %s, not %s %s", bx_dtype_name(bx_dtype_of(x)),
                  BXI_SHAPE_TEXT(shape), bx_device_name(bx_device_of(x)), bx_dtype_name(dtype),
                  BXI_SHAPE_TEXT(wanted_shape));
        return;
    }
    host_array found = host_read(x), expected = host_read(wanted);
    double squares = 0, relative = bx_dtype_size(dtype) == 2  ? tolerance_of(dtype)
                                   : bx_dtype_is_float(dtype) ? 1e-3
                                                              : 0;
    for (int64_t i = 0; i < expected.count; i++)
        squares += isfinite(expected.at[i]) ? fmin(pow(expected.at[i], 2), 1e4) : 0;
    /* A sum that cancels is only as exact as its terms, whose order differs between devices. */
    double absolute = relative ? 1e-7 + 1e-3 * relative * sqrt(squares / (double)expected.count) : 0;
    for (int64_t i = 0; i < expected.count && !bxi_failed(); i++) {
        double a = found.at[i], b = expected.at[i];
        if (a != b && !(isnan(a) && isnan(b)) &&
            !(isfinite(b) && fabs(a - b) <= absolute + relative * fabs(b)))
            bxi_raise(BX_ERROR_ARGUMENT, "element %lld of an output is %.9g, not %.9g", (long long)i, a, b);
    }
}

/* A model that takes a shape or a setting as an input cannot be compiled, and says so. */
static void compare_compiled(bx_module *model, bx_list inputs, bx_list expected, bx_device device) {
    bx_tensor *outputs[MOST_PORTS];
    bx_compiled *compiled = bx_compile(bx_module_function, model, expected.count, NULL);
    if (bx_call(compiled, inputs, outputs) == BX_ERROR_TRANSFORM && strstr(bx_last_error(), "eager"))
        bx_clear_error();
    else
        for (size_t i = 0; i < expected.count; i++) compare(outputs[i], expected.items[i], device);
    bx_compiled_free(compiled);
}

/* Those draws are NumPy's, so only their dtypes and shapes are compared. */
static bool holds_draws(const char *folder) {
    return strstr(folder, "test_bernoulli") ||
           (strstr(folder, "test_training_dropout") && !strstr(folder, "zero_ratio"));
}

static bx_tensor *zeros_like(bx_tensor *x) {
    return bx_zeros(bx_shape_of(x), BX_LIKE(x));
}

static void run_case(bx_module *model, const char *folder, bx_device device) {
    bx_onnx_info info = {sizeof info};
    bx_onnx_port port = {sizeof port};
    if (bx_onnx_describe(model, &info)) return;
    require(info.input_count <= MOST_PORTS && info.output_count <= MOST_PORTS);
    bx_tensor *inputs[MOST_PORTS], *outputs[MOST_PORTS], *expected[MOST_PORTS] = {NULL};
    for (size_t i = 0; i < info.input_count && !bx_onnx_input(model, i, &port); i++) {
        inputs[i] = bx_to_device(read_tensor(folder, "input", i, port.dtype), device);
        /* Some CastLike cases of release 1.12 give one element where they declare a matrix. */
        if (strcmp(port.name, "like") == 0 && bx_rank(inputs[i]) < port.shape.rank)
            inputs[i] = bx_broadcast(inputs[i], port.shape);
    }
    for (size_t i = 0; i < info.output_count && !bx_onnx_output(model, i, &port); i++)
        expected[i] = read_tensor(folder, "output", i, port.dtype);
    bx_list given = {info.input_count, inputs};
    if (bxi_failed() || bx_forward_many(model, given, outputs, info.output_count) || bx_synchronize(device))
        return;
    bool is_random = holds_draws(folder);
    for (size_t i = 0; i < info.output_count; i++)
        compare(is_random ? zeros_like(outputs[i]) : outputs[i],
                is_random ? zeros_like(expected[i]) : expected[i], device);
    /* On a GPU, each plan would wait for its own kernels to be compiled. */
    if (!bxi_failed() && !is_random && device.kind == BX_DEVICE_CPU)
        compare_compiled(model, given, (bx_list){info.output_count, expected}, device);
}

typedef struct tally {
    size_t passed, refused, wrong;
} tally;

/* Some releases expect answers here that ONNX has since corrected. */
static bool was_corrected(const char *name) {
    static const char *const names[] = {
        /* Release 1.14, which Ubuntu 24.04 has. */
        "test_resize_downsample_scales_cubic_align_corners",
        "test_resize_downsample_scales_linear_align_corners",
        /* Release 1.17, which Debian 13 has. Its int8 products wrap where they should saturate. */
        "test_maxunpool_export_with_output_shape",
        "test_qlinearmatmul_2D_int8_float16",
        "test_qlinearmatmul_2D_int8_float32",
        "test_qlinearmatmul_3D_int8_float16",
        "test_qlinearmatmul_3D_int8_float32",
    };
    for (size_t i = 0; i < BXI_COUNT(names); i++)
        if (strcmp(name, names[i]) == 0) return true;
    return false;
}

static void judge_case(const char *folder, const char *name, bx_device device, tally *counts) {
    char path[2 * PATH_MAX], message[1024] = "";
    (void)snprintf(path, sizeof path, "%s/model.onnx", folder);
    bx_scope attempt = bxi_attempt_begin();
    bx_module *model = bx_onnx_load(path, BX_OPTS(onnx, .device = device));
    run_case(model, folder, device);
    bx_module_free(model);
    bx_status status = bxi_attempt_end(attempt, message, sizeof message);
    bool is_refused = status == BX_ERROR_UNSUPPORTED, is_wrong = status != BX_OK && !is_refused;
    if (is_wrong && was_corrected(name)) {
        printf("left out %s: %s\n", name, message);
        return;
    }
    ++*(is_wrong ? &counts->wrong : is_refused ? &counts->refused : &counts->passed);
    if (is_wrong || getenv("BORAX_ONNX_REPORT"))
        printf("%s %s: %s\n", is_wrong ? "wrong" : is_refused ? "refused" : "passed", name, message);
}

static int is_case(const struct dirent *entry) {
    return strncmp(entry->d_name, "test_", 5) == 0;
}

static void run_shard(bx_device device, const void *data) {
    const shard *self = data;
    const char *root = getenv("BORAX_ONNX_TESTS");
    if (!root) root = "/usr/share/libonnx-testdata/data";
    tally counts = {0};
    for (size_t i = 0; i < BXI_COUNT(self->folders) && self->folders[i]; i++) {
        char path[PATH_MAX];
        int length = snprintf(path, sizeof path, "%s/%s/", root, self->folders[i]);
        struct dirent **entries;
        int count = scandir(path, &entries, is_case, alphasort);
        if (count < 0)
            test_skip("ONNX's test cases are absent: install libonnx-testdata, or set BORAX_ONNX_TESTS");
        for (int k = 0; k < count; k++) {
            (void)snprintf(path + length, sizeof path - (size_t)length, "%s", entries[k]->d_name);
            if (k % self->count == self->index) judge_case(path, entries[k]->d_name, device, &counts);
            free(entries[k]);
        }
        free(entries);
    }
    printf("%s: %zu passed, %zu refused, %zu wrong\n", self->name, counts.passed, counts.refused,
           counts.wrong);
    size_t cases = counts.passed + counts.refused + counts.wrong, least = self->least_passed;
    if (cases && cases < self->cases) least = least * cases / self->cases;
    if (counts.wrong || counts.passed < least)
        test_fail("%zu are wrong, and %zu passed where %zu should", counts.wrong, counts.passed, least);
}

__attribute__((constructor)) static void register_shards(void) {
    for (const shard *each = shards; each < shards + BXI_COUNT(shards); each++)
        test_register(__FILE__, each->name, TEST_EACH_DEVICE, run_shard, each);
}

DEVICE_TEST(log_softmax_keeps_a_logarithm_near_zero) {
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 3), 0, -18, -18, 4, 4, -INFINITY);
    bx_tape *tape = bx_record(BX_LIST(x));
    bx_tensor *y = bxi_onnx_log_softmax(x, 1);
    assert_matches(y, bx_log_softmax(x, 1));
    assert_elements(bx_mul_scalar(bx_select(bx_select(y, 0, 0), 0, 0), exp(18)), -2);
    assert_elements(bx_grad(bx_backward(tape, bx_select(bx_select(y, 0, 1), 0, 0)), x), 0, 0, 0, 0.5, -0.5,
                    0);
}

#else

DEVICE_TEST(cases) {
    test_needs("ONNX");
}

#endif
