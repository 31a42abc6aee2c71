/*
 * Computes a value where it would be copied to, when that is a part of a larger buffer, as in a
 * concatenation. Only kernels that take any strides at full speed may write or read the value.
 */
#include "base/scope.h"
#include "compile/schedule/schedule.h"
#include "core/backend.h"

enum {
    LEAST_ROW_BYTES = 64, /* shorter rows would waste most of each cache line */
    PACK_BYTES = 16,
};

/* One array of a step, in the list of those on its slot. */
typedef struct use {
    const bxi_step *step;
    bxi_array *array;
    struct use *next;
} use;

typedef struct buffer {
    use *uses;
    double bytes_written;
} buffer;

/* Rows of `width` elements, which were neighbours, start `pitch` apart from `offset` on. */
typedef struct placement {
    int64_t width, pitch, offset;
} placement;

static bool is_plain_temporary(const bxi_array *array) {
    return array->storage && bxi_slot_of(array)->kind == BXI_SLOT_TEMPORARY;
}

static bool is_copy(const bxi_step *step) {
    const bxi_loop *loop = bxi_loop_of(step);
    return loop && !loop->reduced && step->launch.in_count == 1 && step->launch.out_count == 1 &&
           loop->program.code[loop->program.results[0]].opcode == BXI_LOAD &&
           step->launch.in->dtype == step->launch.out->dtype && is_plain_temporary(step->launch.in) &&
           is_plain_temporary(step->launch.out);
}

/* False unless the step copies a whole buffer to aligned rows of a larger one. */
static bool find_placement(const bxi_step *copy, placement *found) {
    const bxi_array *source = copy->launch.in, *target = copy->launch.out;
    int64_t size = (int64_t)bx_dtype_size(source->dtype), count = bxi_array_numel(source);
    if ((size_t)(count * size) != source->storage->bytes ||
        source->storage->bytes >= target->storage->bytes || source->offset ||
        bxi_slot_of(source)->is_assigned)
        return false;
    bxi_loop_nest nest;
    bxi_loop_nest_build(&nest, bxi_loop_of(copy), source, 1, target, 1);
    int last = nest.rank - 1;
    *found = (placement){nest.dims[last], last ? nest.strides[1][0] : 0, target->offset};
    return last <= 1 && nest.strides[0][last] == 1 && nest.strides[1][last] == 1 &&
           (!last || nest.strides[0][0] == found->width) && found->width * size >= LEAST_ROW_BYTES &&
           (found->pitch | found->offset) * size % PACK_BYTES == 0;
}

/* False if an axis runs over the end of a row, which strides cannot then express. */
static bool move_view(bxi_array *view, placement to) {
    int64_t first = view->offset % to.width, last = first;
    view->offset = view->offset / to.width * to.pitch + first + to.offset;
    for (int axis = 0; axis < view->shape.rank; axis++) {
        int64_t stride = view->strides[axis];
        if (stride % to.width == 0)
            view->strides[axis] = stride / to.width * to.pitch;
        else
            *(stride < 0 ? &first : &last) += (view->shape.dims[axis] - 1) * stride;
    }
    return first >= 0 && last < to.width;
}

static bool takes_any_strides(const use *given) {
    const bxi_launch *launch = &given->step->launch;
    bool is_filter = launch->kernel >= BXI_KERNEL_MAX_POOL && launch->kernel <= BXI_KERNEL_RESIZE_GRAD;
    return bxi_loop_of(given->step) ||
           (is_filter && bxi_backend_of(launch->device)->traits.filters_any_views) ||
           (launch->kernel == BXI_KERNEL_ATTENTION_GRAD && given->array >= launch->out);
}

static bool can_move(const use *uses, bx_dtype dtype, placement to) {
    for (; uses; uses = uses->next) {
        bxi_array view = *uses->array;
        if (!takes_any_strides(uses) || uses->step->is_folded || view.dtype != dtype || !move_view(&view, to))
            return false;
    }
    return true;
}

static bx_status list_uses(const bxi_schedule *schedule, buffer *buffers) {
    size_t count = 0;
    for (size_t i = 0; i < schedule->step_count; i++)
        if (schedule->steps[i]) count += (size_t)bxi_array_count(schedule->steps[i]);
    use *next = bxi_scope_alloc(count, sizeof *next);
    if (!next) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->step_count; i++) {
        bxi_step *step = schedule->steps[i];
        for (int k = 0; step && k < bxi_array_count(step); k++) {
            if (!step->arrays[k].storage) continue;
            buffer *used = &buffers[bxi_slot_of(&step->arrays[k])->index];
            *next = (use){step, &step->arrays[k], used->uses};
            used->uses = next++;
            if (k >= step->launch.in_count) used->bytes_written += bxi_array_distinct_bytes(&step->arrays[k]);
        }
    }
    return BX_OK;
}

bx_status bxi_pass_nest_buffers(bxi_schedule *schedule) {
    buffer *buffers = bxi_scope_alloc(schedule->slot_count, sizeof *buffers);
    bool *is_candidate = bxi_scope_alloc(schedule->step_count, sizeof *is_candidate);
    if (!buffers || !is_candidate) return BX_ERROR_MEMORY;
    BXI_TRY(list_uses(schedule, buffers));
    /* Where writes overlap, as in padding or a slice update, the copy must happen in its turn. */
    for (size_t i = 0; i < schedule->step_count; i++) {
        const bxi_step *step = schedule->steps[i];
        is_candidate[i] = is_copy(step) && buffers[bxi_slot_of(step->launch.out)->index].bytes_written ==
                                               (double)step->launch.out->storage->bytes;
    }
    /* From the end, so that each link of a chain of concatenations moves once, into the last. */
    for (size_t i = schedule->step_count; i-- > 0;) {
        bxi_step *copy = schedule->steps[i];
        placement to;
        if (!is_candidate[i]) continue;
        is_candidate[i] = false;
        if (!find_placement(copy, &to)) continue;
        const use *uses = buffers[bxi_slot_of(copy->launch.in)->index].uses;
        if (!can_move(uses, copy->launch.in->dtype, to)) continue;
        for (bxi_storage *host = copy->launch.out->storage; uses; uses = uses->next) {
            move_view(uses->array, to);
            uses->array->storage = host;
        }
        is_candidate[i] = true;
    }
    for (size_t i = 0; i < schedule->step_count; i++) {
        if (!is_candidate[i]) continue;
        bxi_step_free(schedule->steps[i]);
        schedule->steps[i] = NULL;
    }
    return BX_OK;
}
