/* Devices, their memory and streams, and the per-thread settings that govern how ops run. */
#ifndef BORAX_DEVICE_H
#define BORAX_DEVICE_H

#include <borax/base.h>

BX_BEGIN_DECLS

typedef enum bx_device_kind {
    BX_DEVICE_CPU = 0,
    BX_DEVICE_CUDA = 1,
} bx_device_kind;

/** A zeroed device is the CPU. */
typedef struct bx_device {
    bx_device_kind kind;
    int index;
} bx_device;

#define BX_CPU ((bx_device){BX_DEVICE_CPU, 0})
#define BX_CUDA(index) ((bx_device){BX_DEVICE_CUDA, (index)})

/** How many devices of this kind can be used. Never an error: bx_device_check says why there are none. */
BX_API int bx_device_count(bx_device_kind kind);

/** BX_OK if the device can be used; otherwise an error that says why not. */
BX_API bx_status bx_device_check(bx_device device);

/** The first GPU if it can be used, else the CPU; the reason for passing one over goes to the log. */
BX_API bx_device bx_device_best(void);

/** Reads "auto", "cpu", "cuda" or "cuda:N". BX_ERROR_ARGUMENT for other text. It does not check the device.
 */
BX_API bx_status bx_device_parse(const char *text, bx_device *device);

/** "cpu" or "cuda:N", in static memory. */
BX_API const char *bx_device_name(bx_device device);

/** Whether they name the same device. It checks neither. */
BX_API bool bx_device_equal(bx_device a, bx_device b);

/** Set `size` before asking for it. */
typedef struct bx_device_info {
    size_t size;
    char model[128];     /**< the processor's or card's name */
    char libraries[256]; /**< the libraries that serve it, with their versions */
    size_t memory_bytes;
    int processors; /**< usable cores, or multiprocessors */
    bool fast_bf16; /**< whether it multiplies bf16 in hardware */
} bx_device_info;

/** BX_ERROR_DEVICE for a device that cannot be used. */
BX_API bx_status bx_device_describe(bx_device device, bx_device_info *info);

/* ---- Memory ---- */

/** Set `size` before asking for it. */
typedef struct bx_memory_info {
    size_t size;
    size_t live_bytes;   /**< in use by tensors and kernels */
    size_t peak_bytes;   /**< the most that was live since bx_memory_reset_peak */
    size_t cached_bytes; /**< free, and kept for reuse */
    size_t limit_bytes;
} bx_memory_info;

/** The device's counters, for the whole process. Resetting makes the peak what is live now. */
BX_API bx_status bx_memory_describe(bx_device device, bx_memory_info *stats);
BX_API bx_status bx_memory_reset_peak(bx_device device);

/** Caps live plus cached bytes. Zero restores the default: all that the device, or the cgroup, has. */
BX_API bx_status bx_memory_set_limit(bx_device device, size_t bytes);

/** Returns cached memory to the system. */
BX_API bx_status bx_memory_trim(bx_device device);

/* ---- Streams ---- */

/** Waits for this thread's work on the device, and reports errors that depend on device data. */
BX_API bx_status bx_synchronize(bx_device device);

/** This thread's stream on a GPU, as a CUstream. NULL on the CPU, and on error. */
BX_API void *bx_get_stream(bx_device device);

/** Sends this thread's work to the caller's CUstream, which must outlive that use. NULL restores Borax's. */
BX_API bx_status bx_set_stream(bx_device device, void *stream);

/** How many kernels this thread has launched on any device. A replayed CUDA graph counts as one. */
BX_API uint64_t bx_launch_count(void);

/* ---- Per-thread settings ---- */

/** The number of CPU threads that this thread's ops use. */
BX_API int bx_get_threads(void);

/** Zero restores the default: the cores that affinity, cgroup quota and OMP_NUM_THREADS allow. */
BX_API bx_status bx_set_threads(int count);

typedef enum bx_precision {
    BX_PRECISION_FULL = 0, /**< every op computes in its inputs' dtype */
    BX_PRECISION_TF32 = 1, /**< f32 products and convolutions use TF32, on GPUs that have it */
    BX_PRECISION_BF16 = 2, /**< mixed: products and convolutions in bf16, sensitive ops in f32 */
    BX_PRECISION_F16 = 3,  /**< mixed, as above, in f16 */
} bx_precision;

/** Sets this thread's policy and returns the previous one; set that again to nest. f64 is never lowered. */
BX_API bx_precision bx_set_precision(bx_precision precision);
BX_API bx_precision bx_get_precision(void);

/** For the whole process: restricts vendor libraries to algorithms that repeat bit for bit. */
BX_API void bx_set_deterministic(bool enabled);
BX_API bool bx_get_deterministic(void);

/**
 * For the whole process: whether the CPU may run 3x3 convolutions by Winograd's method, as it does by default
 * where that is faster. It rounds differently from the other methods.
 */
BX_API void bx_set_winograd(bool enabled);
BX_API bool bx_get_winograd(void);

BX_END_DECLS

#endif
