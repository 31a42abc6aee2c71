#include "cuda/mirror.h"

#include "core/backend.h"
#include "parts.h"

#include <math.h>
#include <stdio.h>

#if BORAX_HAVE_CUDA
#include "backend/cuda/kernels.h"
#endif

static bx_device target;
static int trial_number;
static void (*current_trial)(void);

void require_nvrtc(void) {
#if BORAX_HAVE_CUDA
    if (!bxi_nvrtc_load()) return;
#endif
    test_needs("CUDA");
    test_skip("no NVRTC");
}

static void count_trial(void) {
    if (target.kind != BX_DEVICE_CPU || !trial_number) current_trial();
    trial_number++;
}

void mirror_trials(bx_device device, void (*trial)(void), int count) {
    require_nvrtc();
    assert_ok(bx_device_check(device));
    target = device;
    trial_number = 0;
    current_trial = trial;
    run_trials(count_trial, count);
}

bxi_array drawn_dense(bx_dtype dtype, const bx_shape *shape, bx_layout layout, int64_t low, int64_t high) {
    bxi_array flat = dense_array(dtype, &(bx_shape){1, {bxi_shape_numel(shape)}});
    for (int64_t i = 0; i < flat.shape.dims[0]; i++) set_element(&flat, i, (double)draw(low, high));
    bxi_array array = bxi_array_dense(dtype, BX_CPU, shape, layout);
    array.storage = flat.storage;
    return array;
}

bxi_array drawn_array(bx_dtype dtype, const bx_shape *shape, int64_t low, int64_t high) {
    if (draw(0, 1))
        return drawn_dense(dtype, shape, draw(0, 1) ? BX_LAYOUT_CHANNELS_LAST : BX_LAYOUT_ROW_MAJOR, low,
                           high);
    return random_array(dtype, shape, low, high);
}

static void transfer(bxi_storage *to, bxi_storage *from) {
    bxi_array source = {BX_U8, from->device, {1, {(int64_t)from->bytes}}, {1}, 0, from}, copy = source;
    copy.device = to->device;
    copy.storage = to;
    if (from->bytes)
        assert_ok(bxi_launch_kernel(&(bxi_launch){BXI_KERNEL_TRANSFER, target, .in = &source, .out = &copy,
                                                  .in_count = 1, .out_count = 1}));
}

static const bxi_array *array_of(const bxi_launch *launch, int i) {
    return i < launch->in_count ? &launch->in[i] : &launch->out[i - launch->in_count];
}

/* Arrays that share a storage on the CPU share one on the GPU. */
static void upload(bxi_array *copies, const bxi_launch *launch) {
    for (int i = 0; i < launch->in_count + launch->out_count; i++) {
        bxi_storage *original = array_of(launch, i)->storage;
        int first = 0;
        while (array_of(launch, first)->storage != original) first++;
        copies[i] = *array_of(launch, i);
        copies[i].device = target;
        if (!original) continue;
        copies[i].storage =
            first < i ? bxi_retain(copies[first].storage) : bxi_storage_create(target, original->bytes);
        require(copies[i].storage);
        if (first == i) transfer(copies[i].storage, original);
    }
}

static _Noreturn void report(const bxi_launch *launch, int output, int64_t offset, double got, double want) {
    for (int i = 0; i < launch->in_count + launch->out_count; i++) {
        const bxi_array *array = array_of(launch, i);
        bx_shape strides = array->shape;
        memcpy(strides.dims, array->strides, sizeof strides.dims);
        (void)fprintf(stderr, "array %d: %s %s, strides %s\n", i, bx_dtype_name(array->dtype),
                      BXI_SHAPE_TEXT(array->shape), BXI_SHAPE_TEXT(strides));
    }
    test_fail("trial %d, kernel %d: output %d holds %.17g at offset %lld, not %.17g", trial_number,
              (int)launch->kernel, output, got, (long long)offset, want);
}

static void compare(const bxi_launch *launch, int output, bxi_storage *on_gpu, double tolerance) {
    const bxi_array *expected = &launch->out[output];
    int64_t count = (int64_t)(on_gpu->bytes / bx_dtype_size(expected->dtype));
    bxi_array result = dense_array(expected->dtype, &(bx_shape){1, {count}});
    transfer(result.storage, on_gpu);
    for (int64_t i = 0; i < count; i++) {
        double got = bxi_load_element(result.storage->data, result.dtype, i);
        double want = bxi_load_element(expected->storage->data, result.dtype, i);
        bool is_close = isfinite(want) && fabs(got - want) <= tolerance * (1 + fabs(want));
        if (!is_close && got != want && !(isnan(got) && isnan(want))) report(launch, output, i, got, want);
    }
    if (result.dtype == BX_I64 && count)
        assert_memory_equal(result.storage->data, expected->storage->data, on_gpu->bytes);
}

static void replay_from_graph(const bxi_launch *launch) {
    const bxi_backend *backend = bxi_backend_of(target);
    bxi_object *graph = NULL;
    assert_ok(backend->prepare(launch, 1));
    assert_ok(backend->capture_begin(target.index));
    assert_ok(backend->capture_end(target.index, bxi_launch_kernel(launch), &graph));
    assert_ok(backend->replay(graph));
    bxi_release(graph);
}

static void compile_only(const bxi_launch *launch) {
#if BORAX_HAVE_CUDA
    /* So few processors make small problems take the paths of large ones. */
    const bxi_gpu gpu = {.architecture = bxi_nvrtc_target(draw(0, 1) ? 90 : 75), .processors = 2};
    assert_ok(bxi_cuda_precompile(&gpu, launch, 1));
#endif
    assert_ok(bxi_launch_kernel(launch));
}

static void mirror(const bxi_launch *launch, double tolerance, bool compiled) {
    if (target.kind == BX_DEVICE_CPU) {
        compile_only(launch);
        return;
    }
    bxi_array copies[BXI_LOOP_MAX_ARRAYS];
    upload(copies, launch);
    bxi_launch moved = *launch;
    moved.device = target;
    moved.in = copies;
    moved.out = copies + launch->in_count;
    if (compiled)
        replay_from_graph(&moved);
    else
        assert_ok(bxi_launch_kernel(&moved));
    assert_ok(bxi_launch_kernel(launch));
    for (int j = 0; j < launch->out_count; j++) compare(launch, j, moved.out[j].storage, tolerance);
    for (int i = 0; i < launch->in_count + launch->out_count; i++) bxi_array_release(&copies[i]);
}

void mirror_launch(bxi_launch launch, double tolerance) {
    mirror(&launch, tolerance, false);
}

void mirror_compiled(bxi_launch launch, double tolerance) {
    mirror(&launch, tolerance, true);
}
