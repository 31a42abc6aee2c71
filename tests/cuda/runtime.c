/* Memory, streams, threads, graphs and errors on a GPU. */
#include "base/memory.h"
#include "core/backend.h"
#include "core/tensor.h"
#include "support/tensors.h"

#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    MIB = 1 << 20,
    THREADS = 8
};

static bx_memory_info memory_of(bx_device device) {
    bx_memory_info stats = {.size = sizeof stats};
    assert_ok(bx_memory_describe(device, &stats));
    return stats;
}

TEST(an_unusable_gpu_says_why) {
    bx_device absent = BX_CUDA(bx_device_count(BX_DEVICE_CUDA));
    assert_error(bx_device_check(absent), BX_ERROR_DEVICE, bx_device_name(absent), "cannot be used: ");
}

GPU_TEST(a_gpu_names_its_libraries) {
    bx_device_info info = {.size = sizeof info};
    assert_ok(bx_device_describe(device, &info));
    require(info.model[0] && info.processors > 0 && info.memory_bytes > MIB);
    require(strstr(info.libraries, "NVRTC 1") && strstr(info.libraries, "cuDNN 9."));
}

GPU_TEST(freed_memory_is_counted_reused_and_trimmed) {
    assert_ok(bx_memory_trim(device));
    assert_ok(bx_memory_reset_peak(device));
    bx_memory_info before = memory_of(device);
    bxi_storage *first = bxi_storage_create(device, 100 * MIB);
    require(first && memory_of(device).live_bytes == before.live_bytes + 100 * MIB);
    bxi_release(first);
    size_t cached = memory_of(device).cached_bytes;

    bxi_storage *halves[] = {bxi_storage_create(device, 50 * MIB), bxi_storage_create(device, 50 * MIB)};
    require(halves[0] && halves[1] && memory_of(device).cached_bytes == cached - 100 * MIB);
    bxi_release(halves[0]);
    bxi_release(halves[1]);
    assert_ok(bx_memory_trim(device));
    bx_memory_info after = memory_of(device);
    require(after.live_bytes == before.live_bytes && after.cached_bytes == before.cached_bytes);
    require(after.peak_bytes == before.live_bytes + 100 * MIB);
}

GPU_TEST(the_cache_makes_way_before_memory_runs_out) {
    assert_ok(bx_memory_trim(device));
    bx_memory_info before = memory_of(device);
    assert_ok(bx_memory_set_limit(device, before.live_bytes + before.cached_bytes + 64 * MIB));
    bxi_release(bxi_storage_create(device, 48 * MIB));
    bxi_storage *fits = bxi_storage_create(device, 56 * MIB);
    bxi_storage *too_large = bxi_storage_create(device, before.cached_bytes + 128 * MIB);
    bxi_release(fits);
    assert_ok(bx_memory_set_limit(device, 0));
    require(fits && !too_large);
    assert_error(bx_scope_status(), BX_ERROR_MEMORY, "out of memory on cuda:0");
    assert_elements(bx_neg(VECTOR(device, 1, 2)), -1, -2);
}

GPU_TEST(any_allocation_may_fail) {
    bx_tensor *x = sample_tensor(device, BX_SHAPE(2, 16, 40, 40), 1),
              *w = sample_tensor(device, BX_SHAPE(8, 16, 3, 3), 2);
    size_t live = memory_of(device).live_bytes;
    bx_status status = BX_ERROR_MEMORY;
    for (long allowed = 0; status == BX_ERROR_MEMORY; allowed++) {
        bx_scope scope = bx_scope_begin();
        bxi_fail_allocation_after(allowed);
        bx_sum(bx_conv(bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST), w, NULL, NULL), NULL);
        bxi_fail_allocation_after(-1);
        status = bx_scope_status();
        bx_clear_error();
        bx_scope_end(scope);
        require(memory_of(device).live_bytes == live);
    }
    assert_ok(status);
}

GPU_TEST(a_bad_index_is_reported_once_at_the_next_wait) {
    bx_tensor *x = VECTOR(device, 1, 2, 3), *indices = TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), 1, 7);
    assert_ok(bx_status_of(bx_gather(x, indices, 0)));
    assert_error(bx_synchronize(device), BX_ERROR_INDEX, "index 7", "size 3", "gather");
    assert_ok(bx_synchronize(device));
    assert_ok(bx_status_of(bx_scatter(x, bx_neg(indices), VECTOR(device, 5, 6), 0, NULL)));
    assert_error(bx_synchronize(device), BX_ERROR_INDEX, "index -7", "size 3");
    assert_elements(x, 1, 2, 3);
}

/* Long enough that the GPU is still busy with it when another thread takes the result. */
static bx_tensor *count_up(bx_tensor *x, int steps) {
    bx_tensor *sum = bx_add(x, bx_scalar(1));
    for (int i = 1; i < steps; i++) {
        bx_tensor *previous = sum;
        sum = bx_add(previous, bx_scalar(1));
        bx_free(previous);
    }
    return sum;
}

static void *count_up_and_free(void *given) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *result = bx_keep(count_up(given, 5));
    bx_free(given);
    bx_scope_end(scope);
    return result;
}

GPU_TEST(tensors_cross_threads_in_order) {
    bx_tensor *zeros = bx_zeros(BX_SHAPE(4 * MIB), BX_OPTS(tensor, .device = device));
    size_t live = memory_of(device).live_bytes;
    for (int round = 0; round < 3; round++) {
        pthread_t threads[THREADS];
        for (int i = 0; i < THREADS; i++)
            require(!pthread_create(&threads[i], NULL, count_up_and_free, bx_keep(count_up(zeros, 5 + i))));
        for (int i = 0; i < THREADS; i++) {
            void *result = NULL;
            require(!pthread_join(threads[i], &result));
            bx_scope scope = bx_scope_begin();
            assert_elements(bx_min(result, NULL), 10 + i);
            assert_elements(bx_max(result, NULL), 10 + i);
            bx_free(result);
            assert_ok(bx_scope_end(scope));
        }
    }
    require(memory_of(device).live_bytes == live);
}

static void *gather_out_of_range(void *x) {
    bx_scope scope = bx_scope_begin();
    bx_tensor *result = bx_keep(bx_gather(x, bx_cast(x, BX_I64), 0));
    bx_scope_end(scope);
    return result;
}

GPU_TEST(a_bad_index_is_reported_to_the_thread_that_reads_the_result) {
    pthread_t thread;
    void *result = NULL;
    require(!pthread_create(&thread, NULL, gather_out_of_range, VECTOR(device, 0, 7)) &&
            !pthread_join(thread, &result));
    float values[2];
    assert_error(bx_to_host(result, values, sizeof values), BX_ERROR_INDEX, "index 7");
    bx_free(result);
}

/* The GPU is kept busy, so each copy's turn comes long after the caller has changed its memory. */
GPU_TEST(an_upload_has_finished_with_the_callers_memory) {
    static float values[MIB];
    static const int64_t counts[] = {1, 1000, MIB / 5, MIB};
    for (size_t size = 0; size < BXI_COUNT(counts); size++) {
        bx_tensor *total =
            bx_min(count_up(bx_zeros(BX_SHAPE(16 * MIB), BX_OPTS(tensor, .device = device)), 20), NULL);
        for (int round = 1; round <= 12; round++) {
            for (int64_t i = 0; i < counts[size]; i++) values[i] = (float)round;
            total = bx_add(total,
                           bx_from_host(values, BX_SHAPE(counts[size]), BX_OPTS(tensor, .device = device)));
        }
        assert_elements(bx_min(total, NULL), 20 + 78);
        assert_elements(bx_max(total, NULL), 20 + 78);
    }
}

GPU_TEST(work_stays_in_order_across_the_callers_streams) {
    void *own = bx_get_stream(device),
         *streams[] = {(void *)1, (void *)2, NULL}; /* CUDA's two default streams */
    bx_tensor *x = count_up(bx_zeros(BX_SHAPE(4 * MIB), BX_OPTS(tensor, .device = device)), 10);
    for (size_t i = 0; i < BXI_COUNT(streams); i++) {
        assert_ok(bx_set_stream(device, streams[i]));
        x = count_up(x, 10);
        require(bx_get_stream(device) == (streams[i] ? streams[i] : own));
    }
    assert_elements(bx_min(x, NULL), 40);
}

static void *replay_and_wait(void *graph) {
    return bxi_cuda_backend.replay(graph) == BX_OK && bx_synchronize(BX_CUDA(0)) == BX_OK ? graph : NULL;
}

GPU_TEST(a_graph_replays_on_any_thread_and_keeps_its_scratch) {
    const bxi_backend *backend = bxi_backend_of(device);
    bx_tensor *x = count_up(bx_zeros(BX_SHAPE(MIB), BX_OPTS(tensor, .device = device)), 1);
    bxi_object *graph = NULL;
    assert_ok(backend->capture_begin(device.index));
    bx_tensor *total = bx_sum(x, NULL);
    assert_error(bx_synchronize(device), BX_ERROR_TRANSFORM, "capturing");
    assert_ok(backend->capture_end(device.index, BX_OK, &graph));
    size_t live = memory_of(device).live_bytes;

    assert_ok(backend->replay(graph));
    assert_elements(total, MIB);
    assert_ok(bxi_array_fill(x->array, bxi_integer_number(3)));
    assert_ok(bx_synchronize(device));
    pthread_t thread;
    void *result = NULL;
    require(!pthread_create(&thread, NULL, replay_and_wait, graph) && !pthread_join(thread, &result) &&
            result);
    assert_elements(total, 3 * MIB);
    bxi_release(graph);
    require(memory_of(device).live_bytes < live);
}

GPU_TEST(a_forked_child_gets_an_error) {
    bx_tensor *x = VECTOR(device, 1, 2);
    pid_t child = fork();
    if (child == 0) {
        bool refused = bx_status_of(bx_neg(x)) == BX_ERROR_DEVICE && strstr(bx_last_error(), "fork");
        bx_free(x);
        _exit(refused && bx_device_count(BX_DEVICE_CUDA) == 0 ? 0 : 1);
    }
    int status = -1;
    require(child > 0 && waitpid(child, &status, 0) == child && status == 0);
    assert_elements(bx_neg(x), -1, -2);
}

GPU_TEST(offsets_reach_beyond_32_bits) {
    if (memory_of(device).limit_bytes < (size_t)16 << 30) test_skip("the GPU has under 16 GiB");
    bx_tensor *channels = bx_arange(0, 513, 1, BX_OPTS(tensor, .dtype = BX_F16, .device = device));
    bx_tensor *x = bx_broadcast(bx_reshape(channels, BX_SHAPE(1, 513, 1, 1)), BX_SHAPE(1, 513, 1024, 1024));
    bx_tensor *large = bx_resize(x, BX_OPTS(resize, .scale = {2, 2}, .mode = BX_INTERPOLATION_NEAREST));
    bx_tensor *flat = bx_reshape(bx_neg(large), BX_SHAPE(-1));
    assert_elements(bx_select(flat, 0, -1), -512);
    assert_elements(bx_min(flat, NULL), -512);
    assert_elements(
        bx_take(flat, bx_sub(TYPED_TENSOR(BX_I64, device, BX_SHAPE(2), 0, 0x1p31 + 1), bx_integer(1)), 0),
        -512, -512);
    assert_matches(bx_flatten(bx_global_max_pool(large), 0, -1), channels);
    assert_elements(bx_select(bx_flatten(bx_max_pool(large, BX_SHAPE(2, 2), NULL), 0, -1), 0, -1), 512);
}

GPU_TEST(products_reach_beyond_32_bits) {
    if (memory_of(device).limit_bytes < (size_t)32 << 30) test_skip("the GPU has under 32 GiB");
    bx_tensor *samples = bx_arange(0, 513, 1, BX_OPTS(tensor, .dtype = BX_F16, .device = device));
    bx_tensor *x = bx_broadcast(bx_reshape(samples, BX_SHAPE(513, 1, 1, 1)), BX_SHAPE(513, 16, 512, 512));
    x = bx_to_layout(x, BX_LAYOUT_CHANNELS_LAST);
    bx_tensor *identity = bx_eye(16, 16, BX_LIKE(x));
    bx_tensor *halves = bx_broadcast(bx_reshape(bx_mul_scalar(identity, 0.5), BX_SHAPE(16, 16, 1, 1)),
                                     BX_SHAPE(16, 16, 1, 2));
    for (int i = 0; i < 2; i++) {
        bx_tensor *y =
            i ? bx_conv(x, halves, NULL, NULL) : bx_matmul(bx_permute(x, BX_AXES(0, 2, 3, 1)), identity);
        assert_identical(bx_min(y, BX_OVER(1, 2, 3)), samples);
        assert_identical(bx_max(y, BX_OVER(1, 2, 3)), samples);
        bx_free(y);
    }
}
