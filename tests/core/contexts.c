/* Tasks that share a thread or move between threads, and a garbage collector's hook. */
#include "base/memory.h"
#include "support/tensors.h"

#include <link.h>
#include <pthread.h>

/* One training step, cut into calls between which a runtime could switch tasks. */
typedef struct task {
    bx_context *context;
    bx_device device;
    double start;
    bx_precision precision;
    int next_call;
    bx_scope scope;
    bx_tape *tape;
    bx_tensor *w, *loss;
    void *stream;
    bool has_kept_its_stream;
    bx_dtype product_dtype;
    double gradient;
    bx_status status;
} task;

enum {
    CALLS = 4
};

static void *resume(void *argument) {
    task *self = argument;
    if ((self->status = bx_context_enter(self->context)) != BX_OK) return NULL;
    switch (self->next_call++) {
    case 0:
        self->scope = bx_scope_begin();
        bx_set_precision(self->precision);
        self->stream = bx_get_stream(self->device);
        self->w = bx_full(BX_SHAPE(1, 1), self->start, BX_OPTS(tensor, .device = self->device));
        break;
    case 1: self->tape = bx_record(BX_LIST(self->w)); break;
    case 2: self->loss = bx_matmul(self->w, self->w); break;
    default:
        self->product_dtype = bx_dtype_of(self->loss);
        self->gradient = bx_item(bx_grad(bx_backward(self->tape, self->loss), self->w));
        self->has_kept_its_stream = bx_get_stream(self->device) == self->stream;
        self->status = bx_scope_end(self->scope);
    }
    bx_context_leave(self->context);
    return NULL;
}

static void on_a_new_thread(void *(*run)(void *argument), void *argument) {
    pthread_t thread;
    require(pthread_create(&thread, NULL, run, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void finish(const task *self, bx_dtype product_dtype) {
    assert_int_equal(self->status, BX_OK);
    assert_true(self->gradient == 2 * self->start && self->has_kept_its_stream);
    assert_int_equal(self->product_dtype, product_dtype);
    assert_ok(bx_context_free(self->context));
}

DEVICE_TEST(tasks_take_turns_on_one_thread) {
    task first = {.context = bx_context_new(NULL), .device = device, .start = 3};
    task second = {
        .context = bx_context_new(NULL), .device = device, .start = 5, .precision = BX_PRECISION_F16};
    uint64_t launches = bx_launch_count();
    for (int i = 0; i < CALLS; i++) {
        resume(&first);
        resume(&second);
        assert_int_equal(bx_get_precision(), BX_PRECISION_FULL);
    }
    assert_int_equal(bx_launch_count(), launches);
    finish(&first, BX_F32);
    finish(&second, BX_F16);
}

DEVICE_TEST(a_task_moves_to_another_thread_at_every_call) {
    task moving = {
        .context = bx_context_new(NULL), .device = device, .start = 3, .precision = BX_PRECISION_F16};
    for (int i = 0; i < CALLS; i++) on_a_new_thread(resume, &moving);
    finish(&moving, BX_F16);
}

TEST(errors_scopes_and_tapes_stay_in_their_context) {
    bx_context *context = bx_context_new(NULL);
    bx_tensor *w = VECTOR(device, 1);
    int threads = bx_get_threads();
    assert_ok(bx_context_enter(context));
    bx_tape *tape = bx_record(BX_LIST(w));
    bx_scope scope = bx_scope_begin();
    bx_set_threads(threads + 1);
    bx_reshape(w, BX_SHAPE(2));
    assert_ok(bx_context_leave(context));

    assert_int_equal(bx_last_status(), BX_OK);
    assert_int_equal(bx_get_threads(), threads);
    assert_error(bx_scope_end(scope), BX_ERROR_ARGUMENT, "another thread or context");
    assert_error(bx_grads_check(bx_backward(tape, w)), BX_ERROR_ARGUMENT, "another thread or context");
    bx_tape_free(tape);
    assert_error(bx_last_status(), BX_ERROR_ARGUMENT, "stop or free it there");

    assert_ok(bx_context_enter(context));
    bx_status inside = bx_scope_status();
    assert_ok(bx_context_leave(context));
    assert_int_equal(inside, BX_ERROR_SHAPE);
    assert_ok(bx_context_free(context));
    bx_tape_free(tape);
}

static void *enter_and_exit(void *argument) {
    task *self = argument;
    self->status = bx_context_enter(self->context);
    return NULL;
}

TEST(a_context_serves_one_thread_at_a_time) {
    task other = {.context = bx_context_new(NULL)};
    bx_context *inner = bx_context_new(NULL);
    assert_error(bx_context_leave(inner), BX_ERROR_ARGUMENT, "entered last");
    assert_error(bx_context_enter(NULL), BX_ERROR_ARGUMENT, "NULL");
    assert_ok(bx_context_enter(other.context));
    assert_ok(bx_context_enter(inner));
    on_a_new_thread(enter_and_exit, &other);
    assert_int_equal(other.status, BX_ERROR_ARGUMENT);
    assert_error(bx_context_enter(other.context), BX_ERROR_ARGUMENT, "in use");
    assert_error(bx_context_free(other.context), BX_ERROR_ARGUMENT, "in use");
    assert_error(bx_context_leave(other.context), BX_ERROR_ARGUMENT, "entered last");
    assert_ok(bx_context_leave(inner));
    assert_ok(bx_context_leave(other.context));

    /* A thread that exits leaves what it had entered. */
    on_a_new_thread(enter_and_exit, &other);
    assert_int_equal(other.status, BX_OK);
    assert_ok(bx_context_free(other.context));
    assert_ok(bx_context_free(inner));
}

static bx_memory_info memory_of(bx_device device) {
    bx_memory_info info = {.size = sizeof info};
    assert_ok(bx_memory_describe(device, &info));
    return info;
}

static bx_tensor *eight_mebibytes(bx_device device) {
    return bx_exp(bx_arange(0, 1, 0x1p-21, BX_OPTS(tensor, .device = device)));
}

DEVICE_TEST(freeing_a_context_frees_what_its_scopes_own) {
    size_t before = memory_of(device).live_bytes;
    bx_context *context = bx_context_new(NULL);
    assert_ok(bx_context_enter(context));
    bx_scope_begin();
    bx_record(BX_LIST(eight_mebibytes(device)));
    assert_ok(bx_context_leave(context));
    assert_true(memory_of(device).live_bytes > before);
    assert_ok(bx_context_free(context));
    assert_int_equal(memory_of(device).live_bytes, before);
}

/* Only its second, fuller pass finds the garbage. */
typedef struct collector {
    bx_tensor *garbage;
    int calls;
    bx_device asked_for;
} collector;

static bool collect(bx_device device, size_t bytes, int attempt, void *context) {
    collector *self = context;
    self->calls += bytes > 0;
    self->asked_for = device;
    bx_raise(BX_ERROR_CANCELED, "a finaliser's error, which must not reach the interrupted call");
    if (attempt == 0) return true;
    bx_free(self->garbage);
    self->garbage = NULL;
    return true;
}

DEVICE_TEST(a_collector_is_asked_before_memory_is_declared_short) {
    /* Large enough to get a segment of its own on a GPU, whose limit counts whole segments. */
    assert_ok(bx_memory_trim(device));
    bx_tensor *x = bx_arange(0, 1, 0x1p-22, BX_OPTS(tensor, .device = device));
    collector gc = {.garbage = bx_keep(bx_neg(x))};
    assert_ok(bx_memory_set_limit(device, memory_of(device).live_bytes + (8U << 20U)));
    bx_set_memory_hook(collect, &gc);
    bx_status first = bx_status_of(bx_neg(x));
    int calls = gc.calls;
    bx_status second = bx_status_of(bx_neg(x));
    bx_set_memory_hook(NULL, NULL);
    bx_memory_set_limit(device, 0);

    assert_error(second, BX_ERROR_MEMORY, "out of memory");
    assert_int_equal(first, BX_OK);
    assert_true(bx_device_equal(gc.asked_for, device));
    assert_int_equal(calls, 2);
    assert_int_equal(gc.calls, 2 + 3);
}

TEST(a_collector_is_asked_for_small_host_blocks_too) {
    collector gc = {0};
    bx_set_memory_hook(collect, &gc);
    bxi_fail_allocation_after(0);
    bx_dict *dict = bx_dict_new();
    bx_set_memory_hook(NULL, NULL);
    assert_non_null(dict);
    assert_int_equal(gc.calls, 1);
    bx_dict_free(dict);
}

static int find_thread_locals(struct dl_phdr_info *program, size_t size, void *bytes) {
    (void)size;
    for (int i = 0; i < program->dlpi_phnum; i++)
        if (program->dlpi_phdr[i].p_type == PT_TLS) *(size_t *)bytes = program->dlpi_phdr[i].p_memsz;
    return 1; /* the library is linked into the test program, which comes first */
}

/* See BXI_FAST_THREAD_LOCAL. glibc keeps about 1,600 bytes for all the libraries that a process opens. */
TEST(thread_locals_leave_room_for_dlopen) {
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || defined(__clang__)
    test_skip("a sanitizer's runtime may add thread-locals of its own");
#endif
    size_t bytes = 0;
    dl_iterate_phdr(find_thread_locals, &bytes);
    assert_in_range(bytes, 1, 512);
}
