/* The examples take the best device, so each case hides the GPUs or not. */
#include "cli/program.h"
#include "support/tensors.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static outcome run_example(const char *name, bx_device device, const char *argument) {
    if (device.kind == BX_DEVICE_CPU) test_set_environment("CUDA_VISIBLE_DEVICES", "");
    test_set_environment("OMP_NUM_THREADS", "1"); /* other tests have the other cores */
    return run_program(name, (const char *const[]){argument, NULL});
}

DEVICE_TEST(mapslices) {
    assert_prints(run_example("example-mapslices", device, NULL), "[1, 1, 3, 3]", bx_device_name(device),
                  "54", "162");
}

DEVICE_TEST(asymmetric_padding) {
    assert_prints(run_example("example-asymmetric_padding", device, NULL), "gives 9x9",
                  bx_device_name(device), "values agree", "input gradients agree", "weight gradients agree");
}

DEVICE_TEST(upsample) {
    assert_prints(run_example("example-upsample", device, NULL), "[1, 2, 4, 6]", "[1, 2, 2, 2]",
                  bx_device_name(device), "[6, 6]");
}

DEVICE_TEST(custom_kernel) {
    assert_prints(run_example("example-custom_kernel", device, NULL), "it matches bx_resize",
                  bx_device_name(device), "[6, 6]", "'my_upsample' has no jvp rule");
}

/* The number that follows a text in the output. */
static void assert_number(outcome result, const char *text, double low, double high) {
    assert_prints(result, text);
    const char *found = strstr(result.out, text);
    require(found);
    double number = strtod(found + strlen(text), NULL);
    if (!(number >= low && number <= high))
        test_fail("%s should be from %g to %g in:\n%s", text, low, high, result.out);
}

DEVICE_TEST(autoencoder) {
    outcome result = run_example("example-autoencoder", device, NULL);
    assert_prints(result, "[1, 4]", bx_device_name(device));
    assert_number(result, "variance explained:", 95, 100);
}

/* The forger starts near a point at the origin. */
DEVICE_TEST(gan) {
    outcome result = run_example("example-gan", device, NULL);
    assert_prints(result, bx_device_name(device));
    assert_number(result, "x mean:", 2.7, 3.3);
    assert_number(result, "y mean:", -1.3, -0.7);
    assert_number(result, "x deviation:", 0.75, 1.25);
    assert_number(result, "y deviation:", 0.3, 0.75);
}

DEVICE_TEST(sequence_classifier) {
    outcome result = run_example("example-sequence_classifier", device, NULL);
    assert_prints(result, "the loaded model agrees", bx_device_name(device));
    assert_number(result, "accuracy:", 92, 100);
}

/* The data's noise has a deviation of 0.1. */
DEVICE_TEST(gaussian_process) {
    test_needs("OPENBLAS");
    outcome result = run_example("example-gaussian_process", device, NULL);
    assert_prints(result, bx_device_name(device));
    assert_number(result, "noise:", 0.085, 0.115);
    assert_number(result, "error of the mean:", 0, 0.04);
    assert_number(result, "within two deviations:", 90, 99);
}

DEVICE_TEST(neural_ode) {
    outcome result = run_example("example-neural_ode", device, NULL);
    assert_prints(result, bx_device_name(device));
    assert_number(result, "before training:", 0.3, 1e6);
    assert_number(result, "as long:", 0, 0.1);
}

DEVICE_TEST(sound_classifier) {
    outcome result = run_example("example-sound_classifier", device, NULL);
    assert_prints(result, bx_device_name(device));
    assert_number(result, "accuracy:", 95, 100);
}

static void assert_losses(outcome result, const double *expected) {
    assert_prints(result, "step 20");
    const char *next = result.out;
    for (int i = 0; i < 3; i++) {
        require((next = strstr(next, "loss ")));
        next += strlen("loss ");
        if (!(fabs(strtod(next, NULL) - expected[i]) <= 1e-6 * expected[i] + 1e-6))
            test_fail("loss %d should be %.6f in:\n%s", i, expected[i], result.out);
    }
}

/* With y = 2x + 5 on x = -1, 0, 1, each step shrinks the bias's error by 0.8 and the weight's by 1 - 0.4 / 3.
 */
DEVICE_TEST(housing_fits_any_table) {
    const char *path = test_temporary_path("line.csv");
    assert_ok(bx_write_csv(path, TENSOR(BX_CPU, BX_SHAPE(3, 2), -1, 3, 0, 5, 1, 7), NULL, NULL));
    double expected[3];
    for (int i = 0; i < 3; i++) expected[i] = 25 * pow(0.8, 20 * i) + 8.0 / 3 * pow(1 - 0.4 / 3, 20 * i);
    assert_losses(run_example("example-housing", device, path), expected);
    assert_fails(run_example("example-housing", device, "absent.csv"), 1, "absent.csv");
}

DEVICE_TEST(housing_gives_the_published_losses) {
    const char *path = getenv("BORAX_HOUSING_CSV");
    if (!path) path = test_source_path("../shared/data/boston_housing.csv");
    if (access(path, R_OK) != 0) test_skip("the Boston housing table is not bundled: set BORAX_HOUSING_CSV");
    assert_losses(run_example("example-housing", device, path), (double[]){592.146917, 29.685812, 22.946777});
}
