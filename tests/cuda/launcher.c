/* What Hopper's kernels need of the launcher: their own target, tensor maps, clusters and much shared memory.
 */
#include "parts.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/image/resampler.h"
#include "backend/cuda/jit/template.h"
#include "backend/cuda/jit/tensor_map.h"
#include "base/memory.h"
#include "core/tensor.h"
#include "cuda/mirror.h"
#include "support/tensors.h"

#include <borax/borax.h>

enum {
    HOPPER = 90,
    BLOCKS = 2,
    ROWS = 16,
    COLUMNS = 8,
    TILE_AT = 200 << 10, /* in shared memory */
};

typedef struct arguments {
    bxi_cuda_tensor_map map;
    float *out;
} arguments;

/* Each block of a cluster loads a tile, and then writes out the tile of the other. */
static const char source[] =
    "struct Arguments { bxi_cuda_tensor_map map; f32 *out; };\n"
    "template <class Given, NUMBER(PATCHES), NUMBER(TILE_AT), NUMBER(COLUMNS), NUMBER(ROWS)>\n"
    "__global__ void swap_tiles(const IN_PLACE Arguments args) {\n"
    "    extern __shared__ __align__(128) char memory[];\n"
    "    await_predecessor();\n"
    "    u32 barrier = (u32)__cvta_generic_to_shared(memory), tile = barrier + TILE_AT, others, done = 0;\n"
    "    if (threadIdx.x == 0) {\n"
    "        asm volatile(\"mbarrier.init.shared::cta.b64 [%0], 1;\" ::\"r\"(barrier));\n"
    "        asm volatile(\"fence.proxy.async;\");\n"
    "        asm volatile(\"mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;\"\n"
    "                     ::\"r\"(barrier), \"r\"(ROWS * COLUMNS * 4) : \"memory\");\n"
    "        if (PATCHES)\n"
    "            asm "
    "volatile(\"cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes\"\n"
    "                         \" [%0], [%1, {0, -1, 0, %2}], [%3], {%4, %4};\"\n"
    "                         ::\"r\"(tile), \"l\"(&args.map), \"r\"(blockIdx.x), \"r\"(barrier), "
    "\"h\"((short)0) : \"memory\");\n"
    "        else\n"
    "            asm "
    "volatile(\"cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes\"\n"
    "                         \" [%0], [%1, {0, %2}], [%3];\"\n"
    "                         ::\"r\"(tile), \"l\"(&args.map), \"r\"(blockIdx.x * ROWS), \"r\"(barrier) : "
    "\"memory\");\n"
    "        for (int tries = 0; !done && tries < 1000000; tries++)\n"
    "            asm volatile(\"{.reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], 0; selp.u32 "
    "%0, 1, 0, p;}\"\n"
    "                         : \"=r\"(done) : \"r\"(barrier) : \"memory\");\n"
    "    }\n"
    "    __syncthreads();\n"
    "    asm volatile(\"wgmma.fence.sync.aligned;\");\n"
    "    asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\");\n"
    "    asm volatile(\"mapa.shared::cluster.u32 %0, %1, %2;\" : \"=r\"(others) : \"r\"(tile), \"r\"(1 - "
    "blockIdx.x));\n"
    "    f32 value;\n"
    "    asm volatile(\"ld.shared::cluster.f32 %0, [%1];\" : \"=f\"(value) : \"r\"(others + 4 * "
    "threadIdx.x));\n"
    "    args.out[thread_number<i32>()] = value;\n"
    "    asm volatile(\"barrier.cluster.arrive; barrier.cluster.wait;\" ::: \"memory\");\n"
    "}\n";

static bxi_cuda_template swapping_kernel(bool patches) {
    return (bxi_cuda_template){
        .spec = {.shared_bytes = TILE_AT + ROWS * COLUMNS * sizeof(float),
                 .cluster_blocks = BLOCKS,
                 .needs_exact_architecture = true},
        .name = "swap_tiles",
        .sources = {source},
        .numbers = {{"ROWS", ROWS}, {"COLUMNS", COLUMNS}, {"TILE_AT", TILE_AT}, {"PATCHES", patches}}};
}

COMPILE_TEST(hoppers_own_instructions_need_its_own_target) {
    require_nvrtc();
    const bxi_gpu gpu = {.architecture = HOPPER};
    bxi_cuda_template kernel = swapping_kernel(true);
    assert_ok(bxi_cuda_build(&gpu, bxi_cuda_spec_of(&kernel), NULL));
    kernel.spec.needs_exact_architecture = false;
    assert_error(bxi_cuda_build(&gpu, bxi_cuda_spec_of(&kernel), NULL), BX_ERROR_ARGUMENT, "wgmma");
}

COMPILE_TEST(the_loaders_resampler_compiles) {
    require_nvrtc();
    bxi_cuda_template kernel = bxi_cuda_resampling_kernel();
    assert_ok(bxi_cuda_build(&(bxi_gpu){.architecture = HOPPER}, bxi_cuda_spec_of(&kernel), NULL));
}

COMPILE_TEST(a_number_that_is_not_given_is_named) {
    require_nvrtc();
    bxi_cuda_template kernel = swapping_kernel(true);
    kernel.numbers[0].name = "ROES";
    assert_error(bxi_cuda_build(&(bxi_gpu){.architecture = HOPPER}, bxi_cuda_spec_of(&kernel), NULL),
                 BX_ERROR_ARGUMENT, "swap_tiles");
}

static bxi_launcher launcher_on_hopper(bx_device device) {
    bxi_stream *stream = NULL;
    assert_ok(bx_device_check(device));
    assert_ok(bxi_stream_enter(device.index, &stream));
    if (stream->gpu->architecture != HOPPER) test_skip("not a Hopper GPU");
    return (bxi_launcher){.gpu = stream->gpu, .stream = stream};
}

/* `expected` is [BLOCKS, ROWS * COLUMNS], in the order of loading. */
static void check_swap(bxi_launcher *launcher, arguments *given, bool patches, bx_tensor *expected) {
    bx_tensor *found = bx_neg(bx_reshape(expected, BX_SHAPE(BLOCKS, ROWS * COLUMNS)));
    given->out = bxi_array_data(found->array);
    bxi_cuda_template kernel = swapping_kernel(patches);
    assert_ok(bxi_cuda_run_template(launcher, &kernel,
                                    (bxi_cuda_grid){.blocks = BLOCKS, .x = ROWS * COLUMNS, .y = 1}, given));
    require(bx_item(
        bx_all(bx_equal(bx_flip(found, BX_AXES(0)), bx_reshape(expected, bx_shape_of(found))), NULL)));
}

GPU_TEST(a_cluster_loads_tiles_through_a_tensor_map) {
    bxi_launcher launcher = launcher_on_hopper(device);
    bx_tensor *wide = host_upload(host_random(BX_SHAPE(BLOCKS * ROWS, 3 * COLUMNS), 1, 2, 1), BX_F32, device);
    require(bxi_cuda_can_map(wide->array) && !bxi_cuda_can_map(bx_slice(wide, 1, 1, 1 + COLUMNS, 1)->array));
    bx_tensor *x = bx_slice(wide, 1, COLUMNS, COLUMNS + COLUMNS, 1);
    arguments given;
    assert_ok(
        bxi_cuda_map_tiles(&launcher, &given.map, x->array, &(bxi_cuda_tiles){.sizes = {ROWS, COLUMNS}}));
    check_swap(&launcher, &given, false, x);
}

/* The first tap of a window that has one cell of padding on the left, and none above. */
GPU_TEST(a_cluster_loads_patches_through_a_tensor_map) {
    bxi_launcher launcher = launcher_on_hopper(device);
    bx_tensor *x = host_upload(host_random(BX_SHAPE(BLOCKS, 2, ROWS / 2, COLUMNS), 1, 2, 1), BX_F32, device);
    bxi_cuda_patches patches = {
        .pixels = ROWS, .channels = COLUMNS, .stride = {1, 1}, .lower = {0, -1}, .upper = {0, -1}};
    arguments given;
    assert_ok(bxi_cuda_map_patches(&launcher, &given.map, x->array, &patches));
    bx_tensor *padding = bx_mul_scalar(bx_slice(x, 2, 0, 1, 1), 0);
    check_swap(&launcher, &given, true, bx_concat(BX_LIST(padding, bx_slice(x, 2, 0, -1, 1)), 2));
}
#endif
