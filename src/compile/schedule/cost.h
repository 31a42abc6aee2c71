/* What a loop costs, as the bytes of memory traffic that would take as long. */
#ifndef BORAX_COMPILE_SCHEDULE_COST_H
#define BORAX_COMPILE_SCHEDULE_COST_H

#include "compile/schedule/loop_edit.h"

/* A loop with no outputs is not launched, and costs nothing. */
double bxi_loop_cost(bxi_draft *draft, bx_device device);

#endif
