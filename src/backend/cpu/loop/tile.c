#include "backend/cpu/loop/tile.h"

#include "backend/cpu/allocator.h"

#include <math.h>

enum {
    LEAST_STREAMED_ROW = 256, /* bytes */
    LINES_AHEAD = 12,         /* as many as a core can wait for at once */
};

/* The part of the tile that a value varies over. */
typedef struct extent {
    int64_t height, width;
} extent;

static extent extent_of(const bxi_loop_worker *worker, unsigned axes) {
    return (extent){.height = bxi_has_axis(axes, worker->plan->y) ? worker->height : 1,
                    .width = bxi_has_axis(axes, worker->plan->x) ? worker->width : 1};
}

static bxi_tile buffer_tile(const bxi_loop_worker *worker, uint32_t offset, extent size) {
    return (bxi_tile){.data = worker->workspace + offset,
                      .row = size.height > 1 ? size.width : 0,
                      .column = size.width > 1};
}

static bxi_tile spare_tile(const bxi_loop_worker *worker, extent size) {
    return buffer_tile(worker, worker->plan->spare_buffer, size);
}

static int64_t array_offset(const bxi_loop_worker *worker, int array) {
    const bxi_loop_nest *nest = &worker->plan->nest;
    int64_t offset = 0;
    for (int axis = 0; axis < nest->rank; axis++)
        offset += worker->position[axis] * nest->strides[array][axis];
    return offset;
}

static bxi_tile array_tile(const bxi_loop_worker *worker, int array, bx_dtype dtype, extent size) {
    const bxi_loop_plan *plan = worker->plan;
    if (array == plan->link)
        return (bxi_tile){.data = worker->link.data,
                          .row = size.height > 1 ? worker->link.row : 0,
                          .column = size.width > 1};
    const int64_t *strides = plan->nest.strides[array];
    return (bxi_tile){.data =
                          plan->data[array] + array_offset(worker, array) * (int64_t)bxi_element_size(dtype),
                      .row = size.height > 1 ? strides[plan->y] : 0,
                      .column = size.width > 1 ? strides[plan->x] : 0};
}

static bxi_tile output_tile(const bxi_loop_worker *worker, int output, extent size) {
    const bxi_launch *launch = worker->plan->launch;
    return array_tile(worker, launch->in_count + output, launch->out[output].dtype, size);
}

/* Whether a map can walk the tile. A single column is walked as a row. */
static bool is_walkable(bxi_tile tile, extent size) {
    return size.width > 1 ? tile.column == 1 : size.height == 1 || tile.row == 1;
}

/* Runs a map over rows that are as long as the tiles allow. */
static inline void apply(bxi_tile_map *map, bxi_tile *tiles, int count, extent size) {
    if (size.height > 1 && size.width == 1) {
        for (int i = 0; i < count; i++) tiles[i] = bxi_tile_transposed(tiles[i]);
        size = (extent){.height = 1, .width = size.height};
    } else if (size.height > 1) {
        bool flat = true;
        for (int i = 0; i < count; i++) flat &= tiles[i].row == tiles[i].column * size.width;
        if (flat) size = (extent){.height = 1, .width = size.height * size.width};
    }
    map(tiles, size.height, size.width);
}

static void move(const bxi_loop_worker *worker, bxi_tile target, bxi_tile source, bx_dtype dtype,
                 extent size) {
    apply(worker->plan->primitives->moves[bxi_element_size(dtype)], (bxi_tile[]){target, source}, 2, size);
}

static void convert(const bxi_loop_worker *worker, bxi_tile target, bx_dtype to, bxi_tile source,
                    bx_dtype from, extent size) {
    apply(worker->plan->primitives->conversions[from][to], (bxi_tile[]){target, source}, 2, size);
}

static void note_next_tile(bxi_loop_worker *worker, bxi_tile source, bx_dtype dtype, extent size) {
    if (source.column != 1 || (size.height > 1 && source.row != size.width)) return;
    worker->ahead = bxi_advance(source.data, size.width * size.height, dtype);
    worker->ahead_end = bxi_advance(worker->ahead, size.width * size.height, dtype);
}

static bxi_tile load(bxi_loop_worker *worker, int index, bxi_tile target, extent size) {
    const bxi_loop_register *reg = &worker->plan->registers[index];
    int input = worker->plan->loop->program.code[index].operands[0];
    bx_dtype dtype = worker->plan->launch->in[input].dtype;
    bxi_tile source = array_tile(worker, input, dtype, size);
    if (reg->transient && worker->plan->is_large && input != worker->plan->link)
        note_next_tile(worker, source, dtype, size);
    if (dtype == reg->dtype) {
        if (is_walkable(source, size) && !reg->copied) return source;
        move(worker, target, source, dtype, size);
        return target;
    }
    if (!is_walkable(source, size)) {
        move(worker, spare_tile(worker, size), source, dtype, size);
        source = spare_tile(worker, size);
    }
    convert(worker, target, reg->dtype, source, dtype, size);
    return target;
}

static void write_offsets(const bxi_loop_worker *worker, int input, bxi_tile target, extent size) {
    const bxi_loop_plan *plan = worker->plan;
    int64_t first = array_offset(worker, input) + plan->launch->in[input].offset;
    int64_t down = plan->nest.strides[input][plan->y], across = plan->nest.strides[input][plan->x];
    for (int64_t y = 0; y < size.height; y++) {
        int64_t *row = (int64_t *)target.data + y * target.row;
        for (int64_t x = 0; x < size.width; x++) row[x] = first + y * down + x * across;
    }
}

void bxi_write_number(void *target, bx_dtype dtype, bxi_number number) {
    switch (dtype) {
    case BX_F64: *(double *)target = number.real; break;
    case BX_F32: *(float *)target = (float)number.real; break;
    case BX_I64: *(int64_t *)target = number.integer; break;
    default: *(int32_t *)target = (int32_t)number.integer; break;
    }
}

static void cast(const bxi_loop_worker *worker, int index, bxi_tile target, extent size) {
    const bxi_instruction *instruction = &worker->plan->loop->program.code[index];
    bx_dtype from = worker->plan->registers[instruction->operands[0]].dtype;
    bx_dtype to = worker->plan->registers[index].dtype;
    bxi_tile source = worker->values[instruction->operands[0]];
    if (instruction->dtype != to) {
        convert(worker, spare_tile(worker, size), instruction->dtype, source, from, size);
        source = spare_tile(worker, size);
        from = instruction->dtype;
    }
    convert(worker, target, to, source, from, size);
}

static void calculate(const bxi_loop_worker *worker, int index, bxi_tile target, extent size) {
    const bxi_loop_plan *plan = worker->plan;
    const bxi_instruction *instruction = &plan->loop->program.code[index];
    int arity = plan->registers[index].arity;
    bxi_tile tiles[4];
    tiles[0] = target;
    for (int k = 0; k < arity; k++) tiles[k + 1] = worker->values[instruction->operands[k]];
    bx_dtype dtype = plan->registers[instruction->operands[arity - 1]].dtype;
    apply(bxi_map_for(plan->primitives, instruction->opcode, dtype), tiles, arity + 1, size);
}

/* A few lines before each instruction, so that memory is not idle while the tile is worked on in cache. */
static void fetch_ahead(bxi_loop_worker *worker) {
    for (int i = 0; i < LINES_AHEAD && worker->ahead < worker->ahead_end;
         i++, worker->ahead += BXI_CACHE_LINE)
        __builtin_prefetch(worker->ahead, 0, 2);
}

void bxi_tile_compute(bxi_loop_worker *worker, int index) {
    const bxi_loop *loop = worker->plan->loop;
    const bxi_instruction *instruction = &loop->program.code[index];
    const bxi_loop_register *reg = &worker->plan->registers[index];
    extent size = extent_of(worker, reg->axes);
    bxi_tile target = buffer_tile(worker, reg->buffer, size);
    if (worker->storing && reg->output >= 0) {
        bxi_tile output = output_tile(worker, reg->output, size);
        if (is_walkable(output, size)) target = output;
    }
    switch (instruction->opcode) {
    case BXI_LOAD: target = load(worker, index, target, size); break;
    case BXI_INDEX: write_offsets(worker, instruction->operands[0], target, size); break;
    case BXI_SCALAR:
        bxi_write_number(target.data, reg->dtype, loop->scalars[instruction->operands[0]]);
        break;
    case BXI_CAST: cast(worker, index, target, size); break;
    default:
        fetch_ahead(worker);
        calculate(worker, index, target, size);
        break;
    }
    worker->values[index] = target;
}

/* Declines all but long, contiguous rows. */
static bool stream(const bxi_loop_worker *worker, bxi_tile target, bxi_tile source, bx_dtype dtype,
                   extent size) {
    if (target.column != 1 || source.column != 1) return false;
    if (target.row == size.width && source.row == size.width)
        size = (extent){.height = 1, .width = size.height * size.width};
    size_t bytes = (size_t)size.width * bxi_element_size(dtype);
    if (bytes < LEAST_STREAMED_ROW) return false;
    for (int64_t y = 0; y < size.height; y++)
        worker->plan->primitives->stream(bxi_advance(target.data, y * target.row, dtype),
                                         bxi_advance(source.data, y * source.row, dtype), bytes);
    return true;
}

void bxi_tile_store(const bxi_loop_worker *worker, int output) {
    const bxi_loop_plan *plan = worker->plan;
    int result = plan->loop->program.results[output];
    const bxi_loop_register *reg = &plan->registers[result];
    bool per_row = (plan->loop->program.row_outputs >> output) & 1U;
    extent size = extent_of(worker, per_row ? ~plan->nest.reduced : ~0U);
    bxi_tile target = output_tile(worker, output, size), source = worker->values[result];
    if (reg->output == output && source.data == target.data) return;

    bx_dtype dtype = plan->launch->out[output].dtype;
    if (dtype != reg->dtype) {
        extent held = extent_of(worker, reg->axes);
        bool direct = held.height == size.height && held.width == size.width && is_walkable(target, size);
        convert(worker, direct ? target : spare_tile(worker, held), dtype, source, reg->dtype, held);
        if (direct) return;
        source = spare_tile(worker, held);
    }
    if (!bxi_has_axis(plan->streamed, output) || !stream(worker, target, source, dtype, size))
        move(worker, target, source, dtype, size);
}

bxi_number bxi_lowest_number(bx_dtype dtype) {
    static const int64_t lowest[BXI_DTYPE_COUNT] = {
        [BX_I64] = INT64_MIN, [BX_I32] = INT32_MIN, [BX_I8] = INT8_MIN};
    return (bxi_number){.real = -INFINITY, .integer = lowest[dtype]};
}

bxi_number bxi_highest_number(bx_dtype dtype) {
    static const int64_t highest[BXI_DTYPE_COUNT] = {
        [BX_I64] = INT64_MAX, [BX_I32] = INT32_MAX, [BX_I8] = INT8_MAX, [BX_U8] = UINT8_MAX, [BX_BOOL] = 1};
    return (bxi_number){.real = INFINITY, .integer = highest[dtype]};
}

static bx_dtype totals_dtype(const bxi_loop_register *reg) {
    return bxi_is_float(reg->dtype) ? BX_F64 : BX_I64;
}

static const bxi_tile_folds *folds_of(const bxi_loop_plan *plan, int index, bx_dtype dtype) {
    return &plan->primitives->folds[plan->loop->program.code[index].opcode - BXI_REDUCE_SUM][dtype];
}

static bxi_number identity_of(const bxi_instruction *reduction) {
    switch (reduction->opcode) {
    case BXI_REDUCE_SUM: return (bxi_number){.real = 0, .integer = 0};
    case BXI_REDUCE_PROD: return (bxi_number){.real = 1, .integer = 1};
    case BXI_REDUCE_MAX: return bxi_lowest_number(reduction->dtype);
    default: return bxi_highest_number(reduction->dtype);
    }
}

void bxi_totals_reset(const bxi_loop_plan *plan, int index, char *totals) {
    const bxi_loop_register *reg = &plan->registers[index];
    bxi_number identity = identity_of(&plan->loop->program.code[index]);
    void *value = bxi_is_float(reg->dtype) ? (void *)&identity.real : (void *)&identity.integer;
    plan->primitives->moves[sizeof(double)](
        (bxi_tile[]){{.data = totals + reg->totals, .row = 0, .column = 1},
                     {.data = value, .row = 0, .column = 0}},
        1, plan->total_count);
}

void bxi_totals_add_tile(const bxi_loop_worker *worker, int index, char *totals) {
    const bxi_loop_plan *plan = worker->plan;
    const bxi_loop_register *reg = &plan->registers[index];
    const bxi_tile_folds *folds = folds_of(plan, index, reg->dtype);
    extent size = {.height = worker->height, .width = worker->width};
    bxi_tile tile = worker->values[plan->loop->program.code[index].operands[0]];
    if (size.width > 1 && !tile.column) {
        move(worker, spare_tile(worker, size), tile, reg->dtype, size);
        tile = spare_tile(worker, size);
    }
    totals += reg->totals;
    bool keeps_y = !bxi_has_axis(plan->nest.reduced, plan->y);
    if (bxi_has_axis(plan->nest.reduced, plan->x)) {
        folds->rows(totals, keeps_y, &tile, size.height, size.width);
    } else if (!keeps_y) {
        folds->columns(totals, &tile, size.height, size.width);
    } else {
        for (int64_t y = 0; y < size.height; y++) {
            bxi_tile row = {.data = (char *)tile.data + y * tile.row * (int64_t)bxi_element_size(reg->dtype),
                            .row = 0,
                            .column = 1};
            folds->columns(totals + y * size.width * (int64_t)sizeof(double), &row, 1, size.width);
        }
    }
}

void bxi_totals_merge_chunks(const bxi_loop_plan *plan, int index, char *totals) {
    const bxi_loop_register *reg = &plan->registers[index];
    char *first = totals + reg->totals;
    bxi_tile others = {.data = first + plan->totals_bytes,
                       .row = (int64_t)(plan->totals_bytes / sizeof(double)),
                       .column = 1};
    folds_of(plan, index, totals_dtype(reg))->columns(first, &others, plan->chunks - 1, plan->total_count);
}

void bxi_totals_read(bxi_loop_worker *worker, int index, char *totals) {
    const bxi_loop_register *reg = &worker->plan->registers[index];
    extent size = extent_of(worker, reg->axes);
    bxi_tile target = worker->values[index] = buffer_tile(worker, reg->buffer, size);
    convert(worker, target, reg->dtype,
            (bxi_tile){.data = totals + reg->totals, .row = target.row, .column = target.column},
            totals_dtype(reg), size);
}
