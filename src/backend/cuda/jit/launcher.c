#include "backend/cuda/jit/launcher.h"

#include "backend/cuda/runtime/graph.h"
#include "backend/cuda/runtime/inspect.h"
#include "base/memory.h"

enum {
    LARGEST_PORTABLE_CLUSTER = 8
};

bx_status bxi_launcher_finish(bxi_launcher *launcher, bx_status status) {
    while (launcher->scratch_count) bxi_release(launcher->scratch[--launcher->scratch_count]);
    return status;
}

bx_status bxi_launcher_hold(bxi_launcher *launcher, bxi_storage *storage) {
    if (!storage) return bxi_latest_error() ? bxi_latest_error()->status : BX_ERROR_MEMORY;
    if (launcher->scratch_count == BXI_CUDA_MOST_SCRATCH) {
        bxi_release(storage);
        return bxi_fail(BX_ERROR_BACKEND, "a kernel needs over %d scratch arrays", BXI_CUDA_MOST_SCRATCH);
    }
    launcher->scratch[launcher->scratch_count++] = storage;
    return BX_OK;
}

bx_status bxi_cuda_scratch_array(bxi_launcher *launcher, bxi_array *array) {
    array->device = BX_CUDA(launcher->gpu->index);
    array->offset = 0;
    array->storage =
        (launcher->dry_run ? bxi_storage_unbound : bxi_storage_create)(array->device, bxi_array_bytes(array));
    return bxi_launcher_hold(launcher, array->storage);
}

bx_status bxi_cuda_scratch(bxi_launcher *launcher, size_t bytes, void **data) {
    bxi_array array = {.dtype = BX_U8, .shape = {1, {(int64_t)bytes}}};
    if (bytes) BXI_TRY(bxi_cuda_scratch_array(launcher, &array));
    *data = bxi_array_data(&array);
    return BX_OK;
}

/* ---- Running ---- */

bx_status bxi_cuda_build(const bxi_gpu *gpu, const bxi_kernel_spec *spec, CUfunction *function) {
    bxi_text text = {0}, entry = {0};
    spec->write(spec, &text, &entry);
    char *strings[] = {bxi_text_finish(&text), bxi_text_finish(&entry)};
    const char *flags[] = {"-std=c++17", "-default-device",
                           spec->rounds_products ? "-fmad=false" : "-fmad=true", "-minimal"};
    bool knows_minimal = bxi_nvrtc_version() >= 12040;
    bxi_cuda_source source = {.text = strings[0],
                              .file_name = "borax.cu",
                              .entry = strings[1],
                              .flags = flags,
                              .flag_count = BXI_COUNT(flags) - !knows_minimal,
                              .needs_exact_architecture = spec->needs_exact_architecture};

    if (strings[0] && strings[1]) bxi_cuda_dump_source(strings[0], strings[1]);
    bxi_cuda_image *image = NULL;
    bx_status status = BX_ERROR_MEMORY;
    if (strings[0] && strings[1])
        status = function ? bxi_cuda_load(gpu, &source, function)
                          : bxi_cuda_compile(&source, gpu->architecture, &image);
    free(image);
    free(strings[0]);
    free(strings[1]);
    return status;
}

typedef struct cached_function {
    bxi_object object;
    CUfunction function;
} cached_function;

static bool find_function(bxi_stream *stream, const bxi_kernel_spec *spec, CUfunction *function) {
    cached_function *cached = bxi_cache_get(&stream->functions, spec, spec->size);
    if (!cached) return false;
    *function = cached->function;
    bxi_release(cached);
    return true;
}

/* All that there is, since specs that differ only in how much they take share a function. */
static bx_status allow_shared_memory(const bxi_gpu *gpu, CUfunction function) {
    int fixed_bytes = 0;
    BXI_TRY(BXI_DRIVER(cuFuncGetAttribute, &fixed_bytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function));
    return BXI_DRIVER(cuFuncSetAttribute, function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                      gpu->most_shared_bytes - fixed_bytes);
}

static bx_status add_function(bxi_stream *stream, const bxi_kernel_spec *spec, CUfunction *function) {
    BXI_TRY(bxi_cuda_build(stream->gpu, spec, function));
    if (spec->shared_bytes) BXI_TRY(allow_shared_memory(stream->gpu, *function));
    if (spec->cluster_blocks > LARGEST_PORTABLE_CLUSTER)
        BXI_TRY(BXI_DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
                           1));
    cached_function *cached = bxi_malloc(sizeof *cached);
    if (!cached) return BX_ERROR_MEMORY;
    bxi_object_init(&cached->object, free);
    cached->function = *function;
    bxi_cache_put(&stream->functions, spec, spec->size, cached);
    bxi_release(cached);
    return BX_OK;
}

static bx_status note_spec(bxi_kernel_specs *specs, const bxi_kernel_spec *spec) {
    for (size_t i = 0; i < specs->count; i++)
        if (specs->items[i]->size == spec->size && !memcmp(specs->items[i], spec, spec->size)) return BX_OK;
    BXI_TRY(bxi_reserve(&specs->items, &specs->capacity, specs->count + 1, sizeof(void *)));
    specs->items[specs->count] = bxi_memdup(spec, spec->size);
    if (!specs->items[specs->count]) return BX_ERROR_MEMORY;
    specs->count++;
    return BX_OK;
}

bool bxi_cuda_is_settled(const bxi_launcher *launcher, const bxi_array *array) {
    const bxi_cuda_graph *graph = launcher->dry_run ? NULL : launcher->stream->graph;
    return graph && !graph->writes_long_lived && array->storage->long_lived;
}

bx_status bxi_cuda_limit_to_resident(bxi_launcher *launcher, const bxi_kernel_spec *spec, int threads,
                                     int64_t *blocks) {
    if (launcher->dry_run) return BX_OK;
    CUfunction function = NULL;
    if (!find_function(launcher->stream, spec, &function))
        BXI_TRY(add_function(launcher->stream, spec, &function));
    int each = 0;
    BXI_TRY(BXI_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function, threads,
                       spec->shared_bytes));
    *blocks = bxi_cuda_min(*blocks, (int64_t)each * launcher->gpu->processors);
    return BX_OK;
}

/* Gives how many attributes the launch needs. */
static unsigned describe_launch(CUlaunchAttribute *attributes, const bxi_gpu *gpu,
                                const bxi_kernel_spec *spec) {
    unsigned count = 0;
    if (spec->is_cooperative)
        attributes[count++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    else if (spec->starts_early && gpu->overlaps_kernels)
        attributes[count++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                                  .value.programmaticStreamSerializationAllowed = 1};
    if (spec->cluster_blocks)
        attributes[count++] =
            (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                .value.clusterDim = {.x = spec->cluster_blocks, .y = 1, .z = 1}};
    return count;
}

bx_status bxi_cuda_run(bxi_launcher *launcher, const bxi_kernel_spec *spec, bxi_cuda_grid grid,
                       void *arguments) {
    if (grid.blocks > INT32_MAX)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the work needs %lld thread blocks, which is too many for a GPU",
                        (long long)grid.blocks);
    CUfunction function = NULL;
    if (launcher->dry_run)
        return launcher->stream && find_function(launcher->stream, spec, &function)
                   ? BX_OK
                   : note_spec(launcher->dry_run, spec);
    if (!find_function(launcher->stream, spec, &function))
        BXI_TRY(add_function(launcher->stream, spec, &function));
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {.gridDimX = (unsigned)grid.blocks,
                             .gridDimY = 1,
                             .gridDimZ = 1,
                             .blockDimX = (unsigned)grid.x,
                             .blockDimY = (unsigned)grid.y,
                             .blockDimZ = 1,
                             .sharedMemBytes = spec->shared_bytes,
                             .hStream = bxi_stream_target(launcher->stream),
                             .attrs = attributes,
                             .numAttrs = describe_launch(attributes, launcher->gpu, spec)};
    return BXI_DRIVER(cuLaunchKernelEx, &config, function, &arguments, NULL);
}

/* ---- Source ---- */

const char *bxi_cuda_type_name(bx_dtype dtype) {
    return dtype == BX_BOOL ? "boolean" : bx_dtype_name(dtype);
}

void bxi_cuda_write_prelude(bxi_text *source) {
    bxi_text_printf(source, "%s%s", bxi_cuda_common_shared_text, bxi_cuda_common_text);
}

/* ---- Sizes and addresses ---- */

bxi_cuda_axis bxi_cuda_axis_of(int64_t size) {
    if (size <= 1 || size > INT32_MAX) return (bxi_cuda_axis){.size = size};
    uint64_t power = (uint64_t)bxi_cuda_power_above(size);
    return (bxi_cuda_axis){size, (unsigned)(((power - (uint64_t)size) << 32) / (uint64_t)size + 1),
                           (unsigned)__builtin_ctzll(power)};
}

bxi_cuda_scalar bxi_cuda_scalar_of(bxi_number number, bx_dtype dtype) {
    bxi_cuda_scalar scalar = {.as_i64 = number.integer};
    if (bxi_compute_dtype(dtype) == BX_F64) scalar.as_f64 = number.real;
    if (bxi_compute_dtype(dtype) == BX_F32) scalar.as_f32 = (float)number.real;
    return scalar;
}

bool bxi_cuda_is_wide(const bxi_array *array) {
    int64_t count = 1, span = 0;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        int64_t size = bxi_cuda_max(array->shape.dims[axis], 1);
        count *= size;
        span += (size - 1) * llabs(array->strides[axis]);
    }
    return count > INT32_MAX || span > INT32_MAX;
}

bool bxi_cuda_packs(const bxi_array *array, const int64_t *strides, int rank, int axis, int width) {
    uintptr_t size = bx_dtype_size(array->dtype), bits = bxi_cuda_address(array);
    for (int other = 0; other < rank; other++)
        if (other != axis) bits |= (uintptr_t)strides[other] * size;
    uintptr_t alignment = (uintptr_t)bxi_cuda_min((int64_t)size * width, BXI_CUDA_PACK_BYTES);
    return strides[axis] == 1 && (bits & (alignment - 1)) == 0;
}
