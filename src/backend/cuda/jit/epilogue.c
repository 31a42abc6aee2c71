#include "backend/cuda/jit/epilogue.h"

#include "backend/cuda/jit/expression.h"

static bool reads_input(const bxi_instruction *instruction) {
    return instruction->opcode == BXI_LOAD || instruction->opcode == BXI_INDEX;
}

static bool fits_arguments(const bxi_program *program, int cut) {
    bool is_needed[BXI_LOOP_MAX_INSTRUCTIONS] = {false};
    bxi_mark_sources(program, cut, is_needed);
    int inputs = 0, scalars = 0;
    for (int i = BXI_CUT_NOTHING + 1; i <= cut; i++) {
        inputs += is_needed[i] && reads_input(&program->code[i]);
        scalars += is_needed[i] && program->code[i].opcode == BXI_SCALAR;
    }
    return inputs <= BXI_CUDA_EPILOGUE_INPUTS && scalars <= BXI_CUDA_EPILOGUE_SCALARS;
}

int bxi_cuda_embeddable_cut(const bxi_stage *epilogue) {
    if (!epilogue->loop || epilogue->loop->shape.rank > BXI_CUDA_EPILOGUE_RANK) return BXI_CUT_NOTHING;
    int cut = bxi_last_cut(epilogue, BXI_CUT_EVERYTHING);
    while (!fits_arguments(&epilogue->loop->program, cut)) cut = bxi_last_cut(epilogue, cut);
    return cut;
}

bool bxi_cuda_embed_epilogue(bxi_embedded_epilogue *embedded, bxi_cuda_epilogue_arguments *arguments,
                             const bxi_stage *epilogue, int cut, int pack_axis, int width) {
    embedded->is_present = true;
    if (cut == BXI_CUT_NOTHING) return false;
    bxi_stage_launch head;
    bxi_launch_up_to_cut(&head, epilogue, cut);
    const bxi_program *program = &head.loop.program;
    memcpy(&embedded->program, program, bxi_program_size(program));
    embedded->zero_scalars = bxi_find_zero_scalars(&head.loop);
    embedded->pack_axis = (uint8_t)pack_axis;
    for (int i = 0, scalars = 0; i < program->length; i++)
        if (program->code[i].opcode == BXI_SCALAR)
            arguments->scalars[scalars++] =
                bxi_cuda_scalar_of(head.loop.scalars[program->code[i].operands[0]], program->code[i].dtype);

    bool wide = false;
    for (int side = 0; side < head.launch.in_count - 1; side++) {
        const bxi_array *input = &head.in[1 + side];
        int64_t strides[BX_MAX_RANK] = {0};
        for (int axis = 0; axis < input->shape.rank; axis++) {
            arguments->inputs[side].strides[axis] = strides[axis] =
                input->shape.dims[axis] > 1 ? input->strides[axis] : 0;
            embedded->inputs[side].axes |= (uint8_t)((strides[axis] != 0) << axis);
        }
        arguments->inputs[side].origin = input->storage ? (long long)bxi_cuda_address(input) : input->offset;
        bool packs = bxi_cuda_packs(input, strides, input->shape.rank, pack_axis, width);
        embedded->inputs[side].access = packs                ? BXI_ACCESS_PACKED
                                        : strides[pack_axis] ? BXI_ACCESS_STRIDED
                                                             : BXI_ACCESS_SAME;
        wide |= bxi_cuda_is_wide(input);
    }
    return wide;
}

/* Defines xi, whose element v is what instruction i reads for sum v. */
static void write_input(bxi_text *source, const bxi_embedded_epilogue *embedded, int i) {
    const bxi_instruction *instruction = &embedded->program.code[i];
    int side = instruction->operands[0] - 1;
    bxi_text_printf(source, "const auto &input%d = args.inputs[%d];\nconst Offset offset%d = 0", i, side, i);
    for (int axis = 0; axis < BXI_CUDA_EPILOGUE_RANK; axis++)
        if (bxi_has_axis(embedded->inputs[side].axes, axis))
            bxi_text_printf(source, " + at[%d] * (Offset)input%d.strides[%d]", axis, i, axis);
    bxi_text_printf(source, ", step%d = (Offset)input%d.strides[%d];\n", i, i, embedded->pack_axis);
    if (instruction->opcode == BXI_INDEX)
        bxi_text_printf(source, "i64 x%d[N]; EACH(v, N) x%d[v] = input%d.origin + offset%d + v * step%d;\n",
                        i, i, i, i, i);
    else
        bxi_text_printf(
            source, "const auto x%d = load<N, %d>((const %s *)input%d.origin + offset%d, step%d);\n", i,
            embedded->inputs[side].access, bxi_cuda_type_name((bx_dtype)instruction->dtype), i, i, i);
}

static void write_body(bxi_text *source, const bxi_embedded_epilogue *embedded) {
    const bxi_program *program = &embedded->program;
    bxi_expressions expressions;
    bxi_expressions_init(&expressions, program, embedded->zero_scalars, true);
    for (int i = 1; i < program->length; i++)
        if (reads_input(&program->code[i])) write_input(source, embedded, i);
    bxi_text_printf(source, "EACH(v, N) {\nSum r0 = sums[v];\n");
    for (int i = 1; i < program->length; i++) {
        bxi_text_printf(source, "%s r%d; ", bxi_register_type(&expressions, i), i);
        if (reads_input(&program->code[i]))
            bxi_text_printf(source, "r%d = x%d[v];\n", i, i);
        else
            bxi_print_expression(source, &expressions, i);
    }
    bxi_text_printf(source, "sums[v] = r%d;\n}\n", program->results[0]);
}

void bxi_cuda_write_epilogue(bxi_text *source, const bxi_embedded_epilogue *embedded) {
    if (!embedded->is_present) return;
    bool reads_inputs = false;
    for (int i = 1; i < embedded->program.length; i++)
        reads_inputs |= reads_input(&embedded->program.code[i]);
    bxi_text_printf(source, "constexpr bool EPILOGUE_READS_INPUTS = %d;\n", reads_inputs);
    bxi_text_printf(
        source, "template <class Offset, class Sum, int N> void finish_sums(Sum (&sums)[N], "
                "const bxi_cuda_epilogue_arguments &args, const Offset (&at)[BXI_CUDA_EPILOGUE_RANK]) {\n");
    if (embedded->program.length > 0) write_body(source, embedded);
    bxi_text_printf(source, "}\n");
}
