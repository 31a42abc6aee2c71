#include "backend/cuda/hopper/loops.h"

#include "backend/cuda/jit/expression.h"
#include "core/extract.h"

#include <math.h>

enum {
    SMALLEST_FETCH = 4, /* bytes */
    MOST_PLANES = 6,
};

static int array_count(const bxi_stage *stage) {
    return stage->in_count + stage->out_count;
}

/* ---- Rows and columns ---- */

static void take_stage(bxi_tile_loop *self, const bxi_stage *stage) {
    memset(&self->program, 0, sizeof self->program);
    self->loop = *stage->loop;
    memcpy(self->arrays, stage->in, (size_t)stage->in_count * sizeof(bxi_array));
    memcpy(self->arrays + stage->in_count, stage->out, (size_t)stage->out_count * sizeof(bxi_array));
    self->whole = *stage;
    self->whole.loop = &self->loop;
    self->whole.in = self->arrays;
    self->whole.out = self->arrays + stage->in_count;
}

static void take_copying_stage(bxi_tile_loop *self, const bxi_array *result) {
    const bxi_loop copy = {
        .shape = result->shape,
        .program = {.length = 1, .code = {{.opcode = BXI_LOAD, .dtype = (uint8_t)result->dtype}}}};
    take_stage(self, &(bxi_stage){.loop = &copy, .in = result, .in_count = 1, .out = result, .out_count = 1});
}

static void keep_phase(bxi_tile_loop *self, const bxi_tile_problem *problem) {
    for (int axis = 0; axis < problem->spatial && problem->phases > 1; axis++)
        for (int i = 0; i < array_count(&self->whole); i++)
            bxi_array_slice(&self->arrays[i], 2 + axis, problem->remainders[axis], problem->pixels[axis],
                            problem->phase_steps[axis]);
}

/* The link's axes that are longer than one, slowest first. Gives how many there are. */
static int order_axes(const bxi_array *link, int *order) {
    int count = 0;
    for (int axis = 0; axis < link->shape.rank; axis++) {
        if (link->shape.dims[axis] == 1) continue;
        int place = count++;
        for (; place > 0 && link->strides[order[place - 1]] < link->strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    return count;
}

static bool continue_each_other(const bxi_tile_loop *self, int slower, int faster) {
    for (const bxi_array *array = self->arrays; array < self->arrays + array_count(&self->whole); array++)
        if (array->strides[slower] != array->strides[faster] * array->shape.dims[faster]) return false;
    return true;
}

/* Merged axes, fastest first: the columns, then those of the rows. Each has the strides of its fastest part.
 */
typedef struct merged_axes {
    int count, fastest[BX_MAX_RANK + 1];
    int64_t sizes[BX_MAX_RANK + 1];
} merged_axes;

/* False unless the columns become one axis, along which nothing is reduced, and sums run down all the rows.
 */
static bool merge_axes(merged_axes *merged, const bxi_tile_loop *self, int64_t columns, bool uses_strips) {
    int order[BX_MAX_RANK];
    *merged = (merged_axes){0};
    for (int count = order_axes(self->arrays, order), place = count - 1; place >= 0; place--) {
        int axis = order[place];
        bool is_of_columns = merged->count <= 1 && merged->sizes[0] < columns;
        bool starts_rows = !is_of_columns && merged->count <= (uses_strips ? 2 : 1);
        if (place == count - 1 || starts_rows || !continue_each_other(self, axis, order[place + 1])) {
            if (is_of_columns && merged->count > 0) return false;
            merged->fastest[merged->count] = axis;
            merged->sizes[merged->count++] = 1;
        }
        merged->sizes[merged->count - 1] *= self->arrays->shape.dims[axis];
        if (self->loop.reduced && bxi_has_axis(self->loop.reduced, axis) == is_of_columns) return false;
    }
    /* The last axis takes all that is left of a row's number, so a strip's own must not be the last. */
    while (merged->count < (uses_strips ? 3 : 2)) {
        merged->fastest[merged->count] = -1;
        merged->sizes[merged->count++] = 1;
    }
    return merged->sizes[0] == columns && merged->count <= 1 + BXI_TILE_ROW_AXES;
}

static void take_axes(bxi_tile_loop *self, const merged_axes *merged) {
    int rank = merged->count;
    for (bxi_array *array = self->arrays; array < self->arrays + array_count(&self->whole); array++) {
        const bxi_array old = *array;
        array->shape = (bx_shape){.rank = rank};
        memset(array->strides, 0, sizeof array->strides);
        for (int i = 0; i < rank; i++) {
            array->shape.dims[rank - 1 - i] = merged->sizes[i];
            if (merged->fastest[i] >= 0) array->strides[rank - 1 - i] = old.strides[merged->fastest[i]];
        }
    }
    self->loop.shape = self->arrays->shape;
    self->loop.reduced = self->loop.reduced ? (1U << (rank - 1)) - 1 : 0;
}

/* ---- What the finishers run ---- */

static bool extract_head(bxi_tile_loop *self) {
    const bxi_program *program = &self->loop.program;
    bxi_extract extract;
    bxi_extract_init(&extract, &self->head, &self->whole);
    bxi_extract_register(&extract, BXI_CUT_NOTHING);
    for (int j = 0; j < self->whole.out_count; j++)
        if (!bxi_has_axis(program->row_outputs, j)) bxi_extract_output(&extract, j);
    for (int i = 0; i < program->length; i++) {
        const bxi_instruction *instruction = &program->code[i];
        if (!bxi_opcode_is_reduction(instruction->opcode)) continue;
        if (instruction->opcode != BXI_REDUCE_SUM || bxi_compute_dtype(instruction->dtype) != BX_F32)
            return false;
        bxi_extract_register(&extract, i);
        self->program.sum_count++;
    }
    const bxi_program *head = &self->head.loop.program;
    bool is_read[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    for (int j = 0; j < self->head.launch.out_count; j++) is_read[head->results[j]] = true;
    for (int i = 0; i < head->length; i++)
        for (int k = 0; k < bxi_opcode_arity(head->code[i].opcode); k++)
            is_read[head->code[i].operands[k]] = true;
    int sums = 0;
    for (int i = 0; i < head->length; i++)
        sums += bxi_opcode_is_reduction(head->code[i].opcode) && !is_read[i];
    return !extract.is_full && sums == self->program.sum_count && (sums > 0) == (self->loop.reduced != 0) &&
           (sums > 0) == (program->row_outputs != 0) &&
           self->head.launch.in_count + self->head.launch.out_count <= BXI_TILE_ARRAYS;
}

static const bxi_array *array_of_head(const bxi_tile_loop *self, int slot) {
    int in_count = self->head.launch.in_count;
    return slot < in_count ? &self->head.in[slot] : &self->head.out[slot - in_count];
}

static bool has_packs(const bxi_array *array) {
    int rank = array->shape.rank;
    return bxi_cuda_packs(array, array->strides, rank, rank - 1, BXI_TILE_PACK);
}

bool bxi_tile_varies_by_row(const bxi_array *array) {
    for (int axis = 0; axis < array->shape.rank - 1; axis++)
        if (array->strides[axis]) return true;
    return false;
}

static void choose_source(bxi_tile_program *program, const bxi_instruction *instruction,
                          const bxi_array *array, int most_planes) {
    int slot = instruction->operands[0];
    bxi_cuda_access access = program->arrays[slot].access;
    size_t bytes = bx_dtype_size(array->dtype) * (access == BXI_ACCESS_SAME ? 1 : BXI_TILE_PACK);
    int planes = (int)bxi_cuda_divide_up((int64_t)bytes, BXI_CUDA_PACK_BYTES);
    bxi_tile_source source = BXI_SOURCE_DIRECT;
    if (slot == 0)
        source = BXI_SOURCE_LINK;
    else if (instruction->opcode == BXI_LOAD && !array->storage)
        source = BXI_SOURCE_ORIGIN;
    else if (!bxi_tile_varies_by_row(array))
        source = BXI_SOURCE_COLUMN;
    else if (array->storage && access != BXI_ACCESS_STRIDED && bytes >= SMALLEST_FETCH &&
             program->planes + planes <= most_planes)
        source = BXI_SOURCE_FETCHED;
    program->arrays[slot].source = (uint8_t)source;
    program->has_origin |= source == BXI_SOURCE_ORIGIN;
    if (source != BXI_SOURCE_FETCHED) return;
    program->arrays[slot].first_plane = program->planes;
    program->planes += (uint8_t)planes;
}

/* The size of the scalar that an instruction has beside register `other`, or -1 if it has none. */
static double scalar_beside(const bxi_loop *loop, const bxi_instruction *instruction, int other) {
    const bxi_instruction *scalar =
        &loop->program.code[instruction->operands[instruction->operands[0] == other]];
    return scalar->opcode == BXI_SCALAR ? fabs(loop->scalars[scalar->operands[0]].real) : -1;
}

/* As in gelu's 0.5 erf(x) + 0.5. */
static bool adds_to_each_erf(const bxi_loop *loop, int out_count) {
    const bxi_program *program = &loop->program;
    double scales[BXI_LOOP_MAX_INSTRUCTIONS] = {0}; /* of the registers that are a multiple of an erf */
    for (int i = 0; i < program->length; i++) {
        const bxi_instruction *instruction = &program->code[i];
        if (instruction->opcode == BXI_ERF) scales[i] = 1;
        for (int k = 0; k < bxi_opcode_arity(instruction->opcode); k++) {
            double scale = scales[instruction->operands[k]];
            if (scale == 0) continue;
            double scalar = bxi_opcode_arity(instruction->opcode) == 2
                                ? scalar_beside(loop, instruction, instruction->operands[k])
                                : -1;
            if (instruction->opcode == BXI_MUL && scalar > 0)
                scales[i] = scale * scalar;
            else if (instruction->opcode != BXI_ADD || !(scalar >= scale))
                return false;
        }
    }
    for (int j = 0; j < out_count; j++)
        if (scales[program->results[j]] != 0) return false;
    return true;
}

static void specify(bxi_tile_loop *self, int most_planes) {
    bxi_tile_program *program = &self->program;
    const bxi_loop *head = &self->head.loop;
    int last = head->shape.rank - 1;
    memcpy(&program->program, &head->program, bxi_program_size(&head->program));
    program->zero_scalars = bxi_find_zero_scalars(head);
    program->in_count = (uint8_t)self->head.launch.in_count;
    program->out_count = (uint8_t)self->head.launch.out_count;
    program->row_axes = (uint8_t)last;
    program->is_packed = head->shape.dims[last] % BXI_TILE_PACK == 0;
    program->is_coarse = bxi_is_half(self->arrays->dtype) && program->out_count > 0;
    program->adds_to_each_erf = adds_to_each_erf(head, program->out_count);
    for (int j = 0; j < program->out_count; j++) {
        program->is_packed &= has_packs(&self->head.out[j]);
        program->is_coarse &= bxi_is_half(self->head.out[j].dtype);
    }
    for (int slot = 0; slot < program->in_count + program->out_count; slot++) {
        const bxi_array *array = array_of_head(self, slot);
        program->is_wide |= bxi_cuda_is_wide(array);
        program->arrays[slot].dtype = (uint8_t)array->dtype;
        program->arrays[slot].access = !array->strides[last]                    ? BXI_ACCESS_SAME
                                       : program->is_packed && has_packs(array) ? BXI_ACCESS_PACKED
                                                                                : BXI_ACCESS_STRIDED;
    }
    for (const bxi_instruction *load = head->program.code; load < head->program.code + head->program.length;
         load++)
        if (load->opcode == BXI_LOAD || load->opcode == BXI_INDEX)
            choose_source(program, load, &self->head.in[load->operands[0]], most_planes);
}

bool bxi_tile_epilogue_init(bxi_tile_loop *epilogue, const bxi_tile_problem *problem,
                            bxi_tile_finishing how) {
    merged_axes merged;
    const bxi_product *product = problem->product;
    if (how.is_fused && product->epilogue.loop)
        take_stage(epilogue, &product->epilogue);
    else
        take_copying_stage(epilogue, &product->arrays[BXI_ROLE_RESULT]);
    keep_phase(epilogue, problem);
    if (!merge_axes(&merged, epilogue, problem->columns, how.uses_strips)) return false;
    take_axes(epilogue, &merged);
    if (!extract_head(epilogue)) return false;
    specify(epilogue, how.reads_directly ? 0 : MOST_PLANES);
    return bxi_tile_can_add_partials(epilogue);
}

bool bxi_tile_prologue_init(bxi_tile_loop *prologue, const bxi_tile_problem *problem) {
    const bxi_stage *stage = &problem->product->prologues[BXI_ROLE_LEFT];
    bxi_stage_launch computing, *linked = &prologue->head;
    bxi_extract extract;
    bxi_launch_of_prologue(&computing, stage, &problem->product->arrays[BXI_ROLE_LEFT]);
    const bxi_stage placed = {.loop = stage->loop,
                              .in = stage->in,
                              .in_count = stage->in_count,
                              .out = computing.out,
                              .out_count = 1};
    bxi_extract_init(&extract, linked, &placed);
    bxi_extract_input(&extract, BXI_LOAD, computing.out);
    bxi_extract_output(&extract, 0);
    if (extract.is_full) return false;
    take_stage(prologue, &(bxi_stage){.loop = &linked->loop,
                                      .in = linked->in,
                                      .in_count = linked->launch.in_count,
                                      .out = linked->out,
                                      .out_count = 1});
    merged_axes merged;
    if (!merge_axes(&merged, prologue, problem->pairs->channels, false)) return false;
    take_axes(prologue, &merged);
    if (!extract_head(prologue)) return false;
    specify(prologue, MOST_PLANES);
    return prologue->program.is_packed;
}

void bxi_tile_describe_loop(bxi_tile_loop_arguments *arguments, const bxi_tile_loop *loop,
                            int64_t strip_width) {
    const bxi_loop *head = &loop->head.loop;
    int last = head->shape.rank - 1;
    for (int i = 0; i < last; i++) arguments->row_axes[i] = bxi_cuda_axis_of(head->shape.dims[last - 1 - i]);
    arguments->columns = (int)head->shape.dims[last];
    arguments->live_width = (int)arguments->row_axes[0].size;
    if (strip_width) arguments->row_axes[0] = bxi_cuda_axis_of(strip_width);
    for (int slot = 0; slot < loop->program.in_count + loop->program.out_count; slot++) {
        const bxi_array *array = array_of_head(loop, slot);
        bxi_tile_array *described = &arguments->arrays[slot];
        described->origin = array->storage ? (long long)bxi_cuda_address(array) : array->offset;
        described->column_stride = array->strides[last];
        for (int i = 0; i < last; i++) described->strides[i] = array->strides[last - 1 - i];
    }
    for (const bxi_instruction *scalar = head->program.code;
         scalar < head->program.code + head->program.length; scalar++)
        if (scalar->opcode == BXI_SCALAR)
            arguments->scalars[scalar->operands[0]] =
                bxi_cuda_scalar_of(head->scalars[scalar->operands[0]], scalar->dtype);
}
