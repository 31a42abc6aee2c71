#include "io/files.h"

#include <borax/dlpack.h>

#include <pthread.h>

static void count_deletion(bx_dlpack *managed) {
    ++*(int *)managed->context;
}

static bx_dlpack managed_floats(float *values, int64_t *shape, int *deletions) {
    return (bx_dlpack){
        1, 3, deletions, count_deletion, 0, {values, BX_DLPACK_CPU, 0, 2, BX_DLPACK_FLOAT, 32, 1, shape}};
}

TEST(structs_have_the_standard_layout) {
    assert_int_equal(sizeof(bx_dlpack_view), 48);
    assert_int_equal(offsetof(bx_dlpack_view, type_code), 20);
    assert_int_equal(offsetof(bx_dlpack, view), 32);
    assert_int_equal(offsetof(bx_dlpack_legacy, deleter), 56);
}

TEST(an_import_shares_memory_until_its_last_use) {
    float values[] = {0, 1, 2, 3, 4, 5, 6};
    int64_t shape[] = {3, 2}, strides[] = {1, -3};
    int deletions = 0;
    bx_dlpack managed = managed_floats(values, shape, &deletions);
    managed.view.strides = strides;
    managed.view.byte_offset = 4 * sizeof(float);
    bx_tensor *x = bx_from_dlpack(&managed, NULL), *variable = bx_variable(x);
    values[6] = 9;
    assert_ok(bx_touch(x));
    assert_holds(x, BX_F32, BX_SHAPE(3, 2), 4, 1, 5, 2, 9, 3);
    assert_ok(bx_assign(variable, bx_scalar(-1)));
    require(values[4] == 4 && deletions == 0);
    bx_free(variable);
    bx_free(x);
    assert_int_equal(deletions, 1);

    bx_dlpack_legacy legacy = {managed_floats(values, shape, NULL).view};
    x = bx_from_dlpack_legacy(&legacy, NULL);
    assert_holds(x, BX_F32, BX_SHAPE(3, 2), 0, 1, 2, 3, 4, 5);
    bx_free(x);
}

TEST(a_refused_import_is_still_deleted) {
    float values[2] = {0};
    int64_t shape[] = {1, 1};
    int deletions = 0;
    bx_dlpack managed;
#define REFUSED(change, ...)                                                                                 \
    managed = managed_floats(values, shape, &deletions);                                                     \
    managed.change;                                                                                          \
    assert_refused(bx_from_dlpack(&managed, NULL), __VA_ARGS__)
    REFUSED(major = 2, BX_ERROR_UNSUPPORTED, "2.3");
    REFUSED(view.device_type = 10, BX_ERROR_DEVICE, "device type 10");
    REFUSED(view.type_code = 5, BX_ERROR_DTYPE, "complex32");
    REFUSED(view.type_lanes = 4, BX_ERROR_DTYPE, "4 lanes");
    REFUSED(view.rank = 9, BX_ERROR_SHAPE, "rank is 9");
    REFUSED(view.byte_offset = 1, BX_ERROR_ARGUMENT, "not aligned");
    REFUSED(view.data = NULL, BX_ERROR_ARGUMENT, "NULL");
    assert_int_equal(deletions, 7);
    assert_none(bx_to_dlpack(bx_from_dlpack(NULL, NULL), NULL), BX_ERROR_ARGUMENT, "NULL");
}

#define SHARED BX_OPTS(dlpack, .share = true)

DEVICE_TEST(an_export_in_either_form_is_the_consumers_own) {
    bx_tensor *x = ramp_of(BX_F32, device, BX_SHAPE(2));
    bx_buffer own = {sizeof own};
    assert_ok(bx_export(x, &own));
    bx_dlpack *managed = bx_to_dlpack(x, NULL);
    bx_dlpack_legacy *legacy = bx_to_dlpack_legacy(x, NULL);
    require(managed && legacy && managed->flags == BX_DLPACK_IS_COPIED);
    require(managed->view.data != own.data && legacy->view.data != own.data);
    if (device.kind == BX_DEVICE_CPU) *(float *)managed->view.data = 9;
    managed->deleter(managed);
    assert_holds(x, BX_F32, BX_SHAPE(2), 0, 1);
    assert_holds(bx_from_dlpack_legacy(legacy, NULL), BX_F32, BX_SHAPE(2), 0, 1);
}

DEVICE_TEST(every_dtype_goes_out_and_back_without_a_copy) {
    for (bx_dtype dtype = BX_F64; dtype <= BX_BOOL; dtype++) {
        bx_tensor *x = ramp_of(dtype, device, BX_SHAPE(2, 1));
        bx_dlpack *managed = bx_to_dlpack(x, SHARED);
        require(managed && managed->major == 1 && managed->flags == BX_DLPACK_READ_ONLY);
        assert_int_equal(managed->view.device_type,
                         device.kind == BX_DEVICE_CPU ? BX_DLPACK_CPU : BX_DLPACK_CUDA);
        bx_tensor *again = bx_from_dlpack(managed, NULL);
        bx_buffer before = {sizeof before}, after = {sizeof after};
        assert_ok(bx_export(x, &before));
        assert_ok(bx_export(again, &after));
        assert_ptr_equal(before.data, after.data);
        bx_free(x);
        assert_holds(again, dtype, BX_SHAPE(2, 1), 0, 1);
    }
}

DEVICE_TEST(constants_empty_tensors_and_layouts_are_exported) {
    const bx_tensor_opts *opts = BX_OPTS(tensor, .device = device);
    bx_tensor *last = bx_to_layout(ramp_of(BX_F32, device, BX_SHAPE(1, 2, 3)), BX_LAYOUT_CHANNELS_LAST);
    bx_dlpack *strided = bx_to_dlpack(last, NULL);
    require(strided && strided->view.strides[1] == 1 && strided->view.strides[2] == 2);
    assert_holds(bx_from_dlpack(strided, NULL), BX_F32, BX_SHAPE(1, 2, 3), 0, 1, 2, 3, 4, 5);
    assert_holds(bx_from_dlpack(bx_to_dlpack(bx_full(BX_RANK0, 3, opts), NULL), NULL), BX_F32, BX_RANK0, 3);
    assert_holds(bx_from_dlpack(bx_to_dlpack(bx_ones(BX_SHAPE(0, 2), opts), NULL), NULL), BX_F32,
                 BX_SHAPE(0, 2), 0);
}

TEST(a_reversed_view_is_exported_with_positive_strides) {
    const float values[] = {0, 1, 2};
    bx_tensor *reversed = bx_borrow(values + 2, BX_SHAPE(3), BX_OPTS(borrow, .strides = (int64_t[]){-1}));
    bx_dlpack *managed = bx_to_dlpack(reversed, SHARED);
    require(managed && managed->view.strides[0] == 1);
    assert_holds(bx_from_dlpack(managed, NULL), BX_F32, BX_SHAPE(3), 2, 1, 0);
}

DEVICE_TEST(an_exported_variable_is_a_snapshot) {
    bx_tensor *initial = ramp_of(BX_F32, device, BX_SHAPE(2)), *variable = bx_variable(initial);
    bx_free(initial);
    bx_dlpack *managed = bx_to_dlpack(variable, SHARED);
    assert_ok(bx_assign(variable, bx_scalar(5)));
    assert_holds(variable, BX_F32, BX_SHAPE(2), 5, 5);
    bx_free(variable);
    assert_holds(bx_from_dlpack(managed, NULL), BX_F32, BX_SHAPE(2), 0, 1);
}

static void *delete_managed(void *pointer) {
    bx_dlpack *managed = pointer;
    managed->deleter(managed);
    return NULL;
}

#define DEFAULT_STREAM BX_OPTS(dlpack, .stream = (void *)1)

DEVICE_TEST(the_deleter_frees_the_memory_from_any_thread) {
    bx_memory_info held = {sizeof held}, freed = {sizeof freed};
    bx_scope scope = bx_scope_begin();
    bx_dlpack *managed = bx_to_dlpack(ramp_of(BX_F32, device, BX_SHAPE(1024)), DEFAULT_STREAM);
    assert_ok(bx_scope_end(scope));
    assert_ok(bx_memory_describe(device, &held));
    pthread_t thread;
    require(pthread_create(&thread, NULL, delete_managed, managed) == 0 && pthread_join(thread, NULL) == 0);
    assert_ok(bx_memory_describe(device, &freed));
    require(held.live_bytes >= freed.live_bytes + 4096);
}

/* Borax is the consumer too, and reaches the memory as a bare pointer by way of CUDA's default stream. */
GPU_TEST(the_consumers_stream_waits_for_the_value) {
    enum {
        COUNT = 1 << 22
    };
    void *own = bx_get_stream(device);
    bx_tensor *x = ramp_of(BX_F32, device, BX_SHAPE(COUNT));
    for (int i = 0; i < 100; i++) {
        bx_tensor *next = bx_cast(x, i % 2 ? BX_F32 : BX_F64);
        bx_free(x);
        x = next;
    }
    bx_dlpack *managed = bx_to_dlpack(x, DEFAULT_STREAM);
    assert_ptr_equal(bx_get_stream(device), own);
    bx_free(x);
    bx_tensor *again = bx_from_dlpack(managed, DEFAULT_STREAM);
    assert_ptr_equal(bx_get_stream(device), own);
    require(nth_value(again, COUNT - 1) == COUNT - 1);
}
