/* Runs one test under cmocka, between a clean set-up and a tear-down. */
#include "support/runner.h"

#include "base/error.h"
#include "base/memory.h"

#include <ftw.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum {
    MOST_VARIABLES = 64
};

static struct {
    const test_case *test;
    const char *skip_reason, *absent_part;
    const char *folder;
    char **strings;
    size_t string_count, string_capacity;
    struct {
        const char *name, *value;
    } environment[MOST_VARIABLES];
    int environment_count;
} current;

__attribute__((format(printf, 1, 2))) static char *remember(const char *format, ...) {
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    require(length >= 0);
    assert_ok(bxi_reserve(&current.strings, &current.string_capacity, current.string_count + 1, sizeof text));
    return current.strings[current.string_count++] = text;
}

void test_fail_at(const char *file, int line, const char *format, ...) {
    va_list arguments;
    static char message[1 << 14];
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    current.absent_part = test_absent_part_in(message);
    (void)fprintf(stderr, "%s\n", message);
    _fail(file, line);
    abort();
}

void test_skip(const char *reason) {
    static char copy[256];
    (void)snprintf(copy, sizeof copy, "%s", reason);
    current.skip_reason = copy;
    skip();
    abort();
}

void test_check_ok(const char *file, int line, bx_status status) {
    if (status != BX_OK) test_fail_at(file, line, "status %d: %s", status, bx_last_error());
}

void test_check_error(const char *file, int line, bx_status status, bx_status expected,
                      const char *const *parts) {
    if (status != expected)
        test_fail_at(file, line, "status %d instead of %d: %s", status, expected, bx_last_error());
    for (; *parts; parts++)
        if (!strstr(bx_last_error(), *parts))
            test_fail_at(file, line, "\"%s\" does not mention \"%s\"", bx_last_error(), *parts);
    bx_clear_error();
}

const char *test_temporary_path(const char *name) {
    if (!current.folder) {
        const char *parent = getenv("TMPDIR");
        current.folder = mkdtemp(remember("%s/borax-test-XXXXXX", parent ? parent : "/tmp"));
        require(current.folder);
    }
    return remember("%s/%s", current.folder, name);
}

const char *test_source_path(const char *relative) {
    const char *root = getenv("BORAX_SOURCE_DIR");
    return remember("%s/%s", root ? root : TEST_SOURCE_DIR, relative);
}

const char *test_build_path(const char *relative) {
    char program[PATH_MAX] = "";
    require(readlink("/proc/self/exe", program, sizeof program - 1) > 0);
    return remember("%s/%s", dirname(program), relative);
}

static void put_variable(const char *name, const char *value) {
    if (value)
        setenv(name, value, 1);
    else
        unsetenv(name);
}

void test_set_environment(const char *name, const char *value) {
    require(current.environment_count < MOST_VARIABLES);
    const char *before = getenv(name);
    current.environment[current.environment_count].name = remember("%s", name);
    current.environment[current.environment_count++].value = before ? remember("%s", before) : NULL;
    put_variable(name, value);
}

static int remove_entry(const char *path, const struct stat *about, int kind, struct FTW *place) {
    (void)about, (void)kind, (void)place;
    return remove(path);
}

static void tear_down(void) {
    bxi_fail_allocation_after(-1);
    bxi_location_reset();
    bx_set_error_hook(NULL, NULL);
    bx_set_log_callback(NULL, NULL);
    bx_set_memory_hook(NULL, NULL);
    bx_set_precision(BX_PRECISION_FULL);
    bx_set_deterministic(false);
    bx_set_threads(0);
    bx_set_debug(false);
    bx_clear_error();
    while (current.environment_count-- > 0)
        put_variable(current.environment[current.environment_count].name,
                     current.environment[current.environment_count].value);
    if (current.folder) nftw(current.folder, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
    for (size_t i = 0; i < current.string_count; i++) free(current.strings[i]);
    free(current.strings);
    memset(&current, 0, sizeof current);
}

static void run_current(void **state) {
    (void)state;
    const test_case *test = current.test;
    if (test->device.kind != BX_DEVICE_CPU && bx_device_count(test->device.kind) == 0) test_skip("no GPU");
    test->run(test->device, test->data);
    if (bx_scope_status() != BX_OK) test_fail("the test left an error in its scope: %s", bx_last_error());
    assert_ok(bx_synchronize(test->device));
}

test_outcome test_run_case(const test_case *test, const char **reason) {
    current.test = test;
    bxi_poison_allocations(true);
    bx_scope scope = bx_scope_begin();
    const struct CMUnitTest tests[] = {{.name = test->name, .test_func = run_current}};
    int failures = cmocka_run_group_tests_name(test->name, tests, NULL, NULL);
    test_outcome outcome = failures ? TEST_FAILED : current.skip_reason ? TEST_SKIPPED : TEST_PASSED;
    *reason = current.skip_reason;
    if (failures) {
        *reason = current.absent_part ? current.absent_part : test_absent_part_in(bx_last_error());
        if (*reason) outcome = TEST_CUT_SHORT;
    }
    /* A failed test may have jumped out of a transform, so its scope is not safe to end. */
    if (!failures) bx_scope_end(scope);
    tear_down();
    return outcome;
}
