#include "backend/cuda/jit/expression.h"

#include "backend/cuda/jit/launcher.h"

#include <stdio.h>

#define EXPRESSION(name, arity, expression) [BXI_##name] = #expression,
static const char *const float_expressions[BXI_OPCODE_COUNT] = {BXI_FLOAT_ROWS(EXPRESSION)
                                                                    BXI_COMPARISON_ROWS(EXPRESSION)};
static const char *const integer_expressions[BXI_OPCODE_COUNT] = {BXI_INTEGER_ROWS(EXPRESSION)
                                                                      BXI_COMPARISON_ROWS(EXPRESSION)};

uint32_t bxi_find_zero_scalars(const bxi_loop *loop) {
    uint32_t slots = 0;
    const bxi_instruction *code = loop->program.code;
    for (int i = 0; i < loop->program.length; i++) {
        if (code[i].opcode != BXI_MAXIMUM && code[i].opcode != BXI_WHERE) continue;
        for (int k = 0; k < bxi_opcode_arity(code[i].opcode); k++) {
            const bxi_instruction *operand = &code[code[i].operands[k]];
            if (operand->opcode == BXI_SCALAR && bxi_is_float(operand->dtype) &&
                bxi_is_same_number(loop->scalars[operand->operands[0]], bxi_real_number(0)))
                slots |= 1U << operand->operands[0];
        }
    }
    return slots;
}

static bx_dtype dtype_of(const bxi_expressions *self, int i) {
    return bxi_compute_dtype((bx_dtype)self->program->code[i].dtype);
}

static bool is_zero(const bxi_expressions *self, int i) {
    const bxi_instruction *instruction = &self->program->code[i];
    return instruction->opcode == BXI_SCALAR && self->zero_scalars >> instruction->operands[0] & 1U;
}

/* Fusing leaves many roundings that change nothing. Knowing which dtypes hold a register finds them. */
static unsigned exact_dtypes(const bxi_expressions *self, int i) {
    const bxi_instruction *instruction = &self->program->code[i];
    const uint8_t *operands = instruction->operands;
    const unsigned *exact_in = self->exact_in, own = 1U << instruction->dtype;
    switch (instruction->opcode) {
    case BXI_LOAD: return self->is_epilogue && i == 0 ? 0 : own;
    case BXI_SCALAR: return is_zero(self, i) ? ~0U : 0;
    case BXI_CAST:
        return instruction->dtype == dtype_of(self, operands[0]) ? own | exact_in[operands[0]] : own;
    case BXI_MAXIMUM:
    case BXI_MINIMUM: return exact_in[operands[0]] & exact_in[operands[1]];
    case BXI_WHERE: return exact_in[operands[1]] & exact_in[operands[2]];
    default: return 0;
    }
}

void bxi_expressions_init(bxi_expressions *expressions, const bxi_program *program, uint32_t zero_scalars,
                          bool is_epilogue) {
    *expressions =
        (bxi_expressions){.program = program, .zero_scalars = zero_scalars, .is_epilogue = is_epilogue};
    for (int i = 0; i < program->length; i++) expressions->exact_in[i] = exact_dtypes(expressions, i);
}

bxi_register_name bxi_register_name_of(const bxi_expressions *expressions, int i) {
    bxi_register_name name;
    const char *subscript = expressions->subscripts[i];
    (void)snprintf(name.text, sizeof name.text, "r%d%s", i, subscript ? subscript : "");
    return name;
}

const char *bxi_register_type(const bxi_expressions *expressions, int i) {
    return bxi_cuda_type_name(dtype_of(expressions, i));
}

#define NAME(i) bxi_register_name_of(self, (i)).text

static void print_table_row(bxi_text *text, const bxi_expressions *self, int i) {
    const bxi_instruction *instruction = &self->program->code[i];
    int first = instruction->operands[0];
    bool is_float = bxi_is_float(dtype_of(self, first));
    const char *expression = (is_float ? float_expressions : integer_expressions)[instruction->opcode];
    if (is_float && self->is_epilogue && instruction->opcode == BXI_MUL) expression = "rounded_product(a, b)";
    bxi_text_printf(text, "{ using T = %s; %sT a = %s", bxi_register_type(self, first),
                    is_float ? "" : "using U = Unsigned<T>; ", NAME(first));
    if (bxi_opcode_arity(instruction->opcode) > 1)
        bxi_text_printf(text, ", b = %s", NAME(instruction->operands[1]));
    bxi_text_printf(text, "; %s = %s; }\n", NAME(i), expression ? expression : "no_such_instruction");
}

static void print_scalar(bxi_text *text, const bxi_expressions *self, int i) {
    int ordinal = 0;
    for (int before = 0; before < i; before++) ordinal += self->program->code[before].opcode == BXI_SCALAR;
    if (is_zero(self, i))
        bxi_text_printf(text, "%s = 0;\n", NAME(i));
    else
        bxi_text_printf(text, "%s = args.scalars[%d].as_%s;\n", NAME(i), ordinal, bxi_register_type(self, i));
}

static void print_cast(bxi_text *text, const bxi_expressions *self, int i) {
    const bxi_instruction *instruction = &self->program->code[i];
    int source = instruction->operands[0];
    if (dtype_of(self, i) == dtype_of(self, source) && self->exact_in[source] >> instruction->dtype & 1U)
        bxi_text_printf(text, "%s = %s;\n", NAME(i), NAME(source));
    else
        bxi_text_printf(text, "%s = widen(narrow<%s>(%s));\n", NAME(i),
                        bxi_cuda_type_name((bx_dtype)instruction->dtype), NAME(source));
}

void bxi_print_expression(bxi_text *text, const bxi_expressions *expressions, int i) {
    const bxi_expressions *self = expressions;
    const bxi_instruction *instruction = &self->program->code[i];
    const uint8_t *operands = instruction->operands;
    switch (instruction->opcode) {
    case BXI_SCALAR: print_scalar(text, self, i); break;
    case BXI_CAST: print_cast(text, self, i); break;
    case BXI_WHERE:
        bxi_text_printf(text, "%s = %s ? %s : %s;\n", NAME(i), NAME(operands[0]), NAME(operands[1]),
                        NAME(operands[2]));
        break;
    case BXI_PHILOX:
    case BXI_QUICK_DRAW:
        bxi_text_printf(text, "%s = %s(%s, %s, %s);\n", NAME(i),
                        instruction->opcode == BXI_PHILOX ? "philox" : "quick_draw", NAME(operands[0]),
                        NAME(operands[1]), NAME(operands[2]));
        break;
    default: print_table_row(text, self, i);
    }
}
