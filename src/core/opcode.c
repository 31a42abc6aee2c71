#include "core/opcode.h"

#define ARITY(name, arity, expression) [BXI_##name] = (arity),

static const unsigned char float_arities[BXI_OPCODE_COUNT] = {BXI_FLOAT_ROWS(ARITY)
                                                                  BXI_COMPARISON_ROWS(ARITY)};
static const unsigned char integer_arities[BXI_OPCODE_COUNT] = {BXI_INTEGER_ROWS(ARITY)};

int bxi_opcode_arity(bxi_opcode opcode) {
    if (opcode == BXI_CAST || bxi_opcode_is_reduction(opcode)) return 1;
    if (opcode == BXI_WHERE || opcode == BXI_PHILOX || opcode == BXI_QUICK_DRAW) return 3;
    return float_arities[opcode] ? float_arities[opcode] : integer_arities[opcode];
}
