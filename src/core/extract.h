/* Making a loop from parts of an epilogue. */
#ifndef BORAX_CORE_EXTRACT_H
#define BORAX_CORE_EXTRACT_H

#include "core/fusion.h"

typedef struct bxi_extract {
    bxi_stage_launch *to;
    const bxi_stage *from;
    int scalar_count;
    bool is_full;
    int16_t copies[BXI_LOOP_MAX_INSTRUCTIONS]; /* the new register, or -1; set one to substitute for it */
} bxi_extract;

void bxi_extract_init(bxi_extract *extract, bxi_stage_launch *to, const bxi_stage *from);

/* These give a register of the new program. */
int bxi_extract_emit(bxi_extract *extract, bxi_instruction instruction);
int bxi_extract_input(bxi_extract *extract, bxi_opcode opcode, const bxi_array *array);
int bxi_extract_register(bxi_extract *extract, int source);

void bxi_extract_output(bxi_extract *extract, int output);

#endif
