#include "core/kernel.h"

#include "base/error.h"
#include "core/backend.h"

void bxi_count_launch(void) {
    bxi_current_context()->launch_count++;
}

uint64_t bx_launch_count(void) {
    return bxi_current_context()->launch_count;
}

bool bxi_launch_is_supported(const bxi_launch *launch) {
    const bxi_backend *backend = bxi_backend_of(launch->device);
    return backend->supports && backend->supports(launch);
}

bx_status bxi_launch_kernel(const bxi_launch *launch) {
    bxi_current_context()->launch_count++;
    bxi_launch_watcher *watcher = bxi_watcher;
    if (!watcher) return bxi_backend_of(launch->device)->launch(launch);
    bxi_watcher = NULL;
    bx_status status = watcher->watch(watcher, launch, bxi_backend_of(launch->device)->launch);
    bxi_watcher = watcher;
    return status;
}

void bxi_assignment_init(bxi_assignment *assignment, const bxi_array *target, const bxi_array *source,
                         bxi_number value) {
    if (source) {
        assignment->source = *source;
        bxi_array_broadcast(&assignment->source, &target->shape);
    }
    /* Only casts turn real numbers into complex ones, and a complex constant is zero. */
    if (bxi_is_complex(target->dtype)) {
        assignment->target = *target;
        bxi_array_view_pairs(&assignment->target);
        target = &assignment->target;
        if (source) bxi_array_view_pairs(&assignment->source);
    }
    bxi_loop *loop = &assignment->loop;
    loop->shape = target->shape;
    loop->reduced = 0;
    loop->scalars[0] = value;
    memset(&loop->program, 0, offsetof(bxi_program, code));
    loop->program.length = 1;
    if (source) {
        loop->program.code[0] =
            (bxi_instruction){source->storage ? BXI_LOAD : BXI_INDEX, (uint8_t)assignment->source.dtype};
    } else {
        loop->program.code[0] = (bxi_instruction){BXI_SCALAR, (uint8_t)target->dtype};
    }
    assignment->launch = (bxi_launch){
        .kernel = BXI_KERNEL_LOOP,
        .device = target->device,
        .attrs = loop,
        .attrs_size = sizeof *loop,
        .in = &assignment->source,
        .in_count = source ? 1 : 0,
        .out = target,
        .out_count = 1,
        .name = source ? "copy" : "fill",
    };
}

static bx_status assign(const bxi_array *target, const bxi_array *source, bxi_number value) {
    if (bxi_array_numel(target) == 0) return BX_OK;
    bxi_assignment assignment;
    bxi_assignment_init(&assignment, target, source, value);
    return bxi_launch_kernel(&assignment.launch);
}

bx_status bxi_array_copy(const bxi_array *target, const bxi_array *source) {
    return assign(target, source, (bxi_number){0});
}

bx_status bxi_array_fill(const bxi_array *target, bxi_number value) {
    return assign(target, NULL, value);
}

bx_status bxi_array_conform(bxi_array *result, const bxi_array *source, bx_dtype dtype, bx_layout layout) {
    bxi_array given = *source;
    *result = bxi_array_dense(dtype, given.device, &given.shape, layout);
    if (given.dtype == dtype && bxi_array_has_layout(&given, layout)) {
        result->offset = given.offset;
        result->storage = bxi_retain(given.storage);
        return BX_OK;
    }
    BXI_TRY(bxi_array_allocate(result));
    bx_status status = bxi_array_copy(result, &given);
    if (status != BX_OK) bxi_array_release(result);
    return status;
}
