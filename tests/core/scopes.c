/* Ownership, errors and options. */
#include "base/cgroup.h"
#include "base/file.h"
#include "base/memory.h"
#include "support/tensors.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

static size_t live_bytes(void) {
    bx_memory_info stats = {sizeof stats};
    assert_ok(bx_memory_describe(BX_CPU, &stats));
    return stats.live_bytes;
}

TEST(a_scope_frees_all_but_what_is_taken_out) {
    size_t before = live_bytes();
    bx_scope outer = bx_scope_begin(), inner = bx_scope_begin();
    bx_tensor *kept = bx_keep(VECTOR(BX_CPU, 1)), *hoisted = bx_hoist(VECTOR(BX_CPU, 2));
    bx_free(VECTOR(BX_CPU, 3));
    bx_scope_begin(); /* left open, and so ended with the one around it */
    bx_tensor *returned = bx_scope_return(inner, bx_keep(kept));
    assert_elements(bx_concat(BX_LIST(hoisted, returned), 0), 2, 1);
    assert_ok(bx_scope_end(outer));
    require(bx_item(kept) == 1);
    bx_free(kept);
    assert_int_equal(live_bytes(), before);
    assert_error(bx_scope_end(inner), BX_ERROR_ARGUMENT, "already ended");
}

TEST(scopes_nest_deeply) {
    bx_scope first = bx_scope_begin();
    for (int i = 0; i < 1000; i++) bx_scope_begin();
    assert_elements(bx_neg(VECTOR(BX_CPU, 1)), -1);
    assert_ok(bx_scope_end(first));
}

static void count_error(bx_status status, const char *message, void *count) {
    (void)status, (void)message;
    ++*(int *)count;
}

TEST(an_error_travels_on_and_the_first_is_reported) {
    int errors = 0;
    bx_set_error_hook(count_error, &errors);
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = VECTOR(BX_CPU, 1, 2), *later = bx_exp(bx_sum(bx_add(x, VECTOR(BX_CPU, 1, 2, 3)), NULL));
    bx_squeeze(x, 0);
    bx_set_error_hook(NULL, NULL);
    assert_int_equal(errors, 2);
    assert_int_equal(bx_status_of(later), BX_ERROR_SHAPE);
    assert_non_null(strstr(bx_error_of(later), "add: shapes [2] and [3]"));
    assert_error(bx_scope_end(scope), BX_ERROR_SHAPE, "add: shapes [2] and [3]");

    scope = bx_scope_begin();
    bx_raise(BX_ERROR_CANCELED, "handled");
    bx_clear_error();
    assert_ok(bx_scope_end(scope));
}

static void *fail_without_a_scope(void *status) {
    bx_tensor *error = bx_exp(NULL);
    *(bx_status *)status = bx_last_status();
    bx_free(error);
    bx_scope_begin();
    bx_ones(BX_SHAPE(2), NULL); /* the thread's end frees it */
    return NULL;
}

TEST(errors_and_scopes_belong_to_their_thread) {
    pthread_t thread;
    bx_status status = BX_OK;
    require(!pthread_create(&thread, NULL, fail_without_a_scope, &status) && !pthread_join(thread, NULL));
    assert_int_equal(status, BX_ERROR_ARGUMENT);
    assert_ok(bx_last_status());
}

TEST(debug_mode_reports_use_after_a_scopes_end) {
    bx_set_debug(true);
    bx_scope scope = bx_scope_begin();
    bx_tensor *x = VECTOR(BX_CPU, 1);
    bx_scope_end(scope);
    bx_tensor *y = bx_neg(x);
    bx_set_debug(false);
    assert_refused(y, BX_ERROR_ARGUMENT, "neg", "bx_keep");
}

TEST(options_may_come_from_another_version) {
    bx_tensor *x = TENSOR(BX_CPU, BX_SHAPE(1, 2), 1, 2);
    bx_reduce_opts older = {offsetof(bx_reduce_opts, keep_axes), BX_AXES(1), .keep_axes = true};
    assert_kind(bx_sum(x, &older), BX_F32, BX_CPU, BX_SHAPE(1));
    struct {
        bx_reduce_opts known;
        int64_t added;
    } newer = {{sizeof newer}};
    assert_elements(bx_sum(x, &newer.known), 3);
    newer.added = 1;
    assert_refused(bx_sum(x, &newer.known), BX_ERROR_UNSUPPORTED, "sum");
    assert_refused(bx_sum(x, &(bx_reduce_opts){.keep_axes = true}), BX_ERROR_ARGUMENT, "size");
}

static void train_a_little(bx_list inputs, bx_tensor **outputs, void *weight) {
    bx_tape *tape = bx_record(BX_LIST(weight));
    bx_tensor *h = bx_conv(inputs.items[0], weight, NULL, BX_OPTS(conv, .pad_lo = {1}));
    outputs[0] = bx_mean(bx_gelu(bx_batch_norm(h, NULL, NULL, NULL, NULL, NULL)), NULL);
    bx_assign(weight, bx_sub(weight, bx_grad(bx_backward(tape, outputs[0]), weight)));
}

static void checkpointed(bx_list inputs, bx_tensor **outputs, void *weight) {
    bx_checkpoint(train_a_little, weight, inputs, outputs, 1, NULL);
}

static void compiled(bx_list inputs, bx_tensor **outputs, void *weight) {
    bx_compiled *function = bx_compile(train_a_little, weight, 1, NULL);
    bx_call(function, inputs, outputs);
    bx_compiled_free(function);
}

static void pushed_forward(bx_list inputs, bx_tensor **outputs, void *weight) {
    bx_jvp(train_a_little, weight, inputs, inputs, NULL, outputs, 1);
}

TEST(any_host_allocation_may_fail) {
    static const bx_function ways[] = {train_a_little, checkpointed, compiled, pushed_forward};
    bx_tensor *x = sample_tensor(BX_CPU, BX_SHAPE(2, 2, 4), 1), *y;
    bx_tensor *weight = bx_variable(sample_tensor(BX_CPU, BX_SHAPE(2, 2, 2), 2));
    for (size_t way = 0; way < sizeof ways / sizeof *ways; way++) {
        /* The run is over once a failure that was set up is still pending at its end. */
        bool is_pending = false;
        for (long allowed = 0; !is_pending; allowed++) {
            bx_scope scope = bx_scope_begin();
            bxi_fail_allocation_after(allowed);
            ways[way](BX_LIST(x), &y, weight);
            is_pending = !bxi_allocation_has_failed();
            bxi_fail_allocation_after(-1);
            bx_status status = bx_scope_end(scope);
            if (status != (is_pending ? BX_OK : BX_ERROR_MEMORY) && status != BX_OK)
                test_fail("way %zu, allocation %ld: %s", way, allowed, bx_last_error());
            bx_clear_error();
        }
    }
    assert_elements(bx_all(bx_isfinite(weight), NULL), 1);
    bx_free(weight);
}

static void write_text(const char *name, const char *text) {
    assert_ok(bxi_file_write(test_temporary_path(name), text, strlen(text)));
}

TEST(the_tightest_cgroup_limit_counts) {
    assert_ok(bxi_make_folders(test_temporary_path("root/outer/inner")));
    write_text("membership", "0::/outer/inner\n");
    write_text("root/outer/cpu.max", "150000 100000\n");
    write_text("root/outer/memory.max", "max\n");
    write_text("root/outer/inner/cpu.max", "max 100000\n");
    write_text("root/outer/inner/memory.max", "1048576\n");
    bxi_cgroup_limits limits =
        bxi_cgroup_read(test_temporary_path("membership"), test_temporary_path("root"));
    assert_int_equal(limits.cores, 2);
    assert_int_equal(limits.memory, 1 << 20);

    /* Version 1, inside a container that sees its own group as the root. */
    assert_ok(bxi_make_folders(test_temporary_path("old/cpu,cpuacct")));
    write_text("membership", "5:pids:/pod\n4:cpu,cpuacct:/pod/container\n");
    write_text("old/cpu,cpuacct/cpu.cfs_quota_us", "200000\n");
    write_text("old/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
    assert_int_equal(bxi_cgroup_read(test_temporary_path("membership"), test_temporary_path("old")).cores, 2);

    cpu_set_t allowed;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0);
    assert_ok(bx_set_threads(0));
    assert_in_range(bx_get_threads(), 1, CPU_COUNT(&allowed));
}
