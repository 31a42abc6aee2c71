#include "base/options.h"
#include "base/scope.h"
#include "base/threads.h"
#include "core/backend.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MOST_GPUS = 64,
    MOST_THREADS = 4096
};

static atomic_bool deterministic, winograd = true;

int bx_device_count(bx_device_kind kind) {
    if (kind != BX_DEVICE_CPU && kind != BX_DEVICE_CUDA) return 0;
    return bxi_backend_of((bx_device){kind, 0})->count();
}

static bool is_valid(bx_device device) {
    if (device.kind == BX_DEVICE_CPU) return device.index == 0;
    return device.kind == BX_DEVICE_CUDA && device.index >= 0 && device.index < MOST_GPUS;
}

bx_status bx_device_check(bx_device device) {
    if (!is_valid(device))
        return bxi_fail(BX_ERROR_DEVICE, "there is no device of kind %d and index %d", device.kind,
                        device.index);
    return bxi_backend_of(device)->open(device.index);
}

bx_device bx_device_best(void) {
    char reason[512];
    bx_scope attempt = bxi_attempt_begin();
    bx_device_check(BX_CUDA(0));
    if (bxi_attempt_end(attempt, reason, sizeof reason) == BX_OK) return BX_CUDA(0);
    bxi_log(BX_LOG_INFO, "using the CPU: %s", reason);
    return BX_CPU;
}

bx_status bx_device_parse(const char *text, bx_device *device) {
    if (!text || !device) return bxi_fail(BX_ERROR_ARGUMENT, "device_parse: an argument is NULL");
    if (!strcmp(text, "auto") || !strcmp(text, "cpu") || !strcmp(text, "cuda")) {
        *device = text[0] == 'a' ? bx_device_best() : text[1] == 'p' ? BX_CPU : BX_CUDA(0);
        return BX_OK;
    }
    for (int index = 0; index < MOST_GPUS; index++) {
        if (strcmp(text, bx_device_name(BX_CUDA(index))) != 0) continue;
        *device = BX_CUDA(index);
        return BX_OK;
    }
    return bxi_fail(BX_ERROR_ARGUMENT, "'%s' is not a device: use auto, cpu, cuda or cuda:N", text);
}

static char gpu_names[MOST_GPUS][sizeof "cuda:63"];

static void write_gpu_names(void) {
    for (unsigned i = 0; i < MOST_GPUS; i++) (void)snprintf(gpu_names[i], sizeof gpu_names[i], "cuda:%u", i);
}

const char *bx_device_name(bx_device device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_valid(device)) return "an invalid device";
    if (device.kind == BX_DEVICE_CPU) return "cpu";
    pthread_once(&once, write_gpu_names);
    return gpu_names[device.index];
}

bool bx_device_equal(bx_device a, bx_device b) {
    return a.kind == b.kind && a.index == b.index;
}

bx_status bx_device_describe(bx_device device, bx_device_info *info) {
    BXI_TRY(bx_device_check(device));
    bx_device_info local = {.size = sizeof local};
    BXI_TRY(bxi_backend_of(device)->describe(device.index, &local));
    return bxi_write_result(info, &local, sizeof local);
}

bx_status bx_memory_describe(bx_device device, bx_memory_info *stats) {
    BXI_TRY(bx_device_check(device));
    bx_memory_info local = {.size = sizeof local};
    bxi_backend_of(device)->memory_query(device.index, &local);
    return bxi_write_result(stats, &local, sizeof local);
}

bx_status bx_memory_reset_peak(bx_device device) {
    BXI_TRY(bx_device_check(device));
    bxi_backend_of(device)->memory_reset_peak(device.index);
    return BX_OK;
}

bx_status bx_memory_set_limit(bx_device device, size_t bytes) {
    BXI_TRY(bx_device_check(device));
    bxi_backend_of(device)->memory_set_limit(device.index, bytes);
    return BX_OK;
}

bx_status bx_memory_trim(bx_device device) {
    BXI_TRY(bx_device_check(device));
    return bxi_backend_of(device)->memory_trim(device.index);
}

bx_status bx_synchronize(bx_device device) {
    BXI_TRY(bx_device_check(device));
    const bxi_backend *backend = bxi_backend_of(device);
    return backend->synchronize ? backend->synchronize(device.index) : BX_OK;
}

void *bx_get_stream(bx_device device) {
    if (bx_device_check(device) != BX_OK) return NULL;
    const bxi_backend *backend = bxi_backend_of(device);
    void *stream = NULL;
    return backend->get_stream && backend->get_stream(device.index, &stream) == BX_OK ? stream : NULL;
}

bx_status bx_set_stream(bx_device device, void *stream) {
    BXI_TRY(bx_device_check(device));
    const bxi_backend *backend = bxi_backend_of(device);
    if (backend->set_stream) return backend->set_stream(device.index, stream);
    return stream ? bxi_fail(BX_ERROR_DEVICE, "set_stream: %s has no streams", bx_device_name(device))
                  : BX_OK;
}

int bx_get_threads(void) {
    return bxi_thread_count();
}

bx_status bx_set_threads(int count) {
    if (count < 0 || count > MOST_THREADS)
        return bxi_fail(BX_ERROR_ARGUMENT, "set_threads: %d is outside the range 0 to %d", count,
                        MOST_THREADS);
    bxi_set_thread_count(count);
    return BX_OK;
}

void bx_set_deterministic(bool enabled) {
    deterministic = enabled;
}

bool bx_get_deterministic(void) {
    return atomic_load_explicit(&deterministic, memory_order_relaxed);
}

void bx_set_winograd(bool enabled) {
    winograd = enabled;
}

bool bx_get_winograd(void) {
    return atomic_load_explicit(&winograd, memory_order_relaxed);
}
