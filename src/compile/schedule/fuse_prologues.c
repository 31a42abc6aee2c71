/*
 * Moves the loop that makes a factor into the product that is the first to read it, wherever the backend has
 * a method that would run it there. If others read the factor later, the product stores it too.
 */
#include "compile/schedule/product_fuser.h"
#include "core/backend.h"

/* A reduction over axes of size one has left no reduced axis behind, but is still in the program. */
static bool has_reduction(const bxi_loop *loop) {
    for (int i = 0; i < loop->program.length; i++)
        if (bxi_opcode_is_reduction(loop->program.code[i].opcode)) return true;
    return loop->reduced != 0;
}

/* A link starts at its first element, so a reversed view cannot be one. */
static bool can_be_link(const bxi_array *factor) {
    for (int axis = 0; axis < factor->shape.rank; axis++)
        if (factor->shape.dims[axis] > 1 && factor->strides[axis] <= 0) return false;
    return bxi_array_is_dense(factor);
}

static void fuse_prologue(bxi_product_fuser *self, size_t position, bxi_role role) {
    const bxi_step *product = self->schedule->steps[position];
    const bxi_array *factor = &product->launch.in[role];
    if (!can_be_link(factor) || bxi_fuser_lifetime(self, factor)->writers != 1 ||
        bxi_count_reads(product, factor->storage) != 1)
        return;
    size_t writer = bxi_fuser_lifetime(self, factor)->first_write;
    const bxi_step *loop = self->schedule->steps[writer];
    if (!loop || !bxi_can_join_product(loop, product) || has_reduction(bxi_loop_of(loop)) ||
        loop->launch.out_count != 1 || bxi_next_reader(self, factor, writer) != position)
        return;
    bool stores = bxi_is_needed_after(self, factor, position);
    if (stores && (role != BXI_ROLE_LEFT || bxi_slot_of(factor)->is_assigned ||
                   !bxi_backend_of(product->launch.device)->traits.stores_prologues))
        return;
    bxi_draft_from_step(&self->head, loop);
    if (!bxi_take_shape_of(self, &self->head, self->head.in_count, factor)) return;
    bxi_proposal *proposed = &self->proposed;
    bxi_propose(proposed, &product->launch, &proposed->fusion.prologues[role], &self->head);
    proposed->in[role] = bxi_without_storage(*factor);
    if (stores) {
        proposed->fusion.stores_left = true;
        proposed->out[proposed->launch.out_count++] = *factor;
    }
    if (!bxi_backend_fuses(proposed)) return;
    bxi_put_step(self, position, bxi_proposed_step(self, product));
    bxi_put_step(self, writer, NULL);
}

bx_status bxi_pass_fuse_prologues(bxi_schedule *schedule) {
    bxi_product_fuser *self = bxi_product_fuser_create(schedule);
    if (!self) return BX_ERROR_MEMORY;
    for (size_t i = 0; i < schedule->step_count; i++)
        for (bxi_role role = BXI_ROLE_LEFT; role <= BXI_ROLE_RIGHT && !bxi_failed(); role++)
            if (bxi_can_take_loops(schedule->steps[i])) fuse_prologue(self, i, role);
    return bx_scope_status();
}
