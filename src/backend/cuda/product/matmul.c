/* Matmul: brings the operands to one batch axis, and picks an algorithm of cuBLASLt's or else a loop. */
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/tuning.h"
#include "backend/cuda/vendor/cublas.h"
#include "base/memory.h"
#include "base/scope.h"

#include <math.h>

enum {
    TINY_PRODUCT = 1 << 15,   /* multiplications, which take less time than a call of cuBLAS */
    LARGEST_BATCH = 63 << 10, /* cuBLAS may lay a batch along a grid's axis, which ends at 65,535 */
};

/* From here to the last function, launches have arrays of rank three, but for the bias. */

static bx_status multiply_by_loop(bxi_launcher *launcher, const bxi_launch *launch) {
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    const int64_t *sizes = launch->out->shape.dims, *a = launch->in[0].strides, *b = launch->in[1].strides;
    uint8_t dtype = (uint8_t)launch->out->dtype;
    bxi_loop loop = {
        .shape = {4, {sizes[0], sizes[1], sizes[2], launch->in[0].shape.dims[2]}},
        .reduced = 1U << 3,
        .program = {.length = parts.bias ? 6 : 4,
                    .row_outputs = 1,
                    .results = {parts.bias ? 5 : 3},
                    .code = {{BXI_LOAD, dtype, {0}},
                             {BXI_LOAD, dtype, {1}},
                             {BXI_MUL, dtype, {0, 1}},
                             {BXI_REDUCE_SUM, dtype, {2}},
                             {BXI_LOAD, dtype, {2}},
                             {BXI_ADD, dtype, {3, 4}}}},
    };
    const int64_t strides[][4] = {{a[0], a[1], 0, a[2]},
                                  {b[0], 0, b[2], b[1]},
                                  {0, 0, parts.bias ? parts.bias->strides[0] : 0, 0},
                                  {sizes[1] * sizes[2], sizes[2], 1, 0}};
    bxi_array arrays[] = {launch->in[0], launch->in[1], parts.bias ? *parts.bias : *launch->out,
                          *launch->out};
    for (size_t i = 0; i < BXI_COUNT(arrays); i++) {
        arrays[i].shape = loop.shape;
        memcpy(arrays[i].strides, strides[i], sizeof strides[i]);
    }
    BXI_TRY(bxi_cuda_loop(launcher, &(bxi_launch){.attrs = &loop,
                                                  .in = arrays,
                                                  .in_count = parts.bias ? 3 : 2,
                                                  .out = &arrays[3],
                                                  .out_count = 1}));
    parts.bias = NULL;
    return bxi_cuda_epilogue(launcher, launch, parts);
}

/* ---- Problems for cuBLAS ---- */

static int64_t alignment_of(const bxi_array *array, int64_t batch_stride) {
    uintptr_t bits =
        bxi_cuda_address(array) | (uintptr_t)batch_stride * bx_dtype_size(array->dtype) | BXI_CUDA_PACK_BYTES;
    return (int64_t)(bits & -bits);
}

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

/* Replaces the inputs that cuBLAS cannot read. */
static bx_status describe(bxi_matmul_problem *problem, bxi_launcher *launcher, const bxi_launch *launch,
                          bxi_array *in) {
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    const int64_t *sizes = launch->out->shape.dims;
    *problem = (bxi_matmul_problem){.batch = sizes[0],
                                    .m = sizes[1],
                                    .n = sizes[2],
                                    .k = in[0].shape.dims[2],
                                    .out_alignment =
                                        alignment_of(launch->out, sizes[0] > 1 ? sizes[1] * sizes[2] : 0),
                                    .dtype = launch->out->dtype,
                                    .tf32 = launch->tf32 && launch->out->dtype == BX_F32,
                                    .deterministic = bx_get_deterministic(),
                                    .has_bias = parts.bias != NULL,
                                    .has_residual = parts.residual != NULL,
                                    .activation = parts.activation};
    for (int i = 0; i < launch->in_count; i++) {
        bxi_matrix_layout *layout = i == 0 ? &problem->a : i == 1 ? &problem->b : NULL;
        if (layout && describe_matrices(layout, &in[i])) continue;
        BXI_TRY(bxi_cuda_conform(launcher, &in[i], BX_LAYOUT_ROW_MAJOR));
        if (layout) describe_matrices(layout, &in[i]);
    }
    return BX_OK;
}

/* ---- Choosing an algorithm ---- */

typedef struct decision {
    bxi_object object;
    bxi_cublas_plan *plan; /* NULL if cuBLAS has no algorithm */
    int algorithm, count;
    bool fused, is_timed;
} decision;

static void destroy_decision(void *object) {
    bxi_release(((decision *)object)->plan);
    free(object);
}

static bx_status run_decision(bxi_launcher *launcher, const bxi_launch *launch, void *chosen) {
    const decision *made = chosen;
    if (!made->plan) return multiply_by_loop(launcher, launch);
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    bxi_matmul_data data = {.a = bxi_array_data(&launch->in[0]),
                            .b = bxi_array_data(&launch->in[1]),
                            .bias = made->fused && parts.bias ? bxi_array_data(parts.bias) : NULL,
                            .residual = made->fused && parts.residual ? bxi_array_data(parts.residual) : NULL,
                            .out = bxi_array_data(launch->out)};
    if (!launcher->dry_run) BXI_TRY(bxi_cublas_execute(launcher, made->plan, made->algorithm, &data));
    return made->fused ? BX_OK : bxi_cuda_epilogue(launcher, launch, parts);
}

static void time_algorithms(decision *made, bxi_stream *stream, const bxi_launch *launch,
                            const bxi_cuda_question *question) {
    bx_scope attempt = bxi_attempt_begin();
    bxi_cuda_trial trial;
    bool is_ready = bxi_cuda_trial_begin(&trial, stream, launch) == BX_OK;
    bxi_attempt_end(attempt, NULL, 0);
    decision candidate = {.plan = made->plan, .fused = made->fused};
    float best = INFINITY;
    for (; is_ready && candidate.algorithm < made->count; candidate.algorithm++) {
        float time = bxi_cuda_trial_time(&trial, run_decision, &candidate);
        bxi_log(BX_LOG_DEBUG, "cuBLAS's algorithm %d takes %.4f ms", candidate.algorithm, time);
        if (time < best) made->algorithm = candidate.algorithm;
        best = fminf(best, time);
    }
    bxi_launcher_finish(&trial.launcher, BX_OK);
    if (best < INFINITY && !trial.lacked_memory)
        bxi_cuda_remember_choice(stream->gpu, question, made->algorithm);
    made->is_timed = true;
}

static bx_status decide(decision *made, bxi_stream *stream, const bxi_matmul_problem *problem,
                        const bxi_cuda_question *question) {
    /* Its GELU is computed in f32, with a tanh good to three digits. */
    made->fused = problem->activation != BXI_ACTIVATION_GELU_TANH || bxi_is_half(problem->dtype);
    if (made->fused) BXI_TRY(bxi_cublas_suggest(stream, problem, &made->plan, &made->count));
    if (!made->plan) {
        bxi_matmul_problem bare = *problem;
        bare.has_bias = bare.has_residual = bare.activation = 0;
        made->fused = false;
        BXI_TRY(bxi_cublas_suggest(stream, &bare, &made->plan, &made->count));
    }
    if (!made->plan)
        bxi_log(BX_LOG_INFO,
                "cuBLAS has no algorithm for a product of %lld by %lld, so a slower kernel runs it",
                (long long)problem->m, (long long)problem->n);
    int choice = bxi_cuda_recall_choice(stream->gpu, question);
    made->is_timed = choice >= 0 && choice < made->count;
    if (made->is_timed) made->algorithm = choice;
    return BX_OK;
}

static bx_status multiply_on_cublas(bxi_launcher *launcher, const bxi_launch *launch,
                                    const bxi_matmul_problem *problem) {
    bxi_cuda_question question = {problem, sizeof *problem, bxi_cublas_version()};
    decision *made = bxi_cache_get(&launcher->stream->products, problem, sizeof *problem);
    bx_status status = BX_OK;
    if (!made) {
        made = bxi_calloc(1, sizeof *made);
        if (!made) return BX_ERROR_MEMORY;
        bxi_object_init(&made->object, destroy_decision);
        status = decide(made, launcher->stream, problem, &question);
        if (status == BX_OK) bxi_cache_put(&launcher->stream->products, problem, sizeof *problem, made);
    }
    if (status == BX_OK && !made->is_timed && made->count > 1 && bxi_cuda_may_tune(launcher))
        time_algorithms(made, launcher->stream, launch, &question);
    if (status == BX_OK) status = run_decision(launcher, launch, made);
    bxi_release(made);
    return status;
}

/* ---- Batches ---- */

/* The arrays, but for the bias, have the batch as their first axis. */
static bx_status multiply_in_parts(const bxi_launcher *whole, const bxi_launch *launch) {
    bx_status status = BX_OK;
    int64_t batch = launch->out->shape.dims[0];
    for (int64_t first = 0; first < batch && status == BX_OK; first += LARGEST_BATCH) {
        int64_t count = bxi_cuda_min(batch - first, LARGEST_BATCH);
        bxi_array in[4] = {{0}}, out = *launch->out;
        bxi_array_slice(&out, 0, first, count, 1);
        for (int i = 0; i < launch->in_count; i++) {
            in[i] = launch->in[i];
            if (in[i].shape.rank == 3) bxi_array_slice(&in[i], 0, first, count, 1);
        }
        bxi_launch part = *launch;
        part.in = in;
        part.out = &out;
        bxi_launcher launcher = {.gpu = whole->gpu, .stream = whole->stream, .dry_run = whole->dry_run};
        bxi_matmul_problem problem;
        status = describe(&problem, &launcher, &part, in);
        if (status == BX_OK) status = multiply_on_cublas(&launcher, &part, &problem);
        bxi_launcher_finish(&launcher, status);
    }
    return status;
}

static bx_status reshape(bxi_launcher *launcher, bxi_array *array, int64_t batch, int64_t rows,
                         int64_t columns) {
    bx_shape shape = {3, {batch, rows, columns}};
    if (bxi_array_reshape(array, &shape)) return BX_OK;
    BXI_TRY(bxi_cuda_conform(launcher, array, BX_LAYOUT_ROW_MAJOR));
    bxi_array_reshape(array, &shape);
    return BX_OK;
}

/* If the whole batch shares one matrix, makes that all of the array. */
static bool take_shared_matrix(bxi_array *array) {
    int batch_rank = array->shape.rank - 2;
    for (int axis = 0; axis < batch_rank; axis++)
        if (array->shape.dims[axis] > 1 && array->strides[axis]) return false;
    for (int axis = 0; axis < batch_rank; axis++) array->shape.dims[axis] = 1;
    return true;
}

bx_status bxi_cuda_matmul(bxi_launcher *launcher, const bxi_launch *launch) {
    static atomic_flag warned = ATOMIC_FLAG_INIT;
    bxi_array in[4], out = *launch->out;
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    int rank = out.shape.rank;
    int64_t k = launch->in->shape.dims[rank - 1], n = out.shape.dims[rank - 1],
            rows = bxi_array_numel(&out) / n;
    /* With one b for the whole batch, the batch is just more rows. */
    int64_t m = take_shared_matrix(&in[1]) ? rows : out.shape.dims[rank - 2], batch = rows / m;
    BXI_TRY(reshape(launcher, &in[0], batch, m, k));
    BXI_TRY(reshape(launcher, &in[1], batch, k, n));
    BXI_TRY(reshape(launcher, &out, batch, m, n));
    if (bxi_epilogue_of(launch).residual) BXI_TRY(reshape(launcher, &in[launch->in_count - 1], batch, m, n));
    bxi_launch stacked = *launch;
    stacked.in = in;
    stacked.out = &out;

    bool fits = bxi_cuda_max(m, bxi_cuda_max(n, k)) <= INT32_MAX;
    /* A vector's dot products with contiguous rows only stream them, which a loop does faster than cuBLAS. */
    bool streams = (m == 1 && in[1].strides[1] == 1) || (n == 1 && in[0].strides[2] == 1);
    if (!launcher->stream || !fits || streams || (double)rows * (double)n * (double)k <= TINY_PRODUCT ||
        !bxi_cuda_library_serves(bxi_cublas_load(), &warned))
        return multiply_by_loop(launcher, &stacked);
    return multiply_in_parts(launcher, &stacked);
}
