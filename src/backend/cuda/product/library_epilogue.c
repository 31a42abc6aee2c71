#include "backend/cuda/product/library_epilogue.h"

#include "base/memory.h"
#include "base/scope.h"

#include <math.h>

enum {
    GELU_PROBES = 96
};

/* The register behind any roundings to the result's dtype, which a library may skip. */
static int before_rounding(const bxi_program *program, int i) {
    bx_dtype dtype = (bx_dtype)program->code[BXI_CUT_NOTHING].dtype;
    while (program->code[i].opcode == BXI_CAST &&
           (program->code[i].dtype == dtype || program->code[i].dtype == bxi_compute_dtype(dtype)))
        i = program->code[i].operands[0];
    return i;
}

/* If register i is the larger of zero and another, that one. Otherwise -1. */
static int operand_of_relu(const bxi_loop *loop, int i) {
    const bxi_instruction *code = loop->program.code;
    for (int k = 0; code[i].opcode == BXI_MAXIMUM && k < 2; k++) {
        const bxi_instruction *floor = &code[code[i].operands[k]];
        if (floor->opcode == BXI_SCALAR &&
            bxi_is_same_number(loop->scalars[floor->operands[0]], bxi_real_number(0)))
            return code[i].operands[1 - k];
    }
    return -1;
}

/* Whether register i is an analytic function of the link alone, which a few values then identify. */
static bool is_smooth(const bxi_program *program, int i) {
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false}, bends = false;
    bxi_mark_sources(program, i, is_needed);
    for (; i > BXI_CUT_NOTHING; i--) {
        bxi_opcode opcode = program->code[i].opcode;
        if (!is_needed[i]) continue;
        bends |= opcode == BXI_EXP || opcode == BXI_TANH;
        if (opcode != BXI_EXP && opcode != BXI_TANH && opcode != BXI_SCALAR && opcode != BXI_NEG &&
            opcode != BXI_ADD && opcode != BXI_SUB && opcode != BXI_MUL && opcode != BXI_DIV)
            return false;
    }
    return bends;
}

/* Goes by values, so that it does not matter how the formula is spelt. */
static bool is_gelu(const bxi_stage *epilogue, int i) {
    if (!is_smooth(&epilogue->loop->program, i)) return false;
    double points[GELU_PROBES], values[GELU_PROBES];
    for (int k = 0; k < GELU_PROBES; k++) {
        int step = k / 2;
        values[k] = points[k] = (float)((k % 2 ? -1 : 1) * exp2(step / 3.0 - 6));
    }
    bx_scope attempt = bxi_attempt_begin();
    bxi_evaluate_cut(epilogue, i, values, GELU_PROBES);
    bool matches = bxi_attempt_end(attempt, NULL, 0) == BX_OK;
    for (int k = 0; k < GELU_PROBES; k++) {
        double x = points[k], gelu = x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2;
        matches &= fabs(values[k] - gelu) <= 1e-6 * fabs(x);
    }
    return matches;
}

static bool lies_along(const bxi_array *array, int only_axis) {
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (axis != only_axis && array->shape.dims[axis] > 1 && array->strides[axis]) return false;
    return true;
}

/* Takes register i as the residual or the bias, if it is a load that can be one. */
static bool take_addend(bxi_library_epilogue *parts, const bxi_product *product, int i) {
    const bxi_instruction *load = &product->epilogue.loop->program.code[i];
    const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
    bxi_array side;
    if (i == BXI_CUT_NOTHING || load->opcode != BXI_LOAD || load->dtype != result->dtype ||
        !bxi_cuda_view_as_result(product, &product->epilogue.in[load->operands[0]], &side))
        return false;
    if (!parts->residual.dtype && bxi_array_same_strides(&side, result) &&
        bxi_cuda_address(&side) % BXI_CUDA_PACK_BYTES == 0) {
        parts->residual = side;
        return true;
    }
    int axis = bxi_product_bias_axis(product);
    if (parts->bias.dtype || !lies_along(&side, axis)) return false;
    parts->bias = side;
    parts->bias.shape = BX_SHAPE(side.shape.dims[axis]);
    parts->bias.strides[0] = side.strides[axis];
    return true;
}

/* Reads the program backwards from the cut. `trusts_gelu` is for a cut that is known to have the form. */
static bool match(bxi_library_epilogue *parts, const bxi_product *product, int cut, bool trusts_gelu) {
    *parts = (bxi_library_epilogue){.bias = product->arrays[BXI_ROLE_BIAS]};
    if (cut == BXI_CUT_NOTHING) return true;
    const bxi_loop *loop = product->epilogue.loop;
    const bxi_program *program = &loop->program;
    int i = before_rounding(program, cut);
    if (trusts_gelu ? is_smooth(program, i) : is_gelu(&product->epilogue, i)) {
        parts->activation = BXI_LIBRARY_GELU;
        return true;
    }
    if (operand_of_relu(loop, i) >= 0) {
        parts->activation = BXI_LIBRARY_RELU;
        i = before_rounding(program, operand_of_relu(loop, i));
    }
    while (program->code[i].opcode == BXI_ADD) {
        int first = before_rounding(program, program->code[i].operands[0]),
            second = before_rounding(program, program->code[i].operands[1]);
        if (take_addend(parts, product, second))
            i = first;
        else if (take_addend(parts, product, first))
            i = second;
        else
            return false;
    }
    return i == BXI_CUT_NOTHING;
}

int bxi_last_library_cut(const bxi_product *product, bxi_library_activation most) {
    int cut = BXI_CUT_EVERYTHING;
    bxi_library_epilogue parts;
    do cut = bxi_last_cut(&product->epilogue, cut);
    while (!match(&parts, product, cut, false) || parts.activation > most);
    return cut;
}

bxi_library_epilogue bxi_library_epilogue_at(const bxi_product *product, int cut) {
    bxi_library_epilogue parts;
    match(&parts, product, cut, true);
    return parts;
}
