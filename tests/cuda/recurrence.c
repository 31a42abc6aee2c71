/* The recurrent kernels on their own, with strided inputs. tests/ops/recurrence.c checks the layers. */
#include "core/recurrence.h"

#include "cuda/mirror.h"
#include "parts.h"
#include "support/tensors.h"

#if BORAX_HAVE_CUDA
#include "backend/cuda/dispatch.h"
#endif

static bxi_cell cell;
static bx_dtype dtype;
static bool is_fused; /* too many samples for the persistent kernel, or TF32 */

/* Small whole numbers, times a power of two, which every float dtype holds. */
static bxi_array fractions(bx_dtype type, bx_shape shape, int64_t unit) {
    bxi_array array = drawn_array(type, &shape, -4, 4);
    bxi_array all = {type,
                     BX_CPU,
                     {1, {(int64_t)(array.storage->bytes / bx_dtype_size(type))}},
                     {1},
                     .storage = array.storage};
    for (int64_t i = 0; i < all.shape.dims[0]; i++)
        set_element(&all, i, bxi_load_element(array.storage->data, type, i) / (double)unit);
    return array;
}

static bxi_array output(bx_dtype type, bx_shape shape) {
    return drawn_dense(type, &shape, BX_LAYOUT_ROW_MAJOR, 9, 9);
}

static void recurrence_trial(void) {
    bxi_recurrence_attrs attrs = {.cell = cell, .direction = (int32_t)draw(0, BXI_DIRECTION_BOTH)};
    int64_t steps = draw(1, 9), cells = draw(1, 2), units = is_fused ? 72 : 42;
    int64_t samples = !is_fused ? draw(1, 12) : dtype == BX_F32 ? draw(1, 70) : 1500 / cells + draw(0, 9);
    int64_t gates = bxi_cell_gates(cell) * units, traced = bxi_cell_trace_parts(cell) * units;
    bx_dtype wide = bxi_compute_dtype(dtype);
    bx_shape state = BX_SHAPE(samples, cells, units), sequence = BX_SHAPE(steps, samples, cells, units);
    bxi_array in[BXI_RECURRENCE_GRAD_INPUTS] = {
        [BXI_RECURRENCE_STEPS] = fractions(dtype, BX_SHAPE(steps, samples, cells, gates), 4),
        [BXI_RECURRENCE_WEIGHT] = fractions(dtype, BX_SHAPE(cells, gates, units), 64),
        [BXI_RECURRENCE_LENGTHS] = drawn_array(BX_I64, &BX_SHAPE(samples, cells), 0, steps + 4),
        [BXI_RECURRENCE_HIDDEN] = fractions(wide, state, 4),
        [BXI_RECURRENCE_MEMORY] = fractions(wide, state, 4),
        [BXI_RECURRENCE_RESULT_GRAD] = fractions(dtype, sequence, 8)};
    bxi_array out[BXI_RECURRENCE_OUTPUTS] = {[BXI_RECURRENCE_RESULT] = output(dtype, sequence),
                                             [BXI_RECURRENCE_END_HIDDEN] = output(wide, state),
                                             [BXI_RECURRENCE_END_MEMORY] = output(wide, state),
                                             [BXI_RECURRENCE_BEFORE] = output(dtype, sequence),
                                             [BXI_RECURRENCE_TRACE] =
                                                 output(dtype, BX_SHAPE(steps, samples, cells, traced))};
    bxi_launch launch = {.kernel = BXI_KERNEL_RECURRENCE,
                         .attrs = &attrs,
                         .attrs_size = sizeof attrs,
                         .in = in,
                         .out = out,
                         .in_count = BXI_RECURRENCE_INPUTS,
                         .out_count = BXI_RECURRENCE_OUTPUTS,
                         .tf32 = is_fused};
    double tolerance = tolerance_of(is_fused && dtype == BX_F32 ? BX_F16 : dtype); /* TF32 has f16's digits */
    mirror_compiled(launch, tolerance);

    in[BXI_RECURRENCE_STEPS] = out[BXI_RECURRENCE_TRACE];
    in[BXI_RECURRENCE_SAVED_BEFORE] = out[BXI_RECURRENCE_BEFORE];
    out[BXI_RECURRENCE_RESULT] = output(dtype, BX_SHAPE(steps, samples, cells, gates));
    out[BXI_RECURRENCE_SHARE_GRAD] = output(dtype, BX_SHAPE(steps, samples, cells, gates));
    launch.kernel = BXI_KERNEL_RECURRENCE_GRAD;
    launch.in_count = BXI_RECURRENCE_GRAD_INPUTS;
    launch.out_count = BXI_RECURRENCE_SHARE_GRAD + (cell == BXI_CELL_GRU);
    mirror_launch(launch, tolerance);
}

static void check(bx_device device, bxi_cell kind, bx_dtype type) {
    cell = kind;
    dtype = type;
    is_fused = false;
    mirror_trials(device, recurrence_trial, 4);
}

KERNEL_TEST(lstms_match_the_cpu) {
    check(device, BXI_CELL_LSTM, BX_BF16);
    check(device, BXI_CELL_LSTM, BX_F32);
}

KERNEL_TEST(grus_match_the_cpu) {
    check(device, BXI_CELL_GRU, BX_F16);
    check(device, BXI_CELL_GRU, BX_F64);
}

KERNEL_TEST(plain_rnns_match_the_cpu) {
    check(device, BXI_CELL_RELU, BX_BF16);
    check(device, BXI_CELL_TANH, BX_F32);
}

static void check_fused(bx_device device, bxi_cell kind, bx_dtype type) {
    cell = kind;
    dtype = type;
    is_fused = true;
    mirror_trials(device, recurrence_trial, 1);
}

GPU_TEST(steps_with_their_products_match_the_cpu) {
    check_fused(device, BXI_CELL_LSTM, BX_F32);
    check_fused(device, BXI_CELL_GRU, BX_F16);
    check_fused(device, BXI_CELL_TANH, BX_F32);
}

#if BORAX_HAVE_CUDA
COMPILE_TEST(the_persistent_kernels_compile) {
    require_nvrtc();
    const bxi_recurrence_attrs attrs = {.cell = BXI_CELL_LSTM};
    const bxi_gpu gpu = {.architecture = 90, .processors = 132};
    bxi_array arrays[BXI_RECURRENCE_GRAD_INPUTS];
    for (int i = 0; i < BXI_RECURRENCE_GRAD_INPUTS; i++) {
        bx_shape shape = i == BXI_RECURRENCE_WEIGHT ? BX_SHAPE(1, 2048, 512) : BX_SHAPE(2, 8, 1, 512);
        arrays[i] = bxi_array_dense(BX_BF16, BX_CUDA(0), &shape, BX_LAYOUT_ROW_MAJOR);
    }
    bxi_launch launch = {
        .kernel = BXI_KERNEL_RECURRENCE, .device = BX_CUDA(0), .attrs = &attrs, .in = arrays, .out = arrays};
    assert_ok(bxi_cuda_precompile(&gpu, &launch, 1));
    launch.kernel = BXI_KERNEL_RECURRENCE_GRAD;
    assert_ok(bxi_cuda_precompile(&gpu, &launch, 1));
}
#endif
