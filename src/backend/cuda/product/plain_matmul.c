/* Matmul as plain sums, in a loop over [batch, m, n, k] that ends with the epilogue. */
#include "backend/cuda/jit/template.h"
#include "backend/cuda/kernels.h"
#include "backend/cuda/product/trial.h"

#include "backend/cuda/product/plain_matmul_shared.h"

enum {
    TINY_PRODUCT = 1 << 15, /* multiplications, which take less time than a call of cuBLAS */
    TERMS_AXIS = 3,
    OWN_INPUTS = 3,
    OWN_INSTRUCTIONS = 6,
};

static bool can_append(const bxi_product *matmul, int cut) {
    bxi_stage_launch head;
    bxi_launch_up_to_cut(&head, &matmul->epilogue, cut);
    bool fits = head.launch.in_count + OWN_INPUTS <= BXI_LOOP_MAX_INPUTS &&
                head.loop.program.length + OWN_INSTRUCTIONS <= BXI_LOOP_MAX_INSTRUCTIONS;
    for (int i = 1; fits && i < head.launch.in_count; i++)
        fits = bxi_cuda_view_as_result(matmul, &head.in[i], &(bxi_array){0});
    return fits;
}

static bxi_cuda_fit fit(const bxi_gpu *gpu, const bxi_product *product, int *cut) {
    (void)gpu;
    if (product->kernel != BXI_KERNEL_MATMUL) return BXI_FIT_NONE;
    *cut = bxi_last_cut(&product->epilogue, BXI_CUT_EVERYTHING);
    while (*cut != BXI_CUT_NOTHING && !can_append(product, *cut))
        *cut = bxi_last_cut(&product->epilogue, *cut);
    const bxi_array *a = &product->arrays[BXI_ROLE_LEFT], *b = &product->arrays[BXI_ROLE_RIGHT];
    /* A vector's dot products with contiguous rows only stream them, which a loop does faster than cuBLAS. */
    bool streams =
        (a->shape.dims[1] == 1 && b->strides[1] == 1) || (b->shape.dims[2] == 1 && a->strides[2] == 1);
    return streams || bxi_product_multiplications(product) <= TINY_PRODUCT ? BXI_FIT_BEST
                                                                           : BXI_FIT_LAST_RESORT;
}

/* These two give a register. */
static uint8_t emit(bxi_stage_launch *sums, bxi_instruction instruction) {
    sums->loop.program.code[sums->loop.program.length] = instruction;
    return sums->loop.program.length++;
}

static uint8_t emit_input(bxi_stage_launch *sums, const bxi_array *array, const int64_t strides[4]) {
    bxi_array *input = &sums->in[sums->launch.in_count];
    *input = *array;
    input->shape = sums->loop.shape;
    memcpy(input->strides, strides, 4 * sizeof *strides);
    return emit(sums, (bxi_instruction){array->storage ? BXI_LOAD : BXI_INDEX,
                                        (uint8_t)array->dtype,
                                        {(uint8_t)sums->launch.in_count++}});
}

static uint8_t emit_epilogue(bxi_stage_launch *sums, const bxi_product *matmul, int cut, uint8_t sum) {
    bxi_stage_launch head;
    bxi_launch_up_to_cut(&head, &matmul->epilogue, cut);
    memcpy(sums->loop.scalars, head.loop.scalars, sizeof head.loop.scalars);
    uint8_t moved_to[BXI_LOOP_MAX_INSTRUCTIONS] = {sum};
    for (int i = 1; i < head.loop.program.length; i++) {
        bxi_instruction instruction = head.loop.program.code[i];
        if (instruction.opcode == BXI_LOAD || instruction.opcode == BXI_INDEX) {
            bxi_array side;
            bxi_cuda_view_as_result(matmul, &head.in[instruction.operands[0]], &side);
            side.strides[TERMS_AXIS] = 0;
            moved_to[i] = emit_input(sums, &side, side.strides);
            continue;
        }
        for (int k = 0; k < bxi_opcode_arity(instruction.opcode); k++)
            instruction.operands[k] = moved_to[instruction.operands[k]];
        moved_to[i] = emit(sums, instruction);
    }
    return moved_to[head.loop.program.results[0]];
}

static bx_status run(bxi_launcher *launcher, const bxi_product *matmul, const bxi_cuda_candidate *candidate) {
    const bxi_array *a = &matmul->arrays[BXI_ROLE_LEFT], *b = &matmul->arrays[BXI_ROLE_RIGHT],
                    *bias = bxi_product_array(matmul, BXI_ROLE_BIAS),
                    *result = &matmul->arrays[BXI_ROLE_RESULT];
    const int64_t *sizes = result->shape.dims;
    bxi_stage_launch sums;
    sums.loop = (bxi_loop){.shape = {4, {sizes[0], sizes[1], sizes[2], a->shape.dims[2]}},
                           .reduced = 1U << TERMS_AXIS,
                           .program.row_outputs = 1};
    sums.launch = (bxi_launch){.attrs = &sums.loop, .in = sums.in, .out = sums.out, .out_count = 1};
    sums.out[0] = *result;
    sums.out[0].shape = sums.loop.shape;
    sums.out[0].strides[TERMS_AXIS] = 0;

    uint8_t dtype = (uint8_t)result->dtype;
    uint8_t left = emit_input(&sums, a, (const int64_t[]){a->strides[0], a->strides[1], 0, a->strides[2]});
    uint8_t right = emit_input(&sums, b, (const int64_t[]){b->strides[0], 0, b->strides[2], b->strides[1]});
    uint8_t term = emit(&sums, (bxi_instruction){BXI_MUL, dtype, {left, right}});
    uint8_t value = emit(&sums, (bxi_instruction){BXI_REDUCE_SUM, dtype, {term}});
    if (bias) {
        uint8_t added = emit_input(&sums, bias, (const int64_t[]){0, 0, bias->strides[0], 0});
        value = emit(&sums, (bxi_instruction){BXI_ADD, dtype, {value, added}});
    }
    if (candidate->cut != BXI_CUT_NOTHING) value = emit_epilogue(&sums, matmul, candidate->cut, value);
    sums.loop.program.results[0] = value;
    return bxi_cuda_loop(launcher, &sums.launch);
}

const bxi_cuda_method bxi_cuda_plain_matmul = {.name = "plain matmul", .fit = fit, .run = run};

bx_status bxi_cuda_sample_matmul(bxi_launcher *launcher, const bxi_product *matmul,
                                 bxi_cuda_samples samples) {
    const bxi_array *a = &matmul->arrays[BXI_ROLE_LEFT], *b = &matmul->arrays[BXI_ROLE_RIGHT],
                    *bias = &matmul->arrays[BXI_ROLE_BIAS], *result = &matmul->arrays[BXI_ROLE_RESULT];
    bxi_cuda_matmul_sample_arguments arguments = {.a = bxi_array_data(a),
                                                  .b = bxi_array_data(b),
                                                  .bias = bxi_array_data(bias),
                                                  .result = bxi_array_data(result),
                                                  .batch = result->shape.dims[0],
                                                  .m = result->shape.dims[1],
                                                  .n = result->shape.dims[2],
                                                  .k = a->shape.dims[2],
                                                  .bias_stride = bias->strides[0],
                                                  .samples = samples};
    memcpy(arguments.a_strides, a->strides, sizeof arguments.a_strides);
    memcpy(arguments.b_strides, b->strides, sizeof arguments.b_strides);
    bxi_cuda_template kernel = {.name = "sample_matmul",
                                .sources = {bxi_cuda_trial_shared_text, bxi_cuda_trial_text,
                                            bxi_cuda_plain_matmul_shared_text, bxi_cuda_plain_matmul_text},
                                .dtype = result->dtype};
    bxi_cuda_grid grid = {.blocks = samples.count, .x = BXI_CUDA_BLOCK, .y = 1};
    return bxi_cuda_run_template(launcher, &kernel, grid, &arguments);
}
