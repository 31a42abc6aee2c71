#include "core/builder.h"

#include "core/execute.h"

void bxi_builder_init(bxi_builder *builder, bx_device device) {
    builder->loop.shape.rank = 0;
    memset(&builder->loop.program, 0, offsetof(bxi_program, code));
    builder->device = device;
    builder->in_count = builder->scalar_count = 0;
    builder->reduced_from_end = 0;
    builder->unfit = false;
}

void bxi_builder_clear(bxi_builder *builder) {
    while (builder->in_count > 0) bxi_array_release(&builder->in[--builder->in_count]);
}

void bxi_builder_cover(bxi_builder *builder, const bx_shape *shape) {
    if (!bxi_shape_broadcast(&builder->loop.shape, shape)) builder->unfit = true;
}

static int emit(bxi_builder *builder, bxi_opcode opcode, bx_dtype dtype, const int *operands, int count) {
    bxi_instruction instruction = {(uint8_t)opcode, (uint8_t)dtype, {0}};
    for (int i = 0; i < count; i++) instruction.operands[i] = (uint8_t)operands[i];
    int index = builder->unfit ? -1 : bxi_program_add(&builder->loop.program, instruction);
    builder->unfit = index < 0;
    return index < 0 ? 0 : index;
}

static bool is_same_view(const bxi_array *a, const bxi_array *b) {
    return a->storage == b->storage && a->offset == b->offset && a->dtype == b->dtype &&
           bxi_shape_equal(&a->shape, &b->shape) && bxi_array_same_strides(a, b);
}

/* Small whole numbers share a slot; others never do, so that a program does not change with a learning rate.
 */
static int scalar_slot(bxi_builder *builder, bxi_number number) {
    bool is_common = number.real == 1 || (number.real == 0 && !__builtin_signbit(number.real));
    for (int slot = 0; is_common && slot < builder->scalar_count; slot++) {
        bxi_number held = builder->loop.scalars[slot];
        if (held.real == number.real && !__builtin_signbit(held.real)) return slot;
    }
    if (builder->scalar_count == BXI_LOOP_MAX_SCALARS) {
        builder->unfit = true;
        return 0;
    }
    builder->loop.scalars[builder->scalar_count] = number;
    return builder->scalar_count++;
}

static int input_slot(bxi_builder *builder, const bxi_value *value) {
    /* Values that are only shapes have no storage to tell them apart by. */
    for (int slot = 0; value->kind != BXI_VALUE_SYMBOLIC && slot < builder->in_count; slot++)
        if (is_same_view(&builder->in[slot], &value->array)) return slot;
    if (builder->in_count == BXI_LOOP_MAX_INPUTS) {
        builder->unfit = true;
        return 0;
    }
    builder->in[builder->in_count] = value->array;
    bxi_retain(value->array.storage);
    return builder->in_count++;
}

int bxi_builder_source(bxi_builder *builder, const bxi_value *value) {
    bxi_builder_cover(builder, &value->array.shape);
    if (!bx_device_equal(value->array.device, builder->device)) builder->unfit = true;
    bool is_constant = value->kind == BXI_VALUE_CONSTANT;
    int slot = is_constant ? scalar_slot(builder, value->number) : input_slot(builder, value);
    bxi_opcode opcode = is_constant ? BXI_SCALAR : value->kind == BXI_VALUE_IOTA ? BXI_INDEX : BXI_LOAD;
    return emit(builder, opcode, value->array.dtype, &slot, 1);
}

/* Notes the axes of a reduction. False if all have size 1, so that there is nothing to reduce. */
static bool note_reduction(bxi_builder *builder, const bx_shape *shape, bxi_axis_mask axes) {
    uint32_t from_end = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        if (bxi_has_axis(axes, axis) && shape->dims[axis] != 1) from_end |= 1U << (shape->rank - 1 - axis);
    if (!from_end) return false;
    if (builder->reduced_from_end && builder->reduced_from_end != from_end) builder->unfit = true;
    builder->reduced_from_end = from_end;
    return true;
}

int bxi_builder_apply(bxi_builder *builder, const bxi_call *call, const int *operands, bx_dtype dtype) {
    bxi_opcode opcode = call->op->opcode;
    if (bxi_opcode_is_reduction(opcode) &&
        !note_reduction(builder, &call->in[0]->array->shape, *(const bxi_axis_mask *)call->attrs))
        return operands[0];
    int slot = emit(builder, opcode, dtype, operands, call->in_count);
    /* Narrow integers are computed as i32, and must wrap at each step as they would in memory. */
    bool may_overflow = opcode != BXI_CAST && opcode != BXI_WHERE && !bxi_opcode_is_comparison(opcode);
    return may_overflow && bxi_is_narrow_integer(dtype) ? emit(builder, BXI_CAST, dtype, &slot, 1) : slot;
}

/* The input whose order in memory the outputs follow: one that fills the loop, and channels-last if any is.
 */
static const bxi_array *find_model(const bxi_builder *builder) {
    const bxi_array *model = NULL;
    for (int i = 0; i < builder->in_count; i++) {
        const bxi_array *array = &builder->in[i];
        bool fills = true;
        for (int axis = 0; axis < array->shape.rank; axis++)
            fills &= array->strides[axis] != 0 || array->shape.dims[axis] == 1;
        if (!fills) continue;
        if (bxi_array_nearest_layout(array) == BX_LAYOUT_CHANNELS_LAST &&
            bxi_array_has_layout(array, BX_LAYOUT_CHANNELS_LAST))
            return array;
        if (!model) model = array;
    }
    return model;
}

/* Whether a result has one element per point of the loop, or else one per row. */
static bool classify_result(const bxi_loop *loop, const bx_shape *shape, bool *is_row) {
    bool whole = true, row = loop->reduced != 0;
    for (int axis = 0, added = loop->shape.rank - shape->rank; axis < loop->shape.rank; axis++) {
        int64_t size = axis < added ? 1 : shape->dims[axis - added];
        whole &= size == loop->shape.dims[axis];
        row &= size == (bxi_has_axis(loop->reduced, axis) ? 1 : loop->shape.dims[axis]);
    }
    *is_row = row;
    return whole || row;
}

static bool finish_program(bxi_builder *builder, const bxi_builder_result *results, int count) {
    bxi_loop *loop = &builder->loop;
    for (int i = 0; i < count; i++) bxi_builder_cover(builder, results[i].shape);
    if (builder->unfit || count > BXI_LOOP_MAX_OUTPUTS) return false;
    loop->reduced = 0;
    for (int axis = 0; axis < loop->shape.rank; axis++)
        loop->reduced |= (bxi_axis_mask)bxi_has_axis(builder->reduced_from_end, loop->shape.rank - 1 - axis)
                         << axis;
    for (int i = 0; i < count; i++) {
        bool is_row;
        if (!classify_result(loop, results[i].shape, &is_row)) return false;
        loop->program.row_outputs |= (uint8_t)(is_row << i);
        loop->program.results[i] = (uint8_t)results[i].slot;
    }
    return true;
}

bool bxi_builder_run(bxi_builder *builder, const bxi_builder_result *results, const bxi_call *call) {
    if (!finish_program(builder, results, call->out_count)) return false;
    const bxi_loop *loop = &builder->loop;
    for (int i = 0; i < builder->in_count; i++) bxi_array_broadcast(&builder->in[i], &loop->shape);

    const bxi_array *model = find_model(builder);
    bxi_array out[BXI_LOOP_MAX_OUTPUTS];
    bool has_work = false;
    for (int i = 0; i < call->out_count; i++) {
        const bxi_builder_result *result = &results[i];
        out[i] = model && result->shape->rank == loop->shape.rank
                     ? bxi_array_dense_like(result->dtype, result->shape, model)
                     : bxi_array_dense(result->dtype, builder->device, result->shape, BX_LAYOUT_ROW_MAJOR);
        call->out[i] = bxi_tensor_adopt(bxi_allocate_value(&out[i]));
        if (bxi_failed()) return true;
        out[i].storage = call->out[i]->array->storage;
        has_work |= bxi_array_numel(&out[i]) > 0;
        bxi_array_broadcast(&out[i], &loop->shape);
    }
    bxi_launch launch = {
        .kernel = BXI_KERNEL_LOOP,
        .device = builder->device,
        .attrs = loop,
        .attrs_size = sizeof *loop,
        .in = builder->in,
        .out = out,
        .in_count = builder->in_count,
        .out_count = call->out_count,
        .name = call->op->name,
    };
    if (has_work) bxi_submit(&launch, call);
    return true;
}
