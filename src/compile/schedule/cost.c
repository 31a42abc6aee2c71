#include "compile/schedule/cost.h"

#include "core/backend.h"

/* In simple instructions. */
static double effort_of(const bxi_instruction *instruction) {
    bxi_opcode opcode = instruction->opcode;
    if (opcode == BXI_SCALAR) return 0;
    if (opcode == BXI_PHILOX) return 100;
    if (opcode == BXI_QUICK_DRAW) return 9;
    if (opcode == BXI_DIV || opcode == BXI_SQRT || opcode == BXI_RSQRT || opcode == BXI_EXP_GAP) return 6;
    if ((opcode >= BXI_EXP && opcode <= BXI_ERF) || (opcode >= BXI_POW && opcode <= BXI_ATAN2)) return 20;
    return 1;
}

double bxi_loop_cost(bxi_draft *draft, bx_device device) {
    if (draft->out_count == 0) return 0;
    const bxi_backend_traits *traits = &bxi_backend_of(device)->traits;
    double cost = traits->launch_cost;
    for (int i = 0; i < draft->in_count + draft->out_count; i++)
        cost += bxi_array_distinct_bytes(bxi_draft_array(draft, i));

    const bxi_loop *loop = &draft->loop;
    double points = (double)bxi_shape_numel(&loop->shape), rows = 1;
    for (int axis = 0; axis < loop->shape.rank; axis++)
        if (!bxi_has_axis(loop->reduced, axis)) rows *= (double)loop->shape.dims[axis];
    bxi_loop_stages stages;
    bxi_draft_stages(draft, &stages);
    for (int i = 0; i < loop->program.length; i++) {
        const bxi_instruction *instruction = &loop->program.code[i];
        bool at_every_point = stages.varies[i] || bxi_opcode_is_reduction(instruction->opcode);
        cost += (at_every_point ? points : rows) * effort_of(instruction) * traits->instruction_cost;
    }
    return cost;
}
