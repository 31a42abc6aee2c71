#include "compile/graph/literals.h"

#include "base/memory.h"
#include "compile/graph/rewrite.h"

static double value_of(bxi_variable *variable) {
    return bx_item(bxi_tensor_adopt(bxi_variable_current(variable)));
}

static bool is_literal(const bxi_graph_variable *used) {
    return used->variable->is_literal && !used->is_written;
}

static bxi_graph *with_constants(const bxi_graph *trace, bxi_literals *literals) {
    bx_tensor **constants = bxi_scope_tensors(trace->variable_count);
    for (size_t i = 0; constants && i < trace->variable_count && !bxi_failed(); i++) {
        const bxi_graph_variable *used = &trace->variables[i];
        if (!is_literal(used)) continue;
        bxi_literal *literal = &literals->items[literals->count++];
        literal->variable = i;
        literal->stamp = bxi_variable_stamp(used->variable);
        literal->value = value_of(used->variable);
        constants[i] =
            bxi_constant(bxi_real_number(literal->value), used->array.dtype, used->array.device, &BX_RANK0);
    }
    return bxi_failed() ? NULL : bxi_record_replay(&(bxi_replay){trace, .variables = constants});
}

bxi_graph *bxi_build_in_literals(bxi_graph *trace, bxi_literals *literals) {
    size_t count = 0;
    for (size_t i = 0; i < trace->variable_count; i++) count += is_literal(&trace->variables[i]);
    if (!count) return bxi_retain(trace);
    free(literals->items);
    *literals = (bxi_literals){.items = bxi_calloc(count, sizeof *literals->items)};
    return literals->items ? with_constants(trace, literals) : NULL;
}

bool bxi_literals_hold(const bxi_graph *trace, const bxi_literals *literals) {
    for (bxi_literal *literal = literals->items; literal && literal < literals->items + literals->count;
         literal++) {
        bxi_variable *variable = trace->variables[literal->variable].variable;
        uint64_t stamp = bxi_variable_stamp(variable);
        if (stamp == literal->stamp) continue;
        if (!bxi_is_same_number(bxi_real_number(value_of(variable)), bxi_real_number(literal->value)) ||
            bxi_failed())
            return false;
        literal->stamp = stamp;
    }
    return true;
}
