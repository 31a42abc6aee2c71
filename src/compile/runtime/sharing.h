/*
 * Plans of one function fold mostly the same weights. A plan takes over the memory of each folded value that
 * an earlier plan has computed from the same numbers, and with it whatever a backend has packed from that.
 */
#ifndef BORAX_COMPILE_RUNTIME_SHARING_H
#define BORAX_COMPILE_RUNTIME_SHARING_H

#include "compile/runtime/executable.h"

/*
 * With the executable locked for writing, and its `versions` up to date. Gives each folded value either the
 * memory of the donor's, which may be NULL, or memory that no other plan reads. Lists in `steps` those that
 * are left to run.
 */
bx_status bxi_share_folded_values(bxi_executable *executable, bxi_executable *donor, const bxi_step **steps,
                                  size_t *count);

#endif
