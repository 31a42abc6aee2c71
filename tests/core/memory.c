/* Variables, and memory that is borrowed or exported. */
#include "support/tensors.h"

#include <dlfcn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

DEVICE_TEST(an_assignment_changes_no_view_or_snapshot) {
    bx_tensor *initial = VECTOR(device, 1, 2), *variable = bx_variable(initial);
    bx_tensor *view = bx_flip(variable, BX_AXES(0));
    assert_ok(bx_assign(variable, bx_add(variable, view)));
    assert_ok(bx_assign(variable, variable));
    assert_elements(variable, 3, 3);
    assert_elements(view, 2, 1);
    assert_elements(initial, 1, 2);

    assert_error(bx_assign(initial, variable), BX_ERROR_ARGUMENT, "assign", "not a variable");
    assert_error(bx_assign(variable, VECTOR(device, 1)), BX_ERROR_SHAPE, "[2]", "[1]");
    assert_error(bx_assign(variable, bx_cast(view, BX_F64)), BX_ERROR_DTYPE, "f32", "f64");
    assert_error(bx_assign(variable, bx_add(view, VECTOR(device, 1, 2, 3))), BX_ERROR_SHAPE, "add");
    assert_elements(variable, 3, 3);
    bx_free(variable);
}

static void count_release(void *count) {
    ++*(int *)count;
}

TEST(borrowed_memory_is_never_written_and_is_released_once) {
    float memory[] = {1, 2, 3, 4, 5, 6};
    int releases = 0;
    bx_borrow_opts opts = {sizeof opts, .strides = (int64_t[]){-1, 3}, .release = count_release,
                           .context = &releases};
    bx_tensor *borrowed = bx_borrow(memory + 2, BX_SHAPE(3, 2), &opts), *variable = bx_variable(borrowed);
    assert_elements(borrowed, 3, 6, 2, 5, 1, 4);
    bx_free(borrowed);
    assert_ok(bx_assign(variable, bx_scalar(0)));
    bx_free(variable);
    assert_int_equal(releases, 1);
    require(memory[0] == 1 && memory[5] == 6);
    assert_refused(bx_borrow((char *)memory + 1, BX_SHAPE(1, 1), &opts), BX_ERROR_ARGUMENT, "aligned");
    assert_int_equal(releases, 2);
}

static void add_exponential(bx_list inputs, bx_tensor **outputs, void *captured) {
    outputs[0] = bx_add(inputs.items[0], bx_exp(captured));
}

TEST(touching_borrowed_memory_refreshes_what_was_made_from_it) {
    float memory[] = {0};
    bx_tensor *borrowed = bx_borrow(memory, BX_SHAPE(1), NULL), *y;
    bx_compiled *compiled = bx_compile(add_exponential, borrowed, 1, NULL);
    assert_ok(bx_call(compiled, BX_LIST(VECTOR(BX_CPU, 1)), &y));
    memory[0] = 1;
    assert_ok(bx_touch(borrowed));
    assert_ok(bx_call(compiled, BX_LIST(VECTOR(BX_CPU, 1)), &y));
    assert_elements(y, 3.7182818);
    bx_compiled_free(compiled);
    bx_free(borrowed);
}

DEVICE_TEST(exported_memory_can_be_borrowed_back_and_stays_as_it_was) {
    bx_tensor *variable = bx_variable(bx_transpose(TENSOR(device, BX_SHAPE(2, 2), 1, 2, 3, 4), 0, 1));
    bx_tensor *held = bx_snapshot(variable);
    bx_buffer buffer = {sizeof buffer};
    assert_ok(bx_export(held, &buffer));
    require(bx_device_equal(buffer.device, device) && buffer.stream == bx_stream(device));
    assert_ok(bx_assign(variable, bx_scalar(9)));
    bx_tensor *again =
        bx_borrow(buffer.data, buffer.shape, BX_OPTS(borrow, buffer.dtype, buffer.device, buffer.strides));
    assert_elements(again, 1, 3, 2, 4);
    bx_free(again);
    bx_free(variable);
}

DEVICE_TEST(printing_elides_long_axes) {
    char text[512] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    require(stream);
    assert_ok(bx_print(bx_arange(0, 2000, 1, BX_OPTS(tensor, BX_I32, device)), stream));
    require(fclose(stream) == 0);
    assert_non_null(strstr(text, "i32 [2000] on "));
    assert_non_null(strstr(text, "[0, 1, 2, ..., 1997, 1998, 1999]"));
    float too_small;
    assert_error(bx_to_host(VECTOR(device, 1, 2), &too_small, sizeof too_small), BX_ERROR_ARGUMENT, "8 bytes",
                 "not 4");
}

/* Large enough to use the thread pool, which a child does not inherit. */
static bool multiplies_rightly(void) {
    bx_tensor *ones = bx_ones(BX_SHAPE(256, 256), NULL);
    return bx_item(bx_mean(bx_exp(bx_log(bx_matmul(ones, ones))), NULL)) > 255.9;
}

TEST(a_forked_child_can_use_the_cpu) {
    assert_ok(bx_set_threads(2));
    require(multiplies_rightly());
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        _exit(multiplies_rightly() ? 0 : 1);
    }
    int status = -1;
    require(child > 0 && waitpid(child, &status, 0) == child);
    assert_int_equal(status, 0);
}

TEST(the_library_can_be_loaded_and_closed_many_times) {
    const char *path = test_build_path("libborax.so");
    if (access(path, R_OK) != 0) test_skip("the shared library was not built");
    for (int i = 0; i < 100; i++) {
        void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
        require(library);
#define LOADED(function) ((__typeof__(&(function)))dlsym(library, #function))
        bx_scope scope = LOADED(bx_scope_begin)();
        bx_tensor *ones = LOADED(bx_ones)(BX_SHAPE(64, 64), NULL);
        require(LOADED(bx_item)(LOADED(bx_sum)(LOADED(bx_matmul)(ones, ones), NULL)) == 64 * 64 * 64);
        assert_int_equal(LOADED(bx_scope_end)(scope), BX_OK);
#undef LOADED
        require(dlclose(library) == 0);
    }
}

TEST(an_assignment_copies_borrowed_memory) {
    float memory[1] = {2};
    bx_tensor *variable = bx_variable(VECTOR(BX_CPU, 1)), *held = bx_snapshot(variable);
    bx_tensor *borrowed = bx_borrow(memory, BX_SHAPE(1), NULL);
    assert_ok(bx_assign(variable, borrowed));
    memory[0] = 3;
    assert_ok(bx_touch(borrowed));
    assert_elements(bx_concat(BX_LIST(held, variable, borrowed), 0), 1, 2, 3);
    bx_free(variable);
}
