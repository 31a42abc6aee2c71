/* A shortcut for small elementwise loops over arrays that lie alike, which planning would slow down. */
#include "backend/cpu/loop/tile.h"

#include "backend/cpu/allocator.h"

enum {
    MOST_INSTRUCTIONS = 32,
    MOST_ELEMENTS = 2048,
    BUFFER_BYTES = 24 << 10,
};

/* 1 if the array is laid out as the output is, 0 if it has one element, and otherwise -1. */
static int step_of(const bxi_array *array, const bxi_array *out) {
    bool same = true, single = true;
    for (int axis = 0; axis < out->shape.rank; axis++) {
        if (out->shape.dims[axis] == 1) continue;
        same &= array->strides[axis] == out->strides[axis];
        single &= array->strides[axis] == 0;
    }
    return same ? 1 : single - 1;
}

static bool is_row_major(const bxi_array *array) {
    int64_t count = 1;
    for (int axis = array->shape.rank - 1; axis >= 0; count *= array->shape.dims[axis--])
        if (array->shape.dims[axis] != 1 && array->strides[axis] != count) return false;
    return true;
}

bool bxi_run_small_loop(const bxi_launch *launch) {
    const bxi_loop *loop = launch->attrs;
    const bxi_program *program = &loop->program;
    const bxi_array *out = launch->out;
    const int last = program->length - 1;
    const int64_t count = bxi_shape_numel(&loop->shape);
    if (loop->reduced || launch->out_count != 1 || count == 0 || count > MOST_ELEMENTS ||
        last >= MOST_INSTRUCTIONS || program->results[0] != last ||
        bxi_opcode_is_source(program->code[last].opcode) ||
        out->dtype != bxi_compute_dtype(program->code[last].dtype) || !is_row_major(out))
        return false;

    const bxi_primitives *primitives = bxi_cpu_primitives();
    _Alignas(BXI_CACHE_LINE) char buffers[BUFFER_BYTES];
    size_t used = 0;
    void *values[MOST_INSTRUCTIONS];
    int steps[MOST_INSTRUCTIONS];
    /* Only the last instruction writes the output, so it is safe to give up at any other. */
    for (int i = 0; i <= last; i++) {
        const bxi_instruction *instruction = &program->code[i];
        bx_dtype dtype = bxi_compute_dtype(instruction->dtype);
        if (instruction->opcode == BXI_LOAD) {
            const bxi_array *in = &launch->in[instruction->operands[0]];
            steps[i] = step_of(in, out);
            values[i] = bxi_array_data(in);
            if (steps[i] < 0 || in->dtype != dtype) return false;
            continue;
        }
        bxi_tile tiles[4];
        bxi_tile_map *map = NULL;
        steps[i] = count == 1;
        if (instruction->opcode != BXI_SCALAR) {
            int arity = bxi_opcode_arity(instruction->opcode);
            if (!arity) return false;
            for (int k = 0; k < arity; k++) {
                tiles[k + 1] = (bxi_tile){.data = values[instruction->operands[k]],
                                          .row = 0,
                                          .column = steps[instruction->operands[k]]};
                steps[i] |= steps[instruction->operands[k]];
            }
            map = bxi_map_for(primitives, instruction->opcode,
                              bxi_compute_dtype(program->code[instruction->operands[arity - 1]].dtype));
            if (!map || (i == last && !steps[i])) return false;
        }
        int64_t width = steps[i] ? count : 1;
        values[i] = i == last ? bxi_array_data(out) : buffers + used;
        used += bxi_whole_lines((size_t)width * bxi_element_size(dtype));
        if (i < last && used > sizeof buffers) return false;
        tiles[0] = (bxi_tile){.data = values[i], .row = 0, .column = steps[i]};
        if (map)
            map(tiles, 1, width);
        else
            bxi_write_number(values[i], dtype, loop->scalars[instruction->operands[0]]);
    }
    return true;
}
