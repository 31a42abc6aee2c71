#include "backend/cuda/runtime/libraries.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MOST_ARCHITECTURES = 128,
    OLDEST_FOR_CUDA_12 = 50,
};

bxi_driver_functions bxi_driver;
bxi_nvrtc_functions bxi_nvrtc;

static const char *const driver_names[] = {BXI_DRIVER_FUNCTIONS(BXI_FUNCTION_NAME) NULL};
static const char *const nvrtc_names[] = {BXI_NVRTC_FUNCTIONS(BXI_FUNCTION_NAME) NULL};

static bxi_cuda_library driver = {
    .title = "the NVIDIA driver", .names = driver_names, .functions = &bxi_driver};
static bxi_cuda_library nvrtc = {.title = "NVRTC",
                                 .stem = "libnvrtc",
                                 .companion = "libnvrtc-builtins.so.*",
                                 .names = nvrtc_names,
                                 .functions = &bxi_nvrtc};

static pthread_mutex_t loading = PTHREAD_MUTEX_INITIALIZER;
static int driver_version;
static bool forked;

static void *open_match(const char *pattern, char found[PATH_MAX]) {
    glob_t matches;
    void *handle = NULL;
    if (glob(pattern, 0, NULL, &matches) != 0) return NULL;
    for (size_t i = 0; i < matches.gl_pathc && !handle; i++) {
        handle = dlopen(matches.gl_pathv[i], RTLD_LAZY);
        if (handle) (void)snprintf(found, PATH_MAX, "%s", matches.gl_pathv[i]);
    }
    globfree(&matches);
    return handle;
}

/* `roots` is a list with colons. A root is a toolkit, a folder of wheels, or a Python environment. */
static void *open_under(const char *roots, const char *file, const char *companion) {
    static const char *const folders[] = {"lib64", "lib", "*/lib", "nvidia/*/lib",
                                          "lib/python3*/site-packages/nvidia/*/lib"};
    char pattern[PATH_MAX], found[PATH_MAX];
    while (roots && *roots) {
        int length = (int)strcspn(roots, ":");
        for (size_t i = 0; length && i < BXI_COUNT(folders); i++) {
            (void)snprintf(pattern, sizeof pattern, "%.*s/%s/%s", length, roots, folders[i], file);
            void *handle = open_match(pattern, found);
            if (!handle) continue;
            if (companion) {
                int folder = (int)(strlen(found) - strlen(file));
                (void)snprintf(pattern, sizeof pattern, "%.*s%s", folder, found, companion);
                open_match(pattern, found);
            }
            return handle;
        }
        roots += length + (roots[length] == ':');
    }
    return NULL;
}

typedef enum place {
    ALREADY_LOADED, /* by the host program. Two copies of one library would clash */
    NAMED_ROOTS,
    SYSTEM_FOLDERS,
    BUILD_ROOTS,
    PYTHON_ENVIRONMENT,
    PLACES
} place;

static void *open_in(place where, const char *file, const char *companion) {
    switch (where) {
    case ALREADY_LOADED: return dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
    case NAMED_ROOTS: return open_under(secure_getenv("BORAX_CUDA_ROOTS"), file, companion);
    case SYSTEM_FOLDERS: return dlopen(file, RTLD_LAZY);
    case BUILD_ROOTS: return open_under(BXI_CUDA_ROOTS ":/usr/local/cuda", file, companion);
    default: return open_under(secure_getenv("VIRTUAL_ENV"), file, companion);
    }
}

/* The place decides before the version does. `majors` ends with zero. */
static void *open_any(bxi_cuda_library *library, const int *majors) {
    for (place where = ALREADY_LOADED; where < PLACES; where++) {
        for (const int *major = majors; *major; major++) {
            char file[64];
            (void)snprintf(file, sizeof file, "%s.so.%d", library->stem, *major - library->trails_cuda);
            void *handle = open_in(where, file, library->companion);
            if (!handle) continue;
            library->found_major = *major;
            return handle;
        }
    }
    return NULL;
}

void *bxi_cuda_open_for(bxi_cuda_library *library, int newest_cuda, int oldest_architecture) {
    if (library->major) return open_any(library, (const int[]){library->major, 0});
    bool serves_13 = !newest_cuda || newest_cuda >= 13000;
    if (serves_13 && (!oldest_architecture || oldest_architecture >= BXI_OLDEST_FOR_CUDA_13))
        return open_any(library, (const int[]){13, 12, 0});
    void *handle = open_any(library, (const int[]){12, 0});
    /* CUDA 13 still serves any newer GPU beside the old one. */
    return handle || !serves_13 ? handle : open_any(library, (const int[]){13, 0});
}

int bxi_cuda_architecture_of(CUdevice handle) {
    int major = 0, minor = 0;
    bxi_driver.cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, handle);
    bxi_driver.cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, handle);
    return 10 * major + minor;
}

/* Of those that CUDA 12 can use. Zero without any. */
static int oldest_architecture(void) {
    int count = 0, oldest = 0;
    if (!driver_version || bxi_driver.cuDeviceGetCount(&count) != CUDA_SUCCESS) return 0;
    for (int index = 0; index < count; index++) {
        CUdevice handle = 0;
        if (bxi_driver.cuDeviceGet(&handle, index) != CUDA_SUCCESS) continue;
        int architecture = bxi_cuda_architecture_of(handle);
        if (architecture >= OLDEST_FOR_CUDA_12 && (!oldest || architecture < oldest)) oldest = architecture;
    }
    return oldest;
}

static bool find_functions(bxi_cuda_library *library, void *handle) {
    for (size_t i = 0; library->names[i]; i++) {
        void *function = dlsym(handle, library->names[i]);
        if (!function) {
            (void)snprintf(library->problem, sizeof library->problem, "%s is too old: it lacks %s",
                           library->title, library->names[i]);
            return false;
        }
        memcpy((char *)library->functions + i * sizeof function, &function, sizeof function);
    }
    return true;
}

static void open_library(bxi_cuda_library *library) {
    int oldest = oldest_architecture();
    void *handle = bxi_cuda_open_for(library, driver_version, oldest);
    if (handle) {
        find_functions(library, handle);
        return;
    }
    bool needs_12 = library->major == 12 || (driver_version && driver_version < 13000) ||
                    (oldest && oldest < BXI_OLDEST_FOR_CUDA_13);
    const char *versions = needs_12 ? "12" : library->major == 13 ? "13" : "12 or 13";
    (void)snprintf(
        library->problem, sizeof library->problem,
        "%s (%s.so.%d) was not found: install it for CUDA %s, or name its prefix in BORAX_CUDA_ROOTS",
        library->title, library->stem,
        library->major ? library->major : (needs_12 ? 12 : 13) - library->trails_cuda, versions);
}

static void note_fork(void) {
    forked = true;
}

static const char *start_advice(CUresult result) {
    switch (result) {
    case CUDA_ERROR_STUB_LIBRARY: return "libcuda.so.1 is the toolkit's stub, not an NVIDIA driver";
    case CUDA_ERROR_NO_DEVICE: return "the NVIDIA driver sees no GPU; check CUDA_VISIBLE_DEVICES";
    case CUDA_ERROR_NOT_INITIALIZED: return "the NVIDIA driver does not start, as happens after a fork";
    case CUDA_ERROR_SYSTEM_DRIVER_MISMATCH: return "libcuda.so.1 does not match the kernel's NVIDIA module";
    default: return "the NVIDIA driver does not start";
    }
}

static void open_driver(bxi_cuda_library *library) {
    void *handle = dlopen("libcuda.so.1", RTLD_LAZY);
    if (!handle) {
        (void)snprintf(library->problem, sizeof library->problem, "no NVIDIA driver is installed (%s)",
                       dlerror());
        return;
    }
    if (!find_functions(library, handle)) return;
    CUresult result = bxi_driver.cuInit(0);
    if (result == CUDA_SUCCESS) result = bxi_driver.cuDriverGetVersion(&driver_version);
    if (result != CUDA_SUCCESS)
        (void)snprintf(library->problem, sizeof library->problem, "%s (CUDA error %d)", start_advice(result),
                       (int)result);
    else if (driver_version < 12000)
        (void)snprintf(library->problem, sizeof library->problem,
                       "the NVIDIA driver serves CUDA %d.%d: update it to one for CUDA 12 or 13",
                       driver_version / 1000, driver_version % 1000 / 10);
    else
        pthread_atfork(NULL, NULL, note_fork);
}

static const char *load_once(bxi_cuda_library *library, void (*open)(bxi_cuda_library *library)) {
    if (!atomic_load_explicit(&library->tried, memory_order_acquire)) {
        pthread_mutex_lock(&loading);
        if (!library->tried) open(library);
        library->tried = true;
        pthread_mutex_unlock(&loading);
    }
    return library->problem[0] ? library->problem : NULL;
}

const char *bxi_driver_load(void) {
    if (forked) return "CUDA was started before this process was forked; start workers with exec instead";
    return load_once(&driver, open_driver);
}

const char *bxi_cuda_library_load(bxi_cuda_library *library) {
    bxi_driver_load(); /* its version decides which libraries fit */
    return load_once(library, open_library);
}

const char *bxi_nvrtc_load(void) {
    return bxi_cuda_library_load(&nvrtc);
}

int bxi_nvrtc_version(void) {
    int major = 0, minor = 0;
    bxi_nvrtc.nvrtcVersion(&major, &minor);
    return major * 1000 + minor * 10;
}

/* A Jetson's code runs on no other GPU, though its number lies among theirs. */
static bool is_jetson(int architecture) {
    static const int jetsons[] = {53, 62, 72, 87, 88, 101, 110};
    for (size_t i = 0; i < BXI_COUNT(jetsons); i++)
        if (jetsons[i] == architecture) return true;
    return false;
}

int bxi_cuda_pick_target(int architecture, const int *known, int count) {
    int best = 0;
    for (int i = 0; i < count; i++) {
        bool runs = is_jetson(known[i]) ? known[i] == architecture : known[i] <= architecture;
        if (runs && known[i] > best) best = known[i];
    }
    return best;
}

int bxi_nvrtc_target(int architecture) {
    int known[MOST_ARCHITECTURES], count = 0;
    if (bxi_nvrtc.nvrtcGetNumSupportedArchs(&count) != NVRTC_SUCCESS || count > MOST_ARCHITECTURES ||
        bxi_nvrtc.nvrtcGetSupportedArchs(known) != NVRTC_SUCCESS)
        return 0;
    return bxi_cuda_pick_target(architecture, known, count);
}

bool bxi_cuda_library_serves(const char *problem, atomic_flag *warned) {
    if (problem && !atomic_flag_test_and_set(warned))
        bxi_log(BX_LOG_WARNING, "%s. Much slower kernels run instead", problem);
    return !problem;
}

int bxi_driver_version(void) {
    return bxi_driver_load() ? 0 : driver_version;
}

bool bxi_cuda_is_forked(void) {
    return forked;
}

bx_status bxi_driver_fail(CUresult result, const char *call) {
    const char *name = "an unknown error", *text = "no details";
    bxi_driver.cuGetErrorName(result, &name);
    bxi_driver.cuGetErrorString(result, &text);
    bx_status status = result == CUDA_ERROR_OUT_OF_MEMORY ? BX_ERROR_MEMORY : BX_ERROR_BACKEND;
    return bxi_fail(status, "%s failed with %s: %s", call, name ? name : "?", text ? text : "?");
}
