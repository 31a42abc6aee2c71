/*
 * Joins a product with the launch beside it, where the backend has a method for both together:
 *
 * - a product whose epilogue adds another's result sums the terms of both, as a residual block's last layer
 *   does with its shortcut;
 * - a convolution whose result is only max-pooled pools it before it is stored.
 */
#include "compile/schedule/schedule.h"
#include "core/backend.h"
#include "core/extract.h"
#include "core/product.h"

typedef struct joiner {
    bxi_schedule *schedule;
    const bxi_lifetime *lifetimes;
    size_t *reads; /* by slot */
    bxi_product product;
    bxi_stage_launch epilogue;
    bxi_fusion fusion;
    bxi_array in[BXI_ROLES + BXI_LOOP_MAX_INPUTS];
} joiner;

static bool can_be_joined(const bxi_step *step) {
    if (!step || !bxi_kernel_takes_fusion(step->launch.kernel) ||
        !bxi_backend_of(step->launch.device)->traits.joins_layers)
        return false;
    return !step->launch.fusion || !bxi_has_joins(step->launch.fusion);
}

/* The place of the product that makes just this array, if `reader` alone needs it. Otherwise NULL. */
static bxi_step **private_product(const joiner *self, const bxi_array *array, const bxi_step *reader) {
    if (!array->storage) return NULL;
    const bxi_slot *slot = bxi_slot_of(array);
    const bxi_lifetime *lifetime = &self->lifetimes[slot->index];
    if (slot->kind != BXI_SLOT_TEMPORARY || slot->is_assigned || slot->home || lifetime->writers != 1 ||
        self->reads[slot->index] != 1)
        return NULL;
    bxi_step **place = &self->schedule->steps[lifetime->first_write];
    const bxi_step *step = *place;
    bool is_private = can_be_joined(step) && step->is_folded == reader->is_folded &&
                      step->launch.out_count == 1 && step->launch.out->storage == array->storage &&
                      bxi_shape_equal(&step->launch.out->shape, &array->shape) &&
                      bxi_is_same_view(step->launch.out, array);
    return is_private ? place : NULL;
}

/*
 * Puts `model` at `place`, and drops the step at `absorbed`, if the backend would run that. `self` has the
 * new joins, and the new epilogue unless it is empty. `added` has the addend's factors, or is NULL.
 */
static void try_joining(joiner *self, const bxi_step *model, const bxi_array *added, bxi_step **place,
                        bxi_step **absorbed) {
    const bxi_launch *loop = &self->epilogue.launch;
    bxi_launch launch = model->launch;
    launch.in_count = bxi_product_array(&self->product, BXI_ROLE_BIAS) ? 3 : 2;
    memcpy(self->in, model->launch.in, (size_t)launch.in_count * sizeof(bxi_array));
    for (int i = 0; added && i < 2; i++) self->in[launch.in_count++] = added[i];
    for (int i = 0; i < loop->in_count; i++) self->in[launch.in_count++] = loop->in[i];
    self->fusion.epilogue = (bxi_fused_loop){.loop = self->epilogue.loop, .in_count = loop->in_count};
    launch.fusion = &self->fusion;
    launch.in = self->in;
    launch.out = loop->out;
    launch.out_count = loop->out_count;
    if (!bxi_backend_of(launch.device)->fuses(&launch)) return;
    bxi_step *joined = bxi_step_create(&launch, model->launch.name);
    if (!joined) return;
    joined->is_folded = model->is_folded;
    bxi_step_free(*place);
    bxi_step_free(*absorbed);
    *place = joined;
    *absorbed = NULL;
}

/* ---- A product added to another ---- */

static int count_uses(const bxi_stage *epilogue, int target) {
    const bxi_program *program = &epilogue->loop->program;
    int count = 0;
    for (int i = 0; i < program->length; i++)
        for (int k = 0; k < bxi_opcode_arity(program->code[i].opcode); k++)
            count += program->code[i].operands[k] == target;
    for (int j = 0; j < epilogue->out_count; j++) count += program->results[j] == target;
    return count;
}

/* The addition of the link and a load, which is all that either is used for, or -1. */
static int find_addition(const bxi_stage *epilogue, int *load) {
    const bxi_program *program = &epilogue->loop->program;
    for (int i = 0; i < program->length; i++) {
        const uint8_t *operands = program->code[i].operands;
        if (program->code[i].opcode != BXI_ADD ||
            (operands[0] != BXI_CUT_NOTHING && operands[1] != BXI_CUT_NOTHING))
            continue;
        *load = operands[operands[0] == BXI_CUT_NOTHING];
        bool is_plain = program->code[*load].opcode == BXI_LOAD && count_uses(epilogue, *load) == 1 &&
                        count_uses(epilogue, BXI_CUT_NOTHING) == 1;
        return is_plain ? i : -1;
    }
    return -1;
}

static void join_addend(joiner *self, bxi_step **place) {
    const bxi_launch *own = &(*place)->launch;
    const bxi_stage *epilogue = &self->product.epilogue;
    bxi_product_init(&self->product, own);
    int load = 0, addition = epilogue->loop ? find_addition(epilogue, &load) : -1;
    if (addition < 0) return;
    const bxi_array *link = epilogue->in,
                    *side = &epilogue->in[epilogue->loop->program.code[load].operands[0]];
    bxi_step **absorbed = private_product(self, side, *place);
    const bxi_launch *added = absorbed ? &(*absorbed)->launch : NULL;
    if (!added || added->fusion || added->kernel != own->kernel || added->tf32 != own->tf32 ||
        added->in[BXI_ROLE_LEFT].dtype != own->in[BXI_ROLE_LEFT].dtype || side->dtype != link->dtype)
        return;

    /* The addend's bias takes its place in the epilogue. */
    bxi_extract extract;
    bxi_extract_init(&extract, &self->epilogue, epilogue);
    int sum = bxi_extract_register(&extract, BXI_CUT_NOTHING);
    if (added->in_count > BXI_ROLE_BIAS) {
        bxi_array bias = added->in[BXI_ROLE_BIAS];
        bias.shape = link->shape;
        memset(bias.strides, 0, sizeof bias.strides);
        bias.strides[bxi_product_bias_axis(&self->product)] = added->in[BXI_ROLE_BIAS].strides[0];
        extract.copies[load] = (int16_t)bxi_extract_input(&extract, BXI_LOAD, &bias);
    } else {
        extract.copies[addition] = (int16_t)sum;
    }
    for (int j = 0; j < epilogue->out_count; j++) bxi_extract_output(&extract, j);
    self->fusion = (bxi_fusion){.joins.has_addend = true};
    if (bxi_product_is_conv(&self->product))
        self->fusion.joins.addend = *(const bxi_conv_attrs *)added->attrs;
    if (!extract.is_full) try_joining(self, *place, added->in, place, absorbed);
}

/* ---- Pooling ---- */

/* Whether it only clamps, as relu does, and so gives the same whether it comes before a maximum or after. */
static bool keeps_order(const bxi_stage *epilogue) {
    const bxi_program *program = &epilogue->loop->program;
    bool keeps = epilogue->in_count == 1;
    for (int i = BXI_CUT_NOTHING + 1; i < program->length; i++) {
        bxi_opcode opcode = program->code[i].opcode;
        keeps &= opcode == BXI_SCALAR || opcode == BXI_MAXIMUM || opcode == BXI_MINIMUM ||
                 (opcode == BXI_CAST && bxi_is_float(program->code[i].dtype));
    }
    return keeps;
}

static void join_pooling(joiner *self, bxi_step **place) {
    const bxi_launch *pool = &(*place)->launch;
    bxi_step **absorbed = private_product(self, pool->in, *place);
    if (!absorbed || (*absorbed)->launch.kernel != BXI_KERNEL_CONV) return;
    bxi_product_init(&self->product, &(*absorbed)->launch);
    const bxi_stage *epilogue = &self->product.epilogue;
    if (epilogue->loop && !keeps_order(epilogue)) return;

    bxi_stage_launch *after = &self->epilogue;
    const bxi_array *result = &self->product.arrays[BXI_ROLE_RESULT];
    after->launch =
        (bxi_launch){.in = after->in, .in_count = epilogue->in_count, .out = pool->out, .out_count = 1};
    after->loop = epilogue->loop ? *epilogue->loop : (bxi_loop){0};
    after->loop.shape = pool->out->shape;
    after->in[0] =
        bxi_array_dense(result->dtype, result->device, &pool->out->shape, bxi_array_nearest_layout(result));
    self->fusion =
        (bxi_fusion){.joins = {.has_pooling = true, .pooling = *(const bxi_pool_attrs *)pool->attrs}};
    for (int axis = 2; axis < result->shape.rank; axis++)
        self->fusion.joins.unpooled[axis - 2] = result->shape.dims[axis];
    try_joining(self, *absorbed, NULL, place, absorbed);
}

bx_status bxi_pass_join_layers(bxi_schedule *schedule) {
    joiner *self = bxi_scope_alloc(1, sizeof *self);
    const bxi_lifetime *lifetimes = bxi_find_lifetimes(schedule);
    size_t *reads = bxi_scope_alloc(schedule->slot_count, sizeof *reads);
    if (!self || !lifetimes || !reads) return BX_ERROR_MEMORY;
    self->schedule = schedule;
    self->lifetimes = lifetimes;
    self->reads = reads;
    for (size_t i = 0; i < schedule->step_count; i++)
        for (int k = 0; schedule->steps[i] && k < schedule->steps[i]->launch.in_count; k++)
            if (schedule->steps[i]->launch.in[k].storage)
                reads[bxi_slot_of(&schedule->steps[i]->launch.in[k])->index]++;
    for (size_t i = 0; i < schedule->step_count && !bxi_failed(); i++) {
        bxi_step **place = &schedule->steps[i];
        if (can_be_joined(*place))
            join_addend(self, place);
        else if (*place && (*place)->launch.kernel == BXI_KERNEL_MAX_POOL)
            join_pooling(self, place);
    }
    return bx_scope_status();
}
