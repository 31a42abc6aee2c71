#include "backend/cuda/jit/launcher.h"

#include "backend/cuda/runtime/inspect.h"
#include "base/memory.h"

extern const char bxi_cuda_common_shared_text[], bxi_cuda_common_text[];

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
    bxi_cuda_source source = {strings[0], "borax.cu", strings[1], flags, BXI_COUNT(flags) - !knows_minimal};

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

static bx_status add_function(bxi_stream *stream, const bxi_kernel_spec *spec, CUfunction *function) {
    BXI_TRY(bxi_cuda_build(stream->gpu, spec, function));
    if (spec->shared_bytes)
        BXI_TRY(BXI_DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           (int)spec->shared_bytes));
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
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig shape = {(unsigned)grid.blocks,
                            1,
                            1,
                            (unsigned)grid.x,
                            (unsigned)grid.y,
                            1,
                            spec->shared_bytes,
                            bxi_stream_target(launcher->stream),
                            &overlap,
                            spec->starts_early && launcher->gpu->overlaps_kernels};
    return BXI_DRIVER(cuLaunchKernelEx, &shape, function, &arguments, NULL);
}

/* ---- Templates ---- */

typedef struct template_spec {
    bxi_kernel_spec spec;
    bxi_cuda_template kernel;
} template_spec;

const char *bxi_cuda_type_name(bx_dtype dtype) {
    return dtype == BX_BOOL ? "boolean" : bx_dtype_name(dtype);
}

void bxi_cuda_write_prelude(bxi_text *source) {
    bxi_text_printf(source, "%s%s", bxi_cuda_common_shared_text, bxi_cuda_common_text);
}

static void write_template(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const bxi_cuda_template *kernel = &((const template_spec *)spec)->kernel;
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source, "%s%s", kernel->library ? kernel->library : "", kernel->text);
    bxi_text_printf(entry, "%s<%s", kernel->name, bxi_cuda_type_name(kernel->dtype));
    if (kernel->index_dtype) bxi_text_printf(entry, ", %s", bxi_cuda_type_name(kernel->index_dtype));
    bxi_text_printf(entry, ", %s", kernel->wide ? "i64" : "i32");
    for (int i = 0; i < kernel->option_count; i++) bxi_text_printf(entry, ", %d", kernel->options[i]);
    bxi_text_printf(entry, ">");
}

bx_status bxi_cuda_run_template(bxi_launcher *launcher, const bxi_cuda_template *kernel, bxi_cuda_grid grid,
                                void *arguments) {
    template_spec key = {{write_template, sizeof key, .starts_early = true}, *kernel};
    return bxi_cuda_run(launcher, &key.spec, grid, arguments);
}

/* ---- Sizes and addresses ---- */

bxi_cuda_axis bxi_cuda_axis_of(int64_t size) {
    if (size <= 1 || size > INT32_MAX) return (bxi_cuda_axis){.size = size};
    uint64_t power = (uint64_t)bxi_cuda_power_above(size);
    return (bxi_cuda_axis){size, (unsigned)(((power - (uint64_t)size) << 32) / (uint64_t)size + 1),
                           (unsigned)__builtin_ctzll(power)};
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
