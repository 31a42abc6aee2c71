/* Plans as text, for people. */
#ifndef BORAX_COMPILE_PRINT_H
#define BORAX_COMPILE_PRINT_H

#include "base/text.h"
#include "compile/schedule/schedule.h"

void bxi_print_graph(bxi_text *text, const bxi_graph *graph);
void bxi_print_schedule(bxi_text *text, const bxi_schedule *schedule);

#endif
