#include "backend/cuda/jit/wgmma.h"

#include "core/dtype.h"

typedef struct instruction {
    const char *suffix; /* its depth and types */
    const char *sum_type, *constraint;
    bool scales, transposes; /* it has operands for that */
} instruction;

static instruction instruction_for(bx_dtype dtype) {
    const instruction of_floats = {.sum_type = "f32", .constraint = "+f", .scales = true};
    instruction result =
        bxi_is_float(dtype) ? of_floats : (instruction){.sum_type = "i32", .constraint = "+r"};
    result.transposes = bx_dtype_size(dtype) == sizeof(uint16_t);
    switch (dtype) {
    case BX_F16: result.suffix = "k16.f32.f16.f16"; break;
    case BX_BF16: result.suffix = "k16.f32.bf16.bf16"; break;
    case BX_F32: result.suffix = "k8.f32.tf32.tf32"; break;
    case BX_U8: result.suffix = "k32.s32.u8.s8"; break;
    case BX_I8: result.suffix = "k32.s32.s8.s8"; break;
    default: result.suffix = "k32.f32.e4m3.e4m3";
    }
    return result;
}

/* The operands of the inline assembly are the sums, then b, the three flags, and a. */
static void write_form(bxi_text *source, instruction kind, int width, bool is_a_in_registers) {
    int sums = width / 2, b = sums, adds = b + 1, transposes_b = b + 2, transposes_a = b + 3, a = b + 4;
    bxi_text_printf(source,
                    "template <int TRANSPOSES_B, int TRANSPOSES_A = 0> "
                    "void wgmma(%s (&sums)[%d], %s, u64 b, bool adds) {\n",
                    kind.sum_type, sums, is_a_in_registers ? "const u32 (&a)[4]" : "u64 a");
    bxi_text_printf(source, "asm volatile(\"{.reg .pred adds; setp.ne.b32 adds, %%%d, 0; ", adds);
    bxi_text_printf(source, "wgmma.mma_async.sync.aligned.m64n%d%s {", width, kind.suffix);
    for (int i = 0; i < sums; i++) bxi_text_printf(source, "%s%%%d", i ? ", " : "", i);
    if (is_a_in_registers)
        bxi_text_printf(source, "}, {%%%d, %%%d, %%%d, %%%d}", a, a + 1, a + 2, a + 3);
    else
        bxi_text_printf(source, "}, %%%d", a);
    bxi_text_printf(source, ", %%%d, adds%s", b, kind.scales ? ", 1, 1" : "");
    if (kind.transposes && !is_a_in_registers) bxi_text_printf(source, ", %%%d", transposes_a);
    if (kind.transposes) bxi_text_printf(source, ", %%%d", transposes_b);
    bxi_text_printf(source, ";}\" : ");
    for (int i = 0; i < sums; i++)
        bxi_text_printf(source, "%s\"%s\"(sums[%d])", i ? ", " : "", kind.constraint, i);
    bxi_text_printf(source,
                    " : \"l\"(b), \"r\"((int)adds), \"n\"(TRANSPOSES_B), \"n\"(TRANSPOSES_A), %s);\n}\n",
                    is_a_in_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])" : "\"l\"(a)");
}

void bxi_cuda_write_wgmma(bxi_text *source, bx_dtype dtype, int width) {
    write_form(source, instruction_for(dtype), width, false);
    write_form(source, instruction_for(dtype), width, true);
}
