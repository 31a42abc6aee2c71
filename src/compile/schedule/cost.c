#include "compile/schedule/cost.h"

typedef struct prices {
    double launch;
    double instruction; /* for one element */
} prices;

/* A GPU moves megabytes in the time of a launch, and computes almost for free; the CPU's interpreter does
 * neither. */
static const prices on_cpu = {.launch = 4e3, .instruction = 0.6},
                    on_gpu = {.launch = 4e6, .instruction = 0.05};

/* In simple instructions. */
static double effort_of(const bxi_instruction *instruction) {
    bxi_opcode opcode = instruction->opcode;
    if (opcode == BXI_SCALAR) return 0;
    if (opcode == BXI_PHILOX) return 100;
    if (opcode == BXI_DIV || opcode == BXI_SQRT || opcode == BXI_RSQRT) return 6;
    if ((opcode >= BXI_EXP && opcode <= BXI_ERF) || (opcode >= BXI_POW && opcode <= BXI_ATAN2)) return 20;
    return 1;
}

double bxi_loop_cost(bxi_draft *draft, bx_device device) {
    if (draft->out_count == 0) return 0;
    const prices *price = device.kind == BX_DEVICE_CPU ? &on_cpu : &on_gpu;
    double cost = price->launch;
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
        cost += (at_every_point ? points : rows) * effort_of(instruction) * price->instruction;
    }
    return cost;
}
