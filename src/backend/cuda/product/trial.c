#include "backend/cuda/product/trial.h"

#include "backend/cuda/jit/template.h"
#include "backend/cuda/runtime/graph.h"

#include <math.h>

enum {
    RUNS_PER_GRAPH = 3,
    TIMINGS = 2,
    BRIEF_TIMINGS = 8, /* of kernels so brief that noise could decide */
    FILL_BLOCKS = 8,   /* per multiprocessor */
    SUMS_PER_SPECIAL = 4,
};

#define BRIEF_MS 0.05F

bxi_launcher bxi_cuda_trial_launcher(const bxi_cuda_trial *trial) {
    const bxi_launcher *memory = &trial->memory;
    return (bxi_launcher){.gpu = memory->gpu, .stream = memory->stream, .dry_run = memory->dry_run};
}

/* Keeps the array's strides, and its place within an aligned block. */
static bx_status give_memory(bxi_launcher *launcher, bxi_array *array) {
    size_t size = bx_dtype_size(array->dtype);
    int64_t offset = (int64_t)(bxi_cuda_address(array) % BXI_CUDA_PACK_BYTES / size), span = 1;
    for (int axis = 0; axis < array->shape.rank; axis++) {
        int64_t reach = (array->shape.dims[axis] - 1) * array->strides[axis];
        if (reach < 0)
            offset += bxi_cuda_divide_up(-reach, BXI_CUDA_PACK_BYTES) * BXI_CUDA_PACK_BYTES;
        else
            span += reach;
    }
    bxi_array block = {.dtype = array->dtype, .shape = {1, {offset + span}}};
    BXI_TRY(bxi_cuda_scratch_array(launcher, &block));
    block.storage->long_lived = array->storage && array->storage->long_lived;
    array->storage = block.storage;
    array->offset = offset;
    return BX_OK;
}

/* Fills all of the array's storage. `arguments` has the seed, the scale and the period. */
static bx_status fill(bxi_launcher *launcher, const bxi_array *array, bxi_cuda_fill_arguments arguments) {
    arguments.data = array->storage->data;
    arguments.count = (int64_t)(array->storage->bytes / bx_dtype_size(array->dtype));
    arguments.first = array->offset;
    bxi_cuda_template kernel = {
        .name = "fill", .sources = {bxi_cuda_trial_shared_text, bxi_cuda_trial_text}, .dtype = array->dtype};
    bxi_cuda_grid grid = bxi_cuda_grid_of(arguments.count);
    grid.blocks = bxi_cuda_min(grid.blocks, (int64_t)launcher->gpu->processors * FILL_BLOCKS);
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}

/* Seeds are even, since specials are drawn from the odd one after. */
static uint64_t seed_of_role(bxi_role role) {
    return 2 * (1 + (uint64_t)role);
}

static uint64_t seed_of_side(int input) {
    return seed_of_role(BXI_ROLES) + 2 * (uint64_t)input;
}

/* The right factor is scaled to keep sums near one, where activations bend and f16 does not overflow. */
static float scale_of(const bxi_product *product, bxi_role role) {
    if (role != BXI_ROLE_RIGHT || !bxi_kernel_takes_fusion(product->kernel)) return 1;
    return 3 / sqrtf((float)bxi_product_terms(product));
}

/* `in` is where the copies go, and `first` the number among all side inputs of the stage's first. */
static bx_status copy_inputs(bxi_launcher *memory, bxi_stage *stage, bxi_array *in, int first) {
    for (int i = 0; i < stage->in_count; i++) {
        in[i] = stage->in[i];
        if (!in[i].storage) continue;
        BXI_TRY(give_memory(memory, &in[i]));
        BXI_TRY(fill(memory, &in[i], (bxi_cuda_fill_arguments){.seed = seed_of_side(first + i), .scale = 1}));
    }
    stage->in = in;
    return BX_OK;
}

static bx_status copy_stages(bxi_cuda_trial *trial) {
    bxi_stage *epilogue = &trial->product.epilogue;
    BXI_TRY(copy_inputs(&trial->memory, epilogue, trial->in, 0));
    BXI_TRY(copy_inputs(&trial->memory, &trial->product.prologues[BXI_ROLE_LEFT], trial->prologue_in,
                        BXI_LOOP_MAX_INPUTS));
    for (int j = 0; j < epilogue->out_count; j++) {
        trial->out[j] = epilogue->out[j];
        BXI_TRY(give_memory(&trial->memory, &trial->out[j]));
    }
    epilogue->out = trial->out;
    return BX_OK;
}

void bxi_cuda_trial_borrow(bxi_cuda_trial *trial, const bxi_launcher *model, const bxi_product *product) {
    trial->memory = (bxi_launcher){.gpu = model->gpu, .stream = model->stream, .dry_run = model->dry_run};
    trial->product = *product;
    trial->is_borrowed = true;
}

bx_status bxi_cuda_trial_begin(bxi_cuda_trial *trial, const bxi_launcher *model, const bxi_product *product) {
    bxi_cuda_trial_borrow(trial, model, product);
    trial->is_borrowed = false;
    BXI_TRY(copy_stages(trial));
    const bxi_array *home = product->epilogue.loop ? bxi_home_for_link(&trial->product.epilogue) : NULL;
    for (bxi_role role = 0; role < (bxi_role)product->role_count; role++) {
        bxi_array *array = &trial->product.arrays[role];
        if (!bxi_product_array(product, role)) continue;
        if (role == BXI_ROLE_RESULT && home) {
            array->storage = home->storage;
            array->offset = home->offset;
            continue;
        }
        BXI_TRY(give_memory(&trial->memory, array));
        BXI_TRY(
            fill(&trial->memory, array,
                 (bxi_cuda_fill_arguments){.seed = seed_of_role(role), .scale = scale_of(product, role)}));
    }
    return BX_OK;
}

void bxi_cuda_trial_end(bxi_cuda_trial *trial) {
    bxi_launcher_finish(&trial->memory, BX_OK);
}

bx_status bxi_cuda_trial_refill(bxi_cuda_trial *trial, bool has_specials) {
    int64_t period = has_specials ? SUMS_PER_SPECIAL * bxi_product_terms(&trial->product) : 0;
    return fill(
        &trial->memory, &trial->product.arrays[BXI_ROLE_LEFT],
        (bxi_cuda_fill_arguments){.seed = seed_of_role(BXI_ROLE_LEFT), .scale = 1, .special_period = period});
}

double bxi_cuda_trial_side_value(const bxi_cuda_trial *trial, int input, int64_t offset) {
    const bxi_array *array = &trial->in[input];
    if (!array->storage) return (double)offset;
    float value = bxi_cuda_trial_value(seed_of_side(input), offset);
    return bxi_is_float(array->dtype) ? bxi_round_number(bxi_real_number(value), array->dtype).real
                                      : value > 0;
}

/* ---- Timing ---- */

/* A small kernel runs faster than the host can launch it, so only a graph shows its time. */
static bx_status capture_runs(const bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate,
                              bxi_object **graph) {
    int index = trial->memory.gpu->index;
    BXI_TRY(bxi_cuda_capture_begin(index));
    bx_status status = BX_OK;
    for (int i = 0; i < RUNS_PER_GRAPH && status == BX_OK; i++) {
        bxi_launcher launcher = bxi_cuda_trial_launcher(trial);
        status =
            bxi_launcher_finish(&launcher, bxi_cuda_run_candidate(&launcher, &trial->product, candidate));
    }
    return bxi_cuda_capture_end(index, status, graph);
}

static bx_status time_replay(bxi_stream *stream, bxi_object *graph, float *milliseconds) {
    BXI_TRY(bxi_stream_create_timers(stream));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[0], stream->handle));
    BXI_TRY(bxi_cuda_replay(graph));
    BXI_TRY(BXI_DRIVER(cuEventRecord, stream->timers[1], stream->handle));
    BXI_TRY(BXI_DRIVER(cuEventSynchronize, stream->timers[1]));
    return BXI_DRIVER(cuEventElapsedTime, milliseconds, stream->timers[0], stream->timers[1]);
}

bx_status bxi_cuda_trial_time(bxi_cuda_trial *trial, const bxi_cuda_candidate *candidate,
                              float *milliseconds) {
    bxi_object *graph = NULL;
    bx_status status = capture_runs(trial, candidate, &graph);
    *milliseconds = INFINITY;
    for (int i = 0; i < (*milliseconds < BRIEF_MS ? BRIEF_TIMINGS : TIMINGS) && status == BX_OK; i++) {
        float whole = INFINITY;
        status = time_replay(trial->memory.stream, graph, &whole);
        *milliseconds = fminf(*milliseconds, whole / RUNS_PER_GRAPH);
    }
    bxi_release(graph);
    return status;
}
