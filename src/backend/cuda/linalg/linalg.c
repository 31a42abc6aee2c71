#include "backend/cuda/linalg/linalg.h"

#include "backend/cuda/runtime/fault.h"

bxi_cuda_matrices bxi_cuda_matrices_of(const bxi_array *stack) {
    return (bxi_cuda_matrices){.data = bxi_array_data(stack),
                               .next = stack->strides[0],
                               .row = stack->strides[1],
                               .column = stack->strides[2]};
}

/* A view as [count, rows, columns], or else a copy. */
static bx_status stack_up(bxi_launcher *launcher, const bxi_array *matrices, bxi_array *stack) {
    bx_shape shape = bxi_stack_of(matrices);
    *stack = *matrices;
    if (bxi_array_reshape(stack, &shape)) return BX_OK;
    BXI_TRY(bxi_cuda_conform(launcher, stack, BX_LAYOUT_ROW_MAJOR));
    bxi_array_reshape(stack, &shape);
    return BX_OK;
}

static bx_status describe_solve(bxi_cuda_linalg_job *job) {
    const bxi_launch *launch = job->launch;
    const bxi_linalg_attrs *attrs = launch->attrs;
    bxi_cuda_linalg_arguments *arguments = &job->arguments;
    BXI_TRY(stack_up(job->launcher, &launch->in[BXI_MATRIX_B], &job->b));
    arguments->b = bxi_cuda_matrices_of(&job->b);
    arguments->columns = (int)job->b.shape.dims[2];
    if (launch->kernel == BXI_KERNEL_TRIANGULAR_SOLVE) {
        *(attrs->upper ? &arguments->upper : &arguments->lower) =
            attrs->unit_diagonal ? BXI_TRIANGLE_UNIT : BXI_TRIANGLE_GENERAL;
        return BX_OK;
    }
    bxi_array order;
    BXI_TRY(stack_up(job->launcher, &launch->in[BXI_MATRIX_ORDER], &order));
    arguments->order = bxi_cuda_matrices_of(&order);
    arguments->transposed = attrs->transposed;
    arguments->lower = attrs->transposed ? BXI_TRIANGLE_GENERAL : BXI_TRIANGLE_UNIT;
    arguments->upper = attrs->transposed ? BXI_TRIANGLE_UNIT : BXI_TRIANGLE_GENERAL;
    if (attrs->transposed) bxi_array_permute(&job->a, (const int[]){0, 2, 1});
    return BX_OK;
}

static bxi_flaw flaw_of(bxi_kernel kernel) {
    switch (kernel) {
    case BXI_KERNEL_CHOLESKY: return BXI_FLAW_INDEFINITE;
    case BXI_KERNEL_QR: return BXI_FLAW_DEPENDENT;
    case BXI_KERNEL_SVD:
    case BXI_KERNEL_EIGH: return BXI_FLAW_NOT_FINITE;
    default: return BXI_FLAW_SINGULAR;
    }
}

bx_status bxi_cuda_linalg(bxi_launcher *launcher, const bxi_launch *launch) {
    bx_shape shape = bxi_stack_of(launch->in);
    bxi_cuda_linalg_job job = {
        .launcher = launcher,
        .launch = launch,
        .dtype = launch->in->dtype,
        .arguments = {.count = shape.dims[0],
                      .m = (int)shape.dims[1],
                      .n = (int)shape.dims[2],
                      .refuses_singular = ((const bxi_linalg_attrs *)launch->attrs)->refuses_singular,
                      .noise_share = bxi_noise_share(launch->kernel, launch->in->dtype, shape.dims[1]),
                      .leading_share = BXI_LEADING_SHARE},
    };
    bxi_cuda_linalg_arguments *arguments = &job.arguments;
    BXI_TRY(stack_up(launcher,
                     &launch->in[launch->kernel == BXI_KERNEL_LU_SOLVE ? BXI_MATRIX_FACTORS : BXI_MATRIX_A],
                     &job.a));
    if (launch->in_count > BXI_MATRIX_B) BXI_TRY(describe_solve(&job));
    arguments->a = bxi_cuda_matrices_of(&job.a);
    for (int i = 0; i < launch->out_count; i++) arguments->out[i] = bxi_array_data(&launch->out[i]);
    if (!launcher->dry_run) {
        BXI_TRY(bxi_cuda_fault_flaw(launcher->stream, flaw_of(launch->kernel), arguments->count,
                                    &arguments->flaw));
        BXI_TRY(bxi_cuda_fault_flaw(launcher->stream, BXI_FLAW_UNCONVERGED, arguments->count,
                                    &arguments->unconverged));
    }
    return bxi_cuda_takes_small_matrices(launcher->gpu, launch) ? bxi_cuda_small_matrices(&job)
                                                                : bxi_cuda_large_matrices(&job);
}

bool bxi_cuda_linalg_waits(const bxi_launch *launch) {
    return launch->kernel >= BXI_KERNEL_CHOLESKY && launch->kernel <= BXI_KERNEL_EIGH &&
           !bxi_cuda_takes_small_matrices(bxi_gpu_at(launch->device.index), launch);
}
