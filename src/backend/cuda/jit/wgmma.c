#include "backend/cuda/jit/wgmma.h"

/* The operands of the inline assembly are the sums, then b, the two flags, a, and whether a is transposed. */
static void write_form(bxi_text *source, const char *type, int width, bool is_a_in_registers) {
    int sums = width / 2, b = sums, adds = b + 1, transposes = b + 2, a = b + 3;
    bxi_text_printf(source,
                    "template <int TRANSPOSES_B%s> void wgmma(f32 (&sums)[%d], %s, u64 b, bool adds) {\n",
                    is_a_in_registers ? "" : ", int TRANSPOSES_A = 0", sums,
                    is_a_in_registers ? "const u32 (&a)[4]" : "u64 a");
    bxi_text_printf(source, "asm volatile(\"{.reg .pred adds; setp.ne.b32 adds, %%%d, 0; ", adds);
    bxi_text_printf(source, "wgmma.mma_async.sync.aligned.m64n%dk16.f32.%s.%s {", width, type, type);
    for (int i = 0; i < sums; i++) bxi_text_printf(source, "%s%%%d", i ? ", " : "", i);
    if (is_a_in_registers)
        bxi_text_printf(source, "}, {%%%d, %%%d, %%%d, %%%d}, %%%d, adds, 1, 1, %%%d;}\" : ", a, a + 1, a + 2,
                        a + 3, b, transposes);
    else
        bxi_text_printf(source, "}, %%%d, %%%d, adds, 1, 1, %%%d, %%%d;}\" : ", a, b, a + 1, transposes);
    for (int i = 0; i < sums; i++) bxi_text_printf(source, "%s\"+f\"(sums[%d])", i ? ", " : "", i);
    bxi_text_printf(source, " : \"l\"(b), \"r\"((int)adds), \"n\"(TRANSPOSES_B), %s);\n}\n",
                    is_a_in_registers ? "\"r\"(a[0]), \"r\"(a[1]), \"r\"(a[2]), \"r\"(a[3])"
                                      : "\"l\"(a), \"n\"(TRANSPOSES_A)");
}

void bxi_cuda_write_wgmma(bxi_text *source, bx_dtype dtype, int width) {
    write_form(source, bx_dtype_name(dtype), width, false);
    write_form(source, bx_dtype_name(dtype), width, true);
}
