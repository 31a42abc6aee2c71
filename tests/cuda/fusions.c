#include "cuda/fusions.h"

#include <math.h>

static const bxi_array *link_of(const fused_product *self) {
    return &self->in[self->launch.in_count - self->fusion.epilogue.in_count];
}

static uint8_t emit(bxi_fused_loop *loop, bxi_opcode opcode, bx_dtype dtype, int a, int b) {
    bxi_program *program = &loop->loop.program;
    program->code[program->length] =
        (bxi_instruction){(uint8_t)opcode, (uint8_t)dtype, {(uint8_t)a, (uint8_t)b}};
    return program->length++;
}

static uint8_t emit_input(fused_product *self, bxi_fused_loop *loop, bxi_array array) {
    self->in[self->launch.in_count++] = array;
    return emit(loop, BXI_LOAD, array.dtype, loop->in_count++, 0);
}

static uint8_t apply(fused_product *self, bxi_opcode opcode, int a, int b) {
    return emit(&self->fusion.epilogue, opcode, link_of(self)->dtype, a, b);
}

/* Each number takes the slot of its instruction, which no other has. */
static uint8_t number(fused_product *self, double value) {
    bxi_loop *loop = &self->fusion.epilogue.loop;
    loop->scalars[loop->program.length] = bxi_real_number(value);
    return apply(self, BXI_SCALAR, loop->program.length, 0);
}

static bxi_array without_storage(bxi_array array) {
    array.storage = NULL;
    array.offset = 0;
    return array;
}

static bxi_array laid_out_as(const bxi_array *model) {
    bxi_array array = *model;
    array.storage = drawn_dense(model->dtype, &model->shape, BX_LAYOUT_ROW_MAJOR, -3, 3).storage;
    return array;
}

/* One number for each index along the axes in `kept`. */
static bxi_array varying_along(const bxi_array *model, bxi_axis_mask kept) {
    bx_shape shape = model->shape;
    for (int axis = 0; axis < shape.rank; axis++)
        if (!bxi_has_axis(kept, axis)) shape.dims[axis] = 1;
    bxi_array array = drawn_array(model->dtype, &shape, -2, 2);
    bxi_array_broadcast(&array, &model->shape);
    return array;
}

/* Ends one op as the compiler does, with the rounding that storing its result would have made. */
static uint8_t combine(fused_product *self, bxi_opcode opcode, int value, bxi_array side) {
    int other = emit_input(self, &self->fusion.epilogue, side);
    bool swaps = draw(0, 1);
    return apply(self, BXI_CAST, apply(self, opcode, swaps ? other : value, swaps ? value : other), 0);
}

/* x / (1 + exp(-slope x)), which is silu or gelu by its slope. */
static uint8_t gated(fused_product *self, int x, int slope) {
    int power = apply(self, BXI_EXP, apply(self, BXI_NEG, apply(self, BXI_MUL, slope, x), 0), 0);
    return apply(self, BXI_DIV, x, apply(self, BXI_ADD, power, number(self, 1)));
}

static uint8_t draw_activation(fused_product *self, int x) {
    int64_t kind = draw(0, 5);
    if (kind == 0) return (uint8_t)x;
    if (kind == 1) return gated(self, x, number(self, 1));
    if (kind > 2) return apply(self, BXI_MAXIMUM, x, number(self, 0));
    double linear = 2 * sqrt(2 / M_PI);
    int cubic = apply(self, BXI_MUL, apply(self, BXI_MUL, x, x), number(self, 0.044715 * linear));
    return gated(self, x, apply(self, BXI_ADD, cubic, number(self, linear)));
}

static void store(fused_product *self, int value, bxi_array array) {
    self->fusion.epilogue.loop.program.results[self->launch.out_count] = (uint8_t)value;
    self->out[self->launch.out_count++] = array;
}

static void copy_launch(fused_product *self, const bxi_launch *bare) {
    *self = (fused_product){.launch = *bare, .in = {bare->in[0], bare->in[1]}, .out = {*bare->out}};
    self->launch.in = self->in;
    self->launch.out = self->out;
    self->launch.in_count = 2;
    self->launch.out_count = 1;
}

static void start_epilogue(fused_product *self, const bxi_array *result) {
    self->launch.fusion = &self->fusion;
    self->launch.out_count = 0;
    self->fusion.epilogue.loop.shape = result->shape;
    emit_input(self, &self->fusion.epilogue, without_storage(*result));
}

static void negate_left_factor(fused_product *self) {
    bxi_fused_loop *prologue = &self->fusion.prologues[0];
    bxi_array factor = self->in[0];
    prologue->loop.shape = factor.shape;
    prologue->loop.program.results[0] =
        emit(prologue, BXI_NEG, factor.dtype, emit_input(self, prologue, factor), 0);
    self->in[0] = bxi_array_dense(factor.dtype, BX_CPU, &factor.shape, BX_LAYOUT_CHANNELS_LAST);
}

/* Of the values' signs, which add up exactly. */
static void store_channel_sums(fused_product *self, int value, int channel_axis) {
    bxi_loop *loop = &self->fusion.epilogue.loop;
    loop->reduced = ((1U << loop->shape.rank) - 1) & ~(1U << channel_axis);
    loop->program.row_outputs = (uint8_t)(1U << self->launch.out_count);
    int is_large = emit(&self->fusion.epilogue, BXI_LESS, BX_BOOL, number(self, 0.25), value);
    store(self, apply(self, BXI_REDUCE_SUM, apply(self, BXI_CAST, is_large, 0), 0),
          varying_along(link_of(self), 1U << channel_axis));
}

void draw_fusion(fused_product *fused, const bxi_launch *bare) {
    const bxi_array *result = bare->out;
    int channel_axis = bare->kernel == BXI_KERNEL_MATMUL ? result->shape.rank - 1 : 1;
    copy_launch(fused, bare);
    if ((bare->kernel == BXI_KERNEL_MATMUL || bare->kernel == BXI_KERNEL_CONV) && draw(0, 2))
        fused->in[fused->launch.in_count++] =
            drawn_array(result->dtype, &BX_SHAPE(result->shape.dims[channel_axis]), -3, 3);
    if (!draw(0, 2)) return;
    if (!draw(0, 9)) negate_left_factor(fused);

    start_epilogue(fused, result);
    int value = BXI_CUT_NOTHING;
    if (!draw(0, 4)) value = combine(fused, BXI_ADD, value, varying_along(result, 1U << channel_axis));
    if (!draw(0, 2))
        value = combine(fused, BXI_ADD, value, draw(0, 3) ? laid_out_as(result) : varying_along(result, ~0U));
    if (!draw(0, 5)) value = combine(fused, BXI_MUL, value, varying_along(result, 1U << channel_axis | 1U));
    value = draw_activation(fused, value);
    store(fused, value, draw(0, 7) ? *result : random_array(BX_F32, &result->shape, 0, 0));
    if (!draw(0, 7)) store(fused, BXI_CUT_NOTHING, laid_out_as(result));
    if (!draw(0, 7) && !bxi_is_half(result->dtype)) store_channel_sums(fused, value, channel_axis);
    fused->rounding = 2 * rounding_of(result->dtype);
}

/* ---- Epilogues with sums, whose values are exact in f32 ---- */

static uint8_t in_f32(fused_product *self, bxi_opcode opcode, int a, int b) {
    return emit(&self->fusion.epilogue, opcode, BX_F32, a, b);
}

static uint8_t input_in_f32(fused_product *self, bxi_array array) {
    return in_f32(self, BXI_CAST, emit_input(self, &self->fusion.epilogue, array), 0);
}

static int start_sums(fused_product *self, const bxi_launch *bare) {
    int channel_axis = bare->kernel == BXI_KERNEL_MATMUL ? bare->out->shape.rank - 1 : 1;
    copy_launch(self, bare);
    if (bare->kernel != BXI_KERNEL_CONV_DATA_GRAD && draw(0, 1))
        self->in[self->launch.in_count++] =
            drawn_array(bare->out->dtype, &BX_SHAPE(bare->out->shape.dims[channel_axis]), -3, 3);
    start_epilogue(self, bare->out);
    self->fusion.epilogue.loop.reduced = ((1U << bare->out->shape.rank) - 1) & ~(1U << channel_axis);
    self->rounding = 1e-5;
    return channel_axis;
}

static void store_for_channels(fused_product *self, int value, int channel_axis) {
    bxi_array model = *link_of(self);
    model.dtype = BX_F32;
    self->fusion.epilogue.loop.program.row_outputs |= (uint8_t)(1U << self->launch.out_count);
    store(self, value, varying_along(&model, 1U << channel_axis));
}

void add_norm_statistics(fused_product *fused, const bxi_launch *bare) {
    int channel_axis = start_sums(fused, bare);
    bxi_array first_row = *link_of(fused);
    for (int axis = 0; axis < first_row.shape.rank; axis++)
        if (axis != channel_axis) first_row.strides[axis] = 0;
    int origin = input_in_f32(fused, first_row);
    int offset = in_f32(fused, BXI_SUB, in_f32(fused, BXI_CAST, BXI_CUT_NOTHING, 0), origin);
    store(fused, BXI_CUT_NOTHING, *bare->out);
    store_for_channels(fused, in_f32(fused, BXI_ADD, origin, in_f32(fused, BXI_REDUCE_SUM, offset, 0)),
                       channel_axis);
    store_for_channels(fused, in_f32(fused, BXI_REDUCE_SUM, in_f32(fused, BXI_MUL, offset, offset), 0),
                       channel_axis);
}

void add_norm_gradient(fused_product *fused, const bxi_launch *bare) {
    const bxi_array *result = bare->out;
    bxi_fused_loop *epilogue = &fused->fusion.epilogue;
    int channel_axis = start_sums(fused, bare);
    bxi_axis_mask channels = 1U << channel_axis;
    int total = combine(fused, BXI_ADD, BXI_CUT_NOTHING, laid_out_as(result)), zero = number(fused, 0);
    int is_off =
        emit(epilogue, BXI_LESS_EQUAL, BX_BOOL, emit_input(fused, epilogue, laid_out_as(result)), zero);
    int gradient = apply(fused, BXI_WHERE, is_off, zero);
    epilogue->loop.program.code[gradient].operands[2] = (uint8_t)total;
    store(fused, gradient, *result);

    bxi_array wide = *result;
    wide.dtype = BX_F32;
    int x = input_in_f32(fused, laid_out_as(draw(0, 1) ? result : &wide));
    x = in_f32(fused, BXI_SUB, x,
               input_in_f32(fused, varying_along(&wide, draw(0, 1) ? channels : ~channels)));
    if (draw(0, 1)) {
        bxi_array places = without_storage(*result);
        places.dtype = BX_I64;
        fused->in[fused->launch.in_count++] = places;
        int place = emit(epilogue, BXI_INDEX, BX_I64, epilogue->in_count++, 0);
        int third =
            emit(epilogue, BXI_FMOD, BX_I64, place, emit(epilogue, BXI_CAST, BX_I64, number(fused, 3), 0));
        x = in_f32(fused, BXI_ADD, x, in_f32(fused, BXI_CAST, third, 0));
    }
    gradient = in_f32(fused, BXI_CAST, gradient, 0);
    store_for_channels(fused, in_f32(fused, BXI_REDUCE_SUM, gradient, 0), channel_axis);
    int moment = in_f32(fused, BXI_REDUCE_SUM, in_f32(fused, BXI_MUL, gradient, x), 0);
    store_for_channels(fused,
                       in_f32(fused, BXI_MUL, moment, input_in_f32(fused, varying_along(&wide, channels))),
                       channel_axis);
}

void add_joins(fused_product *fused, const bxi_joins *joins, const bxi_array *added) {
    fused->launch.fusion = &fused->fusion;
    fused->fusion.joins = *joins;
    if (!joins->has_addend) return;
    int later = fused->fusion.epilogue.in_count;
    bxi_array *place = fused->in + fused->launch.in_count - later;
    memmove(place + 2, place, (size_t)later * sizeof *place);
    memcpy(place, added, 2 * sizeof *place);
    fused->launch.in_count += 2;
}

void add_prologue(fused_product *fused) {
    bxi_fused_loop *prologue = &fused->fusion.prologues[0];
    const bxi_array factor = fused->in[0];
    bxi_array later[BXI_LOOP_MAX_INPUTS];
    size_t later_count = (size_t)fused->fusion.epilogue.in_count;
    fused->launch.in_count -= (int)later_count;
    memcpy(later, fused->in + fused->launch.in_count, later_count * sizeof *later);

    bxi_axis_mask channels = 1U << (fused->launch.kernel == BXI_KERNEL_MATMUL ? factor.shape.rank - 1 : 1);
    int value = emit_input(fused, prologue, factor);
    value = emit(prologue, BXI_SUB, factor.dtype, value,
                 emit_input(fused, prologue, varying_along(&factor, channels | (unsigned)draw(0, 1))));
    if (draw(0, 1))
        value = emit(prologue, BXI_MAXIMUM, factor.dtype, value,
                     emit_input(fused, prologue, laid_out_as(&factor)));
    /* Its sign keeps the sums small, and is not zero where the inputs are. */
    prologue->loop.scalars[0] = bxi_real_number(0.5);
    value = emit(prologue, BXI_ADD, factor.dtype, value, emit(prologue, BXI_SCALAR, factor.dtype, 0, 0));
    prologue->loop.program.results[0] = emit(prologue, BXI_SIGN, factor.dtype, value, 0);
    prologue->loop.shape = factor.shape;

    memcpy(fused->in + fused->launch.in_count, later, later_count * sizeof *later);
    fused->launch.in_count += (int)later_count;
    fused->launch.fusion = &fused->fusion;
    fused->in[0] = without_storage(factor);
    fused->fusion.stores_left = draw(0, 1);
    if (fused->fusion.stores_left) fused->out[fused->launch.out_count++] = laid_out_as(&factor);
}

void add_requantisation(fused_product *fused, const bxi_launch *bare) {
    bxi_fused_loop *epilogue = &fused->fusion.epilogue;
    int channel_axis = bare->kernel == BXI_KERNEL_MATMUL ? bare->out->shape.rank - 1 : 1;
    bxi_array levels = *bare->out, scales = *bare->out;
    levels.dtype = bare->in->dtype;
    scales.dtype = BX_F32;
    copy_launch(fused, bare);
    if (bare->out->dtype == BX_I32 && draw(0, 1))
        fused->in[fused->launch.in_count++] =
            drawn_array(BX_I32, &BX_SHAPE(levels.shape.dims[channel_axis]), -30, 30);
    start_epilogue(fused, bare->out);
    int value = in_f32(fused, BXI_CAST, BXI_CUT_NOTHING, 0);
    value = in_f32(fused, BXI_MUL, value, input_in_f32(fused, varying_along(&scales, 1U << channel_axis)));
    if (draw(0, 1)) value = in_f32(fused, BXI_ADD, value, input_in_f32(fused, laid_out_as(&levels)));
    epilogue->loop.scalars[0] = bxi_real_number(2.5);
    value = in_f32(fused, BXI_MUL, value, in_f32(fused, BXI_SCALAR, 0, 0));
    store(fused, in_f32(fused, BXI_ROUND, value, 0), laid_out_as(&levels));
}

void add_relu(fused_product *fused, const bxi_launch *bare) {
    copy_launch(fused, bare);
    start_epilogue(fused, bare->out);
    store(fused, apply(fused, BXI_MAXIMUM, BXI_CUT_NOTHING, number(fused, 0)), *bare->out);
}
