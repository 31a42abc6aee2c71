/*
 * The loops that add up the blocks' parts of an epilogue's sums, and their slices of a product's.
 *
 * A norm sums d = x - o and d * d, where the origin o is the result's first row, so that a large mean costs
 * no digits. Only one block has that row, so each measures from a first row p of its own. With s = p - o and
 * n rows, its sums move to the true origin as
 *
 *     sum(d) = sum(x - p) + n s          sum(d * d) = sum((x - p)^2) + s (sum(x - p) + sum(d))
 */
#include "backend/cuda/hopper/loops.h"
#include "backend/cuda/kernels.h"
#include "core/extract.h"

/* What a register has to do with the origin. */
typedef enum relation {
    UNRELATED,
    ORIGIN,
    OFFSET,
    SQUARED_OFFSET,
    OTHER,
} relation;

typedef struct builder {
    bxi_extract extract;
    const bxi_array *partials;
    uint8_t relations[BXI_LOOP_MAX_INSTRUCTIONS];
    int sum_count;
    int count, shift; /* the registers of n and s, or -1 */
} builder;

static int quantities_of(const bxi_tile_program *program) {
    return program->sum_count + (program->has_origin ? 2 : 0);
}

static relation relation_of(const builder *self, int i) {
    const bxi_stage *whole = self->extract.from;
    const bxi_instruction *instruction = &whole->loop->program.code[i];
    const uint8_t *operands = instruction->operands, *relations = self->relations;
    if (instruction->opcode == BXI_LOAD) return i > 0 && !whole->in[operands[0]].storage ? ORIGIN : UNRELATED;
    bool is_related = false;
    for (int k = 0; k < bxi_opcode_arity(instruction->opcode); k++)
        is_related |= relations[operands[k]] != UNRELATED;
    if (!is_related) return UNRELATED;
    if (instruction->dtype != BX_F32) return OTHER;
    if (instruction->opcode == BXI_CAST && relations[operands[0]] == ORIGIN) return ORIGIN;
    if (instruction->opcode == BXI_SUB && relations[operands[0]] == UNRELATED &&
        relations[operands[1]] == ORIGIN)
        return OFFSET;
    bool squares = instruction->opcode == BXI_MUL && operands[0] == operands[1];
    return squares && relations[operands[0]] == OFFSET ? SQUARED_OFFSET : OTHER;
}

static int apply(builder *self, bxi_opcode opcode, int a, int b) {
    return bxi_extract_emit(
        &self->extract,
        (bxi_instruction){.opcode = (uint8_t)opcode, .dtype = BX_F32, .operands = {(uint8_t)a, (uint8_t)b}});
}

static int load_quantity(builder *self, int quantity) {
    bxi_array parts = *self->partials;
    parts.offset += quantity * parts.strides[0];
    parts.shape = self->extract.to->loop.shape;
    parts.strides[0] = parts.shape.dims[1];
    parts.strides[1] = 1;
    return bxi_extract_input(&self->extract, BXI_LOAD, &parts);
}

/* Of the sum of register `terms`, whose parts are in `saved` by register. -1 if there is no way. */
static int part_from_true_origin(builder *self, const int *saved, int terms) {
    const bxi_instruction *code = self->extract.from->loop->program.code;
    relation kind = self->relations[terms];
    if (kind == UNRELATED) return saved[terms];
    int offset = kind == SQUARED_OFFSET ? code[terms].operands[0] : terms;
    if ((kind != OFFSET && kind != SQUARED_OFFSET) || saved[offset] < 0) return -1;
    if (self->shift < 0) {
        self->count = load_quantity(self, self->sum_count);
        int own = load_quantity(self, self->sum_count + 1);
        self->shift =
            apply(self, BXI_SUB, own, bxi_extract_register(&self->extract, code[offset].operands[1]));
    }
    int moved = apply(self, BXI_ADD, saved[offset], apply(self, BXI_MUL, self->count, self->shift));
    if (kind == OFFSET) return moved;
    return apply(self, BXI_ADD, saved[terms],
                 apply(self, BXI_MUL, self->shift, apply(self, BXI_ADD, saved[offset], moved)));
}

static bool substitute_sums(builder *self) {
    const bxi_program *program = &self->extract.from->loop->program;
    int saved[BXI_LOOP_MAX_INSTRUCTIONS];
    for (int i = 0; i < program->length; i++) {
        saved[i] = -1;
        self->relations[i] = (uint8_t)relation_of(self, i);
        if (program->code[i].opcode == BXI_REDUCE_SUM)
            saved[program->code[i].operands[0]] = load_quantity(self, self->sum_count++);
    }
    for (int i = 0; i < program->length; i++) {
        bxi_instruction sum = program->code[i];
        if (sum.opcode != BXI_REDUCE_SUM) continue;
        int part = part_from_true_origin(self, saved, sum.operands[0]);
        if (part < 0) return false;
        sum.operands[0] = (uint8_t)part;
        self->extract.copies[i] = (int16_t)bxi_extract_emit(&self->extract, sum);
    }
    return true;
}

static bool build_loop(bxi_stage_launch *launch, const bxi_tile_loop *epilogue, const bxi_array *partials,
                       const bxi_array *result) {
    /* What is the same in every row is the same for every part. Other arrays lose their dtypes. */
    bxi_stage by_part = epilogue->whole;
    bxi_loop loop = epilogue->loop;
    bxi_array arrays[BXI_LOOP_MAX_ARRAYS];
    loop.shape = BX_SHAPE(partials->shape.dims[1], partials->shape.dims[2]);
    loop.reduced = 1;
    for (int i = 0; i < by_part.in_count + by_part.out_count; i++) {
        const bxi_array *old = &epilogue->arrays[i];
        arrays[i] =
            (bxi_array){.dtype = i == 0 || bxi_tile_varies_by_row(old) ? BX_DTYPE_DEFAULT : old->dtype,
                        .device = old->device,
                        .shape = loop.shape,
                        .strides = {0, old->strides[old->shape.rank - 1]},
                        .offset = old->offset,
                        .storage = old->storage};
    }
    by_part.loop = &loop;
    by_part.in = arrays;
    by_part.out = arrays + by_part.in_count;

    builder self = {.partials = partials, .count = -1, .shift = -1};
    bxi_extract_init(&self.extract, launch, &by_part);
    if (!substitute_sums(&self)) return false;
    bool stores_link = false;
    for (int j = 0; j < by_part.out_count; j++) {
        bool is_of_columns = bxi_has_axis(loop.program.row_outputs, j);
        if (is_of_columns) bxi_extract_output(&self.extract, j);
        if (!is_of_columns && self.relations[loop.program.results[j]] != UNRELATED) return false;
        stores_link |= bxi_output_is_link(&epilogue->whole, j);
    }
    for (int i = 0; i < launch->launch.in_count; i++)
        if (launch->in[i].dtype == BX_DTYPE_DEFAULT) return false;
    if (bxi_reads_first_row(&epilogue->whole) && !stores_link) return false;
    for (const bxi_instruction *load = launch->loop.program.code;
         load < launch->loop.program.code + launch->loop.program.length; load++) {
        bxi_array *input = &launch->in[load->opcode == BXI_LOAD ? load->operands[0] : 0];
        if (load->opcode != BXI_LOAD || input->storage) continue;
        input->storage = result->storage;
        input->offset = result->offset;
    }
    return !self.extract.is_full;
}

static bxi_array partials_of(const bxi_tile_loop *epilogue, int64_t parts) {
    const bx_shape *shape = &epilogue->loop.shape;
    return bxi_array_dense(BX_F32, epilogue->arrays->device,
                           &BX_SHAPE(quantities_of(&epilogue->program), parts, shape->dims[shape->rank - 1]),
                           BX_LAYOUT_ROW_MAJOR);
}

bool bxi_tile_can_add_partials(const bxi_tile_loop *epilogue) {
    if (!epilogue->program.sum_count) return !epilogue->program.has_origin;
    bxi_array partials = partials_of(epilogue, 1);
    bxi_stage_launch unused;
    return build_loop(&unused, epilogue, &partials, epilogue->arrays);
}

int bxi_tile_bytes_for_sums(const bxi_tile_program *program, int finishers) {
    return quantities_of(program) * finishers * BXI_TILE_PACK * (int)sizeof(float);
}

bx_status bxi_tile_allocate_partials(bxi_launcher *launcher, bxi_array *partials,
                                     const bxi_tile_loop *epilogue, int64_t parts) {
    *partials = partials_of(epilogue, parts);
    return epilogue->program.sum_count ? bxi_cuda_scratch_array(launcher, partials) : BX_OK;
}

bx_status bxi_tile_add_partials(bxi_launcher *launcher, const bxi_tile_loop *epilogue,
                                const bxi_array *partials, const bxi_array *result) {
    if (!epilogue->program.sum_count) return BX_OK;
    bxi_stage_launch loop;
    build_loop(&loop, epilogue, partials, result);
    return bxi_cuda_loop(launcher, &loop.launch);
}

bx_status bxi_tile_add_slices(bxi_launcher *launcher, bxi_array slices, bxi_array result) {
    for (int axis = result.shape.rank; axis > 0; axis--) {
        slices.shape.dims[axis] = result.shape.dims[axis - 1];
        result.strides[axis] = result.strides[axis - 1];
    }
    result.shape = slices.shape;
    result.strides[0] = 0;
    const bxi_loop sum = {.shape = slices.shape,
                          .reduced = 1,
                          .program = {.length = 2,
                                      .row_outputs = 1,
                                      .results = {1},
                                      .code = {{.opcode = BXI_LOAD, .dtype = BX_F32},
                                               {.opcode = BXI_REDUCE_SUM, .dtype = BX_F32}}}};
    return bxi_cuda_loop(launcher, &(bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                                 .device = result.device,
                                                 .attrs = &sum,
                                                 .attrs_size = sizeof sum,
                                                 .in = &slices,
                                                 .out = &result,
                                                 .in_count = 1,
                                                 .out_count = 1});
}
