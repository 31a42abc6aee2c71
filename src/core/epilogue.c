#include "core/epilogue.h"

#include "base/error.h"
#include "core/backend.h"

#include <math.h>

bxi_epilogue_parts bxi_epilogue_of(const bxi_launch *launch) {
    bxi_epilogue epilogue = {0};
    if (launch->kernel == BXI_KERNEL_CONV)
        epilogue = ((const bxi_conv_attrs *)launch->attrs)->epilogue;
    else if (launch->kernel != BXI_KERNEL_MATMUL)
        return (bxi_epilogue_parts){0};
    else if (launch->attrs && launch->attrs_size >= sizeof epilogue)
        epilogue = *(const bxi_epilogue *)launch->attrs;
    int before_residual = launch->in_count - (epilogue.has_residual != 0);
    return (bxi_epilogue_parts){.bias = before_residual > 2 ? &launch->in[2] : NULL,
                                .residual = epilogue.has_residual ? &launch->in[before_residual] : NULL,
                                .activation = (bxi_activation)epilogue.activation};
}

static int emit(bxi_epilogue_loop *epilogue, bxi_opcode opcode, int a, int b) {
    bxi_program *program = &epilogue->loop.program;
    program->code[program->length] =
        (bxi_instruction){(uint8_t)opcode, (uint8_t)epilogue->launch.out->dtype, {(uint8_t)a, (uint8_t)b}};
    return program->length++;
}

static int emit_input(bxi_epilogue_loop *epilogue, const bxi_array *array) {
    int slot = epilogue->launch.in_count++;
    epilogue->in[slot] = *array;
    bxi_array_broadcast(&epilogue->in[slot], &epilogue->loop.shape);
    return emit(epilogue, BXI_LOAD, slot, 0);
}

static int emit_number(bxi_epilogue_loop *epilogue, int slot, double value) {
    epilogue->loop.scalars[slot] = bxi_real_number(value);
    return emit(epilogue, BXI_SCALAR, slot, 0);
}

/* (1 + tanh(u)) / 2 is 1 / (1 + exp(-2u)), which keeps its precision in the negative tail. */
static int emit_gelu(bxi_epilogue_loop *epilogue, int x) {
    double scale = -2 * sqrt(2 / M_PI);
    int square = emit(epilogue, BXI_MUL, x, x);
    int cubic = emit(epilogue, BXI_MUL, square, emit_number(epilogue, 0, scale * 0.044715));
    int slope = emit(epilogue, BXI_ADD, cubic, emit_number(epilogue, 1, scale));
    int power = emit(epilogue, BXI_EXP, emit(epilogue, BXI_MUL, slope, x), 0);
    return emit(epilogue, BXI_DIV, x, emit(epilogue, BXI_ADD, power, emit_number(epilogue, 2, 1)));
}

static int emit_clip(bxi_epilogue_loop *epilogue, int x, double high) {
    int rectified = emit(epilogue, BXI_MAXIMUM, x, emit_number(epilogue, 0, 0));
    return emit(epilogue, BXI_MINIMUM, rectified, emit_number(epilogue, 1, high));
}

static int emit_hardswish(bxi_epilogue_loop *epilogue, int x) {
    int sixth = emit(epilogue, BXI_MUL, x, emit_number(epilogue, 2, 1.0 / 6));
    int ramp = emit(epilogue, BXI_ADD, sixth, emit_number(epilogue, 3, 0.5));
    return emit(epilogue, BXI_MUL, x, emit_clip(epilogue, ramp, 1));
}

bool bxi_epilogue_loop_init(bxi_epilogue_loop *epilogue, const bxi_launch *product,
                            bxi_epilogue_parts parts) {
    if (!parts.bias && !parts.residual && !parts.activation) return false;
    epilogue->loop = (bxi_loop){.shape = product->out->shape};
    epilogue->launch = (bxi_launch){.kernel = BXI_KERNEL_LOOP,
                                    .device = product->device,
                                    .attrs = &epilogue->loop,
                                    .attrs_size = sizeof epilogue->loop,
                                    .in = epilogue->in,
                                    .out = product->out,
                                    .out_count = 1};
    int value = emit_input(epilogue, product->out);
    if (parts.bias) {
        bxi_array bias = *parts.bias;
        while (product->kernel == BXI_KERNEL_CONV && bias.shape.rank < product->out->shape.rank - 1)
            bias.shape.dims[bias.shape.rank++] = 1;
        value = emit(epilogue, BXI_ADD, value, emit_input(epilogue, &bias));
    }
    if (parts.residual) value = emit(epilogue, BXI_ADD, value, emit_input(epilogue, parts.residual));
    if (parts.activation == BXI_ACTIVATION_RELU)
        value = emit(epilogue, BXI_MAXIMUM, value, emit_number(epilogue, 0, 0));
    if (parts.activation == BXI_ACTIVATION_GELU_TANH) value = emit_gelu(epilogue, value);
    if (parts.activation == BXI_ACTIVATION_RELU6) value = emit_clip(epilogue, value, 6);
    if (parts.activation == BXI_ACTIVATION_HARDSWISH) value = emit_hardswish(epilogue, value);
    epilogue->loop.program.results[0] = (uint8_t)value;
    return true;
}

static bx_status run_in_turn(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch)) {
    bxi_epilogue_parts parts = bxi_epilogue_of(launch);
    parts.bias = NULL;
    bxi_epilogue_loop epilogue;
    if (!bxi_epilogue_loop_init(&epilogue, launch, parts)) return run(launch);

    bxi_launch bare = *launch;
    bxi_conv_attrs conv;
    bare.in_count -= parts.residual != NULL;
    if (launch->kernel == BXI_KERNEL_CONV) {
        conv = *(const bxi_conv_attrs *)launch->attrs;
        conv.epilogue = (bxi_epilogue){0};
        bare.attrs = &conv;
    } else {
        bare.attrs = NULL;
        bare.attrs_size = 0;
    }
    BXI_TRY(run(&bare));
    return bxi_backend_of(launch->device)->launch(&epilogue.launch);
}

bx_status bxi_run_then_epilogue(const bxi_launch *launch, bx_status (*run)(const bxi_launch *launch)) {
    const bxi_array *residual = bxi_epilogue_of(launch).residual;
    if (!residual || bxi_array_data(residual) != bxi_array_data(launch->out)) return run_in_turn(launch, run);
    bxi_array in[4], *saved = &in[launch->in_count - 1];
    memcpy(in, launch->in, (size_t)launch->in_count * sizeof *in);
    *saved = bxi_array_dense_like(residual->dtype, &residual->shape, residual);
    BXI_TRY(bxi_array_allocate(saved));
    bxi_launch apart = *launch;
    apart.in = in;
    bx_status status = bxi_array_copy(saved, residual);
    if (status == BX_OK) status = run_in_turn(&apart, run);
    bxi_array_release(saved);
    return status;
}
