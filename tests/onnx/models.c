/* Imported models as modules. tests/data/onnx/generate.py has their graphs, and ONNX Runtime gave the
 * results. */
#include "cli/program.h"
#include "io/files.h"
#include "io/readers.h"

#include "base/memory.h"
#include "core/tensor.h"
#include "nn/modules.h"

#include <math.h>
#include <unistd.h>

static const char *fixture(const char *name) {
    char path[100];
    (void)snprintf(path, sizeof path, "tests/data/onnx/%s", name);
    test_needs("ONNX");
    return test_source_path(path);
}

static bx_module *load(const char *name, bx_device device) {
    bx_module *model = scoped(bx_onnx_load(fixture(name), BX_OPTS(onnx, .device = device)));
    assert_ok(bx_module_check(model));
    return model;
}

static bx_tensor *stored(const char *key, bx_device device) {
    bx_dict *results = bx_read_weights(fixture("results.safetensors"), NULL);
    bx_tensor *x = bx_to_device(bx_dict_get(results, key), device);
    bx_dict_free(results);
    return x;
}

static bx_status status_of_import(const char *path) {
    return bx_module_check(scoped(bx_onnx_load(path, NULL)));
}

/* ---- Running ---- */

DEVICE_TEST(results_match_onnx_runtime_eager_and_compiled) {
    static const char *const names[] = {"classifier", "control",   "sequences", "activations",
                                        "lists",      "functions", "unsorted"};
    for (size_t i = 0; i < BXI_COUNT(names); i++) {
        char key[40];
        (void)snprintf(key, sizeof key, "%s.onnx", names[i]);
        bx_module *model = load(key, device);
        (void)snprintf(key, sizeof key, "%s.input", names[i]);
        bx_list inputs = BX_LIST(stored(key, device));
        size_t count = bx_module_output_count(model);
        bx_tensor *eager[5], *planned[5];
        bx_compiled *compiled = bx_compile(bx_module_function, model, count, NULL);
        bx_forward_many(model, inputs, eager, count);
        bx_call(compiled, inputs, planned);
        bx_compiled_free(compiled);
        for (size_t k = 0; k < count; k++) {
            (void)snprintf(key, sizeof key, "%s.%zu", names[i], k);
            assert_matches(eager[k], stored(key, device));
            assert_matches(planned[k], stored(key, device));
        }
    }
}

DEVICE_TEST(shape_arithmetic_follows_the_batch) {
    bx_module *model = load("classifier.onnx", device);
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    bx_tensor *images = stored("classifier.input", device), *expected = stored("classifier.0", device),
              *logits;
    for (int64_t batch = 1; batch <= 2; batch++) {
        assert_ok(bx_call(compiled, BX_LIST(bx_slice(images, 0, 0, batch, 1)), &logits));
        assert_matches(logits, bx_slice(expected, 0, 0, batch, 1));
    }
    bx_compiled_free(compiled);
}

DEVICE_TEST(a_model_moves_and_changes_dtype) {
    bx_module *model = load("classifier.onnx", BX_CPU);
    assert_ok(bx_module_to_device(model, device));
    assert_ok(bx_module_to_dtype(model, BX_F64));
    bx_tensor *logits = bx_forward(model, stored("classifier.input", device));
    assert_kind(logits, BX_F64, device, BX_SHAPE(3, 3));
    assert_matches(bx_cast(logits, BX_F32), stored("classifier.0", device));
}

DEVICE_TEST(a_mask_of_the_lowest_float_stays_finite_in_half_precision) {
    bx_module *model = load("masks.onnx", device);
    bx_tensor *outputs[2];
    assert_ok(bx_module_to_dtype(model, BX_F16));
    assert_ok(bx_forward_many(model, BX_LIST(VECTOR(device, 0, 1)), outputs, 2));
    assert_identical(outputs[0], VECTOR(device, 1, -65504));
    assert_identical(outputs[1], VECTOR(device, 0, -65504));
}

static void run_model(bx_list inputs, bx_tensor **outputs, void *model) {
    outputs[0] = bx_forward(model, inputs.items[0]);
}

/* Calls it, checks the result against the eager one, and says whether its plan has gelu and a norm as ops. */
static bool recognises_layers(bx_compiled *compiled, bx_module *model, bx_tensor *x) {
    bx_tensor *y;
    assert_ok(bx_call(compiled, BX_LIST(x), &y));
    assert_matches(y, bx_forward(model, x));
    char text[1 << 13] = "";
    FILE *file = fmemopen(text, sizeof text - 1, "w");
    assert_ok(bx_compiled_print(compiled, file));
    assert_int_equal(fclose(file), 0);
    return strstr(text, "= gelu ") && strstr(text, "= normalise ");
}

DEVICE_TEST(a_plan_builds_in_initialisers_of_rank_0_while_they_keep_their_values) {
    bx_module *model = load("literals.onnx", device);
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 4), 1), *one = bx_module_variable(model, "one");
    bx_compiled *compiled = bx_compile(run_model, model, 1, NULL);
    assert_true(recognises_layers(compiled, model, x));
    assert_ok(bx_assign(one, bx_scalar(1)));
    assert_true(recognises_layers(compiled, model, x));
    for (int value = 2; value < 4; value++) {
        assert_ok(bx_assign(one, bx_scalar(value)));
        assert_false(recognises_layers(compiled, model, x));
    }
    bx_compiled_free(compiled);
}

DEVICE_TEST(a_shape_from_an_input_runs_eagerly_only) {
    bx_module *model = load("reshape.onnx", device);
    bx_list inputs =
        BX_LIST(VECTOR(device, 1, 2, 3, 4, 5, 6), TYPED_TENSOR(BX_I32, device, BX_SHAPE(2), 3, -1));
    bx_tensor *y;
    assert_ok(bx_forward_many(model, inputs, &y, 1));
    assert_kind(y, BX_F32, device, BX_SHAPE(3, 2));
    bx_compiled *compiled = bx_compile(bx_module_function, model, 1, NULL);
    assert_error(bx_call(compiled, inputs, &y), BX_ERROR_TRANSFORM, "view: Reshape", "eagerly");
    bx_compiled_free(compiled);
}

static void assert_near(bx_tensor *x, double expected, double slack) {
    if (!(fabs(bx_item(x) - expected) <= slack)) test_fail("%g is not near %g", bx_item(x), expected);
}

DEVICE_TEST(random_operators_follow_their_distributions) {
    enum {
        NORMAL,
        TWIN,
        UNIFORM,
        COINS,
        CLASSES,
        DROPPED,
        OUTPUTS
    };
    bx_list inputs = BX_LIST(bx_full(BX_SHAPE(4000), 0.25, BX_OPTS(tensor, .device = device)));
    bx_tensor *drawn[OUTPUTS], *planned[OUTPUTS];
    assert_ok(bx_forward_many(load("random.onnx", device), inputs, drawn, OUTPUTS));
    assert_near(bx_mean(drawn[NORMAL], NULL), 2, 0.2);
    assert_near(bx_std(drawn[NORMAL], NULL), 3, 0.15);
    assert_near(bx_std(bx_sub(drawn[NORMAL], drawn[TWIN]), NULL), 3 * sqrt(2), 0.2);
    assert_kind(drawn[UNIFORM], BX_F64, device, BX_SHAPE(4000));
    assert_near(bx_min(drawn[UNIFORM], NULL), -1, 0.02);
    assert_near(bx_max(drawn[UNIFORM], NULL), 5, 0.02);
    assert_near(bx_mean(drawn[COINS], NULL), 0.25, 0.03);
    assert_kind(drawn[CLASSES], BX_I32, device, BX_SHAPE(1, 4000));
    assert_near(bx_mean(bx_equal(drawn[CLASSES], bx_integer(2)), NULL), 0.75, 0.03);
    assert_near(bx_max(bx_mod(drawn[CLASSES], bx_integer(2)), NULL), 0, 0);
    assert_near(bx_max(drawn[DROPPED], NULL), 1, 0);
    assert_near(bx_mean(drawn[DROPPED], NULL), 0.25, 0.03);

    /* A new import repeats the draws, compiled too, and its next call makes others. */
    bx_compiled *compiled = bx_compile(bx_module_function, load("random.onnx", device), OUTPUTS, NULL);
    assert_ok(bx_call(compiled, inputs, planned));
    for (int i = 0; i < OUTPUTS; i++) assert_matches(planned[i], drawn[i]);
    assert_ok(bx_call(compiled, inputs, planned));
    assert_near(bx_std(bx_sub(drawn[NORMAL], planned[NORMAL]), NULL), 3 * sqrt(2), 0.2);
    bx_compiled_free(compiled);
}

TEST(inputs_are_checked_against_their_declarations) {
    bx_module *model = load("classifier.onnx", device);
    assert_refused(bx_forward(model, bx_zeros(BX_SHAPE(1, 3, 8, 9), NULL)), BX_ERROR_SHAPE, "'images'",
                   "[1, 3, 8, 9]", "[batch, 3, 8, 8]");
    assert_refused(bx_forward(model, bx_zeros(BX_SHAPE(1, 3, 8, 8), BX_OPTS(tensor, BX_U8))), BX_ERROR_DTYPE,
                   "'images' is u8", "f32");
    assert_refused(bx_forward(load("reshape.onnx", device), bx_zeros(BX_SHAPE(6), NULL)), BX_ERROR_ARGUMENT,
                   "'shape' is missing");

    bx_onnx_port port = {sizeof port};
    assert_ok(bx_onnx_output(model, 0, &port));
    assert_string_equal(port.name, "logits");
    assert_string_equal(port.size_names[0], "batch");
    assert_true(port.dtype == BX_F32 && port.shape.dims[0] == -1 && port.shape.dims[1] == 3);
    assert_error(bx_onnx_input(model, 1, &port), BX_ERROR_INDEX, "no input 1");
    assert_error(bx_onnx_input(scoped(bx_nn_dense(1, 1, NULL)), 0, &port), BX_ERROR_ARGUMENT, "Dense");
}

/* ---- Training ---- */

TEST(weights_are_parameters_and_statistics_and_settings_are_not) {
    static const char *const parameters[] = {"conv.weight", "norm.weight", "norm.bias", "head.weight",
                                             "head.bias"};
    static const char *const buffers[] = {"half", "norm.running_mean", "norm.running_var"};
    bx_module *model = load("classifier.onnx", device);
    require(bx_module_parameters(model).count == BXI_COUNT(parameters));
    require(bx_module_variables(model, BX_ROLE_BUFFER).count == BXI_COUNT(buffers));
    for (size_t i = 0; i < BXI_COUNT(parameters); i++)
        assert_string_equal(bx_module_paths(model, BX_ROLE_PARAMETER)[i], parameters[i]);
    for (size_t i = 0; i < BXI_COUNT(buffers); i++)
        assert_string_equal(bx_module_paths(model, BX_ROLE_BUFFER)[i], buffers[i]);
}

DEVICE_TEST(gradients_flow_through_a_loop) {
    bx_module *model = load("control.onnx", device);
    bx_tensor *x = TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4), *gain = bx_module_variable(model, "gain");
    bx_tape *tape = bx_record(BX_LIST(x, gain));
    const bx_grads *grads = bx_backward(tape, bx_sum(bx_forward(model, x), NULL));
    assert_elements(bx_grad(grads, x), 2, 3, 2, 3);
    assert_elements(bx_grad(grads, gain), 4, 6);
}

typedef struct tuning {
    bx_module *model;
    bx_optimizer *optimizer;
} tuning;

static void tune(bx_list batch, bx_tensor **loss, void *context) {
    const tuning *self = context;
    bx_tape *tape = bx_record(bx_module_parameters(self->model));
    *loss = bx_cross_entropy(bx_forward(self->model, batch.items[0]), batch.items[1], NULL);
    bx_optimizer_step(self->optimizer, bx_backward(tape, *loss));
}

DEVICE_TEST(a_model_fine_tunes_and_its_weights_load_again) {
    bx_module *model = load("classifier.onnx", device);
    tuning state = {
        model, bx_optimizer_new(BX_RULE_ADAM, bx_module_parameters(model), BX_OPTS(optimizer, .lr = 0.1))};
    bx_tensor *images = sample_tensor(device, BX_SHAPE(6, 3, 8, 8), 1), *loss = NULL;
    bx_tensor *labels = TYPED_TENSOR(BX_I64, device, BX_SHAPE(6), 0, 1, 2, 2, 1, 0);
    bx_tensor *filters = bx_snapshot(bx_module_variable(model, "conv.weight"));
    assert_true(bx_item(bx_cross_entropy(bx_forward(model, images), labels, NULL)) > 1);

    bx_compiled *step = bx_compile(tune, &state, 1, NULL);
    for (int i = 0; i < 60; i++) assert_ok(bx_call(step, BX_LIST(images, labels), &loss));
    bx_compiled_free(step);
    bx_optimizer_free(state.optimizer);
    assert_true(bx_item(loss) < 0.05);
    assert_true(bx_item(bx_vector_norm(bx_sub(filters, bx_module_variable(model, "conv.weight")), NULL)) >
                0.1);

    bx_module *again = load("classifier.onnx", device);
    assert_ok(bx_module_save(model, test_temporary_path("tuned.safetensors"), NULL));
    assert_ok(bx_module_load(again, test_temporary_path("tuned.safetensors"), NULL));
    assert_identical(bx_argmax(bx_forward(again, images), BX_OVER(1)), labels);
}

DEVICE_TEST(gradients_flow_through_sequences_and_functions) {
    bx_module *model = load("lists.onnx", device);
    bx_tensor *x = bx_ones(BX_SHAPE(5, 2), BX_OPTS(tensor, .device = device));
    bx_tape *tape = bx_record(BX_LIST(x));
    assert_elements(bx_grad(bx_backward(tape, bx_sum(bx_forward(model, x), NULL)), x), 1, 1, 1, 1, 3, 4, 3, 4,
                    3, 4);

    model = load("functions.onnx", device);
    tape = bx_record(bx_module_parameters(model));
    x = bx_full(BX_SHAPE(3, 2), -1, BX_OPTS(tensor, .device = device));
    const bx_grads *grads = bx_backward(tape, bx_sum(bx_forward(model, x), NULL));
    assert_elements(bx_grad(grads, bx_module_variable(model, "shift")), 3 * exp(-0.75), 3 * exp(-1.75));
}

/* ---- Files ---- */

TEST(cycles_and_functions_without_end_are_refused) {
    assert_error(status_of_import(fixture("cycle.onnx")), BX_ERROR_FORMAT, "depends on itself");
    assert_error(status_of_import(fixture("recursive.onnx")), BX_ERROR_FORMAT, "nest deeper than the limit");
    assert_error(status_of_import(fixture("doubling.onnx")), BX_ERROR_UNSUPPORTED, "expand past the limit");
}

TEST(everything_unsupported_is_listed_once) {
    assert_error(status_of_import(fixture("unsupported.onnx")), BX_ERROR_UNSUPPORTED, "unsupported.onnx",
                 ": Dot, com.example.Blend, Relu with 'ceiling', Uniform, the type uint16, the type string");
}

TEST(external_data_is_read) {
    assert_matches(bx_forward(load("external.onnx", device), stored("classifier.input", device)),
                   stored("classifier.0", device));
}

/* A copy of the model whose data has another location of the same length. */
static const char *with_location(const char *name, const char *location) {
    static const char original[] = "external.data";
    size_t size = 0, length = strlen(original);
    char *bytes = file_contents(fixture("external.onnx"), &size);
    require(strlen(location) == length);
    for (char *at = bytes; (at = memmem(at, size - (size_t)(at - bytes), original, length)); at += length)
        memcpy(at, location, length);
    return put_file(name, bytes, size);
}

TEST(external_data_stays_in_the_models_folder) {
    size_t size = 0;
    const char *weights = file_contents(fixture("external.data"), &size),
               *outside = put_file("other.data", weights, size);
    assert_error(status_of_import(with_location("m/a.onnx", "../other.data")), BX_ERROR_FORMAT,
                 "'../other.data' is outside");
    assert_error(status_of_import(with_location("m/a.onnx", "/external.dat")), BX_ERROR_FORMAT, "is outside");
    assert_error(status_of_import(with_location("m/a.onnx", "external.data")), BX_ERROR_FILE,
                 "'external.data'", "No such file");
    require(symlink(outside, test_temporary_path("m/external.data")) == 0);
    assert_error(status_of_import(test_temporary_path("m/a.onnx")), BX_ERROR_FORMAT, "a link out of");
    require(symlink("..", test_temporary_path("m/up")) == 0);
    assert_error(status_of_import(with_location("m/b.onnx", "up/other.data")), BX_ERROR_FORMAT,
                 "a link out of");

    put_file("m/inner/ok.data", weights, size);
    assert_ok(status_of_import(with_location("m/c.onnx", "inner/ok.data")));
    put_file("m/inner/ok.data", weights, size - 1);
    assert_error(status_of_import(test_temporary_path("m/c.onnx")), BX_ERROR_FORMAT, "ok.data", "cut short");

    /* As in a hub's cache, where the model is a link to the same folder. */
    require(symlink(with_location("blob", "external.data"), test_temporary_path("m/linked.onnx")) == 0);
    assert_ok(status_of_import(test_temporary_path("m/linked.onnx")));

    const char *model = file_contents(fixture("external.onnx"), &size);
    assert_error(bx_module_check(scoped(bx_onnx_decode(model, size, NULL))), BX_ERROR_UNSUPPORTED,
                 "from a file");
}

/* The model is small and lies in its repository's blobs. Its data lies in those that the cache shares. */
TEST(external_data_may_be_in_the_hubs_shared_store) {
    size_t size = 0;
    const char *weights = file_contents(fixture("external.data"), &size);
    const char *shared = put_file("hub/blobs/ab/abcd", weights, size),
               *other = put_file("hub/token", weights, size);
    const char *blob = with_location("hub/models--a--b/blobs/1234", "external.data");
    put_text("hub/models--a--b/snapshots/c/onnx/README", "");
    const char *model = test_temporary_path("hub/models--a--b/snapshots/c/onnx/model.onnx");
    const char *link = test_temporary_path("hub/models--a--b/snapshots/c/onnx/external.data");
    require(symlink(blob, model) == 0 && symlink(shared, link) == 0);
    assert_ok(status_of_import(model));
    require(unlink(link) == 0 && symlink(other, link) == 0);
    assert_error(status_of_import(model), BX_ERROR_FORMAT, "a link out of");
}

static const char *const samples[] = {"classifier.onnx", "control.onnx", "sequences.onnx"};

static bx_status import_copy(const char *data, size_t size) {
    char message[1024] = "", *copy = bxi_memdup(data, size);
    bx_status status = parse_as("onnx", copy, size, message, sizeof message);
    free(copy);
    bool blames_file =
        (status == BX_ERROR_FORMAT || status == BX_ERROR_UNSUPPORTED) && strstr(message, "input: ");
    if (status != BX_OK && (!blames_file || strchr(message, '\n')))
        test_fail("status %d: %s", status, message);
    return status;
}

TEST(a_damaged_model_gives_a_result_or_one_line_about_the_file) {
    for (size_t i = 0; i < BXI_COUNT(samples); i++) {
        size_t size = 0;
        char *bytes = file_contents(fixture(samples[i]), &size);
        for (size_t at = 0; at < size; at++) {
            assert_int_equal(import_copy(bytes, at), BX_ERROR_FORMAT);
            char original = bytes[at];
            bytes[at] = (char)(at % 2 ? ~original : original + 1);
            import_copy(bytes, size);
            bytes[at] = original;
        }
    }
}

/* A graph's node's attribute's graph, and so on, written from the inside out. */
TEST(deep_nesting_does_not_overflow_the_stack) {
    static const uint8_t keys[] = {0x0a, 0x2a, 0x32};
    enum {
        LEVELS = 3 * 60000,
        SIZE = 4 * (LEVELS + 1)
    };
    (void)fixture("");
    uint8_t *bytes = bxi_scope_alloc(SIZE, 1);
    require(bytes);
    for (size_t at = 0; at < SIZE; at += 4) {
        size_t length = SIZE - at - 4;
        const uint8_t header[] = {at ? keys[(at / 4 - 1) % 3] : 0x3a, length | 0x80, length >> 7 | 0x80,
                                  length >> 14};
        memcpy(bytes + at, header, sizeof header);
    }
    assert_int_equal(import_copy((const char *)bytes, SIZE), BX_ERROR_FORMAT);
}

TEST(every_allocation_may_fail) {
    bx_tensor *inputs[] = {stored("classifier.input", device), stored("control.input", device),
                           stored("lists.input", device), stored("functions.input", device)};
    const char *paths[] = {fixture("external.onnx"), fixture("control.onnx"), fixture("lists.onnx"),
                           fixture("functions.onnx")};
    for (size_t i = 0; i < BXI_COUNT(paths); i++) {
        bx_status status = BX_ERROR_MEMORY;
        for (long count = 0; status == BX_ERROR_MEMORY; count++) {
            char message[1024] = "";
            bx_scope attempt = bxi_attempt_begin();
            bxi_fail_allocation_after(count);
            bx_module *model = bx_onnx_load(paths[i], NULL);
            bx_forward(model, inputs[i]);
            bxi_fail_allocation_after(-1);
            bx_module_free(model);
            status = bxi_attempt_end(attempt, message, sizeof message);
            if (status != BX_ERROR_MEMORY && (status != BX_OK || count == 0))
                test_fail("%s, at allocation %ld", message, count);
        }
    }
}

TEST(the_manual_lists_every_operator) {
    (void)fixture("");
    const char *manual = file_contents(test_source_path("docs/onnx.md"), NULL);
    for (size_t i = 0; bx_onnx_operator(i); i++) {
        char entry[60];
        (void)snprintf(entry, sizeof entry, "`%s`", bx_onnx_operator(i));
        if (!strstr(manual, entry)) test_fail("docs/onnx.md does not list %s", entry);
    }
}

/* ---- The command line ---- */

TEST(run_takes_a_model_and_its_names) {
    assert_ok(bx_write_npy(test_temporary_path("x.npy"), stored("classifier.input", device), NULL));
    assert_prints(BORAX("run", fixture("classifier.onnx"), "--input", "images=x.npy", "--out", "out",
                        "--grad", "head.bias"),
                  "output0.npy  [3, 3]");
    assert_matches(bx_read_npy(test_temporary_path("out/output0.npy"), NULL), stored("classifier.0", device));
    assert_elements(bx_read_npy(test_temporary_path("out/grad_head.bias.npy"), NULL), 3, 3, 3);
    assert_fails(BORAX("run", fixture("unsupported.onnx"), "--input", "x.npy", "--out", "out"), 1, "Dot, ",
                 "Uniform");
    assert_fails(BORAX("run", fixture("classifier.onnx"), "--out", "out"), 1, "'images' is missing");
    assert_fails(BORAX("run", "absent.onnx", "--input", "x.npy", "--out", "out"), 1, "absent.onnx",
                 "No such file");
}

TEST(run_says_when_it_cannot_compile) {
    assert_ok(bx_write_npy(test_temporary_path("x.npy"), VECTOR(device, 1, 2, 3, 4, 5, 6), NULL));
    assert_ok(
        bx_write_npy(test_temporary_path("s.npy"), TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), 2, 3), NULL));
    outcome result = BORAX("run", fixture("reshape.onnx"), "--input", "x.npy", "s.npy", "--out", "out");
    assert_prints(result, "output0.npy  [2, 3]");
    assert_non_null(strstr(result.err, "without compiling: view: Reshape"));
}

/* This model takes two images at a time, channels last, and ends in a softmax. */
TEST(classify_fits_images_to_the_model) {
    const char *photo = test_source_path("assets/chelsea.png");
    bx_tensor *image =
        bx_preprocess(bx_read_image(photo, NULL), BX_OPTS(preprocess, .height = 8, .width = 8));
    char best[20];
    (void)snprintf(best, sizeof best, "%.1f%%",
                   100 * bx_item(bx_max(bx_softmax(bx_mean(image, BX_OVER(1, 2)), 0), NULL)));
    outcome result = BORAX("classify", "--model", fixture("means.onnx"), "--top", "1", photo, photo, photo);
    assert_prints(result, best);
    assert_int_equal(count_lines(result.out), 6);
    assert_fails(BORAX("classify", "--model", fixture("reshape.onnx"), photo), 1, "batch of images");
}

/* The model's logits are its channels' means, in hundreds of levels. */
TEST(classify_gives_bytes_to_a_model_that_takes_them) {
    const char *photo = test_temporary_path("plain.png");
    bx_tensor *colour = TYPED_TENSOR(BX_U8, device, BX_SHAPE(3), 200, 100, 0);
    assert_ok(bx_write_image(photo, bx_broadcast(colour, BX_SHAPE(20, 30, 3)), NULL));
    assert_prints(BORAX("classify", "--model", fixture("bytes.onnx"), photo), "66.5%", "24.5%", "9.0%");
}

TEST(inspect_shows_the_interface_and_the_layers) {
    assert_prints(BORAX("inspect", fixture("classifier.onnx")), "opset 17",
                  "input images: f32 [batch, 3, 8, 8]", "conv.weight", "BatchNormalization", "[1, 2, 4, 4]");
    assert_prints(BORAX("inspect", "--json", fixture("classifier.onnx")), "\"shape\": [\"batch\", 3]}",
                  "{\"layer\": \"head\", \"kind\": \"Gemm\", \"shape\": [1, 3], \"parameters\": 27}");
    assert_prints(BORAX("inspect", fixture("reshape.onnx")), "output y: f32 [a, b]");
}
