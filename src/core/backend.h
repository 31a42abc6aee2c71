/* The table that a backend fills in. It sees attributes and arrays, never layers or transforms. */
#ifndef BORAX_CORE_BACKEND_H
#define BORAX_CORE_BACKEND_H

#include "core/kernel.h"

enum {
    BXI_MOST_DEVICES = 64 /* of any one backend */
};

/* What the compiler and the ops weigh when they choose between two ways of doing the same work. */
typedef struct bxi_backend_traits {
    /* Of a launch, and of a loop's instruction on one element, as the bytes that memory moves meanwhile. */
    double launch_cost, instruction_cost;
    bool has_costly_launches; /* a small product with a vector is better off as part of a loop */
    bool repacks_weights;     /* so their layout does not matter */
    bool fuses_in_place;      /* an epilogue's output may be the very same view as one of its inputs */
    bool joins_layers;        /* `fuses` may accept a fusion's joins */
    bool stores_prologues;    /* and a fusion that `stores_left` */
    int64_t byte_channels;    /* 8-bit products beat float ones only if a group has a multiple of so many */
    bool filters_any_views;   /* pooling and resizing read and write parts of larger arrays at full speed */
    /* The longest contiguous row, and the longest of any other, that a loop's later passes find at hand. */
    int64_t close_row, close_column;
    int64_t attention_scores; /* how many to hold at once, where attention is made of other ops */
} bxi_backend_traits;

/* Every entry may be called from any thread. Those that take an index are called only after `open` succeeded.
 */
typedef struct bxi_backend {
    const char *name;
    int most_devices;    /* with more than one, a device's name has its index */
    bool is_host;        /* its memory is the program's own */
    int32_t dlpack_type; /* such as BX_DLPACK_CPU */
    bxi_backend_traits traits;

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
    /* Optional: whether a scatter is about as fast without its indices sorted. It reads no storage. */
    bool (*spares_sort)(const bxi_launch *scatter);
    /*
     * Optional: whether some method would run all of the launch's fusion inside its product. It reads no
     * storage. Any fusion can be launched all the same: what the chosen method leaves runs as loops.
     */
    bool (*fuses)(const bxi_launch *launch);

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

    /* These two are optional, and take some launches on one device. The first chooses how to run each by
     * timing. */
    bx_status (*tune)(const bxi_launch *launches, size_t count);
    /* Builds, in parallel and without running them, the kernels that the launches will need. */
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
    /* Optional: whether the launch may wait for the device, and so cannot be recorded. It reads no storage.
     */
    bool (*waits)(const bxi_launch *launch);

    /* Optional: see core/staged_images.h. */
    const struct bxi_image_backend *images;
} bxi_backend;

extern const bxi_backend bxi_cpu_backend;
extern const bxi_backend bxi_cuda_backend;

/* By bx_device_kind. */
extern const bxi_backend *const bxi_backends[];

/* The backend of a device that has passed bx_device_check. */
static inline const bxi_backend *bxi_backend_of(bx_device device) {
    return bxi_backends[device.kind];
}

/* Adds one to this thread's bx_launch_count. */
void bxi_count_launch(void);

#endif
