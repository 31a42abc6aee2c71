/* The compiler's pipeline. */
#ifndef BORAX_COMPILE_PASSES_H
#define BORAX_COMPILE_PASSES_H

#include "compile/schedule/schedule.h"

/* A bit for each pass that is left out. */
typedef uint32_t bxi_pass_set;

/* Reads names separated by commas, or "all". `names` may be NULL. */
bx_status bxi_parse_passes(const char *names, bxi_pass_set *skipped);

/* From a trace to launches with a memory plan. NULL on failure. */
bxi_schedule *bxi_compile_graph(bxi_graph *trace, bxi_pass_set skipped);

#endif
