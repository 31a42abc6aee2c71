#include "backend/cuda/product/method.h"

#include "backend/cuda/kernels.h"

enum {
    /* Instructions. A longer epilogue may cost a kernel more, in registers, than a loop of its own would. */
    LONGEST_FREE_EPILOGUE = 6,
    BIAS_INSTRUCTIONS = 2,
};

/* ---- Offers ---- */

bool bxi_cuda_wants(const bxi_cuda_offers *offers, const char *name) {
    return !offers->is_done && (!offers->only || !strcmp(offers->only, name));
}

bx_status bxi_cuda_offer(bxi_cuda_offers *offers, bxi_cuda_candidate *candidate) {
    candidate->method = offers->method;
    return bxi_cuda_wants(offers, candidate->name) ? offers->take(offers, candidate) : BX_OK;
}

static bx_status offer_own_kernel(bxi_cuda_offers *offers, int cut) {
    if (cut != BXI_CUT_NOTHING)
        BXI_TRY(
            bxi_cuda_offer(offers, &(bxi_cuda_candidate){.name = "fused", .cut = cut, .is_trusted = true}));
    if (cut != BXI_CUT_NOTHING && cut <= LONGEST_FREE_EPILOGUE) return BX_OK;
    return bxi_cuda_offer(offers, &(bxi_cuda_candidate){.name = "bare", .is_trusted = true});
}

static bxi_cuda_fit fit_of(const bxi_cuda_method *method, const bxi_gpu *gpu, const bxi_product *product,
                           int *cut) {
    bool is_asked =
        (method->takes_bytes || !bxi_product_has_bytes(product)) && (method->takes_joins || !product->joins);
    return is_asked ? method->fit(gpu, product, cut) : BXI_FIT_NONE;
}

bx_status bxi_cuda_ask_methods(bxi_launcher *launcher, const bxi_cuda_method *const *methods,
                               const bxi_product *product, bxi_cuda_fit fit, bxi_cuda_offers *offers) {
    for (; *methods && !offers->is_done; methods++) {
        const bxi_cuda_method *method = offers->method = *methods;
        int cut = BXI_CUT_NOTHING;
        if (fit_of(method, launcher->gpu, product, &cut) != fit) continue;
        BXI_TRY(method->offer ? method->offer(launcher, product, offers) : offer_own_kernel(offers, cut));
    }
    return BX_OK;
}

bxi_cuda_fit bxi_cuda_best_fit(const bxi_gpu *gpu, const bxi_cuda_method *const *methods,
                               const bxi_product *product, int *cut) {
    bxi_cuda_fit best = BXI_FIT_NONE;
    *cut = BXI_CUT_NOTHING;
    for (; *methods; methods++) {
        int taken = BXI_CUT_NOTHING;
        bxi_cuda_fit fit = fit_of(*methods, gpu, product, &taken);
        if (fit > best || (fit == best && fit != BXI_FIT_NONE && taken > *cut)) *cut = taken;
        if (fit > best) best = fit;
    }
    return best;
}

/* ---- What a candidate leaves ---- */

static bool has_axes_of_link(const bxi_product *product) {
    const bxi_array *link = product->epilogue.in, *result = &product->arrays[BXI_ROLE_RESULT];
    return bxi_shape_equal(&link->shape, &result->shape) && bxi_array_same_strides(link, result);
}

bool bxi_cuda_view_as_result(const bxi_product *product, const bxi_array *side, bxi_array *view) {
    *view = *side;
    if (has_axes_of_link(product)) return true;
    /* A rewrite that changes the axes leaves a row-major result, in the link's own memory. */
    const bxi_array *link = product->epilogue.in;
    int order[BX_MAX_RANK];
    for (int axis = 0; axis < link->shape.rank; axis++) {
        int place = axis;
        for (; place > 0 && link->strides[order[place - 1]] < link->strides[axis]; place--)
            order[place] = order[place - 1];
        order[place] = axis;
    }
    bxi_array_permute(view, order);
    return bxi_array_reshape(view, &product->arrays[BXI_ROLE_RESULT].shape);
}

static bx_status finish_stage(bxi_launcher *launcher, const bxi_stage *epilogue, int cut,
                              const bxi_array *result) {
    bxi_stage_launch rest;
    return bxi_launch_after_cut(&rest, epilogue, cut, result) ? bxi_cuda_loop(launcher, &rest.launch) : BX_OK;
}

static uint8_t after_bias(uint8_t old_register) {
    return (uint8_t)(old_register + BIAS_INSTRUCTIONS);
}

/* Adds the bias and runs `epilogue`, which has the result's axes, in one loop. */
static bx_status finish_with_bias(bxi_launcher *launcher, const bxi_product *product,
                                  const bxi_stage *epilogue) {
    bxi_array in[BXI_LOOP_MAX_INPUTS], *bias = &in[epilogue->in_count];
    memcpy(in, epilogue->in, (size_t)epilogue->in_count * sizeof *in);
    *bias = product->arrays[BXI_ROLE_BIAS];
    bias->shape = epilogue->loop->shape;
    memset(bias->strides, 0, sizeof bias->strides);
    bias->strides[bxi_product_bias_axis(product)] = product->arrays[BXI_ROLE_BIAS].strides[0];

    bxi_loop loop = *epilogue->loop;
    bxi_program *program = &loop.program;
    for (int i = program->length - 1; i > 0; i--) {
        bxi_instruction *moved = &program->code[after_bias((uint8_t)i)];
        *moved = program->code[i];
        for (int k = 0; k < bxi_opcode_arity(moved->opcode); k++)
            moved->operands[k] = after_bias(moved->operands[k]);
    }
    program->code[1] = (bxi_instruction){BXI_LOAD, (uint8_t)bias->dtype, {(uint8_t)epilogue->in_count}};
    program->code[2] = (bxi_instruction){BXI_ADD, (uint8_t)bias->dtype, {0, 1}};
    program->length += BIAS_INSTRUCTIONS;
    for (int j = 0; j < epilogue->out_count; j++) program->results[j] = after_bias(program->results[j]);

    bxi_stage biased = *epilogue;
    biased.loop = &loop;
    biased.in = in;
    biased.in_count++;
    return finish_stage(launcher, &biased, BXI_CUT_NOTHING, &product->arrays[BXI_ROLE_RESULT]);
}

static bool has_room_for_bias(const bxi_product *product) {
    const bxi_stage *epilogue = &product->epilogue;
    return epilogue->loop && has_axes_of_link(product) && !bxi_reads_first_row(epilogue) &&
           epilogue->in_count < BXI_LOOP_MAX_INPUTS &&
           epilogue->loop->program.length + BIAS_INSTRUCTIONS <= BXI_LOOP_MAX_INSTRUCTIONS;
}

bx_status bxi_cuda_finish_candidate(bxi_launcher *launcher, const bxi_product *product,
                                    const bxi_cuda_candidate *candidate) {
    if (candidate->leaves_bias && bxi_product_array(product, BXI_ROLE_BIAS)) {
        if (has_room_for_bias(product)) return finish_with_bias(launcher, product, &product->epilogue);
        const bxi_array *result = &product->arrays[BXI_ROLE_RESULT];
        bxi_loop copy = {.shape = result->shape,
                         .program = {.length = 1, .code = {{BXI_LOAD, (uint8_t)result->dtype}}}};
        bxi_stage nothing_else = {.loop = &copy, .in = result, .in_count = 1, .out = result, .out_count = 1};
        BXI_TRY(finish_with_bias(launcher, product, &nothing_else));
    }
    return finish_stage(launcher, &product->epilogue, candidate->cut, &product->arrays[BXI_ROLE_RESULT]);
}

bx_status bxi_cuda_run_prologue(bxi_launcher *launcher, const bxi_product *product, bxi_role role) {
    bxi_stage_launch loop;
    bxi_launch_of_prologue(&loop, &product->prologues[role], &product->arrays[role]);
    return bxi_cuda_loop(launcher, &loop.launch);
}

bx_status bxi_cuda_run_candidate(bxi_launcher *launcher, const bxi_product *product,
                                 const bxi_cuda_candidate *candidate) {
    if (product->prologues[BXI_ROLE_LEFT].loop && !candidate->takes_prologue)
        BXI_TRY(bxi_cuda_run_prologue(launcher, product, BXI_ROLE_LEFT));
    BXI_TRY(candidate->method->run(launcher, product, candidate));
    return bxi_cuda_finish_candidate(launcher, product, candidate);
}
