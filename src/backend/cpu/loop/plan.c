#include "backend/cpu/loop/plan.h"

#include "backend/cpu/allocator.h"
#include "backend/cpu/parallel.h"

#include <stdlib.h>

enum {
    TRANSPOSING_WIDTH = 64,
    FOLDING_WIDTH = 512, /* leaves several rows to add up before the totals are touched */
    NARROW_WIDTH = 8,    /* rows shorter than this waste the vector unit */
    SMALL_TILE = 128,
    LARGE_LOOP = 1 << 18,
    ENOUGH_TASKS = 64,
    LEAST_CHUNK_TILES = 16,
    CHAINED_HEIGHT = 512,
    LEAST_CHAINED_INSTRUCTIONS = 3, /* that compute something for every element */
};

static int array_count(const bxi_loop_plan *plan) {
    return plan->launch->in_count + plan->launch->out_count;
}

/* An axis along which some array is contiguous while it jumps along x, or -1. */
static int transposed_axis(const bxi_loop_plan *plan) {
    for (int i = 0; i < array_count(plan); i++) {
        const int64_t *strides = plan->nest.strides[i];
        if (llabs(strides[plan->x]) <= 1) continue;
        for (int axis = 0; axis < plan->x; axis++)
            if (llabs(strides[axis]) == 1) return axis;
    }
    return -1;
}

static void choose_axes_and_width(bxi_loop_plan *plan) {
    const bxi_loop_nest *nest = &plan->nest;
    const int64_t *dims = nest->dims;
    int x = plan->x = nest->rank - 1, y = transposed_axis(plan);
    int64_t widest = BXI_TILE_ELEMENTS;
    if (y >= 0) {
        widest = bxi_larger(TRANSPOSING_WIDTH, BXI_TILE_ELEMENTS / bxi_larger(dims[y], 1));
    } else {
        y = x - 1;
        if (dims[x] * dims[y] < SMALL_TILE)
            for (int axis = y - 1; axis >= 0; axis--)
                if (dims[axis] > dims[y]) y = axis;
        if (bxi_has_axis(nest->reduced, y) && !bxi_has_axis(nest->reduced, x)) widest = FOLDING_WIDTH;
    }
    if (dims[x] < NARROW_WIDTH && dims[y] > NARROW_WIDTH) {
        plan->x = y;
        plan->y = x;
        widest = BXI_TILE_ELEMENTS / bxi_larger(dims[x], 1);
    } else {
        plan->y = y;
    }
    plan->width = bxi_larger(bxi_smaller(dims[plan->x], widest), 1);
}

static void choose_tiles(bxi_loop_plan *plan) {
    bxi_loop_nest *nest = &plan->nest;
    if (nest->rank == 1) {
        nest->rank = 2;
        nest->dims[1] = 1;
        for (int i = 0; i < array_count(plan); i++) nest->strides[i][1] = 0;
        plan->x = 0;
        plan->y = 1;
        plan->width = bxi_larger(bxi_smaller(nest->dims[0], BXI_TILE_ELEMENTS), 1);
        plan->height = 1;
    } else {
        choose_axes_and_width(plan);
        plan->height = bxi_larger(bxi_smaller(nest->dims[plan->y], BXI_TILE_ELEMENTS / plan->width), 1);
    }

    plan->groups = plan->tiles_per_group = plan->total_count = plan->chunks = 1;
    for (int axis = 0; axis < nest->rank; axis++) {
        int64_t extent = axis == plan->x ? plan->width : axis == plan->y ? plan->height : 1;
        int64_t tiles = nest->dims[axis] == extent ? 1 : bxi_divide_up(nest->dims[axis], extent);
        plan->tiles_along[axis] = tiles;
        if (bxi_has_axis(nest->reduced, axis)) {
            plan->tiles_per_group *= tiles;
        } else {
            plan->groups *= tiles;
            plan->total_count *= extent;
        }
    }
    if (plan->groups && plan->tiles_per_group > LEAST_CHUNK_TILES)
        plan->chunks = bxi_larger(
            bxi_smaller(ENOUGH_TASKS / plan->groups, plan->tiles_per_group / LEAST_CHUNK_TILES), 1);
}

static unsigned axes_of_input(const bxi_loop_plan *plan, int input) {
    unsigned axes = 0;
    for (int axis = 0; axis < plan->nest.rank; axis++)
        if (plan->nest.strides[input][axis]) axes |= 1U << axis;
    return axes;
}

static bool is_overwritten(const bxi_loop_plan *plan, int input) {
    for (int i = plan->launch->in_count; i < array_count(plan); i++)
        if (plan->data[i] == plan->data[input]) return true;
    return false;
}

static void describe_registers(bxi_loop_plan *plan) {
    const bxi_program *program = &plan->loop->program;
    unsigned tile_axes = (1U << plan->x) | (plan->nest.dims[plan->y] > 1 ? 1U << plan->y : 0);
    plan->passes = 0;
    plan->totals_bytes = 0;
    for (int i = 0; i < program->length; i++) {
        const bxi_instruction *instruction = &program->code[i];
        bxi_loop_register *reg = &plan->registers[i];
        *reg =
            (bxi_loop_register){.dtype = bxi_compute_dtype(instruction->dtype), .last_use = i, .output = -1};
        if (instruction->opcode == BXI_LOAD || instruction->opcode == BXI_INDEX) {
            reg->axes = axes_of_input(plan, instruction->operands[0]);
        } else {
            reg->arity = bxi_opcode_arity(instruction->opcode);
        }
        for (int k = 0; k < reg->arity; k++) {
            bxi_loop_register *operand = &plan->registers[instruction->operands[k]];
            operand->last_use = i;
            reg->axes |= operand->axes;
            if (operand->stage > reg->stage) reg->stage = operand->stage;
        }
        if (bxi_opcode_is_reduction(instruction->opcode)) {
            reg->axes = (tile_axes | reg->axes) & ~plan->nest.reduced;
            if (++reg->stage > plan->passes) plan->passes = reg->stage;
            reg->totals = plan->totals_bytes;
            plan->totals_bytes += bxi_whole_lines(plan->total_count * sizeof(double));
        } else {
            reg->transient = (reg->axes & tile_axes) == tile_axes;
        }
    }
}

/* An output may overwrite an input. Gives the first instruction after which no such input is needed. */
static int protect_inputs(bxi_loop_plan *plan) {
    const bxi_program *program = &plan->loop->program;
    int first_writer = 0;
    for (int i = 0; i < program->length; i++) {
        bxi_loop_register *reg = &plan->registers[i];
        if (program->code[i].opcode != BXI_LOAD || !is_overwritten(plan, program->code[i].operands[0]))
            continue;
        reg->copied = !reg->transient || memchr(program->results, i, (size_t)plan->launch->out_count);
        first_writer = (int)bxi_larger(first_writer, reg->copied ? i + 1 : reg->last_use);
    }
    return first_writer;
}

/* An output that overwrites an input is in cache already. */
static bool should_stream(const bxi_loop_plan *plan, int output) {
    const bxi_launch *launch = plan->launch;
    if (launch->in_count + output == plan->link) return false;
    size_t bytes =
        (size_t)(plan->nest.rows * plan->nest.row_length) * bxi_element_size(launch->out[output].dtype);
    if (bxi_has_axis(plan->loop->program.row_outputs, output) || !bxi_is_worth_streaming(bytes)) return false;
    for (int i = 0; i < launch->in_count; i++)
        if (plan->data[i] == plan->data[launch->in_count + output]) return false;
    return true;
}

static void bind_outputs(bxi_loop_plan *plan, int first_writer) {
    const bxi_launch *launch = plan->launch;
    const bxi_program *program = &plan->loop->program;
    /* A plain copy moves its elements as they are. */
    if (program->length == 1 && program->code[0].opcode == BXI_LOAD && launch->out_count == 1 &&
        launch->out[0].dtype == program->code[0].dtype)
        plan->registers[0].dtype = program->code[0].dtype;
    plan->streamed = 0;
    for (int j = 0; j < launch->out_count; j++) {
        int result = program->results[j];
        bxi_loop_register *reg = &plan->registers[result];
        reg->last_use = program->length;
        if (should_stream(plan, j))
            plan->streamed |= 1U << j;
        else if (reg->transient && result >= first_writer && reg->dtype == launch->out[j].dtype &&
                 plan->nest.strides[launch->in_count + j][plan->x] == 1 &&
                 !((program->row_outputs >> j) & 1U))
            reg->output = (int8_t)j;
    }
}

/* Registers of any dtype share buffers. */
static size_t widest_element(const bxi_loop_plan *plan) {
    size_t widest = sizeof(float);
    for (int i = 0; i < plan->loop->program.length; i++)
        if (bxi_element_size(plan->registers[i].dtype) > widest)
            widest = bxi_element_size(plan->registers[i].dtype);
    for (int j = 0; j < plan->launch->out_count; j++)
        if (bxi_element_size(plan->launch->out[j].dtype) > widest)
            widest = bxi_element_size(plan->launch->out[j].dtype);
    return widest;
}

static uint32_t reserve(bxi_loop_plan *plan, int64_t elements, size_t size) {
    size_t offset = plan->workspace_bytes;
    /* The odd line keeps equal positions in different buffers out of one cache set. */
    plan->workspace_bytes += bxi_whole_lines((size_t)elements * size) | BXI_CACHE_LINE;
    return (uint32_t)offset;
}

static void assign_buffers(bxi_loop_plan *plan) {
    const bxi_program *program = &plan->loop->program;
    uint32_t idle[BXI_LOOP_MAX_INSTRUCTIONS];
    int idle_count = 0;
    plan->workspace_bytes = plan->totals_bytes;
    size_t size = widest_element(plan);
    plan->spare_buffer = reserve(
        plan, plan->chain.machine ? bxi_larger(plan->width, plan->height) : plan->width * plan->height, size);
    for (int i = 0; i < program->length; i++) {
        bxi_loop_register *reg = &plan->registers[i];
        if (reg->chained) continue;
        if (reg->transient && idle_count)
            reg->buffer = idle[--idle_count];
        else
            reg->buffer = reserve(plan,
                                  (bxi_has_axis(reg->axes, plan->x) ? plan->width : 1) *
                                      (bxi_has_axis(reg->axes, plan->y) ? plan->height : 1),
                                  size);
        const uint8_t *operands = program->code[i].operands;
        for (int k = 0; k < reg->arity; k++) {
            const bxi_loop_register *operand = &plan->registers[operands[k]];
            if (operand->transient && operand->last_use == i &&
                !(k && memchr(operands, operands[k], (size_t)k)))
                idle[idle_count++] = operand->buffer;
        }
    }
}

/* A short program loads and stores little more than it must, and the interpreter streams and fetches ahead.
 */
static bool gains_from_chain(const bxi_loop_plan *plan) {
    int count = 0;
    for (int i = 0; i < plan->loop->program.length; i++)
        count += plan->registers[i].transient && plan->registers[i].arity;
    for (int j = 0; j < plan->launch->out_count; j++)
        if (should_stream(plan, j)) return false;
    return count >= LEAST_CHAINED_INSTRUCTIONS;
}

void bxi_loop_plan_registers(bxi_loop_plan *plan, const bxi_launch *launch, bool is_for_blocks) {
    plan->launch = launch;
    plan->loop = launch->attrs;
    plan->primitives = bxi_cpu_primitives();
    for (int i = 0; i < launch->in_count; i++) plan->data[i] = bxi_array_data(&launch->in[i]);
    for (int j = 0; j < launch->out_count; j++)
        plan->data[launch->in_count + j] = bxi_array_data(&launch->out[j]);
    plan->is_large = plan->nest.rows * plan->nest.row_length >= LARGE_LOOP;
    describe_registers(plan);
    plan->chain.machine = NULL;
    if (is_for_blocks || gains_from_chain(plan)) bxi_chain_build(plan);
    if (!plan->chain.machine)
        bind_outputs(plan, protect_inputs(plan));
    else if (is_for_blocks)
        plan->height = bxi_smaller(CHAINED_HEIGHT, plan->nest.dims[plan->y]);
    assign_buffers(plan);
}

void bxi_loop_plan_build(bxi_loop_plan *plan, const bxi_launch *launch) {
    plan->launch = launch;
    plan->link = BXI_NO_LINK;
    plan->has_wide_link = false;
    bxi_loop_nest_build(&plan->nest, launch->attrs, launch->in, launch->in_count, launch->out,
                        launch->out_count);
    choose_tiles(plan);
    bxi_loop_plan_registers(plan, launch, false);
}
