/*
 * Turns a loop program into a chain. Instructions keep their order. A value stays in the accumulator if the
 * next one alone reads it, and otherwise goes to a temporary too. All stores come last, so an output may
 * overwrite an input.
 */
#include "backend/cpu/loop/tile.h"

#include <math.h>

enum {
    NOWHERE = -1,
    LEAST_WIDTH = 8, /* narrower rows leave most lanes idle */
};

typedef struct builder {
    bxi_loop_plan *plan;
    bxi_chain *chain;
    const bxi_instruction *code;
    int length;
    bool is_unfit;
    int held;                                       /* the register in the accumulator */
    int8_t source_of[BXI_LOOP_MAX_INSTRUCTIONS];    /* or NOWHERE */
    uint8_t uses[BXI_LOOP_MAX_INSTRUCTIONS];        /* that are still to come, counting outputs */
    int8_t temporaries[BXI_CHAIN_MOST_TEMPORARIES]; /* their sources, or NOWHERE */
    unsigned busy_temporaries;
} builder;

static int add_source(builder *self, bxi_chain_source source) {
    self->is_unfit |= self->chain->source_count == BXI_CHAIN_MOST_OPERANDS;
    if (self->is_unfit) return 0;
    self->chain->sources[self->chain->source_count] = source;
    return self->chain->source_count++;
}

static void add_step(builder *self, bxi_chain_step step) {
    self->is_unfit |= self->chain->step_count == BXI_CHAIN_MOST_STEPS;
    if (!self->is_unfit) self->chain->steps[self->chain->step_count++] = step;
}

static void emit(builder *self, bxi_chain_action action, int source) {
    add_step(self, (bxi_chain_step){.action = (uint8_t)action, .operands = {(uint8_t)source}});
}

static int number_source(builder *self, float number) {
    return add_source(self,
                      (bxi_chain_source){.kind = BXI_FROM_NUMBER, .size = sizeof number, .number = number});
}

static int array_source(builder *self, int array, bx_dtype dtype) {
    return add_source(self, (bxi_chain_source){.kind = BXI_FROM_ARRAY,
                                               .index = (uint8_t)array,
                                               .size = (uint8_t)bxi_element_size(dtype)});
}

static int take_temporary(builder *self) {
    int index = __builtin_ctz(~self->busy_temporaries);
    self->is_unfit |= index >= BXI_CHAIN_MOST_TEMPORARIES;
    if (self->is_unfit) return 0;
    self->busy_temporaries |= 1U << index;
    if (self->temporaries[index] == NOWHERE)
        self->temporaries[index] = (int8_t)add_source(
            self,
            (bxi_chain_source){.kind = BXI_FROM_TEMPORARY, .index = (uint8_t)index, .size = sizeof(float)});
    return self->temporaries[index];
}

static void note_use(builder *self, int index) {
    if (--self->uses[index] || self->source_of[index] == NOWHERE) return;
    const bxi_chain_source *source = &self->chain->sources[self->source_of[index]];
    if (source->kind == BXI_FROM_TEMPORARY) self->busy_temporaries &= ~(1U << source->index);
}

static void save_held(builder *self) {
    if (self->held == NOWHERE || !self->uses[self->held] || self->source_of[self->held] != NOWHERE) return;
    self->source_of[self->held] = (int8_t)take_temporary(self);
    emit(self, BXI_STEP_STORE_WORDS, self->source_of[self->held]);
}

/* Makes room in the accumulator, and then uses the register there. */
static void fetch(builder *self, int index) {
    if (self->held != index) {
        save_held(self);
        emit(self, BXI_STEP_LOAD_WORDS, self->source_of[index]);
        self->held = index;
    }
    note_use(self, index);
    save_held(self);
}

static bx_dtype dtype_of(const builder *self, int index) {
    return (bx_dtype)self->plan->registers[index].dtype;
}

/* Whether the register is a float scalar that is not NaN. */
static bool is_number(const builder *self, int index, float *number) {
    if (self->code[index].opcode != BXI_SCALAR || dtype_of(self, index) != BX_F32) return false;
    *number = (float)self->plan->loop->scalars[self->code[index].operands[0]].real;
    return !isnan(*number);
}

/* Whether a float register holds nothing that bf16 cannot. */
static bool is_bf16(const builder *self, int index) {
    const bxi_instruction *instruction = &self->code[index];
    float number = 0;
    if (is_number(self, index, &number)) return bxi_bf16_to_float(bxi_float_to_bf16(number)) == number;
    if (instruction->opcode == BXI_MAXIMUM || instruction->opcode == BXI_MINIMUM)
        return self->code[instruction->operands[1]].opcode == BXI_SCALAR &&
               is_bf16(self, instruction->operands[1]) && is_bf16(self, instruction->operands[0]);
    return (instruction->opcode == BXI_LOAD || instruction->opcode == BXI_CAST) &&
           instruction->dtype == BX_BF16;
}

/* If the last steps round and perhaps add a whole number, they go, and that number's source is given. */
static int take_back_rounding(builder *self) {
    bxi_chain *chain = self->chain;
    const bxi_chain_step *last = &chain->steps[chain->step_count - 1];
    if (last->action == BXI_STEP_ROUND) {
        chain->step_count--;
        return number_source(self, 0);
    }
    const bxi_chain_source *added = &chain->sources[last->operands[0]];
    if (last->action != BXI_STEP_ADD || last[-1].action != BXI_STEP_ROUND || added->kind != BXI_FROM_NUMBER ||
        !(fabsf(added->number) <= UINT8_MAX) || added->number != truncf(added->number))
        return NOWHERE;
    chain->step_count -= 2;
    return last->operands[0];
}

/* Converts the accumulator, which holds that register, to `dtype`'s values in its compute dtype. */
static void convert(builder *self, int index, bx_dtype dtype) {
    bx_dtype from = dtype_of(self, index);
    if (self->is_unfit || from == dtype) return;
    bxi_chain_step *last = &self->chain->steps[self->chain->step_count - 1];
    if (from == BX_I32 && (dtype == BX_F32 || dtype == BX_BF16)) {
        const bxi_chain_source *source = &self->chain->sources[last->operands[0]];
        if (last->action == BXI_STEP_LOAD_WORDS && source->kind == BXI_FROM_ARRAY &&
            self->plan->registers[index].transient)
            last->action = BXI_STEP_LOAD_AS_FLOAT;
        else
            emit(self, BXI_STEP_TO_FLOAT, 0);
        if (dtype == BX_BF16) emit(self, BXI_STEP_TO_BF16, 0);
    } else if (from == BX_F32 && dtype == BX_BF16) {
        if (!is_bf16(self, index)) emit(self, BXI_STEP_TO_BF16, 0);
    } else if (from == BX_F32 && dtype == BX_U8) {
        int zero = take_back_rounding(self);
        emit(self, zero == NOWHERE ? BXI_STEP_TO_U8 : BXI_STEP_NEAREST_U8, zero == NOWHERE ? 0 : zero);
    } else {
        self->is_unfit |= from != BX_F32 || dtype != BX_I8;
        emit(self, BXI_STEP_TO_I8, 0);
    }
}

/* ---- Instructions ---- */

static void add_load(builder *self, int index) {
    const bxi_loop_plan *plan = self->plan;
    int input = self->code[index].operands[0];
    bx_dtype dtype = plan->launch->in[input].dtype;
    bool rounds = input == plan->link && plan->has_wide_link && dtype == BX_BF16;
    int source = array_source(self, input, rounds ? BX_F32 : dtype);
    self->is_unfit |= plan->nest.strides[input][plan->x] != 1;
    if (dtype == dtype_of(self, index)) {
        self->source_of[index] = (int8_t)source;
        return;
    }
    self->is_unfit |= dtype != BX_U8 && dtype != BX_I8 && dtype != BX_BF16;
    save_held(self);
    if (dtype == BX_BF16)
        emit(self, rounds ? BXI_STEP_LOAD_WORDS : BXI_STEP_LOAD_BF16, source);
    else
        emit(self, dtype == BX_U8 ? BXI_STEP_LOAD_U8 : BXI_STEP_LOAD_I8, source);
    if (rounds) emit(self, BXI_STEP_TO_BF16, 0);
    self->held = index;
}

static bool add_unary(builder *self, const bxi_instruction *instruction) {
    static const bxi_chain_action actions[BXI_OPCODE_COUNT] = {[BXI_NEG] = BXI_STEP_NEG,
                                                               [BXI_ABS] = BXI_STEP_ABS,
                                                               [BXI_EXP] = BXI_STEP_EXP,
                                                               [BXI_ROUND] = BXI_STEP_ROUND};
    if (!actions[instruction->opcode]) return false;
    fetch(self, instruction->operands[0]);
    emit(self, actions[instruction->opcode], 0);
    return true;
}

static bool add_binary(builder *self, const bxi_instruction *instruction) {
    /* By the side that the accumulator is on. */
    static const bxi_chain_action actions[BXI_OPCODE_COUNT][2] = {
        [BXI_ADD] = {BXI_STEP_ADD, BXI_STEP_ADD},
        [BXI_SUB] = {BXI_STEP_SUB, BXI_STEP_SUB_FROM},
        [BXI_MUL] = {BXI_STEP_MUL, BXI_STEP_MUL},
        [BXI_DIV] = {BXI_STEP_DIV, BXI_STEP_DIV_INTO},
        [BXI_MAXIMUM] = {BXI_STEP_AT_LEAST, BXI_STEP_AT_LEAST},
        [BXI_MINIMUM] = {BXI_STEP_AT_MOST, BXI_STEP_AT_MOST}};
    const uint8_t *operands = instruction->operands;
    int side = self->held == operands[1] || !self->plan->registers[operands[0]].transient,
        other = operands[!side];
    bxi_chain_action action = actions[instruction->opcode][side];
    bool is_bound = action == BXI_STEP_AT_LEAST || action == BXI_STEP_AT_MOST;
    if (!action || (is_bound && !is_number(self, other, &(float){0}))) return false;
    fetch(self, operands[side]);
    emit(self, action, self->source_of[other]);
    note_use(self, other);
    return true;
}

static void add_map(builder *self, int index) {
    const bxi_instruction *instruction = &self->code[index];
    int arity = self->plan->registers[index].arity;
    save_held(self);
    bxi_chain_step step = {.action = BXI_STEP_MAP,
                           .arity = (uint8_t)arity,
                           .operands = {(uint8_t)take_temporary(self)},
                           .map = bxi_map_for(self->plan->primitives, instruction->opcode,
                                              dtype_of(self, instruction->operands[arity - 1]))};
    for (int k = 0; k < arity; k++) step.operands[k + 1] = (uint8_t)self->source_of[instruction->operands[k]];
    for (int k = 0; k < arity; k++) note_use(self, instruction->operands[k]);
    self->source_of[index] = (int8_t)step.operands[0];
    /* A map needs an operand that varies along its rows. */
    bool varies = false;
    for (int k = 0; k < arity; k++) varies |= self->plan->registers[instruction->operands[k]].transient;
    self->is_unfit |= !step.map || !varies;
    add_step(self, step);
}

static void add_instruction(builder *self, int index) {
    const bxi_instruction *instruction = &self->code[index];
    if (instruction->opcode == BXI_LOAD) {
        add_load(self, index);
        return;
    }
    int arity = self->plan->registers[index].arity, first = instruction->operands[0];
    bool of_floats = dtype_of(self, first) == BX_F32;
    if (instruction->opcode == BXI_CAST) {
        fetch(self, first);
        convert(self, first, (bx_dtype)instruction->dtype);
    } else if (!of_floats || !(arity == 1 ? add_unary(self, instruction) : add_binary(self, instruction))) {
        add_map(self, index);
    }
    self->held = index;
}

/* What does not vary over the whole tile is an operand from memory. Sources are read where they are. */
static void add_outsider(builder *self, int index) {
    bxi_loop_plan *plan = self->plan;
    const bxi_instruction *instruction = &self->code[index];
    int slot = instruction->operands[0];
    if (instruction->opcode == BXI_SCALAR) {
        bxi_chain_source source = {.kind = BXI_FROM_NUMBER, .size = sizeof(float)};
        int32_t whole = (int32_t)plan->loop->scalars[slot].integer;
        source.number = dtype_of(self, index) == BX_F32 ? (float)plan->loop->scalars[slot].real
                                                        : bxi_bits_float((uint32_t)whole);
        self->source_of[index] = (int8_t)add_source(self, source);
    } else if (instruction->opcode == BXI_LOAD && plan->launch->in[slot].dtype == dtype_of(self, index) &&
               (uint64_t)plan->nest.strides[slot][plan->x] <= 1) {
        self->source_of[index] = (int8_t)array_source(self, slot, dtype_of(self, index));
    } else {
        self->source_of[index] = (int8_t)add_source(
            self,
            (bxi_chain_source){.kind = BXI_FROM_REGISTER, .index = (uint8_t)index, .size = sizeof(float)});
    }
}

static void add_store(builder *self, int output) {
    const bxi_loop_plan *plan = self->plan;
    int result = plan->loop->program.results[output], array = plan->launch->in_count + output;
    bx_dtype dtype = plan->launch->out[output].dtype;
    size_t size = bxi_element_size(dtype);
    self->is_unfit |= plan->nest.strides[array][plan->x] != 1;
    fetch(self, result);
    bool wraps = dtype_of(self, result) == BX_I32 && (dtype == BX_U8 || dtype == BX_I8);
    if (!wraps) convert(self, result, dtype);
    if (!wraps && dtype != dtype_of(self, result)) self->held = NOWHERE;
    emit(self,
         size == 1   ? BXI_STEP_STORE_BYTES
         : size == 2 ? BXI_STEP_STORE_BF16
                     : BXI_STEP_STORE_WORDS,
         array_source(self, array, dtype));
}

/* ---- The whole ---- */

/* Counts the uses by the chain. False if a register that it touches is no word. */
static bool count_uses(builder *self) {
    const bxi_loop_plan *plan = self->plan;
    memset(self->uses, 0, (size_t)self->length);
    for (int j = 0; j < plan->launch->out_count; j++) self->uses[plan->loop->program.results[j]]++;
    for (int i = self->length - 1; i >= 0; i--) {
        const bxi_loop_register *reg = &plan->registers[i];
        if (bxi_opcode_is_reduction(self->code[i].opcode) ||
            (self->uses[i] && bxi_element_size(reg->dtype) != sizeof(float)))
            return false;
        for (int k = 0; reg->transient && self->uses[i] && k < reg->arity; k++)
            self->uses[self->code[i].operands[k]]++;
    }
    return true;
}

/* An input that is stored as it is, among other outputs, might be overwritten before it is read. */
static bool stores_an_input(const builder *self) {
    const bxi_loop_plan *plan = self->plan;
    for (int j = 1; j < plan->launch->out_count; j++) {
        const bxi_instruction *result = &self->code[plan->loop->program.results[j]];
        if (result->opcode == BXI_LOAD && result->operands[0] != plan->link) return true;
    }
    return false;
}

/* Leaves the interpreter those registers that the chain reads from it, and what they are made from. */
static void mark_chained(const builder *self) {
    bxi_loop_register *registers = self->plan->registers;
    for (int i = 0; i < self->length; i++) registers[i].chained = true;
    for (int k = 0; k < self->chain->source_count; k++)
        if (self->chain->sources[k].kind == BXI_FROM_REGISTER)
            registers[self->chain->sources[k].index].chained = false;
    for (int i = self->length - 1; i >= 0; i--)
        for (int k = 0; !registers[i].chained && k < registers[i].arity; k++)
            registers[self->code[i].operands[k]].chained = false;
}

void bxi_chain_build(bxi_loop_plan *plan) {
    bxi_chain *chain = &plan->chain;
    builder self;
    self.plan = plan;
    self.chain = chain;
    self.code = plan->loop->program.code;
    self.length = plan->loop->program.length;
    chain->machine = NULL;
    if (!bxi_cpu_chain_machine() || plan->nest.reduced || plan->nest.dims[plan->x] < LEAST_WIDTH ||
        !count_uses(&self) || stores_an_input(&self))
        return;
    self.is_unfit = false;
    self.held = NOWHERE;
    self.busy_temporaries = 0;
    chain->step_count = chain->source_count = 0;
    memset(self.source_of, NOWHERE, (size_t)self.length);
    memset(self.temporaries, NOWHERE, sizeof self.temporaries);
    for (int i = 0; i < self.length && !self.is_unfit; i++)
        if (self.uses[i]) (plan->registers[i].transient ? add_instruction : add_outsider)(&self, i);
    for (int j = 0; j < plan->launch->out_count && !self.is_unfit; j++) add_store(&self, j);
    if (self.is_unfit) return;
    chain->machine = bxi_cpu_chain_machine();
    mark_chained(&self);
}
