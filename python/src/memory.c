/*
 * Telling the collector of memory pressure. An array goes with its last reference, but one in a cycle waits
 * for the collector, which counts objects and does not see their bytes.
 */
#include "core.h"

enum {
    BYTES_BETWEEN_LOOKS = 32 << 20,
    LEAST_GROWTH = 128 << 20,
    MOST_GPUS = 64
};

/* Python's lock guards these. */
static size_t bytes_since_look;
static bx_device latest_device;
static size_t live_after_collection[1 + MOST_GPUS];

bool py_collect_for_memory(bx_device device, size_t bytes, int attempt, void *context) {
    (void)device, (void)bytes, (void)context;
    if (attempt > 0 || !Py_IsInitialized()) return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool has_freed = PyGC_Collect() > 0;
    PyGILState_Release(state);
    return has_freed;
}

void py_note_tensor(const bx_tensor *tensor) {
    bytes_since_look += (size_t)bx_numel(tensor) * bx_dtype_size(bx_dtype_of(tensor));
    if (bytes_since_look >= BYTES_BETWEEN_LOOKS) latest_device = bx_device_of(tensor);
}

static size_t live_bytes(bx_device device) {
    bx_memory_info info = {.size = sizeof info};
    return bx_memory_describe(device, &info) == BX_OK ? info.live_bytes : 0;
}

/* A collection needs growth beyond the last one's, so a steady loop soon has none. */
void py_collect_if_grown(void) {
    if (bytes_since_look < BYTES_BETWEEN_LOOKS) return;
    bytes_since_look = 0;
    const bx_device device = latest_device;
    size_t *before = &live_after_collection[device.kind == BX_DEVICE_CPU ? 0 : 1 + device.index % MOST_GPUS];
    if (live_bytes(device) < *before + *before / 2 + LEAST_GROWTH) return;
    PyGC_Collect();
    *before = live_bytes(device);
}
