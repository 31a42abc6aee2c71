/* Matmul on cuBLASLt: a candidate for each algorithm that its heuristics suggest. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/library_epilogue.h"
#include "backend/cuda/vendor/cublas.h"

#include <stdio.h>

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu;
    if (product->kernel != BXI_KERNEL_MATMUL) return BXI_FIT_NONE;
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    if (bxi_cuda_max(bxi_cuda_max(result->shape.dims[1], result->shape.dims[2]), bxi_product_terms(product)) >
        INT32_MAX)
        return BXI_FIT_NONE;
    if (bxi_product_has_bytes(product)) {
        *cut = BXI_CUT_NOTHING;
        return product->arrays[BXI_ROLE_LEFT].dtype == BX_U8 ? BXI_FIT_NONE : BXI_FIT_GOOD;
    }
    /* Its gelu has a tanh that is good to three digits only. */
    *cut = bxi_last_library_cut(product, bxi_is_half(result->dtype) ? BXI_LIBRARY_GELU : BXI_LIBRARY_RELU);
    return BXI_FIT_GOOD;
}

static int64_t alignment_of(const bxi_array *array, int64_t batch_stride) {
    uintptr_t bits =
        bxi_cuda_address(array) | (uintptr_t)batch_stride * bx_dtype_size(array->dtype) | BXI_CUDA_PACK_BYTES;
    return (int64_t)(bits & -bits);
}

/* False if cuBLAS cannot read the matrices where they are. */
static bool describe_matrices(bxi_matrix_layout *layout, const bxi_array *array) {
    int64_t rows = array->shape.dims[1], columns = array->shape.dims[2];
    int64_t down = array->strides[1], across = array->strides[2];
    bool by_rows = (columns == 1 || across == 1) && (rows == 1 || down >= columns);
    bool by_columns = (rows == 1 || down == 1) && (columns == 1 || across >= rows);
    layout->by_columns = !by_rows;
    layout->leading = by_rows ? (rows == 1 ? columns : down) : (columns == 1 ? rows : across);
    layout->batch_stride = array->shape.dims[0] > 1 ? array->strides[0] : 0;
    layout->alignment = alignment_of(array, layout->batch_stride);
    return (by_rows || by_columns) && layout->batch_stride >= 0 && layout->leading <= INT32_MAX;
}

/* Of the matrices, or of the copy that `run` will make of them. */
static bxi_matrix_layout layout_of(const bxi_array *array) {
    bxi_matrix_layout layout;
    if (describe_matrices(&layout, array)) return layout;
    bxi_array copy = bxi_array_dense(array->dtype, array->device, &array->shape, BX_LAYOUT_ROW_MAJOR);
    describe_matrices(&layout, &copy);
    return layout;
}

static bxi_library_epilogue parts_of(const bxi_product *matmul, const bxi_cuda_candidate *candidate) {
    return candidate->leaves_bias ? (bxi_library_epilogue){0}
                                  : bxi_library_epilogue_at(matmul, candidate->cut);
}

/* `model` says how much the candidates fuse. Adds to `*count` how many algorithms there are. */
static bx_status offer_algorithms(bxi_stream *stream, const bxi_product *matmul, bxi_cuda_offers *offers,
                                  bxi_cuda_candidate model, int *count) {
    if (offers->is_done) return BX_OK;
    const bxi_array *result = &matmul->arrays[BXI_ROLE_RESULT];
    bxi_library_epilogue parts = parts_of(matmul, &model);
    bxi_matmul_problem problem = {.batch = result->shape.dims[0],
                                  .m = result->shape.dims[1],
                                  .n = result->shape.dims[2],
                                  .k = bxi_product_terms(matmul),
                                  .a = layout_of(&matmul->arrays[BXI_ROLE_LEFT]),
                                  .b = layout_of(&matmul->arrays[BXI_ROLE_RIGHT]),
                                  .out_alignment = layout_of(result).alignment,
                                  .dtype = result->dtype,
                                  .factor_dtype = matmul->arrays[BXI_ROLE_LEFT].dtype,
                                  .tf32 = matmul->tf32 && matmul->arrays[BXI_ROLE_LEFT].dtype == BX_F32,
                                  .has_bias = parts.bias.dtype != BX_DTYPE_DEFAULT,
                                  .activation = parts.activation};
    bxi_cublas_plan *plan = NULL;
    int algorithms = 0;
    bx_status status = bxi_cublas_suggest(stream, &problem, &plan, &algorithms);
    *count += algorithms;
    model.plan = plan;
    /* Some of its kernels' activations turn NaN into zero. Its sums need no check, which eager code would
     * wait for. */
    model.is_trusted = parts.activation == BXI_LIBRARY_IDENTITY;
    for (; model.variant < algorithms && status == BX_OK; model.variant++) {
        int used = snprintf(model.name, sizeof model.name, "%s",
                            model.leaves_bias              ? "no bias, "
                            : model.cut == BXI_CUT_NOTHING ? ""
                                                           : "fused, ");
        bxi_cublas_name(plan, model.variant, model.name + used, sizeof model.name - (size_t)used);
        status = bxi_cuda_offer(offers, &model);
    }
    bxi_release(plan);
    return status;
}

static bx_status offer(bxi_launcher *launcher, const bxi_product *matmul, bxi_cuda_offers *offers) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    bxi_stream *stream = launcher->stream;
    if (!stream || !bxi_cuda_library_serves(bxi_cublas_load(), &warned)) return BX_OK;
    int cut = BXI_CUT_NOTHING, fused = 0, bare = 0;
    /* With 8-bit factors it takes no bias of the result's dtype. */
    if (bxi_product_has_bytes(matmul))
        return offer_algorithms(stream, matmul, offers, (bxi_cuda_candidate){.leaves_bias = true}, &bare);
    fit(launcher->gpu, matmul, &cut);
    if (cut != BXI_CUT_NOTHING)
        BXI_TRY(offer_algorithms(stream, matmul, offers, (bxi_cuda_candidate){.cut = cut}, &fused));
    BXI_TRY(offer_algorithms(stream, matmul, offers, (bxi_cuda_candidate){0}, &bare));
    if (bare > 0 || !bxi_product_array(matmul, BXI_ROLE_BIAS)) return BX_OK;
    return offer_algorithms(stream, matmul, offers, (bxi_cuda_candidate){.leaves_bias = true}, &bare);
}

static bx_status run(bxi_launcher *launcher, const bxi_product *matmul, const bxi_cuda_candidate *candidate) {
    bxi_array factors[] = {matmul->arrays[BXI_ROLE_LEFT], matmul->arrays[BXI_ROLE_RIGHT]};
    for (int i = 0; i < 2; i++)
        if (!describe_matrices(&(bxi_matrix_layout){0}, &factors[i]))
            BXI_TRY(bxi_cuda_conform(launcher, &factors[i], BX_LAYOUT_ROW_MAJOR));
    bxi_library_epilogue parts = parts_of(matmul, candidate);
    if (parts.bias.dtype) BXI_TRY(bxi_cuda_conform(launcher, &parts.bias, BX_LAYOUT_ROW_MAJOR));
    bxi_matmul_data data = {.a = bxi_array_data(&factors[0]),
                            .b = bxi_array_data(&factors[1]),
                            .bias = bxi_array_data(&parts.bias),
                            .residual = bxi_array_data(&parts.residual),
                            .out = bxi_array_data(&matmul->arrays[BXI_ROLE_RESULT])};
    return launcher->dry_run ? BX_OK
                             : bxi_cublas_execute(launcher, candidate->plan, candidate->variant, &data);
}

const bxi_cuda_method bxi_cuda_cublas_matmul = {
    .name = "cuBLASLt", .takes_bytes = true, .fit = fit, .offer = offer, .run = run};
