/*
 * Prints the instructions of a loop program as CUDA statements, for any kernel to embed. Register i is named
 * ri. The kernel around them declares the registers, loads the inputs, and has the scalars in `args.scalars`,
 * in the order of their instructions.
 */
#ifndef BORAX_CUDA_JIT_EXPRESSION_H
#define BORAX_CUDA_JIT_EXPRESSION_H

#include "base/text.h"
#include "core/loop.h"

typedef struct bxi_expressions {
    const bxi_program *program;
    uint32_t zero_scalars;
    bool is_epilogue;
    const char *subscripts[BXI_LOOP_MAX_INSTRUCTIONS]; /* that follow each register's name; may be NULL */
    unsigned exact_in[BXI_LOOP_MAX_INSTRUCTIONS];      /* a bit for each dtype known to hold the register */
} bxi_expressions;

/* By slot: the floors and fillers that are zero, as relu's are. Kernels are specialised on these. */
uint32_t bxi_find_zero_scalars(const bxi_loop *loop);

/*
 * An epilogue's first register is a sum that has not been rounded. It lies in a kernel that may contract
 * products and sums, which a loop program must not do.
 */
void bxi_expressions_init(bxi_expressions *expressions, const bxi_program *program, uint32_t zero_scalars,
                          bool is_epilogue);

typedef struct bxi_register_name {
    char text[24];
} bxi_register_name;

bxi_register_name bxi_register_name_of(const bxi_expressions *expressions, int i);
const char *bxi_register_type(const bxi_expressions *expressions, int i);

/* The assignment of register i, which is no load, index or reduction. */
void bxi_print_expression(bxi_text *text, const bxi_expressions *expressions, int i);

#endif
