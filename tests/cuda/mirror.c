#include "cuda/mirror.h"

#include "base/scope.h"
#include "core/backend.h"
#include "core/product.h"
#include "parts.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#if BORAX_HAVE_CUDA
#include "backend/cuda/dispatch.h"
#include "backend/cuda/product/product.h"
#include "backend/cuda/product/trial.h"
#endif

static bx_device target;
static int trial_number;
static const char *candidate_name = "";
static void (*current_trial)(void);

void require_nvrtc(void) {
#if BORAX_HAVE_CUDA
    if (!bxi_nvrtc_load()) return;
#endif
    test_needs("CUDA");
    test_skip("no NVRTC");
}

static void count_trial(void) {
    if (target.kind != BX_DEVICE_CPU || !trial_number || getenv("BORAX_TEST_THOROUGH")) current_trial();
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
static bxi_launch upload(bxi_array *copies, const bxi_launch *launch) {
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
    bxi_launch moved = *launch;
    moved.device = target;
    moved.in = copies;
    moved.out = copies + launch->in_count;
    return moved;
}

static _Noreturn void report(const bxi_launch *launch, int output, int64_t offset, double got, double want) {
    for (int i = 0; i < launch->in_count + launch->out_count; i++) {
        const bxi_array *array = array_of(launch, i);
        bx_shape strides = array->shape;
        memcpy(strides.dims, array->strides, sizeof strides.dims);
        (void)fprintf(stderr, "array %d: %s %s, strides %s\n", i, bx_dtype_name(array->dtype),
                      BXI_SHAPE_TEXT(array->shape), BXI_SHAPE_TEXT(strides));
    }
    test_fail("trial %d, kernel %d %s: output %d holds %.17g at offset %lld, not %.17g", trial_number,
              (int)launch->kernel, candidate_name, output, got, (long long)offset, want);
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

/* The CPU has no products of e4m3. */
static bxi_array widened(const bxi_array *factor) {
    if (factor->dtype != BX_E4M3) return *factor;
    bxi_array wide = dense_array(BX_F32, &factor->shape);
    for (int64_t i = 0; i < bxi_array_numel(factor); i++) set_element(&wide, i, element_at(factor, i));
    return wide;
}

/* Runs a fusion's loops apart from their product, so that the reference owes nothing to fusing. */
static void run_on_cpu(const bxi_launch *launch) {
    if (!launch->fusion) {
        assert_ok(bxi_launch_kernel(launch));
        return;
    }
    bxi_product product;
    bxi_stage_launch loop;
    bxi_product_init(&product, launch);
    bxi_array *arrays = product.arrays, *result = &arrays[BXI_ROLE_RESULT];
    for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT; role++) {
        arrays[role] = widened(&arrays[role]);
        if (!product.prologues[role].loop) continue;
        if (!arrays[role].storage)
            arrays[role].storage = dense_array(arrays[role].dtype, &arrays[role].shape).storage;
        bxi_launch_of_prologue(&loop, &product.prologues[role], &arrays[role]);
        assert_ok(bxi_launch_kernel(&loop.launch));
    }
    if (product.epilogue.loop) result->storage = dense_array(result->dtype, &result->shape).storage;
    const bxi_joins *joins = &launch->fusion->joins;
    bxi_array sums = *result;
    if (joins->has_pooling) {
        memcpy(sums.shape.dims + 2, joins->unpooled, sizeof joins->unpooled);
        sums = dense_array(sums.dtype, &sums.shape);
    }
    assert_ok(launch_on_cpu(launch->kernel, launch->attrs, arrays,
                            bxi_product_array(&product, BXI_ROLE_BIAS) ? 3 : 2, &sums, 1));
    if (joins->has_addend) {
        bxi_array addend = dense_array(sums.dtype, &sums.shape);
        assert_ok(launch_on_cpu(launch->kernel, &joins->addend, arrays + BXI_ROLE_ADDED_LEFT, 2, &addend, 1));
        for (int64_t i = 0; i < bxi_array_numel(&sums); i++)
            set_element(&sums, i, element_at(&sums, i) + element_at(&addend, i));
    }
    if (joins->has_pooling)
        assert_ok(launch_on_cpu(BXI_KERNEL_MAX_POOL, &joins->pooling, &sums, 1, result, 1));
    if (bxi_launch_after_cut(&loop, &product.epilogue, BXI_CUT_NOTHING, result))
        assert_ok(bxi_launch_kernel(&loop.launch));
}

static void replay_from_graph(const bxi_launch *launch) {
    const bxi_backend *backend = bxi_backend_of(target);
    bxi_object *graph = NULL;
    if (bxi_kernel_is_product(launch->kernel)) assert_ok(backend->tune(launch, 1));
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
    run_on_cpu(launch);
}

static void mirror(const bxi_launch *launch, double tolerance, bool compiled) {
    if (target.kind == BX_DEVICE_CPU) {
        compile_only(launch);
        return;
    }
    bxi_array copies[2 * BXI_LOOP_MAX_ARRAYS];
    bxi_launch moved = upload(copies, launch);
    if (compiled)
        replay_from_graph(&moved);
    else
        assert_ok(bxi_launch_kernel(&moved));
    run_on_cpu(launch);
    for (int j = 0; j < launch->out_count; j++) compare(launch, j, moved.out[j].storage, tolerance);
    for (int i = 0; i < launch->in_count + launch->out_count; i++) bxi_array_release(&copies[i]);
}

void mirror_launch(bxi_launch launch, double tolerance) {
    mirror(&launch, tolerance, false);
}

void mirror_compiled(bxi_launch launch, double tolerance) {
    mirror(&launch, tolerance, true);
}

#if BORAX_HAVE_CUDA
enum {
    MOST_CANDIDATES = 160
};

#define MOST_PLAIN_MULTIPLICATIONS 4e9

typedef struct gathering {
    bxi_cuda_offers offers;
    int count, next;
    bool is_refused; /* the latest to run failed the tuner's check */
    bxi_cuda_candidate candidates[MOST_CANDIDATES];
} gathering;

static bx_status gather(bxi_cuda_offers *offers, const bxi_cuda_candidate *candidate) {
    gathering *all = (gathering *)offers;
    require(all->count < MOST_CANDIDATES);
    all->candidates[all->count++] = *candidate;
    bxi_retain(candidate->plan);
    return BX_OK;
}

static bool tuner_refuses(bxi_launcher *launcher, const bxi_product *product,
                          const bxi_cuda_candidate *candidate) {
    if (candidate->is_trusted) return false;
    bxi_cuda_trial trial;
    assert_ok(bxi_cuda_trial_begin(&trial, launcher, product));
    char reason[256];
    bx_scope attempt = bxi_attempt_begin();
    bxi_cuda_trial_check(&trial, candidate);
    bool refuses = bxi_attempt_end(attempt, reason, sizeof reason) != BX_OK;
    bxi_cuda_trial_end(&trial);
    if (refuses && getenv("BORAX_TEST_THOROUGH"))
        (void)fprintf(stderr, "kernel %d, %s: refused %s, as %s\n", (int)product->kernel,
                      bx_dtype_name(product->arrays->dtype), candidate->name, reason);
    return refuses;
}

static bx_status run_next_candidate(bxi_launcher *launcher, const bxi_product *product, void *context) {
    gathering *all = context;
    bool is_small = bxi_product_multiplications(product) <= MOST_PLAIN_MULTIPLICATIONS;
    for (bxi_cuda_fit fit = BXI_FIT_BEST;
         all->next == 0 && fit >= (is_small ? BXI_FIT_LAST_RESORT : BXI_FIT_GOOD); fit--)
        BXI_TRY(bxi_cuda_ask_methods(launcher, bxi_cuda_methods, product, fit, &all->offers));
    if (all->count == 0) return BX_OK;
    const bxi_cuda_candidate *candidate = &all->candidates[all->next++];
    candidate_name = candidate->name;
    all->is_refused = tuner_refuses(launcher, product, candidate);
    return all->is_refused ? BX_OK : bxi_cuda_run_candidate(launcher, product, candidate);
}

int mirror_candidates_named(const char *name, int processors, bxi_launch launch, double tolerance) {
    static gathering all;
    all = (gathering){.offers = {.take = gather, .only = name}, .is_refused = true};
    bxi_array copies[2 * BXI_LOOP_MAX_ARRAYS];
    bxi_launch moved = upload(copies, &launch);
    run_on_cpu(&launch);
    bxi_stream *stream = NULL;
    assert_ok(bxi_stream_enter(target.index, &stream));
    bxi_gpu gpu = *stream->gpu;
    if (processors) gpu.processors = processors;
    int accepted = 0;
    do {
        for (int j = 0; j < moved.out_count; j++) {
            bxi_array output = moved.out[j];
            for (int axis = 0; axis < output.shape.rank; axis++)
                if (!output.strides[axis]) output.shape.dims[axis] = 1;
            assert_ok(bxi_array_fill(&output, bxi_real_number(0.3)));
        }
        bxi_launcher launcher = {.gpu = &gpu, .stream = stream};
        assert_ok(bxi_launcher_finish(
            &launcher, bxi_cuda_rewrite_and_solve(&launcher, &moved, run_next_candidate, &all)));
        for (int j = 0; j < launch.out_count && !all.is_refused; j++)
            compare(&launch, j, moved.out[j].storage, tolerance);
        accepted += !all.is_refused;
    } while (all.next < all.count);
    candidate_name = "";
    for (int i = 0; i < all.count; i++) bxi_release(all.candidates[i].plan);
    for (int i = 0; i < launch.in_count + launch.out_count; i++) bxi_array_release(&copies[i]);
    return accepted;
}

static struct {
    bxi_launch_watcher watcher;
    int number, most;
} forcing;

static bx_status run_forced(bxi_launcher *launcher, const bxi_product *product, void *context) {
    gathering *all = context;
    *all = (gathering){.offers.take = gather};
    BXI_TRY(bxi_cuda_ask_methods(launcher, bxi_cuda_methods, product, BXI_FIT_GOOD, &all->offers));
    require(all->count > 0);
    if (all->count > forcing.most) forcing.most = all->count;
    bx_status status = bxi_cuda_run_candidate(launcher, product,
                                              &all->candidates[bxi_cuda_min(forcing.number, all->count - 1)]);
    for (int i = 0; i < all->count; i++) bxi_release(all->candidates[i].plan);
    return status;
}

static bx_status watch_products(bxi_launch_watcher *self, const bxi_launch *launch,
                                bx_status (*run)(const bxi_launch *launch)) {
    static gathering all;
    (void)self;
    if (launch->device.kind != BX_DEVICE_CUDA || !bxi_kernel_is_product(launch->kernel)) return run(launch);
    bxi_stream *stream = NULL;
    BXI_TRY(bxi_stream_enter(launch->device.index, &stream));
    bxi_launcher launcher = {.gpu = stream->gpu, .stream = stream};
    return bxi_launcher_finish(&launcher, bxi_cuda_rewrite_and_solve(&launcher, launch, run_forced, &all));
}

void force_candidate(int number) {
    forcing.watcher.watch = watch_products;
    forcing.number = number;
    forcing.most = 0;
    bxi_watcher = &forcing.watcher;
}

int stop_forcing(void) {
    bxi_watcher = NULL;
    return forcing.most;
}
#else
void force_candidate(int number) {
    (void)number;
}

int stop_forcing(void) {
    return 0;
}

int mirror_candidates_named(const char *name, int processors, bxi_launch launch, double tolerance) {
    (void)name, (void)processors, (void)launch, (void)tolerance;
    test_skip("no CUDA");
}
#endif

int mirror_every_candidate(bxi_launch launch, double tolerance) {
    return mirror_candidates_named(NULL, 0, launch, tolerance);
}
