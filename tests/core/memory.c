/* Variables, and memory that is borrowed or exported. */
#include "support/tensors.h"

#include <string.h>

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
    require(bx_device_equal(buffer.device, device) && buffer.stream == bx_get_stream(device));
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
    assert_ok(bx_print(bx_arange(0, 2000, 1, BX_OPTS(tensor, BX_I32, device)), stream, NULL));
    require(fclose(stream) == 0);
    assert_non_null(strstr(text, "i32 [2000] on "));
    assert_non_null(strstr(text, "[0, 1, 2, ..., 1997, 1998, 1999]"));
    float too_small;
    assert_error(bx_to_host(VECTOR(device, 1, 2), &too_small, sizeof too_small), BX_ERROR_ARGUMENT, "8 bytes",
                 "not 4");
}

TEST(printing_takes_options) {
    char text[16384] = "";
    FILE *stream = fmemopen(text, sizeof text, "w");
    assert_ok(bx_print(VECTOR(BX_CPU, 3.14159), stream, BX_OPTS(print, .digits = 3)));
    assert_ok(bx_print(bx_arange(0, 2000, 1, NULL), stream, BX_OPTS(print, .whole = true)));
    assert_error(bx_print(bx_scalar(1), stream, BX_OPTS(print, .digits = 18)), BX_ERROR_ARGUMENT,
                 "18 digits");
    require(fclose(stream) == 0 && strstr(text, "[3.14]") && strstr(text, " 1000, "));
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

static bx_tensor *mebibytes(bx_device device, int64_t count) {
    bx_tensor *column = bx_cast(bx_arange(0, (double)count, 1, BX_OPTS(tensor, .device = device)), BX_U8);
    return bx_to_layout(bx_broadcast(bx_unsqueeze(column, 1), BX_SHAPE(count, 1 << 20)), BX_LAYOUT_ROW_MAJOR);
}

DEVICE_TEST(running_out_of_memory_is_an_error_and_no_more) {
    bx_memory_info before = {sizeof before};
    assert_ok(bx_memory_trim(device));
    assert_ok(bx_memory_describe(device, &before));
    assert_ok(bx_memory_set_limit(device, before.live_bytes + before.cached_bytes + ((size_t)64 << 20)));
    bx_free(mebibytes(device, 48));
    bx_tensor *fits = mebibytes(device, 56);
    double last = bx_item(bx_select(bx_select(fits, 0, -1), 0, -1));
    bx_free(fits);
    bx_status status = bx_status_of(mebibytes(device, 128 + (int64_t)(before.cached_bytes >> 20)));
    bx_tensor *next = bx_neg(VECTOR(device, 1, 2));
    assert_ok(bx_memory_set_limit(device, 0));
    assert_error(status, BX_ERROR_MEMORY, "out of memory", bx_device_name(device));
    require(last == 55);
    assert_elements(next, -1, -2);
}
