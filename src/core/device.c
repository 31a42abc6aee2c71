#include "base/options.h"
#include "base/scope.h"
#include "base/threads.h"
#include "core/backend.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    MOST_THREADS = 4096
};

static atomic_bool deterministic, winograd = true;

const bxi_backend *const bxi_backends[] = {
    [BX_DEVICE_CPU] = &bxi_cpu_backend, [BX_DEVICE_CUDA] = &bxi_cuda_backend};

static bool is_valid(bx_device device) {
    return (unsigned)device.kind < BXI_COUNT(bxi_backends) && device.index >= 0 &&
           device.index < bxi_backend_of(device)->most_devices;
}

int bx_device_count(bx_device_kind kind) {
    bx_device first = {kind, 0};
    return is_valid(first) ? bxi_backend_of(first)->count() : 0;
}

bx_status bx_device_check(bx_device device) {
    if (!is_valid(device))
        return bxi_fail(BX_ERROR_DEVICE, "there is no device of kind %d and index %d", device.kind,
                        device.index);
    return bxi_backend_of(device)->open(device.index);
}

/* `reason` gets why the device cannot be used. */
static bool is_usable(bx_device device, char *reason, size_t capacity) {
    bx_scope attempt = bxi_attempt_begin();
    bx_device_check(device);
    return bxi_attempt_end(attempt, reason, capacity) == BX_OK;
}

bx_device bx_device_best(void) {
    char reason[512] = "";
    for (size_t kind = 0; kind < BXI_COUNT(bxi_backends); kind++) {
        if (bxi_backends[kind]->is_host) continue;
        bx_device device = {(bx_device_kind)kind, 0};
        if (is_usable(device, reason, sizeof reason)) return device;
        for (int count = bxi_backends[kind]->count(); ++device.index < count;) {
            if (!is_usable(device, NULL, 0)) continue;
            bxi_log(BX_LOG_INFO, "using %s: %s", bx_device_name(device), reason);
            return device;
        }
    }
    bxi_log(BX_LOG_INFO, "using the CPU: %s", reason);
    return BX_CPU;
}

bx_status bx_device_parse(const char *text, bx_device *device) {
    if (!text || !device) return bxi_fail(BX_ERROR_ARGUMENT, "device_parse: an argument is NULL");
    if (!strcmp(text, "auto")) {
        *device = bx_device_best();
        return BX_OK;
    }
    for (size_t kind = 0; kind < BXI_COUNT(bxi_backends); kind++) {
        for (bx_device named = {(bx_device_kind)kind, 0}; is_valid(named); named.index++) {
            if (strcmp(text, bxi_backends[kind]->name) != 0 && strcmp(text, bx_device_name(named)) != 0)
                continue;
            *device = named;
            return BX_OK;
        }
    }
    return bxi_fail(BX_ERROR_ARGUMENT, "'%s' is not a device: use auto, cpu, cuda or cuda:N", text);
}

static char numbered_names[BXI_COUNT(bxi_backends)][BXI_MOST_DEVICES][16];

static void write_numbered_names(void) {
    for (size_t kind = 0; kind < BXI_COUNT(bxi_backends); kind++)
        for (unsigned i = 0; i < BXI_MOST_DEVICES; i++)
            (void)snprintf(numbered_names[kind][i], sizeof numbered_names[kind][i], "%s:%u",
                           bxi_backends[kind]->name, i);
}

const char *bx_device_name(bx_device device) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (!is_valid(device)) return "an invalid device";
    if (bxi_backend_of(device)->most_devices == 1) return bxi_backend_of(device)->name;
    pthread_once(&once, write_numbered_names);
    return numbered_names[device.kind][device.index];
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
