#include "backend/cuda/jit/launcher.h"

#include "backend/cuda/runtime/inspect.h"
#include "base/memory.h"

extern const char bxi_cuda_common_shared_text[], bxi_cuda_common_text[];

bx_status bxi_cuda_job_finish(bxi_cuda_job *job, bx_status status) {
    while (job->scratch_count) bxi_release(job->scratch[--job->scratch_count]);
    return status;
}

bx_status bxi_cuda_job_hold(bxi_cuda_job *job, bxi_storage *storage) {
    if (!storage) return bxi_latest_error() ? bxi_latest_error()->status : BX_ERROR_MEMORY;
    if (job->scratch_count == BXI_CUDA_MOST_SCRATCH) {
        bxi_release(storage);
        return bxi_fail(BX_ERROR_BACKEND, "a kernel needs over %d scratch arrays", BXI_CUDA_MOST_SCRATCH);
    }
    job->scratch[job->scratch_count++] = storage;
    return BX_OK;
}

bx_status bxi_cuda_scratch_array(bxi_cuda_job *job, bxi_array *array) {
    array->device = BX_CUDA(job->gpu->index);
    array->offset = 0;
    array->storage =
        (job->rehearsal ? bxi_storage_unbound : bxi_storage_create)(array->device, bxi_array_bytes(array));
    return bxi_cuda_job_hold(job, array->storage);
}

bx_status bxi_cuda_scratch(bxi_cuda_job *job, size_t bytes, void **data) {
    bxi_array array = {.dtype = BX_U8, .shape = {1, {(int64_t)bytes}}};
    if (bytes) BXI_TRY(bxi_cuda_scratch_array(job, &array));
    *data = bxi_array_data(&array);
    return BX_OK;
}

/* ---- Running ---- */

bx_status bxi_cuda_build(const bxi_gpu *gpu, const bxi_cuda_recipe *recipe, CUfunction *function) {
    bxi_text text = {0}, entry = {0};
    recipe->write(recipe, &text, &entry);
    char *strings[] = {bxi_text_finish(&text), bxi_text_finish(&entry)};
    const char *flags[] = {"-std=c++17", "-default-device",
                           recipe->rounds_products ? "-fmad=false" : "-fmad=true", "-minimal"};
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

static bool find_function(bxi_lane *lane, const bxi_cuda_recipe *recipe, CUfunction *function) {
    cached_function *cached = bxi_cache_get(&lane->functions, recipe, recipe->size);
    if (!cached) return false;
    *function = cached->function;
    bxi_release(cached);
    return true;
}

static bx_status add_function(bxi_lane *lane, const bxi_cuda_recipe *recipe, CUfunction *function) {
    BXI_TRY(bxi_cuda_build(lane->gpu, recipe, function));
    if (recipe->shared_bytes)
        BXI_TRY(BXI_DRIVER(cuFuncSetAttribute, *function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                           (int)recipe->shared_bytes));
    cached_function *cached = bxi_malloc(sizeof *cached);
    if (!cached) return BX_ERROR_MEMORY;
    bxi_object_init(&cached->object, free);
    cached->function = *function;
    bxi_cache_put(&lane->functions, recipe, recipe->size, cached);
    bxi_release(cached);
    return BX_OK;
}

static bx_status note_recipe(bxi_cuda_recipes *recipes, const bxi_cuda_recipe *recipe) {
    for (size_t i = 0; i < recipes->count; i++)
        if (recipes->items[i]->size == recipe->size && !memcmp(recipes->items[i], recipe, recipe->size))
            return BX_OK;
    BXI_TRY(bxi_reserve(&recipes->items, &recipes->capacity, recipes->count + 1, sizeof(void *)));
    recipes->items[recipes->count] = bxi_memdup(recipe, recipe->size);
    if (!recipes->items[recipes->count]) return BX_ERROR_MEMORY;
    recipes->count++;
    return BX_OK;
}

bx_status bxi_cuda_limit_to_resident(bxi_cuda_job *job, const bxi_cuda_recipe *recipe, int threads,
                                     int64_t *blocks) {
    if (job->rehearsal) return BX_OK;
    CUfunction function = NULL;
    if (!find_function(job->lane, recipe, &function)) BXI_TRY(add_function(job->lane, recipe, &function));
    int each = 0;
    BXI_TRY(BXI_DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor, &each, function, threads,
                       recipe->shared_bytes));
    *blocks = bxi_cuda_min(*blocks, (int64_t)each * job->gpu->processors);
    return BX_OK;
}

bx_status bxi_cuda_run(bxi_cuda_job *job, const bxi_cuda_recipe *recipe, bxi_cuda_grid grid,
                       void *arguments) {
    if (grid.blocks > INT32_MAX)
        return bxi_fail(BX_ERROR_UNSUPPORTED,
                        "the work needs %lld thread blocks, which is too many for a GPU",
                        (long long)grid.blocks);
    CUfunction function = NULL;
    if (job->rehearsal)
        return job->lane && find_function(job->lane, recipe, &function) ? BX_OK
                                                                        : note_recipe(job->rehearsal, recipe);
    if (!find_function(job->lane, recipe, &function)) BXI_TRY(add_function(job->lane, recipe, &function));
    CUlaunchAttribute overlap = {CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                                 .value.programmaticStreamSerializationAllowed = 1};
    CUlaunchConfig shape = {(unsigned)grid.blocks,
                            1,
                            1,
                            (unsigned)grid.x,
                            (unsigned)grid.y,
                            1,
                            recipe->shared_bytes,
                            bxi_lane_stream(job->lane),
                            &overlap,
                            recipe->starts_early && job->gpu->overlaps_kernels};
    return BXI_DRIVER(cuLaunchKernelEx, &shape, function, &arguments, NULL);
}

/* ---- Templates ---- */

typedef struct template_recipe {
    bxi_cuda_recipe recipe;
    bxi_cuda_template kernel;
} template_recipe;

const char *bxi_cuda_type_name(bx_dtype dtype) {
    return dtype == BX_BOOL ? "boolean" : bx_dtype_name(dtype);
}

void bxi_cuda_write_prelude(bxi_text *source) {
    bxi_text_printf(source, "%s%s", bxi_cuda_common_shared_text, bxi_cuda_common_text);
}

static void write_template(const bxi_cuda_recipe *recipe, bxi_text *source, bxi_text *entry) {
    const bxi_cuda_template *kernel = &((const template_recipe *)recipe)->kernel;
    bxi_cuda_write_prelude(source);
    bxi_text_printf(source, "%s%s", kernel->library ? kernel->library : "", kernel->text);
    bxi_text_printf(entry, "%s<%s", kernel->name, bxi_cuda_type_name(kernel->dtype));
    if (kernel->index_dtype) bxi_text_printf(entry, ", %s", bxi_cuda_type_name(kernel->index_dtype));
    bxi_text_printf(entry, ", %s", kernel->wide ? "i64" : "i32");
    for (int i = 0; i < kernel->option_count; i++) bxi_text_printf(entry, ", %d", kernel->options[i]);
    bxi_text_printf(entry, ">");
}

bx_status bxi_cuda_run_template(bxi_cuda_job *job, const bxi_cuda_template *kernel, bxi_cuda_grid grid,
                                void *arguments) {
    template_recipe key = {{write_template, sizeof key, .starts_early = true}, *kernel};
    return bxi_cuda_run(job, &key.recipe, grid, arguments);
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
