/* Recurrent cells along whole sequences: in one persistent kernel where that fits, and otherwise step by
 * step. */
#include "core/recurrence.h"

#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/product.h"

#include "backend/cuda/recurrent/recurrence_shared.h"

enum {
    OLDEST_ARCHITECTURE = 80,     /* of the fused and the persistent kernels */
    MOST_FUSED_BLOCKS = 4,        /* for each multiprocessor */
    MOST_FUSED_BYTES = 300 << 10, /* that each multiprocessor reads in a step. With more, larger tiles pay */
    MOST_WEIGHT_REGISTERS = 160,  /* of a thread's 255 */
    MOST_TEAM_BLOCKS = 32,        /* a thread keeps a word of mail from each */
    MOST_WAVES = 4,         /* of teams, one after another. With more, a product for each step is faster */
    WEIGHTS_PER_TURN = 128, /* the units that a block's warps cover at once, in 8 registers for each gate */
};

typedef struct job {
    bxi_launcher *launcher;
    bxi_array weight; /* row-major */
    bool is_gradient;
    int gates;
    bxi_cuda_template kernel;
    bxi_cuda_recurrence_arguments arguments;
} job;

/* ---- Describing the arrays ---- */

/* For [T, N, D, features], [N, D, features] or [N, D]. */
static bxi_cuda_sequence sequence_of(const bxi_array *array) {
    bool has_time = array->shape.rank == 4;
    const int64_t *strides = array->strides + has_time;
    return (bxi_cuda_sequence){.data = bxi_array_data(array),
                               .time = has_time ? array->strides[0] : 0,
                               .sample = strides[0],
                               .cell = strides[1],
                               .feature = array->shape.rank > 2 ? strides[2] : 0};
}

static bxi_cuda_recurrence_arguments arguments_of(const bxi_launch *launch) {
    const bxi_recurrence_attrs *attrs = launch->attrs;
    const bxi_array *in = launch->in, *out = launch->out, *weight = &in[BXI_RECURRENCE_WEIGHT];
    bool is_gradient = launch->kernel == BXI_KERNEL_RECURRENCE_GRAD;
    bxi_cuda_recurrence_arguments result = {
        .steps = sequence_of(&in[BXI_RECURRENCE_STEPS]),
        .lengths = sequence_of(&in[BXI_RECURRENCE_LENGTHS]),
        .hidden = sequence_of(&in[BXI_RECURRENCE_HIDDEN]),
        .memory = sequence_of(&in[BXI_RECURRENCE_MEMORY]),
        .result = sequence_of(&out[BXI_RECURRENCE_RESULT]),
        .end_hidden = sequence_of(&out[BXI_RECURRENCE_END_HIDDEN]),
        .end_memory = sequence_of(&out[BXI_RECURRENCE_END_MEMORY]),
        .step_count = in[BXI_RECURRENCE_STEPS].shape.dims[0],
        .samples = in[BXI_RECURRENCE_STEPS].shape.dims[1],
        .cells = weight->shape.dims[0],
        .units = weight->shape.dims[2],
    };
    for (int cell = 0; cell < 2; cell++)
        result.is_reversed[cell] = bxi_cell_is_reversed(attrs->direction, cell) != is_gradient;
    if (is_gradient) {
        result.result_grad = sequence_of(&in[BXI_RECURRENCE_RESULT_GRAD]);
        result.saved_before = sequence_of(&in[BXI_RECURRENCE_SAVED_BEFORE]);
        if (attrs->cell == BXI_CELL_GRU) result.share_grad = sequence_of(&out[BXI_RECURRENCE_SHARE_GRAD]);
    } else if (launch->out_count > BXI_RECURRENCE_TRACE) {
        result.before = sequence_of(&out[BXI_RECURRENCE_BEFORE]);
        result.trace = sequence_of(&out[BXI_RECURRENCE_TRACE]);
    }
    return result;
}

/* ---- Step by step ---- */

/* Swaps the first two of three axes. */
static bxi_array swapped(const bxi_array *array) {
    bxi_array view = *array;
    bxi_array_permute(&view, (const int[]){1, 0, 2});
    return view;
}

/* Row-major [D, N, columns]. */
static bx_status allocate_matrices(job *self, int64_t columns, bxi_array *array,
                                   bxi_cuda_sequence *sequence) {
    bx_shape shape = BX_SHAPE(self->arguments.cells, self->arguments.samples, columns);
    *array = bxi_array_dense(self->weight.dtype, self->weight.device, &shape, BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_cuda_scratch_array(self->launcher, array));
    bxi_array by_sample = swapped(array);
    *sequence = sequence_of(&by_sample);
    return BX_OK;
}

/* On a launcher of its own, so that its workspace is free for the next step's. */
static bx_status multiply(const bxi_launcher *outer, const bxi_launch *product) {
    bxi_launcher launcher = {.gpu = outer->gpu, .stream = outer->stream, .dry_run = outer->dry_run};
    return bxi_launcher_finish(&launcher, bxi_cuda_product(&launcher, product));
}

static int64_t launch_count(const job *self) {
    return (self->launcher->dry_run ? 1 : self->arguments.step_count) + self->is_gradient;
}

/* A step's product, with its two factors and its result in `arrays`. */
static bx_status prepare_product(job *self, const bxi_launch *launch, bxi_array *arrays,
                                 bxi_launch *product) {
    arrays[1] = self->weight;
    if (!self->is_gradient) bxi_array_permute(&arrays[1], (const int[]){0, 2, 1});
    *product = (bxi_launch){.kernel = BXI_KERNEL_MATMUL,
                            .device = launch->device,
                            .in = arrays,
                            .out = &arrays[2],
                            .in_count = 2,
                            .out_count = 1,
                            .tf32 = launch->tf32};
    BXI_TRY(allocate_matrices(self, arrays[1].shape.dims[1], &arrays[0], &self->arguments.factor));
    return allocate_matrices(self, arrays[1].shape.dims[2], &arrays[2], &self->arguments.product);
}

static bx_status run_stepwise(job *self, const bxi_launch *launch) {
    bxi_cuda_recurrence_arguments *arguments = &self->arguments;
    bxi_array arrays[3], first = swapped(&launch->in[BXI_RECURRENCE_HIDDEN]);
    bxi_launch product;
    BXI_TRY(prepare_product(self, launch, arrays, &product));
    if (!self->is_gradient) BXI_TRY(bxi_cuda_copy(self->launcher, &arrays[0], &first));
    self->kernel.name = self->is_gradient ? "recurrent_step_grad" : "recurrent_step";
    self->kernel.sources[2] = bxi_cuda_stepwise_text;
    bxi_cuda_grid grid = bxi_cuda_grid_of(bxi_array_numel(&first));
    for (arguments->step = 0; arguments->step < launch_count(self); arguments->step++) {
        if (!self->is_gradient || arguments->step > 0) BXI_TRY(multiply(self->launcher, &product));
        BXI_TRY(bxi_cuda_run_template(self->launcher, &self->kernel, grid, arguments));
    }
    return BX_OK;
}

/* ---- A kernel for each step, with its product ---- */

static int64_t fused_units(const job *self) {
    return self->is_gradient ? BXI_FUSED_GRADIENT_UNITS : BXI_FUSED_UNITS;
}

static int64_t fused_blocks(const job *self) {
    return self->arguments.cells * bxi_cuda_divide_up(self->arguments.units, fused_units(self)) *
           bxi_cuda_divide_up(self->arguments.samples, BXI_CUDA_BLOCK / fused_units(self));
}

static int64_t sum_length(const job *self) {
    return self->arguments.units * (self->is_gradient ? self->gates : 1);
}

static bool suits_fused_steps(const job *self, const bxi_launch *launch) {
    const bxi_gpu *gpu = self->launcher->gpu;
    bx_dtype dtype = self->weight.dtype;
    int64_t row_bytes = sum_length(self) * (int64_t)bx_dtype_size(dtype);
    int64_t rows =
        BXI_CUDA_BLOCK / fused_units(self) + fused_units(self) * (self->is_gradient ? 1 : self->gates);
    return gpu->architecture >= OLDEST_ARCHITECTURE &&
           (bxi_is_half(dtype) || (dtype == BX_F32 && launch->tf32)) &&
           row_bytes % BXI_CUDA_PACK_BYTES == 0 &&
           fused_blocks(self) <= (int64_t)MOST_FUSED_BLOCKS * gpu->processors &&
           bxi_cuda_divide_up(fused_blocks(self), gpu->processors) * rows * row_bytes <= MOST_FUSED_BYTES;
}

static bx_status run_fused_steps(job *self, const bxi_launch *launch) {
    bxi_cuda_recurrence_arguments *arguments = &self->arguments;
    bxi_array factors[2], first = swapped(&launch->in[BXI_RECURRENCE_HIDDEN]);
    BXI_TRY(allocate_matrices(self, sum_length(self), &factors[0], &arguments->product));
    BXI_TRY(allocate_matrices(self, sum_length(self), &factors[1], &arguments->factor));
    arguments->product.sample = arguments->factor.sample = sum_length(self);
    if (self->is_gradient) bxi_array_permute(&self->weight, (const int[]){0, 2, 1});
    BXI_TRY(self->is_gradient ? bxi_cuda_conform(self->launcher, &self->weight, BX_LAYOUT_ROW_MAJOR)
                              : bxi_cuda_copy(self->launcher, &factors[0], &first));
    arguments->weight = bxi_array_data(&self->weight);
    self->kernel.name = self->is_gradient ? "fused_step_grad" : "fused_step";
    self->kernel.sources[2] = bxi_cuda_tensor_cores_text;
    self->kernel.sources[3] = bxi_cuda_fused_step_text;
    bxi_cuda_grid grid = {.blocks = fused_blocks(self), .x = BXI_CUDA_BLOCK, .y = 1};
    for (arguments->step = 0; arguments->step < launch_count(self); arguments->step++) {
        BXI_TRY(bxi_cuda_run_template(self->launcher, &self->kernel, grid, arguments));
        bxi_cuda_sequence written = arguments->factor;
        arguments->factor = arguments->product;
        arguments->product = written;
    }
    return BX_OK;
}

/* ---- Persistent ---- */

static int64_t team_blocks(const job *self) {
    return bxi_cuda_divide_up(self->arguments.units, BXI_TEAM_UNITS);
}

static int64_t team_count(const job *self) {
    return bxi_cuda_divide_up(self->arguments.samples, BXI_TEAM_SAMPLES) * self->arguments.cells;
}

static bool suits_persistent_kernel(const job *self) {
    int64_t registers = bxi_cuda_divide_up(self->arguments.units, WEIGHTS_PER_TURN) * self->gates * 8;
    return self->launcher->gpu->architecture >= OLDEST_ARCHITECTURE && bxi_is_half(self->weight.dtype) &&
           registers <= MOST_WEIGHT_REGISTERS && team_blocks(self) <= MOST_TEAM_BLOCKS &&
           team_count(self) <= MOST_WAVES * (self->launcher->gpu->processors / team_blocks(self));
}

static bx_status allocate_mail(job *self) {
    int64_t box = team_blocks(self) * BXI_TEAM_THREADS * (self->is_gradient ? team_blocks(self) : 1);
    bxi_array mail = bxi_array_dense(BX_I32, self->weight.device, &BX_SHAPE(team_count(self) * 2 * box),
                                     BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_cuda_scratch_array(self->launcher, &mail));
    self->arguments.mail = bxi_array_data(&mail);
    bxi_assignment clearing;
    bxi_assignment_init(&clearing, &mail, NULL, (bxi_number){0});
    return bxi_cuda_loop(self->launcher, &clearing.launch);
}

/* Leaves `is_done` false if the GPU cannot hold enough teams at once. */
static bx_status run_persistent(job *self, bool *is_done) {
    bxi_cuda_template kernel = self->kernel;
    kernel.name = self->is_gradient ? "persistent_recurrence_grad" : "persistent_recurrence";
    kernel.sources[2] = bxi_cuda_tensor_cores_text;
    kernel.sources[3] = bxi_cuda_persistent_text;
    kernel.spec.is_cooperative = true;
    int64_t blocks = team_blocks(self), teams = team_count(self), resident = teams * blocks;
    bxi_cuda_set_number(&kernel, "WIDTH", self->arguments.units);
    BXI_TRY(
        bxi_cuda_limit_to_resident(self->launcher, bxi_cuda_spec_of(&kernel), BXI_TEAM_THREADS, &resident));
    if (resident < blocks) return BX_OK;

    *is_done = true;
    BXI_TRY(allocate_mail(self));
    for (int64_t first = 0, wave = resident / blocks; first < teams; first += wave) {
        self->arguments.first_team = (int)first;
        bxi_cuda_grid grid = {
            .blocks = bxi_cuda_min(wave, teams - first) * blocks, .x = BXI_TEAM_THREADS, .y = 1};
        BXI_TRY(bxi_cuda_run_template(self->launcher, &kernel, grid, &self->arguments));
    }
    return BX_OK;
}

static bx_status begin(job *self, bxi_launcher *launcher, const bxi_launch *launch) {
    const bxi_recurrence_attrs *attrs = launch->attrs;
    *self = (job){.launcher = launcher,
                  .weight = launch->in[BXI_RECURRENCE_WEIGHT],
                  .is_gradient = launch->kernel == BXI_KERNEL_RECURRENCE_GRAD,
                  .gates = bxi_cell_gates(attrs->cell),
                  .arguments = arguments_of(launch)};
    self->kernel =
        (bxi_cuda_template){.sources = {bxi_cuda_recurrence_shared_text, bxi_cuda_cells_text},
                            .dtype = self->weight.dtype,
                            .numbers = {{"GATES", self->gates}, {"RECTIFIES", attrs->cell == BXI_CELL_RELU}}};
    BXI_TRY(bxi_cuda_conform(launcher, &self->weight, BX_LAYOUT_ROW_MAJOR));
    self->arguments.weight = bxi_array_data(&self->weight);
    return BX_OK;
}

bx_status bxi_cuda_recurrence(bxi_launcher *launcher, const bxi_launch *launch) {
    job self;
    BXI_TRY(begin(&self, launcher, launch));
    bool is_done = false;
    if (suits_persistent_kernel(&self)) BXI_TRY(run_persistent(&self, &is_done));
    if (is_done) return BX_OK;
    return (suits_fused_steps(&self, launch) ? run_fused_steps : run_stepwise)(&self, launch);
}

bx_status bxi_cuda_tune_recurrence(bxi_launcher *launcher, const bxi_launch *launch) {
    job self;
    BXI_TRY(begin(&self, launcher, launch));
    if (suits_persistent_kernel(&self) || suits_fused_steps(&self, launch)) return BX_OK;
    bxi_array arrays[3];
    bxi_launch product;
    BXI_TRY(prepare_product(&self, launch, arrays, &product));
    return bxi_cuda_tune(&product, 1);
}
