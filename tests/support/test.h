/*
 * Declaring tests. Every file under tests/ is linked into borax-tests, whose runner finds them.
 *
 * Each test runs inside a scope, and fails if it leaves an error there: clear one that was expected, as
 * assert_error does. Per-thread settings are reset between tests.
 */
#ifndef BORAX_TESTS_TEST_H
#define BORAX_TESTS_TEST_H

#include <borax/device.h>

#include <setjmp.h>
#include <spawn.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

typedef enum test_devices {
    TEST_ONCE,        /* on the CPU */
    TEST_EACH_DEVICE, /* the GPU's case counts as skipped where there is none */
    TEST_GPU_ONLY,
    TEST_KERNEL,       /* runs on the GPU; its case on the CPU only compiles the kernels, and is named so */
    TEST_COMPILE_ONLY, /* has that case alone */
} test_devices;

typedef void (*test_function)(bx_device device, const void *data);

/* For tests made from a table, from a constructor. The name is copied. */
void test_register(const char *file, const char *name, test_devices devices, test_function run,
                   const void *data);

#define TEST_DEFINE(name, devices)                                                                           \
    static void name(bx_device device, const void *data);                                                    \
    __attribute__((constructor)) static void register_##name(void) {                                         \
        test_register(__FILE__, #name, devices, name, NULL);                                                 \
    }                                                                                                        \
    static void name(__attribute__((unused)) bx_device device, __attribute__((unused)) const void *data)

/* Each is followed by a function body, in which `device` is the device under test. */
#define TEST(name) TEST_DEFINE(name, TEST_ONCE)
#define DEVICE_TEST(name) TEST_DEFINE(name, TEST_EACH_DEVICE)
#define GPU_TEST(name) TEST_DEFINE(name, TEST_GPU_ONLY)
#define KERNEL_TEST(name) TEST_DEFINE(name, TEST_KERNEL)
#define COMPILE_TEST(name) TEST_DEFINE(name, TEST_COMPILE_ONLY)

_Noreturn void test_fail_at(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
#define test_fail(...) test_fail_at(__FILE__, __LINE__, __VA_ARGS__)

/* Ends the test as skipped, and shows why. */
_Noreturn void test_skip(const char *reason);

/*
 * Skips the test if the build lacks a part, named as after BORAX_WITH_. Most tests need not ask: one that
 * fails on the error which names an absent part's package is skipped too.
 */
void test_needs(const char *part);

/* An assertion that analysers know does not return on failure, as they do not for cmocka's. */
#define require(condition) ((condition) ? (void)0 : test_fail("%s", #condition))

void test_check_ok(const char *file, int line, bx_status status);
#define assert_ok(status) test_check_ok(__FILE__, __LINE__, (status))

/* Asserts the status, and that bx_last_error contains every string that follows. Then clears the error. */
void test_check_error(const char *file, int line, bx_status status, bx_status expected,
                      const char *const *parts);
#define assert_error(status, expected, ...)                                                                  \
    test_check_error(__FILE__, __LINE__, (status), (expected), (const char *const[]){__VA_ARGS__, NULL})

/* These paths stay valid until the test ends. */

/* `name` in a folder that is empty when the test starts, and is removed after it. */
const char *test_temporary_path(const char *name);

/* A file of the checkout. BORAX_SOURCE_DIR overrides where that is. */
const char *test_source_path(const char *relative);

/* A file beside borax-tests, such as the borax program. */
const char *test_build_path(const char *relative);

/* Sets, or with NULL removes, an environment variable until the test ends. */
void test_set_environment(const char *name, const char *value);

/* posix_spawn, under the emulator if `argv[0]` is a program of a cross build. Returns the child. */
pid_t test_spawn(const char *const *argv, const posix_spawn_file_actions_t *actions);

#endif
