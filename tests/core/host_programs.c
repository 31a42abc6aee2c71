/* Living inside another program: its forks, its dlclose, its cores and its environment. */
#include "cli/program.h"
#include "io/files.h"

#include <dlfcn.h>
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>

/* The products are large enough for every thread, and between them reach each of the CPU's libraries. */
static bool multiplies_rightly(bx_device device) {
    bool is_right = true;
    for (bx_dtype dtype = BX_F64; dtype <= BX_F32; dtype++) {
        bx_tensor *ones =
            bx_to_layout(bx_ones(BX_SHAPE(2, 16, 256), BX_OPTS(tensor, dtype, device)), BX_LAYOUT_ROW_MAJOR);
        bx_tensor *sums = bx_matmul(bx_transpose(ones, 1, 2), ones);
        is_right &= bx_item(bx_min(bx_round(bx_exp(bx_log(sums))), NULL)) == 16;
    }
    return is_right;
}

DEVICE_TEST(a_forked_child_can_use_the_cpu) {
    assert_ok(bx_set_threads(2));
    require(multiplies_rightly(device) && multiplies_rightly(BX_CPU));
    (void)bx_device_count(BX_DEVICE_CUDA); /* which starts the driver, where there is one */
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(multiplies_rightly(BX_CPU) && bx_device_check(BX_CUDA(0)) != BX_OK ? 0 : 1);
    }
    int status = -1;
    require(child > 0 && waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);
}

DEVICE_TEST(the_library_can_be_loaded_and_closed_many_times) {
    const char *path = test_build_path("libborax.so");
    if (access(path, R_OK) != 0) test_skip("the shared library was not built");
    for (int i = 0; i < 100; i++) {
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        require(library);
#define LOADED(function) ((__typeof__(&(function)))dlsym(library, #function))
        bx_scope scope = LOADED(bx_scope_begin)();
        bx_tensor *ones = LOADED(bx_ones)(BX_SHAPE(64, 64), BX_OPTS(tensor, .device = device));
        require(LOADED(bx_item)(LOADED(bx_sum)(LOADED(bx_matmul)(ones, ones), NULL)) == 64 * 64 * 64);
        assert_int_equal(LOADED(bx_scope_end)(scope), BX_OK);
#undef LOADED
        require(dlclose(library) == 0);
    }
}

TEST(no_more_threads_start_than_affinity_allows) {
    cpu_set_t allowed, chosen;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    if (is_rerun()) {
        int before = count_entries("/proc/self/task");
        assert_in_range(bx_get_threads(), 1, CPU_COUNT(&allowed));
        require(multiplies_rightly(device));
        assert_in_range(count_entries("/proc/self/task") - before, 0, CPU_COUNT(&allowed) - 1);
        return;
    }
    test_set_environment("OMP_NUM_THREADS", NULL);
    CPU_ZERO(&chosen);
    for (int core = 0; core < CPU_SETSIZE && CPU_COUNT(&chosen) < 2; core++) {
        if (!CPU_ISSET(core, &allowed)) continue;
        CPU_SET(core, &chosen);
        require(sched_setaffinity(0, sizeof chosen, &chosen) == 0);
        rerun_in_new_process(__func__, device);
    }
    require(sched_setaffinity(0, sizeof allowed, &allowed) == 0);
}

TEST(the_environment_cannot_make_onednn_round_f32) {
    if (!is_rerun()) {
        test_set_environment("ONEDNN_DEFAULT_FPMATH_MODE", "BF16");
        rerun_in_new_process(__func__, device);
        return;
    }
    /* A batch of right-hand matrices goes to oneDNN. */
    bx_shape shape = BX_SHAPE(2, 128, 128);
    bx_tensor *x = bx_to_layout(bx_full(shape, 1.000244140625, NULL), BX_LAYOUT_ROW_MAJOR);
    assert_identical(
        bx_matmul(x, bx_to_layout(bx_broadcast(bx_eye(128, 128, NULL), shape), BX_LAYOUT_ROW_MAJOR)), x);
}
