#include "backend/cuda/jit/template.h"

#include "backend/cuda/jit/wgmma.h"

#include <inttypes.h>

void bxi_cuda_set_number(bxi_cuda_template *kernel, const char *name, int64_t value) {
    for (int i = 0; i < BXI_CUDA_MOST_NUMBERS; i++) {
        bxi_cuda_number *number = &kernel->numbers[i];
        if (number->name && strcmp(number->name, name) != 0) continue;
        *number = (bxi_cuda_number){.name = name, .value = value};
        return;
    }
}

static void write_template(const bxi_kernel_spec *spec, bxi_text *source, bxi_text *entry) {
    const bxi_cuda_template *kernel = (const bxi_cuda_template *)spec;
    bxi_cuda_write_prelude(source);
    bxi_cuda_write_epilogue(source, &kernel->epilogue);
    for (int i = 0; i < BXI_CUDA_MOST_WIDTHS && kernel->wgmma_widths[i]; i++) {
        int first = 0;
        while (kernel->wgmma_widths[first] != kernel->wgmma_widths[i]) first++;
        if (first == i) bxi_cuda_write_wgmma(source, kernel->dtype, kernel->wgmma_widths[i]);
    }
    for (int i = 0; i < BXI_CUDA_MOST_SOURCES && kernel->sources[i]; i++)
        bxi_text_printf(source, "%s", kernel->sources[i]);
    bxi_text_printf(source, "struct Parameters {\nusing Offset = %s;\n", kernel->wide ? "i64" : "i32");
    if (kernel->dtype) bxi_text_printf(source, "using T = %s;\n", bxi_cuda_type_name(kernel->dtype));
    if (kernel->index_dtype)
        bxi_text_printf(source, "using Index = %s;\n", bxi_cuda_type_name(kernel->index_dtype));
    for (int i = 0; i < BXI_CUDA_MOST_NUMBERS && kernel->numbers[i].name; i++)
        bxi_text_printf(source, "static constexpr int %s = %" PRId64 ";\n", kernel->numbers[i].name,
                        kernel->numbers[i].value);
    bxi_text_printf(source, "};\n");
    bxi_text_printf(entry, "%s<Parameters>", kernel->name);
}

const bxi_kernel_spec *bxi_cuda_spec_of(bxi_cuda_template *kernel) {
    kernel->spec.write = write_template;
    kernel->spec.size = (uint32_t)(offsetof(bxi_cuda_template, epilogue.program) +
                                   bxi_program_size(&kernel->epilogue.program));
    kernel->spec.starts_early = true;
    return &kernel->spec;
}

bx_status bxi_cuda_run_template(bxi_launcher *launcher, bxi_cuda_template *kernel, bxi_cuda_grid grid,
                                void *arguments) {
    return bxi_cuda_run(launcher, bxi_cuda_spec_of(kernel), grid, arguments);
}
