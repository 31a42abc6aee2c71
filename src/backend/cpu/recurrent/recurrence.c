/* Walks each cell along its sequences, with one product and one pass over the gates for each step. */
#include "backend/cpu/allocator.h"
#include "backend/cpu/kernels.h"
#include "backend/cpu/recurrent/cells.h"
#include "backend/cpu/staging.h"
#include "base/error.h"

typedef struct walk {
    const bxi_launch *launch;
    bxi_array in[BXI_RECURRENCE_GRAD_INPUTS];
    bxi_cell_work work;
} walk;

/* A view at one position along an axis, without that axis. */
static bxi_array selected(const bxi_array *array, int axis, int64_t position) {
    bxi_array view = *array;
    view.offset += position * array->strides[axis];
    for (view.shape.rank--; axis < view.shape.rank; axis++) {
        view.shape.dims[axis] = array->shape.dims[axis + 1];
        view.strides[axis] = array->strides[axis + 1];
    }
    return view;
}

static bx_status allocate_matrix(bxi_array *matrix, const bxi_array *state, int64_t columns) {
    *matrix =
        bxi_array_dense(state->dtype, BX_CPU, &BX_SHAPE(state->shape.dims[0], columns), BX_LAYOUT_ROW_MAJOR);
    return bxi_array_allocate(matrix);
}

/* Products keep the packed form of long-lived weights only, so others are copied to storage that counts as
 * such.
 */
static bx_status lasting_weight(bxi_array *result, const bxi_array *weight, bx_dtype dtype) {
    if (weight->dtype == dtype && weight->storage->long_lived) {
        *result = *weight;
        bxi_retain(result->storage);
        return BX_OK;
    }
    *result = bxi_array_dense(dtype, BX_CPU, &weight->shape, BX_LAYOUT_ROW_MAJOR);
    BXI_TRY(bxi_array_allocate(result));
    BXI_TRY(bxi_cpu_copy(result, weight));
    result->storage->long_lived = true;
    return BX_OK;
}

static bx_status begin_walk(walk *self) {
    const bxi_launch *launch = self->launch;
    bxi_cell_work *work = &self->work;
    const bxi_array *state = &launch->in[BXI_RECURRENCE_HIDDEN], *weight = &launch->in[BXI_RECURRENCE_WEIGHT];
    for (int i = 0; i < launch->in_count; i++) {
        const bxi_array *given = &launch->in[i];
        if (i == BXI_RECURRENCE_WEIGHT) {
            BXI_TRY(lasting_weight(&self->in[i], given, state->dtype));
        } else if (given->shape.rank == 4 && given->strides[3] != 1) {
            BXI_TRY(bxi_cpu_conform(&self->in[i], given, given->dtype, BX_LAYOUT_ROW_MAJOR));
        } else {
            self->in[i] = *given;
            bxi_retain(given->storage);
        }
    }
    BXI_TRY(allocate_matrix(&work->hidden, state, weight->shape.dims[2]));
    BXI_TRY(allocate_matrix(&work->memory, state, weight->shape.dims[2]));
    BXI_TRY(allocate_matrix(&work->share, state, weight->shape.dims[1]));
    if (work->is_gradient) BXI_TRY(allocate_matrix(&work->product, state, weight->shape.dims[2]));
    work->scratch = bxi_cpu_allocate((size_t)bxi_cell_threads(work) * bxi_cell_scratch_bytes());
    return work->scratch ? BX_OK : BX_ERROR_MEMORY;
}

static void end_walk(walk *self) {
    for (int i = 0; i < self->launch->in_count; i++) bxi_array_release(&self->in[i]);
    bxi_array_release(&self->work.hidden);
    bxi_array_release(&self->work.memory);
    bxi_array_release(&self->work.share);
    bxi_array_release(&self->work.product);
    bxi_cpu_free(self->work.scratch);
}

static bx_status multiply(const bxi_array *result, const bxi_array *left, const bxi_array *right) {
    return bxi_cpu_product(&(bxi_launch){.kernel = BXI_KERNEL_MATMUL,
                                         .in = (bxi_array[]){*left, *right},
                                         .out = result,
                                         .in_count = 2,
                                         .out_count = 1});
}

static bx_status run_steps(walk *self, bool is_reversed) {
    bxi_cell_work *work = &self->work;
    bxi_array weight = selected(&self->in[BXI_RECURRENCE_WEIGHT], 0, work->position);
    if (!work->is_gradient) bxi_array_permute(&weight, (const int[]){1, 0});
    if (work->is_gradient) memset(bxi_array_data(&work->product), 0, bxi_array_bytes(&work->product));
    int64_t steps = self->in[BXI_RECURRENCE_STEPS].shape.dims[0];
    for (int64_t step = 0; step < steps; step++) {
        work->time = is_reversed == work->is_gradient ? step : steps - 1 - step;
        if (!work->is_gradient) BXI_TRY(multiply(&work->share, &work->hidden, &weight));
        bxi_run_cell_step(work);
        if (work->is_gradient) BXI_TRY(multiply(&work->product, &work->share, &weight));
    }
    work->time = -1;
    if (work->is_gradient) bxi_run_cell_step(work);
    return BX_OK;
}

static bx_status run_cell(walk *self, bxi_direction direction) {
    bxi_cell_work *work = &self->work;
    const bxi_array *parts[] = {&work->hidden, &work->memory};
    for (int i = 0; i < 2; i++) {
        bxi_array first = selected(&self->in[BXI_RECURRENCE_HIDDEN + i], 1, work->position);
        BXI_TRY(bxi_cpu_copy(parts[i], &first));
    }
    BXI_TRY(run_steps(self, bxi_cell_is_reversed(direction, work->position)));
    for (int i = 0; i < 2; i++) {
        bxi_array last = selected(&work->out[BXI_RECURRENCE_END_HIDDEN + i], 1, work->position);
        BXI_TRY(bxi_cpu_copy(&last, parts[i]));
    }
    return BX_OK;
}

bx_status bxi_cpu_recurrence(const bxi_launch *launch) {
    const bxi_recurrence_attrs *attrs = launch->attrs;
    walk self = {.launch = launch};
    self.work = (bxi_cell_work){.cell = attrs->cell,
                                .is_gradient = launch->kernel == BXI_KERNEL_RECURRENCE_GRAD,
                                .in = self.in,
                                .out = launch->out,
                                .out_count = launch->out_count};
    bx_status status = begin_walk(&self);
    int64_t cells = launch->in[BXI_RECURRENCE_WEIGHT].shape.dims[0];
    for (; status == BX_OK && self.work.position < cells; self.work.position++)
        status = run_cell(&self, attrs->direction);
    end_walk(&self);
    return status;
}
