/* The table that a backend fills in. It sees attributes and arrays, never layers or transforms. */
#ifndef BORAX_CORE_BACKEND_H
#define BORAX_CORE_BACKEND_H

#include "core/kernel.h"

/* Every entry may be called from any thread. Those that take an index are called only after `open` succeeded.
 */
typedef struct bxi_backend {
    int (*count)(void);           /* usable devices; raises nothing */
    bx_status (*open)(int index); /* cheap after the first call; its error says why the device is unusable */
    bx_status (*describe)(int index, bx_device_info *info);

    /* Sets `data` and `block` for `bytes`, which is not zero. Frees its cache and retries before it fails. */
    bx_status (*allocate)(bxi_storage *storage);
    /* Optional: takes note of borrowed memory, which is ready on this thread's stream. May set `block`. */
    bx_status (*adopt)(bxi_storage *storage);
    /* For every storage with a `block` or from `allocate`. Borrowed memory must be out of use on return. */
    void (*release)(bxi_storage *storage);
    void (*memory_query)(int index, bx_memory_info *stats);
    void (*memory_reset_peak)(int index);
    void (*memory_set_limit)(int index, size_t bytes);
    bx_status (*memory_trim)(int index);

    /*
     * Runs a kernel, after whatever wrote its inputs or still reads its outputs, on whichever thread. A
     * transfer to the CPU waits, and one from the CPU has finished with its source on return.
     */
    bx_status (*launch)(const bxi_launch *launch);
    /* Optional: see bxi_launch_is_supported. */
    bool (*supports)(const bxi_launch *launch);

    /* The rest are NULL in a backend whose launches finish before they return. */

    bx_status (*synchronize)(int index);
    /* Has `run` queue the launch, waits, and gives the time that the device spent on it. */
    bx_status (*time)(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch), double *seconds);
    bx_status (*get_stream)(int index, void **stream);
    bx_status (*set_stream)(int index, void *stream);
    /* Orders this thread's stream as a launch would that reads, or writes, the storage. */
    bx_status (*acquire)(bxi_storage *storage, bool writing);

    /* Optional: host memory that the device copies from directly. NULL, raising nothing, if there is none. */
    void *(*allocate_pinned)(int index, size_t bytes);
    void (*free_pinned)(int index, void *data);

    /* Optional: builds, in parallel and without running them, the kernels that these launches will need. */
    bx_status (*prepare)(const bxi_launch *launches, size_t count);

    /*
     * Between begin and end, this thread's launches, none of them a transfer, are recorded instead of run.
     * The counted graph keeps the kernels' scratch memory, and binds arrays by address: the caller keeps
     * their storages alive, and acquires them before each replay. `capture_end` must follow a successful
     * begin; with a `status` other than BX_OK it discards the recording and returns that. One thread replays
     * at a time.
     */
    bx_status (*capture_begin)(int index);
    bx_status (*capture_end)(int index, bx_status status, bxi_object **graph);
    bx_status (*replay)(bxi_object *graph);
} bxi_backend;

extern const bxi_backend bxi_cpu_backend;
extern const bxi_backend bxi_cuda_backend;

/* The backend of a device that has passed bx_device_check. */
static inline const bxi_backend *bxi_backend_of(bx_device device) {
    return device.kind == BX_DEVICE_CUDA ? &bxi_cuda_backend : &bxi_cpu_backend;
}

/* Adds one to this thread's bx_launch_count. */
void bxi_count_launch(void);

#endif
