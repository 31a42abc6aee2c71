/*
 * Races made on purpose, each in a process of its own, to show that ThreadSanitizer's set-up hides none of
 * these kinds. Other builds leave the file out.
 */
#ifdef __has_feature
#if __has_feature(thread_sanitizer)

#include "backend/cpu/parallel.h"
#include "backend/cpu/vector/primitives.h"
#include "cli/program.h"
#include "threads/crowd.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

enum {
    COUNT = 1024
};

static float numbers[COUNT];

/* Whether this process is to make the race. If not, checks that one which does is reported. */
static bool is_the_racer(const char *test, const char *culprit) {
    if (getenv("BORAX_TEST_RACE")) return true;
    test_set_environment("BORAX_TEST_RACE", "1");
    outcome result = run_program("borax-tests", (const char *const[]){"--in-process", test, NULL});
    if (!result.status || !strstr(result.err, "ThreadSanitizer: data race") || !strstr(result.err, culprit))
        test_fail("no race was reported in %s:\n%s", culprit, result.err);
    return false;
}

static void count_task(const void *context, int thread, int64_t begin, int64_t end) {
    (void)context, (void)thread;
    numbers[0] += (float)(end - begin);
}

TEST(a_race_within_a_team_is_reported) {
    if (is_the_racer(__func__, "count_task")) bxi_parallel(2, 2, count_task, NULL);
}

static void *overwrite_numbers(void *size) {
    return memset(numbers, 0, *(size_t *)size);
}

static void race_with_a_writer(void (*use)(bx_tensor *borrowed)) {
    bx_tensor *borrowed = bx_borrow(numbers, BX_SHAPE(COUNT), NULL);
    size_t size = sizeof numbers;
    pthread_t writer;
    require(!pthread_create(&writer, NULL, overwrite_numbers, &size));
    use(borrowed);
    require(!pthread_join(writer, NULL));
}

static void copy_out(bx_tensor *x) {
    float copy[COUNT];
    assert_ok(bx_to_host(x, copy, sizeof copy));
}

TEST(a_race_with_a_copy_is_reported) {
    if (is_the_racer(__func__, "bx_to_host")) race_with_a_writer(copy_out);
}

/* ThreadSanitizer does not see loads of over 16 bytes. */
static void square(bx_tensor *x) {
    test_set_environment("BORAX_CPU_ISA", "portable");
    bxi_cpu_forget_isa();
    bx_square(x);
}

TEST(a_race_with_a_kernel_is_reported) {
    if (is_the_racer(__func__, "backend/cpu/vector")) race_with_a_writer(square);
}

#endif
#endif
