#include "compile/schedule/product_fuser.h"

#include "core/backend.h"

bxi_product_fuser *bxi_product_fuser_create(bxi_schedule *schedule) {
    bxi_product_fuser *self = bxi_scope_alloc(1, sizeof *self);
    if (!self) return NULL;
    self->schedule = schedule;
    self->lifetimes = bxi_find_lifetimes(schedule);
    return self->lifetimes ? self : NULL;
}

bxi_lifetime *bxi_fuser_lifetime(const bxi_product_fuser *self, const bxi_array *array) {
    return &self->lifetimes[bxi_slot_of(array)->index];
}

bool bxi_can_take_loops(const bxi_step *step) {
    return step && bxi_kernel_takes_fusion(step->launch.kernel) && bxi_backend_of(step->launch.device)->fuses;
}

bool bxi_can_join_product(const bxi_step *loop, const bxi_step *product) {
    return bxi_loop_of(loop) && !loop->flags && loop->is_folded == product->is_folded &&
           bx_device_equal(loop->launch.device, product->launch.device);
}

int bxi_count_reads(const bxi_step *step, const bxi_storage *buffer) {
    int count = 0;
    for (int i = 0; step && i < step->launch.in_count; i++) count += step->launch.in[i].storage == buffer;
    return count;
}

size_t bxi_next_reader(const bxi_product_fuser *self, const bxi_array *array, size_t position) {
    for (size_t last = bxi_fuser_lifetime(self, array)->last_read; ++position <= last;)
        if (bxi_count_reads(self->schedule->steps[position], array->storage)) return position;
    return BXI_NOWHERE;
}

bool bxi_is_kept(const bxi_array *array) {
    return bxi_slot_of(array)->kind != BXI_SLOT_TEMPORARY || bxi_slot_of(array)->is_assigned;
}

bool bxi_is_needed_after(const bxi_product_fuser *self, const bxi_array *array, size_t position) {
    return bxi_is_kept(array) || bxi_next_reader(self, array, position) != BXI_NOWHERE;
}

void bxi_put_step(bxi_product_fuser *self, size_t position, bxi_step *step) {
    bxi_step_free(self->schedule->steps[position]);
    self->schedule->steps[position] = step;
    for (int i = 0; step && i < bxi_array_count(step); i++) {
        if (!step->arrays[i].storage) continue;
        bxi_lifetime *lifetime = bxi_fuser_lifetime(self, &step->arrays[i]);
        if (i < step->launch.in_count && lifetime->last_read < position) lifetime->last_read = position;
        if (i >= step->launch.in_count && lifetime->writers == 1)
            lifetime->first_write = lifetime->last_write = position;
    }
}

bxi_step *bxi_proposed_step(const bxi_product_fuser *self, const bxi_step *product) {
    bxi_step *step = bxi_step_create(&self->proposed.launch, product->launch.name);
    if (step) step->is_folded = product->is_folded;
    return step;
}

bool bxi_take_shape_of(bxi_product_fuser *self, bxi_draft *loop, int shared, const bxi_array *link) {
    bxi_draft *points = &self->points;
    points->loop.shape = link->shape;
    points->loop.reduced = 0;
    points->in_count = 1;
    points->out_count = 0;
    points->arrays[0] = *link;
    bxi_draft_normalise(loop);
    return bxi_align(loop, shared, points, 0, true) && bxi_shape_equal(&loop->loop.shape, &link->shape);
}

bxi_array bxi_without_storage(bxi_array array) {
    array.storage = NULL;
    array.offset = 0;
    return array;
}

bxi_array *bxi_propose(bxi_proposal *proposed, const bxi_launch *product, bxi_fused_loop *added,
                       const bxi_draft *draft) {
    static const bxi_fusion no_fusion;
    bxi_fusion *fusion = &proposed->fusion;
    *fusion = product->fusion ? *product->fusion : no_fusion;
    /* Loops are added from the left factor's on, but the epilogue, whose inputs come last, before them. */
    int after = fusion->epilogue.in_count, before = product->in_count - after;
    *added = (bxi_fused_loop){.loop = draft->loop, .in_count = draft->in_count};
    memcpy(proposed->in, product->in, (size_t)before * sizeof(bxi_array));
    memcpy(proposed->in + before, draft->arrays, (size_t)draft->in_count * sizeof(bxi_array));
    memcpy(proposed->in + before + draft->in_count, product->in + before, (size_t)after * sizeof(bxi_array));
    memcpy(proposed->out, product->out, (size_t)product->out_count * sizeof(bxi_array));
    proposed->launch = *product;
    proposed->launch.fusion = fusion;
    proposed->launch.in = proposed->in;
    proposed->launch.out = proposed->out;
    proposed->launch.in_count += draft->in_count;
    return proposed->in + before;
}

bool bxi_backend_fuses(const bxi_proposal *proposed) {
    return bxi_backend_of(proposed->launch.device)->fuses(&proposed->launch);
}
